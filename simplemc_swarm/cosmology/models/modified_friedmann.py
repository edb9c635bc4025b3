"""f(T) and f(Q) gravity, and Cardassian expansion. All are flat."""

import numpy as np

from ...core.arrays import Array
from ...core.parameters import create_default_parameter
from ..model import Model
from .implicit_friedmann import FriedmannEquation
from .model_function import wrap_function

#: The exponent b of f(T). At b = 1/2 the extra term cancels in the Friedmann equation.
TORSION_EXPONENT = create_default_parameter("b", 0.0, (-2.0, 0.45), "b", reach=(-10.0, 0.49))
#: The exponents n and q of the modified polytropic Cardassian model.
CARDASSIAN_PARAMETERS = (
    create_default_parameter("n", 0.0, (-2.0, 0.66), "n", reach=(-10.0, 0.66)),
    create_default_parameter("q", 1.0, (0.1, 5.0), "q", reach=(0.02, 20.0), floor=0.0),
)


def _compute_torsion_residual(E2: Array, rho: Array, amplitude: Array, b: Array) -> Array:
    """Return the residual of the Friedmann equation for f(T) = T + α (-T)^b."""
    return E2 - amplitude * E2**b - rho


def _compute_torsion_gravity(E2: Array, amplitude: Array, b: Array) -> Array:
    """Return G_eff / G = 1 / f_T."""
    return 1 / (1 + b * amplitude * E2 ** (b - 1) / (1 - 2 * b))


def _compute_non_metricity_residual(E2: Array, rho: Array, amplitude: Array) -> Array:
    """Return the residual of the Friedmann equation for f(Q) = Q exp(λ Q0 / Q)."""
    return (E2 - 2 * amplitude) * np.exp(amplitude / E2) - rho


def _compute_non_metricity_gravity(E2: Array, amplitude: Array) -> Array:
    """Return G_eff / G = 1 / f_Q."""
    return np.exp(-amplitude / E2) / (1 - amplitude / E2)


def _compute_cardassian_residual(E2: Array, rho: Array, rho0: Array, n: Array, q: Array) -> Array:
    """Return the residual of E² = ρ (1 + A ρ^(q (n - 1)))^(1/q), with A set by E(0) = 1."""
    return E2 - rho * (1 + (rho0**-q - 1) * (rho / rho0) ** (q * (n - 1))) ** (1 / q)


MODELS = (
    FriedmannEquation(wrap_function(_compute_torsion_residual)).build_model(
        Model(
            "fT",
            "flat, f(T) = T + α (-T)^b",
            (TORSION_EXPONENT,),
            citation="Bengochea & Ferraro 2009, arXiv:0812.1205",
        ),
        wrap_function(_compute_torsion_gravity),
    ),
    FriedmannEquation(wrap_function(_compute_non_metricity_residual)).build_model(
        Model(
            "fQ",
            "flat, f(Q) = Q exp(λ Q0 / Q), with no parameter beyond ΛCDM's",
            citation="Anagnostopoulos, Basilakos & Saridakis 2021, arXiv:2104.15123",
        ),
        wrap_function(_compute_non_metricity_gravity),
    ),
    FriedmannEquation(wrap_function(_compute_cardassian_residual)).build_model(
        Model(
            "Cardassian",
            "flat, modified polytropic: E² = ρ (1 + A ρ^(q (n - 1)))^(1/q)",
            CARDASSIAN_PARAMETERS,
            citation="Wang, Freese, Gondolo & Lewis 2003, astro-ph/0302064",
        )
    ),
)
