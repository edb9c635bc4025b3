"""Figures of a tension analysis and of leave-out fits."""

import itertools

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..core.errors import InputError
from ..inference.quantity import silence_getdist
from ..inference.refits.leave_out import LeaveOutResult
from ..inference.tension.result import TensionResult
from . import display_names
from .getdist_adapter import build_mc_samples
from .plots import compute_grid_shape, create_figure
from .posterior_plots import fill_contours
from .style import Style, add_legend

#: The maximum number of panels in one figure.
_MAX_PANEL_COUNT = 6


def plot_tension(result: TensionResult, style: Style) -> Figure:
    """Plot the posterior of each side for pairs of the compared quantities."""
    names = result.compared
    pairs = list(itertools.combinations(names, 2))[:_MAX_PANEL_COUNT] or [(names[0], "")]
    row_count, column_count = compute_grid_shape(len(pairs))
    figure, handles = create_figure(4 * column_count + 1.2, 3.6 * row_count + 0.8), []
    panel_axes = [
        figure.add_subplot(row_count, column_count, index + 1) for index in range(len(pairs))
    ]
    for side, draws, color in zip(
        result.sides, result.side_draws, style.iterate_colors(), strict=False
    ):
        with silence_getdist():
            chain = build_mc_samples(dict(zip(names, draws.T, strict=True)))
            for axes, (x, y) in zip(panel_axes, pairs, strict=True):
                if y:
                    fill_contours(axes, chain, x, y, color)
                else:
                    density = chain.get1DDensity(x)
                    axes.fill_between(density.x, density.P, color=color, alpha=0.5)
        spec = result.spec.replace(datasets=side, baryon_prior_measures_h=False)
        handles.append(
            Patch(color=color, alpha=0.6, label=display_names.format_data_name(spec, style.names))
        )
    for axes, (x, y) in zip(panel_axes, pairs, strict=True):
        axes.set(
            xlabel=style.format_label(x, [result]),
            ylabel=style.format_label(y, [result]) if y else None,
        )
        axes.locator_params(nbins=5)
        style.draw_reference_lines(axes, x, y)
    title = (
        f"{display_names.format_model_name(result.spec, style.names)}: {result.sigma:.1f}σ apart"
    )
    add_legend(panel_axes[0], handles, title=title.replace("$", r"\$"), fontsize="small")
    return figure


def plot_leave_out(result: LeaveOutResult, style: Style) -> Figure:
    """Plot each leave-out fit with its errors, over the 1σ band of the fit to all the data."""
    candidate_names = [*display_names.get_extra_parameters([result]), "Om", "h", *result.best_fit]
    names = [name for name in dict.fromkeys(candidate_names) if result.errors.get(name)]
    if not (
        names := names[: min(max(len(candidate_names) - len(result.best_fit), 1), _MAX_PANEL_COUNT)]
    ):
        raise InputError(
            "the figure 'leave_out' requires errors, but the fit to all the data has none"
        )
    figure = create_figure(2.2 * len(names) + 2, 0.3 * len(result.cases) + 1)
    panel_axes = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    y_positions, color = -np.arange(len(result.cases)), next(iter(style.iterate_colors()))
    for axes, name in zip(panel_axes, names, strict=True):
        best, error = result.best_fit[name], result.errors[name] or 0
        axes.axvspan(best - error, best + error, color=color, alpha=0.15, lw=0)
        values = [case.best_fit.get(name, np.nan) for case in result.cases.values()]
        errors = [case.errors.get(name) or np.nan for case in result.cases.values()]
        marker = next(iter(style.markers), "o")
        axes.errorbar(values, y_positions, xerr=errors, fmt=marker, color=color, markersize=4, lw=1)
        axes.set_xlabel(style.format_label(name, [result]))
        axes.locator_params("x", nbins=4)
        style.draw_reference_lines(axes, name)
    labels = ["all the data", *(f"without {name}" for name in list(result.cases)[1:])]
    panel_axes[0].set_yticks(y_positions, labels, parse_math=False)
    return figure
