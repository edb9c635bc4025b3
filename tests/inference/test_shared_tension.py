"""Tensions between sides that share priors, data or nuisance parameters."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import simplemc_swarm as sw
from simplemc_swarm.inference.tension.partition import partition_terms
from simplemc_swarm.inference.tension.weighted_chi2 import compute_tail_probability
from tools import sweep_tensions


def get_sigmas(result):
    return [measure.sigma for measure in result.measures.values()]


@pytest.mark.parametrize(
    ("kind", "mock_count"),
    [
        ("remeasured_on_one_side", 0),
        ("remeasured_prior", 300),
        ("shared_data", 300),
        ("derived_prior", 0),
        ("chi2_only", 0),
    ],
)
def test_linear_gaussian_tension_is_exact(kind, mock_count):
    assert sweep_tensions.check_case(kind, 1, mock_count) == []


def test_default_baryon_prior_does_not_dilute_tension_between_bao():
    survey = {"forecast": "DM_over_rd, DH_over_rd", "errors": "0.3%"}
    options = {
        "A": survey | {"z": "0.5, 1, 1.5", "fiducial": "LCDM h=0.68"},
        "B": survey | {"z": "0.6, 1.1, 1.6", "fiducial": "LCDM h=0.69"},
    }
    # With Pr in place of Obh2 and h there is no prior, and each side alone has χ² = 0.
    joint = sw.fit(sw.load_problem("LCDM", "A+B", prefact="pre", dataset_options=options), seed=1)
    result = sw.tension("LCDM", "A", "B", seed=1, dataset_options=options)
    assert result.compared == ["Om", "hrd"]
    expected = stats.norm.isf(stats.chi2.sf(joint.chi2, 2) / 2)
    assert get_sigmas(result) == pytest.approx([expected] * 3, abs=0.08)


def test_shift_follows_curved_degeneracy_of_shared_nuisance_parameter():
    def define_intercept(name, value):
        return sw.define_likelihood(
            name,
            residuals=lambda h, M: (M - 5 * np.log10(h) - value) / 0.01,
            parameters={"M": (-21, -18)},
        )

    sides = define_intercept("A", -18.5), define_intercept("B", -18.55)
    result = sw.tension("LCDM", *sides, seed=1, parameters={"Om": 0.3, "Obh2": 0.022})
    assert result.compared == ["combination1"]
    assert get_sigmas(result) == pytest.approx([5 / np.sqrt(2)] * 3, abs=0.1)


def test_derived_priors_are_shared_unless_named():
    problem = sw.load_problem("LCDM", "DESI_DR2+SH0ES", parameters={"rd": "normal 147.1 0.3"})
    assert partition_terms(problem, ()) == (["DESI_DR2"], ["SH0ES"], ["rd_prior"])
    assert partition_terms(problem, ["rd_prior"]) == (["rd_prior"], ["DESI_DR2", "SH0ES"], [])
    with pytest.raises(sw.InputError, match="each with a data set that the other lacks"):
        partition_terms(problem, ["DESI_DR2+SH0ES", "SH0ES"])


def test_part_omits_derived_quantity_of_missing_nuisance_parameter():
    user_likelihood = sw.define_likelihood(
        "mine", residuals=lambda h, a: h - a, parameters={"a": (0, 1)}
    )
    keywords = {"derived": {"twice": lambda a: 2 * a}, "parameters": {"twice": "normal 1.4 0.1"}}
    problem = sw.load_problem("LCDM", ["HD", user_likelihood], **keywords)
    assert "twice_prior" not in problem.select_datasets({"HD": (), "twice_prior": ()}).rows_by_term


@pytest.mark.parametrize("statistic", [-3.0, 0.0, 0.5, 10.0, 60.0])
def test_tail_of_weighted_chi2_matches_product_of_normal_variables(statistic):
    """(χ²₁ - χ²₁) / 2 is the product of two normal variables, whose density is K₀(|x|) / π."""
    tail = integrate.quad(special.k0, abs(statistic), abs(statistic) + 50, epsabs=0)[0] / np.pi
    expected = tail if statistic >= 0 else 1 - tail
    actual = compute_tail_probability(statistic, np.array([0.5, -0.5]))
    assert actual == pytest.approx(expected, rel=1e-4, abs=0)
