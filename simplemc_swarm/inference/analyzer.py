"""The base class of every analyzer, and the functions that run one with a seed and a checkpoint."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .. import __version__
from ..core.arrays import Array
from ..core.errors import require_type
from ..core.parameters import ParameterOverride, ParameterSpace
from ..core.problem import Problem
from ..core.settings import read_seed, resolve_seed
from ..parallel.checkpoint import Checkpoint, open_checkpoint
from .fit_result import FitResult
from .result import Result
from .validation import find_refined_problem, select_reference_points, validate_result

#: The INI keys and values of each analyzer's section, by the analyzer's name.
Sections = Mapping[str, Mapping[str, Any]]
#: A function that receives each progress message.
ProgressCallback = Callable[[str], None]
#: A path without its suffix.
PathStem = str | os.PathLike[str]


class AnalysisContext(NamedTuple):
    """The inputs of one run other than its analyzer and its problem."""

    seed: int
    #: Whether the user gave no seed, in which case a resumed run uses the checkpoint's seed.
    seed_is_drawn: bool = False
    #: Values or ranges by parameter name, from the analyzer's `input_section`.
    parameter_inputs: Mapping[str, ParameterOverride] = {}
    #: The problem of the analyzer's `other_model`, on the same data.
    other_problem: Problem | None = None
    #: A fit to start from, instead of running a global search.
    best: FitResult | None = None
    #: The global fits that other analyses of this run have computed, by problem and seed.
    fit_cache: dict[tuple[Problem, int], FitResult] | None = None
    executor: Executor | None = None
    progress: ProgressCallback | None = None
    checkpoint: Checkpoint | None = None

    @classmethod
    def from_seed(cls, seed: object, **fields: Any) -> AnalysisContext:
        """Return a context with the validated `seed`, or with a random seed if it is None."""
        user_seed = read_seed(seed)
        return cls(resolve_seed(user_seed), user_seed is None, **fields)


class Analyzer:
    """The base class of an analysis method together with its settings."""

    name: str
    result_class: type[Result]
    #: The INI section that gives the analyzer values by parameter name, if it has one.
    input_section: str | None = None
    #: The option that names a second model, if the analyzer fits one to the same data.
    model_key: str | None = None

    @property
    def other_model(self) -> str | None:
        """The name of the second model; None if the analyzer has none."""
        return self.get_options()[self.model_key] if self.model_key else None

    @classmethod
    def from_sections(cls, name: str, sections: Sections) -> Self:
        """Build the analyzer `name` from its INI section and any other `sections` that it uses."""
        raise NotImplementedError

    def get_options(self) -> dict[str, Any]:
        """Return the analyzer's settings as plain data, by INI key."""
        raise NotImplementedError

    def get_section_names(self) -> list[str]:
        """Return the names of the INI sections that the analyzer reads."""
        return [self.name, *filter(None, [self.input_section])]

    def get_file_suffix(self, problem: Problem) -> str:
        """Return the text that follows the model and data sets in the names of output files."""
        return self.name

    def can_resume(self, problem: Problem) -> bool:
        """Return whether a run on `problem` keeps a checkpoint."""
        return True

    def applies_to(self, problem: Problem) -> bool:
        """Return whether to analyze `problem` when a run has several problems."""
        return True

    def check_input(self, problem: Problem, context: AnalysisContext) -> None:
        """Raise `InputError`, before any computation, if the settings are invalid for `problem`."""
        raise NotImplementedError

    def run_analysis(self, problem: Problem, context: AnalysisContext) -> Result:
        """Return the result for `problem`, which `run_validated` then validates."""
        raise NotImplementedError


@contextmanager
def attach_checkpoint(
    analyzer: Analyzer, problem: Problem, context: AnalysisContext, stem: PathStem | None
) -> Iterator[AnalysisContext]:
    """Yield `context` with the checkpoint ``<stem>.resume``, which is kept until the block ends.

    The context is yielded unchanged if `stem` is None or the analyzer cannot resume.
    """
    if stem is None or not analyzer.can_resume(problem):
        yield context
        return
    # `nproc` and `plots` do not change the result, so they must not invalidate a checkpoint.
    inputs = [
        analyzer.name,
        analyzer.get_options() | {"nproc": 0, "plots": 0},
        dict(context.parameter_inputs),
    ]
    if other_problem := context.other_problem:
        inputs += [
            _compute_run_key(other_problem),
            compute_chi2_fingerprint(other_problem, other_problem.start),
        ]
    run_key = _compute_run_key(problem, inputs, context.best and context.best.best_fit)
    with open_checkpoint(
        Path(f"{stem}.resume"), run_key, context.seed, context.seed_is_drawn
    ) as checkpoint:
        yield (
            context._replace(seed=checkpoint.seed, checkpoint=checkpoint) if checkpoint else context
        )


def analyze_problem(
    analyzer: Analyzer, problem: Problem, context: AnalysisContext, stem: PathStem | None = None
) -> Any:
    """Check the input, run the analyzer with a checkpoint at `stem`, and return its result."""
    require_type("problem", problem, Problem, "a Problem from load_problem")
    require_type("progress", context.progress or print, Callable, "a function such as print")
    analyzer.check_input(problem, context)
    with attach_checkpoint(analyzer, problem, context, stem) as resumable_context:
        return run_validated(analyzer, problem, resumable_context)


def run_validated(analyzer: Analyzer, problem: Problem, context: AnalysisContext) -> Result:
    """Run the analyzer and validate its result.

    If the default grids miss a feature of a user's model near the result, the analysis is repeated
    on the reference grids, and the result's `problem` uses those grids.
    """
    result, refined_problem, refined_other = analyzer.run_analysis(problem, context), None, None
    if problem.physics.has_reference_grids:
        refined_problem = find_refined_problem(problem, select_reference_points(result, problem))
    if context.other_problem and result.other_fit is not None:
        refined_other = find_refined_problem(context.other_problem, result.other_fit.T)
    if refined_problem or refined_other:
        problem = refined_problem or problem
        # The checkpoint and the earlier fit were computed with the inexact χ².
        context = context._replace(
            other_problem=refined_other or context.other_problem, checkpoint=None, best=None
        )
        result = analyzer.run_analysis(problem, context)
    return validate_result(result, problem, context.other_problem).with_problem(problem)


def _compute_run_key(problem: Problem, *settings: object) -> str:
    """Return a digest that identifies a run by its `problem` and `settings`."""
    spec = problem.spec
    return _compute_digest(__version__, spec.identity, spec.reach, problem.terms, settings)


def compute_chi2_fingerprint(problem: Problem, best_point: Array) -> str:
    """Return a digest of χ² at points from near `best_point`, (d,), to across the search box.

    It distinguishes problems that have equal specs but a different χ².
    """
    probe_count = 512 if problem.is_cheap else 16
    center = best_point[:, None]
    offsets = ParameterSpace(problem.parameters).generate_trial_points(probe_count) - center
    probes: Array = center + offsets * np.geomspace(1e-3, 1, probe_count)
    # Only five digits are hashed, since another machine may round differently.
    return _compute_digest([f"{chi2:.5g}" for chi2 in problem.compute_chi2(probes)])


def _compute_digest(*content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:10]
