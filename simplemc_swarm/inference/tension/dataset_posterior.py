"""The posterior of one combination of data sets, and the quantities that it constrains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.problem import Problem
from ...samplers.base import compute_weighted_moments
from ..error_propagation import build_stencil
from ..fisher import UNIFORM_CURVATURE, estimate_initial_covariance
from ..sample_result import SampleResult

#: Data constrain a quantity if the bounds contribute less than this fraction of its variance.
_MAX_FRACTION_FROM_BOUNDS = 0.5


def evaluate_quantities(
    problem: Problem, points: Array, names: Sequence[str] | None
) -> dict[str, Array]:
    """Return the parameters and derived quantities at `points` (n, d), by name.

    The result contains at least `names`, or all quantities if that is None.
    """
    parameters = dict(zip(problem.names, points.T, strict=True))
    needs_only_parameters = names is not None and set(names) <= parameters.keys()
    return parameters | ({} if needs_only_parameters else problem.derived(points, names))


class DatasetPosterior(NamedTuple):
    """The posterior of one side of a tension, or of both together, and its linearization."""

    problem: Problem
    posterior: SampleResult
    #: The covariance in the unit cube, from the Hessian and the bounds, (d, d).
    covariance: Array
    #: The gradient of each parameter and derived quantity in the unit cube, (d,).
    gradients: dict[str, Array]
    #: The posterior's mean and variance of χ², priors included.
    mean_chi2: float
    chi2_variance: float

    @classmethod
    def from_posterior(cls, problem: Problem, posterior: SampleResult) -> DatasetPosterior:
        points, steps = build_stencil(problem, posterior.best_point)
        # Omit quantities that are undefined in part of the posterior, such as a phantom crossing.
        draws = evaluate_quantities(
            problem, posterior.draw_samples(200, np.random.default_rng(0)), None
        )
        gradients = {
            name: (values[1:] - values[0]) / steps * problem.domain.width
            for name, values in evaluate_quantities(problem, points, None).items()
            if np.isfinite([*values, *draws.get(name, [np.nan])]).all() and np.ptp(values)
        }
        mean, variance = compute_weighted_moments(posterior.sample_chi2[:, None], posterior.weights)
        covariance, _ = estimate_initial_covariance(problem, posterior.best_point)
        return cls(problem, posterior, covariance, gradients, mean[0], variance[0, 0])

    @property
    def chi2_summary(self) -> Array:
        """The minimum of χ², and its posterior mean and variance, (3,)."""
        return np.array([self.posterior.chi2, self.mean_chi2, self.chi2_variance])

    @property
    def dimension_count(self) -> float:
        """The number of parameters that the terms constrain (Raveri & Hu 2019, Eq. 29)."""
        return float(np.sum(1 - UNIFORM_CURVATURE * self.covariance.diagonal()))

    def is_constrained(self, name: str) -> bool:
        """Return whether data and Gaussian priors, not the bounds, set the error of `name`."""
        if name not in self.gradients:
            return False
        response = self.covariance @ self.gradients[name]
        variance = self.gradients[name] @ response
        return bool(UNIFORM_CURVATURE * response @ response < _MAX_FRACTION_FROM_BOUNDS * variance)

    def embed_best_point(self, joint: DatasetPosterior) -> Array:
        """Return this best fit in the parameters of `joint`, which supplies missing values."""
        best = joint.posterior.best_fit
        return np.array([self.posterior.best_fit.get(name, best[name]) for name in best])
