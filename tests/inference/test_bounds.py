"""Physical, user and default bounds are distinguished, and periodic parameters wrap."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
from scipy.stats import norm

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import create_default_parameter
from simplemc_swarm.inference import global_search
from tools import sweep_defaults

from ..helpers import COVARIANCE, MEAN, build_gaussian_problem

ERRORS = np.sqrt(COVARIANCE.diagonal())


def build_default_bounds_problem(compute_residuals, **bounds):
    """Return a problem with default bounds, whose hard bounds are ten times further out."""
    parameters = [create_default_parameter(k, np.mean(pair), pair, k) for k, pair in bounds.items()]
    return sw.Problem.from_residuals(compute_residuals, bounds).with_parameters(parameters)


@pytest.mark.parametrize("analyzer", ["auto", "pso", "imode", "peoa", "ga", "maxlike"])
def test_best_fit_exceeds_default_bound_but_not_user_bound(analyzer):
    def compute_residuals(p):
        return (p - [3, 0.5]) / 0.1

    free = sw.fit(
        build_default_bounds_problem(compute_residuals, x=(0, 1), y=(0, 1)), analyzer, seed=1
    )
    assert (free.best_fit["x"], free.errors["x"]) == pytest.approx((3, 0.1), abs=1e-6)
    bounded = sw.fit(
        sw.Problem.from_residuals(compute_residuals, {"x": (0, 1), "y": (0, 1)}), analyzer, seed=1
    )
    assert (bounded.best_fit["x"], bounded.status) == (1, {"x": "on its upper bound"})


def test_refits_exceed_default_bound_and_posterior_reports_it():
    problem = build_default_bounds_problem(lambda p: p - 0.9, x=(-5, 1))
    assert list(sw.profile(problem, seed=1).interval()) == pytest.approx([-0.1, 1.9], abs=1e-4)
    assert sw.bootstrap(problem, seed=1).errors["x"] == pytest.approx(1, abs=0.04)
    posterior = sw.sample(problem, "importance", seed=1)
    limit = posterior.limits["x"]
    assert (limit.upper, limit.bounds) == (None, "the default bound x < 1")
    assert limit.lower == pytest.approx(0.9 + norm.ppf(0.05 * norm.cdf(0.1)), abs=0.02)
    assert "cut by the default bound x < 1" in posterior.warnings[0]


def test_minimum_beyond_hard_bound_and_correlated_parameter_are_open():
    def compute_residuals(p):
        x, y, z = p.T
        return np.column_stack((x - 50, (y - x / 20) / 0.01, (z - 0.5) / 0.01))

    result = sw.fit(
        build_default_bounds_problem(compute_residuals, x=(0, 1), y=(0, 1), z=(0, 1)), seed=1
    )
    assert result.status == {"x": "open towards high values", "y": "open"}
    assert (result.errors["z"], result.converged) == (pytest.approx(0.01), False)


def test_profile_stays_open_at_hard_bound_of_other_parameter():
    # Holding y at 1.1 would need x = 11, where the search ends; the true 68% end is y = 2.5.
    def compute_residuals(p):
        return np.column_stack(((p[:, 0] - 5) / 20, (p[:, 1] - p[:, 0] / 10) / 0.01))

    interval = sw.profile(
        build_default_bounds_problem(compute_residuals, x=(0, 1), y=(0, 1)), "y", seed=1
    ).interval()
    assert interval.open == (True, True)


def test_bootstrap_omits_errors_of_bounded_and_unconstrained_parameters():
    problem = sw.Problem.from_residuals(
        lambda p: np.column_stack((p[:, 0] - 0.1, (p[:, 2] - 1) / 0.1)),
        {"near": (0, 9), "idle": (0, 1), "fine": (0, 2)},
    )
    result = sw.bootstrap(problem, seed=1)
    assert result.status == {"idle": "unconstrained", "near": "piled up on a bound"}
    assert result.errors == {"near": None, "idle": None, "fine": pytest.approx(0.1, rel=0.05)}


def test_bao_profile_of_w_has_closed_interval():
    interval = sw.profile(sw.load_problem("waCDM", "DESI_DR2"), "w", seed=1).interval(0.95)
    assert (list(interval), interval.open) == (
        pytest.approx([-0.97, 0.71], abs=0.01),
        (False, False),
    )


def test_polynomial_model_reports_h_truncated_by_default_bound():
    result = sw.sample(sw.load_problem("fPolyCDM", "DESI_DR2"), "importance", seed=1)
    assert (result.mean["Om"], result.errors["Om"]) == pytest.approx((0.68, 0.11), abs=0.025)
    assert "cut by the default bound h < 2, which also shapes Om" in result.warnings[0]
    # With r_d free nothing is cut, and the posterior is about as wide as the Fisher matrix says.
    free = sw.sample(sw.load_problem("fPolyCDM", "DESI_DR2", prefact="pre"), "importance", seed=1)
    assert not free.limits
    assert free.errors["Om"] == pytest.approx(free.fisher_covariance[0, 0] ** 0.5, rel=0.1)


def test_simplemc_bounds_apply_to_fits():
    problem = sw.load_problem("waCDM", "DESI", bounds="simplemc")
    assert problem.bounds.tolist() == [[0.1, 0.5], [0.02, 0.025], [0.4, 0.9], [-3, 1], [-3.5, 2]]
    assert sw.fit(problem, seed=1).status == {"wa": "on its lower bound"}
    assert sw.fit(sw.load_problem("waCDM", "DESI"), seed=1).best_fit["wa"] < -3.6


WIDE_BOUNDS = {"a": (-1e11, 3e11), "b": (-2e11, 1e11), "c": (0, 1e10)}


@pytest.mark.parametrize("least_squares", [True, False])
@pytest.mark.parametrize("analyzer", ["auto", "pso", "imode", "peoa", "ga", "maxlike"])
def test_wide_bounds_preserve_minimum_and_errors(analyzer, least_squares):
    result = sw.fit(build_gaussian_problem(least_squares, WIDE_BOUNDS), analyzer, seed=1)
    assert list(result.best_fit.values()) == pytest.approx(MEAN, abs=1e-5)
    assert list(result.errors.values()) == pytest.approx(ERRORS, rel=1e-7)
    assert result.converged


def test_wide_bounds_preserve_posteriors_and_refits():
    problem = build_gaussian_problem(bounds=WIDE_BOUNDS)
    posteriors = [sw.sample(problem, name, seed=1) for name in ("importance", "emcee", "nested")]
    for result in (*posteriors, sw.bootstrap(problem, seed=1), sw.profile(problem, seed=1)):
        assert list(result.errors.values()) == pytest.approx(ERRORS, rel=0.06)
    volume = np.prod(np.ptp(problem.bounds, axis=1))
    exact = np.log(np.sqrt(np.linalg.det(2 * np.pi * COVARIANCE)) / volume)
    assert posteriors[0].log_evidence == pytest.approx(exact, abs=0.015)


@pytest.mark.parametrize("is_user_model", [False, True])
def test_wide_bounds_preserve_cosmological_fit(is_user_model):
    wide_bounds = {"Om": (0, 1e10), "w": (-1e11, 1e11)}
    model = (
        sw.define_model(w=lambda q: q, parameters={"q": wide_bounds["w"]})
        if is_user_model
        else "wCDM"
    )
    problem = sw.load_problem(
        model,
        "DESI_DR2",
        prefact="pre",
        parameters={"Om": wide_bounds["Om"]} if is_user_model else wide_bounds,
    )
    result = sw.fit(problem, seed=1)
    assert result.chi2 == pytest.approx(9.04, abs=0.02)
    assert result.errors[problem.names[-1]] == pytest.approx(0.078, abs=1e-3)


def build_angle_problem(truth, bounds=(0, 2 * np.pi)):
    """Return a problem that measures cos and sin, and thus the angle, to ± 0.1."""

    def compute_residuals(p):
        phase, other = p.T
        parts = np.cos(phase) - np.cos(truth), np.sin(phase) - np.sin(truth), other - 0.5
        return np.column_stack(parts) / 0.1

    return sw.Problem.from_residuals(compute_residuals, {"phase": bounds, "other": (-1, 2)})


@pytest.mark.parametrize(
    "analyze",
    [
        *(
            lambda p, n=name: sw.fit(p, n, seed=1)
            for name in ("auto", "pso", "ga", "imode", "peoa")
        ),
        *(lambda p, n=name: sw.sample(p, n, seed=1) for name in ("importance", "emcee", "mcmc")),
        lambda p: sw.sample(p, "nested", seed=1),
        lambda p: sw.bootstrap(p, seed=1),
        lambda p: sw.profile(p, seed=1),
    ],
)
def test_periodic_parameter_near_wraparound_has_expected_error(analyze):
    result = analyze(build_angle_problem(0.03, (0, 6.283)))
    assert (result.estimates["phase"], result.errors["phase"]) == pytest.approx(
        (0.03, 0.1), abs=0.008
    )
    assert result.converged
    assert not result.warnings


def test_parameter_is_periodic_only_if_detected_or_declared():
    assert (
        not sw.Problem.from_residuals(lambda p: p**2 - 1, [(-np.pi, np.pi)]).parameters[0].periodic
    )
    assert not build_angle_problem(1, (0, 3)).parameters[0].periodic
    model = sw.define_model(
        w=lambda z, t: -1 + 0.1 * np.sin(z + t), parameters={"t": "0, 7, periodic"}
    )
    assert sw.load_problem(model, "DESI_DR2").parameters[-1].periodic


def test_oscillation_phase_posterior_matches_quadrature(temporary_working_directory):
    z = np.linspace(0.05, 2, 40)
    phases = np.linspace(-np.pi, np.pi, 20001)[:, None]

    def compute_hubble(phase):
        density = np.exp(0.4 * (np.cos(phase) - np.cos(6 * np.log1p(z) + phase)))
        return 70 * np.sqrt(0.3 * (1 + z) ** 3 + 0.7 * density)

    np.savetxt("hz.txt", np.column_stack((z, compute_hubble(0.02), np.full(40, 2.0))))
    weights = np.exp(
        -0.5 * (((compute_hubble(phases) - compute_hubble(0.02)) / 2) ** 2).sum(axis=1)
    )
    mean = np.average(phases[:, 0], weights=weights)
    error = np.average((phases[:, 0] - mean) ** 2, weights=weights) ** 0.5
    Path("my.ini").write_text(
        "[custom]\nmodel = OscCDM\ndatasets = generic\nfn = h\npath_to_data = hz.txt\nseed = 1\n"
        "analyzername = importance\n[parameters]\nk = 6\nA = 0.8\nOm = 0.3\nh = 0.7\nPr = 30"
    )
    (result,) = sw.run("my.ini").results.values()
    assert (result.mean["phi"], result.errors["phi"]) == pytest.approx(
        (mean, error), abs=0.03 * error
    )
    low, high = np.loadtxt(next(Path("chains").glob("*.ranges")), usecols=(1, 2))
    assert low < result.samples.min() < 0 < result.samples.max() < high


def test_non_strict_constraint_admits_equality():
    flat, curved = (
        sw.load_problem(m, "DESI_DR2").constrained("Ok >= 0") for m in ("LCDM", "oLCDM")
    )
    assert flat.chi2(flat.start) == pytest.approx(curved.chi2(curved.start))
    assert np.isfinite(flat.chi2(flat.start))
    assert np.isinf(flat.constrained("Ok > 0").chi2(flat.start))


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("LCDM", "DESI_DR2"),
        ("wCDM", "DESI_DR2+CMB"),
        ("NeffLCDM", "DESI_DR2+BBN"),
        ("waCDM", "DESI_DR2"),
    ],
)
def test_defaults_sweep_flags_nothing(model, data):
    assert sweep_defaults.find_disagreements(model, data) == ([], [])


def test_defaults_sweep_flags_unreported_truncation():
    narrow, wide = (
        sw.sample(
            build_gaussian_problem(bounds={"a": (-3, high), "b": (-6, 1), "c": (0, 1)}),
            "importance",
            seed=1,
        )
        for high in (1, 4)
    )
    assert not list(sweep_defaults.compare_samples(narrow, wide))
    without_warnings = msgspec.structs.replace(narrow, warnings=())
    assert len(list(sweep_defaults.compare_samples(without_warnings, wide))) == 2


def test_bootstrap_omits_error_if_refits_end_on_plateau():
    problem = sw.Problem.from_residuals(lambda p: (np.minimum(p, 1) - 0.9) / 0.1, {"x": (0, 99)})
    result = sw.bootstrap(problem, seed=1, method="pso")
    assert (result.errors, result.status) == ({"x": None}, {"x": "without effect in some refits"})


@pytest.mark.parametrize("method", ["fisher", "maxlike", "mcmc"])
def test_periodic_mocks_far_from_best_fit_are_unbiased(method):
    study = sw.mock_study(build_angle_problem(0.03), {"phase": 3.2}, method, n=100, seed=1)
    summary = study.summary(method)["phase"]
    assert (summary["rdev"], summary["sd"]) == pytest.approx((0, 0.1), abs=0.01)
    assert summary["coverage_95"] > 0.87


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize("data", ["Union3", "fs8", "PantheonPlus+fs8"])
def test_unconstrained_h_preserves_om_error(data):
    problem = sw.load_problem("LCDM", data)
    expected = sw.fit(sw.load_problem("LCDM", data, parameters={"h": 0.68}), seed=1).errors["Om"]
    for analyze in (sw.fit, sw.profile, sw.bootstrap):
        result = analyze(problem, seed=1)
        assert (result.errors["Om"], result.converged) == (pytest.approx(expected, rel=0.12), True)


def test_only_degenerate_parameters_have_no_error():
    for model in ("nuLCDM", "NeffLCDM"):
        for analyze in (sw.fit, sw.bootstrap):
            assert analyze(sw.load_problem(model, "DESI_DR2"), seed=1).errors["h"] is None
    refits = sw.bootstrap(sw.load_problem("NeffLCDM", "DESI_DR2"), n=300, seed=1)
    assert refits.errors["Om"] == pytest.approx(0.0086, rel=0.15)


@pytest.mark.usefixtures("data_directory")
def test_profile_follows_degeneracy_beyond_default_bounds():
    wide = {"Om": (0, 20), "Om1": (-60, 200), "Om2": (-100, 30)}
    expected, actual = (
        sw.profile(sw.load_problem("fPolyCDM", "Union3", parameters=bounds), "Om2", seed=1)
        for bounds in (wide, {})
    )
    for level in (0.9545, 0.9973):
        assert actual.interval(level) == pytest.approx(expected.interval(level), rel=0.01)
    assert actual.interval(0.9545)[0] < 1.5 * actual.settings["bounds"]["Om2"][0]


@pytest.mark.usefixtures("data_directory")
def test_profile_finds_narrow_minimum_near_bound():
    """An empty open universe with a small density of stiff dark energy fits supernovae too."""
    expected, actual = (
        sw.profile(sw.load_problem("owCDM", "Union3", parameters=bounds), "w", seed=1).interval(
            0.95
        )
        for bounds in ({"w": (-11, 9), "Ok": (-2, 2), "Om": (0, 0.99)}, {})
    )
    assert np.array(actual.pieces) == pytest.approx(np.array(expected.pieces), rel=0.04)
    assert len(actual.pieces) == 2


def test_refits_at_hard_bound_have_open_status(monkeypatch):
    # The refits must show it even where the first fit has missed that χ² is degenerate.
    monkeypatch.setattr(global_search, "remove_degenerate_errors", lambda errors, *_: errors)
    refits = sw.bootstrap(sw.load_problem("nuwCDM", "DESI_DR2"), n=500, seed=1)
    assert refits.status == {"h": "open", "mnu": "open"}
    assert refits.errors["w"] == pytest.approx(0.078, rel=0.1)


@pytest.mark.parametrize(("method", "seed"), [("auto", 1), ("auto", 2), ("pso", 1)])
def test_shallow_minimum_along_degeneracy_has_no_error(method, seed):
    """Without the CMB, a neutrino's mass only shifts r_d, and h compensates for that."""
    result = sw.fit(sw.load_problem("nuwaCDM", "DESI+Union3"), method, seed=seed)
    assert result.status["mnu"] in ("unconstrained", "degenerate")
    assert result.errors["mnu"] is result.errors["h"] is None
    assert result.errors["w"] == pytest.approx(0.14, abs=0.01)
    assert not any("another minimum" in warning for warning in result.warnings)


def test_separate_equal_minima_keep_errors():
    def compute_himmelblau(points):
        x, y = points.T
        return np.column_stack((x**2 + y - 11, x + y**2 - 7))

    result = sw.fit(sw.Problem.from_residuals(compute_himmelblau, [(-5, 5)] * 2), seed=1)
    assert (len(result.basins), result.status) == (4, {})


def test_mean_outside_interval_is_not_reported():
    def compute_chi2(points):
        return -2 * np.logaddexp(
            -50 * points[:, 0] ** 2, np.log(0.003) - (points[:, 0] - 9) ** 2 / 32
        )

    result = sw.sample(sw.Problem.from_chi2(compute_chi2, {"x": (-10, 30)}), "nested", seed=1)
    low, separator, high, level = str(result["x"]).split()
    assert (separator, level) == ("to", "(68%)")
    assert float(low) < 0 < float(high) < result["x"].value
