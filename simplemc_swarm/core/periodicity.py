"""Decide whether χ² is periodic in a parameter whose bounds span the period of an angle."""

from collections.abc import Callable

import numpy as np

from .arrays import Array

#: The periods of angles, in radians and degrees.
ANGLE_PERIODS = (2 * np.pi, np.pi, 360.0, 180.0)
#: χ² is compared at this many values of the other parameters.
TRIAL_COUNT = 4
#: The finite-difference step, as a fraction of the period.
_STEP = 1e-6
#: Both bounds and a neighbor of each, as fractions of the period.
_ENDS = np.array([0, _STEP, 1 - _STEP, 1])
#: Sample positions between the bounds, as fractions of the period.
_INTERIOR = (np.arange(32) + 0.382) / 32
#: The largest mismatch, relative to the variation of χ² over the period.
_TOLERANCE = 1e-8
#: The smallest slope per period that counts as evidence, relative to the same variation.
_MIN_SLOPE = 0.1


def is_chi2_periodic(
    compute_chi2: Callable[[Array], Array], points: Array, index: int, low: float, period: float
) -> bool:
    """Return whether χ² repeats in parameter `index`, whose bounds are `low` and `low + period`.

    Equal values and slopes at both bounds are necessary, and are evidence if that slope is not
    zero. Any χ² that is flat at both bounds has them too, so it must also repeat one period later.

    Args:
        compute_chi2: From points (d, n) to χ², (n,).
        points: The values of the other parameters, (d, TRIAL_COUNT).
        index: The row of the parameter.
        low: Its lower bound.
        period: The distance to its upper bound.
    """

    def scan_chi2(fractions: Array) -> Array:
        scan = points.repeat(len(fractions), axis=1)
        scan[index] = np.tile(low + period * fractions, points.shape[1])
        return compute_chi2(scan).reshape(points.shape[1], -1)

    chi2 = scan_chi2(np.append(_ENDS, _INTERIOR))
    is_valid = np.isfinite(chi2).all(axis=1)
    if not is_valid.any():
        return False
    chi2, points = chi2[is_valid], points[:, is_valid]
    variation, (first, after, before, last) = np.ptp(chi2, axis=1).max(), chi2.T[: len(_ENDS)]
    mismatch = np.abs(first - last) + np.abs((after - first) - (last - before))
    if not mismatch.max() < _TOLERANCE * variation:
        return False
    if np.abs(after - first).max() > _MIN_SLOPE * _STEP * variation:
        return True
    try:
        repeated = scan_chi2(1 + _INTERIOR)
    except Exception:  # The user's function need not be defined outside its bounds.
        return False
    return bool(np.abs(repeated - chi2[:, len(_ENDS) :]).max() < _TOLERANCE * variation)
