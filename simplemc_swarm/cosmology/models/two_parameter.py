"""Alternatives to CPL with the same two parameters."""

import math

import numpy as np

from ...core.arrays import Array
from ..model import Model
from .linear import DESI_EXTENDED_CITATION, WA, W, build_linear_w_formula


def _integrate_exponential_term(x: Array) -> Array:
    """Return ∫ (exp(1 - a) - 1) dx from 0 to x = ln(1+z).

    It uses the power series of exp(-a), of which 18 terms are exact to rounding error.
    """
    series = sum((-1) ** k * np.expm1(-k * x) / (k * math.factorial(k)) for k in range(1, 19))
    return math.e * (x - series) - x


MODELS = (
    Model(
        "JBP",
        "flat, w(z) = w + wa z / (1+z)²",
        # Its wa changes w by a quarter as much as CPL's does, so it needs wider bounds.
        (W, WA.with_default_bounds(-15.0, 8.0)),
        build_linear_w_formula(lambda x: {"w": x, "wa": np.expm1(-x) ** 2 / 2}),
        "Jassal, Bagla & Padmanabhan 2005, astro-ph/0404378",
    ),
    Model(
        "BA",
        "flat, w(z) = w + wa z (1+z) / (1 + z²)",
        (W, WA),
        build_linear_w_formula(lambda x: {"w": x, "wa": np.log1p(np.expm1(x) ** 2) / 2}),
        "Barboza & Alcaniz 2008, arXiv:0805.1713",
    ),
    Model(
        "LOG",
        "flat, w(a) = w - wa ln a",
        (W, WA),
        build_linear_w_formula(lambda x: {"w": x, "wa": x**2 / 2}),
        f"Efstathiou 1999, astro-ph/9904356; {DESI_EXTENDED_CITATION}",
    ),
    Model(
        "EXP",
        "flat, w(a) = w + wa (exp(1 - a) - 1)",
        (W, WA),
        build_linear_w_formula(lambda x: {"w": x, "wa": _integrate_exponential_term(x)}),
        DESI_EXTENDED_CITATION,
    ),
)
