"""Adaptation of the optimizer's mixture to the posterior, and the initial state of chains."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import FitError
from .base import (
    Chain,
    Target,
    compute_ess,
    has_many_modes,
    is_in_unit_cube,
    normalize_log_weights,
    run_metropolis_steps,
)
from .jumps import MAX_JUMP_DIMENSIONS, JumpKernel, fit_jump_kernel
from .mixture import Mixture
from .smc import SMC
from .tails import has_heavy_tail
from .weighting import draw_with_weights, temper_log_weights

#: Efficiency (ESS per draw) at which the adaptation stops.
_TARGET_EFFICIENCY = 0.6
#: Below this efficiency, chains start from tempered particles.
_TEMPERING_EFFICIENCY = 0.5
#: Maximum number of rounds in which a component is split.
_MAX_SPLIT_COUNT = 8
#: Rounds per parameter that disperse chains from the best fit.
_DISPERSAL_ROUNDS = 10


def adapt_mixture(
    target: Target, guess: Mixture, rng: np.random.Generator, rounds: int
) -> tuple[Mixture, float]:
    """Refit `guess` to its weighted draws for up to `rounds` rounds.

    Components are split while the efficiency (ESS per draw) is low. Return the best mixture,
    and the efficiency of the draws that it was fitted to.
    """
    count = (600 if target.problem.is_cheap else 150) * (target.dimensions + 2)
    proposal, best, best_efficiency = guess, guess, 0.0
    for round_index in range(rounds):
        points, _, log_weights = draw_with_weights(
            target, proposal.with_defensive_component(0.05), rng, count
        )
        efficiency = compute_ess(normalize_log_weights(log_weights)) / count
        target.report_progress(f"adapting, round {round_index + 1}: efficiency {efficiency:.0%}")
        improving = efficiency > best_efficiency
        log_weights = temper_log_weights(log_weights, target.dimensions)
        if efficiency < _TARGET_EFFICIENCY and 0 < round_index <= _MAX_SPLIT_COUNT:
            proposal = proposal.split_component()
        for _ in range(3):
            proposal = proposal.refit_components(points, normalize_log_weights(log_weights))
        if improving:
            best, best_efficiency = proposal, efficiency
        if efficiency > _TARGET_EFFICIENCY:
            break
    return best, best_efficiency


class InitialState(NamedTuple):
    """Distinct points (n, d) that are nearly draws from the posterior, and their ln(posterior)."""

    points: Array
    log_density: Array
    #: For a curved, multimodal or heavy-tailed posterior, in which local steps mix slowly.
    jump_kernel: JumpKernel | None = None
    #: Whether `jump_kernel` was fitted to the tails, so that a restart cannot improve it.
    is_refined: bool = False


def build_initial_state(
    target: Target, guess: Mixture, rng: np.random.Generator, count: int
) -> InitialState:
    """Return `count` starting points, by resampling, tempering or dispersal from the best fit."""
    if is_usable_proposal(guess, rng):
        proposal, efficiency = adapt_mixture(target, guess, rng, rounds=4)
        points, log_density, log_weights = draw_with_weights(target, proposal, rng, 20 * count)
        is_irregular = efficiency < _TEMPERING_EFFICIENCY or has_heavy_tail(
            points, normalize_log_weights(log_weights)
        )
        if (is_irregular or has_many_modes(guess)) and target.problem.is_cheap:
            with suppress(FitError):
                return start_from_tempering(target, proposal, rng, count)
        if len(points) >= count:
            # Gumbel's trick draws in proportion to the weights, without replacement.
            keys = log_weights + rng.gumbel(size=len(points))
            chosen = rng.permutation(keys.argsort()[-count:])
            # Local steps never repopulate a mode that all chains have left.
            needs_jumps = is_irregular or len(guess.weights) > 1
            kernel = JumpKernel(proposal.with_defensive_component(0.05)) if needs_jumps else None
            return InitialState(points[chosen], log_density[chosen], kernel)
    return InitialState(*_disperse_from_best_fit(target, guess, rng, count))


def select_valid_points(
    target: Target, points: Array, count: int, location: str
) -> tuple[Array, Array]:
    """Return the first `count` valid points and their ln(posterior).

    `location` completes the message of the `FitError` that is raised if there are too few.
    """
    density = target(points)
    chosen = np.flatnonzero(np.isfinite(density))[:count]
    if len(chosen) < count:
        raise FitError(f"fewer than {count} valid starting points lie near {location}")
    return points[chosen], density[chosen]


def is_usable_proposal(guess: Mixture, rng: np.random.Generator) -> bool:
    """Return whether over 1% of the draws are in bounds, which fails near many bounds at once."""
    return bool(is_in_unit_cube(guess.draw_points(rng, 2000)).mean() > 0.01)


def start_from_tempering(
    target: Target, basins: Mixture, rng: np.random.Generator, count: int
) -> InitialState:
    """Temper particles from the prior, which populates tails that local steps rarely reach.

    Args:
        target: The posterior.
        basins: A mixture for the modes that the optimizer found; tempering can miss a narrow one.
        rng: Source of the draws.
        count: Number of starting points.
    """
    from scipy.special import ndtr

    particles = (
        SMC(particles=max(count, SMC().get_particle_count(target.problem)))
        .create_tempering(target, rng)
        .run_annealing()
    )
    _, distinct = np.unique(particles.points[0], return_index=True)
    if len(distinct) < count:
        raise FitError("the particles have hardly moved")
    points, chosen = ndtr(particles.points).T, rng.choice(distinct, count, replace=False)
    kernel = fit_jump_kernel(target, points, basins, rng)
    return InitialState(points[chosen], particles.log_like[chosen], kernel, is_refined=True)


def mixes_slowly(tau: float, dimensions: int) -> bool:
    """Return whether an autocorrelation time, in steps, far exceeds a Gaussian's 3 × dimensions."""
    return tau > 10 * (dimensions + 1)


def needs_restart(start: InitialState, chain: Chain) -> bool:
    """Return whether unconverged chains show a tail or a curvature that `start` did not detect."""
    dimensions = chain.points.shape[1]
    if start.is_refined or dimensions > MAX_JUMP_DIMENSIONS:
        return False
    is_slow = mixes_slowly(chain.diagnostics["tau"], dimensions)
    return is_slow or has_heavy_tail(chain.points, chain.weights)


def build_refined_start(
    target: Target, guess: Mixture, rng: np.random.Generator, chain: Chain, count: int
) -> InitialState:
    """Return new starting points, with jumps that are fitted to the tails.

    Args:
        target: The posterior.
        guess: A mixture for the modes that the optimizer found.
        rng: Source of the draws.
        chain: The unconverged samples. They replace tempering if that is too costly or fails.
        count: Number of starting points.
    """
    if target.problem.is_cheap:
        with suppress(FitError):
            return start_from_tempering(target, guess, rng, count)
    chosen = rng.choice(len(chain.points), count, replace=False)
    kernel = fit_jump_kernel(target, chain.points, guess, rng)
    return InitialState(chain.points[chosen], chain.log_density[chosen], kernel, is_refined=True)


def _disperse_from_best_fit(
    target: Target, guess: Mixture, rng: np.random.Generator, count: int
) -> tuple[Array, Array]:
    """Start in a small ball, and let differential-evolution steps fill the posterior."""
    size, center = target.dimensions, guess.centers[guess.weights.argmax()]
    ball = np.abs(center + 1e-3 * rng.standard_normal((20 * count, size)))
    location = "the best fit; do the constraints leave enough room?"
    position, density = select_valid_points(target, 1 - np.abs(1 - ball), count, location)
    for round_index in range(_DISPERSAL_ROUNDS * size):
        target.report_progress(
            f"spreading out, round {round_index + 1} of {_DISPERSAL_ROUNDS * size}"
        )
        first, second = position[rng.integers(count, size=(2, 10, count))]
        steps = (first - second) * 0.1 ** rng.random((10, count, 1))
        steps += 1e-4 * rng.standard_normal(steps.shape)
        path, densities, _ = run_metropolis_steps(target, rng, position, density, steps)
        position, density = path[-1], densities[-1]
    return position, density
