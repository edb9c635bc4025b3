"""The plugin on a real SimpleMC checkout. These tests run when SIMPLEMC_PATH names one."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import simplemc_swarm as sw
from examples.table3 import CONFIG_DIRECTORY, PUBLISHED_VALUES
from simplemc_swarm.problems.simplemc import catalog, factories, import_hook
from tools import simplemc_table

from ..conftest import ROOT

pytestmark = [
    pytest.mark.usefixtures("temporary_working_directory", "simplemc"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
UNRECORDED_MODELS = ("Rotation", "simple", "simple_cosmo", "Binned", "CPantheon")
UNRECORDED_DATA = ("Pantheon", "PantheonPlus", "DESY5", "JLA", "RC", "dline", "generic")


@pytest.fixture
def simplemc(real_simplemc, monkeypatch, _unset_simplemc_path):
    monkeypatch.setenv(import_hook.PATH_VARIABLE, str(real_simplemc))
    return real_simplemc


def load_recorded_values(data_directory, name):
    path = data_directory.parent / "reference" / f"simplemc_{name}.json"
    if not path.exists():
        pytest.skip(f"needs the values recorded from SimpleMC in {path}")
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    "name",
    [
        n
        for n in catalog.MODELS
        if n not in UNRECORDED_MODELS and not n.startswith(simplemc_table.SLOW)
    ],
)
def test_models_give_recorded_values(data_directory, name):
    values = load_recorded_values(data_directory, "background")
    error, _, failed = simplemc_table.compute_background_error(
        name, values["models"][name], values["z"]
    )
    assert (error < 1e-6, failed) == (True, 0)


@pytest.mark.parametrize("name", [n for n in catalog.DATASETS if n not in UNRECORDED_DATA])
def test_data_sets_give_recorded_values(data_directory, name):
    for model, values in load_recorded_values(data_directory, "loglike")["models"].items():
        assert simplemc_table.compute_likelihood_error(model, name, values) < 1e-3


@pytest.mark.parametrize("column", PUBLISHED_VALUES)
@pytest.mark.parametrize("name", ["pso", "peoa", "imode"])
@pytest.mark.parametrize("driver", ["simplemc", "native"])
def test_both_drivers_reproduce_table_3(column, name, driver):
    model, _, datasets = column.partition("_")
    keywords = {
        "model": {"lcdm": "LCDM", "olcdm": "oLCDM", "cpl": "waCDM"}[model],
        "datasets": {"desi": "DESI", "desi_union3": "DESI+Union3"}[datasets],
        "analyzername": name,
        "chainsdir": ".",
    }
    sw.register()
    driver_instance = (
        factories.import_driver_class()(**keywords)
        if driver == "simplemc"
        else sw.DriverMC(backend="simplemc", **keywords)
    )
    result = driver_instance.executer(seed=1, max_evaluations=1000)["result"]
    assert 2 * result["maxlike"] == pytest.approx(PUBLISHED_VALUES[column]["chi2"], abs=0.01)
    assert any("9 is added" in warning for warning in result["warnings"])
    assert (
        f"aic: {result['aic']:.4f}" in Path(f"{driver_instance.outputpath}_Summary.txt").read_text()
    )


def test_simplemc_driver_runs_papers_config():
    sw.register()
    Path("chains/pso_paper").mkdir(parents=True)
    result = factories.import_driver_class()(str(CONFIG_DIRECTORY / "olcdm_desi.ini")).executer(
        seed=1
    )["result"]
    assert result["chi2"] == pytest.approx(12.018, abs=0.01)


def test_simplemc_own_analyzer_still_runs_and_prints(capsys):
    sw.register()
    driver = factories.import_driver_class()(
        model="LCDM", datasets="DESI", analyzername="maxlike", chainsdir="."
    )
    with import_hook.isolate_parameters():
        assert driver.executer()["result"]["maxlike"] == pytest.approx(12.719 / 2, abs=5e-4)
    assert "Free parameters" in capsys.readouterr().out


def test_simplemc_base_config_is_valid_input(simplemc):
    overrides = ["custom.datasets=DESI_DR2", "custom.analyzername=pso", "custom.seed=1"]
    run_result = sw.run(simplemc / "baseConfig.ini", overrides)
    assert run_result.results["pso"].chi2 == pytest.approx(5.619, abs=1e-3)
    assert run_result.notes[0].startswith("No effect on this run: [mcmc], [nested], [neural]")


def test_simplemc_model_fits_native_data(data_directory):
    problem = sw.load_problem("simplemc:waCDM", "DESI_DR2+Union3")
    assert problem.least_squares
    assert sw.fit(problem, "maxlike").chi2 == pytest.approx(28.783, abs=4e-3)


def test_tired_light_dims_native_supernovae(data_directory):
    native_problem, simplemc_problem = (
        sw.load_problem("TLight", name) for name in ("Union3", "simplemc:Union3")
    )
    point = np.append(native_problem.start[:-1], 0.3)
    assert native_problem.chi2(point) == pytest.approx(simplemc_problem.chi2(point), abs=0.1)


def test_native_model_gives_simplemc_planck_likelihood_cambs_chi2():
    camb = pytest.importorskip("camb")
    parameters = camb.set_params(H0=67.36, ombh2=0.02237, omch2=0.12, mnu=0.06)
    background = camb.get_background(parameters)
    ratio = background.comoving_radial_distance(1090) / background.get_derived_params()["rdrag"]
    (likelihood,) = factories.create_likelihood(import_hook.import_simplemc(), "PLK18").llist_
    offset = np.array([0.02237, 0.14237, ratio]) - likelihood.mean
    point = [parameters.omegam, 0.02237, 0.6736]
    assert sw.load_problem("LCDM", "PLK18").chi2(point) == pytest.approx(
        offset @ likelihood.icov @ offset, abs=0.05
    )
    assert sw.load_problem("LCDM", "PLK18", backend="simplemc").chi2(point) > 10


@pytest.mark.usefixtures("eager_workers")
@pytest.mark.filterwarnings("error:the problem cannot be sent")
def test_workers_give_simplemc_model_same_fit():
    problem = sw.load_problem("simplemc:waCDM", "simplemc:DESI+simplemc:HD")
    serial, parallel = (sw.fit(problem, "pso", seed=1, iterations=5, nproc=n) for n in (1, 2))
    assert (serial.best_fit, serial.errors) == (parallel.best_fit, parallel.errors)


def test_bbn_counts_once():
    result = sw.fit(sw.load_problem("LCDM", "DESI+BBN", backend="simplemc"), "maxlike")
    assert result.errors["Obh2"] == pytest.approx(0.00055, rel=1e-5)


def test_line_fit_with_custom_parameters_matches_polyfit(simplemc):
    from simplemc.cosmo.Parameter import Parameter

    parameters = [Parameter("m", 1, 0.1, (-10, 10)), Parameter("b", 1, 0.1, (-10, 10))]
    driver = sw.DriverMC(
        model="simple",
        datasets="dline",
        custom_parameters=parameters,
        custom_function=lambda p, x: p[0] * x + p[1],
    )
    x, y = np.loadtxt(simplemc / "simplemc/data/line_data.txt").T[:2]
    weights = np.diag(np.loadtxt(simplemc / "simplemc/data/line_cov.txt")) ** -0.5
    assert driver.executer(seed=1)["result"]["param_fit"] == pytest.approx(
        np.polyfit(x, y, 1, w=weights), abs=1e-3
    )


@pytest.mark.parametrize(
    ("model", "datasets", "options", "message"),
    [
        ("simplemc:Binned", "DESI", {}, "cannot be evaluated.*ValueError"),
        ("CPantheon", "DESI", {}, "AttributeError"),
        ("LCDM", "PLK18", {"prefact": "pre"}, "PLK18 measures h or r_d"),
        ("LCDM", "Union3+SN", {}, "count the same data twice"),
    ],
)
def test_unsupported_input_error_names_cause(model, datasets, options, message):
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem(model, datasets, **options)


def test_manual_page_runs():
    page = (ROOT / "docs" / "simplemc.md").read_text(encoding="utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), namespace)
    assert [namespace["result"]["chi2"], namespace["same"]["chi2"]] == pytest.approx(
        [32.046] * 2, abs=1e-3
    )
