"""Tabulated χ² surfaces, represented as Gaussian data with the same χ².

The offset of the prediction from the table's minimum is rescaled, so that the Gaussian
approximation at the minimum gives the tabulated χ². Fits and refits can then treat these
likelihoods like any other Gaussian data.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..core.arrays import Array
from ..cosmology.observables import Observables
from .bao import build_bao_data
from .gaussian import GaussianData
from .noise import build_correlated_noise


class TabulatedLikelihood:
    """χ² on a grid of one or two BAO quantities at one redshift.

    Outside the grid, χ² continues to rise quadratically. The attributes `peak` and `covariance` are
    the mean and covariance of the Gaussian approximation at the minimum.

    Args:
        label: The name of the tracer.
        z: The redshift.
        quantities: The identifiers of the k quantities, such as `bao.DV`.
        axes: The grid coordinates of each quantity.
        chi2: The χ² at the grid points, with one dimension for each axis.
    """

    def __init__(
        self, label: str, z: float, quantities: Sequence[str], axes: Sequence[Array], chi2: Array
    ) -> None:
        from scipy.interpolate import CubicSpline, RectBivariateSpline
        from scipy.optimize import minimize

        self.label, self.z, self.quantities = label, z, tuple(quantities)
        self._spline = RectBivariateSpline(*axes, chi2).ev if axes[1:] else CubicSpline(*axes, chi2)
        self._low, self._high = np.array([axis[[0, -1]] for axis in axes]).T[..., None]
        grid = np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))
        options = {"xatol": 1e-9, "fatol": 1e-14}
        start = grid[:, chi2.argmin()]
        minimum = minimize(lambda x: self._spline(*x), start, method="Nelder-Mead", options=options)
        self.peak, self._min_chi2 = minimum.x, minimum.fun
        # Uniform points within Δχ² = 1 of a k-dimensional Gaussian have 1 / (k + 2) times its
        # covariance.
        fine_grid = np.reshape(
            np.meshgrid(*np.linspace(self._low, self._high, 300)[..., 0].T), (len(axes), -1)
        )
        offsets = fine_grid[:, self._spline(*fine_grid) < self._min_chi2 + 1] - self.peak[:, None]
        self.covariance = (len(axes) + 2) * offsets @ offsets.T / offsets.shape[1]
        self._whitening = np.linalg.inv(np.linalg.cholesky(self.covariance))

    def map_to_gaussian(self, predicted: Array) -> Array:
        """Return the values whose Gaussian χ² is the tabulated χ² of `predicted`, shape (k, n)."""
        clipped, offsets = np.clip(predicted, self._low, self._high), predicted - self.peak[:, None]
        extrapolation_chi2 = np.sum(np.square(self._whitening @ (predicted - clipped)), axis=0)
        chi2 = (
            np.maximum(self._spline(*np.nan_to_num(clipped)) - self._min_chi2, 0)
            + extrapolation_chi2
        )
        gaussian_chi2 = np.sum(np.square(self._whitening @ offsets), axis=0)
        return self.peak[:, None] + offsets * np.sqrt(chi2 / (gaussian_chi2 + 1e-300))


def build_tabulated_bao_data(
    gaussian_data: GaussianData | None, tables: Sequence[TabulatedLikelihood]
) -> GaussianData:
    """Return one BAO data set with the rows of `gaussian_data`, if any, and then of `tables`."""
    from scipy.linalg import block_diag

    rows = [
        (table.label, table.z, *pair)
        for table in tables
        for pair in zip(table.quantities, table.peak, strict=True)
    ]
    blocks = [table.covariance for table in tables]
    if gaussian_data and (view := gaussian_data.view):
        rows[:0] = zip(
            gaussian_data.labels, view.z, view.quantities, gaussian_data.values, strict=True
        )
        cholesky_factor = gaussian_data.noise.unwhiten(np.eye(len(view.z)))
        blocks.insert(0, cholesky_factor @ cholesky_factor.T)
    labels, z, quantities, values = zip(*rows, strict=True)
    base_data = build_bao_data(
        np.array(z), np.array(values), quantities, build_correlated_noise(block_diag(*blocks))
    )
    table_indices = [np.flatnonzero(np.array(labels) == table.label) for table in tables]

    def predict_rows(shifts: Array, observables: Observables) -> Array:
        predicted = base_data.apply_design(base_data.predict(observables))
        for table, indices in zip(tables, table_indices, strict=True):
            predicted[indices] = (
                table.map_to_gaussian(predicted[indices] - shifts[indices]) + shifts[indices]
            )
        return predicted

    def center_prediction(center: Observables) -> Callable[[Observables], Array]:
        return partial(
            predict_rows,
            base_data.apply_design(base_data.predict(center)) - base_data.values[:, None],
        )

    return base_data._replace(
        predict=partial(predict_rows, np.zeros((len(values), 1))),
        apply_design=np.asarray,
        labels=labels,
        center_prediction=center_prediction,
    )
