"""Chebyshev series in redshift, of w or of the density, with DESI's range and signs."""

import numpy as np
from numpy.polynomial import Chebyshev

from ...core.arrays import Array
from ...core.parameters import ParameterSpace, create_default_parameter, create_gaussian_parameter
from ..model import Model, TableFunction
from .linear import DESI_EXTENDED_CITATION, build_linear_w_formula

#: The highest redshift of a reconstruction. Beyond it w = -1, so the density is constant.
MAX_REDSHIFT = 3.5
#: The same limit in x = ln(1+z).
MAX_X = float(np.log1p(MAX_REDSHIFT))
_CITATION = f"Calderon et al. 2024, arXiv:2405.04216; {DESI_EXTENDED_CITATION}"


def _evaluate_basis(x: Array, degree: int) -> Array:
    """Return the Chebyshev polynomial T_degree(2z / MAX_REDSHIFT - 1) at x = ln(1+z)."""
    return np.asarray(Chebyshev.basis(degree, domain=(0, MAX_REDSHIFT))(np.expm1(x)))


def build_chebyshev_w_model(order: int) -> Model:
    """Build the model with w = -Σ C_j T_j for j up to `order`. ΛCDM has C0 = 1.

    Where dark energy is negligible, the data give no lower bound on w. The Gaussian priors of
    Calderon et al. provide one.
    """
    degrees = range(order + 1)

    def compute_integrals(x: Array) -> dict[str, Array]:
        clipped_x = np.minimum(x, MAX_X)
        terms = {"1": clipped_x}
        for j in degrees:
            # ∫ T_j dx has a closed form, but it loses one significant digit for every two degrees.
            # A series in x of this degree is exact to rounding error.
            series_in_x = Chebyshev.interpolate(_evaluate_basis, 2 * j + 24, (0, MAX_X), args=(j,))
            terms[f"C{j}"] = -series_in_x.integ(lbnd=0)(clipped_x)
        return terms

    return Model(
        f"Chebyshev{order}",
        "flat, w(z) a Chebyshev series of order N up to z = 3.5, and -1 beyond",
        tuple(
            create_gaussian_parameter(f"C{j}", float(j == 0), 3.0, f"C_{{{j}}}") for j in degrees
        ),
        build_linear_w_formula(compute_integrals),
        _CITATION,
        breakpoints=(MAX_REDSHIFT,),
    )


def build_chebyshev_density_model(order: int) -> Model:
    """Build the model with the density f = Σ C_j T_j for j up to `order`. f(0) = 1 sets C0."""
    degrees = range(1, order + 1)

    def prepare_density(x: Array, space: ParameterSpace) -> TableFunction:
        clipped_x = np.minimum(x, MAX_X)
        terms = {f"C{j}": _evaluate_basis(clipped_x, j) - (-1) ** j for j in degrees}
        return space.build_linear_function(np.ones_like(x), **terms)

    return Model(
        f"ChebyshevDensity{order}",
        "flat, dark-energy density a Chebyshev series of order N up to z = 3.5, then constant",
        tuple(create_default_parameter(f"C{j}", 0.0, (-10.0, 10.0), f"C_{{{j}}}") for j in degrees),
        prepare_density,
        _CITATION,
        breakpoints=(MAX_REDSHIFT,),
    )
