"""Emergent dark energy, which is absent in the past."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter
from ..model import Model, TableFunction

#: The steepness Δ of the transition in GEDE. ΛCDM has Δ = 0.
DELTA = create_default_parameter("Delta", 0.0, (-3.0, 5.0), r"\Delta", reach=(-3.4, 85.0))
#: The exponent p in the identity 1 - tanh(log10 y) = 2 / (1 + y^p).
_EXPONENT = 2 / np.log(10)


def _prepare_phenomenological_density(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density f = 1 - tanh(log10(1+z)) at x = ln(1+z)."""
    return space.build_linear_function(2 / (1 + np.exp(_EXPONENT * x)))


def _prepare_generalized_density(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density f ∝ 1 - tanh(Δ log10((1+z) / (1+z_t))) at x = ln(1+z).

    z_t is the redshift at which the densities of dark energy and matter are equal.
    """
    rows = [space.row[name] for name in ("Om", "Ok", "Delta")]

    def compute_density(table: Array) -> Array:
        matter, curvature, delta = table[rows]
        exponent, log_ratio = _EXPONENT * delta, np.log((1 - matter - curvature) / (2 * matter))
        x_equality = np.zeros_like(exponent)
        # Solve for ln(1+z_t) by Newton's method, which converges since the function is convex.
        for _ in range(7):
            decay = np.exp(-exponent * x_equality)
            x_equality += (log_ratio + np.log1p(decay) - 3 * x_equality) / (
                3 + exponent * decay / (1 + decay)
            )
        return (1 + np.exp(-exponent * x_equality)) / (1 + np.exp(exponent * (x - x_equality)))

    return compute_density


MODELS = (
    Model(
        "PEDE",
        "flat, dark-energy density ∝ 1 - tanh(log10(1+z))",
        (),
        _prepare_phenomenological_density,
        "Li & Shafieloo 2019, arXiv:1906.08275",
    ),
    Model(
        "GEDE",
        "flat, dark-energy density ∝ 1 - tanh(Delta log10((1+z) / (1+z_t)))",
        (DELTA,),
        _prepare_generalized_density,
        "Li & Shafieloo 2020, arXiv:2001.05103",
    ),
)
