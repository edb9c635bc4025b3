"""The sampler classes by name."""

from .base import Sampler
from .ensemble import Emcee
from .importance import Importance
from .metropolis import Metropolis
from .nested import Nested
from .smc import SMC

SAMPLERS: dict[str, type[Sampler]] = {
    "emcee": Emcee,
    "nested": Nested,
    "mcmc": Metropolis,
    "importance": Importance,
    "smc": SMC,
}
