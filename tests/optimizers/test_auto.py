"""The default optimizer, including the multimodal OscCDM fit that it was designed for."""

import math

import numpy as np
import pytest
from scipy.integrate import quad

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.cosmology.catalog import MODELS
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer

from ..helpers import build_gaussian_problem, compute_bimodal_chi2
from ..reference_cosmology import compute_transverse_distance

BOUNDS_2D = dict.fromkeys("xy", (-5, 5))


def test_oscillating_distances_match_quadrature_of_w():
    space = ParameterSpace(MODELS["OscCDM"].get_all_parameters("pre"))
    low, high = np.array([(p.low, p.high) for p in space.free]).T
    points = np.vstack((np.random.default_rng(1).uniform(low, high, (6, 5)), high, low))
    z = np.array([0.05, 0.7, 2.33])
    observe = prepare_observer(MODELS["OscCDM"], space, Requirements(D_M=z))
    for point, actual in zip(points, observe(space.build_table(points.T))["D_M"].T, strict=True):
        matter, _, amplitude, frequency, phase = point

        def compute_e_squared(t, matter=matter, a=amplitude, k=frequency, phase=phase):
            log_density = (
                3 * quad(lambda x: a * math.sin(k * x + phase), 0, math.log1p(t), limit=200)[0]
            )
            return matter * (1 + t) ** 3 + (1 - matter) * math.exp(log_density)

        assert actual == pytest.approx(
            [compute_transverse_distance(t, compute_e_squared) for t in z], rel=2e-8
        )


@pytest.mark.usefixtures("data_directory")
def test_auto_finds_global_minimum_of_oscillating_model():
    problem = sw.load_problem("OscCDM", "DESI_DR2+Union3")
    results = [sw.fit(problem, seed=seed) for seed in range(100)]
    assert sum(abs(result.chi2 - 23.994) < 0.01 for result in results) >= 99
    assert max(result.n_evaluations for result in results) < 9000
    first = results[0]
    assert (first.analyzer, first.converged) == ("auto", True)
    assert list(first.best_fit.values()) == pytest.approx(
        [0.3095, 29.99, 0.790, 22.15, 5.155], rel=1e-3
    )
    assert first.basins[1].chi2 == pytest.approx(24.9, abs=0.02)
    assert any("another minimum" in warning for warning in first.warnings)


def test_single_basin_uses_minimum_search_count():
    result = sw.fit(build_gaussian_problem(), seed=1)
    assert (result.n_searches, result.n_agreeing, len(result.basins)) == (48, 48, 1)


def test_basins_are_listed_with_search_counts():
    result = sw.fit(sw.Problem.from_chi2(compute_bimodal_chi2, BOUNDS_2D), seed=1)
    assert [basin.chi2 for basin in result.basins] == pytest.approx([0, 1], abs=1e-7)
    assert list(result.basins[1].point.values()) == pytest.approx([-2, -2], abs=1e-4)
    assert sum(basin.searches for basin in result.basins) == result.n_searches


def test_symmetric_minima_are_both_listed():
    problem = sw.Problem.from_residuals(lambda p: (p ** [2, 1] - 4) / 0.1, BOUNDS_2D)
    result = sw.fit(problem, seed=1)
    assert sorted(basin.point["x"] for basin in result.basins) == pytest.approx([-2, 2], abs=1e-5)
    assert "another minimum" in result.warnings[0]


def test_search_count_grows_with_basin_count():
    def compute_multimodal_chi2(p):
        return p[:, 0] + 5 * np.cos(9 * p[:, 0]) + p[:, 1] ** 2

    result = sw.fit(sw.Problem.from_chi2(compute_multimodal_chi2, BOUNDS_2D), seed=1)
    basin_count, search_count = len(result.basins), result.n_searches
    assert basin_count >= 13
    assert basin_count * (basin_count + 1) / (search_count * (search_count - 1)) <= 0.02


def test_insufficient_budget_is_not_converged():
    result = sw.fit(build_gaussian_problem(), seed=1, max_evaluations=200)
    assert not result.converged
    assert "raise max_evaluations" in result.warnings[0]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_result_is_invariant_to_objective_scale(scale):
    result = sw.minimize(
        lambda p: scale * compute_bimodal_chi2(p), list(BOUNDS_2D.values()), seed=1, runs=5
    )
    assert result.x == pytest.approx(3, abs=1e-7)
    assert result.success.all()


def test_highly_multimodal_objective_falls_back_to_imode():
    def compute_rastrigin(p):
        return (10 + (p - 1.3) ** 2 - 10 * np.cos(2 * np.pi * (p - 1.3))).sum(axis=1)

    result = sw.minimize(compute_rastrigin, [(-5.12, 5.12)] * 5, seed=1, max_evaluations=40_000)
    assert result.fun < 1e-8
    assert not result.success, "no independent search confirmed it"


def test_ill_conditioned_gaussian_has_one_basin_without_residuals():
    rng = np.random.default_rng(0)
    whitening = np.linalg.qr(rng.normal(size=(10, 10)))[0] / np.logspace(-3, 0, 10)
    problem = sw.Problem.from_chi2(
        lambda p: (((p - 1) @ whitening) ** 2).sum(axis=1), [(-10, 10)] * 10
    )
    result = sw.fit(problem, seed=1)
    assert (len(result.basins), result.converged) == (1, True)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: (p.astype("f4") ** 2).sum(axis=1) + np.float32(1000),
        lambda p: np.where(p.sum(axis=1) > 1, (p**2).sum(axis=1), np.inf),
    ],
)
def test_rounding_plateau_or_invalid_boundary_is_not_converged(function):
    result = sw.minimize(function, [(-5, 15)] * 3, "maxlike")
    assert not result.success
    assert "invalid or lower close by" in result.message
