"""Range checks that detect table values in the wrong units or from the wrong columns."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array
from ...core.errors import InputError
from ..bao import compute_bao_quantities
from ..files.tables import DataTable

#: The maximum factor between a BAO value and its ΛCDM estimate. It detects D_M in Gpc, which is 6.8
#: times smaller than D_M / r_d.
_MAX_BAO_RATIO = 5.0
#: The maximum σ of a distance modulus, in magnitudes. Even quasars and gamma-ray bursts have less.
_MAX_MODULUS_ERROR = 3.0


def compute_max_errors(kind: str, values: Array) -> Array:
    """Return the largest plausible σ, shape (N,), of `values` in a table of the given kind."""
    if kind in ("h", "fs8", "bao"):
        return abs(values)
    # A curve may pass through zero.
    return np.full(len(values), _MAX_MODULUS_ERROR if kind == "distance_mod" else np.inf)


def check_hubble_rates(table: DataTable, rates: Array) -> None:
    """Raise InputError if `rates` are too small for km/s/Mpc, as they are in other common units."""
    if (rates < 10).all():
        raise InputError(f"{table.path}: fn = h needs H in km/s/Mpc, but every value is below 10")


def check_bao(
    table: DataTable, z: Array, values: Array, errors: Array, quantities: Sequence[str]
) -> None:
    """Raise InputError if a value is more than 3σ outside the plausible range of its quantity."""
    distance = 3.3 * (1 - 1 / np.sqrt(1 + 0.6 * z))  # D_M of ΛCDM, to 15% at any z.
    expansion_rate = np.sqrt(0.3 * (1 + z) ** 3 + 0.7)
    observables = {"D_M": distance, "D_H": 1 / expansion_rate, "bao_scale": np.array(30.0)}
    curves = compute_bao_quantities(z, observables | {"growth": 0.9 / (1.6 + z)})
    estimates = np.array([curves[quantity][row] for row, quantity in enumerate(quantities)])
    is_out_of_range = (values + 3 * errors < estimates / _MAX_BAO_RATIO) | (
        values - 3 * errors > estimates * _MAX_BAO_RATIO
    )
    if is_out_of_range.any():
        row = int(is_out_of_range.argmax())
        raise table.build_row_error(
            row,
            f"{values[row]:g} cannot be {quantities[row]}, which is near {estimates[row]:.2g} "
            "at that z; check its label. A length in Mpc, and its error, must be divided by r_d. "
            "If the table has D (r_d,fid / r_d) and H (r_d / r_d,fid), give that r_d,fid as rd_fid",
        )


def check_moduli(table: DataTable, z: Array, moduli: Array) -> None:
    """Raise InputError if the median offset of `moduli` from a rough estimate exceeds 4 mag."""
    estimates = 5 * np.log10(4300 * (1 + z) * np.log1p(z)) + 25
    if abs(offset := np.median(moduli - estimates)) > 4:
        raise InputError(
            f"{table.path}: expected absolute distance moduli, got values offset by "
            f"{offset:+.0f} mag; for magnitudes with an unknown zero point, set "
            "free_offset = True"
        )
