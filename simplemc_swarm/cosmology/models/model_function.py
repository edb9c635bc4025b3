"""Functions that define a model's physics, with their arguments matched by name."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace
from ...core.vectorization import Arguments, get_argument_names
from ..expansion import prepare_standard_components
from ..model import Model, TableFunction, get_massive_species_count
from ..relics import compute_excess_density

#: An array, or a function that computes it on demand.
LazyArray = Array | Callable[[], Array]


class ModelFunction(NamedTuple):
    """A function of parameters and physical quantities, which it takes by name.

    Attributes:
        names: The names of its arguments.
        call: Takes the arguments by name, and returns an array that broadcasts to (k, n).
    """

    names: tuple[str, ...]
    call: Callable[[Arguments], Array]

    def __call__(self, space: ParameterSpace, table: Array, **quantities: LazyArray) -> Array:
        """Evaluate the function on `quantities` and on the parameters in `table`, (rows, n)."""
        return self.call(collect_arguments(self.names, space, table, quantities))


def collect_arguments(
    names: tuple[str, ...], space: ParameterSpace, table: Array, quantities: Mapping[str, LazyArray]
) -> Arguments:
    """Return the value of each of `names`, from `quantities` or else as a parameter, (1, n).

    The additional entry "_points", (1, n), gives the batch size even if no parameter is used.
    """
    arguments = {"_points": table[-1:]}
    for name in names:
        value = quantities[name] if name in quantities else table[space.row[name]][None]
        arguments[name] = value() if callable(value) else value
    return arguments


def wrap_function(function: Callable[..., Array]) -> ModelFunction:
    """Wrap a built-in function, which is known to accept arrays, as a `ModelFunction`."""
    names = get_argument_names(function)
    return ModelFunction(names, lambda arguments: function(*(arguments[name] for name in names)))


def compute_time_arguments(x: Array) -> dict[str, Array]:
    """Return the arguments z and a at x = ln(1+z)."""
    return {"z": np.expm1(x), "a": np.exp(-x)}


def prepare_standard_e_squared(space: ParameterSpace, x: Array) -> TableFunction:
    """Prepare E² of matter, curvature and radiation at x = ln(1+z), of shape (k, n)."""
    return prepare_standard_components(
        Model("", "", massive_neutrinos=get_massive_species_count(space)), space, x
    )


def compute_standard_e_squared(space: ParameterSpace, table: Array, x: Array) -> Array:
    """Return the result of `prepare_standard_e_squared` directly, for an x that is used once.

    Args:
        space: The layout of `table`.
        table: Parameter values, (rows, n).
        x: ln(1+z), (k, 1) or (k, n).
    """
    matter, curvature, h = (table[space.row[name]] for name in ("Om", "Ok", "h"))
    mass, n_eff = (space.fixed.get(name, table[space.row[name]]) for name in ("mnu", "Nnu"))
    one_plus_z = np.exp(x)
    radiation = compute_excess_density(
        one_plus_z, mass, n_eff, get_massive_species_count(space)
    ) / np.square(h)
    return (matter * one_plus_z + curvature) * np.square(one_plus_z) + radiation
