"""Run an INI file: validate all settings, run each analysis, and compare the results."""

import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..core.arguments import require_path
from ..core.errors import FitError, InputError, UserCodeError, prefix_input_errors
from ..core.problem import Problem
from ..core.spec import ProblemSpec
from ..core.storage import expand_user_path
from ..inference import comparison
from ..inference.analyzer import AnalysisContext
from ..inference.result import Result, is_result_of
from ..output.folder import FIGURE_SUFFIXES, Folder, PublishedFiles
from ..output.options import ReportSettings
from ..output.serialization import load
from ..output.summary_table import Table, build_overview_tables, collect_results
from ..output.tables import build_titled_tables
from .analysis import Analysis, FinishedAnalysis
from .config import Config, read_config
from .ini import apply_assignments, read_ini
from .problem_grid import build_context, load_problems, restrict_analysis
from .result_io import rebuild_result_problem

#: File name stems above this number of bytes are truncated, and get a checksum.
_MAX_STEM_BYTES = 150


class Run(NamedTuple):
    """The return value of `run`.

    `results` and `failures` are keyed by the analyzer's name, or with several problems by
    "model datasets analyzer".
    """

    problems: tuple[Problem, ...]
    results: dict[str, Result]
    failures: dict[str, str]
    #: The results grouped for comparison, if there are several or a report was requested.
    groups: list[comparison.ComparisonGroup]
    #: The tables of parameter estimates and of the model comparison.
    tables: list[Table]
    files: tuple[Path, ...]
    notes: tuple[str, ...]
    show_figures: bool

    def __repr__(self) -> str:
        return f"<Run of {', '.join(self.results)}: {len(self.files)} files>"

    def _repr_html_(self) -> str:
        result_html = [result._repr_html_() for result in self.results.values()]
        return "\n".join([table._repr_html_() for table in self.tables] + result_html)

    @property
    def main_files(self) -> list[Path]:
        """The most important files: the report with its table and figures, or the summaries."""
        if self.groups:
            stem = self.files[-1].stem
            main_stems = [stem + suffix for suffix in ("_table", *FIGURE_SUFFIXES)]
            return [self.files[-2], *(path for path in self.files if path.stem in main_stems)]
        suffixes = ("_Summary.txt", ".png", ".gif", ".csv", ".json")
        return [path for path in self.files if path.name.endswith(suffixes)]


class Comparison(NamedTuple):
    """The return value of `compare`."""

    groups: list[comparison.ComparisonGroup]
    tables: list[Table]
    files: tuple[Path, ...]

    def __repr__(self) -> str:
        return f"<Comparison of {'; '.join(group.title for group in self.groups)}>"

    def _repr_html_(self) -> str:
        tables = [table.text for table in self.tables] + build_titled_tables(self.groups)
        return "\n".join(table.as_html() for table in tables)


class Listener(NamedTuple):
    """Callbacks of a run.

    Attributes:
        finished: Called with the problem and the outcome after each analysis is saved.
        progress: Called with the label of an analysis and a line of progress text.
    """

    finished: Callable[[Problem, FinishedAnalysis], None] = lambda problem, finished: None
    progress: Callable[[str, str], None] = lambda name, text: None


def run(
    path: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    listener: Listener | None = None,
    executor: Executor | None = None,
) -> Run:
    """Run the analyses of an INI file, and write their results.

    Args:
        path: The INI file.
        overrides: Strings of the form ``section.key=value``.
        listener: Callbacks for progress and for each finished analysis.
        executor: Any `concurrent.futures.Executor`, on which the refits run.

    Returns:
        The results and failures by analyzer, and the files that were written.
    """
    require_path("path", path)
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    with prefix_input_errors(f"{path}{' with --set' if overrides else ''}"):
        sections = read_ini(expand_user_path(path))
        apply_assignments(sections, overrides)
        config = read_config(sections)
        return execute_config(config, load_problems(config), listener or Listener(), executor)


class _Task(NamedTuple):
    """One analysis of one problem, and the stem of its file names."""

    problem: Problem
    analysis: Analysis
    context: AnalysisContext
    stem: str


def _plan_tasks(
    config: Config, problems: Sequence[Problem], executor: Executor | None
) -> dict[str, _Task]:
    """Return a validated task for each analysis of each problem that it applies to, by label."""
    tasks: dict[str, _Task] = {}
    base_context = AnalysisContext.from_seed(config.custom.seed, executor=executor, fit_cache={})
    for (index, problem), analysis in itertools.product(enumerate(problems), config.analyses):
        if len(problems) > 1 and not analysis.analyzer.applies_to(problem):
            continue
        if (
            context := build_context(config, analysis.analyzer, problems, index, base_context)
        ) is None:
            continue
        prefix = f"{problem.spec.model} {problem.spec.datasets} " if len(problems) > 1 else ""
        with prefix_input_errors(problem.spec.title if prefix else None):
            restricted = restrict_analysis(analysis, problem, problems)
            restricted.check_problem(problem, context)
        stem = f"{_build_file_stem([problem.spec])}_{analysis.analyzer.get_file_suffix(problem)}"
        if stem.lower() in (task.stem.lower() for task in tasks.values()):
            raise InputError(f"[custom] model, datasets: two entries have the same name, {stem}")
        tasks[prefix + analysis.analyzer.name] = _Task(problem, restricted, context, stem)
    for analysis in config.analyses:
        if not any(
            task.analysis.analyzer.name == analysis.analyzer.name for task in tasks.values()
        ):
            if not analysis.analyzer.applies_to(problems[-1]):
                analysis.check_problem(
                    problems[-1], base_context
                )  # It may report a misspelled name.
            raise InputError(
                f"[{analysis.analyzer.name}] applies to none of the models and data sets"
            )
    return tasks


def execute_config(
    config: Config,
    problems: Sequence[Problem],
    listener: Listener,
    executor: Executor | None = None,
) -> Run:
    """Run the analyses of `config` on `problems`, and save and compare the results.

    If there are several analyses, a failure of one is recorded and the others still run, unless it
    is a `UserCodeError`.
    """
    custom, tasks = config.custom, _plan_tasks(config, problems, executor)
    config.report.check_problems(problems)
    with prefix_input_errors("[custom] include"):
        included = [load(path) for path in config.include]
    specs = [problem.spec for problem in problems] + [result.spec for result in included]
    stem = config.report.name or f"{_build_file_stem(specs)}_comparison"
    comparable_count = sum(
        task.analysis.analyzer.result_class.is_comparable for task in tasks.values()
    )
    has_comparison = bool(
        comparable_count > 1 or included or custom.report or config.report != ReportSettings()
    )
    output_directory = Folder(expand_user_path(custom.chainsdir), custom.overwrite)
    stems = [task.stem for task in tasks.values()]
    if stem.lower() in map(str.lower, stems):
        raise InputError(f"[report] name: '{stem}' is already the stem of a result's files")
    output_directory.check([*stems, stem] if has_comparison else stems)

    results, failures, publications = {}, {}, []
    for label, (problem, analysis, context, task_stem) in tasks.items():
        task_context = context._replace(progress=partial(listener.progress, label))
        try:
            finished = analysis.run_and_save(problem, task_context, output_directory, task_stem)
        except Exception as error:
            if len(tasks) == 1 or isinstance(error, UserCodeError):
                raise
            is_expected_error = isinstance(error, FitError | InputError)
            failures[label] = str(error) if is_expected_error else repr(error)
            continue
        results[label] = finished.result
        publications.append(finished.published)
        listener.finished(problem, finished)
    groups: list[comparison.ComparisonGroup] = []
    tables: list[Table] = []
    all_results = [*results.values(), *_attach_problems(included, problems, custom.datadir)]
    if has_comparison and any(result.is_comparable for result in all_results):
        listener.progress("comparison", "drawing the figures")
        groups, tables, published = _write_comparison(
            all_results, failures, output_directory, stem, config.report
        )
        publications.append(published)

    unused_settings = config.find_unused_settings(problems)
    notes = [f"No effect on this run: {', '.join(unused_settings)}"] if unused_settings else []
    notes += [
        f"Earlier results were moved to {p.archive_directory}"
        for p in publications
        if p.archive_directory
    ]
    paths = tuple(path for published in publications for path in published.paths)
    return Run(
        tuple(problems), results, failures, groups, tables, paths, tuple(notes), custom.showfig
    )


def compare(
    results: Sequence[Result | str | os.PathLike[str]],
    stem: str | os.PathLike[str],
    *,
    problems: Sequence[Problem] = (),
    overwrite: bool | None = None,
    datadir: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Compare results, and write their tables, figures and report.

    Args:
        results: Results, or the paths of saved results.
        stem: The path prefix of the output files.
        problems: The problems with user-defined models or data, needed to plot their data and w(z).
        overwrite: None moves earlier files aside, True replaces them, and False refuses.
        datadir: A directory of release files, needed to plot the data of saved results.

    Returns:
        The results grouped by problem, and the files that were written.
    """
    require_path("stem", stem)
    problems = [problems] if isinstance(problems, Problem) else problems
    loaded, path = collect_results(results), expand_user_path(stem)
    output_directory = Folder(path.parent, overwrite)
    output_directory.check([path.name])
    all_results = _attach_problems(loaded, problems, datadir)
    groups, tables, published = _write_comparison(
        all_results, {}, output_directory, path.name, ReportSettings()
    )
    return Comparison(groups, tables, published.paths)


def _attach_problems(
    results: Sequence[Result], problems: Sequence[Problem], datadir: str | os.PathLike[str] | None
) -> list[Result]:
    """Attach a problem to each result: its original, one of `problems`, or a rebuilt one."""
    known_problems, attached_results = list(problems), []
    for result in results:
        problem = result.origin.problem or next(
            (p for p in known_problems if is_result_of(result, p)), None
        )
        if problem is None and (problem := rebuild_result_problem(result, datadir)):
            known_problems.append(problem)
        attached_results.append(
            result if problem is result.origin.problem else result.with_problem(problem)
        )
    return attached_results


def _write_comparison(
    results: Sequence[Result],
    failures: Mapping[str, str],
    output_directory: Folder,
    stem: str,
    settings: ReportSettings,
) -> tuple[list[comparison.ComparisonGroup], list[Table], PublishedFiles]:
    """Write the comparison files, and return the groups, the tables and the published paths."""
    from ..output.report import build_comparison_writers

    diagnostic_results = [result for result in results if not result.is_comparable]
    if not (groups := comparison.compare_results([each for each in results if each.is_comparable])):
        raise InputError("results: expected at least one fit or posterior, got none")
    tables = build_overview_tables(groups, settings.quantities, settings.labels)
    files = build_comparison_writers(groups, tables, diagnostic_results, failures, settings)
    return groups, tables, output_directory.publish(stem, files)


def _build_file_stem(specs: Sequence[ProblemSpec]) -> str:
    """Return MODEL_PREFACT_DATASETS as a safe file name, with differing values joined by "-"."""
    fields = [
        dict.fromkeys(getattr(spec, key) or key for spec in specs)
        for key in ("model", "prefact", "datasets")
    ]
    name = re.sub(r"[^\w+-]", "_", "_".join("-".join(field) for field in fields)).encode()
    if len(name) > _MAX_STEM_BYTES:
        name = name[:_MAX_STEM_BYTES] + b"_%08x" % zlib.crc32(name)
    return name.decode(errors="ignore")
