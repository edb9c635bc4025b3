"""ΛCDM, its extensions by curvature and neutrinos, and the Taylor series of w(a)."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import create_default_parameter
from ..model import MNU, NNU, OK, Formula, Model
from .linear import WA, W, build_linear_w_formula

_CPL_CITATION = "Chevallier & Polarski 2001, gr-qc/0009008; Linder 2003, astro-ph/0208512"


def _build_series_formula(coefficient_names: list[str]) -> Formula:
    """Build the density formula for w = Σ w_j (1 - a)^j, Eq. 6 of the PSO paper.

    It uses ∫ (1 - a)^j dx = x - Σ_{i ≤ j} (1 - a)^i / i, with x = ln(1+z).
    """

    def compute_integrals(x: Array) -> dict[str, Array]:
        terms, one_minus_a = {coefficient_names[0]: x}, -np.expm1(-x)
        for j in range(1, len(coefficient_names)):
            terms[coefficient_names[j]] = terms[coefficient_names[j - 1]] - one_minus_a**j / j
        return terms

    return build_linear_w_formula(compute_integrals)


def build_taylor_model(order: int) -> Model:
    """Build the model whose w(a) is a polynomial of degree `order` in 1 - a."""
    higher_coefficients = [
        create_default_parameter(f"w{j}", 0.0, (-5.0, 5.0), f"w_{{{j}}}")
        for j in range(2, order + 1)
    ]
    parameters = (W, WA, *higher_coefficients)[: order + 1]
    return Model(
        f"Taylor{order}",
        "flat, w(a) = w + wa (1 - a) + w2 (1 - a)² + ... up to order N",
        parameters,
        _build_series_formula([p.name for p in parameters]),
        _CPL_CITATION,
    )


#: The dark-energy density for w(a) = w + wa (1 - a).
_CPL_FORMULA = _build_series_formula(["w", "wa"])
#: The parameters of that formula for a constant w.
_CONSTANT_W_PARAMETERS = (W, WA.with_fixed_value())
MODELS = (
    Model("LCDM", "flat, with a cosmological constant"),
    Model("oLCDM", "curved, with a cosmological constant", (OK,)),
    Model("LCDMmasslessnu", "LCDM with massless neutrinos", (MNU.with_fixed_value(0.0),)),
    Model("noradLCDM", "LCDM without radiation at late times", radiation=False),
    Model("nuLCDM", "LCDM with a free neutrino mass", (MNU,)),
    Model("NeffLCDM", "LCDM with a free N_eff", (NNU,)),
    Model("NumuLCDM", "LCDM with a free neutrino mass and N_eff", (MNU, NNU)),
    Model("nuoLCDM", "oLCDM with a free neutrino mass", (MNU, OK)),
    Model("wCDM", "flat, constant w", _CONSTANT_W_PARAMETERS, _CPL_FORMULA),
    Model("nuwCDM", "wCDM with a free neutrino mass", (MNU, *_CONSTANT_W_PARAMETERS), _CPL_FORMULA),
    Model("owCDM", "curved, constant w", (*_CONSTANT_W_PARAMETERS, OK), _CPL_FORMULA),
    Model(
        "waCDM",
        "flat, w(a) = w + wa (1 - a); also called CPL",
        (W, WA),
        _CPL_FORMULA,
        _CPL_CITATION,
    ),
    Model("nuwaCDM", "waCDM with a free neutrino mass", (MNU, W, WA), _CPL_FORMULA, _CPL_CITATION),
    Model("owaCDM", "curved, w(a) = w + wa (1 - a)", (W, WA, OK), _CPL_FORMULA, _CPL_CITATION),
)
