"""`maxlike`: the local minimizer alone, from the parameters' starting values."""

import numpy as np

from ..core.errors import InputError
from .base import Method
from .search import Search, draw_latin_hypercube


class MaxLike(Method, frozen=True):
    """One local search.

    It only selects the starting point; the polish does the minimization.
    """

    # It is only expected to find the nearest minimum.
    can_miss_basins = False

    def __post_init__(self) -> None:
        if not self.polish:
            raise InputError("polish: maxlike is the polish alone, so it cannot be turned off")

    def check_search(self, search: Search) -> None:
        if search.runs > 1:
            search.check_region()

    def run_search(self, search: Search, rng: np.random.Generator) -> None:
        """Evaluate the starting values in the first run, and random points in any others."""
        starts = search.get_initial_point()
        if search.runs > 1:
            unit = draw_latin_hypercube(rng, (search.dimensions, search.runs - 1))[..., None]
            starts = np.concatenate((starts, search.scale_to_start_region(unit)), axis=1)
        search.evaluate_points(starts, 1)
        invalid = np.isinf(search.best_value)
        if invalid.any():
            members = 20 * search.dimensions
            unit = draw_latin_hypercube(rng, (search.dimensions, search.runs, members))
            search.evaluate_points(search.scale_to_bounds(unit), invalid * members)
        search.record_history()
