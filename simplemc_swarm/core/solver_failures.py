"""Distinguish points that a numerical solver could not solve from unphysical points.

Both give NaN, and therefore χ² = inf. A solver reports its own failures here, and the code that
validates a result collects them while it evaluates χ² near that result.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from .arrays import Array, Mask


class SolverFailure(NamedTuple):
    """One failure mode of a solver."""

    #: A clause that a warning can quote, and that says what could not be computed.
    reason: str
    #: Such points are known not to resemble our universe, so they cannot hide a better fit.
    is_far_from_data: bool = False


#: Pairs of a failure and the parameter tables that failed; None while nothing is collecting.
_FAILURES: ContextVar[list[tuple[SolverFailure, Array]] | None] = ContextVar(
    "solver_failures", default=None
)


def report_solver_failure(failure: SolverFailure, table: Array) -> None:
    """Report that a solver failed on every column of `table`.

    Args:
        failure: What went wrong.
        table: Parameter values with the free parameters first, (rows, n).
    """
    if (failures := _FAILURES.get()) is not None and table.shape[1]:
        failures.append((failure, table.copy()))


def evaluate_with_failures(
    function: Callable[[Array], Array], points: Array
) -> tuple[Array, dict[SolverFailure, Mask]]:
    """Call `function` on `points`, and identify the points at which a solver failed.

    Args:
        function: Evaluates the points in this process, without changing their values.
        points: Free parameters, (d, n).

    Returns:
        The function's result, and a mask of shape (n,) for each failure that was reported.
    """
    failures: list[tuple[SolverFailure, Array]] = []
    token = _FAILURES.set(failures)
    try:
        values = function(points)
    finally:
        _FAILURES.reset(token)
    masks: dict[SolverFailure, Mask] = {}
    for failure, table in failures:
        failed = {column.tobytes() for column in table[: len(points)].T}
        mask = np.array([column.tobytes() in failed for column in points.T])
        masks[failure] = masks.get(failure, mask) | mask
    return values, masks
