"""Predictions with their bands, and the data as ratios to a reference model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.model_interface import DataSeries, QuantileBand
from ..inference.bands import compute_fitted_curves, compute_prediction_band, require_problem
from ..inference.result import Result
from .display_names import format_data_name, format_model_name
from .plots import compute_grid_shape, create_figure
from .style import REFERENCE_LINE_STYLE, Style, add_legend

#: The redshifts at which predictions are plotted by default.
_DEFAULT_REDSHIFTS = np.linspace(0.005, 2.5, 200)
#: A series with more points than this is binned.
_MAX_UNBINNED_POINT_COUNT = 40
#: The number of logarithmic redshift bins.
_BIN_COUNT = 12
#: The distance modulus. It is logarithmic, so differences are shown instead of ratios.
_MODULUS = "mu"


def _create_panel_grid(panel_count: int, width: float) -> tuple[Figure, list[Axes]]:
    """Return a new figure and `panel_count` axes, each `width` inches wide."""
    rows, columns = compute_grid_shape(panel_count) if panel_count != 4 else (2, 2)
    figure = create_figure(width * columns + 0.5, 0.7 * width * rows + 0.7)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panel_count)]


def _predict_at_best_fit(result: Result, quantity: str, z: Array) -> Array:
    return require_problem(result, f"a figure of {quantity}").predict(
        quantity, z, result.best_point
    )


def _normalize_band(
    band: QuantileBand, quantity: str, reference: Result | None, offset: float = 0.0
) -> QuantileBand:
    """Return `band` divided by the reference's best fit plus `offset`; for μ, minus it."""
    if reference is None:
        return band
    relative = np.subtract if quantity == _MODULUS else np.divide
    base = _predict_at_best_fit(reference, quantity, band.z) + offset
    quantiles = None if band.quantiles is None else relative(band.quantiles, base)
    return QuantileBand(band.z, relative(band.best, base), quantiles)


def _draw_band(axes: Axes, band: QuantileBand, color: Any, label: str, show_95_band: bool) -> Any:
    """Draw the best fit, its 68% band and optionally its 95% band, and return the line."""
    if band.quantiles is not None:
        for quantile_index in (0, 1) if show_95_band else (1,):
            low, high = band.quantiles[[quantile_index, -1 - quantile_index]]
            axes.fill_between(band.z, low, high, color=color, alpha=0.22, lw=0)
    return axes.plot(band.z, band.best, color=color, label=label)[0]


def _strip_unit(label: str) -> str:
    return re.sub(r"\\ \[.*", "", label)


def _format_relative_label(quantity: str, label: str) -> str:
    symbol = _strip_unit(label)
    if quantity == _MODULUS:
        return r"$\mu - \mu^{\rm ref}\ [{\rm mag}]$"
    return rf"$({symbol})\,/\,({symbol})^{{\rm ref}}$"


def _draw_reference_line(axes: Axes, quantity: str, reference: Result, style: Style) -> Any:
    spec = reference.spec
    label = (
        f"reference: {format_model_name(spec, style.names)}, {format_data_name(spec, style.names)}"
    )
    return axes.axhline(float(quantity != _MODULUS), label=label, **REFERENCE_LINE_STYLE)


def plot_predictions(
    results: Mapping[str, Result],
    quantities: Sequence[str],
    z: Array | None,
    reference: Result | None,
    style: Style,
) -> Figure:
    """Plot each result's best fit with its 68% band, and the 95% band of a single result."""
    figure, panel_axes = _create_panel_grid(len(quantities), 5.2)
    z, is_single_result = _DEFAULT_REDSHIFTS if z is None else z, len(results) == 1
    labels = require_problem(next(iter(results.values())), "this figure").physics.predictions
    for axes, quantity in zip(panel_axes, quantities, strict=True):
        handles = []
        for (label, result), color in zip(results.items(), style.iterate_colors(), strict=False):
            band = compute_prediction_band(result, quantity, _add_step_redshifts(z, result))
            band = _normalize_band(band, quantity, reference)
            handles.append(_draw_band(axes, band, color, label, is_single_result))
        axis_label = style.names.get(quantity + "(z)") or labels[quantity]
        axes.set(xlabel="$z$", xlim=(z.min(), z.max()), ylabel=f"${axis_label.strip('$')}$")
        if reference:
            axes.set_ylabel(_format_relative_label(quantity, axis_label))
            handles.append(_draw_reference_line(axes, quantity, reference, style))
        else:
            style.draw_reference_lines(axes, None, quantity)
    title = "68% and 95% bands" if is_single_result else "68% bands"
    add_legend(panel_axes[0], handles, fontsize="small", title=title, title_fontsize="small")
    return figure


def _add_step_redshifts(z: Array, result: Result) -> Array:
    """Return `z` with a point on each side of every bin edge, so that steps are vertical."""
    sides = np.add.outer(result.spec.steps, (-1e-6, 1e-6)).ravel()
    return np.union1d(z, sides[(sides > z.min()) & (sides < z.max())])


def plot_ratios(results: Mapping[str, Result], reference: Result, style: Style) -> Figure:
    """Plot the data and each fit, with its 68% band, relative to the reference's best fit."""
    predictions = require_problem(reference, "this figure").physics.predictions
    by_symbol = {_strip_unit(label): name for name, label in predictions.items()}
    series_by_panel: dict[tuple[str, str], tuple[DataSeries, Result]] = {}
    for result in results.values():
        for series in compute_fitted_curves(result).series:
            if quantity := by_symbol.get(_strip_unit(series.quantity)):
                series_by_panel.setdefault((series.dataset, quantity), (series, result))
    if not series_by_panel:
        raise InputError("the figure 'ratios' needs data on distances, H(z) or growth")
    figure, panel_axes = _create_panel_grid(len(series_by_panel), 3.9)
    for axes, ((dataset, quantity), (series, fit)) in zip(
        panel_axes, series_by_panel.items(), strict=True
    ):
        z_min = series.z.min() if quantity == _MODULUS else 0.02
        z = np.geomspace(z_min, max(1.07 * series.z.max(), 2.5 * (quantity != _MODULUS)), 120)
        handles, colored_results = [], zip(results.items(), style.iterate_colors(), strict=False)
        for (label, result), color in colored_results:
            offset = _compute_modulus_offset(series, quantity, result, reference)
            band = compute_prediction_band(
                result,
                quantity,
                z,
                _compute_offset_weights(series) if quantity == _MODULUS else None,
            )
            band = _normalize_band(band, quantity, reference, offset)
            handles.append(_draw_band(axes, band, color, label, False))
        handles.append(_draw_reference_line(axes, quantity, reference, style))
        _draw_points(axes, series, quantity, fit, reference, next(iter(style.markers), "o"))
        axes.set(xlabel="$z$", ylabel=_format_relative_label(quantity, series.quantity))
        axes.set_xscale("log" if quantity == _MODULUS else "linear")
        title = format_data_name(
            fit.spec.replace(datasets=dataset, baryon_prior_measures_h=False), style.names
        )
        axes.set_title(
            title + ", binned" * (len(series.z) > _MAX_UNBINNED_POINT_COUNT),
            parse_math=False,
            size=10,
        )
    add_legend(
        figure, handles, loc="outside upper center", ncols=min(len(panel_axes), 2), fontsize="small"
    )
    return figure


def _compute_offset_weights(series: DataSeries) -> tuple[Array, Array]:
    """Return the supernovae's redshifts and normalized inverse-variance weights."""
    return series.z, series.errors**-2 / np.sum(series.errors**-2)


def _compute_modulus_offset(
    series: DataSeries, quantity: str, result: Result, reference: Result
) -> float:
    """Return the weighted mean difference in μ from `reference`; 0 for other quantities.

    Supernovae do not constrain a constant offset between the moduli of two models.
    """
    if quantity != _MODULUS:
        return 0.0
    z, weights = _compute_offset_weights(series)
    return float(
        weights
        @ (_predict_at_best_fit(result, quantity, z) - _predict_at_best_fit(reference, quantity, z))
    )


def _draw_points(
    axes: Axes, series: DataSeries, quantity: str, fit: Result, reference: Result, marker: str
) -> None:
    """Draw the data relative to `reference`, binned if there are many points.

    They are computed from the residuals of `fit`, which include any correction for a survey's
    fiducial cosmology.
    """
    z, fitted_band = (
        series.z,
        QuantileBand(series.z, _predict_at_best_fit(fit, quantity, series.z), None),
    )
    curve = _normalize_band(
        fitted_band, quantity, reference, _compute_modulus_offset(series, quantity, fit, reference)
    ).best
    if quantity == _MODULUS:
        # Remove the weighted mean, as for the curves. With correlated errors, the fitted offset
        # differs from that mean.
        residuals = series.values - series.fitted
        values, errors = (
            curve + residuals - _compute_offset_weights(series)[1] @ residuals,
            series.errors,
        )
    else:
        values, errors = (
            curve * series.values / series.fitted,
            curve * series.errors / series.fitted,
        )
    if len(z) > _MAX_UNBINNED_POINT_COUNT:
        edges, weights = np.geomspace(z.min(), z.max() * 1.001, _BIN_COUNT + 1), errors**-2
        sums = np.array([np.histogram(z, edges, weights=weights * x)[0] for x in (1, z, values)])
        totals, z, values = sums[:, sums[0] > 0]
        z, values, errors = z / totals, values / totals, totals**-0.5
    axes.errorbar(z, values, errors, fmt=marker, color="black", markersize=3.5, lw=0.9, zorder=4)
