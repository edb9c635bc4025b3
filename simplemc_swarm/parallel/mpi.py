"""Under an MPI launcher, rank 0 runs the program and the other ranks compute its chunks."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from ..core.errors import InputError

#: Set by the mpiexec of Open MPI, Hydra and gforker, and never by srun.
_MPIEXEC_VARIABLES = {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "MPI_APPNUM"}


class _Launch(NamedTuple):
    """A launch that may have started several ranks.

    Attributes:
        variable: The environment variable that identifies the launcher.
        requires_mpi: Whether this process would duplicate the work of another rank without MPI.
    """

    variable: str
    requires_mpi: bool


@contextmanager
def mpi_executor() -> Iterator[tuple[bool, Any]]:
    """Yield whether this process is to run the program, and its executor if it has workers.

    Raises:
        InputError: If several ranks were launched, but mpi4py is missing or cannot connect them.
    """
    launch = _detect_launch()
    if launch is None or not _connect_ranks(launch):
        yield True, None
        return
    from mpi4py import MPI
    from mpi4py.futures import MPICommExecutor

    # Ranks that were given different commands are separate jobs.
    if len(set(MPI.COMM_WORLD.allgather(repr((sys.argv[1:], os.getcwd()))))) > 1:
        yield True, None
        return
    with MPICommExecutor() as executor:
        yield executor is not None, executor


def _detect_launch() -> _Launch | None:
    """Return None for a single process, which must not initialize MPI: that can block or abort.

    An mpiexec inside a Slurm step inherits the step's variables, so its own are tested first.
    """
    environment = os.environ
    if not environment.keys() & _MPIEXEC_VARIABLES and _is_slurm_shell_command():
        return None
    if "PMI_PORT" in environment and "PMI_ID" in environment:
        # Only the number of ranks on this node is exported; MPI knows the total.
        local_rank_count = environment.get("MPI_LOCALNRANKS", "1")
        return _Launch("PMI_PORT", environment["PMI_ID"] != "0" or local_rank_count != "1")
    for variable in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"):
        if variable in environment:
            # A Slurm step need not be an MPI job, so its first task may run without MPI.
            is_first_task = (
                variable == "SLURM_STEP_NUM_TASKS" and environment.get("SLURM_PROCID", "0") == "0"
            )
            return None if environment[variable] == "1" else _Launch(variable, not is_first_task)
    if "PMIX_RANK" in environment:
        return _Launch("PMIX_RANK", environment["PMIX_RANK"] != "0")
    return None


def _is_slurm_shell_command() -> bool:
    """Return whether this process was started from the shell of ``srun --pty`` or ``salloc``.

    Such a command inherits the task count of the shell's step, but is a single process. The tasks
    of a nested srun inherit SLURM_PTY_PORT too, but have no controlling terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    task_pid = int(os.environ.get("SLURM_TASK_PID", os.getppid()))
    if task_pid == os.getpid():
        return False
    import psutil

    # Under setsid only the task has a terminal. Under tmux the task may have exited.
    for pid in (task_pid, os.getpid()):
        with suppress(psutil.Error):
            if psutil.Process(pid).terminal():
                return True
    return False


def _connect_ranks(launch: _Launch) -> bool:
    """Initialize MPI, and return whether COMM_WORLD has more than one rank."""
    try:
        from mpi4py import MPI
    except ImportError, RuntimeError:
        cause = 'mpi4py cannot be loaded; install it with pip install ".[mpi]"'
    else:
        if MPI.COMM_WORLD.size > 1:
            return True
        cause = (
            "mpi4py reports COMM_WORLD.size=1; use the mpiexec of the MPI library that it loads, "
            "or the matching --mpi option of srun"
        )
    if launch.requires_mpi:
        setting = f"{launch.variable}={os.environ[launch.variable]}"
        raise InputError(f"this process is one of several MPI ranks ({setting}), but {cause}")
    return False
