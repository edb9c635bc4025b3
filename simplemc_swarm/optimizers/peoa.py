"""The Philippine Eagle optimization algorithm (Enriquez, Mendoza & Velasco 2022)."""

from typing import Annotated

import msgspec
import numpy as np

from ..core.arrays import Array, Indices, Mask, gather_members, sum_squares
from ..core.citations import EAGLE_PAPER
from ..core.settings import Positive
from .adaptive_de import AdaptivePopulation, PopulationReductionMethod
from .local import minimize_locally
from .neighborhoods import iterate_pair_blocks
from .search import Search, draw_latin_hypercube, run_generations

_Size = Annotated[int, msgspec.Meta(ge=5, le=10**9)]
#: Stability index β of Mantegna's Lévy flight.
_LEVY_INDEX = 1.5
#: Mantegna's σ for that β.
_LEVY_SIGMA = 0.6965745


class PEOA(PopulationReductionMethod, frozen=True):
    """The Philippine eagle algorithm."""

    citations = ("Enriquez, Mendoza & Velasco 2022, IEEE Access 10, 29089", EAGLE_PAPER)

    #: Unset: 20 d² eagles and 10 d² evaluations for each local search, or 36% and 18% of a
    #: budget that is too small for those.
    population: _Size | None = None
    local_evaluations: Annotated[int, msgspec.Meta(ge=0, le=10**9)] | None = None
    min_population: _Size = 5
    cluster_factor: Positive = 0.04

    def run_search(self, search: Search, rng: np.random.Generator) -> None:
        budget, square = int(search.budget.max()), search.dimensions**2
        eagle_count, local_budget = 20 * square, 10 * square
        if eagle_count + local_budget >= budget:
            eagle_count, local_budget = int(0.36 * budget), int(0.18 * budget)
        eagle_count = self.population or max(eagle_count, self.min_population)
        search.check_size(eagle_count)
        local_budget = local_budget if self.local_evaluations is None else self.local_evaluations
        run_generations(search, _PEOAUpdateRule(self, search, rng, eagle_count, local_budget), rng)


class _PEOAUpdateRule:
    """The `UpdateRule` of PEOA. Its eagles are the members, and its food is the local minimum."""

    def __init__(
        self,
        settings: PEOA,
        search: Search,
        rng: np.random.Generator,
        eagle_count: int,
        local_budget: int,
    ) -> None:
        self._search, self._rng, self._local_evaluations = search, rng, local_budget
        unit = draw_latin_hypercube(rng, (search.dimensions, search.runs, eagle_count))
        first = search.scale_to_start_region(unit)
        self._population = AdaptivePopulation(
            search, rng, first, settings.min_population, lambda sizes: sizes.astype(np.intp)
        )
        self._radius = max(settings.cluster_factor * (search.high - search.low).min(), 1.0)
        self._best_eagle_value = np.full(search.runs, np.inf)
        self._local_best = np.zeros((search.dimensions, search.runs))
        self._local_best_value = np.full(search.runs, np.inf)
        #: Whether a local search from `_local_best` has already failed; it would fail again.
        self._has_stalled = np.ones(search.runs, dtype=bool)

    def ask(self) -> tuple[Array, Indices]:
        population = self._population
        if not population.is_initialized:
            return population.points, population.sizes
        population.prepare_generation()
        return population.repair_bounds(self._build_mutants()), population.sizes

    def tell(self, points: Array, values: Array) -> None:
        if self._population.is_initialized:
            self._population.select_survivors(points, values)
        else:
            self._population.set_initial_values(values)
        self._search_locally()

    def _build_mutants(self) -> Array:
        """Apply the operators Movement, Mutation I and Mutation II. There is no crossover."""
        population, search, rng = self._population, self._search, self._rng
        x, best = population.points, population.points[..., :1]
        uses_movement, uses_levy, uses_exploration = population.operator_masks
        neighbor = find_nearest_distinct(x, population.sizes, uses_movement)
        # The mutation operators only need any other member to exclude from their partners.
        other = population.draw_indices(population.sizes - 1)
        neighbor = np.where(uses_movement, neighbor, other + (other >= population.index))
        a, b, c = population.draw_partners([population.index, neighbor])
        towards = gather_members(x, neighbor) - x
        towards *= np.exp(-sum_squares(towards)) * uses_movement

        mean = (np.vecdot(x, population.is_active) / population.sizes)[..., None]
        random_offsets = (
            search.scale_to_bounds(draw_latin_hypercube(rng, x.shape, population.sizes)) - mean
        )
        difference = gather_members(population.pool, a) - gather_members(
            population.pool, np.where(uses_movement, b, c)
        )
        mutants = np.where(uses_exploration, random_offsets, difference)
        mutants += towards
        mutants += best
        mutants *= population.scale
        mutants += x * ((1 - population.scale) * uses_movement)

        numerator, denominator = rng.standard_normal((2, search.dimensions, search.runs, 1))
        levy = rng.random(x.shape)
        levy *= _LEVY_SIGMA * numerator / np.abs(denominator) ** (1 / _LEVY_INDEX)
        levy *= uses_levy
        mutants += levy
        return mutants

    def _search_locally(self) -> None:
        """Search from the best member if it improved, and otherwise from the best local result."""
        search, population = self._search, self._population
        best = population.values.argmin(axis=1)
        value = population.values[search.run_indices, best]
        improved, self._best_eagle_value = value < self._best_eagle_value, value
        (runs,) = ((improved | ~self._has_stalled) & (search.remaining > 0)).nonzero()
        if not len(runs) or not self._local_evaluations:
            return
        eagles = population.points[:, runs, best[runs]]
        starts = np.where(improved[runs], eagles, self._local_best[:, runs])
        result = minimize_locally(
            search, starts, runs, self._local_evaluations, radius=self._radius
        )
        better = result.values < self._local_best_value[runs]
        self._has_stalled[runs] = ~better & (self._has_stalled[runs] | ~improved[runs])
        self._local_best[:, runs[better]] = result.points[:, better]
        self._local_best_value[runs[better]] = result.values[better]


def find_nearest_distinct(points: Array, sizes: Indices, is_queried: Mask) -> Indices:
    """Return the index of the nearest active member at a nonzero distance, shape (runs, width).

    Members that are not queried, or that coincide with all the others, get any other member.

    Args:
        points: The population, shape (d, runs, width).
        sizes: Number of active members, shape (runs,).
        is_queried: The members that need a neighbor, shape (runs, width).
    """
    _, runs, width = points.shape
    neighbor = np.tile((np.arange(width) == 0).astype(np.intp), (runs, 1))
    count = is_queried.sum(axis=1).max()
    if not count:
        return neighbor
    queries = (~is_queried).argsort(axis=1, kind="stable")[:, :count]
    is_inactive = np.arange(width) >= sizes[:, None]
    # |q - x|² - |q|² is one matrix product. Centering on the best limits its rounding error.
    centered = points - points[..., :1]
    targets = np.concatenate(
        (-2 * centered, np.where(is_inactive, 1e300, sum_squares(centered))[None])
    )
    sources = np.concatenate((gather_members(centered, queries), np.ones((1, runs, count))))
    nearest = np.empty_like(queries)
    for run_slice, query_slice in iterate_pair_blocks(runs, int(count), width):
        block = sources[:, run_slice, query_slice].transpose(1, 2, 0)
        scores = block @ targets[:, run_slice].swapaxes(0, 1)
        query_members = queries[run_slice, query_slice].ravel()
        scores.reshape(-1, width)[np.arange(len(query_members)), query_members] = np.inf
        nearest[run_slice, query_slice] = scores.argmin(axis=2)

    run, position = (
        (gather_members(points, nearest) == gather_members(points, queries)).all(axis=0).nonzero()
    )
    for query_slice, _ in iterate_pair_blocks(len(run), 1, width):
        # These have a duplicate, so compute their distances directly and exclude the zeros.
        query_runs, query_members = (
            run[query_slice],
            queries[run[query_slice], position[query_slice]],
        )
        squares = sum_squares(points[:, query_runs] - points[:, query_runs, query_members, None])
        squares[(squares == 0) | is_inactive[query_runs]] = np.inf
        others = np.isfinite(squares).any(axis=1)
        nearest[query_runs, position[query_slice]] = np.where(
            others, squares.argmin(axis=1), query_members == 0
        )
    np.put_along_axis(neighbor, queries, nearest, axis=1)
    return neighbor
