"""Importance weights of draws from a mixture."""

import numpy as np

from ..core.arrays import Array
from ..core.errors import FitError
from .base import Target, compute_ess, normalize_log_weights
from .mixture import Mixture


def draw_with_weights(
    target: Target, proposal: Mixture, rng: np.random.Generator, count: int
) -> tuple[Array, Array, Array]:
    """Draw `count` points, and return the valid ones with their ln(posterior) and ln(weight)."""
    points = proposal.draw_points(rng, count)
    log_density = target(points)
    valid = np.isfinite(log_density)
    if not valid.any():
        raise FitError("no valid point lies near the best fit, so there is nothing to sample")
    points, log_density = points[valid], log_density[valid]
    return points, log_density, log_density - proposal.compute_log_density(points)


def temper_log_weights(log_weights: Array, dimensions: int) -> Array:
    """Scale `log_weights` down until their ESS is large enough that a fit cannot collapse."""
    min_ess = min(10 * (dimensions + 2), len(log_weights) / 2)
    while compute_ess(normalize_log_weights(log_weights)) < min_ess:
        log_weights = log_weights * 0.7
    return log_weights
