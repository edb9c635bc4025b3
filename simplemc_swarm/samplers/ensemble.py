"""`emcee`, vectorized, with differential-evolution moves."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.problem import Problem
from ..core.settings import Count
from . import diagnostics
from .adaptation import InitialState, build_initial_state, build_refined_start, needs_restart
from .base import OPTIMAL_STEP_SCALE, Chain, Sampler, Target, check_size, compute_evaluation_limit
from .chain_buffer import ChainBuffer
from .mixture import Mixture
from .tails import SigmaError

#: Required length after burn-in, in autocorrelation times, as emcee's authors advise.
_LENGTH_IN_TAU = 50
#: Length of the burn-in, in autocorrelation times.
_BURN_IN_TAU = 3
#: Number of steps before the first convergence check.
_FIRST_CHECK_STEP = 200
#: Maximum number of steps if `nsamp` is unset.
_MAX_STEPS = 100_000
#: Limit of R - 1. Mixed walkers have about τ / steps = 0.02; far more indicates separate modes.
_MAX_R_MINUS_1 = 0.1
#: Number of independence jumps per differential-evolution step, if the posterior needs jumps.
_JUMP_MOVE_WEIGHT = 0.5


class Emcee(Sampler, frozen=True):
    """Ensemble MCMC."""

    citations = ("emcee: Foreman-Mackey et al. 2013, arXiv:1202.3665",)

    walkers: Count | None = None
    #: Steps of each walker, after `burnin`. Unset: until the convergence checks pass.
    nsamp: Annotated[int, msgspec.Meta(ge=2, le=10**9)] | None = None
    burnin: Annotated[int, msgspec.Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if not self.nsamp and self.burnin >= _MAX_STEPS:
            raise InputError(f"burnin: expected fewer than {_MAX_STEPS} steps, got {self.burnin}")

    @property
    def steps(self) -> int | None:
        """The total number of steps, if set. As in SimpleMC, `nsamp` excludes the burn-in."""
        return self.nsamp and self.nsamp + self.burnin

    def get_walker_count(self, problem: Problem) -> int:
        return self.walkers or max(256 if problem.is_cheap else 32, 4 * len(problem.names))

    def get_file_suffix(self, problem: Problem) -> str:
        return f"_{self.get_walker_count(problem)}_walkers"

    def check_problem(self, problem: Problem) -> None:
        walkers, min_walkers = self.get_walker_count(problem), max(4, 2 * len(problem.names))
        if walkers < min_walkers:
            raise InputError(
                f"walkers: {len(problem.names)} parameters need at least {min_walkers}, "
                f"got {walkers}"
            )
        check_size("walkers × nsamp", walkers * (self.steps or _FIRST_CHECK_STEP), problem)

    def draw_chain(self, target: Target, guess: Mixture, rng: np.random.Generator) -> Chain:
        walkers = self.get_walker_count(target.problem)
        start = build_initial_state(target, guess, rng, walkers)
        chain = self._run_walkers(target, start, rng)
        if chain.failed_checks and not self.nsamp and needs_restart(start, chain):
            start = build_refined_start(target, guess, rng, chain, walkers)
            chain = self._run_walkers(target, start, rng)
        return chain

    def _run_walkers(self, target: Target, start: InitialState, rng: np.random.Generator) -> Chain:
        """Run until the walkers converge, use up their budget, or need a restart."""
        import emcee

        from .moves import DifferenceMove, JumpMove

        walkers, size = self.get_walker_count(target.problem), target.dimensions
        # A whole difference between two walkers can carry a third into another mode.
        moves: list[tuple[Any, float]]
        moves = [
            (DifferenceMove(OPTIMAL_STEP_SCALE / (2 * size) ** 0.5), 0.9),
            (DifferenceMove(1.0), 0.1),
        ]
        jump_move = JumpMove(start.jump_kernel, rng) if start.jump_kernel else None
        moves += [(jump_move, _JUMP_MOVE_WEIGHT)] if jump_move else []
        errors: list[BaseException] = []

        def compute_log_density(points: Array) -> Array:
            # emcee would print every walker and a traceback, even for Ctrl-C.
            try:
                return target(points)
            except BaseException as error:
                errors.append(error)
                return np.full(len(points), -np.inf)

        sampler = emcee.EnsembleSampler(
            walkers, size, compute_log_density, moves=moves, vectorize=True
        )
        # Its own wrapper unpacks the values one by one, which costs as much as our χ².
        sampler.compute_log_prob = lambda points: (compute_log_density(points), None)
        stream = np.random.RandomState(rng.integers(2**32)).get_state()
        state = emcee.State(start.points, log_prob=start.log_density, random_state=stream)
        limit, trace = self.steps or _MAX_STEPS, ChainBuffer()
        next_check = self.steps or min(_FIRST_CHECK_STEP + self.burnin, limit)
        steps = sampler.sample(state, iterations=limit, store=False, skip_initial_state_check=True)
        evaluation_limit = compute_evaluation_limit(target, walkers) + walkers * self.burnin
        for count, step in enumerate(steps, 1):
            if errors:
                raise errors[0]
            trace.add_step(step.coords, step.log_prob)
            target.report_progress(
                f"step {count} of {'' if self.nsamp else 'at least '}{next_check}"
            )
            is_over_budget = not self.nsamp and target.n_evaluations >= evaluation_limit
            if count == next_check or is_over_budget:
                chain, required_steps = self._assess_convergence(
                    target.problem, *trace.to_arrays(), trace.stride
                )
                if not chain.failed_checks or count == limit or is_over_budget:
                    break
                if needs_restart(start, chain):
                    break
                if jump_move:
                    jump_move.kernel = jump_move.kernel.cover_outliers(step.coords, step.log_prob)
                next_check = min(
                    max(math.ceil(1.05 * required_steps), math.ceil(1.25 * next_check)),
                    4 * next_check,
                    limit,
                )
                # Walkers that have not mixed after ten times the required length will not mix.
                if count > 10 * required_steps:
                    break
        return chain

    def _assess_convergence(
        self, problem: Problem, points: Array, densities: Array, stride: int
    ) -> tuple[Chain, float]:
        """Return the checked samples, and the number of steps that convergence requires.

        `points`, (rows, walkers, d), and `densities`, (rows, walkers), hold every `stride`-th
        step.
        """
        tau = diagnostics.compute_autocorrelation_time(points[len(points) // 10 :])
        burn_in = min(math.ceil(_BURN_IN_TAU * tau), len(points) // 2)
        burn_in = min(max(math.ceil(self.burnin / stride), burn_in), len(points) - 1)
        points, densities = points[burn_in:], densities[burn_in:]
        r_minus_1 = diagnostics.compute_gelman_rubin(points)
        stuck = diagnostics.count_stuck_chains(points, densities)
        failed_checks = []
        advice = "raise or unset nsamp" if self.nsamp else "set nsamp for a longer run, or use smc"
        if len(points) < _LENGTH_IN_TAU * tau:
            failed_checks.append(
                f"the chain is only {len(points) / tau:.0f} autocorrelation times long, "
                f"of the {_LENGTH_IN_TAU} needed; {advice}"
            )
        elif r_minus_1 > _MAX_R_MINUS_1 + 10 * len(points[0, 0]) * tau / points[..., 0].size:
            failed_checks.append(
                f"the walkers keep apart (R - 1 = {r_minus_1:.2g}), so the weights of separate "
                "modes may be wrong; use nested"
            )
        if stuck:
            failed_checks.append(f"{stuck} of {points.shape[1]} walkers are stuck")
        thin = max(1, int(tau / 3))
        log_density = densities[::thin].T.ravel()
        samples = points[::thin].swapaxes(0, 1).reshape(len(log_density), -1)
        lengths = dict(steps=len(points) + burn_in, burnin=burn_in, thin=thin, tau=tau)
        statistics = {key: stride * length for key, length in lengths.items()} | {
            "r_minus_1": r_minus_1
        }
        ess = densities.size / tau
        sigma_error = SigmaError.from_chains(problem.names, points[::thin], ess)
        failed_checks += sigma_error.format_failed_checks(advice)
        statistics["sigma_error"] = sigma_error.relative_error
        length = _LENGTH_IN_TAU * tau
        if not sigma_error.is_converged:
            length = max(length, sigma_error.sample_size_factor * len(points))
        chain = Chain(
            samples,
            np.ones(len(log_density)),
            log_density,
            ess,
            "mcmc",
            statistics,
            tuple(failed_checks),
        )
        return chain, stride * (length + burn_in)
