"""The command-line program and its output files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import simplemc_swarm as sw
from simplemc_swarm.output import plots, writers
from simplemc_swarm.output.folder import create_rows_writer

from ..conftest import ROOT
from ..helpers import COVARIANCE, MEAN

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

STEM = "chains/oLCDM_phy_DESI_pso_optimization"
NO_PLOTS = ("pso.show_contours=False", "pso.plot_fitness=False")


def run_base_config(*overrides):
    return sw.run(ROOT / "baseConfig.ini", [*NO_PLOTS, *overrides])


def read_output_files(output_directory="chains"):
    return {
        path.name: path.read_bytes()
        for path in Path(output_directory).glob("[!.]*")
        if path.is_file()
    }


def test_default_config_writes_expected_result_and_plots():
    completed = subprocess.run(
        [sys.executable, ROOT / "driver.py"], capture_output=True, encoding="utf-8"
    )
    assert completed.returncode == 0, completed.stderr
    record = json.loads(Path(f"{STEM}.json").read_text(encoding="utf-8"))
    assert record["chi2"] == pytest.approx(12.04, abs=0.01)
    assert [record["best_fit"]["Ok"], record["errors"]["Ok"]] == pytest.approx(
        [0.06, 0.07], abs=0.005
    )
    assert f"seed {record['seed']}" in completed.stdout
    assert "12.044" in completed.stdout
    assert os.listdir() == ["chains"]
    for plot in ("contours", "snapshots", "fitness"):
        assert np.asarray(Image.open(f"{STEM}_{plot}.png")).std() > 10


def test_run_without_plots_skips_slow_imports():
    code = (
        f"import sys, simplemc_swarm as sw; sw.run({str(ROOT / 'baseConfig.ini')!r}, {NO_PLOTS});"
        "print({'scipy', 'matplotlib', 'requests', 'astropy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


_WITH_CMB = "DESI_DR2+PlanckSpectra+ACTLensing"
_REDUCED_GRID_OVERRIDES = {
    "table3": ["custom.datasets=DESI+Union3", "custom.model=LCDM, waCDM"],
    "desi_dr2": [
        "custom.model=LCDM, waCDM",
        f"custom.datasets=DESI_DR2, Union3, DESI_DR2+CMB, {_WITH_CMB}, {_WITH_CMB}+Dovekie",
        f"report.overlay={_WITH_CMB}, {_WITH_CMB}+Dovekie",
        "importance.nsamp=8000",
    ],
}


@pytest.mark.parametrize("path", sorted((ROOT / "configs").rglob("*.ini")), ids=lambda p: p.stem)
def test_every_bundled_config_runs(request, path):
    text = path.read_text(encoding="utf-8")
    if "PlanckSpectra" in text:
        request.getfixturevalue("cmb_directory")
    if "Union3" in text or "Pantheon" in text:
        request.getfixturevalue("data_directory")
    overrides = [
        f"{name}.n=20" for name in ("significance", "feldman_cousins") if f"[{name}]" in text
    ]
    overrides += ["mocks.n=2", "mocks.refits=5", "mocks.scan_refits=2", "mocks.plots=no"] * (
        "[mocks]" in text
    )
    overrides += _REDUCED_GRID_OVERRIDES.get(path.stem, [])
    completed = sw.run(path, ["custom.seed=1", *overrides])
    assert not completed.failures
    assert all(np.isfinite(result.chi2) for result in completed.results.values())
    assert all(file.stat().st_size for file in completed.files)


def test_output_files_use_simplemc_formats():
    completed = run_base_config("custom.seed=1")
    result, (problem,) = completed.results["pso"], completed.problems
    assert np.loadtxt(f"{STEM}.cov", delimiter=",") == pytest.approx(result.covariance, rel=1e-9)
    assert np.loadtxt(f"{STEM}.maxlike") == pytest.approx(list(result.best_fit.values()))
    assert Path(f"{STEM}.paramnames").read_text().splitlines()[0] == "Om\t\t\t\\Omega_m"
    swarm = np.loadtxt(f"{STEM}_1.txt")
    assert swarm[:, 0].tolist() == np.repeat(range(50), 30).tolist()
    assert problem.chi2(swarm[:, 1:]).min() == pytest.approx(result.search_chi2)
    summary = Path(f"{STEM}_Summary.txt").read_text().splitlines()
    assert summary[:2] == ["SUMMARY", "-------"]
    assert "maxlike: 6.0218" in summary
    assert summary[-1].startswith("Elapsed time: ")

    record = json.loads(Path(f"{STEM}.json").read_text(encoding="utf-8"))
    names = "analyzer seed best_fit errors chi2 chi2_parts n_data aic bic"
    names += " n_evaluations seconds converged"
    assert all(record[name] == getattr(result, name) for name in names.split())
    assert (record["format_version"], record["settings"]["pso"]["nparticles"]) == (1, 30)
    assert record["derived"]["H0"]["error"] == pytest.approx(100 * result.errors["h"])


def test_save_like_writes_half_chi2_in_first_column():
    (problem,) = run_base_config("pso.save_like=True").problems
    swarm = np.loadtxt(f"{STEM}_1.txt")
    assert swarm[:, 0] == pytest.approx(problem.chi2(swarm[:, 1:]) / 2, rel=1e-7)


def test_missing_error_is_saved_as_null_and_plot_is_written():
    run_base_config("parameters.Ok=-0.3, 0", "pso.show_contours=True")
    record = json.loads(Path(f"{STEM}.json").read_text(encoding="utf-8"))
    assert (record["errors"]["Ok"], record["status"]) == (None, {"Ok": "on its upper bound"})
    assert Path(f"{STEM}_contours.png").exists()


def test_animation_has_one_frame_per_iteration():
    run_base_config("pso.animate=True", "pso.iterations=4")
    assert Image.open(f"{STEM}_swarm.gif").n_frames == 4


def test_ellipses_enclose_stated_probability():
    from matplotlib.path import Path as Outline

    samples = np.random.default_rng(1).multivariate_normal(MEAN[:2], COVARIANCE[:2, :2], 20_000)
    for probability in (0.6827, 0.9545):
        outline = Outline(plots.compute_ellipse(MEAN[:2], COVARIANCE[:2, :2], probability).T)
        assert outline.contains_points(samples).mean() == pytest.approx(probability, abs=0.01)


def test_previous_results_are_archived_and_reported():
    snapshots = []
    for seed in range(3):
        notes = run_base_config(f"custom.seed={seed}").notes
        if snapshots:
            assert (
                read_output_files(notes[-1].removeprefix("Earlier results were moved to "))
                == snapshots[-1]
            )
        snapshots.append(read_output_files())
    assert len(os.listdir("chains/earlier")) == 2


def test_overwrite_false_raises_and_true_replaces_only_result_files():
    run_base_config("custom.seed=1")
    Path(f"{STEM}_notes.txt").write_text("mine")
    original_files = read_output_files()
    with pytest.raises(sw.InputError, match="overwrite"):
        run_base_config("custom.overwrite=False")
    assert read_output_files() == original_files
    run_base_config("custom.seed=2", "custom.overwrite=True", "pso.compute_errors=False")
    assert set(original_files) - set(read_output_files()) == {f"{Path(STEM).name}.cov"}, (
        "no stale covariance"
    )
    assert not Path("chains/earlier").exists()


def test_failed_write_preserves_previous_results(monkeypatch):
    run_base_config()
    original_files = read_output_files()

    def raise_disk_full(*arguments, **keywords):
        raise OSError("no space left")

    monkeypatch.setattr(writers.np, "savetxt", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        run_base_config("custom.overwrite=True")
    assert read_output_files() == original_files
    assert not list(Path("chains").glob(".writing*"))


def test_multiple_analyzers_write_separate_files_and_common_plot():
    completed = run_base_config("custom.analyzername=pso, maxlike", "custom.chainsdir=résumé 100%")
    assert completed.results["pso"].chi2 == pytest.approx(
        completed.results["maxlike"].chi2, abs=1e-7
    )
    assert len(list(Path("résumé 100%").glob("*_optimization.json"))) == 2
    assert Path("résumé 100%/oLCDM_phy_DESI_comparison_convergence.png") in completed.files


@given(arrays(float, array_shapes(min_dims=2, max_dims=2)))
def test_rows_round_trip_to_nine_significant_digits(tmp_path_factory, table):
    path = tmp_path_factory.getbasetemp() / "rows.txt"
    create_rows_writer(table)(path)
    np.testing.assert_allclose(np.loadtxt(path, ndmin=2).reshape(table.shape), table, rtol=6e-9)
