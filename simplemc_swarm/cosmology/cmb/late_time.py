"""The integrals through which a late-time expansion history affects the CMB, besides θ*.

They are Limber's integrals for lensing, and moments of the decay of the potential and of dark
energy's fraction of E². They need not be exact, since the emulator is trained on the same
approximations.
"""

from functools import partial

import numpy as np

from ...core.arrays import Array, sum_squares
from ...core.parameters import ParameterSpace
from ..adaptive_quadrature import AdaptiveQuadrature, QuadratureRule
from ..distances import compute_transverse_distance
from ..evaluation_plan import EvaluationPlan
from ..expansion import HUBBLE_DISTANCE
from ..growth import add_growth_quadrature, prepare_growth_solver
from ..model import Model
from ..quadrature import Grid, stack_nodes
from .spectra import LOG_A

#: The multipoles of Limber's integrals.
MULTIPOLES = (15, 50, 150, 400, 1000, 2400)
#: The powers of a against which dark energy's fraction of E² is integrated.
_MOMENT_POWERS = (0, 1, 2, 4)
#: The rows of the result: ln of each Limber integral, ln δ today, and the moments.
FEATURE_NAMES = (
    *(f"lensing_{multipole}" for multipole in MULTIPOLES),
    "growth",
    *(f"decay_{power_coefficients}" for power_coefficients in (1, 2, 3)),
    *(f"squared_decay_{power_coefficients}" for power_coefficients in (1, 2)),
    *(f"dark_energy_{power_coefficients}" for power_coefficients in _MOMENT_POWERS),
    "early_dark_energy",
)
#: From z = 50 to last scattering, the distance is this many times (1+z) / E at z = 50.
_REMAINING_DISTANCE_FACTOR = 1.53
#: An offset in Mpc that keeps ln(distance) smooth near z = 0, where lensing is negligible.
_DISTANCE_OFFSET = 400.0
#: The largest accepted norm of the last Chebyshev coefficients of the distance integrand.
_TOLERANCE = 1e-4


def compute_power_terms(distance: Array, contrast: Array) -> Array:
    """Return the terms, (10, ...), of ln P(k = L / distance), for `distance` in Mpc and δ."""
    terms = np.empty((10, *distance.shape))
    terms[0] = 1
    np.log((distance + _DISTANCE_OFFSET) * (1 / 3000), out=terms[1])
    np.multiply(terms[1], terms[1], out=terms[2])
    np.multiply(terms[1:3], terms[2], out=terms[3:5])
    np.log(contrast, out=terms[5])
    np.multiply(terms[1:3], terms[5], out=terms[6:8])
    np.multiply(terms[5:7], terms[5], out=terms[8:10])
    return terms


def add_late_time_quadrature(plan: EvaluationPlan, power_coefficients: Array) -> AdaptiveQuadrature:
    """Add the quadrature whose result rows are `FEATURE_NAMES` to `plan`, and return it.

    Args:
        plan: The plan to extend.
        power_coefficients: The coefficients of `compute_power_terms`, (len(MULTIPOLES), 10).
    """
    return add_growth_quadrature(
        plan, partial(_build_late_time_rule, power_coefficients), np.empty(0)
    )


def _build_late_time_rule(
    power_coefficients: Array, model: Model, space: ParameterSpace, grid: Grid
) -> QuadratureRule:
    """Return the rule that computes the rows of `FEATURE_NAMES` on `grid`."""
    node_count, end = len(grid.nodes), grid.edges[-1:, :1]
    solve_growth, one_plus_z = prepare_growth_solver(model, space, grid), np.exp(grid.nodes)
    one_plus_z_squared, sample_x = np.square(one_plus_z), stack_nodes(grid.nodes, end)
    weights = grid.compute_weights()

    def integrate_distance(inverse_e: Array) -> Array:
        total = (inverse_e * one_plus_z * weights).sum(axis=0)
        return np.vstack((total - grid.integrate_to_end(inverse_e * one_plus_z), total))

    compute_radial_distance = grid.optimize_panel_map(integrate_distance)
    compute_tail = grid.optimize_panel_map(lambda f: grid.compute_tail(f * one_plus_z) / _TOLERANCE)
    lensing_weights, decay_weights = weights * one_plus_z_squared * one_plus_z, weights / one_plus_z
    fraction_weights = np.array([weights / one_plus_z**exponent for exponent in _MOMENT_POWERS])
    zeros = np.zeros_like(sample_x)
    compute_standard = space.build_linear_function(
        zeros, Om=np.exp(3 * sample_x), Ok=np.exp(2 * sample_x)
    )
    rows = [space.row[name] for name in ("h", "Ok", "logA")]
    is_flat, remaining_factor = (
        space.fixed.get("Ok") == 0,
        _REMAINING_DISTANCE_FACTOR * np.exp(end[0, 0]),
    )

    def compute_features(table: Array, inverse_e: Array) -> tuple[Array, Array]:
        h, curvature, log_amplitude = table[rows]
        growth, node_inverse_e = solve_growth(table, inverse_e), inverse_e[:node_count]
        radial = compute_radial_distance(node_inverse_e)
        radial[node_count] += remaining_factor * inverse_e[node_count]
        lens_to_source = radial[node_count] - radial[:node_count]
        if not is_flat:
            radial, lens_to_source = (
                compute_transverse_distance(radial, curvature),
                compute_transverse_distance(lens_to_source, curvature),
            )
        distance, relative_distance = radial[:node_count], radial[:node_count] / radial[node_count]

        # Non-linear power depends on the primordial amplitude and the growth only through their
        # product.
        scaled_contrast = growth.contrast * np.exp((log_amplitude - LOG_A.value) / 2)
        terms = compute_power_terms(distance * (HUBBLE_DISTANCE / h), scaled_contrast)
        spectrum = np.exp(power_coefficients.dot(terms.reshape(len(terms), -1))).reshape(
            -1, *node_inverse_e.shape
        )
        lensing_kernel = np.square(lens_to_source) * node_inverse_e * lensing_weights
        limber = np.einsum("lkn,kn->ln", spectrum, lensing_kernel) / (
            h * np.square(radial[node_count])
        )

        # The potential is δ / a. Its decay causes the integrated Sachs-Wolfe effect.
        decay = (growth.contrast - growth.slope) * one_plus_z
        moment = decay * relative_distance
        squared_moment = moment * decay * decay_weights / node_inverse_e
        moment *= weights
        moments = [
            moment,
            moment * relative_distance,
            moment * np.square(relative_distance),
            squared_moment,
            squared_moment * relative_distance,
        ]
        dark_energy_fraction = 1 - compute_standard(table) * np.square(inverse_e)
        results = np.vstack(
            (
                np.log(limber),
                np.log(growth.contrast_today),
                *(integrand.sum(axis=0) for integrand in moments),
                _compute_weighted_sums(fraction_weights, dark_energy_fraction[:node_count]),
                dark_energy_fraction[node_count],
            )
        )
        return results, growth.error + sum_squares(compute_tail(node_inverse_e))

    return QuadratureRule(sample_x, compute_features)


def _compute_weighted_sums(weights: Array, samples: Array) -> Array:
    """Return the sums over k, (m, n), of `samples` (k, n) times `weights` (m, k, 1 or n)."""
    if weights.shape[2] == 1:
        return weights[..., 0].dot(samples)
    return np.einsum("mkn,kn->mn", weights, samples)
