"""The problems of a run: each model on each combination of data sets."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

from ..core.errors import InputError, prefix_input_errors
from ..core.parameters import ConditionalOverride
from ..core.problem import Problem
from ..inference.analyzer import AnalysisContext, Analyzer
from ..inference.refits.catalog import RefitAnalyzer
from ..problems.cobaya import load_cobaya
from ..problems.loading import build_problem
from .analysis import Analysis
from .config import Config


def load_problems(config: Config) -> list[Problem]:
    """Return the problem of each model on each data combination, with models varying fastest.

    With several models, a shared parameter entry or start applies to the models in which the
    parameter is free, and a constraint to those that have its parameters, free or fixed.

    Raises:
        InputError: If a section or entry applies to none of the problems.
    """
    other_models = filter(None, (each.analyzer.other_model for each in config.analyses))
    applied = {f"[parameters {_get_section_name(model)}]" for model in other_models}
    problems = [
        each for datasets in config.datasets for each in _load_models(config, datasets, applied)
    ]
    for problem, section in itertools.product(problems, config.inputs):
        applied |= {f"[{section}] {key}" for key in _select_input_entries(config, section, problem)}
    given_entries = [f"[dataset {key}]" for key in config.dataset_options]
    given_entries += [f"[parameters {key}]" for key in config.model_parameters]
    keyed_sections = {
        "parameters": config.parameters,
        "constraints": config.constraints,
        **config.inputs,
    }
    given_entries += [
        f"[{section}] {key}" for section, keys in keyed_sections.items() for key in keys
    ]
    for model in config.model_parameters.keys() & map(_get_section_name, config.models):
        given_entries += [f"[parameters {model}] {key}" for key in config.model_parameters[model]]
    for entry in given_entries:
        if problems and entry not in applied:
            hint = (
                "; to free a parameter, use [parameters MODEL]" if "[parameters]" in entry else ""
            )
            raise InputError(f"{entry} applies to none of the models and data sets in use{hint}")
    return problems


def _load_models(config: Config, datasets: str, applied: set[str]) -> list[Problem]:
    """Return the problem of each model on `datasets`.

    If one model fits r_d as a free parameter, all do, since their χ² would not be comparable
    otherwise.
    """
    is_shared = len(config.models) > 1
    problems = [
        _load_single_problem(config, model, datasets, is_shared, applied) for model in config.models
    ]
    if len({problem.spec.prefact for problem in problems}) == 1:
        return problems
    return [
        _load_single_problem(config, model, datasets, is_shared, applied, prefact="pre")
        for model in config.models
    ]


def _load_single_problem(
    config: Config,
    model: str,
    datasets: str,
    is_shared: bool,
    /,
    applied: set[str],
    **overrides: Any,
) -> Problem:
    """Build the problem of one model on one data combination.

    Args:
        config: The settings of the run.
        model: The name of the model.
        datasets: The names of the data sets, joined by "+".
        is_shared: Whether [parameters] and [constraints] also apply to other models.
        applied: Receives the labels of the sections and entries that were used.
        **overrides: Keyword arguments of `load_problem` that replace those of `config`.
    """
    dataset_names = {_get_section_name(part) for part in datasets.split("+")}
    has_one_combination = len(config.datasets) == 1
    options = {
        key: values
        for key, values in config.dataset_options.items()
        if key in dataset_names or has_one_combination
    }
    # Data sets add parameters, so with several combinations an entry applies only where its
    # parameter exists.
    is_optional = is_shared or not has_one_combination
    choices: dict[str, Any] = {
        key: ConditionalOverride(v, includes_fixed=not is_shared)
        if is_optional and not isinstance(v, ConditionalOverride)
        else v
        for key, v in config.parameters.items()
    }
    model_choices: dict[str, Any] = dict(config.model_parameters.get(_get_section_name(model), {}))
    if not has_one_combination:
        model_choices = {
            key: ConditionalOverride(v, includes_fixed=True) for key, v in model_choices.items()
        }
    keywords = {"model": model, "dataset_options": options, **config.problem, **overrides}
    keywords["compared_models"] = config.models
    if config.custom.cobaya:
        if options or overrides or keywords["derived"]:
            raise InputError(
                "[custom] cobaya: only the Cobaya input may set the model, data and [derived]"
            )
        with prefix_input_errors("[custom] cobaya"):
            problem = load_cobaya(config.custom.cobaya, parameters=choices)
    else:
        keywords["parameters"] = choices | model_choices
        problem = build_problem(keywords["model"], datasets, keywords)
    known_names = {
        name.lower() for name in (*problem.names, *problem.spec.fixed, *problem.spec.derived_labels)
    }
    for key, text in config.constraints.items():
        if not is_optional or set(re.findall(r"\b[a-z_]\w*", text.lower())) <= known_names:
            with prefix_input_errors(f"[constraints] {key}"):
                problem = problem.constrained(text)
            applied.add(f"[constraints] {key}")
    applied |= {f"[dataset {key}]" for key in options} | {
        f"[parameters {_get_section_name(model)}]"
    }
    applied |= {
        f"[parameters] {k}"
        for k, v in choices.items()
        if k in model_choices or not is_optional or v.is_used
    }
    applied |= {
        f"[parameters {_get_section_name(model)}] {k}"
        for k, v in model_choices.items()
        if has_one_combination or v.is_used
    }
    return problem


def _get_section_name(entry: str) -> str:
    """Return a model's or data set's name in section headers: lower case, without its source."""
    return entry.rpartition(":")[2].strip().lower()


def _select_input_entries(config: Config, section: str | None, problem: Problem) -> dict[str, Any]:
    """Return the entries of an input section, such as [start], that apply to `problem`."""
    entries, names = config.inputs.get(section or "", {}), [name.lower() for name in problem.names]
    has_several_problems = len(config.models) * len(config.datasets) > 1
    return {
        key: value
        for key, value in entries.items()
        if key.lower() in names or not has_several_problems
    }


def restrict_analysis(
    analysis: Analysis, problem: Problem, problems: Sequence[Problem]
) -> Analysis:
    """Return `analysis` without the per-parameter entries that apply only to other problems.

    Args:
        analysis: An analysis with the settings of the INI file.
        problem: The problem to analyze.
        problems: All problems of the run, including `problem`.
    """
    if not isinstance(analyzer := analysis.analyzer, RefitAnalyzer):
        return analysis
    estimator = analyzer.estimator.restrict_to(problem, problems)
    return analysis._replace(analyzer=dataclasses.replace(analyzer, estimator=estimator))


def build_context(
    config: Config,
    analyzer: Analyzer,
    problems: Sequence[Problem],
    index: int,
    base_context: AnalysisContext,
) -> AnalysisContext | None:
    """Return the context in which `analyzer` runs on ``problems[index]``.

    It adds the problem's input entries and the analyzer's second model, if any, to `base_context`.
    The result is None if that second model is the model of the problem.
    """
    problem, (datasets_index, model_index) = problems[index], divmod(index, len(config.models))
    context = base_context._replace(
        parameter_inputs=_select_input_entries(config, analyzer.input_section, problem)
    )
    if not (other_model := analyzer.other_model):
        return context
    with prefix_input_errors(f"[{analyzer.name}] {analyzer.model_key}"):
        if _get_section_name(other_model) != _get_section_name(config.models[model_index]):
            return context._replace(
                other_problem=_load_other_model(
                    config, other_model, datasets_index, problem.spec.prefact
                )
            )
        if len(config.models) == 1:
            raise InputError(f"the value must differ from [custom] model, got {other_model}")
    return None


def _load_other_model(config: Config, model: str, datasets_index: int, prefact: str) -> Problem:
    """Build the problem of an analyzer's second `model` on data combination `datasets_index`."""
    datasets = config.datasets[datasets_index]
    if len(config.models) == 1:
        # An entry for a parameter that the main model holds fixed applies to both models.
        default_config = config._replace(parameters={}, constraints={})
        names = _load_single_problem(default_config, config.models[0], datasets, False, set()).names
        free_names = [name.lower() for name in names]
        choices = {
            k: ConditionalOverride(v, k.lower() not in free_names)
            for k, v in config.parameters.items()
        }
        config = config._replace(parameters=choices)
    return _load_single_problem(config, model, datasets, True, set(), model=model, prefact=prefact)
