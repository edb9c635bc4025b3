"""Marginal posteriors in one and two quantities, from getdist's densities."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..core.arrays import Array
from ..core.errors import InputError, match_name
from ..inference.bands import compute_joint_covariance
from ..inference.confidence_levels import ONE_SIGMA, TWO_SIGMA
from ..inference.fit_result import FitResult
from ..inference.limits import compute_weighted_quantiles
from ..inference.quantity import silence_getdist
from ..inference.refits.results import ProfileResult
from ..inference.result import Result
from ..inference.sample_result import SampleResult
from . import display_names
from .getdist_adapter import build_mc_samples
from .plots import FitProjection, compute_ellipse, create_figure
from .style import DEFAULT_STYLE, Style, add_legend

#: The probabilities that the contours enclose.
CONTOUR_LEVELS = (ONE_SIGMA, TWO_SIGMA)
#: The opacities of the 95% and the 68% region.
_OPACITIES = (0.33, 0.6)
#: The probability in each tail that the axis limits may exclude.
_TAIL_PROBABILITY = 5e-4


def as_getdist(result: SampleResult, names: Sequence[str] = ()) -> Any:
    """Return the chain as getdist's `MCSamples`, in `names` or by default in its parameters."""
    names = names or list(result.mean)
    return build_mc_samples(
        {name: result.column(name) for name in names},
        result.weights,
        labels=[display_names.format_symbol_with_unit(name, [result]) for name in names],
        ranges={name: limits for name, limits in result.ranges.items() if name in names},
        sampler=result.kind,
        loglikes=result.sample_chi2 / 2,
    )


def select_sample_results(results: Mapping[str, Result]) -> dict[str, SampleResult]:
    """Return the results that have samples, by label."""
    return {label: r for label, r in results.items() if isinstance(r, SampleResult)}


def resolve_common_names(
    results: Iterable[Result], names: Sequence[str] | None = None
) -> list[str]:
    """Return `names`, which every result must have, or by default the common free parameters."""
    first, *others = results
    free = [name for name in first.best_fit if all(name in r.best_fit for r in others)]
    if not (names or free):
        raise InputError("these results have no parameter in common")
    if set(names or ()) <= set(free):
        return list(dict.fromkeys(names or free))
    common_names = [name for name in first.quantities if all(name in r for r in others)]
    return list(dict.fromkeys(match_name(name, common_names, "parameter") for name in names or ()))


def require_samples(results: Mapping[str, Result]) -> dict[str, SampleResult]:
    """Return the results that have samples, or raise `InputError` if there are none."""
    if not (sample_results := select_sample_results(results)):
        raise InputError("triangles and marginals need the result of a sampler or a bootstrap")
    return sample_results


def compute_axis_limits(
    results: Iterable[SampleResult], name: str, style: Style
) -> tuple[float, float]:
    """Return limits for `name` without the far tails, which could extend to the prior's bound."""
    limits = []
    for result in results:
        is_finite = np.isfinite(column := result.column(name))
        low, high = compute_weighted_quantiles(
            column[is_finite], result.weights[is_finite], (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)
        )
        margin = 0.05 * (high - low)
        lowest, highest = result.ranges.get(name, (-np.inf, np.inf))
        limits += [max(low - margin, lowest), min(high + margin, highest)]
    # Include a reference value unless it is so far away that it would compress the contours.
    reference_value, width = (
        (display_names.LCDM_VALUES | dict(style.reference_values)).get(name, np.inf),
        np.ptp(limits),
    )
    if min(limits) - width < reference_value < max(limits) + width:
        limits += [reference_value - 0.03 * width, reference_value + 0.03 * width]
    return min(limits), max(limits)


def draw_profiles(
    panels: Mapping[str, Axes], results: Mapping[str, Result], style: Style
) -> list[Line2D]:
    """Draw each profile likelihood, exp(-Δχ²/2), in its panel, and return legend handles."""
    handles = []
    colors = itertools.islice(style.iterate_colors(), len(select_sample_results(results)), None)
    for label, result in results.items():
        scans = result.scans if isinstance(result, ProfileResult) else []
        if visible_scans := [
            scan for scan in scans if len(scan.names) == 1 and scan.names[0] in panels
        ]:
            line_style: dict[str, Any] = {"color": next(colors), "ls": "-.", "lw": 1.2}
            for scan in visible_scans:
                panels[scan.names[0]].plot(scan.axes[0], np.exp(-scan.delta_chi2 / 2), **line_style)
            handles.append(Line2D([], [], label=label, **line_style))
    return handles


def plot_marginals(
    results: Mapping[str, Result], names: Sequence[str] | None = None, style: Style = DEFAULT_STYLE
) -> Figure:
    """Plot the one-dimensional posteriors, and any profile likelihoods."""
    sample_results, names = require_samples(results), resolve_common_names(results.values(), names)
    figure, handles = (
        create_figure(2.6 * min(len(names), 4) + 1, 2.5 * -(-len(names) // 4) + 0.4),
        [],
    )
    panel_axes = figure.subplots(-(-len(names) // 4), min(len(names), 4), squeeze=False).ravel()
    for (label, result), color in zip(sample_results.items(), style.iterate_colors(), strict=False):
        with silence_getdist():
            chain = as_getdist(result, names)
            densities = [chain.get1DDensity(name) for name in names]
        for axes, density in zip(panel_axes, densities, strict=False):
            axes.plot(density.x, density.P, color=color)
        handles.append(Line2D([], [], color=color, label=label))
    handles += draw_profiles(dict(zip(names, panel_axes, strict=False)), results, style)
    for axes, name in zip(panel_axes, names, strict=False):
        axes.set(xlabel=style.format_label(name, results.values()), yticks=[], ylim=(0, 1.1))
        axes.set_xlim(compute_axis_limits(sample_results.values(), name, style))
        axes.locator_params("x", nbins=4)
        style.draw_reference_lines(axes, name)
    for axes in panel_axes[len(names) :]:
        axes.remove()
    if len(handles) > 1:
        add_legend(figure, handles, loc="outside upper center", ncols=min(len(names), 2))
    return figure


def draw_contours(axes: Axes, chain: Any, x: str, y: str, color: Any, fill: bool = True) -> Array:
    """Draw the 68% and 95% contours of a getdist `chain`, and return their vertices, (2, n)."""
    with silence_getdist():
        density = chain.get2DDensityGridData(x, y, num_plot_contours=2)
    grid, levels = (density.x, density.y, density.P), sorted(density.contours)
    if fill:
        fill_colors = [to_rgba(color, opacity) for opacity in _OPACITIES]
        axes.contourf(*grid, [*levels, 1.001], colors=fill_colors)
    lines = axes.contour(*grid, levels, colors=[color], linewidths=0.9)
    return np.vstack([path.vertices for path in lines.get_paths()]).T


def fill_contours(axes: Axes, chain: Any, x: str, y: str, color: Any) -> None:
    """Draw filled contours that an automatically placed legend will avoid.

    Matplotlib's legend avoids lines but not contours, so an invisible line is added.
    """
    axes.plot(*draw_contours(axes, chain, x, y, color), linestyle="")


def plot_plane(results: Mapping[str, Result], names: Sequence[str], style: Style) -> Figure:
    """Plot two quantities at 68% and 95%: contours for posteriors, and ellipses for fits."""
    if len(names := resolve_common_names(results.values(), names)) != 2:
        raise InputError(
            f"parameters: expected two quantities for contours, got {', '.join(names)}"
        )
    handles: list[Any] = []
    figure, (x, y) = create_figure(5.6, 4.6), names
    axes, color_marker_pairs = (
        figure.subplots(),
        zip(style.iterate_colors(), style.iterate_markers(), strict=False),
    )
    for (label, result), (color, marker) in zip(results.items(), color_marker_pairs, strict=False):
        if isinstance(result, SampleResult):
            with silence_getdist():
                fill_contours(axes, as_getdist(result, names), x, y, color)
            handles.append(Patch(color=color, alpha=0.6, label=label))
            continue
        best = np.array([result[x].value, result[y].value])
        for level in CONTOUR_LEVELS if result[x].error and result[y].error else ():
            axes.plot(
                *compute_ellipse(best, compute_joint_covariance(result, names), level),
                color=color,
                lw=1,
            )
        handles += axes.plot(*best, marker=marker, color=color, fillstyle="none", label=label)
    if len(sample_results := select_sample_results(results)) == len(results):
        axes.set(
            xlim=compute_axis_limits(sample_results.values(), x, style),
            ylim=compute_axis_limits(sample_results.values(), y, style),
        )
    axes.set(
        xlabel=style.format_label(x, results.values()),
        ylabel=style.format_label(y, results.values()),
    )
    axes.locator_params(nbins=6)
    style.draw_reference_lines(axes, x, y)
    if {x, y} <= display_names.LCDM_VALUES.keys():
        point = display_names.LCDM_VALUES[x], display_names.LCDM_VALUES[y]
        handles += axes.plot(*point, "*", color="black", markersize=9, label="ΛCDM", zorder=5)
    add_legend(axes, handles, fontsize="small")
    return figure


def plot_swarm_over_posterior(fit: FitResult, posterior: SampleResult, x: str, y: str) -> Figure:
    """Plot the population and Fisher ellipses over the posterior (PSO paper, Figs. 4, 6)."""
    figure = create_figure(6.4, 4.8)
    axes, projection = figure.subplots(), FitProjection(fit, x, y)
    with silence_getdist():
        fill_contours(axes, as_getdist(posterior, (x, y)), x, y, "#8a6fb5")
    limits = np.array([axes.dataLim.intervalx, axes.dataLim.intervaly])
    axes.fill([], [], "#a995c9", label=posterior.analyzer)
    projection.draw_swarm(axes, limits)
    axes.legend(loc="upper right", fontsize="small")
    figure.colorbar(axes.collections[-1], label=f"{fit.analyzer} iteration")
    return figure
