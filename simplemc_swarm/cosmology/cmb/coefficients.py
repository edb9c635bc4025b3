"""The emulator's coefficients, which `python -m tools.emulator` fits to CAMB."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Indices
from ...core.storage import read_arrays
from .polynomial import Polynomial

#: The file of coefficients that is installed with the package.
COEFFICIENTS_PATH = Path(__file__).with_name("table.npz")


class EmulatorCoefficients(NamedTuple):
    """The arrays of the emulator. The field names are the keys in table.npz.

    Each polynomial has `terms`, which are rows of feature indices padded with -1, and `factors`,
    which are their coefficients.
    """

    #: The coefficients of the non-linear power spectrum, for `add_late_time_quadrature`.
    power: Array
    #: The offset that is subtracted from each feature, (v,).
    origin: Array
    #: The training range of each feature after that subtraction, (v, 2).
    ranges: Array

    #: The polynomial for ln σ8, and for ln(PP / fiducial) minus the amplitude's Limber integral at
    #: some multipoles.
    lensing_terms: Indices
    lensing_factors: Array
    #: The matrix from those ratios to the full PP spectrum, (MAX_ELL + 1, nodes).
    lensing_basis: Array
    #: The matrix from those ratios minus 1 to the smoothing features.
    smoothing: Array
    #: The training range of each smoothing feature.
    smoothing_ranges: Array

    #: The polynomial for the modes of TT, TE and EE over A_s exp(-2τ). Its inputs include the
    #: smoothing features.
    peak_terms: Indices
    peak_factors: Array
    #: The spectra of the modes, (3, MAX_ELL + 1, modes).
    peak_basis: Array

    #: The polynomial for ln(D_ℓ / A_s) of TT and then EE, at the low multipoles.
    low_terms: Indices
    low_factors: Array


def build_polynomial(terms: Indices, factors: Array) -> Polynomial:
    """Return the polynomial with the stored `terms` and the coefficients `factors`."""
    return Polynomial([tuple(row[row >= 0].tolist()) for row in terms], factors)


@cache
def load_emulator_coefficients() -> EmulatorCoefficients:
    """Return the coefficients that are installed with the package, reading the file once."""
    arrays = read_arrays(COEFFICIENTS_PATH)
    assert arrays, f"{COEFFICIENTS_PATH} is missing or damaged; install simplemc_swarm again"
    # The large arrays are stored in single precision.
    return EmulatorCoefficients(
        **{name: array.astype(np.promote_types(array.dtype, int)) for name, array in arrays.items()}
    )
