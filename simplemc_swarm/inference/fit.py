"""The `fit` function and its analyzer, which searches, polishes, computes errors and checks."""

import time
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np

from ..core.arrays import Array, LazyMapping
from ..core.errors import NoValidPointError, require_type
from ..core.parameters import ParameterOverride, ParameterSpace
from ..core.problem import EvaluationCost, Problem
from ..core.settings import read_settings, split_keys
from ..optimizers.base import AGREEMENT_TOLERANCE, Method
from ..optimizers.catalog import OPTIMIZERS, choose_optimizer
from ..optimizers.maxlike import MaxLike
from ..optimizers.multistart import Auto
from ..optimizers.search import Search
from . import convergence
from .analyzer import (
    AnalysisContext,
    Analyzer,
    PathStem,
    ProgressCallback,
    Sections,
    analyze_problem,
    compute_chi2_fingerprint,
)
from .error_propagation import propagate_errors
from .evaluation_monitor import EvaluationMonitor
from .failures import FailureLog
from .fit_result import FitResult, PopulationTrace
from .global_search import BestFitSearch, FitSettings, SearchReport
from .goodness_of_fit import check_goodness_of_fit, count_degrees_of_freedom
from .result import build_result_settings

#: The default budget of each search, in gradient evaluations, if χ² needs an external solver.
_EXTERNAL_SOLVER_STEP_COUNT = 400
#: The settings of `auto` within that budget.
_REDUCED_AUTO = Auto(min_searches=6, min_agreeing=2, unseen_share=0.2)
#: With less of the prior valid, searches spend their time on costly points without a solution.
_MIN_VALID_FRACTION = 0.1
#: The number of points from which the valid fraction of the prior is estimated.
_VALIDITY_POINT_COUNT = 100


def fit(
    problem: Problem,
    analyzer: str | None = None,
    /,
    *,
    seed: int | None = None,
    start: Mapping[str, ParameterOverride] | None = None,
    compute_errors: bool = True,
    repeats: int | None = None,
    max_evaluations: int | None = None,
    nproc: int = 1,
    executor: Executor | None = None,
    checkpoint: PathStem | None = None,
    progress: ProgressCallback | None = None,
    **keys: Any,
) -> FitResult:
    """Find the best fit and its errors.

    Args:
        problem: The problem to fit.
        analyzer: ``auto`` (the default), ``pso``, ``imode``, ``peoa``, ``ga``, ``ga_deap`` or
            ``maxlike``. It may also be given as ``method=``.
        seed: The same seed gives the same result. None draws one, which the result records.
        start: The (low, high) region in which the search begins, by parameter name.
        compute_errors: Whether to measure the Hessian at the best fit.
        repeats: The number of independent searches. None is four for a population method on a cheap
            problem.
        max_evaluations: The maximum number of evaluations of χ² in the whole fit.
        nproc: The number of processes that evaluate a costly likelihood.
        executor: Any `concurrent.futures.Executor`, instead of `nproc`.
        checkpoint: The stem of a directory's name, from which an interrupted fit of a Boltzmann
            code, or of another slow solver, resumes.
        progress: A function that receives progress messages, for a costly likelihood.
        **keys: The keys of the optimizer's INI section, such as ``nparticles`` or ``polish``.

    Returns:
        The best fit, its covariance, and its convergence diagnostics.
    """
    require_type("start", start, Mapping | None, "a dict of values or ranges by name")
    name, _ = choose_optimizer(analyzer, keys)
    keys |= dict(
        compute_errors=compute_errors, repeats=repeats, max_evaluations=max_evaluations, nproc=nproc
    )
    fit_analyzer = FitAnalyzer.from_sections(name, {name: keys})
    context = AnalysisContext.from_seed(
        seed, parameter_inputs=start or {}, executor=executor, progress=progress
    )
    return analyze_problem(fit_analyzer, problem, context, checkpoint)


@dataclass
class FitAnalyzer(Analyzer):
    """The analyzer that runs an optimizer, with its polish, errors and checks."""

    name: str
    method: Method
    settings: FitSettings
    #: Whether `settings.max_evaluations` is a default, which limits only the main search.
    has_default_limit: bool = False
    #: The warnings about that default limit, for the result.
    limit_warnings: tuple[str, ...] = ()

    result_class = FitResult
    input_section = "start"

    @classmethod
    def from_sections(cls, name: str, sections: Sections) -> Self:
        method_keys, fit_keys = split_keys(
            [OPTIMIZERS[name], FitSettings], sections.get(name, {}), name
        )
        method = read_settings(OPTIMIZERS[name], method_keys, name)
        return cls(name, method, read_settings(FitSettings, fit_keys, name))

    def get_options(self) -> dict[str, Any]:
        return self.method.as_dict() | self.settings.as_dict()

    def get_file_suffix(self, problem: Problem) -> str:
        return f"{self.name}_optimization"

    def can_resume(self, problem: Problem) -> bool:
        return problem.cost == EvaluationCost.EXTERNAL_SOLVER

    def _adapt_to_problem(self, problem: Problem) -> FitAnalyzer:
        """Return the analyzer with a default evaluation limit if `problem` is very costly.

        That is so if χ² needs an external solver, or if most of the prior has no solution. An
        analyzer whose method or `max_evaluations` the user has set is returned unchanged.
        """
        if self.method != type(self.method)() or self.settings.max_evaluations:
            return self
        valid_fraction = _estimate_valid_fraction(problem)
        is_mostly_invalid = valid_fraction < _MIN_VALID_FRACTION
        if problem.cost != EvaluationCost.EXTERNAL_SOLVER and not is_mostly_invalid:
            return self
        search_budget = (
            _EXTERNAL_SOLVER_STEP_COUNT * (len(problem.names) + 1) * (self.settings.repeats or 1)
        )
        max_evaluations = search_budget + self.settings.count_reserved_evaluations(problem)
        method = _REDUCED_AUTO if isinstance(self.method, Auto) else self.method
        settings = msgspec.structs.replace(self.settings, max_evaluations=max_evaluations)
        warning = (
            f"only about {valid_fraction:.0%} of the prior has a solution, so the search was "
            f"limited to {max_evaluations} evaluations; narrow the bounds, or set max_evaluations"
        )
        warnings = (warning,) if is_mostly_invalid else ()
        return FitAnalyzer(
            self.name, method, settings, has_default_limit=True, limit_warnings=warnings
        )

    def check_input(self, problem: Problem, context: AnalysisContext) -> None:
        repeats, _ = self.settings.allocate_budget(problem, self.method)
        self.method.check_search(Search(problem, repeats, 1, start=context.parameter_inputs))

    def run_analysis(self, problem: Problem, context: AnalysisContext) -> FitResult:
        start_time = time.perf_counter()
        adapted = self._adapt_to_problem(problem)
        if context.checkpoint:
            context.checkpoint.confirm_fingerprint(compute_chi2_fingerprint(problem, problem.start))
        failure_log = FailureLog(problem)
        monitor = EvaluationMonitor(context, adapted.settings.nproc, failure_log)
        search = BestFitSearch(
            adapted.method,
            adapted.settings,
            context.seed,
            monitor,
            is_limit_strict=not adapted.has_default_limit,
        )
        try:
            report = search.find_best_fit(problem, context.parameter_inputs)
        except NoValidPointError:
            failure_log.raise_first_failure()
            raise
        options, fields = (
            adapted.get_options() | {"repeats": report.outcome.search.runs},
            _build_result_fields(adapted.method, report, failure_log),
        )
        fields["warnings"] += adapted.limit_warnings
        fields["warnings"] += tuple(context.checkpoint.cautions if context.checkpoint else ())
        return FitResult(
            **fields,
            analyzer=self.name,
            seed=context.seed,
            settings=build_result_settings(problem, self.name, options)
            | {"start": dict(context.parameter_inputs)},
            seconds=time.perf_counter() - start_time,
        )


def _estimate_valid_fraction(problem: Problem) -> float:
    """Return the fraction of the prior that has a solution; 1 if invalid points are cheap."""
    if not problem.physics.has_costly_invalid_points:
        return 1.0
    points = ParameterSpace(problem.parameters).generate_trial_points(_VALIDITY_POINT_COUNT)
    for constraint in problem.constraints:
        points = points[:, constraint.is_satisfied(points)]
    return float(np.isfinite(problem.compute_chi2(points)).mean()) if points.size else 1.0


def run_global_fit(
    problem: Problem, seed: int, nproc: int, context: AnalysisContext | None = None
) -> FitResult:
    """Return the fit by ``auto`` from which other analyzers start.

    Args:
        problem: The problem to fit. A costly one gets a shorter search.
        seed: The seed of the search.
        nproc: The number of processes that evaluate a costly likelihood.
        context: Supplies only the executor and the progress callback.
    """
    method, settings = Auto(), FitSettings()
    if problem.cost == EvaluationCost.EXTERNAL_SOLVER:
        settings = FitSettings(nproc=nproc)
    elif not problem.is_cheap:
        # The search is shorter, and limited because a noisy χ² has arbitrarily many minima.
        method = Auto(min_searches=12, min_agreeing=2, unseen_share=0.1)
        max_evaluations = 100 * (len(problem.names) + 1) ** 2 + 2000
        settings = FitSettings(max_evaluations=max_evaluations, nproc=nproc)
    fit_context = (
        AnalysisContext(seed, executor=context.executor, progress=context.progress)
        if context
        else AnalysisContext(seed)
    )
    return FitAnalyzer("auto", method, settings, has_default_limit=True).run_analysis(
        problem, fit_context
    )


def run_local_fit(problem: Problem, start: Array) -> FitResult:
    """Return the fit by the local minimizer from `start`, (d,)."""
    start_values = dict(zip(problem.names, start, strict=True))
    return FitAnalyzer("maxlike", MaxLike(), FitSettings()).run_analysis(
        problem, AnalysisContext(0, parameter_inputs=start_values)
    )


def find_initial_fit(
    problem: Problem, context: AnalysisContext, nproc: int
) -> tuple[FitResult, list[str]]:
    """Return the fit from which an analysis starts, and any warnings about its checkpoint.

    The fit is `context.best`, or else a cached global fit, or else a new one.
    """
    fit_cache = {} if context.fit_cache is None else context.fit_cache
    if (best := context.best or fit_cache.get((problem, context.seed))) is None:
        if context.progress:
            context.progress("searching for the best fit")
        best = fit_cache[problem, context.seed] = run_global_fit(
            problem, context.seed, nproc, context
        )
    if context.checkpoint is None:
        return best, []
    context.checkpoint.confirm_fingerprint(compute_chi2_fingerprint(problem, best.best_point))
    return best, context.checkpoint.cautions


def _build_result_fields(
    optimizer: Method, report: SearchReport, failure_log: FailureLog
) -> dict[str, Any]:
    """Return the fields of a `FitResult` that follow from the search's `report`."""
    problem, outcome, errors = report.problem, report.outcome, report.errors
    search, winner = outcome.search, outcome.best_run_index
    best_point, chi2 = outcome.points[winner], float(search.best_value[winner])
    sigmas = np.sqrt(errors.covariance.diagonal()) if errors else np.full(len(best_point), np.nan)
    basins, values = report.basins, report.end_values
    chi2_parts = problem.chi2_parts(best_point)
    dof = count_degrees_of_freedom(problem, errors.flat_direction_count if errors else 0)
    failed_checks = convergence.check_convergence(
        optimizer, outcome, errors, report.alternative_chi2
    )
    warnings = convergence.collect_search_warnings(optimizer, outcome, basins)
    warnings += convergence.collect_error_warnings(problem, basins, errors) if errors else []
    external_failures, external_warnings = failure_log.check_fit(
        best_point, errors and errors.covariance
    )
    failed_checks += external_failures
    warnings += report.warnings + external_warnings
    search_evaluations = int(outcome.search_evaluations.sum())
    evaluations = {
        "search": search_evaluations + report.discarded_evaluations,
        "polish": int(search.evaluation_counts.sum()) - search_evaluations,
        # One more evaluation splits χ² into its parts.
        "errors": 1 + (errors.n_evaluations if errors else 0),
    }
    if report.check_evaluations:
        evaluations["checks"] = report.check_evaluations
    return dict(
        best_fit=dict(zip(problem.names, best_point.tolist(), strict=True)),
        errors={
            name: None if np.isnan(sigma) else sigma
            for name, sigma in zip(problem.names, sigmas.tolist(), strict=True)
        },
        status=errors.status if errors else {},
        covariance=errors.covariance if errors else None,
        chi2=chi2,
        chi2_parts=chi2_parts,
        n_data=problem.n_data,
        dof=dof,
        search_chi2=float(outcome.search_values[winner]),
        evaluations=evaluations,
        search_evaluations_of_best=int(outcome.search_evaluations[winner]),
        n_searches=len(values),
        n_agreeing=int(np.count_nonzero(values <= chi2 + AGREEMENT_TOLERANCE)),
        basins=basins,
        derived=LazyMapping(
            partial(propagate_errors, problem, best_point, errors and errors.covariance)
        ),
        search_box={
            parameter.name: list(parameter.box) for parameter in problem.parameters if parameter.box
        },
        converged=not failed_checks,
        warnings=(
            *check_goodness_of_fit(problem, chi2_parts, dof),
            *optimizer.collect_warnings(),
            *failed_checks,
            *warnings,
            *problem.cautions,
        ),
        history=_extract_history(search, winner),
        trail=_extract_population_trace(search, winner),
    )


def center_on_fit(problem: Problem, best: FitResult) -> Problem:
    """Return the problem in the search box of the fit `best`, with each period centered on it."""
    parameters = []
    for parameter in problem.parameters:
        box = best.search_box.get(parameter.name)
        if parameter.periodic:
            box = [
                best.best_fit[parameter.name] + side * (parameter.high - parameter.low) / 2
                for side in (-1, 1)
            ]
        parameters.append(parameter._replace(box=(box[0], box[1])) if box else parameter)
    return problem.with_parameters(parameters)


def _extract_history(search: Search, run_index: int) -> Array:
    """Return the rows (evaluations, best χ² so far), (n, 2), of one run of `search`."""
    history = np.array(search.history)[:, :, run_index]
    return history[np.diff(history[:, 0], prepend=0) > 0]


def _extract_population_trace(search: Search, run_index: int) -> PopulationTrace:
    """Return the recorded generations of one run of `search`, as parameter values."""
    generations = [(generation, generation.counts[run_index]) for generation in search.trail]
    generation_indices = np.repeat(
        [generation.number for generation, _ in generations],
        [count for _, count in generations] or 0,
    )
    points = [
        np.empty((search.dimensions, 0)),
        *(generation.points[:, run_index, :count] for generation, count in generations),
    ]
    values = [
        np.empty(0),
        *(generation.values[run_index, :count] for generation, count in generations),
    ]
    native_points = search.to_native(np.concatenate(points, axis=1))
    return PopulationTrace(
        generation_indices.astype(np.intp), native_points.T, np.concatenate(values)
    )
