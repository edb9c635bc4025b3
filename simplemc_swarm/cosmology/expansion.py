"""The Friedmann equation at given redshifts, for a batch of parameters."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.parameters import ParameterSpace
from . import relics
from .model import EARLY_REDSHIFT, Friedmann, Model, TableFunction
from .quadrature import stack_nodes

#: c / H0, in Mpc / h.
HUBBLE_DISTANCE = 2997.92458

#: A function from 1 + z, the neutrino mass and N_eff to the ω(z) of photons and neutrinos that Om
#: (1+z)³ does not include.
RadiationDensity = Callable[[Array, Array | float, Array | float], Array]


class SampleNodes(NamedTuple):
    """Nodes x = ln(1+z), (k, 1) or (k, n), with the radiation density to use at them.

    Compressed CMB priors define their own radiation density, independently of the model.
    """

    x: Array
    radiation: RadiationDensity


def get_radiation_density(model: Model, at_all_redshifts: bool = False) -> RadiationDensity:
    """Return the function that gives the model's density of photons and neutrinos.

    Args:
        model: The model.
        at_all_redshifts: Include them at late times too, even if the model omits them there.
    """
    return _build_radiation_density(model.massive_neutrinos, at_all_redshifts or model.radiation)


@cache
def _build_radiation_density(species_count: int, at_late_times: bool) -> RadiationDensity:
    """Return a radiation function. It is cached, since nodes share samples by its identity."""
    return partial(
        relics.compute_excess_density if at_late_times else _compute_early_radiation,
        species_count=species_count,
    )


def _compute_early_radiation(
    one_plus_z: Array, mass: Array | float, n_eff: Array | float, species_count: int
) -> Array:
    """Return the radiation density above `EARLY_REDSHIFT`, and zero below it."""
    is_early = one_plus_z > 1 + EARLY_REDSHIFT
    return np.where(
        is_early, relics.compute_excess_density(one_plus_z, mass, n_eff, species_count), 0.0
    )


def prepare_e_squared(model: Model, space: ParameterSpace, x: Array) -> TableFunction:
    """Return the function from a table to E², (k, n), at x = ln(1+z), (k, 1) or (k, n)."""
    return _prepare_e_squared_at_nodes(model, space, SampleNodes(x, get_radiation_density(model)))


def prepare_standard_components(model: Model, space: ParameterSpace, x: Array) -> TableFunction:
    """Return the function from a table to the E² of matter, curvature and radiation, (k, n)."""

    def prepare_friedmann(*_: object) -> Friedmann:
        return lambda table, standard, remainder: standard

    return prepare_e_squared(
        model._replace(dark_energy=None, friedmann=prepare_friedmann), space, x
    )


def prepare_effective_dark_energy(model: Model, space: ParameterSpace, x: Array) -> TableFunction:
    """Return the function from a table to E² minus matter, curvature and radiation, (k, n).

    This effective density is defined whether or not the model's dark energy is a fluid.
    """
    compute_total, compute_standard = (
        prepare_e_squared(model, space, x),
        prepare_standard_components(model, space, x),
    )
    return lambda table: compute_total(table) - compute_standard(table)


def prepare_inverse_e(
    model: Model, space: ParameterSpace, *node_sets: SampleNodes
) -> TableFunction:
    """Return the function from a table to 1/E at all `node_sets`, with one call of the model."""
    compute_e_squared = _prepare_e_squared_at_nodes(model, space, *node_sets)

    def compute_inverse_e(table: Array) -> Array:
        values = compute_e_squared(table)
        return np.reciprocal(np.sqrt(values, values), values)

    return compute_inverse_e


def _prepare_e_squared_at_nodes(
    model: Model, space: ParameterSpace, *node_sets: SampleNodes
) -> TableFunction:
    """Return the function from a table to E² at the concatenated `node_sets`, (k, n)."""
    radiation_functions = list(dict.fromkeys(nodes.radiation for nodes in node_sets))
    radiation_indices = np.concatenate(
        [
            np.full(len(x), radiation_functions.index(radiation_function))
            for x, radiation_function in node_sets
        ]
    )
    x = stack_nodes(*(nodes.x for nodes in node_sets))
    # For each kind of radiation, an extra row gives Ω_de by closure: 1 minus the other components
    # at z = 0.
    one_plus_z = np.exp(stack_nodes(x, np.zeros((len(radiation_functions), 1))))
    all_radiation_indices = np.append(radiation_indices, range(len(radiation_functions)))
    node_count, is_mixed = len(x), len(radiation_functions) > 1
    closure_rows = node_count + radiation_indices if is_mixed else slice(node_count, None)
    closure, squared = np.zeros_like(one_plus_z), np.square(one_plus_z)
    closure[node_count:], squared[node_count:] = 1, -1
    scalings = {"Om": squared * one_plus_z, "Ok": squared}
    compute_density = model.dark_energy(x, space) if model.dark_energy else None
    solve_friedmann = model.friedmann(x, space) if model.friedmann else None
    h_row, mnu_row, n_eff_row = space.row["h"], space.row["mnu"], space.row["Nnu"]
    segments = [
        (radiation_function, all_radiation_indices == i, one_plus_z[all_radiation_indices == i])
        for i, radiation_function in enumerate(radiation_functions)
    ]

    def compute_radiation(table: Array) -> Array:
        values = np.empty((len(all_radiation_indices), table.shape[1]))
        mass, effective_species = (
            space.fixed.get("mnu", table[mnu_row]),
            space.fixed.get("Nnu", table[n_eff_row]),
        )
        for radiation, rows, segment_one_plus_z in segments:
            values[rows] = radiation(segment_one_plus_z, mass, effective_species)
        values[node_count:] *= -1
        return values

    if "mnu" in space.fixed and "Nnu" in space.fixed and x.shape[1] == 1:
        constant_radiation = compute_radiation(space.build_table(np.zeros((len(space.free), 1))))
        compute_standard = _prepare_matrix_product(space, closure, scalings, constant_radiation)
    else:
        compute_matter = space.build_linear_function(closure, **scalings)

        def compute_standard(table: Array, /) -> Array:
            return compute_matter(table) + compute_radiation(table) / np.square(table[h_row])

    def compute_e_squared(table: Array) -> Array:
        rows = compute_standard(table)
        result, dark_energy = rows[:node_count], rows[closure_rows]
        if solve_friedmann is not None:
            return solve_friedmann(table, result, dark_energy)
        if compute_density is None:
            result += dark_energy
        else:
            evolving_density = compute_density(table)
            # Squeezing the factor of a single point avoids broadcasting, which is slow.
            evolving_density *= dark_energy if is_mixed else dark_energy.squeeze()
            result += evolving_density
        return result

    return compute_e_squared


def _prepare_matrix_product(
    space: ParameterSpace, constant: Array, slopes: dict[str, Array], radiation: Array
) -> TableFunction:
    """Return the function from a table to constant + Σ slope × parameter + radiation / h².

    Each term has shape (k, 1), and the sum is evaluated as one matrix product.
    """
    factors, h_row = (
        np.asfortranarray(np.hstack((radiation, constant, *slopes.values()))),
        space.row["h"],
    )
    rows = np.array([h_row, len(space.row), *(space.row[name] for name in slopes)])

    def compute_product(table: Array) -> Array:
        inputs = table.take(rows, 0)
        np.reciprocal(np.square(table[h_row]), inputs[0])
        return factors.dot(inputs)

    return compute_product


def prepare_cold_matter(space: ParameterSpace, species_count: int = 1) -> TableFunction:
    """Return the function from a table to ω_b + ω_c, (n,), which excludes massive neutrinos."""
    matter_row, h_row, mnu_row, n_eff_row = (space.row[name] for name in ("Om", "h", "mnu", "Nnu"))
    if "mnu" in space.fixed and "Nnu" in space.fixed:
        neutrino_density = np.asarray(
            relics.compute_neutrino_density_today(
                space.fixed["mnu"], space.fixed["Nnu"], species_count
            )
        )
        return lambda table: table[matter_row] * np.square(table[h_row]) - neutrino_density

    def compute_cold_matter(table: Array) -> Array:
        neutrino_density = relics.compute_neutrino_density_today(
            space.fixed.get("mnu", table[mnu_row]), table[n_eff_row], species_count
        )
        return table[matter_row] * np.square(table[h_row]) - neutrino_density

    return compute_cold_matter
