"""Chebyshev panels in x = ln(1+z): integration up to many limits at once, and its error."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebint, chebpts1, chebvander

from ..core.arrays import Array, build_operator_matrix

#: How many of each panel's last Chebyshev coefficients measure its error. With fewer, an
#: oscillating integrand too often has them all near zero by chance.
TAIL_LENGTH = 4
#: The node count above which a precomputed matrix is slower than the function that it replaces.
_MAX_MATRIX_NODE_COUNT = 512
#: The largest number of elements in such a matrix.
_MAX_MATRIX_SIZE = 1 << 23
#: The node count above which a panel-by-panel function is faster than a matrix for several panels.
_MAX_MULTIPANEL_MATRIX_NODE_COUNT = 96


@cache
def compute_chebyshev_nodes(order: int) -> Array:
    """Return the zeros of T_order, mapped to [0, 1]."""
    return (1 + chebpts1(order)) / 2


@cache
def build_coefficient_matrix(order: int) -> Array:
    """Return the matrix from values at the nodes to Chebyshev coefficients, (order, order)."""
    matrix = 2 / order * chebvander(chebpts1(order), order - 1).T.astype(float)
    matrix[0] /= 2
    return matrix


@cache
def _build_antiderivative_matrix(order: int) -> Array:
    """Return the matrix from node values to the series of their integral, (order + 1, order)."""
    return chebint(build_coefficient_matrix(order) / 2, lbnd=-1).astype(float)


@cache
def _build_remainder_matrix(order: int) -> Array:
    """Return the matrix from node values to their integrals up to 1, from 0 and each node."""
    starts = chebvander(np.append(-1, chebpts1(order)), order)
    return (1 - starts) @ _build_antiderivative_matrix(order)


def stack_nodes(*node_arrays: Array) -> Array:
    """Concatenate arrays of nodes, each (k, 1) if a batch shares it or (k, n), by rows."""
    column_count = max(x.shape[1] for x in node_arrays)
    return np.vstack([np.broadcast_to(x, (len(x), column_count)) for x in node_arrays])


class Grid:
    """A composite Chebyshev grid. Its methods take samples of shape (len(nodes), n).

    `edges`, `nodes` and `limits` have one column if a batch shares them, or one for each point.

    Args:
        edges: The panel edges, in increasing order.
        order: The number of nodes in each panel.
        limits: The positions at which results are required.
        is_reused: Whether the grid serves every batch, which justifies precomputing matrices.
    """

    def __init__(self, edges: Array, order: int, limits: Array, is_reused: bool = True) -> None:
        self.edges, self.order, self.limits, self._is_reused = edges, order, limits, is_reused
        self._widths = np.diff(edges, axis=0)
        nodes = edges[:-1, None] + self._widths[:, None] * compute_chebyshev_nodes(order)[:, None]
        self.nodes: Array = nodes.reshape(-1, edges.shape[1])

    def integrate_to_limits(self, samples: Array, limits: Array) -> Array:
        """Return the integral of `samples` from the first edge to each limit, (len(limits), n)."""
        point_count = samples.shape[1]
        series = (
            _build_antiderivative_matrix(self.order)
            @ self._reshape_by_panel(samples)
            * self._widths[:, None]
        )
        series[1:, 0] += series[:-1].sum(axis=1).cumsum(axis=0)
        panel_indices = np.zeros(
            np.broadcast_shapes(limits.shape, self.edges[:1].shape), dtype=np.intp
        )
        for edge in self.edges[1:-1]:
            panel_indices += limits > edge
        start, width = (np.take_along_axis(a, panel_indices, 0) for a in (self.edges, self._widths))
        twice_position = 4 * (limits - start) / np.maximum(width, 1e-300) - 2
        # Clenshaw's recurrence, with the coefficients of the panel that contains each limit.
        flat_indices, b_next, b_after_next = (
            panel_indices * point_count + np.arange(point_count),
            np.zeros(1),
            np.zeros(1),
        )
        for coefficients in np.ascontiguousarray(series.transpose(1, 0, 2))[:0:-1]:
            b_next, b_after_next = (
                coefficients.take(flat_indices) + twice_position * b_next - b_after_next,
                b_next,
            )
        return series[:, 0].take(flat_indices) + twice_position / 2 * b_next - b_after_next

    def integrate_to_end(self, samples: Array) -> Array:
        """Return the integral from each node to the last edge, in time linear in the panels."""
        by_panel = self._reshape_by_panel(samples) * self._widths[:, None]
        matrix = _build_remainder_matrix(self.order)
        integrals = matrix[1:] @ by_panel
        integrals[:-1] += (matrix[0] @ by_panel[:0:-1]).cumsum(axis=0)[::-1, None]
        return integrals.reshape(samples.shape)

    def compute_weights(self) -> Array:
        """Return the quadrature weights of the whole interval, shaped like `nodes`."""
        unit_weights = _build_antiderivative_matrix(self.order).sum(axis=0)
        return (self._widths[:, None] * unit_weights[:, None]).reshape(self.nodes.shape)

    def compute_tail(self, samples: Array) -> Array:
        """Return the last Chebyshev coefficients of each panel, (panels × TAIL_LENGTH, n)."""
        coefficients = build_coefficient_matrix(self.order)[-TAIL_LENGTH:] @ self._reshape_by_panel(
            samples
        )
        if self.order <= 2 * TAIL_LENGTH:
            # At a low order, the first of these coefficients does not measure truncation error.
            coefficients[:, 0] = 0
        return coefficients.reshape(len(self._widths) * TAIL_LENGTH, -1)

    def optimize_linear_map(
        self, linear_function: Callable[[Array], Array], row_count: int
    ) -> Callable[[Array], Array]:
        """Return `linear_function`, replaced by a precomputed matrix product if that is faster.

        Args:
            linear_function: A linear function of the samples.
            row_count: The number of rows in its result.
        """
        node_count = len(self.nodes)
        is_matrix_faster = (
            self._is_reused
            and node_count <= _MAX_MATRIX_NODE_COUNT
            and node_count * row_count <= _MAX_MATRIX_SIZE
        )
        if is_matrix_faster:
            return build_operator_matrix(linear_function, node_count).dot
        return linear_function

    def optimize_panel_map(
        self, linear_function: Callable[[Array], Array]
    ) -> Callable[[Array], Array]:
        """Return `linear_function`, replaced by a matrix product only on a small grid.

        This suits `compute_tail` and `integrate_to_end`, which work panel by panel and so are
        faster than a matrix if there are many panels.
        """
        is_small = len(self._widths) == 1 or len(self.nodes) <= _MAX_MULTIPANEL_MATRIX_NODE_COUNT
        return (
            self.optimize_linear_map(linear_function, len(self.nodes))
            if is_small
            else linear_function
        )

    def _reshape_by_panel(self, samples: Array) -> Array:
        """Return `samples` with the shape (panels, order, n)."""
        return samples.reshape(len(self._widths), self.order, -1)
