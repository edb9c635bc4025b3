"""The triangle plot, with the optimizers' best fits and the Fisher ellipses over it."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from ..inference.quantity import silence_getdist
from ..inference.result import Result
from ..inference.sample_result import SampleResult
from .plots import DPI, NotebookFigure, compute_ellipse
from .posterior_plots import (
    CONTOUR_LEVELS,
    as_getdist,
    compute_axis_limits,
    draw_contours,
    draw_profiles,
    plot_marginals,
    require_samples,
    resolve_common_names,
)
from .style import DEFAULT_STYLE, Style, add_legend

#: The Matplotlib keywords of the Fisher ellipses.
_FISHER_LINE_STYLE: dict[str, Any] = {"color": "crimson", "ls": "--", "lw": 1}
#: The legend's width in characters, at which it clears the panels of even two quantities.
_LEGEND_WIDTH = 28
#: The default side length of a panel, in inches.
_PANEL_SIZE = 1.7
#: The blank margin of the figure, in inches.
_FIGURE_MARGIN = 0.1
#: The width of a digit, as a fraction of the font size.
_DIGIT_WIDTH = 0.64
#: The preferred tick spacings, up to a power of ten.
_ROUND_STEPS = (1, 2, 4, 5, 10)
#: The tick spacings to try if no preferred one fits.
_FALLBACK_STEPS = (1, 1.5, 3, 6, 8, 10)

#: Axes by the quantities (x, y) that they show. A marginal has the key (x, x).
Panels = dict[tuple[str, str], Axes]


def plot_triangle(
    results: Mapping[str, Result], names: Sequence[str] | None = None, style: Style = DEFAULT_STYLE
) -> Figure:
    """Plot the 68% and 95% contours of every chain, in `names` or in the common parameters.

    If all results solve one problem, the Fisher ellipses are drawn too. Each optimizer's best
    fit is shown as a marker.
    """
    sample_results, names = require_samples(results), resolve_common_names(results.values(), names)
    if len(names) == 1:
        return plot_marginals(results, names, style)
    width, height = style.size or [max(_PANEL_SIZE * len(names), 6)] * 2
    figure = NotebookFigure((width, height), DPI)
    panels = _create_panels(
        figure, {name: compute_axis_limits(sample_results.values(), name, style) for name in names}
    )
    _label_outer_axes(
        figure, panels, {name: style.format_label(name, results.values()) for name in names}
    )
    for (x, y), axes in panels.items():
        style.draw_reference_lines(axes, x, None if x == y else y)

    first, handles = next(iter(sample_results.values())), []
    is_same_problem = len({result.spec.identity for result in results.values()}) == 1
    for (label, result), color in zip(sample_results.items(), style.iterate_colors(), strict=False):
        _draw_posterior(panels, result, names, color, fill=result is first or not is_same_problem)
        handles.append(Line2D([], [], color=color, label=label))
    if is_same_problem and set(names) <= first.best_fit.keys():
        for (x, y), axes in panels.items():
            _draw_fisher(axes, first, x, y)
        handles.append(Line2D([], [], label="Fisher", **_FISHER_LINE_STYLE))
    handles += (profiles := draw_profiles({x: panels[x, x] for x in names}, results, style))
    drawn_labels = {*sample_results, *(line.get_label() for line in profiles)}
    fits = {label: result for label, result in results.items() if label not in drawn_labels}
    for (label, fit), marker in zip(fits.items(), style.iterate_markers(), strict=False):
        marker_style: dict[str, Any] = {
            "color": "black",
            "ls": "",
            "marker": marker,
            "fillstyle": "none",
        }
        for (x, y), axes in panels.items():
            if x != y:
                axes.plot(fit[x].value, fit[y].value, zorder=21, **marker_style)
        handles.append(Line2D([], [], label=label, **marker_style))

    for handle in handles:
        label = str(handle.get_label())
        handle.set_label(label if "$" in label else textwrap.fill(label, _LEGEND_WIDTH))
    font_size = "x-small" if min(width, height) < 5 else max(9, 1.4 * min(width, height))
    add_legend(figure, handles, loc="upper right", fontsize=font_size)
    return figure


def _create_panels(figure: Figure, axis_limits: Mapping[str, tuple[float, float]]) -> Panels:
    """Create the lower triangle of axes. Columns share x, and the contours of a row share y."""
    names, panels = list(axis_limits), Panels()
    grid = figure.add_gridspec(len(names), len(names), wspace=0, hspace=0)
    for (column, x), (row, y) in itertools.combinations_with_replacement(enumerate(names), 2):
        row_axes = None if x == y else panels.get((names[0], y))
        axes = figure.add_subplot(grid[row, column], sharex=panels.get((x, x)), sharey=row_axes)
        axes.set_xlim(axis_limits[x])
        axes.set_ylim((0, 1.1) if x == y else axis_limits[y])
        axes.tick_params(labelbottom=y == names[-1], labelleft=x == names[0], direction="in")
        if x == y:
            axes.set_yticks([])
        panels[x, y] = axes
    return panels


def _label_outer_axes(figure: Figure, panels: Panels, labels: Mapping[str, str]) -> None:
    """Label the outer axes and set the margins for the labels.

    Matplotlib's layout engines are avoided because they measure every panel.
    """
    names, inches = list(labels), figure.get_size_inches()
    panel_width, panel_height = 72 * (inches - 0.8) / len(names)
    font_size = float(np.clip(min(panel_width, panel_height) / 9, 5, 10))
    bottom: dict[Axis, str] = {panels[name, names[-1]].xaxis: name for name in names}
    left: dict[Axis, str] = {panels[names[0], name].yaxis: name for name in names[1:]}
    for axis, name in (bottom | left).items():
        axis.set_label_text(labels[name], fontsize=1.2 * font_size)
        axis.set_tick_params(labelsize=font_size)
        axis.set_major_formatter(ScalarFormatter(useOffset=False))
    must_rotate = not all(_fit_ticks(axis, panel_width / font_size) for axis in bottom)
    for axis in left | (bottom if must_rotate else {}):
        axis.set_major_locator(_InnerTickLocator(5, 0.07))
        axis.set_tick_params(labelrotation=90 if axis in bottom else 0)
    margins = []
    for side, side_axes in enumerate([[*left], [*bottom]]):
        boxes = [(axis.axes.bbox, axis.get_tightbbox()) for axis in side_axes]
        pixels = max(panel.min[side] - text.min[side] for panel, text in boxes if text)
        margins.append((pixels / DPI + _FIGURE_MARGIN) / inches[side])
    figure.subplots_adjust(*margins, *(1 - _FIGURE_MARGIN / inches))


def _fit_ticks(axis: Axis, available_width: float) -> bool:
    """Set as many ticks as fit without overlap, and return whether at least two fit.

    `available_width` is the length of the axis in units of the font size.
    """
    formatter, length = axis.get_major_formatter(), np.ptp(axis.get_view_interval())
    for steps, max_interval_count in itertools.product(
        (_ROUND_STEPS, _FALLBACK_STEPS), (6, 5, 4, 3, 2)
    ):
        axis.set_major_locator(locator := _InnerTickLocator(max_interval_count, steps=steps))
        label_length = max(map(len, formatter.format_ticks(list(locator()))), default=0)
        label_fraction = _DIGIT_WIDTH * (label_length + 0.5) / available_width
        locator.margin = max(label_fraction / 2, locator.margin)
        if len(ticks := locator()) > 1 and (np.diff(ticks) > label_fraction * length).all():
            return True
    return False


class _InnerTickLocator(MaxNLocator):
    """A locator without ticks within the fraction `margin` of either end of the axis.

    A label there would overlap one of the adjacent panel.
    """

    def __init__(
        self, max_interval_count: int, margin: float = 0.05, steps: Sequence[float] = _ROUND_STEPS
    ) -> None:
        super().__init__(max_interval_count, steps=steps)
        self.margin = margin

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks, gap = np.asarray(super().tick_values(vmin, vmax)), self.margin * (vmax - vmin)
        return ticks[(ticks >= vmin + gap) & (ticks <= vmax - gap)]


def _draw_posterior(
    panels: Panels, result: SampleResult, names: Sequence[str], color: Any, fill: bool
) -> None:
    with silence_getdist():
        chain = as_getdist(result, names)
        for (x, y), axes in panels.items():
            if x == y:
                density = chain.get1DDensity(x)
                axes.plot(density.x, density.P, color=color, lw=1.2)
            else:
                draw_contours(axes, chain, x, y, color, fill)


def _draw_fisher(axes: Axes, result: SampleResult, x: str, y: str) -> None:
    """Draw the Fisher approximation: a Gaussian if `x` equals `y`, and otherwise ellipses."""
    pair = [list(result.best_fit).index(name) for name in (x, y)]
    best, fisher = np.array([result.best_fit[x], result.best_fit[y]]), result.fisher_covariance
    if fisher is None or not np.isfinite(block := fisher[np.ix_(pair, pair)]).all():
        return
    if x == y:
        grid = np.linspace(*axes.get_xlim(), 200)
        axes.plot(grid, np.exp(-((grid - best[0]) ** 2) / (2 * block[0, 0])), **_FISHER_LINE_STYLE)
        return
    for level in CONTOUR_LEVELS:
        axes.plot(*compute_ellipse(best, block, level), zorder=20, **_FISHER_LINE_STYLE)
