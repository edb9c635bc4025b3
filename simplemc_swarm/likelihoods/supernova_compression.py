"""Prediction of thousands of supernovae from the distances at a few redshifts.

ln(D_M / x) is smooth in x = ln(1+z) between a model's breakpoints, so a polynomial through a few
nodes interpolates it at every supernova. The whitened model then lies in the span of a few columns.
"""

from itertools import pairwise

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..core.arrays import Array, build_consecutive_slices, sum_squares
from ..core.parameters import ParameterSpace
from ..cosmology.model import Model
from ..cosmology.observables import Requirements
from ..cosmology.providers import prepare_observer
from ..cosmology.quadrature import build_coefficient_matrix, compute_chebyshev_nodes
from .gaussian import Chi2Data, GaussianData
from .supernovae import MAGNITUDES_PER_LOG

#: The numbers of nodes per panel that are tried, in this order.
_INTERPOLATION_ORDERS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
#: The maximum number of nodes in all panels together.
_MAX_NODE_COUNT = 1000
#: The maximum norm of the whitened interpolation error. It changes χ² by under 1e-3 at Δχ² = 100,
#: with a safety factor of ten for the parameter points between the probes.
_INTERPOLATION_TOLERANCE = 4e-6
#: The number of supernovae on which an order is tested.
_SAMPLE_SIZE = 300
#: Probes within this Δχ² of the best probe must meet the tolerance.
_MAX_PROBE_DELTA_CHI2 = 1000.0


def compress_supernovae(
    data: GaussianData | Chi2Data, model: Model, space: ParameterSpace
) -> GaussianData | Chi2Data:
    """Return supernova data that need distances only at interpolation nodes.

    `data` is returned unchanged if it has fewer than 100 supernovae in the Hubble flow, or if no
    order is both accurate and cheaper than direct evaluation.
    """
    x = np.log1p(data.needs.get_redshifts("D_M"))
    if isinstance(data, Chi2Data) or not data.has_standard_candles or len(x) < 100:
        return data
    panels = _build_panels(x, model, space)
    order = _find_sufficient_order(data, panels, model, space)
    if order is None:
        return data
    nodes, matrix = _build_interpolation(x, x, panels, order)
    node_count, other_row_count = len(nodes), (data.row_count or len(x)) - len(x)

    def apply_design(rows: Array) -> Array:
        return data.apply_design(np.vstack((matrix @ rows[:node_count], rows[node_count:])))

    constant = np.append(np.log(x) - matrix @ np.log(nodes), np.zeros(other_row_count))
    return data._replace(
        values=data.values - data.apply_design(constant[:, None])[:, 0],
        needs=Requirements(*data.needs.scalars, D_M=np.expm1(nodes)),
        apply_design=apply_design,
        row_count=node_count + other_row_count,
    )


def _build_panels(x: Array, model: Model, space: ParameterSpace) -> list[tuple[float, float, bool]]:
    """Split the range of x = ln(1+z) into panels at the model's breakpoints.

    Returns:
        For each panel, its lower and upper edge and whether it is smooth. A panel is not smooth if
        it overlaps the range of a breakpoint that is a free parameter.
    """
    free_breakpoints = [
        space.parameters[z] for z in model.breakpoints if z in {p.name for p in space.free}
    ]
    free_ranges = [np.log1p(np.maximum(p.reach or (p.low, p.high), 0)) for p in free_breakpoints]
    fixed_breakpoints = [
        position for position in model.get_breakpoints(space) if not callable(position)
    ]
    edges = np.unique(np.clip([0, *fixed_breakpoints, *np.ravel(free_ranges), np.inf], 0, x.max()))
    return [
        (start, end, not any(start < high and low < end for low, high in free_ranges))
        for start, end in pairwise(edges)
    ]


def _build_interpolation(
    x: Array, target_x: Array, panels: list[tuple[float, float, bool]], order: int
) -> tuple[Array, Array]:
    """Return the nodes in x, and the matrix that maps values at the nodes to `target_x`.

    Args:
        x: ln(1+z) of all supernovae.
        target_x: The subset of `x` at which values are needed.
        panels: The result of `_build_panels`.
        order: The number of Chebyshev nodes per panel. A panel that is not smooth, or has no more
            distinct redshifts than this, uses those redshifts as its nodes.
    """
    nodes, blocks = [], []
    for low, high, is_smooth in panels:
        panel_x = np.unique(x[(x > low) & (x <= high)])
        target_indices = np.flatnonzero((target_x > low) & (target_x <= high))
        if is_smooth and len(panel_x) > order:
            series = chebvander(2 * (target_x[target_indices] - low) / (high - low) - 1, order - 1)
            nodes.append(low + (high - low) * compute_chebyshev_nodes(order))
            blocks.append((target_indices, series @ build_coefficient_matrix(order)))
        else:
            nodes.append(panel_x)
            blocks.append((target_indices, target_x[target_indices, None] == panel_x))
    node_counts = [len(panel_nodes) for panel_nodes in nodes]
    matrix = np.zeros((len(target_x), sum(node_counts)))
    for (target_indices, block), columns in zip(
        blocks, build_consecutive_slices(node_counts), strict=True
    ):
        matrix[target_indices, columns] = block
    return np.concatenate(nodes), matrix


@np.errstate(all="ignore")
def _find_sufficient_order(
    data: GaussianData, panels: list[tuple[float, float, bool]], model: Model, space: ParameterSpace
) -> int | None:
    """Return the lowest order that meets the tolerance, or None if it needs too many nodes.

    Interpolated and direct distances are compared on a sample of the supernovae, at those probe
    points of `space` that fit the data best.
    """

    def compute_log_ratio(x: Array, table: Array) -> Array:
        """Return ln(D_M / x), with a row for each x and a column for each point of `table`."""
        return np.log(
            prepare_observer(model, space, Requirements(D_M=np.expm1(x)))(table)["D_M"] / x[:, None]
        )

    x = np.log1p(data.needs.get_redshifts("D_M"))
    # Find the index of the data point that each distance predicts.
    is_distance = np.arange(data.row_count or len(x)) < len(x)
    rows = np.flatnonzero(data.apply_design(is_distance.astype(float)[:, None]))
    sample_indices = np.argsort(x)[np.unique(np.linspace(0, len(x) - 1, _SAMPLE_SIZE).astype(int))]
    weights = (len(x) / len(sample_indices) / data.noise.variances[rows[sample_indices]])[:, None]
    direct_values = compute_log_ratio(x[sample_indices], space.probes)
    moduli = MAGNITUDES_PER_LOG * (direct_values + np.log(x[sample_indices, None]))
    residuals = moduli - data.values[rows[sample_indices], None]
    residuals -= (weights * residuals).sum(axis=0) / weights.sum()
    chi2 = sum_squares(residuals * np.sqrt(weights))
    if not np.isfinite(chi2).any():
        return None
    is_near_data = chi2 <= max(np.nanmin(chi2) + _MAX_PROBE_DELTA_CHI2, np.nanquantile(chi2, 0.25))
    for order in _INTERPOLATION_ORDERS:
        nodes, matrix = _build_interpolation(x, x[sample_indices], panels, order)
        if len(nodes) > min(len(x) // 2, _MAX_NODE_COUNT):
            break
        interpolated_values = matrix @ compute_log_ratio(nodes, space.probes[:, is_near_data])
        error = MAGNITUDES_PER_LOG * (interpolated_values - direct_values[:, is_near_data])
        if (
            np.nanmax(sum_squares(error * np.sqrt(weights)), initial=0)
            < _INTERPOLATION_TOLERANCE**2
        ):
            return order
    return None
