"""Solve differential equations for a whole batch at once, by Picard iteration on panels.

A sweep visits the panels in order. At the first refinement level it makes one iteration in each,
which suffices for slowly varying equations. Points that do not converge are solved again on
narrower panels with several iterations in each, where one sweep is a complete integration. The
remaining points go to an adaptive integrator.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander
from numpy.polynomial.legendre import leggauss

from ..core.arrays import Array, Indices, Lazy, Mask
from ..core.parameters import ParameterSpace
from ..core.solver_failures import SolverFailure, report_solver_failure
from .adaptive_quadrature import Integrand
from .grid_policy import GridPolicy, agrees_with_reference, get_grid_policy


class RefinementLevel(NamedTuple):
    """The resolution and the iteration limits of one mesh."""

    #: The number of panels into which each base panel is divided.
    subdivision_count: int
    #: The number of nodes in each panel.
    order: int
    #: The number of Picard iterations in each panel during one sweep.
    iteration_count: int
    #: The number of sweeps after which an unconverged point goes to the next level.
    max_sweep_count: int


#: The default refinement levels, in order of cost.
REFINEMENT_LEVELS = (RefinementLevel(1, 15, 1, 40), RefinementLevel(3, 13, 5, 12))
#: The change in one sweep below which a point has converged, relative to its error scale.
_CONVERGENCE_TOLERANCE = 3e-8
#: The largest accepted value of the last Chebyshev coefficients, relative to the error scale.
_TRUNCATION_TOLERANCE = 3e-7
#: The nodes at which convergence is measured. Changes are smooth, so a subset suffices.
_MONITORED_ROWS = slice(None, None, -4)
#: The number of trial points on which the meshes of a user's model are verified.
_TRIAL_POINT_COUNT = 32
#: The largest accepted difference from the adaptive integrator, relative to the error scale.
_REFERENCE_TOLERANCE = 5e-6
_INTEGRATION_FAILURE = SolverFailure(
    "the model's differential equations are too stiff, or oscillate too fast, to solve"
)


@cache
def _build_coefficient_matrix(order: int) -> Array:
    """Return the matrix from values at a panel's nodes to Chebyshev coefficients."""
    return np.linalg.inv(chebvander(chebpts2(order), order - 1)).astype(float)


def _evaluate_cardinal_functions(order: int, positions: Array) -> Array:
    """Return the interpolation weights, (..., order), for `positions` (...,) in [-1, 1]."""
    return chebvander(positions, order - 1) @ _build_coefficient_matrix(order)


class Panel:
    """An interval of the time t, with Chebyshev nodes that include both ends.

    Attributes:
        nodes: The times of the nodes, (order, 1).
        rows: The rows of these nodes among those of the whole mesh.
    """

    def __init__(self, start: float, end: float, order: int, rows: slice) -> None:
        self.rows, self._half_width = rows, (end - start) / 2
        self._elapsed = (chebpts2(order)[:, None] + 1) * self._half_width
        self.nodes: Array = start + self._elapsed
        self._matrices: dict[float, Array] = {}

    def integrate_source(
        self, initial_value: Array | float, source: Array, damping: float = 0.0
    ) -> Array:
        """Return y at the nodes, (k, n), for dy/dt = source - damping × y.

        Args:
            initial_value: y at the start of the panel, (n,).
            source: The source term at the nodes, (k, n).
            damping: A constant damping rate, which is integrated exactly.
        """
        if damping not in self._matrices:
            roots, weights = leggauss(30)
            times = self._elapsed * (roots + 1) / 2
            weights = self._elapsed / 2 * weights * np.exp(damping * (times - self._elapsed))
            cardinals = _evaluate_cardinal_functions(len(self.nodes), times / self._half_width - 1)
            self._matrices[damping] = np.einsum("iq,iqj->ij", weights, cardinals)
        values = self._matrices[damping].dot(source)
        values += np.exp(-damping * self._elapsed) * initial_value if damping else initial_value
        return values


class CollocationState(NamedTuple):
    """The iteration state of the active points. The last axis of each array runs over them."""

    #: The parameter table.
    table: Array
    #: E² without dark energy at every node, (k, n).
    background: Array
    #: The system's m variables at every node, (m, k, n).
    values: Array
    #: Any j scalars that the system stores for each point, (j, n).
    scalars: Array

    def select_points(self, mask: Mask) -> CollocationState:
        """Return the state of the points for which `mask` is true."""
        return CollocationState._make(field[..., mask] for field in self)


class CollocationSystem(Protocol):
    """Differential equations in t. Errors are measured on the first variable of the state."""

    def initialize_state(self, table: Array, background: Array) -> CollocationState:
        """Return the initial guess, given E² without dark energy at the nodes, (k, n)."""

    def iterate_panel(self, state: CollocationState, panel: Panel) -> None:
        """Apply one Picard iteration in `panel`, in place, continuing from the previous panel."""

    def apply_boundary_condition(
        self, state: CollocationState, is_integrated: bool
    ) -> Array | float:
        """Adjust `state` to the final boundary condition after a sweep; return its residual, (n,).

        An infinite residual means that the condition cannot be met. NaN sends the point to the
        adaptive integrator.

        Args:
            state: The state to update in place.
            is_integrated: Whether the sweep was a complete integration of the equations.
        """

    def compute_error_scale(self, state: CollocationState, rows: slice) -> Array:
        """Return the magnitude that errors are relative to at the nodes `rows`, (k, n)."""


class AdaptiveSolution(NamedTuple):
    """The adaptive integrator's solution for the n points that collocation could not solve."""

    #: From times (k, 1) to the system's variables, (m, k, n); NaN where there is no solution.
    interpolate_states: Callable[[Array], Array]
    #: Whether the integrator failed, as opposed to showing that there is no solution, (n,).
    is_unsolved: Mask


class _BatchSolution(NamedTuple):
    """The solution of one parameter table, split by the method that solved each point."""

    table: Array
    #: For each mesh, the indices of the points that it has solved, and their values at its nodes.
    collocated: list[tuple[Indices, Array]]
    #: The indices of the points that are left to the adaptive integrator, and its solution.
    adaptive_indices: Indices
    adaptive: AdaptiveSolution | None


class CollocationSolver:
    """A solver that refines the mesh of each point until its error estimate is within tolerance.

    A point that no mesh solves goes to an adaptive integrator. The solver caches its last solution,
    since several observables may need it.

    Args:
        system: Prepares the equations for the nodes, (k, 1).
        background: Prepares E² without dark energy for the nodes.
        edges: The edges of the base panels, starting from 0.
        integrate: The adaptive integrator, which takes a parameter table.
        space: Gives the grid policy and its trial points.
        levels: The refinement levels, in order of cost.
    """

    def __init__(
        self,
        system: Callable[[Array], CollocationSystem],
        background: Integrand,
        edges: Sequence[float],
        integrate: Callable[[Array], AdaptiveSolution],
        space: ParameterSpace,
        levels: Sequence[RefinementLevel] = REFINEMENT_LEVELS,
    ) -> None:
        self._meshes = [Lazy(partial(_Mesh, system, background, edges, level)) for level in levels]
        self._integrate_adaptively = integrate
        self._last_solution: _BatchSolution | None = None
        policy = get_grid_policy(space)
        if policy is GridPolicy.REFERENCE:
            self._meshes = []
        elif policy is GridPolicy.VERIFIED:
            self._drop_inaccurate_meshes(space.likely_probes[:, :_TRIAL_POINT_COUNT])

    def prepare_interpolator(self, times: Array, variable: int = 0) -> Callable[[Array], Array]:
        """Return the function from a parameter table to one variable at `times`, (k, n).

        The result is NaN for an unsolved point.

        Args:
            times: Shape (k, 1). On a mesh, a negative time gives the value at time 0.
            variable: The index of the variable among those of the system.
        """
        clipped_times = np.maximum(times, 0)

        def build_matrix(get_mesh: Callable[[], _Mesh]) -> Array:
            return get_mesh().build_interpolation_matrix(clipped_times)

        matrices = [Lazy(partial(build_matrix, mesh)) for mesh in self._meshes]

        def interpolate_variable(table: Array) -> Array:
            solution, result = (
                self._solve_cached(table),
                np.full((len(times), table.shape[1]), np.nan),
            )
            for (points, node_values), matrix in zip(solution.collocated, matrices, strict=False):
                result[:, points] = matrix().dot(node_values[variable])
            if solution.adaptive:
                adaptive = solution.adaptive.interpolate_states(times)[variable]
                result[:, solution.adaptive_indices] = adaptive
                has_failed = solution.adaptive.is_unsolved & np.isnan(adaptive).any(axis=0)
                report_solver_failure(
                    _INTEGRATION_FAILURE, table[:, solution.adaptive_indices[has_failed]]
                )
            return result

        return interpolate_variable

    def get_adaptive_indices(self, table: Array) -> Indices:
        """Return the indices of the points of `table` that no mesh has solved."""
        return self._solve_cached(table).adaptive_indices

    def _solve_cached(self, table: Array) -> _BatchSolution:
        """Return the solution for `table`, from the cache if it is the previous table."""
        if self._last_solution is None or not np.array_equal(table, self._last_solution.table):
            collocated, is_remaining = [], np.ones(table.shape[1], dtype=bool)
            points = np.arange(table.shape[1])
            for mesh in self._meshes:
                if len(points):
                    solved_indices, values, is_active, has_no_solution = mesh().solve_batch(
                        table[:, points]
                    )
                    collocated.append((points[solved_indices], values))
                    is_remaining[points[solved_indices]] = is_remaining[points[has_no_solution]] = (
                        False
                    )
                    points = points[is_active]
            (remaining,) = is_remaining.nonzero()
            with np.errstate(all="ignore"):
                adaptive = (
                    self._integrate_adaptively(table[:, remaining]) if len(remaining) else None
                )
            self._last_solution = _BatchSolution(table.copy(), collocated, remaining, adaptive)
        return self._last_solution

    @np.errstate(all="ignore")
    def _drop_inaccurate_meshes(self, probes: Array) -> None:
        """Drop the coarsest meshes while they miss a feature that the integrator finds."""
        while self._meshes:
            mesh = self._meshes[0]()
            solved_indices, values, *_ = mesh.solve_batch(probes)
            if not len(solved_indices):
                return
            table = probes[:, solved_indices]
            reference = self._integrate_adaptively(table).interpolate_states(mesh.nodes)[0]
            if agrees_with_reference(
                values[0], reference, _REFERENCE_TOLERANCE * mesh.get_scale(table)
            ):
                return
            del self._meshes[0]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last_solution": None}


class _Mesh:
    """The panels of one refinement level."""

    def __init__(
        self,
        system: Callable[[Array], CollocationSystem],
        background: Integrand,
        base_edges: Sequence[float],
        level: RefinementLevel,
    ) -> None:
        fractional_indices = (
            np.arange((len(base_edges) - 1) * level.subdivision_count + 1) / level.subdivision_count
        )
        self._edges, self._level = (
            np.interp(fractional_indices, range(len(base_edges)), base_edges),
            level,
        )
        self._panels = [
            Panel(start, end, level.order, slice(index * level.order, (index + 1) * level.order))
            for index, (start, end) in enumerate(pairwise(self._edges))
        ]
        self.nodes = np.vstack([panel.nodes for panel in self._panels])
        self._system, self._background = system(self.nodes), background(self.nodes)

    def get_scale(self, table: Array) -> Array:
        """Return the magnitude that errors are relative to at the nodes, (k, n)."""
        return self._system.compute_error_scale(
            self._system.initialize_state(table, self._background(table)), slice(None)
        )

    def build_interpolation_matrix(self, times: Array) -> Array:
        """Return the matrix from values at the nodes to values at `times`, (k, 1)."""
        edges, order, times = self._edges, self._level.order, times[:, 0]
        panel_indices = np.clip(np.searchsorted(edges, times) - 1, 0, len(self._panels) - 1)
        matrix = np.zeros((len(times), len(self._panels), order))
        positions = 2 * (times - edges[panel_indices]) / np.diff(edges)[panel_indices] - 1
        matrix[np.arange(len(times)), panel_indices] = _evaluate_cardinal_functions(
            order, positions
        )
        return matrix.reshape(len(times), len(self._panels) * order)

    def solve_batch(self, table: Array) -> tuple[Indices, Array, Mask, Mask]:
        """Iterate every point of `table` until it converges or reaches the sweep limit.

        Returns:
            The indices of the j solved points; their variables, (m, k, j); a mask of the points
                that need a finer mesh; and a mask of those that have no solution.
        """
        system, level = self._system, self._level
        state, points = (
            system.initialize_state(table, self._background(table)),
            np.arange(table.shape[1]),
        )
        needs_refinement, is_active = np.ones((2, len(points)), dtype=bool)
        has_no_solution = ~needs_refinement
        solved_indices, values = [points[:0]], [state.values[..., :0]]
        for _ in range(level.max_sweep_count):
            previous_values = state.values[0, _MONITORED_ROWS].copy()
            for panel in self._panels:
                for _ in range(level.iteration_count):
                    system.iterate_panel(state, panel)
            change = (
                state.values[0, _MONITORED_ROWS] - previous_values
            ) / system.compute_error_scale(state, _MONITORED_ROWS)
            change = np.abs(change).max(axis=0)
            boundary_residual = system.apply_boundary_condition(state, level.iteration_count > 1)
            residual = np.maximum(change, boundary_residual)
            # A point keeps the result of the sweep in which it converges, so that it does not
            # depend on the rest of the batch.
            if (is_converged := is_active & (residual < _CONVERGENCE_TOLERANCE)).any():
                converged_state = state.select_points(is_converged)
                is_resolved = (
                    self._estimate_truncation_error(converged_state) < _TRUNCATION_TOLERANCE
                )
                solved_indices.append(points[is_converged][is_resolved])
                values.append(converged_state.values[..., is_resolved])
                needs_refinement[solved_indices[-1]] = False
            # A finer mesh has the same start and the same iteration, so it would fail likewise.
            has_terminated = is_active & np.isfinite(change) & ~np.isfinite(boundary_residual)
            needs_refinement[points[has_terminated]] = False
            has_no_solution[points[has_terminated & np.isinf(boundary_residual)]] = True
            is_active &= (residual >= _CONVERGENCE_TOLERANCE) & ~has_terminated
            if not is_active.any():
                break
            if is_active.mean() < 0.7:
                state, points, is_active = (
                    state.select_points(is_active),
                    points[is_active],
                    is_active[is_active],
                )
        return (
            np.concatenate(solved_indices),
            np.concatenate(values, axis=-1),
            needs_refinement,
            has_no_solution,
        )

    def _estimate_truncation_error(self, state: CollocationState) -> Array:
        """Return the largest of each panel's last two relative Chebyshev coefficients, (n,)."""
        order, relative = (
            self._level.order,
            state.values[0] / self._system.compute_error_scale(state, slice(None)),
        )
        tails = _build_coefficient_matrix(order)[-2:] @ relative.reshape(
            len(self._panels), order, -1
        )
        return np.abs(tails).max(axis=(0, 1))


def get_panel_start_value(
    values: Array, panel: Panel, initial_value: Array | float
) -> Array | float:
    """Return the value of a variable at the start of `panel`, (n,).

    Args:
        values: The variable at every node of the mesh, (k, n).
        panel: A panel of that mesh. It starts with the last value of the previous panel.
        initial_value: The value at the start of the first panel.
    """
    return values[panel.rows.start - 1] if panel.rows.start else initial_value
