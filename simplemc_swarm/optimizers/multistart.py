"""`auto`: rounds of local searches from space-filling starts, with a Bayesian stopping rule.

After n searches that found w distinct minima, the undiscovered basins are expected to fill a
fraction w (w + 1) / (n (n - 1)) of the box (Boender & Rinnooy Kan 1987). If that fraction does
not become small within half the budget, IMODE uses the other half.
"""

from typing import Annotated

import msgspec
import numpy as np

from ..core.arrays import Array, Indices, Mask
from ..core.settings import Count
from .base import AGREEMENT_TOLERANCE, Method, Minima, compute_polish_budget
from .imode import IMODE
from .local import minimize_locally
from .pruning import SearchPruner
from .search import Search, draw_latin_hypercube

#: Steps that the budget must allow for each search of a round.
_STEPS_PER_SEARCH = 30
#: Minimum number of local searches in a further round.
_MIN_ROUND_SIZE = 16
#: Tolerance of a higher minimum relative to its χ² above the best. It suffices to distinguish
#: minima.
_RELATIVE_TOLERANCE = 1e-4
#: A search that stopped unconverged within this χ² of the best value may be resumed.
_RESUMABLE_CHI2 = 1.0


class Auto(Method, frozen=True):
    """Many local searches, until few basins can be left unseen."""

    citations = ("Boender & Rinnooy Kan 1987",)
    can_miss_basins = False

    min_searches: Count = 48
    min_agreeing: Count = 4
    unseen_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.02

    def compute_default_budget(self, dimensions: int) -> int:
        return max(
            20_000 * dimensions, 2 * self.min_searches * compute_polish_budget(dimensions) // 5
        )

    def check_search(self, search: Search) -> None:
        search.check_region()
        search.check_size(self.min_searches * (search.dimensions + 1))

    def run_search(self, search: Search, rng: np.random.Generator) -> Minima:
        starts = _MultiStart(search, rng)
        allocation, cost = search.budget // 2, _STEPS_PER_SEARCH * (search.dimensions + 1)
        if search.budget.max() < 4 * _MIN_ROUND_SIZE * cost:
            allocation = search.budget.copy()  # The budget is too small for IMODE.
        requested = np.full(search.runs, self.min_searches)
        while True:
            remaining = np.minimum(allocation, search.budget) - search.evaluation_counts
            min_counts = np.where(search.evaluation_counts == 0, 1, 0)
            counts = np.minimum(requested, np.maximum(remaining // cost, min_counts))
            if not np.count_nonzero(counts):
                break
            starts.run_round(counts, np.maximum(remaining, 1))
            requested = self._plan_next_round(starts)
        # In a long, curved degeneracy every search can exhaust its budget for the round.
        is_unconfirmed = starts.count_agreeing() < self.min_agreeing
        if starts.resume_lowest(2 * self.min_agreeing, is_unconfirmed):
            requested = self._plan_next_round(starts)
        complete = requested == 0
        search.stop_runs(complete.nonzero()[0])
        if np.count_nonzero(search.remaining):
            before, evolved = search.best_value.copy(), search.remaining > 0
            IMODE().run_search(search, rng)
            final_values = np.where(evolved, search.best_value, np.nan)
            starts.add_results(search.best_point[..., None], final_values[:, None])
            confirmed = search.best_value > before - starts.resolution
            complete |= confirmed & (starts.count_agreeing() > self.min_agreeing)
        return Minima(starts.points, starts.values, complete)

    def _plan_next_round(self, starts: _MultiStart) -> Indices:
        """Return the size of each run's next round, which is 0 once its stopping rule is met."""
        search_counts, minimum_counts = starts.count_searches(), starts.count_distinct_minima()
        estimate = np.ceil(
            0.5 + np.sqrt(0.25 + minimum_counts * (minimum_counts + 1) / self.unseen_share)
        )
        needed = np.maximum(estimate, self.min_searches).astype(np.intp)
        requested = np.where(
            search_counts < needed, np.maximum(needed - search_counts, _MIN_ROUND_SIZE), 0
        )
        is_unconfirmed = starts.count_agreeing() < self.min_agreeing
        return np.maximum(
            requested, is_unconfirmed * np.maximum(search_counts // 2, _MIN_ROUND_SIZE)
        )


class _MultiStart:
    """The end points, (d, runs, searches), and χ² of the local searches of every run."""

    def __init__(self, search: Search, rng: np.random.Generator) -> None:
        self._search, self._rng = search, rng
        self.points = np.empty((search.dimensions, search.runs, 0))
        #: The final χ²: inf for a search that did not converge, and NaN for one that was not
        #: run.
        self.values = np.empty((search.runs, 0))
        #: The last χ² of each search that did not converge, and inf for the others.
        self._unconverged_values = np.empty((search.runs, 0))
        #: Closer values are the same minimum: 0.01, or less for a function of small range.
        self.resolution = np.full(search.runs, AGREEMENT_TOLERANCE)

    def add_results(self, points: Array, values: Array, converged: Mask | bool = True) -> None:
        """Append end points, (d, runs, k), and their χ², (runs, k)."""
        unconverged_values = np.where(converged, np.inf, values)
        self._unconverged_values = np.hstack((self._unconverged_values, unconverged_values))
        values = np.where(converged, values, np.inf)
        self.points = np.concatenate((self.points, points), axis=2)
        self.values = np.concatenate((self.values, values), axis=1)

    def count_searches(self) -> Indices:
        return (~np.isnan(self.values)).sum(axis=1)

    def count_agreeing(self) -> Indices:
        """Count each run's converged searches within `resolution` of its best χ²."""
        level = np.minimum(self._search.best_value + self.resolution, np.finfo(float).max)
        return (self.values <= level[:, None]).sum(axis=1)

    def count_distinct_minima(self) -> Indices:
        """Count each run's minima whose χ² differ by more than `resolution`."""
        gaps = np.diff(np.sort(self.values, axis=1), axis=1)
        return 1 + ((gaps > self.resolution[:, None]) & (gaps < np.inf)).sum(axis=1)

    def run_round(self, counts: Indices, allocation: Indices) -> None:
        """Run `counts` searches per run, with `allocation` evaluations per run in total."""
        search, width = self._search, int(counts.max())
        search.check_size(width * (search.dimensions + 1))
        shape = (search.dimensions, search.runs, width)
        starts = search.scale_to_start_region(
            draw_latin_hypercube(self._rng, shape, np.maximum(counts, 1))
        )
        first_round = not self.values.size
        if first_round:
            starts[..., :1] = search.get_initial_point()
        used_before = search.evaluation_counts.copy()
        values = search.evaluate_points(starts, counts)
        self._replace_invalid(starts, values, counts)
        search.record_history()
        if first_round:
            heights = np.sort(values, axis=1)[search.run_indices, counts // 2] - search.best_value
            finer = np.minimum(1e-3 * heights, AGREEMENT_TOLERANCE)
            self.resolution = np.where(heights > 0, finer, AGREEMENT_TOLERANCE)
        rounding = np.where(search.best_value < np.inf, 1e-10 * np.abs(search.best_value), 0)
        self.resolution = np.maximum(self.resolution, rounding)

        valid = np.isfinite(values) & (search.remaining > 0)[:, None]
        available = np.maximum(allocation - (search.evaluation_counts - used_before), 0)
        per_search = available // np.maximum(valid.sum(axis=1), 1)
        budgets = valid * np.minimum(per_search, compute_polish_budget(search.dimensions))[:, None]
        self.add_results(*self._run_local_searches(starts, budgets))

    def resume_lowest(self, count: int, is_selected: Mask) -> bool:
        """Continue the lowest unconverged searches, on at most half of the remaining budget.

        Args:
            count: The maximum number of searches of each run.
            is_selected: The runs whose searches may continue, (runs,).

        Returns:
            Whether any search was continued.
        """
        search, values = self._search, self._unconverged_values
        if not is_selected.any():
            return False
        is_resumed = values.argsort(axis=1).argsort(axis=1) < count
        is_resumed &= is_selected[:, None] & (values < search.best_value[:, None] + _RESUMABLE_CHI2)
        budget = np.minimum(
            search.remaining // (2 * count), compute_polish_budget(search.dimensions)
        )
        is_resumed &= (budget >= _STEPS_PER_SEARCH * (search.dimensions + 1))[:, None]
        if not is_resumed.any():
            return False
        self.points, final_values, converged = self._run_local_searches(
            self.points, is_resumed * budget[:, None]
        )
        self.values = np.where(is_resumed & converged, final_values, self.values)
        return True

    def _run_local_searches(self, starts: Array, budgets: Indices) -> tuple[Array, Array, Mask]:
        """Run a local search from each of `starts`, (d, runs, k), that has a budget, (runs, k).

        Returns:
            The end points, (d, runs, k); their χ², NaN without a budget; and False for each search
            that did not converge. The last two have shape (runs, k).
        """
        search = self._search
        child = search.create_child(budgets)
        (slots,) = budgets.ravel().nonzero()
        points = starts.reshape(search.dimensions, -1)
        final_values, converged = np.full(budgets.size, np.nan), np.ones(budgets.size, dtype=bool)
        if len(slots):
            tolerance, pruner = (
                1e-3 * self.resolution.min(),
                SearchPruner(search, child, slots, _RELATIVE_TOLERANCE),
            )
            first, limits = points[:, slots], child.budget[slots]
            result = minimize_locally(
                child, first, slots, limits, tolerance=tolerance, pruner=pruner
            )
            points[:, slots], final_values[slots], converged[slots] = result
            search.merge_child(child)
        shape = budgets.shape
        return points.reshape(starts.shape), final_values.reshape(shape), converged.reshape(shape)

    def _replace_invalid(self, starts: Array, values: Array, counts: Indices) -> None:
        """Redraw invalid starts in place, because a missing search could require another round."""
        search = self._search
        for _ in range(3):
            invalid = np.isinf(values) & (np.arange(values.shape[1]) < counts[:, None])
            if not (invalid.any(axis=1) & (search.remaining > 0)).any():
                return
            needed = invalid.sum(axis=1)
            redrawn = search.scale_to_start_region(
                self._rng.random((*starts.shape[:2], needed.max()))
            )
            drawn = np.arange(needed.max()) < needed[:, None]
            starts[:, invalid] = redrawn[:, drawn]
            values[invalid] = search.evaluate_points(redrawn, needed)[drawn]
