"""Check a finished result for non-physical influences.

These are solver failures, the automatic rule on early dark energy, and the scope of compressed
priors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Mask, sum_squares
from ..core.parameters import ParameterSpace
from ..core.problem import Problem
from ..core.solver_failures import SolverFailure, evaluate_with_failures
from .boundaries import (
    ORIGIN_COUNT,
    Probes,
    build_probes,
    estimate_excluded_fraction,
    measure_contact,
)
from .emulator_validation import validate_emulator_range
from .result import Result

#: A boundary within this Δχ² of the best fit lies inside its 2σ interval.
_NEARBY_DELTA_CHI2 = 4.0
#: The maximum fraction of a result's points that may border on unsolved points.
_MAX_UNSOLVED_FRACTION = 0.005
#: The maximum fraction of a result that a rule may exclude without a warning.
_MAX_EXCLUDED_FRACTION = 0.02
#: The number of points at which the prior of a user's model is tested.
_PRIOR_POINT_COUNT = 128
#: The maximum fraction of those points at which a solver may fail.
_MAX_UNSOLVED_PRIOR_FRACTION = 0.02
#: More than this fraction beyond the scope of a prior would move a 95% interval.
_MAX_OUT_OF_SCOPE_FRACTION = 0.025
#: The number of points at which the default grids are compared with the reference grids.
_REFERENCE_POINT_COUNT = 16
#: The maximum norm of the difference between their residuals, in σ.
_MAX_GRID_ERROR = 0.1


class Finding(NamedTuple):
    """A warning from one check."""

    message: str
    #: Whether the result is marked as not converged.
    is_failure: bool


@np.errstate(all="ignore")
def validate_result[R: Result](
    result: R, problem: Problem, other_problem: Problem | None = None
) -> R:
    """Return the result with a warning for each check that it fails.

    Args:
        result: An analyzer's result for `problem`.
        problem: Its problem.
        other_problem: The problem of the second model, if the result has one.
    """
    result = validate_emulator_range(result, problem, other_problem)
    if result.is_extrapolated or not (problem.physics.has_solvers or problem.spec.early_rule):
        return result
    points, probes, rng = _probe_result(result, problem)
    findings = [
        *_check_solver_failures(problem, probes),
        *_check_early_rule(problem, result, points, probes, rng),
        *_check_scope(problem, points),
    ]
    if not findings:
        return result
    return result.replace(
        converged=result.converged and not any(finding.is_failure for finding in findings),
        warnings=(*result.warnings, *(finding.message for finding in findings)),
    )


@np.errstate(all="ignore")
def describe_early_rule_effect(result: Result, problem: Problem) -> list[str]:
    """Return the warning of `validate_result` on the automatic rule, if it affects the result."""
    if not problem.spec.early_rule:
        return []
    points, probes, rng = _probe_result(result, problem)
    return [finding.message for finding in _check_early_rule(problem, result, points, probes, rng)]


def _probe_result(result: Result, problem: Problem) -> tuple[Array, Probes, np.random.Generator]:
    """Return points of the result (d, n), steps from them, and the generator that drew them."""
    rng = np.random.default_rng([result.seed, 5])
    points = _select_points(result, problem, ORIGIN_COUNT, rng)
    return points, build_probes(problem, result, points, rng), rng


@np.errstate(all="ignore")
def find_refined_problem(problem: Problem, points: Array) -> Problem | None:
    """Return the problem on its reference grids, if the default is inexact at `points` (d, n)."""
    if (refined_problem := problem.with_reference_grids()) is None:
        return None
    errors = problem.compute_rows(points) - refined_problem.compute_rows(points)
    return refined_problem if (sum_squares(errors) > _MAX_GRID_ERROR**2).any() else None


def select_reference_points(result: Result, problem: Problem) -> Array:
    """Return the points of `result`, (d, n), to pass to `find_refined_problem`."""
    rng = np.random.default_rng([result.seed, 6])
    return _select_points(result, problem, _REFERENCE_POINT_COUNT, rng)


@np.errstate(all="ignore")
def _select_points(result: Result, problem: Problem, count: int, rng: np.random.Generator) -> Array:
    """Return up to `count` of the result's support points, (d, n), with the best fit first."""
    points = result.select_support_points(problem, rng)
    if len(points) > count:
        points = np.vstack((points[:1], rng.choice(points[1:], count - 1, replace=False)))
    return points.T if len(points) else result.best_point[:, None]


def _check_solver_failures(problem: Problem, probes: Probes) -> Iterator[Finding]:
    """Yield findings for unsolved points near the result, or else in much of the prior."""
    if not problem.physics.has_solvers:
        return

    def evaluate_points(points: Array) -> tuple[Array, dict[SolverFailure, Mask]]:
        # Failures are matched to points by value, so χ² must not wrap them afterwards.
        wrapped = problem.domain.wrap_periodic(points, problem.bounds[:, 0])
        return evaluate_with_failures(problem.compute_chi2, wrapped)

    is_nearby = False
    for failure, is_unsolved in evaluate_points(probes.targets)[1].items():

        def classify_points(points: Array, failure: SolverFailure = failure) -> tuple[Array, Mask]:
            chi2, masks = evaluate_points(points)
            return chi2, masks.get(failure, np.zeros(len(chi2), dtype=bool))

        contact = measure_contact(probes, is_unsolved, classify_points)
        if contact and (
            contact.delta_chi2 < _NEARBY_DELTA_CHI2 or contact.fraction > _MAX_UNSOLVED_FRACTION
        ):
            is_nearby = True
            values = zip(problem.names, contact.point, strict=True)
            yield Finding(
                f"{is_unsolved.sum()} of {len(is_unsolved)} points next to this result could not "
                f"be solved, and are missing from it: {failure.reason}. One is "
                f"{', '.join(f'{name} = {value:.4g}' for name, value in values)}, beside "
                f"Δχ² = {contact.delta_chi2:.1f}. Narrow the bounds to exclude such points",
                is_failure=True,
            )
    if is_nearby or not problem.physics.has_reference_grids:
        return
    points = ParameterSpace(problem.parameters).generate_trial_points(_PRIOR_POINT_COUNT)
    for failure, is_unsolved in evaluate_points(points)[1].items():
        if not failure.is_far_from_data and is_unsolved.mean() > _MAX_UNSOLVED_PRIOR_FRACTION:
            yield Finding(
                f"{is_unsolved.mean():.0%} of the prior could not be solved, and may hold a better "
                f"fit: {failure.reason}. Narrow the bounds to exclude such points",
                is_failure=True,
            )


def _check_early_rule(
    problem: Problem, result: Result, points: Array, probes: Probes, rng: np.random.Generator
) -> Iterator[Finding]:
    """Yield a finding if the automatic rule on early dark energy affects the result."""
    rules = [
        constraint
        for constraint in problem.constraints
        if constraint.text == problem.spec.early_rule
    ]
    if not rules:
        return
    rule = rules[0]

    def classify_points(columns: Array) -> tuple[Array, Mask]:
        return problem.compute_chi2(columns), ~rule.is_satisfied(columns)

    contact = measure_contact(probes, ~rule.is_satisfied(probes.targets), classify_points)
    if contact is None:
        return
    advice = "To lift it, set early_dark_energy = True in [model]"
    if result.is_posterior:
        if contact.fraction > _MAX_EXCLUDED_FRACTION / 10:
            unrestricted_problem = problem.without_constraint(rule)
            fraction = estimate_excluded_fraction(
                unrestricted_problem, rule.is_satisfied, points, rng
            )
            if fraction > _MAX_EXCLUDED_FRACTION:
                effect = f"removes at least {fraction:.0%} of the posterior"
                yield Finding(f"the automatic rule {rule.text} {effect}. {advice}", False)
    elif contact.delta_chi2 < _NEARBY_DELTA_CHI2 or contact.fraction > _MAX_EXCLUDED_FRACTION:
        effect = f"shapes this result: it begins at Δχ² = {contact.delta_chi2:.1f}"
        yield Finding(f"the automatic rule {rule.text} {effect}. {advice}", False)


def _check_scope(problem: Problem, points: Array) -> Iterator[Finding]:
    """Yield a finding for each assumption of a compressed prior that `points` (d, n) violate."""
    for violation in problem.physics.find_scope_violations(points):
        fraction = violation.mask.mean()
        if violation.mask[0] or fraction > _MAX_OUT_OF_SCOPE_FRACTION:
            subject = "the best fit" if violation.mask[0] else f"{fraction:.0%} of this result"
            message = f"{violation.assumption}, and {subject} lies beyond that"
            yield Finding(message, violation.invalidates_result)
