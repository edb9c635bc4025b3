"""The upper tail of a weighted sum of independent χ² variables with one degree of freedom each."""

import numpy as np

from ...core.arrays import Array


def compute_tail_probability(statistic: float, weights: Array) -> float:
    """Return P(Σ weights × χ²₁ > statistic), with a small relative error far into the tail.

    It inverts the moment generating function M(s) = Π (1 - 2 λ s)^(-1/2), as Imhof (1961,
    Biometrika 48, 419) does, but along a line through the saddle point (Rice 1980, SIAM J. Sci.
    Stat. Comput. 1, 438), where the integrand has no cancellation.

    Args:
        statistic: The observed value.
        weights: The λ, (k,), of which at least one is positive and one is negative.
    """
    from scipy.integrate import quad
    from scipy.optimize import minimize_scalar

    if statistic < 0:
        return 1 - compute_tail_probability(-statistic, -weights)
    scaled, value = weights / weights.max(), statistic / weights.max()

    def compute_log_integrand(s: complex) -> complex:
        return -np.log(1 - 2 * s * scaled).sum() / 2 - s * value - np.log(s)

    saddle = minimize_scalar(lambda s: compute_log_integrand(s).real, bounds=(1e-9, 0.5 - 1e-9)).x
    peak, width = compute_log_integrand(saddle).real, min(saddle, 0.5 - saddle)
    # All singularities are on the real axis, so the line may lean towards Re s > 0, where
    # exp(-s × value) decays instead of oscillating.
    direction = width * (0.5 + 1j)
    integral, _ = quad(
        lambda t: (direction * np.exp(compute_log_integrand(saddle + t * direction) - peak)).imag,
        0,
        np.inf,
    )
    return float(np.clip(integral / np.pi * np.exp(peak), 0, 1))
