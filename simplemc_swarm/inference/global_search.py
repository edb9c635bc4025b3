"""Search for the best fit, and repeat the search until it passes its checks."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from ..core.arrays import Array, Mask
from ..core.errors import InputError, NoValidPointError
from ..core.parameters import ParameterOverride
from ..core.problem import Problem
from ..core.settings import Count, Settings
from ..optimizers.base import AGREEMENT_TOLERANCE, Method, OptimizationOutcome, run_optimizer
from ..optimizers.maxlike import MaxLike
from ..optimizers.multistart import Auto
from . import search_region
from .basins import find_basins, get_search_ends
from .evaluation_monitor import EvaluationMonitor
from .fisher import (
    DEGENERATE,
    NOT_MINIMUM,
    UNCONSTRAINED,
    FisherErrors,
    count_hessian_evaluations,
    estimate_errors,
    remove_degenerate_errors,
)
from .fit_result import Basin
from .multiscale_search import MultiscaleSearch, find_unsearched_axes

#: A capped fit probes for a narrower box only if its remaining budget is this many probe costs.
_MIN_BUDGET_IN_PROBES = 20
#: The default number of independent searches of a population method on a cheap problem.
_DEFAULT_REPEAT_COUNT = 4
#: Searches whose χ² is within this of the best one may have ended along a flat direction.
_FLAT_CHI2_TOLERANCE = 1e-3
#: A box whose width is fewer σ than this shortens the steps that measure the Hessian.
_MIN_BOX_WIDTH_IN_SIGMA = 5
#: The statuses that a box narrower than the errors can cause.
_BOX_DEPENDENT_STATUSES = (UNCONSTRAINED, DEGENERATE, NOT_MINIMUM)
#: The maximum number of times that the search restarts at a lower minimum found elsewhere.
_MAX_RESTARTS = 3


class FitSettings(Settings, frozen=True):
    """The INI keys that every optimizer's section has, in addition to `polish`."""

    compute_errors: bool = True
    #: The number of independent searches. The default is four for a population method on a cheap
    #: problem without `max_evaluations`, and one otherwise.
    repeats: Count | None = None
    #: The evaluation limit of the whole fit: every search, its polish, and the errors.
    max_evaluations: Count | None = None
    nproc: Annotated[int, msgspec.Meta(ge=0)] = 1

    def count_reserved_evaluations(self, problem: Problem) -> int:
        """Return the number of evaluations to reserve for the errors and the final χ²."""
        if not self.compute_errors:
            return 1
        measurement_cost = count_hessian_evaluations(len(problem.names))
        if search_region.find_boxed_axes(problem).any():
            # The errors may have to be measured again, in a wider box.
            return 1 + 2 * measurement_cost + search_region.get_probe_cost(problem)
        return 1 + measurement_cost

    def allocate_budget(self, problem: Problem, method: Method) -> tuple[int, int | None]:
        """Return the number of searches, and the evaluation limit of each; None for no limit."""
        if self.max_evaluations is None:
            default_repeats = (
                _DEFAULT_REPEAT_COUNT if problem.is_cheap and method.can_miss_basins else 1
            )
            return self.repeats or default_repeats, None
        repeats = self.repeats or 1
        reserved_evaluations = self.count_reserved_evaluations(problem)
        evaluations_per_search = (self.max_evaluations - reserved_evaluations) // repeats
        if evaluations_per_search < 1:
            raise InputError(
                f"max_evaluations = {self.max_evaluations} leaves nothing for the search; "
                f"the errors and the final χ² take {reserved_evaluations}"
            )
        return repeats, evaluations_per_search


class SearchReport(NamedTuple):
    """The final search with its errors and checks. The box of `problem` resolves its minimum."""

    problem: Problem
    outcome: OptimizationOutcome
    errors: FisherErrors | None
    basins: tuple[Basin, ...]
    #: The χ² at the end of each independent search.
    end_values: Array
    #: The lowest χ² of any wider search; inf if there was none.
    alternative_chi2: float
    #: The evaluations of earlier searches, whose outcome was discarded.
    discarded_evaluations: int
    #: The evaluations that the checks used.
    check_evaluations: int
    warnings: list[str]


class BestFitSearch:
    """A search that finds the best fit, measures its errors, and looks for other minima.

    Args:
        optimizer: The method of the main search.
        settings: The number of searches and their budget.
        seed: The seed of every search.
        monitor: Distributes and records the evaluations.
        is_limit_strict: Whether `settings.max_evaluations` also limits the checks. A default limit
            applies only to the main search.
    """

    def __init__(
        self,
        optimizer: Method,
        settings: FitSettings,
        seed: int,
        monitor: EvaluationMonitor,
        is_limit_strict: bool,
    ) -> None:
        self._optimizer, self._settings, self._seed, self._monitor = (
            optimizer,
            settings,
            seed,
            monitor,
        )
        self._max_evaluations = (is_limit_strict and settings.max_evaluations) or np.inf
        self._search_evaluations = self._check_evaluations = 0
        self._warnings: list[str] = []

    def find_best_fit(
        self, problem: Problem, start: Mapping[str, ParameterOverride] | None
    ) -> SearchReport:
        """Search from the region `start`, or by default from the problem's box."""
        optimizer = self._optimizer
        repeats, search_limit = self._settings.allocate_budget(problem, optimizer)
        is_global = optimizer.polish and not start and not isinstance(optimizer, MaxLike)
        other_points, other_chi2 = np.empty((0, len(problem.names))), np.empty(0)
        if not start:
            # Balancing may use a tenth of the budget, which leaves most of it for the search.
            remaining_budget = self._get_search_budget(problem)
            problem, self._check_evaluations = search_region.balance_starting_box(
                problem, remaining_budget / 10
            )
            remaining_budget -= self._check_evaluations
            search_limit = search_limit and int(min(search_limit, remaining_budget / repeats))
        for restart_count in range(_MAX_RESTARTS + 1):
            problem, outcome = self._search_until_resolved(problem, repeats, search_limit, start)
            best_point = outcome.points[outcome.best_run_index]
            chi2 = float(outcome.search.best_value[outcome.best_run_index])
            with self._monitor(problem) as monitored:
                widened_problem, errors = self._measure_errors(monitored, best_point, chi2)
                axes = find_unsearched_axes(problem, _get_sigmas(problem, errors))
                problem = problem.with_parameters(widened_problem.parameters)
                if is_global:
                    multiscale_search = self._search_full_bounds(
                        monitored, best_point, chi2, errors, axes
                    )
                    other_points = np.vstack((other_points, multiscale_search.points))
                    other_chi2 = np.append(other_chi2, multiscale_search.values)
            alternative_chi2 = float(other_chi2.min(initial=np.inf))
            remaining_budget = self._get_search_budget(problem) - (
                errors.n_evaluations if errors else 0
            )
            if (
                alternative_chi2 > chi2 - AGREEMENT_TOLERANCE
                or restart_count == _MAX_RESTARTS
                or remaining_budget
                < 2 * _MIN_BUDGET_IN_PROBES * search_region.get_probe_cost(problem) * repeats
            ):
                break
            self._check_evaluations += errors.n_evaluations if errors else 0
            problem, cost = search_region.find_widest_box(
                problem,
                other_points[other_chi2.argmin()],
                axes,
                search_region.SEARCH_BOX_STEP,
                remaining_budget / 2,
            )
            self._check_evaluations += cost
            search_limit = search_limit and int(
                min(search_limit, (remaining_budget - cost) / repeats)
            )

        widest_outcome = outcome
        if optimizer.can_miss_basins and problem.is_cheap and repeats > 1 and search_limit is None:
            try:
                # Populations often agree on the wrong basin.
                widest_outcome = run_optimizer(
                    problem, Auto(), np.random.default_rng([self._seed, 2])
                )
                alternative_chi2 = min(alternative_chi2, float(widest_outcome.search.best_value[0]))
                self._check_evaluations += int(widest_outcome.search.evaluation_counts[0])
            except NoValidPointError:
                self._check_evaluations += Auto().compute_default_budget(len(best_point))
        if errors:
            points, values = get_search_ends(widest_outcome)
            errors = remove_degenerate_errors(
                errors, problem, points[np.abs(values - chi2) < _FLAT_CHI2_TOLERANCE]
            )
        points, values = get_search_ends(outcome)
        # The first basin must be the best fit. A lower minimum is reported as a failure.
        is_listed = other_chi2 > chi2 - AGREEMENT_TOLERANCE
        points = np.vstack((points, other_points[is_listed]))
        values = np.append(values, np.maximum(other_chi2[is_listed], chi2))
        sigmas = _get_sigmas(problem, errors)
        basins, cost = find_basins(
            problem, points, values, sigmas, self._get_remaining_budget(errors)
        )
        return SearchReport(
            problem,
            outcome,
            errors,
            basins,
            values,
            alternative_chi2,
            self._search_evaluations - int(outcome.search.evaluation_counts.sum()),
            self._check_evaluations + cost,
            list(dict.fromkeys(self._warnings)),
        )

    def _get_remaining_budget(self, errors: FisherErrors | None = None) -> float:
        """Return the evaluations that remain after `errors` and the final χ²."""
        evaluation_count = self._search_evaluations + self._check_evaluations
        return (
            self._max_evaluations - evaluation_count - (errors.n_evaluations if errors else 0) - 1
        )

    def _get_search_budget(self, problem: Problem) -> float:
        """Return the evaluations that remain for searches."""
        evaluation_count = self._search_evaluations + self._check_evaluations
        return (
            self._max_evaluations
            - evaluation_count
            - self._settings.count_reserved_evaluations(problem)
        )

    def _search_until_resolved(
        self,
        problem: Problem,
        repeats: int,
        search_limit: int | None,
        start: Mapping[str, ParameterOverride] | None,
    ) -> tuple[Problem, OptimizationOutcome]:
        """Run the optimizer, and repeat while the box is too wide or the physics fails its audit.

        Returns:
            The problem in the box of the selected attempt, and that attempt's outcome.
        """
        attempts: list[tuple[Problem, OptimizationOutcome]] = []
        probe_cost = search_region.get_probe_cost(problem)
        while True:
            with self._monitor(problem) as monitored:
                outcome = run_optimizer(
                    monitored,
                    self._optimizer,
                    np.random.default_rng(self._seed),
                    runs=repeats,
                    max_evaluations=search_limit,
                    start=start,
                    keep_trail=True,
                )
            self._search_evaluations += int(outcome.search.evaluation_counts.sum())
            if not problem.physics.verify_best_fit(outcome.points[outcome.best_run_index]):
                attempts = []
                self._warnings.append(
                    "a check at the best fit failed, so the search was repeated more accurately"
                )
                continue
            attempts.append((problem, outcome))
            remaining_budget = self._get_search_budget(problem)
            if (
                all(p.reach for p in problem.parameters)
                or remaining_budget < _MIN_BUDGET_IN_PROBES * probe_cost
            ):
                break
            # If χ² is flat at the best point, it may still be unresolved at the starting point.
            for center in (outcome.points[outcome.best_run_index], problem.start):
                self._check_evaluations += probe_cost
                if shrunk_problem := search_region.shrink_search_region(problem, center):
                    break
            else:
                break
            problem, start = shrunk_problem, None
            remaining_budget = self._get_search_budget(problem)
            search_limit = search_limit and int(
                max(min(search_limit, remaining_budget / repeats), 1)
            )

        # The last box resolves its minimum best, unless an earlier search reached a lower χ².
        minima = np.array([outcome.search.best_value.min() for _, outcome in attempts])
        return attempts[np.flatnonzero(minima < minima.min() + AGREEMENT_TOLERANCE)[-1]]

    def _measure_errors(
        self, problem: Problem, best_point: Array, chi2: float
    ) -> tuple[Problem, FisherErrors | None]:
        """Measure the errors, and widen the box wherever it, and not the bounds, limits them."""
        if not self._settings.compute_errors:
            return problem, None
        errors = estimate_errors(problem, best_point, chi2, self._get_remaining_budget())
        expandable_axes = search_region.find_boxed_axes(problem)
        while expandable_axes.any():
            axes = _MIN_BOX_WIDTH_IN_SIGMA * _get_sigmas(problem, errors) > problem.domain.width
            axes |= [errors.status.get(name) in _BOX_DEPENDENT_STATUSES for name in problem.names]
            axes &= expandable_axes
            remaining_budget = self._get_remaining_budget(errors) - count_hessian_evaluations(
                len(best_point)
            )
            if not axes.any() or remaining_budget < search_region.get_probe_cost(problem):
                break
            expandable_axes &= ~axes
            problem, cost = search_region.find_widest_box(
                problem, best_point, axes, budget=remaining_budget
            )
            self._check_evaluations += cost + errors.n_evaluations
            errors = estimate_errors(problem, best_point, chi2, self._get_remaining_budget())
        return problem, errors

    def _search_full_bounds(
        self,
        problem: Problem,
        best_point: Array,
        chi2: float,
        errors: FisherErrors | None,
        axes: Mask,
    ) -> MultiscaleSearch:
        """Look for the minima that the search of the box may have missed along `axes`, (d,)."""
        rng = np.random.default_rng([self._seed, 5])
        multiscale_search = MultiscaleSearch(
            problem, best_point, chi2, rng, self._get_remaining_budget(errors)
        )
        if axes.any():
            multiscale_search.search_all_scales(axes, _get_sigmas(problem, errors))
        self._check_evaluations += multiscale_search.evaluation_count
        boxed_names = np.array(problem.names)[search_region.find_boxed_axes(problem)]
        if len(boxed_names) and not multiscale_search.is_complete:
            self._warnings.append(
                f"max_evaluations = {self._max_evaluations} is too low to search the whole bounds "
                f"of {', '.join(boxed_names)}, so another minimum is not ruled out"
            )
        return multiscale_search


def _get_sigmas(problem: Problem, errors: FisherErrors | None) -> Array:
    """Return each parameter's error, (d,); NaN where there is none."""
    return np.sqrt(errors.covariance.diagonal()) if errors else np.full(len(problem.names), np.nan)
