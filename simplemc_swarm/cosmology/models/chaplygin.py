"""The generalized Chaplygin gas, p = -A / ρ^α: one fluid for dark matter and dark energy."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..expansion import prepare_cold_matter
from ..model import Friedmann, Model, get_massive_species_count

#: The exponent α of the equation of state. ΛCDM has α = 0.
ALPHA = create_default_parameter("alpha", 0.0, (-0.9, 1.5), r"\alpha", floor=-1.0)


def _prepare_friedmann(x: Array, space: ParameterSpace) -> Friedmann:
    """Prepare E² at x = ln(1+z), with ρ ∝ [A_s + (1 - A_s)(1+z)^(3(1+α))]^(1/(1+α)).

    At early times the gas behaves as dust. Om includes that dust, which determines A_s.
    """
    compute_cold_matter, one_plus_z_cubed = (
        prepare_cold_matter(space, get_massive_species_count(space)),
        np.exp(3 * x),
    )
    rows = [space.row[name] for name in ("Obh2", "h", "alpha")]

    def compute_e_squared(table: Array, standard: Array, remainder: Array) -> Array:
        baryons, h, alpha = table[rows]
        dust, exponent = (compute_cold_matter(table) - baryons) / h**2, 1 + alpha
        gas = dust + remainder
        growth = (dust / gas) ** exponent * np.expm1(3 * x * exponent)
        return standard - dust * one_plus_z_cubed + gas * np.exp(np.log1p(growth) / exponent)

    return compute_e_squared


MODELS = (
    Model(
        "GCG",
        "flat, generalised Chaplygin gas in place of dark matter and dark energy",
        (ALPHA,),
        citation="Bento, Bertolami & Sen 2002, gr-qc/0202064",
        friedmann=_prepare_friedmann,
        used_scale_parameters=("Obh2", "h"),
        spectra_limitation="its gas has a sound speed, and clusters unlike cold dark matter",
    ),
)
