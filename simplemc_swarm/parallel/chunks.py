"""Run tasks in chunks with separate seeds, so that results do not depend on the worker count."""

import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..core.storage import Arrays
from .checkpoint import Checkpoint
from .pool import Pool

#: Maps the task indices of a chunk and its random generator to arrays with one row per task.
ChunkFunction = Callable[[np.ndarray, np.random.Generator], Arrays]
_get_thread_controller = cache(ThreadpoolController)


def _run_chunk(
    work: ChunkFunction, task_count: int, chunk_size: int, seed: list[int], chunk_index: int
) -> Arrays:
    """Run the tasks of chunk `chunk_index`, with a generator seeded by `seed` and that index."""
    tasks = np.arange(chunk_index * chunk_size, min((chunk_index + 1) * chunk_size, task_count))
    # BLAS threads would compete with the other workers, and could change the rounding.
    with _get_thread_controller().limit(limits=1), np.errstate(all="ignore"):
        return work(tasks, np.random.default_rng([*seed, chunk_index]))


class ChunkRunner:
    """Runs the stages of one analysis on an `executor`, or else on `nproc` local processes."""

    def __init__(
        self,
        seed: int,
        nproc: int = 1,
        executor: Any = None,
        checkpoint: Checkpoint | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self._seed, self._pool = seed, Pool(nproc, executor)
        weakref.finalize(self, self._pool.close)  # The stages share the processes.
        self._checkpoint, self._progress = checkpoint, progress or (lambda text: None)
        self._stage = self.n_evaluations = self.resumed_count = 0

    def run_stage(
        self,
        task_label: str,
        work: ChunkFunction,
        task_count: int,
        chunk_size: int,
        is_slow: bool = False,
    ) -> Arrays:
        """Run one stage of tasks in chunks, and return the concatenated arrays in task order.

        The array "evaluations" of each chunk is not returned, but added to `n_evaluations`.

        Args:
            task_label: A plural noun for the progress text, such as "mocks".
            work: Computes one chunk.
            task_count: The number of tasks.
            chunk_size: The number of tasks per chunk.
            is_slow: Whether a chunk is known to take long enough to be sent to a worker.
        """
        self._stage += 1
        chunks: dict[int, Arrays] = {}
        names = [f"{self._stage}-{index}" for index in range(-(-task_count // chunk_size))]
        for index, name in enumerate(names):
            if self._checkpoint and (saved := self._checkpoint.load_chunk(name)):
                chunks[index] = saved
        self.resumed_count += len(chunks)
        remaining, start_time = [i for i in range(len(names)) if i not in chunks], time.monotonic()
        self._pool.set_function(
            partial(_run_chunk, work, task_count, chunk_size, [self._seed, 2, self._stage]), is_slow
        )
        with ExitStack() as on_failure, closing(self._pool.map(remaining)) as finished:
            on_failure.callback(self._pool.close)
            for finished_count, (remaining_index, chunk) in enumerate(finished, start=1):
                chunks[remaining[remaining_index]] = chunk
                if self._checkpoint:
                    self._checkpoint.store_chunk(names[remaining[remaining_index]], chunk)
                remaining_seconds = (time.monotonic() - start_time) * (
                    len(remaining) / finished_count - 1
                )
                completed_task_count = min(len(chunks) * chunk_size, task_count)
                self._progress(
                    f"{completed_task_count} of {task_count} {task_label}, "
                    f"{_format_duration(remaining_seconds)} left"
                )
            on_failure.pop_all()
        concatenated = {
            key: np.concatenate([chunks[index].pop(key) for index in range(len(names))])
            for key in list(chunks[0])
        }
        self.n_evaluations += int(concatenated.pop("evaluations").sum())
        return concatenated


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
