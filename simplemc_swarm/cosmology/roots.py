"""Roots of many scalar equations at once, with one call of the function for each iteration."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, Mask

#: The iteration limit of the secant method.
_MAX_SECANT_STEPS = 20
#: After a relative step of this size, the secant method is exact to rounding.
_FINAL_STEP = 1e-9
#: A root is confirmed with a slope over this relative distance.
_SLOPE_STEP = 1e-6
#: This many halvings reduce an interval to the precision of a float.
_BISECTION_COUNT = 50


def solve_by_secant(function: Callable[[Array], Array], guess: Array) -> tuple[Array, Array]:
    """Return a root for each element of `guess`, NaN if none was found, and the slope there."""
    previous, previous_value, root = guess, function(guess), guess * (1 + 1e-3)
    for _ in range(_MAX_SECANT_STEPS):
        value = function(root)
        is_active = np.abs(root - previous) > _FINAL_STEP * np.abs(root)
        step = np.where(is_active, value * (root - previous) / (value - previous_value), 0)
        previous, previous_value, root = root, value, root - step
        if not (np.abs(step) > _FINAL_STEP * np.abs(root)).any():
            break
    # After a jump to a huge residual, the secant's steps are tiny far from any root.
    distance = _SLOPE_STEP * np.abs(previous) + 1e-12
    slope = (function(previous + distance) - previous_value) / distance
    is_root = np.abs(previous_value) <= 0.01 * np.abs(slope) * distance
    return np.where(is_root, root, np.nan), slope


def find_nearest_root(
    function: Callable[[Array], Array], grid: Array, slope_signs: Array | None = None
) -> Array:
    """Return the root nearest to the middle of each column of `grid`; NaN if there is none.

    Args:
        function: From values (m, n) to residuals (m, n), for any m.
        grid: Increasing values between which a change of sign is sought, (m, n).
        slope_signs: The sign that the slope must have at the root, (n,). None accepts either.
    """
    if not grid.size:
        return np.empty(0)
    values = np.broadcast_to(function(grid), grid.shape)
    signs = np.sign(values[1:] - values[:-1])
    is_bracket = np.sign(values[1:]) * np.sign(values[:-1]) <= 0
    is_bracket &= signs != 0 if slope_signs is None else signs == slope_signs
    distances = np.abs(np.arange(len(is_bracket)) + 1 - len(grid) / 2)[:, None]
    index = np.where(is_bracket, distances, np.inf).argmin(axis=0)
    if not is_bracket.any():
        return np.full(grid.shape[1], np.nan)
    columns = np.arange(grid.shape[1])
    sign, low, high = signs[index, columns], grid[index, columns], grid[index + 1, columns]
    root = solve_by_bisection(lambda middle: function(middle[None])[0] * sign < 0, low, high)
    # At a pole the sign changes too, but the residual grows.
    is_root = np.abs(function(root[None])[0]) <= np.abs(
        values[index + 1, columns] - values[index, columns]
    )
    return np.where(is_bracket[index, columns] & is_root, root, np.nan)


def solve_by_bisection(is_below_root: Callable[[Array], Mask], low: Array, high: Array) -> Array:
    """Return where `is_below_root` changes from true to false between `low` and `high`, (n,)."""
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        is_below = is_below_root(middle)
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return (low + high) / 2
