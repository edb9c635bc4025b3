"""The contract that every optimizer must satisfy."""

import logging
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simplemc_swarm as sw
from simplemc_swarm.optimizers.catalog import OPTIMIZERS

from ..helpers import (
    BOUNDS,
    MEAN,
    EvaluationRecorder,
    build_gaussian_problem,
    compute_bimodal_chi2,
    compute_shifted_sphere,
    compute_whitened_residuals,
)

SEARCH_BOUNDS = [(-1.3, 2.1), (0.1, 0.9), (0.3, 70.0)]
parametrize_optimizers = pytest.mark.parametrize("name", OPTIMIZERS)
POPULATION_OPTIMIZERS = [name for name in OPTIMIZERS if name not in ("maxlike", "auto")]


@parametrize_optimizers
@given(
    budget=st.integers(1, 700),
    runs=st.integers(1, 4),
    dimension_count=st.integers(1, 3),
    coordinates=st.sampled_from(["unit", "native"]),
)
def test_search_respects_budget_and_bounds_and_returns_best_point(
    name, budget, runs, dimension_count, coordinates
):
    recorder = EvaluationRecorder(lambda x: (x[:, -1] + 0.5) ** 2 + np.sin(9 * x).sum(axis=1))
    options = {"max_evaluations": budget, "runs": runs, "coordinates": coordinates}
    result = sw.minimize(recorder, SEARCH_BOUNDS[:dimension_count], name, seed=budget, **options)
    low, high = np.array(SEARCH_BOUNDS[:dimension_count]).T
    assert ((low <= recorder.points) & (recorder.points <= high)).all()
    assert len(recorder.points) == result.nfev.sum()
    assert result.nfev.max() <= budget
    assert result.fun.min() == recorder.values.min()
    assert recorder(result.x) == pytest.approx(result.fun, rel=1e-12)
    assert (result.history[:, -1] == np.column_stack((result.nfev, result.fun))).all()
    assert (np.diff(result.history[..., 1]) <= 0).all()


@pytest.mark.parametrize("name", POPULATION_OPTIMIZERS)
@pytest.mark.parametrize("budget", [7, 500, 1001])
def test_unpolished_search_uses_exact_budget(name, budget):
    options = {"max_evaluations": budget, "polish": False, "runs": 5}
    assert (
        sw.minimize(compute_shifted_sphere, SEARCH_BOUNDS, name, seed=1, **options).nfev.tolist()
        == [budget] * 5
    )


@parametrize_optimizers
@pytest.mark.parametrize("budget", [None, 1000])
def test_fit_counts_every_evaluation(name, budget):
    recorder = EvaluationRecorder(compute_whitened_residuals)
    problem = sw.Problem.from_residuals(recorder, BOUNDS)
    initial_count = len(recorder.points)
    result = sw.fit(problem, name, seed=1, max_evaluations=budget)
    assert len(recorder.points) - initial_count == result.n_evaluations <= (budget or np.inf)
    assert list(result.best_fit.values()) == pytest.approx(MEAN, abs=1e-5)
    assert result.converged


@parametrize_optimizers
def test_seed_reproduces_fit_without_side_effects(name, temporary_working_directory):
    state, handlers = np.random.get_state()[1].copy(), list(logging.root.handlers)  # noqa: NPY002
    first = sw.fit(build_gaussian_problem(), name, repeats=2)
    second = sw.fit(build_gaussian_problem(), method=name, repeats=2, seed=first.seed)
    assert first.best_fit == second.best_fit
    assert np.array_equal(first.history, second.history)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert (logging.root.handlers, os.listdir()) == (handlers, [])


@parametrize_optimizers
@pytest.mark.parametrize("invalid_value", [np.inf, np.nan, -np.inf])
def test_partially_invalid_domain_converges(name, invalid_value):
    def evaluate_objective(x):
        return np.where(x[:, 0] < 0.5, invalid_value, compute_shifted_sphere(x))

    result = sw.minimize(evaluate_objective, [(-1, 1.5)] * 2, name, seed=1, runs=5)
    assert result.x == pytest.approx(0.7, abs=1e-7)


@parametrize_optimizers
def test_invalid_first_generation_converges(name):
    calls = iter(range(10**6))

    def evaluate_objective(x):
        return compute_shifted_sphere(x) + (np.nan if next(calls) == 0 else 0)

    assert sw.minimize(evaluate_objective, SEARCH_BOUNDS, name, seed=1).x == pytest.approx(
        0.7, abs=1e-6
    )


@parametrize_optimizers
def test_entirely_invalid_domain_raises_fit_error(name):
    with pytest.raises(sw.FitError, match="no valid point"):
        sw.minimize(lambda x: np.full(len(x), np.inf), SEARCH_BOUNDS, name, max_evaluations=600)


@parametrize_optimizers
def test_target_value_terminates_search(name):
    full = sw.minimize(compute_shifted_sphere, SEARCH_BOUNDS, name, seed=1)
    early_stopped = sw.minimize(compute_shifted_sphere, SEARCH_BOUNDS, name, seed=1, target=0.05)
    assert (early_stopped.success, early_stopped.fun <= 0.05, early_stopped.nfev < full.nfev) == (
        True,
        True,
        True,
    )


def test_disagreeing_searches_are_listed_and_not_converged():
    problem = sw.Problem.from_chi2(compute_bimodal_chi2, dict.fromkeys("xy", (-5, 5)))
    result = sw.fit(problem, "maxlike", repeats=20, seed=1)
    assert [basin.chi2 for basin in result.basins] == pytest.approx([0, 1], abs=1e-6)
    assert sum(basin.searches for basin in result.basins) == result.n_searches == 20
    assert result.n_agreeing == result.basins[0].searches
    assert not result.converged
    assert any("disagree" in warning for warning in result.warnings)


@pytest.mark.usefixtures("eager_workers")
def test_expensive_problem_uses_one_search_independent_of_nproc(tmp_path):
    def compute_chi2(points):
        (tmp_path / str(os.getpid())).touch()
        return compute_shifted_sphere(points)

    problem = sw.Problem.from_chi2(compute_chi2, dict.fromkeys("xy", (-5, 5)), cheap=False)
    serial, parallel = (sw.fit(problem, "pso", seed=1, nproc=nproc) for nproc in (1, 2))
    assert (serial.best_fit, serial.n_searches) == (parallel.best_fit, 1)
    assert len(list(tmp_path.iterdir())) > 1


@pytest.mark.parametrize(
    ("bounds", "evaluate_objective", "message"),
    [
        ([(1, 0)], compute_shifted_sphere, "must be below"),
        ([(0, np.inf)], compute_shifted_sphere, "not a finite number"),
        ([0, 1], compute_shifted_sphere, r"expected \(low, high\)"),
        ([], compute_shifted_sphere, "one .* pair for each dimension"),
        ([(0, 1)] * 2, lambda x: x.sum(), r"must map shape \(n, d\) to \(n,\)"),
    ],
)
def test_invalid_arguments_raise_descriptive_error(bounds, evaluate_objective, message):
    with pytest.raises(sw.InputError, match=message):
        sw.minimize(evaluate_objective, bounds)
