"""Chunked execution on processes, executors and MPI; checkpoints; worker crashes."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import loky
import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.core import storage
from simplemc_swarm.inference.refits.refit import Refitter
from simplemc_swarm.parallel import checkpoint, pool

from ..conftest import ROOT
from ..helpers import BOUNDS, build_gaussian_problem, compute_whitened_residuals

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

MODEL = (
    "import numpy as np\nimport simplemc_swarm as sw\n"
    "mine = sw.define_model(w=lambda z, w0: w0 + 0 * np.exp(z * 0), parameters={'w0': (-2, 0)})"
)
INI = (
    "[custom]\nmodel = mine.py:mine\ndatasets = DESI_DR2\nanalyzername = bootstrap\nseed = 1\n"
    "[bootstrap]\nn = {}\nmethod = peoa\nmax_evaluations = 250\n"
)
COMMAND = [sys.executable, str(ROOT / "driver.py"), "my.ini"]
STEM = "chains/mine_phy_DESI_DR2_bootstrap"


def write_model_and_config(mock_count):
    Path("mine.py").write_text(MODEL)
    Path("my.ini").write_text(INI.format(mock_count))


@pytest.fixture(scope="module")
def process_executor():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.mark.usefixtures("eager_workers")
def test_result_is_independent_of_executor(process_executor):
    write_model_and_config(2500)
    (serial,) = sw.run("my.ini").results.values()
    with ThreadPoolExecutor(3) as threads:
        parallel_runs = [
            sw.run("my.ini", executor=executor) for executor in (threads, process_executor)
        ]
    for completed in (*parallel_runs, sw.run("my.ini", "bootstrap.nproc=3")):
        assert (completed.results["bootstrap"].samples == serial.samples).all()
        assert completed.results["bootstrap"].evaluations == serial.evaluations


def test_every_estimator_runs_in_worker_process(process_executor, monkeypatch):
    monkeypatch.setattr(Refitter, "choose_chunk_size", lambda *_: 40)
    null, problem = (sw.load_problem(name, "DESI+fs8") for name in ("LCDM", "wCDM"))
    for run_estimator in (
        lambda **keywords: sw.profile(problem, "Age", **keywords),
        lambda **keywords: sw.feldman_cousins(problem, "w", n=20, mock_points=4, **keywords),
        lambda **keywords: sw.significance(null, problem, n=80, **keywords),
        lambda **keywords: sw.mock_study(problem, n=30, **keywords),
    ):
        assert (
            run_estimator(seed=1, executor=process_executor).build_tables()
            == run_estimator(seed=1).build_tables()
        )


@pytest.mark.usefixtures("fake_simplemc")
def test_simplemc_model_runs_in_worker_process(process_executor):
    problem = sw.load_problem("simplemc:LCDM", "DESI")
    best = sw.fit(problem, "maxlike")
    serial, parallel = (
        sw.bootstrap(problem, 4, seed=1, best=best, executor=executor)
        for executor in (None, process_executor)
    )
    assert (serial.samples == parallel.samples).all()


def test_mpi_run_reproduces_serial_chain():
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not launcher:
        pytest.skip("needs the mpich package")
    write_model_and_config(2500)
    sw.run("my.ini", "custom.chainsdir=alone")
    completed = subprocess.run([launcher, "-n", "3", *COMMAND], capture_output=True, timeout=120)
    assert (completed.returncode, completed.stdout.count(b"Saved:")) == (0, 1), completed.stderr
    assert Path(f"{STEM}_1.txt").read_bytes() == next(Path("alone").glob("*_1.txt")).read_bytes()
    failed = subprocess.run(
        [launcher, "-n", "2", *COMMAND, "--set=bootstrap.n=0"], capture_output=True, timeout=60
    )
    assert (failed.returncode != 0, failed.stderr.count(b"error:")) == (True, 1)


def test_killed_run_resumes_and_changed_settings_archive_checkpoint():
    write_model_and_config(12_000)
    setup_code = (
        "from simplemc_swarm.parallel import checkpoint as c; c.SAVE_INTERVAL_SECONDS = 0\n"
    )
    setup_code += "from simplemc_swarm.parallel import pool as p; p.MIN_SECONDS_TO_START = 0\n"
    code = setup_code + "import simplemc_swarm as sw; sw.run('my.ini', 'bootstrap.nproc=2')"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        while len(list(Path(f"{STEM}.resume").glob("1-*.npz"))) < 3 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
        process.communicate(timeout=20)  # This also waits for the workers to exit.
    for override in ("bootstrap.n=50", "custom.seed=2", "parameters.Om=0.2, 0.4"):
        (other,) = sw.run("my.ini", override).results.values()
        assert other.settings["bootstrap"]["resumed_chunks"] == 0
        assert f"{STEM}.resume.set-aside-1" in other.warnings[0]
        Path(f"{STEM}.resume.set-aside-1").rename(f"{STEM}.resume")
    next(Path(f"{STEM}.resume").glob("1-*.npz")).write_bytes(b"damaged")
    (resumed,) = sw.run("my.ini").results.values()
    (fresh,) = sw.run("my.ini", "bootstrap.nproc=2").results.values()
    assert json.loads(Path(f"{STEM}.json").read_text("utf-8"))["evaluations"] == resumed.evaluations
    assert resumed.settings["bootstrap"]["resumed_chunks"] >= 2
    assert (resumed.samples == fresh.samples).all()
    assert not Path(f"{STEM}.resume").exists()


def test_interrupted_run_preserves_random_seed_and_reports_remaining_time(monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_INTERVAL_SECONDS", 1e9)
    lines = []

    def record_and_interrupt(text):
        lines.append(text)
        if text.startswith("8000"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sw.bootstrap(
            build_gaussian_problem(), 12_000, checkpoint="run", progress=record_and_interrupt
        )
    resumed = sw.bootstrap(build_gaussian_problem(), 12_000, checkpoint="run")
    assert (lines[-1], resumed.settings["bootstrap"]["resumed_chunks"]) == (
        "8000 of 12000 refits, 0 s left",
        2,
    )
    assert (
        resumed.samples == sw.bootstrap(build_gaussian_problem(), 12_000, seed=resumed.seed).samples
    ).all()


@pytest.mark.usefixtures("eager_workers")
def test_worker_crash_raises_fit_error():
    parent_pid = os.getpid()
    crashing_problem = sw.Problem.from_residuals(
        lambda p: compute_whitened_residuals(p) if os.getpid() == parent_pid else os._exit(1),
        BOUNDS,
    )
    with pytest.raises(sw.FitError, match="worker process died"):
        sw.bootstrap(crashing_problem, 2000, method="pso", nproc=2)


def test_short_run_starts_no_worker_process(monkeypatch):
    monkeypatch.setattr(loky, "ProcessPoolExecutor", None)
    monkeypatch.setattr(pool, "MIN_SECONDS_TO_START", 60)
    assert sw.bootstrap(build_gaussian_problem(), 9000, seed=1, nproc=4).converged
    assert sw.bootstrap(build_gaussian_problem(), 100, seed=1, nproc=4, method="pso").converged
    expensive_problem = sw.Problem.from_residuals(compute_whitened_residuals, BOUNDS, cheap=False)
    assert sw.fit(expensive_problem, "pso", seed=1, nproc=4).converged
    assert sw.bootstrap(expensive_problem, 50, seed=1, nproc=4).converged


def test_peak_memory_scales_with_sample_size():
    peaks = []
    for mock_count in (8000, 80_000):
        tracemalloc.start()
        samples = sw.bootstrap(build_gaussian_problem(), mock_count, seed=1).samples
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.diff(peaks) < 10 * samples.nbytes


def test_corrupted_chunk_never_loads_as_different_data():
    arrays, path = {"a": np.arange(3.0), "b": np.ones(2)}, Path("chunk.npz")
    storage.write_arrays(path, arrays)
    content = path.read_bytes()
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 16]) + content[index + 1 :])
        assert repr(storage.read_arrays(path)) in ("None", repr(arrays))
