"""Numbers that the manual quotes, each to its last digit or its Monte Carlo error."""

import pytest

import simplemc_swarm as sw
from tools.published_minima import build_problem


def test_neutrino_mass_limits_match_documentation():
    problem = sw.load_problem("nuLCDM", "DESI_DR2+CMB")
    _, wilks_upper_limit = sw.profile(problem, "mnu", seed=1).interval(0.95)
    assert wilks_upper_limit == pytest.approx(0.085, abs=5e-4)
    mock_result = sw.feldman_cousins(problem, "mnu", seed=1)
    assert mock_result.interval_error(0.95) < 0.0035
    assert tuple(mock_result.interval(0.95)) == pytest.approx((0, 0.074), abs=0.01)
    posterior = sw.sample(problem, "importance", seed=1)
    assert posterior.limits["mnu"].upper == pytest.approx(0.103, abs=0.003)


@pytest.mark.usefixtures("data_directory")
def test_union3_cpl_significance_matches_documentation():
    problems = (build_problem(model, "DESI_DR2+Union3") for model in ("LCDM", "waCDM"))
    assert sw.significance(*problems, n=20, seed=1).asymptotic_sigma == pytest.approx(
        2.72, abs=0.005
    )


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, 0.77),
        ({"sound_horizon": "brieden"}, 0.70),
        ({"sound_horizon": "brieden", "dataset_options": {"DESI": {"offset_sigma": 3}}}, 1.76),
    ],
)
def test_h0_error_with_offset_matches_documentation(options, error):
    result = sw.fit(sw.load_problem("LCDM", "DESI", **options), seed=1)
    assert 100 * result.errors["h"] == pytest.approx(error, abs=0.006)
