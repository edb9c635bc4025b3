"""Every sampler against posteriors that are known exactly."""

import math
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import simplemc_swarm as sw
from simplemc_swarm.parallel import checkpoint
from simplemc_swarm.samplers import diagnostics
from simplemc_swarm.samplers.catalog import SAMPLERS

from ..helpers import (
    BOUNDS,
    COVARIANCE,
    MEAN,
    EvaluationRecorder,
    build_gaussian_problem,
    compute_whitened_residuals,
)

parametrize_samplers = pytest.mark.parametrize("name", SAMPLERS)
SIGMAS = np.sqrt(COVARIANCE.diagonal())
FAST_OPTIONS = {
    "emcee": {"nsamp": 60},
    "mcmc": {"nsamp": 3000},
    "nested": {"nlivepoints": 50},
    "importance": {"nsamp": 2000},
    "smc": {"particles": 100},
}


def assert_evidence(result, expected):
    assert (result.log_evidence is None) == (result.analyzer in ("emcee", "mcmc"))
    if result.log_evidence is not None:
        assert result.log_evidence == pytest.approx(expected, abs=3.5 * result.log_evidence_error)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in SAMPLERS),
        ("mcmc", {"temp": 2}),
        ("mcmc", {"warm_start": False}),
        ("nested", {"dynamic": True, "nlivepoints": 200}),
        ("nested", {"nestedType": "single"}),
    ],
)
def test_correlated_gaussian_is_recovered(name, options):
    recorder = EvaluationRecorder(compute_whitened_residuals)
    problem = sw.Problem.from_residuals(recorder, BOUNDS)
    result = sw.sample(problem, name, seed=1, **options)
    tolerance = 4 / math.sqrt(result.ess)
    assert result.converged
    assert (np.abs(list(result.mean.values()) - MEAN) < tolerance * SIGMAS).all()
    assert (
        np.abs(result.covariance - COVARIANCE) < 1.5 * tolerance * np.outer(SIGMAS, SIGMAS)
    ).all()
    assert result.intervals["a"] == pytest.approx([0.8, 1.2], abs=0.4 * tolerance)
    assert_evidence(result, np.linalg.slogdet(2 * np.pi * COVARIANCE)[1] / 2 - math.log(49))
    assert result.n_evaluations == len(recorder.points) - 1
    assert (
        (problem.bounds[:, 0] <= recorder.points) & (recorder.points <= problem.bounds[:, 1])
    ).all()
    assert result.sample_chi2 == pytest.approx(problem.chi2(result.samples))
    assert result.chi2 < 1e-6 < result.best_sample_chi2


@pytest.mark.parametrize("bound", ["balls", "cubes"])
def test_dynesty_bounding_methods_recover_evidence(bound):
    problem = sw.Problem.from_residuals(lambda p: p / 0.3, [(-2, 2)] * 2)
    result = sw.sample(problem, "nested", seed=1, nestedType=bound, nlivepoints=60)
    assert_evidence(result, math.log(2 * math.pi * 0.09 / 16))


def test_nested_recovers_evidence_in_ten_dimensions():
    problem = sw.Problem.from_residuals(lambda p: p, [(-4, 4)] * 10)
    result = sw.sample(problem, "nested", seed=1, nlivepoints=60, accuracy=0.5)
    assert_evidence(result, 10 * math.log(math.sqrt(2 * math.pi) / 8))


@parametrize_samplers
def test_two_modes_have_expected_weights(name):
    narrow, wide = (
        stats.multivariate_normal([-3, -3], 0.02),
        stats.multivariate_normal([3, 2], 0.08),
    )

    def compute_chi2(points):
        logs = [math.log(0.3) + narrow.logpdf(points), math.log(0.7) + wide.logpdf(points)]
        return np.atleast_1d(-2 * np.logaddexp(*logs))

    problem = sw.Problem.from_chi2(compute_chi2, [(-6, 6)] * 2)
    result = sw.sample(problem, name, seed=1)
    assert result.converged
    narrow_mass = np.average(result.samples[:, 0] < 0, weights=result.weights)
    assert narrow_mass == pytest.approx(0.3, abs=0.04)
    assert_evidence(result, -math.log(144))


@parametrize_samplers
def test_truncated_posterior_matches_truncated_normal(name):
    result = sw.sample(sw.Problem.from_residuals(lambda p: p + 1, {"x": (0, 8)}), name, seed=1)
    exact = stats.truncnorm(1, 9, -1)
    assert [result.mean["x"], result.errors["x"]] == pytest.approx(
        [exact.mean(), exact.std()], rel=0.08
    )
    assert_evidence(result, math.log(math.sqrt(2 * math.pi) * stats.norm.sf(1) / 8))


def test_evidence_uses_normalized_priors_with_bounds_and_constraints():
    def compute_log_evidence(override, *constraints):
        problem = sw.load_problem("wCDM", "DESI_DR2", prefact="pre", parameters={"w": override})
        return sw.sample(problem.constrained(*constraints), "importance", seed=1).log_evidence

    fixed = compute_log_evidence(-0.9)
    assert compute_log_evidence("-3, 1, normal -0.9 0.001") == pytest.approx(fixed, abs=0.02)
    assert compute_log_evidence("-3, 1, normal -0.9 0.001", "w < -0.9") == pytest.approx(
        fixed, abs=0.02
    )
    assert compute_log_evidence((-3, 1), "2 w + 1 < 0") == pytest.approx(
        compute_log_evidence((-3, -0.5)), abs=0.02
    )


@parametrize_samplers
def test_w0wa_posterior_matches_desi_dr2(name):
    """w0 = -0.47 ± 0.26 and Ωm = 0.353, from the official files; DESI's prior is flat in h r_d."""
    bounds = {"Om": (0.01, 0.99), "wa": (-3, 2)}
    problem = sw.load_problem("waCDM", "DESI_DR2", prefact="pre", parameters=bounds)
    result = sw.sample(problem.constrained("w + wa < 0"), name, seed=1)
    weights = result.weights / result.samples[:, 1] ** 2
    matter, _, w, _ = np.average(result.samples, axis=0, weights=weights)
    assert w == pytest.approx(-0.47, abs=0.15 * 0.26)
    assert matter == pytest.approx(0.353, abs=0.15 * result.errors["Om"])
    assert np.sqrt(np.cov(result.samples[:, 2], aweights=weights)) == pytest.approx(0.26, rel=0.1)


@parametrize_samplers
def test_seed_reproduces_run_and_preserves_numpy_state(name):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first = sw.sample(build_gaussian_problem(), name, **FAST_OPTIONS[name])
    assert np.array_equal(
        first.samples,
        sw.sample(build_gaussian_problem(), name, seed=first.seed, **FAST_OPTIONS[name]).samples,
    )
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.parametrize(
    ("name", "options"),
    [("emcee", {"nsamp": 50}), ("emcee", {"nsamp": 2}), ("mcmc", {"nsamp": 100})],
)
def test_short_chain_is_returned_as_not_converged(name, options):
    result = sw.sample(build_gaussian_problem(), name, seed=1, **options)
    assert (result.converged, len(result.samples) > 0) == (False, True)
    assert "nsamp" in result.warnings[0]


def test_importance_reports_failure_on_thin_shell():
    def compute_shell_residuals(points):
        return ((np.linalg.norm(points[:, :4], axis=1) - 2) / 0.02)[:, None]

    problem = sw.Problem.from_residuals(compute_shell_residuals, [(-3, 3)] * 4)
    result = sw.sample(problem, "importance", seed=1, nsamp=2000, hand_over=False)
    assert (result.converged, "cannot be trusted" in result.warnings[0]) == (False, True)


def test_importance_reports_fallback_to_smc(monkeypatch):
    monkeypatch.setattr("simplemc_swarm.samplers.importance.estimate_pareto_k", lambda weights: 0.9)
    result = sw.sample(build_gaussian_problem(), "importance", seed=1, nsamp=2000)
    assert result.diagnostics["sampled_by"] == "smc"
    assert "Sampled by smc" in " ".join(map(str, result.build_details()))
    assert_evidence(result, np.linalg.slogdet(2 * np.pi * COVARIANCE)[1] / 2 - math.log(49))


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.9])
def test_pareto_k_matches_scipy_tail_fit(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=1)
    tail = np.sort(weights)[-1342:]
    expected = stats.genpareto.fit(tail[1:] - tail[0], floc=0)[0]
    assert diagnostics.estimate_pareto_k(weights) == pytest.approx(expected, abs=0.01)


def test_constant_and_low_density_chains_are_flagged():
    chains = np.random.default_rng(1).standard_normal((100, 8, 2))
    densities = -(chains**2).sum(axis=2) / 2
    assert diagnostics.count_stuck_chains(chains, densities) == 0
    chains[:, 0], densities[:, 1] = 0.1, densities[:, 1] - 30
    assert diagnostics.count_stuck_chains(chains, densities) == 2
    assert diagnostics.compute_autocorrelation_time(np.ones((50, 8, 2))) == 50


@parametrize_samplers
def test_interrupted_run_resumes_to_same_result(name, tmp_path):
    call_counter = iter(range(10**9))

    def raise_interrupt(text):
        if next(call_counter) == {"importance": 2, "mcmc": 2, "smc": 8}.get(name, 30):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.sample(
            build_gaussian_problem(),
            name,
            checkpoint=tmp_path / "run",
            progress=raise_interrupt,
            **FAST_OPTIONS[name],
        )
    (checkpoint_directory,) = tmp_path.iterdir()
    (
        checkpoint_directory / f"journal-{len(list(checkpoint_directory.iterdir())) - 1}.npz"
    ).write_bytes(b"torn record")
    other = sw.sample(
        build_gaussian_problem(bounds=BOUNDS | {"c": (0, 2)}),
        name,
        checkpoint=tmp_path / "run",
        **FAST_OPTIONS[name],
    )
    resumed = sw.sample(
        build_gaussian_problem(), name, checkpoint=tmp_path / "run", **FAST_OPTIONS[name]
    )
    assert (
        other.diagnostics["resumed_evaluations"] == 0 < resumed.diagnostics["resumed_evaluations"]
    )
    assert np.array_equal(
        resumed.samples,
        sw.sample(build_gaussian_problem(), name, seed=resumed.seed, **FAST_OPTIONS[name]).samples,
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_killed_process_resumes_from_checkpoint(temporary_working_directory):
    Path("my.ini").write_text(
        "[custom]\nmodel=LCDM\ndatasets=DESI\nanalyzername=emcee\n[emcee]\nwalkers=8\nnsamp=4000"
    )
    code = (
        f"import {checkpoint.__name__} as j, simplemc_swarm as sw; j.SAVE_INTERVAL_SECONDS = 0.01"
    )
    code += "; sw.run('my.ini')"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not any(Path().glob("chains/*.resume/journal-3.npz")):
            time.sleep(0.005)
        process.kill()
    result = sw.run("my.ini").results["emcee"]
    assert result.diagnostics["resumed_evaluations"] > 0
    uninterrupted = sw.sample(
        sw.load_problem("LCDM", "DESI"), "emcee", seed=result.seed, walkers=8, nsamp=4000
    )
    assert np.array_equal(result.samples, uninterrupted.samples)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("emce", {}, "did you mean 'emcee'"),
        ("emcee", {"walkers": 5}, "need at least 6"),
        ("emcee", {"nsamp": 10**8}, "exceed the limit"),
        ("emcee", {"burnin": 10**5}, "burnin: expected fewer than"),
        ("nested", {"priortype": "g"}, r"\[parameters\]"),
        ("mcmc", {"temp": 0.5}, "temp"),
    ],
)
def test_invalid_settings_are_rejected(name, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.sample(build_gaussian_problem(), name, **options)


def test_default_baryon_prior_is_normalized():
    problems = (sw.load_problem("LCDM", "DESI_DR2", parameters=p) for p in ({}, {"Obh2": 0.02202}))
    default, fixed = (sw.sample(problem, "importance", seed=1) for problem in problems)
    assert default.log_evidence == pytest.approx(fixed.log_evidence, abs=0.02)
    unnormalized = default.diagnostics["log_evidence_as_simplemc"]
    assert default.log_evidence - unnormalized == pytest.approx(
        -math.log(0.00046 * 2.5066 / 0.02), abs=1e-3
    )


def test_too_few_effective_samples_are_not_converged():
    result = sw.sample(build_gaussian_problem(), "nested", seed=1, nlivepoints=50, accuracy=50)
    assert (result.converged, "effective samples" in result.warnings[0]) == (False, True)


def test_expensive_noisy_likelihood_has_bounded_search():
    def compute_noisy_chi2(points):
        return (compute_whitened_residuals(points) ** 2).sum(axis=1) + 0.01 * np.sin(
            1e9 * points.sum(axis=1)
        )

    result = sw.sample(
        sw.Problem.from_chi2(compute_noisy_chi2, BOUNDS, cheap=False), "importance", seed=1
    )
    assert result.evaluations["best fit"] < 6000
    assert list(result.errors.values()) == pytest.approx(SIGMAS, rel=0.04)


@pytest.mark.parametrize("name", ["emcee", "mcmc", "importance"])
def test_posterior_at_eight_bounds_has_half_normal_means(name):
    """Each parameter is a half-normal, whose mean is √(2/π) σ."""
    problem = sw.Problem.from_residuals(lambda p: p / 0.1, [(0, 1)] * 8)
    result = sw.sample(problem, name, seed=1, **{"walkers": 64} if name == "emcee" else {})
    assert list(result.mean.values()) == pytest.approx([0.0798] * 8, abs=0.005)


@pytest.mark.parametrize("seed", range(4))
def test_importance_recovers_truncated_curved_degeneracy(seed):
    def compute_residuals(points):
        x, y, z = points.T
        return np.column_stack(((x - 1) / 0.5, (y - np.sin(4 * x)) / 0.004, (z - x * y) / 0.02))

    problem = sw.Problem.from_residuals(
        compute_residuals, {"x": (0, 1), "y": (-2, 2), "z": (-2, 2)}
    )
    result, marginal = sw.sample(problem, "importance", seed=seed), stats.truncnorm(-2, 0, 1, 0.5)
    assert result.converged
    assert (result.mean["x"], result.errors["x"]) == pytest.approx(
        (marginal.mean(), marginal.std()), abs=0.008
    )
    integral = (2 * np.pi) ** 1.5 * 0.5 * 0.004 * 0.02 * (stats.norm.cdf(0) - stats.norm.cdf(-2))
    assert result.log_evidence == pytest.approx(np.log(integral / 16), abs=0.03)
