"""Minima, errors, posteriors and ln Z refer to the bounds, however wide those are."""

import numpy as np
import pytest

import simplemc_swarm as sw

from ..helpers import EvaluationRecorder


def build_mixture(centers, sigmas, weights, bound):
    """Return a normalized mixture of isotropic Gaussians within ±`bound`, and its ln Z."""
    centers, sigmas = np.array(centers, dtype=float), np.array(sigmas)
    dimension = centers.shape[1]
    log_heights = np.log(weights) - dimension * np.log(np.sqrt(2 * np.pi) * sigmas)

    def compute_chi2(points):
        squares = np.square((points[:, None] - centers) / sigmas[:, None]).sum(axis=2)
        return -2 * np.logaddexp.reduce(log_heights - squares / 2, axis=1)

    return sw.Problem.from_chi2(compute_chi2, [(-bound, bound)] * dimension), -dimension * np.log(
        2 * bound
    )


def compute_mode_weights(result, centers):
    nearest = np.square(result.samples[:, None] - centers).sum(axis=2).argmin(axis=1)
    return np.bincount(nearest, result.weights, len(centers)) / result.weights.sum()


MIXTURES = {
    "equal": ([[-3, 0], [3, 0]], [0.2, 0.2], [0.5, 0.5], 1e6),
    "unequal_widths": ([[-3, 0], [3, 1]], [0.2, 0.6], [0.3, 0.7], 1e9),
    "distant": ([[-3e10, 1e9], [2e10, 5]], [0.2, 0.2], [0.7, 0.3], 1e12),
    "equal_higher_minima": ([[0] * 5, [4] * 5, [-4] * 5], [0.2] * 3, [0.5, 0.25, 0.25], 1e9),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_every_mode_is_listed_and_sampled(name):
    centers, _, weights, _ = MIXTURES[name]
    problem, log_evidence = build_mixture(*MIXTURES[name])
    minima = sorted(list(basin.point.values()) for basin in sw.fit(problem, seed=1).basins)
    assert minima == pytest.approx(np.array(sorted(centers)), abs=0.01)
    result = sw.sample(problem, "importance", seed=1, nsamp=10_000)
    assert compute_mode_weights(result, centers) == pytest.approx(weights, abs=0.02)
    assert result.log_evidence == pytest.approx(log_evidence, abs=0.03)
    assert result.converged


@pytest.mark.parametrize(
    ("sampler", "keys"),
    [("emcee", {}), ("mcmc", {}), ("smc", {}), ("nested", {"nlivepoints": 200})],
)
def test_every_sampler_weights_distant_modes(sampler, keys):
    centers, weights = [[-3e8], [2e8]], [0.7, 0.3]
    problem, log_evidence = build_mixture(centers, [0.2, 0.2], weights, 1e9)
    result = sw.sample(problem, sampler, seed=1, **keys)
    tolerance = 0.15 if sampler == "nested" else 0.01
    assert compute_mode_weights(result, centers) == pytest.approx(weights, abs=tolerance)
    assert result.converged
    if result.log_evidence is not None:
        assert result.log_evidence == pytest.approx(log_evidence, abs=4 * result.log_evidence_error)


def test_strong_correlation_in_wide_bounds_is_not_degenerate():
    def compute_residuals(points):
        x, y = points.T
        return np.column_stack(((x - y) / 1e-3, x + y))

    result = sw.fit(sw.Problem.from_residuals(compute_residuals, [(-1e5, 1e5)] * 2), seed=1)
    assert list(result.errors.values()) == pytest.approx([0.5, 0.5], rel=1e-4)


@pytest.mark.parametrize("max_evaluations", [None, 300, 3000, 30_000])
def test_evaluations_are_counted_and_capped(max_evaluations):
    recorder = EvaluationRecorder(lambda points: np.square(np.abs(points) - 3).sum(axis=1))
    problem = sw.Problem.from_chi2(recorder, [(-1e9, 1e9)] * 2)
    result = sw.fit(problem, seed=1, max_evaluations=max_evaluations)
    assert result.n_evaluations == len(recorder.points) <= (max_evaluations or np.inf)


@pytest.mark.usefixtures("data_directory")
def test_searches_along_degeneracy_converge():
    """Planck's spectra alone barely constrain h in wCDM: χ² falls until its hard bound."""
    result = sw.fit(sw.load_problem("wCDM", "PlanckSpectra"), seed=1)
    fixed = sw.fit(sw.load_problem("wCDM", "PlanckSpectra", parameters={"h": 1.5}), "maxlike")
    assert result.converged
    assert result.status["h"] == "open towards high values"
    assert result.chi2 == pytest.approx(fixed.chi2, abs=1e-3)
