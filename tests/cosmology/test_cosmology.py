import itertools
import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.cosmology.adaptive_quadrature import REFINEMENT_LEVELS
from simplemc_swarm.cosmology.catalog import MODELS
from simplemc_swarm.cosmology.quadrature import Grid

from .. import reference_cosmology as reference
from ..helpers import compute_observables

Z = np.array([0.01, 0.3, 0.93, 1.6, 2.33])
DENSE_Z = np.linspace(0, Z[-1], 4001)
CPL_FAMILY = ["LCDM", "oLCDM", "wCDM", "waCDM", "owCDM", "owaCDM"]


def generate_corner_and_interior_points(name, interior_count):
    free = ParameterSpace(MODELS[name].get_all_parameters("phy")).free
    low, high = np.array([(p.low, p.high) for p in free]).T
    edges = [(p.value,) if p.name == "Obh2" else (p.low, p.high) for p in free]
    interior = np.random.default_rng(2).uniform(low, high, (interior_count, len(free)))
    rows = [*itertools.product(*edges), *interior]
    return [dict(zip([p.name for p in free], row, strict=True)) for row in rows]


@pytest.mark.parametrize(("panels", "order"), REFINEMENT_LEVELS[2:])
def test_every_quadrature_rule_integrates_cosine(panels, order):
    limits = np.array([[1e-3], [0.3], [0.6], [1.2]])
    grid = Grid(np.linspace(0, 1.2, panels + 1)[:, None], order, limits)
    integrals = grid.integrate_to_limits(np.cos(3 * grid.nodes), limits)
    assert integrals == pytest.approx(np.sin(3 * limits) / 3, rel=1e-10)


@pytest.mark.parametrize("name", CPL_FAMILY)
def test_distances_match_adaptive_quadrature_across_bounds(name):
    points = generate_corner_and_interior_points(name, 25)
    observables = compute_observables(name, points, Z)
    for point, distance, hubble in zip(
        points, observables["D_M"].T, observables["D_H"].T, strict=True
    ):
        e_squared = partial(reference.compute_e_squared, **point)
        if e_squared(DENSE_Z).min() <= 0:
            assert np.isnan(distance).all()
            continue
        expected = [
            reference.compute_transverse_distance(z, e_squared, point.get("Ok", 0)) for z in Z
        ]
        assert distance == pytest.approx(expected, rel=1e-7)
        assert hubble == pytest.approx(e_squared(Z) ** -0.5, rel=1e-9)


def build_loitering_point(min_e_squared):
    """Return a closed phantom universe whose minimum E² is `min_e_squared`."""
    point = {"Om": 0.1, "Obh2": 0.022, "h": 0.7, "w": -3.0}

    def compute_minimum_offset(curvature):
        return reference.compute_e_squared(DENSE_Z, Ok=curvature, **point).min() - min_e_squared

    return point | {"Ok": brentq(compute_minimum_offset, -0.3, 0, xtol=1e-14)}


@pytest.mark.parametrize("min_e_squared", [1e-1, 1e-2, 1e-3, 1e-4])
def test_distances_are_accurate_when_e_squared_is_near_zero(min_e_squared):
    point = build_loitering_point(min_e_squared)
    e_squared = partial(reference.compute_e_squared, **point)
    expected = [reference.compute_transverse_distance(z, e_squared, point["Ok"]) for z in Z]
    assert compute_observables("owCDM", [point], Z)["D_M"][:, 0] == pytest.approx(
        expected, rel=1e-7
    )


@pytest.mark.parametrize("min_e_squared", [-0.03, -1e-3, -1e-5])
def test_negative_e_squared_between_nodes_gives_inf_without_warning(min_e_squared):
    problem, point = sw.load_problem("owCDM", "DESI"), build_loitering_point(min_e_squared)
    assert problem.chi2([point[name] for name in problem.names]) == np.inf


def test_negative_dark_matter_density_gives_inf():
    problem = sw.load_problem("LCDM", "DESI")
    assert problem.chi2([0.1, 0.025, 0.4]) == np.inf
    assert np.isfinite(problem.chi2([0.17, 0.025, 0.4]))


@pytest.mark.parametrize("name", CPL_FAMILY)
@pytest.mark.parametrize("prefact", ["phy", "pre"])
def test_every_model_starts_at_lcdm(name, prefact):
    model, lcdm = (sw.load_problem(n, "DESI", prefact=prefact) for n in (name, "LCDM"))
    assert model.chi2(model.start) == pytest.approx(lcdm.chi2(lcdm.start), rel=1e-9)


def test_chi2_of_point_is_independent_of_batch():
    problem = sw.load_problem("owaCDM", "DESI_DR2")
    points = np.random.default_rng(3).uniform(*problem.bounds.T, (1500, 6))
    batch_chi2 = problem.chi2(points)
    assert 0 < np.isinf(batch_chi2).sum() < 500
    assert batch_chi2[::7] == pytest.approx([problem.chi2(p) for p in points[::7]], rel=1e-10)
    assert problem.chi2(points[:0]).shape == (0,)


def test_working_memory_is_bounded_for_large_batch():
    problem = sw.load_problem("owaCDM", "DESI_DR2")
    points = np.random.default_rng(4).uniform(*problem.bounds.T, (200_000, 6))
    tracemalloc.start()
    result = problem.chi2(points)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes - result.nbytes < 20e6


def test_free_neutrino_parameters_agree_with_fixed_ones():
    free = sw.load_problem("LCDM", "DESI", parameters={"mnu": (0, 1), "Nnu": (3, 3.1)})
    fixed = sw.load_problem("LCDM", "DESI", parameters={"mnu": 0.4, "Nnu": 3.09})
    assert free.chi2([*fixed.start, 0.4, 3.09]) == pytest.approx(fixed.chi2(fixed.start), rel=1e-12)


def test_age_matches_adaptive_quadrature():
    point = {"Om": 0.32, "Obh2": 0.0224, "h": 0.67, "w": -0.8, "wa": -0.7, "Ok": 0.05}
    integral = quad(lambda x: reference.compute_e_squared(np.expm1(x), **point) ** -0.5, 0, 14)[0]
    hubble_time = 3.085677581e19 / 67 / (365.25 * 86400e9)
    age = sw.load_problem("owaCDM", "DESI").derived(list(point.values()))["Age"]
    assert age == pytest.approx(hubble_time * integral, rel=1e-7)
