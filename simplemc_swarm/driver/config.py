"""Convert INI sections to validated settings, without any computation."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import InputError, match_name, prefix_input_errors
from ..core.problem import Problem
from ..core.settings import Count, Seed, read_settings, split_comma_list
from ..inference.catalog import ANALYZER_SETTINGS, INPUT_SECTIONS
from ..inference.sample_result import SampleResult
from ..likelihoods.options import GENERIC_KEYS
from ..optimizers.catalog import DEFAULT_OPTIMIZER
from ..output.options import ReportSettings
from ..problems.loading import ModelSettings, ProblemSettings, find_unused_keywords
from .analysis import Analysis, get_section_keys, read_analysis
from .ini import Sections, set_key

#: SimpleMC's sections that are accepted but ignored.
_IGNORED_SECTIONS = ("neural", "neuralike")
#: SimpleMC's [custom] keys that are accepted but ignored.
_IGNORED_KEYS = ("useNeuralLike", "custom_parameters", "custom_function")
#: The keys that only samplers read.
_FIGURE_KEYS = ("getdist", "corner", "simpleplot")


class CustomSettings(ProblemSettings, frozen=True):
    """The [custom] section."""

    model: str = ""
    datasets: str = ""
    analyzername: str = DEFAULT_OPTIMIZER
    seed: Seed | None = None
    simplemc_path: str | None = None
    chainsdir: str = "chains"
    datadir: str | None = None
    overwrite: bool | None = None
    addDerived: bool = False
    report: bool = False
    include: str = ""
    #: The path of a Cobaya input, which replaces `model` and `datasets`.
    cobaya: str | None = None
    showfig: bool = False
    mcevidence: bool = False
    mcevidence_k: Count = 4
    useNeuralLike: bool = False
    getdist: bool = False
    corner: bool = False
    simpleplot: bool = False
    path_to_data: str | None = None
    path_to_cov: str | None = None
    fn: str | None = None
    custom_parameters: str | None = None
    custom_function: str | None = None


class Config(NamedTuple):
    """The validated content of an INI file."""

    custom: CustomSettings
    models: list[str]
    datasets: list[str]
    #: Keywords for `load_problem` that every problem shares.
    problem: dict[str, Any]
    parameters: dict[str, Any]
    #: The [parameters MODEL] and [dataset NAME] sections, by name in lower case.
    model_parameters: Sections
    dataset_options: Sections
    constraints: dict[str, Any]
    #: The sections that give per-parameter values to analyzers, such as [start].
    inputs: Sections
    analyses: tuple[Analysis, ...]
    include: list[str]
    report: ReportSettings
    unused_sections: tuple[str, ...]

    def find_unused_settings(self, problems: Sequence[Problem]) -> list[str]:
        """Return the sections and keys that have no effect on a run of `problems`."""
        unused_settings = [f"[{section}]" for section in self.unused_sections]
        keys = list(_IGNORED_KEYS)
        result_classes = [each.analyzer.result_class for each in self.analyses]
        if not any(issubclass(result_class, SampleResult) for result_class in result_classes):
            keys += (*_FIGURE_KEYS, "mcevidence")
        unused_settings += [key for key in keys if getattr(self.custom, key)]
        unused_by_problem = [find_unused_keywords(problem, self.problem) for problem in problems]
        unused_settings += [
            key
            for key in self.problem
            if unused_by_problem and all(key in unused_keys for unused_keys in unused_by_problem)
        ]
        outputs = {each.analyzer.name: each.output for each in self.analyses if each.output}
        for name, output in outputs.items():
            unused_keys = output.find_unused_keys() + (
                output.find_changed_keys("save_like") if name != "pso" else []
            )
            unused_settings += [f"[{name}] {key}" for key in unused_keys]
        return unused_settings


def get_named_sections(sections: Sections, prefix: str) -> Sections:
    """Return the sections whose header is [`prefix` NAME], by NAME."""
    return {
        header.partition(" ")[2]: values
        for header, values in sections.items()
        if header.startswith(f"{prefix} ")
    }


def set_keywords(
    sections: Sections, keywords: Mapping[str, Any], find_sections: Callable[[str], Sequence[str]]
) -> None:
    """Write Python keyword arguments into INI sections.

    Args:
        sections: The sections, which are modified in place.
        keywords: The keyword arguments.
        find_sections: Returns the sections for a key that has no fixed section.
    """
    for key, value in keywords.items():
        if key in ("parameters", "constraints", *INPUT_SECTIONS):
            for name, entry in value.items():
                set_key(sections, key, name, entry)
        elif key in ModelSettings.__struct_fields__:
            set_key(sections, "model", key, value)
        else:
            converted = os.fspath(value) if isinstance(value, Path) else value
            for section in ["custom"] if key == "seed" else find_sections(key):
                set_key(sections, section, key, converted)


def check_sections(sections: Sections) -> None:
    """Raise `InputError` if a section header is unknown."""
    known_headers = (
        "custom",
        "parameters",
        "model",
        "constraints",
        "derived",
        "report",
        *INPUT_SECTIONS,
        *ANALYZER_SETTINGS,
    )
    for header in sections:
        if not header.startswith(("dataset ", "parameters ")):
            match_name(header, (*known_headers, *_IGNORED_SECTIONS, "dataset NAME"), "section")


def read_config(sections: Sections, **objects: Any) -> Config:
    """Validate every section, so that no misspelling is ignored, and return the settings.

    Args:
        sections: The content of the INI file.
        **objects: Additional keyword arguments of `load_problem`.
    """
    check_sections(sections)
    custom = read_settings(CustomSettings, sections.get("custom", {}), "custom")
    include = _read_key("include", custom.include, _parse_unique_entries) if custom.include else []
    uses_only_saved_results = include and custom.analyzername.lower() == "none"
    if custom.cobaya and (custom.model or custom.datasets):
        raise InputError(
            "[custom] cobaya: the Cobaya input defines the model and data, "
            "so the keys model and datasets must be omitted"
        )
    entries_by_key = {
        key: []
        if uses_only_saved_results
        else ["cobaya"]
        if custom.cobaya
        else _read_key(key, text, _parse_unique_entries)
        for key, text in (("model", custom.model), ("datasets", custom.datasets))
    }
    analyzer_names = (
        []
        if uses_only_saved_results
        else _read_key("analyzername", custom.analyzername, _parse_analyzer_names)
    )
    if custom.mcevidence and {"mcmc", "emcee"} & set(analyzer_names):
        raise InputError("[custom] mcevidence: for ln Z, run importance, smc or nested too")
    _read_key("chainsdir", custom.chainsdir, str)
    figures = [key for key in _FIGURE_KEYS if getattr(custom, key)]
    sections = _drop_foreign_keys(sections, analyzer_names)
    analyses = {
        name: read_analysis(name, sections, custom.addDerived, figures)
        for name in ANALYZER_SETTINGS
        if name in analyzer_names or name in sections
    }
    used = {
        section
        for name in analyzer_names
        for section in analyses[name].analyzer.get_section_names()
    }
    unused = {*_IGNORED_SECTIONS, *ANALYZER_SETTINGS, *INPUT_SECTIONS} - used
    forwarded_keys = (*ProblemSettings.__struct_fields__, "datadir", "simplemc_path", *GENERIC_KEYS)
    return Config(
        custom,
        models=entries_by_key["model"],
        datasets=entries_by_key["datasets"],
        problem={key: getattr(custom, key) for key in forwarded_keys}
        | read_settings(ModelSettings, sections.get("model", {}), "model").as_dict()
        | {"derived": sections.get("derived", {})}
        | objects,
        parameters=sections.get("parameters", {}),
        model_parameters=get_named_sections(sections, "parameters"),
        dataset_options=get_named_sections(sections, "dataset"),
        constraints=sections.get("constraints", {}),
        inputs={name: sections.get(name, {}) for name in INPUT_SECTIONS},
        analyses=tuple(analyses[name] for name in analyzer_names),
        include=include,
        report=read_settings(ReportSettings, sections.get("report", {}), "report"),
        unused_sections=tuple(section for section in sections if section in unused),
    )


def _drop_foreign_keys(sections: Sections, analyzer_names: Sequence[str]) -> Sections:
    """Return `sections` without the unknown keys of analyzers that the run does not use.

    A fork of SimpleMC may define more keys, which are harmless in an unused section.

    Args:
        sections: The content of the INI file.
        analyzer_names: The analyzers that run. Any that their values name also count as used.
    """
    value_text = " ".join(
        str(value) for name in analyzer_names for value in sections.get(name, {}).values()
    )
    unused = ANALYZER_SETTINGS.keys() - {*analyzer_names, *re.findall(r"\w+", value_text.lower())}

    def is_foreign(name: str, key: str) -> bool:
        # A key that resembles a known key is a misspelling, and is kept so that it is reported.
        return name in unused and not get_close_matches(
            key.lower(), get_section_keys(name), 1, 0.85
        )

    return {
        name: {key: value for key, value in values.items() if not is_foreign(name, key)}
        for name, values in sections.items()
    }


def _read_key[T](key: str, value: str, parse: Callable[[str], T]) -> T:
    """Return ``parse(value)`` for a required [custom] key, and name `key` in any error."""
    with prefix_input_errors(f"[custom] {key}"):
        if not value:
            raise InputError("a value is required")
        return parse(value)


def _parse_unique_entries(text: str) -> list[str]:
    entries = split_comma_list(text)
    if not entries or len(set(entries)) < len(entries):
        raise InputError(f"expected a non-empty list with each entry once, got '{text}'")
    return entries


def _parse_analyzer_names(text: str) -> list[str]:
    names = [
        match_name(word, ANALYZER_SETTINGS, "analyzer") for word in text.replace(",", " ").split()
    ]
    return _parse_unique_entries(",".join(names))
