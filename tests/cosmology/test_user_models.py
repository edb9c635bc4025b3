"""User-defined models and likelihoods."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

ALL_DATASETS = "DESI_DR2+HD+fs8+CMB"
CPL_BOUNDS = {"w0": (-3, 1), "w1": (-3.5, 2)}
POINTS_NEAR_BEST_FIT = np.random.default_rng(1).normal(
    [0.32, 0.0223, 0.665, -0.8, -0.7, 0.8], [0.002, 1e-4, 0.002, 0.01, 0.03, 0.02], (6, 6)
)


def compute_w_per_number(z, w0, w1):
    return w0 + w1 * z / (1 + z) if z > 0 else w0


def compute_w_per_point(z, w0, w1):
    return np.interp(z / (1 + z), [0, 1], [w0, w0 + w1])


@pytest.mark.parametrize(
    ("definition", "loop_unit"),
    [
        ({"w": lambda z, w0, w1: w0 + w1 * z / (1 + z)}, ""),
        ({"w": lambda a, w1, w0, unused=3: w0 + w1 * (1 - a)}, ""),
        ({"density": lambda a, w0, w1: 7 * a ** (-3 * (1 + w0 + w1)) * np.exp(3 * w1 * a)}, ""),
        ({"density": lambda a, w0, w1: a ** (-3 * (1 + w0 + w1)) * math.exp(3 * w1 * a)}, "number"),
        ({"w": compute_w_per_number}, "number"),
        ({"w": compute_w_per_point}, "point"),
        ({"w": lambda a, w0, w1: 0 * a if np.any(w0 < -5) else w0 + w1 * (1 - a)}, "point"),
        ({"w": lambda a, w0, w1: w0 + np.max(w1) * (1 - a)}, "point"),
    ],
)
def test_user_cpl_matches_built_in_model(definition, loop_unit):
    user_defined = sw.load_problem(
        sw.define_model(**definition, parameters=CPL_BOUNDS), ALL_DATASETS
    )
    built_in = sw.load_problem("waCDM", ALL_DATASETS)
    assert user_defined.chi2(POINTS_NEAR_BEST_FIT) == pytest.approx(
        built_in.chi2(POINTS_NEAR_BEST_FIT), rel=1e-9
    )
    assert user_defined.derived(POINTS_NEAR_BEST_FIT)["Age"] == pytest.approx(
        built_in.derived(POINTS_NEAR_BEST_FIT)["Age"], rel=1e-9
    )
    assert [f"one {loop_unit} at a time" in each for each in user_defined.cautions] == [
        True
    ] * bool(loop_unit)


def test_radiation_is_added_to_user_e_squared():
    model = sw.define_model(
        e_squared=lambda z, Om, Ok: Om * (1 + z) ** 3 + Ok * (1 + z) ** 2 + 1 - Om - Ok
    )
    user_defined = sw.load_problem(model, ALL_DATASETS)
    built_in = sw.load_problem("oLCDM", ALL_DATASETS)
    point = [0.3, 0.0223, 0.68, 0.002, 0.8]
    assert user_defined.chi2(point) == pytest.approx(built_in.chi2(point), rel=1e-9)


def test_e_squared_without_matter_fits_late_data_only():
    model = sw.define_model(e_squared=lambda z, n: (1 + z) ** n, parameters={"n": (0, 4)})
    problem = sw.load_problem(model, "DESI+HD")
    assert problem.names == ("Pr", "h", "n")
    assert sw.fit(problem, seed=1).converged
    for datasets in ("fs8", "CMB"):
        with pytest.raises(sw.InputError, match="has no Om"):
            sw.load_problem(model, datasets)


def test_step_at_free_parameter_requires_breakpoint():
    step_definition = {
        "density": lambda z, zs: np.where(z <= zs, 1.0, -1.0),
        "parameters": {"zs": (1, 3)},
    }
    user_defined = sw.load_problem(
        sw.define_model(**step_definition, breakpoints=["zs"]), ALL_DATASETS
    )
    point = [0.3, 0.0223, 0.69, 2.1, 0.8]
    assert user_defined.chi2(point) == pytest.approx(
        sw.load_problem("LsCDM", ALL_DATASETS).chi2(point)
    )
    with pytest.raises(sw.InputError, match="breakpoints"):
        sw.load_problem(sw.define_model(**step_definition), "DESI")


@pytest.mark.parametrize("edge", [0.7, "edge"])
def test_step_in_w_matches_binned_model(edge):
    model = sw.define_model(
        w=lambda z, w0, edge: np.where(z < edge, w0, -1.0),
        parameters={"w0": (-2, 0), "edge": (0.2, 2) if edge == "edge" else 0.7},
        breakpoints=[edge],
    )
    user_defined = sw.load_problem(model, ALL_DATASETS)
    built_in = sw.load_problem("Binned1", ALL_DATASETS, bin_edges=[0, 0.7])
    point = {"Om": 0.31, "Obh2": 0.0223, "h": 0.67, "w0": -0.9, "edge": 0.7, "s8": 0.8}
    batch = [[point[name] for name in user_defined.names]] * 3
    assert user_defined.chi2(batch) == pytest.approx(
        built_in.chi2([point[n] for n in built_in.names]), rel=1e-9
    )


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({}, "exactly one of"),
        ({"w": lambda z, w_0: w_0, "parameters": {"w0": (-2, 0)}}, "did you mean 'w0'"),
        ({"w": lambda z, w0: w0, "parameters": {"w0": (0, -2)}}, "parameter w0: the lower bound"),
        ({"w": lambda z, q: q, "parameters": {"q": "normal 0 1"}}, "needs bounds too"),
        ({"w": lambda z: np.where(z < 1, -0.9, -1.2)}, "breakpoints"),
        ({"density": lambda z: np.sign(4 - z)}, "breakpoints"),
        ({"w": lambda z: None}, "to return numbers, got None"),
        ({"w": lambda z: z.typo}, r"AttributeError.*test_user_models.py, line"),
        ({"w": lambda z: -1, "breakpoints": ["zt"]}, "a name in parameters"),
        ({"e_squared": lambda z, Om: 4900 * (Om * (1 + z) ** 3 + 1 - Om)}, "1 at z = 0, not 4900"),
        ({"e_squared": lambda a, Om: Om / a**3 + 9e-5 / a**4 + 1 - Om - 9e-5}, "radiation term"),
        ({"e_squared": lambda H0: H0, "parameters": {"H0": (60, 80)}}, "fitted as h"),
    ],
)
def test_invalid_model_definition_raises_descriptive_error(definition, message):
    with pytest.raises(sw.InputError, match=message):
        sw.define_model(**definition)


Z, HUBBLE_RATES, HUBBLE_ERRORS = (
    np.array([0.2, 0.9, 1.6]),
    np.array([75.0, 115, 170]),
    np.array([3.0, 5, 9]),
)


@pytest.mark.parametrize(
    ("definition", "is_slow"),
    [
        ({"residuals": lambda H: (H - HUBBLE_RATES) / HUBBLE_ERRORS}, False),
        ({"chi2": lambda H: ((H - HUBBLE_RATES) / HUBBLE_ERRORS) ** 2}, False),
        (
            {"chi2": lambda E, H0: (((H0 * E - HUBBLE_RATES) / HUBBLE_ERRORS) ** 2).sum(axis=-1)},
            False,
        ),
        (
            {"chi2": lambda DH: np.sum(((299792.458 / DH - HUBBLE_RATES) / HUBBLE_ERRORS) ** 2)},
            True,
        ),
    ],
)
def test_python_likelihood_matches_equivalent_table(definition, is_slow):
    np.savetxt("rates.txt", np.column_stack((Z, HUBBLE_RATES, HUBBLE_ERRORS)))
    table_problem = sw.load_problem("waCDM", "DESI+generic", path_to_data="rates.txt", fn="h")
    user_defined = sw.load_problem(
        "waCDM", ["DESI", sw.define_likelihood("mine", z=Z, **definition)]
    )
    assert user_defined.chi2(POINTS_NEAR_BEST_FIT[:, :5]) == pytest.approx(
        table_problem.chi2(POINTS_NEAR_BEST_FIT[:, :5]), rel=1e-10
    )
    assert (user_defined.least_squares, bool(user_defined.cautions)) == (
        "residuals" in definition,
        is_slow,
    )


def test_likelihood_observables_are_mutually_consistent():
    def compute_identity_chi2(
        z, DM, DA, DL, DH, mu, rd, DM_over_rd, DV_over_rd, fs8, S8, s8, Om, theta_star
    ):
        volume = (z * DM**2 * DH) ** (1 / 3) / rd
        differences = DL - DA * (1 + z) ** 2, mu - 5 * np.log10(DL * 1e5), DM_over_rd - DM / rd
        rounded_differences = (
            np.round(fs8 / s8 - 0.55),
            np.round(theta_star * 1e3 - 10.4),
            np.round(DH / 4e3 - 0.7),
        )
        return sum(
            difference**2
            for difference in (
                *differences,
                DV_over_rd - volume,
                *rounded_differences,
                S8 - s8 * (Om / 0.3) ** 0.5,
            )
        )

    problem = sw.load_problem(
        "waCDM", sw.define_likelihood("same", chi2=compute_identity_chi2, z=[0.3, 1])
    )
    assert problem.chi2_parts(POINTS_NEAR_BEST_FIT)["same"] == pytest.approx(0, abs=1e-18)


def test_model_and_likelihoods_from_file_run_from_command_line(capsys):
    Path("my physics.py").write_text(
        "import simplemc_swarm as sw\n"
        "mine = sw.define_model(w=lambda z, w0: w0, parameters={'w0': (-2, 0)})\n"
        "def local(H0):\n"
        "    return ((H0 - 70) / 2) ** 2\n"
        "nuisance = sw.define_likelihood(residuals=lambda b: 2*b - 6, parameters={'b': (0, 9)})\n"
    )
    Path("my.ini").write_text(
        "[custom]\nmodel = wCDM, my physics.py:mine\nseed = 1\n"
        "datasets = DESI_DR2 + my physics.py:local + my physics.py:nuisance\n"
        "[parameters mine]\nw0 = -1.5, -0.5"
    )
    built_in, user_defined = sw.run("my.ini").results.values()
    assert list(user_defined.best_fit.values()) == pytest.approx(
        list(built_in.best_fit.values()), rel=1e-6
    )
    assert (user_defined.errors["b"], user_defined.settings["bounds"]["w0"]) == (
        pytest.approx(0.5),
        [-1.5, -0.5],
    )
    assert cli.main(["my.ini", "--set", "custom.model=my physics.py:mien"]) == 2
    assert "did you mean 'mine'" in capsys.readouterr().err
    Path("my physics.py").write_text("\n1 / 0")
    assert cli.main(["my.ini"]) == 2
    assert "my physics.py, line 2" in capsys.readouterr().err


@pytest.mark.parametrize("analyzer", ["pso", "peoa", "imode", "ga", "importance"])
def test_every_analyzer_kind_accepts_user_model(analyzer):
    model = sw.define_model(w=lambda w0: w0, parameters={"w0": (-2, 0)})
    run = sw.sample if analyzer == "importance" else sw.fit
    assert run(sw.load_problem(model, "DESI_DR2"), analyzer, seed=1).chi2 == pytest.approx(
        9.04, abs=0.02
    )


def test_error_during_fit_names_user_function():
    def compute_chi2_or_exit(Om):
        return (Om - 0.3) ** 2 if Om < 0.45 else sys.exit(0)

    with pytest.raises(sw.FitError, match=r"compute_chi2_or_exit\(\) failed: SystemExit"):
        sw.fit(sw.load_problem("LCDM", compute_chi2_or_exit), seed=1)


def test_single_redshift_is_array_and_duplicate_parameter_is_rejected():
    first_likelihood = sw.define_likelihood(
        "one", chi2=lambda E, b: float(E[0]) + b, z=[1.0], parameters={"b": (0, 1)}
    )
    problem = sw.load_problem("noradLCDM", first_likelihood)
    assert problem.chi2_parts([0.3, 0.022, 0.7, 0.5])["one"] == pytest.approx(3.1**0.5 + 0.5)
    second_likelihood = sw.define_likelihood("other", chi2=lambda b: b, parameters={"b": (0, 2)})
    with pytest.raises(sw.InputError, match="declares the parameter b again"):
        sw.load_problem("LCDM", [first_likelihood, second_likelihood])


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"e_squared": lambda a, Om, q: (Om - q) / a**3 + 1 - Om + q}, "does not tend to Om"),
        ({"w": lambda z, q: -1 + q / (1 + math.exp(z))}, "overflows or has no value at z = 1100"),
    ],
)
def test_unsupported_early_universe_is_rejected_only_when_required(definition, message):
    model = sw.define_model(**definition, parameters={"q": (-0.05, 0.05)})
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(model, "DESI")
    problem = sw.load_problem(model, "DESI", prefact="pre")
    assert np.isfinite(problem.chi2(problem.start))


def test_early_dark_energy_reduces_sound_horizon_by_expected_factor():
    """r_d ∝ √(1 - Ωe), except for the slightly earlier drag epoch (Doran & Robbers 2006)."""

    def compute_e_squared(a, Om, Oe, radiation):
        early = Oe * (1 - a**3)
        return (Om / a**3 + radiation) / (1 - early - (1 - Om - early) / (1 - Om + Om / a**3))

    problem = sw.load_problem(
        sw.define_model(e_squared=compute_e_squared, parameters={"Oe": (0, 0.1)}), "DESI"
    )
    rd_without_ede, rd_with_ede = problem.derived([[0.3, 0.022, 0.68, Oe] for Oe in (0, 0.05)])[
        "rd"
    ]
    assert rd_with_ede / rd_without_ede == pytest.approx(0.95**0.5, abs=1e-3)
