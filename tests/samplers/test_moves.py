import emcee
import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.samplers.jumps import JumpKernel
from simplemc_swarm.samplers.mixture import Mixture
from simplemc_swarm.samplers.moves import DifferenceMove, JumpMove


def test_vectorized_move_matches_emcee_loop():
    class SequentialMove(DifferenceMove):
        propose = emcee.moves.RedBlueMove.propose

    def compute_log_density(points):
        return np.where(points[:, 0] > -1, -np.sum(points**2, axis=1) / 2, -np.inf)

    def run_sampler(move):
        sampler = emcee.EnsembleSampler(13, 3, compute_log_density, moves=move, vectorize=True)
        start = np.random.default_rng(1).random((13, 3))
        sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(2).get_state()), 50)
        return sampler

    actual, expected = run_sampler(DifferenceMove(0.9)), run_sampler(SequentialMove(0.9))
    assert 0.1 < actual.acceptance_fraction.mean() < 0.7
    np.testing.assert_array_equal(actual.get_chain(), expected.get_chain())
    np.testing.assert_array_equal(actual.acceptance_fraction, expected.acceptance_fraction)


def test_jumps_with_mismatched_proposal_sample_posterior():
    proposal = Mixture(
        np.array([0.3, 0.7]), np.array([[-1.0], [2.0]]), np.array([[[1.0]], [[3.0]]])
    )
    move = JumpMove(JumpKernel(proposal), np.random.default_rng(1))
    sampler = emcee.EnsembleSampler(
        200, 1, lambda x: -(x[:, 0] ** 2) / 2, moves=move, vectorize=True
    )
    start = np.random.default_rng(2).normal(size=(200, 1))
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(3).get_state()), 300)
    # Each walker must sample the posterior, and not only the ensemble.
    for walkers in np.split(sampler.get_chain(), 4, axis=1):
        assert (walkers.mean(), walkers.std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize("sampler", ["emcee", "importance"])
def test_funnel_tail_has_expected_weight(sampler):
    """Where the amplitude a is near zero, the slope b is free all the way to its bounds."""

    def compute_residuals(points):
        a, b = points.T
        return np.column_stack((a * b / 0.04, (a - 1) / 0.7))

    problem = sw.Problem.from_residuals(compute_residuals, {"a": (0, 3), "b": (-3, 3)})
    a, b = np.meshgrid(np.linspace(0.015, 1.73, 1500) ** 2, np.linspace(-3, 3, 1501))
    weights = np.sqrt(a) * np.exp(
        -problem.chi2(np.column_stack((a.ravel(), b.ravel()))) / 2
    ).reshape(a.shape)
    result = sw.sample(problem, sampler, seed=2)
    assert result.converged
    assert result.errors["b"] == pytest.approx(np.average(b**2, weights=weights) ** 0.5, rel=0.1)
