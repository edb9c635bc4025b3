"""Fit every task of a `ProblemBatch`: locally from good guesses, or with any optimizer."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array, Indices, Mask
from ...core.errors import NoValidPointError
from ...core.problem import Problem
from ...core.storage import Arrays
from ...optimizers.base import AGREEMENT_TOLERANCE, Method, compute_polish_budget, run_optimizer
from ...optimizers.local import minimize_locally
from ...optimizers.multistart import Auto
from ...optimizers.pruning import SearchPruner
from ...optimizers.search import Search, draw_latin_hypercube
from .problem_batch import ProblemBatch

#: A refit has converged when the predicted reduction of χ² is below this, which is 0.003σ.
_TOLERANCE = 1e-5
#: Only a task's lowest minimum matters, so a search stops when its predicted reduction is below
#: this fraction of its distance in χ² from the task's best search.
_PRUNING_TOLERANCE = 1 / 100
#: Number of random starting points per task.
_RANDOM_START_COUNT = 8
#: Step that moves a starting point off a bound, in the coordinates of the unit cube.
_BOUND_OFFSET = 0.01
#: Number of tasks in the pilot batch on which the refitter is selected.
PILOT_TASK_COUNT = 32
#: If random starts still find lower minima after this many guesses were added, the minima move with
#: the data, and a global search is needed.
_MAX_LEARNED_GUESSES = 2


class RefitBatch(NamedTuple):
    """The minima of the n tasks of a batch.

    Attributes:
        points: The minimum of each task, in the base problem's parameters, (d, n).
        chi2: The χ² there, (n,); inf if no valid point was found.
        converged: Whether the local minimizer converged, if one was run, (n,).
        evaluations: The number of χ² evaluations, (n,).
    """

    points: Array
    chi2: Array
    converged: Mask
    evaluations: Indices

    def merge_best(self, other: RefitBatch, tasks: Indices | slice = slice(None)) -> RefitBatch:
        """Return the lower minimum of each task. `other` holds only the given `tasks`."""
        points, chi2 = self.points.copy(), self.chi2.copy()
        converged, evaluations = self.converged.copy(), self.evaluations.copy()
        is_better = other.chi2 < chi2[tasks]
        is_confirmed = other.converged & (other.chi2 < chi2[tasks] + AGREEMENT_TOLERANCE)
        points[:, tasks] = np.where(is_better, other.points, points[:, tasks])
        converged[tasks] = is_confirmed | (
            converged[tasks] & (chi2[tasks] < other.chi2 + AGREEMENT_TOLERANCE)
        )
        chi2[tasks] = np.minimum(other.chi2, chi2[tasks])
        evaluations[tasks] += other.evaluations
        return RefitBatch(points, chi2, converged, evaluations)

    def to_arrays(self) -> Arrays:
        """Return the fields with the task axis first, as the result of a chunk of work."""
        return {
            "points": self.points.T,
            "chi2": self.chi2,
            "rested": self.converged,
            "evaluations": self.evaluations,
        }


def concatenate_refits(*parts: RefitBatch) -> RefitBatch:
    """Concatenate the results of several batches along the task axis."""
    return RefitBatch._make(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))


def refit_locally(
    batch: ProblemBatch, starts: Array, tasks: Indices | None = None, budget: int | None = None
) -> RefitBatch:
    """Run k local searches for each task, and return the best of each.

    Args:
        batch: The tasks to fit.
        starts: Starting points in the base problem's parameters, (d, len(tasks) or 1, k).
        tasks: Indices of the tasks to fit; by default all.
        budget: Maximum evaluations per search; by default enough to converge.
    """
    tasks = np.arange(batch.task_count) if tasks is None else tasks
    start_count, budget = starts.shape[2], budget or compute_polish_budget(len(batch.names))
    task_search = Search(batch, len(tasks), 0, tasks=tasks)
    task_search.best_value[:] = batch.chi2_cutoff
    search = task_search.create_child(np.full((len(tasks), start_count), budget))
    native = np.broadcast_to(
        starts[batch.free_indices], (search.dimensions, len(tasks), start_count)
    )
    lower_bounds, upper_bounds = search.from_native(batch.domain.reach).T[..., None]
    unit_starts = np.nan_to_num(search.from_native(native.reshape(search.dimensions, -1)))
    unit_starts = np.clip(unit_starts, lower_bounds, upper_bounds)
    # Start off the bounds, where the gradient can vanish, as it does for the neutrino mass.
    steps = _BOUND_OFFSET * ((unit_starts == lower_bounds) - 1.0 * (unit_starts == upper_bounds))
    if len(moved_indices := np.flatnonzero(steps.any(axis=0))):
        inner_chi2, _ = search.evaluate_rows(
            (unit_starts + steps)[:, moved_indices, None], 1, moved_indices, with_rows=False
        )
        unit_starts[:, moved_indices] += steps[:, moved_indices] * np.isfinite(inner_chi2[:, 0])
    runs, pruner = (
        search.run_indices,
        SearchPruner(task_search, search, search.run_indices, _PRUNING_TOLERANCE),
    )
    minima = minimize_locally(
        search, unit_starts, runs, budget, tolerance=_TOLERANCE, pruner=pruner
    )
    values = minima.values.reshape(-1, start_count)
    best_indices = values.argmin(axis=1) + start_count * np.arange(len(tasks))
    is_confirmed = minima.converged.reshape(-1, start_count) & (
        values < minima.values[best_indices, None] + AGREEMENT_TOLERANCE
    )
    points = batch.expand_points(search.to_native(minima.points[:, best_indices]), tasks)
    evaluation_counts = search.evaluation_counts.reshape(-1, start_count).sum(axis=1)
    return RefitBatch(
        points, minima.values[best_indices], is_confirmed.sum(axis=1) > 0, evaluation_counts
    )


def draw_random_starts(problem: Problem, n_tasks: int, rng: np.random.Generator) -> Array:
    """Draw a Latin hypercube of k starts per task in the search region: (d, n_tasks, k)."""
    low, high = problem.domain.box.T[..., None, None]
    return low + (high - low) * draw_latin_hypercube(rng, (len(low), n_tasks, _RANDOM_START_COUNT))


class Refitter(NamedTuple):
    """A strategy for fitting the tasks of a batch: local searches, an optimizer, or both.

    Attributes:
        name: The optimizer's name, as results report it.
        method: The optimizer; None for local searches only.
        max_evaluations: The budget per task; None for the default.
        uses_guesses: Whether to run local searches from the guesses.
        learned_guesses: Additional starting points for every task, each of shape (d,).
    """

    name: str = "maxlike"
    method: Method | None = None
    max_evaluations: int | None = None
    uses_guesses: bool = True
    learned_guesses: tuple[Array, ...] = ()

    def fit_batch(
        self, batch: ProblemBatch, guesses: Array, rng: np.random.Generator
    ) -> RefitBatch:
        """Fit every task of `batch`, from `guesses` of shape (d, n_tasks or 1, k).

        Tasks that do not converge from the guesses are retried from random starts, unless they lie
        above the batch's χ² cutoff or the local searches have a fixed budget.
        """
        if not self.uses_guesses:
            return self._run_optimizer(batch, rng)
        shape = (*guesses.shape[:2], 1)
        extra_guesses = [
            np.broadcast_to(point[:, None, None], shape) for point in self.learned_guesses
        ]
        starts = np.concatenate((guesses, *extra_guesses), axis=2)
        if self.max_evaluations and not self.method:
            return refit_locally(
                batch, starts, budget=max(self.max_evaluations // starts.shape[2], 1)
            )
        refits = refit_locally(batch, starts)
        if self.method:
            refits = refits.merge_best(self._run_optimizer(batch, rng))
        is_relevant = (refits.chi2 < batch.chi2_cutoff) | np.isinf(refits.chi2)
        (retry_tasks,) = (is_relevant & ~refits.converged).nonzero()
        if len(retry_tasks):
            new_starts = draw_random_starts(batch.base, len(retry_tasks), rng)[
                ..., : 8 if batch.is_cheap else 2
            ]
            starts = np.concatenate((refits.points[:, retry_tasks, None], new_starts), axis=2)
            refits = refits.merge_best(refit_locally(batch, starts, retry_tasks), retry_tasks)
        return refits

    def _run_optimizer(self, batch: ProblemBatch, rng: np.random.Generator) -> RefitBatch:
        """Run the optimizer once for each task, without using any guesses."""
        assert self.method
        tasks = np.arange(batch.task_count)
        try:
            outcome = run_optimizer(
                batch,
                self.method,
                rng,
                runs=len(tasks),
                max_evaluations=self.max_evaluations,
                tolerance=_TOLERANCE,
            )
        except NoValidPointError:
            nan_points = np.full((len(batch.base.names), len(tasks)), np.nan)
            return RefitBatch(nan_points, np.full(len(tasks), np.inf), tasks < 0, 0 * tasks)
        chi2 = outcome.search.best_value
        converged = outcome.polished if self.method.polish else np.isfinite(chi2)
        return RefitBatch(
            batch.expand_points(outcome.points.T, tasks),
            chi2,
            converged,
            outcome.search.evaluation_counts,
        )

    def choose_chunk_size(self, problem: Problem, guess_count: int = 1) -> int:
        """Return the number of tasks per chunk, with `guess_count` starting points each.

        It is large enough for batching to be efficient, and small enough to limit memory and the
        work that an interruption loses.
        """
        if not problem.is_cheap:
            return 1
        dimension_count, row_count = len(problem.names), problem.n_rows
        if self.method is None:
            # A search's evaluations grow about as the square of its parameters.
            task_count = (
                4000
                * 8**2
                // max(dimension_count, 8) ** 2
                // (guess_count + len(self.learned_guesses))
            )
        elif isinstance(self.method, Auto):
            task_count, guess_count = 32, 4 * self.method.min_searches
        else:
            task_count = 250_000 // (
                self.max_evaluations or self.method.compute_default_budget(dimension_count)
            )
            task_count = min(max(task_count, 200 // dimension_count), 1000)
        return max(
            1, min(task_count, 5_000_000 // (row_count * (dimension_count + 1) * guess_count))
        )

    def is_slow(self, problem: Problem) -> bool:
        return self.method is not None or not problem.is_cheap

    def describe_settings(self) -> dict[str, Any]:
        """Return the optimizer's name and settings, as results record them."""
        method_settings = self.method.as_dict() if self.method else {}
        return {"name": self.name, **method_settings, "max_evaluations": self.max_evaluations}


#: Combines local searches from the guesses with a global search of each task.
GLOBAL_REFITTER = Refitter("auto", Auto())


def select_cheapest_refitter(
    pilot: ProblemBatch, local_refits: RefitBatch, rng: np.random.Generator
) -> tuple[Refitter, int]:
    """Select local searches unless random starts keep finding lower minima on a pilot batch.

    A minimum that the local searches missed becomes an additional guess.

    Args:
        pilot: A small sample of the tasks.
        local_refits: The results of local searches on `pilot`.
        rng: Draws the random starts.

    Returns:
        The refitter, and the number of evaluations that the selection used.
    """
    random_refits = refit_locally(pilot, draw_random_starts(pilot.base, pilot.task_count, rng))
    target_chi2, evaluation_count = (
        pilot.correct_penalized_chi2(random_refits.points, random_refits.chi2),
        int(random_refits.evaluations.sum()),
    )
    local_chi2 = np.minimum(local_refits.chi2, pilot.chi2_cutoff)
    learned_guesses: list[Array] = []
    while (
        chi2_excess := np.where(target_chi2 < local_chi2, local_chi2 - target_chi2, 0)
    ).max() > AGREEMENT_TOLERANCE:
        if len(learned_guesses) == _MAX_LEARNED_GUESSES:
            return GLOBAL_REFITTER, evaluation_count
        learned_guesses.append(random_refits.points[:, chi2_excess.argmax()])
        new_refits = refit_locally(pilot, learned_guesses[-1][:, None, None])
        local_chi2 = np.minimum(
            local_chi2, pilot.correct_penalized_chi2(new_refits.points, new_refits.chi2)
        )
        evaluation_count += int(new_refits.evaluations.sum())
    return Refitter(learned_guesses=tuple(learned_guesses)), evaluation_count
