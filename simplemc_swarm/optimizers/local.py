"""The local minimizer: bounded Levenberg-Marquardt, or damped BFGS if there are no residuals.

Many searches advance in one batch per step, which holds each trial point and its d forward
differences. Internally, lengths are fractions of the box, and gradients and curvatures are
those of χ²/2.
"""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Indices, Mask
from ..core.problem import EvaluationCost
from .local_step import (
    LocalSearchState,
    adapt_trust_radius,
    compute_directional_curvature,
    compute_norms,
    propose_step,
    update_bfgs,
)
from .pruning import SearchPruner
from .search import Search, UnitCubeConstraints

#: Default finite-difference step, as a fraction of the box. Near a kink it shrinks with the
#: search's steps, so that it does not cross the minimum.
_MAX_DIFFERENCE_STEP = 2e-8
#: Minimum finite-difference step, as a fraction of the box.
_MIN_DIFFERENCE_STEP = 1e-14
#: Finite-difference step for an external solver, whose noise would dominate a shorter one.
_SOLVER_DIFFERENCE_STEP = 1e-5
#: Minimum tolerance on χ² for an external solver.
_SOLVER_TOLERANCE = 1e-3
#: Factor on the tolerances for BFGS.
_BFGS_TOLERANCE_FACTOR = 1e-3
#: Initial trust radius, in units of the box. The damping is norm(gradient) / radius, which
#: keeps a step within the radius, and vanishes at the minimum, where the steps become Newton
#: steps.
_INITIAL_TRUST_RADIUS = 30.0
#: Trust radius below which progress is slow, and a correction step is tried.
_SMALL_TRUST_RADIUS = 0.5
#: Factor on the damping of that correction step.
_CORRECTION_DAMPING = 30.0


class LocalResult(NamedTuple):
    """The results of k local searches.

    Attributes:
        points: End points in search coordinates, shape (d, k).
        values: Their χ², shape (k,).
        converged: Whether each search met its tolerance with a finite gradient, shape (k,).
    """

    points: Array
    values: Array
    converged: Mask


def minimize_locally(
    search: Search,
    starts: Array,
    runs: Indices,
    max_evaluations: Indices | int,
    *,
    radius: float = np.inf,
    tolerance: float = 0.0,
    pruner: SearchPruner | None = None,
) -> LocalResult:
    """Run k local searches in one batch.

    Args:
        search: The state that evaluates points and counts the evaluations.
        starts: Starting points in search coordinates, shape (d, k).
        runs: Index in `search` of the run of each start, shape (k,).
        max_evaluations: Budget of each local search.
        radius: Maximum distance from the start along each axis, in search coordinates.
        tolerance: A search ends when the predicted reduction of χ² is below this value plus the
            rounding error.
        pruner: If given, it stops searches early that are unlikely to reach the lowest χ².
    """
    low, high = search.low[:, 0, 0], search.high[:, 0, 0]
    width = high - low
    x = (starts.T - low) / width
    limit = np.minimum(search.evaluation_counts[runs] + max_evaluations, search.budget[runs])
    result = LocalResult(starts.copy(), np.full(len(runs), np.inf), np.zeros(len(runs), bool))
    lowest, highest = search.problem.domain.to_unit(search.problem.domain.reach).T
    box = np.maximum(x - radius / width, lowest), np.minimum(x + radius / width, highest)
    evaluator = _DerivativeEvaluator(search)

    value, gradient, curvature = evaluator(x, runs, limit, evaluator.difference)
    is_noisy = search.problem.cost == EvaluationCost.EXTERNAL_SOLVER
    tolerance = max(tolerance, _SOLVER_TOLERANCE * is_noisy)
    least_squares = search.problem.least_squares
    if not least_squares:
        curvature += evaluator.identity * (10 * compute_norms(gradient))[:, None, None]
    # BFGS only approximates the curvature, so its predicted reductions can be far too small.
    tolerance_factor = 1.0 if least_squares else _BFGS_TOLERANCE_FACTOR
    tolerance *= tolerance_factor
    trust_radius = np.full(len(runs), _INITIAL_TRUST_RADIUS)
    state = LocalSearchState(
        np.arange(len(runs)), x, *box, limit, value, gradient, curvature, trust_radius
    )
    constraints = search.get_linear_constraints(runs) if search.problem.constraints else None
    first_step = True
    while True:
        step, damping, predicted_reduction = propose_step(state, evaluator.identity, constraints)
        lag_tolerance, is_pruned = pruner(state.slot, state.value) if pruner else (0.0, None)
        is_improving = (
            predicted_reduction
            > tolerance + tolerance_factor * lag_tolerance + 2e-16 * np.abs(state.value)
        )
        active_runs = runs[state.slot]
        is_running = is_improving & (
            search.evaluation_counts[active_runs]
            < np.minimum(state.limit, search.budget[active_runs])
        )
        if is_pruned is not None:
            is_running &= ~is_pruned
        if np.count_nonzero(is_running) < len(is_running):
            (ended,) = (~is_running).nonzero()
            slots = state.slot[ended]
            result.points[:, slots] = search.scale_to_bounds(state.x.take(ended, 0).T[..., None])[
                ..., 0
            ]
            result.values[slots] = state.value[ended]
            result.converged[slots] = ~is_improving[ended] & np.isfinite(state.gradient[ended, 0])
            if not np.count_nonzero(is_running):
                return result
            state, active_runs = state.select_searches(is_running), active_runs[is_running]
            step, damping, predicted_reduction = (
                step[is_running],
                damping[is_running],
                predicted_reduction[is_running],
            )

        trial = np.minimum(np.maximum(state.x + step, state.low), state.high)
        length = compute_norms(step)
        difference: Array | float = evaluator.difference
        if not is_noisy and np.count_nonzero(length < 100 * _MAX_DIFFERENCE_STEP):
            resolvable = (
                1e-11 * np.abs(state.value) / compute_norms(state.gradient) + _MIN_DIFFERENCE_STEP
            )
            difference = np.minimum(np.maximum(length / 100, resolvable), difference)[:, None]
        value, gradient, curvature = evaluator(trial, active_runs, state.limit, difference)
        if not least_squares:
            # A forward difference overshoots by half its step times the curvature.
            if not first_step:
                bias = np.copysign(difference, 0.5 - trial) / 2
                gradient -= bias * state.curvature.diagonal(axis1=1, axis2=2)
            curvature = update_bfgs(state.curvature, step, gradient - state.gradient, first_step)
        elif np.count_nonzero(state.trust_radius < _SMALL_TRUST_RADIUS):
            reached = state.with_position(trial, value, gradient, curvature)
            _apply_second_order_correction(
                evaluator, constraints, runs, state, reached, step, damping, predicted_reduction
            )
        adapt_trust_radius(state, step, damping, (state.value - value) / predicted_reduction)
        (rejected,) = (~(value < state.value)).nonzero()
        if len(rejected):
            trial[rejected], value[rejected] = state.x[rejected], state.value[rejected]
            gradient[rejected] = state.gradient[rejected]
            curvature[rejected] = state.curvature[rejected]
        state = state.with_position(trial, value, gradient, curvature)
        first_step = False


def _apply_second_order_correction(
    evaluator: _DerivativeEvaluator,
    constraints: UnitCubeConstraints | None,
    runs: Indices,
    state: LocalSearchState,
    trial: LocalSearchState,
    step: Array,
    damping: Array,
    predicted_reduction: Array,
) -> None:
    """Improve, in place, the trial points that left a curved degeneracy.

    A second step, damped so that it moves only across the degeneracy, recovers a long first
    step.
    """
    is_poor = (state.trust_radius < _SMALL_TRUST_RADIUS) & (
        trial.value > state.value - 0.25 * predicted_reduction
    )
    if not np.count_nonzero(is_poor):
        return
    poor_trials = trial.select_searches(is_poor)
    extra_damping = _CORRECTION_DAMPING * np.maximum(
        damping[is_poor], compute_directional_curvature(state.curvature[is_poor], step[is_poor])
    )
    damped = poor_trials._replace(trust_radius=compute_norms(poor_trials.gradient) / extra_damping)
    second, _, gain = propose_step(damped, evaluator.identity, constraints)
    is_useful = poor_trials.value - gain < (state.value - 0.5 * predicted_reduction)[is_poor]
    if np.count_nonzero(is_useful):
        indices, poor_trials = (
            is_poor.nonzero()[0][is_useful],
            poor_trials.select_searches(is_useful),
        )
        x = np.minimum(
            np.maximum(poor_trials.x + second[is_useful], poor_trials.low), poor_trials.high
        )
        value, gradient, curvature = evaluator(
            x, runs[poor_trials.slot], poor_trials.limit, evaluator.difference
        )
        lower = value < poor_trials.value
        improved = indices[lower]
        trial.x[improved], trial.value[improved] = x[lower], value[lower]
        trial.gradient[improved], trial.curvature[improved] = gradient[lower], curvature[lower]


@np.errstate(all="ignore")
def verify_local_minimum(search: Search, is_selected: Mask) -> Mask:
    """Return whether each selected run's best point is a minimum with a valid neighborhood.

    It evaluates small offsets along every axis, because finite differences are unreliable at
    discontinuities, rounded values and invalid regions. `is_selected` and the result are
    (runs,).
    """
    size, before = search.dimensions, search.best_value.copy()
    offsets = np.hstack([length * np.eye(size) for length in (1e-2, -1e-2, 1e-5, -1e-5)])
    points = search.best_point[..., None] + offsets[:, None] * (search.high - search.low)
    has_budget = is_selected & (search.remaining >= 4 * size)
    values = search.evaluate_points(np.clip(points, search.low, search.high), has_budget * 4 * size)
    search.record_history()
    nearby_change = np.abs(values[:, 2 * size :] - before[:, None]).max(axis=1)
    rounding = 1e-9 * np.abs(before) + 1e-6 * nearby_change
    return np.isfinite(rounding) & (values.min(axis=1) >= before - rounding)


class _DerivativeEvaluator:
    """An evaluator of χ² and its finite-difference derivatives."""

    def __init__(self, search: Search) -> None:
        self._search = search
        is_noisy = search.problem.cost == EvaluationCost.EXTERNAL_SOLVER
        self.difference = _SOLVER_DIFFERENCE_STEP if is_noisy else _MAX_DIFFERENCE_STEP
        self.identity = np.eye(search.dimensions)
        self._stencil = np.eye(search.dimensions, search.dimensions + 1, 1)[:, None]

    def __call__(
        self, x: Array, runs: Indices, limit: Indices, difference: Array | float
    ) -> tuple[Array, Array, Array]:
        """Return values (k,), gradients (k, d) and Gauss-Newton curvatures (k, d, d).

        Terms that give only a χ² contribute to the gradient, but not to the curvature.
        The gradient is NaN where the point is invalid or the budget allows no differences.
        """
        search, size = self._search, x.shape[1] + 1
        steps = np.copysign(difference, 0.5 - x)
        points = x.T[..., None] + steps.T[..., None] * self._stencil
        remaining = limit - search.evaluation_counts[runs]
        lacks_budget = remaining < size
        counts = (
            np.where(lacks_budget, np.minimum(remaining, 1), size)
            if np.count_nonzero(lacks_budget)
            else size
        )
        values, rows = search.evaluate_rows(search.scale_to_bounds(points), counts, runs)
        search.record_history()

        columns = rows.transpose(1, 2, 0).copy()
        changes = columns[:, 1:]
        changes -= columns[:, :1].copy()
        if np.count_nonzero(np.isinf(values)):
            # At the edge of an invalid region, hold the coordinates that step into it.
            changes[np.isinf(values[:, 1:])] = 0.0
            changes[np.isinf(values[:, 0]) | lacks_budget] = np.nan
        if search.problem.least_squares:
            products = changes @ columns.transpose(0, 2, 1)
        else:
            is_residual = search.problem.is_residual
            products = changes[..., is_residual] @ columns[..., is_residual].transpose(0, 2, 1)
            products[..., 0] += changes[..., ~is_residual].sum(axis=2) / 2
        products /= steps[..., None]
        return values[:, 0].copy(), products[..., 0].copy(), products[..., 1:] / steps[:, None]
