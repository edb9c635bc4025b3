"""The search state (evaluations, budget, bounds and history), and the generation loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..core.arrays import Array, Indices
from ..core.errors import InputError, match_name, prefix_input_errors
from ..core.parameters import ParameterOverride, parse_range
from ..core.problem import Problem

#: Maximum of d × runs × members in one population, about 1 GB with its working arrays.
MAX_COORDINATES = 10**7
#: Maximum number of coordinates in the stored generations of one fit. Beyond it, they are
#: thinned evenly.
_MAX_TRAIL_COORDINATES = 10**7


class Generation(NamedTuple):
    """One generation of every run: `points` (d, runs, members) and `values` (runs, members)."""

    number: int
    points: Array
    values: Array
    counts: Indices


class StallCriterion(NamedTuple):
    """A stop after `generations` consecutive generations that each improve χ² by under `gain`."""

    gain: float
    generations: int


class UnitCubeConstraints(NamedTuple):
    """The constraints in the unit cube: unit `normals` (c, d), and `constants` (c, runs)."""

    normals: Array
    constants: Array
    #: Maps points (k, d) and their indices among the runs to the signed distance and normal of
    #: each nonlinear constraint. None if all constraints are linear.
    linearize_nonlinear: Callable[[Array, Indices], Iterable[tuple[Array, Array]]] | None


class Search:
    """The state of independent searches of one problem.

    Args:
        problem: The χ² to minimize.
        runs: Number of searches.
        budget: Maximum number of evaluations, for all runs alike or of shape (runs,).
        native: Whether the search coordinates are the problem's instead of the unit cube of its
            box.
        start: Region of the first generation, by parameter name.
        target: A run stops at this χ² or below.
        keep_trail: Whether to store the generations in `trail`.
        tasks: For a batch of problems, the index that each run solves. The default is their
            order.
    """

    def __init__(
        self,
        problem: Problem,
        runs: int,
        budget: int | Indices,
        *,
        native: bool = False,
        start: Mapping[str, ParameterOverride] | None = None,
        target: float = -np.inf,
        keep_trail: bool = False,
        tasks: Indices | None = None,
    ) -> None:
        self.problem, self.runs, self.native, self.target = problem, runs, native, target
        self.dimensions = len(problem.names)
        self.check_size(1)
        self._domain = problem.domain
        #: The box and the starting region in search coordinates, each of shape (d, 1, 1).
        self.low, self.high = self.from_native(self._domain.box).T[..., None, None]
        region = self.from_native(_parse_start_region(problem, start))
        self.start_low, self.start_high = region.T[..., None, None]
        self.budget = np.full(runs, budget)
        self.evaluation_counts = np.zeros(runs, dtype=np.intp)
        self.best_value = np.full(runs, np.inf)
        self.best_point = np.full((self.dimensions, runs), np.nan)
        self.run_indices = np.arange(runs)
        self.tasks = self.run_indices if tasks is None else tasks
        #: (evaluations used, best value) of every run, after each generation or local step.
        self.history: list[tuple[Indices, Array]] = []
        self.trail: list[Generation] = []
        self._trail_stride = int(keep_trail)

    @property
    def remaining(self) -> Indices:
        return self.budget - self.evaluation_counts

    def check_size(self, members: int) -> None:
        """Raise `InputError` if `members` points per run exceed `MAX_COORDINATES`."""
        if self.dimensions * self.runs * members > MAX_COORDINATES:
            raise InputError(
                f"{self.runs} searches × {members} members × {self.dimensions} parameters "
                f"exceed the limit of {MAX_COORDINATES:,} coordinates; use fewer of them"
            )

    def check_region(self) -> None:
        """Raise `InputError` if the starting region has zero width along any axis."""
        if (self.start_low == self.start_high).any():
            raise InputError(
                "[start] needs 'low, high' here; one value suits only a single maxlike"
            )

    def to_native(self, points: Array) -> Array:
        """Map search coordinates, (d, n), to parameter values within the hard bounds."""
        return points if self.native else self._domain.from_unit(points)

    def get_linear_constraints(self, runs: Indices) -> UnitCubeConstraints:
        """Return the problem's constraints in the unit cube, for the runs with indices `runs`."""
        slopes, constants = self.problem.get_linear_constraints(self.tasks[runs])
        normals = slopes * self._domain.width
        lengths = np.maximum(np.sqrt(np.vecdot(normals, normals)), 1e-300)[:, None]
        at_corner = constants + slopes @ self._domain.box[:, 0]
        tasks, is_curved = (
            self.tasks[runs],
            any(item.violation_function for item in self.problem.constraints),
        )

        def linearize_nonlinear(unit: Array, slots: Indices) -> Iterable[tuple[Array, Array]]:
            return self.problem.linearize_constraints(unit, tasks[slots])

        return UnitCubeConstraints(
            normals / lengths, at_corner.T / lengths, linearize_nonlinear if is_curved else None
        )

    def from_native(self, values: Array) -> Array:
        return values if self.native else self._domain.to_unit(values)

    def wrap_periodic(self, points: Array, centered: bool = False) -> Array:
        """Wrap the periodic coordinates of `points`, (d, runs, members), into the box, in place.

        With `centered`, the points are differences, and are wrapped into [-0.5, 0.5).
        """
        for index in self._domain.periodic:
            points[index] -= np.floor(points[index] + 0.5 if centered else points[index])
        return points

    def scale_to_bounds(self, unit: Array) -> Array:
        """Map points of the unit cube, (d, runs, members), to search coordinates."""
        if not self.native:
            return unit
        return np.minimum(self.low + unit * (self.high - self.low), self.high)

    def scale_to_start_region(self, unit: Array) -> Array:
        """Map points of the unit cube, (d, runs, members), into the starting region."""
        points = self.start_low + unit * (self.start_high - self.start_low)
        return np.minimum(points, self.start_high)

    def get_initial_point(self) -> Array:
        """Return the starting values, or the center of a given starting region, shape (d, 1, 1)."""
        narrowed = (self.start_low != self.low) | (self.start_high != self.high)
        start = self.from_native(self.problem.start[:, None])[..., None]
        return np.where(narrowed, (self.start_low + self.start_high) / 2, start)

    def evaluate_points(self, points: Array, counts: Indices | int) -> Array:
        """Return χ², (runs, members), of the first `counts` members of each run.

        `points` has shape (d, runs, members). Members beyond `counts` or the budget get inf.
        """
        values, _ = self.evaluate_rows(points, counts, self.run_indices, with_rows=False)
        return values

    def evaluate_rows(
        self, points: Array, counts: Indices | int, runs: Indices, with_rows: bool = True
    ) -> tuple[Array, Array]:
        """Return χ² as `evaluate_points` does, and the problem's rows, (m, len(runs), members)."""
        dimensions, n_runs, members = points.shape
        counts = np.minimum(counts, self.budget[runs] - (used := self.evaluation_counts[runs]))
        self.evaluation_counts[runs] = used + counts
        flat = points.reshape(dimensions, -1)
        function = self.problem.compute_rows if with_rows else self.problem.compute_chi2
        native = self.to_native(flat)
        tasks = [self.tasks[runs].repeat(members)] if self.problem.task_count else []
        if np.count_nonzero(counts < members):
            (indices,) = (np.arange(members) < counts[:, None]).ravel().nonzero()
            partial_result = function(
                native.take(indices, axis=1), *(item[indices] for item in tasks)
            )
            result = np.full((*partial_result.shape[:-1], flat.shape[1]), np.inf)
            result[..., indices] = partial_result
        else:
            result = function(native, *tasks)
        values = self.problem.reduce_to_chi2(result) if with_rows else result
        best = values.reshape(n_runs, members).argmin(axis=1)
        best += np.arange(0, len(values), members)
        self.update_best(flat.take(best, axis=1), values[best], runs)
        return values.reshape(n_runs, members), result.reshape(-1, n_runs, members)

    def update_best(self, points: Array, values: Array, runs: Indices) -> None:
        """Keep each run's best point, and stop a run that reaches the target."""
        (better,) = (values < self.best_value[runs]).nonzero()
        if len(better):
            improved = runs[better]
            self.best_value[improved] = values[better]
            self.best_point[:, improved] = points.take(better, axis=1)
            if self.target > -np.inf:
                self.stop_runs(improved[values[better] <= self.target])

    def create_child(self, budgets: Indices) -> Search:
        """Return the state of k further searches per run, with `budgets` of shape (runs, k)."""
        return Search(
            self.problem,
            budgets.size,
            budgets.ravel(),
            native=self.native,
            target=self.target,
            tasks=self.tasks.repeat(budgets.shape[1]),
        )

    def merge_child(self, child: Search) -> None:
        """Add the evaluation counts, history and best points of a state from `create_child`."""
        if child.history:
            used, values = (
                np.array(item).reshape(len(item), self.runs, -1)
                for item in zip(*child.history, strict=True)
            )
            lowest = np.minimum(self.best_value, values.min(axis=2))
            self.history += zip(self.evaluation_counts + used.sum(axis=2), lowest, strict=True)
        self.evaluation_counts += child.evaluation_counts.reshape(self.runs, -1).sum(axis=1)
        ends = child.best_value.reshape(self.runs, -1)
        best = ends.argmin(axis=1) + self.run_indices * ends.shape[1]
        self.update_best(child.best_point[:, best], child.best_value[best], self.run_indices)

    def stop_runs(self, runs: Indices) -> None:
        """Set the remaining budget of the runs with indices `runs` to zero."""
        self.budget[runs] = self.evaluation_counts[runs]

    def record_history(self) -> None:
        self.history.append((self.evaluation_counts.copy(), self.best_value.copy()))

    def add_to_trail(self, number: int, points: Array, values: Array, counts: Indices) -> None:
        """Store generation `number` if `keep_trail` is set, and thin an oversized trail."""
        if not self._trail_stride or number % self._trail_stride:
            return
        self.trail.append(Generation(number, points, values, counts))
        if len(self.trail) * points.size > _MAX_TRAIL_COORDINATES:
            self.trail, self._trail_stride = self.trail[::2], 2 * self._trail_stride


class UpdateRule(Protocol):
    """A population method. Its first `ask` gives the first generation."""

    def ask(self) -> tuple[Array, Indices | int]:
        """Return points within the bounds, (d, runs, members), and each run's active count.

        `run_generations` replaces, in place, the points of a run that has no valid point yet.
        """

    def tell(self, points: Array, values: Array) -> None:
        """Receive the values (runs, members). They are inf where invalid or not evaluated."""


def run_generations(
    search: Search, rule: UpdateRule, rng: np.random.Generator, stall: StallCriterion | None = None
) -> None:
    """Advance every run until its budget is spent, or it stalls (Eq. 25 of the PSO paper)."""
    stall_counts, generation = np.zeros(search.runs, dtype=np.intp), 0
    while np.count_nonzero(search.remaining):
        used, previous = search.evaluation_counts.copy(), search.best_value.copy()
        points, counts = rule.ask()
        has_no_valid_point = previous == np.inf
        if generation and np.count_nonzero(has_no_valid_point):
            # A run with no valid point has no information, so redraw it over the whole box.
            points[:, has_no_valid_point] = search.scale_to_bounds(
                rng.random(points[:, has_no_valid_point].shape)
            )
        values = search.evaluate_points(points, counts)
        search.add_to_trail(generation, points, values, search.evaluation_counts - used)
        search.record_history()
        rule.tell(points, values)
        generation += 1
        if stall:
            stall_counts = (stall_counts + 1) * (previous - search.best_value < stall.gain)
            search.stop_runs((stall_counts >= stall.generations).nonzero()[0])


def _parse_start_region(problem: Problem, start: Mapping[str, ParameterOverride] | None) -> Array:
    """Return the starting region, (d, 2): the box, with the ranges in `start` substituted."""
    region = problem.domain.box.copy()
    for key, choice in (start or {}).items():
        with prefix_input_errors(f"[start] {key}"):
            index = problem.names.index(match_name(key, problem.names, "free parameter"))
            low, high = problem.domain.reach[index]
            region[index] = parse_range(choice)
            if not low <= region[index, 0] <= region[index, 1] <= high:
                raise InputError(
                    f"expected {low:g} <= low <= high <= {high:g}, "
                    f"got low={region[index, 0]:g}, high={region[index, 1]:g}"
                )
    return region


def draw_latin_hypercube(
    rng: np.random.Generator, shape: Sequence[int], sizes: Indices | None = None
) -> Array:
    """Draw points of the unit cube, with one in each equal stratum of every coordinate.

    The last axis of `shape` counts the members. With `sizes`, (runs,), only the first
    sizes[run] members of each run form the design.
    """
    members = shape[-1]
    keys = rng.random(shape)
    if sizes is None:
        sizes = np.array([members])
    keys += np.arange(members) >= sizes[:, None]
    design: Array = (keys.argsort(axis=-1) + rng.random(shape)) / sizes[:, None]
    return np.minimum(design, 1.0, out=design)
