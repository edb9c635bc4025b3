"""The public Python functions that run the estimators."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from ...core.arguments import require_path
from ...core.errors import InputError, prefix_input_errors, require_type
from ...core.problem import Problem
from ..analyzer import AnalysisContext, PathStem, ProgressCallback, analyze_problem
from ..fit_result import FitResult
from ..global_search import FitSettings
from ..model_substitution import substitute_model
from .bootstrap import BootstrapResult
from .catalog import ESTIMATORS, RefitAnalyzer
from .leave_out import LeaveOutResult
from .results import MockStudy, ProfileResult, SignificanceResult


def bootstrap(
    problem: Problem,
    n: int = 2000,
    *,
    seed: int | None = None,
    method: str | None = None,
    nproc: int = 1,
    best: FitResult | None = None,
    executor: Executor | None = None,
    checkpoint: PathStem | None = None,
    progress: ProgressCallback | None = None,
    **keys: Any,
) -> BootstrapResult:
    """Refit perturbed copies of the data and priors.

    Args:
        problem: The problem, whose likelihoods must all give residuals.
        n: The number of refits.
        seed: The same seed gives the same result, for any number of workers. None draws one.
        method: The optimizer of the refits. None selects the cheapest that finds the minima.
        nproc: Number of processes for the refits.
        best: A fit of this problem to start from, instead of a global search.
        executor: Any `concurrent.futures.Executor`, to run the refits instead of `nproc` processes.
        checkpoint: Path stem of the checkpoint directory, from which an interrupted run resumes.
        progress: A function that is called repeatedly with a status line.
        **keys: ``max_evaluations``, ``polish`` and the other keys of that optimizer's section.

    Returns:
        The refits as samples (n, d), whose scatter gives the errors.
    """
    context = AnalysisContext.from_seed(seed, best=best, executor=executor, progress=progress)
    keys |= dict(n=n, method=method, nproc=nproc)
    return _run_estimator("bootstrap", keys, problem, context, checkpoint)


def profile(
    problem: Problem,
    *names: str | Sequence[str],
    points: int | None = None,
    max_delta_chi2: float = 12.0,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    seed: int | None = None,
    method: str | None = None,
    nproc: int = 1,
    best: FitResult | None = None,
    executor: Executor | None = None,
    checkpoint: PathStem | None = None,
    progress: ProgressCallback | None = None,
    **keys: Any,
) -> ProfileResult:
    """Compute profile likelihoods of parameters or derived quantities.

    Args:
        problem: The problem to profile.
        *names: Parameters or derived quantities; by default, every free parameter. Exactly two
            names, or a pair among the entries, also give their joint profile.
        points: Number of grid values per axis. None is 41, or 30 for a pair, and fewer for an
            expensive likelihood.
        max_delta_chi2: The Δχ² to which the grid extends.
        ranges: By name, the (low, high) to cover instead of the automatic range.
        seed: The same seed gives the same result, for any number of workers. None draws one.
        method: The optimizer of the refits. None selects the cheapest that finds the minima.
        nproc: Number of processes for the refits.
        best: A fit of this problem to start from, instead of a global search.
        executor: Any `concurrent.futures.Executor`, to run the refits instead of `nproc` processes.
        checkpoint: Path stem of the checkpoint directory, from which an interrupted run resumes.
        progress: A function that is called repeatedly with a status line.
        **keys: ``max_evaluations``, ``polish`` and the other keys of that optimizer's section.

    Returns:
        Δχ² on each grid, with its intervals and contours.
    """
    context = AnalysisContext.from_seed(seed, best=best, executor=executor, progress=progress)
    is_pair = len(names) == 2 and all(isinstance(name, str) for name in names)
    keys.setdefault("parameters", [names] if is_pair else _split_groups(names))
    keys |= dict(points=points, max_delta_chi2=max_delta_chi2, ranges=ranges or {})
    keys |= dict(method=method, nproc=nproc)
    return _run_estimator("profile", keys, problem, context, checkpoint)


def feldman_cousins(
    problem: Problem,
    *names: str,
    n: int = 2000,
    mock_points: int = 20,
    points: int | None = None,
    max_delta_chi2: float = 12.0,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    seed: int | None = None,
    method: str | None = None,
    nproc: int = 1,
    best: FitResult | None = None,
    executor: Executor | None = None,
    checkpoint: PathStem | None = None,
    progress: ProgressCallback | None = None,
    **keys: Any,
) -> ProfileResult:
    """Compute profile intervals that are calibrated on mocks, for coverage at a physical bound.

    Args:
        problem: The problem, whose likelihoods must all give residuals.
        *names: Parameters or derived quantities.
        n: Number of mocks at each calibrated value.
        mock_points: Number of values of each quantity at which mocks are drawn.
        points: Number of grid values per axis. None is 41, or 30 for a pair, and fewer for an
            expensive likelihood.
        max_delta_chi2: The Δχ² to which the grid extends.
        ranges: By name, the (low, high) to cover instead of the automatic range.
        seed: The same seed gives the same result, for any number of workers. None draws one.
        method: The optimizer of the refits. None selects the cheapest that finds the minima.
        nproc: Number of processes for the refits.
        best: A fit of this problem to start from, instead of a global search.
        executor: Any `concurrent.futures.Executor`, to run the refits instead of `nproc` processes.
        checkpoint: Path stem of the checkpoint directory, from which an interrupted run resumes.
        progress: A function that is called repeatedly with a status line.
        **keys: ``max_evaluations``, ``polish`` and the other keys of that optimizer's section.

    Returns:
        Δχ² on each grid, with the thresholds that the mocks give.
    """
    context = AnalysisContext.from_seed(seed, best=best, executor=executor, progress=progress)
    keys.setdefault("parameters", _split_groups(names))
    keys |= dict(points=points, max_delta_chi2=max_delta_chi2, ranges=ranges or {})
    keys |= dict(n=n, mock_points=mock_points, method=method, nproc=nproc)
    return _run_estimator("feldman_cousins", keys, problem, context, checkpoint)


def significance(
    null: Problem | str,
    alternative: Problem,
    n: int = 2000,
    *,
    seed: int | None = None,
    method: str | None = None,
    nproc: int = 1,
    best: FitResult | None = None,
    executor: Executor | None = None,
    checkpoint: PathStem | None = None,
    progress: ProgressCallback | None = None,
    **keys: Any,
) -> SignificanceResult:
    """Estimate how often mocks of the null model favor the alternative as much as the data do.

    Args:
        null: The problem of the simpler model, or that model's name.
        alternative: The other model, on the same data; `best` is a fit of this one.
        n: The number of mocks.
        seed: The same seed gives the same result, for any number of workers. None draws one.
        method: The optimizer of the refits. None selects the cheapest that finds the minima.
        nproc: Number of processes for the refits.
        best: A fit of this problem to start from, instead of a global search.
        executor: Any `concurrent.futures.Executor`, to run the refits instead of `nproc` processes.
        checkpoint: Path stem of the checkpoint directory, from which an interrupted run resumes.
        progress: A function that is called repeatedly with a status line.
        **keys: ``max_evaluations``, ``polish`` and the other keys of that optimizer's section.

    Returns:
        The p-value with its error, and Wilks' value where that theorem applies.
    """
    _require_problem("alternative", alternative)
    null = _read_null(null, alternative)
    context = AnalysisContext.from_seed(
        seed, best=best, executor=executor, progress=progress, other_problem=null
    )
    keys |= dict(n=n, null=null.spec.model or "the null", method=method, nproc=nproc)
    return _run_estimator("significance", keys, alternative, context, checkpoint)


def mock_study(
    problem: Problem,
    fiducial: Mapping[str, float] | None = None,
    methods: str | Sequence[str] = "fisher",
    budget_scan: Sequence[int] = (),
    *,
    n: int = 500,
    refits: int = 200,
    scan_refits: int = 1000,
    seed: int | None = None,
    method: str | None = None,
    nproc: int = 1,
    best: FitResult | None = None,
    executor: Executor | None = None,
    checkpoint: PathStem | None = None,
    progress: ProgressCallback | None = None,
    **keys: Any,
) -> MockStudy:
    """Run methods on mock data, to measure their accuracy, precision and coverage.

    Args:
        problem: The problem, whose likelihoods must all give residuals.
        fiducial: The true values, by name. Other parameters take their best fit there.
        methods: ``fisher``, samplers, and optimizers, which bootstrap each mock.
        budget_scan: Evaluation budgets at which each optimizer also bootstraps the first mock.
        n: The number of mocks.
        refits: Number of bootstrap refits per mock, for each optimizer in `methods`.
        scan_refits: Number of bootstrap refits of the first mock, at each budget in `budget_scan`.
        seed: The same seed gives the same result, for any number of workers. None draws one.
        method: A single method, which overrides `methods`.
        nproc: Number of processes for the refits.
        best: A fit of this problem to start from, instead of a global search.
        executor: Any `concurrent.futures.Executor`, to run the refits instead of `nproc` processes.
        checkpoint: Path stem of the checkpoint directory, from which an interrupted run resumes.
        progress: A function that is called repeatedly with a status line.
        **keys: ``max_evaluations``, ``polish`` and the other keys of that optimizer's section.

    Returns:
        Each method's estimates on each mock, and their averages.
    """
    context = AnalysisContext.from_seed(seed, best=best, executor=executor, progress=progress)
    keys |= dict(methods=methods, budget_scan=budget_scan, n=n, refits=refits)
    keys |= dict(scan_refits=scan_refits, method=method, nproc=nproc)
    require_type("fiducial", fiducial, Mapping | None, "a dict of values by name")
    context = context._replace(parameter_inputs=fiducial or {})
    return _run_estimator("mocks", keys, problem, context, checkpoint)


def leave_out(
    problem: Problem,
    *datasets: str | Sequence[str],
    null: Problem | str | None = None,
    seed: int | None = None,
    nproc: int = 1,
    progress: ProgressCallback | None = None,
) -> LeaveOutResult:
    """Fit again without each tracer, survey or data set in turn.

    Args:
        problem: The problem to fit.
        *datasets: The data sets whose tracers or surveys are left out one at a time. By default,
            each data set whose rows have names, and then each data set as a whole.
        null: A simpler model to compute Δχ² against: its problem on the same data, or its name.
        seed: The same seed gives the same result. None draws one.
        nproc: Number of processes that evaluate an expensive likelihood.
        progress: A function that is called repeatedly with a status line.

    Returns:
        Each fit, and the shifts of its parameters.
    """
    _require_problem("problem", problem)
    null_problem = None if null is None else _read_null(null, problem)
    names = [
        name
        for entry in datasets
        for name in (entry if isinstance(entry, list | tuple) else [entry])
    ]
    keys = dict(
        datasets=names, null=null_problem and null_problem.spec.model, nproc=nproc, method=None
    )
    context = AnalysisContext.from_seed(seed, progress=progress, other_problem=null_problem)
    return _run_estimator("leave_out", keys, problem, context)


def _require_problem(parameter: str, value: object) -> None:
    require_type(parameter, value, Problem, "a Problem from load_problem")


def _read_null(null: Problem | str, problem: Problem) -> Problem:
    """Return the null's problem. A model name is loaded with the data of `problem`."""
    if isinstance(null, Problem):
        return null
    require_type("null", null, str, "a Problem or the name of a model")
    with prefix_input_errors("null"):
        return substitute_model(problem, null)


def _run_estimator(
    name: str,
    keys: dict[str, Any],
    problem: Problem,
    context: AnalysisContext,
    checkpoint: PathStem | None = None,
) -> Any:
    """Validate the common arguments, and run the estimator `name` with the settings `keys`."""
    _require_problem("problem", problem)
    require_type("method", keys["method"], str | None, "the name of an optimizer")
    require_type("progress", context.progress or print, Callable, "a function such as print")
    if context.executor is not None and not hasattr(context.executor, "submit"):
        require_type("executor", context.executor, Executor, "a concurrent.futures.Executor")
    if checkpoint is not None:
        require_path("checkpoint", checkpoint)
    return analyze_problem(_build_analyzer(name, keys), problem, context, checkpoint)


def _split_groups(names: Sequence[str | Sequence[str]]) -> list[Sequence[str]]:
    """Convert each entry, such as ``"w wa"`` or ``("w", "wa")``, to a sequence of names."""
    return [name.split() if isinstance(name, str) else name for name in names]


def _build_analyzer(name: str, keys: dict[str, Any]) -> RefitAnalyzer:
    """Build the analyzer. Keys that the estimator lacks go to the optimizer, if one is named."""
    sections, estimator_keys = {name: keys}, ESTIMATORS[name].__struct_fields__
    if keys["method"]:
        optimizer_keys = {key: keys.pop(key) for key in list(keys) if key not in estimator_keys}
        if unsupported_keys := optimizer_keys.keys() & FitSettings.__struct_fields__:
            raise InputError(f"{min(unsupported_keys)}: applies to a single fit, not to refits")
        sections[keys["method"].strip().lower()] = optimizer_keys
    return RefitAnalyzer.from_sections(name, sections)
