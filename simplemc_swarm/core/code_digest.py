"""The identity of a user's function, by which results and checkpoints are matched to problems."""

import hashlib
import importlib.util
import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path, PurePath
from random import Random
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .function_state import RuntimeState
from .function_syntax import (
    find_operands,
    format_code,
    format_syntax,
    iterate_code_objects,
    parse_source,
)
from .spec import ProblemSpec
from .user_modules import SIBLING_PREFIX

#: Stored with each result. Version 1 hashed bytecode, and ignored integers, strings and lists.
DIGEST_VERSION = 2
#: Floats are rounded to about 10 digits, since another machine may compute the last ones otherwise.
_MANTISSA_BITS = 32
#: Arrays are hashed in chunks of this many elements, so that a large one is never copied whole.
_CHUNK_SIZE = 1 << 16
#: Objects nested deeper than this are identified by their type, to stay within Python's stack.
_MAX_DEPTH = 60
#: Types whose state changes with each use, and differs between processes.
_STATEFUL_TYPES = (Iterator, Random, np.random.Generator, np.random.RandomState)
#: Methods that run when an object is created, copied or printed, and not when it is evaluated.
_LIFECYCLE_METHOD = re.compile(
    r"__(init|post_init|new|del|repr|str|eq|hash|replace|(set|del)attr|[gs]etstate|annotate.*)__"
)


def compute_code_digest(function: Any, *values: Any) -> str:
    """Return a digest of what determines a function's values.

    It covers the function's syntax tree and everything that it refers to: globals, closure
    variables, default arguments, attributes, and the user's other functions, classes and modules.
    Library functions count by name. Comments, layout, the function's own name, and the counters
    and caches that it writes do not count.

    Args:
        function: Any callable, or None.
        *values: Further data to include, such as redshifts.

    Returns:
        12 hexadecimal digits.
    """
    state, package = RuntimeState(), _get_root_package(function)
    digest = _Hasher(state, package).hash_value((function, *values))
    if state:
        # The first pass may have hashed a counter before it reached the function that writes it.
        digest = _Hasher(state, package).hash_value((function, *values))
    return digest.hex()[:12]


class _Hasher:
    """One traversal of the objects that a function refers to.

    Args:
        state: What to omit. The traversal adds to it what each function writes.
        root_package: A package that counts as the user's even if it is installed.
    """

    def __init__(self, state: RuntimeState, root_package: str) -> None:
        self._state, self._root_package = state, root_package
        #: By id. Each entry holds its object, so that no other object can reuse the id.
        self._digests: dict[int, tuple[Any, bytes]] = {}
        self._depth = 0

    def hash_value(self, value: Any) -> bytes:
        if isinstance(value, np.generic) and value.dtype.kind in "biuU":
            value = value.item()
        if value is None or type(value) in (bool, int, str, bytes):
            return _hash_parts([ascii(value)])
        if id(value) in self._digests:
            return self._digests[id(value)][1]
        if self._depth > _MAX_DEPTH or self._state.has_container(value):
            return _hash_parts([type(value).__name__])
        self._digests[id(value)] = value, b"cycle"
        self._depth += 1
        digest = _hash_parts(self._describe_value(value))
        self._depth -= 1
        self._digests[id(value)] = value, digest
        return digest

    def _describe_value(self, value: Any) -> Iterator[str | bytes]:
        if isinstance(value, float | complex | np.number) or type(value) in (np.ndarray, np.memmap):
            yield from self._describe_array(np.asarray(value))
        elif type(value) in (list, tuple):
            yield from self._describe_sequence(value)
        elif type(value) is dict:
            yield from self._describe_members(value, value)
        elif isinstance(value, set | frozenset):
            yield "set"
            yield from sorted(map(self.hash_value, value))
        elif isinstance(value, PurePath):
            yield value.as_posix()
        elif isinstance(value, FunctionType):
            yield from self._describe_function(value)
        elif isinstance(value, MethodType):
            yield from self._describe_function(value.__func__, value.__self__)
            yield from self._describe_instance(value.__self__, _find_names(value.__func__))
        elif isinstance(value, partial):
            keywords = sorted(value.keywords.items())
            yield self.hash_value((value.func, value.args, keywords))
        elif isinstance(value, ModuleType):
            yield "module" if self._is_user_module(value) else value.__name__
        elif isinstance(value, type):
            yield from self._describe_class(value)
        elif isinstance(value, np.vectorize):
            yield self.hash_value(value.pyfunc)
        elif isinstance(value, _STATEFUL_TYPES):
            yield type(value).__name__
        elif isinstance(spec := inspect.getattr_static(value, "spec", None), ProblemSpec):
            # A problem holds work arrays, which change with each evaluation.
            yield spec.identity
        else:
            yield from self._describe_instance(value, None)

    def _describe_array(self, array: np.ndarray[Any, Any]) -> Iterator[str | bytes]:
        yield f"array {array.shape}"
        if array.dtype.names:
            yield self.hash_value({name: array[name] for name in array.dtype.names})
        elif array.dtype.kind == "c":
            yield self.hash_value((array.real, array.imag))
        elif array.dtype.kind not in "biuf":
            yield self.hash_value(array.ravel().tolist())
        else:
            for start in range(0, array.size, _CHUNK_SIZE):
                chunk = array.flat[start : start + _CHUNK_SIZE]
                yield _round_floats(chunk) if chunk.dtype.kind == "f" else _pack_integers(chunk)

    def _describe_sequence(self, sequence: list[Any] | tuple[Any, ...]) -> Iterator[str | bytes]:
        yield type(sequence).__name__
        if len(sequence) > 100 and set(map(type, sequence)) == {float}:
            yield from self._describe_array(np.array(sequence))
        else:
            for index, item in enumerate(sequence):
                yield b"" if self._state.has_slot(sequence, index) else self.hash_value(item)

    def _describe_members(
        self, owner: Any, members: Mapping[Any, Any], attribute_names: Iterable[str] = ()
    ) -> Iterator[bytes]:
        """Describe the items or attributes of `owner`, except those that are runtime state.

        Of a member that is a module of the user's, only the `attribute_names` count.
        """
        for key, value in members.items():
            if not self._state.has_slot(owner, key):
                yield self.hash_value(key) + self.hash_value(value)
                yield from self._describe_module(value, set(attribute_names), ())

    def _describe_module(
        self, module: Any, attribute_names: set[str], parents: tuple[ModuleType, ...]
    ) -> Iterator[bytes]:
        if self._is_user_module(module) and module not in parents:
            for name in sorted(attribute_names & vars(module).keys()):
                value = vars(module)[name]
                if not any(self._state.has_slot(each, name) for each in (module, vars(module))):
                    yield self.hash_value(name) + self.hash_value(value)
                    yield from self._describe_module(value, attribute_names, (*parents, module))

    def _describe_function(self, function: Any, instance: Any = None) -> Iterator[str | bytes]:
        """Describe a function. For a method, `instance` is its first argument."""
        if not isinstance(function, FunctionType):
            yield self.hash_value(function)
            return
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                cells[name] = cell, cell.cell_contents
        closure = {name: value for name, (_, value) in cells.items() if name != "__class__"}
        if not self._is_user_file(code.co_filename, function.__globals__.get("__name__")):
            wrapped = vars(function).get("__wrapped__")
            yield self.hash_value(wrapped or (_get_library_name(function), *closure.values()))
            return
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        namespace = function.__globals__
        global_names = find_operands(code, "LOAD_GLOBAL", "LOAD_NAME") & namespace.keys()
        used_globals = {name: namespace[name] for name in sorted(global_names)}
        variables = used_globals | closure | defaults
        if instance is not None and code.co_argcount:
            variables[code.co_varnames[0]] = instance
        self._state.add_function(function, variables)

        names = _find_names(function)
        for value in variables.values():
            self._record_method_state(value, names)
        yield format_code(code)
        yield from self._describe_members(namespace, used_globals, names)
        yield from self._describe_members(None, defaults, names)
        for name, value in closure.items():
            yield from self._describe_members(cells[name][0], {name: value}, names)
        attributes = {name: value for name, value in vars(function).items() if name[:2] != "__"}
        yield from self._describe_members(function, attributes)
        for name in sorted(find_operands(code, "IMPORT_NAME")):
            if SIBLING_PREFIX.match(name):
                with suppress(Exception):  # The function reports a failing import when it runs.
                    yield from self._describe_module(importlib.import_module(name), names, ())
            else:
                yield self._format_imported_module(name)

    def _format_imported_module(self, name: str) -> str:
        """Return the syntax of a user's module that a function imports only when it is called."""
        with suppress(ImportError, ValueError, OSError):
            package, *submodules = name.split(".")
            spec = importlib.util.find_spec(package)
            if spec and spec.has_location and self._is_user_file(str(spec.origin), package):
                path = Path(str(spec.origin))
                path = path.parent.joinpath(*submodules).with_suffix(".py") if submodules else path
                return format_syntax(parse_source(path.read_bytes()))
        return ""

    def _describe_class(self, cls: type) -> Iterator[str | bytes]:
        if not self._is_user_class(cls):
            yield _get_library_name(cls)
        for base in filter(self._is_user_class, cls.__mro__):
            for name, member in sorted(vars(base).items()):
                if name[:2] != "__" or name in ("__init__", "__post_init__", "__call__"):
                    yield from self._describe_class_member(base, name, member, None)

    def _describe_class_member(
        self, cls: type, name: str, member: Any, instance: Any
    ) -> Iterator[str | bytes]:
        if (function := _get_method_function(member)) is not None:
            yield name
            is_bound = not isinstance(member, staticmethod)
            yield from self._describe_function(function, instance if is_bound else None)
        elif not inspect.isdatadescriptor(member) and not name.startswith(("__", "_abc_")):
            is_state = self._state.has_slot(instance, name)
            yield from self._describe_members(cls, {} if is_state else {name: member})

    def _describe_instance(self, value: Any, used_names: set[str] | None) -> Iterator[str | bytes]:
        """Describe an object's state, and its methods if its class is the user's.

        Args:
            value: The object.
            used_names: The attribute names that its bound method uses; None if any may be used.
        """
        cls = type(value)
        if isinstance(value, type) or not self._is_user_class(cls):
            yield from self._describe_library_object(value)
            return
        members = self._list_class_members(cls)
        called = _find_called_methods(members, used_names)
        for base, name, member in members:
            # A method that is never called, such as a setter, must not mark its targets as state.
            is_called = name in called and (used_names is not None or "__call__" in called)
            yield from self._describe_class_member(base, name, member, value if is_called else None)
        state = object.__getstate__(value)
        dictionary, slots = state if isinstance(state, tuple) else (state, None)
        attributes = sorted(((dictionary or {}) | (slots or {})).items())
        inputs = _omit_cached_properties(cls, dict(attributes))
        names = {name for *_, member in members for name in _find_names(member)}
        yield from self._describe_members(value, inputs, names)
        if isinstance(value, dict | list | tuple | np.ndarray | str | int):
            yield from self._describe_reduction(value)

    def _list_class_members(self, cls: type) -> list[tuple[type, str, Any]]:
        return [
            (base, name, member)
            for base in filter(self._is_user_class, cls.__mro__)
            for name, member in sorted(vars(base).items())
            if not _LIFECYCLE_METHOD.fullmatch(name)
        ]

    def _record_method_state(self, instance: Any, used_names: set[str]) -> None:
        """Record what the methods of `instance` that are reachable from `used_names` write."""
        members = self._list_class_members(type(instance))
        called = _find_called_methods(members, used_names)
        for _, name, member in members:
            method = _get_method_function(member)
            if name in called and method and not isinstance(member, staticmethod | classmethod):
                first_argument = method.__code__.co_varnames[:1]
                self._state.add_function(method, dict.fromkeys(first_argument, instance))

    def _describe_library_object(self, value: Any) -> Iterator[str | bytes]:
        if isinstance(value, type):
            yield self.hash_value(value)
        elif (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None and (
            not inspect.isdatadescriptor(wrapped)
        ):
            yield self.hash_value(wrapped)
        elif isinstance(value, dict):
            yield from self._describe_members(value, value)
        elif type(value).__name__ == "SimpleNamespace":
            yield from self._describe_members(value, vars(value))
        else:
            yield _get_library_name(type(value))
            yield from self._describe_reduction(value)

    def _describe_reduction(self, value: Any) -> Iterator[str | bytes]:
        """Describe what `pickle` would store of an object, such as a spline or a data frame."""
        if isinstance(value, np.ndarray):
            yield from self._describe_array(np.asarray(value))
            yield self.hash_value((str(getattr(value, "unit", "")), np.ma.getmask(value)))
            return
        if isinstance(value, np.ufunc):
            yield value.__name__
            return
        try:
            reduction = value.__reduce_ex__(4)
        except Exception:  # Each library raises its own error for an object that has no pickle.
            yield self.hash_value(getattr(value, "__dict__", None))
            return
        if isinstance(reduction, str):
            yield reduction
        else:
            parts = [list(part) if isinstance(part, Iterator) else part for part in reduction[1:]]
            if len(parts) > 1 and type(parts[1]) is dict:
                parts[1] = _omit_cached_properties(type(value), parts[1])
            yield self.hash_value(parts)

    def _is_user_module(self, value: Any) -> bool:
        if not isinstance(value, ModuleType):
            return False
        location = vars(value).get("__file__") or next(iter(vars(value).get("__path__", ())), None)
        if location is None:
            return value.__name__.partition(".")[0] not in sys.stdlib_module_names
        return self._is_user_file(location, value.__name__)

    def _is_user_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        # A class that `exec` defines without a module name claims to be built in.
        if module is None or cls.__module__ == "builtins":
            return any(isinstance(member, FunctionType) for member in vars(cls).values())
        return self._is_user_module(module)

    def _is_user_file(self, filename: str, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        if package == __name__.partition(".")[0] or filename.startswith("<frozen"):
            return False
        return package == self._root_package or not _is_installed(filename)


@cache
def _is_installed(filename: str) -> bool:
    directories = [sysconfig.get_path("stdlib"), site.getusersitepackages()]
    directories += site.getsitepackages()
    return any(Path(filename).is_relative_to(directory) for directory in directories)


def _get_root_package(function: Any) -> str:
    """Return the top-level package that defines a callable, or "" for a numerical library."""
    while isinstance(function, partial):
        function = function.func
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return "" if package in {"numpy", "scipy", *sys.stdlib_module_names} else package


def _get_library_name(value: Any) -> str:
    """Return "package.name", without the submodule, since libraries move definitions."""
    return f"{str(value.__module__).partition('.')[0]}.{value.__qualname__}"


def _omit_cached_properties(cls: type, attributes: dict[Any, Any]) -> dict[Any, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if not isinstance(inspect.getattr_static(cls, str(name), None), cached_property)
    }


def _get_method_function(member: Any) -> FunctionType | None:
    """Return the function behind a method or a property; None for any other class member."""
    match member:
        case staticmethod(__func__=function) | classmethod(__func__=function):
            member = function
        case property(fget=function) | cached_property(func=function):
            member = function
    if callable(member) and not isinstance(member, FunctionType | type):
        member = getattr(member, "__wrapped__", None)
    return member if isinstance(member, FunctionType) else None


def _find_names(member: Any) -> set[str]:
    """Return the global and attribute names that a function or method uses."""
    if (function := _get_method_function(member)) is None:
        return set()
    return {name for code in iterate_code_objects(function.__code__) for name in code.co_names}


def _find_called_methods(members: list[tuple[type, str, Any]], names: set[str] | None) -> set[str]:
    """Return the members that are reachable from `names`, or from `__call__` if that is None."""
    called = {"__call__"} if names is None else set(names)
    while True:
        reached = {n for _, name, member in members if name in called for n in _find_names(member)}
        if reached <= called:
            return called & {name for _, name, _ in members}
        called |= reached


def _round_floats(values: np.ndarray[Any, Any]) -> bytes:
    """Round the mantissas in the bit patterns, so that no exponent overflows or underflows."""
    canonical = np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0)
    dropped_bits = 52 - _MANTISSA_BITS
    rounded = (canonical.view(np.uint64) + (1 << dropped_bits - 1)) >> dropped_bits
    return b"f" + rounded.astype("<u8").tobytes()


def _pack_integers(values: np.ndarray[Any, Any]) -> bytes:
    return b"i" + values.astype("<i8").tobytes()


def _hash_parts(parts: Iterable[str | bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        content = part.encode() if isinstance(part, str) else part
        digest.update(b"%d:%b" % (len(content), content))
    return digest.digest()
