"""Estimate how much ACT's `lens_only` form changes results that also use primary spectra.

    python tools/act_lensing_deviation.py

With primary spectra, ACT prescribes a covariance that is not marginalised over them, and a
correction of each band for the model's spectra (Qu et al. 2024, arXiv:2304.05202). Its correction
matrices are not in the release that we download. This script approximates them, and reweights our
posteriors. ACT's bands get the flat-sky normalisation for white noise, without the N1 bias.
Planck's get the correction of its PR4 release, and SPT's need none. It makes one run of CAMB.
"""

import camb
import numpy as np

import simplemc_swarm as sw
from simplemc_swarm.cosmology.cmb import coefficients
from simplemc_swarm.cosmology.cmb.spectra import MAX_ELL, Spectra
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.likelihoods.catalog import DATASETS
from simplemc_swarm.likelihoods.files.releases import locate
from simplemc_swarm.likelihoods.surveys.cmb_files import ACT_UNMARGINALIZED_COVARIANCES
from simplemc_swarm.likelihoods.surveys.cmb_lensing import read_act_noise

#: Each case is a model, the data beside PlanckSpectra and the lensing, and further keywords.
CASES = (
    ("LCDM", "", {}),
    ("LCDM", "+DESI_DR2", {}),
    ("waCDM", "+DESI_DR2", {}),
    ("nuLCDM", "+DESI_DR2", {"massive_neutrinos": 3}),
)
COVARIANCES = dict(
    zip(("ACTLensing", "ACTSPTLensing"), ACT_UNMARGINALIZED_COVARIANCES.values(), strict=True)
)
#: Temperature noise in µK arcmin, beam FWHM in arcmin, and the range of multipoles.
ACT_MAPS, PLANCK_MAPS = (12.0, 1.4, 600, 3000), (30.0, 6.0, 100, 2048)
ACT_BANDS, PLANCK_BANDS = slice(0, 10), slice(10, 19)
UNIT_CALIBRATION = {"A_planck": 1.0}
ARCMINUTE = np.pi / 10800
LENSED_BB = (5 * ARCMINUTE) ** 2


def compute_fiducial_spectra():
    """Return the spectra that normalise ACT's and Planck's estimators, with one column."""
    parameters = camb.set_params(
        **{"H0": 67.02393, "ombh2": 0.02219218, "omch2": 0.1203058, "tau": 0.06574325},
        **{"ns": 0.9625356, "As": 2.15086031e-9, "halofit_version": "mead2016"},
        lmax=6500,
        lens_potential_accuracy=4,
    )
    results = camb.get_results(parameters)
    tt, ee, _, te = results.get_lensed_scalar_cls(MAX_ELL, CMB_unit="muK").T
    pp = results.get_lens_potential_cls(MAX_ELL)[:, 0]
    return Spectra(*np.array([tt, te, ee, pp])[..., None])


def compute_response_windows(multipole, fiducial, noise, beam, ell_min, ell_max):
    """Return d ln(band) / d D_ℓ of TT, TE and EE at the lensing `multipole`, (3, MOST_ELL + 1).

    A band scales as the squared response of the quadratic estimator (Hu & Okamoto 2002,
    astro-ph/0111606, Table 1), whose weights stay at the `fiducial` spectra.
    """
    ell = np.arange(MAX_ELL + 1)
    to_power = 2 * np.pi / np.maximum(ell * (ell + 1), 1)
    power = np.array(fiducial[:3])[..., 0] * to_power
    white = (noise * ARCMINUTE) ** 2 * np.exp((ell * beam * ARCMINUTE) ** 2 / (8 * np.log(2)))
    total = {"T": power[0] + white, "E": power[2] + 2 * white, "B": LENSED_BB + 2 * white}
    first = np.arange(ell_min, ell_max + 1)[:, None] * np.exp(1j * np.linspace(0, np.pi, 60))
    second = multipole - first
    is_used = (abs(second) >= ell_min) & (abs(second) <= ell_max)
    first, second = first[is_used], second[is_used]
    ell_1, ell_2 = (np.rint(abs(vector)).astype(int) for vector in (first, second))
    angle = 2 * np.angle(first / second)
    cosine, sine = np.cos(angle), np.sin(angle)
    windows = np.zeros_like(power)
    # The two fields, the row of the spectrum that couples them, and its factor at each multipole.
    estimators = (
        ("TT", 0, 1, 1),
        ("TE", 1, cosine, 1),
        ("EE", 2, cosine, cosine),
        ("TB", 1, sine, 0),
        ("EB", 2, sine, 0),
    )
    for (field_1, field_2), row, factor_1, factor_2 in estimators:
        terms = ((ell_1, factor_1 * first.real), (ell_2, factor_2 * second.real))
        coupling = sum(power[row, indices] * factor for indices, factor in terms)
        variance = total[field_1][ell_1] * total[field_2][ell_2] * (1 + (field_1 == field_2))
        for indices, factor in terms:
            np.add.at(windows[row], indices, ell_1 * factor * coupling / variance)
    return 2 * windows * to_power / np.sum(windows * power)


def compute_normalization_change(spectra, fiducial, multipoles, maps):
    """Return the relative change of the bands at `multipoles`, (k, n), for maps as in ACT_MAPS."""
    windows = np.array([compute_response_windows(L, fiducial, *maps) for L in multipoles])
    return np.tensordot(windows, np.array(spectra[:3]) - np.array(fiducial[:3]))


def compute_planck_change(spectra, fiducial):
    """Return the relative change of Planck's nine bands, (9, n), from its PR4 release."""
    data = DATASETS["PlanckLensingPR4"].load_data(None, None)
    reference = data.predict_from_spectra(fiducial, UNIT_CALIBRATION)
    with_fiducial_lensing = spectra._replace(pp=np.broadcast_to(fiducial.pp, spectra.pp.shape))
    change = data.predict_from_spectra(with_fiducial_lensing, UNIT_CALIBRATION) - reference
    return change / (reference + data.view.shift[:, None])


def emulate_spectra(problem, points):
    """Return the emulator's spectra at `points`, (n, d)."""
    emulation, shipped = problem.physics._emulation, coefficients.load_emulator_coefficients()
    observe = emulation._build_observer(Requirements("cmb_peaks", "cmb_lensing"))
    observables = observe(emulation._space.build_table(points.T))
    primary = shipped.peak_basis @ observables["cmb_peaks"]
    return Spectra(*primary, shipped.lensing_basis @ observables["cmb_lensing"])


def compute_chi2_change(dataset, spectra, fiducial, maps=ACT_MAPS):
    """Return χ² in the approximation of ACT's prescription, less ours, (n,)."""
    data = DATASETS[dataset].load_data(None, None)
    noise = read_act_noise(locate(COVARIANCES[dataset], None))
    residuals = data.predict_from_spectra(spectra, UNIT_CALIBRATION) - data.values[:, None]
    change = np.zeros_like(residuals)
    multipoles = data.view.z[ACT_BANDS]
    change[ACT_BANDS] = compute_normalization_change(spectra, fiducial, multipoles, maps)
    change[PLANCK_BANDS] = compute_planck_change(spectra, fiducial)
    corrected = residuals + change * data.predict_from_spectra(fiducial, UNIT_CALIBRATION)
    return np.sum(noise.whiten(corrected) ** 2 - data.noise.whiten(residuals) ** 2, axis=0)


def print_deviations(dataset, fiducial):
    """Print the shift of each mean in σ, and the ratio of each error, for all CASES."""
    for model, other_datasets, keywords in CASES:
        problem = sw.load_problem(model, f"PlanckSpectra+{dataset}{other_datasets}", **keywords)
        result = sw.sample(problem, "importance", seed=1)
        points = np.vstack((result.best_point, result.draw_samples(2000, np.random.default_rng(0))))
        spectra = emulate_spectra(problem, points)
        values = dict(zip(problem.names, points.T, strict=True))
        values["s8"] = problem.derived(points)["s8"]
        columns = np.array(list(values.values()))
        standardized = (columns.T - columns.mean(axis=1)) / columns.std(axis=1)
        print(f"{model}, PlanckSpectra+{dataset}{other_datasets}")
        for noise in (ACT_MAPS[0], 2 * ACT_MAPS[0]):
            change = compute_chi2_change(dataset, spectra, fiducial, (noise, *ACT_MAPS[1:]))
            weights = np.exp(-(change - change.min()) / 2)
            shifts = np.average(standardized, axis=0, weights=weights)
            ratios = np.average((standardized - shifts) ** 2, axis=0, weights=weights) ** 0.5
            cells = (
                f"{name} {shift:+.2f}σ ×{ratio:.2f}"
                for name, shift, ratio in zip(values, shifts, ratios, strict=True)
            )
            print(f"  {noise:g} µK arcmin: best χ² {change[0]:+.2f}; {'; '.join(cells)}")


if __name__ == "__main__":
    fiducial_spectra = compute_fiducial_spectra()
    for name in COVARIANCES:
        print_deviations(name, fiducial_spectra)
