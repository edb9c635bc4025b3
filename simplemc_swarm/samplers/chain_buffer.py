"""Storage of chains, thinned during the run so that memory is proportional to the ESS."""

import numpy as np

from ..core.arrays import Array
from .base import MAX_COORDINATES
from .diagnostics import compute_autocorrelation_time

#: Number of stored steps at which thinning is first considered.
_INITIAL_CAPACITY = 512
#: Every other step is dropped while that leaves this many for each autocorrelation time.
_ROWS_PER_TAU = 4


class ChainBuffer:
    """A buffer of every `stride`-th of the `steps` that were added."""

    def __init__(self) -> None:
        self._points: list[Array] = []
        self._densities: list[Array] = []
        self.steps, self.stride, self._capacity = 0, 1, _INITIAL_CAPACITY

    def add_step(self, points: Array, densities: Array) -> None:
        """Add one step: positions, (chains, d), and their ln(posterior), (chains,)."""
        self.steps += 1
        if self.steps % self.stride:
            return
        self._points.append(points.copy())
        self._densities.append(densities.copy())
        is_full = len(self._points) * points.size > MAX_COORDINATES and len(self._points) > 1
        if len(self._points) < self._capacity and not is_full:
            return
        subset = np.array([step[:16] for step in self._points[len(self._points) // 10 :]])
        if is_full or compute_autocorrelation_time(subset) >= 2 * _ROWS_PER_TAU:
            self._points, self._densities = self._points[1::2], self._densities[1::2]
            self.stride *= 2
        else:
            self._capacity *= 2

    def to_arrays(self) -> tuple[Array, Array]:
        """Return the positions, (rows, chains, d), and their ln(posterior), (rows, chains)."""
        return np.array(self._points), np.array(self._densities)
