"""`minimize`: any optimizer on any batched function."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
lazy from scipy.optimize import Bounds, OptimizeResult

from ..core.model_interface import BatchFunction
from ..core.problem import build_function_problem
from ..core.settings import Count, Seed, Settings, read_settings, resolve_seed
from .base import run_optimizer
from .catalog import choose_optimizer
from .local import verify_local_minimum


class _CallArguments(Settings, frozen=True):
    """The arguments of `minimize` that are validated like settings."""

    seed: Seed | None
    max_evaluations: Count | None
    runs: Count | None
    target: float | None
    coordinates: Literal["unit", "native"]


def minimize(
    function: BatchFunction,
    bounds: Sequence[tuple[float, float]],
    optimizer: str | None = None,
    /,
    *,
    seed: int | None = None,
    max_evaluations: int | None = None,
    runs: int | None = None,
    target: float | None = None,
    coordinates: str = "unit",
    **options: Any,
) -> OptimizeResult:
    """Minimise a batched function of d numbers within bounds.

    Args:
        function: From points (n, d) to values (n,). NaN or inf marks an invalid point.
        bounds: A (low, high) pair for each dimension, (d, 2), or a `scipy.optimize.Bounds`.
        optimizer: ``auto`` (the default), ``pso``, ``imode``, ``peoa``, ``ga``, ``ga_deap`` or
            ``maxlike``. It may also be given as ``method=``.
        seed: It makes the result repeatable. If unset, one is drawn and returned.
        max_evaluations: A cap on each search, with its polish and finite differences. If unset,
            the optimizer has its own.
        runs: The number of independent searches that advance together, each with its own budget.
        target: A search stops at this value or less.
        coordinates: ``unit`` to search in the unit cube, or ``native`` in the function's own units.
        **options: The keys of the optimizer's INI section, such as ``nparticles=50``.

    Returns:
        SciPy's `OptimizeResult`, with the best point `x`, (d,); its value `fun`; the number of
        evaluations `nfev`; `success`, and a `message` that says why; the `seed`; and `history`,
        (steps, 2), whose rows are (evaluations, best value). With `runs`, each of `x`, `fun`,
        `nfev`, `success` and `history` gains a first axis of that length.

    Raises:
        InputError: An argument is wrong, or the function returns another shape.
        FitError: The function was invalid at every point that was tried.
    """

    name, method_class = choose_optimizer(optimizer, options)
    settings = read_settings(method_class, options, name)
    limits = dict(max_evaluations=max_evaluations, runs=runs, target=target)
    call = read_settings(_CallArguments, dict(seed=seed, coordinates=coordinates, **limits), name)
    if isinstance(bounds, Bounds):
        bounds = list(zip(bounds.lb, bounds.ub, strict=True))
    problem = build_function_problem(function, bounds)
    for warning in settings.collect_warnings():
        warnings.warn(warning, stacklevel=2)
    used_seed = resolve_seed(call.seed)
    target_value = -np.inf if call.target is None else call.target
    outcome = run_optimizer(
        problem,
        settings,
        np.random.default_rng(used_seed),
        runs=call.runs or 1,
        max_evaluations=call.max_evaluations,
        tolerance=0.0,
        native=call.coordinates == "native",
        target=target_value,
    )
    search = outcome.search
    complete = outcome.minima.complete if outcome.minima else np.ones(search.runs, dtype=bool)
    reached = search.best_value <= target_value
    is_lowest = verify_local_minimum(search, outcome.polished & ~reached)
    has_polish = np.full(search.runs, settings.polish)
    checks = {
        "nothing checked that this is a minimum, since polish is off": has_polish,
        "the polish used up its evaluations before it converged": outcome.polished,
        "the function is invalid or lower close by, or no budget was left to check": is_lowest,
        "too few independent searches agreed within the budget": complete,
    }
    success = reached | np.all(list(checks.values()), axis=0)
    per_run = dict(
        x=outcome.points, fun=search.best_value, nfev=search.evaluation_counts, success=success
    )
    per_run["history"] = np.array(search.history).transpose(2, 0, 1)
    if runs is None:
        per_run = {key: v[0] if v.ndim > 1 else v[0].item() for key, v in per_run.items()}
    failures = (reason for reason, passed in checks.items() if not (passed | reached).all())
    message = next(failures, "converged to a minimum, or reached the target")
    return OptimizeResult(**per_run, message=message, seed=used_seed)
