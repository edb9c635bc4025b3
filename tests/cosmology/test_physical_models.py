"""Models without a closed form, and modified growth, against SciPy's solvers."""

import math
import pickle

import cloudpickle
import numpy as np
import pytest
from scipy.integrate import quad

import simplemc_swarm as sw
from simplemc_swarm.cosmology.catalog import find_model
from simplemc_swarm.cosmology.models.linear import W

from .. import reference_cosmology
from ..helpers import compute_observables
from . import reference_physical as reference

BASE_POINT = {"Om": 0.32, "Obh2": 0.0223, "h": 0.67}
Z = np.array([0, 0.1, 0.5, 1, 2.3, 10])
ALL_DATASETS = "DESI_DR2+HD+fs8+CMB"
#: A point near the posterior, and one far from it.
POINTS = {
    "ExpPotential": ({"lam": 0.8}, {"lam": 1.9, "Om": 0.5}),
    "QuadraticPotential": ({"lam": 0.8}, {"lam": 1.2, "Om": 0.6}),
    "AxionPotential": ({"log10f": -0.7, "log10theta": -1.1}, {"log10f": 0.3, "log10theta": 0.35}),
    "InversePowerPotential": ({"alpha": 0.1}, {"alpha": 3.0, "Om": 0.15}),
    "InteractingDE": ({"xi": 0.1}, {"xi": -1.5}),
    "InteractingDM": ({"xi": -0.003}, {"xi": 0.4}),
    "RunningVacuum": ({"nu": 0.001}, {"nu": -0.15}),
    "Holographic": ({"c": 0.7}, {"c": 0.2, "Om": 0.1}),
    "fT": ({"b": 0.1}, {"b": -2.0}),
    "fQ": ({}, {"Om": 0.1}),
    "Cardassian": ({"n": 0.45, "q": 2.8}, {"n": -2.0, "q": 0.1}),
    "AxionEDE": ({"fEDE": 0.1, "log10zc": 3.5}, {"fEDE": 0.3, "log10zc": 3.0}),
}


def assert_matches_reference(model, point, e_squared, *growth_inputs):
    observables = compute_observables(model, [point | {"s8": 1}], [*Z, 1100], Z[:5])
    expected = np.array([e_squared(z) for z in (*Z, 1100)]) ** -0.5
    assert observables["D_H"][:-1, 0] == pytest.approx(expected[:-1], rel=1e-6)
    # At z = 1100, the error of the neutrino density approximation is significant.
    assert observables["D_H"][-1, 0] == pytest.approx(expected[-1], rel=3e-6)
    rates = reference.solve_growth(Z[:5], point, e_squared, *growth_inputs)
    assert observables["growth"][:, 0] == pytest.approx(rates, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [(k, overrides) for k, point_pair in POINTS.items() for overrides in point_pair],
)
def test_expansion_and_growth_match_scipy(name, overrides):
    point = BASE_POINT | overrides
    e_squared, matter = reference.solve_background(name, point)
    assert_matches_reference(
        name, point, e_squared, matter, reference.build_gravity_strength(name, point, e_squared)
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ExpPotential", {"lam": 0}),
        ("QuadraticPotential", {"lam": 0}),
        ("AxionPotential", {"log10f": 0, "log10theta": -8}),
        *((name, {"xi": 0}) for name in ("InteractingDE", "InteractingDM")),
        ("RunningVacuum", {"nu": 0}),
        ("fT", {"b": 0}),
        ("Cardassian", {"n": 0, "q": 1}),
        ("AxionEDE", {"fEDE": 0, "log10zc": 3.5}),
    ],
)
def test_model_reduces_to_lcdm_in_limit(name, values):
    model, lcdm = (
        sw.load_problem(name, ALL_DATASETS, parameters=values),
        sw.load_problem("LCDM", ALL_DATASETS),
    )
    assert model.chi2_parts(lcdm.start) == pytest.approx(lcdm.chi2_parts(lcdm.start), rel=1e-3)


def test_tracker_w_matches_attractor():
    """In matter domination w = -2 / (alpha + 2). At z = 15 the field's Ω is up to 2%."""
    problem = sw.load_problem("InversePowerPotential", "DESI_DR2")
    points = [[0.3, 0.022, 0.68, alpha] for alpha in (0.001, 2)]
    assert problem.predict("w", 15, points) == pytest.approx([-2 / 2.001, -0.5], rel=1e-2)


def test_solution_is_independent_of_batch_and_nan_when_unsolvable():
    points = [BASE_POINT | {"lam": lam} for lam in (0.3, 2.1, 3.0, 1.5)]
    batch_result = compute_observables("ExpPotential", points, Z)["D_H"]
    single_results = np.hstack(
        [compute_observables("ExpPotential", [point], Z)["D_H"] for point in points]
    )
    assert batch_result == pytest.approx(single_results, rel=1e-12, nan_ok=True)
    # For λ = 3, the scaling solution's Ω = 3 / λ² is below the required density.
    assert np.isnan(batch_result).all(axis=0).tolist() == [False, False, True, False]


@pytest.mark.parametrize("phantom", [False, True])
@pytest.mark.parametrize("derivative", [None, lambda phi, b: 2 * phi + 4 * b * phi**3])
def test_user_scalar_field_predictions_match_reference(phantom, derivative):
    model = sw.define_model(
        potential=lambda phi, b: phi**2 + b * phi**4,
        derivative=derivative,
        phantom=phantom,
        parameters={"b": (0, 0.1), "first": (2, 6)},
        phi_start="first",
    )
    point = BASE_POINT | {"b": 0.03, "first": 2.5}
    e_squared, phi = reference.solve_scalar_field(
        lambda p: (p**2 + 0.03 * p**4, 2 * p + 0.12 * p**3), 2.5, point, -1 if phantom else 1
    )
    assert_matches_reference(model, point, e_squared)
    problem = pickle.loads(cloudpickle.dumps(sw.load_problem(model, "DESI_DR2")))
    assert problem.predict("phi", Z, [*point.values()]) == pytest.approx([*map(phi, Z)], rel=1e-6)

    def compute_log_density(z):
        return math.log(e_squared(z) - reference.compute_standard_density(z, **point))

    w = [
        (compute_log_density(z + 1e-3) - compute_log_density(z - 1e-3)) * (1 + z) / 6e-3 - 1
        for z in Z[1:5]
    ]
    assert problem.predict("w", Z[1:5], [*point.values()]) == pytest.approx(w, abs=1e-4)
    assert (w[0] < -1) == phantom


def test_user_interaction_with_w_and_curvature_matches_reference():
    model = sw.define_model(
        interaction=lambda E, rho_de, rho_c, xi: xi * E * rho_de * rho_c / (rho_de + rho_c),
        w=lambda a, wa: -0.9 + wa * (1 - a),
        parameters={"xi": (-1, 1), "wa": (-1, 1)},
        curved=True,
    )
    point = BASE_POINT | {"xi": 0.4, "wa": -0.3, "Ok": 0.05}
    e_squared, matter = reference.solve_interaction(
        lambda e, dark, _, energy: 0.4 * e * energy * dark / (energy + dark),
        point,
        lambda z: -0.9 - 0.3 * z / (1 + z),
    )
    assert_matches_reference(model, point, e_squared, matter)
    assert sw.load_problem(model, "DESI_DR2").spec.early_rule == "wa < 0.9"


@pytest.mark.parametrize("name", reference.INTERACTION_RATES)
def test_proportional_interaction_with_phantom_w_matches_reference(name):
    point = BASE_POINT | {"xi": 0.1, "nu": 0.03, "w": -1.2}
    model = find_model(name)
    model = model._replace(parameters=(*model.parameters, W))
    e_squared, matter = reference.solve_interaction(
        reference.INTERACTION_RATES[name](point), point, lambda z: -1.2
    )
    assert_matches_reference(model, point, e_squared, matter)


def test_rate_proportional_only_at_late_times_matches_reference():
    model = sw.define_model(
        interaction=lambda E, rho_de, xi: xi * E * rho_de / (1 + E / 30), parameters={"xi": (0, 1)}
    )
    point = BASE_POINT | {"xi": 0.4}
    solution = reference.solve_interaction(
        lambda e, c, m, energy: 0.4 * e * energy / (1 + e / 30), point
    )
    assert_matches_reference(model, point, *solution)


def test_early_universe_uses_early_matter_density():
    point, scalars = BASE_POINT | {"xi": 0.3}, ("Obch2", "bao_scale", "r_star")
    _, matter = reference.solve_background("InteractingDE", point)
    early_matter_density = (
        matter(1090) / 1091**3
        + BASE_POINT["Om"]
        - reference.compute_cold_matter_density(**BASE_POINT)
    )
    actual, expected = (
        compute_observables(name, [overrides], scalars=scalars)
        for name, overrides in (
            ("InteractingDE", point),
            ("LCDM", BASE_POINT | {"Om": early_matter_density}),
        )
    )
    assert early_matter_density < 0.25
    assert [actual[k][0] for k in scalars] == pytest.approx(
        [expected[k][0] for k in scalars], rel=1e-5
    )


def test_user_friedmann_equation_with_gravity_matches_reference():
    model = sw.define_model(
        friedmann=lambda E2, rho, amplitude, b: E2 - rho - amplitude * E2**b,
        gravity=lambda E2, amplitude, b: 1 / (1 + b * amplitude * E2 ** (b - 1) / (1 - 2 * b)),
        parameters={"b": (-1, 0.4)},
    )
    point = BASE_POINT | {"b": 0.25}
    e_squared = reference.solve_torsion(point)
    assert_matches_reference(
        model, point, e_squared, None, reference.build_gravity_strength("fT", point, e_squared)
    )


def test_rescaled_newton_constant_rescales_sound_horizon():
    model = sw.define_model(
        friedmann=lambda E2, rho, amplitude, G: E2 - G * rho - amplitude,
        parameters={"G": (0.8, 1.3)},
    )
    problem = sw.load_problem(model, "DESI_DR2")
    sound_horizons = problem.derived([[0.3, 0.022, 0.68, G] for G in (1, 1.1)])["rd"]
    assert not problem.constraints
    assert sound_horizons[1] / sound_horizons[0] == pytest.approx(1.1**-0.5, abs=0.005)


def compute_lcdm_e_squared(z):
    return reference_cosmology.compute_e_squared(z, **BASE_POINT)


def test_user_gravity_matches_mu0_parameterization():
    user_model = sw.define_model(gravity=lambda E2, m: 1 + m / E2, parameters={"m": (-1, 1)})
    assert_matches_reference(
        user_model,
        BASE_POINT | {"m": 0.6},
        compute_lcdm_e_squared,
        None,
        lambda z: 1 + 0.6 / compute_lcdm_e_squared(z),
    )
    problems = (
        sw.load_problem(user_model, "fs8"),
        sw.load_problem("LCDM", "fs8", parameters={"mu0": (-1, 1)}),
    )
    first, second = (problem.chi2([*BASE_POINT.values(), 0.6, 0.8]) for problem in problems)
    assert first == pytest.approx(second, rel=1e-9)


def test_growth_index_matches_quadrature():
    def compute_growth_rate(z):
        return (
            reference.compute_cold_matter_density(**BASE_POINT)
            * (1 + z) ** 3
            / compute_lcdm_e_squared(z)
        ) ** 0.7

    expected = [
        0.8
        * compute_growth_rate(z)
        * math.exp(-quad(lambda t: compute_growth_rate(t) / (1 + t), 0, z)[0])
        for z in Z
    ]
    expected *= reference_cosmology.compute_neutrino_correction(Z, **BASE_POINT)
    problem = sw.load_problem("LCDM", "fs8", parameters={"gamma": (0.2, 1)})
    # The reference's neutrino density has four significant digits.
    assert problem.predict("fs8", Z, [*BASE_POINT.values(), 0.7, 0.8]) == pytest.approx(
        expected, rel=3e-6
    )


@pytest.mark.parametrize("name", ["waCDM", "ExpPotential", "InteractingDE", "sDGP"])
def test_standard_mu0_and_gamma_reproduce_model_growth(name):
    """Linder's indices are approximations, good to 1 or 2%."""
    base_problem = sw.load_problem(name, "fs8")
    for key, standard_value, tolerance in (
        ("mu0", 0, 1e-5),
        ("gamma", 0.68 if "DGP" in name else 0.55, 0.02),
    ):
        modified_problem = sw.load_problem(name, "fs8", parameters={key: standard_value})
        rates = [
            problem.predict("fs8", Z[:5], base_problem.start)
            for problem in (modified_problem, base_problem)
        ]
        assert rates[0] == pytest.approx(rates[1], rel=tolerance)


def test_user_parameter_named_gamma_is_not_growth_index():
    model = sw.define_model(w=lambda z, gamma: gamma - 1 + 0 * z, parameters={"gamma": (-1, 1)})
    user_problem = sw.load_problem(model, "fs8", parameters={"gamma": 0.1})
    fluid = sw.load_problem("wCDM", "fs8", parameters={"w": -0.9})
    assert user_problem.chi2(user_problem.start) == pytest.approx(fluid.chi2(fluid.start), rel=1e-5)


def compute_exponential_potential(phi, lam):
    return np.exp(-lam * phi)


LAM_BOUNDS = {"lam": (0, 1)}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {
                "potential": compute_exponential_potential,
                "derivative": compute_exponential_potential,
                "parameters": LAM_BOUNDS,
            },
            "not the derivative",
        ),
        ({"potential": lambda phi: phi**2}, "positive at phi_start"),
        (
            {
                "potential": compute_exponential_potential,
                "phi_start": "phi0",
                "parameters": LAM_BOUNDS,
            },
            "got 'phi0'",
        ),
        ({"potential": lambda phi, z: phi}, "unknown argument 'z'"),
        (
            {"potential": lambda phi, V0: V0 * np.exp(phi), "parameters": {"V0": (1, 2)}},
            "V0 is free",
        ),
        ({"w": lambda z: -1, "phantom": True}, "need a potential"),
        ({"potential": compute_exponential_potential, "w": lambda z: -1}, "exactly one"),
        ({"interaction": lambda H, rho_de: H * rho_de}, "unknown argument 'H'"),
        ({"interaction": lambda E: E, "breakpoints": [1]}, "must be smooth"),
        ({"interaction": lambda E: E, "parameters": {"E": (0, 1)}}, "cannot be called E"),
        ({"friedmann": lambda E2, rho: E2 - rho - 0.5}, "take the argument amplitude"),
        ({"friedmann": lambda E2, rho, amplitude: E2 - rho - amplitude}, "how structure grows"),
    ],
)
def test_invalid_physical_model_is_rejected(keywords, message):
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(sw.define_model(**keywords), "DESI_DR2+fs8")


@pytest.mark.parametrize(
    ("model", "datasets", "overrides", "message"),
    [
        ("LCDM", "DESI_DR2", {"gamma": (0, 1)}, "needs data on growth"),
        ("LCDM", "fs8", {"gamma": (0, 1), "mu0": (0, 1)}, "choose one"),
        ("fT", "DESI_DR2", {"Ok": (-0.1, 0.1)}, "no curvature"),
        ("AxionEDE", "CMB", {}, "only matter and radiation"),
        ("LCDM", "lowE+fs8", {"gamma": (0, 1)}, "gamma changes"),
        ("LCDM", "lowE+fs8", {"mu0": (0, 1)}, "changes gravity"),
        ("InteractingDE", "lowE", {}, "interacts"),
    ],
)
@pytest.mark.usefixtures("cmb_directory")
def test_unsupported_model_and_data_combination_is_rejected(model, datasets, overrides, message):
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(model, datasets, parameters=overrides)


@pytest.mark.usefixtures("cmb_directory")
@pytest.mark.parametrize("name", ["ExpPotential", "Holographic"])
def test_smooth_dark_energy_spectra_match_camb(name):
    pytest.importorskip("camb")
    problem = sw.load_problem(name, "DESI_DR2+PlanckSpectra+ACTLensing", check_with_camb=0)
    assert abs(sw.fit(problem, seed=1).exact_check.at_best_fit) < 0.3


@pytest.mark.parametrize(("ede_fraction", "log_z"), [(0.12, 3.56), (0.3, 3.3), (0.25, 4.2)])
def test_sound_horizon_with_early_dark_energy_matches_camb(ede_fraction, log_z):
    camb = pytest.importorskip("camb")
    point, neutrino_density = BASE_POINT | {"fEDE": ede_fraction, "log10zc": log_z}, 0.06 / 93.06
    settings = camb.set_params(
        H0=67, ombh2=0.0223, omch2=0.32 * 0.67**2 - 0.0223 - neutrino_density
    )
    settings.DarkEnergy = camb.dark_energy.AxionEffectiveFluid()
    settings.DarkEnergy.set_params(w_n=0.5, fde_zc=ede_fraction, zc=10**log_z)
    expected = camb.get_background(settings).get_derived_params()["rdrag"]
    actual = (
        2997.92458
        / 0.67
        / compute_observables("AxionEDE", [point], scalars=["bao_scale"])["bao_scale"]
    )
    assert actual == pytest.approx(expected, rel=3e-4)
