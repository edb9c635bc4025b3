"""Tension and leaving out, against analytic Gaussian cases and published values."""

import numpy as np
import pytest
from scipy import stats

import simplemc_swarm as sw
from simplemc_swarm.inference.tension.parameter_shift import (
    compute_shift_p_value,
    fit_gaussian_mixture,
)


def define_measurement(name, mean, covariance):
    whitening_matrix = np.linalg.inv(np.linalg.cholesky(covariance))
    return sw.define_likelihood(
        name, residuals=lambda Om, h: (np.hstack((Om, h)) - mean) @ whitening_matrix.T
    )


def convert_to_sigma(chi2, degrees_of_freedom):
    return stats.norm.isf(stats.chi2.sf(chi2, degrees_of_freedom) / 2)


COVARIANCES = np.array([[[4, 1.5], [1.5, 1]], [[1, -0.8], [-0.8, 2]]]) * 1e-4


def compute_gaussian_tension(offset, **options):
    first = define_measurement("A", [0.3, 0.7], COVARIANCES[0])
    second = define_measurement("B", np.add([0.3, 0.7], offset), COVARIANCES[1])
    return sw.tension("LCDM", first, second, seed=1, parameters={"Obh2": 0.022}, **options)


@pytest.mark.parametrize("offset", [(0.02, -0.02), (0.04, 0.05), (-0.1, 0.06)])
def test_every_measure_matches_chi2_of_two_gaussians(offset):
    chi2 = offset @ np.linalg.solve(COVARIANCES.sum(axis=0), offset)
    result = compute_gaussian_tension(offset)
    assert result.compared == ["Om", "h"]
    assert result.goodness_of_fit.statistic == pytest.approx(chi2, rel=1e-4)
    assert result.suspiciousness.statistic == pytest.approx(1 - chi2 / 2, abs=0.03)
    sigmas = [measure.sigma for measure in result.measures.values()]
    assert sigmas == pytest.approx([convert_to_sigma(chi2, 2)] * 3, abs=0.05)


def test_mocks_without_tension_follow_analytic_distribution():
    result = compute_gaussian_tension((0.02, -0.02), n=1500)
    as_chi2 = {"parameter_shift": (1, 0), "goodness_of_fit": (1, 0), "suspiciousness": (1, 2)}
    for name, (factor, shift) in as_chi2.items():
        measure = result.measures[name]
        p_values = stats.chi2.sf(factor * measure.mocks + shift, 2)
        assert stats.kstest(p_values, "uniform").pvalue > 0.01
        assert measure.mock_p_value == pytest.approx(measure.p_value, abs=0.035)


def test_parameter_shift_handles_bimodal_posterior():
    """Zero lies between two modes, where a Gaussian would have its peak."""
    rng = np.random.default_rng(1)
    first = rng.normal(rng.choice([-3, 3], 40_000), 0.8)[:, None]
    second = rng.normal(0, 0.6, (40_000, 1))
    mixtures = [fit_gaussian_mixture(x, np.ones(len(x)), len(x), rng) for x in (first, second)]
    grid = np.linspace(-10, 10, 20_001)
    density = (stats.norm.pdf(grid, -3) + stats.norm.pdf(grid, 3)) / 2
    exact = density[density < density[10_000]].sum() * 1e-3
    assert compute_shift_p_value(*mixtures, rng) == pytest.approx(exact, rel=0.2)


def test_hubble_tension_is_saved_and_reloaded(tmp_path):
    result = sw.tension("LCDM", "DESI_DR2+BBN", "SH0ES", seed=1)
    expected = (73.04 - 68.53) / np.hypot(1.04, 0.6)
    assert [m.sigma for m in result.measures.values()] == pytest.approx([expected] * 3, abs=0.06)
    reloaded = sw.load(result.save(tmp_path / "hubble"))
    assert (reloaded.sigma, reloaded.sides) == (result.sigma, ["DESI_DR2+BBN", "SH0ES"])
    assert "3.7σ" in sw.plot(reloaded).axes[0].get_legend().get_title().get_text()


@pytest.mark.usefixtures("cmb_directory")
def test_desi_cmb_tension_matches_published_value():
    result = sw.tension("LCDM", "DESI_DR2", "PlanckSpectra+ACTLensing", seed=1)
    assert result.compared == ["Om", "hrd"]
    assert result.sigma == pytest.approx(2.3, abs=0.15)


def test_data_without_common_parameters_have_no_tension():
    result = sw.tension("LCDM", "BBN", "HD", seed=1)
    assert not result.converged
    with pytest.raises(sw.InputError, match="nothing in common"):
        _ = result.sigma


@pytest.mark.usefixtures("data_directory")
def test_excluding_lrg2_reduces_cpl_preference():
    cpl, lcdm = (sw.load_problem(model, "DESI_DR2+CMB+Union3") for model in ("waCDM", "LCDM"))
    result = sw.leave_out(cpl, null=lcdm, seed=1)
    assert result.cases["DESI_DR2 LRG2"].delta_chi2 == pytest.approx(-10.2, abs=0.05)
    assert result.cases["Union3"].delta_chi2 == pytest.approx(-8.03, abs=0.03)
    assert result.cases["DESI_DR2 LRG2"].n_data == 36
    assert "h" not in result.shifts("CMB")
    assert len(sw.plot(result).axes[0].get_yticklabels()) == 11
