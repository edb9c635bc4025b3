"""Early termination of local searches that are unlikely to reach the lowest χ²."""

import numpy as np

from ..core.arrays import Array, Indices, Mask
from .search import Search

#: A search is pruned if, at its recent rate, it needs more check intervals than this to reach
#: the best χ².
_MAX_INTERVAL_COUNT = 20


class SearchPruner:
    """A rule that stops local searches that are unlikely to reach the lowest χ² of their run.

    Args:
        parent: State of the multistart runs.
        child: State of their local searches, from `Search.create_child`.
        search_indices: Indices in `child` of the searches to monitor.
        relative_tolerance: A search has converged when its predicted reduction is below
            ``relative_tolerance * (chi2 - best_chi2)``.
    """

    def __init__(
        self, parent: Search, child: Search, search_indices: Indices, relative_tolerance: float
    ) -> None:
        self._parent, self._child, self._relative_tolerance = parent, child, relative_tolerance
        self._parent_runs = search_indices // (child.runs // parent.runs)
        self._check_interval, self._step_count = 5 + parent.dimensions, 0
        self._previous_values = np.full(len(search_indices), np.inf)

    def __call__(self, running: Indices, values: Array) -> tuple[Array, Mask | None]:
        """Return each running search's tolerance on χ², and whether to prune it.

        The mask is None between two checks.

        Args:
            running: Indices into `search_indices`, shape (k,).
            values: The current χ² of those searches, shape (k,).
        """
        self._step_count += 1
        best = self._child.best_value.reshape(self._parent.runs, -1).min(axis=1)
        parent_runs = self._parent_runs[running]
        # The tolerance ignores a profile's χ² cutoff, because points above it are reported too.
        tolerance = self._relative_tolerance * (values - best[parent_runs])
        if self._step_count % self._check_interval:
            return tolerance, None
        deficit = values - np.minimum(best, self._parent.best_value)[parent_runs]
        progress, self._previous_values[running] = self._previous_values[running] - values, values
        return tolerance, deficit > _MAX_INTERVAL_COUNT * progress
