"""Reconstructions of dark energy, and vectors of parameters.

Their distances and growth are tested with every other model's, in test_models.py.
"""

import pickle
from functools import cache, partial

import cloudpickle
import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.cosmology.catalog import find_model
from simplemc_swarm.cosmology.expansion import prepare_e_squared

from . import reference_reconstructions as reference
from .test_models import BASE_POINT, build_e_squared_from_density

ALL_DATASETS = "DESI_DR2+HD+fs8+CMB"
Z = np.array([0, 0.01, 0.3, 0.7, 1.4, 2.33, 3.4, 3.6, 50, 1100, 3e6])


def build_model_parameter_space(model):
    """Return a parameter space in which only `model.parameters` are free."""
    model_names = [p.name for p in model.parameters]
    all_parameters = model.get_all_parameters("phy")
    return ParameterSpace(
        p if p.name in model_names else p.with_fixed_value(BASE_POINT.get(p.name))
        for p in all_parameters
    )


@pytest.mark.parametrize("name", [*reference.POINTS, "Chebyshev12", "BinnedDensity7"])
def test_expansion_rate_matches_reference_across_default_bounds(name):
    model, rng = find_model(name), np.random.default_rng(1)
    space = build_model_parameter_space(model)
    low, high = np.transpose([(p.low, p.high) for p in space.free])
    shape = (8, len(low))
    points = np.vstack(
        (low, high, np.where(rng.random(shape) < 0.5, low, high), rng.uniform(low, high, shape))
    )
    x, table = np.log1p(Z)[:, None], space.build_table(points.T)
    with np.errstate(over="ignore"):
        actual = prepare_e_squared(model, space, x)(table)
        for point, e_squared in zip(points, actual.T, strict=True):
            values = {p.name: value for p, value in zip(space.free, point, strict=True)}
            expected = build_e_squared_from_density(reference.build_density(name, values))
            assert e_squared == pytest.approx([expected(z) for z in Z], rel=2e-6, abs=1e-6)
        per_point_result = prepare_e_squared(model, space, x.repeat(len(points), axis=1))(table)
    assert per_point_result == pytest.approx(actual, rel=1e-10)


@pytest.mark.parametrize("name", reference.POINTS)
def test_reconstruction_starts_at_lcdm(name):
    problem, lcdm = (sw.load_problem(each, ALL_DATASETS) for each in (name, "LCDM"))
    parts, expected = problem.chi2_parts(problem.start), lcdm.chi2_parts(lcdm.start)
    assert {term: parts[term] for term in expected} == pytest.approx(expected, rel=1e-5)
    assert problem.chi2(problem.start) == pytest.approx(lcdm.chi2(lcdm.start), rel=1e-5)


@pytest.mark.parametrize(("log_length", "tolerance"), [(-1.6, 0.03), (-1.1, 1e-3), (0.5, 1e-6)])
@pytest.mark.parametrize("name", ["GP", "GPDensity"])
def test_prior_covariance_matches_kernel(name, log_length, tolerance):
    """The process is linear in its unit-normal weights, so each in turn gives one mode."""
    model, x = find_model(name), np.linspace(0.001, 1.5, 40)[:, None]
    space = build_model_parameter_space(model)
    assert [p.prior for p in space.free[2:]] == [(0, 1)] * 8
    table = space.build_table(np.vstack(([[np.log(0.6)] * 8, [log_length] * 8], np.eye(8))))

    def compute_density(x):
        return model.dark_energy(x, space)(table)

    def compute_kernel(x, y):
        return np.exp(-((x - y) ** 2) / (2 * np.exp(2 * log_length)))

    if name == "GP":
        modes, expected = (
            np.log(compute_density(x + 1e-5) / compute_density(x - 1e-5)) / 6e-5,
            compute_kernel(x, x.T),
        )
    else:
        modes, expected = (
            compute_density(x) - 1,
            compute_kernel(x, x.T) - compute_kernel(x, 0) * compute_kernel(0, x.T),
        )
    assert modes @ modes.T / 0.6**2 == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("choice", [-2, (-3, 0)])
def test_correlation_length_below_minimum_is_rejected(choice):
    with pytest.raises(sw.InputError, match=r"lnL: it cannot be below -1\.6"):
        sw.load_problem("GP", "DESI_DR2", parameters={"lnL": choice})


def test_lcdm_mocks_do_not_shift_model_priors():
    """The process contains ΛCDM with no prior penalty, so its χ² is never higher."""
    null, process = (sw.load_problem(name, "DESI_DR2+CMB") for name in ("LCDM", "GP"))
    assert sw.significance(null, process, n=40, seed=1).mock_delta_chi2.min() > -1e-3


def test_binned_density_accepts_bin_edges():
    binned = sw.load_problem("BinnedDensity", ALL_DATASETS, bin_edges=[0, 1.6, 2])
    switch = sw.load_problem("LsCDM", ALL_DATASETS)
    assert binned.spec.bin_edges == [0, 1.6, 2]
    shared = [0.31, 0.0223, 0.68]
    assert binned.chi2([*shared, -1, 0.8]) == pytest.approx(switch.chi2([*shared, 1.6, 0.8]))


@pytest.mark.parametrize(
    ("name", "edges", "message"),
    [
        ("BinnedDensity1", None, "from 2 to 100"),
        ("BinnedDensity3", [0, 1], "BinnedDensity3 needs 4 rising"),
        ("ChebyshevDensity0", None, "from 1 to 100"),
        ("Chebyshev", None, "from 0 to 100"),
        ("Chebyshev3", [0, 1], "no bins"),
    ],
)
def test_invalid_counts_and_bin_edges_are_rejected(name, edges, message):
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(name, "DESI_DR2", bin_edges=edges)


@pytest.mark.usefixtures("cmb_directory")
@pytest.mark.parametrize("name", reference.POINTS)
def test_spectra_match_camb(name):
    pytest.importorskip("camb")
    datasets, model_values = "DESI_DR2+PlanckSpectra+ACTLensing", reference.POINTS[name]
    result = sw.fit(
        sw.load_problem(name, datasets, parameters=model_values, check_with_camb=0), seed=1
    )
    assert not result.is_extrapolated
    assert abs(result.exact_check.at_best_fit) < 0.5


@cache
def compute_min_chi2(name, supernovae):
    problem = sw.load_problem(name, f"DESI_DR2+PlanckSpectra+ACTLensing+{supernovae}")
    return sw.fit(problem, seed=1, compute_errors=False).chi2


@pytest.mark.usefixtures("cmb_directory")
@pytest.mark.parametrize(
    ("name", "supernovae", "published"),
    [
        ("LOG", "Union3", -17.6),
        ("EXP", "Union3", -17.5),
        ("Thawing", "Union3", -2.5),
        ("Thawing", "PantheonPlus", -1.6),
        ("AlgebraicThawing", "Union3", -6.9),
        ("AlgebraicThawing", "PantheonPlus", -2.9),
        ("Mirage", "Union3", -16.2),
        ("Mirage", "PantheonPlus", -10.5),
    ],
)
def test_delta_chi2_from_lcdm_matches_published_value(name, supernovae, published):
    """arXiv:2503.14743. It has another Planck likelihood, which moves waCDM's gain by up to 0.6."""
    delta_chi2 = compute_min_chi2(name, supernovae) - compute_min_chi2("LCDM", supernovae)
    assert delta_chi2 == pytest.approx(published, abs=0.6)


def compute_w_by_index(a, c):
    return c[0] + c[1] * (1 - a) + c[2] * (1 - a) ** 2


def compute_w_per_point(a, c):
    return np.polyval(list(map(float, c[::-1])), 1 - a)


def compute_w_per_number(a, c):
    return compute_w_by_index(a, c) if a < 1 else c[0]


def compute_scaled_w(a, c, c0, scale):
    return scale * (compute_w_by_index(a, c) - c[0] + c0)


@pytest.mark.parametrize(
    ("function", "unit"),
    [
        (compute_w_by_index, ""),
        (partial(compute_scaled_w, scale=1), ""),
        (compute_w_per_point, "point"),
        (compute_w_per_number, "number"),
    ],
)
def test_vector_parameter_matches_equivalent_scalar_parameters(function, unit):
    model = sw.define_model(w=function, parameters={"c": [(-2, 0), "-2, 1", [-1, 1]]})
    user_problem, taylor = (sw.load_problem(each, "DESI_DR2+HD") for each in (model, "Taylor2"))
    assert user_problem.names == ("Om", "Obh2", "h", "c0", "c1", "c2")
    points = [[0.32, 0.0223, 0.67, -0.8, -0.9, 0.4], [0.3, 0.022, 0.69, -1.1, 0.2, -0.5]]
    assert user_problem.chi2(points) == pytest.approx(taylor.chi2(points), rel=1e-6)
    assert len(model.cautions) == bool(unit)
    assert all(
        f"{function.__name__}()" in text and f"one {unit}" in text for text in model.cautions
    )


def test_vector_elements_are_passed_as_columns():
    shapes = []

    def record_shape(a, c):
        shapes.append(c.shape)
        return compute_w_by_index(a, c)

    model = sw.define_model(w=record_shape, parameters={"c": np.array([(-2, 0), (-1, 1), (-1, 1)])})
    problem = sw.load_problem(model, "HD")
    problem.chi2(np.tile(problem.start, (7, 1)))
    assert shapes[-1] == (3, 7, 1)


def test_vector_elements_accept_values_priors_starts_and_labels():
    model = sw.define_model(
        w=compute_w_by_index,
        parameters={"c": [(-2, 0), "-3, 3, normal 0 0.5", 0.1]},
        start={"c0": -0.9},
        labels={"c": ["u", "v", "s"]},
    )
    first, second, third = model.parameters
    assert (first.value, second.prior, third.value, third.free) == (-0.9, (0, 0.5), 0.1, False)
    assert [p.label for p in model.parameters] == ["u", "v", "s"]


@pytest.mark.parametrize(
    "choice", [(0, 1), [0, 1], ("0", "1"), (0, 1, "flat"), [0, 1, "normal", 0.5, 1], "0, 1"]
)
def test_scalar_parameter_specification_is_not_parsed_as_vector(choice):
    model = sw.define_model(w=lambda z, c: -1 + c * z / (1 + z), parameters={"c": choice})
    assert [(p.name, p.low, p.high) for p in model.parameters] == [("c", 0, 1)]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"parameters": {"c": [(-1, 0)] * 3, "c1": (0, 1)}}, "c1 is declared twice"),
        ({"parameters": {"c": [(-1, 0), (1, 0), (0, 1)]}}, "parameter c1: the lower bound"),
        ({"parameters": {"c": [(-1, 0)] * 3}, "start": {"c": [0, 0]}}, "needs a list of 3"),
        ({"parameters": {"c": [(-1, 0)] * 2}}, r"compute_w_by_index\(\) fails.*IndexError"),
    ],
)
def test_invalid_vector_parameter_is_rejected(keywords, message):
    with pytest.raises(sw.InputError, match=message):
        sw.define_model(w=compute_w_by_index, **keywords)


def test_code_digest_distinguishes_functions_of_vector():
    """A curve's digest has no trial values to tell it apart."""
    curves = (lambda x, c: c[0] + c[1] * x, lambda x, c: c[0] - c[1] * x)
    first, second = (sw.define_model(curve=each, parameters={"c": [(0, 1)] * 2}) for each in curves)
    assert first.code_digest != second.code_digest


def test_curve_with_vector_parameter_fits_and_pickles(tmp_path):
    x = np.arange(6.0)
    np.savetxt(tmp_path / "table.txt", np.transpose([x, 2 - x + 0.5 * x**2, 0 * x + 0.1]))
    curve = sw.define_model(
        curve=lambda x, c: compute_w_by_index(1 - x, c), parameters={"c": [(-5, 5)] * 3}
    )
    problem = sw.load_problem(curve, "generic", path_to_data=tmp_path / "table.txt")
    assert sw.fit(problem, seed=1).best_point == pytest.approx([2, -1, 0.5], abs=1e-4)
    restored = pickle.loads(cloudpickle.dumps(problem))
    assert restored.chi2([2, -1, 0.6]) == pytest.approx(np.sum(x**4))
