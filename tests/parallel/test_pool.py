"""Spawned worker processes: serialization, exception propagation and termination."""

import ast
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

import simplemc_swarm as sw
from simplemc_swarm.parallel import pool
from simplemc_swarm.parallel.pool import distribute_evaluations

from ..conftest import ROOT
from ..helpers import BOUNDS, MEAN, compute_whitened_residuals

pytestmark = pytest.mark.usefixtures("temporary_working_directory", "eager_workers")

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
POSIX_NAMES = {
    *("fork", "forkpty", "register_at_fork", "getuid", "geteuid", "killpg", "setsid", "sysconf"),
    *("sched_getaffinity", "SIGKILL", "SIGALRM", "SIGHUP", "SIGPIPE"),
}
EAGER_POOL_CODE = (
    "from simplemc_swarm.parallel import pool\n"
    "pool.MIN_SECONDS_TO_START = pool.MIN_SECONDS_TO_SEND = 0\n"
)


def build_expensive_problem(residuals):
    return sw.Problem.from_residuals(residuals, BOUNDS, cheap=False)


def assert_workers_agree(problem):
    points = problem.start * np.linspace(0.98, 1.02, 6)[:, None]
    with distribute_evaluations(problem, 2) as distributed:
        worker_chi2 = distributed.chi2(points)
    assert np.isfinite(worker_chi2).all()
    # A matrix product may round differently in a narrower batch.
    assert worker_chi2 == pytest.approx(problem.chi2(points), rel=1e-12)


def test_no_module_requires_posix():
    violations = []
    for path in (ROOT / "simplemc_swarm").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names = {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = {node.module, *(alias.name for alias in node.names)}
            elif isinstance(node, ast.Attribute):
                names = {node.attr} & POSIX_NAMES
            elif isinstance(node, ast.Constant):
                names = {node.value} & {"fork", "forkserver"}
            else:
                continue
            banned = names & {*POSIX_MODULES, *POSIX_NAMES, "forkserver"}
            if path.name == "storage.py":
                banned -= {"fcntl"}  # It is imported only once Windows is ruled out.
            violations += [f"{path.name}: {name}" for name in banned]
    assert not violations


def test_script_runs_without_main_guard_or_fork_and_preserves_module_state():
    Path("knobs.py").write_text("CENTRE = 0\ndef misfit(x):\n    return x - CENTRE")
    Path("script.py").write_text(
        "import os, knobs, simplemc_swarm as sw\n"
        f"{EAGER_POOL_CODE}vars(os).pop('fork', None)\nknobs.CENTRE = 0.25\n"
        "mine = lambda x: open(f'{os.getpid()}.pid', 'w').close() or knobs.misfit(x)\n"
        "problem = sw.Problem.from_residuals(mine, {'x': (-1, 1)}, cheap=False)\n"
        "print(round(sw.fit(problem, 'pso', seed=1, nproc=2).best_fit['x'], 4))"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    completed = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, env=environment, timeout=120
    )
    assert (completed.stdout, completed.stderr) == ("0.25\n", "")
    assert len(list(Path().glob("*.pid"))) > 1


@pytest.mark.filterwarnings("error")
def test_user_module_is_sent_with_sibling_module():
    Path("own").mkdir()
    Path("own/beside_the_model.py").write_text("import math\ndef bend(z):\n    return math.tanh(z)")
    Path("own/mine.py").write_text(
        "import beside_the_model, simplemc_swarm as sw\n"
        "mine = sw.define_model(\n"
        "    w=lambda z, tilt: tilt * beside_the_model.bend(z) - 1, parameters={'tilt': (0, 0.4)})"
    )
    problem = sw.load_problem("own/mine.py:mine", "DESI")
    assert not problem.is_cheap
    assert_workers_agree(problem)


@pytest.mark.filterwarnings("error:the problem cannot be sent")
@pytest.mark.usefixtures("fake_simplemc")
def test_user_simplemc_class_can_use_removed_scipy_aliases_in_workers():
    Path("old.py").write_text(
        "import scipy as sp\nfrom simplemc.models.LCDMCosmology import LCDMCosmology\n"
        "class Old(LCDMCosmology):\n"
        "    def RHSquared_a(self, a):\n"
        "        return sp.sqrt(LCDMCosmology.RHSquared_a(self, a) ** 2)"
    )
    assert_workers_agree(sw.load_problem("old.py:Old", "DESI"))


def test_pickling_failure_falls_back_to_serial_with_warning():
    with open("log.txt", "w") as log, ThreadPoolExecutor(2) as threads:
        problem = build_expensive_problem(
            lambda points: log.flush() or compute_whitened_residuals(points)
        )
        best = sw.fit(problem, "pso", seed=1)
        with pytest.warns(UserWarning, match="runs in this one: Cannot pickle files"):
            assert sw.fit(problem, "pso", seed=1, nproc=2).best_fit == best.best_fit
        serial = sw.bootstrap(problem, 8, seed=1, best=best)
        for keywords in ({"nproc": 2}, {"executor": threads}):
            with pytest.warns(UserWarning, match="runs in this one: Cannot pickle files"):
                distributed = sw.bootstrap(problem, 8, seed=1, best=best, **keywords)
            assert (distributed.samples == serial.samples).all()


def test_unpickling_failure_falls_back_to_serial_with_warning():
    class FailsToUnpickle:
        def __call__(self, points):
            return compute_whitened_residuals(points)

        def __reduce__(self):
            return open, ("no_such_table",)

    with pytest.warns(UserWarning, match="runs in this one: .*no_such_table"):
        assert_workers_agree(build_expensive_problem(FailsToUnpickle()))


def test_worker_exception_preserves_type_or_message():
    class PicklableError(Exception):
        pass

    class UnpicklableError(Exception):
        def __init__(self, reason, location):
            super().__init__(f"{reason} at {location}")

    def raise_error(kind):
        raise (
            PicklableError("no table")
            if kind == "picklable"
            else UnpicklableError("no root", "z = 2")
        )

    with closing(pool.Pool(2)) as workers:
        workers.set_function(raise_error)
        with pytest.raises(PicklableError, match="no table") as caught:
            list(workers.map(["picklable"] * 2))
        assert "in raise_error" in str(caught.value.__cause__)
        with pytest.raises(sw.FitError, match="UnpicklableError: no root at z = 2"):
            list(workers.map(["unpicklable"] * 2))


def test_function_is_not_sent_with_every_task():
    payload_flags = []

    class CountingExecutor(ThreadPoolExecutor):
        def submit(self, function, key, payload, *argument):
            payload_flags.append(bool(payload))
            return super().submit(function, key, payload, *argument)

    with CountingExecutor(3) as threads:
        workers = pool.Pool(1, threads)
        workers.set_function(lambda index: time.sleep(0.001) or -index)
        for _ in range(5):
            assert dict(workers.map(range(100))) == {index: -index for index in range(100)}
    assert sum(payload_flags) < 50


def test_every_executor_worker_receives_task():
    def wait_for_all_tasks(index):
        """Return True only if six calls run concurrently."""
        Path(f"{index}.here").touch()
        for _ in range(3000):
            if len(list(Path().glob("*.here"))) == 6:
                return True
            time.sleep(0.01)

    with ThreadPoolExecutor(6) as threads:
        workers = pool.Pool(1, threads)
        workers.set_function(wait_for_all_tasks)
        assert all(is_concurrent for _, is_concurrent in workers.map(range(6)))


def record_pid_and_compute_residuals(points):
    Path(f"{os.getpid()}.pid").touch()
    return compute_whitened_residuals(points)


def read_worker_pids(parent_pid):
    return {int(path.stem) for path in Path().glob("*.pid")} - {parent_pid}


def test_analysis_stages_reuse_workers_and_terminate_them():
    problem = build_expensive_problem(record_pid_and_compute_residuals)
    best = sw.fit(problem, "maxlike")
    result = sw.profile(problem, "a", seed=1, best=best, nproc=2)
    assert result.interval(0.6827) == pytest.approx((MEAN[0] - 0.2, MEAN[0] + 0.2), abs=1e-3)
    assert 1 <= len(read_worker_pids(os.getpid())) <= 2
    assert not any(map(psutil.pid_exists, read_worker_pids(os.getpid())))


@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
@pytest.mark.parametrize("analyzer", ["pso", "bootstrap"])
def test_sigint_terminates_busy_workers_with_one_message(analyzer):
    Path("mine.py").write_text(
        "import math, multiprocessing, os, time, simplemc_swarm as sw\n"
        "def w(z, w0):\n"
        "    if multiprocessing.current_process().name != 'MainProcess':\n"
        "        open(f'{os.getpid()}.pid', 'w').close()\n"
        "        time.sleep(600)\n"
        "    return w0 + 0 * math.exp(-z)\n"
        "mine = sw.define_model(w=w, parameters={'w0': (-2, 0)})"
    )
    Path("my.ini").write_text(
        f"[custom]\nmodel = mine.py:mine\ndatasets = DESI\nanalyzername = {analyzer}\n"
        f"[{analyzer}]\nnproc = 2"
    )
    # A suite that was started in the background passes on an ignored SIGINT.
    code = (
        "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"{EAGER_POOL_CODE}from simplemc_swarm import cli\nraise SystemExit(cli.main(['my.ini']))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    ) as process:
        while len(read_worker_pids(process.pid)) < 2 and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        try:
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, stderr.strip().partition(";")[0]) == (130, "interrupted")
    assert stderr.strip().endswith("if you run this again")
