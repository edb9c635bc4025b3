"""The table of estimators, and the analyzer that runs any of them."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from ...core.errors import InputError, prefix_input_errors
from ...core.problem import Problem
from ...core.settings import read_settings
from ...optimizers.maxlike import MaxLike
from ...optimizers.search import Search
from ..analyzer import AnalysisContext, Analyzer, Sections
from ..fit import FitAnalyzer
from ..fit_result import FitResult
from ..result import Result, build_result_settings, is_result_of
from ..tension.estimator import Tension
from .bootstrap import Bootstrap
from .feldman_cousins import FeldmanCousins
from .leave_out import LeaveOut
from .mocks import Mocks
from .profile import Profile
from .refit import Refitter
from .run_state import Estimator, RunState
from .significance import Significance

#: The estimator classes, by the name of their analyzer and INI section.
ESTIMATORS: dict[str, type[Estimator]] = {
    "bootstrap": Bootstrap,
    "profile": Profile,
    "feldman_cousins": FeldmanCousins,
    "significance": Significance,
    "mocks": Mocks,
    "leave_out": LeaveOut,
    "tension": Tension,
}


@dataclass
class RefitAnalyzer(Analyzer):
    """An analyzer that runs an estimator, with the optimizers that the user selected for it."""

    name: str
    estimator: Estimator
    refitters: dict[str, Refitter]

    def __post_init__(self) -> None:
        self.result_class = self.estimator.result_class
        self.input_section = self.estimator.input_section
        self.model_key = self.estimator.model_key

    @classmethod
    def from_sections(cls, name: str, sections: Sections) -> Self:
        estimator = read_settings(ESTIMATORS[name], sections.get(name, {}), name)
        with prefix_input_errors(f"[{name}]"):
            optimizers = estimator.get_optimizer_names()
            if not optimizers and (
                unused_keys := estimator.find_changed_keys("max_evaluations", "polish")
            ):
                raise InputError(
                    f"{unused_keys[0]}: requires `method` to name an optimizer, got none"
                )
        refitters = {
            optimizer_name: _build_refitter(optimizer_name, sections, estimator)
            for optimizer_name in optimizers
        }
        return cls(name, estimator, refitters)

    def get_options(self) -> dict[str, Any]:
        optimizer_settings = [refitter.describe_settings() for refitter in self.refitters.values()]
        return self.estimator.as_dict() | {"optimizers": optimizer_settings}

    def get_section_names(self) -> list[str]:
        return [*super().get_section_names(), *self.refitters]

    def applies_to(self, problem: Problem) -> bool:
        return self.estimator.applies_to(problem)

    def check_input(self, problem: Problem, context: AnalysisContext) -> None:
        for method in filter(None, (refitter.method for refitter in self.refitters.values())):
            method.check_search(Search(problem, 2, 1))
        self.estimator.check(problem, context)
        if context.best is not None and not _is_fit_of_problem(context.best, problem):
            raise InputError(
                "best must be a result of fit on this problem, with its model and data"
            )

    def run_analysis(self, problem: Problem, context: AnalysisContext) -> Result:
        state = RunState(problem, context, self.refitters, self.estimator.nproc)
        for component in filter(
            None, (self.estimator, *(refitter.method for refitter in self.refitters.values()))
        ):
            state.warnings += component.format_unused_key_warnings()
        with np.errstate(all="ignore"):
            result = self.estimator.run(state)
        settings = build_result_settings(problem, self.name, self.get_options() | result.settings)
        return result.replace(analyzer=self.name, settings=settings)


def _build_refitter(name: str, sections: Sections, estimator: Estimator) -> Refitter:
    """Build a refitter from the optimizer's INI section and the estimator's overrides."""
    fitting = FitAnalyzer.from_sections(name, sections)
    method, budget = fitting.method, estimator.max_evaluations or fitting.settings.max_evaluations
    if estimator.polish is not None:
        method = msgspec.structs.replace(method, polish=estimator.polish)
    if isinstance(method, MaxLike):
        return Refitter(max_evaluations=budget)
    return Refitter(name, method, budget, uses_guesses=False)


def _is_fit_of_problem(best: object, problem: Problem) -> bool:
    """Return whether `best` is a fit of `problem` that lies within its hard bounds."""
    if not (isinstance(best, FitResult) and is_result_of(best, problem)):
        return False
    low, high = problem.domain.reach.T
    return bool(((low <= best.best_point) & (best.best_point <= high)).all())
