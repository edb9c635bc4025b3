"""Convert between confidence levels, Δχ² thresholds and Gaussian significances."""

import math
from numbers import Real
from statistics import NormalDist

from ..core.errors import InputError, require_type

#: The probability within 1σ of the mean of a Gaussian.
ONE_SIGMA = 0.6827
#: The probability within 2σ of the mean of a Gaussian.
TWO_SIGMA = 0.9545


def compute_wilks_threshold(level: float, dof: int = 1) -> float:
    """Return the Δχ² of the confidence `level` by Wilks' theorem, for a `dof` of 1 or 2."""
    require_type("level", level, Real, "a probability such as 0.95")
    if not 0 < level < 1:
        raise InputError(f"level: expected 0 < level < 1, such as 0.95, got {level:g}")
    return NormalDist().inv_cdf((1 + level) / 2) ** 2 if dof == 1 else -2 * math.log1p(-level)


def convert_to_sigma(p_value: float) -> float:
    """Return the two-sided Gaussian significance of `p_value` in σ, as DESI quotes it."""
    return -NormalDist().inv_cdf(max(p_value, 1e-300) / 2) + 0.0
