"""The base class of the estimators, and the state of a running estimator."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np

from ...core.arrays import Array
from ...core.errors import match_name
from ...core.problem import Problem
from ...core.settings import Count, Settings
from ...optimizers.catalog import OPTIMIZERS
from ...parallel.chunks import ChunkRunner
from ..analyzer import AnalysisContext
from ..fit import center_on_fit, find_initial_fit
from ..fit_result import FitResult
from ..result import Result
from .problem_batch import ProblemBatch
from .refit import GLOBAL_REFITTER, Refitter, refit_locally, select_cheapest_refitter

#: A number of refits or mocks.
RefitCount = Annotated[int, msgspec.Meta(ge=2, le=10**7)]

#: Perturbed data can prefer a minimum that lies up to this Δχ² above the best fit.
_MAX_COMPETING_DELTA_CHI2 = 20.0
#: Maximum number of minima that are used as guesses, including the best fit.
_MAX_COMPETING_MINIMA = 6
#: A problem with at least this many competing minima is refitted with a global search.
_MIN_MULTIMODAL_MINIMA = 3


class Estimator(Settings, frozen=True):
    """An analysis that is based on repeated fits. Its fields are the keys of its INI section."""

    result_class: ClassVar[type[Result]]
    #: The INI section that supplies per-parameter values, if there is one.
    input_section: ClassVar[str | None] = None
    #: The key that names a second model to fit to the same data, if one is needed.
    model_key: ClassVar[str | None] = None

    #: The optimizer of the refits. By default, local searches from the best fit are used, or `auto`
    #: if they would miss minima.
    method: str | None = None
    #: `max_evaluations` and `polish` override the keys in the optimizer's section.
    max_evaluations: Count | None = None
    polish: bool | None = None
    nproc: Annotated[int, msgspec.Meta(ge=0)] = 1
    plots: bool = True

    def get_optimizer_names(self) -> list[str]:
        """Return the names of the optimizers that the user selected for the refits."""
        return [match_name(self.method.strip(), OPTIMIZERS, "optimizer")] if self.method else []

    def applies_to(self, problem: Problem) -> bool:
        """Return whether these settings are meant for `problem`, in a run of several problems."""
        return True

    def restrict_to(self, problem: Problem, problems: Sequence[Problem]) -> Self:
        """Return these settings without the per-parameter entries meant for other problems.

        Args:
            problem: The problem to analyze.
            problems: All problems of the run, including `problem`.
        """
        return self

    def check(self, problem: Problem, context: AnalysisContext) -> None:
        """Raise InputError, before any fit, if these settings are invalid for `problem`."""

    def run(self, state: RunState) -> Result:
        """Run the analysis, starting from the best fit in `state`."""
        raise NotImplementedError


def get_competing_minima(best: FitResult) -> Array:
    """Return the best fit and the other minima of similar χ², as guesses of shape (d, 1, k)."""
    other_minima = [
        basin.point
        for basin in best.basins[1:]
        if basin.chi2 < best.chi2 + _MAX_COMPETING_DELTA_CHI2
    ]
    points = [
        list(point.values())
        for point in (best.best_fit, *other_minima[: _MAX_COMPETING_MINIMA - 1])
    ]
    return np.array(points).T[:, None]


def is_multimodal(minima: Array) -> bool:
    """Return whether there are so many competing `minima` (d, 1, k) that refits must be global.

    Perturbed data then create new minima, but too rarely for a pilot batch to detect them.
    """
    return minima.shape[2] >= _MIN_MULTIMODAL_MINIMA


class RunState:
    """The state of a running estimator. Creating it finds the best fit, unless one is given.

    Attributes:
        best: The fit to the real data, from which the refits start.
        problem: The problem, with its search region centered on that fit.
        refitters: The refitters that the user selected, by name.
        workers: Runs the refits in chunks, and counts their evaluations.
        failed_checks: Messages that mark the result as not converged.
        warnings: Messages that do not.
    """

    def __init__(
        self,
        problem: Problem,
        context: AnalysisContext,
        refitters: Mapping[str, Refitter],
        nproc: int = 1,
    ) -> None:
        self._start_time = time.perf_counter()
        self.best, self.warnings = find_initial_fit(problem, context, nproc)
        self.problem, self.context = center_on_fit(problem, self.best), context
        self.seed, self.refitters = context.seed, refitters
        self.workers = ChunkRunner(
            context.seed, nproc, context.executor, context.checkpoint, context.progress
        )
        #: Generator for the random draws outside the chunks, which have separate generators.
        self.rng = np.random.default_rng([context.seed, 1])
        self.failed_checks = (
            [] if self.best.converged else ["the search for the best fit did not converge"]
        )
        #: Number of χ² evaluations that are reported under "best fit".
        self.fit_evaluation_count = self.best.n_evaluations

    @property
    def user_refitter(self) -> Refitter | None:
        """The first refitter that the user selected; None if there is none."""
        return next(iter(self.refitters.values()), None)

    def select_refitter(
        self, pilot: ProblemBatch, guesses: Array, prefer_user_choice: bool = True
    ) -> Refitter:
        """Return the user's refitter, or the cheapest one that finds the minima of `pilot`.

        Args:
            pilot: A small sample of the tasks.
            guesses: Starting points, (d, n_tasks or 1, k).
            prefer_user_choice: False ignores the user's refitter.
        """
        if prefer_user_choice and self.user_refitter:
            return self.user_refitter
        if not pilot.is_cheap:
            return Refitter()
        if is_multimodal(guesses):
            return GLOBAL_REFITTER
        local_refits = refit_locally(pilot, guesses)
        refitter, evaluation_count = select_cheapest_refitter(pilot, local_refits, self.rng)
        self.workers.n_evaluations += evaluation_count + int(local_refits.evaluations.sum())
        return refitter

    def report_failures(self, failure_count: int, total_count: int, description: str) -> None:
        """Report failures as a warning, or as a failed check if they exceed 1% of the total."""
        if failure_count > 0.01 * total_count:
            self.failed_checks.append(f"{failure_count} of {total_count} {description}")
        elif failure_count:
            self.warnings.append(f"{failure_count} of {total_count} {description}")

    def build_result[R: Result](
        self, result_class: type[R], refitters: list[Refitter], /, **fields: Any
    ) -> R:
        """Build a result from `fields`, with the best fit's values for the common fields.

        `RefitAnalyzer` fills in the analyzer's name afterward.
        """
        run_settings = {
            "optimizers": [refitter.describe_settings() for refitter in refitters],
            "resumed_chunks": self.workers.resumed_count,
        }
        common_fields = ("best_fit", "errors", "covariance", "chi2", "chi2_parts", "n_data", "dof")
        warnings = (
            *self.best.critical_warnings,
            *self.failed_checks,
            *self.warnings,
            *self.problem.cautions,
        )
        return result_class(
            **{key: getattr(self.best, key) for key in common_fields} | fields,
            analyzer="",
            seed=self.seed,
            evaluations={
                "best fit": self.fit_evaluation_count,
                "refits": self.workers.n_evaluations,
            },
            seconds=time.perf_counter() - self._start_time,
            converged=not self.failed_checks,
            warnings=tuple(dict.fromkeys(warnings)),
            settings=run_settings,
        )
