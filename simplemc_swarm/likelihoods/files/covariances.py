"""Readers of covariance files: text, NumPy's .npy, and DES's .npz.

A text file holds a square or triangular matrix, optionally preceded by its size N.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Array, Mask
from ...core.errors import InputError
from ..noise import Noise, NotPositiveDefiniteError, build_correlated_noise
from .cache import load_or_compute_arrays
from .tables import (
    COMMENT_PATTERN,
    NUMBER_TRANSLATION,
    choose_separator,
    compute_file_digest,
    is_title,
    iterate_content_lines,
    open_text,
    parse_number,
    split_cells,
)

#: The maximum number of rows in a covariance.
MAX_ROWS = 20_000
#: Larger matrices are not cached. A cache entry of this size takes 200 MB on disk.
_MAX_CACHED_ROWS = 5000
#: The tolerated |C_ij - C_ji| as a fraction of √(C_ii C_jj). Official files have rounding errors.
_ASYMMETRY_TOLERANCE = 1e-4


def read_noise(
    path: Path,
    keep: Mask,
    added_variances: Array | None = None,
    *,
    inverse: bool = False,
    packed: str | None = None,
) -> Noise:
    """Return the noise of the selected rows of a covariance file. Only those are validated.

    Args:
        path: The file, which holds an (N, N) matrix.
        keep: Shape (N,): the mask of the K rows in use.
        added_variances: Shape (K,): variances to add to the diagonal.
        inverse: The file holds the inverse, of which every element affects the selected rows.
        packed: "upper" or "lower" if the file holds that triangle.
    """
    size, indices = len(keep), np.flatnonzero(keep)

    def read_cached(
        compute_arrays: Callable[[], dict[str, Array]], *parameters: object
    ) -> dict[str, Array]:
        if size > _MAX_CACHED_ROWS:
            return compute_arrays()
        return load_or_compute_arrays(
            (compute_file_digest(path, _compute_max_file_bytes(size)), size, *parameters, packed),
            compute_arrays,
        )

    def read_full_covariance() -> dict[str, Array]:
        if not inverse:
            return {"covariance": _read_matrix(path, size, packed)}
        precision = read_covariance(path, size, packed)
        whitening = np.asarray(_factorize_matrix(path, precision, size, np.arange(size)).whitening)
        return {"covariance": whitening.T @ whitening}

    def factorize_selection(covariance: Array) -> dict[str, Array]:
        if not inverse:
            _symmetrize_matrix(path, covariance, size, indices, added_variances)
        covariance[np.diag_indices(len(indices))] += (
            0 if added_variances is None else added_variances
        )
        noise = _factorize_matrix(path, covariance, size, indices)
        return {"variances": noise.variances, "whitening": np.asarray(noise.whitening)}

    if keep.all():
        parameters = None if added_variances is None else added_variances.tolist(), inverse
        return Noise(
            **read_cached(lambda: factorize_selection(**read_full_covariance()), *parameters)
        )
    # A leave-out analysis makes many selections, which share this one cache entry.
    covariance = read_cached(read_full_covariance, "unfactorized", inverse)["covariance"]
    return Noise(**factorize_selection(covariance[np.ix_(indices, indices)]))


def read_correlations(path: Path, keep: Mask, errors: Array, packed: str | None) -> Noise:
    """Return the noise from a file of correlation coefficients.

    Args:
        path: The file, which holds an (N, N) matrix.
        keep: Shape (N,): the mask of the K rows in use.
        errors: Shape (K,): their σ.
        packed: "upper" or "lower" if the file holds that triangle.
    """
    unit_noise = read_noise(path, keep, packed=packed)
    if (is_invalid := abs(unit_noise.variances - 1) > 1e-3).any():
        variance, row = (
            unit_noise.variances[is_invalid][0],
            int(np.flatnonzero(keep)[is_invalid][0]),
        )
        message = f"matrix = correlation needs 1 on the diagonal, not {variance:g}"
        raise _build_element_error(path, len(keep), row, row, message)
    return Noise(unit_noise.variances * errors**2, np.asarray(unit_noise.whitening) / errors)


def _factorize_matrix(path: Path, matrix: Array, size: int, indices: NDArray[np.intp]) -> Noise:
    """Factorize the rows and columns `indices` of a file whose matrix has `size` rows."""
    try:
        return build_correlated_noise(matrix)
    except NotPositiveDefiniteError as error:
        row = int(indices[error.row])
        raise _build_element_error(path, size, row, row, str(error)) from None


def _compute_max_file_bytes(size: int) -> int:
    """Return the size limit of a text file that holds a matrix of `size` rows."""
    return 50 * size**2 + 100_000_000


def read_covariance(path: Path, size: int, packed: str | None = None) -> Array:
    """Return the validated, symmetric (size, size) matrix of a file."""
    matrix = _read_matrix(path, size, packed)
    _symmetrize_matrix(path, matrix, size, np.arange(size), None)
    return matrix


def _read_matrix(path: Path, size: int, packed: str | None) -> Array:
    if size > MAX_ROWS:
        raise InputError(f"{path}: a covariance may have at most {MAX_ROWS:,} rows, not {size:,}")
    if path.suffix == ".npz":
        return _unpack_triangle(path, _read_archive(path), size, "upper")
    if path.suffix == ".npy":
        return _read_binary(path, size, packed)
    return _read_text(path, size, packed)


def _symmetrize_matrix(
    path: Path, matrix: Array, size: int, indices: NDArray[np.intp], added_variances: Array | None
) -> None:
    """Validate `matrix`, and remove in place the asymmetry that rounding explains.

    Args:
        path: Its file, for error messages.
        matrix: Shape (K, K).
        size: The number of rows in the file.
        indices: Shape (K,): the index in the file of each row of `matrix`.
        added_variances: Shape (K,): variances to be added, which scale the rounding tolerance.
    """

    def build_error(row: int, column: int, message: str) -> InputError:
        return _build_element_error(path, size, int(indices[row]), int(indices[column]), message)

    if not np.isfinite(matrix).all():
        row, column = map(int, np.argwhere(~np.isfinite(matrix))[0])
        raise build_error(row, column, f"expected a finite number, got '{matrix[row, column]}'")
    if (min_variance := matrix.diagonal().min()) < 0:
        row = int(matrix.diagonal().argmin())
        raise build_error(row, row, f"the variance {min_variance:g} is negative")
    errors = np.sqrt(matrix.diagonal() + (0 if added_variances is None else added_variances))
    for row in range(len(matrix)):
        lower_elements, upper_elements = matrix[row, :row], matrix[:row, row]
        is_asymmetric = (
            np.abs(lower_elements - upper_elements)
            > _ASYMMETRY_TOLERANCE * errors[row] * errors[:row]
        )
        if is_asymmetric.any():
            column = int(is_asymmetric.argmax())
            message = (
                f"the matrix is not symmetric: this element is {lower_elements[column]:g}, and its "
                f"transpose is {upper_elements[column]:g}"
            )
            raise build_error(row, column, message)
        lower_elements[:] = upper_elements[:] = (lower_elements + upper_elements) / 2


def _unpack_triangle(path: Path, numbers: Array, size: int, triangle: str) -> Array:
    """Return the symmetric matrix whose "upper" or "lower" `triangle` is `numbers`, row by row."""
    if numbers.shape != (count := size * (size + 1) // 2,):
        raise InputError(f"{path} has {numbers.size} numbers, but a triangle of {size} has {count}")
    rows, columns = np.triu_indices(size) if triangle == "upper" else np.tril_indices(size)
    matrix = np.empty((size, size))
    matrix[rows, columns] = matrix[columns, rows] = numbers
    return matrix


def _read_archive(path: Path) -> Array:
    """Return the packed triangle in a DES archive, which must have the arrays nsn and cov."""
    try:
        with np.load(path) as archive:
            _ = archive["nsn"]
            return np.asarray(archive["cov"], dtype=float)
    except OSError, ValueError, KeyError, BadZipFile:
        raise InputError(
            f"{path} is not in DES's form, with nsn and cov; save your matrix as .npy or text"
        ) from None


def _read_binary(path: Path, size: int, packed: str | None) -> Array:
    try:
        stored = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if packed:
        return _unpack_triangle(path, np.array(stored, dtype=float), size, packed)
    if stored.shape != (size, size) or stored.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: expected a numeric array of shape {(size, size)}, got "
            f"{stored.dtype} {stored.shape}"
        )
    return np.array(stored, dtype=float)


def _detect_layout(path: Path, size: int) -> tuple[str | None, int]:
    """Return the separator of a text file, and the number of lines before its numbers."""
    with open_text(path, _compute_max_file_bytes(size)) as file:
        first_lines = [
            (number, text[:2000]) for number, text in islice(iterate_content_lines(path, file), 12)
        ]
    separator = choose_separator(first_lines)
    rows = (
        number for number, text in first_lines if not is_title(split_cells(text, separator), size)
    )
    return separator, next(rows, 1) - 1


def _iterate_cell_blocks(
    path: Path, size: int, block_length: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each block of whole lines.

    A block has about `block_length` characters. With 0, each block is one line.
    """
    separator, line = _detect_layout(path, size)
    translation = NUMBER_TRANSLATION | dict.fromkeys(map(ord, '"' + (separator or "")), ord(" "))
    with open_text(path, _compute_max_file_bytes(size)) as file:
        list(islice(file, line))
        while text := file.read(block_length) + file.readline():
            yield line + 1, COMMENT_PATTERN.sub("", text).translate(translation).split()
            line += text.count("\n")


def _read_text(path: Path, size: int, packed: str | None) -> Array:
    numbers, count = np.empty(size**2 + 2), 0
    for _, cells in _iterate_cell_blocks(path, size, 1 << 20):
        if count + len(cells) <= len(numbers):
            try:
                numbers[count : count + len(cells)] = np.array(cells, dtype=float)
            except ValueError:
                line = next(
                    n
                    for n, elements in _iterate_cell_blocks(path, size, 0)
                    if None in map(parse_number, elements)
                )
                raise InputError(f"{path}, line {line}: expected only numbers, got text") from None
        count += len(cells)
    triangle_count = size * (size + 1) // 2
    prefix_count = count - (triangle_count if packed else size**2)
    if 0 <= prefix_count <= 2 and (numbers[:prefix_count] == size).all():
        elements = numbers[prefix_count:count]
        return (
            _unpack_triangle(path, elements, size, packed)
            if packed
            else elements.reshape(size, size)
        )
    if packed or 0 <= count - triangle_count <= 1:
        raise InputError(
            f"{path} has {count} numbers, and a triangle of {size} rows has {triangle_count}; "
            "for a triangular matrix, set packed = upper or lower"
        )
    raise InputError(
        f"{path} has {count} numbers; expected {size} × {size} = {size**2} for {size} "
        f"data points, optionally preceded by {size}"
    )


def _build_element_error(path: Path, size: int, row: int, column: int, message: str) -> InputError:
    """Return an InputError that locates a matrix element, with its line number if known."""
    location = f"row {row + 1}, column {column + 1}"
    if path.suffix not in (".npy", ".npz"):
        lines, counts = np.array(
            [(n, len(cells)) for n, cells in _iterate_cell_blocks(path, size, 0)]
        ).T
        if counts.sum() < size**2:
            return InputError(f"{path}, {location}: {message}")
        position = counts.sum() - size**2 + row * size + column
        location = f"line {lines[np.searchsorted(counts.cumsum(), position + 1)]} ({location})"
    return InputError(f"{path}, {location}: {message}")
