"""Measure how close a result comes to a region where χ² is infinite for no physical reason.

Such a region is either one that a solver could not solve, or one that an automatic rule excludes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Mask
from ..core.problem import Problem
from .result import Result

#: The maximum number of a result's points from which probe steps start.
ORIGIN_COUNT = 256
#: The minimum number of points from which the shape of a result is estimated.
_MIN_SAMPLE_COUNT = 16
#: The best fit is also probed along each axis, at these fractions of the search region.
_AXIS_STEPS = np.array([1e-4, -1e-4, 1e-2, -1e-2, 0.1, -0.1, 1, -1])
#: The probe distances, in σ, along the direction in which a parameter or constraint varies most.
_SIGMA_STEPS = np.array([2.5, -2.5])
#: The number of bisections that locate a boundary along a step.
_BISECTION_COUNT = 8
#: The number of Metropolis steps that sample beyond a rule. The first half is burn-in.
_METROPOLIS_STEP_COUNT = 60

#: A function from points (d, n) to χ², (n,), and to whether each point lies in the region.
Classifier = Callable[[Array], tuple[Array, Mask]]


class Probes(NamedTuple):
    """Short steps from the points of a result.

    Attributes:
        origins: The start of each step, (d, n).
        targets: The end of each step, (d, n).
        best_fit_step_count: The number of leading steps that start at the best fit.
    """

    origins: Array
    targets: Array
    best_fit_step_count: int


class BoundaryContact(NamedTuple):
    """The proximity of a result to the boundary of a region.

    Attributes:
        delta_chi2: The lowest χ² found on the region's boundary, minus that of the best fit.
        fraction: The fraction of short steps from the result's points that reach that boundary,
            each weighted by the likelihood there relative to its origin.
        point: The point of the boundary with the lowest χ², (d,).
    """

    delta_chi2: float
    fraction: float
    point: Array


def build_probes(
    problem: Problem, result: Result, points: Array, rng: np.random.Generator
) -> Probes:
    """Return steps from `points` (d, n), of which the first is the best fit, within the bounds."""
    best_point, dimension_count = points[:, :1], len(problem.names)
    steps = [_scale_directions(np.diag(problem.domain.width), _AXIS_STEPS)]
    if result.covariance is not None and result.covariance.shape == (
        dimension_count,
        dimension_count,
    ):
        covariance = np.nan_to_num(result.covariance)
        normals = np.vstack(
            (np.eye(dimension_count), *(item.slopes for item in problem.constraints))
        ).T
        directions = covariance @ normals
        directions /= np.sqrt((normals * directions).sum(axis=0))
        steps.append(
            _scale_directions(directions[:, np.isfinite(directions).all(axis=0)], _SIGMA_STEPS)
        )
    best_fit_step_count = sum(item.shape[1] for item in steps)
    origins = best_point.repeat(best_fit_step_count, axis=1)
    if points.shape[1] >= max(_MIN_SAMPLE_COUNT, 2 * dimension_count + 2):
        origins = np.hstack((origins, points))
        steps.append(_draw_differences(points, rng) / 2)
    limits = problem.bounds if result.is_posterior else problem.domain.reach
    low, high = _exempt_periodic(problem, limits)
    return Probes(origins, np.clip(origins + np.hstack(steps), low, high), best_fit_step_count)


def measure_contact(
    probes: Probes, is_inside: Mask, classify_points: Classifier
) -> BoundaryContact | None:
    """Bisect the steps whose targets lie in a region, `is_inside` (n,), to find its boundary.

    Returns:
        None if no step reaches the region before it meets another infinite χ².
    """
    (indices,) = is_inside.nonzero()
    if not len(indices):
        return None
    valid_points, invalid_points = probes.origins[:, indices], probes.targets[:, indices]
    chi2, _ = classify_points(np.hstack((probes.origins[:, :1], valid_points)))
    best_chi2, origin_chi2, boundary_chi2 = chi2[0], chi2[1:], chi2[1:]
    is_reached = np.isfinite(origin_chi2)
    for _ in range(_BISECTION_COUNT):
        middle = (valid_points + invalid_points) / 2
        chi2, is_in_region = classify_points(middle)
        is_valid = np.isfinite(chi2)
        valid_points, invalid_points = (
            np.where(is_valid, middle, valid_points),
            np.where(is_valid, invalid_points, middle),
        )
        boundary_chi2 = np.where(is_valid, chi2, boundary_chi2)
        is_reached = np.where(is_valid, is_reached, is_in_region)
    is_reached &= np.isfinite(origin_chi2)
    if not is_reached.any():
        return None
    weights = np.exp(np.minimum(origin_chi2 - boundary_chi2, 0) / 2)
    sample_count = probes.origins.shape[1] - probes.best_fit_step_count
    weight = weights[is_reached & (indices >= probes.best_fit_step_count)].sum()
    nearest_index = np.where(is_reached, boundary_chi2, np.inf).argmin()
    delta_chi2 = max(float(boundary_chi2[nearest_index] - best_chi2), 0.0)
    return BoundaryContact(
        delta_chi2, float(weight / max(sample_count, 1)), invalid_points[:, nearest_index]
    )


def estimate_excluded_fraction(
    problem: Problem, is_allowed: Callable[[Array], Mask], samples: Array, rng: np.random.Generator
) -> float:
    """Return the fraction of the posterior of `problem` that a rule excludes.

    Differential-evolution Metropolis chains (ter Braak 2006) start from the posterior within the
    rule. They may not spread fully beyond it, so the estimate is a lower limit.

    Args:
        problem: The problem without the rule.
        is_allowed: A function from points (d, n) to whether the rule allows each.
        samples: Equally weighted samples of the posterior within the rule, (d, n).
        rng: The source of the proposals.
    """
    low, high = _exempt_periodic(problem, problem.bounds)
    is_log_uniform = np.array([p.is_log_uniform for p in problem.parameters])

    def compute_log_posterior(points: Array) -> Array:
        values = np.full(points.shape[1], -np.inf)
        is_bounded = ((points >= low) & (points <= high)).all(axis=0)
        bounded = points[:, is_bounded]
        log_prior = -np.log(bounded[is_log_uniform]).sum(axis=0)
        values[is_bounded] = log_prior - problem.compute_chi2(bounded) / 2
        return values

    sample_count, fractions = samples.shape[1], []
    log_posterior = compute_log_posterior(samples)
    for _ in range(_METROPOLIS_STEP_COUNT):
        scales = 10 ** rng.uniform(-0.7, 0.4, sample_count) / np.sqrt(len(samples))
        proposals = samples + scales * _draw_differences(samples, rng)
        proposed_log_posterior = compute_log_posterior(proposals)
        is_accepted = np.log(rng.random(sample_count)) < proposed_log_posterior - log_posterior
        samples = np.where(is_accepted, proposals, samples)
        log_posterior = np.where(is_accepted, proposed_log_posterior, log_posterior)
        fractions.append(1 - is_allowed(samples).mean())
    return float(np.mean(fractions[_METROPOLIS_STEP_COUNT // 2 :]))


def _scale_directions(directions: Array, factors: Array) -> Array:
    """Return every column of `directions`, (d, k), times each of `factors`."""
    return (directions[..., None] * factors).reshape(len(directions), -1)


def _draw_differences(points: Array, rng: np.random.Generator) -> Array:
    """Return the differences of random pairs of `points`, (d, n)."""
    return rng.permutation(points, axis=1) - rng.permutation(points, axis=1)


def _exempt_periodic(problem: Problem, limits: Array) -> Array:
    """Return `limits` (d, 2) as lower and upper columns, infinite for periodic parameters."""
    limits = limits.copy()
    limits[problem.domain.periodic] = -np.inf, np.inf
    return limits.T[..., None]
