"""The base class of the samplers, their input and output types, and shared computations."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from ..core.arrays import Array, Mask
from ..core.errors import InputError
from ..core.problem import Problem
from ..core.settings import Settings
from ..parallel.checkpoint import Journal
from .mixture import Mixture

#: Maximum number of coordinates that a run may store, about 1 GB with its working copies.
MAX_COORDINATES = 5 * 10**7
#: Samples with a smaller fraction of the total weight are not kept.
NEGLIGIBLE_WEIGHT = 1e-12

ProgressCallback = Callable[[str], None]


#: Maps a generator and a count to approximate posterior draws in the unit cube, (n, d), and the
#: number of evaluations that they used.
ApproximateSampler = Callable[[np.random.Generator, int], tuple[Array, int]]
#: The best step for a Gaussian is 2.38 σ / √d (Gelman, Roberts & Gilks 1996).
OPTIMAL_STEP_SCALE = 2.38


def is_in_unit_cube(unit: Array) -> Mask:
    """Return whether each of the points, (n, d), lies strictly inside the unit cube."""
    return np.all(np.abs(unit - 0.5) < 0.5, axis=1)


class Target:
    """The function ln(posterior) = -χ²/2 on the unit cube, with an evaluation count.

    Args:
        problem: The χ² and its bounds.
        journal: Records the evaluations, so that an interrupted run can resume.
        progress: Receives progress messages.
        scatter: Source of approximate posterior draws.
    """

    def __init__(
        self,
        problem: Problem,
        journal: Journal | None,
        progress: ProgressCallback | None,
        scatter: ApproximateSampler | None = None,
    ) -> None:
        self.problem, self._journal, self._approximate_sampler = problem, journal, scatter
        self.report_progress: ProgressCallback = progress or (lambda text: None)
        self.dimensions = len(problem.names)
        self.n_evaluations = 0

    def __call__(self, unit: Array) -> Array:
        """Return ln(posterior), (n,), at points (n, d); -inf, unevaluated, outside the cube."""
        inside = np.flatnonzero((np.abs(unit - 0.5) <= 0.5).all(axis=1))
        log_density = np.full(len(unit), -np.inf)
        if len(inside):
            columns = self.problem.domain.from_unit(unit.T.take(inside, 1))
            chi2 = self.problem.compute_chi2
            log_density[inside] = -0.5 * (
                self._journal.replay_batch(chi2, columns) if self._journal else chi2(columns)
            )
            self.n_evaluations += len(inside)
        return log_density

    def draw_approximate_samples(self, rng: np.random.Generator, count: int) -> Array:
        """Return up to `count` approximate posterior draws, (n, d); none without `scatter`."""
        if self._approximate_sampler is None or not count:
            return np.empty((0, self.dimensions))
        self.report_progress("drawing approximate samples by refitting")
        points, cost = self._approximate_sampler(rng, count)
        self.n_evaluations += cost
        return points


class Chain(NamedTuple):
    """Weighted samples in the unit cube, after burn-in. `failed_checks` is empty if converged."""

    points: Array
    weights: Array
    log_density: Array
    ess: float
    #: How getdist must treat the samples: mcmc, nested or uncorrelated.
    kind: str
    diagnostics: dict[str, Any]
    failed_checks: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    #: ln ∫ exp(-χ²/2) over the unit cube, and its error.
    log_integral: tuple[float, float] | None = None


class Sampler(Settings, frozen=True):
    """A sampler, as its settings. Its fields are the keys of its INI section."""

    nproc: Annotated[int, msgspec.Meta(ge=0)] = 1

    def get_file_suffix(self, problem: Problem) -> str:
        """Return the text that follows the sampler's name in file names."""
        return ""

    def check_problem(self, problem: Problem) -> None:
        """Raise `InputError`, before any evaluation, if the settings do not suit `problem`."""

    def draw_chain(self, target: Target, guess: Mixture, rng: np.random.Generator) -> Chain:
        """Sample `target`. `guess` has a component at each basin that the optimizer found."""
        raise NotImplementedError


def has_many_modes(guess: Mixture) -> bool:
    """Return whether the optimizer found so many modes that it has probably missed others."""
    return len(guess.weights) >= 3


def compute_evaluation_limit(target: Target, chain_count: int) -> int:
    """Return the value of `target.n_evaluations` at which a run of automatic length stops.

    A Gaussian posterior needs about 200 evaluations per chain and parameter with emcee.

    Args:
        target: The posterior, with the evaluations made so far.
        chain_count: Number of walkers or chains. Fewer than 256 (32 for a costly likelihood) get
            the budget of that number, because the required sample size does not depend on it.
    """
    chain_count = max(chain_count, 256 if target.problem.is_cheap else 32)
    per_chain = max(10_000, 400 * target.dimensions**2)
    return target.n_evaluations + chain_count * per_chain


def check_size(key: str, points: int, problem: Problem) -> None:
    """Raise `InputError` for the setting `key` if `points` samples exceed `MAX_COORDINATES`."""
    if points * len(problem.names) > MAX_COORDINATES:
        size = f"{points:,} points × {len(problem.names)} parameters"
        raise InputError(f"{key}: {size} exceed the limit of {MAX_COORDINATES:,} coordinates")


def normalize_log_weights(log_weights: Array) -> Array:
    """Return exp(`log_weights`), scaled to sum to 1."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def compute_ess(weights: Array) -> float:
    """Return Kish's effective sample size, (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights @ weights))


def compute_weighted_moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted mean, (d,), and covariance, (d, d), of `points`, (n, d)."""
    fractions = weights / weights.sum()
    mean = fractions @ points
    centered = points - mean
    return mean, (centered.T * fractions) @ centered


def run_metropolis_steps(
    target: Callable[[Array], Array],
    rng: np.random.Generator,
    position: Array,
    density: Array,
    jumps: Array,
    temperature: float = 1.0,
) -> tuple[Array, Array, int]:
    """Run random-walk Metropolis chains with given proposal steps.

    Return the positions, (steps, chains, d), their ln(posterior), and the number of accepted
    steps.

    Args:
        target: Maps points (n, d) to ln(posterior), shape (n,).
        rng: Source of the acceptance thresholds.
        position: Initial positions, shape (chains, d).
        density: ln(posterior) at `position`, shape (chains,).
        jumps: Proposed displacements, shape (steps, chains, d).
        temperature: The chains sample posterior^(1 / temperature).
    """
    path, densities = np.empty_like(jumps), np.empty(jumps.shape[:2])
    thresholds, accepted_count = -temperature * rng.standard_exponential(densities.shape), 0
    for step, jump in enumerate(jumps):
        trial = position + jump
        trial_density = target(trial)
        accept = trial_density - density > thresholds[step]
        path[step] = position = np.where(accept[:, None], trial, position)
        densities[step] = density = np.where(accept, trial_density, density)
        accepted_count += int(np.count_nonzero(accept))
    return path, densities, accepted_count
