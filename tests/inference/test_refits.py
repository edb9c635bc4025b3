"""Bootstrap, profiles, Feldman-Cousins, significance and mock studies, against analytic answers."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import brentq, minimize
from scipy.stats import chi2 as chi2_distribution
from scipy.stats import norm

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.inference.refits import nested_models
from simplemc_swarm.problems import native_builder

from ..conftest import ROOT
from ..helpers import COVARIANCE, MEAN, build_gaussian_problem

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

SIGMA = np.sqrt(COVARIANCE.diagonal())
X = np.linspace(-1, 1, 12)
Y = 1 + 0.5 * X + 0.9 * X**2 + np.random.default_rng(5).normal(0, 0.3, 12)


def build_polynomial_problem(term_count):
    powers = np.vander(X, term_count, increasing=True)
    return sw.Problem.from_residuals(lambda p: (p @ powers.T - Y) / 0.3, [(-9, 9)] * term_count)


def build_bounded_mean_problem(measured):
    return sw.Problem.from_residuals(lambda p: p - measured, {"mu": (0, 20)})


def compute_bimodal_residuals(points):
    """Return residuals with minima at x = -1 and, lower by about 2, at x = 1."""
    x, y = points.T
    return np.column_stack((4 * (x**2 - 1), 0.7 * (x - 1), (y - x) / 0.2))


BIMODAL_PROBLEM = sw.Problem.from_residuals(compute_bimodal_residuals, {"x": (-3, 3), "y": (-4, 4)})


@pytest.mark.parametrize(
    ("method", "n"),
    [
        (None, 20_000),
        ("maxlike", 3000),
        ("auto", 300),
        *((m, 1000) for m in ("pso", "peoa", "imode", "ga")),
    ],
)
def test_linear_bootstrap_recovers_mean_and_covariance(method, n):
    options = {"method": method, "max_evaluations": 600} if method else {}
    result = sw.bootstrap(build_gaussian_problem(), n=n, seed=1, **options)
    assert (result.samples.shape, result.converged) == ((n, 3), True)
    assert (np.array(list(result.mean.values())) - MEAN) / SIGMA == pytest.approx(
        0, abs=3.5 / n**0.5
    )
    assert (result.covariance - COVARIANCE) / np.outer(SIGMA, SIGMA) == pytest.approx(
        0, abs=5 / n**0.5
    )
    assert result.sample_chi2 == pytest.approx(build_gaussian_problem().chi2(result.samples))


def test_bootstrap_perturbs_priors_and_compressed_supernovae(data_directory):
    problem = sw.load_problem("LCDM", "DESI_DR2+PantheonPlus")
    fisher, result = sw.fit(problem, seed=1), sw.bootstrap(problem, n=4000, seed=1)
    assert result.errors == pytest.approx(fisher.errors, rel=0.04)
    assert result.errors["Obh2"] == pytest.approx(0.00046, rel=0.04)


def test_bootstrap_refits_find_second_minimum():
    """With noise e on the second residual, the minimum at -1 is lower where e < -0.7."""
    fraction = (sw.bootstrap(BIMODAL_PROBLEM, n=4000, seed=1).samples[:, 0] < 0).mean()
    assert fraction == pytest.approx(0.242, abs=0.025)


def test_failed_refits_are_counted_and_reported():
    narrow = sw.Problem.from_residuals(lambda p: np.where(np.abs(p) < 0.03, p, np.nan), [(-1, 1)])
    result = sw.bootstrap(narrow, n=200, seed=1, method="pso", max_evaluations=30, polish=False)
    assert 20 < result.diagnostics["failed"] == 200 - len(result.samples)
    assert not result.converged
    assert (
        f"{result.diagnostics['failed']} of 200 refits found no valid point" in result.warnings[-1]
    )


def test_refits_of_mocks_require_residuals():
    chi2_only = build_gaussian_problem(least_squares=False)
    for run in (sw.bootstrap, sw.mock_study, lambda p: sw.feldman_cousins(p, "a")):
        with pytest.raises(sw.InputError, match="returns only χ²"):
            run(chi2_only)


@pytest.mark.parametrize("least_squares", [True, False])
def test_gaussian_profiles_match_analytic_intervals(least_squares):
    result = sw.profile(build_gaussian_problem(least_squares), "a", "b", seed=1)
    for index, name in enumerate("ab"):
        for level, width in ((0.682689, 1), (0.9973, 3)):
            expected = MEAN[index] + width * SIGMA[index] * np.array([-1, 1])
            assert result.interval(level, name) == pytest.approx(expected, abs=1e-4 * SIGMA[index])
    plane, precision = result.scan("a", "b"), np.linalg.inv(COVARIANCE[:2, :2])
    offsets = np.stack(np.meshgrid(*plane.axes, indexing="ij"), axis=-1) - MEAN[:2]
    assert plane.delta_chi2.shape == (30, 30)
    assert plane.delta_chi2 == pytest.approx(np.vecdot(offsets @ precision, offsets), abs=5e-5)
    (line,) = result.contours(0.9545) - MEAN[:2]
    assert np.vecdot(line @ precision, line) == pytest.approx(6.18, rel=0.03)


@pytest.mark.parametrize("name", ["w", "H0", "hrd", "Age"])
def test_profile_matches_scipy_constrained_minimum(name):
    problem = sw.load_problem("wCDM", "DESI_DR2+HD")
    result, (low, high) = sw.profile(problem, name, seed=1), problem.bounds.T

    def compute_quantity(unit):
        point = low + unit * (high - low)
        return (problem.derived(point) | dict(zip(problem.names, point, strict=True)))[name]

    start = (np.array(list(result.best_fit.values())) - low) / (high - low)
    for end in result.interval(0.9545):
        constraint = {"type": "eq", "fun": lambda unit, end=end: compute_quantity(unit) / end - 1}
        reference = minimize(
            lambda u: problem.chi2(low + u * (high - low)), start, constraints=constraint, tol=1e-10
        )
        assert reference.fun - result.chi2 == pytest.approx(4, abs=3e-4)
    scan = result.scan()
    assert list(scan.chi2_parts) == ["DESI_DR2", "HD", "prior_Obh2"]
    assert sum(scan.chi2_parts.values()) - result.chi2 == pytest.approx(
        scan.delta_chi2, rel=0.02, abs=1e-3
    )


def test_open_interval_is_reported_as_limit():
    interval = sw.profile(build_bounded_mean_problem(0.5), "mu", seed=1).interval(0.9545)
    assert (interval, interval.open, str(interval)) == (
        pytest.approx((0, 2.5), abs=2e-5),
        (True, False),
        "< 2.50",
    )
    flat = sw.Problem.from_residuals(lambda p: p[:, :1], [(-1, 9), (0, 1)])
    result = sw.profile(flat, "x1", seed=1)
    assert (str(result.interval()), result.errors["x1"]) == ("unconstrained", None)
    with pytest.raises(sw.InputError, match="raise max_delta_chi2"):
        sw.profile(build_gaussian_problem(), "a", seed=1).interval(1 - 1e-9)


def test_profile_corrects_best_fit_and_finds_both_minima():
    local_fit = sw.fit(BIMODAL_PROBLEM, "maxlike", start={"x": -1, "y": -1})
    result = sw.profile(BIMODAL_PROBLEM, "x", best=local_fit, seed=1)
    assert (local_fit.chi2 > 1.9, result.chi2) == (True, pytest.approx(0, abs=1e-6))
    assert "best fit was corrected" in result.warnings[0]
    ends = [
        brentq(lambda x: 16 * (x**2 - 1) ** 2 + 0.49 * (x - 1) ** 2 - 4, *bracket)
        for bracket in ((-2, -1), (-1, 0), (0, 1), (1, 2))
    ]
    assert np.ravel(result.interval(0.9545).pieces) == pytest.approx(ends, abs=2e-3)


def test_minimum_on_constraint_is_exact():
    normal = np.array([1.0, 1.0, 0.0])
    problem, excess = build_gaussian_problem().constrained("a + b < -1.5"), normal @ MEAN + 1.5
    result = sw.fit(problem, seed=1)
    assert result.chi2 == pytest.approx(excess**2 / (normal @ COVARIANCE @ normal), abs=1e-4)
    assert (result.converged, result.status["a"]) == (True, "held by a constraint")
    scan, precision = sw.profile(problem, "a", seed=1).scan(), np.linalg.inv(COVARIANCE[:2, :2])
    (a,) = scan.axes
    offsets = np.column_stack((a, np.minimum(-2 + 0.45 * (a - 1), -1.5 - a))) - MEAN[:2]
    near = scan.delta_chi2 < 12
    expected = np.vecdot(offsets @ precision, offsets) - result.chi2
    assert scan.delta_chi2[near] == pytest.approx(expected[near], abs=5e-4)


#: Feldman & Cousins 1998, Table X: the intervals at 68.27%, 90% and 95%.
TABLE_X = {
    -2.0: (0.00, 0.07, 0.00, 0.40, 0.00, 0.62),
    -1.0: (0.00, 0.27, 0.00, 0.81, 0.00, 1.10),
    0.0: (0.00, 1.00, 0.00, 1.64, 0.00, 1.96),
    1.0: (0.24, 2.00, 0.00, 2.64, 0.00, 2.96),
    2.0: (1.00, 3.00, 0.58, 3.64, 0.35, 3.96),
    3.0: (2.00, 4.00, 1.37, 4.64, 1.14, 4.96),
}


@pytest.mark.parametrize("measured", TABLE_X)
def test_feldman_cousins_matches_table_x(measured):
    result = sw.feldman_cousins(
        build_bounded_mean_problem(measured), "mu", n=10_000, mock_points=30, seed=1
    )
    for level, expected in zip(
        (0.6827, 0.9, 0.95), np.reshape(TABLE_X[measured], (3, 2)), strict=True
    ):
        tolerance = 0.01 + 3 * result.interval_error(level)
        assert result.interval(level) == pytest.approx(expected, abs=tolerance)
        assert tolerance < 0.08


@pytest.mark.parametrize("measured", TABLE_X)
def test_table_x_matches_exact_construction(measured):
    def compute_probability_below(mu):
        """Return the probability of a Δχ² below the observed one, where the true mean is mu."""
        observed = (measured - mu) ** 2 - min(measured, 0) ** 2
        lowest = mu - observed**0.5 if observed < mu**2 else (mu**2 - observed) / (2 * mu)
        return norm.cdf(observed**0.5) - norm.cdf(lowest - mu)

    grid = np.arange(0.001, 6, 0.004)
    fractions = np.array([compute_probability_below(mu) for mu in grid])
    ends = [grid[fractions <= level][[0, -1]] for level in (0.6827, 0.9, 0.95)]
    assert np.ravel(ends) == pytest.approx(TABLE_X[measured], abs=0.011)


def test_feldman_cousins_with_nuisance_parameters_is_gaussian_far_from_bounds():
    result = sw.feldman_cousins(build_gaussian_problem(), "a", n=4000, mock_points=5, seed=1)
    assert result.interval() == pytest.approx(
        MEAN[0] + SIGMA[0] * np.array([-1, 1]), abs=0.05 * SIGMA[0]
    )


def test_nested_linear_significance_is_asymptotic():
    result = sw.significance(
        build_polynomial_problem(2), build_polynomial_problem(4), n=20_000, seed=1
    )
    expected = chi2_distribution.sf(result.delta_chi2, 2)
    assert result.asymptotic_p_value == pytest.approx(expected)
    for level in (0.5, 0.05):
        fraction = (result.mock_delta_chi2 > chi2_distribution.isf(level, 2)).mean()
        assert fraction == pytest.approx(level, abs=3.5 * (level / 20_000) ** 0.5)
    weak = sw.significance(build_polynomial_problem(3), build_polynomial_problem(4), n=5000, seed=1)
    assert weak.p_value == pytest.approx(weak.asymptotic_p_value, abs=3.5 * weak.p_value_error)


def test_free_frequency_inflates_asymptotic_significance():
    null = sw.load_problem("noradLCDM", "DESI_DR2", prefact="pre")
    result = sw.significance(null, sw.load_problem("OscCDM", "DESI_DR2"), n=64, seed=1)
    assert result.settings["significance"]["optimizers"][1]["name"] == "auto"
    assert result.mock_delta_chi2.min() > -1e-4
    assert result.mock_delta_chi2.mean() > 4, "three parameters would gain 3 on average"


def test_supernova_compressions_share_same_mock(data_directory, monkeypatch):
    """The models are not nested, and their nodes differ. The dense χ² is the reference."""
    names, rng = ("LCDM", "PEDE"), np.random.default_rng(1)
    null, other = (sw.load_problem(name, "PantheonPlus") for name in names)
    monkeypatch.setattr(native_builder, "compress_supernovae", lambda data, *_: data)
    dense = [sw.load_problem(name, "PantheonPlus") for name in names]
    shift, point = rng.standard_normal(1591), null.start[:, None]
    offsets = [
        np.append(p.get_reduction_basis("PantheonPlus").T @ shift[:-1], shift[-1])
        for p in (null, other)
    ]
    reduced = [
        np.sum((p.compute_rows(point)[:, 0] - values) ** 2) - values @ values
        for p, values in zip((null, other), offsets, strict=True)
    ]
    full = [np.sum((p.compute_rows(point)[:, 0] - shift) ** 2) for p in dense]
    assert reduced[0] - reduced[1] == pytest.approx(full[0] - full[1], abs=3e-5)
    overlap = nested_models.compute_row_overlap(null, other)[0]
    assert overlap.shape[0] != overlap.shape[1]
    gains = [
        sw.significance(*pair, n=300, seed=1).mock_delta_chi2 for pair in ((null, other), dense)
    ]
    assert gains[0].mean() == pytest.approx(gains[1].mean(), abs=0.25 * gains[1].std())
    assert gains[0].std() == pytest.approx(gains[1].std(), rel=0.2)


def test_coverage_over_1000_mocks_is_nominal():
    truth = {"a": 0.5, "b": -1.0, "c": 0.5}
    study = sw.mock_study(
        build_gaussian_problem(), truth, "fisher, maxlike, mcmc", n=1000, refits=200, seed=1
    )
    fractions = [
        [values["coverage_68"], values["coverage_95"]]
        for m in study.per_mock
        for values in study.summary(m).values()
    ]
    for level_68, level_95 in (*fractions, *study.profile_coverage.values()):
        assert (level_68, level_95) == (
            pytest.approx(0.6827, abs=0.045),
            pytest.approx(0.9545, abs=0.02),
        )
    for method in study.per_mock:
        summary = study.summary(method).values()
        assert [values["sd"] for values in summary] == pytest.approx(SIGMA, rel=0.02)
        assert [values["scatter"] for values in summary] == pytest.approx(SIGMA, rel=0.07)
        assert all(abs(values["rdev"]) < 3.5 * values["rdev_error"] for values in summary)


def test_small_eagle_study_has_least_squares_precision(data_directory):
    overrides = [
        "mocks.n=6",
        "mocks.refits=100",
        "mocks.methods=mcmc, peoa",
        "mocks.budget_scan=100",
    ]
    run_result = sw.run(ROOT / "configs/eagle_paper.ini", [*overrides, "mocks.scan_refits=20"])
    expected = ((0.10, 0.03, 0.03), (0.048, 0.0033, 0.021))
    for study, precision in zip(run_result.results.values(), expected, strict=True):
        for method in ("mcmc", "peoa"):
            summary = study.summary(method)
            assert [summary[k]["prec"] for k in ("Om", "H0", "s8")] == pytest.approx(
                precision, rel=0.12
            )
            assert study.per_mock[method]["d0"].mean() == pytest.approx(0.95, abs=0.15)
    assert sum(path.suffix == ".png" for path in run_result.files) == 8
    saved = sw.load(run_result.files[-1])
    assert saved.build_tables() == study.build_tables()


INI = """[custom]
model = LCDM, wCDM
datasets = DESI_DR2
analyzername = bootstrap, profile, feldman_cousins, significance, mocks
seed = 1
[parameters]
w = -2, 0
[bootstrap]
n = 300
method = pso
[pso]
iterations = 5
[profile]
parameters = H0, Om h
points = 8
[feldman_cousins]
parameters = Om
n = 50
[significance]
n = 200
[mocks]
n = 5
methods = fisher, importance
[fiducial]
w = -0.9
"""


def test_every_ini_estimator_is_saved_and_reloaded():
    from getdist import loadMCSamples

    Path("my.ini").write_text(INI)
    run_result = sw.run("my.ini")
    assert (run_result.failures, run_result.notes, len(run_result.results)) == ({}, (), 9)
    for label, result in run_result.results.items():
        model, _, name = label.split()
        saved = sw.load(f"chains/{model}_phy_DESI_DR2_{name}")
        assert (type(saved), saved.build_tables(), saved.best_fit) == (
            type(result),
            result.build_tables(),
            result.best_fit,
        )
    refits = run_result.results["wCDM DESI_DR2 bootstrap"]
    assert refits.settings["bootstrap"]["optimizers"][0]["iterations"] == 5
    chain = loadMCSamples(str(Path("chains/wCDM_phy_DESI_DR2_bootstrap").resolve()), no_cache=True)
    assert chain.mean("w") == pytest.approx(refits.mean["w"])
    assert run_result.results["wCDM DESI_DR2 mocks"].fiducial["w"] == -0.9
    record = json.loads(Path("chains/wCDM_phy_DESI_DR2_profile.json").read_text("utf-8"))
    assert record["intervals"]["H0"]["0.95"]["open"] == [False, False]
    assert [row.label for row in run_result.groups[1].rows] == [
        "bootstrap",
        "profile",
        "feldman_cousins",
    ]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("profile.parameters=Omm", "[profile] parameters: unknown parameter 'Omm'"),
        ("profile.parameters=h H0", "the same quantity"),
        ("profile.ranges=Om 0.4 0.2", "got low=0.4, high=0.2"),
        ("feldman_cousins.parameters=", "expected single names"),
        ("bootstrap.method=emcee", "unknown optimizer"),
        ("bootstrap.n=1e12", "[bootstrap] n"),
        ("mocks.methods=peo", "did you mean 'peoa'"),
        ("fiducial.w=-5", "within -2, 0"),
        ("fiducial.wa=0", "applies to none"),
        ("significance.null=LDCM", "[significance] null"),
    ],
)
def test_invalid_setting_stops_run_before_fitting(capsys, assignment, message):
    Path("my.ini").write_text(INI)
    assert cli.main(["my.ini", "--set", assignment]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().glob("chains/*"))


def test_level_with_too_few_mocks_is_rejected():
    result = sw.feldman_cousins(build_bounded_mean_problem(0.5), "mu", n=100, seed=1)
    with pytest.raises(sw.InputError, match="100 mocks are too few"):
        result.interval(0.9973)


def test_truncated_refits_are_not_converged():
    result = sw.bootstrap(
        build_gaussian_problem(), 50, seed=1, method="pso", iterations=3, polish=False
    )
    assert (result.converged, "above their minima" in result.warnings[0]) == (False, True)


@pytest.mark.parametrize(
    ("model", "entry", "null_has"),
    [("wCDM", "Ok = -0.1, 0.1", True), ("oLCDM", "Ok = -0.1, 0.1", False)],
)
def test_null_model_shares_model_assumptions(model, entry, null_has):
    Path("my.ini").write_text(
        f"[custom]\nmodel = {model}\ndatasets = DESI\nanalyzername = significance\n"
        f"[parameters]\n{entry}\nmnu = 0.3\n[significance]\nn = 20\nplots = no"
    )
    (result,) = sw.run("my.ini").results.values()
    assert ("Ok" in result.null_best_fit, result.extra_parameters) == (null_has, 1)
    assert not [warning for warning in result.warnings if "differ" in warning]


def test_s8_is_distinct_from_sigma8():
    problem = sw.load_problem("LCDM", "fs8", parameters={"Om": 0.15, "h": 0.7})
    result = sw.profile(problem, "S8", "s8", "Obh2", seed=1)
    assert result.interval(name="S8") == pytest.approx(
        np.multiply(result.interval(name="s8"), 0.5**0.5), rel=1e-3
    )
    constrained = sw.load_problem("LCDM", "fs8", parameters={"S8": "normal 0.77 1e-4", "Om": 0.15})
    assert sw.fit(constrained, seed=1).best_fit["s8"] == pytest.approx(0.77 * 2**0.5, abs=1e-3)


def test_massless_neutrino_threshold_matches_boundary_distribution():
    """Half of them stay at zero, so 95% have Δχ² below 2.71."""
    problem = sw.load_problem("nuLCDM", "DESI_DR2+CMB")
    scan = sw.feldman_cousins(problem, "mnu", n=10_000, mock_points=2, seed=1).scan()
    assert (scan.axes[0][0], scan.compute_threshold(0.95)[0]) == (0, pytest.approx(2.71, abs=0.25))


@pytest.mark.parametrize("cheap", [True, False])
def test_interval_end_is_accurate_at_steep_chi2_rise(cheap):
    def compute_residuals(points):
        x = points[:, 0]
        return np.column_stack((1.9 * np.tanh(x / 1.9), np.exp(5 * (abs(x) - 9)), points[:, 1]))

    problem = sw.Problem.from_residuals(
        compute_residuals, {"x": (-12, 12), "y": (-5, 5)}, cheap=cheap
    )
    end = brentq(lambda x: problem.chi2([x, 0]) - 4, 5, 12)
    interval = sw.profile(problem, "x", seed=1).interval(0.9545, "x")
    assert interval == pytest.approx((-end, end), abs=0.02)
