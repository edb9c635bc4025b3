"""IMODE, PEOA and GA: their parts against the algorithms' definitions, and their results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

import simplemc_swarm as sw
from simplemc_swarm.optimizers import ga, imode, peoa
from simplemc_swarm.optimizers.adaptive_de import AdaptivePopulation, SuccessHistory, round_half_up
from simplemc_swarm.optimizers.search import Search, draw_latin_hypercube

from ..helpers import EvaluationRecorder, build_gaussian_problem, compute_shifted_sphere

pytestmark = pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")


def build_population(runs=50, size=12, seed=1):
    rng, search = np.random.default_rng(seed), Search(build_gaussian_problem(), runs, 1000)
    members = AdaptivePopulation(search, rng, rng.random((3, runs, size)), 4, round_half_up)
    members.values = rng.random((runs, size)) + 1
    return members


def record_batch_sizes(name, size, budget, **options):
    sizes = []

    def evaluate_objective(points):
        sizes.append(len(points))
        return compute_shifted_sphere(points)

    sw.minimize(
        evaluate_objective,
        [(0, 1)] * size,
        name,
        seed=1,
        max_evaluations=budget,
        polish=False,
        **options,
    )
    return sizes


def compute_rastrigin(points):
    shifted = points - 1.3
    return (10 + shifted**2 - 10 * np.cos(2 * np.pi * shifted)).sum(axis=1)


def test_latin_hypercube_fills_every_stratum_per_run():
    sizes = np.array([10, 7])
    design = draw_latin_hypercube(np.random.default_rng(1), (3, 2, 10), sizes)
    for run, size in enumerate(sizes):
        assert (np.sort((design[:, run, :size] * size).astype(int)) == np.arange(size)).all()


def test_population_shrinks_by_evaluation_count_and_keeps_best():
    members = build_population(runs=3)
    initial_values = np.sort(members.values)
    members.search.evaluation_counts[:] = 0, 500, 1000
    members.prepare_generation()
    assert members.sizes.tolist() == [12, 8, 4]
    assert (members.values == np.where(members.is_active, initial_values, np.inf)).all()


def test_partners_are_distinct_uniform_and_active():
    members = build_population(runs=4000, size=6)
    members.search.evaluation_counts[::2] = 1000
    members.prepare_generation()
    members.select_survivors(members.points / 2, members.values - (members.index < 2))
    members.prepare_generation()
    a, b, c = members.draw_partners([members.index])
    chosen = np.sort([np.broadcast_to(members.index, a.shape), a, b, c], axis=0)
    assert (np.diff(chosen, axis=0)[:, members.is_active] > 0).all()
    assert set(b[::2, 0]) == {1, 2, 3, 6, 7}, "four members, and two in the archive"
    assert stats.chisquare(np.bincount(c[1::2, 0])[1:]).pvalue > 0.001


def test_scale_factor_is_positive_cauchy_capped_at_one():
    members = build_population(runs=2000)
    members.prepare_generation()
    draws = stats.cauchy(0.2, 0.1).rvs(30_000, random_state=1)
    assert stats.ks_2samp(members.scale.ravel(), np.minimum(draws[draws > 0], 1)).pvalue > 0.001


def test_archive_holds_unique_replaced_parents_within_capacity():
    members, replaced = build_population(runs=1, size=10), set()
    members.points[..., 1] = members.points[..., 0]
    for generation in range(6):
        members.prepare_generation()
        archive = list(map(tuple, members.pool[:, 0, 10:].T))
        assert len(set(archive)) == len(archive) == min(len(replaced), 26)
        assert set(archive) <= replaced
        replaced |= set(map(tuple, members.points[:, 0].T))
        members.select_survivors(
            members.rng.random((3, 1, 10)), members.values - 0.1 / (1 + generation)
        )


def test_success_history_records_lehmer_means_resets_and_freezes():
    memory = SuccessHistory(Search(build_gaussian_problem(), 3, 1))
    parameter_values, gains = (
        np.array([[0.2, 0.8], [0.2, 0.8], [0, 0.5]]),
        np.array([[3.0, 1], [0, 0], [1, 0]]),
    )
    memory.record_successes(parameter_values, gains, np.array([True, False, True]))
    lehmer = (3 * 0.04 + 0.64) / (3 * 0.2 + 0.8)
    assert memory.slots[:, 0] == pytest.approx([lehmer, 0.5, np.nan], nan_ok=True)
    memory.record_successes(np.full((3, 2), 0.9), np.ones((3, 2)), np.ones(3, dtype=bool))
    assert memory.slots[:2, :2] == pytest.approx(np.array([[lehmer, 0.9], [0.9, 0.2]]))


def test_operator_fractions_follow_gains_and_reset_on_failure():
    members = build_population(runs=2, size=6)
    members.prepare_generation()
    members.assign_operators(np.tile([0.1, 0.1, 0.5, 0.5, 0.9, 0.9], (2, 1)))
    gains = np.array([[0.6, 0.6, 0.38, 0.38, 0.04, 0], [0.5, 0.5, 0.5, 0.5, 0, 0]])
    members.select_survivors(members.points, members.values * (1 - gains))
    assert pytest.approx(np.array([[0.6, 0.38, 0.1], [1 / 3] * 3])) == members.operator_fractions.T


def test_quality_diversity_fractions_match_manual_calculation():
    members = build_population(runs=1, size=6)
    members.prepare_generation()
    members.assign_operators(np.array([[0.1, 0.1, 0.5, 0.5, 0.9, 0.9]]))
    members.values = np.array([[1.0, 9, 3, 9, 6, 9]])
    members.points = np.zeros((3, 1, 6))
    members.points[0, 0, 1::2] = 0.2, 0.3, 0.5
    expected = (1 - np.array([0.1, 0.3, 0.6]) + [0.2, 0.3, 0.5]) / 3
    assert imode.compute_quality_diversity_fractions(members)[:, 0] == pytest.approx(expected)


def test_bound_repair_uses_one_rule_per_run():
    members = build_population(runs=300)
    members.prepare_generation()
    repaired = members.repair_bounds(np.full(members.points.shape, 1.5))
    on_bound = (repaired == 1).all(axis=(0, 2))
    midway = (repaired == (members.points + 1) / 2).all(axis=(0, 2))
    assert min(on_bound.sum(), midway.sum(), (~on_bound & ~midway).sum()) > 70
    assert stats.kstest(repaired[:, ~on_bound & ~midway].ravel(), "uniform").pvalue > 0.001


def test_imode_crossover_is_binomial_or_contiguous_without_wraparound():
    problem = sw.Problem.from_chi2(compute_shifted_sphere, dict.fromkeys("abcdefgh", (0, 1)))
    rule = imode._IMODEUpdateRule(
        imode.IMODE(), Search(problem, 1000, 1000), np.random.default_rng(1), 30
    )
    rule.tell(rule.ask()[0], np.ones((1000, 30)))
    rule._rate_memory.slots[:] = 0.6
    crossover_mask = rule.ask()[0] != rule._population.points
    segment_counts = (np.diff(crossover_mask.astype(int), axis=0, prepend=0) == 1).sum(axis=0)
    assert segment_counts.min() == 1
    assert (segment_counts > 1).any(axis=1).mean() == pytest.approx(0.4, abs=0.05)


def test_imode_starts_with_6_d_squared_and_ends_with_4():
    sizes = record_batch_sizes("imode", 3, 500, local_search_probability=0)
    assert sizes[:3] == [54, 49, 44]
    assert max(sizes[-3:]) <= 5


def test_imode_local_search_starts_late_and_respects_limit():
    sizes = record_batch_sizes("imode", 2, 400, local_search_probability=1)
    first_local = sizes.index(3)
    assert 340 < sum(sizes[:first_local]) < 360
    assert sum(size for size in sizes[first_local:][:4] if size < 4) <= 8


def test_collapsed_imode_population_finds_missed_narrow_basin():
    def compute_narrow_basin(x):
        return np.minimum((x**2).sum(axis=1), 1e3 * ((x - 0.93) ** 2).sum(axis=1) - 1e-3)

    options = {"seed": 1, "runs": 20, "max_evaluations": 20_000, "population": 20, "polish": False}
    assert (sw.minimize(compute_narrow_basin, [(-1, 1)], "imode", **options).fun < -9e-4).all()


def test_peoa_batch_sizes_follow_small_budget_rule():
    assert record_batch_sizes("peoa", 3, 500)[:2] == [180, 4]
    assert record_batch_sizes("peoa", 5, 500)[:2] == [180, 6]
    assert record_batch_sizes("peoa", 3, 500, local_evaluations=0)[:2] == [180, 117]


def test_peoa_local_search_stays_within_radius():
    recorder = EvaluationRecorder(lambda x: x.sum(axis=1))
    options = {"population": 5, "max_evaluations": 45, "coordinates": "native", "polish": False}
    sw.minimize(recorder, [(-100, 100)] * 2, "peoa", seed=1, **options)
    best_point = recorder.points[recorder.values[:5].argmin()]
    assert recorder.points[8] == pytest.approx(np.maximum(best_point - 8, -100), abs=1e-9)


@given(st.integers(0, 10**6))
def test_find_nearest_distinct_ignores_coincident_points(seed):
    rng = np.random.default_rng(seed)
    points, sizes = rng.integers(0, 4, (2, 3, 20)) / 3.7, np.array([20, 13, 5])
    query_mask = (rng.random((3, 20)) < 0.6) & (np.arange(20) < sizes[:, None])
    nearest_indices = peoa.find_nearest_distinct(points, sizes, query_mask)
    for run, member in zip(*query_mask.nonzero(), strict=True):
        distances = cdist(points[:, run, [member]].T, points[:, run, : sizes[run]].T)[0]
        assert distances[nearest_indices[run, member]] == pytest.approx(
            distances[distances > 0].min()
        )


def test_peoa_solves_ackley_to_published_precision():
    def compute_ackley(x):
        exponential_term = -20 * np.exp(-0.2 * np.sqrt((x**2).mean(axis=1)))
        return exponential_term - np.exp(np.cos(2 * np.pi * x).mean(axis=1)) + 20 + np.e

    options = {"max_evaluations": 50_000, "coordinates": "native", "polish": False, "target": 1e-8}
    assert sw.minimize(
        compute_ackley, [(-32.768, 32.768)] * 5, "peoa", seed=1, runs=3, **options
    ).success.all()


def test_ga_keeps_3_elites_crosses_38_and_mutates_9():
    recorder = EvaluationRecorder(compute_shifted_sphere)
    sw.minimize(recorder, [(0, 1)] * 3, "ga", seed=1, generations=4, polish=False)
    assert len(recorder.points) == 50 + 4 * 47
    parents, children = recorder.points[:50], recorder.points[50:97]
    inherited = (children[:, None] == parents).any(axis=1)
    assert inherited[:38].all()
    assert not inherited[38:].any()


def test_ga_selects_parents_by_inverse_square_root_rank():
    settings = ga.GA(population=10, crossover_fraction=1)
    rule = ga._GAUpdateRule(
        settings, Search(build_gaussian_problem(), 3000, 100), np.random.default_rng(1)
    )
    rule.tell(np.tile(np.arange(10.0), (3, 3000, 1)), np.tile(np.arange(10.0), (3000, 1)))
    weights = np.arange(1, 11) ** -0.5
    fractions = np.bincount(rule.ask()[0].astype(int).ravel()) / (3 * 3000 * 9)
    assert fractions == pytest.approx(weights / weights.sum(), abs=0.005)


def test_ga_deap_accepts_simplemc_keys():
    options = {"population": 30, "max_generation": 10, "hof_size": 2, "crossover": 0.5}
    result = sw.fit(
        build_gaussian_problem(),
        "ga_deap",
        seed=1,
        repeats=1,
        mutation=0.2,
        crowding_factor=2,
        **options,
    )
    assert np.bincount(result.trail.generation).tolist() == [30] + [28] * 10
    assert result.chi2 < 1e-6


@pytest.mark.parametrize(
    ("name", "options", "final_value"),
    [
        ("imode", {}, 1e-8),
        ("imode", {"shares": "quality_diversity"}, 1e-8),
        ("peoa", {}, 1.0),
        ("ga", {}, 0.1),
    ],
)
def test_unpolished_methods_minimize_shifted_rastrigin(name, options, final_value):
    options = {"seed": 1, "runs": 11, "max_evaluations": 10_000, "polish": False, **options}
    assert (
        np.median(sw.minimize(compute_rastrigin, [(-5.12, 5.12)] * 3, name, **options).fun)
        < final_value
    )


def test_adaptive_mutation_stays_within_bounds_near_corner():
    recorder = EvaluationRecorder(lambda x: x.sum(axis=1))
    sw.minimize(recorder, [(1, 2)] * 4, "ga", seed=1, mutation="adaptive", polish=False)
    assert 1 <= recorder.points.min() < 1.01
    assert recorder.points.max() <= 2


def test_adaptive_mutation_refines_further_than_gaussian():
    options = {"seed": 1, "runs": 11, "max_evaluations": 5000, "polish": False}
    final_value = {
        kind: np.median(
            sw.minimize(compute_shifted_sphere, [(-5, 5)] * 3, "ga", mutation=kind, **options).fun
        )
        for kind in ("gaussian", "adaptive")
    }
    assert final_value["adaptive"] < 1e-6 < final_value["gaussian"]
