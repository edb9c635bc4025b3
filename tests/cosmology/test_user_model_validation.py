"""Validation of user-defined models: ambiguous or ineffective definitions are rejected."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

Q_BOUNDS = {"q": (-0.2, 0.2)}


def compute_flat_e_squared(a, Om):
    return Om / a**3 + 1 - Om


def compute_interacting_density(a, q):
    """Return the density of decaying dark energy plus that of the matter it produces."""
    return a**-q + q * (a**-q - a**-3) / (3 - q)


def compute_wcdm_e_squared(a, Om, q):
    return Om / a**3 + (1 - Om) * a ** (-3 * q)


def assert_same_chi2(user_problem, built_in, point, rel=1e-6):
    assert user_problem.chi2(point) == pytest.approx(built_in.chi2(point), rel=rel)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"e_squared": lambda a, Om, q: Om / a**3 + q / a**2 + 1 - Om - q}, "stay flat"),
        ({"e_squared": lambda a, q: 0.3 / a**3 - q / a**2 + 0.7 + q}, "stay flat"),
        ({"e_squared": lambda a, Om, q: Om / a**2.9 + q / a**2 + 1 - Om - q}, "stay flat"),
        (
            {"e_squared": lambda a, Om, q: compute_wcdm_e_squared(a, Om, q) + 0.01 * (a**-2 - 1)},
            "stay flat",
        ),
        ({"density": lambda a, q: 1 - q + q / a**2}, "stay flat"),
        ({"w": lambda a, q: -1 / 3 + q * a}, "stay flat"),
        (
            {"e_squared": lambda a, Om, Ok: compute_flat_e_squared(a, Om) - Ok * (a**-2 - 1)},
            "once, with Ok > 0",
        ),
        ({"density": lambda a, Om, Ok: 1 - Om - Ok + Ok / a**2}, "once, with Ok > 0"),
        ({"density": lambda a, q: a**q + 1e-4 / a**4}, "radiation term"),
        ({"w": lambda Omega_k: -1, "parameters": {"Omega_k": (-1, 1)}}, "must be called Ok"),
        ({"w": lambda z, q, a=2: -1 + q * a}, "is the scale factor"),
        ({"w": lambda Ok: -1, "curved": False}, "but curved=False"),
        ({"e_squared": lambda a, radiation: a**-3 + radiation}, "need the argument Om"),
        ({"curve": lambda x, q: q * x, "curved": True}, "no meaning for a curve"),
        ({"curve": lambda x, q: q * x, "breakpoints": [1]}, "no meaning for a curve"),
    ],
)
def test_ambiguous_model_definition_is_rejected(definition, message):
    with pytest.raises(sw.InputError, match=message):
        sw.define_model(**{"parameters": Q_BOUNDS, **definition})


def test_fluid_scaling_as_curvature_is_accepted_when_declared_flat():
    strings = sw.define_model(
        e_squared=lambda a, Om: compute_wcdm_e_squared(a, Om, 2 / 3), curved=False
    )
    built_in = sw.load_problem("wCDM", "DESI_DR2", parameters={"w": -1 / 3})
    assert_same_chi2(sw.load_problem(strings, "DESI_DR2"), built_in, [0.3, 0.022, 0.68], rel=1e-3)


@pytest.mark.parametrize(
    "definition",
    [
        {"e_squared": lambda a, Om, Ok: compute_flat_e_squared(a, Om) + Ok * (a**-2 - 1)},
        {"density": lambda a: 3 + 0 * a, "curved": True},
        {"w": lambda a: -1, "curved": True},
    ],
)
def test_declared_curvature_has_expected_best_fit_and_error(definition):
    result = sw.fit(sw.load_problem(sw.define_model(**definition), "DESI_DR2+CMB"), seed=1)
    assert (result.best_fit["Ok"], result.errors["Ok"]) == pytest.approx((0.0025, 0.0012), abs=1e-4)


@pytest.mark.parametrize(
    ("definition", "overrides", "message"),
    [
        (
            {"e_squared": compute_flat_e_squared},
            {"Ok": (-0.3, 0.3)},
            "Ok is set, but compute_flat_e_squared",
        ),
        (
            {"e_squared": compute_flat_e_squared},
            {"Ok": 0.05},
            "Ok is set, but compute_flat_e_squared",
        ),
        (
            {"e_squared": partial(compute_flat_e_squared, Om=0.3)},
            {"Om": (0.1, 0.5)},
            "Om is set, but compute_flat_e_squared",
        ),
        ({"e_squared": lambda a: compute_flat_e_squared(a, 0.3)}, {"mnu": (0, 1)}, "mnu is set"),
        ({"e_squared": lambda a: compute_flat_e_squared(a, 0.3)}, {"Nnu": (2, 4)}, "Nnu is set"),
        (
            {"e_squared": lambda a, Om, radiation: compute_flat_e_squared(a, Om)},
            {},
            "does not use it",
        ),
        (
            {"w": lambda a, **rest: rest.get("q", -1), "parameters": Q_BOUNDS},
            {},
            "no such argument",
        ),
        ({"w": lambda a, q: -1, "parameters": Q_BOUNDS}, {}, "q is free, but has no effect"),
        ({"density": lambda a, q: (1 + q) * a, "parameters": Q_BOUNDS}, {}, "scaled to 1 today"),
        (
            {"density": compute_interacting_density, "parameters": {"q": 0}},
            Q_BOUNDS,
            "does not tend to Om",
        ),
    ],
)
def test_parameter_without_effect_is_rejected(definition, overrides, message):
    model = sw.define_model(**definition)
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(model, "DESI_DR2", parameters=overrides)


def test_parameter_used_by_likelihood_or_with_zero_amplitude_is_accepted():
    model = sw.define_model(
        w=lambda z, q, k: -1 + q * np.sin(k * np.log1p(z)),
        parameters={**Q_BOUNDS, "k": (1, 3), "b": (0, 2)},
    )
    problem = sw.load_problem(model, ["DESI_DR2", lambda b: b], parameters={"q": 0})
    lcdm = sw.load_problem("LCDM", "DESI_DR2").chi2([0.3, 0.022, 0.68])
    assert problem.chi2([0.3, 0.022, 0.68, 2, 1.5]) == pytest.approx(lcdm + 1.5)


def test_user_e_squared_depends_on_neutrino_mass():
    user_problem = sw.load_problem(
        sw.define_model(e_squared=compute_flat_e_squared), "DESI_DR2", parameters={"mnu": (0, 1)}
    )
    assert_same_chi2(user_problem, sw.load_problem("nuLCDM", "DESI_DR2"), [0.3, 0.022, 0.68, 0.5])


@pytest.mark.parametrize("datasets", ["DESI_DR2", "CMB", "fs8"])
@pytest.mark.parametrize(
    "definition",
    [
        {"density": compute_interacting_density},
        {"e_squared": lambda a, Om, q: Om / a**3 + (1 - Om) * compute_interacting_density(a, q)},
        {"e_squared": lambda a, Om, q, radiation: compute_flat_e_squared(a, Om + q) + radiation},
        {"e_squared": lambda a, Om, q: Om * a ** (q - 3) + 1 - Om},
        {"w": lambda a, q: -1 / (1 + (0.3 + q) / a**3)},
    ],
)
def test_matter_term_outside_om_is_rejected_in_every_definition(definition, datasets):
    model = sw.define_model(**definition, parameters=Q_BOUNDS)
    with pytest.raises(sw.InputError, match=r"does not tend to Om|how structure grows"):
        sw.load_problem(model, datasets)
    late_time_problem = sw.load_problem(model, "DESI_DR2", prefact="pre")
    assert np.isfinite(late_time_problem.chi2(late_time_problem.start))


def test_dark_energy_scaling_as_matter_is_accepted_with_standard_matter():
    definitions = {
        "density": lambda a, q: 1 - q + q / a**3,
        "w": lambda a, q: -(1 - q) / (1 - q + q / a**3),
        "e_squared": lambda a, Om, q: compute_flat_e_squared(a, Om + q * (1 - Om)),
    }
    first_problem, *other_problems = (
        sw.load_problem(
            sw.define_model(**{kind: function}, parameters={"q": (0, 0.1)}, standard_matter=True),
            "DESI_DR2+fs8",
        )
        for kind, function in definitions.items()
    )
    for other_problem in other_problems:
        assert_same_chi2(other_problem, first_problem, [0.28, 0.022, 0.68, 0.03, 0.8], rel=1e-3)


def test_growth_with_user_e_squared_requires_standard_matter():
    """Interacting matter, with Om as its early coefficient, has this E² too."""
    with pytest.raises(sw.InputError, match="how structure grows"):
        sw.load_problem(
            sw.define_model(e_squared=compute_wcdm_e_squared, parameters=Q_BOUNDS), "fs8"
        )
    user_problem = sw.load_problem(
        sw.define_model(
            e_squared=compute_wcdm_e_squared, parameters=Q_BOUNDS, standard_matter=True
        ),
        "fs8",
    )
    built_in = sw.load_problem("wCDM", "fs8").chi2([0.3, 0.022, 0.68, -0.9, 0.8])
    assert user_problem.chi2([0.3, 0.022, 0.68, 0.1, 0.8]) == pytest.approx(built_in, rel=1e-5)


@pytest.mark.usefixtures("fake_simplemc")
def test_nonstandard_matter_is_rejected_for_simplemc_likelihoods():
    with pytest.raises(sw.InputError, match="does not tend to Om"):
        sw.load_problem(
            sw.define_model(density=compute_interacting_density, parameters=Q_BOUNDS), "Rulers"
        )


def test_likelihood_requiring_om_rejects_model_without_om():
    with pytest.raises(sw.InputError, match="has no Om"):
        sw.load_problem(
            sw.define_model(e_squared=lambda a: compute_flat_e_squared(a, 0.2)), lambda S8: S8**2
        )


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"chi2": lambda H0: H0, "z": [0.5]}, "nothing at the redshifts"),
        ({"chi2": lambda H0: H0, "parameters": Q_BOUNDS}, "no argument for its parameter q"),
        ({"residuals": lambda H: H, "z": [1, 2], "n_data": 3}, "there are 2 residuals"),
        ({"chi2": lambda R: R, "parameters": {"R": (0, 1)}}, "cannot be called R"),
        ({"chi2": lambda mu: mu, "z": [1]}, "the parameter or the observable"),
    ],
)
def test_unused_or_ambiguous_likelihood_argument_is_rejected(definition, message):
    model = sw.define_model(w=lambda mu: mu, parameters={"mu": (-2, 0)})
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(model, sw.define_likelihood(**definition))


def test_unused_curve_parameter_and_custom_function_are_rejected():
    Path("t.txt").write_text("1 2 1\n2 4 1")
    line = sw.define_model(curve=lambda x, m: m * x, parameters={**Q_BOUNDS, "m": (0, 9)})
    with pytest.raises(sw.InputError, match="no function has the argument q"):
        sw.load_problem(line, "generic", path_to_data="t.txt")
    with pytest.raises(sw.InputError, match="custom_function is for"):
        sw.load_problem("LCDM", "DESI", custom_function=compute_flat_e_squared)


@pytest.mark.parametrize(
    "definition",
    [
        {"density": lambda z, f: np.where(z < 1, 1, f), "breakpoints": [1]},
        {
            "density": lambda z, f: 1 + (f - 1) * (1 + np.tanh((z - 1) / 1e-3)) / 2,
            "breakpoints": [1],
        },
    ],
)
def test_eos_figure_shows_density_when_density_is_discontinuous(definition):
    model = sw.define_model(**definition, parameters={"f": (0, 2)})
    problem = sw.load_problem(model, "DESI_DR2")
    result = sw.fit(problem, "maxlike")
    (axes,) = sw.plot(result, "eos", problem).axes
    assert r"\rho" in axes.get_ylabel()
    assert axes.lines[0].get_ydata()[[0, -1]] == pytest.approx([1, result.best_fit["f"]])
    low, high = axes.collections[1].get_datalim(axes.transData).intervaly
    assert (low, high) == pytest.approx(
        result.best_fit["f"] + np.array([-1, 1]) * result.errors["f"], abs=0.2 * result.errors["f"]
    )


@pytest.mark.parametrize(
    ("model", "is_density"),
    [("LsCDM", True), ("Binned4", False), ("OscCDM", False), ("CPL", False)],
)
def test_density_replaces_w_in_plot_only_when_discontinuous(model, is_density):
    problem = sw.load_problem(model, "DESI_DR2")
    draws = np.random.default_rng(1).uniform(*problem.bounds.T, (50, len(problem.names)))
    assert (
        problem.physics.compute_plot_curves(problem.start, draws).equation_of_state.is_density
        == is_density
    )
