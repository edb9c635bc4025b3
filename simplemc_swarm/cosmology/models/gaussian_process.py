"""A Gaussian process in x = ln(1+z), for w or for the density.

The process is g(x) = A Σ g_j φ_j(x; L), with unit-normal g_j. The φ_j are the leading
Karhunen-Loève modes of the kernel exp(-(x - x')² / 2L²), each scaled by the root of its eigenvalue.
They are tabulated once, as a Chebyshev series in both x and 1/L, so a batch needs only matrix
products, and ∫ g dx is exact.
"""

from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebint, chebvander

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.parameters import ParameterSpace, create_gaussian_parameter
from ..model import Model, TableFunction
from ..observables import Requirements
from ..quadrature import build_coefficient_matrix, compute_chebyshev_nodes
from .chebyshev import MAX_REDSHIFT, MAX_X
from .linear import DESI_EXTENDED_CITATION

#: The number of Karhunen-Loève modes.
_MODE_COUNT = 8
#: The minimum of ln L. At a shorter correlation length, the modes do not reproduce the kernel.
_MIN_LOG_LENGTH = -1.6
#: The number of terms of each mode's Chebyshev series in x.
_X_TERM_COUNT = 32
#: The number of terms of its series in 1/L.
_LENGTH_TERM_COUNT = 24
#: The number of terms that sum the kernel to rounding error at the shortest correlation length.
_KERNEL_TERM_COUNT = 140

#: ln A, the logarithm of the amplitude of the process.
LOG_AMPLITUDE = create_gaussian_parameter("lnA", -0.7, 0.5, r"\ln A")
#: ln L, the logarithm of its correlation length in x.
LOG_LENGTH = create_gaussian_parameter("lnL", -0.3, 0.4, r"\ln L")._replace(
    low=_MIN_LOG_LENGTH, floor=_MIN_LOG_LENGTH
)
#: The unit-normal weights g_j of the modes.
MODE_WEIGHTS = tuple(
    create_gaussian_parameter(f"g{j}", 0.0, 1.0, f"g_{{{j}}}") for j in range(_MODE_COUNT)
)


@cache
def _compute_mode_coefficients(is_zero_today: bool) -> Array:
    """Return the modes' Chebyshev coefficients, of shape (x terms, 1/L terms × modes).

    If `is_zero_today`, the process is conditioned on g(0) = 0.
    """
    inverse_lengths = np.exp(-_MIN_LOG_LENGTH) * compute_chebyshev_nodes(_LENGTH_TERM_COUNT)
    t = np.outer(inverse_lengths, MAX_X * compute_chebyshev_nodes(_X_TERM_COUNT))[..., None]
    # The kernel is Σ_k F_k(t) F_k(t'), with t = x/L and F_k = exp(-t²/2) t^k / √k!. Decomposing F
    # keeps the small modes that a decomposition of the kernel would lose to rounding. Only F_0 is
    # nonzero today.
    powers = np.cumprod(t / np.sqrt(np.arange(1, _KERNEL_TERM_COUNT)), axis=-1)
    if not is_zero_today:
        powers = np.concatenate((np.ones_like(t), powers), axis=-1)
    singular_vectors, singular_values, _ = np.linalg.svd(
        np.exp(-np.square(t) / 2) * powers, full_matrices=False
    )
    modes = (singular_vectors * singular_values[:, None])[..., :_MODE_COUNT]
    # A singular vector's sign is arbitrary, but a mode must be smooth in L.
    modes *= np.sign(modes[:, -1:])
    x_coefficients = build_coefficient_matrix(_X_TERM_COUNT) @ modes
    coefficients = np.einsum(
        "pl,lxj->xpj", build_coefficient_matrix(_LENGTH_TERM_COUNT), x_coefficients
    )
    return coefficients.reshape(_X_TERM_COUNT, -1)


def _prepare_change_from_today(
    coefficients: Array, x: Array, space: ParameterSpace
) -> TableFunction:
    """Prepare F(x) - F(0) at x = ln(1+z), for F = A Σ g_j F_j.

    `coefficients` define the F_j, in the layout of `_compute_mode_coefficients`. F is constant
    beyond `MAX_X`.
    """
    degree = len(coefficients) - 1
    terms = chebvander(2 * np.minimum(x, MAX_X) / MAX_X - 1, degree) - chebvander(-1.0, degree)
    amplitude_row, length_row = space.row[LOG_AMPLITUDE.name], space.row[LOG_LENGTH.name]
    weight_rows = [space.row[p.name] for p in MODE_WEIGHTS]

    def compute_change(table: Array) -> Array:
        length_coordinate = 2 * np.exp(_MIN_LOG_LENGTH - table[length_row]) - 1
        scaled_weights = table[weight_rows] * np.exp(table[amplitude_row])
        products = chebvander(length_coordinate, _LENGTH_TERM_COUNT - 1).T[:, None] * scaled_weights
        series = coefficients.dot(products.reshape(_LENGTH_TERM_COUNT * _MODE_COUNT, -1))
        if x.shape[1] == 1:
            return terms[:, 0].dot(series)
        return np.einsum("knt,tn->kn", terms, series)

    return compute_change


def _prepare_density_from_w(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density f for w = -1 + g, from ln f = 3 ∫ g dx."""
    integrals = chebint(_compute_mode_coefficients(is_zero_today=False), scl=MAX_X / 2)
    compute_log_density = _prepare_change_from_today(3 * integrals.astype(float), x, space)
    return lambda table: np.exp(compute_log_density(table))


def _prepare_density(x: Array, space: ParameterSpace) -> TableFunction:
    """Prepare the density f = 1 + g, with the process conditioned on g(0) = 0."""
    evaluate_process = _prepare_change_from_today(
        _compute_mode_coefficients(is_zero_today=True), x, space
    )
    return lambda table: 1 + evaluate_process(table)


def _check_correlation_length(space: ParameterSpace, needs: Requirements) -> None:
    """Raise `InputError` if lnL can be below `_MIN_LOG_LENGTH`."""
    length = space.parameters[LOG_LENGTH.name]
    if (length.low if length.free else length.value) < _MIN_LOG_LENGTH:
        raise InputError(
            f"[parameters] {length.name}: it cannot be below {_MIN_LOG_LENGTH}, got "
            f"{length.low if length.free else length.value:g}; {_MODE_COUNT} modes cannot "
            "represent a shorter correlation length, so use a binned model for more resolution"
        )


MODELS = tuple(
    Model(
        name,
        f"flat, {quantity} a Gaussian process up to z = {MAX_REDSHIFT}, {extrapolation}",
        (LOG_AMPLITUDE, LOG_LENGTH, *MODE_WEIGHTS),
        formula,
        DESI_EXTENDED_CITATION,
        breakpoints=(MAX_REDSHIFT,),
        validate_usage=_check_correlation_length,
    )
    for name, quantity, extrapolation, formula in (
        ("GP", "w(z)", "and -1 beyond", _prepare_density_from_w),
        ("GPDensity", "dark-energy density", "then constant", _prepare_density),
    )
)
