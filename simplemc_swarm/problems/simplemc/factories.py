"""Get models and data sets from SimpleMC by name, or from the user's file."""

import ast
import importlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.errors import InputError
from ...likelihoods.options import GENERIC_KEYS
from . import import_hook


class UnknownNameError(InputError):
    """An error raised when SimpleMC exits, as it does for a name that it does not know."""


@contextmanager
def _translate_errors(subject: str, *, skip_isolation: bool = False) -> Iterator[None]:
    """Convert exits and exceptions to an `InputError` that names `subject`.

    Unless `skip_isolation` is set, SimpleMC's output and global parameters are isolated too.
    """
    try:
        with nullcontext() if skip_isolation else import_hook.isolate_parameters(first_values=True):
            yield
    except SystemExit as error:
        raise UnknownNameError(f"{subject} failed: {import_hook.describe_failure(error)}") from None
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{subject} failed: {import_hook.describe_failure(error)}") from error


def create_model(runbase: ModuleType, name: str, **custom: Any) -> Any:
    """Return SimpleMC's model `name`. `custom` holds the keywords of its two simple models."""
    if name in ("simple", "simple_cosmo") and not any(custom.values()):
        raise InputError(
            f"{name} needs Parameter objects and a function, which an INI file cannot hold; "
            "give custom_parameters and custom_function as keywords of DriverMC"
        )
    with _translate_errors(f"SimpleMC's model {name}"):
        return runbase.ParseModel(name, **custom)


def imports_simplemc(path: Path) -> bool:
    """Return whether the Python file at `path` imports SimpleMC, without executing it."""
    with _translate_errors(f"reading {path.name}", skip_isolation=True):
        nodes = list(ast.walk(ast.parse(path.read_bytes(), path)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return any(map(import_hook.is_simplemc, modules))


def run_file(path: Path, *, for_simplemc: bool) -> ModuleType:
    """Execute a user's file. Removed library names are restored only if `for_simplemc`."""
    with _translate_errors(f"running {path.name}", skip_isolation=not for_simplemc):
        return import_hook.load_user_file(path, restore_removed_names=for_simplemc)


def resolve_object(module: ModuleType, name: str) -> Any:
    """Return the attribute `name` of `module`, instantiated without arguments if it is a class."""
    if not hasattr(module, name):
        defined = [key for key in vars(module) if not key.startswith("_")]
        suggestion = "".join(
            f"; did you mean '{key}'?" for key in get_close_matches(name, defined, 1)
        )
        raise InputError(f"{module.__file__} defines no '{name}'{suggestion}")
    attribute = getattr(module, name)
    if not isinstance(attribute, type):
        return attribute
    with _translate_errors(f"{name}()"):
        return attribute()


def check_model(theory: Any) -> None:
    """Raise `InputError` unless `theory` is an instance with the methods of a SimpleMC model."""
    for method in ("freeParameters", "updateParams", "prior_loglike"):
        if isinstance(theory, type) or not hasattr(theory, method):
            raise InputError(
                "expected a name, a model from simplemc_swarm.define_model, "
                f"or an instance of a SimpleMC model: {theory!r}"
            )


def create_likelihood(runbase: ModuleType, name: str, **generic: Any) -> Any:
    """Return SimpleMC's likelihood `name`. `generic` holds the keywords of a generic table."""
    if name == "generic" and not (generic.get("path_to_data") and generic.get("path_to_cov")):
        raise InputError("generic needs path_to_data and path_to_cov")
    keywords = {key: generic.get(key) for key in GENERIC_KEYS}
    with _translate_errors(f"SimpleMC's data set {name}"):
        return runbase.ParseDataset(name, **keywords)


def import_driver_class() -> Any:
    with import_hook.suppress_output():
        return importlib.import_module("simplemc.DriverMC").DriverMC
