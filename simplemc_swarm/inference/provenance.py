"""Match results to problems and to each other when the digests of the user's functions differ.

Version 0.2.0 and earlier stored digests of bytecode, which no present digest equals. Such a result
is matched by evaluating χ² again at the points that it stored.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.problem import Problem
from ..core.spec import ProblemSpec
from .model_substitution import substitute_model

if TYPE_CHECKING:
    from .result import Result

#: The tolerance on a stored χ² if the code is the same, since solvers change between versions.
_SAME_CODE_TOLERANCE = 0.3
#: The absolute tolerance on a stored χ² if the code must be recognized by its χ².
_ABSOLUTE_TOLERANCE = 2e-3
#: The relative tolerance in that case.
_RELATIVE_TOLERANCE = 1e-3
#: The tolerance, relative to 1 + |χ²|, if the specs do not match either.
_ROUNDING_TOLERANCE = 1e-7
#: Any likelihood can be near zero at a best fit, so agreement below this χ² identifies none.
_MIN_DISTINCTIVE_CHI2 = 0.1
#: The maximum number of stored points, besides the best fit, that are evaluated again.
_MAX_POINT_COUNT = 16


def is_result_of(result: Result, problem: Problem) -> bool:
    """Return whether `result` has the model and the data of `problem`, whatever its bounds."""
    if tuple(result.best_fit) != problem.names:
        return False
    spec, difference = result.spec, abs(problem.chi2(result.best_point) - result.chi2)
    if problem.spec.model and problem.spec.has_likelihood_of(spec):
        return bool(difference < _SAME_CODE_TOLERANCE)
    is_exact = bool(difference < _ROUNDING_TOLERANCE * (1 + abs(result.chi2)))
    if spec.with_code_of(problem.spec) == spec:
        return is_exact
    is_candidate = is_exact or (
        result.has_legacy_digests
        and spec.with_code_of(problem.spec).has_likelihood_of(problem.spec)
    )
    points, chi2 = _select_stored_points(result)
    return is_candidate and _is_reproduced(problem.chi2(points), chi2)


def resolve_spec(result: Result, other_results: list[Result]) -> ProblemSpec:
    """Return the spec of `result`, with current digests if a known problem matches it.

    The known problems are those attached to `result` and to `other_results`.
    """
    spec = result.spec
    if result.has_legacy_digests:
        for problem in _iterate_known_problems(result, *other_results):
            updated_spec = spec.with_code_of(problem.spec)
            if updated_spec.has_likelihood_of(problem.spec) and is_result_of(result, problem):
                return updated_spec
    return spec


def has_same_data(first: Result, second: Result) -> bool:
    """Return whether two results have the same data, so that their χ² may be compared."""
    if first.n_data != second.n_data:
        return False
    legacy, other = (first, second) if first.has_legacy_digests else (second, first)
    specs = legacy.spec, other.spec
    if not (legacy.has_legacy_digests and specs[0].data_code):
        return specs[0].has_data_of(specs[1])
    if not specs[0].with_code_of(specs[1]).has_data_of(specs[1]):
        return False
    # A problem that the user supplied for a legacy result has its present digests.
    current_specs = [
        resolve_spec(item, []) if item.origin.problem or not item.has_legacy_digests else None
        for item in (legacy, other)
    ]
    if current_specs[0] and current_specs[1]:
        return current_specs[0].has_data_of(current_specs[1])
    if specs[0].has_data_of(specs[1]):
        return True
    legacy, other = (other, legacy) if current_specs[0] else (legacy, other)
    return any(_has_likelihoods_of(legacy, item) for item in _iterate_known_problems(other))


def _iterate_known_problems(*results: Result) -> Iterator[Problem]:
    """Yield the problems that are attached to `results`, without rebuilding any."""
    return (result.origin.problem for result in results if result.origin.problem)


def _has_likelihoods_of(result: Result, problem: Problem) -> bool:
    """Return whether the user's likelihoods in `problem`, of any model, are those of `result`."""
    spec = result.spec
    if spec.model != problem.spec.model and not spec.model_code:
        with suppress(InputError):
            problem = substitute_model(problem, spec.model)
    points, chi2 = _select_stored_points(result)
    # Parameters that the result lacks keep their default, at which a richer model is the null.
    columns = spec.fixed | dict(zip(result.best_fit, points.T, strict=True))
    values = [columns.get(parameter.name, parameter.value) for parameter in problem.parameters]
    points = np.column_stack([np.broadcast_to(value, len(points)) for value in values])
    parts = problem.chi2_parts(points)
    names = [name for name in result.chi2_parts if name in spec.data_code] or result.chi2_parts
    if not parts.keys() >= set(names):
        return False
    stored_chi2 = np.array([result.chi2_parts[name] for name in names])
    if not _is_reproduced(np.array([parts[name][0] for name in names]), stored_chi2):
        return False
    is_distinctive = bool((np.abs(stored_chi2) > _MIN_DISTINCTIVE_CHI2).all())
    return is_distinctive or (len(points) > 1 and _is_reproduced(problem.chi2(points), chi2))


def _select_stored_points(result: Result) -> tuple[Array, Array]:
    """Return the best fit and some other evaluated points, (n, d), with their χ², (n,)."""
    points, chi2 = result.get_evaluated_points()
    indices = np.flatnonzero(np.isfinite(chi2))
    indices = indices[:: len(indices) // _MAX_POINT_COUNT + 1]
    return np.vstack((result.best_point, points[indices])), np.append(result.chi2, chi2[indices])


def _is_reproduced(chi2: Array, stored_chi2: Array) -> bool:
    """Return whether `chi2`, (n,), matches `stored_chi2`.

    A point after the first may have χ² = inf, since a constraint may have been added later.
    """
    is_close = np.isclose(chi2, stored_chi2, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE)
    return bool(is_close[0] and (is_close | np.isinf(chi2)).all())
