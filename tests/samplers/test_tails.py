"""Standard deviations that a tail dominates, and bounded runs on posteriors with many minima."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp

import simplemc_swarm as sw
from simplemc_swarm.samplers import ensemble, jumps, metropolis, nested
from simplemc_swarm.samplers.catalog import SAMPLERS
from simplemc_swarm.samplers.jumps import JumpKernel
from simplemc_swarm.samplers.mixture import Mixture
from simplemc_swarm.samplers.tails import SigmaError

from ..helpers import build_gaussian_problem


def build_product_problem():
    """Return a problem that constrains mainly a b, as for the growth rate and sigma_8."""

    def compute_residuals(points):
        a, b = points.T
        return np.column_stack(((a * b - 1) / 0.1, (a - 1) / 0.38))

    return sw.Problem.from_residuals(compute_residuals, {"a": (0, 3), "b": (0, 12)})


def compute_product_sigma():
    """Return the standard deviation of b, with the Gaussian integral over a done analytically."""
    b = np.linspace(0, 12, 20_001)
    precision = (b / 0.1) ** 2 + 0.38**-2
    mean_a, sigma_a = (b / 0.1**2 + 0.38**-2) / precision, precision**-0.5
    density = stats.norm(b, np.hypot(0.1, 0.38 * b)).pdf(1)
    density *= stats.norm(mean_a, sigma_a).cdf(3) - stats.norm(mean_a, sigma_a).cdf(0)
    total, first, second = (integrate.simpson(density * b**power, x=b) for power in range(3))
    return (second / total - (first / total) ** 2) ** 0.5


def build_distant_mode_problem():
    """Return a problem whose mode of mass 0.008 at x = 15 raises Var(x) from 1 to 2.8."""

    def compute_chi2(points):
        x, y = points.T
        return y**2 - 2 * np.logaddexp(np.log(0.992) - x**2 / 2, np.log(0.008) - (x - 15) ** 2 / 2)

    return sw.Problem.from_chi2(compute_chi2, {"x": (-10, 25), "y": (-6, 6)})


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_heavy_tail_sigma_matches_quadrature(sampler):
    result = sw.sample(build_product_problem(), sampler, seed=1)
    assert result.converged
    assert result.diagnostics["sigma_error"] < 0.025
    assert result.errors["b"] == pytest.approx(compute_product_sigma(), rel=0.06)


@pytest.mark.parametrize("sampler", ["importance", "emcee", "smc"])
def test_distant_low_probability_mode_contributes_to_sigma(sampler):
    result = sw.sample(build_distant_mode_problem(), sampler, seed=1)
    assert result.converged
    assert result.errors["x"] == pytest.approx((1 + 0.992 * 0.008 * 15**2) ** 0.5, rel=0.06)


@pytest.mark.parametrize(
    ("sampler", "options"), [("nested", {"nlivepoints": 200}), ("mcmc", {"nsamp": 30})]
)
def test_undetermined_sigma_is_not_converged_and_names_parameter(sampler, options):
    result = sw.sample(build_product_problem(), sampler, seed=1, **options)
    assert not result.converged
    assert any(
        "standard deviation of b has a Monte Carlo" in warning for warning in result.warnings
    )


@pytest.mark.parametrize("sampler", ["importance", "emcee", "mcmc", "smc"])
def test_gaussian_posterior_skips_tail_refinement(sampler, monkeypatch):
    monkeypatch.setattr(
        jumps, "draw_with_weights", lambda *arguments: pytest.fail("refine_tails was called")
    )
    assert sw.sample(build_gaussian_problem(), sampler, seed=1).converged


def test_sigma_error_matches_scatter_of_correlated_chains():
    rng = np.random.default_rng(1)
    ensembles = rng.laplace(size=(300, 10, 100, 1)).repeat(4, axis=1)
    errors = [SigmaError.from_chains(["x"], chains, 1000).relative_error for chains in ensembles]
    # The relative error of sigma is sqrt((kurtosis - 1) / (4 n)), and the kurtosis is 6.
    assert np.mean(errors) == pytest.approx((5 / 4000) ** 0.5, rel=0.06)


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_batched_jumps_sample_tempered_target(temperature):
    rng = np.random.default_rng(1)
    kernel = JumpKernel(Mixture(np.ones(1), np.array([[1.0]]), np.array([[[4.0]]])), trial_count=4)
    points, log_density = np.zeros((20_000, 1)), np.zeros(20_000)
    for _ in range(5):
        points, log_density = kernel.advance_chains(
            lambda x: -(x[:, 0] ** 2) / 2, rng, points, log_density, temperature
        )
    assert stats.kstest(points[:, 0], stats.norm(0, temperature**0.5).cdf).pvalue > 0.001


@pytest.mark.parametrize("sampler", ["emcee", "mcmc"])
def test_many_minima_converge_within_bounded_evaluations(sampler):
    rng = np.random.default_rng(0)
    centers, widths = rng.uniform(-8, 8, (12, 3)), np.geomspace(0.3, 0.8, 12)

    def compute_chi2(points):
        squares = np.square(points[:, None] - centers).sum(axis=2) / widths**2
        return -2 * logsumexp(-squares / 2 - 3 * np.log(widths), axis=1)

    result = sw.sample(sw.Problem.from_chi2(compute_chi2, [(-12, 12)] * 3), sampler, seed=1)
    expected = np.sqrt(centers.var(axis=0) + np.mean(widths**2))
    assert result.converged
    assert result.evaluations["sampling"] < 600_000
    assert list(result.errors.values()) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize(("sampler", "module"), [("emcee", ensemble), ("mcmc", metropolis)])
def test_chains_stop_at_evaluation_limit_and_are_not_converged(sampler, module, monkeypatch):
    monkeypatch.setattr(module, "compute_evaluation_limit", lambda target, chain_count: 12_000)
    result = sw.sample(build_gaussian_problem(), sampler, seed=1)
    assert not result.converged
    assert result.evaluations["sampling"] < 30_000


def test_nested_stops_at_evaluation_budget_and_is_not_converged(monkeypatch):
    monkeypatch.setattr(nested, "_EVALUATION_BUDGET", 3)
    result = sw.sample(build_gaussian_problem(), "nested", seed=1)
    assert not result.converged
    assert "budget of 4,500 evaluations" in result.warnings[0]
