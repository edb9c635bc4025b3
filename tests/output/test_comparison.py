"""Chain files, comparisons and the report."""

import csv
import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.inference import comparison
from simplemc_swarm.inference.sample import SamplingAnalyzer
from simplemc_swarm.samplers.catalog import SAMPLERS

from ..helpers import build_gaussian_problem

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

INI = """[custom]
model = LCDM
datasets = DESI
seed = 1
[emcee]
walkers = 32
nsamp = 300
[mcmc]
nsamp = 5000
[nested]
nlivepoints = 100
[importance]
nsamp = 3000
"""


def run_config(*overrides, text=INI):
    Path("my.ini").write_text(text)
    return sw.run("my.ini", overrides)


def find_output_file(completed_run, suffix):
    return next(path for path in completed_run.files if path.name.endswith(suffix))


@pytest.mark.parametrize("name", SAMPLERS)
def test_chains_load_in_getdist(name):
    from getdist import loadMCSamples

    completed_run = run_config(f"custom.analyzername={name}")
    result, (problem,) = completed_run.results[name], completed_run.problems
    chain = loadMCSamples(
        str(find_output_file(completed_run, ".json").with_suffix("").resolve()), no_cache=True
    )
    assert (chain.numrows, chain.sampler) == (len(result.weights), result.kind)
    assert chain.getMeans()[:3] == pytest.approx(list(result.mean.values()), rel=1e-7)
    assert (chain.ranges.getLower("Om"), chain.ranges.getUpper("h")) == (0.01, 1.0)
    assert chain.paramNames.getRunningNames() == list(problem.names)
    assert chain.paramNames.parWithName("Om").label == r"\Omega_m"
    points = chain.samples[:, :3]
    for derived, values in problem.derived(points).items():
        assert chain[derived] == pytest.approx(values, rel=1e-7)
    assert chain["chi2_DESI"] == pytest.approx(problem.chi2_parts(points)["DESI"], abs=1e-5)
    assert chain.loglikes == pytest.approx(-chain["DESI_like"] - chain["theory_prior"], abs=1e-6)
    assert np.loadtxt(find_output_file(completed_run, ".covmat"), delimiter=",") == pytest.approx(
        result.covariance
    )
    assert f"converged: {result.converged}" in find_output_file(
        completed_run, "_Summary.txt"
    ).read_text("utf-8")


def test_simplemc_sampler_keys_are_supported():
    completed_run = run_config(
        "custom.analyzername=emcee",
        "custom.getdist=1",
        "custom.corner=1",
        "custom.simpleplot=1",
        "custom.addDerived=1",
    )
    assert find_output_file(completed_run, "_1.txt").name == "LCDM_phy_DESI_emcee_32_walkers_1.txt"
    assert len([path for path in completed_run.files if path.suffix == ".png"]) == 3
    derived = json.loads(find_output_file(completed_run, ".json").read_text("utf-8"))["derived"]
    assert derived["H0"]["error"] == pytest.approx(100 * completed_run.results["emcee"].errors["h"])
    with pytest.raises(sw.InputError, match="run importance, smc or nested"):
        run_config("custom.analyzername=emcee", "custom.mcevidence=True")


@pytest.mark.parametrize("name", ["pso", "ga", "maxlike", "nested"])
def test_saved_result_loads_with_all_fields(name):
    completed_run = run_config(f"custom.analyzername={name}")
    original, loaded = (
        completed_run.results[name],
        sw.load(find_output_file(completed_run, ".json")),
    )
    for field, value in msgspec.structs.asdict(original).items():
        if isinstance(value, np.ndarray):
            assert getattr(loaded, field) == pytest.approx(value, rel=1e-8)
        elif field == "trail":
            assert loaded.trail.points == pytest.approx(value.points)
            assert np.array_equal(loaded.trail.generation, value.generation)
        elif field not in ("settings", "columns"):
            assert getattr(loaded, field) == value


def test_analyzer_comparison_is_written_in_every_format(capsys):
    Path("my.ini").write_text(INI.replace("LCDM", "wCDM"))
    assert cli.main(["my.ini", "--set", "custom.analyzername=pso, ga, nested, importance"]) == 0
    assert "All 4 analyzers reach χ² = 12.700" in capsys.readouterr().out
    stem = "chains/wCDM_phy_DESI_comparison"
    rows = {
        row["analyzer"]: row
        for row in csv.DictReader(Path(f"{stem}.csv").read_text("utf-8").splitlines())
    }
    fit, reference = rows["pso"], rows[rows["pso"]["reference"]]
    assert float(fit["w_shift"]) == pytest.approx(
        (float(fit["w"]) - float(reference["w"])) / float(reference["w_error"])
    )
    assert float(fit["w_error_ratio"]) == pytest.approx(
        float(fit["w_error"]) / float(reference["w_error"])
    )
    assert json.loads(Path(f"{stem}.json").read_text("utf-8"))["results"][0]["w"] == float(fit["w"])
    assert Path(f"{stem}.tex").read_text("utf-8").isascii()
    html = Path(f"{stem}.html").read_text("utf-8")
    assert html.count('<img src="data:image/png;base64,') == 5
    assert not re.search(r'(src|href)="(?!data:)', html)
    assert all(text in html for text in ("arXiv:2404.03002", "Speagle", "seed 1", "numpy"))


@pytest.mark.usefixtures("disabled_rendering")
def test_model_and_dataset_lists_yield_criterion_differences():
    text = (
        INI
        + "[parameters]\nOk = -0.2, 0.2\n[parameters LCDM]\nOm = 0.2, 0.4\n"
        + "[dataset DESI]\noffset_sigma = 3"
    )
    completed_run = run_config(
        "custom.model=LCDM, oLCDM",
        "custom.datasets=DESI, DESI_DR2",
        "custom.analyzername=maxlike, importance",
        text=text,
    )
    flat, curved = (
        completed_run.results[f"{model} DESI importance"] for model in ("LCDM", "oLCDM")
    )
    assert flat.settings["bounds"] == {"Om": [0.2, 0.4], "Obh2": [0.015, 0.035], "h": [0.4, 1.0]}
    assert curved.settings["bounds"]["Ok"] == [-0.2, 0.2]
    assert [len(group.rows[0].differences) for group in completed_run.groups] == [0, 4, 0, 4]
    expected = {
        "chi2": -0.702,
        "aic": 1.298,
        "bic": 1.783,
        "log_evidence": curved.log_evidence - flat.log_evidence,
        "dic": curved.dic - flat.dic,
        "sigma": 0.702**0.5,
    }
    assert completed_run.groups[1].rows[1].differences == pytest.approx(expected, abs=0.01)
    with pytest.raises(sw.InputError, match=r"\[parameters\] wa applies to none"):
        run_config("custom.model=LCDM, oLCDM", "parameters.wa=0")


def test_included_results_are_compared_without_recomputation(monkeypatch):
    saved_path = find_output_file(run_config("custom.analyzername=importance"), ".json")
    monkeypatch.setattr(SamplingAnalyzer, "run_analysis", None)
    combined_run = run_config("custom.analyzername=maxlike", f"custom.include={saved_path}")
    assert [row.label for row in combined_run.groups[0].rows] == ["maxlike", "importance"]
    replotted = run_config("custom.analyzername=none", f"custom.include={saved_path}")
    assert find_output_file(replotted, "_data.png").exists()
    with pytest.raises(sw.InputError, match=r"\[custom\] include: .*not the whole result"):
        run_config(f"custom.include={find_output_file(replotted, '.json')}")


def test_failed_analyzer_does_not_discard_other_results(monkeypatch, capsys):
    def raise_runtime_error(*arguments, **keywords):
        raise RuntimeError("a <fault>")

    monkeypatch.setattr(SamplingAnalyzer, "run_analysis", raise_runtime_error)
    Path("my.ini").write_text(INI)
    assert cli.main(["my.ini", "--set", "custom.analyzername=pso, emcee, maxlike"]) == 1
    assert "emcee failed" in capsys.readouterr().err
    assert len(list(Path("chains").glob("*_optimization.json"))) == 2
    assert "a &lt;fault&gt;" in Path("chains/LCDM_phy_DESI_comparison.html").read_text("utf-8")


def test_user_parameter_names_are_escaped():
    problem = sw.Problem.from_residuals(lambda p: p, {"=<b>x_1$": (-5, 5), "50%": (-5, 5)})
    sw.compare(
        [sw.fit(problem, "pso", seed=1), sw.sample(problem, "importance", seed=1, nsamp=2000)],
        "out/mine",
    )
    assert "<b>" not in Path("out/mine.html").read_text("utf-8")
    assert r"x\_1\$ & 50\%" in Path("out/mine.tex").read_text("utf-8")
    assert ",'=<b>x_1$," in Path("out/mine.csv").read_text("utf-8")
    assert Path("out/mine_triangle.png").exists()


def test_fisher_accuracy_description_detects_skewness():
    assert comparison.describe_fisher_accuracy(
        sw.sample(build_gaussian_problem(), "importance", seed=1)
    ) == ["The Fisher ellipses represent the posterior well."]
    skewed = sw.Problem.from_residuals(lambda p: np.log(p) / 0.5, {"x": (0.01, 30)})
    verdict, detail = comparison.describe_fisher_accuracy(sw.sample(skewed, "importance", seed=1))
    assert "misrepresent" in verdict
    assert all(phrase in detail for phrase in ("below the mean", "towards high values"))


def test_plot_curves_match_model_predictions(data_directory):
    problem = sw.load_problem("waCDM", "DESI_DR2+Union3")
    best = np.array([0.33, 0.022, 0.66, -0.7, -1.0])
    series, band = problem.physics.compute_plot_curves(best, np.empty((0, 5)))
    assert band.best == pytest.approx(-0.7 - band.z / (1 + band.z), abs=1e-8)
    *bao, supernovae = series
    assert [len(data_series.z) for data_series in series] == [1, 6, 6, 22]
    assert (
        max(
            np.abs((data_series.values - data_series.fitted) / data_series.errors).max()
            for data_series in bao
        )
        < 3
    )
    covariance = np.loadtxt(data_directory / "sn_data/Union3/mag_covmat.txt")[1:].reshape(22, 22)
    residuals = supernovae.values - supernovae.fitted
    assert residuals @ np.linalg.solve(covariance, residuals) == pytest.approx(
        problem.chi2_parts(best)["Union3"]
    )


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("w + wa < 0", [True, False]),
        ("-w>2*wa-1e0", [True, True]),
        ("0.5 WA <= -w - Ok - 0.5", [True, False]),
    ],
)
def test_constraint_excludes_violating_points(text, allowed):
    problem = sw.load_problem("waCDM", "DESI", prefact="pre").constrained(text)
    assert np.isfinite(problem.chi2([[0.3, 30, -1, 0.5], [0.3, 30, -0.2, 0.5]])).tolist() == allowed


@pytest.mark.parametrize(
    "text", ["w + wa", "w * wa < 0", "0 < w < 1", "w0 < 0", "w <", "exit() < 1"]
)
def test_invalid_constraint_is_rejected(text):
    with pytest.raises(sw.InputError):
        sw.load_problem("waCDM", "DESI").constrained(text)


def test_driver_mc_returns_simplemc_sampler_keys():
    driver = sw.DriverMC(model="LCDM", datasets="DESI", analyzername="nested")
    result = driver.executer(seed=1, nlivepoints=60)["result"]
    assert len(result["samples"]) == len(result["weights"]) == len(result["loglikes"])
    assert result["maxlike"] <= result["loglikes"].min()


@pytest.mark.usefixtures("disabled_rendering")
def test_constraint_applies_to_model_with_one_fixed_parameter():
    completed_run = run_config(
        "custom.model=LCDM, wCDM", "custom.analyzername=maxlike", "constraints.early=w + wa < -1.2"
    )
    assert completed_run.results["wCDM DESI maxlike"].best_fit["w"] < -1.2
    assert completed_run.results["LCDM DESI maxlike"].settings["constraints"] == []


def test_truncated_chain_is_rejected():
    completed_run = run_config("custom.analyzername=importance")
    chain = find_output_file(completed_run, "_1.txt")
    chain.write_text("".join(chain.read_text().splitlines(keepends=True)[:20]))
    with pytest.raises(sw.InputError, match="its chain has 20 of"):
        sw.compare([find_output_file(completed_run, ".json")], "out/mine")
