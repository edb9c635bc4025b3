"""Import a SimpleMC checkout with current NumPy, SciPy, pandas and scikit-learn.

SimpleMC uses names that those libraries have removed. Its modules get a custom `__import__`,
which returns shim modules with those names restored, and a custom `print`. Neither the checkout
nor the real libraries are modified.
"""

import builtins
import copy
import importlib
import importlib.util
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.storage import expand_user_path
from ...core.user_modules import UserFileLoader, load_sibling_package
from ...core.vectorization import describe_error

#: The environment variable that holds the path of the checkout.
PATH_VARIABLE = "SIMPLEMC_PATH"
#: The instructions that are appended to errors about a missing checkout.
_INSTALLATION_HINT = (
    "SimpleMC is a separate cosmology code: clone https://github.com/ja-vazquez/SimpleMC, "
    f"and set its directory in {PATH_VARIABLE} or in [custom] simplemc_path"
)
#: The NumPy names that old versions of SciPy re-exported.
_NUMPY_ALIASES = """absolute all arange array concatenate degrees diag dot exp isnan linspace
    loadtxt mean outer pi real sin sinh var where zeros"""

#: Whether SimpleMC's prints and logs are currently suppressed.
_is_quiet = ContextVar("quiet", default=False)
#: Each process-wide parameter's value when SimpleMC was imported.
_initial_values: list[tuple[Any, float]] = []


class SimpleMCNotFoundError(InputError):
    """An error raised when no SimpleMC checkout is available."""


def is_simplemc(module: str) -> bool:
    return module == "simplemc" or module.startswith("simplemc.")


def _create_emath_function(name: str) -> Callable[[Any], Any]:
    """Return the old scipy.sqrt, log or log10, which is complex for a negative argument.

    Positive floats bypass the slower `np.emath` function.
    """
    math_function, emath_function = getattr(math, name), getattr(np.emath, name)
    return lambda x: (
        np.float64(math_function(x)) if isinstance(x, float) and x > 0 else emath_function(x)
    )


def _compute_central_difference(
    function: Callable[..., Any], x0: float, dx: float = 1.0, args: Any = ()
) -> Any:
    return (function(x0 + dx, *args) - function(x0 - dx, *args)) / (2 * dx)


def _read_csv(*args: Any, delim_whitespace: bool = False, **keywords: Any) -> Any:
    """Call `pandas.read_csv`, translating the removed keyword `delim_whitespace`."""
    separator = {"sep": r"\s+"} if delim_whitespace else {}
    return importlib.import_module("pandas").read_csv(*args, **keywords, **separator)


#: A function for each module that returns the attributes of its shim.
_RESTORED_NAMES: dict[str, Callable[[], dict[str, Any]]] = {
    "numpy": lambda: {
        "NaN": np.nan,
        "VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning,
        "float": float,
        "int": int,
        "object": object,
    },
    "scipy": lambda: {
        **{name: getattr(np, name) for name in _NUMPY_ALIASES.split()},
        **{name: _create_emath_function(name) for name in ("sqrt", "log", "log10")},
    },
    "scipy.misc": lambda: {"derivative": _compute_central_difference},
    "scipy.ndimage.filters": lambda: vars(importlib.import_module("scipy.ndimage")),
    "pandas": lambda: {"read_csv": _read_csv},
    "sklearn.neighbors": lambda: {
        "DistanceMetric": importlib.import_module("sklearn.metrics").DistanceMetric
    },
    # Importing SimpleMC would otherwise configure the root logger.
    "logging": lambda: {"basicConfig": lambda **_: None},
}
#: Modules that SciPy has retired, or is about to.
_REMOVED_MODULES = ("scipy.misc", "scipy.ndimage.filters")


class _ShimModule(ModuleType):
    """A module that exposes a library together with the names that it has removed."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle as a shim, rather than as the real library of the same name."""
        return _get_shim_module, (self.__name__,)


@cache
def _get_shim_module(name: str) -> ModuleType:
    """Return the cached shim of the module `name`, which delegates to the real one if it exists."""
    module = _ShimModule(name)
    vars(module).update(_RESTORED_NAMES[name]())
    if name not in _REMOVED_MODULES:
        real_module = importlib.import_module(name)

        def get_attribute(attribute: str) -> Any:
            vars(module)[attribute] = getattr(real_module, attribute)
            return vars(module)[attribute]

        vars(module)["__getattr__"] = get_attribute
    return module


def _import_with_shims(
    name: str,
    global_names: Any = None,
    local_names: Any = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    """Import like `builtins.__import__`, but return a shim for a library that has one."""
    if name in _REMOVED_MODULES and fromlist:
        return _get_shim_module(name)
    module = builtins.__import__(name, global_names, local_names, fromlist, level)
    return _get_shim_module(module.__name__) if module.__name__ in _RESTORED_NAMES else module


def _print_unless_quiet(*args: Any, **keywords: Any) -> None:
    """Print, unless output is suppressed and the target is stdout or stderr."""
    if not _is_quiet.get() or keywords.get("file") not in (None, sys.stdout, sys.stderr):
        print(*args, **keywords)


def _restore_removed_names(module: ModuleType) -> None:
    """Install the custom `__import__` in an unexecuted module, and `print` too in SimpleMC's."""
    quiet_print = {"print": _print_unless_quiet} if is_simplemc(module.__name__) else {}
    vars(module)["__builtins__"] = {
        **vars(builtins),
        "__import__": _import_with_shims,
        **quiet_print,
    }


class _SimpleMCLoader(SourceFileLoader):
    """A source loader that installs the shims before it executes a module."""

    def set_data(self, *args: Any, **keywords: Any) -> None:
        """Write no bytecode into the checkout."""

    def exec_module(self, module: ModuleType) -> None:
        _restore_removed_names(module)
        super().exec_module(module)


class _SimpleMCFinder(MetaPathFinder):
    """An import finder that loads the simplemc package from the directory `root`."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not is_simplemc(name):
            return None
        spec = PathFinder.find_spec(name, path or [self._root])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SimpleMCLoader(name, spec.origin)
        return spec


def _find_package_directory(path: str | os.PathLike[str] | None) -> Path:
    """Return the simplemc package in `path`, else in SIMPLEMC_PATH, else on `sys.path`."""
    configured_path = path or os.environ.get(PATH_VARIABLE)
    if configured_path:
        directory = expand_user_path(configured_path).resolve()
        for package in (directory / "simplemc", directory):
            if package.name == "simplemc" and (package / "runbase.py").is_file():
                return package
        raise InputError(f"{configured_path} holds no simplemc/runbase.py. {_INSTALLATION_HINT}")
    spec = importlib.util.find_spec("simplemc")
    if spec is None or spec.origin is None:
        raise SimpleMCNotFoundError(f"SimpleMC was not found. {_INSTALLATION_HINT}")
    if not Path(spec.origin).with_name("runbase.py").is_file():
        raise SimpleMCNotFoundError(
            "the installed simplemc is the unrelated Minecraft library of that name from PyPI; "
            f"pip uninstall simplemc. {_INSTALLATION_HINT}"
        )
    return Path(spec.origin).parent.resolve()


def import_simplemc(path: str | os.PathLike[str] | None = None) -> ModuleType:
    """Return `simplemc.runbase`, imported from `path`, SIMPLEMC_PATH or `sys.path`."""
    package = _find_package_directory(path)
    if "simplemc" in sys.modules:
        loaded_directory = Path(sys.modules["simplemc"].__file__ or "").parent.resolve()
        if loaded_directory != package:
            raise InputError(
                f"simplemc is already imported from {loaded_directory}; restart to use {package}"
            )
    else:
        _import_package(package)
    return importlib.import_module("simplemc.runbase")


def _import_package(package: Path) -> None:
    """Install the import hook and import SimpleMC, undoing both if the import fails."""
    finder = _SimpleMCFinder(package.parent)
    sys.meta_path.insert(0, finder)
    try:
        with suppress_output():
            importlib.import_module("simplemc.runbase")
    except (Exception, SystemExit) as error:
        sys.meta_path.remove(finder)
        for name in list(filter(is_simplemc, sys.modules)):
            del sys.modules[name]
        message = f"SimpleMC in {package} failed to import: {describe_failure(error)}"
        if isinstance(error, ModuleNotFoundError):
            message += '; run pip install ".[simplemc]" in the simplemc_swarm directory'
        raise InputError(message) from error
    _initial_values[:] = [(parameter, parameter.value) for parameter in _get_global_parameters()]
    # SimpleMC's analyzers log at the INFO level, which the root logger would not show.
    logger, handler = logging.getLogger("simplemc"), logging.StreamHandler()
    handler.addFilter(lambda _: not _is_quiet.get())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def load_user_file(path: Path, *, restore_removed_names: bool) -> ModuleType:
    """Execute a user's file, with the shims if `restore_removed_names`. Its prints stay visible."""
    import cloudpickle

    package = load_sibling_package(path.parent)
    loader = UserFileLoader(f"simplemc_swarm_user_{path.stem}", str(path), package.name)
    module = importlib.util.module_from_spec(ModuleSpec(loader.name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[loader.name] = module
    # A worker process cannot import the module by this generated name.
    cloudpickle.register_pickle_by_value(module)
    if restore_removed_names:
        _restore_removed_names(module)
    loader.exec_module(module)
    return module


@contextmanager
def suppress_output() -> Iterator[None]:
    """Suppress SimpleMC's prints, logs and warnings, and turn `ComplexWarning` into an error."""
    token = _is_quiet.set(True)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            yield
    finally:
        _is_quiet.reset(token)


def _get_global_parameters() -> list[Any]:
    definitions = getattr(sys.modules.get("simplemc.cosmo.paramDefs"), "__dict__", {})
    groups = [value if isinstance(value, list) else [value] for value in definitions.values()]
    return [p for group in groups for p in group if type(p).__name__ == "Parameter"]


@contextmanager
def isolate_parameters(*, first_values: bool = False) -> Iterator[None]:
    """Suppress output, and restore SimpleMC's process-wide parameters on exit.

    With `first_values`, they start from their values at import, not from those of the last fit.
    """
    saved_states = [
        (parameter, copy.copy(vars(parameter))) for parameter in _get_global_parameters()
    ]
    try:
        for parameter, value in _initial_values if first_values else ():
            parameter.value = value
        with suppress_output():
            yield
    finally:
        for parameter, state in saved_states:
            vars(parameter).update(state)


def describe_failure(error: BaseException) -> str:
    """Return the cause of an exception from SimpleMC as a clause for an error message."""
    if isinstance(error, SystemExit):
        return f"it calls sys.exit({error.code!r})"
    if isinstance(error, np.exceptions.ComplexWarning):
        return "its E² is negative"
    return describe_error(error)
