"""A batch of variants of one problem, which batched searches solve together.

Each variant, called a task, has perturbed data, or some quantities fixed at given values, or both.
A soft edge is a limit of the search that is not a physical bound of the parameter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array, Indices
from ...core.errors import InputError, match_name
from ...core.parameters import ParameterSpace
from ...core.problem import LikelihoodTerm, Problem
from ..error_propagation import build_stencil

#: Width of the Gaussian penalty that fixes a derived quantity, in units of the quantity's σ.
_PENALTY_WIDTH = 0.05
#: Finite-difference step at a soft edge, as a fraction of the distance to the starting point.
_EDGE_STEP_FRACTION = 1e-5
#: A soft edge limits a minimum if moving the edge outward would lower χ² by more than this.
MIN_SOFT_EDGE_GAIN = 0.05


class ProfiledQuantity(NamedTuple):
    """A parameter or derived quantity that can be fixed at a value between `low` and `high`."""

    name: str
    low: float
    high: float
    #: Gradient with respect to the free parameters at the best fit, (d,).
    gradient: Array
    #: Approximate standard deviation at the best fit.
    sigma: float
    #: Index of the parameter that the quantity is proportional to; None if there is none.
    parameter_index: int | None
    #: The (low, high) of the quantity within the problem's search region.
    search_range: tuple[float, float]

    def compute_values(self, problem: Problem, points: Array) -> Array:
        """Return the quantity (n,) at `points` (d, n); NaN where it is undefined."""
        if self.parameter_index is not None:
            return points[self.parameter_index] * self.gradient[self.parameter_index]
        derived = problem.derived(points.T, [self.name])
        return derived.get(self.name, np.full(points.shape[1], np.nan))


def _get_parameter_range(problem: Problem, index: int) -> Array:
    """Return the hard bounds of parameter `index`, or one period if it is periodic."""
    domain = problem.domain
    return domain.box[index] if index in domain.periodic else domain.reach[index]


def build_parameter_quantity(problem: Problem, name: str) -> ProfiledQuantity:
    """Return the quantity for a free parameter. Its σ is NaN, since it needs no penalty."""
    index = problem.names.index(name)
    (low, high), search_range = (
        _get_parameter_range(problem, index),
        tuple(problem.domain.box[index]),
    )
    return ProfiledQuantity(
        name, low, high, np.eye(len(problem.names))[index], np.nan, index, search_range
    )


def resolve_quantity(
    problem: Problem, name: str, best: Array, covariance: Array
) -> ProfiledQuantity:
    """Look up a parameter or derived quantity, and measure its gradient, σ and range.

    Args:
        problem: The problem that defines the quantity.
        name: The name as the user wrote it.
        best: The point (d,) at which the gradient is taken.
        covariance: The covariance (d, d) of the parameters, which is propagated to σ.

    Raises:
        InputError: If the name is unknown, or the quantity is constant.
    """
    points, steps = build_stencil(problem, best)
    values = dict(zip(problem.names, points.T, strict=True))
    if name not in values:
        values = problem.derived(points) | values
    name = match_name(name, values, "parameter")
    if name in problem.names:
        index = problem.names.index(name)
        return build_parameter_quantity(problem, name)._replace(
            sigma=float(covariance[index, index] ** 0.5)
        )
    gradient = (values[name][1:] - values[name][0]) / steps
    sigma = float(np.sqrt(gradient @ covariance @ gradient))
    if not sigma > 0:
        raise InputError(f"{name} does not depend on the free parameters")
    index = int(np.abs(gradient * problem.domain.width).argmax())
    factor = float(f"{gradient[index]:.6g}")
    # A multiple of one parameter, such as H0 = 100 h, can be fixed exactly, without a penalty.
    if np.allclose(values[name], factor * points[:, index], rtol=1e-12, atol=0):
        low, high = sorted(factor * _get_parameter_range(problem, index))
        search_range = tuple(sorted(factor * problem.domain.box[index]))
        return ProfiledQuantity(
            name, low, high, factor * np.eye(len(best))[index], sigma, index, search_range
        )
    trial_points = ParameterSpace(problem.parameters).generate_trial_points(
        2000 if problem.is_cheap else 50
    )
    trial_values = np.append(problem.derived(trial_points.T, [name]).get(name, []), values[name][0])
    low, high = np.nanmin(trial_values) - 5 * sigma, np.nanmax(trial_values) + 5 * sigma
    extension = 10 * (high - low) if problem.domain.is_soft_edge.any() else 0
    return ProfiledQuantity(
        name, low - extension, high + extension, gradient, sigma, None, (low, high)
    )


class ProblemBatch(Problem):
    """A batch of `task_count` variants of a problem. Each point is evaluated for one task.

    A fixed parameter is removed from the search. A fixed derived quantity gets a narrow Gaussian
    penalty, as an additional residual row.

    Args:
        base: The problem that the tasks vary.
        offsets: Subtracted from the whitened residuals, (m, n_tasks), which is equivalent to
            changing the data.
        fixed_values: Pairs of a quantity and its value in each task, (n_tasks,).
        chi2_cutoff: A search that progresses slowly above this χ² may be stopped.
    """

    def __init__(
        self,
        base: Problem,
        offsets: Array | None = None,
        fixed_values: Sequence[tuple[ProfiledQuantity, Array]] = (),
        chi2_cutoff: float = np.inf,
    ) -> None:
        self.base, self._offsets, self.chi2_cutoff = base, offsets, chi2_cutoff
        self._fixed_parameters = {
            quantity.parameter_index: np.clip(
                values / quantity.gradient[quantity.parameter_index],
                *base.domain.reach[quantity.parameter_index],
            )
            for quantity, values in fixed_values
            if quantity.parameter_index is not None
        }
        self._penalized_quantities = [
            (quantity, values)
            for quantity, values in fixed_values
            if quantity.parameter_index is None
        ]
        # A search needs one dimension, so if all parameters are fixed, keep a dummy coordinate.
        self.free_indices = [
            i for i in range(len(base.names)) if i not in self._fixed_parameters
        ] or [0]
        self._is_varied = np.array(
            [index not in self._fixed_parameters for index in self.free_indices]
        )
        super().__init__(
            [base.parameters[index] for index in self.free_indices],
            [
                *base.terms,
                *(
                    LikelihoodTerm(quantity.name, 1, 0, True)
                    for quantity, _ in self._penalized_quantities
                ),
            ],
            self._compute_batch_rows,
            cost=base.cost,
        )
        self.constraints = base.constraints
        self.task_count = len(fixed_values[0][1]) if offsets is None else offsets.shape[1]

    def expand_points(self, points: Array, tasks: Indices) -> Array:
        """Insert the fixed parameters into `points`, to give points (d, n) of the base problem."""
        if not self._fixed_parameters:
            return points
        full_points = np.empty((len(self.base.names), len(tasks)))
        full_points[self.free_indices] = points
        for index, values in self._fixed_parameters.items():
            full_points[index] = values.take(tasks)
        return full_points

    def get_linear_constraints(self, tasks: Indices) -> tuple[Array, Array]:
        """Return the base problem's linear constraints, with the fixed parameters substituted."""
        slopes, constants = self.base.get_linear_constraints(tasks)
        fixed_points = self.expand_points(np.zeros((len(self.free_indices), len(tasks))), tasks)
        return slopes[:, self.free_indices] * self._is_varied, constants + (slopes @ fixed_points).T

    def correct_penalized_chi2(self, points: Array, chi2: Array) -> Array:
        """Return each task's minimum χ² with its derived quantities exactly at their values.

        The pull of the penalty gives the slope of the profile, so adding the penalty once more
        corrects χ² to first order. A pull of 1 or more means that the value cannot be reached, and
        gives inf.

        Args:
            points: The minimum of each task, (d, n_tasks).
            chi2: The χ² there, including the penalty, (n_tasks,).
        """
        for pull in self._compute_pulls(points, np.arange(self.task_count)):
            chi2 = np.where(np.abs(pull) < 1, chi2 + pull**2, np.inf)
        return chi2

    def estimate_soft_edge_gain(self, points: Array) -> Array:
        """Estimate how much χ² would fall if the soft edges were twice as far from the start.

        Args:
            points: The minimum of each task, (d, n_tasks).

        Returns:
            The decrease extrapolated from the slope at the edge, (n_tasks,); 0 for a minimum that
                lies on no soft edge.
        """
        free_points, domain = points[self.free_indices], self.domain
        parameter_indices, tasks = (
            domain.is_on_soft_edge(free_points) & self._is_varied[:, None]
        ).nonzero()
        gains = np.zeros(self.task_count)
        if len(tasks):
            edge_points = free_points[:, tasks]
            inner_points, column_indices = edge_points.copy(), np.arange(len(tasks))
            inner_points[parameter_indices, column_indices] += _EDGE_STEP_FRACTION * (
                self.start[parameter_indices] - edge_points[parameter_indices, column_indices]
            )
            gain = (
                self.compute_chi2(inner_points, tasks) - self.compute_chi2(edge_points, tasks)
            ) / _EDGE_STEP_FRACTION
            np.add.at(gains, tasks, np.where(np.isfinite(gain), gain, 0))
        return gains

    def _compute_pulls(self, points: Array, tasks: Indices) -> list[Array]:
        """Return the penalty's residual (n,) for each fixed derived quantity."""
        return [
            (quantity.compute_values(self.base, points) - values.take(tasks))
            / (_PENALTY_WIDTH * quantity.sigma)
            for quantity, values in self._penalized_quantities
        ]

    def _compute_batch_rows(self, columns: Array, tasks: Indices) -> Array:
        """Return the residual rows at points (free parameters, n), followed by the pulls."""
        points = self.expand_points(columns, tasks)
        # Refits start from the same guesses, so their first points repeat from task to task.
        period = int((tasks != tasks[0]).argmax())
        if period and _has_repeated_columns(points, period):
            rows = np.tile(self.base.compute_rows(points[:, :period]), len(tasks) // period)
        else:
            rows = self.base.compute_rows(points)
        if self._offsets is not None:
            rows = rows - self._offsets.take(tasks, axis=1)
        if not self._penalized_quantities:
            return rows
        return np.vstack((rows, *self._compute_pulls(points, tasks)))


def _has_repeated_columns(points: Array, period: int) -> bool:
    """Return whether `points` (d, n) consist of copies of their first `period` columns."""
    if points[0, 0] != points[0, period] or points.shape[1] % period:
        return False
    return np.array_equal(points[:, period:], points[:, :-period])


def require_residuals(problem: Problem, purpose: str) -> None:
    """Raise InputError unless all likelihoods give residuals. `purpose` names the analysis."""
    if not problem.least_squares:
        raise InputError(
            f"{purpose} must perturb the residuals, but a likelihood of this problem returns "
            "only χ²; use Gaussian data sets or residuals, or compute a profile instead"
        )
