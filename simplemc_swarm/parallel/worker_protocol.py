"""Serialize a function for a worker, and return its result or exception to the parent."""

import io
import os
import pickle
import sys
import sysconfig
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any

import cloudpickle

from ..core.errors import UserCodeError
from ..core.user_modules import SiblingPackage, get_sibling_packages

#: The directory of the standard library.
_STDLIB = sysconfig.get_path("stdlib")
#: The function that this worker thread has cached, its key, and the worker's identifier.
_worker_state = threading.local()
#: Identifies this interpreter, since a thread executor deserializes in the sending process.
_PROCESS_TOKEN = os.urandom(16)


class SerializationError(Exception):
    """The function cannot be pickled here, or unpickled in a worker."""


class FunctionMissingError(Exception):
    """The worker has not received the function yet."""


class _RemoteError(Exception):
    """The message and pickle of a function's exception, which an executor may fail to unpickle."""

    def __str__(self) -> str:
        return self.args[0]


def pack_function(function: Callable[[Any], Any]) -> bytes:
    """Pickle `function` with the user's modules by value, or by reference if that fails.

    A worker that imports those modules may not find them, and would miss changes made since their
    import.

    Raises:
        SerializationError: If `function` cannot be pickled in either way.
    """
    user_modules = [
        module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and not module.__package__ and module.__name__ == name
        if (path := vars(module).get("__file__") or "").endswith(".py")
        if not path.startswith(_STDLIB) and "-packages" not in path
        if name not in cloudpickle.list_registry_pickle_by_value()
    ]
    package_modules = [sys.modules[package.name] for package in get_sibling_packages()]
    by_value = [*user_modules, *package_modules]
    for modules, include_siblings in ((by_value, True), (by_value, False), ([], False)):
        with ExitStack() as registered:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                return _serialize_function(function, include_siblings)
            except Exception as error:
                failure = error
    raise SerializationError(failure)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also pickles modules that import each other, as those of a package often do, by value."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is ModuleType:
            top_name = value.__name__.partition(".")[0]
            if top_name in cloudpickle.list_registry_pickle_by_value():
                # Unlike a constructor's arguments, the state may refer to the object itself.
                state = {name: item for name, item in vars(value).items() if name != "__builtins__"}
                return ModuleType, (value.__name__,), state
        return super().reducer_override(value)


def _serialize_function(function: Callable[[Any], Any], include_siblings: bool) -> bytes:
    """Pickle `function` with the sibling packages that it refers to.

    Args:
        function: The function that the worker calls.
        include_siblings: Also pickle all imported modules of those packages, so that an import
            inside a function finds them in their current state.
    """

    def serialize_payload(modules: dict[str, ModuleType]) -> bytes:
        stream = io.BytesIO()
        _Pickler(stream).dump((function, modules))
        return stream.getvalue()

    payload = serialize_payload({})
    packages = [package for package in get_sibling_packages() if package.name.encode() in payload]
    if packages and include_siblings:
        payload = serialize_payload(
            {name: item for package in packages for name, item in package.get_modules().items()}
        )
    return pickle.dumps((_PROCESS_TOKEN, packages, payload))


def _deserialize_function(packed: bytes) -> Callable[[Any], Any]:
    """Unpickle the result of `pack_function`, and install its sibling packages in this process."""
    packages: Sequence[SiblingPackage]
    function: Callable[[Any], Any]
    sender_token, packages, payload = pickle.loads(packed)
    is_remote = sender_token != _PROCESS_TOKEN
    for package in packages if is_remote else ():
        package.install_package()
    function, modules = pickle.loads(payload)
    if is_remote:
        sys.modules.update(modules)
    return function


def call_in_worker(key: bytes, packed: bytes, *argument: Any) -> tuple[bytes, Any]:
    """Call the cached function in a worker, after loading it if necessary.

    Args:
        key: Identifies the function.
        packed: The result of `pack_function`, or b"" if the worker is assumed to have the function.
        *argument: The function's argument. Without one, the function is only loaded.

    Returns:
        The identifier of the worker, and the function's result or None.
    """
    if getattr(_worker_state, "key", None) != key:
        if not packed:
            raise FunctionMissingError
        try:
            _worker_state.function = _deserialize_function(packed)
            _worker_state.key, _worker_state.worker_id = key, os.urandom(16)
        except Exception as error:
            raise SerializationError(str(error)) from None
    try:
        return _worker_state.worker_id, _worker_state.function(*argument) if argument else None
    except Exception as error:
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        raise _RemoteError(f"{type(error).__name__}: {error}", pickled) from error


def get_call_result(future: Any) -> tuple[bytes, Any]:
    """Return the result of a `call_in_worker` future, or re-raise the function's exception.

    An exception that cannot be unpickled is raised as a `UserCodeError` with its message.
    """
    try:
        return future.result()
    except _RemoteError as raised:
        text, pickled = raised.args
        error = UserCodeError(text)
        with suppress(Exception):
            error = pickle.loads(pickled)
        raise error from raised.__cause__
