"""Linear growth of structure in any background.

With ' = d/d ln a and u = a² E δ', the growth equation becomes

    δ' = u / (a² E),    u' = (3/2) (G_eff / G) Ω_cb δ / (a E),

which has no derivative of E, and so holds across steps in it. Both are integrated in turn on one
grid, starting from δ = a, until they agree (Picard iteration).

Where matter interacts, with m = ρ_m a³ over its value today, the same holds for mδ in place of δ,
with a factor m in the first equation (Gómez-Valent, Solà & Basilakos 2015, arXiv:1409.7048).

δ is the contrast of baryons and dark matter. The parameter s8 is σ8 of all matter, neutrinos
included, so `prepare_neutrino_correction` converts between the two.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, sum_squares
from ..core.parameters import ParameterSpace
from .adaptive_quadrature import AdaptiveQuadrature, QuadratureRule
from .evaluation_plan import BackgroundSolution, EvaluationPlan, ObservableFunction
from .expansion import prepare_cold_matter
from .model import Model, TableFunction
from .observables import Observables, Requirements
from .quadrature import Grid, stack_nodes

#: The redshift at which growth starts, in the local growing mode. The error of that initial
#: condition decays as a^-2.5.
INITIAL_REDSHIFT = 50.0
#: The largest accepted error estimate, relative to δ today.
_RELATIVE_TOLERANCE = 1e-5
#: The part of the neutrinos' density that clusters at 8 Mpc/h is the sum of two terms of the form
#: amplitude × m / (m + scale), as (amplitude, scale in eV). The second is per unit of ln(1+z).
#: They are least-squares fits to CAMB's get_fsigma8, for 0.06 to 3 eV in one or three species.
_CLUSTERING_TODAY = (0.366, 0.224)
#: The second of those terms.
_CLUSTERING_SLOPE = (0.582, 0.382)


class GrowthSolution(NamedTuple):
    """The solution of the growth equation on one grid, with δ = a at `INITIAL_REDSHIFT`."""

    #: δ at the nodes, (k, n).
    contrast: Array
    #: δ' at the nodes, (k, n).
    slope: Array
    #: u at the grid's limits, (len(limits), n).
    momentum: Array
    #: δ today, (n,).
    contrast_today: Array
    #: (error / tolerance)², (n,).
    error: Array


def provide_growth_rate(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `growth`, which is fσ8 = σ8 δ'(z) / δ(0), corrected for massive neutrinos."""
    return prepare_fsigma8(
        plan,
        add_growth_quadrature(
            plan, _build_growth_rate_rule, np.log1p(plan.requirements.get_redshifts("growth"))
        ),
    )


def prepare_fsigma8(plan: EvaluationPlan, quadrature: AdaptiveQuadrature) -> ObservableFunction:
    """Return the function that computes `growth` from a `quadrature` for δ'(z) / δ(0)."""
    plan.add_requirements(Requirements("s8"))
    x = np.log1p(plan.requirements.get_redshifts("growth"))[:, None]
    get_correction = prepare_neutrino_correction(plan.model, plan.space, x)

    def compute_fsigma8(solution: BackgroundSolution) -> Observables:
        amplitude = solution.observables["s8"] * get_correction(solution.table)
        return {"growth": solution.integrals[quadrature] * amplitude}

    return compute_fsigma8


def prepare_clustering_density(model: Model, space: ParameterSpace) -> TableFunction:
    """Return the function from a table to Ω of baryons and dark matter today, (n,).

    A model without radiation has no neutrinos at late times, so all of its Om clusters.
    """
    matter_row, h_row = space.row["Om"], space.row["h"]
    if not model.radiation:
        return lambda table: table[matter_row]
    compute_cold_matter = prepare_cold_matter(space, model.massive_neutrinos)
    return lambda table: compute_cold_matter(table) / np.square(table[h_row])


def prepare_neutrino_correction(model: Model, space: ParameterSpace, x: Array) -> TableFunction:
    """Return the function from a table to fσ8 over s8 δ'(z) / δ(0), (k, n).

    Redshift-space distortions measure the velocity of baryons and dark matter. If neutrinos, a
    fraction f_ν of matter, did not cluster, that would have the amplitude s8 / (1 - f_ν). They
    cluster in part, as their free-streaming wavenumber, which is proportional to m √Om for a mass m
    per species, approaches h / (8 Mpc) (Lesgourgues & Pastor 2006, astro-ph/0603494). The result is
    NaN for f_ν >= 1, which leaves no baryons or dark matter.

    Args:
        model: Gives the number of massive species.
        space: The layout of the table.
        x: ln(1+z), (k, 1).
    """
    if not model.radiation or space.fixed.get("mnu") == 0:
        return lambda table: np.ones((1, 1))
    get_clustering_density = prepare_clustering_density(model, space)
    matter_row, mnu_row = space.row["Om"], space.row["mnu"]

    def get_correction(table: Array) -> Array:
        fraction = 1 - get_clustering_density(table) / table[matter_row]
        fraction[fraction >= 1] = np.nan
        # A negative effective mass has a negative fraction, and so the opposite effect.
        mass = np.abs(table[mnu_row]) * np.sqrt(table[matter_row]) / model.massive_neutrinos
        today, slope = (
            fraction * mass * amplitude / (mass + scale)
            for amplitude, scale in (_CLUSTERING_TODAY, _CLUSTERING_SLOPE)
        )
        return 1 / (1 - fraction + today + x * slope)

    return get_correction


def add_growth_quadrature(
    plan: EvaluationPlan,
    build_rule: Callable[[Model, ParameterSpace, Grid], QuadratureRule],
    limits: Array,
) -> AdaptiveQuadrature:
    """Add a quadrature from z = 0 to `INITIAL_REDSHIFT` to `plan`, and return it.

    Args:
        plan: The plan to extend.
        build_rule: Builds the quadrature rule for one grid.
        limits: The ln(1+z) at which results are required, (k,).
    """
    model, space, end = plan.model, plan.space, float(np.log1p(INITIAL_REDSHIFT))
    quadrature = plan.add_quadrature(
        partial(build_rule, model, space), limits, model.get_breakpoints(space), end
    )
    quadrature.select_initial_level(space.likely_probes, resolved_fraction=0.9, max_order=64)
    return quadrature


def _build_growth_rate_rule(model: Model, space: ParameterSpace, grid: Grid) -> QuadratureRule:
    """Return the rule that gives δ'(z) / δ(0) at the limits of `grid`."""
    solve_growth, first_limit_row = prepare_growth_solver(model, space, grid), len(grid.nodes) + 1
    one_plus_z_squared = np.exp(2 * grid.limits)

    def compute_growth_rate(table: Array, inverse_e: Array) -> tuple[Array, Array]:
        growth = solve_growth(table, inverse_e)
        return growth.momentum * inverse_e[
            first_limit_row:
        ] * one_plus_z_squared / growth.contrast_today, growth.error

    return QuadratureRule(
        stack_nodes(grid.nodes, grid.edges[-1:, :1], grid.limits), compute_growth_rate
    )


def prepare_growth_solver(
    model: Model, space: ParameterSpace, grid: Grid
) -> Callable[[Array, Array], GrowthSolution]:
    """Return the function that solves the growth equation on `grid`.

    It takes a parameter table, and 1/E at the grid's nodes followed by its last edge.
    """
    node_count, end = len(grid.nodes), grid.edges[-1:, :1]
    sample_x = stack_nodes(grid.nodes, end)
    compute_gravity = model.gravity(sample_x, space) if model.gravity else None
    compute_comoving_matter = (
        model.comoving_matter(sample_x, space) if model.comoving_matter else None
    )
    get_clustering_density = prepare_clustering_density(model, space)
    one_plus_z, initial_a = np.exp(grid.nodes), float(np.exp(-end[0, 0]))
    one_plus_z_squared = np.square(one_plus_z)

    def prepare_integral_from_start(limits: Array) -> TableFunction:
        return grid.optimize_linear_map(
            lambda f: grid.integrate_to_limits(f, end) - grid.integrate_to_limits(f, limits),
            len(limits),
        )

    integrate_to_nodes = grid.optimize_panel_map(grid.integrate_to_end)
    integrate_to_limits, integrate_to_today = map(
        prepare_integral_from_start, (grid.limits, 0 * end)
    )
    compute_tail = grid.optimize_panel_map(grid.compute_tail)
    # Points that need a finer grid also need more iterations. Many panels of low order only mean
    # that the model has many breakpoints.
    iteration_count = 6 + min(node_count // 16, 12 if grid.order >= 64 else 3)

    def solve_growth(table: Array, inverse_e: Array) -> GrowthSolution:
        source_coefficient = inverse_e[: node_count + 1] * (1.5 * get_clustering_density(table))
        if compute_gravity is not None:
            source_coefficient *= compute_gravity(table)
        comoving_mass = (
            compute_comoving_matter(table)
            if compute_comoving_matter
            else np.ones((node_count + 1, 1))
        )
        # Where a constant fraction Ω of pressureless matter clusters, δ' / δ = (√(1 + 24Ω) - 1) /
        # 4.
        initial_rate = (
            np.sqrt(
                1
                + 16
                * source_coefficient[node_count]
                * comoving_mass[node_count]
                * inverse_e[node_count]
                / initial_a**3
            )
            - 1
        ) / 4
        initial_u = (
            initial_rate * initial_a**3 / (inverse_e[node_count] * comoving_mass[node_count])
        )
        source_coefficient, slope_coefficient = (
            source_coefficient[:node_count] * one_plus_z,
            inverse_e[:node_count] * (one_plus_z_squared * comoving_mass[:node_count]),
        )
        source, previous_today = source_coefficient / one_plus_z, np.zeros(1)
        for iteration in range(iteration_count):
            slope = integrate_to_nodes(source)
            slope += initial_u
            slope *= slope_coefficient
            if iteration == iteration_count - 2:
                previous_today = integrate_to_today(slope)
            contrast = integrate_to_nodes(slope)
            contrast += initial_a
            np.multiply(contrast, source_coefficient, out=source)
        today = integrate_to_today(slope)
        error = sum_squares(compute_tail(slope)) + sum_squares(compute_tail(source))
        error += sum_squares(today - previous_today)
        today = today[0] + initial_a
        error /= np.square(_RELATIVE_TOLERANCE * today)
        return GrowthSolution(
            contrast, slope, integrate_to_limits(source) + initial_u, today, error
        )

    return solve_growth
