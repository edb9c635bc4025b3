"""Dark energy as a scalar field φ, in reduced Planck units, with any potential.

With U = V / 3H0², v = φ̇ / H0, N = ln a, and s = 1 for a canonical field or -1 for a phantom:

    dφ/dN = v / E,    dv/dN = -3v - 3s U' / E,    ρ = s v² / 6 + U.

The potential's amplitude is whatever makes E(0) = 1.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace
from ..collocation import (
    REFINEMENT_LEVELS,
    CollocationSolver,
    CollocationState,
    Panel,
    get_panel_start_value,
)
from ..evaluation_plan import EvaluationPlan, ObservableFunction
from ..model import Model, TableFunction
from .field_shooting import solve_by_shooting
from .model_function import ModelFunction, prepare_standard_e_squared

#: The value of `ScalarField.start` that selects the tracker solution.
TRACKING = "tracking"
#: The panel edges in ln(1+z) for a frozen field. Before the first edge, its displacement is below
#: 1e-6 of today's.
_FROZEN_EDGES = (5.0, 3.0, 1.2, 0.0)
#: The panel edges in ln(1+z) for a tracking field. They start early enough for the solution to
#: become independent of its initial conditions.
_TRACKING_EDGES = (9.0, 7.2, 5.4, 3.6, 1.8, 0.0)
#: The step in φ of the numerical derivative of the potential. For a tracker it is relative.
_DIFFERENCE_STEP = 1e-5
#: A field is not frozen if its potential has changed by this fraction before the first edge.
_MAX_EARLY_CHANGE = 3e-5
#: The residual of ln ρ today below which `_MAX_EARLY_CHANGE` is tested.
_EARLY_CHANGE_TEST_RESIDUAL = 1e-3
#: The lower and upper bound on the response, d ln ρ(0) / d ln amplitude, in an amplitude step.
_RESPONSE_BOUNDS = (0.02, 3.0)
#: The rate at which the response decreases as the field loses energy. This estimate and the next
#: one halve the number of sweeps.
_ENERGY_LOSS_COEFFICIENT = 0.75
#: The estimated power of the amplitude with which the field's speed and displacement grow.
_MOTION_EXPONENT = 0.6
#: The index of ρ in the state's values.
_DENSITY = 0
#: The index of φ in the state's values.
_FIELD = 1
#: The index of v in the state's values.
_SPEED = 2
#: The index of ln amplitude in the state's per-point numbers.
_LOG_AMPLITUDE = 0
#: The index there of φ at the first edge.
_START_FIELD = 1
#: The index there of v at the first edge.
_START_SPEED = 2
#: The index there of the previous sweep's ln amplitude.
_PREVIOUS_LOG_AMPLITUDE = 3
#: The index there of the previous sweep's residual of ln ρ today.
_PREVIOUS_RESIDUAL = 4


class ScalarField(NamedTuple):
    """The definition of a scalar field.

    Attributes:
        potential: V(φ), up to its amplitude.
        derivative: dV/dφ, or None to differentiate `potential` numerically.
        start: The frozen value of φ, the name of the parameter that holds it, or `TRACKING`.
        is_phantom: Whether the kinetic energy is negative.
    """

    potential: ModelFunction
    derivative: ModelFunction | None = None
    start: float | str = 0.0
    is_phantom: bool = False
    #: Whether today's density is known to have its highest maximum at the lowest amplitude. If so,
    #: a density that decreases with the amplitude proves that there is no solution.
    has_single_maximum: bool = False

    def build_model(self, base: Model) -> Model:
        """Return `base` with this field as its dark energy, and φ as the observable `field`."""
        providers = (("field", partial(_prepare_field_provider, self)),)
        return base._replace(
            dark_energy=partial(_prepare_density, self),
            providers=providers,
            has_costly_invalid_points=True,
        )

    @property
    def is_tracking(self) -> bool:
        return self.start == TRACKING

    @property
    def edges(self) -> tuple[float, ...]:
        """The edges of the collocation panels in ln(1+z), in decreasing order."""
        return _TRACKING_EDGES if self.is_tracking else _FROZEN_EDGES

    def get_start_value(self, space: ParameterSpace, table: Array) -> Array:
        """Return the frozen φ, (n,). For a tracker it is 1, where the amplitude is guessed."""
        if isinstance(self.start, str) and not self.is_tracking:
            return table[space.row[self.start]]
        return np.full(table.shape[1], 1.0 if self.is_tracking else self.start)

    def compute_dynamics(
        self, potential: Array, slope: Array, speed: Array, amplitude: Array, background: Array
    ) -> tuple[Array, Array, Array]:
        """Return ρ, 1/E and the force -3s U'/E.

        Args:
            potential: V, without the amplitude.
            slope: dV/dφ, without the amplitude.
            speed: v = φ̇ / H0.
            amplitude: The factor from V to U.
            background: E² without the field.
        """
        sign = -1.0 if self.is_phantom else 1.0
        density = amplitude * potential + (sign / 6) * np.square(speed)
        inverse_e = np.reciprocal(np.sqrt(background + density))
        return density, inverse_e, inverse_e * slope * (-3 * sign * amplitude)

    def evaluate_potential(
        self, space: ParameterSpace, table: Array, phi: Array
    ) -> tuple[Array, Array]:
        """Return V and dV/dφ at `phi`, (k, n), without the amplitude."""
        if self.derivative:
            return self.potential(space, table, phi=phi), self.derivative(space, table, phi=phi)
        step = _DIFFERENCE_STEP * phi if self.start == TRACKING else _DIFFERENCE_STEP
        values = self.potential(space, table, phi=np.concatenate((phi + step, phi - step)))
        forward, backward = values[: len(phi)], values[len(phi) :]
        return (forward + backward) / 2, (forward - backward) / (2 * step)

    def prepare_solution(
        self, space: ParameterSpace, x: Array, variable_index: int
    ) -> TableFunction:
        """Prepare the function from a table to ρ, φ or v at x = ln(1+z), by `variable_index`."""
        return self.get_solver(space).prepare_interpolator(self.edges[0] - x, variable_index)

    def get_solver(self, space: ParameterSpace) -> CollocationSolver:
        """Return the collocation solver, which is cached in `space`."""
        return space.get_or_create(self, self._build_solver)

    def _build_solver(self, space: ParameterSpace) -> CollocationSolver:
        start_x = self.edges[0]
        return CollocationSolver(
            lambda nodes: _FieldSystem(self, space, start_x - nodes),
            lambda nodes: prepare_standard_e_squared(space, start_x - nodes),
            [start_x - edge for edge in self.edges],
            partial(solve_by_shooting, self, space, start_x),
            space,
            REFINEMENT_LEVELS[1:] if self.start == TRACKING else REFINEMENT_LEVELS,
        )


def _prepare_density(field: ScalarField, x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the field's density at x = ln(1+z), normalized to 1 today."""
    start_x = field.edges[0]
    evaluate_solution = field.prepare_solution(
        space, np.vstack((x, [[start_x], [start_x - 0.1], [0.0]])), _DENSITY
    )
    extrapolation_steps = np.maximum(x - start_x, 0) / 0.1

    def compute_density(table: Array) -> Array:
        values = evaluate_solution(table)
        if field.start == TRACKING:
            # Extrapolate a collocation solution as a power law before the first edge.
            ratio = values[-3] / values[-2]
            ratio[field.get_solver(space).get_adaptive_indices(table)] = 1
            values[:-3] *= ratio**extrapolation_steps
        return values[:-3] / values[-1]

    return compute_density


def _prepare_field_provider(field: ScalarField, plan: EvaluationPlan) -> ObservableFunction:
    """Prepare the provider of the observable `field`, which is φ in reduced Planck units."""
    evaluate_solution = field.prepare_solution(
        plan.space, np.log1p(plan.requirements.get_redshifts("field"))[:, None], _FIELD
    )
    return lambda universe: {"field": evaluate_solution(universe.table)}


class _FieldSystem:
    """The field's equations for collocation, at nodes x = ln(1+z) that decrease to 0."""

    def __init__(self, field: ScalarField, space: ParameterSpace, x: Array) -> None:
        self._field, self._space, self._x = field, space, x
        self._sign = -1.0 if field.is_phantom else 1.0

    def initialize_state(self, table: Array, background: Array) -> CollocationState:
        """Return the initial guess, in which the field acts as a cosmological constant."""
        field, density_today = self._field, 1 - background[-1]
        values, numbers = np.zeros((3, *background.shape)), np.zeros((5, len(density_today)))
        state = CollocationState(table, background, values, numbers)
        phi = field.get_start_value(self._space, table)
        potential = np.broadcast_to(
            field.potential(self._space, table, phi=phi[None]), (1, len(phi))
        )
        state.scalars[[_LOG_AMPLITUDE, _START_FIELD]] = np.log(density_today / potential[0]), phi
        state.scalars[[_PREVIOUS_LOG_AMPLITUDE, _PREVIOUS_RESIDUAL]] = np.nan
        state.values[_FIELD] = phi
        self._update_initial_conditions(state)
        if field.start == TRACKING:
            start_phi = state.scalars[_START_FIELD]
            state.values[_FIELD] = start_phi ** (self._x / self._x[0])
        return state

    def iterate_panel(self, state: CollocationState, panel: Panel) -> None:
        """Make one Picard iteration of ρ, v and φ in `panel`."""
        density, phi, speed = state.values
        rows, amplitude = panel.rows, np.exp(state.scalars[_LOG_AMPLITUDE])
        potential, slope = self._field.evaluate_potential(self._space, state.table, phi[rows])
        density[rows], inverse_e, force = self._field.compute_dynamics(
            potential, slope, speed[rows], amplitude, state.background[rows]
        )
        speed[rows] = panel.integrate_source(
            get_panel_start_value(speed, panel, state.scalars[_START_SPEED]), force, 3
        )
        inverse_e *= speed[rows]
        new_phi = panel.integrate_source(
            get_panel_start_value(phi, panel, state.scalars[_START_FIELD]), inverse_e
        )
        if rows.stop == len(phi):
            # Update today's density, so that the amplitude step does not lag by one sweep.
            potential_today = (potential + slope * (new_phi[-1] - phi[-1]))[-1]
            density[-1] = amplitude * potential_today + (self._sign / 6) * np.square(speed[-1])
        phi[rows] = new_phi

    def apply_boundary_condition(self, state: CollocationState, is_integrated: bool) -> Array:
        """Step the amplitude toward E(0) = 1, and return the absolute residual of ln ρ today.

        If `is_integrated`, the sweep has solved the equations, and the step is a secant step. The
        result, (n,), is infinite where there is no solution, and NaN where the adaptive integrator
        must solve the point.
        """
        (density, phi, speed), numbers = state.values, state.scalars
        residual = np.log(density[-1] / (1 - state.background[-1]))
        error = np.where(np.isfinite(residual), np.abs(residual), 1.0)
        if is_integrated:
            change = numbers[_LOG_AMPLITUDE] - numbers[_PREVIOUS_LOG_AMPLITUDE]
            secant = (residual - numbers[_PREVIOUS_RESIDUAL]) / change
            # A field that rolls far enough has no more density today for a higher amplitude.
            is_too_low = (residual < -1e-3) & (change > 0.01)
            if self._field.has_single_maximum:
                is_past_maximum = is_too_low & (secant < 0)
                error[is_past_maximum] = np.where(residual < -0.02, np.inf, np.nan)[is_past_maximum]
            else:
                error[is_too_low & (secant < _RESPONSE_BOUNDS[0])] = np.nan
            response = np.nan_to_num(secant, nan=1.0)
        else:
            response = 1 / np.maximum(
                1 + _ENERGY_LOSS_COEFFICIENT * np.log(density[0] / density[-1]), 0.5
            )
        step = np.clip(
            -residual / np.clip(response, *_RESPONSE_BOUNDS),
            -3,
            3 if self._field.is_tracking else 0.5,
        )
        numbers[[_PREVIOUS_LOG_AMPLITUDE, _PREVIOUS_RESIDUAL]] = numbers[_LOG_AMPLITUDE], residual
        numbers[_LOG_AMPLITUDE] += step
        if not is_integrated:
            motion_factor = np.exp(_MOTION_EXPONENT * step)
            speed *= motion_factor
            phi *= motion_factor
            phi += numbers[_START_FIELD] * (1 - motion_factor)
        self._update_initial_conditions(state)
        if not self._field.is_tracking:
            # During matter domination, the potential has decreased by 3 times the kinetic energy
            # v²/6.
            early_loss = np.square(numbers[_START_SPEED]) / 2
            has_moved = early_loss > _MAX_EARLY_CHANGE * np.abs(density[0])
            error[has_moved & (error < _EARLY_CHANGE_TEST_RESIDUAL)] = np.nan
        return error

    def compute_error_scale(self, state: CollocationState, rows: slice) -> Array:
        """Return ΛCDM's E² at the nodes `rows`, which is the scale of the errors in ρ."""
        return state.background[rows] + (1 - state.background[-1])

    def _update_initial_conditions(self, state: CollocationState) -> None:
        """Set φ and v at the first edge to the attractor, which depends on the amplitude."""
        numbers, e_squared = state.scalars, state.background[0]
        amplitude, phi = np.exp(numbers[_LOG_AMPLITUDE]), numbers[_START_FIELD][None]
        if self._field.is_tracking:
            background_exponent = np.log(state.background[0] / state.background[1]) / (
                self._x[0] - self._x[1]
            )
            for _ in range(2):
                phi, phi_derivative = self._step_toward_tracker(
                    state.table, phi, amplitude / e_squared, background_exponent
                )
            numbers[[_START_FIELD, _START_SPEED]] = phi[0], phi_derivative[0] * np.sqrt(e_squared)
        else:
            # During matter domination, v grows as a^1.5.
            _, slope = self._field.evaluate_potential(self._space, state.table, phi)
            numbers[_START_SPEED] = slope * (-3 * self._sign * amplitude) / (4.5 * e_squared**0.5)

    def _step_toward_tracker(
        self, table: Array, phi: Array, weight: Array, background_exponent: Array
    ) -> tuple[Array, Array]:
        """Make a Newton step in ln φ toward the tracker solution, and return φ and dφ/dN there.

        On the tracker, λ² Ω_φ = 3(1 + w), with λ = -V'/V (Steinhardt, Wang & Zlatev,
        astro-ph/9812313).

        Args:
            table: Parameter values, (rows, n).
            phi: The current estimate of φ, (1, n).
            weight: The factor from V to U / E², (n,).
            background_exponent: 3(1 + w) of the background, (n,).
        """
        phi_pair = phi * np.exp([[0.0], [0.01]])
        potentials, slopes = self._field.evaluate_potential(self._space, table, phi_pair)
        steepness = -slopes / potentials
        gamma_minus_one = np.diff(1 / steepness, axis=0) / np.diff(phi_pair, axis=0)
        field_exponent = background_exponent / (1 + 2 * gamma_minus_one)
        residuals = np.log(
            np.square(steepness) * weight * potentials / (1 - field_exponent / 6) / field_exponent
        )
        step_factor = np.exp(-0.01 * residuals[:1] / np.diff(residuals, axis=0))
        return phi * step_factor, field_exponent / steepness[:1] * step_factor
