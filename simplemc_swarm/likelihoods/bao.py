"""Baryon acoustic oscillations (BAO): D_V, D_M and D_H over r_d, and related quantities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..cosmology.expansion import HUBBLE_DISTANCE
from ..cosmology.model import S8
from ..cosmology.observables import Observables, Requirements
from .gaussian import GaussianData, PlotView
from .noise import Noise, build_correlated_noise

#: The volume-averaged distance over r_d. Each of these identifiers is also a LaTeX label.
DV = "D_V/r_d"
#: The transverse comoving distance over r_d.
DM = "D_M/r_d"
#: The Hubble distance c / H over r_d.
DH = "D_H/r_d"
#: The angular diameter distance D_M / (1+z) over r_d.
DA = "D_A/r_d"
#: The Alcock-Paczynski parameter.
F_AP = "D_M/D_H"
#: The reciprocal of `DV`.
INVERSE_DV = "r_d/D_V"
#: The expansion rate times r_d, in km/s.
H_RD = r"H\,r_d"
#: The growth rate times σ8.
FS8 = r"f\sigma_8"


class IsotropicMeasurement(NamedTuple):
    """A measurement of D_V / r_d, with D_V = (z D_M² D_H)^(1/3)."""

    z: float
    dv: float
    dv_error: float
    tracer: str = ""


class AnisotropicMeasurement(NamedTuple):
    """A measurement of D_M / r_d and D_H / r_d, with their correlation."""

    z: float
    dm: float
    dm_error: float
    dh: float
    dh_error: float
    correlation: float = 0.0
    tracer: str = ""


def build_bao_data(
    z: Array, values: Array, quantities: Sequence[str], noise: Noise
) -> GaussianData:
    """Return a BAO data set.

    Args:
        z: The redshift of each value, shape (N,).
        values: The measurements, shape (N,).
        quantities: For each value, the constant of this module that it measures, such as `DM`.
        noise: The noise of the values.
    """
    if not set(quantities) <= {DV, DM, DH, DA}:
        return _build_mixed_bao_data(z, values, quantities, noise)
    quantity_array = np.array(quantities)
    dv_indices, dm_indices, dh_indices = (
        np.flatnonzero(np.isin(quantity_array, group)) for group in (DV, (DM, DA), DH)
    )
    dv_count, row_order = (
        len(dv_indices),
        np.argsort(np.concatenate((dv_indices, dm_indices, dh_indices))),
    )
    factors = np.select(
        [quantity_array == DV, quantity_array == DA], [np.cbrt(z), 1 / (1 + z)], 1.0
    )[:, None]

    def predict_rows(observables: Observables) -> Array:
        hubble_distance = observables["D_H"]
        lengths = np.concatenate((observables["D_M"], hubble_distance[dv_count:]))
        isotropic = lengths[:dv_count]
        np.cbrt(np.square(isotropic) * hubble_distance[:dv_count], isotropic)
        lengths *= observables["bao_scale"].squeeze()
        return lengths

    needs = Requirements(
        "bao_scale",
        D_M=z[np.append(dv_indices, dm_indices)],
        D_H=z[np.append(dv_indices, dh_indices)],
    )
    view = PlotView(z, tuple(quantities), compute_lengths_over_rd)
    return GaussianData(
        values, noise, needs, predict_rows, view, lambda rows: rows[row_order] * factors
    )


def _build_mixed_bao_data(
    z: Array, values: Array, quantities: Sequence[str], noise: Noise
) -> GaussianData:
    """Return a BAO data set that includes quantities other than the four lengths over r_d."""
    has_growth = FS8 in quantities
    needs = Requirements("bao_scale", D_M=z, D_H=z, **({"growth": z} if has_growth else {}))

    def predict_rows(observables: Observables) -> Array:
        predictions = compute_bao_quantities(z[:, None], observables)
        return np.array([predictions[quantity][row] for row, quantity in enumerate(quantities)])

    view = PlotView(z, tuple(quantities), compute_bao_quantities)
    return GaussianData(values, noise, needs, predict_rows, view, parameters=(S8,) * has_growth)


def compute_bao_quantities(z: Array, observables: Observables) -> dict[str, Array]:
    """Return every quantity of this module by identifier; `FS8` only if growth is observed."""
    lengths = compute_lengths_over_rd(z, observables)
    other_quantities = {
        F_AP: lengths[DM] / lengths[DH],
        INVERSE_DV: 1 / lengths[DV],
        H_RD: 100 * HUBBLE_DISTANCE / lengths[DH],
    }
    return (
        lengths
        | other_quantities
        | ({FS8: observables["growth"]} if "growth" in observables else {})
    )


def build_independent_bins(*bins: IsotropicMeasurement | AnisotropicMeasurement) -> GaussianData:
    """Return the BAO data set of redshift bins that are not correlated with each other.

    The values are ordered by quantity: every D_V, then every D_M, then every D_H.
    """
    isotropic = [
        measurement for measurement in bins if isinstance(measurement, IsotropicMeasurement)
    ]
    anisotropic = [
        measurement for measurement in bins if isinstance(measurement, AnisotropicMeasurement)
    ]
    z_v, dv, dv_error = np.reshape([measurement[:3] for measurement in isotropic], (-1, 3)).T
    z_m, dm, dm_error, dh, dh_error, correlation = np.reshape(
        [measurement[:6] for measurement in anisotropic], (-1, 6)
    ).T
    dv_count, dm_count = len(z_v), len(z_m)
    covariance = np.diag(np.concatenate((dv_error, dm_error, dh_error)) ** 2)
    rows = dv_count + np.arange(dm_count)
    covariance[rows, rows + dm_count] = covariance[rows + dm_count, rows] = (
        correlation * dm_error * dh_error
    )
    quantities = (DV,) * dv_count + (DM,) * dm_count + (DH,) * dm_count
    z, values = np.concatenate((z_v, z_m, z_m)), np.concatenate((dv, dm, dh))
    tracers = (
        *(measurement.tracer for measurement in isotropic),
        *[measurement.tracer for measurement in anisotropic] * 2,
    )
    data = build_bao_data(z, values, quantities, build_correlated_noise(covariance))
    return data._replace(labels=tracers) if all(tracers) else data


def compute_lengths_over_rd(z: Array, observables: Observables) -> dict[str, Array]:
    """Return `DV`, `DM`, `DH` and `DA` from the observables D_M, D_H and bao_scale.

    `z` must broadcast against the observables.
    """
    distance, hubble_distance = observables["D_M"], observables["D_H"]
    volume_distance = np.cbrt(z * distance**2 * hubble_distance)
    lengths = {DV: volume_distance, DM: distance, DH: hubble_distance, DA: distance / (1 + z)}
    return {quantity: length * observables["bao_scale"] for quantity, length in lengths.items()}
