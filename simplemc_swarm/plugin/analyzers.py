"""Analyzer classes with SimpleMC's interface, for any object with its likelihood protocol."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, TextIO

import msgspec
import numpy as np

from ..core.parameters import ParameterOverride
from ..core.problem import Problem
from ..driver.analysis import read_analysis
from ..inference.analyzer import AnalysisContext
from ..inference.fit_result import FitResult
from ..inference.result import Result
from ..optimizers.ga import GA, GADeap
from ..output.folder import Folder
from ..output.options import OutputSettings
from ..problems.simplemc.problems import build_likelihood_problem


class SimpleMCAnalyzer:
    """An optimizer for any object that follows SimpleMC's likelihood protocol."""

    name: ClassVar[str]

    def __init__(
        self,
        like: Any,
        model: Any,
        outputname: str | os.PathLike[str] | None = None,
        *,
        seed: int | None = None,
        parameters: Mapping[str, ParameterOverride] | None = None,
        start: Mapping[str, ParameterOverride] | None = None,
        overwrite: bool | None = None,
        early_dark_energy: bool = False,
        **options: Any,
    ) -> None:
        self.like, self.model, self.outputname = like, model, outputname
        section = self._get_section_name(options)
        self.analysis = read_analysis(section, {section: options})
        label = model if isinstance(model, str) else type(model).__name__
        self.problem = build_likelihood_problem(
            like, label, parameters or {}, (), early_dark_energy
        )
        self._seed, self._start, self._overwrite = seed, start or {}, overwrite
        self.analysis.check_problem(
            self.problem, AnalysisContext.from_seed(seed, parameter_inputs=self._start)
        )
        self.result: Result | None = None

    def _get_section_name(self, options: dict[str, Any]) -> str:
        """Return the name of the INI section whose keys `options` are."""
        return self.name

    def main(self, fout: TextIO | None = None, show_animation: bool = False) -> dict[str, Any]:
        """Run the fit. Afterwards `like` is at the best fit, and `result` is the `FitResult`.

        Args:
            fout: An open file, to which the rows of _1.txt are also written.
            show_animation: Whether to write a GIF of the population.

        Returns:
            SimpleMC's result dictionary.
        """
        output = self.analysis.output or OutputSettings()
        if show_animation:
            output = msgspec.structs.replace(output, animate=True)
        output_directory, stem = None, ""
        if self.outputname is not None:
            path = Path(self.outputname)
            output_directory, stem = Folder(path.parent, self._overwrite), path.name
            output_directory.check([stem])
        context = AnalysisContext.from_seed(self._seed, parameter_inputs=self._start)
        finished = self.analysis._replace(output=output).run_and_save(
            self.problem, context, output_directory, stem
        )
        self.result = finished.result
        if fout is not None and hasattr(fout, "write") and isinstance(self.result, FitResult):
            np.savetxt(fout, self.result.build_population_rows(output.save_like), fmt="%.10g")
        return build_result_dictionary(self.problem, self.result)


class PSO_optimizer(SimpleMCAnalyzer):
    """Particle swarm optimization, with the interface of SimpleMC's analyzer classes.

    Args:
        like: An object with `freeParameters`, `updateParams` and `loglike_wprior`.
        model: Used only as a label.
        outputname: The stem of the files to write; None writes none.
        seed: The same seed gives the same result.
        parameters: By name, a fixed value, bounds or a prior, as for `load_problem`.
        start: By name, the (low, high) region where the search begins.
        overwrite: None moves earlier files aside, True replaces them, and False refuses.
        early_dark_energy: Whether dark energy may outgrow matter in the past.
        **options: The keys of the optimizer's INI section.
    """

    name = "pso"


class PEOA_optimizer(SimpleMCAnalyzer):
    """The Philippine eagle algorithm, with the arguments of `PSO_optimizer`."""

    name = "peoa"


class IMODE_optimizer(SimpleMCAnalyzer):
    """Multi-operator differential evolution, with the arguments of `PSO_optimizer`."""

    name = "imode"


class GA_optimizer(SimpleMCAnalyzer):
    """A genetic algorithm, with the arguments of `PSO_optimizer`, and keys of [ga] or [ga_deap]."""

    name = "ga"

    def _get_section_name(self, options: dict[str, Any]) -> str:
        deap_only_keys = set(GADeap.__struct_fields__) - set(GA.__struct_fields__)
        is_deap = deap_only_keys & set(options) or isinstance(options.get("mutation"), float)
        return "ga_deap" if is_deap else "ga"


def build_result_dictionary(problem: Problem, result: Result) -> dict[str, Any]:
    """Return SimpleMC's result dictionary, with additional keys such as `chi2` and `aic`.

    `maxlike` is -ln(L × prior). `param_fit` and `cov` follow the order of `names`, which includes
    the fixed parameters of a SimpleMC model.
    """
    values = problem.spec.fixed | result.best_fit
    names = problem.spec.all_names or list(problem.names)
    covariance = None
    if result.covariance is not None:
        free_indices = [names.index(name) for name in problem.names]
        covariance = np.zeros((len(names), len(names)))
        covariance[np.ix_(free_indices, free_indices)] = result.covariance
    best_values = np.array([values[name] for name in names])
    return {
        **result.build_simplemc_fields(),
        "names": list(names),
        "param_fit": best_values,
        "best_params": best_values,
        "cov": covariance,
        "maxlike": result.chi2 / 2,
        "best_fitness": result.chi2 / 2,
        "chi2": result.chi2,
        "aic": result.aic,
        "bic": result.bic,
        "dof": result.dof,
        "chi2_probability": result.chi2_probability,
        "seed": result.seed,
        "n_evaluations": result.n_evaluations,
        "converged": result.converged,
        "warnings": list(result.warnings),
    }
