"""Search the whole prior for other minima, at every scale from the errors up to the bounds.

Uniform starting points cannot do that alone. In bounds far wider than the errors they miss a narrow
minimum beside a wide one, and in a starting region they miss everything outside it.
"""

import numpy as np

from ..core.arrays import Array, Mask
from ..core.errors import NoValidPointError
from ..core.problem import EvaluationCost, Problem
from ..optimizers.base import AGREEMENT_TOLERANCE, run_optimizer
from ..optimizers.multistart import Auto
from . import search_region
from .basins import NEGLIGIBLE_CHI2, get_search_ends

#: Bounds that span more σ than this are searched at every scale.
_MIN_WIDTH_IN_SIGMA = 1000
#: The width of the smallest box, in σ.
_INNERMOST_WIDTH_IN_SIGMA = 30
#: The ratio of the widths of successive boxes.
_SCALE_RATIO = 10
#: The number of local searches in each box, by the cost of an evaluation.
_SEARCH_COUNTS = {
    EvaluationCost.VECTORIZED: 48,
    EvaluationCost.PER_POINT: 16,
    EvaluationCost.EXTERNAL_SOLVER: 6,
}
#: The budget of each local search, in gradient evaluations.
_STEPS_PER_SEARCH = 60
#: A box with fewer valid points is skipped: solvers are slowest where they find no solution.
_MIN_VALID_FRACTION = 0.05
#: The number of random points from which the median χ² of a box is estimated.
_PROBE_POINT_COUNT = 48
#: The maximum number of clusters of end points that are examined in a box around the best fit.
_MAX_CLUSTERS = 16
#: The same limit in a box that was shrunk around a cluster.
_MAX_NESTED_CLUSTERS = 4
#: Where χ² is tested on the line from an end point to the best fit, as fractions of its length.
_DESCENT_FRACTIONS = (0.01, 0.1, 0.382)


def find_unsearched_axes(problem: Problem, sigmas: Array) -> Mask:
    """Return the parameters, (d,), whose bounds a search of the box has not covered.

    Args:
        problem: The problem, in the box of its search.
        sigmas: The errors at the best fit, (d,); NaN where there is none.
    """
    is_wide = np.ptp(problem.bounds, axis=1) > _MIN_WIDTH_IN_SIGMA * sigmas
    is_wide &= [not (parameter.reach or parameter.periodic) for parameter in problem.parameters]
    return search_region.find_boxed_axes(problem) | (
        is_wide & (problem.cost != EvaluationCost.EXTERNAL_SOLVER)
    )


class MultiscaleSearch:
    """Local searches in nested boxes around a best fit.

    Args:
        problem: The problem.
        best_point: The best fit, (d,).
        best_chi2: Its χ².
        rng: Draws the starting points.
        budget: The maximum number of evaluations.

    Attributes:
        points: The end points of the searches that reached a non-negligible minimum, (n, d).
        values: Their χ², (n,).
        is_complete: False if `budget` did not allow every box to be searched.
    """

    def __init__(
        self,
        problem: Problem,
        best_point: Array,
        best_chi2: float,
        rng: np.random.Generator,
        budget: float,
    ) -> None:
        self._problem, self._best_point, self._best_chi2 = problem, best_point, best_chi2
        self._rng, self._budget = rng, budget
        self.points, self.values = np.empty((0, len(best_point))), np.empty(0)
        self.evaluation_count = 0
        self.is_complete = True

    def search_all_scales(self, axes: Mask, sigmas: Array) -> None:
        """Search boxes that grow from a multiple of `sigmas`, (d,), to the bounds along `axes`."""
        problem = self._problem
        widths = np.where(sigmas > 0, _INNERMOST_WIDTH_IN_SIGMA * sigmas, problem.domain.width)
        widths = np.maximum(widths, search_region.MIN_RELATIVE_WIDTH * np.abs(self._best_point))
        search_count, previous_chi2 = _SEARCH_COUNTS[problem.cost], -np.inf
        is_nested = problem.cost != EvaluationCost.EXTERNAL_SOLVER
        while (
            is_nested and (_SCALE_RATIO**0.5 * widths < np.ptp(problem.bounds, axis=1))[axes].any()
        ):
            boxed_problem = search_region.center_box(problem, self._best_point, widths, axes)
            typical_chi2 = self._estimate_typical_chi2(boxed_problem, axes)
            # On a plateau or in an invalid region, no slope leads to a distant minimum.
            if not previous_chi2 < typical_chi2 < np.inf:
                break
            self._search_box(boxed_problem, search_count, _MAX_CLUSTERS)
            widths, previous_chi2 = widths * _SCALE_RATIO, typical_chi2
        unboxed_problem = search_region.center_box(problem, self._best_point, np.inf * widths, axes)
        if self._estimate_typical_chi2(unboxed_problem, axes) < np.inf:
            self._search_box(unboxed_problem, search_count, _MAX_CLUSTERS)
        self._discard_stalled_searches()

    def _discard_stalled_searches(self) -> None:
        """Drop end points from which χ² falls toward the best fit, since they are not minima."""
        (indices,) = (self.values > self._best_chi2 + AGREEMENT_TOLERANCE).nonzero()
        if self.evaluation_count + len(_DESCENT_FRACTIONS) * len(indices) > self._budget:
            return
        points = self._problem.domain.wrap_around_center(self.points[indices].T, self._best_point)
        offsets = self._best_point[:, None] - points
        chi2 = [self._problem.compute_chi2(points + step * offsets) for step in _DESCENT_FRACTIONS]
        self.evaluation_count += len(_DESCENT_FRACTIONS) * len(indices)
        stalled_indices = indices[np.max(chi2, axis=0) < self.values[indices]]
        self.points, self.values = (
            np.delete(self.points, stalled_indices, 0),
            np.delete(self.values, stalled_indices),
        )

    def _search_box(self, problem: Problem, search_count: int, max_clusters: int) -> None:
        """Record the minima that the box resolves, and search the others in smaller boxes."""
        points, values = self._run_searches(problem, search_count)
        radius = search_region.SHRINK_FACTOR / 2 * problem.domain.width
        # Far outside its box, a search stalls on the rounding errors of its coordinates.
        is_near_box = np.abs(problem.domain.to_unit(points.T) - 0.5) < 100
        is_pending = np.isfinite(values) & is_near_box.all(axis=0)
        for _ in range(max_clusters):
            if not is_pending.any():
                return
            index = np.where(is_pending, values, np.inf).argmin()
            center, is_significant = (
                points[index],
                values[index] < self._best_chi2 + NEGLIGIBLE_CHI2,
            )
            is_member = is_pending & (np.abs(points - center) < radius).all(axis=1)
            is_pending &= ~is_member
            if not self._has_budget(search_region.get_probe_cost(problem)):
                return
            self.evaluation_count += search_region.get_probe_cost(problem)
            shrunk_problem = search_region.shrink_search_region(problem, center)
            known_points = np.vstack((self._best_point, self.points))
            if shrunk_problem is None:
                is_member &= values < self._best_chi2 + NEGLIGIBLE_CHI2
                self.points = np.vstack((self.points, points[is_member]))
                self.values = np.append(self.values, values[is_member])
            elif not (np.abs(known_points - center) < radius).all(axis=1).any():
                # A high χ² may be due to the box's resolution, which one search can tell.
                nested_search_count = _SEARCH_COUNTS[problem.cost] if is_significant else 1
                self._search_box(shrunk_problem, nested_search_count, _MAX_NESTED_CLUSTERS)

    def _run_searches(self, problem: Problem, search_count: int) -> tuple[Array, Array]:
        """Return the end points (n, d) and χ² (n,) of about `search_count` local searches."""
        max_evaluations = search_count * _STEPS_PER_SEARCH * (len(problem.names) + 1)
        if self._has_budget(max_evaluations):
            method = Auto(min_searches=search_count, min_agreeing=1, unseen_share=1, polish=False)
            try:
                outcome = run_optimizer(problem, method, self._rng, max_evaluations=max_evaluations)
            except NoValidPointError:
                self.evaluation_count += max_evaluations
            else:
                self.evaluation_count += int(outcome.search.evaluation_counts.sum())
                return get_search_ends(outcome)
        return self.points[:0], self.values[:0]

    def _estimate_typical_chi2(self, problem: Problem, axes: Mask) -> float:
        """Return the median valid χ² as `axes` vary in the box; inf if too few points are valid."""
        if not self._has_budget(_PROBE_POINT_COUNT):
            return np.inf
        unit_points = self._rng.random((len(problem.names), _PROBE_POINT_COUNT))
        self.evaluation_count += unit_points.shape[1]
        points = problem.domain.from_unit(unit_points)
        chi2 = problem.compute_chi2(np.where(axes[:, None], points, self._best_point[:, None]))
        is_valid = np.isfinite(chi2)
        return float(np.median(chi2[is_valid])) if is_valid.mean() > _MIN_VALID_FRACTION else np.inf

    def _has_budget(self, evaluation_count: int) -> bool:
        """Return whether `evaluation_count` more evaluations are allowed.

        After the first refusal, `is_complete` is False and every request is refused.
        """
        self.is_complete &= self.evaluation_count + evaluation_count <= self._budget
        return self.is_complete
