"""Validation of the arguments of public functions."""

import os
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .arrays import Array
from .errors import InputError, require_type


def require_path(parameter: str, value: object) -> None:
    """Raise `InputError` unless the argument `parameter` is a path."""
    require_type(parameter, value, str | os.PathLike, "a path")


def read_names(parameter: str, names: Any) -> list[str]:
    """Return the names in an iterable, or in one string that commas or spaces separate."""
    if isinstance(names, str):
        return names.replace(",", " ").split()
    require_type(parameter, names, Iterable, "a list of names")
    names = list(names)
    for name in names:
        require_type(parameter, name, str, "a name")
    return names


def read_numbers(parameter: str, values: Any) -> Array:
    """Return a copy of a number or an array of numbers, with shape (n,)."""
    try:
        return np.array(values, dtype=float).ravel()
    except TypeError, ValueError:
        raise InputError(f"{parameter}: expected numbers, got {reprlib.repr(values)}") from None
