"""Holographic dark energy, ρ = c² / L², where L is the future event horizon."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..collocation import (
    AdaptiveSolution,
    CollocationSolver,
    CollocationState,
    Panel,
    get_panel_start_value,
)
from ..model import Model, TableFunction
from ..runge_kutta import integrate_batch
from .model_function import compute_standard_e_squared, prepare_standard_e_squared

#: The dimensionless constant c in ρ = c² / L².
C = create_default_parameter("c", 0.7, (0.2, 2.5), "c", reach=(0.05, 30.0), floor=0.0)
#: The panel edges in ln(1+z). Beyond the last edge, the comoving horizon is constant.
_PANEL_EDGES = (0.0, 1.0, 2.8, 7.0, 14.0)


def _build_solver(space: ParameterSpace) -> CollocationSolver:
    build_system, prepare_background = (
        partial(_HorizonSystem, space),
        partial(prepare_standard_e_squared, space),
    )
    return CollocationSolver(
        build_system, prepare_background, _PANEL_EDGES, partial(_integrate_adaptively, space), space
    )


def _prepare_density(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the dark-energy density at x = ln(1+z), normalized to 1 today."""
    evaluate_solution = space.get_or_create(_HorizonSystem, _build_solver).prepare_interpolator(
        np.vstack((np.minimum(x, _PANEL_EDGES[-1]), [[0.0]]))
    )
    one_plus_z_squared = np.exp(2 * x)

    def compute_density(table: Array) -> Array:
        values = evaluate_solution(table)
        return values[:-1] * one_plus_z_squared / values[-1]

    return compute_density


class _HorizonSystem:
    """The equation of the comoving horizon r = L / a, for collocation at nodes x = ln(1+z).

    It is dr/dx = (1+z) √(1 + Ok r²) / E. The state's values are ρ a² and r.
    """

    def __init__(self, space: ParameterSpace, x: Array) -> None:
        self._one_plus_z, self._one_plus_z_squared = np.exp(x), np.exp(2 * x)
        self._space, self._c_row = space, space.row["c"]

    def initialize_state(self, table: Array, background: Array) -> CollocationState:
        """Return the initial guess, in which r keeps its value today."""
        density_today = 1 - background[:1]
        values = np.array([density_today / self._one_plus_z_squared, np.zeros_like(background)])
        values[1] = radius = table[self._c_row] / np.sqrt(density_today)
        return CollocationState(table, background, values, radius)

    def iterate_panel(self, state: CollocationState, panel: Panel) -> None:
        """Make one Picard iteration of r and ρ a² in `panel`."""
        (scaled_density, radius), rows = state.values, panel.rows
        e_squared = state.background[rows] + scaled_density[rows] * self._one_plus_z_squared[rows]
        derivative = _compute_horizon_derivative(
            self._space, state.table, self._one_plus_z[rows], radius[rows], e_squared
        )
        radius[rows] = panel.integrate_source(
            get_panel_start_value(radius, panel, state.scalars[0]), derivative
        )
        scaled_density[rows] = np.square(state.table[self._c_row] / radius[rows])

    def apply_boundary_condition(self, state: CollocationState, is_integrated: bool) -> float:
        """Return 0, since there is no boundary condition at the last edge."""
        return 0.0

    def compute_error_scale(self, state: CollocationState, rows: slice) -> Array:
        """Return ΛCDM's E² a² at the nodes `rows`, which is the scale of the errors in ρ a²."""
        return (state.background[rows] + (1 - state.background[0])) / self._one_plus_z_squared[rows]


def _compute_horizon_derivative(
    space: ParameterSpace, table: Array, one_plus_z: Array, radius: Array, e_squared: Array
) -> Array:
    """Return dr/dx for the comoving horizon `radius`."""
    derivative = one_plus_z / np.sqrt(e_squared)
    if space.fixed.get("Ok") != 0:
        derivative *= np.sqrt(1 + table[space.row["Ok"]] * np.square(radius))
    return derivative


class _HorizonEquation(NamedTuple):
    """The equation of `_HorizonSystem` for the adaptive integrator. The state is r alone."""

    space: ParameterSpace

    def compute_background(self, time: Array, constants: Array) -> Array:
        return compute_standard_e_squared(self.space, constants, time)

    def compute_derivatives(
        self, time: Array, state: Array, background: Array, constants: Array
    ) -> Array:
        one_plus_z = np.exp(time)
        e_squared = background + np.square(constants[self.space.row["c"]] * one_plus_z / state)
        return _compute_horizon_derivative(self.space, constants, one_plus_z, state, e_squared)

    def get_error_floor(self, state: Array, background: Array, constants: Array) -> Array:
        return np.zeros_like(state)


def _integrate_adaptively(space: ParameterSpace, table: Array) -> AdaptiveSolution:
    """Integrate r back from today for each point of `table`. The variables are ρ a² and r."""
    start_time, c = np.zeros(table.shape[1]), table[space.row["c"]]
    radius = c / np.sqrt(1 - compute_standard_e_squared(space, table, start_time[None]))
    trajectories = integrate_batch(
        _HorizonEquation(space),
        table,
        start_time,
        radius,
        _PANEL_EDGES[-1],
        tolerance=1e-9,
        max_step=np.inf,
    )

    def interpolate_solution(x: Array) -> Array:
        (radii,) = trajectories.interpolate_states(x, np.arange(len(start_time)))
        return np.array([np.square(c / radii), radii])

    return AdaptiveSolution(interpolate_solution, trajectories.is_exhausted)


MODELS = (
    Model(
        "Holographic",
        "flat, dark energy ∝ c² / L², with the future event horizon L",
        (C,),
        _prepare_density,
        "Li 2004, hep-th/0403127",
    ),
)
