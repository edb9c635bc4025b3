"""Models in which w(z), or the dark-energy density, is constant within each of N bins.

Beyond the last bin, w = -1.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.parameters import ParameterSpace, create_default_parameter
from ..model import Model, TableFunction
from .linear import DESI_EXTENDED_CITATION, W, build_linear_w_formula

#: The default redshift of the last edge, just above that of any supernova or BAO measurement.
_LAST_EDGE = 2.4


def _resolve_edges(
    model_name: str, bin_count: int, edges: Sequence[float] | None
) -> Sequence[float]:
    """Return the validated redshifts `edges`, or by default those of equal bins in ln(1+z)."""
    if edges is None:
        edges = np.expm1(np.linspace(0, np.log1p(_LAST_EDGE), bin_count + 1)).tolist()
    if (
        len(edges) != bin_count + 1
        or edges[0] != 0
        or any(lower >= upper for lower, upper in pairwise(edges))
    ):
        raise InputError(
            f"{model_name} needs {bin_count + 1} rising bin_edges, of which the first is 0; got "
            f"{', '.join(map(str, edges))}"
        )
    return edges


def build_binned_w_model(bin_count: int, edges: Sequence[float] | None = None) -> Model:
    """Build the model with a constant w in each bin. `edges` are redshifts that start at 0."""
    edges = _resolve_edges(f"Binned{bin_count}", bin_count, edges)
    x_edges = np.log1p(edges)

    def compute_integrals(x: Array) -> dict[str, Array]:
        bin_integrals = {
            f"w{j}": np.clip(x, lower, upper) - lower
            for j, (lower, upper) in enumerate(pairwise(x_edges))
        }
        return bin_integrals | {"1": np.minimum(x, x_edges[-1])}

    return Model(
        f"Binned{bin_count}",
        "flat, w(z) constant in each of N bins up to z = 2.4, and -1 beyond",
        tuple(W._replace(name=f"w{j}", label=f"w_{{{j}}}") for j in range(bin_count)),
        build_linear_w_formula(compute_integrals),
        "Huterer & Cooray 2005, astro-ph/0404062",
        breakpoints=tuple(edges[1:]),
    )


def build_binned_density_model(bin_count: int, edges: Sequence[float] | None = None) -> Model:
    """Build the model with a constant dark-energy density in each bin.

    `edges` are redshifts that start at 0. The first bin contains z = 0, so its density is 1. The
    density of the last bin also applies at all higher redshifts.
    """
    model_name = f"BinnedDensity{bin_count}"
    inner_edges = tuple(_resolve_edges(model_name, bin_count, edges)[1:-1])

    def prepare_density(x: Array, space: ParameterSpace) -> TableFunction:
        bin_index = np.searchsorted(np.log1p(inner_edges), x)
        indicators = {f"f{j}": (bin_index == j).astype(float) for j in range(1, bin_count)}
        return space.build_linear_function((bin_index == 0).astype(float), **indicators)

    return Model(
        model_name,
        "flat, dark-energy density constant in each of N bins up to z = 2.4, and beyond",
        tuple(
            create_default_parameter(f"f{j}", 1.0, (-5.0, 7.0), f"f_{{{j}}}")
            for j in range(1, bin_count)
        ),
        prepare_density,
        DESI_EXTENDED_CITATION,
        breakpoints=inner_edges,
    )
