"""A Friedmann equation that must be solved for E², as in f(T) and f(Q) gravity."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Mask
from ...core.errors import InputError
from ...core.parameters import ParameterSpace
from ..expansion import prepare_e_squared
from ..model import Friedmann, Model, TableFunction, get_massive_species_count
from ..observables import Requirements
from ..roots import find_nearest_root, solve_by_secant
from .model_function import ModelFunction, compute_time_arguments, prepare_standard_e_squared

#: The starting value of the secant method for the amplitude.
_INITIAL_AMPLITUDE = 0.4
#: The two values of E² that give the sign of the residual's slope today.
_E_SQUARED_NEAR_ONE = np.array([[1 - 1e-6], [1 + 1e-6]])
#: The offsets from the initial amplitude at which a root is sought if the secant method fails.
_AMPLITUDE_OFFSETS = np.sinh(np.linspace(-30, 30, 301))[:, None] / 10
#: The multiples of ΛCDM's E² at which a root is sought if the secant method fails.
_E_SQUARED_FACTORS = np.exp(np.sinh(np.linspace(-7.5, 7.5, 601)) / 10)[:, None]


class FriedmannEquation(NamedTuple):
    """An implicit Friedmann equation.

    Attributes:
        residual: A function that is zero at the solution `E2`. If it has the argument `amplitude`,
            that constant is chosen so that E(0) = 1.
    """

    residual: ModelFunction

    def build_model(self, base: Model, gravity: ModelFunction | None = None) -> Model:
        """Return `base` with this Friedmann equation and, if given, `gravity` as G_eff / G."""
        return base._replace(
            friedmann=partial(_prepare_friedmann, self),
            gravity=gravity and partial(prepare_gravity, gravity, self.build_model(base), self),
            spectra_limitation="it changes the Friedmann equation",
            validate_usage=self.check_curvature,
        )

    def check_curvature(self, space: ParameterSpace, needs: Requirements) -> None:
        """Raise `InputError` if Ok can be nonzero although the residual does not take it."""
        if space.fixed.get("Ok") != 0 and "Ok" not in self.residual.names:
            raise InputError(
                "[parameters] Ok: expected Ok fixed at 0, since this model's Friedmann equation "
                f"has no curvature; got {space.fixed.get('Ok', 'a free parameter')}"
            )

    def solve_amplitude(self, space: ParameterSpace, table: Array, rho_today: Array) -> Array:
        """Return the amplitude that gives E(0) = 1, (1, n).

        `rho_today` is today's density of matter and radiation, (1, n). It is returned as a
        placeholder if the residual takes no amplitude.
        """
        if "amplitude" not in self.residual.names:
            return rho_today
        arguments = compute_time_arguments(np.zeros((1, 1))) | {
            "E2": np.ones_like(rho_today),
            "rho": rho_today,
            "rho0": rho_today,
        }
        guess = np.full_like(rho_today, _INITIAL_AMPLITUDE)
        amplitude, _ = solve_by_secant(
            self.bind_residual("amplitude", space, table, arguments), guess
        )
        if (is_missing := np.isnan(amplitude) & np.isfinite(rho_today)).any():
            residual = self.bind_masked_residual("amplitude", space, table, arguments, is_missing)
            grid = guess[is_missing] + _AMPLITUDE_OFFSETS
            amplitude[is_missing] = find_nearest_root(residual, grid)
        return amplitude

    def bind_residual(
        self,
        unknown_name: str,
        space: ParameterSpace,
        table: Array,
        known_arguments: Mapping[str, Array],
    ) -> Callable[[Array], Array]:
        """Return the residual as a function of the argument `unknown_name` alone."""
        return lambda value: self.residual(space, table, **known_arguments, **{unknown_name: value})

    def bind_masked_residual(
        self,
        unknown_name: str,
        space: ParameterSpace,
        table: Array,
        known_arguments: Mapping[str, Array],
        mask: Mask,
    ) -> Callable[[Array], Array]:
        """Return the residual of the j elements in `mask`, (k, n), as a function on (m, j)."""
        selected = {
            k: np.broadcast_to(v, mask.shape)[mask][None] for k, v in known_arguments.items()
        }
        return self.bind_residual(unknown_name, space, table[:, mask.nonzero()[1]], selected)


def _prepare_friedmann(equation: FriedmannEquation, x: Array, space: ParameterSpace) -> Friedmann:
    """Prepare the E² that solves `equation` at x = ln(1+z).

    It is the root nearest to ΛCDM's E² at which the slope of the residual has the same sign as
    today. A root with the opposite slope is on another branch, which is not connected to today.
    """
    time_arguments, one_plus_z_squared, curvature_row = (
        compute_time_arguments(x),
        np.exp(2 * x),
        space.row["Ok"],
    )
    time_arguments_today = compute_time_arguments(np.zeros((1, 1)))

    def compute_e_squared(table: Array, standard: Array, remainder: Array) -> Array:
        rho_today = 1 - remainder - table[curvature_row]
        known_arguments = time_arguments | {
            "rho": standard - table[curvature_row] * one_plus_z_squared,
            "rho0": rho_today,
        }
        known_arguments["amplitude"] = equation.solve_amplitude(space, table, rho_today)
        arguments_today = {
            name: known_arguments[name][:1] for name in ("rho0", "amplitude")
        } | time_arguments_today
        residual = equation.bind_residual(
            "E2", space, table, arguments_today | {"rho": rho_today[:1]}
        )
        below, above = residual(_E_SQUARED_NEAR_ONE)
        slope_sign, guess = np.sign(above - below), standard + remainder
        root, slope = solve_by_secant(
            equation.bind_residual("E2", space, table, known_arguments), guess
        )
        is_missing = ~((root > 0) & (slope * slope_sign > 0))
        if is_missing.any():
            root[is_missing] = np.nan
            is_missing &= np.isfinite(guess * known_arguments["amplitude"])
            residual = equation.bind_masked_residual(
                "E2", space, table, known_arguments, is_missing
            )
            signs = np.broadcast_to(slope_sign, root.shape)[is_missing]
            grid = np.abs(guess[is_missing]) * _E_SQUARED_FACTORS
            root[is_missing] = find_nearest_root(residual, grid, signs)
        return root

    return compute_e_squared


def prepare_gravity(
    function: ModelFunction,
    model: Model,
    equation: FriedmannEquation | None,
    x: Array,
    space: ParameterSpace,
) -> TableFunction:
    """Prepare G_eff / G at x = ln(1+z).

    `function` may take z, a, the E2 of `model`, and the amplitude of `equation`.
    """
    compute_e_squared = prepare_e_squared(
        model._replace(massive_neutrinos=get_massive_species_count(space)), space, x
    )
    compute_background_today, time_arguments = (
        prepare_standard_e_squared(space, np.zeros((1, 1))),
        compute_time_arguments(x),
    )

    def compute_gravity(table: Array) -> Array:
        def solve_amplitude() -> Array:
            assert equation
            return equation.solve_amplitude(
                space, table, compute_background_today(table) - table[space.row["Ok"]]
            )

        return function(
            space,
            table,
            E2=lambda: compute_e_squared(table),
            amplitude=solve_amplitude,
            **time_arguments,
        )

    return compute_gravity
