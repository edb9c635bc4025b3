"""Comparability of results, reporting of unused options, and false convergence."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.likelihoods.files.cache import CACHE_VARIABLE
from simplemc_swarm.likelihoods.files.releases import DATA_VARIABLE

from ..helpers import EvaluationRecorder

pytestmark = pytest.mark.usefixtures("temporary_working_directory", "disabled_rendering")


def run_ini(text, **custom):
    keys = "".join(f"{key} = {value}\n" for key, value in ({"seed": 1} | custom).items())
    Path("my.ini").write_text(f"[custom]\n{keys}{text}")
    return sw.run("my.ini")


def test_models_with_different_sound_horizons_are_compared_with_free_rd():
    run_result = run_ini("", model="LCDM, OscCDM", datasets="DESI_DR2+SH0ES")
    assert [problem.spec.prefact for problem in run_result.problems] == ["pre", "pre"]
    assert run_result.groups[1].rows[0].differences["aic"] == pytest.approx(-0.27, abs=0.02)
    physical = sw.fit(sw.load_problem("LCDM", "DESI_DR2+SH0ES"), seed=1)
    groups = sw.compare([physical, run_result.groups[1].rows[0].result], "mixed").groups
    assert groups[1].rows[0].differences == {}


@pytest.mark.parametrize(
    "edit", [lambda rows: [*rows, "2.1 210 9"], lambda rows: ["0.1 75 5", *rows[1:]]]
)
def test_result_from_modified_table_has_no_differences(edit):
    rows = [f"{z} {70 * (0.3 * (1 + z) ** 3 + 0.7) ** 0.5} 5" for z in np.linspace(0.1, 2, 16)]
    keys = {"datasets": "generic", "fn": "h", "path_to_data": "h.txt"}
    Path("h.txt").write_text("\n".join(rows))
    stem = run_ini("", model="LCDM", **keys).files[-1]
    assert run_ini("", model="wCDM", include=stem, **keys).groups[1].rows[0].differences
    Path("h.txt").write_text("\n".join(edit(rows)))
    assert not run_ini("", model="wCDM", include=stem, **keys).groups[1].rows[0].differences


def test_best_fit_to_other_data_is_rejected():
    null, problem = (sw.load_problem(model, "DESI_DR2") for model in ("LCDM", "wCDM"))
    with pytest.raises(sw.InputError, match="best must be a result of fit on this problem"):
        sw.significance(null, problem, n=50, best=sw.fit(sw.load_problem("wCDM", "DESI"), seed=1))
    result = sw.significance(null, problem, n=400, best=sw.fit(problem, seed=1), seed=1)
    assert result.p_value == pytest.approx(result.asymptotic_p_value, abs=0.06)


def test_significance_excludes_free_sound_horizon():
    null, other = (sw.load_problem(model, "DESI_DR2+SH0ES") for model in ("LCDM", "OscCDM"))
    with pytest.raises(sw.InputError, match='load both with prefact="pre"'):
        sw.significance(null, other)
    # Without a measurement of h, the two ways to get r_d are the same model.
    null, other = (
        sw.load_problem("LCDM", "DESI_DR2"),
        sw.load_problem("wCDM", "DESI_DR2", prefact="pre"),
    )
    result = sw.significance(null, other, n=20, seed=1)
    assert (result.extra_parameters, result.delta_chi2) == (1, pytest.approx(1.25, abs=0.01))


def define_unnamed_model(power):
    return sw.define_model(w=lambda a, q: -1 + q * a**power, parameters={"q": (-1, 0.9)})


def test_unnamed_models_with_same_parameters_form_separate_groups():
    fits = [
        sw.fit(sw.load_problem(define_unnamed_model(power), "DESI_DR2"), seed=1)
        for power in (1, 4, 1)
    ]
    groups = sw.compare(fits, "out").groups
    assert [len(group.rows) for group in groups] == [2, 1]
    assert groups[1].rows[0].differences["chi2"] == fits[1].chi2 - fits[0].chi2


def test_plot_rejects_problem_with_other_model_or_data():
    cpl, other = (sw.load_problem(model, "DESI_DR2+CMB") for model in ("waCDM", "BA"))
    fits = {"CPL": sw.fit(cpl, seed=1), "BA": sw.fit(other, seed=1)}
    with pytest.raises(sw.InputError, match="expected the model and data of the result"):
        sw.plot(fits["CPL"], "eos", other)
    last_values = [line.get_ydata()[-1] for line in sw.plot(fits, "eos", other).axes[0].lines[:2]]
    assert last_values == pytest.approx(
        [float(f.problem.predict("w", 2.33, f.best_point)) for f in fits.values()], abs=1e-3
    )
    with pytest.raises(sw.InputError, match="expected the model and data of the result"):
        sw.plot(fits["CPL"], "data", sw.load_problem("waCDM", "DESI"))
    with pytest.raises(sw.InputError, match="does not accept parameters"):
        sw.plot(fits["CPL"], "convergence", parameters=["w"])


def test_labeled_results_plot_each_equation_of_state():
    problems = {data: sw.load_problem("waCDM", data) for data in ("DESI_DR2+CMB", "DESI+CMB")}
    fits = {data: sw.fit(problem, seed=1) for data, problem in problems.items()}
    for problem_argument in (problems["DESI+CMB"], list(problems.values())):
        (axes,) = sw.plot(fits, "eos", problem_argument).axes
        today = {line.get_label(): line.get_ydata()[0] for line in axes.lines[:2]}
        assert today == pytest.approx({k: fit.best_fit["w"] for k, fit in fits.items()}, abs=1e-4)


@pytest.mark.parametrize("analyze", [sw.sample, sw.bootstrap])
def test_checkpoint_is_not_resumed_after_chi2_change_near_best_fit(analyze):

    def build_problem(perturbation):
        def compute_residuals(p):
            return (p - 3) / 0.01 + perturbation * (np.abs(p - 3.01) < 0.005)

        return sw.Problem.from_residuals(compute_residuals, {"x": (-10, 10)})

    def raise_interrupt(text):
        if text.startswith(("step 50", "4000")):
            raise KeyboardInterrupt

    keys = {"seed": 1} | ({"n": 9000} if analyze is sw.bootstrap else {})
    with pytest.raises(KeyboardInterrupt):
        analyze(build_problem(np.int8(0)), checkpoint="run", progress=raise_interrupt, **keys)
    edited = analyze(build_problem(np.int8(1)), checkpoint="run", **keys)
    assert (edited.samples == analyze(build_problem(np.int8(1)), **keys).samples).all()
    (backup,) = Path().glob("*.set-aside-1")
    assert any(f"not resumed; its checkpoint is now {backup}" in each for each in edited.warnings)


def test_checkpoint_detects_change_of_likelihood_code():
    functions = (lambda H0: (H0 - 70) ** 2, lambda H0: (H0 - 70) ** 2 + (np.abs(H0 - 70.3) < 1e-9))
    first, edited = (
        sw.load_problem("LCDM", ["DESI_DR2", sw.define_likelihood("mine", chi2=each)])
        for each in functions
    )

    def raise_interrupt(text):
        if text.startswith("step 50"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.sample(first, checkpoint="run", progress=raise_interrupt, seed=1)
    restarted = sw.sample(edited, checkpoint="run", seed=1)
    assert restarted.diagnostics["resumed_evaluations"] == 0
    assert "was not resumed" in restarted.warnings[0]
    assert sw.sample(first, checkpoint="run", seed=1).diagnostics["resumed_evaluations"] > 0


def test_included_results_read_data_from_datadir(data_directory, monkeypatch):
    monkeypatch.delenv(DATA_VARIABLE)
    stem = run_ini("", model="LCDM", datasets="Union3", datadir=data_directory).files[-1]
    monkeypatch.setenv(CACHE_VARIABLE, "empty")
    monkeypatch.setattr("requests.get", lambda *_, **__: pytest.fail("it tried to download"))
    run_result = run_ini("", analyzername="none", include=stem, datadir=data_directory)
    assert run_result.groups[0].representative_row.result.problem.terms[0].name == "Union3"


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize("key", [{"offset_sigma": 0.03}, {"free_offset": False}, {"fn": "h"}])
def test_unused_supernova_option_is_rejected(key):
    with pytest.raises(sw.InputError, match=rf"\[dataset Union3\].*{next(iter(key))}"):
        sw.load_problem("LCDM", "Union3", dataset_options={"Union3": key})


def test_unused_options_are_reported():
    for keyword in ({"path_to_data": "mine.txt"}, {"bin_edges": [0, 1]}):
        with pytest.raises(sw.InputError, match="would have no effect"):
            sw.load_problem("LCDM", "DESI", **keyword)
    with pytest.warns(UserWarning, match="sound_horizon has no effect"):
        problem = sw.load_problem("LCDM", "DESI", prefact="pre", sound_horizon="brieden")
    assert "opt_k, ftol" in sw.fit(problem, "pso", opt_k=5, ftol=0.1).warnings[0]
    with pytest.raises(sw.InputError, match="repeats: applies to a single fit"):
        sw.bootstrap(problem, method="pso", repeats=3)
    run_result = run_ini(
        "[start]\nOm = 0.2, 0.4", model="LCDM", datasets="DESI", analyzername="importance"
    )
    assert run_result.notes == ("No effect on this run: [start]",)


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize("analyzer", ["pso", "ga"])
def test_population_above_minimum_is_not_converged(analyzer):
    problem = sw.load_problem("OscCDM", "DESI_DR2+Union3")
    lowest = sw.fit(problem, seed=1, min_searches=500).chi2
    results = [sw.fit(problem, analyzer, seed=seed, repeats=2) for seed in range(15)]
    suboptimal = [result for result in results if result.chi2 > lowest + 0.01]
    assert any(result.n_agreeing == 2 for result in suboptimal)
    assert not any(result.converged for result in suboptimal)


@pytest.mark.usefixtures("data_directory")
def test_default_multimodal_refits_match_larger_search():
    problem = sw.load_problem("OscCDM", "DESI_DR2+Union3")
    default, thorough = (
        sw.bootstrap(problem, 32, seed=1, **options)
        for options in ({}, {"method": "auto", "min_searches": 150})
    )
    assert default.settings["bootstrap"]["optimizers"][0]["name"] == "auto"
    assert default.sample_chi2 == pytest.approx(thorough.sample_chi2, abs=0.015)


@pytest.mark.parametrize(
    ("model", "data", "is_regular"),
    [
        ("wCDM", "DESI_DR2", True),
        ("LsCDM", "DESI_DR2+CMB", False),
        ("nuLCDM", "DESI_DR2+CMB", False),
        ("GCG", "DESI_DR2+CMB", True),
    ],
)
def test_asymptotic_significance_requires_wilks_conditions(model, data, is_regular):
    problems = (sw.load_problem(each, data) for each in ("LCDM", model))
    assert (sw.significance(*problems, n=20, seed=1).asymptotic_p_value is not None) == is_regular


@pytest.mark.skipif(not find_spec("pyswarms"), reason="needs pyswarms")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_diverging_pyswarms_evaluates_only_finite_points():
    recorder = EvaluationRecorder(lambda p: 100 * ((p - 0.3) ** 2).sum(axis=1))
    problem = sw.Problem.from_chi2(recorder, [(-1, 1)] * 2)
    keys = {"repeats": 1, "iterations": 2000, "opt_w": 1.5, "opt_c1": 2, "opt_c2": 2}
    result = sw.fit(problem, "pso", engine="pyswarms", seed=1, **keys)
    assert np.isfinite(recorder.points).all()
    assert "inertia 1.5" in result.warnings[0]
