"""Figures of the data with best-fit curves and residuals, and of w(z) with its bands."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.errors import InputError
from ..core.model_interface import DataSeries, QuantileBand
from ..core.spec import ProblemSpec
from .display_names import format_data_name
from .plots import compute_grid_shape, create_figure
from .style import DEFAULT_STYLE, Style, add_legend

#: A series with more points than this is drawn without error bars.
_MAX_ERROR_BAR_COUNT = 250
#: The unit of the y axis, by the quantity's LaTeX.
_UNITS = {"H": "km/s/Mpc", r"\mu": "mag"}


def plot_data(series: Sequence[DataSeries], style: Style = DEFAULT_STYLE) -> Figure:
    """Plot each data set and its best-fit curve in a panel, with the pulls below."""
    panels: dict[tuple[str, str], list[DataSeries]] = {}
    for measurements in series:
        # Distances divided by r_d share a panel; other quantities have different units.
        is_length = measurements.quantity.endswith("/r_d") and "fid" not in measurements.quantity
        unit = "" if is_length else measurements.quantity
        panels.setdefault((measurements.dataset, unit), []).append(measurements)
    n_rows, n_columns = compute_grid_shape(len(panels))
    figure = create_figure(5.2 * n_columns, 4.6 * n_rows)
    subfigures = figure.subfigures(n_rows, n_columns, squeeze=False).flat
    for subfigure, ((dataset, _), panel_series) in zip(subfigures, panels.items(), strict=False):
        top, bottom = subfigure.subplots(2, sharex=True, height_ratios=(3, 1))
        for measurements in panel_series:
            _draw_series(top, bottom, measurements)
        top.set_title(
            format_data_name(ProblemSpec(datasets=dataset), style.names), parse_math=False
        )
        top.legend()
        top.set_ylabel(_UNITS.get(panel_series[0].quantity, ""))
        bottom.axhline(0, color="grey", linewidth=0.8)
        bottom.set(xlabel=f"${panel_series[0].abscissa}$", ylabel=r"(data $-$ fit) / $\sigma$")
    return figure


def _draw_series(top: Axes, bottom: Axes, series: DataSeries) -> None:
    """Draw the data and the fitted curve on `top`, and the pulls on `bottom`."""
    z, curve, quantiles, _ = series.curve
    (line,) = top.plot(z, curve, linewidth=1, label=f"${series.quantity}$", zorder=3)
    if quantiles is not None:
        top.fill_between(z, quantiles[0], quantiles[-1], color=line.get_color(), alpha=0.2, lw=0)
    pulls = (series.values - series.fitted) / series.errors
    if len(series.z) > _MAX_ERROR_BAR_COUNT:
        for axes, values in ((top, series.values), (bottom, pulls)):
            axes.plot(series.z, values, ".", color="grey", markersize=2, alpha=0.5)
        top.set_xscale("log" if series.quantity == r"\mu" else "linear")
        return
    style: dict[str, Any] = {
        "fmt": "o",
        "color": line.get_color(),
        "markersize": 3,
        "linewidth": 0.8,
    }
    top.errorbar(series.z, series.values, series.errors, **style)
    bottom.errorbar(series.z, pulls, np.ones_like(pulls), **style)


def plot_equation_of_state(band: QuantileBand, style: Style = DEFAULT_STYLE) -> Figure:
    """Plot w(z), or the dark-energy density, with its 68% and 95% bands."""
    figure = create_figure(6.4, 4.2)
    axes, color = figure.subplots(), next(iter(style.iterate_colors()))
    if band.quantiles is not None:
        for quantile_index, level in enumerate((95, 68)):
            low, high = band.quantiles[[quantile_index, -1 - quantile_index]]
            opacity = 0.18 + 0.17 * quantile_index
            axes.fill_between(
                band.z, low, high, color=color, alpha=opacity, lw=0, label=f"{level}%"
            )
    axes.plot(band.z, band.best, color="black", label="best fit")
    _annotate_equation_of_state(axes, band)
    return figure


def plot_equations_of_state(bands: Mapping[str, QuantileBand], style: Style) -> Figure:
    """Plot the best fit and the 68% band of several results; `bands` is keyed by legend label."""
    if len({band.is_density for band in bands.values()}) > 1:
        raise InputError("only some of these results have a w(z); plot them one at a time")
    figure = create_figure(6.4, 4.2)
    axes = figure.subplots()
    for (label, band), color in zip(bands.items(), style.iterate_colors(), strict=False):
        (line,) = axes.plot(band.z, band.best, color=color, label=label)
        if band.quantiles is not None:
            axes.fill_between(
                band.z, *band.quantiles[1:3], color=line.get_color(), alpha=0.25, lw=0
            )
    _annotate_equation_of_state(axes, band)
    add_legend(axes, axes.get_legend_handles_labels()[0], title="best fit and 68%")
    return figure


def _annotate_equation_of_state(axes: Axes, band: QuantileBand) -> None:
    """Add the line of a cosmological constant, the axis labels and the legend."""
    constant, label = (
        (1, r"$\rho_{\rm de}(z) / \rho_{\rm de}(0)$") if band.is_density else (-1, "$w(z)$")
    )
    axes.axhline(constant, color="grey", linestyle="--", label=r"$\Lambda$")
    axes.set(xlabel="$z$", ylabel=label, xlim=band.z[[0, -1]])
    axes.legend()
