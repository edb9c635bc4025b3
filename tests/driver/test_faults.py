"""Previous results survive unusual paths, write failures, SIGKILL and concurrent runs."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli

from ..conftest import ROOT

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

INI = "[custom]\nmodel = LCDM\ndatasets = DESI\nanalyzername = pso\n"
COMMAND = [sys.executable, str(ROOT / "driver.py"), "my.ini"]
STEM = "chains/LCDM_phy_DESI_pso_optimization"


@pytest.fixture
def previous_files():
    Path("my.ini").write_text(INI)
    return {path.name: path.read_bytes() for path in sw.run("my.ini").files}


def are_files_preserved(previous_files):
    """Return whether each file still exists, at its original path or in the archive."""
    return all(
        content in map(Path.read_bytes, Path().rglob(name))
        for name, content in previous_files.items()
    )


def test_paths_support_tilde_spaces_accents_and_percent(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    Path("données 100%.csv").write_text("0.5,90,5\n1.5,160,12")
    Path("mon essai.ini").write_text(
        "[custom]\nmodel = LCDM\ndatasets = DESI + Mine\nchainsdir = '~/résultats 5%/a #b'\n"
        "[dataset mine]\npath_to_data = ~/données 100%.csv ; H(z)\nfn = H",
        encoding="utf-8",
    )
    assert cli.main(["~/mon essai.ini"]) == 0
    assert sw.load("~/résultats 5%/a #b/LCDM_phy_DESI+Mine_auto_optimization").n_data == 14


@pytest.mark.parametrize("name", ["../../out", "/tmp/out", "<b>&$x$_^#", "=1", "é" * 200])
def test_dataset_name_is_escaped_and_cannot_leave_output_directory(name):
    Path("t.csv").write_text("0.5,90,5\n1.5,160,12")
    options = {name: {"path_to_data": "t.csv", "fn": "h"}}
    settings = {
        "datasets": f"{name}+DESI",
        "analyzername": "bootstrap",
        "report": name.startswith("<"),
    }
    sw.DriverMC(model="LCDM", dataset_options=options, **settings).executer(n=300)
    assert sorted(os.listdir()) == ["chains", "t.csv"]
    assert not [path for path in Path("chains").iterdir() if path.is_dir()]
    (names,) = Path("chains").glob("*_bootstrap.paramnames")
    assert {len(line.split("\t\t\t")) for line in names.read_text("utf-8").splitlines()} == {2}
    for html_path in Path("chains").glob("*.html"):
        assert name not in html_path.read_text("utf-8")


def test_underdetermined_fit_reports_no_spurious_errors():
    result = sw.fit(sw.load_problem("owaCDM", "6dFGS"), seed=1)
    assert result.chi2 < 1e-6
    assert [name for name, error in result.errors.items() if error] == ["Obh2"]


@pytest.mark.skipif(os.geteuid() == 0, reason="no directory is read-only for root")
def test_read_only_directory_is_rejected_before_computation(previous_files, capsys):
    Path("chains").chmod(0o555)
    assert cli.main(["my.ini"]) == 2
    assert "cannot write to chains" in capsys.readouterr().err
    Path("chains").chmod(0o755)
    assert are_files_preserved(previous_files)


def test_full_disk_prints_one_error(previous_files):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    command = [*COMMAND, "--set=custom.overwrite=True"]
    completed = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_file_size)
    assert (completed.returncode, completed.stderr.count("\n")) == (1, 1)
    assert completed.stderr.startswith("error: cannot write to chains")
    assert are_files_preserved(previous_files)


@pytest.mark.parametrize("move_count", [0, 2, 8])
@pytest.mark.parametrize("overwrite", [None, True])
def test_sigkill_during_write_preserves_previous_results(previous_files, move_count, overwrite):
    code = (
        "import itertools, os, pathlib, simplemc_swarm as sw\n"
        "move, count = pathlib.Path.replace, itertools.count()\n"
        f"allowed = lambda: next(count) < {move_count} or os.kill(os.getpid(), 9)\n"
        "pathlib.Path.replace = lambda *paths: allowed() and move(*paths)\n"
        f"sw.run('my.ini', 'custom.overwrite={overwrite}')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert are_files_preserved(previous_files)
    assert Path(f"{STEM}.json").exists() == (move_count == 0), (
        "the JSON file marks a complete result"
    )
    assert cli.main(["my.ini"]) == 0
    assert are_files_preserved(previous_files)


def test_concurrent_runs_each_save_complete_result():
    Path("my.ini").write_text(INI)
    processes = [
        subprocess.Popen([*COMMAND, f"--set=custom.seed={seed}"], stdout=subprocess.DEVNULL)
        for seed in range(3)
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    results = [sw.load(path) for path in Path("chains").rglob("*.json")]
    assert sorted(result.seed for result in results) == [0, 1, 2]
    problem = sw.load_problem("LCDM", "DESI")
    for result in results:
        assert np.min(problem.chi2(result.trail.points)) == pytest.approx(result.search_chi2)
