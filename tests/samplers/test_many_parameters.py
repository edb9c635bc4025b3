"""Curved and bounded posteriors of many parameters, and the memory of long chains."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import simplemc_swarm as sw
from benchmarks import curved_cases
from simplemc_swarm.samplers.bridge import estimate_log_evidence
from simplemc_swarm.samplers.chain_buffer import ChainBuffer
from simplemc_swarm.samplers.transport import Transport, TransportStructure

from ..helpers import EvaluationRecorder


def assert_matches_case(result, case, tolerance):
    assert result.converged
    assert result.log_evidence == pytest.approx(
        case.log_evidence, abs=4 * result.log_evidence_error
    )
    assert list(result.errors.values()) == pytest.approx(case.widths, rel=tolerance)


@pytest.mark.parametrize("build_case", curved_cases.CASES)
def test_smc_recovers_evidence_and_widths(build_case):
    case = build_case(size=10)
    assert_matches_case(sw.sample(case.problem, "smc", particles=400, seed=1), case, 0.1)


def test_importance_falls_back_to_smc_for_curved_posterior():
    case = curved_cases.build_bananas(size=12)
    result = sw.sample(case.problem, "importance", seed=1)
    assert result.diagnostics["sampled_by"] == "smc"
    assert_matches_case(result, case, 0.07)


def test_nested_evaluates_in_batches():
    case, batch_sizes = curved_cases.build_cut_shell(size=10, thickness=0.3), []

    def compute_chi2(points):
        batch_sizes.append(len(points))
        return case.problem.chi2(points)

    problem = sw.Problem.from_chi2(compute_chi2, case.problem.bounds.tolist())
    assert_matches_case(sw.sample(problem, "nested", nlivepoints=200, seed=1), case, 0.15)
    assert np.mean(batch_sizes) > 30


def test_smc_samples_narrow_mode_found_by_search():
    """The narrow mode has half the mass in 10⁻¹² of the prior; a weak gradient leads to it."""

    def compute_chi2(points):
        wide, narrow = np.square(points + 2).sum(axis=1), np.square((points - 3) / 3e-3).sum(axis=1)
        slope = 60 + np.square(points - 3).sum(axis=1)
        return -2 * logsumexp([-wide / 2, -narrow / 2 - 4 * np.log(3e-3), -slope / 2], axis=0)

    result = sw.sample(sw.Problem.from_chi2(compute_chi2, [(-8, 8)] * 4), "smc", seed=1)
    assert np.mean(result.samples[:, 0] > 2.9) == pytest.approx(0.5, abs=0.03)
    assert result.log_evidence == pytest.approx(np.log(2 * (2 * np.pi) ** 2 / 16**4), abs=0.05)


def test_smc_rejects_insufficient_max_evaluations():
    recorder = EvaluationRecorder(lambda points: points / 1e-3)
    problem = sw.Problem.from_residuals(recorder, [(-1, 1)] * 3)
    with pytest.raises(sw.FitError, match="raise max_evaluations"):
        sw.sample(problem, "smc", particles=100, max_evaluations=1500, seed=1)


@pytest.mark.parametrize(
    "structure", [TransportStructure(), TransportStructure(3), TransportStructure(is_funnel=True)]
)
def test_transport_samples_its_normalized_density(structure):
    rng = np.random.default_rng(1)
    first, second = rng.standard_normal((2, 4000))
    points = np.array([first / 2, first**2 / 4 + second * np.exp(first / 3) / 5])
    transport = Transport.from_points(points, 4000, structure)
    grid = np.reshape(np.meshgrid(*[np.linspace(-6, 8, 701)] * 2), (2, -1))
    masses = np.exp(transport.locate_points(grid, rng).log_density) * 0.02**2
    assert masses.sum() == pytest.approx(1, abs=3e-3)
    draws = transport.propose_points(transport.locate_points(points, rng), np.ones(4000), rng)
    moved = transport.propose_points(transport.locate_points(draws, rng), np.full(4000, 0.5), rng)
    for each in (draws, moved):
        assert (each < 0.31).mean(axis=1) == pytest.approx((grid < 0.31) @ masses, abs=0.025)


def test_bridge_error_matches_scatter():
    rng, wide = np.random.default_rng(1), stats.norm(1, 2)

    def estimate_evidence():
        chains, draws = rng.standard_normal((5, 100)), wide.rvs(500, random_state=rng)
        return estimate_log_evidence(
            *(3 + stats.norm.logpdf(x) - wide.logpdf(x) for x in (chains, draws)), 500
        )

    values, errors = np.transpose([estimate_evidence() for _ in range(200)])
    assert values.mean() == pytest.approx(3, abs=3 * errors.mean() / 200**0.5)
    assert values.std() == pytest.approx(errors.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("autocorrelation", "max_row_count", "min_row_count"), [(0.998, 512, 1), (0, 6001, 6000)]
)
def test_chain_buffer_thins_only_correlated_chains(autocorrelation, max_row_count, min_row_count):
    rng, buffer, state = np.random.default_rng(1), ChainBuffer(), np.zeros((8, 1))
    for step in range(1, 6001):
        state = autocorrelation * state + rng.standard_normal((8, 1))
        buffer.add_step(state, np.full(8, step))
    _, steps = buffer.to_arrays()
    assert min_row_count <= len(steps) < max_row_count
    assert (steps[:, 0] == buffer.stride * np.arange(1, len(steps) + 1)).all()
