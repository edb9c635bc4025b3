"""`importance`: draws from a Student-t mixture that was adapted to the posterior."""

from contextlib import suppress
from typing import Annotated

import msgspec
import numpy as np

from ..core.arrays import Array
from ..core.errors import FitError
from ..core.problem import Problem
from .adaptation import adapt_mixture, is_usable_proposal, start_from_tempering
from .base import (
    MAX_COORDINATES,
    NEGLIGIBLE_WEIGHT,
    Chain,
    Sampler,
    Target,
    check_size,
    compute_ess,
    has_many_modes,
    normalize_log_weights,
    run_metropolis_steps,
)
from .diagnostics import estimate_pareto_k
from .jumps import refine_tails
from .mixture import Mixture
from .smc import SMC
from .tails import SIGMA_TOLERANCE, SigmaError, compute_squared_z_scores, has_heavy_tail
from .weighting import draw_with_weights, temper_log_weights

#: Pareto k from which the weights are unreliable.
_MAX_PARETO_K = 0.7
#: Minimum effective sample size, unless a tenth of the draws is smaller.
_MIN_ESS = 1000
#: Maximum fraction of the probe chains' points whose weight exceeds that of every draw.
_MAX_UNCOVERED_PROBES = 0.002
#: For a heavy tail, the default number of draws may grow by this factor.
_MAX_DRAW_FACTOR = 8
#: Maximum number of adaptation rounds.
_ADAPTATION_ROUNDS = 12
#: Maximum number of attempts to draw samples with reliable weights.
_MAX_ATTEMPTS = 6
#: A mixture with more components than this is validated with refits.
_MAX_UNVALIDATED_COMPONENTS = 3
#: Number of refits in that validation.
_VALIDATION_POINT_COUNT = 100
#: Maximum fraction of those refits whose weight exceeds that of every draw.
_MAX_UNCOVERED_FRACTION = 0.015
#: Refits per parameter to which a replacement mixture is fitted.
_REFITS_PER_DIMENSION = 200
#: Maximum number of components of that mixture.
_MAX_COMPONENTS = 24
#: Number of parameters from which a mixture either adapts in a few rounds or never does.
_HIGH_DIMENSION = 10
#: Number of adaptation rounds in that case.
_HIGH_DIMENSION_ROUNDS = 4
#: Efficiency (ESS per draw) that those rounds must reach; otherwise smc is used.
_MIN_EFFICIENCY = 0.3


class Importance(Sampler, frozen=True):
    """Importance sampling, with ln Z."""

    #: Final draws. Unset: 50,000, or 10,000 for a costly likelihood.
    nsamp: Annotated[int, msgspec.Meta(ge=100, le=10**9)] | None = None
    #: Where the result cannot be trusted, run smc instead.
    hand_over: bool = True

    def check_problem(self, problem: Problem) -> None:
        check_size("nsamp", self.nsamp or 1, problem)

    def draw_chain(self, target: Target, guess: Mixture, rng: np.random.Generator) -> Chain:
        count = self.nsamp or (50_000 if target.problem.is_cheap else 10_000)

        def sample_with_smc() -> Chain:
            chain = SMC().draw_chain(target, guess, rng)
            return chain._replace(diagnostics=chain.diagnostics | {"sampled_by": "smc"})

        if not is_usable_proposal(guess, rng):
            if not self.hand_over:
                raise FitError("importance sampling cannot start against so many bounds; use smc")
            return sample_with_smc()
        is_large = self.hand_over and target.dimensions >= _HIGH_DIMENSION
        mixture, efficiency = adapt_mixture(
            target, guess, rng, _HIGH_DIMENSION_ROUNDS if is_large else _ADAPTATION_ROUNDS
        )
        if is_large and efficiency < _MIN_EFFICIENCY:
            return sample_with_smc()
        refit_rng = rng.spawn(1)[0]
        # A mixture that grows from the best fit can miss the end of a long, curved degeneracy,
        # and so can the probe chains. Refits reach it.
        is_curved = len(mixture.weights) > _MAX_UNVALIDATED_COMPONENTS
        validation_points = target.draw_approximate_samples(
            refit_rng, _VALIDATION_POINT_COUNT if is_curved else 0
        )
        chain = _draw_weighted_samples(target, mixture, rng, count, validation_points)
        if chain.failed_checks and not is_large:
            points = target.draw_approximate_samples(
                refit_rng, _REFITS_PER_DIMENSION * target.dimensions
            )
            if components := min(len(points) // (5 * target.dimensions), _MAX_COMPONENTS):
                mixture = adapt_mixture(
                    target, Mixture.from_points(points, components), rng, _ADAPTATION_ROUNDS
                )[0]
                chain = _draw_weighted_samples(target, mixture, rng, count, points[:0])
        may_miss_modes = has_many_modes(guess) and target.problem.is_cheap
        if not chain.failed_checks and (may_miss_modes or _needs_tail_refinement(target, chain)):
            chain = self._sample_with_refined_tails(target, mixture, rng, count, may_miss_modes)
        return sample_with_smc() if chain.failed_checks and self.hand_over else chain

    def _sample_with_refined_tails(
        self,
        target: Target,
        mixture: Mixture,
        rng: np.random.Generator,
        count: int,
        may_miss_modes: bool,
    ) -> Chain:
        """Sample again, from a proposal that is fitted to the tails.

        Args:
            target: The posterior.
            mixture: A proposal that covers the bulk of the posterior.
            rng: Source of the draws.
            count: Number of draws. Unless `nsamp` is set, it doubles until each σ has converged.
            may_miss_modes: Whether to look for further modes first, by tempering.
        """
        kernel = None
        if may_miss_modes:
            with suppress(FitError):
                kernel = start_from_tempering(target, mixture, rng, 1).jump_kernel
        mixture = kernel.proposal if kernel else refine_tails(target, mixture, rng)[0]
        max_count = self.nsamp or min(
            _MAX_DRAW_FACTOR * count, MAX_COORDINATES // target.dimensions
        )
        while True:
            chain = _draw_weighted_samples(
                target, mixture, rng, count, np.empty((0, target.dimensions))
            )
            failed_checks = chain.failed_checks or _estimate_sigma_error(
                target, chain
            ).format_failed_checks("raise nsamp")
            if chain.failed_checks or not failed_checks or 2 * count > max_count:
                return chain._replace(failed_checks=failed_checks)
            mixture, count = refine_tails(target, mixture, rng)[0], 2 * count


def _estimate_sigma_error(target: Target, chain: Chain) -> SigmaError:
    return SigmaError.from_chains(
        target.problem.names, chain.points[None], chain.ess, chain.weights
    )


def _needs_tail_refinement(target: Target, chain: Chain) -> bool:
    """Return whether a tail that contributes much of a variance may extend beyond the draws."""
    return (
        has_heavy_tail(chain.points, chain.weights)
        or chain.diagnostics["uncovered_variance"] > 2 * SIGMA_TOLERANCE
        or not _estimate_sigma_error(target, chain).is_converged
    )


def _draw_weighted_samples(
    target: Target, mixture: Mixture, rng: np.random.Generator, count: int, validation_points: Array
) -> Chain:
    """Draw and refine until the weights are reliable, or else report a failed check.

    The draws must also cover `validation_points`, (n, d), which are approximate posterior
    samples.
    """
    validation_density = target(validation_points)
    for _ in range(_MAX_ATTEMPTS):
        target.report_progress(f"drawing {count} points")
        proposal = mixture.with_defensive_component(0.05)
        points, log_density, log_weights = draw_with_weights(target, proposal, rng, count)
        weights = normalize_log_weights(log_weights)
        ess, shape = compute_ess(weights), estimate_pareto_k(weights)
        probes, probe_density = _run_probe_chains(target, rng, points, log_density, weights)
        uncovered = probes[probe_density - proposal.compute_log_density(probes) > log_weights.max()]
        uncovered_fraction = len(uncovered) / len(probes)
        covered = uncovered_fraction <= max(_MAX_UNCOVERED_PROBES, 10 / count)
        is_reliable = covered and shape < _MAX_PARETO_K and ess >= min(_MIN_ESS, count / 10)
        is_uncovered = (
            validation_density - proposal.compute_log_density(validation_points) > log_weights.max()
        )
        if is_uncovered.sum() > _MAX_UNCOVERED_FRACTION * len(validation_points):
            is_reliable, uncovered_fraction = False, float(is_uncovered.mean())
            break
        if is_reliable:
            break
        # The final draws reveal tails that the smaller adaptation rounds missed. If the ESS
        # allows it, raising the weights to a power emphasizes undersampled regions.
        powered = log_weights * (1.5 if ess > _MIN_ESS else 1)
        stretched = normalize_log_weights(temper_log_weights(powered, target.dimensions))
        mixture = mixture.split_component().split_component()
        for _ in range(3):
            mixture = mixture.refit_components(points, stretched)
        if not covered:
            mixture = mixture.with_covering_component(uncovered, 0.1)

    failure = (
        f"importance sampling cannot be trusted here (Pareto k = {shape:.2f}, "
        f"effective size {ess:.0f}, {uncovered_fraction:.1%} of the posterior not covered)"
    )
    top, kept = log_weights.max(), weights > NEGLIGIBLE_WEIGHT
    log_integral = top + np.log(np.exp(log_weights - top).sum() / count)
    uncovered_variance = compute_squared_z_scores(uncovered, points, weights).sum(axis=0)
    chain = Chain(
        points[kept],
        weights[kept] * len(weights),
        log_density[kept],
        ess,
        "uncorrelated",
        {"pareto_k": shape, "uncovered": uncovered_fraction, "components": len(proposal.weights)},
        failed_checks=() if is_reliable else (failure,),
        log_integral=(float(log_integral), float(np.sqrt(max(1 / ess - 1 / count, 0)))),
    )
    chain.diagnostics["uncovered_variance"] = float(uncovered_variance.max() / len(probes))
    chain.diagnostics["sigma_error"] = _estimate_sigma_error(target, chain).relative_error
    return chain


def _run_probe_chains(
    target: Target, rng: np.random.Generator, points: Array, log_density: Array, weights: Array
) -> tuple[Array, Array]:
    """Run short Metropolis chains, and return the points and ln(posterior) of their second halves.

    Weights cannot reveal a region that is never drawn, but a chain can enter it. The steps are
    differences between samples, scaled by 0.1 to 1 so that some follow a curved degeneracy.
    """
    walkers, steps = (512, 80) if target.problem.is_cheap else (64, 60)
    chosen = rng.choice(len(points), walkers, p=weights)
    position, density = points[chosen], log_density[chosen]
    first, second = position[rng.integers(walkers, size=(2, steps, walkers))]
    moves = (first - second) * 0.1 ** rng.random((steps, walkers, 1))
    path, densities, _ = run_metropolis_steps(target, rng, position, density, moves)
    return path[steps // 2 :].reshape(-1, target.dimensions), densities[steps // 2 :].ravel()
