"""`DriverMC`: SimpleMC's driver interface on this package's driver. SimpleMC is optional."""

import os
from pathlib import Path
from typing import Any

from ..core.errors import FitError, InputError, prefix_input_errors
from ..core.problem import Problem
from ..driver.analysis import FinishedAnalysis, get_section_keys
from ..driver.config import read_config, set_keywords
from ..driver.ini import read_ini
from ..driver.problem_grid import load_problems
from ..driver.runner import Listener, execute_config
from ..inference.result import Result
from ..problems.loading import ModelSettings
from .analyzers import build_result_dictionary
from .proxies import Plotter, ProblemProxy

#: Keywords whose values are Python objects, which an INI file cannot represent.
_OBJECT_KEYWORDS = ("custom_parameters", "custom_function", "dataset_options")


class DriverMC:
    """A replacement for SimpleMC's `DriverMC`, with the same constructor and `executer`.

    Args:
        iniFile: An INI file, or None.
        **keywords: The keys of [custom] and [model], which override the file's; and `parameters`,
            `constraints`, `start`, `fiducial` and `dataset_options` as dictionaries. `model` may be
            an instance of a SimpleMC model.
    """

    def __init__(self, iniFile: str | os.PathLike[str] | None = None, **keywords: Any) -> None:
        self.iniFile = iniFile
        objects = {key: keywords.pop(key) for key in _OBJECT_KEYWORDS if key in keywords}
        if not isinstance(keywords.get("model", ""), str):
            objects["model"] = keywords["model"]
            keywords["model"] = type(objects["model"]).__name__
        with prefix_input_errors(iniFile):
            self._sections = read_ini(Path(iniFile)) if iniFile else {}
            set_keywords(self._sections, keywords, lambda key: ["custom"])
            self._config = read_config(self._sections, **objects)
            self._problems, self._objects = load_problems(self._config), objects
        self.problem = self._problems[0]
        vars(self).update(self._config.custom.as_dict())
        self.paramsList, self.dims = list(self.problem.names), len(self.problem.names)
        self.bounds, self.means = self.problem.bounds.tolist(), self.problem.start.tolist()
        self.L, spec = ProblemProxy(self.problem), self.problem.spec
        self.T = getattr(self.problem.physics, "theory", self.L)
        self.pars_info = self.L.freeParameters()
        self.root = f"{spec.model}_{spec.prefact}_{spec.datasets}"
        self.outputpath = f"{self._config.custom.chainsdir}/{self.root}"
        self.dict_result: dict[str, Any] = {}
        self.results: dict[str, Result] = {}

    def logLike(self, values: Any) -> Any:
        """Return ln L, including the Gaussian priors.

        Args:
            values: Points (n, d), or one (d,).
        """
        return -self.problem.chi2(values) / 2

    def executer(self, **options: Any) -> dict[str, Any]:
        """Run the analyzers and save their results, which `results` then holds by name.

        Args:
            **options: `seed`, or keys of the analyzer's INI section.

        Returns:
            SimpleMC's dictionary; with several analyzers, that of the last.
        """

        def record_result(problem: Problem, finished: FinishedAnalysis) -> None:
            result, self.ttime = finished.result, finished.result.seconds
            self.outputpath = str(finished.published.paths[-1].with_suffix(""))
            simplemc_result = build_result_dictionary(problem, result)
            self.dict_result = {
                "analyzer": result.analyzer,
                "time": self.ttime,
                "result": simplemc_result,
            }
            finished.emit_warnings()

        def find_sections(key: str) -> list[str]:
            names = [analysis.analyzer.name for analysis in self._config.analyses]
            return [name for name in names if key.lower() in get_section_keys(name)] or names

        problem_keys = {"parameters", "constraints", *ModelSettings.__struct_fields__}
        if misplaced_keys := options.keys() & problem_keys:
            raise InputError(
                f"{min(misplaced_keys)} defines the problem; pass it to DriverMC, not executer"
            )
        with prefix_input_errors(self.iniFile):
            sections = {name: dict(values) for name, values in self._sections.items()}
            set_keywords(sections, options, find_sections)
            outcome = execute_config(
                read_config(sections, **self._objects), self._problems, Listener(record_result)
            )
        self.results = outcome.results
        for name, reason in outcome.failures.items():
            raise FitError(f"{name} failed: {reason}")
        return self.dict_result

    def postprocess(self, addtxt: Any = None) -> None:
        """Append a note to the summary file. `executer` has already written all files.

        Args:
            addtxt: Text, or lines of it, for _Summary.txt.
        """
        self._get_last_result()
        if addtxt:
            self.dict_result["additional_notes:"] = addtxt
            lines = [addtxt] if isinstance(addtxt, str) else addtxt
            with Path(f"{self.outputpath}_Summary.txt").open("a", encoding="utf-8") as file:
                file.writelines(f"note: {line}\n" for line in lines)

    def plot(self, show: bool = False) -> Plotter:
        """Return the last result's plotter: `simpleGetdist`, `simpleCorner` and `simplePlot`.

        Args:
            show: Open each figure on the screen too.
        """
        return Plotter(self._get_last_result(), self.outputpath, show)

    def _get_last_result(self) -> Result:
        """Return the last result, or raise `InputError` if `executer` has not run."""
        if not self.results:
            raise InputError("there is no result yet; call executer first")
        return list(self.results.values())[-1]
