"""Gaussian noise, and whitening: the linear map after which χ² is a sum of squares."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Mask
from ..core.errors import InputError

#: For a matrix with fewer rows, NumPy's general inverse takes less time than importing SciPy.
_MIN_LAPACK_ROWS = 300


class NotPositiveDefiniteError(InputError):
    """A covariance is not positive definite. `row` is the index at which factorization failed."""

    def __init__(self, name: str, row: int) -> None:
        super().__init__(
            f"{name} is not positive definite: the Cholesky factorization fails at row {row + 1}"
        )
        self.row = row


class Noise(NamedTuple):
    """The Gaussian noise of N data points."""

    #: The diagonal of the covariance, shape (N,).
    variances: Array
    #: The inverse Cholesky factor of the covariance, shape (N, N), or None for independent data.
    whitening: Array | None = None

    def whiten(self, columns: Array) -> Array:
        """Return `columns`, of shape (N, n), transformed to have unit noise covariance."""
        if self.whitening is None:
            return columns / np.sqrt(self.variances)[:, None]
        return self.whitening @ columns

    def divide_by_units(self, units: Array) -> Noise:
        """Return the noise of the data divided by `units`, of shape (N,)."""
        whitening = None if self.whitening is None else self.whitening * units
        return Noise(self.variances / units**2, whitening)

    def select_rows(self, keep: Mask) -> Noise:
        """Return the noise of the rows in the mask `keep`.

        Rows are removed from the covariance, never from its inverse.
        """
        if self.whitening is None:
            return Noise(self.variances[keep])
        factor = self.unwhiten(np.eye(len(keep)))[keep]
        return build_correlated_noise(factor @ factor.T)

    def unwhiten(self, whitened: Array) -> Array:
        """Apply the inverse of `whiten` to columns of shape (N, n)."""
        if self.whitening is None:
            return whitened * np.sqrt(self.variances)[:, None]
        from scipy.linalg import solve_triangular

        return solve_triangular(self.whitening, whitened, lower=True, check_finite=False)


def build_independent_noise(errors: Array) -> Noise:
    """Return the noise of uncorrelated data with the standard deviations `errors`, shape (N,)."""
    return Noise(np.square(errors))


def build_correlated_noise(covariance: Array, name: str = "the covariance") -> Noise:
    """Return the noise of data with the given (N, N) covariance.

    Raises:
        NotPositiveDefiniteError: If the factorization fails. The message calls the matrix `name`.
    """
    variances = covariance.diagonal().copy()
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        from scipy.linalg import lapack

        _, failed_row = lapack.dpotrf(covariance, lower=True)
        raise NotPositiveDefiniteError(name, (failed_row or len(covariance)) - 1) from None
    if len(factor) < _MIN_LAPACK_ROWS:
        return Noise(variances, np.linalg.inv(factor))
    from scipy.linalg import lapack

    inverse, _ = lapack.dtrtri(factor.T, overwrite_c=True)
    return Noise(variances, inverse.T)


def build_whitener(noise: Noise, offset_sigma: float = 0.0) -> Callable[[Array], Array]:
    """Return a function that whitens columns and marginalizes over a common additive offset.

    Args:
        noise: The noise of the data.
        offset_sigma: The σ of the offset's Gaussian prior. 0 means no offset. An infinite σ
            projects the offset out, and adds no constant to χ².
    """
    if not offset_sigma:
        return noise.whiten
    direction = noise.whiten(np.ones((len(noise.variances), 1)))
    direction_norm = float(np.linalg.norm(direction))
    projection_factor = (1 - 1 / np.hypot(1, offset_sigma * direction_norm)) / direction_norm**2

    def whiten_and_marginalize(columns: Array) -> Array:
        whitened = noise.whiten(columns)
        whitened -= direction * (projection_factor * (direction.T @ whitened))
        return whitened

    return whiten_and_marginalize


def build_symmetric_matrix(*rows: tuple[float, ...]) -> Array:
    """Return the symmetric matrix with the given rows of its lower triangle.

    Each row ends on the diagonal, and its leading zeros may be omitted.
    """
    matrix = np.zeros((len(rows), len(rows)))
    for index, row in enumerate(rows):
        first_column = index + 1 - len(row)
        matrix[index, first_column : index + 1] = matrix[first_column : index + 1, index] = row
    return matrix
