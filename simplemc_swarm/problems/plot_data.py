"""The arrays that plots show: the data with a model's curves, and the model's w(z)."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array
from ..core.model_interface import BAND_QUANTILES, DataSeries, QuantileBand
from ..core.parameters import ParameterSpace
from ..cosmology.model import Formula
from ..cosmology.observables import Requirements
from ..cosmology.providers import Observer
from ..likelihoods.gaussian import GaussianData, PlotView

#: The number of redshifts on a model curve.
_CURVE_POINT_COUNT = 120
#: The step in ln(1+z) of the central difference that gives w.
_DIFFERENCE_STEP = 1e-5
#: The smallest unexplained change in ln f that counts as a discontinuity.
_MIN_JUMP = 1e-3

#: Takes the needed observables, and prepares the function from a table to their values.
ObserverFactory = Callable[[Requirements], Observer]


def build_data_series(
    name: str, data: GaussianData, view: PlotView, build_observer: ObserverFactory, table: Array
) -> list[DataSeries]:
    """Return one series for each quantity that a data set measures.

    Args:
        name: The name of the data set.
        data: The data set.
        view: How its values are plotted.
        build_observer: Prepares the function from a table to the given observables.
        table: Parameter values, (rows, n): the best fit, followed by posterior draws.
    """
    columns = table[:, :1] if view.compute_curves else table[:, :200]
    predicted = data.apply_design(data.predict(build_observer(data.needs)(columns)))
    offset, variances = 0.0, data.noise.variances
    if np.isinf(data.offset_sigma):
        # Show the best offset, and the errors that remain once it is fitted.
        residuals = data.values - predicted[:, 0]
        whitened_ones, whitened_residuals = data.noise.whiten(
            np.column_stack((np.ones_like(residuals), residuals))
        ).T
        offset, variances = (
            whitened_ones @ whitened_residuals / (whitened_ones @ whitened_ones),
            variances - 1 / (whitened_ones @ whitened_ones),
        )
    values, fitted = data.values + view.shift, predicted[:, 0] + offset + view.shift
    is_shown = np.isfinite(values)
    abscissa = "x" if view.quantities[0] == "y" else view.abscissa
    if view.compute_curves:
        min_z, max_z = view.z[is_shown].min(), view.z[is_shown].max()
        curve_z = np.geomspace(max(min_z * 0.8, 1e-3), max(max_z * 1.05, 0.01), _CURVE_POINT_COUNT)
        needs = Requirements(*data.needs.scalars, **dict.fromkeys(data.needs.redshifts, curve_z))
        curves = view.compute_curves(curve_z[:, None], build_observer(needs)(table))
    series = []
    for quantity in dict.fromkeys(view.quantities):
        indices = np.flatnonzero(is_shown & (np.array(view.quantities) == quantity))
        errors = np.sqrt(np.maximum(variances[indices], 1e-300))
        if view.compute_curves:
            band = QuantileBand.from_samples(curve_z, curves[quantity] + offset)
        else:
            sorted_indices = indices[view.z[indices].argsort()]
            band = QuantileBand.from_samples(
                view.z[sorted_indices],
                (predicted - predicted[:, :1] + fitted[:, None])[sorted_indices],
            )
        measured = view.z[indices], values[indices], errors
        series.append(
            DataSeries(name, quantity, *measured, fitted[indices], band, indices, abscissa)
        )
    return series


def compute_equation_of_state_band(
    density: Formula, space: ParameterSpace, max_redshift: float, table: Array
) -> QuantileBand:
    """Return the band of w = -1 + (d ln f / d ln(1+z)) / 3, from z = 0 to `max_redshift`.

    If the density f has a discontinuity or changes sign, which w cannot show, the band is that of
    f. The first column of `table` is the best fit, and the others are posterior draws.
    """
    x = np.linspace(_DIFFERENCE_STEP, np.log1p(max_redshift), 2 * _CURVE_POINT_COUNT)[:, None]
    earlier, later = np.split(
        density(np.vstack((x + _DIFFERENCE_STEP, x - _DIFFERENCE_STEP)), space)(table), 2
    )
    z, slope = np.expm1(x[:, 0]), np.log(np.abs(earlier / later)) / (2 * _DIFFERENCE_STEP)
    # Across a step, f changes by more than the slopes on either side account for.
    ratio, endpoint_changes = (
        earlier[1:] / earlier[:-1],
        np.array((slope[1:], slope[:-1])) * (x[1] - x[0]),
    )
    change = np.log(ratio)
    is_jump = (
        (ratio <= 0)
        | (change > endpoint_changes.max(axis=0) + _MIN_JUMP)
        | (change < endpoint_changes.min(axis=0) - _MIN_JUMP)
    )
    if is_jump[:, 0].any() or is_jump.any(axis=0).mean() > BAND_QUANTILES[0]:
        return QuantileBand.from_samples(z, earlier)._replace(is_density=True)
    return QuantileBand.from_samples(z, slope / 3 - 1)
