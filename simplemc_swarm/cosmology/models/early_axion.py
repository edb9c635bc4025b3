"""Axion-like early dark energy, as a fluid that is frozen and then dilutes with w = 1/2."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..model import Friedmann, Model
from .model_function import compute_standard_e_squared

#: The fraction of the total density that is early dark energy at the critical redshift z_c.
EARLY_FRACTION = create_default_parameter(
    "fEDE", 0.05, (0.0, 0.3), r"f_{\rm EDE}", (0.0, 0.3), floor=0.0
)
#: log10 z_c. A lower z_c changes H(z) at recombination more steeply than r_d is calibrated for.
LOG_CRITICAL_REDSHIFT = create_default_parameter(
    "log10zc", 3.56, (3.3, 4.3), r"\log_{10} z_c", reach=(3.3, 4.3)
)
#: The exponent 3 (1 + w) with which the fluid dilutes, for the potential (1 - cos θ)³.
_DILUTION_EXPONENT = 4.5


def _prepare_friedmann(x: Array, space: ParameterSpace) -> Friedmann:
    """Prepare E² at x = ln(1+z), with the early density ρ = 2 ρ_c / (1 + (a / a_c)^4.5).

    ρ_c is the fraction fEDE of the total density at z_c.
    """
    rows, dilution = (
        [space.row[name] for name in ("fEDE", "log10zc")],
        np.exp(-_DILUTION_EXPONENT * x),
    )

    def compute_e_squared(table: Array, standard: Array, remainder: Array) -> Array:
        fraction, log10_zc = table[rows]
        one_plus_zc = 1 + 10**log10_zc
        other_density = compute_standard_e_squared(space, table, np.log(one_plus_zc)) + remainder[0]
        frozen_density, dilution_today = (
            2 * other_density * fraction / (1 - fraction),
            one_plus_zc**_DILUTION_EXPONENT,
        )
        return (
            standard
            + remainder
            + frozen_density * (1 / (1 + dilution_today * dilution) - 1 / (1 + dilution_today))
        )

    return compute_e_squared


MODELS = (
    Model(
        "AxionEDE",
        "flat LCDM with early dark energy, a fraction fEDE at z_c; for r_d and distances",
        (EARLY_FRACTION, LOG_CRITICAL_REDSHIFT),
        citation="Poulin, Smith, Grin, Karwal & Kamionkowski 2018, arXiv:1806.10608",
        friedmann=_prepare_friedmann,
        defines_radiation=True,
    ),
)
