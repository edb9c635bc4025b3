"""Model evaluation per batch, observable providers, derived quantities and evaluation costs."""

import pickle

import cloudpickle
import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.parameters import ParameterSpace
from simplemc_swarm.core.problem import EvaluationCost
from simplemc_swarm.cosmology.catalog import MODELS
from simplemc_swarm.cosmology.model import S8
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer

MODEL_FUNCTIONS = {
    "w": lambda z, Om, p: p + 0 * z,
    "density": lambda z, Om, p: (1 + z) ** (3 * (1 + p)),
    "e_squared": lambda z, Om, p: Om * (1 + z) ** 3 + (1 - Om) * (1 + z) ** (3 * (1 + p)),
}


def draw_points_near_start(problem, point_count):
    uniform_points = np.random.default_rng(0).uniform(
        *problem.bounds.T, (point_count, len(problem.names))
    )
    return problem.start + 0.02 * (uniform_points - problem.start)


def build_call_recording_problem(kind, function, bounds, datasets, **keywords):
    """Return a problem, and the number of points in each later call of the user's function."""
    batch_sizes = []

    def record_call(z, Om, p):
        batch_sizes.append(len(p))
        return function(z, Om, p)

    model = sw.define_model(
        **{kind: record_call}, parameters={"p": bounds}, standard_matter=True, **keywords
    )
    problem = sw.load_problem(model, datasets)
    batch_sizes.clear()
    return problem, batch_sizes


@pytest.mark.parametrize("kind", MODEL_FUNCTIONS)
@pytest.mark.parametrize("datasets", ["DESI_DR2+CMB+fs8", "DESI_DR2+Planck2018+HD+fs8"])
def test_user_function_is_called_once_per_batch(kind, datasets):
    problem, batch_sizes = build_call_recording_problem(
        kind, MODEL_FUNCTIONS[kind], (-1.5, -0.5), datasets
    )
    assert np.isfinite(problem.chi2(draw_points_near_start(problem, 100))).all()
    assert batch_sizes == [100]


def test_free_breakpoint_needs_no_additional_call():
    def compute_density(z, Om, p):
        return np.where(z < p, 1.0, 0.5)

    problem, batch_sizes = build_call_recording_problem(
        "density", compute_density, (1, 2), "DESI_DR2+CMB+fs8", breakpoints=["p"]
    )
    assert np.isfinite(problem.chi2(draw_points_near_start(problem, 50))).all()
    assert batch_sizes == [50]


def test_only_unresolved_points_are_reevaluated():
    def compute_density(z, Om, p):
        return 1 + 0.3 * np.sin(p * np.log1p(z))

    problem, batch_sizes = build_call_recording_problem(
        "density", compute_density, (0, 1), "DESI_DR2"
    )
    points = draw_points_near_start(problem, 20)
    points[7, problem.names.index("p")] = 60
    assert np.isfinite(problem.chi2(points)).all()
    assert batch_sizes[0] == 20
    assert set(batch_sizes[1:]) == {1}


def test_provider_can_require_observables_at_other_redshifts():
    provider_z, z = np.array([0.5, 3.0]), np.array([0.2, 1.0, 2.0])

    def prepare_lensing(plan):
        select_observables = plan.add_requirements(
            Requirements("theta_star", D_M=provider_z, growth=provider_z)
        )

        def compute_lensing(universe):
            observables = select_observables(universe.observables)
            return {
                "lensing": observables["theta_star"]
                * (observables["D_M"] * observables["growth"]).sum(axis=0)
            }

        return compute_lensing

    base_model = MODELS["waCDM"]
    space = ParameterSpace((*base_model.get_all_parameters("phy"), S8))
    table, model = (
        space.build_table_near_start(),
        base_model._replace(providers=(("lensing", prepare_lensing),)),
    )
    observables = prepare_observer(model, space, Requirements("lensing", D_M=z))(table)
    parts = prepare_observer(
        base_model, space, Requirements("theta_star", D_M=provider_z, growth=provider_z)
    )(table)
    expected = parts["theta_star"] * (parts["D_M"] * parts["growth"]).sum(axis=0)
    assert observables["lensing"] == pytest.approx(expected, rel=1e-7)
    assert observables["D_M"] == pytest.approx(
        prepare_observer(base_model, space, Requirements(D_M=z))(table)["D_M"], 1e-7
    )


def test_provider_overrides_observable_for_all_consumers():
    def prepare_zero_matter(plan):
        return lambda universe: {"Obch2": np.zeros(universe.table.shape[1])}

    model = MODELS["LCDM"]._replace(providers=(("Obch2", prepare_zero_matter),))
    problem = sw.load_problem(model, "DESI")
    assert problem.chi2(problem.start) == np.inf, "r_d requires a positive dark matter density"


def test_evaluation_cost_is_independent_of_cautions():
    def compute_scalar_chi2(H0):
        return (float(np.ravel(H0).item()) - 70) ** 2

    model_with_cautions, per_point_model = (
        MODELS["LCDM"]._replace(cautions=("!",)),
        MODELS["LCDM"]._replace(cost=EvaluationCost.PER_POINT),
    )
    assert sw.load_problem(model_with_cautions, "DESI").cost == EvaluationCost.VECTORIZED
    assert sw.load_problem(per_point_model, "DESI").cost == EvaluationCost.PER_POINT
    assert sw.load_problem("LCDM", ["DESI", compute_scalar_chi2]).cost == EvaluationCost.PER_POINT


def test_every_derived_quantity_has_label():
    problem = sw.load_problem("LCDM", "DESI+fs8")
    assert {*problem.derived(problem.start), "s8", "zcross"} == set(problem.spec.derived_labels)
    assert list(problem.derived(problem.start, ["Age"])) == ["Age"]


@pytest.mark.parametrize("model", ["waCDM", "LsCDM", "noradLCDM"])
def test_problems_pickle_and_stripped_physics_excludes_data(data_directory, model):
    problem = sw.load_problem(model, "DESI_DR2+CMB+fs8+Union3")
    points = draw_points_near_start(problem, 3)
    derived = problem.derived(points)
    for original in (problem, problem.strip_for_workers()):
        restored = pickle.loads(cloudpickle.dumps(original))
        assert restored.chi2(points) == pytest.approx(problem.chi2(points), rel=1e-12)
        assert restored.derived(points)["Age"] == pytest.approx(derived["Age"])
    assert len(cloudpickle.dumps(problem.physics.strip_for_workers())) < 50_000
