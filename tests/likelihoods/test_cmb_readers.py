"""The CMB's likelihoods on exact spectra give the values of the published codes."""

import numpy as np
import pytest

from simplemc_swarm.cosmology.cmb.spectra import MAX_ELL, Spectra
from simplemc_swarm.likelihoods.catalog import DATASETS

from ..helpers import CMB_REFERENCES

pytestmark = pytest.mark.usefixtures("cmb_directory")


def compute_chi2(name, spectra, calibration=1.0):
    data = DATASETS[name].load_data(None, None)
    columns = Spectra(*(spectrum[:, None] for spectrum in spectra))
    predicted = data.predict_from_spectra(columns, {"A_planck": np.array([calibration])})
    return np.square(data.noise.whiten(predicted - data.values[:, None])).sum()


def test_plik_lite_matches_prince_dunkley_test_spectrum(cmb_directory):
    ell, *columns = np.loadtxt(cmb_directory / "plik_lite/Dl_planck2015fit.dat", unpack=True)
    spectra = np.zeros((4, MAX_ELL + 1))
    spectra[:3, ell.astype(int)] = columns
    assert compute_chi2("plik_lite", spectra) == pytest.approx(582.669625, abs=1e-5)


@pytest.fixture
def planck_best_fit_spectra(cmb_points):
    camb, point = pytest.importorskip("camb"), cmb_points[0]["parameters"]
    camb_parameters = {name: point[name] for name in ("ombh2", "omch2", "H0", "ns", "tau")}
    amplitude = 1e-10 * np.exp(point["logA"])
    results = camb.get_results(
        camb.set_params(**camb_parameters, As=amplitude, lmax=6500, lens_potential_accuracy=8)
    )
    tt, ee, _, te = results.get_lensed_scalar_cls(MAX_ELL, CMB_unit="muK").T
    return Spectra(tt, te, ee, results.get_lens_potential_cls(MAX_ELL)[:, 0])


def test_readers_match_reference_chi2(planck_best_fit_spectra, cmb_points):
    for name, (key, constant) in CMB_REFERENCES.items():
        expected = cmb_points[0]["chi2"][key] - constant
        # Another release of CAMB may differ by this much.
        assert compute_chi2(name, planck_best_fit_spectra) == pytest.approx(expected, abs=0.01), (
            name
        )


def test_calibrated_chi2_matches_cobaya_test_values(planck_best_fit_spectra):
    for name, expected in {"plik_lite": 584.24, "lowE": 396.04, "PlanckLensing": 8.86}.items():
        actual = compute_chi2(name, planck_best_fit_spectra, 1.00044) + CMB_REFERENCES[name][1]
        assert actual == pytest.approx(expected, abs=0.06), name


def test_planck_spectra_chi2_is_sum_of_components(planck_best_fit_spectra):
    parts = sum(
        compute_chi2(name, planck_best_fit_spectra, 1.002) for name in ("plik_lite", "lowT", "lowE")
    )
    assert compute_chi2("PlanckSpectra", planck_best_fit_spectra, 1.002) == pytest.approx(
        parts, rel=1e-12
    )
