"""Type Ia supernovae: μ = 5 log10[(1 + z_hel) D_M(z) / Mpc] + 25."""

import numpy as np

from ..core.arrays import Array, Mask
from ..core.errors import InputError
from ..core.parameters import create_default_parameter
from ..cosmology.expansion import HUBBLE_DISTANCE
from ..cosmology.observables import Observables, Requirements
from .gaussian import GaussianData, PlotView
from .noise import Noise

#: The change of the distance modulus per unit of ln D, in magnitudes.
MAGNITUDES_PER_LOG = 5 / np.log(10)
#: The distance modulus of c / H0 at h = 1, in magnitudes.
_HUBBLE_MODULUS = 5 * np.log10(HUBBLE_DISTANCE) + 25
#: The offset from 5 log10(z c / H0) + 25 that separates distance moduli, whose offset is near 0,
#: from apparent magnitudes, whose offset is about -19.
_MIN_MODULUS_OFFSET = -10.0
#: The absolute magnitude of the supernovae.
MB = create_default_parameter("MB", -19.3, (-21.0, -18.0), "M_B")
#: The magnitude that is added to supernovae below the redshift `step_z`.
MAGNITUDE_STEP = create_default_parameter("dM", 0.0, (-1.0, 1.0), r"\Delta M")


def build_supernova_data(
    z: Array,
    z_helio: Array,
    magnitudes: Array,
    noise: Noise,
    *,
    free_offset: bool = True,
    calibrator_moduli: Array | None = None,
) -> GaussianData:
    """Return a supernova data set.

    Args:
        z: The cosmological redshifts, shape (N,).
        z_helio: The heliocentric redshifts, shape (N,).
        magnitudes: The apparent magnitudes or distance moduli, shape (N,).
        noise: The noise of the magnitudes.
        free_offset: Whether to marginalize over a common offset. It absorbs the absolute magnitude,
            and also H0 unless there are calibrators.
        calibrator_moduli: The distance modulus of each calibrator's host galaxy, and NaN for the
            other supernovae, shape (N,).
    """
    host_moduli = np.full(len(z), np.nan) if calibrator_moduli is None else calibrator_moduli
    in_hubble_flow = np.isnan(host_moduli)
    measures_h = not free_offset or not in_hubble_flow.all()
    constant_terms = np.where(
        in_hubble_flow, 5 * np.log10(1 + z_helio) + _HUBBLE_MODULUS, host_moduli
    )

    def predict_rows(observables: Observables) -> Array:
        if measures_h:
            return np.log(np.vstack((observables["D_M"], observables["h"])))
        return np.log(observables["D_M"])

    def apply_design(rows: Array) -> Array:
        moduli = np.zeros((len(z), rows.shape[1]))
        moduli[in_hubble_flow] = MAGNITUDES_PER_LOG * (rows[:-1] - rows[-1] if measures_h else rows)
        return moduli

    def compute_curves(curve_z: Array, observables: Observables) -> dict[str, Array]:
        luminosity_distance = (
            (1 + curve_z) * observables["D_M"] / (observables["h"] if measures_h else 1.0)
        )
        return {r"\mu": 5 * np.log10(luminosity_distance) + _HUBBLE_MODULUS}

    def select_supernovae(keep: Mask, selected_noise: Noise, has_free_offset: bool) -> GaussianData:
        rows = z[keep], z_helio[keep], magnitudes[keep]
        return build_supernova_data(
            *rows, selected_noise, free_offset=has_free_offset, calibrator_moduli=host_moduli[keep]
        )

    # A NaN shift omits the calibrators from the Hubble diagram.
    shift = np.where(in_hubble_flow, 5 * np.log10(1 + z) + _HUBBLE_MODULUS, np.nan)
    return GaussianData(
        magnitudes - constant_terms,
        noise,
        Requirements("h", D_M=z[in_hubble_flow]) if measures_h else Requirements(D_M=z),
        predict_rows,
        PlotView(z, (r"\mu",) * len(z), compute_curves, shift),
        apply_design,
        row_count=int(in_hubble_flow.sum()) + 1 if measures_h else len(z),
        offset_sigma=np.inf if free_offset else 0.0,
        has_standard_candles=True,
        select_supernovae=select_supernovae,
    )


def add_magnitude_parameters(
    data: GaussianData, fit_absolute_magnitude: bool, step_z: float | None
) -> GaussianData:
    """Return supernova data with the parameters MB and dM added as requested.

    Each parameter is one more row of the prediction, so the data can still be compressed.

    Args:
        data: The supernova data set.
        fit_absolute_magnitude: Whether to fit MB instead of marginalizing over the offset.
        step_z: The redshift below which dM is added to the magnitudes, or None for no step.
    """
    if not (fit_absolute_magnitude or step_z):
        return data
    if not (data.select_supernovae and data.view):
        raise InputError(
            "absolute_magnitude and step_z: expected a supernova data set, got other data"
        )
    view, z_limits = data.view, {}
    if fit_absolute_magnitude:
        if np.nanmedian(data.values - 5 * np.log10(view.z) + 0 * view.shift) > _MIN_MODULUS_OFFSET:
            raise InputError(
                "absolute_magnitude: expected apparent magnitudes, got distance moduli"
            )
        fixed_offset_data = data.select_supernovae(
            np.ones(len(view.z), dtype=bool), data.noise, False
        )
        data, z_limits[MB] = (
            fixed_offset_data._replace(
                labels=data.labels, note=data.note, is_note_warning=data.is_note_warning
            ),
            np.inf,
        )
    if step_z:
        if not view.z.min() < step_z <= view.z.max():
            raise InputError(
                f"step_z: expected {view.z.min():g} < step_z <= {view.z.max():g}, the "
                f"redshift range of the supernovae, got {step_z:g}"
            )
        z_limits[MAGNITUDE_STEP] = step_z
    base_data, names, parameter_count = (
        data,
        [parameter.name for parameter in z_limits],
        len(z_limits),
    )
    design_columns = (view.z[:, None] < list(z_limits.values())).astype(float)
    compute_base_curves = (base_data.view or view).compute_curves
    assert compute_base_curves

    def compute_curves(curve_z: Array, observables: Observables) -> dict[str, Array]:
        magnitude_offset = sum(
            observables[parameter.name] * (curve_z < z_limit)
            for parameter, z_limit in z_limits.items()
        )
        return {
            key: moduli + magnitude_offset
            for key, moduli in compute_base_curves(curve_z, observables).items()
        }

    return base_data._replace(
        needs=base_data.needs + Requirements(*names),
        predict=lambda observables: np.vstack(
            (base_data.predict(observables), *(observables[name] for name in names))
        ),
        apply_design=lambda rows: (
            base_data.apply_design(rows[:-parameter_count])
            + design_columns @ rows[-parameter_count:]
        ),
        row_count=(base_data.row_count or 0) + parameter_count,
        parameters=(*base_data.parameters, *z_limits),
        view=(base_data.view or view)._replace(compute_curves=compute_curves),
    )
