"""Profile likelihoods, and the mocks of a significance test."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..inference.confidence_levels import ONE_SIGMA, TWO_SIGMA, compute_wilks_threshold
from ..inference.refits.intervals import ProfileScan
from ..inference.refits.results import ProfileResult, SignificanceResult
from .plots import create_figure, create_panel_grid, format_axis_label


def plot_profile(result: ProfileResult) -> Figure:
    """Plot each one- or two-dimensional profile likelihood in a panel."""
    figure, axes = create_panel_grid(len(result.scans))
    for panel, scan in zip(axes, result.scans, strict=True):
        (_draw_profile_1d if len(scan.names) == 1 else _draw_profile_2d)(panel, result, scan)
        panel.set_xlabel(format_axis_label(result, scan.names[0]))
    lines = {
        line.get_label(): line for panel in axes for line in panel.get_legend_handles_labels()[0]
    }
    figure.legend(handles=list(lines.values()), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw_profile_1d(axes: Axes, result: ProfileResult, scan: ProfileScan) -> None:
    """Draw the total Δχ², the terms that vary, and the 68% and 95% thresholds."""
    (values,), max_delta_chi2 = scan.axes, result.options["max_delta_chi2"]
    axes.plot(values, scan.delta_chi2, color="black", label="total", zorder=3)
    min_delta_chi2 = 0.0
    visible_values = values[scan.delta_chi2 <= 1.1 * max_delta_chi2]
    for index, (name, part) in enumerate(scan.chi2_parts.items()):
        change = part - result.chi2_parts[name]
        if len(scan.chi2_parts) > 1 and np.nanmax(np.abs(change)) > 0.05:
            axes.plot(values, change, f"C{index % 10}", linewidth=1, label=name.replace("$", r"\$"))
            min_delta_chi2 = min(
                min_delta_chi2, change[scan.delta_chi2 <= max_delta_chi2].min(initial=0)
            )
    for level, style in ((ONE_SIGMA, "--"), (0.95, ":")):
        label = f"{level:.0%} {'from mocks' if result.n_mocks else ''}"
        axes.plot(values, scan.compute_threshold(level), style, color="crimson", lw=1, label=label)
        if result.n_mocks:
            axes.axhline(
                compute_wilks_threshold(level), linestyle=style, color="grey", linewidth=0.8
            )
    axes.set(
        ylabel=r"$\Delta\chi^2$", ylim=(max(min_delta_chi2, -max_delta_chi2) - 0.3, max_delta_chi2)
    )
    if len(visible_values) > 1:
        axes.set_xlim(visible_values[0], visible_values[-1])


def _draw_profile_2d(axes: Axes, result: ProfileResult, scan: ProfileScan) -> None:
    """Draw the 68%, 95% and 99.7% regions of a joint profile."""
    levels = np.sqrt(
        [0, *(compute_wilks_threshold(level, 2) for level in (ONE_SIGMA, TWO_SIGMA, 0.9973))]
    )
    heights = np.sqrt(scan.delta_chi2).T
    axes.contourf(*scan.axes, heights, levels, colors=("#5b8fc7", "#a3c1e2", "#e0eaf5"))
    axes.plot(*(result.values[name] for name in scan.names), "+", color="black")
    axes.set_ylabel(format_axis_label(result, scan.names[1]))
    axes.set_title("68%, 95% and 99.7%", fontsize="small")


def plot_significance(result: SignificanceResult) -> Figure:
    """Plot the survival function of the mocks' Δχ², with the value of the data."""
    from scipy.special import chdtrc

    figure = create_figure(6.4, 4.4)
    axes, mock_delta_chi2 = figure.subplots(), np.sort(result.mock_delta_chi2)
    tail_fractions = 1 - np.arange(len(mock_delta_chi2)) / len(mock_delta_chi2)
    binomial_error = np.sqrt(tail_fractions * (1 - tail_fractions) / len(mock_delta_chi2))
    axes.step(
        mock_delta_chi2,
        tail_fractions,
        label=f"{len(mock_delta_chi2)} mocks of {result.null}".replace("$", r"\$"),
    )
    axes.fill_between(
        mock_delta_chi2,
        tail_fractions - binomial_error,
        tail_fractions + binomial_error,
        step="pre",
        alpha=0.25,
        lw=0,
    )
    if result.asymptotic_p_value is not None:
        grid = np.linspace(0, 1.1 * max(mock_delta_chi2[-1], result.delta_chi2), 200)
        label = rf"$\chi^2$ with {result.extra_parameters} d.o.f."
        axes.plot(grid, chdtrc(result.extra_parameters, grid), "--", color="grey", label=label)
    axes.axvline(result.delta_chi2, color="crimson", label="the data")
    axes.set(
        xlabel=r"$\Delta\chi^2$",
        ylabel=r"$P(\Delta\chi^2 > x)$, from mocks of the null model",
        yscale="log",
    )
    axes.set_ylim(0.3 / len(mock_delta_chi2), 1.3)
    axes.legend(fontsize="small")
    return figure
