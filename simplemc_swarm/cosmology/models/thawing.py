"""The classes of dark energy that DESI compares (Lodha et al. 2025, arXiv:2503.14743)."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import Parameter, ParameterSpace
from ..model import Formula, Model, TableFunction
from .linear import DESI_EXTENDED_CITATION, W, build_linear_w_formula

#: w today, within the bounds of a scalar field's equation of state.
FIELD_W = W.with_bounds(-1.0, 1.0)
#: The exponent p of algebraic thawing. The data give no upper limit, since a larger p moves the
#: thawing below the redshift of the nearest supernova. Its bounds are therefore part of the model.
THAWING_EXPONENT = Parameter("p", 1.0, 0.0, 30.0, "p", floor=0.0)
#: The constant b of algebraic thawing.
_ALGEBRAIC_B = 0.3


def _build_constrained_cpl_formula(slope: float) -> Formula:
    """Build the CPL density for wa = slope (1 + w): 1 + w(a) = (1 + w) [1 + slope (1 - a)]."""

    def compute_integrals(x: Array) -> dict[str, Array]:
        integral = x + slope * (x + np.expm1(-x))
        return {"1": integral, "w": integral}

    return build_linear_w_formula(compute_integrals)


def _prepare_algebraic_density(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density f of algebraic thawing at x = ln(1+z).

    ln f = 3 (1 + w) (1 + b) (1 - s^(p/3)) / p, where s = (b + a³) / (1 + b).
    """
    log_s = np.log1p(np.expm1(-3 * x) / (1 + _ALGEBRAIC_B))
    w_row, exponent_row = space.row["w"], space.row["p"]

    def compute_density(table: Array) -> Array:
        # The limit p → 0 is finite.
        p_over_3 = np.where(table[exponent_row] == 0, 1e-30, table[exponent_row] / 3)
        return np.exp(
            np.expm1(p_over_3 * log_s) * (-(1 + _ALGEBRAIC_B) * (1 + table[w_row]) / p_over_3)
        )

    return compute_density


MODELS = (
    Model(
        "Thawing",
        "flat, CPL with wa = -1.58 (1 + w), as thawing fields have",
        (W,),
        _build_constrained_cpl_formula(-1.58),
        DESI_EXTENDED_CITATION,
    ),
    Model(
        "AlgebraicThawing",
        "flat, 1 + w(a) = (1 + w) a^p [1.3 / (1 + 0.3 / a³)]^(1 - p/3), with |w| ≤ 1",
        (FIELD_W, THAWING_EXPONENT),
        _prepare_algebraic_density,
        DESI_EXTENDED_CITATION,
    ),
    Model(
        "Mirage",
        "flat, CPL with wa = -3.66 (1 + w), which keeps LCDM's distance to the CMB",
        (W,),
        _build_constrained_cpl_formula(-3.66),
        DESI_EXTENDED_CITATION,
    ),
)
