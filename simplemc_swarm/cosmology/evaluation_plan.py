"""Collect the redshifts that all observables require, and solve the model once for a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array, build_consecutive_slices
from ..core.parameters import ParameterSpace
from .adaptive_quadrature import AdaptiveQuadrature, Breakpoint, QuadratureRule
from .expansion import RadiationDensity, SampleNodes, get_radiation_density, prepare_inverse_e
from .grid_policy import get_grid_policy
from .model import Model
from .observables import Observables, Requirements
from .quadrature import Grid

# glibc returns spare memory to the system, to be faulted in again for the next batch, once it is
# twice the largest block freed so far. Freeing 8 MB lifts that limit above what a batch needs.
np.empty(1 << 20)


@dataclass(slots=True)
class BackgroundSolution:
    """The expansion history of a model, solved for one batch of n points."""

    #: The parameters, as `ParameterSpace` lays them out.
    table: Array
    #: 1/E, (k, n), in the rows that `EvaluationPlan.add_samples` returned.
    inverse_e: Array
    #: The refined results of each quadrature from `EvaluationPlan.add_quadrature`.
    integrals: dict[AdaptiveQuadrature, Array]
    #: The observables that providers have computed so far.
    observables: Observables


#: A function that adds its requirements to a plan, and returns the function for its observables.
Provider = Callable[["EvaluationPlan"], "ObservableFunction"]
#: A function from the solved background to observables by name.
ObservableFunction = Callable[[BackgroundSolution], Observables]


class EvaluationPlan:
    """The samples of 1/E, the integrals over it, and the observables that providers require."""

    def __init__(self, model: Model, space: ParameterSpace, horizon_method: str = "camb") -> None:
        self.model, self.space, self.horizon_method = model, space, horizon_method
        self.requirements = Requirements()
        self._node_sets: list[SampleNodes] = []
        self._quadratures: dict[AdaptiveQuadrature, RadiationDensity] = {}

    def add_requirements(self, requirements: Requirements) -> Callable[[Observables], Observables]:
        """Add `requirements`, and return the function that extracts them from all observables."""
        select_observables = requirements.build_selector(preceding=self.requirements)
        self.requirements += requirements
        return select_observables

    def add_samples(self, x: Array, radiation: RadiationDensity | None = None) -> slice:
        """Request 1/E at `x`, and return its rows in `BackgroundSolution.inverse_e`.

        Args:
            x: ln(1+z), (k,). Identical requests share their rows.
            radiation: The radiation density to use. By default it is the model's.
        """
        nodes, first_row = (
            SampleNodes(x[:, None], radiation or get_radiation_density(self.model)),
            0,
        )
        for other in self._node_sets:
            if other.radiation is nodes.radiation and np.array_equal(other.x, nodes.x):
                break
            first_row += len(other.x)
        else:
            self._node_sets.append(nodes)
        return slice(first_row, first_row + len(x))

    def add_quadrature(
        self,
        build_rule: Callable[[Grid], QuadratureRule],
        limits: Array,
        breakpoints: Sequence[Breakpoint],
        end: float | None = None,
        radiation: RadiationDensity | None = None,
    ) -> AdaptiveQuadrature:
        """Request an integral over 1/E, and return its key in `BackgroundSolution.integrals`.

        Args:
            build_rule: Builds the quadrature rule for one grid.
            limits: The ln(1+z) at which results are required, (k,).
            breakpoints: The ln(1+z) at which 1/E is not smooth.
            end: The last edge of the grid. By default it is the largest limit.
            radiation: The radiation density to use. By default it is the model's.
        """
        model, space, radiation_density = (
            self.model,
            self.space,
            radiation or get_radiation_density(self.model),
        )

        def prepare_integrand(x: Array) -> Callable[[Array], Array]:
            return prepare_inverse_e(model, space, SampleNodes(x, radiation_density))

        quadrature = AdaptiveQuadrature(
            build_rule,
            prepare_integrand,
            limits[:, None],
            breakpoints,
            end=end,
            policy=get_grid_policy(space),
        )
        self._quadratures[quadrature] = radiation_density
        return quadrature

    def build_solver(self) -> Callable[[Array], BackgroundSolution]:
        """Return the function from a table to its solution. Call it once the plan is complete."""
        if not self._node_sets and not self._quadratures:
            return lambda table: BackgroundSolution(table, table[:0], {}, {})
        if all(quadrature.has_shared_nodes for quadrature in self._quadratures):
            return self._build_solver_for_table(self.space.build_table_near_start())
        # Breakpoints that are free parameters give each point different nodes.
        return lambda table: self._build_solver_for_table(table)(table)

    def _build_solver_for_table(self, table: Array) -> Callable[[Array], BackgroundSolution]:
        """Return the solver whose initial grids use the breakpoints of `table`."""
        rules = [quadrature.build_initial_rule(table) for quadrature in self._quadratures]
        rule_nodes = map(
            SampleNodes, [rule.x for rule in rules], self._quadratures.values(), strict=True
        )
        node_sets = [*self._node_sets, *rule_nodes]
        rows = build_consecutive_slices([len(node_set.x) for node_set in node_sets])[
            len(self._node_sets) :
        ]
        initial_levels = list(zip(self._quadratures, rules, rows, strict=True))
        compute_inverse_e = prepare_inverse_e(self.model, self.space, *node_sets)

        def solve_background(table: Array) -> BackgroundSolution:
            inverse_e, integrals = compute_inverse_e(table), {}
            for quadrature, rule, sample_rows in initial_levels:
                integrals[quadrature] = quadrature.refine_results(
                    table, *rule.integrate_samples(table, inverse_e[sample_rows])
                )
            return BackgroundSolution(table, inverse_e, integrals, {})

        return solve_background
