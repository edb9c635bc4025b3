"""Moves for emcee, with every walker of a half updated at once."""

from typing import Any

import numpy as np
from emcee.moves import Move, RedBlueMove

from ..core.arrays import Array, Mask
from .jumps import JumpKernel


class _BatchedMove(RedBlueMove):  # type: ignore[misc]
    """A move with vectorized acceptance, because emcee's loop over walkers costs more than χ²."""

    def propose(self, model: Any, state: Any) -> tuple[Any, Mask]:
        sides = np.arange(len(state.coords)) % 2
        model.random.shuffle(sides)
        halves = [(sides == side).nonzero()[0] for side in (0, 1)]
        accepted = np.zeros(len(sides), dtype=bool)
        for own, other in (halves, halves[::-1]):
            moving, partners = state.coords.take(own, 0), state.coords.take(other, 0)
            trial, log_factors = self.get_proposal(moving, [partners], model.random)
            density, _ = model.compute_log_prob_fn(trial)
            log_ratios = log_factors + density - state.log_prob[own]
            (won,) = (log_ratios > np.log(model.random.rand(len(own)))).nonzero()
            moved = own[won]
            state.coords[moved], state.log_prob[moved] = trial[won], density[won]
            accepted[moved] = True
        return state, accepted


class DifferenceMove(_BatchedMove):
    """A walker steps by `gamma` times the difference of two in the other half (ter Braak 2006).

    emcee's DEMove keeps a table of all pairs, which grows as the square of the walkers.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self._gamma = gamma

    def get_proposal(self, moving: Array, others: list[Array], random: Any) -> tuple[Array, Array]:
        (partners,), count = others, len(moving)
        first = random.randint(len(partners), size=count)
        second = (first + random.randint(1, len(partners), size=count)) % len(partners)
        stretch = self._gamma * (1 + 1e-5 * random.randn(count, 1))
        difference = partners.take(first, 0) - partners.take(second, 0)
        return moving + stretch * difference, np.zeros(count)


class JumpMove(Move):  # type: ignore[misc]
    """Advance all walkers by one jump of `kernel`, with random numbers from `rng`."""

    def __init__(self, kernel: JumpKernel, rng: np.random.Generator) -> None:
        self.kernel, self._rng = kernel, rng

    def propose(self, model: Any, state: Any) -> tuple[Any, Mask]:
        previous = state.coords
        state.coords, state.log_prob = self.kernel.advance_chains(
            lambda points: model.compute_log_prob_fn(points)[0], self._rng, previous, state.log_prob
        )
        return state, (state.coords != previous).any(axis=1)
