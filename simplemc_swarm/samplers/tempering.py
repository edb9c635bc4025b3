"""The stages of `smc`: anneal from the prior to the posterior, then run chains until they mix."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

from ..core.arrays import Array
from ..core.errors import FitError
from .base import (
    MAX_COORDINATES,
    Chain,
    Target,
    compute_ess,
    is_in_unit_cube,
    normalize_log_weights,
)
from .bridge import estimate_log_evidence
from .jumps import MAX_JUMP_DIMENSIONS, fit_jump_kernel
from .mixture import Mixture
from .particles import ParticleChains, Particles
from .tails import SigmaError, compute_squared_z_scores, has_heavy_tail
from .transport import Transport, TransportStructure

#: Fraction of the effective sample size that each annealing step retains.
_RETAINED_ESS_FRACTION = 0.3
#: Number of snapshots of the particles in a stage.
_SNAPSHOT_COUNT = 5
#: Maximum number of moves between two snapshots.
_MAX_STRIDE = 8
#: Target fraction of the variance that lies between the particles' means, in a stage.
_STAGE_VARIANCE_RATIO = 0.38
#: Maximum of that fraction in the final chains.
_FINAL_VARIANCE_RATIO = 0.125
#: Maximum number of triangular maps in a transport.
_MAX_MAP_COUNT = 16
#: The gain in mean ln(density) for which the maps are doubled.
_SPLIT_PENALTY = 0.15
#: Maximum change between the halves of a stage's chains, in σ of the Monte Carlo error.
_MAX_STAGE_DRIFT = 6.0
#: The same limit for the final chains.
_MAX_FINAL_DRIFT = 4.5
#: Maximum number of stages at one temperature.
_MAX_REPEATS = 8
#: The fraction of the posterior that may lie in basins that the particles have missed.
_MAX_MISSED_MASS = 0.01
#: Maximum error of ln Z in a converged result.
_MAX_EVIDENCE_ERROR = 0.2
#: The fraction of a parameter's variance that may lie in basins that the particles have missed.
_MAX_MISSED_VARIANCE = 0.04


class Tempering:
    """One run of sequential Monte Carlo.

    Args:
        target: The posterior.
        rng: Source of the draws.
        count: Number of particles.
        budget: Maximum number of evaluations.
        samples_per_particle: Initial number of samples that are kept of each final chain.
    """

    def __init__(
        self,
        target: Target,
        rng: np.random.Generator,
        count: int,
        budget: int,
        samples_per_particle: int,
    ) -> None:
        self._target, self._rng, self._particle_count, self._samples_per_particle = (
            target,
            rng,
            count,
            samples_per_particle,
        )
        self._evaluation_limit, self._chains = (
            target.n_evaluations + budget,
            ParticleChains(target, rng),
        )
        self._stride, self._structure, self._stage_count = 2, TransportStructure(), 0

    def run_annealing(self) -> Particles:
        """Return nearly posterior samples. A stage reweights the last one's snapshots."""
        pool, power = self._draw_from_prior(), 0.0
        while power < 1:
            if self._count_remaining_moves() < 0:
                raise FitError(
                    f"smc used its evaluations in {self._stage_count} stages, before it "
                    "reached the posterior; raise max_evaluations, or narrow the bounds"
                )
            increment = _choose_power_increment(pool.log_like, 1 - power)
            power = 1.0 if increment == 1 - power else power + increment
            pool = self._run_stage(pool, normalize_log_weights(increment * pool.log_like), power)
        return pool

    def _run_stage(self, pool: Particles, weights: Array | None, power: float) -> Particles:
        """Refit the map and move the particles at L^`power`, until they no longer drift."""
        for _ in range(_MAX_REPEATS):
            self._stage_count += 1
            self._target.report_progress(f"stage {self._stage_count}: temperature {1 / power:.3g}")
            self._restart_chains(pool, weights, power)
            snapshots = [
                self._chains.advance_particles(self._stride) for _ in range(_SNAPSHOT_COUNT)
            ]
            pool, weights, mixing = (
                Particles.from_parts(snapshots),
                None,
                _MixingStatistics.from_snapshots(snapshots),
            )
            slowness = mixing.variance_ratio / _STAGE_VARIANCE_RATIO
            self._stride = int(np.clip(round(self._stride * slowness**2), 1, _MAX_STRIDE))
            if mixing.drift < _MAX_STAGE_DRIFT or self._count_remaining_moves() < 0:
                break
        return pool

    def sample_final_chain(self, pool: Particles, guess: Mixture) -> Chain:
        """Run chains with a fixed map. Refit it and lengthen them until the checks pass."""
        stride, names = self._stride + 1, self._target.problem.names
        if has_heavy_tail(ndtr(pool.points).T, np.ones(len(pool.log_like))):
            stride = self._enable_jumps(pool, guess, stride)
        while True:
            self._restart_chains(pool, None, 1.0)
            pool, log_weights, stride, (variance_ratio, drift) = self._run_chains(stride)
            ess, samples = (
                self._particle_count / max(variance_ratio, 1 / self._samples_per_particle),
                ndtr(pool.points).T,
            )
            draws = [
                self._chains.propose_trials(np.ones(self._particle_count))[2]
                for _ in range(self._samples_per_particle // 2)
            ]
            evidence = estimate_log_evidence(log_weights, np.concatenate(draws), ess)
            missed, missed_mass = self._find_missed_modes(
                guess, evidence[0], float(log_weights.max())
            )
            failure = _describe_failed_check(variance_ratio, drift, missed_mass, evidence[1])
            failure = failure or _describe_missed_variance(names, samples, missed, missed_mass)
            sigma_error = SigmaError.from_chains(
                names, samples.reshape(self._samples_per_particle, self._particle_count, -1), ess
            )
            if (
                not failure and sigma_error.is_converged
            ) or self._count_remaining_moves() < 4 * self._samples_per_particle:
                break
            if missed_mass > _MAX_MISSED_MASS and len(np.unique(missed.log_like)) > 10 * len(
                missed.points
            ):
                pool = self._merge_missed_modes(pool, missed, min(missed_mass, 0.9))
            if not failure and 2 * samples.size <= MAX_COORDINATES:
                self._samples_per_particle *= 2
            else:
                stride += stride // 2 + 1
            stride = self._enable_jumps(pool, guess, stride)
            pool = self._run_stage(pool, None, 1.0)
            stride = max(
                min(stride, self._count_remaining_moves() // (2 * self._samples_per_particle)), 1
            )
        advice = "raise max_evaluations in [smc]"
        statistics = {
            "stages": self._stage_count,
            "maps": self._structure.maps,
            "steps": self._samples_per_particle * stride,
        }
        return Chain(
            samples,
            np.ones(len(pool.log_like)),
            pool.log_like,
            ess,
            "uncorrelated",
            statistics
            | {
                "r_minus_1": variance_ratio / max(1 - variance_ratio, 1e-9),
                "sigma_error": sigma_error.relative_error,
            },
            failed_checks=(f"{failure}; {advice}",)
            if failure
            else sigma_error.format_failed_checks(advice),
            log_integral=evidence,
        )

    def _enable_jumps(self, pool: Particles, guess: Mixture, stride: int) -> int:
        """Add jumps to the moves, unless they have been added or cannot help.

        Args:
            pool: Approximate posterior samples.
            guess: A mixture for the modes that the optimizer found.
            stride: Moves between two snapshots.

        Returns:
            The stride to continue with, which is shorter if efficient jumps were added.
        """
        target = self._target
        if self._chains.jump_kernel or target.dimensions > MAX_JUMP_DIMENSIONS:
            return stride
        self._chains.jump_kernel = fit_jump_kernel(target, ndtr(pool.points).T, guess, self._rng)
        if self._chains.jump_kernel.trial_count == 1:
            return stride
        self._stride = 1
        return 1

    def _run_chains(self, stride: int) -> tuple[Particles, Array, int, _MixingStatistics]:
        """Return snapshots after a burn-in, their ln(weights), the stride and their statistics.

        Chains that have nearly mixed are doubled in length.
        """
        walk = self._chains
        snapshots: list[Particles] = []
        log_weights: list[Array] = []
        walk.advance_particles(_SNAPSHOT_COUNT * stride)
        max_stride = min(
            2 * stride, self._count_remaining_moves() // (2 * self._samples_per_particle)
        )
        while True:
            while len(snapshots) < self._samples_per_particle:
                self._target.report_progress(
                    f"step {len(snapshots) * stride} of {self._samples_per_particle * stride}"
                )
                snapshots.append(walk.advance_particles(stride))
                log_weights.append(walk.log_weights)
            mixing = _MixingStatistics.from_snapshots(snapshots)
            is_nearly_mixed = (
                _FINAL_VARIANCE_RATIO < mixing.variance_ratio < 3 * _FINAL_VARIANCE_RATIO
            )
            if not (is_nearly_mixed and stride <= max_stride and mixing.drift < _MAX_FINAL_DRIFT):
                return Particles.from_parts(snapshots), np.array(log_weights), stride, mixing
            snapshots, log_weights, stride = snapshots[1::2], log_weights[1::2], 2 * stride

    def _count_remaining_moves(self) -> int:
        kernel = self._chains.jump_kernel
        move_cost = self._particle_count * (1 + (kernel.trial_count if kernel else 0))
        return (self._evaluation_limit - self._target.n_evaluations) // move_cost

    def _draw_from_prior(self) -> Particles:
        """Draw particles from the prior, and keep those with a finite likelihood."""
        parts: list[Particles] = []
        while (
            valid := sum(len(part.log_like) for part in parts)
        ) < _SNAPSHOT_COUNT * self._particle_count:
            if len(parts) > 1000 or self._count_remaining_moves() < 1:
                if valid > 10 * self._target.dimensions:
                    break
                raise FitError("hardly any of the prior is physical; narrow the bounds")
            points = self._rng.standard_normal((self._target.dimensions, self._particle_count))
            drawn = Particles.from_points(points, self._target)
            parts.append(drawn.select_particles(np.flatnonzero(np.isfinite(drawn.log_like))))
        return Particles.from_parts(parts)

    def _resample_particles(self, pool: Particles, weights: Array, count: int) -> Particles:
        """Draw `count` particles by systematic resampling, which keeps the order of `pool`."""
        quantiles = (np.arange(count) + self._rng.random()) / count
        return pool.select_particles(
            np.minimum(weights.cumsum().searchsorted(quantiles), len(weights) - 1)
        )

    def _restart_chains(self, pool: Particles, weights: Array | None, power: float) -> None:
        """Fit the transport to the weighted `pool`, and start the chains from draws of it."""
        weights = normalize_log_weights(0 * pool.log_like) if weights is None else weights
        size = min(len(weights), 2 * _SNAPSHOT_COUNT * self._particle_count)
        points = self._resample_particles(pool, weights, size).points
        ess = min(compute_ess(weights) / 2, 3 * self._particle_count)
        if self._stride >= _MAX_STRIDE // 2 or self._structure != TransportStructure():
            self._structure = self._select_structure(points, ess)
        transport = Transport.from_points(points, ess, self._structure)
        particles = pool.select_particles(
            self._rng.choice(len(weights), self._particle_count, p=weights)
        )
        self._chains.reset_state(particles, transport, power)

    def _select_structure(self, points: Array, ess: float) -> TransportStructure:
        """Return the current or an adjacent structure, whichever predicts held-out points best."""
        third, (maps, is_funnel) = points.shape[1] // 3, self._structure
        first, last = points[:, : 2 * third : 2], points[:, -third::2]
        counts = sorted({max(maps // 2, 1), maps, min(2 * maps, _MAX_MAP_COUNT)})
        structures = [
            *(TransportStructure(count, is_funnel) for count in counts),
            TransportStructure(maps, not is_funnel),
        ]

        def score_structure(structure: TransportStructure) -> float:
            fit = Transport.from_points(first, ess, structure).locate_points(last, self._rng)
            return fit.log_density.mean() - _SPLIT_PENALTY * (
                np.log2(structure.maps) + structure.is_funnel / 3
            )

        return max(structures, key=score_structure)

    def _find_missed_modes(
        self, guess: Mixture, log_integral: float, highest: float
    ) -> tuple[Particles, float]:
        """Return points of the optimizer's basins that the map misses, and their probability.

        `log_integral` is ln Z of the chains, and `highest` is their largest ln(weight).
        """
        count = 2 * self._particle_count
        unit = guess.draw_points(self._rng, count)
        unit = unit[is_in_unit_cube(unit)]
        drawn = Particles.from_points(ndtri(unit).T, self._target)
        log_weights = np.where(
            self._chains.compute_weights(drawn)[1] > highest,
            drawn.log_like - guess.compute_log_density(unit),
            -np.inf,
        )
        if np.isinf(log_weights).all():
            return drawn, 0.0
        weights = normalize_log_weights(log_weights)
        # Omit the largest weight, which can be a chance draw in a tail that the chains did not
        # visit.
        log_mass = logsumexp(np.sort(log_weights)[:-1]) - np.log(count)
        missed_mass = 1 / (1 + np.exp(log_integral - log_mass))
        return self._resample_particles(drawn, weights, count), float(missed_mass)

    def _merge_missed_modes(
        self, pool: Particles, missed: Particles, missed_mass: float
    ) -> Particles:
        """Resample `pool` together with `missed`, and double the number of maps."""
        sizes = len(pool.log_like), len(missed.log_like)
        weights = np.repeat([(1 - missed_mass) / sizes[0], missed_mass / sizes[1]], sizes)
        self._structure = self._structure._replace(
            maps=min(2 * self._structure.maps, _MAX_MAP_COUNT)
        )
        chosen = self._rng.choice(len(weights), sizes[0], p=weights)
        return Particles.from_parts([pool, missed]).select_particles(chosen)


def _choose_power_increment(log_like: Array, max_increment: float) -> float:
    """Return the largest increment of the likelihood's power that retains enough of the ESS."""
    increment = max_increment
    while compute_ess(normalize_log_weights(increment * log_like)) < _RETAINED_ESS_FRACTION * len(
        log_like
    ):
        increment *= 0.85
    return increment


class _MixingStatistics(NamedTuple):
    """Mixing statistics: the maximum over the parameters, their absolute deviations, and ln L."""

    #: The variance of the particles' means over the whole: 1 / (independent samples of each).
    variance_ratio: float
    #: The change from the first half of the snapshots to the second, in units of its error.
    drift: float

    @classmethod
    def from_snapshots(cls, snapshots: list[Particles]) -> Self:
        unit = ndtr(np.array([part.points for part in snapshots]))
        distances = np.abs(unit - unit.mean(axis=(0, 2), keepdims=True))
        log_like = np.array([part.log_like for part in snapshots])[:, None]
        monitored = np.concatenate((unit, distances, log_like), axis=1)
        variance_ratio = monitored.mean(axis=0).var(axis=1) / monitored.var(axis=(0, 2))
        first, second = (half.mean(axis=0) for half in np.array_split(monitored, 2))
        change = second - first
        drift = np.abs(change.mean(axis=1)) / change.std(axis=1) * change.shape[1] ** 0.5
        return cls(*np.nan_to_num([variance_ratio, drift]).max(axis=1).tolist())


def _describe_missed_variance(
    names: Sequence[str], samples: Array, missed: Particles, mass_fraction: float
) -> str:
    """Return a doubt if a missed mode is distant enough to change a variance, or else "".

    Args:
        names: The parameters' names, length d.
        samples: Equally weighted samples in the unit cube, shape (n, d).
        missed: Equally weighted points of the missed modes.
        mass_fraction: The posterior probability of those modes.
    """
    if not mass_fraction > 0:
        return ""
    weights = np.full(len(samples), 1 / len(samples))
    squares = compute_squared_z_scores(ndtr(missed.points).T, samples, weights)
    increases = mass_fraction * squares.mean(axis=0)
    if increases.max() <= _MAX_MISSED_VARIANCE:
        return ""
    return (
        f"the particles have missed a mode that adds {increases.max():.0%} "
        f"to the variance of {names[int(increases.argmax())]}"
    )


def _describe_failed_check(
    variance_ratio: float, drift: float, missed: float, evidence_error: float
) -> str:
    """Return a description of the first failed convergence check, or "" if all pass."""
    if missed > _MAX_MISSED_MASS:
        return f"the particles have missed a mode that holds {missed:.0%} of the posterior"
    if variance_ratio > _FINAL_VARIANCE_RATIO:
        return (
            f"each particle has only {1 / variance_ratio:.1f} independent samples, of the 8 needed"
        )
    if drift > _MAX_FINAL_DRIFT:
        return "the particles are still drifting"
    if not evidence_error < _MAX_EVIDENCE_ERROR:
        return "the fitted map is too far from the posterior to give ln Z"
    return ""
