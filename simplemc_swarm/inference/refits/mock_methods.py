"""The methods that estimate parameters on a batch of mocks.

Each takes the problem, the mocks as residual `offsets` (m, mocks), the `best` fit to each mock, and
a random generator.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Indices
from ...core.problem import Problem
from ...samplers.base import OPTIMAL_STEP_SCALE, run_metropolis_steps
from ...samplers.diagnostics import compute_gelman_rubin
from ..fisher import estimate_errors, estimate_initial_covariance
from ..sample import sample
from .problem_batch import ProblemBatch
from .refit import RefitBatch, Refitter, concatenate_refits

#: Number of Metropolis chains per mock.
_CHAIN_COUNT = 16
#: Number of steps of each chain after tuning, per free parameter.
_STEPS_PER_DIMENSION = 200
#: Maximum number of samples that are kept per mock, except by the bootstrap.
_SAMPLE_COUNT = 2000
#: The chains of a mock have converged if their Gelman-Rubin statistic R - 1 is below this.
_MAX_GELMAN_RUBIN = 0.1


class MockEstimates(NamedTuple):
    """The output of one method on a batch of mocks.

    Attributes:
        samples: Shape (mocks, n, d). A sample that could not be computed is NaN.
        failed: The number of failed refits or runs for each mock, (mocks,).
        evaluations: The total number of χ² evaluations.
    """

    samples: Array
    failed: Indices
    evaluations: int


def estimate_with_bootstrap(
    refitter: Refitter,
    refit_count: int,
    problem: Problem,
    offsets: Array,
    best: RefitBatch,
    rng: np.random.Generator,
) -> MockEstimates:
    """Refit `refit_count` perturbed copies of each mock, starting from its best fit."""
    mock_indices, chunk_size = (
        np.arange(offsets.shape[1]).repeat(refit_count),
        2 * refitter.choose_chunk_size(problem),
    )
    parts = []
    for chunk_indices in np.array_split(mock_indices, -(-len(mock_indices) // chunk_size)):
        batch = ProblemBatch(
            problem, offsets[:, chunk_indices] + problem.draw_noise(rng, len(chunk_indices))
        )
        parts.append(refitter.fit_batch(batch, best.points[:, chunk_indices, None], rng))
    refits = concatenate_refits(*parts)
    samples = np.where(np.isfinite(refits.chi2), refits.points, np.nan).T
    failed = (~refits.converged).reshape(-1, refit_count).sum(axis=1)
    return MockEstimates(
        samples.reshape(len(failed), refit_count, -1), failed, int(refits.evaluations.sum())
    )


def estimate_with_mcmc(
    problem: Problem, offsets: Array, best: RefitBatch, rng: np.random.Generator
) -> MockEstimates:
    """Run Metropolis chains on all mocks at once, from their best fits.

    Two short rounds tune the proposal covariance, and the third gives the samples.
    """
    batch, domain = ProblemBatch(problem, offsets), problem.domain
    mock_count, dimension_count = batch.task_count, len(problem.names)
    # The prior is uniform within the bounds, or over the search region for a periodic parameter.
    lower_bounds, upper_bounds = domain.to_unit(problem.bounds).T
    lower_bounds[domain.periodic], upper_bounds[domain.periodic] = 0, 1
    tasks, evaluation_count = np.arange(mock_count).repeat(_CHAIN_COUNT), 0

    def compute_log_density(unit_points: Array) -> Array:
        nonlocal evaluation_count
        is_inside = ((unit_points >= lower_bounds) & (unit_points <= upper_bounds)).all(axis=1)
        values = np.full(len(unit_points), -np.inf)
        values[is_inside] = (
            -batch.compute_chi2(domain.from_unit(unit_points[is_inside].T), tasks[is_inside]) / 2
        )
        evaluation_count += is_inside.sum()
        return values

    position = np.clip(domain.to_unit(best.points).T, lower_bounds, upper_bounds)[tasks]
    density = compute_log_density(position)
    covariance = estimate_initial_covariance(
        problem.with_row_offsets(offsets[:, [0]]), best.points[:, 0]
    )[0][None]
    for step_count in dimension_count * np.array([0.15, 0.15, 1]) * _STEPS_PER_DIMENSION:
        factor = (
            OPTIMAL_STEP_SCALE
            / dimension_count**0.5
            * np.linalg.cholesky(covariance + 1e-16 * np.eye(dimension_count))
        )
        jumps = rng.standard_normal(
            (int(step_count), mock_count, _CHAIN_COUNT, dimension_count)
        ) @ factor.swapaxes(1, 2)
        path, densities, _ = run_metropolis_steps(
            compute_log_density,
            rng,
            position,
            density,
            jumps.reshape(len(jumps), -1, dimension_count),
        )
        position, density, path = path[-1], densities[-1], path.reshape(jumps.shape)
        centered = path - path.mean(axis=(0, 2), keepdims=True)
        covariance = np.einsum("smci,smcj->mij", centered, centered) / (len(path) * _CHAIN_COUNT)
    failed = np.array(
        [not compute_gelman_rubin(path[:, mock]) < _MAX_GELMAN_RUBIN for mock in range(mock_count)]
    )
    thinned = (
        path[:: -(-len(path) * _CHAIN_COUNT // _SAMPLE_COUNT)]
        .swapaxes(0, 1)
        .reshape(mock_count, -1, dimension_count)
    )
    samples = domain.box[:, 0] + thinned * domain.width
    return MockEstimates(samples, failed.astype(np.intp), int(evaluation_count))


def estimate_with_fisher(
    problem: Problem, offsets: Array, best: RefitBatch, rng: np.random.Generator
) -> MockEstimates:
    """Draw samples whose mean is exactly the best fit, with the inverse Hessian as covariance."""
    normal = rng.standard_normal((_SAMPLE_COUNT // 2, len(problem.names)))
    normal = np.linalg.qr(np.vstack((normal, -normal)))[0] * _SAMPLE_COUNT**0.5
    samples, evaluation_count = np.full((len(best.chi2), *normal.shape), np.nan), 0
    for mock, (point, chi2) in enumerate(zip(best.points.T, best.chi2, strict=True)):
        errors = estimate_errors(problem.with_row_offsets(offsets[:, [mock]]), point, chi2)
        evaluation_count += errors.n_evaluations
        if not errors.status:
            samples[mock] = point + normal @ np.linalg.cholesky(errors.covariance).T
    return MockEstimates(samples, np.isnan(samples[:, 0, 0]).astype(np.intp), evaluation_count)


def estimate_with_sampler(
    name: str, problem: Problem, offsets: Array, best: RefitBatch, rng: np.random.Generator
) -> MockEstimates:
    """Run the sampler `name` on each mock in turn."""
    runs = [
        sample(problem.with_row_offsets(offsets[:, [mock]]), name, seed=int(rng.integers(2**31)))
        for mock in range(offsets.shape[1])
    ]
    samples = [run.draw_samples(_SAMPLE_COUNT, rng) for run in runs]
    failed = np.array([not run.converged for run in runs], dtype=np.intp)
    return MockEstimates(np.array(samples), failed, sum(run.n_evaluations for run in runs))
