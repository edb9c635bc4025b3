"""Particle swarm optimization. Equation numbers are those of the PSO paper."""

import math
from importlib.util import find_spec
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..core.arrays import Array, Indices
from ..core.citations import PSO_PAPER
from ..core.errors import InputError
from ..core.settings import Count, NonNegative, Positive
from . import neighborhoods
from .base import Method
from .search import Search, StallCriterion, run_generations

#: Number of iterations if neither `iterations` nor a budget is given.
_DEFAULT_ITERATIONS = 50


class PSO(Method, frozen=True):
    """Particle swarm."""

    citations = ("Kennedy & Eberhart 1995", PSO_PAPER)

    nparticles: Count = 30
    iterations: Count | None = None
    method: Literal["global", "local"] = "global"
    topology: Literal["nearest", "ring", "von_neumann", "pyramid", "random"] | None = None
    opt_c1: NonNegative = 1.49618
    opt_c2: NonNegative = 1.49618
    opt_w: float = 0.7298
    opt_k: Count = 2
    opt_p: Literal[1, 2] = 1
    inertia: Literal["static", "linear", "exponential"] = "static"
    final_w: float = 0.4
    inertia_rate: Positive = 5.0
    use_oh_strategy: bool = False
    velocity_clamp: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    initial_velocity: Literal["zero", "random"] = "zero"
    bound_handling: Literal["reflect", "nearest", "periodic", "random"] | None = None
    early_stop: bool = False
    ftol: NonNegative = 1e-3
    ftol_iter: Count = 20
    engine: Literal["native", "pyswarms"] = "native"

    def __post_init__(self) -> None:
        if self.topology and self.method == "global":
            raise InputError(f"topology: expected method = local for {self.topology}, got global")
        if self.method == "local" and self.opt_k > self.nparticles:
            raise InputError(f"opt_k: {self.opt_k} neighbours exceed {self.nparticles} particles")
        if self.use_oh_strategy and self.inertia != "static":
            raise InputError("inertia: use_oh_strategy sets the inertia too; use one of them")
        if self.engine == "pyswarms":
            native_only = {
                "topology": self.topology not in (None, "nearest"),
                "inertia": self.inertia != "static",
                "initial_velocity": self.initial_velocity != "zero",
            }
            for key, is_set in native_only.items():
                if is_set:
                    raise InputError(f"{key}: {getattr(self, key)} needs engine = native")

    def compute_default_budget(self, dimensions: int) -> int:
        return self.nparticles * (self.iterations or _DEFAULT_ITERATIONS)

    def find_unused_keys(self) -> list[str]:
        topology = (self.topology or "nearest") if self.method == "local" else None
        decays = self.inertia == "exponential" or self.use_oh_strategy
        is_native = self.engine == "native"
        in_use = {
            "opt_k": topology in ("nearest", "ring", "random"),
            "opt_p": topology == "nearest",
            "final_w": is_native and (decays or self.inertia == "linear"),
            "inertia_rate": is_native and decays,
            "ftol": self.early_stop,
            "ftol_iter": self.early_stop,
        }
        return self.find_changed_keys(*(key for key, used in in_use.items() if not used))

    def collect_warnings(self) -> list[str]:
        total, messages = self.opt_c1 + self.opt_c2, self.format_unused_key_warnings()
        varies = self.inertia != "static" or self.use_oh_strategy
        inertias = [self.opt_w, self.final_w] if varies else [self.opt_w]
        risk = "the swarm may diverge"
        if max(inertias) >= 1:
            messages.append(f"the inertia {max(inertias):g} is not below 1: {risk}")
        if total > 4:
            messages.append(f"opt_c1 + opt_c2 = {total:g} exceeds 4 (Eq. 26): {risk}")
        if min(inertias) <= total / 2 - 1:
            messages.append(
                f"the inertia {min(inertias):g} is not above (opt_c1 + opt_c2)/2 - 1 = "
                f"{total / 2 - 1:g} (Eq. 28): the swarm may not converge"
            )
        return messages

    def check_search(self, search: Search) -> None:
        search.check_region()
        search.check_size(self.nparticles * (self.opt_k if self.method == "local" else 1))
        if self.engine == "pyswarms" and find_spec("pyswarms") is None:
            raise InputError(
                "engine: pyswarms is not installed; pip install pyswarms, or use native"
            )

    def run_search(self, search: Search, rng: np.random.Generator) -> None:
        if self.iterations:
            np.minimum(search.budget, self.nparticles * self.iterations, out=search.budget)
        if self.engine == "pyswarms":
            from .pyswarms_engine import run_pyswarms

            run_pyswarms(self, search, rng)
        else:
            stall = StallCriterion(self.ftol, self.ftol_iter) if self.early_stop else None
            run_generations(search, Swarm(self, search, rng), rng, stall)

    def compute_coefficients(self, progress: float) -> tuple[float, float]:
        """Return the inertia and the cognitive coefficient at t / n_t = `progress`."""
        inertia, cognitive = self.opt_w, self.opt_c1
        if self.inertia == "linear":  # Eq. 29
            inertia += (self.final_w - inertia) * progress
        elif self.inertia == "exponential" or self.use_oh_strategy:  # Eq. 30
            decay = math.exp(-self.inertia_rate * progress)
            inertia = self.final_w + (inertia - self.final_w) * decay
        if self.use_oh_strategy:
            cognitive *= 1 - 0.2 * progress
        return inertia, cognitive


class Swarm:
    """The update rule: Eqs. 14 and 19 for the global best, Eq. 21 for the local best."""

    def __init__(self, settings: PSO, search: Search, rng: np.random.Generator) -> None:
        self._settings, self._search, self._rng = settings, search, rng
        members = settings.nparticles
        shape = (search.dimensions, search.runs, members)
        self._width = search.high - search.low
        self._position = search.scale_to_start_region(rng.random(shape))  # Eq. 22
        self._velocity = np.zeros(shape)  # Eq. 24
        if settings.initial_velocity == "random":
            self._velocity = (search.scale_to_bounds(rng.random(shape)) - self._position) / 2
        self._personal_best = self._position.copy()  # Eq. 23
        self._personal_best_value = np.full(shape[1:], np.inf)
        self._iteration = -1
        self._iterations = math.ceil(search.budget.max() / members)
        self._first_member = members * search.run_indices[:, None]
        self._fixed_neighbors: Indices | None = None
        if settings.topology == "ring":
            self._fixed_neighbors = neighborhoods.build_ring(members, settings.opt_k)
        elif settings.topology == "von_neumann":
            self._fixed_neighbors = neighborhoods.build_von_neumann(members)
        elif settings.topology == "pyramid":
            self._fixed_neighbors = neighborhoods.build_pyramid(members)

    def ask(self) -> tuple[Array, int]:
        if self._iteration >= 0:
            self._move_particles()
        self._iteration += 1
        return self._position, self._settings.nparticles

    def tell(self, points: Array, values: Array) -> None:
        # The personal best follows the position until the particle has found a valid point.
        better = (values < self._personal_best_value) | (self._personal_best_value == np.inf)
        self._personal_best = np.where(better, points, self._personal_best)
        np.minimum(self._personal_best_value, values, out=self._personal_best_value)

    def _move_particles(self) -> None:
        settings, velocity = self._settings, self._velocity
        inertia, cognitive = settings.compute_coefficients(self._iteration / self._iterations)
        cognitive_term, social_term = self._rng.random((2, *velocity.shape))
        cognitive_term *= cognitive
        cognitive_term *= self._search.wrap_periodic(
            self._personal_best - self._position, centered=True
        )
        social_term *= settings.opt_c2
        social_term *= self._search.wrap_periodic(
            self._find_leaders() - self._position, centered=True
        )
        velocity *= inertia
        velocity += cognitive_term
        velocity += social_term
        if settings.velocity_clamp:  # Eq. 27
            limit = settings.velocity_clamp * self._width
            np.clip(velocity, -limit, limit, out=velocity)
        self._position = self._enforce_bounds(self._search.wrap_periodic(self._position + velocity))

    def _find_leaders(self) -> Array:
        """Return the best position in each particle's neighborhood, broadcastable to the swarm."""
        settings, search = self._settings, self._search
        if settings.method == "global":
            return np.fmax(search.best_point[..., None], search.low)  # NaN until a point is valid
        neighbors = self._fixed_neighbors
        if settings.topology == "random":
            members = settings.nparticles
            neighbors = neighborhoods.draw_random_neighbors(
                self._rng, search.runs, members, settings.opt_k
            )
        elif neighbors is None:
            neighbors = neighborhoods.find_nearest_neighbors(
                self._position, settings.opt_k, settings.opt_p
            )
        flat = neighbors + self._first_member[..., None]
        choice = self._personal_best_value.take(flat).argmin(axis=-1)
        leaders = np.take_along_axis(flat, choice[..., None], axis=-1)[..., 0]
        return self._personal_best.reshape(search.dimensions, -1).take(leaders, axis=1)

    def _enforce_bounds(self, position: Array) -> Array:
        """Return `position` after `bound_handling`. Reflection also reverses velocities."""
        low, high = self._search.low, self._search.high
        # fmax also replaces the NaN of a swarm that has diverged.
        inside = np.fmin(np.fmax(position, low), high)
        outside = inside != position
        handling = self._settings.bound_handling or "reflect"
        if handling == "nearest" or not np.count_nonzero(outside):
            return inside
        if handling == "reflect":
            moved = 2 * inside - position
            np.negative(self._velocity, out=self._velocity, where=outside)
        elif handling == "periodic":
            moved = np.where(outside, low + (position - low) % self._width, position)
        else:
            redrawn = low + self._rng.random(position.shape) * self._width
            moved = np.where(outside, redrawn, position)
        return np.fmin(np.fmax(moved, low), high)
