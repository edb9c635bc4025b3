import importlib.util
import logging
import math
import os

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.optimizers import neighborhoods
from simplemc_swarm.optimizers.base import run_optimizer
from simplemc_swarm.optimizers.pso import PSO
from simplemc_swarm.optimizers.pyswarms_engine import isolate_global_state

from ..helpers import MEAN, EvaluationRecorder, build_gaussian_problem, compute_shifted_sphere

needs_pyswarms = pytest.mark.skipif(
    importlib.util.find_spec("pyswarms") is None, reason="needs the pyswarms extra"
)


def record_trajectory(function=compute_shifted_sphere, **options):
    """Return positions of shape (iterations, particles, 2) in the unit square."""
    recorder = EvaluationRecorder(function)
    sw.minimize(recorder, [(0, 1)] * 2, "pso", seed=1, polish=False, nparticles=20, **options)
    return recorder.points.reshape(-1, 20, 2)


class LegacyStream:
    """NumPy's global stream as pyswarms reads it, one (particles, d) block at a time."""

    def __init__(self, seed):
        self._state = np.random.RandomState(seed)

    def random(self, shape):
        *blocks, dimensions, runs, particles = shape
        return self._state.uniform(0, 1, (*blocks, particles, runs, dimensions)).swapaxes(-1, -3)


@needs_pyswarms
@pytest.mark.parametrize("local", [False, True])
def test_trajectory_matches_pyswarms_with_same_random_stream(local):
    # These bounds hold no unphysical point, which the two would treat differently.
    problem = sw.load_problem("oLCDM", "DESI", bounds="simplemc")
    options = {"c1": 0.5, "c2": 0.8, "w": 0.9} | ({"k": 5, "p": 2} if local else {})
    with isolate_global_state(7):
        from pyswarms.single import GlobalBestPSO, LocalBestPSO

        optimizer_class = LocalBestPSO if local else GlobalBestPSO
        low, high = problem.bounds.T
        reference_optimizer = optimizer_class(
            25, 4, options, bounds=(low, high), bh_strategy="nearest"
        )
        np.random.seed(7)  # noqa: NPY002
        reference_optimizer.swarm.position = np.random.uniform(low, high, (25, 4))  # noqa: NPY002
        reference_optimizer.swarm.velocity[:] = 0
        reference_optimizer.optimize(problem.chi2, 40, verbose=False)

    settings = PSO(
        nparticles=25,
        iterations=40,
        method="local" if local else "global",
        bound_handling="nearest",
        polish=False,
        **{f"opt_{key}": value for key, value in options.items()},
    )
    trail = run_optimizer(
        problem, settings, LegacyStream(7), native=True, keep_trail=True
    ).search.trail
    actual = np.array([generation.points[:, 0].T for generation in trail])
    assert actual == pytest.approx(np.array(reference_optimizer.pos_history), rel=1e-9, abs=1e-12)


@needs_pyswarms
@pytest.mark.parametrize(
    "options",
    [{}, {"method": "local", "opt_k": 5}, {"use_oh_strategy": True}, {"velocity_clamp": 0.3}],
)
def test_pyswarms_engine_fits_without_side_effects(temporary_working_directory, options):
    root = (logging.root.level, list(logging.root.handlers))
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (
        sw.fit(build_gaussian_problem(), "pso", engine="pyswarms", seed=1, **options) for _ in "12"
    )
    assert list(first.best_fit.values()) == pytest.approx(MEAN, abs=1e-5)
    assert first.evaluations["search"] == 4 * 30 * 50
    assert np.array_equal(first.trail.points, second.trail.points)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert (os.listdir(), (logging.root.level, logging.root.handlers)) == ([], root)


@pytest.mark.parametrize("topology", ["nearest", "ring", "von_neumann", "pyramid", "random"])
def test_topology_converges_with_distinct_trajectory(topology):
    options = {"method": "local", "topology": topology, "opt_k": 4, "iterations": 100}
    positions = record_trajectory(**options)
    assert compute_shifted_sphere(positions[-1]).min() < 1e-8
    assert not np.allclose(positions[3], record_trajectory()[3])


def test_full_neighborhood_equals_global_best():
    assert record_trajectory(method="local", opt_k=20) == pytest.approx(record_trajectory())


def test_fixed_neighborhoods_have_expected_members():
    assert neighborhoods.build_ring(6, 2)[0].tolist() == [5, 0, 1]
    assert sorted(neighborhoods.build_von_neumann(16)[5]) == [1, 4, 5, 6, 9]
    # A pyramid of 20 spheres: 4 corners touch 3 others, 12 edge spheres 6, and 4 face centers 9.
    neighbor_counts = [len(set(row)) - 1 for row in neighborhoods.build_pyramid(20)]
    assert sorted(neighbor_counts) == [3] * 4 + [6] * 12 + [9] * 4


@pytest.mark.parametrize("norm", [1, 2])
def test_nearest_neighbors_match_kd_tree(norm):
    from scipy.spatial import KDTree

    points = np.random.default_rng(1).random((3, 2, 400))
    for run, actual in enumerate(neighborhoods.find_nearest_neighbors(points, 4, norm)):
        expected = KDTree(points[:, run].T).query(points[:, run].T, 4, p=norm)[1]
        assert (np.sort(actual) == np.sort(expected)).all()


@pytest.mark.parametrize(
    ("inertia", "expected"),
    [
        ("static", lambda t: 0.9),
        ("linear", lambda t: 0.5 * (10 - t) / 10 + 0.4),
        ("exponential", lambda t: 0.4 + 0.5 * math.exp(-5 * t / 10)),
    ],
)
def test_unaccelerated_velocity_follows_inertia_schedule(inertia, expected):
    options = {"opt_c1": 0, "opt_c2": 0, "opt_w": 0.9, "initial_velocity": "random"}
    positions = record_trajectory(
        inertia=inertia, iterations=10, bound_handling="periodic", **options
    )
    steps = (np.diff(positions, axis=0) + 0.5) % 1 - 0.5
    assert (steps[1:] / steps[:-1])[:, 0, 0] == pytest.approx([expected(t) for t in range(1, 9)])


def test_velocity_clamping_limits_each_step():
    assert np.abs(np.diff(record_trajectory(velocity_clamp=0.05), axis=0)).max() == pytest.approx(
        0.05
    )


def test_bound_handling_modes_give_expected_positions():
    names = ("nearest", "reflect", "periodic", "random")
    positions_by_mode = {
        name: record_trajectory(lambda x: x[:, 0], bound_handling=name)[1, :, 0] for name in names
    }
    out_of_bounds = positions_by_mode["nearest"] == 0
    assert out_of_bounds.any()
    assert positions_by_mode["periodic"][out_of_bounds] == pytest.approx(
        1 - positions_by_mode["reflect"][out_of_bounds]
    )
    assert positions_by_mode["random"][~out_of_bounds] == pytest.approx(
        positions_by_mode["nearest"][~out_of_bounds]
    )
    assert not np.isclose(
        positions_by_mode["random"][out_of_bounds], positions_by_mode["reflect"][out_of_bounds]
    ).any()


def test_swarm_starts_in_start_region_and_can_leave_it():
    result = sw.fit(
        build_gaussian_problem(), "pso", seed=1, start={"a": (-3, -2.5)}, iterations=150
    )
    first = result.trail.points[result.trail.generation == 0]
    assert first[:, 0].max() <= -2.5
    assert result.search_chi2 < 1e-6


def test_early_stopping_follows_tolerance_and_ignores_constant_offset():
    options = {"early_stop": True, "ftol": 1e-4, "ftol_iter": 5, "iterations": 500}
    positions = record_trajectory(**options)
    best = np.minimum.accumulate([compute_shifted_sphere(points).min() for points in positions])
    assert (-np.diff(best)[-5:] < 1e-4).all()
    assert best[-7] - best[-6] >= 1e-4
    assert len(record_trajectory(lambda x: compute_shifted_sphere(x) + 1000, **options)) == len(
        positions
    )


@pytest.mark.parametrize(
    ("options", "equations"),
    [
        ({}, []),
        ({"opt_c1": 2.1, "opt_c2": 2.1, "opt_w": 1.2}, ["Eq. 26"]),
        ({"opt_c1": 2, "opt_c2": 2}, ["Eq. 28"]),
        ({"inertia": "linear"}, ["Eq. 28"]),
    ],
)
def test_unstable_coefficients_produce_warning(options, equations):
    warnings = " ".join(sw.fit(build_gaussian_problem(), "pso", seed=1, **options).warnings)
    assert [eq for eq in ("Eq. 26", "Eq. 28") if eq in warnings] == equations
