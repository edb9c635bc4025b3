"""`smc`: tempering from the prior, with moves that follow a curved and bounded posterior."""

from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np

from ..core.errors import InputError
from ..core.problem import Problem
from ..core.settings import Count
from .base import Chain, Sampler, Target, check_size
from .mixture import Mixture

if TYPE_CHECKING:
    from .tempering import Tempering

#: Samples that are kept of each particle's final chain.
SAMPLES_PER_PARTICLE = 20


class SMC(Sampler, frozen=True):
    """Sequential Monte Carlo, with ln Z, for many parameters."""

    citations = ("Del Moral, Doucet & Jasra 2006", "Parno & Marzouk 2018, arXiv:1412.5492")

    #: Unset: 1000, or 250 for a costly likelihood, and more with many parameters.
    particles: Annotated[int, msgspec.Meta(ge=50, le=10**9)] | None = None
    #: Evaluation budget. Unset: 10,000 for each particle.
    max_evaluations: Count | None = None

    def get_particle_count(self, problem: Problem) -> int:
        return self.particles or max(25, len(problem.names)) * (40 if problem.is_cheap else 10)

    def check_problem(self, problem: Problem) -> None:
        if self.get_particle_count(problem) < 10 * (size := len(problem.names)):
            raise InputError(f"particles: {size} parameters need at least {10 * size}")
        check_size("particles", SAMPLES_PER_PARTICLE * self.get_particle_count(problem), problem)

    def draw_chain(self, target: Target, guess: Mixture, rng: np.random.Generator) -> Chain:
        tempering = self.create_tempering(target, rng)
        return tempering.sample_final_chain(tempering.run_annealing(), guess)

    def create_tempering(self, target: Target, rng: np.random.Generator) -> Tempering:
        from .tempering import Tempering

        count = self.get_particle_count(target.problem)
        return Tempering(
            target, rng, count, self.max_evaluations or 10_000 * count, SAMPLES_PER_PARTICLE
        )
