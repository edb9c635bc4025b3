"""Adaptive differential evolution, shared by IMODE and PEOA.

It has a shrinking population with an archive, success-history memories, and three competing
operators (Sallam et al. 2020; Enriquez, Mendoza & Velasco 2022).

Local searches use different amounts of each run's budget, so each run has its own population
size. The arrays are as wide as the largest population. Members beyond a run's size are
inactive, and their value is inf.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..core.arrays import Array, Indices, Mask, gather_members
from ..core.errors import InputError
from .base import Method
from .search import Search

#: Capacity of the archive divided by the population size.
_ARCHIVE_RATIO = 2.6
#: Length of a success history per parameter.
_SLOTS_PER_DIMENSION = 20
#: Sort key of an unused archive entry, which sorts last.
_EMPTY_KEY = np.uint64(2**64 - 1)


def round_half_up(values: Array | float) -> Indices:
    return np.asarray(np.floor(values + 0.5), dtype=np.intp)


class PopulationReductionMethod(Method, frozen=True):
    """Settings of an optimizer whose size falls from `population` to `min_population`."""

    population: int | None = None
    min_population: int = 0

    def __post_init__(self) -> None:
        if self.population and self.population < self.min_population:
            raise InputError(
                f"population: expected at least min_population = {self.min_population}, "
                f"got {self.population}"
            )

    def check_search(self, search: Search) -> None:
        search.check_region()
        search.check_size(self.population or self.min_population)


class SuccessHistory:
    """A ring buffer of recent successful values of a control parameter, for each run."""

    def __init__(self, search: Search) -> None:
        self.slots = np.full((search.runs, _SLOTS_PER_DIMENSION * search.dimensions), 0.2)
        self._runs, self._next_slot = search.run_indices, np.zeros(search.runs, dtype=np.intp)

    def record_successes(self, parameter_values: Array, gains: Array, succeeded: Mask) -> None:
        """Store the gain-weighted Lehmer mean, or 0.5 without advancing if nothing succeeded.

        A slot whose successes were all zero is frozen, as NaN, until such a failure resets it.
        """
        weighted = gains * parameter_values
        mean = np.vecdot(weighted, parameter_values) / weighted.sum(axis=1)
        frozen = np.isnan(self.slots[self._runs, self._next_slot])
        learned = np.where(frozen, np.nan, mean)
        self.slots[self._runs, self._next_slot] = np.where(succeeded, learned, 0.5)
        self._next_slot = (self._next_slot + succeeded) % self.slots.shape[1]


class AdaptivePopulation:
    """The members, archive and adaptive control parameters of every run.

    `points`, (d, runs, width), and `values`, (runs, width), are sorted by increasing value
    after each `prepare_generation`.

    Args:
        search: State of the runs.
        rng: Source of the draws.
        initial_points: The first generation, shape (d, runs, width).
        min_size: Population size when the budget is exhausted.
        rounding: Converts the linearly decreasing population sizes to integers.
    """

    def __init__(
        self,
        search: Search,
        rng: np.random.Generator,
        initial_points: Array,
        min_size: int,
        rounding: Callable[[Array], Indices],
    ) -> None:
        self.search, self.rng = search, rng
        self.points, self.values = (
            initial_points,
            np.full((search.runs, initial_points.shape[2]), np.inf),
        )
        self._max_size, self._min_size, self._rounding = initial_points.shape[2], min_size, rounding
        self.sizes = np.full(search.runs, self._max_size)
        self.operator_fractions = np.full((3, search.runs), 1 / 3)
        self.scale_memory = SuccessHistory(search)
        self.is_initialized = False
        #: The parents, followed by the archive.
        self.pool = initial_points
        self.archive_sizes = np.zeros(search.runs, dtype=np.intp)
        self._to_archive = np.zeros(self.values.shape, dtype=bool)

    def set_initial_values(self, values: Array) -> None:
        """Store the values of the first generation, shape (runs, width)."""
        self.values, self.is_initialized = values.copy(), True

    def prepare_generation(self) -> None:
        """Start a generation: shrink, sort, and draw each member's F and operator."""
        search, rng = self.search, self.rng
        was_active = np.arange(self.values.shape[1]) < self.sizes[:, None]
        progress = search.evaluation_counts / np.maximum(search.budget, 1)
        planned = self._rounding(self._max_size + (self._min_size - self._max_size) * progress)
        self.sizes = np.minimum(np.maximum(planned, self._min_size), self.sizes)
        self.index = np.arange(self.sizes.max())
        self.is_active = self.index < self.sizes[:, None]
        # Clip infinite χ² to the largest float, so that active members sort before inactive
        # members (inf).
        ranked = np.where(was_active, np.minimum(self.values, np.finfo(float).max), np.inf)
        order = ranked.argsort(axis=1)[:, : len(self.index)]
        self.points = gather_members(self.points, order)
        self.values = np.where(self.is_active, gather_members(self.values, order), np.inf)
        self.pool = np.concatenate((self.points, self._update_archive()), axis=2)

        self.slot = self.draw_indices(self.scale_memory.slots.shape[1])
        center = gather_members(self.scale_memory.slots, self.slot)
        # Draw from a Cauchy distribution truncated to positive values, by inverting its
        # cumulative distribution.
        lowest = np.arctan(-10 * center)
        angle = lowest + (np.pi / 2 - lowest) * rng.random(center.shape)
        self.scale = np.minimum(np.maximum(center + 0.1 * np.tan(angle), 1e-12), 1.0)
        self.assign_operators(rng.random(center.shape))

    def assign_operators(self, draws: Array) -> None:
        """Set `operator_masks`, (3, runs, width), from one number in [0, 1) per member."""
        first = draws <= self.operator_fractions[0, :, None]
        third = draws > (self.operator_fractions[0] + self.operator_fractions[1])[:, None]
        self.operator_masks = np.array([first, ~(first | third), third]) & self.is_active

    def draw_indices(self, counts: Indices | int) -> Indices:
        """Draw an index below its run's entry of `counts` for every member."""
        draws = self.rng.random(self.is_active.shape)
        draws *= counts if isinstance(counts, int) else counts[:, None]
        return draws.astype(np.intp)

    def draw_partners(self, excluded: Sequence[Indices]) -> tuple[Indices, Indices, Indices]:
        """Draw indices into `pool`: a and c from the population, and b also from the archive.

        Each has shape (runs, width). They differ from each other and from `excluded`, whose
        entries must be distinct too.
        """
        ordered: list[Indices] = []

        def exclude_index(index: Indices) -> None:
            for position, other in enumerate(ordered):
                ordered[position], index = np.minimum(other, index), np.maximum(other, index)
            ordered.append(index)

        def draw_index(counts: Indices) -> Indices:
            index = self.draw_indices(counts - len(ordered))
            for other in ordered:
                index += index >= other
            return index

        for index in excluded:
            exclude_index(index)
        exclude_index(a := draw_index(self.sizes))
        exclude_index(c := draw_index(self.sizes))
        b = draw_index(self.sizes + self.archive_sizes)
        b += (b >= self.sizes[:, None]) * (len(self.index) - self.sizes[:, None])
        return a, b, c

    def repair_bounds(self, mutants: Array) -> Array:
        """Move coordinates into the bounds by one of three rules, drawn per run and generation.

        The rules are the midpoint of parent and bound, the bound itself, and a uniform draw.
        """
        search = self.search
        inside = np.fmin(np.fmax(search.wrap_periodic(mutants), search.low), search.high)
        rule = self.rng.integers(3, size=search.runs)
        (violations,) = (inside != mutants).ravel().nonzero()
        dimension, run = np.divmod(violations // len(self.index), search.runs)
        bound = inside.take(violations)
        low, high = search.low.take(dimension), search.high.take(dimension)
        redrawn = np.minimum(low + self.rng.random(len(violations)) * (high - low), high)
        midpoint = (self.points.take(violations) + bound) / 2
        inside.put(violations, np.choose(rule[run], (midpoint, bound, redrawn)))
        return inside

    def select_survivors(self, trials: Array, values: Array) -> tuple[Array, Mask]:
        """Keep the strictly better trials, and update the operator fractions and the history of F.

        Return each member's decrease in χ², (runs, width), and whether each run had any,
        (runs,).
        """
        better = values < self.values
        learnable = better & (self.values < np.inf)
        gains = np.where(learnable, self.values - values, 0.0)
        relative = gains / np.maximum(np.abs(self.values), 1e-300)
        rates = np.vecdot(self.operator_masks, relative) / np.maximum(
            self.operator_masks.sum(axis=2), 1
        )
        fractions = np.minimum(np.maximum(rates / rates.sum(axis=0), 0.1), 0.9)
        self.operator_fractions = np.where((fractions * rates > 0).all(axis=0), fractions, 1 / 3)
        succeeded = gains.max(axis=1) > 0
        self.scale_memory.record_successes(self.scale, gains, succeeded)
        self._to_archive = learnable
        self.points = np.where(better, trials, self.points)
        self.values = np.minimum(values, self.values)
        return gains, succeeded

    def _update_archive(self) -> Array:
        """Add the replaced parents, drop duplicates, and evict at random down to capacity.

        One sort does it all. Its key is a freshly salted hash of the point, so equal points
        become adjacent, and the order is otherwise random; its low bits carry the position.
        """
        width, parents = self.pool.shape[2], self._to_archive.shape[1]
        salt = self.rng.bit_generator.random_raw(len(self.pool)) | np.uint64(1)
        keys = np.einsum("j,jrn->rn", salt, self.pool.view(np.uint64))
        position_bits = np.uint64((1 << width.bit_length()) - 1)
        keys &= ~position_bits
        keys |= np.arange(width, dtype=np.uint64)
        is_archived = np.arange(width - parents) < self.archive_sizes[:, None]
        keys = np.where(np.concatenate((self._to_archive, is_archived), axis=1), keys, _EMPTY_KEY)
        keys.sort(axis=1)
        repeated = ((keys[:, 1:] ^ keys[:, :-1]) <= position_bits) & (keys[:, 1:] != _EMPTY_KEY)
        if repeated.any():
            keys[:, 1:][repeated] = _EMPTY_KEY
            keys.sort(axis=1)
        capacity = round_half_up(_ARCHIVE_RATIO * self.sizes)
        self.archive_sizes = np.minimum((keys != _EMPTY_KEY).sum(axis=1), capacity)
        kept = (keys[:, : self.archive_sizes.max()] & position_bits).view(np.intp)
        return gather_members(self.pool, np.minimum(kept, width - 1))
