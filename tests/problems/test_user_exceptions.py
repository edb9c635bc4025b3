"""An exception in the user's code stops the run, and native files need no import hook."""

import math
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import interp1d

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.inference.refits import refit
from simplemc_swarm.problems.simplemc import import_hook

from ..conftest import ROOT

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

TABLE = interp1d([-2, -0.9], [-2, -0.9])


def load_problem_with_w(function):
    model = sw.define_model(w=function, parameters={"w0": (-2, 0)}, start={"w0": -1.2})
    return sw.load_problem(model, "DESI_DR2")


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda z, w0: TABLE(w0), "ValueError: A value"),
        (lambda z, w0: w0 + 0 * math.sqrt(-0.9 - w0 + 0 * z), "ValueError: .*(domain|nonnegative)"),
    ],
)
def test_exception_in_model_names_its_text_and_point(function, text):
    with pytest.raises(sw.FitError, match=text) as exception_info:
        sw.fit(load_problem_with_w(function), seed=1)
    assert -0.9 < float(re.search(r"at z = .*, w0 = (\S+)\. ", str(exception_info.value))[1]) <= 0


def test_nan_means_unphysical():
    result = sw.fit(load_problem_with_w(lambda w0: np.where(w0 < -0.5, w0, np.nan)), seed=1)
    assert (result.best_fit["w0"], result.errors["w0"]) == pytest.approx((-0.912, 0.078), abs=0.002)


def test_batch_error_identifies_failing_point():
    def raise_at_one_point(Om):
        if (Om == 0.4321).any():
            raise KeyError("no such row")
        return Om

    problem = sw.load_problem("LCDM", raise_at_one_point)
    assert problem.is_cheap
    with pytest.raises(
        sw.FitError, match=r"raise_at_one_point\(\) failed: KeyError.*at Om = 0.4321\. "
    ):
        problem.chi2([[Om, 0.022, 0.7] for Om in (0.3, 0.4321, 0.2)])


def test_curve_that_raises_stops_run():
    Path("t.txt").write_text("1 2 1\n2 4 1")
    root = sw.define_model(curve=lambda x, m: math.sqrt(m) * x, parameters={"m": (-1, 9)})
    with pytest.raises(sw.FitError, match="m = -"):
        sw.fit(sw.load_problem(root, "generic", path_to_data="t.txt"), "pso", seed=1)


def test_likelihood_is_not_called_at_rejected_points():
    term = sw.define_likelihood("term", chi2=lambda E: np.asarray_chkfinite(E), z=[2])
    model = sw.define_model(w=lambda w0: np.where(w0 < 0, w0, np.nan), parameters={"w0": (-2, 1)})
    parts = sw.load_problem(model, term).chi2_parts([[0.3, 0.022, 0.7, w0] for w0 in (0.5, -1)])
    assert parts["term"] == pytest.approx([np.inf, 8.8**0.5], rel=1e-3)


def test_redshifts_that_data_do_not_need_may_raise():
    shape = interp1d([0, 3], [1, 1])
    model = sw.define_model(w=lambda z, w0: w0 * shape(z), parameters={"w0": (-2, 0)})
    problem = sw.load_problem(model, "HD")
    point = [0.3, 0.022, 0.7, -0.9]
    assert problem.chi2(point) == pytest.approx(sw.load_problem("wCDM", "HD").chi2(point))
    assert set(problem.derived(point)) == {"H0", "Ol", "q0"}


def test_refit_propagates_exception(monkeypatch):
    failure_flags = []

    def compute_residuals(Om, h):
        return np.hstack((Om - 0.3, h - 0.7)) * 100 + (failure_flags[1] if failure_flags else 0)

    problem = sw.load_problem("LCDM", sw.define_likelihood(residuals=compute_residuals))
    best = sw.fit(problem, seed=1)

    def run_optimizer_with_failure(family, *args, **keywords):
        failure_flags.append(True)
        return optimize(family, *args, **keywords)

    optimize = refit.run_optimizer
    monkeypatch.setattr(refit, "run_optimizer", run_optimizer_with_failure)
    with pytest.raises(sw.FitError, match="IndexError"):
        sw.bootstrap(problem, n=20, method="pso", best=best, seed=1)


@pytest.mark.usefixtures("eager_workers")
def test_exception_in_worker_stops_run():
    parent_pid = os.getpid()

    def term(Om):
        return float(Om) / (os.getpid() == parent_pid)

    with pytest.raises(sw.FitError, match=r"term\(\) failed: ZeroDivisionError.*at Om = 0\."):
        sw.fit(sw.load_problem("LCDM", term), "pso", seed=1, nproc=2)


def test_exception_stops_every_analysis_of_run(capsys):
    Path("mine.py").write_text("import math\ndef term(Om):\n    return math.sqrt(0.45 - Om)")
    Path("my.ini").write_text(
        "[custom]\nmodel = LCDM\ndatasets = DESI, mine.py:term\nanalyzername = pso\nseed = 1"
    )
    with pytest.raises(sw.FitError, match=r"mine\.py, line 3"):
        sw.run("my.ini")
    assert cli.main(["my.ini"]) == 1
    assert "term() failed: ValueError" in capsys.readouterr().err


@pytest.mark.usefixtures("fake_simplemc")
def test_exception_in_user_simplemc_class_propagates():
    class UserModel(import_hook.import_simplemc().LCDMCosmology):
        def RHSquared_a(self, a):
            if self.Om < 0.15:
                return -1.0
            return super().RHSquared_a(a) + 0 * TABLE(self.Om - 1.35)

    problem = sw.load_problem(UserModel(), "Rulers")
    assert problem.chi2([0.12, 0.022, 0.7]) == np.inf
    with pytest.raises(sw.FitError, match=r"RHSquared_a\(\) failed: ValueError.*Om = 0.46, Obh2"):
        problem.chi2([0.46, 0.022, 0.7])


@pytest.mark.usefixtures("no_simplemc")
def test_exception_in_model_added_to_fork_propagates():
    shutil.copytree(ROOT / "tests" / "fake_simplemc", "fork")
    runbase = Path("fork/simplemc/runbase.py")
    runbase.write_text(
        runbase.read_text("utf-8").replace("(1 / a - 1)", "[1][self.Om > 0.45]"), "utf-8"
    )
    problem = sw.load_problem("Sloped", "Rulers", simplemc_path="fork")
    with pytest.raises(sw.FitError, match=r"Sloped.RHSquared_a\(\) failed: IndexError"):
        problem.chi2([0.46, 0.022, 0.7, 0])


@pytest.mark.usefixtures("fake_simplemc")
def test_native_model_exception_propagates_through_simplemc_likelihood():
    model = sw.define_model(w=lambda w0: w0 if w0 != -1.5 else {}[0], parameters={"w0": (-2, 0)})
    with pytest.raises(sw.FitError, match="KeyError"):
        sw.load_problem(model, "Rulers").chi2([0.3, 0.022, 0.7, -1.5])


@pytest.mark.usefixtures("no_simplemc")
def test_fork_that_exits_on_import_does_not_end_python():
    shutil.copytree(ROOT / "tests" / "fake_simplemc", "fork")
    Path("fork/simplemc/runbase.py").write_text("import sys\nsys.exit(3)")
    with pytest.raises(sw.InputError, match=r"sys.exit\(3\)"):
        sw.load_problem("Sloped", "DESI", simplemc_path="fork")


@pytest.mark.parametrize("backend", ["native", "auto"])
def test_native_file_is_imported_without_import_hook(backend):
    Path("mine.py").write_text(
        "# Ported from simplemc.\n"
        "import sys, warnings, numpy, simplemc_swarm as sw\n"
        "assert numpy is sys.modules['numpy']\n"
        "warnings.warn('my own')\n"
        "mine = sw.define_model(w=lambda w0: w0, parameters={'w0': (-2, 0)})"
    )
    with pytest.warns(UserWarning, match="my own"):
        sw.load_problem("mine.py:mine", "DESI", backend=backend)
