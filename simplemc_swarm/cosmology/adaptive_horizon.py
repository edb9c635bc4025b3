"""The sound horizon for any early expansion history, however sharp its features.

The horizon is integrated on adaptive grids, and the drag epoch and last scattering follow from the
recombination of hydrogen in that same history. The result is given relative to the one for matter
and radiation alone. What this simple recombination leaves out, such as helium, cancels in that
ratio, and the fit to CAMB in `sound_horizon.py` supplies the standard value.
"""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, sum_squares
from ..core.parameters import ParameterSpace
from ..core.solver_failures import SolverFailure, report_solver_failure
from . import relics
from .adaptive_quadrature import AdaptiveQuadrature, Breakpoint, QuadratureRule
from .expansion import SampleNodes, get_radiation_density, prepare_inverse_e
from .grid_policy import get_grid_policy
from .model import Model, TableFunction, remove_dark_sector
from .quadrature import Grid

#: 3 ρ_b / 4 ρ_γ per unit of ω_b a.
BARYON_LOADING = 0.75 / relics.PHOTON_DENSITY
#: The ln(1+z) at which the numerical integral ends. For radiation, the remainder beyond it is under
#: 10⁻⁴ of the integral.
_X_END = 17.8
#: The largest uncertainty of the extrapolated remainder, relative to the integral.
_MAX_REMAINDER_ERROR = 3e-5
_DIVERGENCE_FAILURE = SolverFailure(
    "the sound horizon has not converged by z = 5e7, as H grows too slowly"
)
#: The interior panel edges of the integral, in ln(1+z).
_PANEL_EDGES = (7.6, 10.5, 14.0)
#: The largest accepted error estimate, relative to the integral.
_RELATIVE_TOLERANCE = 3e-6
#: The smallest node count of the initial grid. Fewer nodes do not resolve even matter and
#: radiation.
_MIN_NODE_COUNT = 64
#: The step size of the recombination solver, in ln(1+z).
_X_STEP = 0.0125
#: The ln(1+z) at which recombination is solved, from z = 2000 to z = 300, (k, 1).
_RECOMBINATION_X = np.log(2001.0) - _X_STEP * np.arange(153)[:, None]
_RECOMBINATION_FAILURE = SolverFailure(
    "the early expansion moves recombination outside 300 < z < 2000"
)

# The effective three-level atom of Seager, Sasselov & Scott 1999 (astro-ph/9909275), in SI units.
#: The photon temperature at `_RECOMBINATION_X`, in K.
_TEMPERATURE = relics.T_CMB * np.exp(_RECOMBINATION_X)
#: The recombination coefficient α, in m³/s.
_RECOMBINATION_RATE = (
    1.14e-19 * 4.309 * (_TEMPERATURE / 1e4) ** -0.6166 / (1 + 0.6703 * (_TEMPERATURE / 1e4) ** 0.53)
)
#: The photoionization rate β in 1/s, from the first excited state, whose binding energy is 39,451
#: K.
_IONIZATION_RATE = (
    _RECOMBINATION_RATE * 2.41468e21 * _TEMPERATURE**1.5 * np.exp(-39450.2 / _TEMPERATURE)
)
#: The Boltzmann factor of Lyman α.
_EXCITED_FRACTION = np.exp(-118352.6 / _TEMPERATURE)
#: The Lyman α wavelength cubed over 8π, in m³.
_REDSHIFT_VOLUME = 121.567e-9**3 / (8 * np.pi)
#: The rate of the two-photon decay from 2s to 1s, in 1/s.
_TWO_PHOTON_RATE = 8.2245809
#: Hydrogen nuclei per m³ and unit of ω_b, for a helium mass fraction of 0.245.
_HYDROGEN_DENSITY = 11.2238 * 0.755 * np.exp(3 * _RECOMBINATION_X)
#: H0 / h, in 1/s.
_HUBBLE_RATE = 3.240779e-18
#: The Thomson cross section times c, in m³/s.
_THOMSON_RATE = 6.652459e-29 * 2.997925e8


def prepare_horizon_integral(
    model: Model,
    space: ParameterSpace,
    lower_limits: SampleNodes,
    baryon_loading: float = BARYON_LOADING,
) -> TableFunction:
    """Return the function from a parameter table to ∫ c_s dz / E up to z = ∞, (k, n), in c/H0.

    Args:
        model: The model that gives E.
        space: The layout of the parameter table.
        lower_limits: The lower limits in ln(1+z), (k, 1), with the radiation density to use.
        baryon_loading: The R / (ω_b a) in c_s = c / √(3 (1 + R)).
    """
    start, baryon_row = float(lower_limits.x.min()), space.row["Obh2"]

    def prepare_rule(grid: Grid) -> QuadratureRule:
        one_plus_z, end = np.exp(start + grid.nodes), grid.edges[-1:, :1]
        integrate_to_end = grid.optimize_linear_map(
            lambda f: grid.integrate_to_limits(f, end) - grid.integrate_to_limits(f, grid.limits),
            len(grid.limits),
        )
        compute_tail = grid.optimize_panel_map(grid.compute_tail)

        def integrate_horizon(table: Array, inverse_e: Array) -> tuple[Array, Array]:
            sound_speed = (3 + 3 * baryon_loading * table[baryon_row] / one_plus_z) ** -0.5
            integrand = sound_speed * one_plus_z * inverse_e
            # Beyond the end, the integrand continues as a power law. Its exponent is measured over
            # a short and a long stretch, and the difference estimates the error of that.
            rows = [-3, -grid.order // 2]
            decay_rates = np.log(integrand[rows] / integrand[-1]) / (
                grid.nodes[-1] - grid.nodes[rows]
            )
            remainder, alternative = (
                integrand[-1] * np.exp(decay_rates * (grid.nodes[-1] - end[0])) / decay_rates
            )
            integrals = integrate_to_end(integrand)
            diverges = (decay_rates[0] <= 0) | (
                np.abs(remainder - alternative) > _MAX_REMAINDER_ERROR * integrals.max(axis=0)
            )
            report_solver_failure(_DIVERGENCE_FAILURE, table[:, diverges])
            integrals += np.where(diverges, np.nan, remainder)
            return integrals, sum_squares(
                compute_tail(integrand) / (_RELATIVE_TOLERANCE * integrals.max(axis=0))
            )

        return QuadratureRule(grid.nodes, integrate_horizon)

    def prepare_integrand(offsets: Array) -> TableFunction:
        return prepare_inverse_e(model, space, SampleNodes(start + offsets, lower_limits.radiation))

    def shift_breakpoint(x: Breakpoint) -> Breakpoint:
        return (lambda table: x(table) - start) if callable(x) else x - start

    breakpoints = (*model._replace(radiation=True).get_breakpoints(space), *_PANEL_EDGES)
    quadrature = AdaptiveQuadrature(
        prepare_rule,
        prepare_integrand,
        lower_limits.x - start,
        [shift_breakpoint(x) for x in breakpoints],
        end=_X_END - start,
        policy=get_grid_policy(space),
    )
    quadrature.select_initial_level(
        space.likely_probes, resolved_fraction=0.7, min_node_count=_MIN_NODE_COUNT, max_order=64
    )
    return quadrature


def prepare_horizon_ratios(model: Model, space: ParameterSpace) -> TableFunction:
    """Return the function from a parameter table to r_d, r* and 1 + z* relative to ΛCDM, (3, n).

    Each is divided by its value in ΛCDM with the same parameters.
    """
    lower_limits = SampleNodes(
        _RECOMBINATION_X, get_radiation_density(model, at_all_redshifts=True)
    )
    standard_space = ParameterSpace(space.parameters.values())
    histories = ((model, space), (remove_dark_sector(model), standard_space))
    samplers = [prepare_inverse_e(*history, lower_limits) for history in histories]
    integrators = [prepare_horizon_integral(*history, lower_limits) for history in histories]
    rows = [space.row[name] for name in ("h", "Obh2")]

    def compute_ratios(table: Array) -> Array:
        inverse_e = np.hstack([sample(table) for sample in samplers])
        horizons = np.hstack([integrate(table) for integrate in integrators])
        h, baryon_density = np.tile(table[rows], 2)
        drag_depth, depth = _compute_optical_depths(_HUBBLE_RATE * h / inverse_e, baryon_density)
        interpolate_at_drag, interpolate_at_scattering = map(
            _prepare_unit_depth_interpolator, (drag_depth, depth)
        )
        values = np.array(
            [
                interpolate_at_drag(horizons),
                interpolate_at_scattering(horizons),
                np.exp(
                    interpolate_at_scattering(np.broadcast_to(_RECOMBINATION_X, horizons.shape))
                ),
            ]
        )
        ratios = np.divide(*np.split(values, 2, axis=1))
        is_physical = np.isfinite(horizons * inverse_e)[:, : table.shape[1]].all(axis=0)
        report_solver_failure(
            _RECOMBINATION_FAILURE, table[:, is_physical & np.isnan(ratios).any(axis=0)]
        )
        return ratios

    return compute_ratios


def _compute_optical_depths(hubble_rate: Array, baryon_density: Array) -> tuple[Array, Array]:
    """Return the baryon drag depth and the Thomson depth at `_RECOMBINATION_X`, each (k, n).

    Both are integrated from the lowest redshift of that grid.

    Args:
        hubble_rate: H in 1/s on the grid, (k, n).
        baryon_density: ω_b, (n,).
    """
    hydrogen_density = _HYDROGEN_DENSITY * baryon_density
    ionized_fraction = _solve_ionized_fraction(hubble_rate, hydrogen_density)
    opacity = _THOMSON_RATE * ionized_fraction * hydrogen_density / hubble_rate

    def integrate_depth(values: Array) -> Array:
        return _X_STEP * (values[::-1].cumsum(axis=0)[::-1] - values / 2)

    return integrate_depth(
        opacity * np.exp(_RECOMBINATION_X) / (BARYON_LOADING * baryon_density)
    ), integrate_depth(opacity)


def _solve_ionized_fraction(hubble_rate: Array, hydrogen_density: Array) -> Array:
    """Return x_e, (k, n), from Peebles' equation, by second-order backward differences.

    H dx/d ln a = C [β (1 - x) exp(-E_α / kT) - α n x²], where C is the probability that an excited
    atom reaches the ground state. With C extrapolated, each implicit step is a quadratic equation.
    """
    step_time = 2 / 3 * _X_STEP / hubble_rate
    capture = step_time * _RECOMBINATION_RATE * hydrogen_density
    release = step_time * _IONIZATION_RATE * _EXCITED_FRACTION
    trapping = _REDSHIFT_VOLUME * hydrogen_density / hubble_rate
    ionized_fraction = np.ones_like(hubble_rate)
    for index in range(2, len(ionized_fraction)):
        previous, second_previous = ionized_fraction[index - 1], ionized_fraction[index - 2]
        neutral = trapping[index] * np.maximum(1 - 2 * previous + second_previous, 0)
        decay = 1 + _TWO_PHOTON_RATE * neutral
        probability = decay / (decay + _IONIZATION_RATE[index] * neutral)
        gain = probability * release[index]
        constant, linear = (4 * previous - second_previous) / 3 + gain, 1 + gain
        root = np.sqrt(np.square(linear) + 4 * probability * capture[index] * constant)
        ionized_fraction[index] = 2 * constant / (linear + root)
    return ionized_fraction


def _prepare_unit_depth_interpolator(depth: Array) -> Callable[[Array], Array]:
    """Return the function that interpolates values, (k, n), to where `depth` = 1, giving (n,).

    The values and `depth` are given at `_RECOMBINATION_X`, and the interpolation is cubic. The
    result is NaN for a point whose depth does not reach 1 on that grid.
    """
    first_index = (depth > 1).sum(axis=0) - 2
    indices = np.clip(first_index, 0, len(depth) - 4) + np.arange(4)[:, None]
    nodes = np.log(np.take_along_axis(depth, indices, axis=0))
    factors = np.where(np.eye(4, dtype=bool)[..., None], 1, nodes / (nodes - nodes[:, None]))
    weights = np.where(indices[0] == first_index, factors.prod(axis=1), np.nan)
    return lambda values: (weights * np.take_along_axis(values, indices, axis=0)).sum(axis=0)
