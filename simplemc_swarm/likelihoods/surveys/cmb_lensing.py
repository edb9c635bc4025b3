"""CMB lensing reconstructions: Planck's alone, and combined with those of ACT and SPT."""

from pathlib import Path

import numpy as np

from ...core.arrays import Array, Indices
from ...cosmology.cmb.spectra import MAX_ELL, Spectra
from ..cmb import build_band_power_data
from ..files.releases import Folder, locate
from ..gaussian import GaussianData, PlotView
from ..noise import Noise, build_correlated_noise
from .cmb_files import ACT, SPT, SPT_COVARIANCE, ReleaseFiles

#: The unit in which band powers are computed and plotted.
_BAND_POWER_UNIT = 1e-7
#: The LaTeX label of the lensing potential's band powers.
_POTENTIAL_LABEL = r"10^7\,[L(L+1)]^2 C_L^{\phi\phi} / 2\pi"
#: The number of bands in ACT's files.
_ACT_BAND_COUNT = 18
#: The indices of the bands that ACT's baseline analysis uses.
_ACT_BASELINE_INDICES = np.arange(2, 12)
#: The number of simulations behind the joint covariance. A finite number biases its inverse.
_SIMULATION_COUNT = 400


def load_planck_lensing(release: ReleaseFiles, data_directory: Folder) -> GaussianData:
    """Load the nine lensing band powers of a Planck release.

    The dependence of the estimator's normalization and bias on the spectra is included to first
    order.
    """

    def read_release_file(name: str) -> Array:
        return np.loadtxt(locate(release[name], data_directory), ndmin=2)

    *_, band_centers, values, _, _ = read_release_file("bandpowers.dat").T
    windows: Array = np.zeros((len(values), 4, MAX_ELL + 1))
    for band, (tt, te, ee, pp) in enumerate(windows, start=1):
        window, correction = (
            read_release_file(f"{directory}/window{band}.dat")
            for directory in ("window", "lens_delta_window")
        )
        ell = correction[:, 0].astype(int)
        tt[ell], ee[ell], te[ell], pp[ell] = correction[:, 1:].T
        pp[window[:, 0].astype(int)] += window[:, 1]
    windows = windows.reshape(len(values), -1) / _BAND_POWER_UNIT
    fiducial = read_release_file("lensing_fiducial_correction.dat")[:, 1] / _BAND_POWER_UNIT
    view = PlotView(band_centers, (_POTENTIAL_LABEL,) * len(values), None, -fiducial, "L")

    def compute_bands(spectra: Spectra) -> Array:
        return windows @ np.concatenate(spectra)

    noise = build_correlated_noise(read_release_file("cov.dat") / _BAND_POWER_UNIT**2)
    return build_band_power_data(values / _BAND_POWER_UNIT + fiducial, noise, compute_bands, view)


def load_act_lensing(include_spt: bool, data_directory: Folder) -> GaussianData:
    """Load the convergence band powers of ACT DR6, Planck PR4 and optionally SPT-3G, in order.

    The covariance is marginalized over the primary spectra, as in ACT's `lens_only` form.
    """

    def read_release_file(name: str) -> Array:
        return np.loadtxt(locate((ACT | SPT)[name], data_directory))

    values = {
        survey: read_release_file(f"clkk_bandpowers_{survey.lower()}.txt")
        for survey in ("ACT", "Planck")
    }
    windows = {
        survey: read_release_file(f"binning_matrix_{survey.lower()}.txt") for survey in values
    }
    if include_spt:
        with np.load(locate(SPT["muse_likelihood.npz"], data_directory)) as spt:
            # SPT's windows start at L = 1, so a column for L = 0 is prepended.
            values["SPT"], windows["SPT"] = spt["d_kk"], np.pad(spt["bpwf"], ((0, 0), (1, 0)))
    covariance_name = SPT_COVARIANCE if include_spt else "covmat_actplanck_cmbmarg.txt"
    noise = read_act_noise(locate((ACT | SPT)[covariance_name], data_directory))
    band_indices = _select_baseline_bands(sum(map(len, values.values())))

    multipole_count = MAX_ELL + 1
    matrix = np.vstack(
        [
            np.pad(array, ((0, 0), (0, multipole_count)))[:, :multipole_count]
            for array in windows.values()
        ]
    )
    band_centers = (matrix @ np.arange(multipole_count) / matrix.sum(axis=1))[band_indices]
    labels = [rf"10^7\,C_L^{{\kappa\kappa}}\ ({{\rm {name}}})" for name in values]
    quantities = np.repeat(labels, [len(array) for array in values.values()])[band_indices]
    matrix = np.pi / 2 * matrix[band_indices] / _BAND_POWER_UNIT
    return build_band_power_data(
        np.concatenate(list(values.values()))[band_indices] / _BAND_POWER_UNIT,
        noise,
        lambda spectra: matrix @ spectra.pp,
        PlotView(band_centers, tuple(quantities.tolist()), None, abscissa="L"),
    )


def read_act_noise(path: Path) -> Noise:
    """Read one of ACT's joint covariances, keep the baseline bands, and debias its inverse."""
    covariance = np.loadtxt(path)
    band_indices = _select_baseline_bands(len(covariance))
    bias = (_SIMULATION_COUNT - 1) / (_SIMULATION_COUNT - 2 - len(band_indices))
    return build_correlated_noise(
        bias * covariance[np.ix_(band_indices, band_indices)] / _BAND_POWER_UNIT**2
    )


def _select_baseline_bands(band_count: int) -> Indices:
    """Return the indices of ACT's baseline bands, and of all bands of the other surveys."""
    return np.append(_ACT_BASELINE_INDICES, np.arange(_ACT_BAND_COUNT, band_count))
