"""The significance of the difference between two posteriors (Raveri & Doux 2021).

Each posterior is fitted by a mixture of Gaussians. Their difference is then also a mixture, whose
density can be evaluated far beyond the outermost sample.
"""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...samplers.base import compute_ess, compute_weighted_moments
from ...samplers.mixture import GAUSSIAN_DOF, Mixture

#: Maximum number of Gaussians in a mixture.
_MAX_COMPONENT_COUNT = 12
#: Number of expectation-maximization steps after each split of a component.
_EM_STEP_COUNT = 15
#: Number of importance samples for the p-value.
_DRAW_COUNT = 100_000
#: An additional component must raise the held-out ln L by this many of its standard errors.
_MIN_GAIN_SIGNIFICANCE = 2.0


def fit_gaussian_mixture(
    points: Array, weights: Array, ess: float, rng: np.random.Generator
) -> Mixture:
    """Fit a Gaussian mixture, adding components while they improve the held-out likelihood.

    Args:
        points: The samples, (n, k).
        weights: Their weights, (n,).
        ess: Their effective sample size.
        rng: Selects the validation samples.
    """
    mean, covariance = compute_weighted_moments(points, weights)
    best = mixture = Mixture(np.ones(1), mean[None], covariance[None], GAUSSIAN_DOF)
    # Split in blocks, so that correlated steps of a chain fall into the same set.
    is_validation = (rng.random(len(points) // 100 + 1) < 0.3).repeat(100)[: len(points)]
    if is_validation.all() or not is_validation.any():
        return best
    validation_points, validation_weights = (
        points[is_validation],
        weights[is_validation] / weights[is_validation].sum(),
    )
    training_points, training_weights = (
        np.asfortranarray(points[~is_validation]),
        weights[~is_validation],
    )
    training_weights /= training_weights.sum()
    validation_ess = min(compute_ess(validation_weights), 0.3 * ess)
    while len(mixture.weights) < min(_MAX_COMPONENT_COUNT, len(best.weights) + 2):
        mixture = mixture.split_component()
        for _ in range(_EM_STEP_COUNT):
            mixture = mixture.refit_components(training_points, training_weights)
        gain, variance = compute_weighted_moments(
            (
                mixture.compute_log_density(validation_points)
                - best.compute_log_density(validation_points)
            )[:, None],
            validation_weights,
        )
        if gain[0] > _MIN_GAIN_SIGNIFICANCE * np.sqrt(variance[0, 0] / validation_ess):
            best = mixture
    return best


def compute_shift_chi2(
    means: Sequence[Array], covariances: Sequence[Array], rescaling: Array
) -> Array:
    """Return the χ² of the difference of two means (..., k), with covariances (..., k, k).

    `rescaling` is as in `compute_shift_p_value`.
    """
    difference = means[0] - means[1]
    covariance = rescaling @ (covariances[0] + covariances[1]) @ rescaling.T
    return np.vecdot(difference, np.linalg.solve(covariance, difference[..., None])[..., 0])


def compute_shift_p_value(
    first: Mixture, second: Mixture, rng: np.random.Generator, rescaling: Array | None = None
) -> float:
    """Return the probability mass of the difference whose density is lower than that at zero.

    Args:
        first: One posterior, in k quantities.
        second: The other posterior.
        rng: Draws the points of the integral.
        rescaling: For correlated posteriors, the matrix (k, k) that is applied to the scatter of
            the difference about its mean.
    """
    dimension_count = first.centers.shape[1]
    difference = Mixture(
        np.outer(first.weights, second.weights).ravel(),
        (first.centers[:, None] - second.centers).reshape(-1, dimension_count),
        (first.scales[:, None] + second.scales).reshape(-1, dimension_count, dimension_count),
        GAUSSIAN_DOF,
    )
    if rescaling is not None:
        mean = difference.weights @ difference.centers
        difference = difference._replace(
            centers=mean + (difference.centers - mean) @ rescaling.T,
            scales=rescaling @ difference.scales @ rescaling.T,
        )
    # The proposal includes a widened copy of each component, so that it samples the tail at zero.
    centers, scales = difference.centers, difference.scales
    distances = np.vecdot(centers, np.linalg.solve(scales, centers[..., None])[..., 0])
    widened_scales = scales * np.maximum(distances.min() / dimension_count, 1)
    proposal = Mixture(
        np.tile(difference.weights, 2) / 2,
        np.vstack((centers, centers)),
        np.concatenate((scales, widened_scales)),
        GAUSSIAN_DOF,
    )
    log_density_at_zero, total = (
        difference.compute_log_density(np.zeros((1, dimension_count)))[0],
        0.0,
    )
    for draws in np.array_split(proposal.draw_points(rng, _DRAW_COUNT), 10):
        log_density = difference.compute_log_density(draws)
        total += np.exp(log_density - proposal.compute_log_density(draws))[
            log_density < log_density_at_zero
        ].sum()
    return min(float(total) / _DRAW_COUNT, 1.0)
