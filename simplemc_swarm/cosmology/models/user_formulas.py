"""A model from the user's formula for w(z), the dark-energy density or E²(z)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Array, sum_squares
from ...core.code_digest import compute_code_digest
from ...core.parameters import ParameterSpace
from ...core.vectorization import (
    Arguments,
    enter_trial_mode,
    format_function_name,
    match_argument_names,
    vectorize_function,
)
from ..adaptive_quadrature import AdaptiveQuadrature, QuadratureRule
from ..grid_policy import GridPolicy, get_grid_policy
from ..model import Formula, Friedmann, Model, TableFunction
from ..quadrature import TAIL_LENGTH, Grid
from .user_checks import FormulaValidator

#: The functions from x = ln(1+z) to each time argument of a user's function.
_TIME_CONVERTERS: dict[str, Callable[[Array], Array]] = {"z": np.expm1, "a": lambda x: np.exp(-x)}
#: The values of ln(1+z) at which a user's function is first tested.
_TRIAL_X = np.log1p([0.0, 0.2, 0.7, 1.3, 2.5, 8.0])[:, None]
#: Additional panel edges in ln(1+z). They reserve quadrature nodes for the late universe.
_ERA_BOUNDARIES = (1.5, 4.0)
#: The error tolerance of the quadrature of 1 + w.
_W_TOLERANCE = 1e-6
#: A w is smooth if panels of at most this order give its integrals up to `_HISTORY_X`.
_MAX_SMOOTH_ORDER = 32
#: Upper limits of integration in ln(1+z) that cover the whole expansion history.
_HISTORY_X = np.geomspace(0.02, 17.8, 64)[:, None]


def apply_formula(
    model: Model,
    kind: str,
    function: Any,
    is_curvature_declared: bool,
    standard_matter: bool,
    has_other_functions: bool,
) -> Model:
    """Return `model` with the user's formula, after validating the formula.

    Args:
        model: The model without the formula.
        kind: The keyword of `define_model`: "w", "density" or "e_squared".
        function: The user's function.
        is_curvature_declared: Whether the user has set `curved`.
        standard_matter: The argument of `define_model`.
        has_other_functions: Whether the model also has an `interaction` or `gravity`. Those
            determine how structure grows, and may use other parameters.
    """
    space, name = ParameterSpace(model.get_all_parameters("phy")), format_function_name(function)
    available_names = [
        *_TIME_CONVERTERS,
        *space.row,
        *(["radiation"] if kind == "e_squared" else []),
    ]
    used_names = match_argument_names(function, available_names)
    trial_arguments = _prepare_arguments(used_names, _TRIAL_X, space)(
        space.build_table_near_start(), 1e-4 * np.expm1(4 * _TRIAL_X)
    )
    call, cost, cautions = vectorize_function(function, trial_arguments, elementwise=True)

    def prepare_formula(x: Array, batch_space: ParameterSpace) -> Callable[..., Array]:
        build_arguments = _prepare_arguments(used_names, x, batch_space)
        return lambda *table_and_radiation: call(build_arguments(*table_and_radiation)).T

    with enter_trial_mode():
        model = model._replace(code_digest=compute_code_digest(function, call(trial_arguments)[0]))
    model = model._replace(
        used_scale_parameters=tuple(key for key in ("Obh2", "h") if key in used_names)
    )
    if kind == "e_squared":
        takes_radiation = "radiation" in used_names
        friedmann = partial(_prepare_friedmann, prepare_formula, takes_radiation)
        model = model._replace(friedmann=friedmann, defines_radiation=takes_radiation)
    elif kind == "w":
        model = model._replace(dark_energy=partial(_prepare_density_from_w, model, prepare_formula))
    else:
        model = model._replace(dark_energy=partial(_prepare_normalized_density, prepare_formula))
    validator = FormulaValidator(
        model,
        kind,
        prepare_formula,
        name,
        used_names,
        is_curvature_declared,
        standard_matter,
        has_other_functions,
    )
    validator.check_smoothness(space)
    validator.check_terms(space)
    early_failure = validator.describe_early_failure(space)
    return model._replace(
        cost=cost,
        cautions=cautions,
        early_limitation=early_failure,
        validate_usage=validator.check_problem,
    )


def _prepare_arguments(
    used_names: Sequence[str], x: Array, space: ParameterSpace
) -> Callable[..., Arguments]:
    """Prepare the function from a table and radiation to the user's arguments at x = ln(1+z).

    The arguments have the points along their first axis, unlike `x` and the table.
    """
    time_arguments = {
        name: convert(x.T) for name, convert in _TIME_CONVERTERS.items() if name in used_names
    }
    rows = {name: space.row[name] for name in used_names if name in space.row} | {"_points": -1}
    time_arguments = time_arguments or {"_times": x.T}

    def build_arguments(table: Array, radiation: Array | None = None) -> Arguments:
        values_by_name = time_arguments | {name: table[row][:, None] for name, row in rows.items()}
        if "radiation" in used_names:
            values_by_name["radiation"] = np.zeros_like(x.T) if radiation is None else radiation.T
        return values_by_name

    return build_arguments


def _prepare_normalized_density(formula: Formula, x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density `formula` at x = ln(1+z), divided by its value today."""
    evaluate_with_today = formula(np.vstack((x, np.zeros_like(x[:1]))), space)

    def compute_density(table: Array) -> Array:
        values = evaluate_with_today(table)
        return values[:-1] / values[-1]

    return compute_density


def _prepare_density_from_w(
    model: Model, w: Formula, x: Array, space: ParameterSpace
) -> TableFunction:
    """Prepare the density f = exp 3 ∫ (1 + w) dx at x = ln(1+z), on separate quadrature grids."""
    policy = get_grid_policy(space)
    # Every observable has its own grids, so one check that w is smooth saves many comparisons.
    if policy is GridPolicy.VERIFIED and space.get_or_create(w, partial(_is_smooth, model, w)):
        policy = GridPolicy.ESTIMATED
    quadrature = _build_density_ladder(model, w, x, space, policy)
    return lambda table: np.exp(quadrature(table))


@enter_trial_mode()
def _is_smooth(model: Model, w: Formula, space: ParameterSpace) -> bool:
    """Return whether grids of low order match the reference grid over the whole history."""
    quadrature = _build_density_ladder(model, w, _HISTORY_X, space, GridPolicy.VERIFIED)
    return quadrature.has_shared_nodes and quadrature.initial_order <= _MAX_SMOOTH_ORDER


def _build_density_ladder(
    model: Model, w: Formula, x: Array, space: ParameterSpace, policy: GridPolicy
) -> AdaptiveQuadrature:
    """Return the adaptive quadrature whose results are ln f at x = ln(1+z)."""

    def prepare_rule(grid: Grid) -> QuadratureRule:
        integrate = grid.optimize_linear_map(
            lambda f: 3 * grid.integrate_to_limits(f, grid.limits), len(grid.limits)
        )
        compute_tail = grid.optimize_panel_map(lambda f: grid.compute_tail(f) / _W_TOLERANCE)

        def integrate_samples(table: Array, samples: Array) -> tuple[Array, Array]:
            one_plus_w = np.add(samples, 1, order="C")
            # Where w grows without limit, only its relative error can be small.
            error_scale = 1 + np.abs(one_plus_w[grid.order - 1 :: grid.order]).repeat(
                TAIL_LENGTH, axis=0
            )
            return integrate(one_plus_w), sum_squares(compute_tail(one_plus_w) / error_scale)

        return QuadratureRule(grid.nodes, integrate_samples)

    breakpoints = model.get_breakpoints(space)
    quadrature = AdaptiveQuadrature(
        prepare_rule,
        lambda nodes: w(nodes, space),
        x,
        [*breakpoints, *_ERA_BOUNDARIES],
        policy=policy,
    )
    if not any(map(callable, breakpoints)):
        quadrature.select_initial_level(space.probes[:, :32], resolved_fraction=0.9, max_order=64)
    return quadrature


def _prepare_friedmann(
    formula: Any, takes_radiation: bool, x: Array, space: ParameterSpace
) -> Friedmann:
    """Prepare the user's E² with radiation, at x = ln(1+z).

    The radiation term is the standard E² minus matter and curvature, minus its own value today. It
    is passed to the user's function if `takes_radiation`, and added to the result otherwise.
    """
    compute_user_e_squared = formula(x, space)
    compute_lcdm_e_squared = space.build_linear_function(
        np.ones_like(x), Om=np.expm1(3 * x), Ok=np.expm1(2 * x)
    )

    def compute_e_squared(table: Array, standard: Array, remainder: Array) -> Array:
        radiation = standard + remainder - compute_lcdm_e_squared(table)
        return (
            compute_user_e_squared(table, radiation).copy()
            if takes_radiation
            else radiation + compute_user_e_squared(table)
        )

    return compute_e_squared
