"""`register`: add this package's optimizers to SimpleMC's driver."""

import copy
import functools
import os
from pathlib import Path
from typing import Any

from ..core.errors import InputError, prefix_input_errors
from ..driver.config import read_config, set_keywords
from ..driver.ini import read_ini, set_key
from ..inference.analyzer import AnalysisContext
from ..inference.catalog import ANALYZER_SETTINGS
from ..output.folder import Folder
from ..problems.loading import check_sound_horizon, read_dataset_options
from ..problems.simplemc import factories, import_hook
from ..problems.simplemc.problems import build_likelihood_problem
from .analyzers import build_result_dictionary

#: The analyzers that `register` adds. SimpleMC still runs its maxlike, ga_deap and samplers.
REGISTERED_ANALYZERS = ("auto", "pso", "imode", "peoa", "ga")


def register(simplemc_path: str | os.PathLike[str] | None = None) -> None:
    """Make SimpleMC importable, and let its `DriverMC.executer` run this package's optimizers.

    Args:
        simplemc_path: A SimpleMC checkout. None takes ``$SIMPLEMC_PATH``, or an installed one.
    """
    import_hook.import_simplemc(simplemc_path)
    driver = factories.import_driver_class()
    # A second call replaces the wrapper instead of wrapping it again.
    original_executer = getattr(driver.executer, "__wrapped__", driver.executer)

    @functools.wraps(original_executer)
    def executer(self: Any, **options: Any) -> Any:
        name = str(self.analyzername).strip().lower()
        if name in ("importance", "smc"):
            raise InputError(f"{name} runs in simplemc_swarm.DriverMC, with the same arguments")
        if name not in REGISTERED_ANALYZERS:
            return original_executer(self, **options)
        with prefix_input_errors(self.iniFile):
            return _run_optimizer(self, name, options)

    driver.executer = executer


def _run_optimizer(driver: Any, name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Run optimizer `name` for SimpleMC's `driver`, and return SimpleMC's result dictionary.

    `options` override the INI file. The likelihood is the driver's current `L`, with its theory
    `T`, even if the user replaced them.
    """
    sections = read_ini(Path(driver.iniFile)) if driver.iniFile else {}
    # The sections of other analyzers may have keys that only SimpleMC's implementations accept.
    sections = {
        key: values
        for key, values in sections.items()
        if key == name or key not in ANALYZER_SETTINGS
    }
    set_key(sections, "custom", "model", str(driver.model))
    set_key(sections, "custom", "datasets", str(driver.datasets))
    set_key(sections, "custom", "analyzername", name)
    set_key(sections, "custom", "addDerived", driver.addDerived)
    set_keywords(sections, options, lambda key: [name])
    config, datasets = read_config(sections), driver.datasets.split("+")
    read_dataset_options(dict.fromkeys(datasets), config.dataset_options, config.dataset_options)
    check_sound_horizon(config.problem["sound_horizon"])
    choices = config.parameters | config.model_parameters.get(str(driver.model).lower(), {})
    early_dark_energy = config.problem["early_dark_energy"]
    problem = build_likelihood_problem(
        driver.L, str(driver.model), choices, datasets, early_dark_energy
    )
    problem = problem.constrained(*config.constraints.values())
    (analysis,) = config.analyses
    context = AnalysisContext.from_seed(config.custom.seed, parameter_inputs=config.inputs["start"])
    analysis.check_problem(problem, context)

    suffix = f"_{analysis.analyzer.get_file_suffix(problem)}"
    driver.outputpath = driver.outputpath.removesuffix(suffix) + suffix
    path = Path(driver.outputpath)
    output_directory = Folder(
        path.parent, config.custom.overwrite if driver.iniFile else driver.overwrite
    )
    output_directory.check([path.name])
    finished = analysis.run_and_save(problem, context, output_directory, path.name)
    driver.ttime = finished.result.seconds
    driver.dict_result = {
        "analyzer": name,
        "result": build_result_dictionary(problem, finished.result),
    }
    # SimpleMC's post-processing prints an AIC of the wrong sign, and its plots need a chain.
    driver_without_plots = copy.copy(driver)
    driver_without_plots.getdist = driver_without_plots.corner = driver_without_plots.simpleplot = (
        False
    )
    with import_hook.suppress_output():
        driver_without_plots.postprocess()
    finished.emit_warnings()
    return driver.dict_result
