"""`Problem.predict`, against closed forms and quadrature."""

import numpy as np
import pytest

import simplemc_swarm as sw

from .. import reference_cosmology as reference

Z = np.array([0.1, 0.7, 2.3])
POINT = {"Om": 0.32, "Obh2": 0.0223, "h": 0.67, "w": -0.7, "wa": -1.0}


def test_each_quantity_has_its_closed_form():
    def compute_e_squared(z):
        return reference.compute_e_squared(z, **POINT)

    e2 = np.array([*map(compute_e_squared, Z)])
    distance = (
        2997.92458
        / 0.67
        * np.array([reference.compute_transverse_distance(z, compute_e_squared) for z in Z])
    )
    slope = np.array([compute_e_squared(z + 1e-5) - compute_e_squared(z - 1e-5) for z in Z]) / 2e-5
    expected = {
        "H": 67 * e2**0.5,
        "DA": distance / (1 + Z),
        "DV": np.cbrt(Z * distance**2 * 2997.92458 / 0.67 / e2**0.5),
        "mu": 5 * np.log10(distance * (1 + Z)) + 25,
        "w": -0.7 - Z / (1 + Z),
        "density": (1 + Z) ** -2.1 * np.exp(3 * Z / (1 + Z)),
        "q": (1 + Z) * slope / (2 * e2) - 1,
        "Om": (e2 - 1) / ((1 + Z) ** 3 - 1),
    }
    problem = sw.load_problem("waCDM", "DESI_DR2")
    for name, values in expected.items():
        assert problem.predict(name, Z, [*POINT.values()]) == pytest.approx(values, rel=1e-5), name


def test_changed_friedmann_equation_has_effective_w():
    problem = sw.load_problem("Cardassian", "DESI_DR2", parameters={"q": 1})
    assert problem.predict("w", Z, [0.3, 0.022, 0.68, 0.2]) == pytest.approx(-0.8, abs=1e-3)


def test_shapes_follow_points_and_redshifts():
    problem = sw.load_problem("LCDM", "DESI_DR2")
    points = np.tile(problem.start, (700, 1))
    shapes = [
        problem.predict("w", z, selection).shape
        for z in (Z, 1)
        for selection in (points, points[0])
    ]
    assert shapes == [(700, 3), (3,), (700,), ()]


@pytest.mark.parametrize(
    ("quantity", "z", "message"),
    [
        ("DMM", 1, "did you mean 'DM'"),
        ("H", 1, "does not fit h"),
        ("fs8", 1, "give σ8"),
        ("phi", 1, "no scalar field"),
        ("E", [1, -0.5], "from 0 to 2000"),
        ("w", np.nan, "from 0 to 20"),
        ("E", [[1]], "shape"),
    ],
)
def test_invalid_prediction_request_is_rejected(quantity, z, message):
    problem = sw.load_problem("LCDM", "DESI_DR2", prefact="pre")
    with pytest.raises(sw.InputError, match=message):
        problem.predict(quantity, z, problem.start)


def test_binned_w_is_constant_up_to_bin_edge():
    problem = sw.load_problem("Binned2", "DESI_DR2", prefact="pre", bin_edges=[0, 1, 2])
    point = [{"w0": -0.6, "w1": -1.7}.get(p.name, p.value) for p in problem.parameters]
    actual = problem.predict("w", 1 + np.array([-7e-4, -3e-4, -1e-6, 1e-6, 3e-4]), point)
    np.testing.assert_allclose(actual, [-0.6, -0.6, -0.6, -1.7, -1.7], atol=1e-5)


@pytest.mark.parametrize("model", ["Binned6", "Binned20", "BinnedDensity12"])
def test_binned_distances_match_gauss_legendre_quadrature(model):
    problem, z = sw.load_problem(model, "DESI_DR2", prefact="pre"), [0.3, 1.0, 2.33]
    points = np.random.default_rng(1).uniform(*problem.bounds.T, (400, len(problem.names)))
    edges = np.union1d(np.linspace(0, z[-1], 60), [*z, *problem.spec.steps])
    nodes, weights = np.polynomial.legendre.leggauss(20)
    node_redshifts = edges[:-1, None] + np.diff(edges)[:, None] * (1 + nodes) / 2
    lengths = problem.predict("DH_over_rd", node_redshifts.ravel(), points).reshape(
        -1, *node_redshifts.shape
    )
    expected = (lengths @ weights * np.diff(edges) / 2).cumsum(axis=1)[:, edges.searchsorted(z) - 1]
    errors = np.abs(problem.predict("DM_over_rd", z, points) / expected - 1)
    assert np.isfinite(errors).mean() > 0.1
    assert np.nanmax(errors) < 1e-7
