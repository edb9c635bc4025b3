"""`mcmc`: many Metropolis-Hastings chains in one batch, with the Gelman-Rubin stop."""

from typing import Annotated

import msgspec
import numpy as np

from ..core.arrays import Array
from ..core.problem import Problem
from ..core.settings import Count, Positive
from . import diagnostics
from .adaptation import (
    InitialState,
    build_initial_state,
    build_refined_start,
    mixes_slowly,
    needs_restart,
    select_valid_points,
)
from .base import (
    OPTIMAL_STEP_SCALE,
    Chain,
    Sampler,
    Target,
    check_size,
    compute_ess,
    compute_evaluation_limit,
    normalize_log_weights,
    run_metropolis_steps,
)
from .chain_buffer import ChainBuffer
from .mixture import Mixture
from .tails import SigmaError

#: Standard deviation of the starting points without `warm_start`, in the unit cube.
_COLD_START_SIGMA = 0.02
#: Maximum number of steps of each chain, after `skip`.
_MAX_STEPS = 100_000
#: Number of steps whose proposals are drawn at once.
_BLOCK_SIZE = 200
#: Local steps between two jumps, if the posterior needs jumps.
_JUMP_INTERVAL = 4


class Metropolis(Sampler, frozen=True):
    """Adaptive Metropolis chains."""

    chains: Annotated[int, msgspec.Meta(ge=2, le=10**9)] | None = None
    #: A cap on the accepted steps of each chain, after `skip`.
    nsamp: Count | None = None
    #: Minimum burn-in of each chain, in steps. The first 10% are always removed, or 30% after a
    #: cold start.
    skip: Annotated[int, msgspec.Meta(ge=0)] = 0
    temp: Annotated[float, msgspec.Meta(ge=1)] = 1.0
    GRstop: Positive = 0.01
    checkGR: Annotated[int, msgspec.Meta(ge=10, le=10**9)] = 200
    #: Start from the optimizer's basins and covariance, and not from the parameters' starts.
    warm_start: bool = True

    def get_chain_count(self, problem: Problem) -> int:
        return self.chains or (64 if problem.is_cheap else 8)

    def check_problem(self, problem: Problem) -> None:
        steps = self.checkGR + self.skip
        check_size("chains × checkGR", self.get_chain_count(problem) * steps, problem)

    def draw_chain(self, target: Target, guess: Mixture, rng: np.random.Generator) -> Chain:
        count, size = self.get_chain_count(target.problem), target.dimensions
        if not self.warm_start:
            center = target.problem.domain.to_unit(target.problem.start[:, None])[:, 0]
            ball = center + _COLD_START_SIGMA * rng.standard_normal((20 * count, size))
            location = "the parameters' starts; set warm_start = True"
            start = InitialState(*select_valid_points(target, ball, count, location))
            return self._run_chains(target, start, _COLD_START_SIGMA**2 * np.eye(size), rng)
        start = build_initial_state(target, guess, rng, count)
        covariance = guess.scales[guess.weights.argmax()] * self.temp
        chain = self._run_chains(target, start, covariance, rng)
        if chain.failed_checks and self._can_restart and needs_restart(start, chain):
            start = build_refined_start(target, guess, rng, chain, count)
            chain = self._run_chains(target, start, covariance, rng)
        return chain

    @property
    def _can_restart(self) -> bool:
        return self.warm_start and not self.nsamp

    def _run_chains(
        self, target: Target, start: InitialState, covariance: Array, rng: np.random.Generator
    ) -> Chain:
        """Run until the chains converge, use up their budget, or need a restart.

        Args:
            target: The posterior.
            start: The starting points, and the jumps if any.
            covariance: The initial estimate of the posterior's, in the unit cube, shape (d, d).
            rng: Source of the steps.
        """
        position, density, jump_kernel, _ = start
        count, size = position.shape
        limit, trace = _MAX_STEPS + self.skip, ChainBuffer()
        max_accepted = count * (self.nsamp + self.skip) if self.nsamp else 0
        accepted, scale = 0, OPTIMAL_STEP_SCALE / np.sqrt(size)
        evaluation_limit = compute_evaluation_limit(target, count) + count * self.skip
        block_size = _JUMP_INTERVAL if jump_kernel else _BLOCK_SIZE
        while True:
            # The interval between checks grows with the chains, which bounds their relative
            # cost.
            steps = min(max(self.checkGR, trace.steps // 8), limit - trace.steps)
            if self.nsamp:
                steps = min(steps, max(2, 3 * (max_accepted - accepted) // count))
            factor, moves = scale * np.linalg.cholesky(covariance).T, 0
            for block in np.diff([*range(0, steps, block_size), steps]):
                jumps = rng.standard_normal((block, count, size)) @ factor
                path, path_density, moved = run_metropolis_steps(
                    target, rng, position, density, jumps, self.temp
                )
                for position, density in zip(path, path_density, strict=True):
                    trace.add_step(position, density)
                moves += moved
                if jump_kernel:
                    position, density = jump_kernel.advance_chains(
                        target, rng, position, density, self.temp
                    )
            accepted, (points, densities) = accepted + moves, trace.to_arrays()
            is_over_budget = trace.steps >= limit or accepted >= (max_accepted or np.inf)
            is_over_budget |= not self.nsamp and target.n_evaluations >= evaluation_limit
            skipped = -(-self.skip // trace.stride)
            burn_in = max(int((0.1 if self.warm_start else 0.3) * len(points)), skipped)
            is_past_burn_in = len(points) > burn_in + 1
            burn_in = burn_in if is_past_burn_in else len(points) // 2
            r_minus_1 = diagnostics.compute_gelman_rubin(points[burn_in:])
            target.report_progress(
                f"step {trace.steps}: R - 1 = {r_minus_1:.3g}, to reach {self.GRstop:g}"
            )
            is_mixed = is_past_burn_in and r_minus_1 < self.GRstop
            # (R - 1) × steps estimates the autocorrelation time without the cost of an FFT.
            is_slow = is_past_burn_in and mixes_slowly(r_minus_1 * trace.steps, size)
            if is_over_budget or is_mixed or is_slow:
                chain = self._build_chain(
                    target.problem, points[burn_in:], densities[burn_in:], trace.stride
                )
                if is_over_budget or (is_mixed and not chain.failed_checks):
                    break
                if self._can_restart and needs_restart(start, chain):
                    break
            if jump_kernel:
                jump_kernel = jump_kernel.cover_outliers(position, density, self.temp)
            # Adapt to the covariance within chains. The adaptation diminishes as the chains
            # grow.
            if np.isfinite(r_minus_1):
                offsets = (points[burn_in:] - points[burn_in:].mean(axis=0)).reshape(-1, size)
                covariance = offsets.T @ offsets / len(offsets)
            scale *= np.clip(moves / (steps * count) / 0.25, 0.3, 1.5) ** 0.5
        failed_checks = []
        if r_minus_1 >= self.GRstop:
            failed_checks.append(
                f"R - 1 = {r_minus_1:.3g} is above GRstop = {self.GRstop:g}; "
                + ("raise or unset nsamp" if self.nsamp else "use smc")
                + ", or for separate modes use nested"
            )
        if not is_past_burn_in:
            failed_checks.append(f"the chains ended within skip = {self.skip} steps")
        statistics = {
            "steps": trace.steps,
            "burnin": burn_in * trace.stride,
            "r_minus_1": r_minus_1,
        }
        statistics["acceptance"] = accepted / (trace.steps * count)
        return chain._replace(
            diagnostics=statistics | chain.diagnostics,
            failed_checks=(*failed_checks, *chain.failed_checks),
        )

    def _build_chain(self, problem: Problem, points: Array, densities: Array, stride: int) -> Chain:
        """Thin the chains and reweight them to temperature 1. Only the error of σ is checked."""
        tau = diagnostics.compute_autocorrelation_time(points)
        thin = max(1, int(tau / 3))
        log_density = densities[::thin].T.ravel()
        weights = normalize_log_weights(log_density * (1 - 1 / self.temp)) * len(log_density)
        samples = points[::thin].swapaxes(0, 1).reshape(len(log_density), -1)
        ess = densities.size / tau * compute_ess(weights) / len(log_density)
        weights_by_step = weights.reshape(points.shape[1], -1).T
        sigma_error = SigmaError.from_chains(problem.names, points[::thin], ess, weights_by_step)
        statistics = {"tau": tau * stride, "thin": thin * stride}
        statistics["sigma_error"] = sigma_error.relative_error
        failed_checks = sigma_error.format_failed_checks(
            "raise or unset nsamp" if self.nsamp else "use smc"
        )
        return Chain(samples, weights, log_density, ess, "mcmc", statistics, failed_checks)
