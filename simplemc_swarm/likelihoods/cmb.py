"""Data sets of CMB spectra, whose window functions are applied to the emulator's basis."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, build_consecutive_slices
from ..core.parameters import create_default_parameter
from ..cosmology.cmb import coefficients
from ..cosmology.cmb.spectra import LOW_ELLS, SPECTRA_PARAMETERS, Spectra
from ..cosmology.observables import Observables, Requirements
from .gaussian import GaussianData, PlotView
from .noise import Noise

#: Planck's calibration parameter. TT, TE and EE are divided by its square (arXiv:1907.12875).
CALIBRATION = create_default_parameter("A_planck", 1.0, (0.98, 1.02), r"y_{\rm cal}").with_prior(
    1, 0.0025
)
#: The parameters that every data set of CMB spectra adds to the problem.
_PARAMETERS = (*SPECTRA_PARAMETERS, CALIBRATION)
#: The scalars that every such data set needs. The spectra measure ω_b, so it needs no prior.
_REQUIRED_SCALARS = ("Obh2", CALIBRATION.name)


def build_band_power_data(
    values: Array, noise: Noise, compute_bands: Callable[[Spectra], Array], view: PlotView
) -> GaussianData:
    """Return a data set of Gaussian band powers.

    Args:
        values: The measured band powers, shape (N,).
        noise: The noise of the values.
        compute_bands: The linear map from spectra with n columns to band powers of shape (N, n).
        view: How the band powers are plotted.
    """
    emulator = coefficients.load_emulator_coefficients()
    tt, te, ee = emulator.peak_basis
    zeros = np.zeros_like(emulator.lensing_basis)
    matrices = {
        "cmb_peaks": compute_bands(Spectra(tt, te, ee, np.zeros_like(tt))),
        "cmb_lensing": compute_bands(Spectra(zeros, zeros, zeros, emulator.lensing_basis)),
    }
    nonzero_matrices = {name: matrix for name, matrix in matrices.items() if matrix.any()}
    design_matrix = np.hstack(list(nonzero_matrices.values()))

    def predict_rows(observables: Observables) -> Array:
        rows = [
            _calibrate_observable(observables, name) if name == "cmb_peaks" else observables[name]
            for name in nonzero_matrices
        ]
        return np.concatenate(rows)

    return GaussianData(
        values,
        noise,
        Requirements(*nonzero_matrices, *_REQUIRED_SCALARS),
        predict_rows,
        view,
        design_matrix.dot,
        design_matrix.shape[1],
        parameters=_PARAMETERS,
        predict_from_spectra=lambda spectra, observables: compute_bands(
            _calibrate_spectra(spectra, observables)
        ),
    )


def build_low_multipole_data(
    spectrum_name: str, values: Array, noise: Noise, transform_spectrum: Callable[[Array], Array]
) -> GaussianData:
    """Return a data set in which a function of one spectrum below ℓ = 30 is Gaussian.

    Args:
        spectrum_name: "tt" or "ee".
        values: The measured values of the function, shape (N,).
        noise: The noise of the values.
        transform_spectrum: The function, from the spectrum of shape (28, n) to shape (N, n).
    """
    name = f"cmb_low_{spectrum_name}"

    def predict_from_spectra(spectra: Spectra, observables: Observables) -> Array:
        return transform_spectrum(
            getattr(_calibrate_spectra(spectra, observables), spectrum_name)[LOW_ELLS]
        )

    return GaussianData(
        values,
        noise,
        Requirements(name, *_REQUIRED_SCALARS),
        lambda observables: transform_spectrum(_calibrate_observable(observables, name)),
        parameters=_PARAMETERS,
        predict_from_spectra=predict_from_spectra,
    )


def combine_spectrum_data(*parts: GaussianData) -> GaussianData:
    """Combine independent data sets of CMB spectra into one. Only the first is plotted."""
    values = np.concatenate([part.values for part in parts])
    row_counts = [part.row_count or len(part.values) for part in parts]
    whitening = np.zeros((len(values), len(values)))
    for part, row_slice in zip(
        parts, build_consecutive_slices([len(p.values) for p in parts]), strict=True
    ):
        whitening[row_slice, row_slice] = part.noise.whiten(np.eye(len(part.values)))
    noise = Noise(np.concatenate([part.noise.variances for part in parts]), whitening)
    designs = list(
        zip(
            [part.apply_design for part in parts], build_consecutive_slices(row_counts), strict=True
        )
    )
    predictors = [part.predict for part in parts]
    exact_predictors = [part.predict_from_spectra for part in parts if part.predict_from_spectra]
    return GaussianData(
        values,
        noise,
        sum((part.needs for part in parts), Requirements()),
        lambda observables: np.concatenate([predict(observables) for predict in predictors]),
        parts[0].view and _pad_view(parts[0].view, len(values)),
        lambda rows: np.concatenate(
            [apply_design(rows[row_slice]) for apply_design, row_slice in designs]
        ),
        sum(row_counts),
        parameters=_PARAMETERS,
        predict_from_spectra=lambda spectra, observables: np.concatenate(
            [predict(spectra, observables) for predict in exact_predictors]
        ),
    )


def _pad_view(view: PlotView, data_count: int) -> PlotView:
    """Return `view` extended to `data_count` rows, of which the added ones are not plotted."""
    padding_count = data_count - len(view.z)
    return view._replace(
        z=np.pad(view.z, (0, padding_count)),
        quantities=view.quantities + view.quantities[-1:] * padding_count,
        shift=np.append(np.broadcast_to(view.shift, view.z.shape), np.full(padding_count, np.nan)),
    )


def _calibrate_observable(observables: Observables, name: str) -> Array:
    """Return the observable `name` divided by the square of the calibration parameter."""
    return observables[name] * np.reciprocal(np.square(observables[CALIBRATION.name]))


def _calibrate_spectra(spectra: Spectra, observables: Observables) -> Spectra:
    """Return `spectra` with TT, TE and EE divided by the square of the calibration parameter."""
    tt, te, ee = np.array(spectra[:3]) / np.square(observables[CALIBRATION.name])
    return Spectra(tt, te, ee, spectra.pp)
