"""Draw starting points for a sampler by randomized maximum likelihood.

The points follow a degeneracy of the posterior, however narrow and curved it is.
"""

import numpy as np

from ..core.arrays import Array
from ..core.problem import LikelihoodTerm, Problem
from .refits.problem_batch import ProblemBatch
from .refits.refit import refit_locally

#: The σ, in the unit cube, of the Gaussian that approximates the flat prior.
_PRIOR_WIDTH = 0.4


def draw_perturbed_minima(
    problem: Problem, start: Array, rng: np.random.Generator, count: int
) -> tuple[Array, int]:
    """Minimize χ² for randomly perturbed copies of the data and priors.

    In a linear problem the minima would be draws from the posterior (Oliver, He & Reynolds 1996).

    Args:
        problem: A least-squares problem.
        start: The starting point of every search, (d,).
        rng: The source of the perturbations.
        count: The number of copies.

    Returns:
        Up to `count` minima, (n, d), in the unit cube, and the number of evaluations.
    """
    dimension_count, domain = len(problem.names), problem.domain

    def compute_residuals(points: Array) -> Array:
        pulls = (domain.to_unit(points) - 0.5) / _PRIOR_WIDTH
        return np.vstack((problem.compute_rows(points), pulls))

    bounded_parameters = [parameter._replace(reach=None) for parameter in problem.parameters]
    regularized = Problem(
        bounded_parameters,
        [*problem.terms, LikelihoodTerm("box", dimension_count, 0, is_prior=True)],
        compute_residuals,
    )
    regularized.constraints = problem.constraints
    batch = ProblemBatch(regularized, regularized.draw_noise(rng, count))
    minima = refit_locally(batch, start[:, None, None])
    # A minimum on a bound represents a point beyond it, and is discarded.
    is_kept = np.isfinite(minima.chi2) & ~regularized.domain.is_on_edge(minima.points).any(
        axis=(0, 1)
    )
    return domain.to_unit(minima.points[:, is_kept]).T, int(minima.evaluations.sum())
