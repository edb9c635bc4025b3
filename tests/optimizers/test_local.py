"""The local minimizer, against SciPy and iminuit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares, lsq_linear

import simplemc_swarm as sw


def build_problem(compute_residuals, bounds, with_residuals):
    named_bounds = {f"x{i}": pair for i, pair in enumerate(bounds)}
    if with_residuals:
        return sw.Problem.from_residuals(compute_residuals, named_bounds)
    return sw.Problem.from_chi2(lambda x: (compute_residuals(x) ** 2).sum(axis=1), named_bounds)


@given(st.integers(0, 10**6), st.integers(1, 8), st.booleans())
def test_bounded_linear_least_squares_matches_scipy(seed, size, with_residuals):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((size + 5, size)) + 3 * rng.standard_normal((size + 5, 1))
    data = matrix @ rng.normal(0, 1.5, size) + rng.standard_normal(size + 5)
    problem = build_problem(lambda x: x @ matrix.T - data, [(-1, 1)] * size, with_residuals)
    result = sw.fit(problem, "maxlike", repeats=3, seed=seed)
    expected = lsq_linear(matrix, data, (-1, 1), method="bvls", tol=1e-13)
    assert result.chi2 == pytest.approx(2 * expected.cost, abs=1e-7)
    assert result.n_agreeing == 3


@pytest.mark.parametrize("with_residuals", [True, False])
@pytest.mark.parametrize("upper_bound", [2.0, 0.6])
def test_rosenbrock_matches_scipy(with_residuals, upper_bound):
    def compute_residuals(x):
        return np.stack((10 * (x[..., 1] - x[..., 0] ** 2), 1 - x[..., 0]), axis=-1)

    problem = build_problem(compute_residuals, [(-2, upper_bound), (-2, 2)], with_residuals)
    result = sw.fit(problem, "maxlike", start={"x0": -1.2, "x1": 1})
    expected = least_squares(
        compute_residuals, [-1.2, 1], bounds=problem.bounds.T, xtol=1e-14, ftol=1e-14
    )
    assert list(result.best_fit.values()) == pytest.approx(expected.x, abs=3e-4)


@pytest.mark.parametrize("model", ["LCDM", "oLCDM", "wCDM", "owCDM"])
def test_best_fit_and_errors_match_iminuit(model):
    iminuit = pytest.importorskip("iminuit")
    problem = sw.load_problem(model, "DESI_DR2")
    minuit = iminuit.Minuit(problem.chi2, problem.start)
    minuit.errors, minuit.tol, minuit.strategy = np.ptp(problem.bounds, axis=1) / 100, 1e-3, 2
    minuit.migrad().hesse()
    result = sw.fit(problem, "maxlike")
    assert result.chi2 == pytest.approx(minuit.fval, abs=3e-6)
    assert list(result.errors.values()) == pytest.approx(list(minuit.errors), rel=2e-3)


def test_restart_from_best_fit_does_not_improve_chi2():
    problem = sw.load_problem("owaCDM", "DESI_DR2")
    first = sw.fit(problem, seed=1)
    assert first.chi2 - sw.fit(problem, "maxlike", start=first.best_fit).chi2 < 1e-5


def test_invalid_start_converges_to_valid_minimum():
    problem = sw.load_problem("LCDM", "DESI")
    result = sw.fit(problem, "maxlike", start={"Om": 0.1, "h": 0.4}, seed=1)
    assert result.chi2 == pytest.approx(12.74, abs=0.01)
