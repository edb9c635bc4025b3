"""Two modifications that decouple the growth of structure from the background of any model."""

from functools import partial

import numpy as np

from ..core.arrays import Array, sum_squares
from ..core.parameters import ParameterSpace, create_default_parameter
from .adaptive_quadrature import QuadratureRule
from .distances import DISTANCE_TOLERANCE
from .evaluation_plan import EvaluationPlan, ObservableFunction
from .expansion import prepare_e_squared, prepare_effective_dark_energy
from .growth import prepare_clustering_density, prepare_fsigma8
from .model import Model, TableFunction
from .quadrature import Grid, stack_nodes

#: The growth index.
GAMMA = create_default_parameter("gamma", 0.55, (0.0, 2.0), r"\gamma")
#: The fractional change in the strength of gravity today.
MU0 = create_default_parameter("mu0", 0.0, (-3.0, 3.0), r"\mu_0")


def add_growth_index(model: Model) -> Model:
    """Return `model` with d ln δ / d ln a = Ω_m(a)^gamma (Linder 2005, astro-ph/0507263).

    This replaces the growth equation, whatever the model's gravity. Ω_m counts baryons and dark
    matter, so that gamma = 0.55 is general relativity for any mnu.
    """
    return model._replace(
        parameters=(*model.parameters, GAMMA.with_fixed_value()),
        providers=(*model.providers, ("growth", _provide_growth_from_index)),
        spectra_limitation="gamma changes the growth of structure",
    )


def add_mu0(model: Model) -> Model:
    """Return `model` with G_eff times 1 + mu0 Ω_de(a) / Ω_de(1) (DESI 2024, arXiv:2411.12022)."""
    return model._replace(
        parameters=(*model.parameters, MU0.with_fixed_value()),
        gravity=partial(_prepare_scaled_gravity, model),
    )


#: The functions that modify a model, by the name of the parameter that each adds.
GROWTH_MODIFICATIONS = {GAMMA.name: add_growth_index, MU0.name: add_mu0}


def has_added_growth_index(original_model: Model, space: ParameterSpace) -> bool:
    """Return whether `space` has a growth index that `original_model` does not declare."""
    return GAMMA.name in space.row.keys() - {p.name for p in original_model.parameters}


def _provide_growth_from_index(plan: EvaluationPlan) -> ObservableFunction:
    """Provide `growth`, which is fσ8, from the growth index."""
    x, build_rule = (
        np.log1p(plan.requirements.get_redshifts("growth")),
        partial(_build_growth_index_rule, plan.model, plan.space),
    )
    quadrature = plan.add_quadrature(build_rule, x, plan.model.get_breakpoints(plan.space))
    quadrature.select_initial_level(plan.space.likely_probes)
    return prepare_fsigma8(plan, quadrature)


def _build_growth_index_rule(model: Model, space: ParameterSpace, grid: Grid) -> QuadratureRule:
    """Return the rule for f δ / δ(0) at the grid's limits, where δ / δ(0) = exp(-∫ f dx)."""
    x, node_count = stack_nodes(grid.nodes, grid.limits), len(grid.nodes)
    compute_comoving_matter = model.comoving_matter(x, space) if model.comoving_matter else None
    integrate_to_limits = grid.optimize_linear_map(
        lambda f: grid.integrate_to_limits(f, grid.limits), len(grid.limits)
    )
    compute_tail = grid.optimize_panel_map(lambda f: grid.compute_tail(f) / DISTANCE_TOLERANCE)
    one_plus_z_cubed, gamma_row = np.exp(3 * x), space.row[GAMMA.name]
    get_clustering_density = prepare_clustering_density(model, space)

    def compute_growth_rate(table: Array, inverse_e: Array) -> tuple[Array, Array]:
        matter_fraction = np.square(inverse_e) * one_plus_z_cubed * get_clustering_density(table)
        rate = (
            matter_fraction * compute_comoving_matter(table)
            if compute_comoving_matter
            else matter_fraction
        ) ** table[gamma_row]
        return rate[node_count:] * np.exp(-integrate_to_limits(rate[:node_count])), sum_squares(
            compute_tail(rate[:node_count])
        )

    return QuadratureRule(x, compute_growth_rate)


def _prepare_scaled_gravity(model: Model, x: Array, space: ParameterSpace) -> TableFunction:
    """Return the function from a table to G_eff / G at x = ln(1+z), with the mu0 factor."""
    x_and_today = stack_nodes(x, np.zeros((1, 1)))
    compute_dark_energy, compute_e_squared = (
        prepare(model, space, x_and_today)
        for prepare in (prepare_effective_dark_energy, prepare_e_squared)
    )
    compute_base_gravity, mu0_row = model.gravity and model.gravity(x, space), space.row[MU0.name]

    def compute_gravity(table: Array) -> Array:
        dark_energy_fraction = compute_dark_energy(table) / compute_e_squared(table)
        factor = 1 + table[mu0_row] / dark_energy_fraction[-1] * dark_energy_fraction[:-1]
        return factor * compute_base_gravity(table) if compute_base_gravity else factor

    return compute_gravity
