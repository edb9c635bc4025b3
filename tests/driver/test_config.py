"""Parsing of INI syntax variants, and errors for invalid INI files."""

import re
from pathlib import Path

import pytest

import simplemc_swarm as sw
from simplemc_swarm import cli
from simplemc_swarm.driver import analysis
from simplemc_swarm.driver.config import CustomSettings
from simplemc_swarm.inference.global_search import FitSettings
from simplemc_swarm.inference.refits.catalog import ESTIMATORS
from simplemc_swarm.likelihoods.options import DataSetSettings
from simplemc_swarm.optimizers.catalog import OPTIMIZERS
from simplemc_swarm.output.options import OutputSettings
from simplemc_swarm.problems.loading import ModelSettings
from simplemc_swarm.samplers.catalog import SAMPLERS

from ..conftest import ROOT

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

VALID_INI = """[custom]
model = wCDM
datasets = DESI
analyzername = pso
seed = 3
[parameters]
w = -2, 0
[pso]
nparticles = 10
opt_c1 = 0.5
early_stop = True
"""


def write_config(text):
    Path("my.ini").write_bytes(text.encode())
    return "my.ini"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + VALID_INI.replace("\n", "\r\n"),
        VALID_INI.upper(),
        VALID_INI.lower(),
        re.sub(r"= (.*)", r'= "\1"', VALID_INI),
        VALID_INI.replace("\n", "  ; 100% sure\n"),
        VALID_INI.replace("\n", " # note\n\n"),
        VALID_INI.replace("\ndatasets", "\n    datasets").replace(" = ", ":\t"),
        VALID_INI.replace("-2, 0", "(−2.0,0)").replace("0.5", ".5").replace("True", "yes"),
        VALID_INI.replace("10", "1e1").replace("[pso]", "[ pso ]"),
    ],
)
def test_syntax_variants_give_same_result(text):
    expected, variant = (
        sw.run(write_config(ini_text)).results["pso"] for ini_text in (VALID_INI, text)
    )
    assert (variant.best_fit, variant.settings) == (expected.best_fit, expected.settings)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("custom.model=wCMD", "[custom] model: unknown model 'wCMD'; did you mean 'wCDM'?"),
        ("custom.model=", "[custom] model: a value is required"),
        ("custom.datasets=DESI + Union", "did you mean 'Union3'?"),
        ("custom.datasets=DESI+", "a data set's name is missing"),
        ("custom.datasets=DESI+DESI_DR2", "count the same data twice"),
        (
            "custom.analyzername=psoo",
            "[custom] analyzername: unknown analyzer 'psoo'; did you mean 'pso'?",
        ),
        ("custom.prefact=phys", "[custom] prefact: unknown value 'phys'; did you mean 'phy'?"),
        ("custom.seed=-1", "[custom] seed: expected an integer >= 0"),
        ("custom.overwrite=maybe", "expected True or False"),
        ("custum.seed=1", "unknown section 'custum'; did you mean 'custom'?"),
        ("pso.plot_par1=h", "[pso] unknown key 'plot_par1'; did you mean 'plot_param1'?"),
        ("maxlike.compute_error=True", "did you mean 'compute_errors'?"),
        ("pso.nparticles=0", "[pso] nparticles: expected an integer >= 1"),
        ("pso.nparticles=1e12", "[pso] nparticles"),
        ("pso.nparticles=1e8", "exceed the limit"),
        ("pso.nparticles=2.5", "expected an integer"),
        ("pso.opt_w=nan", "expected a finite number"),
        ("pso.opt_w=0,9", "[pso] opt_w: expected a number"),
        ("pso.topology=ring", "expected method = local"),
        ("pso.max_evaluations=20", "leaves nothing for the search"),
        ("parameters.Omm=0.3", "did you mean 'Om'?"),
        ("parameters.w=0, -2", "[parameters] w: the lower bound 0 must be below"),
        ("parameters.h=0,68", "ambiguous"),
        ("parameters.Om=0,3", "ambiguous"),
        ("parameters.h=68", "write 0.68"),
        ("parameters.Om=-0.1, 1", "cannot be negative"),
        ("parameters.h=__import__('os')", "is not a number"),
        ("parameters.h=normal 0.7 0", "must be positive"),
        ("start.w=-3, -1", "[start] w: expected"),
        ("model.sound_horizon=briden", "did you mean 'brieden'?"),
        ("dataset Union3.offset_sigma=3", "not one of the data sets in use"),
        ("dataset DESI.offset=3", "did you mean 'offset_sigma'?"),
        ("custom.chainsdir=my.ini/out", "[custom] chainsdir: cannot write"),
        ("seed=1", "expected section.key=value"),
    ],
)
def test_invalid_setting_prints_one_error_and_exits_with_status_2(capsys, assignment, message):
    assert cli.main([write_config(VALID_INI), "--set", assignment]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert output.err.startswith("error: my.ini")
    assert message in output.err
    assert not list(Path().glob("chains/*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_INI + "nparticles = 5", r"line 12: \[pso\] has nparticles twice"),
        (VALID_INI + "NPARTICLES = 5", "NPARTICLES twice"),
        (VALID_INI + "[PSO]", "appears twice"),
        (VALID_INI + "polish", "line 12: expected 'key = value'"),
        ("model = LCDM", "line 1: expected a section"),
        (
            VALID_INI.replace("w = -2, 0", "w=-1\nh=.7\nOm=.3\nObh2=.022"),
            "every parameter is fixed",
        ),
        (VALID_INI.replace("= pso", "= pso, ga") + "[ga]\nelites = 60", r"\[ga\] elites"),
        (VALID_INI.replace("= pso", "= maxlike, pso") + "[start]\nw = -1", "needs 'low, high'"),
        (VALID_INI.replace("w = -2, 0", "Obh2 = 0.03, 0.04"), "exclude its default prior"),
        (VALID_INI + "show_contours = 1\nplot_param1 = Ok", r"\[pso\] plot_param1: unknown free"),
    ],
)
def test_invalid_file_stops_run_before_fitting(monkeypatch, text, message):
    monkeypatch.setattr(analysis.Analysis, "run_and_save", None)
    with pytest.raises(sw.InputError, match=message):
        sw.run(write_config(text))


def test_missing_file_error_names_path():
    with pytest.raises(sw.InputError, match=r"absent\.ini: cannot read the file"):
        sw.run("absent.ini")


def test_unused_simplemc_sections_produce_one_note():
    completed_run = sw.run(
        write_config(VALID_INI + "[neural]\nepochs = 100\n[maxlike]\ncompute_derived = False")
    )
    assert completed_run.notes == ("No effect on this run: [neural], [maxlike]",)


def test_configuration_reference_documents_every_key():
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    settings_classes = (CustomSettings, ModelSettings, DataSetSettings, FitSettings, OutputSettings)
    keys = {
        key
        for settings_class in (
            *settings_classes,
            *OPTIMIZERS.values(),
            *SAMPLERS.values(),
            *ESTIMATORS.values(),
        )
        for key in settings_class.__struct_fields__
    }
    assert not {key for key in keys if f"`{key}`" not in page}
