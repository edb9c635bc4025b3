"""The growth rate fσ8, from redshift-space distortions and peculiar velocities."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...core.arrays import Array
from ...cosmology.model import S8
from ...cosmology.observables import Observables, Requirements
from ...cosmology.quadrature import Grid
from ..gaussian import GaussianData, PlotView, build_scaling_design
from ..noise import Noise, build_correlated_noise, build_symmetric_matrix

#: The LaTeX label of the measured quantity.
_GROWTH_LABEL = r"f\sigma_8"
#: The lower triangle of each correlated survey's covariance, by the index of its first row.
CovarianceBlocks = Mapping[int, Sequence[tuple[float, ...]]]


def build_growth_data(
    z: Array, values: Array, noise: Noise, fiducial_om: Array | None
) -> GaussianData:
    """Return an fσ8 data set.

    Args:
        z: The redshifts, shape (N,).
        values: The measured fσ8, shape (N,).
        noise: The noise of the values.
        fiducial_om: The Ω_m of the flat ΛCDM that each measurement assumed, shape (N,). The
            prediction is divided by the ratio of H D_A to its fiducial value. None disables this.
    """
    view = PlotView(
        z, (_GROWTH_LABEL,) * len(z), lambda _, observables: {_GROWTH_LABEL: observables["growth"]}
    )
    uncorrected_data = GaussianData(
        values,
        noise,
        Requirements(growth=z),
        lambda observables: observables["growth"],
        view,
        parameters=(S8,),
    )
    if fiducial_om is None:
        return uncorrected_data

    def predict_rows(observables: Observables) -> Array:
        return observables["growth"] * observables["D_H"] / observables["D_M"]

    apply_design = build_scaling_design(_compute_fiducial_distortion(z, fiducial_om))
    return uncorrected_data._replace(
        needs=Requirements(D_M=z, D_H=z, growth=z), predict=predict_rows, apply_design=apply_design
    )


def _compute_fiducial_distortion(z: Array, fiducial_om: Array) -> Array:
    """Return E D_M in flat ΛCDM, where `z` and `fiducial_om` both have shape (N,)."""
    x = np.log1p(z)[None]
    grid = Grid(np.vstack((0 * x, x)), 32, x)

    def compute_expansion_rate(log_1pz: Array) -> Array:
        return np.sqrt(fiducial_om * np.exp(3 * log_1pz) + 1 - fiducial_om)

    return (
        compute_expansion_rate(x)
        * grid.integrate_to_limits(np.exp(grid.nodes) / compute_expansion_rate(grid.nodes), x)
    )[0]


def build_growth_compilation(
    rows: Sequence[Sequence[float]], blocks: CovarianceBlocks, fiducial_correction: bool
) -> GaussianData:
    """Return the data set of a published compilation.

    Args:
        rows: For each measurement, z, fσ8, σ and the fiducial Ω_m.
        blocks: The covariances that replace the diagonal for correlated surveys.
        fiducial_correction: Whether to correct for each measurement's fiducial cosmology.
    """
    z, values, errors, fiducial_om = np.transpose(rows)
    covariance = np.diag(errors**2)
    for first_index, triangle in blocks.items():
        block_slice = slice(first_index, first_index + len(triangle))
        covariance[block_slice, block_slice] = build_symmetric_matrix(*triangle)
    return build_growth_data(
        z, values, build_correlated_noise(covariance), fiducial_om if fiducial_correction else None
    )
