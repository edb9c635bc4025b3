"""Particles that move through a tempered posterior, in the latent space of a transport map."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..core.arrays import Array, Indices, Mask, sum_squares
from .base import Target
from .jumps import JumpKernel
from .transport import LatentPoints, Transport

#: Acceptance rate to which the step size is adapted.
_TARGET_ACCEPTANCE = 0.25
#: Fraction of moves that are independent draws, which can change mode.
_INDEPENDENT_FRACTION = 0.15
#: Fraction of moves that are short, for regions where the transport map is inaccurate.
_SHORT_FRACTION = 0.35


class Particles(NamedTuple):
    """Probits of the unit cube (d, n), and -χ²/2 there (n,)."""

    points: Array
    log_like: Array

    @classmethod
    def from_points(cls, points: Array, target: Target) -> Particles:
        return cls(points, target(ndtr(points).T))

    @classmethod
    def from_parts(cls, parts: list[Particles]) -> Particles:
        return cls(*map(np.hstack, zip(*parts, strict=True)))

    def select_particles(self, chosen: Indices) -> Particles:
        return Particles(self.points[:, chosen], self.log_like[chosen])

    def compute_log_density(self, power: float = 1.0) -> Array:
        """Return ln(L^power × prior), (n,), as a density in the probits."""
        prior = -(sum_squares(self.points) + len(self.points) * math.log(2 * math.pi)) / 2
        return power * self.log_like + prior


def _select_accepted[Fields: (Particles, LatentPoints)](
    accepted: Mask, new: Fields, old: Fields
) -> Fields:
    """Return the fields of `new` where `accepted` is true, and those of `old` elsewhere."""
    return type(new)(*(np.where(accepted, *pair) for pair in zip(new, old, strict=True)))


class ParticleChains:
    """Metropolis-Hastings for L^`power` × prior. Each particle is a chain of its own."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self._target, self._rng = target, rng
        #: The default step size, which is adapted to the acceptance rate.
        self.step = 0.7
        #: If set, a jump follows every move. It reaches regions that the transport map misses.
        self.jump_kernel: JumpKernel | None = None

    def reset_state(self, particles: Particles, transport: Transport, power: float) -> None:
        self.particles, self._transport, self._power = particles, transport, power
        self._located, self.log_weights = self.compute_weights(particles)

    def compute_weights(self, particles: Particles) -> tuple[LatentPoints, Array]:
        """Return the particles' latent coordinates, and ln(target density / transport density)."""
        located = self._transport.locate_points(particles.points, self._rng)
        log_weights = particles.compute_log_density(self._power) - located.log_density
        return located, np.where(np.isfinite(log_weights), log_weights, -np.inf)

    def propose_trials(self, steps: Array) -> tuple[Particles, LatentPoints, Array]:
        """Return a proposal for each particle, followed by its result of `compute_weights`."""
        trial = Particles.from_points(
            self._transport.propose_points(self._located, steps, self._rng), self._target
        )
        return trial, *self.compute_weights(trial)

    def advance_particles(self, moves: int) -> Particles:
        """Apply `moves` Metropolis-Hastings steps to every particle, and return the particles."""
        count = len(self.log_weights)
        for _ in range(moves):
            kind = self._rng.random(count)
            steps = np.select(
                [kind < _INDEPENDENT_FRACTION, kind < _INDEPENDENT_FRACTION + _SHORT_FRACTION],
                [1, self.step / 4],
                self.step,
            )
            trial, located, log_weights = self.propose_trials(steps)
            accepted = log_weights - self.log_weights > -self._rng.standard_exponential(count)
            self.particles = _select_accepted(accepted, trial, self.particles)
            self._located = _select_accepted(accepted, located, self._located)
            self.log_weights = np.where(accepted, log_weights, self.log_weights)
            rate = accepted[kind >= _INDEPENDENT_FRACTION + _SHORT_FRACTION].mean()
            self.step = min(self.step * math.exp(0.5 * (rate - _TARGET_ACCEPTANCE)), 0.999)
            if self.jump_kernel:
                self._apply_jump(self.jump_kernel)
        return self.particles

    def _apply_jump(self, kernel: JumpKernel) -> None:
        before = ndtr(self.particles.points).T
        after, log_like = kernel.advance_chains(
            self._target, self._rng, before, self.particles.log_like, 1 / self._power
        )
        # The round trip through the unit cube would change the probits of the other particles.
        has_moved = (after != before).any(axis=1)
        self.particles = _select_accepted(
            has_moved, Particles(ndtri(after).T, log_like), self.particles
        )
        self._located, self.log_weights = self.compute_weights(self.particles)
