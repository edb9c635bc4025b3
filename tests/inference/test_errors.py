"""Covariances, and the parameters that must not get one."""

import numpy as np
import pytest

import simplemc_swarm as sw

from ..helpers import (
    BOUNDS,
    COVARIANCE,
    MEAN,
    EvaluationRecorder,
    build_gaussian_problem,
    compute_whitened_residuals,
)


@pytest.mark.parametrize("least_squares", [True, False])
@pytest.mark.parametrize("margin", [1, 1000])
def test_gaussian_fit_recovers_mean_and_covariance(least_squares, margin):
    bounds = {name: (low - margin, high + margin) for name, (low, high) in BOUNDS.items()}
    result = sw.fit(build_gaussian_problem(least_squares, bounds), "maxlike")
    assert list(result.best_fit.values()) == pytest.approx(MEAN, abs=1e-5)
    assert result.covariance == pytest.approx(COVARIANCE, rel=1e-7, abs=1e-11)
    assert (result.converged, result.warnings) == (True, ())


def test_errors_use_full_hessian_instead_of_gauss_newton():
    """For χ² = (x² + 1)² + x², χ²/2 has curvature 3 at 0, where JᵀJ is 1."""
    problem = sw.Problem.from_residuals(lambda x: np.hstack((x**2 + 1, x)), {"x": (-4, 5)})
    assert sw.fit(problem, "maxlike").errors["x"] == pytest.approx(3**-0.5, rel=1e-7)


def test_information_criteria_count_free_parameters_and_data():
    result = sw.fit(sw.load_problem("oLCDM", "DESI"), "maxlike")
    assert result.aic - result.chi2 == pytest.approx(8)
    assert result.bic - result.chi2 == pytest.approx(4 * np.log(12))


def test_parameter_on_bound_is_reported_and_other_errors_are_conditional():
    recorder = EvaluationRecorder(compute_whitened_residuals)
    problem = sw.Problem.from_residuals(recorder, BOUNDS | {"a": (-3, 0.8)})
    result = sw.fit(problem, "maxlike")
    assert (result.status, result.errors["a"]) == ({"a": "on its upper bound"}, None)
    conditional = np.linalg.inv(np.linalg.inv(COVARIANCE)[1:, 1:])
    assert result.covariance[1:, 1:] == pytest.approx(conditional, rel=1e-7)
    assert "hold it fixed" in result.warnings[0]
    assert recorder.points[:, 0].max() <= 0.8


@pytest.mark.parametrize("analyzer", ["maxlike", "pso"])
def test_parameter_without_effect_is_reported(analyzer):
    problem = sw.Problem.from_residuals(
        lambda x: compute_whitened_residuals(x[:, :3]), BOUNDS | {"idle": (0, 1)}
    )
    result = sw.fit(problem, analyzer, seed=1)
    assert (result.status, result.errors["idle"]) == ({"idle": "unconstrained"}, None)
    assert result.covariance[:3, :3] == pytest.approx(COVARIANCE, rel=1e-7, abs=1e-11)
    assert result.warnings == ("no error for idle: unconstrained",)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sigma", [0.1, 0.001])
def test_curved_degeneracy_is_reported(seed, sigma):
    def compute_residuals(x):
        return np.column_stack(((x[:, 0] * x[:, 1] - 2) / sigma, (x[:, 2] - 1) / 0.2))

    problem = sw.Problem.from_residuals(compute_residuals, dict.fromkeys("abc", (0.1, 4)))
    result = sw.fit(problem, "pso", seed=seed)
    assert result.errors == {"a": None, "b": None, "c": pytest.approx(0.2, rel=1e-7)}
    assert set(result.status.values()) == {"degenerate"}


def test_bao_without_baryon_prior_does_not_constrain_h():
    problem = sw.load_problem("LCDM", "DESI", parameters={"Obh2": "flat"})
    result = sw.fit(problem, seed=1)
    assert result.errors == {"Om": pytest.approx(0.0147, rel=0.02), "Obh2": None, "h": None}
    assert result.derived["H0"].error is None


def test_derived_errors_match_direct_fit():
    problem = sw.load_problem("LCDM", "DESI_DR2")
    value, error = sw.fit(problem, "maxlike").derived["hrd"]
    direct = sw.fit(sw.load_problem("LCDM", "DESI_DR2", prefact="pre"), "maxlike")
    assert value == pytest.approx(2997.92458 / direct.best_fit["Pr"], rel=5e-6)
    assert error / value == pytest.approx(direct.errors["Pr"] / direct.best_fit["Pr"], rel=1e-4)


def test_saddle_point_is_not_converged():
    problem = sw.Problem.from_residuals(
        lambda x: np.hstack((x[:, :1], x[:, 1:] ** 2 - 1)), dict.fromkeys("ab", (-2, 2))
    )
    result = sw.fit(problem, "maxlike", max_evaluations=25)
    assert (result.converged, result.errors["b"]) == (False, None)


def test_unpolished_swarm_reports_distance_from_minimum():
    result = sw.fit(build_gaussian_problem(), "pso", seed=1, iterations=5, polish=False, repeats=1)
    estimate = float(result.warnings[0].split("about ")[1].split()[0])
    assert not result.converged
    assert estimate == pytest.approx(result.chi2, rel=0.05)


@pytest.mark.parametrize("width", [0.1, 0.01])
def test_narrow_bounds_act_as_flat_prior_on_other_parameters(width):
    result = sw.fit(
        build_gaussian_problem(bounds=BOUNDS | {"a": (1 - width / 9, 1 + width / 2)}), "maxlike"
    )
    precision = np.linalg.inv(COVARIANCE) + np.diag([12 / (width * 11 / 18) ** 2, 0, 0])
    expected = np.sqrt(np.linalg.inv(precision).diagonal())
    assert result.errors["a"] is None
    assert [result.errors["b"], result.errors["c"]] == pytest.approx(expected[1:], rel=1e-4)


def test_supernova_fit_reports_unconstrained_parameters(data_directory):
    result = sw.fit(sw.load_problem("LCDM", "Union3"), "maxlike")
    assert result.status == {"h": "unconstrained"}
    assert "do not measure Obh2 or h" in result.warnings[-1]


def test_minimum_on_bound_with_steep_curvature_converges():
    problem = sw.Problem.from_residuals(lambda x: x * [700, 1], [(0, 1), (-3, 3)])
    assert sw.fit(problem, seed=1).converged
