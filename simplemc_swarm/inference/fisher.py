"""Estimate errors from the Hessian of χ²/2 at the best fit (Eq. 11 of the PSO paper).

Lengths are fractions of the search box. An initial, approximate Hessian gives the principal axes. A
second one is measured along them, with a step that is scaled to the σ of each axis.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Mask
from ..core.domain import EDGE_TOLERANCE
from ..core.problem import Problem
from ..optimizers.local_step import CONSTRAINT_MARGIN

#: The finite-difference step of the initial Hessian, as a fraction of the box.
_INITIAL_STEP = 1e-4
#: The step of a refinement along each principal axis, in σ.
_STEP_IN_SIGMA = 0.05
#: The maximum step of a refinement, as a fraction of the box.
_MAX_STEP = 0.01
#: A direction is flat if its σ is more than three times the width of the bounds.
_FLAT_CURVATURE = 1 / 9
#: The inverse variance of a uniform distribution across the bounds.
UNIFORM_CURVATURE = 12.0
#: A bound is active if χ² rises from it faster than this, per width of the bounds.
_ACTIVE_BOUND_SLOPE = 0.1
#: The maximum number of times that the Hessian is measured again along its principal axes.
_MAX_REFINEMENTS = 3
#: A parameter is `OPEN` if its correlation with an open parameter exceeds this.
_OPEN_CORRELATION = 0.2
#: Searches indicate a flat direction if they end at this many distinct positions along it.
_MIN_DISTINCT_END_COUNT = 7
#: End points are distinct if they differ by more than this fraction of the range of all of them.
_MIN_END_SEPARATION = 0.01
#: A parameter is unconstrained if a flat direction spans more than this fraction of its box.
_UNCONSTRAINED_SPAN = 0.5

# The statuses of a parameter that has no error. Saved results store these texts.
#: The best fit is on the parameter's lower bound.
AT_LOWER_BOUND = "on its lower bound"
#: The best fit is on the parameter's upper bound.
AT_UPPER_BOUND = "on its upper bound"
#: The best fit is at the lower end of the widest range that is searched.
OPEN_BELOW = "open towards low values"
#: The best fit is at the upper end of the widest range that is searched.
OPEN_ABOVE = "open towards high values"
#: The parameter is correlated with one that is `OPEN_BELOW` or `OPEN_ABOVE`.
OPEN = "open"
#: The data do not constrain the parameter within its box.
UNCONSTRAINED = "unconstrained"
#: The data constrain the parameter only in combination with others.
DEGENERATE = "degenerate"
#: The best fit is on the boundary of a constraint.
ON_CONSTRAINT = "held by a constraint"
#: The result leaves the trained range of the CMB emulator.
EXTRAPOLATED = "extrapolated"
#: χ² has negative curvature along a direction that involves the parameter.
NOT_MINIMUM = "not at a minimum"
#: A finite-difference step reached an invalid χ².
NEAR_INVALID_REGION = "next to an invalid region"
#: The statuses for which the data do not determine the parameter's best value either.
UNDETERMINED_STATUSES = (OPEN_BELOW, OPEN_ABOVE, OPEN, UNCONSTRAINED, DEGENERATE, EXTRAPOLATED)


class FisherErrors(NamedTuple):
    """The errors at a best fit.

    `covariance`, (d, d), is NaN for each parameter for which `status` gives a reason.
    """

    covariance: Array
    status: dict[str, str]
    #: The reduction of χ² at the minimum of its quadratic model; inf if that has no minimum.
    predicted_reduction: float
    n_evaluations: int
    #: The number of directions that the data do not constrain, which use no degree of freedom.
    flat_direction_count: int = 0


def count_hessian_evaluations(dimension_count: int) -> int:
    """Return the evaluations that the errors take with one refinement, which usually suffices."""
    return 3 * dimension_count * (dimension_count + 1) + 2 * dimension_count + 1


@np.errstate(all="ignore")
def estimate_errors(
    problem: Problem, best_point: Array, chi2: float, budget: float = np.inf
) -> FisherErrors:
    """Measure the covariance at the best fit, without evaluating beyond the hard bounds.

    Args:
        problem: The problem, whose box sets the length of the steps.
        best_point: The best fit, (d,).
        chi2: Its χ².
        budget: The number of evaluations beyond which the Hessian is not refined.
    """
    surface = _Chi2Surface(problem, best_point, chi2)
    names = np.array(problem.names)
    is_on_bound = surface.distance_to_bound < EDGE_TOLERANCE
    is_open = problem.domain.is_on_soft_edge(best_point[:, None])[:, 0]
    status = {}
    for i in is_on_bound.nonzero()[0].tolist():
        lower_status, upper_status = (
            (OPEN_BELOW, OPEN_ABOVE) if is_open[i] else (AT_LOWER_BOUND, AT_UPPER_BOUND)
        )
        status[problem.names[i]] = lower_status if surface.inward_signs[i] > 0 else upper_status
    is_free, edge_slopes = ~is_on_bound, np.zeros(len(names))
    if status:
        is_free, edge_slopes = surface.release_inactive_bounds(is_on_bound, is_open)
    is_open = edge_slopes > _ACTIVE_BOUND_SLOPE / 10
    covariance = np.full((len(names), len(names)), np.nan)
    if not is_free.any():
        return FisherErrors(covariance, status, 0.0, surface.n_evaluations)

    slopes, constants = problem.get_linear_constraints(np.zeros(1, dtype=np.intp))
    lengths = np.linalg.norm(slopes * surface.width, axis=1)
    curved_constraints = problem.linearize_constraints(
        problem.domain.to_unit(best_point[:, None]).T, np.zeros(1, np.intp)
    )
    is_near = [distance[0] > -10 * CONSTRAINT_MARGIN for distance, _ in curved_constraints]
    if (
        any(is_near)
        or (slopes @ best_point + constants[0] > -10 * CONSTRAINT_MARGIN * lengths).any()
    ):
        status |= dict.fromkeys(names[is_free].tolist(), ON_CONSTRAINT)
        return FisherErrors(covariance, status, 0.0, surface.n_evaluations)
    gradient, hessian = _measure_derivatives(surface, is_free, budget)
    if not np.isfinite(hessian).all():
        status |= dict.fromkeys(names[is_free].tolist(), NEAR_INVALID_REGION)
        return FisherErrors(covariance, status, np.inf, surface.n_evaluations)
    curvatures, axes = np.linalg.eigh(hessian)
    slopes = gradient @ axes
    # Near a curved degeneracy, the slope across it appears as curvature along it.
    is_flat = curvatures < _FLAT_CURVATURE + np.minimum(np.linalg.norm(gradient), 0.9)
    # Along a direction whose σ exceeds the box, the hard bounds act as a flat prior.
    is_wide = is_flat | (curvatures < 1)
    distance_below, distance_above = surface.bound_distances[:, is_free, None]
    prior_curvatures = UNIFORM_CURVATURE * np.sum(
        np.square(axes / (distance_below + distance_above)), axis=0
    )
    variances = 1 / np.where(is_wide, np.maximum(curvatures, 0) + prior_curvatures, curvatures)
    unit_covariance = (axes * variances) @ axes.T
    descent_directions = -axes * np.sign(slopes)
    descent_distances = np.fmin.reduce(
        np.where(descent_directions > 0, distance_above, distance_below)
        / np.abs(descent_directions)
    )
    reduction = np.sum(slopes[~is_flat] ** 2 / curvatures[~is_flat])
    reduction += np.abs(slopes[is_flat]) @ np.minimum(descent_distances[is_flat], 1)
    reduction = max(reduction - max(surface.chi2_increase, 0), 0)
    if edge_slopes.max() > 1:
        reduction = max(reduction, edge_slopes.max())

    # A parameter is degenerate if the hard bounds, not the data, set a tenth of its variance.
    variance_contributions, variance = axes**2 * variances, unit_covariance.diagonal()
    correlations = unit_covariance / np.sqrt(np.outer(variance, variance))
    for i, name in enumerate(names[is_free].tolist()):
        if is_open[is_free][i]:
            continue
        if (np.abs(correlations[i, is_open[is_free]]) > _OPEN_CORRELATION).any():
            status[name] = OPEN
        elif variance_contributions[i, curvatures < -1].sum() > 0.001 * variance[i]:
            status[name], reduction = NOT_MINIMUM, np.inf
        elif hessian[i, i] < 1 or np.sum(axes[i, is_wide & ~is_flat] ** 2) > 0.25:
            status[name] = UNCONSTRAINED
        elif (
            variance_contributions[i] @ np.maximum(is_flat, is_wide * prior_curvatures * variances)
            > 0.1 * variance[i]
        ):
            status[name] = DEGENERATE
    covariance[np.ix_(is_free, is_free)] = unit_covariance * np.outer(
        surface.width[is_free], surface.width[is_free]
    )
    has_no_error = [name in status for name in problem.names]
    covariance[has_no_error] = covariance[:, has_no_error] = np.nan
    return FisherErrors(
        covariance, status, float(reduction), surface.n_evaluations, int(is_flat.sum())
    )


def remove_degenerate_errors(
    errors: FisherErrors, problem: Problem, end_points: Array
) -> FisherErrors:
    """Return `errors` without those of the parameters that vary along a flat direction.

    A negligibly shallow local minimum at the best fit can hide such a direction from the Hessian.

    Args:
        errors: The errors from the Hessian.
        problem: The problem.
        end_points: The end points of the searches that reached the best χ², (n, d).
    """
    if len(end_points) < _MIN_DISTINCT_END_COUNT:
        return errors
    unit_points = np.sort(
        problem.domain.to_unit(problem.domain.wrap_around_center(end_points.T, end_points[0]))
    )
    spans, sigmas = unit_points[:, -1] - unit_points[:, 0], np.sqrt(errors.covariance.diagonal())
    # With separate minima, the end points would cluster at a few positions.
    distinct_counts = 1 + (
        unit_points[:, 1:] - unit_points[:, :-1] > _MIN_END_SEPARATION * spans[:, None]
    ).sum(axis=1)
    is_wide = spans > np.where(np.isnan(sigmas), _UNCONSTRAINED_SPAN, sigmas / problem.domain.width)
    status, covariance = dict(errors.status), errors.covariance.copy()
    for index in (is_wide & (distinct_counts >= _MIN_DISTINCT_END_COUNT)).nonzero()[0]:
        if status.get(name := problem.names[index]) not in UNDETERMINED_STATUSES:
            status[name] = UNCONSTRAINED if spans[index] > _UNCONSTRAINED_SPAN else DEGENERATE
            covariance[index] = covariance[:, index] = np.nan
    if status == errors.status:
        return errors
    return errors._replace(
        covariance=covariance,
        status=status,
        flat_direction_count=max(errors.flat_direction_count, 1),
    )


@np.errstate(all="ignore")
def estimate_initial_covariance(problem: Problem, point: Array) -> tuple[Array, int]:
    """Return an approximate covariance at `point`, (d,), and the number of evaluations.

    The covariance, (d, d), is in the unit cube and always exists, so that a sampler can start from
    it.
    """
    low, high = problem.domain.reach.T
    margin = 2 * _INITIAL_STEP * problem.domain.width
    point = np.clip(point, low + margin, high - margin)
    surface = _Chi2Surface(problem, point, float(problem.compute_chi2(point[:, None])[0]))
    gradient, hessian = _measure_derivatives(surface, np.ones(len(point), dtype=bool), np.inf)
    if not np.isfinite(hessian).all():
        return _MAX_STEP**2 * np.eye(len(point)), surface.n_evaluations + 1
    # At a bound, the slope of χ² sets the width of the posterior.
    curvatures, axes = np.linalg.eigh(
        hessian + np.diag(gradient**2 * (surface.distance_to_bound < 3 * _INITIAL_STEP))
    )
    return (axes / (np.abs(curvatures) + UNIFORM_CURVATURE)) @ axes.T, surface.n_evaluations + 1


class _Chi2Surface:
    """The function (χ² - χ²_best) / 2 of offsets from the best fit, in fractions of the box."""

    def __init__(self, problem: Problem, best_point: Array, chi2: float) -> None:
        self._problem, self._best_point, self._chi2 = problem, best_point, chi2
        self._low, self._high = problem.domain.reach.T
        self.width = problem.domain.width
        self.n_evaluations = 0
        #: The increase of χ² from stepping off a bound, which the predicted reduction excludes.
        self.chi2_increase = 0.0

    @property
    def bound_distances(self) -> Array:
        """The distances to the lower and to the upper hard bounds, (2, d)."""
        return np.array([self._best_point - self._low, self._high - self._best_point]) / self.width

    @property
    def distance_to_bound(self) -> Array:
        """The distance to the nearer hard bound, (d,)."""
        return self.bound_distances.min(axis=0)

    @property
    def inward_signs(self) -> Array:
        """The sign of the direction away from the nearer hard bound, (d,)."""
        distance_below, distance_above = self.bound_distances
        return np.copysign(1, distance_above - distance_below)

    def release_inactive_bounds(
        self, is_on_bound: Mask, is_on_soft_edge: Mask
    ) -> tuple[Mask, Array]:
        """Move the center slightly inside each bound that is not active.

        A flat direction of one or more parameters often ends on a bound, and a soft edge never
        fixes a parameter.

        Args:
            is_on_bound: Whether each parameter is on a hard bound, (d,).
            is_on_soft_edge: Whether that bound only limits the search, (d,).

        Returns:
            Whether each parameter is free of an active bound, (d,), and the slope with which χ²
            falls toward each soft edge, (d,).
        """
        inward_steps = _INITIAL_STEP * self.inward_signs
        steps = np.diag(inward_steps)[is_on_bound] / 100
        near_delta_chi2, far_delta_chi2 = 2 * self(np.concatenate((steps, 2 * steps))).reshape(
            2, -1
        )
        slopes = np.zeros(len(is_on_bound))
        slopes[is_on_bound] = (2 * near_delta_chi2 - far_delta_chi2 / 2) / (_INITIAL_STEP / 100)
        is_free = (slopes < _ACTIVE_BOUND_SLOPE) | is_on_soft_edge
        shift = 2 * inward_steps * (is_free & is_on_bound)
        if shift.any():
            self.chi2_increase = 2 * self(shift[None])[0]
            self._chi2 += self.chi2_increase
            self._best_point = self._best_point + shift * self.width
        return is_free, is_on_soft_edge * slopes

    def __call__(self, offsets: Array) -> Array:
        """Return (χ² - χ²_best) / 2, (n,), at `offsets`, (n, d), clipped to the hard bounds."""
        self.n_evaluations += len(offsets)
        points = np.minimum(
            np.maximum(self._best_point + offsets * self.width, self._low), self._high
        )
        return (self._problem.compute_chi2(points.T) - self._chi2) / 2

    def compute_derivatives(self, steps: Array, scales: tuple[float, ...]) -> tuple[Array, Array]:
        """Return gradients, (s, k), and Hessians, (s, k, k), by central differences.

        Args:
            steps: The k steps, (k, d), which are also the units of the derivatives.
            scales: The s factors by which the steps are multiplied.
        """
        step_count = len(steps)
        first, second = _get_pair_indices(step_count)
        directions = np.concatenate((steps, steps[first] + steps[second]))
        scale = np.array(scales)[:, None]
        offsets = np.multiply.outer(np.concatenate((scale, -scale)), directions)
        forward, backward = self(offsets.reshape(-1, steps.shape[1])).reshape(2, len(scales), -1)
        second_differences = (forward + backward) / scale**2
        hessians = second_differences[:, :step_count, None] * np.eye(step_count)
        mixed_derivatives = (
            second_differences[:, step_count:]
            - second_differences[:, first]
            - second_differences[:, second]
        ) / 2
        hessians[:, first, second] = hessians[:, second, first] = mixed_derivatives
        return (forward - backward)[:, :step_count] / (2 * scale), hessians


@cache
def _get_pair_indices(step_count: int) -> tuple[np.ndarray, ...]:
    """Return the indices (i, j) of all pairs of steps with i < j."""
    return np.triu_indices(step_count, 1)


def _measure_derivatives(
    surface: _Chi2Surface, is_free: Mask, budget: float
) -> tuple[Array, Array]:
    """Return the gradient and the Hessian of χ²/2 in the free parameters, `is_free` (d,).

    They are refined along the principal axes while `budget` allows the evaluations.
    """
    embedding, distance_to_bound = np.eye(len(is_free))[is_free], surface.distance_to_bound[is_free]
    lengths = np.minimum(_INITIAL_STEP, distance_to_bound)
    gradients, hessians = surface.compute_derivatives(lengths[:, None] * embedding, (1.0,))
    gradient, hessian = gradients[0] / lengths, hessians[0] / np.outer(lengths, lengths)
    cost = 2 * len(distance_to_bound) * (len(distance_to_bound) + 1)
    for _ in range(_MAX_REFINEMENTS):
        if not np.isfinite(hessian).all() or surface.n_evaluations + cost > budget:
            break
        curvatures, axes = np.linalg.eigh(hessian)
        lengths = np.minimum(_STEP_IN_SIGMA / np.sqrt(np.abs(curvatures)), _MAX_STEP)
        lengths = np.minimum(lengths, (distance_to_bound[:, None] / np.abs(axes)).min(axis=0) / 2)
        gradients, hessians = surface.compute_derivatives(
            (axes * lengths).T @ embedding, (1.0, 0.5)
        )
        if not np.isfinite(hessians).all():
            break
        # Richardson's extrapolation removes the leading error in the step.
        inverse_steps = axes / lengths
        gradient = inverse_steps @ (4 * gradients[1] - gradients[0]) / 3
        hessian = inverse_steps @ (4 * hessians[1] - hessians[0]) @ inverse_steps.T / 3
        if np.abs(hessians[0]).max() < (4 * _STEP_IN_SIGMA) ** 2:
            break
    return gradient, hessian
