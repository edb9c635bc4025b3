"""The files of each kind of result: SimpleMC's, the JSON file, tables and plots."""

import re
from collections.abc import Collection
from functools import partial, singledispatch

import numpy as np

from ..core.problem import Problem
from ..inference.fit_result import FitResult
from ..inference.refits.results import RefitResult
from ..inference.result import Result
from ..inference.sample_result import SampleResult
from .folder import Writer, create_rows_writer, text_writer
from .latex import format_latex_tables
from .options import OutputSettings
from .serialization import serialize_result
from .tables import format_csv


def build_result_writers(
    result: Result, problem: Problem, settings: OutputSettings | None, figures: Collection[str]
) -> dict[str, Writer]:
    """Return the writer of each of the result's files, by file suffix.

    Args:
        result: The result to save.
        problem: The problem that it solves.
        settings: The output settings. None disables the figures that depend on them.
        figures: Those of SimpleMC's keys getdist, corner and simpleplot that are set.
    """
    common_writers = {
        "_Summary.txt": text_writer(format_summary(result)),
        ".json": text_writer(serialize_result(result)),
    }
    return common_writers | _build_type_specific_writers(result, problem, settings, figures)


@singledispatch
def _build_type_specific_writers(result: Result, *_: object) -> dict[str, Writer]:
    """Return the writers, by suffix, of the files that depend on the result's type."""
    return {}


@_build_type_specific_writers.register
def _(
    result: FitResult, problem: Problem, settings: OutputSettings | None, _: object
) -> dict[str, Writer]:
    settings = settings or OutputSettings()
    writers: dict[str, Writer] = {
        ".paramnames": _create_paramnames_writer(problem, []),
        ".maxlike": partial(np.savetxt, X=result.best_point, fmt="%.10e"),
    }
    if result.covariance is not None:
        writers[".cov"] = partial(np.savetxt, X=result.covariance, fmt="%.10e", delimiter=",")
    if has_population := len(result.trail.chi2):
        writers["_1.txt"] = create_rows_writer(result.build_population_rows(settings.save_like), 10)
    pair = settings.select_plotted_parameters(problem)
    if pair or settings.plot_fitness:
        from . import plots

        if settings.plot_fitness:
            writers["_fitness.png"] = plots.create_figure_writer(plots.plot_convergence([result]))
        if pair and settings.show_contours:
            writers["_contours.png"] = plots.create_figure_writer(plots.plot_swarm(result, *pair))
        if pair and settings.show_contours and has_population:
            writers["_snapshots.png"] = plots.create_figure_writer(
                plots.plot_snapshots(result, *pair)
            )
        if pair and settings.animate and has_population:
            writers["_swarm.gif"] = partial(plots.save_animation, result, *pair)
    return writers


@_build_type_specific_writers.register
def _(result: SampleResult, problem: Problem, _: object, figures: list[str]) -> dict[str, Writer]:
    writers = _build_chain_writers(problem, result)
    for key in figures:
        from .plots import create_figure_writer
        from .posterior_plots import plot_marginals
        from .triangle import plot_triangle

        figure_factory = plot_marginals if key == "simpleplot" else plot_triangle
        writers[f"_{key}.png"] = create_figure_writer(figure_factory({result.analyzer: result}))
    return writers


@_build_type_specific_writers.register
def _(result: RefitResult, problem: Problem, settings: object, _: object) -> dict[str, Writer]:
    records = []
    for block in result.build_csv_blocks():
        columns = [column.ravel().tolist() for column in np.broadcast_arrays(*block.values())]
        records += [dict(zip(block, row, strict=True)) for row in zip(*columns, strict=True)]
    writers = {
        ".csv": text_writer(format_csv(records)),
        ".tex": text_writer(format_latex_tables(result.build_tables())),
    }
    if settings and result.options["plots"]:
        from .figures import FigureOptions, build_figure_factories
        from .plots import create_figure_writer

        factories = build_figure_factories(result.with_problem(problem), FigureOptions())
        for name, figure_factory in factories.items():
            writers[f"_{name}.png" if len(factories) > 1 else ".png"] = create_figure_writer(
                figure_factory()
            )
    return writers


def _build_chain_writers(problem: Problem, result: SampleResult) -> dict[str, Writer]:
    """Return the writers of a sampler's files, in the layout of SimpleMC and getdist.

    A row holds the weight, χ²/2, the parameters, and the derived columns, which .paramnames
    marks with an asterisk.
    """
    columns, dataset_names = result.columns, [term.name for term in problem.data_terms]
    prior_chi2 = sum(
        (part for name, part in columns.chi2_parts.items() if name not in dataset_names),
        np.zeros(len(result.weights)),
    )
    identifiers = {name: re.sub(r"\W", "_", name) for name in dataset_names}
    if len(set(identifiers.values())) < len(identifiers):
        identifiers = {
            name: f"{identifier}_{index}"
            for index, (name, identifier) in enumerate(identifiers.items(), 1)
        }
    latex_names = {
        name: r"{\rm " + identifier.replace("_", r"\_") + "}"
        for name, identifier in identifiers.items()
    }
    derived_columns = [
        (name, result.get_label(name) or name, row) for name, row in columns.finite_derived.items()
    ]
    derived_columns += [
        (f"{identifiers[n]}_like", rf"\ln L_{latex_names[n]}", -columns.chi2_parts[n] / 2)
        for n in dataset_names
    ]
    derived_columns.append(("theory_prior", r"\ln \pi", -prior_chi2 / 2))
    derived_columns += [
        (f"chi2_{identifiers[n]}", rf"\chi^2_{latex_names[n]}", columns.chi2_parts[n])
        for n in dataset_names
    ]

    table = np.column_stack(
        (
            result.weights,
            result.sample_chi2 / 2,
            result.samples,
            *(row for *_, row in derived_columns),
        )
    )
    ranges = (f"{name} {low!r} {high!r}\n" for name, (low, high) in result.ranges.items())
    best = " ".join(f"{value:.10e}" for value in (result.chi2 / 2, *result.best_fit.values()))
    return {
        "_1.txt": create_rows_writer(table),
        ".paramnames": _create_paramnames_writer(
            problem, [(f"{name}*", label) for name, label, _ in derived_columns]
        ),
        # SimpleMC reads this file first, and does not accept asterisks.
        "_1.paramnames": _create_paramnames_writer(
            problem, [(name, label) for name, label, _ in derived_columns]
        ),
        ".ranges": text_writer("".join(ranges)),
        ".properties.ini": text_writer(f"sampler = {result.kind}\nburn_removed = T\n"),
        ".covmat": partial(np.savetxt, X=np.asarray(result.covariance), delimiter=","),
        ".maxlike": text_writer(f"# -maxlogL\n{best}\n"),
    }


def _create_paramnames_writer(problem: Problem, extra_columns: list[tuple[str, str]]) -> Writer:
    """Return a writer of the name and label of each parameter, and then of `extra_columns`."""
    names = [*zip(problem.names, problem.labels, strict=True), *extra_columns]
    return text_writer("".join(f"{name}\t\t\t{label}\n" for name, label in names))


def format_summary(result: Result) -> str:
    """Return the text of SimpleMC's _Summary.txt, in which `maxlike` is χ²/2."""
    statistics = {
        "maxlike": result.chi2 / 2,
        "chi2": result.chi2,
        **{f"chi2_{name}": value for name, value in result.chi2_parts.items()},
        "aic": result.aic,
        "bic": result.bic,
    }
    lines = ["SUMMARY", "-------", f"analyzer: {result.analyzer}", f"seed: {result.seed}"]
    lines += [f"{key}: {value:.4f}" for key, value in statistics.items() if value is not None]
    if result.n_data:
        lines.append(f"n_data: {result.n_data}")
    if result.dof:
        lines += [f"dof: {result.dof}", f"chi2_probability: {result.chi2_probability:.3g}"]
    lines += [f"constraint: {text}" for text in result.spec.constraints]
    lines += [f"n_evaluations: {result.n_evaluations}", f"converged: {result.converged}"]
    lines += [f"warning: {warning}" for warning in result.warnings]
    elapsed = f"Elapsed time: {result.seconds / 60:.3f} minutes = {result.seconds:.3f} seconds"
    return "\n".join([*lines, *result.format_summary_lines(), "", elapsed, ""])
