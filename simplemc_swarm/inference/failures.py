"""Report the points at which an external code failed, since χ² = inf there may cut a result.

Workers and checkpoints return only χ². The invalid points are therefore collected in the main
process, and those nearest to the result are evaluated again to learn why they were invalid.
"""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np

from ..core.arrays import Array
from ..core.errors import UserCodeError
from ..core.problem import Problem
from ..samplers.base import compute_weighted_moments

#: The maximum number of invalid points that are evaluated again to find a failure.
_MAX_DIAGNOSED_POINTS = 64
#: A fit is probed this many σ from its best point, where its searches need not have been.
_PROBE_DISTANCES = (1.0, 3.0)
#: A failure affects a result if it lies within the ellipsoid that excludes this probability.
_TAIL_PROBABILITY = 1e-3
#: The σ of a parameter that has no error, as a fraction of the width of its bounds.
_DEFAULT_SIGMA = 0.1


@runtime_checkable
class FalliblePhysics(Protocol):
    """Physics that calls an external code, whose failures give an invalid χ²."""

    def describe_failure(self, point: Array) -> str | None:
        """Return why the code fails at `point`, (d,); None if it is valid or merely excluded."""


class FailureLog:
    """The invalid points of one analysis of `problem`, if its physics calls an external code.

    For any other physics, nothing is logged and every check passes.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._physics = problem.physics if isinstance(problem.physics, FalliblePhysics) else None
        self._invalid_points = [np.empty((len(problem.names), 0))]

    def monitor_problem(
        self, problem: Problem, convert_to_parameters: Callable[[Array], Array] = np.asarray
    ) -> Problem:
        """Return a copy of `problem` that logs its invalid points.

        Args:
            problem: The problem that a search or a sampler evaluates.
            convert_to_parameters: Maps its points, (d, n), to those of the log's problem.
        """
        if self._physics is None:
            return problem

        def evaluate_and_log(points: Array) -> Array:
            rows = problem.compute_rows(points)
            if (is_invalid := np.isinf(problem.reduce_to_chi2(rows))).any():
                self._invalid_points.append(convert_to_parameters(points[:, is_invalid]))
            return rows

        return problem.with_evaluator(evaluate_and_log)

    def raise_first_failure(self) -> None:
        """After a search without a valid point, raise the external code's failure if it had one."""
        _, failure = self._find_first_failure(np.hstack(self._invalid_points))
        if failure:
            raise UserCodeError(f"no valid point was found: {failure}") from None

    def check_fit(self, best_point: Array, covariance: Array | None) -> tuple[list[str], list[str]]:
        """Return the failed checks and the warnings for a fit at `best_point`, (d,)."""
        problem = self._problem
        if self._physics is None:
            return [], []
        filled_covariance = np.diag((_DEFAULT_SIGMA * np.ptp(problem.bounds, axis=1)) ** 2)
        if covariance is not None:
            filled_covariance = np.where(np.isnan(covariance), filled_covariance, covariance)
            # Each column moves one parameter by its σ, and the others along their correlations.
            steps = filled_covariance / np.sqrt(filled_covariance.diagonal())
            offsets = np.hstack(
                [sign * distance * steps for distance in _PROBE_DISTANCES for sign in (-1, 1)]
            )
            probes = np.clip(best_point[:, None] + offsets, *problem.bounds.T[..., None])
            self.monitor_problem(problem).compute_rows(probes)
        return self._check_neighborhood(best_point, filled_covariance)

    def check_posterior(self, samples: Array, weights: Array) -> tuple[list[str], list[str]]:
        """Return the failed checks and the warnings for `samples`, (n, d), and `weights`, (n,)."""
        if self._physics is None:
            return [], []
        return self._check_neighborhood(*compute_weighted_moments(samples, weights))

    def _check_neighborhood(self, center: Array, covariance: Array) -> tuple[list[str], list[str]]:
        """Report the nearest failure found, by its Mahalanobis distance from `center`, (d,).

        Returns:
            The failed checks and the warnings. A failure within the ellipsoid of
            `_TAIL_PROBABILITY` is a failed check, and a more distant one is a warning.
        """
        from scipy.special import chdtri

        points = np.hstack(self._invalid_points)
        sigmas = np.sqrt(covariance.diagonal())[:, None]
        offsets = (
            self._problem.domain.wrap_around_center(points, center) - center[:, None]
        ) / sigmas
        precision = np.linalg.pinv(covariance / sigmas / sigmas.T)
        squared_distances = np.sum(offsets * (precision @ offsets), axis=0)
        order = np.argsort(squared_distances)
        index, failure = self._find_first_failure(points[:, order])
        if not failure:
            return [], []
        distance = float(np.sqrt(squared_distances[order[index]]))
        if distance**2 < chdtri(len(center), _TAIL_PROBABILITY):
            return [f"failed evaluations {distance:.1f}σ from the result may cut it: {failure}"], []
        return [], [f"failed evaluations {distance:.1f}σ from the result were excluded: {failure}"]

    def _find_first_failure(self, points: Array) -> tuple[int, str | None]:
        """Return the index of an early failure among `points`, (d, n), and its description."""
        if self._physics is None or not points.size:
            return 0, None
        # Points that a prior excludes can outnumber the failures, so the later ones are thinned.
        indices = np.geomspace(1, points.shape[1], _MAX_DIAGNOSED_POINTS).round().astype(int) - 1
        for index in np.unique(indices).tolist():
            point = points[:, index, None]
            is_allowed = all(
                constraint.is_satisfied(point)[0] for constraint in self._problem.constraints
            )
            if is_allowed and (failure := self._physics.describe_failure(point[:, 0])):
                return index, failure
        return 0, None
