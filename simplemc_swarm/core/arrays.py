"""Array type aliases, small array utilities, and lazily evaluated values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# These scalars are 0-d arrays, because NumPy converts a Python number in every call, and the
# conversion takes as long as the call itself.
ZERO = np.array(0.0)
ONE = np.array(1.0)
NAN = np.array(np.nan)
_INFINITY = np.array(np.inf)
#: Largest number of elements that fits in the CPU cache. Up to this size, a dot product with ones
#: is faster than einsum.
_MAX_CACHED_SIZE = 1 << 16
_ONES = np.ones(_MAX_CACHED_SIZE)


def sum_squares(rows: Array) -> Array:
    """Return the sum of squares along the first axis."""
    if rows.ndim == 2 and 0 < rows.size <= _MAX_CACHED_SIZE:
        return _ONES[: len(rows)].dot(np.square(rows))
    return np.einsum("i...,i...->...", rows, rows)


def nan_to_inf(values: NDArray[Any]) -> Array:
    """Replace NaN by inf, so that an undefined value ranks last."""
    return np.fmin(values, _INFINITY)


def gather_members(array: NDArray[Any], member_indices: Indices) -> NDArray[Any]:
    """Select elements from each run of a population array.

    Args:
        array: Shape (..., runs, width).
        member_indices: Indices along the last axis, (runs, k).

    Returns:
        The selected elements, (..., runs, k).
    """
    *leading_shape, run_count, width = array.shape
    flat_indices = member_indices + np.arange(0, run_count * width, width)[:, None]
    return array.reshape(*leading_shape, -1).take(flat_indices, axis=-1)


def build_consecutive_slices(sizes: Sequence[int]) -> list[slice]:
    """Return adjacent slices with the given `sizes`, starting at index 0."""
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def build_operator_matrix(linear_function: Callable[[Array], Array], size: int) -> Array:
    """Return the matrix of `linear_function`, which acts on columns of length `size`."""
    return linear_function(np.eye(size))


class Lazy[T]:
    """A value that `factory` computes on the first call. Unlike `functools.cache`, it pickles."""

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory: Callable[[], T] | None = factory

    def __call__(self) -> T:
        if self._factory is not None:
            self._value, self._factory = self._factory(), None
        return self._value


class LazyMapping[T](Mapping[str, T]):
    """A dictionary that `factory` builds on first access, and that pickles as a plain `dict`."""

    def __init__(self, factory: Callable[[], dict[str, T]]) -> None:
        self._dictionary = Lazy(factory)

    def __getitem__(self, key: str) -> T:
        return self._dictionary()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dictionary())

    def __len__(self) -> int:
        return len(self._dictionary())

    def __repr__(self) -> str:
        return repr(self._dictionary())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._dictionary(),)
