from functools import partial

import numpy as np
import pytest

import simplemc_swarm as sw

from .. import reference_cosmology as reference

POINT = {"Om": 0.33, "Pr": 30.1, "w": -0.8, "wa": -0.6, "Ok": -0.04}
E_SQUARED = partial(reference.compute_e_squared, **POINT)
RELEASES = {
    "DESI": "bao_data/desi_2024_gaussian_bao_ALL_GCcomb",
    "DESI_DR2": "bao_data/desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb",
}


def compute_chi2(datasets, **options):
    problem = sw.load_problem("owaCDM", datasets, prefact="pre", **options)
    return problem.chi2([POINT[name] for name in problem.names])


@pytest.mark.parametrize("name", RELEASES)
@pytest.mark.parametrize("offset_sigma", [0, 3])
def test_desi_matches_dense_chi2_of_release_files(data_directory, name, offset_sigma):
    mean_file = data_directory / f"{RELEASES[name]}_mean.txt"
    if not mean_file.exists():
        pytest.skip(f"needs {mean_file}")
    residuals = []
    for z, value, quantity in np.genfromtxt(mean_file, dtype=None, encoding="utf-8"):
        dm, dh = (
            reference.compute_transverse_distance(z, E_SQUARED, POINT["Ok"]),
            E_SQUARED(z) ** -0.5,
        )
        length = {"DM": dm, "DH": dh, "DV": (z * dm**2 * dh) ** (1 / 3)}[quantity[:2]]
        residuals.append(POINT["Pr"] * length - value)
    covariance = np.loadtxt(data_directory / f"{RELEASES[name]}_cov.txt") + offset_sigma**2
    expected = residuals @ np.linalg.solve(covariance, residuals)
    options = {name: {"offset_sigma": offset_sigma}}
    assert compute_chi2(name, dataset_options=options) == pytest.approx(expected, rel=1e-4)


def test_union3_matches_dense_chi2_with_marginalized_offset(data_directory):
    z, moduli = np.loadtxt(data_directory / "sn_data/Union3/lcparam_full.txt", usecols=(1, 4)).T
    covariance = np.loadtxt(data_directory / "sn_data/Union3/mag_covmat.txt")[1:].reshape(22, 22)
    distances = [reference.compute_transverse_distance(each, E_SQUARED, POINT["Ok"]) for each in z]
    residuals, precision = (
        5 * np.log10((1 + z) * distances) + 43 - moduli,
        np.linalg.inv(covariance),
    )
    expected = (
        residuals @ precision @ residuals - (precision @ residuals).sum() ** 2 / precision.sum()
    )
    assert compute_chi2("Union3") == pytest.approx(expected, abs=1e-8)


def test_dr2_with_bbn_matches_published_constraints():
    """Ωm = 0.2977 ± 0.0086 and H0 = 68.51 ± 0.58 (arXiv:2503.14738)."""
    problem = sw.load_problem("LCDM", "DESI_DR2", parameters={"Obh2": "normal 0.02218 0.00055"})
    result = sw.fit(problem, "maxlike")
    assert result.best_fit["Om"] == pytest.approx(0.2977, abs=0.001)
    assert result.best_fit["h"] == pytest.approx(0.6851, abs=0.0006)
    assert [result.errors["Om"], result.errors["h"]] == pytest.approx([0.0086, 0.0058], rel=0.05)
    assert result.errors["Obh2"] == pytest.approx(0.00055, rel=1e-5), "the prior counts once"


def test_simplemc_offset_inflates_h0_error():
    options = {"DESI": {"offset_sigma": 3}}
    load_problem = partial(sw.load_problem, "LCDM", "DESI", sound_horizon="brieden")
    baseline, inflated = (
        sw.fit(load_problem(), "maxlike"),
        sw.fit(load_problem(dataset_options=options), "maxlike"),
    )
    assert [baseline.errors["h"], inflated.errors["h"]] == pytest.approx([0.0070, 0.0176], rel=0.01)


def test_chi2_parts_list_priors_separately_and_sum_to_total():
    problem = sw.load_problem("wCDM", "DESI", parameters={"w": "normal -0.9 0.05"})
    parts = problem.chi2_parts(problem.start)
    assert list(parts) == ["DESI", "prior_Obh2", "prior_w"]
    assert parts["prior_w"] == pytest.approx(4)
    assert parts["prior_Obh2"] == pytest.approx(((0.02234 - 0.02202) / 0.00046) ** 2)
    assert sum(parts.values()) == pytest.approx(problem.chi2(problem.start))
    assert problem.n_data == 12


@pytest.mark.parametrize("options", [{"prefact": "pre"}, {"parameters": {"Obh2": 0.022}}])
def test_baryon_prior_requires_free_baryon_density(options):
    assert [term.name for term in sw.load_problem("LCDM", "DESI", **options).terms] == ["DESI"]
