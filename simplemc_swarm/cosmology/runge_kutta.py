"""An adaptive Runge-Kutta integrator in which every point of a batch has its own step size.

It uses SciPy's coefficients for the eighth-order method of Dormand and Prince (Hairer, Nørsett &
Wanner 1993, section II.10). SciPy's own integrators would give the whole batch one step size, so
that a point's result would depend on the other points, and one singular point would stop them all.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from ..core.arrays import Array, Indices, Mask

#: The number of attempted steps after which a point is reported as exhausted.
MAX_STEP_COUNT = 1500
#: The size of the first step, in the system's time variable.
_INITIAL_STEP = 0.05
#: A step size below this means that the solution is singular, or leaves the equations' domain.
_MIN_STEP = 1e-11
#: The number of interpolated values that are computed at once, which bounds the memory.
_MAX_INTERPOLATION_SIZE = 1 << 14


class Equations(Protocol):
    """A system dy/dt = f(t, y). The last axis of every array runs over the n points.

    `constants`, (c, n), holds the parameter table, followed by any system-specific rows.
    """

    def compute_background(self, time: Array, constants: Array) -> Array:
        """Return the part of f that does not depend on y, for the times of all stages, (s, n)."""

    def compute_derivatives(
        self, time: Array, state: Array, background: Array, constants: Array
    ) -> Array:
        """Return dy/dt, (m, n), at one `time` (n,) and `state` (m, n)."""

    def get_error_floor(self, state: Array, background: Array, constants: Array) -> Array:
        """Return the magnitude of each variable below which its error is absolute, (m, n)."""


class Step(NamedTuple):
    """The end of an accepted step, for the points `indices`."""

    indices: Indices
    time: Array
    state: Array


class Trajectories:
    """The solution of every point, from which `interpolate_states` gives the state at any time.

    Attributes:
        end_time: How far each point was integrated, (n,).
        end_state: Its state there, (m, n).
        is_exhausted: Whether it reached MAX_STEP_COUNT steps before the end, (n,).
    """

    def __init__(
        self, equations: Equations, constants: Array, steps: list[Step], is_exhausted: Mask
    ) -> None:
        self._equations, self.constants, self.is_exhausted = equations, constants, is_exhausted
        indices, times, states = (
            np.concatenate(parts, axis=-1) for parts in zip(*steps, strict=True)
        )
        order = np.argsort(indices, kind="stable")
        # Complex numbers sort by their real part first, so one search finds each point's own step.
        self._keys, self._states = (indices + 1j * times)[order], states[:, order]
        last_indices = np.cumsum(np.bincount(indices)) - 1
        self._start_time = steps[0].time
        self.end_time, self.end_state = self._keys.imag[last_indices], self._states[:, last_indices]

    def interpolate_states(self, times: Array, indices: Indices) -> Array:
        """Return the states (m, k, j) of the points `indices` (j,) at `times` (k, 1).

        Each is one more step from the preceding stored state, so it has the full accuracy. A time
        before the start gives the initial state, and one after the end gives NaN.
        """
        targets = np.maximum(times, self._start_time[indices]).ravel()
        point_indices = np.tile(indices, len(times))
        previous_indices = (
            np.searchsorted(self._keys, point_indices + 1j * targets, side="right") - 1
        )
        states = np.empty((len(self._states), len(targets)))
        for chunk_start in range(0, len(targets), _MAX_INTERPOLATION_SIZE):
            chunk = slice(chunk_start, chunk_start + _MAX_INTERPOLATION_SIZE)
            time, state = (
                self._keys.imag[previous_indices[chunk]],
                self._states[:, previous_indices[chunk]],
            )
            constants = self.constants[:, point_indices[chunk]]
            states[:, chunk], _ = _take_step(
                self._equations, constants, time, state, targets[chunk] - time
            )
        states[:, targets > self.end_time[point_indices]] = np.nan
        return states.reshape(-1, len(times), len(indices))


def integrate_batch(
    equations: Equations,
    constants: Array,
    start_time: Array,
    start_state: Array,
    end_time: float,
    *,
    tolerance: float,
    max_step: float,
    should_stop: Callable[[Step], Mask] | None = None,
) -> Trajectories:
    """Integrate each point from its own `start_time` (n,) and `start_state` (m, n) to `end_time`.

    Args:
        equations: The system.
        constants: The time-independent inputs of each point, (c, n).
        start_time: Shape (n,).
        start_state: Shape (m, n). A point whose state is not finite is not integrated.
        end_time: It must lie after every start time.
        tolerance: The relative error of one step.
        max_step: The largest step size, which sets the narrowest feature that is detected.
        should_stop: Called after each accepted step. It returns which of those points end there.
    """
    steps = [Step(np.arange(len(start_time)), start_time, start_state)]
    indices = np.flatnonzero(np.isfinite(start_state).all(axis=0) & np.isfinite(start_time))
    time, state, active_constants = (
        start_time[indices],
        start_state[:, indices],
        constants[:, indices],
    )
    step_size = np.full(len(indices), _INITIAL_STEP)
    for _ in range(MAX_STEP_COUNT):
        if not len(indices):
            break
        next_time = np.minimum(time + step_size, end_time)
        step_size = next_time - time
        next_state, error = _take_step(equations, active_constants, time, state, step_size)
        error = np.nan_to_num(error / tolerance, nan=np.inf, posinf=np.inf)
        is_accepted = error < 1
        time = np.where(is_accepted, next_time, time)
        state = np.where(is_accepted, next_state, state)
        steps.append(Step(indices[is_accepted], time[is_accepted], state[:, is_accepted]))
        step_size = np.minimum(step_size * np.clip(0.85 * error ** (-1 / 8), 0.2, 6), max_step)
        is_active = (time < end_time) & (step_size > _MIN_STEP)
        if should_stop:
            is_active[is_accepted] &= ~should_stop(steps[-1])
        if not is_active.all():
            indices, time, step_size = indices[is_active], time[is_active], step_size[is_active]
            state, active_constants = state[:, is_active], active_constants[:, is_active]
    is_exhausted = np.zeros(len(start_time), dtype=bool)
    is_exhausted[indices] = True
    return Trajectories(equations, constants, steps, is_exhausted)


@cache
def _get_tableau() -> tuple[Array, Array, Array]:
    """Return the Butcher tableau of DOP853, which has s stages.

    Returns:
        The stage times, (s, 1); the stage matrix, (s, s); and the weights, (3, s), of the solution
            and of its fifth-order and third-order error estimates.
    """
    # SciPy's integrators take longer to import than most fits take.
    from scipy.integrate import DOP853

    return DOP853.C[:, None], DOP853.A, np.array([DOP853.B, DOP853.E5[:-1], DOP853.E3[:-1]])


def _take_step(
    equations: Equations, constants: Array, time: Array, state: Array, step_size: Array
) -> tuple[Array, Array]:
    """Return the state (m, n) after one step, and the relative error of that step, (n,)."""
    fractions, matrix, weights = _get_tableau()
    times = time + fractions * step_size
    backgrounds = equations.compute_background(times, constants)
    increments = np.zeros((len(matrix), state.size))
    for stage, row in enumerate(matrix):
        stage_state = state + row.dot(increments).reshape(state.shape)
        derivatives = equations.compute_derivatives(
            times[stage], stage_state, backgrounds[stage], constants
        )
        increments[stage] = (derivatives * step_size).ravel()
    change, *errors = weights.dot(increments).reshape(3, *state.shape)
    scale = np.abs(state) + np.abs(change)
    scale += equations.get_error_floor(state, backgrounds[0], constants)
    fifth_order_error, third_order_error = np.square(errors / scale).sum(axis=1)
    return state + change, fifth_order_error / np.sqrt(
        fifth_order_error + 0.01 * third_order_error + 1e-300
    )
