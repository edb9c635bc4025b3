"""Group the end points of searches into distinct minima."""

import numpy as np

from ..core.arrays import Array, Mask
from ..core.problem import Problem
from ..optimizers.base import AGREEMENT_TOLERANCE, OptimizationOutcome
from .fit_result import Basin

#: A basin this far above the best χ² holds a negligible fraction of the posterior.
NEGLIGIBLE_CHI2 = 30.0
#: End points at the best χ² are distinct minima if this fraction of the box separates them.
_MIN_SEPARATION = 0.05
#: The position of the test for a barrier between two end points. At 0.5 it would meet the central
#: one of three evenly spaced minima.
_BARRIER_POSITION = 0.382


def get_search_ends(outcome: OptimizationOutcome) -> tuple[Array, Array]:
    """Return the end points, (n, d), and the χ², (n,), of every independent search."""
    search, winner = outcome.search, outcome.best_run_index
    if outcome.minima is None or np.isnan(outcome.minima.values).all():
        return outcome.points, search.best_value
    is_recorded = ~np.isnan(outcome.minima.values)
    points = search.to_native(outcome.minima.points[:, is_recorded]).T
    values = outcome.minima.values[is_recorded]
    # The polish continued the best search, which either converged or was stopped early.
    polished_index = values.argmin()
    if values[polished_index] > outcome.search_values[winner] + AGREEMENT_TOLERANCE:
        polished_index = values.argmax()
    points[polished_index], values[polished_index] = (
        outcome.points[winner],
        search.best_value[winner],
    )
    return points, values


def find_basins(
    problem: Problem, points: Array, values: Array, sigmas: Array, budget: float
) -> tuple[tuple[Basin, ...], int]:
    """Cluster the end points of searches.

    End points of equal χ² are distinct minima if they are over 1σ apart and χ² rises between them
    (the hill-valley test of Ursem 1999), however wide the box is. Parameters without an error are
    ignored, since searches of one basin can end anywhere along them.

    Args:
        problem: The problem.
        points: The end points, (n, d).
        values: Their χ², (n,); inf for a search that did not converge.
        sigmas: The errors at the best fit, (d,); NaN where there is none.
        budget: The maximum number of evaluations.

    Returns:
        The basins in order of χ², and the number of evaluations.
    """
    domain = problem.domain
    separation = np.maximum(_MIN_SEPARATION * domain.width, sigmas)
    is_on_edge = np.logical_or(*domain.is_on_edge(points.T).swapaxes(0, 1))
    is_pending: Mask = np.isfinite(values)
    basins, evaluation_count = [], 0
    for index in np.argsort(values, kind="stable"):
        if not is_pending[index]:
            continue
        center, chi2 = points[index], float(values[index])
        offsets = domain.wrap_around_center(points.T, center).T - center
        is_member = is_pending & (values <= chi2 + AGREEMENT_TOLERANCE)
        if chi2 <= values.min() + AGREEMENT_TOLERANCE:
            is_member &= ~(np.abs(offsets) > separation).any(axis=1)
        if chi2 < values.min() + NEGLIGIBLE_CHI2:
            (distant_indices,) = (is_member & (np.abs(offsets) > sigmas).any(axis=1)).nonzero()
            if 0 < len(distant_indices) <= budget - evaluation_count:
                evaluation_count += len(distant_indices)
                barrier_chi2 = problem.compute_chi2(
                    (center + _BARRIER_POSITION * offsets[distant_indices]).T
                )
                is_member[distant_indices] = barrier_chi2 <= chi2 + 2 * AGREEMENT_TOLERANCE
        point = dict(zip(problem.names, center.tolist(), strict=True))
        on_bound = tuple(
            name
            for name, is_on_bound in zip(point, is_on_edge[:, index], strict=True)
            if is_on_bound
        )
        basins.append(Basin(chi2, point, int(is_member.sum()), on_bound))
        is_pending &= ~is_member
    return tuple(basins), evaluation_count
