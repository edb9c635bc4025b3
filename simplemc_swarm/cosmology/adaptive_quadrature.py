"""Integrate each point of a batch on finer grids until its error estimate is within tolerance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import ONE, Array
from ..core.solver_failures import SolverFailure, report_solver_failure
from .grid_policy import REFERENCE_SPACING, GridPolicy, agrees_with_reference
from .quadrature import Grid

#: The refinement levels in order of cost, as (panels between two breakpoints, nodes per panel).
REFINEMENT_LEVELS = (
    *((1, order) for order in (8, 12, 16, 20, 24, 32, 48, 64, 96, 128)),
    *((panel_count, 64) for panel_count in (4, 16, 64, 256)),
)
#: The default limit on the total number of nodes in a grid.
_MAX_NODE_COUNT = 1 << 14
#: From this many breakpoints on, the last interval is subdivided. All intervals have the same
#: order, so a long last one would otherwise raise the order of the many narrow ones.
_MIN_BREAKPOINTS_FOR_GRADING = 6
#: The offsets in ln(1+z) from the last breakpoint at which that interval is subdivided.
_GRADED_OFFSETS = np.array([0.25, 0.55, 0.9, 1.3, 1.8, 2.4, 3.3, 4.5, 6, 8])
#: The largest number of samples held at once, so that a fine grid needs no more memory than a
#: coarse one.
_MAX_SAMPLE_COUNT = 1 << 17
#: The largest accepted difference from the reference grid, relative to a point's largest result.
_REFERENCE_TOLERANCE = 1e-5
_CONVERGENCE_FAILURE = SolverFailure(
    "an integral over redshift does not converge, as where E² almost vanishes, or has a step that "
    "is not in breakpoints"
)

#: A function from x = ln(1+z), (k, 1) or (k, n), to the function from a table to samples there,
#: (k, n).
Integrand = Callable[[Array], Callable[[Array], Array]]
#: An x = ln(1+z) at which the integrand is not smooth, or the function from a table to one.
Breakpoint = float | Callable[[Array], Array]


class QuadratureRule(NamedTuple):
    """The nodes of one grid, and the function that integrates samples at them."""

    #: The ln(1+z) at which the integrand is sampled, (k, 1) or (k, n).
    x: Array
    #: From a table and the samples to results (m, n), and (error / tolerance)² of shape (n,).
    integrate_samples: Callable[[Array, Array], tuple[Array, Array]]


class AdaptiveQuadrature:
    """A callable from a parameter table to integrals over x = ln(1+z), (m, n).

    Every point starts at the same refinement level and is refined independently, so its result does
    not depend on the rest of the batch. A point that the last level cannot resolve gives NaN, and
    is reported as a solver failure.

    Args:
        build_rule: Builds the rule for one grid on [0, end].
        integrand: Prepares the integrand for the nodes of a rule.
        limits: The x at which results are required, (k, 1), or (k, n) if they vary by point.
        breakpoints: The x at which the integrand is not smooth. They become panel edges.
        end: The last edge of every grid. By default it is the largest limit.
        max_node_count: Levels with more nodes than this are not used.
        policy: How the initial level is chosen.
    """

    def __init__(
        self,
        build_rule: Callable[[Grid], QuadratureRule],
        integrand: Integrand,
        limits: Array,
        breakpoints: Sequence[Breakpoint] = (),
        *,
        end: float | None = None,
        max_node_count: float = _MAX_NODE_COUNT,
        policy: GridPolicy = GridPolicy.ESTIMATED,
    ) -> None:
        self._build_grid_rule, self._integrand, self._limits = build_rule, integrand, limits
        self._end = end or max(float(limits.max(initial=0)), 1e-3)
        interior_edges = {x for x in breakpoints if not callable(x) and 0 < x < self._end}
        if len(interior_edges) >= _MIN_BREAKPOINTS_FOR_GRADING:
            interior_edges |= {
                x
                for x in (max(interior_edges) + _GRADED_OFFSETS).tolist()
                if x < self._end - _GRADED_OFFSETS[0]
            }
        self._edges = np.array(sorted({0.0, *interior_edges, self._end}))[:, None]
        self._variable_breakpoints = [x for x in breakpoints if callable(x)]
        interval_count = len(self._edges) - 1 + len(self._variable_breakpoints)
        levels = REFINEMENT_LEVELS[2:] if interval_count == 1 else REFINEMENT_LEVELS
        self._levels = [
            (panel_count, order)
            for panel_count, order in levels
            if interval_count * panel_count * order <= max_node_count
        ]
        self._node_counts = [
            interval_count * panel_count * order for panel_count, order in self._levels
        ]
        #: Whether every point of every batch has the same nodes.
        self.has_shared_nodes = not self._variable_breakpoints and limits.shape[1] == 1
        self._prepared_levels: dict[int, tuple[QuadratureRule, Callable[[Array], Array]]] = {}
        self._policy = policy
        self._initial_index = self._find_reference_index() if policy is GridPolicy.REFERENCE else 0

    @property
    def initial_node_count(self) -> int:
        """The total number of nodes at the initial level."""
        return self._node_counts[self._initial_index]

    @property
    def initial_order(self) -> int:
        """The number of nodes between two breakpoints at the initial level."""
        panel_count, order = self._levels[self._initial_index]
        return panel_count * order

    def __call__(self, table: Array) -> Array:
        return self.refine_results(
            table, *self._integrate_level(table, self._limits, self._initial_index)
        )

    def build_initial_rule(self, table: Array) -> QuadratureRule:
        """Return the initial rule, for a caller that evaluates it and calls `refine_results`."""
        return self._build_level_rule(table, self._limits, self._initial_index)

    def refine_results(self, table: Array, results: Array, error: Array) -> Array:
        """Return `results`, with every point whose error exceeds the tolerance integrated again.

        Args:
            table: The parameter table.
            results: The results of the initial level, (m, n). They may be overwritten.
            error: Their (error / tolerance)², (n,). It may be overwritten.
        """
        (unresolved,) = (error > ONE).nonzero()
        level_index = self._initial_index
        while len(unresolved) and level_index < len(self._levels) - 1:
            level_index = min(
                level_index + 1 + (self._levels[level_index] < (1, 128)), len(self._levels) - 1
            )
            chunk_size = _MAX_SAMPLE_COUNT // self._node_counts[level_index]
            if len(error) == len(unresolved) <= chunk_size:
                results, error = self._integrate_level(table, self._limits, level_index)
            else:
                for start in range(0, len(unresolved), chunk_size):
                    points = unresolved[start : start + chunk_size]
                    limits = self._limits[:, points] if self._limits.shape[1] > 1 else self._limits
                    chunk_table = table.take(points, axis=1)
                    results[:, points], error[points] = self._integrate_level(
                        chunk_table, limits, level_index
                    )
            (unresolved,) = (error > ONE).nonzero()
        if len(unresolved):
            results[:, unresolved] = np.nan
            report_solver_failure(_CONVERGENCE_FAILURE, table[:, unresolved])
        return results

    @np.errstate(all="ignore")
    def select_initial_level(
        self,
        probes: Array,
        resolved_fraction: float = 0.98,
        min_node_count: int = 0,
        max_order: int = 128,
    ) -> bool:
        """Set the initial level to the cheapest one that resolves enough of the `probes`.

        Args:
            probes: A parameter table of trial points.
            resolved_fraction: The fraction of them whose error must be within tolerance.
            min_node_count: The smallest total number of nodes to consider.
            max_order: The largest number of nodes between two breakpoints to consider.

        Returns:
            Whether such a level exists. If none does, the finest one considered is selected.
        """
        if self._policy is GridPolicy.REFERENCE:
            return True
        is_resolved = self._select_by_error_estimate(
            probes, resolved_fraction, min_node_count, max_order
        )
        if self._policy is GridPolicy.VERIFIED:
            self._refine_to_match_reference(probes)
        return is_resolved

    def _select_by_error_estimate(
        self, probes: Array, resolved_fraction: float, min_node_count: int, max_order: int
    ) -> bool:
        """Select the initial level from error estimates alone; return whether one passed."""
        for level_index, (panel_count, order) in enumerate(self._levels):
            if (
                min_node_count <= self._node_counts[level_index]
                and panel_count * order <= max_order
            ):
                self._initial_index = level_index
                _, error = self._integrate_level(probes, self._limits, level_index)
                self._prepared_levels.clear()
                if np.mean(error > 1) <= 1 - resolved_fraction:
                    return True
        return False

    def _find_reference_index(self) -> int:
        """Return the index of the first level whose node spacing is within REFERENCE_SPACING."""
        # Chebyshev nodes are sparsest in the middle of a panel, by a factor of π/2.
        node_count = np.pi / 2 * np.diff(self._edges, axis=0).max() / REFERENCE_SPACING
        counts = [panel_count * order for panel_count, order in self._levels]
        return min(int(np.searchsorted(counts, node_count)), len(counts) - 1)

    def _refine_to_match_reference(self, probes: Array) -> None:
        """Raise the initial level until its results on `probes` match the reference level's."""
        reference_index = self._find_reference_index()
        if self._initial_index >= reference_index:
            return
        rule = self._build_level_rule(probes, self._limits, reference_index, is_reused=False)
        reference, error = rule.integrate_samples(probes, self._integrand(rule.x)(probes))
        tolerance = _REFERENCE_TOLERANCE * (np.abs(reference).max(axis=0) + 0.1)
        # An unresolved reference is inexact, but any level that finds the same feature is refined.
        is_reference_resolved = ~(error > 1)
        while self._initial_index < reference_index:
            values, error = self._integrate_level(probes, self._limits, self._initial_index)
            is_accepted = ~(error > 1)
            if not (is_accepted & ~is_reference_resolved).any():
                is_checked = is_reference_resolved
                values = self.refine_results(probes, values, np.where(is_checked, error, 0))
                if agrees_with_reference(
                    values[:, is_checked], reference[:, is_checked], tolerance[is_checked]
                ):
                    break
            self._initial_index += 1
        self._prepared_levels.clear()

    def _build_level_rule(
        self, table: Array, limits: Array, level_index: int, is_reused: bool = True
    ) -> QuadratureRule:
        """Return the rule of one level, with panel edges at the breakpoints of each point."""
        edges, (panel_count, order) = self._edges, self._levels[level_index]
        if not self.has_shared_nodes:
            variable_edges = [
                np.clip(np.nan_to_num(get_breakpoint(table)), 0, self._end)
                for get_breakpoint in self._variable_breakpoints
            ]
            edges = np.sort(
                np.vstack((edges.repeat(table.shape[1], axis=1), *variable_edges)), axis=0
            )
        steps = np.diff(edges, axis=0)[:, None] * (np.arange(panel_count) / panel_count)[:, None]
        edges = np.vstack(((edges[:-1, None] + steps).reshape(-1, edges.shape[1]), edges[-1:]))
        return self._build_grid_rule(
            Grid(edges, order, limits, self.has_shared_nodes and is_reused)
        )

    def _integrate_level(
        self, table: Array, limits: Array, level_index: int
    ) -> tuple[Array, Array]:
        """Return the results of one level, (m, n), and their (error / tolerance)², (n,)."""
        if level_index in self._prepared_levels:
            rule, sample_integrand = self._prepared_levels[level_index]
        else:
            rule = self._build_level_rule(table, limits, level_index)
            sample_integrand = self._integrand(rule.x)
            if self.has_shared_nodes:
                self._prepared_levels[level_index] = rule, sample_integrand
        return rule.integrate_samples(table, sample_integrand(table))
