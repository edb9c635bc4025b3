"""Analyses with the CMB's spectra, as users run them."""

import pickle
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.core.parameters import Parameter, ParameterSpace
from simplemc_swarm.cosmology.catalog import find_model
from simplemc_swarm.cosmology.cmb import coefficients
from simplemc_swarm.cosmology.cmb.spectra import LOW_ELLS
from simplemc_swarm.cosmology.observables import Requirements
from simplemc_swarm.cosmology.providers import prepare_observer
from simplemc_swarm.problems.from_spec import rebuild_problem
from tools import published_cmb
from tools.published_cmb import CMB, DESI

pytestmark = pytest.mark.usefixtures("cmb_directory")
#: Planck's ΛCDM.
POINT = {"Om": 0.3162, "Obh2": 0.02236, "h": 0.6728, "ns": 0.965, "logA": 3.0434, "tau": 0.054}


@pytest.mark.parametrize(
    "case", published_cmb.POSTERIORS, ids=lambda case: f"{case.model}-{'-'.join(case.values)}"
)
def test_posteriors_match_published_values(case):
    for name, actual in published_cmb.compute_estimates(case).items():
        expected = case.values[name]
        if not isinstance(expected, tuple):
            assert actual == pytest.approx(expected, rel=0.08)
            continue
        # DESI has CamSpec for plik, which prefers a higher N_eff, and measures curvature better.
        is_camspec = case.datasets == DESI and name in ("Nnu", "Ok")
        assert actual[0] == pytest.approx(
            expected[0], abs=(0.5 if is_camspec else 0.3) * expected[1]
        )
        assert actual[1] == pytest.approx(expected[1], rel=0.2 if is_camspec else 0.1)


@pytest.mark.parametrize("datasets", published_cmb.GAINS)
def test_cpl_chi2_improvement_matches_published_value(datasets):
    assert published_cmb.compute_gain(datasets) == pytest.approx(
        published_cmb.GAINS[datasets][0], abs=0.7
    )


@pytest.mark.parametrize("analyzer", ["pso", "imode", "peoa", "ga", "maxlike"])
def test_every_optimizer_converges_from_default_bounds(analyzer):
    problem = sw.load_problem("owaCDM", DESI, parameters={"mnu": "flat", "Nnu": "flat"})
    best, result = sw.fit(problem, seed=1), sw.fit(problem, analyzer, seed=2)
    assert best.n_agreeing > 0.8 * best.n_searches
    assert (result.chi2, result.converged) == (pytest.approx(best.chi2, abs=0.01), True)


def test_spectra_only_posterior_covers_curved_w_degeneracy():
    result = sw.sample(sw.load_problem("wCDM", "PlanckSpectra"), "importance", seed=2)
    assert (result.converged, result.status, result.log_evidence is None) == (True, {}, False)
    # ΛCDM fits only a little worse, so the posterior must reach it.
    assert sw.fit(sw.load_problem("LCDM", "PlanckSpectra"), seed=1).chi2 < result.chi2 + 6
    assert np.average(result.samples[:, 3] > -1.2, weights=result.weights) > 0.04


@pytest.mark.parametrize(
    ("datasets", "choices", "exceeded_limit"),
    [
        ("DESI_DR2+BBN+ACTLensing", {}, "θ*"),
        ("PlanckSpectra", {"Nnu": 5.5}, "N_eff"),
        ("PlanckSpectra", {"mnu": 2.0}, "mnu"),
        ("PlanckSpectra", {"Alens": 0.0}, "amplitude of lensing"),
    ],
)
def test_result_outside_trained_range_is_extrapolated(datasets, choices, exceeded_limit):
    problem = sw.load_problem("LCDM", datasets, parameters=choices)
    analyses = {
        "fit": lambda: sw.fit(problem, seed=1),
        "bootstrap": lambda: sw.bootstrap(problem, 50, seed=1, method="maxlike"),
        "profile": lambda: sw.profile(problem, "Om", seed=1, points=5, method="maxlike"),
    }
    for name, analyze in analyses.items():
        result = analyze()
        assert (result.converged, result.quote("Om")) == (False, "extrapolated"), name
        assert not any(result.errors.values())
        assert exceeded_limit in result.critical_warnings[0]
        assert "extrapolated" in result.build_tables()[0].rows[0]


def test_posterior_with_tail_outside_trained_range_is_extrapolated():
    problem = sw.load_problem("LCDM", CMB, parameters={"mnu": (1.1, 3.0), "Alens": (0, 3)})
    assert not any(
        map(
            any,
            problem.physics.find_extrapolated_points(
                sw.fit(problem, seed=1).best_point[:, None]
            ).values(),
        )
    )
    result = sw.sample(problem, "importance", seed=1).prepare_for_output(problem, with_derived=True)
    assert (result.converged, result.quote("h"), result.derived["S8"].error) == (
        False,
        "extrapolated",
        None,
    )


def compute_cpl_e_squared(a, Om, w, wa):
    return Om / a**3 + (1 - Om) * a ** (-3 * (1 + w + wa)) * np.exp(-3 * wa * (1 - a))


CPL_BOUNDS = {"w": (-3, 1), "wa": (-5, 2)}


@pytest.mark.parametrize(
    ("model", "datasets", "keywords", "cause"),
    [
        ("DGP", CMB, {}, "changes gravity"),
        ("GCG", CMB, {}, "clusters unlike"),
        ("noradLCDM", "lowE", {}, "no radiation"),
        ("OscCDM", CMB, {}, "no radiation"),
        ("waCDM", CMB, {"early_dark_energy": True}, "early dark energy"),
        ("LCDM", CMB, {"parameters": {"tau": -0.05}}, "below 0"),
        ("LCDM", CMB, {"parameters": {"A_L": 1.1}}, "Alens"),
        ("LCDM", "lowE", {"dataset_options": {"lowE": {"offset_sigma": 1}}}, "no common offset"),
        ("LCDM", CMB, {"prefact": "pre"}, "needs phy"),
        ("LCDM", "PlanckSpectra+fs8", {"parameters": {"s8": 0.8}}, "derived; set logA"),
        ("LCDM", "PlanckSpectra+CMB", {}, "twice"),
        ("LCDM", "lowE+Planck2018", {}, "twice"),
        ("LCDM", "PlanckSpectra+lowT", {}, "twice"),
        ("LCDM", "PlanckLensing+ACTLensing", {}, "twice"),
        ("LCDM", CMB, {"massive_neutrinos": 2}, "1 or 3"),
        (
            sw.define_model(e_squared=compute_cpl_e_squared, parameters=CPL_BOUNDS),
            CMB,
            {},
            "how structure grows",
        ),
    ],
)
def test_unsupported_emulator_input_is_rejected(model, datasets, keywords, cause):
    with pytest.raises(sw.InputError, match=cause):
        sw.load_problem(model, datasets, **keywords)


def test_equivalent_model_definitions_give_same_chi2():
    equivalent_models = (
        "waCDM",
        sw.define_model(w=lambda a, w, wa: w + wa * (1 - a), parameters=CPL_BOUNDS),
        sw.define_model(
            e_squared=compute_cpl_e_squared, parameters=CPL_BOUNDS, standard_matter=True
        ),
    )
    point = sw.fit(sw.load_problem("waCDM", DESI), seed=1).best_point
    actual, from_w, from_e_squared = (
        sw.load_problem(each, DESI).chi2(point) for each in equivalent_models
    )
    assert from_w == pytest.approx(actual, abs=1e-4)
    # An e_squared has radiation beside its own dark energy, and not in place of some of it.
    assert from_e_squared == pytest.approx(actual, abs=0.01)


def test_growth_data_take_s8_from_amplitude():
    joint = sw.load_problem("LCDM", ["PlanckSpectra", "fs8", lambda S8, s8: (S8 / s8 - 1) ** 2])
    assert joint.names == (*POINT, "A_planck")
    point = [*POINT.values(), 1.0]
    derived, parts = joint.derived(point), joint.chi2_parts(point)
    assert derived["s8"] == pytest.approx(0.8112, abs=0.001)  # Planck's is 0.811 ± 0.006.
    assert derived["S8"] == pytest.approx(derived["s8"] * (POINT["Om"] / 0.3) ** 0.5)
    growth_only_parts = sw.load_problem("LCDM", "fs8").chi2_parts(
        [*list(POINT.values())[:3], derived["s8"]]
    )
    assert parts["fs8"] == pytest.approx(growth_only_parts["fs8"], abs=1e-6)
    assert list(parts.values())[2] == pytest.approx((derived["S8"] / derived["s8"] - 1) ** 2)


@pytest.mark.parametrize(("datasets", "name"), [("lowE", "tau"), ("lowT", "logA")])
def test_mock_thresholds_have_nominal_coverage_for_non_gaussian_spectra(datasets, name):
    """A sky's power at each multipole is χ²-distributed about the spectrum plus Planck's noise."""
    fixed = {key: value for key, value in POINT.items() if key != name} | {"A_planck": 1.0}
    problem = sw.load_problem("LCDM", datasets, parameters=fixed)
    scan = sw.feldman_cousins(problem, name, n=4000, mock_points=5, seed=1, method="maxlike").scan()

    grid = POINT[name] + np.linspace(-1, 1, 401) * {"tau": 0.044, "logA": 0.5}[name]
    kind, noise = {"lowE": ("cmb_low_ee", 3e-4), "lowT": ("cmb_low_tt", 0)}[datasets]
    ell = np.arange(LOW_ELLS.start, LOW_ELLS.stop)[:, None]
    power = compute_spectrum_on_grid(problem, kind, grid) + noise * ell * (ell + 1) / 2
    modes = 0.5 * (2 * ell + 1)
    skies = power[:, [200]] * np.random.default_rng(1).chisquare(modes, (28, 4000)) / modes
    chi2 = skies.T @ (modes / power) + (modes * np.log(power)).sum(axis=0)
    excess = chi2[:, 200] - chi2.min(axis=1)
    for level in (0.68, 0.95):
        threshold = np.interp(POINT[name], scan.axes[0], scan.compute_threshold(level))
        assert np.mean(excess < threshold) == pytest.approx(
            level, abs=0.03 if level < 0.9 else 0.015
        )


def compute_spectrum_on_grid(problem, kind, values):
    (free,) = problem.parameters
    fixed = [Parameter(key, value, 0, 0, free=False) for key, value in problem.spec.fixed.items()]
    space = ParameterSpace((free, *fixed))
    return prepare_observer(find_model("LCDM"), space, Requirements(kind))(
        space.build_table(values[None])
    )[kind]


def test_refits_give_posteriors_error_of_tau():
    problem = sw.load_problem("LCDM", "PlanckSpectra")
    posterior, refits = sw.sample(problem, "importance", seed=1), sw.bootstrap(problem, seed=1)
    assert refits.errors == pytest.approx(posterior.errors, rel=0.11)
    study = sw.mock_study(problem, methods="fisher", n=150, seed=1)
    assert (study.converged, study.per_mock["fisher"]["failed"].sum()) == (True, 0)


@pytest.mark.usefixtures("temporary_working_directory")
def test_camb_check_of_user_model_is_saved(capsys):
    pytest.importorskip("camb")
    Path("mine.py").write_text(
        "import simplemc_swarm as sw\n"
        "bent = sw.define_model(w=lambda a, p, q: p + q * (1 - a) ** 2, "
        "parameters={'p': (-2, 0), 'q': (-6, 2)})"
    )
    Path("my.ini").write_text(
        f"[custom]\nmodel = mine.py:bent\ndatasets = {DESI}\nseed = 1\n"
        "[model]\ncheck_with_camb = 3\nmassive_neutrinos = 3"
    )
    assert cli.main(["my.ini"]) == 0
    assert "Against CAMB" in capsys.readouterr().out
    result = sw.load(next(Path("chains").glob("*.json")))
    check = result.exact_check
    assert len(check.at_samples) == 3
    assert 0 < np.abs([check.at_best_fit, *check.at_samples]).max() < 0.15
    assert (list(check.shifts), result.spec.massive_neutrinos) == (list(result.best_fit), 3)


def test_camb_check_detects_inaccurate_emulator(monkeypatch):
    pytest.importorskip("camb")
    original = coefficients.load_emulator_coefficients()
    monkeypatch.setattr(
        coefficients,
        "load_emulator_coefficients",
        lambda: original._replace(peak_basis=1.004 * original.peak_basis),
    )
    problem = sw.load_problem("LCDM", CMB, parameters={"A_planck": 1.0}, check_with_camb=4)
    result = sw.fit(problem, seed=1)
    assert "the emulator's error matters" in result.warnings[0]
    assert not result.converged


def test_camb_check_reports_unsupported_negative_mass():
    pytest.importorskip("camb")
    problem = sw.load_problem("LCDM", DESI, parameters={"mnu": -0.1}, check_with_camb=2)
    result = sw.fit(problem, seed=1)
    assert (result.exact_check.at_best_fit, result.exact_check.at_samples) == (None, [])
    best_fit_warning, samples_warning = (text for text in result.warnings if "mnu = -0.1" in text)
    assert best_fit_warning.startswith("the best fit is not checked: CAMB has no negative mass")
    assert samples_warning.startswith("2 of 2 samples are not checked")


def test_rebuilt_and_pickled_problems_match_original():
    problem = sw.load_problem("nuwaCDM", DESI, massive_neutrinos=3, parameters={"mnu": (-0.5, 0.5)})
    point = sw.fit(problem, seed=1).best_point
    for other in (
        rebuild_problem(problem.spec),
        pickle.loads(cloudpickle.dumps(problem.strip_for_workers())),
    ):
        assert other.chi2(point) == pytest.approx(problem.chi2(point), abs=1e-4)
        assert other.derived(point) == pytest.approx(problem.derived(point), rel=1e-6)
    assert (
        problem.spec.identity
        != sw.load_problem("nuwaCDM", DESI, parameters={"mnu": (-0.5, 0.5)}).spec.identity
    )


def test_plot_shows_each_spectrum_with_residuals_of_unit_scatter():
    problem = sw.load_problem("waCDM", "DESI_DR2+PlanckSpectra+PlanckLensing")
    result = sw.fit(problem, seed=1)
    assert [axes.get_xlabel() for axes in sw.plot(result, "spectra", problem).axes[1::2]] == [
        r"$\ell$"
    ] * 3 + ["$L$"]
    curves = problem.physics.compute_plot_curves(result.best_point, result.best_point[None])
    for series in curves.series[-4:]:
        assert np.std((series.values - series.fitted) / series.errors) == pytest.approx(1, abs=0.15)
    assert curves.series[-1].values[0] == pytest.approx(1.4696)  # As Planck tabulates it.
    assert curves.equation_of_state.z.max() < 3


def compute_scaling_density(z, Om, fraction):
    return 1 + fraction * Om / (1 - Om) * ((1 + z) ** 3 - 1)


def compute_transient_density(z, Om, fraction):
    return 1 + fraction * Om / (1 - Om) * (1 + z) ** 3 * np.exp(-4 * np.log((1 + z) / 200) ** 2)


def test_small_constant_early_dark_energy_fraction_matches_camb():
    pytest.importorskip("camb")
    user_model = sw.define_model(
        density=compute_scaling_density, parameters={"fraction": 0.004}, standard_matter=True
    )
    for model in (user_model, "JBP"):
        result = sw.fit(sw.load_problem(model, DESI, check_with_camb=0), seed=1)
        assert (result.is_extrapolated, abs(result.exact_check.at_best_fit) < 0.4) == (False, True)


@pytest.mark.parametrize(
    ("density", "fraction"), [(compute_transient_density, 0.01), (compute_scaling_density, 0.019)]
)
def test_other_early_dark_energy_is_beyond_emulator(density, fraction):
    user_model = sw.define_model(
        density=density, parameters={"fraction": fraction}, standard_matter=True
    )
    assert (
        "dark energy before z = 50"
        in sw.fit(sw.load_problem(user_model, DESI), seed=1).critical_warnings[0]
    )


def test_null_or_fiducial_outside_trained_range_is_extrapolated():
    null, free = (sw.load_problem("LCDM", CMB, parameters={"Alens": a}) for a in (0.0, (0, 3)))
    test = sw.significance(null, free, 20, seed=1)
    assert (test.converged, "extrapolated" in repr(test)) == (False, True)
    assert sw.mock_study(free, {"Alens": 0.2}, n=5, seed=1).is_extrapolated
    assert not sw.mock_study(free, {"Alens": 1.1}, n=5, seed=1).is_extrapolated
    assert sw.fit(null, seed=1).quote("S8") == "extrapolated"


@pytest.mark.usefixtures("temporary_working_directory")
def test_entries_apply_to_data_that_have_their_parameters():
    Path("my.ini").write_text(
        "[custom]\nmodel = LCDM\ndatasets = DESI_DR2+fs8, DESI_DR2+PlanckSpectra+fs8\n"
        "analyzername = maxlike\n[parameters]\ntau = normal 0.06 0.01\ns8 = 0.5, 1.2\n"
        "[parameters LCDM]\nAlens = 0.5, 2\n[constraints]\nlow = tau < 0.1"
    )
    without_spectra, with_spectra = (problem.spec for problem in sw.run("my.ini").problems)
    assert (without_spectra.bounds["s8"], with_spectra.bounds["Alens"]) == ([0.5, 1.2], [0.5, 2])
    assert (with_spectra.priors["tau"], with_spectra.constraints) == ([0.06, 0.01], ["tau < 0.1"])
    with pytest.raises(sw.InputError, match="Alenz applies to none"):
        sw.run("my.ini", ["parameters LCDM.Alenz=1"])
