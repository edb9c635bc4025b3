"""Improved multi-operator differential evolution (Sallam et al. 2020), after its authors' code."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..core.arrays import Array, Indices, gather_members, sum_squares
from ..core.citations import EAGLE_PAPER
from ..core.settings import Fraction
from .adaptive_de import (
    AdaptivePopulation,
    PopulationReductionMethod,
    SuccessHistory,
    round_half_up,
)
from .local import minimize_locally
from .search import Search, run_generations

_Size = Annotated[int, msgspec.Meta(ge=4, le=10**9)]
#: Probability that a generation uses binomial instead of exponential crossover.
_BINOMIAL_PROBABILITY = 0.4
#: Fraction of the budget during which binomial crossover uses the smallest CR.
_AXIS_MOVE_FRACTION = 0.5
#: Fraction of the budget after which the local search may run.
_LOCAL_START_FRACTION = 0.85
#: Fraction of the budget that one local search may use.
_LOCAL_BUDGET_FRACTION = 0.02
#: SQP's default tolerance on χ². A smaller decrease would only fill the population with copies
#: of the best point.
_LOCAL_TOLERANCE = 1e-6
#: Relative range of the values below which a population has collapsed.
_COLLAPSE_TOLERANCE = 1e-12


class IMODE(PopulationReductionMethod, frozen=True):
    """Multi-operator differential evolution."""

    citations = ("Sallam et al. 2020, IEEE CEC", EAGLE_PAPER)

    #: Unset: 6 d², but at most a quarter of the budget.
    population: _Size | None = None
    min_population: _Size = 4
    shares: Literal["gain", "quality_diversity"] = "gain"
    local_search_probability: Fraction = 0.1

    def run_search(self, search: Search, rng: np.random.Generator) -> None:
        default_size = min(6 * search.dimensions**2, int(search.budget.max()) // 4)
        size = self.population or max(default_size, self.min_population)
        search.check_size(size)
        run_generations(search, _IMODEUpdateRule(self, search, rng, size), rng)


class _IMODEUpdateRule:
    """The `UpdateRule` of IMODE."""

    def __init__(
        self, settings: IMODE, search: Search, rng: np.random.Generator, size: int
    ) -> None:
        self._settings, self._search, self._rng = settings, search, rng
        first = search.scale_to_start_region(rng.random((search.dimensions, search.runs, size)))
        min_size = settings.min_population
        self._population = AdaptivePopulation(search, rng, first, min_size, round_half_up)
        self._rate_memory = SuccessHistory(search)
        self._local_probability = np.full(search.runs, settings.local_search_probability)

    def ask(self) -> tuple[Array, Indices]:
        population = self._population
        if not population.is_initialized:
            return population.points, population.sizes
        population.prepare_generation()
        if self._settings.shares == "quality_diversity":
            # That rule splits the population exactly, instead of drawing for each member.
            keys = self._rng.random(population.is_active.shape) + ~population.is_active
            population.assign_operators((keys.argsort(axis=1) + 0.5) / population.sizes[:, None])
        self._rates = self._draw_crossover_rates()
        return self._apply_crossover(
            population.repair_bounds(self._build_mutants())
        ), population.sizes

    def tell(self, points: Array, values: Array) -> None:
        population = self._population
        if not population.is_initialized:
            population.set_initial_values(values)
            return
        self._rate_memory.record_successes(
            self._rates, *population.select_survivors(points, values)
        )
        if self._settings.shares == "quality_diversity":
            population.operator_fractions = compute_quality_diversity_fractions(population)
        self._search_locally()

    def _draw_crossover_rates(self) -> Array:
        """Draw each member's crossover rate CR, sorted so that the best member changes least."""
        population = self._population
        center = gather_members(self._rate_memory.slots, population.slot)
        # fmax turns the NaN of a frozen slot into 0.
        rates = np.minimum(np.fmax(center + 0.1 * self._rng.standard_normal(center.shape), 0), 1)
        return np.sort(np.where(population.is_active, rates, 1.0), axis=1)

    def _build_mutants(self) -> Array:
        """Apply operators 1 to 3 of the eagle paper's section 4.3."""
        population = self._population
        first, _, third = population.operator_masks
        a, b, c = population.draw_partners([population.index])
        top_quarter = np.maximum(round_half_up(0.25 * population.sizes), 1)[:, None]
        top_half = np.maximum(round_half_up(0.5 * population.sizes), 2)[:, None]
        top = np.where(third, top_half, top_quarter)
        best = (self._rng.random(third.shape) * top).astype(np.intp)
        mutants = gather_members(population.pool, best)
        mutants += gather_members(population.pool, a)
        mutants -= gather_members(population.pool, np.where(first, b, c))
        mutants *= population.scale
        mutants += population.points * ((1 - population.scale) * ~third)
        return mutants

    def _apply_crossover(self, mutants: Array) -> Array:
        """Return trial points, (d, runs, width), that combine `mutants` with their parents."""
        population, dimensions = self._population, self._search.dimensions
        binomial = (self._rng.random(self._search.runs) < _BINOMIAL_PROBABILITY)[:, None]
        start = population.draw_indices(dimensions)
        # As in the authors' code, binomial crossover gives every member the smallest CR. Such
        # moves along one axis prevent premature convergence to the widest basin. Later they
        # would only slow the convergence for correlated parameters.
        is_early = (self._search.evaluation_counts < _AXIS_MOVE_FRACTION * self._search.budget)[
            :, None
        ]
        rates = np.where(binomial & is_early, self._rates[:, :1], self._rates)
        from_mutant = self._rng.random(mutants.shape) < rates
        # Exponential crossover runs right from its start until a draw fails, and does not wrap.
        for j in range(dimensions):
            from_mutant[j] &= binomial | (from_mutant[j - 1] & (start < j)) if j else binomial
            from_mutant[j] |= start == j
        return np.where(from_mutant, mutants, population.points)

    def _search_locally(self) -> None:
        """Search locally in late or collapsed runs. An improvement replaces the worst member."""
        search, population = self._search, self._population
        worst_values = np.where(population.is_active, population.values, -np.inf)
        # A collapsed population cannot improve, but a search from a random point may.
        spread = worst_values.max(axis=1) - search.best_value
        has_collapsed = spread < _COLLAPSE_TOLERANCE * np.maximum(np.abs(search.best_value), 1)
        is_late = search.evaluation_counts > _LOCAL_START_FRACTION * search.budget
        if not (is_late | has_collapsed).any():
            return
        drawn = is_late & (self._rng.random(search.runs) < self._local_probability)
        can_continue = np.isfinite(search.best_value) & (search.remaining > 0)
        (runs,) = ((drawn | has_collapsed) & can_continue).nonzero()
        if not len(runs):
            return
        before, max_evaluations = (
            search.best_value[runs],
            math.ceil(_LOCAL_BUDGET_FRACTION * search.budget.max()),
        )
        random_points = search.scale_to_start_region(
            self._rng.random((search.dimensions, search.runs, 1))
        )
        starts = np.where(has_collapsed, random_points[..., 0], search.best_point)[:, runs]
        result = minimize_locally(search, starts, runs, max_evaluations, tolerance=_LOCAL_TOLERANCE)
        better = result.values < before - _LOCAL_TOLERANCE
        factor = np.where(better, 1, 0.1)
        self._local_probability[runs] = factor * self._settings.local_search_probability
        improved_runs = runs[better]
        worst = worst_values[improved_runs].argmax(axis=1)
        population.points[:, improved_runs, worst] = result.points[:, better]
        population.values[improved_runs, worst] = result.values[better]


def compute_quality_diversity_fractions(population: AdaptivePopulation) -> Array:
    """Return the fraction of members for each operator, (3, runs), by the IMODE paper's rule.

    It favors operators with a low best value and diverse members.
    """
    values = np.where(population.operator_masks, population.values, np.inf)
    quality, leaders = (
        values.min(axis=2),
        gather_members(population.points, values.argmin(axis=2).T),
    )
    spread = np.sqrt([sum_squares(population.points - leaders[..., [o]]) for o in range(3)])
    diversity = np.vecdot(population.operator_masks, spread) / population.operator_masks.sum(axis=2)
    # The rule presumes positive values; others are measured from the lowest.
    quality -= np.minimum(quality.min(axis=0), 0)
    merit = 1 - quality / quality.sum(axis=0) + diversity / diversity.sum(axis=0)
    fractions = np.clip(merit / merit.sum(axis=0), 0.1, 0.9)
    return np.where(np.isfinite(fractions).all(axis=0), fractions / fractions.sum(axis=0), 1 / 3)
