"""The default prior on ω_b, and the nucleosynthesis data behind it."""

import numpy as np
import pytest

import simplemc_swarm as sw


def test_bbn_has_published_neff_and_standard_baryon_density():
    """arXiv:2401.15054v3 has ΔN_eff = -0.14, and ω_b = 0.02218 for N_eff = 3.044."""
    problem = sw.load_problem("NeffLCDM", "BBN", parameters={"Om": 0.3, "h": 0.7})
    assert problem.names == ("Obh2", "Nnu")
    assert problem.chi2([0.02196, 3.044 - 0.14]) == pytest.approx(0, abs=1e-12)
    baryon_densities = np.linspace(0.021, 0.023, 2001)
    chi2 = problem.chi2(np.column_stack((baryon_densities, np.full_like(baryon_densities, 3.044))))
    assert baryon_densities[chi2.argmin()] == pytest.approx(0.02218, abs=1e-5)


def test_prior_on_rd_leaves_matter_density_of_bao_unchanged():
    """DESI DR2 (arXiv:2503.14738) has Ωm = 0.2975 ± 0.0086 and h r_d = 101.54 Mpc."""
    problem = sw.load_problem("LCDM", "DESI_DR2", parameters={"rd": "normal 147.1 0.3"})
    result = sw.fit(problem, seed=1)
    assert (result["Om"].value, result["Om"].error) == pytest.approx((0.2975, 0.0086), abs=4e-4)
    assert result["h"].value == pytest.approx(101.54 / 147.1, abs=5e-4)


@pytest.mark.parametrize(
    ("likelihood", "keywords", "has_default_prior"),
    [
        ({"residuals": lambda rd: (rd - 147.1) / 0.3}, {}, False),
        ({"chi2": lambda rd: np.where(abs(rd - 147) < 0.5, 0, np.inf)}, {}, False),
        ({"residuals": lambda r_star: (r_star - 144.4) / 0.3}, {}, False),
        ({"residuals": lambda DM, rd: DM / rd - 13.6, "z": [0.5]}, {}, True),
        ({"residuals": lambda H0, rd: H0 * rd - 10150}, {}, True),
        ({"residuals": lambda H0: H0 - 73}, {}, True),
        (None, {"parameters": {"rd": (146, 148), "Obh2": (0.02, 0.03)}}, False),
        (None, {"parameters": {"hrd": "normal 101 1"}}, True),
        (
            None,
            {"parameters": {"x_d": "normal 1 0.01"}, "derived": {"x_d": lambda rd: rd / 147}},
            False,
        ),
    ],
)
def test_only_calibration_of_sound_horizon_replaces_default_prior(
    likelihood, keywords, has_default_prior
):
    extra_likelihoods = [sw.define_likelihood("mine", **likelihood)] if likelihood else []
    problem = sw.load_problem("LCDM", ["DESI_DR2", *extra_likelihoods], **keywords)
    for candidate in (problem, problem.select_datasets({"DESI_DR2": ()})):
        assert ("prior_Obh2" in candidate.rows_by_term) == has_default_prior


def test_part_with_bounded_baryon_density_gains_no_prior():
    problem = sw.load_problem("LCDM", "DESI_DR2+CMB", parameters={"Obh2": (0.02, 0.025)})
    part = problem.select_datasets({"DESI_DR2": ()})
    assert (part.spec.priors, part.spec.bounds["Obh2"]) == ({}, [0.02, 0.025])
