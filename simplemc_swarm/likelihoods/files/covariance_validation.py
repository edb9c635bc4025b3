"""The noise of a user's table, and checks that its matrix is the covariance of those data."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Mask
from ...core.errors import InputError
from ...core.storage import expand_user_path
from ..noise import Noise, build_independent_noise
from ..options import DataSetSettings
from .covariances import read_correlations, read_noise
from .tables import open_text

#: The probability below which a χ² is implausible.
_MIN_TAIL_PROBABILITY = 1e-3
#: A constant σ below this fraction of `max_errors` is a placeholder, such as 0.0001 mag.
_MAX_PLACEHOLDER_FRACTION = 1e-3
#: Matches a file name that indicates an inverse covariance.
_INVERSE_NAME_PATTERN = re.compile(
    r"(?<![a-z])(inv(erse|erted)?|prec(ision)?|fisher|cinv)(?![a-z])"
    r"|inv(erse)?(cov|mat)|cov(mat|ariance)?inv|(?<![a-z])icov"
)
#: Matches a title line that indicates an inverse covariance.
_INVERSE_TITLE_PATTERN = re.compile(r"inv(erse)?( of)?( the)?[ _]?cov|(precision|fisher) matrix")
#: The end of an error message, which says how to declare a covariance and skip these checks.
_COVARIANCE_HINT = "if it is the covariance, set matrix = covariance"
#: The end of an error message about a suspected inverse.
_MATRIX_OPTION_HINT = (
    f"If it is the inverse of the covariance, set matrix = inverse; {_COVARIANCE_HINT}"
)

#: A function that raises InputError if the residuals of a best fit contradict the matrix.
ResidualValidator = Callable[[Array], None]


class Measurements(NamedTuple):
    """The table's columns against which its matrix is checked, with one entry per selected row."""

    x: Array
    #: The quantity of each row. Rows with the same quantity lie on one curve.
    quantities: Sequence[str]
    #: The column of σ that is in use.
    errors: Array | None
    #: Equal to `errors`, or else a column of σ that the header names but that is not in use.
    stated_errors: Array | None
    #: The largest plausible σ of each value.
    max_errors: Array
    #: The mask of the selected rows. Unlike the other fields, it covers every row of the file.
    keep: Mask


def build_table_noise(
    rows: Measurements, options: DataSetSettings
) -> tuple[Noise, ResidualValidator | None]:
    """Return the noise from the column of σ, the matrix, or both, and a residual validator.

    The validator is None if there is no matrix, or if its type is declared or confirmed.
    """
    errors = rows.errors
    if not options.path_to_cov:
        assert errors is not None
        return build_independent_noise(errors), None
    path = expand_user_path(options.path_to_cov)
    if errors is None and (options.add_errors or options.matrix == "correlation"):
        key = "add_errors" if options.add_errors else "matrix = correlation"
        raise InputError(f"{key} needs a column of σ beside {path}; name it in columns")
    if errors is not None and options.matrix == "correlation":
        return read_correlations(path, rows.keep, errors, options.packed), None
    added_variances = errors**2 if errors is not None and options.add_errors else None
    # DES's archives hold the inverse.
    matrix = options.matrix or ("inverse" if path.suffix == ".npz" else None)
    read_matrix = partial(read_noise, path, rows.keep, added_variances, packed=options.packed)
    noise = read_matrix(inverse=matrix == "inverse")
    stated_errors = rows.stated_errors
    # A column of σ that matches the diagonal confirms that the matrix is a covariance.
    is_type_known = matrix is not None or (
        stated_errors is not None
        and added_variances is None
        and np.allclose(noise.variances, stated_errors**2, 0.02, 0)
    )
    if not is_type_known:
        _check_diagonal(path, noise, added_variances, rows)
        _check_name_and_title(path)
    must_include_errors = (
        errors is not None and options.add_errors is None and path.suffix != ".npz"
    )
    if (
        must_include_errors
        and (is_too_small := noise.variances < 0.8 * np.asarray(errors) ** 2).any()
    ):
        row_number = np.flatnonzero(rows.keep)[is_too_small][0] + 1
        raise InputError(
            f"the variance of row {row_number} in {path} is below the table's σ². "
            "Check that both have the same order; then set add_errors = True if it holds "
            "systematics alone, or False if it is the whole covariance"
        )
    return noise, None if is_type_known else partial(_check_scatter, path, noise, read_matrix, rows)


def _check_diagonal(
    path: Path, noise: Noise, added_variances: Array | None, rows: Measurements
) -> None:
    """Raise InputError if the diagonal suggests correlations, σ, an inverse or wrong units."""
    diagonal = noise.variances if added_variances is None else noise.variances - added_variances
    if np.allclose(diagonal, 1, atol=1e-3):
        raise InputError(
            f"{path} looks like correlations, with 1 all along its diagonal. If so, set "
            f"matrix = correlation, which needs a column of σ; {_COVARIANCE_HINT}"
        )
    max_errors, errors = rows.max_errors, rows.stated_errors
    if errors is not None:
        is_placeholder = _is_placeholder(errors, rows)
        if not is_placeholder:
            max_errors = np.maximum(max_errors, 2 * errors)
            if rows.errors is not None:
                max_errors = np.minimum(max_errors, 10 * errors)
        # Systematics alone may be singular or zero, so only their diagonal is inverted.
        diagonal, whitening = np.maximum(diagonal, 1e-30 * errors**2), np.asarray(noise.whitening)
        inverse = (
            np.einsum("ij,ij->j", whitening, whitening) if added_variances is None else 1 / diagonal
        )
        covariance_mismatch, inverse_mismatch, sigma_mismatch = (
            np.median(abs(np.log(variances / errors**2)))
            for variances in (diagonal, inverse, diagonal**2)
        )
        # If σ is near 1, every interpretation fits, so an alternative must fit much better.
        if sigma_mismatch < min(covariance_mismatch / 3, 0.02):
            raise InputError(
                f"the diagonal of {path} is the table's σ, but a covariance has σ² there. "
                f"Correct the file; or {_COVARIANCE_HINT}"
            )
        if inverse_mismatch < min(covariance_mismatch / 3, 0.02 if is_placeholder else np.log(10)):
            raise InputError(
                f"the inverse of {path} matches the table's σ², but the matrix itself "
                f"does not. {_MATRIX_OPTION_HINT}"
            )
    if np.mean(diagonal > max_errors**2) > 0.5:
        raise InputError(
            f"{path} gives errors of about {np.sqrt(np.median(diagonal)):.3g}, too large for "
            f"this table. Check its units. {_MATRIX_OPTION_HINT}"
        )


def _is_placeholder(errors: Array, rows: Measurements) -> bool:
    """Return whether the column `errors` may hold a fill value, which implies no scale for σ."""
    is_negligible = (errors < _MAX_PLACEHOLDER_FRACTION * rows.max_errors).all()
    return bool(np.ptp(errors) == 0 and (rows.errors is None or is_negligible))


def _check_name_and_title(path: Path) -> None:
    """Raise InputError if the file's name or first 2000 characters indicate an inverse."""
    if _INVERSE_NAME_PATTERN.search(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", path.stem).lower()):
        raise InputError(f"{path} is named like an inverse. {_MATRIX_OPTION_HINT}")
    with open_text(path, 1 << 40) as file:
        if title_match := _INVERSE_TITLE_PATTERN.search(file.read(2000).lower()):
            raise InputError(f"the title of {path} says '{title_match[0]}'. {_MATRIX_OPTION_HINT}")


def _check_scatter(
    path: Path,
    noise: Noise,
    read_matrix: Callable[..., Noise],
    rows: Measurements,
    residuals: Array,
) -> None:
    """Raise InputError if the scatter of `residuals`, shape (N,), fits only the inverse matrix.

    The scatter is measured about a smooth trend. The trend absorbs a free offset, a wrong model,
    and the bias of a fit with wrong weights, none of which is evidence about the noise.
    """
    from scipy.special import chdtr, chdtrc

    data_count = len(residuals)
    if data_count < 3 or not np.isfinite(residuals).all():
        return
    trend_basis = _build_trend_basis(rows)
    # The fit itself has used up about two degrees of freedom.
    degrees_of_freedom = data_count - max(int(np.linalg.matrix_rank(trend_basis)), 2)

    def assess_noise(candidate_noise: Noise) -> tuple[float, float, bool]:
        """Return χ², |ln(χ² / degrees of freedom)|, and whether that χ² is plausible."""
        basis, whitened = (
            candidate_noise.whiten(trend_basis),
            candidate_noise.whiten(residuals[:, None]),
        )
        trend, *_ = np.linalg.lstsq(basis, whitened, rcond=None)
        chi2 = float(np.sum((whitened - basis @ trend) ** 2))
        log_ratio = float(abs(np.log(max(chi2 / degrees_of_freedom, 1e-300))))
        is_likely = (
            min(chdtr(degrees_of_freedom, chi2), chdtrc(degrees_of_freedom, chi2))
            > _MIN_TAIL_PROBABILITY
        )
        # Published errors are often off by a factor, which many data would make improbable.
        return chi2, log_ratio, bool(is_likely or log_ratio < np.log(4))

    chi2, log_ratio, is_plausible = assess_noise(noise)
    if is_plausible:
        return
    try:
        inverse = read_matrix(inverse=True)
    except InputError:
        return  # A singular matrix cannot be an inverse covariance.
    inverse_chi2, inverse_log_ratio, is_plausible = assess_noise(inverse)
    if is_plausible and inverse_log_ratio < log_ratio / 3:
        raise InputError(
            f"the scatter of the {data_count} residuals gives χ² = {chi2:.3g} with {path}, and "
            f"{inverse_chi2:.3g} with its inverse. {_MATRIX_OPTION_HINT}"
        )


def _build_trend_basis(rows: Measurements) -> Array:
    """Return a basis, shape (N, k ≤ N / 2), of polynomials up to cubic in x for each quantity."""
    groups = [np.array(rows.quantities) == quantity for quantity in dict.fromkeys(rows.quantities)]
    term_count = min(4, len(rows.x) // (2 * len(groups)))
    if not term_count:
        return np.ones((len(rows.x), 1))
    powers = np.vander((rows.x - rows.x.mean()) / (np.ptp(rows.x) or 1.0), term_count)
    return np.hstack([np.where(group[:, None], powers, 0.0) for group in groups])
