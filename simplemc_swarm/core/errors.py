"""Exceptions for invalid input and failed computations, and helpers that raise them."""

import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """The input is invalid or unsupported. The message names the cause."""


class FitError(RuntimeError):
    """The input was valid, but the computation produced no result."""


class NoValidPointError(FitError):
    """Every point that a search evaluated was unphysical."""


class UserCodeError(FitError):
    """The user's code raised an exception. This error aborts the whole run."""


@contextmanager
def prefix_input_errors(prefix: object | None) -> Iterator[None]:
    """Prefix each `InputError` from the block with `prefix`, such as a file or key, unless None."""
    try:
        yield
    except InputError as error:
        if prefix is None:
            raise
        raise InputError(f"{prefix}: {error}") from error


def require_type(parameter: str, value: object, types: Any, expected: str) -> None:
    """Raise `InputError` unless an argument of a public function is an instance of `types`.

    Args:
        parameter: The argument's name.
        value: The argument.
        types: The second argument of `isinstance`.
        expected: What `types` are in words, such as "a Problem from load_problem".
    """
    if not isinstance(value, types):
        raise InputError(f"{parameter}: expected {expected}, got {reprlib.repr(value)}")


#: Maximum number of names with a matching prefix that a message suggests.
_MAX_SUGGESTION_COUNT = 4
#: Names from other programs, for which fuzzy matching would suggest the wrong name.
_FOREIGN_NAMES = {"as": "logA", "a_s": "logA", "a_l": "Alens", "planck": "PlanckSpectra"}


def match_name(name: str, valid_names: Iterable[str], category: str) -> str:
    """Return the entry of `valid_names` that equals `name`, ignoring case.

    Args:
        name: The name that the user gave.
        valid_names: The accepted names.
        category: What the names denote, such as "parameter", for the error message.

    Raises:
        InputError: If no entry matches. The message suggests the closest ones.
    """
    require_type(category, name, str, "a name")
    valid_names = list(valid_names)
    if name in valid_names:
        return name
    if name == "S8" and "s8" in valid_names:
        raise InputError("S8 = σ8 √(Om / 0.3) is derived, and cannot be used here; σ8 is s8")
    spellings = {spelling.lower(): spelling for spelling in valid_names}
    if name.lower() in spellings:
        return spellings[name.lower()]
    if (intended_name := _FOREIGN_NAMES.get(name.lower())) in valid_names:
        raise InputError(f"unknown {category} '{name}'; did you mean '{intended_name}'?")
    from difflib import get_close_matches

    prefix_matches = [
        other for other in spellings if len(name) > 3 and other.startswith(name.lower())
    ]
    suggestions = (
        get_close_matches(name.lower(), spellings, 1, 0.8) or prefix_matches[:_MAX_SUGGESTION_COUNT]
    )
    suggestions = suggestions or get_close_matches(name.lower(), spellings, 1, 0.5)
    if suggestions:
        hints = " or ".join(f"'{spellings[each]}'" for each in suggestions)
        raise InputError(f"unknown {category} '{name}'; did you mean {hints}?")
    raise InputError(f"unknown {category} '{name}'; choose from: {', '.join(spellings.values())}")
