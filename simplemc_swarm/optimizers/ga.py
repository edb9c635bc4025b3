"""The genetic algorithm of the eagle paper's section 4.2, which is MATLAB's with its defaults."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..core.arrays import Array, gather_members
from ..core.citations import EAGLE_PAPER
from ..core.errors import InputError
from ..core.settings import Count, Fraction, NonNegative, Positive
from .base import Method
from .search import Search, run_generations

_Size = Annotated[int, msgspec.Meta(ge=2, le=10**9)]
_EliteCount = Annotated[int, msgspec.Meta(ge=0)]
#: Minimum step of the adaptive mutation, as a fraction of the box.
_MIN_STEP = 1.5e-8


class GA(Method, frozen=True):
    """A genetic algorithm."""

    citations = (EAGLE_PAPER,)

    #: Unset: 50, or 200 above five dimensions.
    population: _Size | None = None
    generations: Count | None = None
    #: Unset: 5% of the population.
    elites: _EliteCount | None = None
    crossover_fraction: Fraction = 0.8
    mutation: Literal["gaussian", "adaptive"] = "gaussian"
    #: The first generation's Gaussian σ, as a fraction of the starting region's width.
    mutation_scale: Positive = 1.0
    #: The probability that a child of crossover also mutates.
    child_mutation: Fraction = 0.0

    def find_unused_keys(self) -> list[str]:
        return self.find_changed_keys("mutation_scale") if self.mutation == "adaptive" else []

    def get_population_sizes(self, dimensions: int) -> tuple[int, int]:
        """Return the population size and the number of elites."""
        population = self.population or (50 if dimensions <= 5 else 200)
        elites = math.ceil(0.05 * population) if self.elites is None else self.elites
        if elites >= population:
            raise InputError(f"elites: expected fewer than population = {population}, got {elites}")
        return population, elites

    def compute_default_budget(self, dimensions: int) -> int:
        population, elites = self.get_population_sizes(dimensions)
        if self.generations:
            return population + self.generations * (population - elites)
        return max(super().compute_default_budget(dimensions), 20 * population)

    def check_search(self, search: Search) -> None:
        search.check_region()
        per_member = search.dimensions if self.mutation == "adaptive" else 1
        search.check_size(self.get_population_sizes(search.dimensions)[0] * per_member)

    def run_search(self, search: Search, rng: np.random.Generator) -> None:
        if self.generations:
            np.minimum(
                search.budget, self.compute_default_budget(search.dimensions), out=search.budget
            )
        run_generations(search, _GAUpdateRule(self, search, rng), rng)


class GADeap(Method, frozen=True):
    """The genetic algorithm, with SimpleMC's keys."""

    citations = (EAGLE_PAPER,)

    population: _Size = 20
    crossover: Fraction = 0.7
    mutation: Fraction = 0.3
    max_generation: Count = 100
    hof_size: _EliteCount = 1
    crowding_factor: NonNegative = 1.0

    def __post_init__(self) -> None:
        if self.hof_size >= self.population:
            raise InputError(
                f"hof_size: expected fewer than population = {self.population}, got {self.hof_size}"
            )

    def to_ga(self) -> GA:
        """Return the equivalent settings of `GA`."""
        return GA(
            population=self.population,
            generations=self.max_generation,
            elites=self.hof_size,
            crossover_fraction=self.crossover,
            child_mutation=self.mutation,
            # The Gaussian with the mean step, 1 / (η + 2), of DEAP's polynomial mutation.
            mutation_scale=math.sqrt(math.pi / 2) / (self.crowding_factor + 2),
        )

    def compute_default_budget(self, dimensions: int) -> int:
        return self.to_ga().compute_default_budget(dimensions)

    def check_search(self, search: Search) -> None:
        self.to_ga().check_search(search)

    def run_search(self, search: Search, rng: np.random.Generator) -> None:
        self.to_ga().run_search(search, rng)


class _GAUpdateRule:
    """The `UpdateRule` of the genetic algorithm: selection, crossover, mutation and elitism."""

    def __init__(self, settings: GA, search: Search, rng: np.random.Generator) -> None:
        self._settings, self._search, self._rng = settings, search, rng
        size, self._elite_count = settings.get_population_sizes(search.dimensions)
        self._child_count = size - self._elite_count
        self._crossover_count = int(settings.crossover_fraction * self._child_count + 0.5)
        self._generations = max(1, math.ceil((search.budget.max() - size) / self._child_count))
        self._generation = 0
        self._points = search.scale_to_start_region(
            rng.random((search.dimensions, search.runs, size))
        )
        self._values = np.full((search.runs, size), np.inf)
        # With rank scaling, the member of rank r has a selection weight of 1/√r.
        cumulative = np.cumsum(np.arange(1, size + 1) ** -0.5)
        self._cumulative_weights = (
            cumulative / cumulative[-1] * (self._child_count + self._crossover_count)
        )
        self._step = np.ones(search.runs)

    def ask(self) -> tuple[Array, int]:
        if not self._generation:
            return self._points, self._points.shape[2]
        rng, crossover_count, count = (
            self._rng,
            self._crossover_count,
            self._child_count + self._crossover_count,
        )
        # Stochastic uniform selection takes equal steps through the cumulative weights, from
        # one random offset.
        selected = self._cumulative_weights[:-1].searchsorted(
            rng.random((self._search.runs, 1)) + np.arange(count)
        )
        parents = gather_members(
            self._points, gather_members(selected, rng.random(selected.shape).argsort(axis=1))
        )
        children, mates = parents[..., crossover_count:].copy(), parents[..., :crossover_count]
        from_mate = rng.integers(2, size=mates.shape, dtype=bool)
        children[..., :crossover_count] = np.where(
            from_mate, mates, children[..., :crossover_count]
        )
        children[..., crossover_count:] = self._mutate_points(children[..., crossover_count:])
        if self._settings.child_mutation:
            chosen = rng.random(mates.shape[1:]) < self._settings.child_mutation
            np.copyto(
                children[..., :crossover_count],
                self._mutate_points(children[..., :crossover_count]),
                where=chosen,
            )
        return children, self._child_count

    def tell(self, points: Array, values: Array) -> None:
        previous = self._values[:, 0]
        if self._generation:
            points = np.concatenate((self._points[..., : self._elite_count], points), axis=2)
            values = np.concatenate((self._values[:, : self._elite_count], values), axis=1)
        order = values.argsort(axis=1)
        self._points, self._values = gather_members(points, order), gather_members(values, order)
        self._generation += 1
        if self._generation > 2:
            factor = np.where(self._values[:, 0] < previous, 4, 0.25)
            self._step = np.minimum(np.maximum(self._step * factor, _MIN_STEP), 1)

    def _mutate_points(self, parents: Array) -> Array:
        """Return mutated copies of `parents`, (d, runs, k), within the bounds."""
        search = self._search
        if self._settings.mutation == "adaptive":
            return self._mutate_adaptively(parents)
        shrink = self._settings.mutation_scale * (1 - self._generation / self._generations)
        sigma = shrink * (search.start_high - search.start_low)
        moved = search.wrap_periodic(parents + sigma * self._rng.standard_normal(parents.shape))
        return np.minimum(np.maximum(moved, search.low), search.high)

    def _mutate_adaptively(self, parents: Array) -> Array:
        """Apply adaptive feasible mutation: step in a random poll direction within bounds."""
        search, rng, size = self._search, self._rng, len(parents)
        x, step = parents.transpose(1, 2, 0)[:, :, None], self._step[:, None, None, None]
        low, high, identity = search.low.ravel(), search.high.ravel(), np.eye(size)
        max_entry, shape = step**-0.5, (*parents.shape[1:], size, size)
        basis = np.triu(np.floor((max_entry + 1) * rng.random(shape)), 1)
        basis += identity * max_entry * rng.choice((-1, 1), (*shape[:-1], 1))
        # The directions are tried in random order, so only their coordinates need shuffling.
        shuffle = rng.random((*shape[:-2], 1, size)).argsort(axis=-1)
        directions = np.take_along_axis(basis, shuffle, axis=-1)
        along_bounds = identity * ((x <= low) | (x >= high))
        moves = np.concatenate((directions, -directions, along_bounds, -along_bounds), axis=2)
        candidates = x + step * moves * (high - low)
        feasible = ((candidates >= low) & (candidates <= high)).all(axis=-1) & moves.any(axis=-1)
        first = (feasible * (1 + rng.random(feasible.shape))).argmax(axis=-1)
        chosen = np.take_along_axis(candidates, first[..., None, None], axis=2)[:, :, 0]
        return np.where(feasible.any(axis=-1), chosen.transpose(2, 0, 1), parents)
