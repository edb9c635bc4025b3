"""The sound horizon at the drag epoch, r_d, in Mpc."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial

import numpy as np

from ..core.arrays import NAN, ZERO, Array, Indices, Lazy
from ..core.parameters import ParameterSpace
from ..core.solver_failures import SolverFailure, report_solver_failure
from ..core.vectorization import enter_trial_mode
from . import calibration, relics
from .adaptive_horizon import prepare_horizon_ratios
from .evaluation_plan import BackgroundSolution, EvaluationPlan, ObservableFunction
from .expansion import (
    HUBBLE_DISTANCE,
    RadiationDensity,
    SampleNodes,
    get_radiation_density,
    prepare_inverse_e,
)
from .grid_policy import GridPolicy, agrees_with_reference, get_grid_policy
from .model import Model, TableFunction, remove_dark_sector
from .observables import Observables, Requirements

#: The ranges in which r_d, r* and z* were compared with CAMB. Outside them, they are NaN.
TESTED_RANGES: dict[str, tuple[float, float]] = {
    "Obh2": (0.005, 0.1),
    "Nnu": (1.0, 6.0),
    "mnu": (0.0, 5.0),
}
#: The range of mnu, in eV, with negative effective masses. These only lower H(z), which is an input
#: of the fits.
EFFECTIVE_MASS_RANGE = (-1.0, TESTED_RANGES["mnu"][1])


def build_early_quadrature(max_scale_factor: float, order: int) -> tuple[Array, Array]:
    """Return nodes (order - 1,) and weights (order, order - 1) for ∫ da up to `max_scale_factor`.

    The first row of weights gives the integral from a = 0, and the others the integrand's Legendre
    coefficients. The rule is Gaussian (Golub & Welsch 1969) in a^(1/4), so that it resolves
    matter-radiation equality however early that is.
    """
    k = np.arange(1, order)
    roots, vectors = np.linalg.eigh(np.diag(k / np.sqrt(4 * k**2 - 1), -1))
    s = (1 + roots) / 2
    weights = 4 * max_scale_factor * s**3 * vectors * vectors[0]
    # Under radiation the integrand is constant, so the second node can replace the first.
    weights[:, 1] += weights[:, 0]
    return max_scale_factor * s[1:] ** 4, weights[:, 1:]


#: The scale factor at which the drag integral ends, z = 1060.
_MAX_SCALE_FACTOR = 1 / 1061
#: The order of the fixed rule for a smooth early expansion.
DEFAULT_ORDER = 10
#: The order of the fixed rule for a model that may change the early expansion.
FINE_ORDER = 40
#: The scale factors at which the features sample H(z). The drag epoch depends on the expansion
#: after it, so the last one lies beyond the integral.
_FEATURE_SCALE_FACTORS = np.append(
    build_early_quadrature(_MAX_SCALE_FACTOR, DEFAULT_ORDER)[0][-2:], 1 / 800
)


def _build_nodes_and_weights(order: int) -> tuple[Array, Array]:
    """Return the nodes and weights of a rule, extended to end in `_FEATURE_SCALE_FACTORS`."""
    nodes, weights = build_early_quadrature(_MAX_SCALE_FACTOR, order)
    extra_nodes = np.setdiff1d(_FEATURE_SCALE_FACTORS, nodes)
    return np.append(nodes, extra_nodes), np.pad(weights, ((0, 0), (0, len(extra_nodes))))


def compute_sample_nodes(order: int = DEFAULT_ORDER) -> Array:
    """Return the ln(1+z) at which the fits to CAMB require 1/E, (k,)."""
    nodes, _ = _build_nodes_and_weights(order)
    return -np.log(nodes)


#: The inputs of the fits: ln(h E) at z = 1117 with its slope and curvature in ln(1+z), ln ω_b and
#: N_eff. Recombination depends only on H(z), ω_b, and N_eff through helium.
FEATURES = ("rate", "slope", "curvature", "log_baryons", "Nnu")
#: Quantities that are only checked against their ranges. The last two are the integrand's last
#: Legendre coefficients over the integral, which grow where H(z) is too rough for the rule.
GUARDS = ("mnu", "roughness", "last_roughness")
#: The margin for rounding error at the edge of a range, relative to its half-width.
_RANGE_MARGIN = 1e-9
#: The number of rows that the drag integral gives: ln(1/E) at the last three nodes, ln h, ln ω_b,
#: 1, N_eff, mnu, the last two Legendre coefficients, h I, and d(h I) / d ln a.
_ROW_COUNT = 12
#: The index of the row of ones.
_ONES_ROW = 5
#: The index of the row h I.
INTEGRAL_ROW = 10
#: The index of the row d(h I) / d ln a.
INTEGRAND_ROW = 11


def build_feature_matrices(ranges: Sequence[tuple[float, float]]) -> tuple[Array, Array]:
    """Return two matrices that act on the rows of the drag integral.

    The first gives a row of ones and the FEATURES, with their `ranges` mapped to -1 to 1. The
    second gives rows that are positive where a feature or guard is out of its range.
    """
    identity = np.eye(_ROW_COUNT)
    polynomial = np.linalg.inv(
        np.vander(np.log(_FEATURE_SCALE_FACTORS[1] / _FEATURE_SCALE_FACTORS), increasing=True)
    )
    values = np.vstack((-polynomial @ identity[:3], identity[[4, 6, 7, 8, 9]]))
    values[0] += identity[3]
    units, (low, high) = (
        identity[[_ONES_ROW] * 6 + [INTEGRAL_ROW] * 2],
        np.transpose(ranges)[..., None],
    )
    scaled = (2 * values - (low + high) * units) / (high - low)
    excesses = np.vstack([side * scaled - (1 + _RANGE_MARGIN) * units for side in (1, -1)])
    return np.vstack((identity[_ONES_ROW], scaled[: len(FEATURES)])), excesses


def prepare_drag_integral(
    space: ParameterSpace, order: int = DEFAULT_ORDER
) -> Callable[[Array, Array], Array]:
    """Return the function from a table and 1/E to the rows that the calibrations need, (12, n).

    I = ∫ c_s da / (a² H) in Mpc from a = 0 to z = 1060, with c_s = c / √(3 (1 + 3ω_b a / 4ω_γ)).
    """
    (a, weights), identity = _build_nodes_and_weights(order), np.eye(_ROW_COUNT)
    inverse_speed_squared = space.build_linear_matrix(
        np.full_like(a, 3), Obh2=9 / 4 * a / relics.PHOTON_DENSITY
    )
    parameters = space.build_linear_matrix(
        identity[_ONES_ROW], h=identity[3], Obh2=identity[4], Nnu=identity[6], mnu=identity[7]
    )
    linear_matrix, node_count = (
        np.asfortranarray(np.vstack((inverse_speed_squared, parameters))),
        len(a),
    )
    integration_matrix = HUBBLE_DISTANCE / a**2 * np.vstack((weights[[-2, -1, 0]], np.diag(a)[-2]))

    def compute_rows(table: Array, inverse_e: Array) -> Array:
        products = linear_matrix.dot(table)
        rows = products[node_count:]
        integration_matrix.dot(inverse_e / np.sqrt(products[:node_count]), rows[8:])
        rows[:3], log_rows = inverse_e[-3:], rows[:5]
        np.log(log_rows, log_rows)
        return rows

    return compute_rows


class Epoch(Enum):
    """An epoch of recombination. The value selects its rows among h r_d, h r* and 1 + z*."""

    DRAG = (0,)
    LAST_SCATTERING = (1, 2)
    BOTH = (0, 1, 2)


#: Each fit to CAMB is a sum of terms c tanh(b + k · features), listed as (c, b, *k). The first two
#: give the step in ln a that carries I to r_d and to r*, and the last gives ln((1 + z*) / 1091).
_FIT_COEFFICIENTS = (calibration.R_DRAG, calibration.R_STAR, calibration.Z_STAR)
#: The 1 + z that Z_STAR is relative to.
REFERENCE_ONE_PLUS_Z = 1091.0
_EXPANSION_RATE_FAILURE = SolverFailure(
    "H at recombination is over 30 times that of our universe, where r_d is not calibrated",
    is_far_from_data=True,
)
#: Below this ratio of r_d to ΛCDM's, a point may be outside the calibrated range of H.
_MIN_CALIBRATED_RATIO = 0.1
#: The accepted relative difference between a fixed rule and the adaptive solution.
_RULE_TOLERANCE = 4e-5
#: The addition to that tolerance, per unit of the relative departure of r_d from ΛCDM's.
_DEPARTURE_TOLERANCE = 1e-3


def prepare_epoch(
    plan: EvaluationPlan, epoch: Epoch, radiation: RadiationDensity | None = None
) -> Callable[[BackgroundSolution], Array]:
    """Return the function that gives the rows of `epoch`, (1, n) or (2, n), with lengths in Mpc.

    Smooth histories use a fixed quadrature rule and a fit to CAMB. A point outside the range of
    that fit, and every point of a model with sharp features, uses the adaptive solution.

    Args:
        plan: The plan to which the samples of 1/E are added.
        epoch: Selects the rows among h r_d, h r* and 1 + z*.
        radiation: The radiation density for those samples. By default it is the model's.
    """
    solve_adaptively = Lazy(partial(_prepare_adaptive_solution, plan.model, plan.space))
    rows, order = list(epoch.value), select_order(plan.model, plan.space)
    if order is None:
        return lambda solution: solve_adaptively()(solution.table)[rows]
    sample_rows, evaluate_fit = (
        plan.add_samples(compute_sample_nodes(order), radiation),
        _prepare_fit(plan.space, order, epoch),
    )

    def compute_epoch(solution: BackgroundSolution) -> Array:
        values, outside_indices = evaluate_fit(solution.table, solution.inverse_e[sample_rows])
        if len(outside_indices):
            values[:, outside_indices] = solve_adaptively()(solution.table[:, outside_indices])[
                rows
            ]
        return values

    return compute_epoch


def select_order(model: Model, space: ParameterSpace) -> int | None:
    """Return the order of the fixed rule for this model, or None if it needs the adaptive one."""
    is_early = model.defines_radiation or model.allows_early_dark_energy
    orders = (FINE_ORDER,) if is_early else (DEFAULT_ORDER, FINE_ORDER)
    policy = get_grid_policy(space)
    if policy is GridPolicy.ESTIMATED or not (model.dark_energy or model.friedmann):
        return orders[0]
    if policy is GridPolicy.REFERENCE:
        return None
    return space.get_or_create(select_order, partial(_find_accurate_order, model, orders))


@enter_trial_mode()
def _find_accurate_order(model: Model, orders: Sequence[int], space: ParameterSpace) -> int | None:
    """Return the first of `orders` that matches the adaptive solution on trial points."""
    table = space.likely_probes
    ratios = prepare_horizon_ratios(model, space)(table)
    reference = ratios * _prepare_fixed_solution(remove_dark_sector(model), space, DEFAULT_ORDER)(
        table
    )
    tolerance = reference * (_RULE_TOLERANCE + _DEPARTURE_TOLERANCE * np.abs(1 / ratios[0] - 1))
    for order in orders:
        values = _prepare_fixed_solution(model, space, order)(table, reference)
        is_missing = np.isnan(values[0]) & (ratios[0] > _MIN_CALIBRATED_RATIO)
        is_unconfirmed = np.isfinite(values[0]) & np.isnan(reference[0])
        if agrees_with_reference(values, reference, tolerance) and not any(
            is_missing | is_unconfirmed
        ):
            return order
    return None


def _prepare_adaptive_solution(model: Model, space: ParameterSpace) -> TableFunction:
    """Return the function from a table to h r_d, h r* and 1 + z* for any history, (3, n)."""
    solve_standard = _prepare_fixed_solution(remove_dark_sector(model), space, DEFAULT_ORDER)
    compute_ratios = prepare_horizon_ratios(model, space)
    return lambda table: solve_standard(table) * compute_ratios(table)


def _prepare_fixed_solution(
    model: Model, space: ParameterSpace, order: int
) -> Callable[..., Array]:
    """Return the function from a table to h r_d, h r* and 1 + z* for a fixed rule, (3, n).

    Outside the range of the fit, it gives the values of its `fallback` argument, or NaN without
    one.
    """
    nodes = SampleNodes(
        compute_sample_nodes(order)[:, None], get_radiation_density(model, at_all_redshifts=True)
    )
    compute_inverse_e, evaluate_fit = (
        prepare_inverse_e(model, space, nodes),
        _prepare_fit(space, order, Epoch.BOTH),
    )

    def solve_fixed_rule(table: Array, fallback: Array | None = None) -> Array:
        values, outside_indices = evaluate_fit(table, compute_inverse_e(table))
        values[:, outside_indices] = NAN if fallback is None else fallback[:, outside_indices]
        return values

    return solve_fixed_rule


def _prepare_fit(
    space: ParameterSpace, order: int, epoch: Epoch
) -> Callable[[Array, Array], tuple[Array, Indices]]:
    """Return the function that evaluates the fits to CAMB.

    It takes a table and 1/E at `compute_sample_nodes(order)`. It returns the rows of `epoch`, and
    the indices of the points that need the adaptive solution because a feature or guard is out of
    range.
    """
    fits, compute_rows = (
        [_FIT_COEFFICIENTS[row] for row in epoch.value],
        prepare_drag_integral(space, order),
    )
    terms, (features, excesses) = (
        np.vstack(fits),
        build_feature_matrices(calibration.FEATURE_RANGES),
    )
    fit_indices = np.repeat(np.arange(len(fits)), [len(fit) for fit in fits])
    output_weights, term_count = np.eye(len(fits))[:, fit_indices] * terms[:, 0], len(terms)
    input_weights = np.asfortranarray(np.vstack((terms[:, 1:] @ features, excesses)))
    has_redshift = epoch is not Epoch.DRAG

    def evaluate_fit(table: Array, inverse_e: Array) -> tuple[Array, Indices]:
        rows = compute_rows(table, inverse_e)
        products = input_weights.dot(rows)
        steps = output_weights.dot(np.tanh(products[:term_count]))
        values = steps * rows[INTEGRAND_ROW : INTEGRAND_ROW + 1]
        values += rows[INTEGRAL_ROW : INTEGRAL_ROW + 1]
        if has_redshift:
            values[-1] = REFERENCE_ONE_PLUS_Z * np.exp(steps[-1])
        is_outside = products[term_count:] > ZERO
        (indices,) = is_outside.ravel().nonzero()
        if len(indices):
            # Searches overshoot to such points, which are too far from any data to matter.
            is_rate_too_high = is_outside[FEATURES.index("rate")]
            report_solver_failure(_EXPANSION_RATE_FAILURE, table[:, is_rate_too_high])
            values[:, is_rate_too_high] = NAN
            (indices,) = (is_outside.any(axis=0) & ~is_rate_too_high).nonzero()
        return values, indices

    return evaluate_fit


def provide_bao_scale(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `bao_scale` = c / (H0 r_d), which is the parameter Pr if there is one.

    Otherwise it is computed, and is NaN where the density of cold dark matter is negative.
    """
    if "Pr" in plan.space.row:
        plan.add_requirements(Requirements("Pr"))
        return lambda solution: {"bao_scale": solution.observables["Pr"]}
    plan.add_requirements(Requirements("Obch2", "Obh2"))
    compute_horizon, hubble_distance = (
        HORIZON_METHODS[plan.horizon_method](plan),
        np.array(HUBBLE_DISTANCE),
    )

    def compute_bao_scale(solution: BackgroundSolution) -> Observables:
        scale = hubble_distance / compute_horizon(solution)
        scale[solution.observables["Obch2"] < solution.observables["Obh2"]] = NAN
        return {"bao_scale": scale}

    return compute_bao_scale


def _prepare_calibrated_horizon(plan: EvaluationPlan) -> Callable[[BackgroundSolution], Array]:
    """Return the function for h r_d from the model's H(z) and the fit to CAMB, (n,), in Mpc."""
    compute_epoch = prepare_epoch(plan, Epoch.DRAG)
    return lambda solution: compute_epoch(solution)[0]


def _prepare_brieden_horizon(plan: EvaluationPlan) -> Callable[[BackgroundSolution], Array]:
    """Return the function for h r_d from the power law of Brieden, Gil-Marín & Verde (2023).

    As in SimpleMC, its matter density is ω_b + ω_c.
    """
    plan.add_requirements(Requirements("h", "Nnu"))

    def compute_horizon(solution: BackgroundSolution) -> Array:
        cold_matter, baryons, n_eff, h = (
            solution.observables[k] for k in ("Obch2", "Obh2", "Nnu", "h")
        )
        densities = (cold_matter / 0.1432) ** -0.23 * (baryons / 0.02236) ** -0.13
        return h * 147.05 * densities * (n_eff / 3.04) ** -0.1

    return compute_horizon


#: The values of the `sound_horizon` setting. Each prepares the function that gives h r_d, (n,).
HORIZON_METHODS = {"camb": _prepare_calibrated_horizon, "brieden": _prepare_brieden_horizon}
