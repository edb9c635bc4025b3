"""The base class of the optimizers, and the function that runs one with its polish."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from ..core.arrays import Array, Indices, Mask
from ..core.errors import NoValidPointError
from ..core.parameters import ParameterOverride
from ..core.problem import Problem
from ..core.settings import Settings
from .local import minimize_locally
from .search import Search

#: The polish of a χ² ends when its next step predicts a smaller reduction than this.
CHI2_TOLERANCE = 1e-8
#: Searches agree if their χ² differ by less than this.
AGREEMENT_TOLERANCE = 0.01


class Minima(NamedTuple):
    """The end points of independent local searches.

    Attributes:
        points: Shape (d, runs, searches).
        values: χ², shape (runs, searches); inf if a search did not converge, and NaN if it was
            not run.
        complete: Whether the method's stopping rule was met, shape (runs,).
    """

    points: Array
    values: Array
    complete: Mask


class Method(Settings, frozen=True):
    """An optimizer, as its settings. Its fields are the keys of its INI section."""

    #: Its searches can all end in one wrong basin, so a cheap fit repeats and checks them.
    can_miss_basins: ClassVar[bool] = True

    #: Finish with the local minimizer.
    polish: bool = True

    def compute_default_budget(self, dimensions: int) -> int:
        """Return the number of evaluations for one search, excluding its polish."""
        return 1000 * dimensions

    def collect_warnings(self) -> list[str]:
        """Return warnings about the settings."""
        return self.format_unused_key_warnings()

    def check_search(self, search: Search) -> None:
        """Raise `InputError`, before any evaluation, if this method cannot run `search`."""
        search.check_region()

    def run_search(self, search: Search, rng: np.random.Generator) -> Minima | None:
        """Minimize within the budget of `search`. Only a multistart method returns its minima."""
        raise NotImplementedError


class OptimizationOutcome(NamedTuple):
    """The search state after the polish, and each run's χ² and evaluation count before it."""

    search: Search
    search_values: Array
    search_evaluations: Indices
    #: Whether the polish converged; False without one.
    polished: Mask
    minima: Minima | None

    @property
    def best_run_index(self) -> int:
        """The index of the run with the lowest χ² before the polish, among those tied after it."""
        values = self.search.best_value
        return int(np.where(values <= values.min() + 1e-7, self.search_values, np.inf).argmin())

    @property
    def points(self) -> Array:
        """The best parameter values of each run, shape (runs, d)."""
        return self.search.to_native(self.search.best_point).T


@np.errstate(all="ignore")
def run_optimizer(
    problem: Problem,
    method: Method,
    rng: np.random.Generator,
    *,
    runs: int = 1,
    max_evaluations: int | None = None,
    tolerance: float = CHI2_TOLERANCE,
    native: bool = False,
    start: Mapping[str, ParameterOverride] | None = None,
    target: float = -np.inf,
    keep_trail: bool = False,
) -> OptimizationOutcome:
    """Run independent searches in one batch, and polish their best points.

    Args:
        problem: The χ² to minimize.
        method: The optimizer.
        rng: Source of the draws.
        runs: Number of searches.
        max_evaluations: Budget of each search, including its polish. None uses the method's
            default.
        tolerance: Predicted reduction of χ² below which the polish ends.
        native: Whether to search in the problem's coordinates instead of the unit cube.
        start: Region of the first generation, by parameter name.
        target: A search stops at this χ² or below.
        keep_trail: Whether to store the generations.
    """
    dimensions = len(problem.names)
    budget, reserve = method.compute_default_budget(dimensions), 0
    if max_evaluations is None:
        max_evaluations = budget + compute_polish_budget(dimensions)
    else:
        if method.polish:
            reserve = min(max_evaluations // 5, compute_polish_budget(dimensions) // 5)
        budget = max_evaluations - reserve
    search = Search(
        problem, runs, budget, native=native, start=start, target=target, keep_trail=keep_trail
    )
    method.check_search(search)
    minima = method.run_search(search, rng)
    if np.isinf(search.best_value).all():
        raise NoValidPointError(
            "no valid point: the function was infinite or NaN at all "
            f"{search.evaluation_counts.sum()} points tried; check the bounds and the fixed values"
        )
    values, evaluations = search.best_value.copy(), search.evaluation_counts.copy()
    polished = np.zeros(runs, dtype=bool)
    (unfinished,) = (np.isfinite(values) & (values > target)).nonzero()
    if method.polish and len(unfinished):
        search.budget[unfinished] = max_evaluations
        starts = search.best_point[:, unfinished]
        polished[unfinished] = minimize_locally(
            search, starts, unfinished, compute_polish_budget(dimensions), tolerance=tolerance
        ).converged
    return OptimizationOutcome(search, values, evaluations, polished, minima)


def compute_polish_budget(dimensions: int) -> int:
    """Return the number of evaluations for a complete local search."""
    return (dimensions + 1) * (200 + 20 * dimensions)
