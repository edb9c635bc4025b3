"""Build a model from the user's potential, interaction, Friedmann equation or G_eff / G."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.code_digest import compute_code_digest
from ...core.errors import InputError
from ...core.parameters import ParameterSpace
from ...core.vectorization import (
    Arguments,
    VectorizedFunction,
    enter_trial_mode,
    format_function_name,
    get_argument_names,
    match_argument_names,
    vectorize_function,
)
from ..expansion import prepare_e_squared, prepare_effective_dark_energy
from ..model import SHARED_PARAMETERS, Model
from ..modified_growth import has_added_growth_index
from ..observables import Requirements
from .implicit_friedmann import FriedmannEquation, prepare_gravity
from .interaction import Interaction
from .model_function import ModelFunction, collect_arguments, compute_time_arguments
from .scalar_field import TRACKING, ScalarField

#: The values of ln(1+z) at which the user's functions are first tested.
_TRIAL_X = np.log1p([0.0, 0.2, 0.7, 1.3, 2.5, 8.0])[:, None]
#: The matter density at `_TRIAL_X`. It and the samples below are close to ΛCDM's values.
_TRIAL_MATTER = 0.3 * np.exp(3 * _TRIAL_X)
#: Trial arguments of an interaction rate.
_DARK_SECTOR_SAMPLES = {
    "E": np.sqrt(_TRIAL_MATTER + 0.7),
    "rho_de": 0.7 + _TRIAL_X / 20,
    "rho_c": 0.84 * _TRIAL_MATTER,
    "rho_m": _TRIAL_MATTER,
}
#: Trial arguments of a Friedmann equation and of G_eff / G.
_EXPANSION_SAMPLES = {"E2": _TRIAL_MATTER + 0.7, "amplitude": 0.4 + _TRIAL_X / 20}
#: Further trial arguments of a Friedmann equation.
_DENSITY_SAMPLES = {"rho": _TRIAL_MATTER, "rho0": 0.3 + _TRIAL_X / 100}
#: Two values of ln(1+z) at which only terms that scale as radiation are significant.
_EARLY_X = np.log([[1e8], [1e9]])
#: The number of probe points at which a solution is sought, besides those near the start.
_PROBE_COUNT = 24
#: The grid in ln(1+z) on which a free parameter must have an effect.
_HISTORY_X = np.append(np.linspace(0, 2, 40), np.linspace(2.1, 14, 120))[:, None]


class ModelBuilder:
    """A builder that validates the user's functions one at a time, and adds each to `model`."""

    def __init__(self, model: Model) -> None:
        self._model, self._space = model, ParameterSpace(model.get_all_parameters("phy"))
        self._equation: FriedmannEquation | None = None

    def add_field(self, potential: Any, derivative: Any, start: float | str, phantom: bool) -> None:
        """Add a scalar field. The arguments are those of `define_model`; `start` is `phi_start`."""
        space, name = self._space, format_function_name(potential)
        if start == TRACKING:
            if phantom:
                raise InputError(
                    "a phantom field has no tracking start; expected a number or a parameter "
                    f"name as phi_start, got '{start}'"
                )
            start_value = 0.5
        elif not isinstance(start, str):
            start_value = float(start)
        elif start in space.parameters:
            start_value = space.parameters[start].value
        else:
            raise InputError(
                f"phi_start: expected a number, a parameter name or '{TRACKING}', got '{start}'"
            )
        samples = {"phi": start_value + _TRIAL_X / 20}
        potential_function = self._register_function(potential, samples)
        field = ScalarField(
            potential_function,
            derivative and self._register_function(derivative, samples),
            start,
            phantom,
        )
        if derivative:
            _check_derivative(field, space, samples["phi"], format_function_name(derivative), name)
        self._model = field.build_model(self._model)._replace(
            code_digest=f"{self._model.code_digest} {start} {phantom}"
        )
        hint = (
            "It must be positive at phi_start, in reduced Planck units, and flat enough to give "
            "today's dark energy"
        )
        self._require_solutions(name, hint)

    def add_interaction(self, rate: Any, w: Any) -> None:
        """Add the interaction rate Q, with the user's function `w` or None."""
        model_function = self._register_function(
            rate, _DARK_SECTOR_SAMPLES | compute_time_arguments(_TRIAL_X)
        )
        w_function = w and _vectorize_function(w, self._space, compute_time_arguments(_TRIAL_X))[0]
        self._model = Interaction(model_function, w_function).build_model(self._model)
        hint = "Q must be smooth, and in units of H0 times today's critical density"
        self._require_solutions(format_function_name(rate), hint)

    def add_equation(self, residual: Any) -> None:
        """Add an implicit Friedmann equation, whose `residual` is zero at the solution."""
        name = format_function_name(residual)
        if not {"E2", "rho"} <= set(get_argument_names(residual)):
            raise InputError(f"{name} needs the arguments E2 and rho, as in E2 - rho - amplitude")
        self._equation = FriedmannEquation(
            self._register_function(
                residual, _EXPANSION_SAMPLES | _DENSITY_SAMPLES | compute_time_arguments(_TRIAL_X)
            )
        )
        self._model = self._equation.build_model(self._model)
        self._require_solutions(name, "It must be zero where E2 solves the Friedmann equation")
        table = self._space.build_table_near_start()
        with enter_trial_mode():
            (e_squared_today,) = prepare_e_squared(self._model, self._space, _TRIAL_X[:1])(table)
            radiation_ratio = prepare_effective_dark_energy(self._model, self._space, _EARLY_X)(
                table
            ) / np.exp(4 * _EARLY_X)
        if (is_unnormalized := np.abs(e_squared_today - 1) > 1e-7).any():
            raise InputError(
                f"{name} gives E2 = {e_squared_today[is_unnormalized][0]:g} today, expected 1; "
                "take the argument amplitude for the constant that E(0) = 1 should set"
            )
        is_radiation_like = (np.abs(radiation_ratio[0]) > 1e-9) & np.isclose(
            radiation_ratio[0], radiation_ratio[1], 0.01, 0
        )
        self._model = self._model._replace(defines_radiation=bool(is_radiation_like.any()))

    def add_gravity(self, gravity: Any) -> None:
        """Add G_eff / G. Any Friedmann equation must have been added before."""
        has_amplitude = self._equation and "amplitude" in self._equation.residual.names
        samples = _EXPANSION_SAMPLES if has_amplitude else {"E2": _EXPANSION_SAMPLES["E2"]}
        model_function = self._register_function(
            gravity, samples | compute_time_arguments(_TRIAL_X)
        )
        self._model = self._model._replace(
            gravity=partial(prepare_gravity, model_function, self._model, self._equation)
        )

    def finalize_model(self, has_known_growth: bool) -> Model:
        """Return the model, with the checks that need the final parameters and the data.

        `has_known_growth` is whether the user's input determines how structure grows.
        """
        code = compute_code_digest(
            None, np.frombuffer(str(self._model.code_digest).encode(), np.uint8)
        )
        return self._model._replace(
            validate_usage=partial(_check_problem, self._model, has_known_growth), code_digest=code
        )

    def _register_function(self, function: Any, samples: Arguments) -> ModelFunction:
        """Vectorize `function`, and add its cost, cautions and digest to the model."""
        if conflicts := samples.keys() & self._space.row:
            raise InputError(
                f"a parameter cannot be called {min(conflicts)}, which is a computed argument"
            )
        model_function, vectorized, values = _vectorize_function(function, self._space, samples)
        model = self._model
        self._model = model._replace(
            cost=max(model.cost, vectorized.cost),
            cautions=(*model.cautions, *vectorized.cautions),
            code_digest=f"{model.code_digest or ''}{compute_code_digest(function, values)}",
            used_scale_parameters=tuple(
                key
                for key in ("Obh2", "h")
                if key in (*model.used_scale_parameters, *model_function.names)
            ),
        )
        return model_function

    @enter_trial_mode()
    def _require_solutions(self, name: str, hint: str) -> None:
        """Raise `InputError`, with `hint`, if the model has a solution at no probe point."""
        table = _build_probe_table(self._space)
        if np.isnan(prepare_e_squared(self._model, self._space, _TRIAL_X)(table)).any(axis=0).all():
            raise InputError(f"{name} gives no solution within the bounds. {hint}")


def _vectorize_function(
    function: Any, space: ParameterSpace, samples: Arguments
) -> tuple[ModelFunction, VectorizedFunction, Array]:
    """Find the fastest valid way to call `function`, by testing it on `samples`.

    Args:
        function: The user's function.
        space: The model's parameters.
        samples: Trial values, (k, 1), of each quantity that the function may take.

    Returns:
        The `ModelFunction`, the underlying vectorized function, and its trial values at the first
        point.
    """
    names, table = (
        match_argument_names(function, [*samples, *space.row]),
        space.build_table_near_start(),
    )
    shape = (len(_TRIAL_X), table.shape[1])
    broadcast_samples = {name: np.broadcast_to(values, shape) for name, values in samples.items()}
    trial_arguments = _transpose_arguments(
        collect_arguments(names, space, table, broadcast_samples)
    )
    vectorized = vectorize_function(function, trial_arguments, elementwise=True)
    with enter_trial_mode():
        return (
            ModelFunction(
                names, lambda arguments: vectorized.call(_transpose_arguments(arguments)).T
            ),
            vectorized,
            vectorized.call(trial_arguments)[0],
        )


def _transpose_arguments(arguments: Arguments) -> Arguments:
    """Transpose each argument, since the user's functions have the points along the first axis."""
    return {name: values.T for name, values in arguments.items()}


def _build_probe_table(space: ParameterSpace) -> Array:
    """Return a parameter table of points near the start, followed by probe points."""
    return np.hstack((space.build_table_near_start(), space.likely_probes[:, :_PROBE_COUNT]))


@enter_trial_mode()
def _check_derivative(
    field: ScalarField, space: ParameterSpace, phi: Array, derivative_name: str, potential_name: str
) -> None:
    """Raise `InputError` if the user's derivative differs from a numerical one at `phi`."""
    table = space.build_table_near_start()
    potential, slope = field.evaluate_potential(space, table, phi)
    _, expected = field._replace(derivative=None).evaluate_potential(space, table, phi)
    if (np.abs(slope - expected) > 1e-4 * np.abs(expected) + 1e-7 * np.abs(potential)).any():
        raise InputError(
            f"{derivative_name} is not the derivative of {potential_name} with respect to phi; "
            "correct it, or omit derivative="
        )


@enter_trial_mode()
def _check_problem(
    model: Model, has_known_growth: bool, space: ParameterSpace, needs: Requirements
) -> None:
    """Check that growth is defined if the data need it, and that no free parameter is unused."""
    model.validate_usage(space, needs)
    if (
        "growth" in needs.names
        and not has_known_growth
        and not has_added_growth_index(model, space)
    ):
        raise InputError(
            f"a Friedmann equation does not determine how structure grows in {model.name}; give "
            "gravity=, or set standard_matter=True if matter is subject to ordinary gravity"
        )
    formulas: list[Callable[[Array], Array]] = [prepare_e_squared(model, space, _HISTORY_X)]
    if model.gravity and "growth" in needs.names:
        formulas.append(model.gravity(_HISTORY_X, space))
    table, shared_names = _build_probe_table(space)[:, :8], {p.name for p in SHARED_PARAMETERS}
    baselines = [formula(table) for formula in formulas]
    model_names = {p.name for p in model.parameters} - shared_names - needs.scalars
    for name in sorted(model_names & {p.name for p in space.free}):
        varied_table = table.copy()
        varied_table[space.row[name]] = space.likely_probes[space.row[name], -table.shape[1] :]
        varied_values = (formula(varied_table) for formula in formulas)
        if all(
            map(
                partial(np.allclose, rtol=1e-8, atol=0, equal_nan=True),
                baselines,
                varied_values,
                strict=True,
            )
        ):
            raise InputError(
                f"{name} is free, but has no effect on these data; fix it, or leave it out. "
                "E(0) = 1 sets a potential's amplitude, and gravity needs data on growth"
            )
