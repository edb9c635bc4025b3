"""One damped step of a batch of local searches, within bounds and constraints."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import ZERO, Array, Indices, Mask
from .search import UnitCubeConstraints

#: Smallest resolvable length in the unit cube. This and the next three constants are arrays, so
#: that NumPy does not convert them in every call.
_RESOLUTION = np.array(2e-16)
#: Squared step length below which the predicted reduction is set to zero.
_MIN_SQUARED_STEP = np.array(1e-28)
#: Relative increase of the diagonal, which keeps a matrix regular along flat directions.
_RIDGE = np.array(1e-13)
#: Absolute increase of the diagonal, and lower limit of denominators.
_TINY = np.array(1e-300)
#: Maximum number of times that a step which increases χ² is shortened.
_MAX_RETRY_COUNT = 6
#: Number of Newton iterations that project a step onto a nonlinear constraint.
_PROJECTION_COUNT = 3
#: Distance in the unit cube that a search keeps from a constraint, so that its finite
#: differences are feasible.
CONSTRAINT_MARGIN = 1e-7


class LocalSearchState(NamedTuple):
    """The state of the k running searches, in the unit cube.

    Attributes:
        slot: Index of each search among those that were started, (k,).
        x: Positions, (k, d).
        low: Lower bounds, (k, d).
        high: Upper bounds, (k, d).
        limit: Evaluation count at which each search stops, (k,).
        value: χ² at `x`, (k,).
        gradient: Gradient of χ²/2, (k, d).
        curvature: Approximate Hessian of χ²/2, (k, d, d).
        trust_radius: Upper limit of the step length, (k,).
    """

    slot: Indices
    x: Array
    low: Array
    high: Array
    limit: Indices
    value: Array
    gradient: Array
    curvature: Array
    trust_radius: Array

    def select_searches(self, keep: Mask) -> LocalSearchState:
        (kept,) = keep.nonzero()
        return LocalSearchState._make([field.take(kept, 0) for field in self])

    def with_position(
        self, x: Array, value: Array, gradient: Array, curvature: Array
    ) -> LocalSearchState:
        box = self.low, self.high
        return LocalSearchState(
            self.slot, x, *box, self.limit, value, gradient, curvature, self.trust_radius
        )


def compute_norms(vectors: Array) -> Array:
    return np.sqrt(np.vecdot(vectors, vectors))


def _apply_matrices(matrices: NDArray[Any], vectors: Array) -> Array:
    return np.vecdot(matrices, vectors[:, None])


def compute_directional_curvature(curvature: Array, step: Array) -> Array:
    """Return the Rayleigh quotient, (k,), of `curvature`, (k, d, d), along `step`, (k, d)."""
    return np.vecdot(_apply_matrices(curvature, step), step) / np.vecdot(step, step)


def propose_step(
    state: LocalSearchState, identity: Array, constraints: UnitCubeConstraints | None
) -> tuple[Array, Array, Array]:
    """Return the damped Newton step in the box, its damping, and its predicted reduction of χ².

    A long step that is projected onto both a bound and a constraint can increase χ². That does
    not indicate a minimum, so its trust radius is reduced in place until χ² is predicted to
    decrease.
    """
    step, damping, predicted_reduction = _compute_damped_step(state, identity, constraints)
    for _ in range(_MAX_RETRY_COUNT if constraints else 0):
        uphill = predicted_reduction < ZERO
        if not np.count_nonzero(uphill):
            break
        state.trust_radius[uphill] /= 8
        shorter = state.select_searches(uphill)
        step[uphill], damping[uphill], predicted_reduction[uphill] = _compute_damped_step(
            shorter, identity, constraints
        )
    return step, damping, predicted_reduction


def _compute_damped_step(
    state: LocalSearchState, identity: Array, constraints: UnitCubeConstraints | None
) -> tuple[Array, Array, Array]:
    gradient, curvature = state.gradient, state.curvature
    below, above = state.low - state.x, state.high - state.x
    # A coordinate on a bound, with the slope pointing out, stays there.
    is_fixed = np.where(gradient > ZERO, -below, above) < _RESOLUTION
    any_fixed = np.count_nonzero(is_fixed)
    downhill = np.where(is_fixed, ZERO, -gradient) if any_fixed else -gradient
    damping = compute_norms(downhill) / state.trust_radius
    matrix = curvature + identity * (_RIDGE * curvature + (damping + _TINY)[:, None, None])
    if any_fixed:
        matrix = np.where(is_fixed[..., None], identity, matrix)
    step = _solve_systems(matrix, downhill)
    if any_fixed:
        step[is_fixed] = ZERO
    _restrict_to_bounds(step, matrix, downhill, is_fixed, below, above, identity)
    if constraints:
        _project_onto_constraints(constraints, state, step, matrix, is_fixed)
    predicted_reduction = -np.vecdot(gradient + gradient + _apply_matrices(curvature, step), step)
    return (
        step,
        damping,
        np.where(np.vecdot(step, step) > _MIN_SQUARED_STEP, predicted_reduction, ZERO),
    )


def _project_onto_constraints(
    constraints: UnitCubeConstraints,
    state: LocalSearchState,
    step: Array,
    matrix: Array,
    is_fixed: Mask,
) -> None:
    """Replace each step that crosses a constraint, in place, by the best one just inside it."""

    def project_step(excess: Array, normals: Array) -> None:
        (crossing,) = (excess > ZERO).nonzero()
        if len(crossing):
            rows = slice(None) if len(crossing) == len(step) else crossing
            normal = normals if normals.ndim == 1 else normals[rows]
            response = _solve_systems(matrix[rows], normal * ~is_fixed[rows])
            multiplier = excess[rows] / np.maximum(np.vecdot(response, normal), _TINY)
            projected = step[rows] - multiplier[:, None] * response
            # The projection may have crossed a bound, so stop there.
            distance_to_bound = (
                np.where(projected > ZERO, state.high[rows], state.low[rows]) - state.x[rows]
            )
            moves = np.abs(projected) > _RESOLUTION
            step[rows] = projected * (distance_to_bound / projected).min(
                1, keepdims=True, initial=1.0, where=moves
            )

    for index in range(len(constraints.normals)):
        normal, constants = (
            constraints.normals[index],
            constraints.constants[index].take(state.slot),
        )
        project_step((state.x + step).dot(normal) + constants + CONSTRAINT_MARGIN, normal)
    for _ in range(_PROJECTION_COUNT if constraints.linearize_nonlinear else 0):
        assert constraints.linearize_nonlinear
        for distance, normals in constraints.linearize_nonlinear(
            np.nan_to_num(state.x + step), state.slot
        ):
            project_step(distance + CONSTRAINT_MARGIN, normals)


def _restrict_to_bounds(
    step: Array,
    matrix: Array,
    target: Array,
    is_fixed: Mask,
    below: Array,
    above: Array,
    identity: Array,
) -> None:
    """Follow each step to the first bound, fix that coordinate, and solve again, in place.

    Every segment lowers the quadratic model, which clipping the step would not ensure. `matrix`
    and `target` are the linear system; `below` and `above` are the offsets to the bounds, (k,
    d).
    """
    endpoint, indices, reached = step, np.arange(len(step)), ZERO
    while True:
        crossing = (endpoint < below) | (endpoint > above)
        if not np.count_nonzero(crossing):
            return
        inside = np.minimum(np.maximum(endpoint, below), above)
        fraction = np.where(crossing, (inside - reached) / (endpoint - reached), np.inf)
        (crossing_rows,) = np.nonzero(crossing.any(axis=1))
        indices, first = indices[crossing_rows], fraction.argmin(axis=1)[crossing_rows]
        reached = (reached + fraction.min(axis=1, keepdims=True) * (endpoint - reached)).take(
            crossing_rows, 0
        )
        is_fixed[indices, first], matrix[indices, first] = True, identity.take(first, 0)
        target[indices, first] = inside[crossing_rows, first]
        active_target, below, above = (
            target.take(indices, 0),
            below.take(crossing_rows, 0),
            above.take(crossing_rows, 0),
        )
        solved = _solve_systems(matrix.take(indices, 0), active_target)
        step[indices] = endpoint = np.where(is_fixed.take(indices, 0), active_target, solved)


def _solve_systems(matrices: Array, vectors: Array) -> NDArray[Any]:
    try:
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]
    except np.linalg.LinAlgError:
        # One exactly singular matrix must not end the other searches.
        return _apply_matrices(np.linalg.pinv(np.nan_to_num(matrices)), vectors)


def adapt_trust_radius(
    state: LocalSearchState, step: Array, damping: Array, gain_ratio: Array
) -> None:
    """Adapt the trust radius to `gain_ratio`, the actual over the predicted reduction."""
    trust_radius = state.trust_radius
    np.putmask(trust_radius, gain_ratio > 0.75, np.minimum(4 * trust_radius, 1e8))
    (poor,) = (~(gain_ratio > 0.25)).nonzero()
    if len(poor):
        # Damping well below the curvature along the step would give the same step again.
        trust_radius[poor] *= np.fmin(
            0.25, damping / compute_directional_curvature(state.curvature, step)
        )[poor]


def update_bfgs(curvature: Array, step: Array, change: Array, rescale: bool) -> Array:
    """Return the BFGS update of `curvature`, with Powell's damping to keep it positive definite.

    Args:
        curvature: Approximate Hessians, shape (k, d, d).
        step: The last steps, shape (k, d).
        change: The changes of the gradient, shape (k, d).
        rescale: Whether to scale `curvature` to the measured curvature first.
    """
    measured = np.vecdot(change, step)
    hessian_step = _apply_matrices(curvature, step)
    expected = np.vecdot(hessian_step, step)
    if rescale:
        scale = np.where(measured > 0, measured / expected, 1.0)
        curvature, hessian_step = curvature * scale[:, None, None], hessian_step * scale[:, None]
        expected = expected * scale
    weight = np.where(measured < 0.2 * expected, 0.8 * expected / (expected - measured), 1.0)
    change = hessian_step + weight[:, None] * (change - hessian_step)
    added_term = change[:, :, None] * (change / np.vecdot(change, step)[:, None])[:, None]
    removed_term = hessian_step[:, :, None] * (hessian_step / expected[:, None])[:, None]
    updated = curvature + added_term - removed_term
    return np.where(np.isfinite(updated).all(axis=(1, 2), keepdims=True), updated, curvature)
