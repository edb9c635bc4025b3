"""Distribute, report and record the evaluations of a costly fit."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..core.arrays import Array
from ..core.problem import Problem
from ..parallel.checkpoint import Journal
from ..parallel.pool import distribute_evaluations
from .analyzer import AnalysisContext
from .failures import FailureLog


class EvaluationMonitor:
    """A monitor that distributes evaluations to workers, reports progress, and keeps a journal.

    Args:
        context: Supplies the executor, the progress callback and the checkpoint.
        nproc: The number of worker processes.
        failure_log: Records the invalid points.
    """

    def __init__(self, context: AnalysisContext, nproc: int, failure_log: FailureLog) -> None:
        self._context, self._nproc, self._failure_log = context, nproc, failure_log
        self._journal = Journal(context.checkpoint) if context.checkpoint else None
        self._evaluation_count, self._min_chi2 = 0, np.inf

    @contextmanager
    def __call__(self, problem: Problem) -> Iterator[Problem]:
        """Yield a copy of `problem` whose evaluations are monitored; a cheap problem itself."""
        if problem.is_cheap:
            yield problem
            return

        def evaluate_and_report(points: Array) -> Array:
            if self._journal:
                flat_rows = self._journal.replay_batch(
                    lambda batch: distributed.compute_rows(batch).ravel(), points
                )
                rows = flat_rows.reshape(-1, points.shape[1]).copy()
            else:
                rows = distributed.compute_rows(points)
            self._evaluation_count += points.shape[1]
            self._min_chi2 = min(self._min_chi2, problem.reduce_to_chi2(rows).min())
            if self._context.progress:
                self._context.progress(
                    f"{self._evaluation_count} evaluations, χ² = {self._min_chi2:.3f}"
                )
            return rows

        with distribute_evaluations(problem, self._nproc, self._context.executor) as distributed:
            yield self._failure_log.monitor_problem(problem.with_evaluator(evaluate_and_report))
