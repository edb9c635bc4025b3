"""The default constraint on early dark energy, and the validity ranges of priors."""

import math

import numpy as np
import pytest

import simplemc_swarm as sw

needs_data = pytest.mark.usefixtures("data_directory")


def get_constraint_texts(model, data="DESI_DR2", **keywords):
    return [item.text for item in sw.load_problem(model, data, **keywords).constraints]


def compute_cpl_density(a, w, wa):
    return a ** (-3 * (1 + w + wa)) * np.exp(-3 * wa * (1 - a))


@needs_data
def test_cpl_bootstrap_matches_reference_h():
    result = sw.bootstrap(sw.load_problem("waCDM", "DESI_DR2+CMB+PantheonPlus"), seed=1)
    assert (result.mean["h"], result.errors["h"]) == pytest.approx((0.675, 0.006), abs=5e-4)
    assert result.samples[:, -2:].sum(axis=1).max() < 0


@needs_data
def test_best_fit_with_shoes_matches_reference():
    result = sw.fit(sw.load_problem("waCDM", "DESI_DR2+PantheonPlusSH0ES"), seed=1)
    assert (result.best_fit["Om"], result.errors["Om"]) == pytest.approx((0.328, 0.009), abs=1e-3)
    assert (result.best_fit["wa"], result.errors["wa"]) == pytest.approx((-1.05, 0.35), abs=0.01)
    assert "Constraint: w + wa &lt; 0" in result._repr_html_()


@needs_data
def test_posterior_with_shoes_has_expected_h_error():
    problem = sw.load_problem("waCDM", "DESI_DR2+CMB+PantheonPlusSH0ES")
    assert 100 * sw.sample(problem, "importance", seed=1).errors["h"] == pytest.approx(
        0.54, abs=0.02
    )


@pytest.mark.parametrize(
    ("model", "expected_constraints"),
    [
        ("LCDM", []),
        ("wCDM", ["w < 0"]),
        ("owaCDM", ["w + wa < 0"]),
        ("JBP", ["w < 0"]),
        ("BA", ["w + wa < 0"]),
        ("Taylor2", ["w + wa + w2 < 0"]),
        ("DGP", ["wq < 0"]),
        ("Binned3", []),
        ("GCG", []),
    ],
)
def test_constraint_matches_early_equation_of_state(model, expected_constraints):
    assert get_constraint_texts(model) == expected_constraints


def test_constraint_applies_only_if_early_universe_is_computed():
    assert get_constraint_texts("waCDM", prefact="pre") == get_constraint_texts("waCDM", "HD") == []
    assert get_constraint_texts("waCDM", early_dark_energy=True) == []
    assert (
        get_constraint_texts("waCDM", sound_horizon="brieden")
        == get_constraint_texts("waCDM", "CMB")
        == ["w + wa < 0"]
    )
    assert get_constraint_texts("waCDM", parameters={"w": -0.8}) == ["wa < 0.8"]
    problem = sw.load_problem("waCDM", "DESI_DR2").constrained("w + wa < 0")
    assert len(problem.constraints) == 1


@pytest.mark.parametrize(
    "function",
    [
        {"w": lambda a, w, wa: w + wa * (1 - a)},
        {"density": compute_cpl_density},
        {"e_squared": lambda a, Om, w, wa: Om / a**3 + (1 - Om) * compute_cpl_density(a, w, wa)},
    ],
)
def test_user_cpl_definitions_have_same_constraint(function):
    assert get_constraint_texts(
        sw.define_model(**function, parameters={"w": (-3, 1), "wa": (-3, 2)})
    ) == ["w + wa < 0"]


def test_nonlinear_constraint_is_applied_and_normalized():
    model = sw.define_model(w=lambda q: q**2 - 1, parameters={"q": (0, 2)}, start={"q": 0.3})
    constrained, unconstrained = (
        sw.load_problem(model, "DESI_DR2", early_dark_energy=e) for e in (False, True)
    )
    points = [[0.3, 0.022, 0.68, q] for q in (0.99, 1.01)]
    assert np.isfinite(constrained.chi2(points)).tolist() == [True, False]
    assert np.isfinite(unconstrained.chi2(points)).all()
    first, second = (
        sw.sample(item, "importance", seed=1).log_evidence for item in (constrained, unconstrained)
    )
    assert first - second == pytest.approx(math.log(2), abs=0.02)


def test_log_evidence_is_normalized_within_constraint():
    bounds_keywords = {"parameters": {"w": (-2, 1), "wa": (-4, 2)}}
    problems = [
        sw.load_problem("waCDM", "DESI_DR2+CMB", early_dark_energy=early, **bounds_keywords)
        for early in (False, True)
    ]
    constrained, unconstrained = (sw.sample(item, "importance", seed=1) for item in problems)
    # The line w + wa = 0 cuts a triangle of area 4.5 from a box of area 18.
    assert constrained.log_evidence - constrained.diagnostics[
        "log_evidence_as_simplemc"
    ] == pytest.approx(-math.log(1 - 4.5 / 18), abs=2e-3)
    assert unconstrained.log_evidence == unconstrained.diagnostics["log_evidence_as_simplemc"]


def test_linear_constraint_is_dropped_only_if_it_excludes_whole_prior():
    assert (
        get_constraint_texts("wCDM", parameters={"w": 0.1})
        == get_constraint_texts("wCDM", parameters={"w": (0, 0.2)})
        == []
    )
    assert get_constraint_texts("wCDM", parameters={"w": (-1.5, 1000)}) == ["w < 0"]


@pytest.mark.parametrize(
    ("model", "data", "parameters", "advice"),
    [
        ("NeffLCDM", "DESI_DR2+CMB", {}, "BBN"),
        ("LCDM", "DESI_DR2+CMB", {"Nnu": (2, 5)}, "BBN"),
        ("LCDM", "Planck2018", {"Nnu": 3.5}, "BBN"),
        ("nuLCDM", "Planck2018", {}, "CMB"),
    ],
)
def test_prior_outside_scope_is_rejected_with_valid_alternative(model, data, parameters, advice):
    with pytest.raises(sw.InputError, match=f"holds only for .*; .*{advice}"):
        sw.load_problem(model, data, parameters=parameters)
    assert sw.fit(sw.load_problem(model, f"DESI_DR2+{advice}", parameters=parameters)).converged


def test_older_standard_n_eff_is_within_scope():
    problem = sw.load_problem("LCDM", "CMB", parameters={"Nnu": 3.046})
    assert sw.fit(problem, seed=1).chi2 < 1e-6


def test_bbn_has_two_dimensions_when_n_eff_is_free():
    result = sw.fit(sw.load_problem("NeffLCDM", "DESI_DR2+BBN"), seed=1)
    assert (result.status, result.n_data) == ({}, 15)
    assert (result.best_fit["Nnu"], result.errors["Nnu"]) == pytest.approx(
        (2.904, 0.2128), abs=1e-3
    )
    assert result.errors["Obh2"] == pytest.approx(0.000635, abs=2e-6)


def test_baryon_priors_depend_on_n_eff():
    # The conditional mean of BBN's Gaussian, at N_eff = 4.
    expected = 0.02196 + 7.30390042e-5 / 4.52831584e-2 * (4 - 2.904)
    for data in ("DESI_DR2", "DESI_DR2+BBN"):
        fixed = sw.fit(sw.load_problem("LCDM", data, parameters={"Nnu": 4}), seed=1)
        assert fixed.best_fit["Obh2"] == pytest.approx(expected, abs=1e-6)
    unconstrained = sw.load_problem("NeffLCDM", "DESI_DR2")
    assert unconstrained.chi2_parts([0.3, expected, 0.7, 4])["prior_Obh2"] == pytest.approx(
        0, abs=1e-9
    )


def test_parameters_are_limited_to_validated_sound_horizon_range():
    with pytest.raises(sw.InputError, match=r"tested for Obh2 from 0.005 to 0.1"):
        sw.load_problem("LCDM", "DESI_DR2", parameters={"Obh2": 0.2})
    problem = sw.load_problem("NeffLCDM", "DESI_DR2+BBN", parameters={"Nnu": (0, 10)})
    assert problem.bounds[-1].tolist() == [1, 6]
    assert "so its bounds are 1, 6" in sw.fit(problem, seed=1).warnings[0]


@pytest.mark.usefixtures("real_simplemc")
def test_simplemc_models_and_priors_have_same_constraints():
    assert (
        get_constraint_texts("simplemc:waCDM")
        == get_constraint_texts("waCDM", "simplemc:DESI")
        == ["w + wa < 0"]
    )
    assert get_constraint_texts("simplemc:waCDM", "HD") == get_constraint_texts("EarlyDE") == []
    with pytest.raises(sw.InputError, match="PLK18 holds only for Nnu"):
        sw.load_problem("NeffLCDM", "PLK18")
