"""Solve a scalar field by shooting with an adaptive integrator, where collocation fails.

That covers steep potentials, fields that move before the matter era, and oscillating fields. The
time is N = ln a, and the state is (φ - φ_start, v), in the notation of `scalar_field.py`.

The amplitude is found in two stages. Under matter alone, multiplying it by exp(3N) only shifts the
solution by N in time. One integration into the future therefore scans every amplitude, and the
first time at which dark energy has its present fraction gives the lowest solution, or shows that
there is none. The secant method then corrects that amplitude for radiation and curvature.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ...core.arrays import Array, Indices, Mask
from ...core.parameters import ParameterSpace
from ..collocation import AdaptiveSolution
from ..roots import solve_by_bisection
from ..runge_kutta import Step, Trajectories, integrate_batch
from .model_function import ModelFunction, compute_standard_e_squared

#: The earliest start, in ln(1+z). A field that is not frozen even there starts at rest there.
_EARLIEST_START = 21.0
#: A frozen field starts where its squared mass is this fraction of H².
_FROZEN_MASS_RATIO = 1e-7
#: The error tolerance of an integration step.
_TOLERANCE = 1e-9
#: The same tolerance during the scan of amplitudes.
_SCAN_TOLERANCE = 1e-5
#: The largest integration step, in N = ln a.
_MAX_STEP = 0.5
#: The N at which the scan ends. It corresponds to 10⁶⁵ times the initial amplitude.
_SCAN_END = 50.0
#: After this many turning points, a field is trapped in a minimum of its potential.
_TRAPPED_TURN_COUNT = 4
#: A minimum below this fraction of the initial potential is zero within rounding.
_ZERO_MINIMUM = 1e-14
#: The maximum number of secant steps in the amplitude.
_MAX_SECANT_STEPS = 10
#: The error in ln ρ today at which the amplitude has converged.
_DENSITY_TOLERANCE = 1e-8
#: Errors of φ are absolute below this, in reduced Planck units or relative to a tracker's start.
_FIELD_FLOOR = 1e-3
#: The row of the amplitude in the integrator's constants, which start with the parameter table.
_AMPLITUDE = -3
#: The row there of φ_start.
_START_FIELD = -2
#: The row there of today's E² without dark energy.
_MATTER_TODAY = -1


class FieldDefinition(Protocol):
    """The interface of a `ScalarField` that shooting uses."""

    @property
    def potential(self) -> ModelFunction: ...

    @property
    def is_tracking(self) -> bool: ...

    def get_start_value(self, space: ParameterSpace, table: Array) -> Array: ...

    def evaluate_potential(
        self, space: ParameterSpace, table: Array, phi: Array
    ) -> tuple[Array, Array]: ...

    def compute_dynamics(
        self, potential: Array, slope: Array, speed: Array, amplitude: Array, background: Array
    ) -> tuple[Array, Array, Array]: ...


class _KleinGordon(NamedTuple):
    """The field's equations, in the full background or, for the scan, with matter alone."""

    field: FieldDefinition
    space: ParameterSpace
    is_matter_only: bool

    def compute_background(self, time: Array, constants: Array) -> Array:
        """Return E² without the field at N = `time`."""
        if self.is_matter_only:
            return constants[_MATTER_TODAY] * np.exp(-3 * time)
        return compute_standard_e_squared(self.space, constants, -time)

    def compute_derivatives(
        self, time: Array, state: Array, background: Array, constants: Array
    ) -> Array:
        """Return dφ/dN and dv/dN, (2, n)."""
        _, inverse_e, force = self._compute_dynamics(state[:, None], background, constants)
        return np.concatenate((state[1] * inverse_e, force - 3 * state[1]))

    def get_error_floor(self, state: Array, background: Array, constants: Array) -> Array:
        """Return the values of φ - φ_start and v below which their errors are absolute, (2, n)."""
        start = constants[_START_FIELD]
        floor = _FIELD_FLOOR * (start if self.field.is_tracking else np.ones_like(start))
        return np.array([floor, floor * np.sqrt(background)])

    def compute_density(self, state: Array, constants: Array) -> Array:
        """Return ρ, (k, n), from states (2, k, n)."""
        return self._compute_dynamics(state, np.ones(1), constants)[0]

    def _compute_dynamics(
        self, state: Array, background: Array, constants: Array
    ) -> tuple[Array, Array, Array]:
        table, phi = constants[:_AMPLITUDE], constants[_START_FIELD] + state[0]
        potential, slope = self.field.evaluate_potential(self.space, table, phi)
        return self.field.compute_dynamics(
            potential, slope, state[1], constants[_AMPLITUDE], background
        )


def solve_by_shooting(
    field: FieldDefinition, space: ParameterSpace, time_today: float, table: Array
) -> AdaptiveSolution:
    """Solve the field for each point of `table`, with the lowest amplitude that gives E(0) = 1.

    Args:
        field: The potential and its start.
        space: The layout of `table`.
        time_today: The solution's times are `time_today` + ln a.
        table: Parameter values, (rows, n).

    Returns:
        The solution, whose variables are ρ, φ and v.
    """
    equations = _KleinGordon(field, space, is_matter_only=False)
    matter_today = compute_standard_e_squared(space, table, np.zeros((1, 1)))[0]
    log_amplitude, response, is_unsolved = _scan_amplitudes(field, space, table, matter_today)
    indices = np.flatnonzero(np.isfinite(log_amplitude))
    log_amplitude, response = log_amplitude[indices], response[indices]
    is_unsolved[indices] = True
    solutions: list[tuple[Indices, Indices, Trajectories]] = []
    previous = np.full((2, len(indices)), np.nan)
    for _ in range(_MAX_SECANT_STEPS):
        if not len(indices):
            break
        start = _find_start(equations, table[:, indices], log_amplitude, matter_today[indices])
        trajectories = integrate_batch(
            equations, *start, 0.0, tolerance=_TOLERANCE, max_step=_MAX_STEP
        )
        (density,) = equations.compute_density(
            trajectories.end_state[:, None], trajectories.constants
        )
        residual = np.log(density / (1 - matter_today[indices]))
        residual[trajectories.end_time < 0] = np.nan
        (converged,) = (np.abs(residual) < _DENSITY_TOLERANCE).nonzero()
        if len(converged):
            solutions.append((indices[converged], converged, trajectories))
            is_unsolved[indices[converged]] = False
        secant = (residual - previous[1]) / (log_amplitude - previous[0])
        response = np.where(secant > 0, secant, response)
        is_unconverged = np.abs(residual) >= _DENSITY_TOLERANCE
        previous = np.array([log_amplitude, residual])[:, is_unconverged]
        log_amplitude = (log_amplitude - np.clip(residual / response, -1, 1))[is_unconverged]
        indices, response = indices[is_unconverged], response[is_unconverged]

    def interpolate_solution(times: Array) -> Array:
        values = np.full((3, len(times), table.shape[1]), np.nan)
        for columns, trajectory_indices, trajectories in solutions:
            state = trajectories.interpolate_states(times - time_today, trajectory_indices)
            constants = trajectories.constants[:, trajectory_indices]
            density = equations.compute_density(state, constants)
            values[..., columns] = density, constants[_START_FIELD] + state[0], state[1]
        return values

    return AdaptiveSolution(interpolate_solution, is_unsolved)


def _find_start(
    equations: _KleinGordon, table: Array, log_amplitude: Array, matter_today: Array
) -> tuple[Array, Array, Array]:
    """Return the integrator's constants, start time and start state, for a field at rest."""
    field, space, amplitude = equations.field, equations.space, np.exp(log_amplitude)
    constants = np.vstack((table, amplitude, field.get_start_value(space, table), matter_today))
    time = np.full_like(amplitude, -_EARLIEST_START)
    if field.is_tracking:
        weight = amplitude / equations.compute_background(time[None], constants)[0]

        def is_before_tracker(log_phi: Array) -> Mask:
            # On the tracker, (V'/V)² Ω_φ is of order 1 (Steinhardt, Wang & Zlatev 1999).
            potential, slope = field.evaluate_potential(space, table, np.exp(log_phi)[None])
            return ~(np.square(slope / potential) * potential * weight < 1)[0]

        limits = np.full_like(time, -70.0), np.full_like(time, 3.0)
        constants[_START_FIELD] = np.exp(solve_by_bisection(is_before_tracker, *limits))
    else:
        offsets = np.array([[0.0], [_FIELD_FLOOR]])
        potential, slope = field.evaluate_potential(space, table, constants[_START_FIELD] + offsets)
        curvature = np.abs(slope[-1] - slope[0]) / _FIELD_FLOOR
        mass_squared = amplitude * (np.square(slope[0]) / potential[0] + curvature + potential[0])
        time = np.fmax(time, -np.log(mass_squared / (_FROZEN_MASS_RATIO * matter_today)) / 3)
        time = np.minimum(time, -1.0)
    return constants, time, np.zeros((2, len(time)))


def _scan_amplitudes(
    field: FieldDefinition, space: ParameterSpace, table: Array, matter_today: Array
) -> tuple[Array, Array, Mask]:
    """Estimate the lowest amplitude that gives E(0) = 1, from one integration under matter alone.

    Returns:
        Three arrays of shape (n,): ln of the amplitude, which is NaN if none was found; the
        derivative of ln ρ today by it; and whether the integration ran out of steps.
    """
    equations = _KleinGordon(field, space, is_matter_only=True)
    potential = field.potential(space, table, phi=field.get_start_value(space, table)[None])
    log_amplitude = np.log((1 - matter_today) / potential[0])
    constants, start_time, start_state = _find_start(equations, table, log_amplitude, matter_today)
    start_state[:, ~np.isfinite(log_amplitude)] = np.nan
    # At the last two steps: the time, and ln of ρ / ρ_matter relative to its required value.
    times, log_ratios = np.full((2, 2, len(start_time)), np.nan)
    min_offset, max_offset, previous_speed = np.full((3, len(start_time)), np.nan)
    turn_counts = np.zeros(len(start_time), dtype=int)

    def should_stop(step: Step) -> Mask:
        indices, (offset, speed) = step.indices, step.state
        if not len(indices):
            return np.zeros(0, dtype=bool)
        (density,) = equations.compute_density(step.state[:, None], constants[:, indices])
        log_ratio = np.log(density / (1 - matter_today[indices])) + 3 * step.time
        times[:, indices] = times[1, indices], step.time
        log_ratios[:, indices] = log_ratios[1, indices], log_ratio
        turn_counts[indices] += speed * previous_speed[indices] < 0
        previous_speed[indices] = speed
        confined = np.where(turn_counts[indices] > 0, offset, np.nan)
        min_offset[indices] = np.fmin(min_offset[indices], confined)
        max_offset[indices] = np.fmax(max_offset[indices], confined)
        # A negative density gives NaN. The energy of a canonical field never rises again.
        return ~(log_ratio < 0) | (turn_counts[indices] >= _TRAPPED_TURN_COUNT)

    trajectories = integrate_batch(
        equations,
        constants,
        start_time,
        start_state,
        _SCAN_END,
        tolerance=_SCAN_TOLERANCE,
        max_step=_MAX_STEP,
        should_stop=should_stop,
    )
    response = (log_ratios[1] - log_ratios[0]) / (3 * (times[1] - times[0]))
    shift = np.where(log_ratios[1] >= 0, 3 * times[1] - log_ratios[1] / response, np.nan)
    (trapped,) = ((turn_counts >= _TRAPPED_TURN_COUNT) & (log_ratios[1] < 0)).nonzero()
    if len(trapped):
        # The oscillations dilute at least as fast as matter, so only the minimum of the potential
        # can reach the required density.
        limits = (constants[_START_FIELD] + [min_offset, max_offset])[:, trapped]
        minimum = _find_minimum(field, space, table[:, trapped], limits)
        minimum = minimum / np.broadcast_to(potential[0], shift.shape)[trapped]
        oscillating = np.exp(log_ratios[1, trapped]) - minimum * np.exp(3 * times[1, trapped])
        minimum[minimum < _ZERO_MINIMUM] = np.nan
        shift[trapped], response[trapped] = np.log((1 - oscillating) / minimum), 1 - oscillating
    return log_amplitude + shift, response, trajectories.is_exhausted


def _find_minimum(
    field: FieldDefinition, space: ParameterSpace, table: Array, limits: Array
) -> Array:
    """Return the minimum of the potential, (n,), between the lower and upper `limits` of φ."""

    def is_descending(phi: Array) -> Mask:
        return field.evaluate_potential(space, table, phi[None])[1][0] < 0

    phi = solve_by_bisection(is_descending, *limits)
    return field.potential(space, table, phi=phi[None])[0]
