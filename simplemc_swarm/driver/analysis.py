"""One analyzer with its output settings: parsing, validation, execution and saving."""

import warnings
from collections.abc import Collection
from typing import NamedTuple

from ..core.errors import FitError, InputError
from ..core.problem import Problem
from ..core.settings import Settings, read_settings, split_keys
from ..inference.analyzer import (
    AnalysisContext,
    Analyzer,
    Sections,
    attach_checkpoint,
    run_validated,
)
from ..inference.catalog import ANALYZER_CLASSES, ANALYZER_SETTINGS
from ..inference.global_search import FitSettings
from ..inference.result import Result
from ..optimizers.catalog import OPTIMIZERS
from ..output.folder import Folder, PublishedFiles
from ..output.options import OutputSettings
from ..output.writers import build_result_writers


class FinishedAnalysis(NamedTuple):
    """The result of one analysis, and the files that were written for it."""

    result: Result
    published: PublishedFiles

    def emit_warnings(self) -> None:
        """Issue the result's warnings through `warnings.warn`, for callers that print no table."""
        for message in self.result.warnings:
            warnings.warn(message, stacklevel=4)
        if self.published.archive_directory:
            warnings.warn(
                f"earlier results were moved to {self.published.archive_directory}", stacklevel=4
            )


class Analysis(NamedTuple):
    """An analyzer and its output settings.

    Attributes:
        analyzer: Computes the result.
        output: The plot settings of an optimizer; None for other analyzers.
        with_derived: Whether the result includes derived quantities.
        figures: The enabled SimpleMC figure keys, such as "corner", which apply to samplers.
    """

    analyzer: Analyzer
    output: OutputSettings | None
    with_derived: bool
    figures: Collection[str]

    def check_problem(self, problem: Problem, context: AnalysisContext) -> None:
        """Raise `InputError`, before any computation, if the settings do not suit `problem`."""
        try:
            self.analyzer.check_input(problem, context)
            if self.output:
                self.output.select_plotted_parameters(problem)
        except InputError as error:
            section = "" if str(error).startswith("[") else f"[{self.analyzer.name}] "
            raise InputError(f"{section}{error}") from None

    def run_and_save(
        self, problem: Problem, context: AnalysisContext, output_directory: Folder | None, stem: str
    ) -> FinishedAnalysis:
        """Run the analyzer, and save its result.

        Args:
            problem: The problem to analyze.
            context: The seed, progress callback and other inputs of the run.
            output_directory: Receives the files and the checkpoint; None writes nothing.
            stem: The prefix of the file names.
        """
        checkpoint_stem = output_directory.path / stem if output_directory else None
        with attach_checkpoint(self.analyzer, problem, context, checkpoint_stem) as run_context:
            result = run_validated(self.analyzer, problem, run_context)
            problem = result.problem or problem
            result = result.prepare_for_output(problem, self.with_derived)
            if output_directory is None:
                return FinishedAnalysis(result, PublishedFiles((), None))
            options = result.options | (self.output.as_dict() if self.output else {})
            result = result.replace(settings=result.settings | {self.analyzer.name: options})
            try:
                writers = build_result_writers(
                    result, problem, self.output or OutputSettings(), self.figures
                )
            except FitError as error:
                result = result.replace(warnings=(*result.warnings, f"no figures: {error}"))
                writers = build_result_writers(result, problem, None, ())
            return FinishedAnalysis(result, output_directory.publish(stem, writers))


def _get_settings_classes(name: str) -> list[type[Settings]]:
    """Return the settings classes of an analyzer's section. Only optimizers have plot keys."""
    analyzer_class = ANALYZER_SETTINGS[name]
    return [analyzer_class, FitSettings, OutputSettings] if name in OPTIMIZERS else [analyzer_class]


def get_section_keys(name: str) -> set[str]:
    """Return the keys of the section of analyzer `name`, in lower case."""
    return {
        key.lower()
        for settings_class in _get_settings_classes(name)
        for key in settings_class.__struct_fields__
    }


def read_analysis(
    name: str, sections: Sections, with_derived: bool = False, figures: Collection[str] = ()
) -> Analysis:
    """Build the `Analysis` of analyzer `name` from the INI `sections`."""
    analyzer_sections, output_sections = dict(sections), {}
    for optimizer in OPTIMIZERS.keys() & {name, *sections}:
        values = sections.get(optimizer, {})
        method_values, fit_values, output_values = split_keys(
            _get_settings_classes(optimizer), values, optimizer
        )
        analyzer_sections[optimizer], output_sections[optimizer] = (
            method_values | fit_values,
            output_values,
        )
    output = (
        read_settings(OutputSettings, output_sections[name], name)
        if name in output_sections
        else None
    )
    with_derived = with_derived or bool(output and output.compute_derived)
    return Analysis(
        ANALYZER_CLASSES[name].from_sections(name, analyzer_sections), output, with_derived, figures
    )
