"""A comparison's files: its tables, its figures, and one self-contained HTML page of both."""

import base64
import io
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jinja2
import msgspec
from matplotlib.figure import Figure

from .. import __version__
from ..core import citations
from ..core.errors import FitError, InputError, match_name
from ..inference.bands import compute_fitted_curves, require_problem
from ..inference.catalog import ANALYZER_SETTINGS
from ..inference.comparison import ComparisonGroup, has_same_data
from ..inference.fit_result import FitResult
from ..inference.result import Result
from ..inference.sample_result import SampleResult
from . import (
    curve_plots,
    display_names,
    plots,
    posterior_plots,
    prediction_plots,
    serialization,
    tables,
)
from .figures import FigureOptions, build_figure_factories
from .folder import FIGURE_SUFFIXES, Writer, text_writer
from .latex import format_latex_tables
from .options import ReportSettings, select_default_plane
from .style import Style
from .summary_table import Table
from .triangle import plot_triangle

#: The libraries whose versions the report lists.
_LIBRARIES = ("numpy", "scipy", "matplotlib", "emcee", "dynesty", "getdist")


#: The maximum number of problems with individual figures, and of quantities in an overlay.
_MAX_PLOTTED_COUNT = 8


class RenderedFigure(NamedTuple):
    """A figure's caption and encoded images. report.html reads `caption`, `png` and `uri`."""

    caption: str
    #: The PNG data. It is empty if plotting failed, and the caption then gives the reason.
    png: bytes
    #: The image in the file format that [report] selects.
    file_content: bytes = b""

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


class _FigureRenderer(NamedTuple):
    """A callable that creates a figure and encodes it as PNG and in the selected format."""

    settings: ReportSettings

    @property
    def style(self) -> Style:
        return Style(self.settings.labels, self.settings.colors, size=self.settings.size)

    def __call__(
        self, caption: str, figure_factory: Callable[..., Figure], *arguments: object
    ) -> RenderedFigure:
        try:
            figure = figure_factory(*arguments)
        except (FitError, InputError) as error:
            return RenderedFigure(f"{caption}: not drawn, since {error}", b"")
        plots.freeze_layout(figure)
        files = {image_format: io.BytesIO() for image_format in ("png", self.settings.format)}
        for image_format, stream in files.items():
            plots.save_figure(figure, stream, format=image_format)
        return RenderedFigure(
            caption, files["png"].getvalue(), files[self.settings.format].getvalue()
        )


def render_group_figures(
    group: ComparisonGroup, renderer: _FigureRenderer
) -> dict[str, RenderedFigure]:
    """Render every figure that the results of `group` support, by file suffix."""
    results, style = (
        {row.label: row.result for row in group.rows},
        renderer.style._replace(size=None),
    )
    fits = [result for result in results.values() if isinstance(result, FitResult)]
    population_fit = next((fit for fit in fits if len(fit.trail.generation)), None)
    plane = select_default_plane(list(group.spec.bounds), group.spec.priors)
    figures, (series, band) = {}, compute_fitted_curves(group.representative_row.result)
    if group.reference and isinstance(posterior := group.reference.result, SampleResult):
        ordered = {group.reference.label: posterior} | results
        caption = "Contours at 68% and 95%, with the Fisher ellipses and the optimizers' best fits"
        figures["_triangle"] = renderer(caption, plot_triangle, ordered, None, style)
        if population_fit and plane:
            figure_factory = partial(
                posterior_plots.plot_swarm_over_posterior, population_fit, posterior, *plane
            )
            figures["_swarm"] = renderer("The population over the posterior", figure_factory)
    elif population_fit and plane:
        caption = "The population and the Fisher ellipses"
        figures["_swarm"] = renderer(caption, plots.plot_swarm, population_fit, *plane)
    if fits:
        caption = "Convergence of each optimizer's winning search"
        figures["_convergence"] = renderer(caption, plots.plot_convergence, fits)
    if series:
        figures["_data"] = renderer(
            "The data and the best fit", curve_plots.plot_data, series, style
        )
    if band:
        subject = "dark-energy density" if band.is_density else "equation of state"
        source = "the Fisher matrix, if it exists"
        if group.reference:
            source = f"{group.reference.label}'s samples"
        caption = f"The {subject}, with bands from {source}"
        figures["_eos"] = renderer(caption, curve_plots.plot_equation_of_state, band, style)
    return figures


def _select_overlay_groups(
    groups: Sequence[ComparisonGroup], settings: ReportSettings
) -> list[ComparisonGroup]:
    """Return the groups of one model, or of all models if there is one combination of data."""

    def normalize_name(name: str) -> str:
        return name.replace(" ", "").lower()

    order = [normalize_name(name) for name in settings.overlay]
    selected_groups = [
        group for group in groups if not order or normalize_name(group.spec.datasets) in order
    ]
    selected_groups.sort(
        key=lambda group: order.index(normalize_name(group.spec.datasets)) if order else 0
    )
    if len({group.spec.datasets for group in selected_groups}) == 1 and not settings.model:
        return selected_groups
    model = normalize_name(settings.model or groups[-1].spec.model)
    return [group for group in selected_groups if normalize_name(group.spec.model) == model]


def render_overlay_figures(
    groups: Sequence[ComparisonGroup], renderer: _FigureRenderer
) -> dict[str, RenderedFigure]:
    """Render the overlaid contours, predictions and ratios to the first model, by file suffix."""
    settings, style, figures = renderer.settings, renderer.style, {}
    selected_groups = _select_overlay_groups(groups, settings)
    if not selected_groups or (len(groups) == 1 and not (settings.plane or settings.predictions)):
        return {}
    results = display_names.label_results(
        [group.representative_row.result for group in selected_groups], style.names
    )
    result_list, models = (
        list(results.values()),
        {display_names.format_model_name(g.spec, style.names) for g in selected_groups},
    )
    subject = f"{min(models)}: " if len(models) == 1 else ""
    common_names = [
        name for name in result_list[0].best_fit if all(name in r.best_fit for r in result_list)
    ]
    extra_names = [
        name for name in display_names.get_extra_parameters(result_list) if name in common_names
    ]
    default_names = [
        name
        for name in display_names.select_default_quantities(result_list)
        if all(name in r for r in result_list)
    ]
    names = settings.plane or (
        extra_names
        if len(extra_names) > 1
        else [*default_names[: 2 - len(extra_names)], *extra_names]
    )
    caption = f"{subject}contours at 68% and 95%"
    if len(names) == 2:
        figure_factory = partial(posterior_plots.plot_plane, results, names, style)
        figures["_overlay"] = renderer(caption, lambda: style.resize_figure(figure_factory()))
    elif 2 < len(names) <= _MAX_PLOTTED_COUNT and posterior_plots.select_sample_results(results):
        figures["_overlay"] = renderer(caption, plot_triangle, results, names, style)
    if not all(item.problem and item.problem.physics.predictions for item in result_list):
        return figures
    band = compute_fitted_curves(result_list[-1]).equation_of_state
    if quantities := settings.predictions or ([["w", "density"][band.is_density]] if band else []):
        predictions = require_problem(result_list[0], "").physics.predictions
        prediction_names = [match_name(name, predictions, "prediction") for name in quantities]
        plot_bands = partial(
            prediction_plots.plot_predictions, results, prediction_names, None, None, style
        )
        caption = f"{subject}best fits with their 68% bands"
        figures["_predictions"] = renderer(caption, lambda: style.resize_figure(plot_bands()))
    reference = next(
        g for g in groups if has_same_data(g.representative_row.result, result_list[0])
    ).representative_row.result
    if reference.problem:
        caption = f"{subject}the data and the fits, with their 68% bands, against a reference"
        figures["_ratios"] = renderer(
            caption, prediction_plots.plot_ratios, results, reference, style
        )
    return figures


def _collect_citations(groups: Sequence[ComparisonGroup], checks: Sequence[Result]) -> list[str]:
    """Return the citations of all models, data sets and analyzers, without duplicates."""
    references: list[str] = []
    for group in groups:
        references += filter(None, [group.spec.model_citation])
        references += group.spec.citations
        references += [
            citations.SIMPLEMC_PAPER for s in group.spec.sources.values() if "SimpleMC" in s
        ]
        references += [
            citation
            for row in group.rows
            for citation in ANALYZER_SETTINGS[row.result.analyzer].citations
        ]
        if group.reference:
            references.append(citations.GETDIST_PAPER)
    references += [
        citation for result in checks for citation in ANALYZER_SETTINGS[result.analyzer].citations
    ]
    return list(dict.fromkeys(references))


def build_comparison_writers(
    groups: Sequence[ComparisonGroup],
    overview_tables: Sequence[Table],
    checks: Sequence[Result],
    failures: Mapping[str, str],
    settings: ReportSettings,
) -> dict[str, Writer]:
    """Return the writers of a comparison's files, by suffix.

    The figures of a single problem are also saved as files; of several, only the overlays are.

    Args:
        groups: The results, grouped by problem.
        overview_tables: The summary tables; the first is also saved as CSV.
        checks: The results that belong to no group, such as a tension.
        failures: The error message of each failed analysis, by name.
        settings: The [report] section.
    """
    renderer = _FigureRenderer(settings)
    # A group's figures need the selected format only if it is the only group.
    group_renderer = (
        renderer
        if len(groups) == 1
        else _FigureRenderer(msgspec.structs.replace(settings, format="png"))
    )
    figures = [
        render_group_figures(g, group_renderer) if len(groups) <= _MAX_PLOTTED_COUNT else {}
        for g in groups
    ]
    overlays = render_overlay_figures(groups, renderer)
    check_tables = [table for result in checks for table in result.build_tables()]
    for result in checks:
        for name, figure_factory in build_figure_factories(
            result, FigureOptions(style=renderer.style)
        ).items():
            if f"_{name}" in FIGURE_SUFFIXES:
                overlays.setdefault(f"_{name}", renderer(result.title, figure_factory))
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    versions = {"simplemc_swarm": __version__, "Python": platform.python_version()}
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        sections=[
            (group, tables.build_group_tables(group), group_figures.values())
            for group, group_figures in zip(groups, figures, strict=True)
        ],
        overview=[table.text for table in overview_tables],
        overlays=overlays.values(),
        further=check_tables,
        failures=failures,
        citations=_collect_citations(groups, checks),
        versions=versions | {name: metadata.version(name) for name in _LIBRARIES},
        encode=serialization.encode_json,
    )
    record = {
        "format_version": serialization.FORMAT_VERSION,
        "results": tables.build_records(groups),
        "remarks": {group.title: group.remarks for group in groups},
        "failures": failures,
    }
    writers = {
        "_table.tex": text_writer(
            "\n".join(
                [*(item.latex for item in overview_tables), format_latex_tables(check_tables)]
            )
        ),
        "_table.csv": text_writer(overview_tables[0].csv),
        ".csv": text_writer(tables.format_csv(tables.build_records(groups))),
        ".tex": text_writer(format_latex_tables(tables.build_titled_tables(groups))),
        ".html": text_writer(page),
        ".json": text_writer(serialization.encode_json(record)),
    }
    for suffix, rendered_figure in (overlays | (figures[0] if len(groups) == 1 else {})).items():
        if rendered_figure.file_content:
            writers[f"{suffix}.{settings.format}"] = partial(
                Path.write_bytes, data=rendered_figure.file_content
            )
    return writers
