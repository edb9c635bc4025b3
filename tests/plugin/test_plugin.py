"""The SimpleMC plugin, tested against a fake SimpleMC."""

import io
import json
import logging
import math
import os
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.problems.simplemc import import_hook

from ..conftest import ROOT
from ..helpers import BOUNDS, COVARIANCE, MEAN, compute_whitened_residuals

pytestmark = [
    pytest.mark.usefixtures("temporary_working_directory"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
OPTIMIZER_CLASSES = [sw.PSO_optimizer, sw.PEOA_optimizer, sw.IMODE_optimizer, sw.GA_optimizer]
TRUTH = [0.32, 0.02202, 0.66]


class MinimalLikelihood:
    """A minimal implementation of the protocol, in an object that cannot be pickled."""

    def __init__(self):
        self.lock, self.values = threading.Lock(), np.array([0, 0, 0.5])

    def freeParameters(self):
        def create_parameter(name, value):
            handle = SimpleNamespace(name=name, value=value, bounds=BOUNDS[name])
            handle.setValue = lambda new: setattr(handle, "value", new)
            return handle

        return [
            create_parameter(name, value) for name, value in zip(BOUNDS, self.values, strict=True)
        ]

    def updateParams(self, parameters):
        self.values = np.array([p.value for p in parameters])

    def loglike_wprior(self):
        return 7 - (compute_whitened_residuals(self.values[None]) ** 2).sum() / 2


def create_lcdm_subclass_instance(**methods):
    return type("Mine", (import_hook.import_simplemc().LCDMCosmology,), methods)()


def compute_simplemc_chi2(theory, problem, points):
    """Return the χ² that SimpleMC computes with its own integrals."""
    likelihood, values = import_hook.import_simplemc().Rulers(), []
    likelihood.setTheory(theory)
    for point in points:
        theory.updateParams(
            [SimpleNamespace(name=n, value=v) for n, v in zip(problem.names, point, strict=True)]
        )
        values.append(-2 * likelihood.loglike_wprior())
    return values


@pytest.mark.usefixtures("no_simplemc")
@pytest.mark.parametrize("analyzer", OPTIMIZER_CLASSES)
def test_classes_fit_any_object_with_protocol(analyzer):
    likelihood = MinimalLikelihood()
    result = analyzer(likelihood, "line", outputname="out/fit", seed=1, max_evaluations=1200).main()
    assert result["param_fit"] == pytest.approx(MEAN, abs=1e-5)
    assert result["maxlike"] == pytest.approx(-7, abs=1e-8)
    assert result["cov"] == pytest.approx(COVARIANCE, rel=1e-6, abs=1e-10)
    assert (likelihood.values == result["param_fit"]).all()
    assert json.loads(Path("out/fit.json").read_text(encoding="utf-8"))["bic"] is None


def test_optimizer_accepts_simplemc_options_and_writes_no_files():
    stream = io.StringIO()
    result = sw.PSO_optimizer(
        MinimalLikelihood(), "line", nparticles=7, iterations=3, method="local"
    ).main(stream)
    assert (result["population"], result["no_generations"], os.listdir()) == (7, 3, [])
    assert len(stream.getvalue().splitlines()) == 21
    assert (
        sw.GA_optimizer(MinimalLikelihood(), "line", max_generation=2).main()["no_generations"] == 3
    )


def test_fixed_parameter_keeps_index_in_result():
    result = sw.PSO_optimizer(MinimalLikelihood(), "line", parameters={"b": -2}, seed=1).main()
    assert result["param_fit"] == pytest.approx(MEAN, abs=1e-5)
    assert (result["cov"].diagonal() > 0).tolist() == [True, False, True]


def test_object_without_protocol_is_rejected():
    with pytest.raises(sw.InputError, match=r"lacks freeParameters\(\)"):
        sw.PSO_optimizer(object(), "nothing")


@pytest.mark.usefixtures("fake_simplemc", "eager_workers")
def test_any_nproc_gives_same_result():
    problem = sw.load_problem("Sloped", "Rulers+DESI")
    serial, two_workers, three_workers = (
        sw.fit(problem, "pso", seed=1, iterations=10, nproc=n) for n in (1, 2, 3)
    )
    assert serial.best_fit == two_workers.best_fit == three_workers.best_fit
    assert serial.errors == two_workers.errors == three_workers.errors


@pytest.mark.usefixtures("eager_workers")
def test_dead_worker_is_error():
    class CrashingLikelihood(MinimalLikelihood):
        parent = os.getpid()

        def loglike_wprior(self):
            return 0.0 if os.getpid() == self.parent else os._exit(1)

    likelihood = CrashingLikelihood()
    del likelihood.lock
    with pytest.raises(sw.FitError, match="worker process died"):
        sw.PSO_optimizer(likelihood, "line", nproc=2).main()


@pytest.mark.usefixtures("fake_simplemc")
def test_fit_leaves_global_state_unchanged(capsys):
    handlers, files = (
        list(logging.root.handlers),
        set((ROOT / "tests" / "fake_simplemc").rglob("*")),
    )
    problem = sw.load_problem("Sloped", "Rulers")
    result = sw.fit(problem, "pso", seed=1, iterations=10)
    assert list(result.best_fit.values()) == pytest.approx([*TRUTH, 0], abs=1e-5)
    assert problem.chi2([0.1, 0.022, 0.7, -3]) == np.inf, "SimpleMC's own value is complex"
    assert capsys.readouterr() == ("", "")
    assert not {"sqrt", "array"} & set(dir(scipy))
    assert "float" not in vars(np)
    assert (logging.root.handlers, set((ROOT / "tests" / "fake_simplemc").rglob("*"))) == (
        handlers,
        files,
    )
    assert import_hook.import_simplemc().slope_par.value == 0


@pytest.mark.usefixtures("fake_simplemc")
def test_model_starts_from_simplemc_defaults_whatever_earlier_fit_left():
    import_hook.import_simplemc().slope_par.setValue(0.7)
    assert sw.load_problem("Sloped", "Rulers").start[-1] == 0
    assert import_hook.import_simplemc().slope_par.value == 0.7


@pytest.mark.usefixtures("fake_simplemc")
def test_precomputed_distances_match_simplemc_with_fewer_calls():
    calls = []

    def compute_and_record_e_squared(self, a):
        calls.append(a)
        return 1 + self.Om * (a**-3 - 1)

    theory = create_lcdm_subclass_instance(RHSquared_a=compute_and_record_e_squared)
    problem = sw.load_problem(theory, "Rulers")
    points = np.random.default_rng(1).uniform(*problem.bounds.T, (5, 3))
    calls.clear()
    actual, call_count = problem.chi2(points), len(calls)
    assert actual == pytest.approx(compute_simplemc_chi2(theory, problem, points), abs=1e-6)
    assert call_count == 5 * (16 + 6) < (len(calls) - call_count) / 5
    assert "Da_z" not in vars(theory)


@pytest.mark.usefixtures("fake_simplemc")
@pytest.mark.parametrize(
    ("methods", "expected_note"),
    [
        (
            {"RHSquared_a": lambda self, a: self.Om / a**3 + 0.7 + 0.2 * math.sin(25 * a)},
            "48 nodes",
        ),
        (
            {"RHSquared_a": lambda self, a: self.Om / a**3 + (0.7 if a > 0.6 else 0.2)},
            "own integrals",
        ),
        ({"Da_z": lambda self, z: z / (1 + self.Om * z)}, "own integrals"),
    ],
)
def test_nonsmooth_models_use_more_nodes_or_simplemc_integrals(methods, expected_note):
    theory = create_lcdm_subclass_instance(**methods)
    problem = sw.load_problem(theory, "Rulers")
    points = np.random.default_rng(1).uniform(*problem.bounds.T, (3, 3))
    assert expected_note in problem.physics.get_runtime_notes()["distances"]
    assert problem.chi2(points) == pytest.approx(
        compute_simplemc_chi2(theory, problem, points), rel=1e-7
    )


@pytest.mark.usefixtures("fake_simplemc")
def test_mismatch_that_shows_only_at_best_fit_repeats_search():
    def compute_e_squared_with_spike(self, a):
        """Return E² with a spike between quadrature nodes, which is absent at the start."""
        return (
            1
            + self.Om * (a**-3 - 1)
            + 300 * (self.Om - 0.3) * math.exp(-(((a - 0.6562) / 0.003) ** 2))
        )

    theory = create_lcdm_subclass_instance(RHSquared_a=compute_e_squared_with_spike)
    problem = sw.load_problem(theory, "Rulers")
    result = sw.fit(problem, "maxlike")
    assert any("repeated more accurately" in warning for warning in result.warnings)
    assert [result.chi2] == pytest.approx(
        compute_simplemc_chi2(theory, problem, [result.best_fit.values()]), abs=1e-4
    )


@pytest.mark.usefixtures("fake_simplemc")
def test_cli_fits_user_simplemc_model_to_native_data(capsys):
    Path("my model.py").write_text(
        "import scipy as sp\n"
        "from simplemc.models.LCDMCosmology import LCDMCosmology\n"
        "class Mine(LCDMCosmology):\n"
        "    def RHSquared_a(self, a):\n"
        "        return self.Om * sp.exp(-3 * sp.log(a)) + 1 - self.Om\n"
    )
    Path("my.ini").write_text(
        "[custom]\nmodel = my model.py:Mine\ndatasets = DESI_DR2\naddDerived = 1"
    )
    assert cli.main(["my.ini"]) == 0
    record = json.loads(Path("chains/Mine_phy_DESI_DR2_auto_optimization.json").read_text("utf-8"))
    assert record["chi2_parts"] == pytest.approx({"DESI_DR2": 10.271, "prior_Obh2": 0}, abs=0.002)
    assert record["derived"]["rd"]["value"] == pytest.approx(147)
    assert "Mine: the user's SimpleMC model; DESI_DR2: simplemc_swarm" in capsys.readouterr().out


@pytest.mark.usefixtures("fake_simplemc")
def test_native_model_fits_simplemc_likelihood():
    problem = sw.load_problem("wCDM", "Rulers", parameters={"w": -1, "Obh2": "normal 0.023 0.001"})
    result = sw.fit(problem, "maxlike")
    assert problem.spec.sources == {"wCDM": "simplemc_swarm", "Rulers": "SimpleMC"}
    assert result.best_fit["Om"] == pytest.approx(0.32, abs=1e-3)
    native = sw.load_problem("LCDM", "DESI").derived(list(result.best_fit.values()))
    assert native["hrd"] == pytest.approx(0.66 * 147, rel=3e-4), "r_d is ours"
    assert (result.errors["Obh2"], result.n_data) == (pytest.approx(0.001, rel=1e-5), 12)


@pytest.mark.usefixtures("fake_simplemc")
@pytest.mark.parametrize(
    ("model", "datasets", "options", "message"),
    [
        ("LDCM", "DESI", {}, "did you mean 'LCDM'"),
        ("LCDM", "DESI_DR2", {"backend": "simplemc"}, "SimpleMC has no data set DESI_DR2"),
        ("SlowRDE", "DESI", {"backend": "native"}, "backend = native rules SimpleMC out"),
        ("simplemc:LCDM", "DESI", {"sound_horizon": "camb"}, "computes its own r_d"),
        ("LCDM", "Rulers", {"dataset_options": {"Rulers": {"offset_sigma": 1}}}, "cannot change"),
        ("absent.py:Mine", "DESI", {}, "there is no file"),
        (dict, "DESI", {}, "an instance of a SimpleMC model"),
    ],
)
def test_bad_input_names_simplemc_cause(model, datasets, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(model, datasets, **options)


@pytest.mark.usefixtures("fake_simplemc")
def test_always_failing_model_reports_cause():
    with pytest.raises(sw.InputError, match=r"it calls sys.exit\('no'\)"):
        sw.load_problem(
            create_lcdm_subclass_instance(RHSquared_a=lambda self, a: sys.exit("no")), "Rulers"
        )


@pytest.mark.usefixtures("no_simplemc")
def test_missing_simplemc_error_explains_setup(monkeypatch):
    with pytest.raises(
        sw.InputError, match=r"SlowRDE must come from SimpleMC.*github.*SIMPLEMC_PATH"
    ):
        sw.load_problem("SlowRDE", "DESI")
    with pytest.raises(sw.InputError, match=r"holds no simplemc/runbase\.py"):
        sw.register(".")
    Path("simplemc").mkdir()
    Path("simplemc/__init__.py").write_text("raise RuntimeError('this must not be imported')")
    monkeypatch.syspath_prepend(".")
    with pytest.raises(sw.InputError, match="unrelated Minecraft library"):
        sw.register()


@pytest.mark.usefixtures("no_simplemc")
def test_importable_simplemc_is_found_and_missing_dependency_named(monkeypatch):
    shutil.copytree(ROOT / "tests" / "fake_simplemc" / "simplemc", "simplemc")
    monkeypatch.syspath_prepend(os.getcwd())
    Path("simplemc/cosmo/__init__.py").write_text("import absent_library")
    with pytest.raises(sw.InputError, match=r"absent_library.*\[simplemc\]"):
        sw.load_problem("Sloped", "DESI")
    Path("simplemc/cosmo/__init__.py").write_text("")
    assert sw.load_problem("Sloped", "DESI").names[-1] == "slope"


@pytest.mark.usefixtures("fake_simplemc")
@pytest.mark.parametrize("name", ["pso", "peoa", "imode", "ga", "auto"])
def test_registered_analyzers_run_in_simplemc_driver(name, capsys):
    sw.register()
    sw.register()
    from simplemc.DriverMC import DriverMC

    driver = DriverMC(model="LCDM", datasets="Rulers", analyzername=name, chainsdir="out")
    capsys.readouterr()
    for _ in range(2):
        returned = driver.executer(seed=1, max_evaluations=400)
    assert (returned["analyzer"], returned["time"]) == (name, driver.ttime)
    assert returned["result"]["param_fit"] == pytest.approx(TRUTH, abs=1e-5)
    assert float(Path(f"out/LCDM_phy_Rulers_{name}_optimization_Summary.txt").read_text()) < 1e-6
    assert capsys.readouterr().out == ""


@pytest.mark.usefixtures("fake_simplemc")
def test_simplemc_driver_reads_plugin_keys_and_keeps_builtin_analyzers():
    sw.register()
    from simplemc.DriverMC import DriverMC

    text = "[custom]\nmodel=LCDM\ndatasets=Rulers\nchainsdir=out\nanalyzername={}\nseed=5\n"
    Path("my.ini").write_text(
        text.format("imode") + "[imode]\npopulation=9\nmax_evaluations=300\n[parameters]\nh=0.66"
    )
    result = DriverMC("my.ini").executer()["result"]
    assert (result["seed"], result["population"], result["param_fit"][2]) == (5, 9, 0.66)
    Path("my.ini").write_text(text.format("imode") + "[imode]\npopulaton=9")
    with pytest.raises(sw.InputError, match=r"my\.ini.*did you mean 'population'"):
        DriverMC("my.ini").executer()
    Path("my.ini").write_text(text.format("mcmc"))
    assert DriverMC("my.ini").executer(nsamp=3) == "its own mcmc with {'nsamp': 3}"


@pytest.mark.usefixtures("no_simplemc")
def test_native_driver_class_works_without_simplemc():
    driver = sw.DriverMC(
        model="oLCDM", datasets="DESI", analyzername="pso", parameters={"Ok": (-0.2, 0.2)}
    )
    returned = driver.executer(nparticles=12, seed=1)
    assert (returned["analyzer"], returned["result"]["population"]) == ("pso", 12)
    assert returned["result"]["maxlike"] == pytest.approx(12.044 / 2, abs=1e-3)
    assert driver.logLike(returned["result"]["param_fit"]) == pytest.approx(-12.044 / 2, abs=1e-3)
    assert (driver.paramsList[-1], driver.bounds[-1]) == ("Ok", [-0.2, 0.2])
    assert Path(f"{driver.outputpath}_Summary.txt").exists()
    with pytest.warns(UserWarning, match="earlier results were moved"):
        from_file = sw.DriverMC(ROOT / "baseConfig.ini").executer(
            show_contours=False, plot_fitness=False
        )
    assert from_file["result"]["chi2"] == pytest.approx(12.044, abs=1e-3)


@pytest.mark.usefixtures("fake_simplemc")
def test_interpolated_model_uses_refined_quadrature():
    grid = np.linspace(0.25, 1, 60)
    theory = create_lcdm_subclass_instance(
        RHSquared_a=lambda self, a: self.Om / a**3 + np.interp(a, grid, 0.7 * grid**0.5)
    )
    problem = sw.load_problem(theory, "Rulers")
    assert "nodes" in problem.physics.get_runtime_notes()["distances"]
    assert [problem.chi2(problem.start)] == pytest.approx(
        compute_simplemc_chi2(theory, problem, [problem.start]), abs=1e-4
    )
