"""Planck's temperature and polarization spectra of 2018 (arXiv:1907.12875)."""

import numpy as np

from ...core.arrays import Array, Indices
from ...cosmology.cmb.spectra import LOW_ELLS, Spectra
from ..cmb import build_band_power_data, build_low_multipole_data, combine_spectrum_data
from ..files.releases import Folder, locate
from ..gaussian import GaussianData, PlotView
from ..noise import build_correlated_noise, build_independent_noise
from .cmb_files import LOW_EE, LOW_TT, PLIK_LITE

#: The number of plik_lite's bands in each spectrum. All spectra start with the same bins.
_BAND_COUNTS = {"tt": 215, "te": 199, "ee": 199}
#: The multipoles below ℓ = 30.
_LOW_ELL = np.arange(LOW_ELLS.start, LOW_ELLS.stop)
#: The number of cells for each multipole in SimAll's table.
_CELL_COUNT = 3000
#: The width of a cell of SimAll's table, in µK².
_CELL_WIDTH = 1e-4
#: The size of the FITS header that precedes SimAll's table, in bytes.
_HEADER_BYTES = 2880


def load_plik_lite(data_directory: Folder) -> GaussianData:
    """Load the foreground-marginalized TT, TE and EE band powers from ℓ = 30, as D_ℓ."""
    paths = {name: locate(file, data_directory) for name, file in PLIK_LITE.items()}
    band_centers, values, _ = np.loadtxt(paths["cl_cmb_plik_v22.dat"], unpack=True)
    # The file is a Fortran record, which starts with a 4-byte marker.
    raw_values = np.fromfile(paths["c_matrix_plik_v22.dat"], "<f8", len(values) ** 2, offset=4)
    lower_triangle = np.tril(raw_values.reshape(len(values), -1))
    first_indices, last_indices = (
        np.loadtxt(paths[name]).astype(int) for name in ("blmin.dat", "blmax.dat")
    )
    weights = np.loadtxt(paths["bweight.dat"])[: last_indices[_BAND_COUNTS["tt"] - 1] + 1]
    ell = LOW_ELLS.stop + np.arange(len(weights))
    weights /= _compute_band_power_factor(ell)
    units = _compute_band_power_factor(band_centers)

    def compute_bands(spectra: Spectra) -> Array:
        rows = []
        for spectrum_name, band_count in _BAND_COUNTS.items():
            weighted = (getattr(spectra, spectrum_name)[ell] * weights[:, None])[
                : last_indices[band_count - 1] + 1
            ]
            rows.append(np.add.reduceat(weighted, first_indices[:band_count]))
        return np.concatenate(rows) * units[:, None]

    noise = build_correlated_noise(
        (lower_triangle + np.tril(lower_triangle, -1).T) * np.outer(units, units)
    )
    labels = [
        rf"D_\ell^{{{spectrum_name.upper()}}}\ [\mu{{\rm K}}^2]" for spectrum_name in _BAND_COUNTS
    ]
    quantities = tuple(np.repeat(labels, list(_BAND_COUNTS.values())).tolist())
    view = PlotView(band_centers, quantities, None, abscissa=r"\ell")
    return build_band_power_data(values * units, noise, compute_bands, view)


def load_low_ell_temperature(data_directory: Folder) -> GaussianData:
    """Load TT below ℓ = 30 as two log-normal bins, which approximate Commander.

    The bins are those of Prince & Dunkley (arXiv:2104.05715).
    """
    (file,) = LOW_TT.values()
    first_ell, last_ell, mean, sigma = np.loadtxt(locate(file, data_directory), unpack=True)
    in_bin = (first_ell[:, None] <= _LOW_ELL) & (last_ell[:, None] >= _LOW_ELL)
    averaging_matrix = in_bin / in_bin.sum(axis=1, keepdims=True)
    # The factor 1/D of the log-normal density shifts its peak in ln D to mean - σ².
    return build_low_multipole_data(
        "tt",
        mean - sigma**2,
        build_independent_noise(sigma),
        lambda spectrum: np.log(averaging_matrix @ spectrum),
    )


def load_low_ell_polarization(data_directory: Folder) -> GaussianData:
    """Load SimAll, the likelihood of EE below ℓ = 30.

    The residual of a multipole is ±√(2 ln(P_max / P)), so χ² equals -2 ln L up to a constant.
    """
    (file,) = LOW_EE.values()
    raw_values = np.fromfile(
        locate(file, data_directory), ">f8", len(_LOW_ELL) * _CELL_COUNT, offset=_HEADER_BYTES
    )
    residuals = np.array(
        [_compute_signed_residuals(row) for row in raw_values.reshape(-1, _CELL_COUNT)]
    )
    # Far above any allowed spectrum P rises again, which would create a false minimum of χ².
    residuals = np.maximum.accumulate(residuals, axis=1)
    # Where P peaks at zero, the residual is nearly linear in the square root of the spectrum.
    roots = np.sqrt(np.arange(_CELL_COUNT + 1))
    slopes = np.diff(residuals, append=residuals[:, -1:] + 1e-3) / np.diff(roots)
    intercepts = residuals - slopes * roots[:-1]
    row_offsets = _CELL_COUNT * np.arange(len(_LOW_ELL))[:, None]

    def interpolate_residuals(spectrum: Array) -> Array:
        position = np.maximum(spectrum * (1 / _CELL_WIDTH) - 0.5, 0)
        cell_index = np.fmin(position, _CELL_COUNT - 1).astype(np.intp) + row_offsets
        return intercepts.take(cell_index) + slopes.take(cell_index) * np.sqrt(position)

    multipole_count = len(_LOW_ELL)
    return build_low_multipole_data(
        "ee",
        np.zeros(multipole_count),
        build_independent_noise(np.ones(multipole_count)),
        interpolate_residuals,
    )


def _compute_signed_residuals(log_p: Array) -> Array:
    """Return ±√(2 ln(P_max / P)) for each cell of one multipole, negative below the peak.

    The peak is interpolated between the cells, because the residual would otherwise have a kink.
    """
    peak, max_log_p = float(log_p.argmax()), log_p.max()
    if peak > 0:
        before, _, after = log_p[int(peak) - 1 : int(peak) + 2] - max_log_p
        shift = (before - after) / (2 * (before + after))
        peak, max_log_p = peak + shift, max_log_p + (after - before) * shift / 4
    return np.sign(np.arange(len(log_p)) - peak) * np.sqrt(2 * (max_log_p - log_p))


def load_all_spectra(data_directory: Folder) -> GaussianData:
    """Load plik_lite and both low-multipole likelihoods as one data set."""
    return combine_spectrum_data(
        load_plik_lite(data_directory),
        load_low_ell_temperature(data_directory),
        load_low_ell_polarization(data_directory),
    )


def _compute_band_power_factor(ell: Array | Indices) -> Array:
    """Return the ratio D_ℓ / C_ℓ."""
    return ell * (ell + 1) / (2 * np.pi)
