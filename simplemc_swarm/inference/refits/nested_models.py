"""Test whether a null model is nested in an alternative, and whether Wilks' theorem applies."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.problem import Problem
from ..fisher import estimate_errors
from .problem_batch import ProblemBatch
from .refit import GLOBAL_REFITTER, Refitter

#: The null is nested if the alternative reproduces its prediction to within this χ².
_MAX_NESTED_CHI2 = 0.05
#: Maximum number of residual rows, since `compute_row_overlap` builds a dense matrix of them.
MAX_ROW_COUNT = 5000


class NestingFit(NamedTuple):
    """The alternative model's fit to noiseless data that the null model predicts."""

    #: The best-fit parameters of the alternative, (d, 1).
    point: Array
    #: The degrees of freedom of Δχ²; None where Wilks' theorem does not apply.
    degrees_of_freedom: int | None
    n_evaluations: int


def fit_null_prediction(
    null: Problem, null_point: Array, alternative: Problem, guesses: Array, rng: np.random.Generator
) -> NestingFit:
    """Fit the alternative to the null's prediction, and test the conditions of Wilks' theorem.

    The alternative must reproduce the prediction at a point where all its parameters are
    constrained, and which lies at least 2σ from every physical bound.

    Args:
        null: The problem of the simpler model.
        null_point: The null's parameters, as a column.
        alternative: The problem of the other model, on the same data.
        guesses: Starting points for the alternative, (d, 1, k).
        rng: Drives the search.
    """
    matrix, _, _ = compute_row_overlap(null, alternative)
    prediction = matrix @ null.compute_rows(null_point)
    batch = ProblemBatch(alternative.strip_for_workers(), prediction)
    point = (
        (GLOBAL_REFITTER if batch.is_cheap else Refitter()).fit_batch(batch, guesses, rng).points
    )
    if (extra_count := count_extra_parameters(null, alternative)) <= 0:
        return NestingFit(point, None, 0)
    # Ignore rows that only one problem has, such as the remainder of compressed supernova data.
    is_matched = np.abs(matrix).max(axis=1, keepdims=True) > 0
    shifted = alternative.with_row_offsets(prediction)
    errors = estimate_errors(shifted, point[:, 0], float(shifted.compute_chi2(point)[0]))
    distance_to_bound = np.abs(shifted.domain.hard_edges - point).min(axis=1)
    is_regular = (
        not errors.status
        and np.sum(np.square(shifted.compute_rows(point) * is_matched)) < _MAX_NESTED_CHI2
        and (distance_to_bound > 2 * np.sqrt(errors.covariance.diagonal())).all()
    )
    return NestingFit(point, extra_count if is_regular else None, errors.n_evaluations)


def count_extra_parameters(null: Problem, alternative: Problem) -> int:
    """Return how many more parameters the alternative has, not counting Gaussian priors.

    Each such prior adds a data point, which cancels the degree of freedom of its parameter.
    """
    null_count, alternative_count = (
        len(problem.names) - len(problem.spec.priors) for problem in (null, alternative)
    )
    return alternative_count - null_count


def compute_row_overlap(null: Problem, alternative: Problem) -> tuple[Array, Array, Array]:
    """Relate the residual rows of two problems on the same data.

    Each model compresses supernova data in a different basis, so their rows overlap only in part.

    Returns:
        The matrix (alternative rows, null rows) that maps the null's rows to the alternative's;
            then for the null and for the alternative, 1 in each row of a term that both have.
    """
    matrix = np.zeros((alternative.n_rows, null.n_rows))
    null_shared, alternative_shared = np.zeros(null.n_rows), np.zeros(alternative.n_rows)
    priors = [
        {f"prior_{p.name}": p.prior for p in problem.parameters} for problem in (null, alternative)
    ]
    for name, rows in alternative.rows_by_term.items():
        if name in null.rows_by_term and priors[0].get(name) == priors[1].get(name):
            null_rows = null.rows_by_term[name]
            null_basis, alternative_basis = (
                null.get_reduction_basis(name),
                alternative.get_reduction_basis(name),
            )
            block = np.eye(null_rows.stop - null_rows.start) if null_basis is None else null_basis
            matrix[rows, null_rows] = (
                block if alternative_basis is None else alternative_basis.T @ block
            )
            null_shared[null_rows] = alternative_shared[rows] = 1
    return matrix, null_shared, alternative_shared
