"""A worker pool that runs calls in this process until parallel execution would save time."""

import math
import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import closing, contextmanager, suppress
from multiprocessing import Pipe
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import FitError
from ..core.problem import Problem
from . import worker_protocol

#: Seconds of work from which starting worker processes saves time.
MIN_SECONDS_TO_START = 2.0
#: Seconds of work from which sending tasks to running workers saves time.
MIN_SECONDS_TO_SEND = 0.004
#: The number of sub-batches for an external executor, which does not report its worker count.
_EXECUTOR_SUB_BATCH_COUNT = 256


def _choose_worker_count(nproc: int) -> int:
    """Return the worker count for `nproc`, from the CPUs that this process is allowed to use."""
    if nproc == 1:
        return 1  # Importing loky would slow down every single-process run.
    import loky

    # Unlike os.process_cpu_count, it applies a cgroup's CPU quota as well as the affinity mask.
    cpu_count: int = loky.cpu_count()
    return max(1, min(nproc or cpu_count // 2, 4 * cpu_count))


class Pool:
    """Distributes calls of one function over an executor or local worker processes.

    Local workers are new interpreters that run until `close`. They do not import the user's script,
    so it needs no ``__main__`` guard.

    Args:
        nproc: The number of local workers; 0 means half of the available CPUs.
        executor: An external executor to use instead, or None.
    """

    def __init__(self, nproc: int, executor: Any = None) -> None:
        self._executor, self._owns_executor = executor, executor is None
        self.size = _choose_worker_count(nproc) if self._owns_executor else 1
        self._can_distribute = self.size > 1 or not self._owns_executor
        self._local_seconds = 0.0

    def set_function(self, function: Callable[[Any], Any], is_slow: bool = False) -> None:
        """Set the function that `map` calls. If `is_slow`, running workers get it untimed."""
        self._function, self._key = function, os.urandom(16)
        self._worker_ids: set[bytes] = set()
        self._previous_local_seconds, self._local_call_count = self._local_seconds, 0
        self._skips_timing = self._executor is not None and (is_slow or not self._owns_executor)
        self._preload_futures: list[Future[Any]] = []
        self._packed = b""

    def map(self, arguments: Iterable[Any]) -> Generator[tuple[int, Any]]:
        """Yield each argument's index and result, in the order in which they finish."""
        remaining = dict(enumerate(arguments))
        try:
            for index in list(remaining):
                if self._should_distribute(len(remaining)):
                    yield from self._map_on_workers(remaining)
                if index in remaining:
                    start_time, result = time.monotonic(), self._function(remaining.pop(index))
                    self._local_seconds += time.monotonic() - start_time
                    self._local_call_count += 1
                    yield index, result
        except BrokenExecutor:
            raise FitError("a worker process died; run with nproc = 1 to see why") from None

    def close(self) -> None:
        """Kill the local workers. An external executor is left running."""
        if self._owns_executor and self._executor is not None:
            self._executor.shutdown(kill_workers=True)

    def _fall_back_to_serial(self, error: Exception) -> None:
        """Disable parallel execution after the serialization failure `error`, and warn."""
        self._can_distribute = False
        message = f"the problem cannot be sent to other processes, so it runs in this one: {error}"
        warnings.warn(message, stacklevel=1)

    def _should_distribute(self, remaining_count: int) -> bool:
        """Return whether to send the remaining calls to workers, and start those if needed.

        Workers start when the elapsed plus the estimated remaining time justifies it. Only long
        work waits for them to load the function; short work continues in this process until then.
        """
        seconds_per_call = (self._local_seconds - self._previous_local_seconds) / max(
            self._local_call_count, 1
        )
        remaining_seconds = math.inf if self._skips_timing else remaining_count * seconds_per_call
        if self._can_distribute and remaining_count > 1 and not self._packed:
            try:
                self._packed = worker_protocol.pack_function(self._function)
            except worker_protocol.SerializationError as error:
                self._fall_back_to_serial(error)
        if (
            not self._can_distribute
            or remaining_count < 2
            or remaining_seconds < MIN_SECONDS_TO_SEND
        ):
            return False
        if self._executor is None:
            # The first call includes import time, so a short measurement is extrapolated by a
            # factor of at most 10.
            if (
                min(self._local_seconds + remaining_seconds, 10 * self._local_seconds)
                < MIN_SECONDS_TO_START
            ):
                return False
            from loky import ProcessPoolExecutor

            parent_pipe, self._parent_pipe_end = Pipe(duplex=False)
            self._executor = ProcessPoolExecutor(
                self.size,
                initializer=_initialize_worker,
                initargs=(parent_pipe,),
                env={"PYTHONUNBUFFERED": "1"},
            )
        if not self._preload_futures:
            self._preload_futures = [self._submit_call(self._packed) for _ in range(self.size)]
        return remaining_seconds >= MIN_SECONDS_TO_START or all(
            each.done() for each in self._preload_futures
        )

    def _submit_call(self, packed: bytes, *argument: Any) -> Future[Any]:
        return self._executor.submit(worker_protocol.call_in_worker, self._key, packed, *argument)

    def _map_on_workers(self, remaining: dict[int, Any]) -> Generator[tuple[int, Any]]:
        """Run the calls in `remaining` on workers, and remove and yield each as it finishes.

        A call is resubmitted with the pickled function if its worker does not have that yet. An
        executor does not report its size, so more calls are in flight than there are known workers,
        to discover the others.
        """
        unsent, running, resubmitted = deque(remaining), dict[Future[Any], int](), set[int]()
        try:
            while remaining:
                while unsent and len(running) - len(resubmitted) <= self.size + len(
                    self._worker_ids
                ):
                    index = unsent.popleft()
                    running[self._submit_call(b"", remaining[index])] = index
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index = running.pop(future)
                    if isinstance(future.exception(), worker_protocol.FunctionMissingError):
                        running[self._submit_call(self._packed, remaining[index])] = index
                        resubmitted.add(index)
                    else:
                        worker_id, result = worker_protocol.get_call_result(future)
                        self._worker_ids.add(worker_id)
                        resubmitted.discard(index)
                        del remaining[index]
                        yield index, result
        except worker_protocol.SerializationError as error:
            self._fall_back_to_serial(error)
        finally:
            # Local workers are killed instead, which loky cannot do if tasks were canceled.
            for future in () if self._owns_executor else running:
                future.cancel()


@contextmanager
def distribute_evaluations(problem: Problem, nproc: int, executor: Any = None) -> Iterator[Problem]:
    """Yield `problem` with each batch split over `nproc` processes, or over `executor`.

    A cheap problem is evaluated in this process, where it is faster.
    """
    pool = Pool(nproc, executor)
    if problem.is_cheap or (pool.size == 1 and executor is None):
        yield problem
        return

    def evaluate_rows(points: Array) -> Array:
        # The split is the same in and outside workers, so rounding does not depend on timing.
        sub_batch_count = pool.size if executor is None else _EXECUTOR_SUB_BATCH_COUNT
        sub_batches = np.array_split(points, max(1, min(sub_batch_count, points.shape[1])), axis=1)
        rows = dict(pool.map(sub_batch.copy() for sub_batch in sub_batches))
        return np.concatenate([rows[index] for index in range(len(sub_batches))], axis=1)

    with closing(pool):
        pool.set_function(problem.strip_for_workers().compute_rows)
        yield problem.with_evaluator(evaluate_rows)


def _initialize_worker(parent_pipe: Any) -> None:
    """Initialize a worker, which exits when the parent's end of the pipe `parent_pipe` closes."""
    from loky import process_executor

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv()  # Nothing is sent, so this ends when the parent exits.
        os._exit(1)

    # loky would mistake a large likelihood for a memory leak, and restart the worker repeatedly.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=exit_with_parent, daemon=True).start()
