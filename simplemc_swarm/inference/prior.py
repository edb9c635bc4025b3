"""Prepare a prior for sampling: its region, the coordinates in which it is flat, its integral."""

import math
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np

from ..core.arrays import Array, Mask
from ..core.constraints import Constraint
from ..core.model_interface import Physics
from ..core.parameters import Parameter, ParameterSpace
from ..core.problem import Problem
from .basins import NEGLIGIBLE_CHI2
from .fit import center_on_fit, run_global_fit
from .fit_result import Basin, FitResult

#: The number of points that estimate the fraction of the prior that the constraints allow.
_VOLUME_POINT_COUNT = 200_000


@runtime_checkable
class HasPriorTerms(Protocol):
    """Physics whose χ² includes priors that have no analytic normalization."""

    def build_prior_problem(self, problem: Problem) -> Problem | None:
        """Return the problem whose likelihood is those priors, so that its Z is their integral.

        It has the bounds, Gaussian priors and constraints of `problem`. None means that Z is 1.
        """


def select_significant_basins(best: FitResult) -> list[Basin]:
    """Return the basins of the fit `best` whose χ² is within `NEGLIGIBLE_CHI2` of the lowest."""
    return [basin for basin in best.basins if basin.chi2 < best.chi2 + NEGLIGIBLE_CHI2]


def prepare_sampling_region(
    problem: Problem, best: FitResult, seed: int, nproc: int
) -> tuple[Problem, FitResult]:
    """Return the problem to sample, in the search box of a fit within the bounds, and that fit.

    The fit is `best`, unless a significant basin lies beyond the default bounds or on a soft edge.
    The problem is then fitted again within its bounds.
    """
    bounded_problem = problem.with_parameters(
        [parameter._replace(reach=None) for parameter in problem.parameters]
    )
    points = np.array([list(basin.point.values()) for basin in select_significant_basins(best)])
    is_outside = ((points < problem.bounds[:, 0]) | (points > problem.bounds[:, 1])).any()
    if is_outside or problem.domain.is_on_soft_edge(points.T).any():
        best = run_global_fit(bounded_problem, seed, nproc)
    return center_on_fit(problem, best), best


def build_log_problem(problem: Problem) -> Problem:
    """Return the problem with each log-uniform parameter replaced by its natural logarithm.

    The prior is flat in those coordinates. Without such a parameter, `problem` itself is returned.
    """
    if not problem.spec.log_uniform:
        return problem
    parameters = [
        Parameter(
            parameter.name,
            math.log(parameter.value),
            math.log(parameter.low),
            math.log(parameter.high),
        )
        if parameter.is_log_uniform
        else parameter
        for parameter in problem.parameters
    ]
    bare_problem = problem.strip_for_workers()
    log_problem = problem.with_evaluator(
        lambda points: bare_problem.compute_rows(convert_from_logarithms(bare_problem, points))
    )
    log_problem.physics = Physics()
    log_problem.constraints = tuple(
        Constraint(
            constraint.text,
            0 * constraint.slopes,
            -1.0,
            partial(_is_allowed, bare_problem, constraint),
        )
        for constraint in problem.constraints
    )
    return log_problem.with_parameters(parameters)


def convert_from_logarithms(problem: Problem, points: Array) -> Array:
    """Convert `points`, (d, n), from the coordinates of `build_log_problem` to parameter values."""
    values, is_log_uniform = (
        points.copy(),
        [parameter.is_log_uniform for parameter in problem.parameters],
    )
    values[is_log_uniform] = np.exp(points[is_log_uniform])
    return values


def _is_allowed(problem: Problem, constraint: Constraint, points: Array) -> Mask:
    """Return whether `constraint` allows each of `points`, (d, n), in logarithmic coordinates."""
    return constraint.is_satisfied(convert_from_logarithms(problem, points))


def compute_log_prior_mass(problem: Problem) -> float:
    """Return the logarithm of the priors' mean over the bounds, which normalizes ln Z.

    The Gaussian priors have a peak value of 1, and points that a constraint excludes count as 0.
    """
    gaussians = [
        (index, parameter, *parameter.prior)
        for index, parameter in enumerate(problem.parameters)
        if parameter.prior
    ]
    total = 0.0
    for _, parameter, mean, sigma in gaussians:
        low, high = (
            math.erf((bound - mean) / sigma / 2**0.5) for bound in (parameter.low, parameter.high)
        )
        probability = max((high - low) / 2, 1e-300)
        total += math.log(
            probability * sigma * math.sqrt(2 * math.pi) / (parameter.high - parameter.low)
        )
    if not problem.constraints:
        return total
    full_space = ParameterSpace(parameter._replace(box=None) for parameter in problem.parameters)
    points = full_space.generate_trial_points(_VOLUME_POINT_COUNT)
    for index, parameter, mean, sigma in gaussians:
        if any(
            constraint.predicate or constraint.slopes[index] for constraint in problem.constraints
        ):
            from scipy.stats import truncnorm

            unit_values = (points[index] - parameter.low) / (parameter.high - parameter.low)
            standardized_bounds = (parameter.low - mean) / sigma, (parameter.high - mean) / sigma
            points[index] = truncnorm.ppf(unit_values, *standardized_bounds, mean, sigma)
    is_allowed = np.all(
        [constraint.is_satisfied(points) for constraint in problem.constraints], axis=0
    )
    return total + math.log(max(is_allowed.mean(), 1e-300))
