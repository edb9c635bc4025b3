"""Detection of MPI launches, and of the CPUs that a job may use."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import psutil
import pytest

import simplemc_swarm as sw
from simplemc_swarm.parallel.mpi import mpi_executor
from simplemc_swarm.parallel.pool import Pool

from ..conftest import ROOT

PID, TASK_PID = os.getpid(), os.getpid() + 1
#: The variables of a shell from ``srun -n 2 --mpi=pmi2 --pty`` in Slurm 22.05.
SLURM_SHELL = {
    "PMI_SIZE": "2",
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_PROCID": "0",
    "SLURM_PTY_PORT": "33639",
    "SLURM_TASK_PID": str(TASK_PID),
}
SLURM_TASK = SLURM_SHELL | {"SLURM_TASK_PID": str(PID)}
#: The variables of ``mpiexec -pmi-port`` in MPICH 5.0, with one rank on each node.
PMI_PORT = {"PMI_PORT": "localhost:34449", "PMI_ID": "0", "MPI_LOCALNRANKS": "1"}
TERMINAL = "/dev/pts/0"


@pytest.fixture
def mock_launch(monkeypatch):
    def configure_launch(variables, terminals, rank_count=2):
        def get_process(pid):
            if pid not in terminals:
                raise psutil.NoSuchProcess(pid)
            return SimpleNamespace(terminal=lambda: terminals[pid])

        mpi4py = MagicMock()
        mpi4py.MPI.COMM_WORLD.size = rank_count
        monkeypatch.setitem(sys.modules, "mpi4py", mpi4py)
        monkeypatch.setitem(sys.modules, "mpi4py.futures", mpi4py.futures)
        monkeypatch.setattr(psutil, "Process", get_process)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return configure_launch


@pytest.mark.parametrize(
    ("variables", "terminals", "expects_executor"),
    [
        pytest.param(SLURM_SHELL, {PID: TERMINAL, TASK_PID: TERMINAL}, False, id="shell command"),
        pytest.param(SLURM_SHELL, {PID: None, TASK_PID: TERMINAL}, False, id="setsid"),
        pytest.param(SLURM_SHELL, {PID: TERMINAL}, False, id="tmux after the shell's exit"),
        pytest.param(SLURM_TASK, {PID: None}, True, id="nested srun"),
        pytest.param(SLURM_SHELL, {PID: None, TASK_PID: None}, True, id="nested srun of a script"),
        pytest.param(SLURM_TASK, {PID: TERMINAL}, True, id="srun --pty of the command"),
        pytest.param(PMI_PORT, {}, True, id="pmi-port"),
        pytest.param(SLURM_SHELL | PMI_PORT, {TASK_PID: TERMINAL}, True, id="pmi-port in a shell"),
        pytest.param({"PMI_SIZE": "1", "OMPI_COMM_WORLD_SIZE": "2"}, {}, True, id="nested mpiexec"),
        pytest.param({"PMIX_RANK": "0"}, {}, True, id="pmix"),
        pytest.param({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, {}, False, id="one task"),
    ],
)
def test_only_launched_ranks_get_executor(mock_launch, variables, terminals, expects_executor):
    mock_launch(variables, terminals)
    with mpi_executor() as (is_root, executor):
        assert is_root
        assert (executor is not None) == expects_executor


def test_unconnected_rank_raises_input_error(mock_launch):
    mock_launch(PMI_PORT | {"PMI_ID": "1"}, {}, rank_count=1)
    with pytest.raises(sw.InputError, match=r"PMI_PORT=.*size=1"), mpi_executor():
        pass


def test_real_pmi_port_launch_has_one_root():
    mpiexec = Path(sys.executable).with_name("mpiexec.hydra")
    if not mpiexec.exists():
        pytest.skip("requires MPICH and mpi4py in this environment")
    program = (
        "from simplemc_swarm.parallel.mpi import mpi_executor\n"
        "with mpi_executor() as (is_root, executor):\n"
        "    if is_root: print(executor.submit(abs, -3).result())"
    )
    command = [mpiexec, "-pmi-port", "-n", "2", sys.executable, "-c", program]
    completed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert completed.stdout.split() == ["3"], completed.stderr


@pytest.mark.parametrize(("nproc", "expected_count"), [(0, 1), (3, 3), (100, 4)])
def test_worker_count_follows_affinity_mask(monkeypatch, nproc, expected_count):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert Pool(nproc).size == expected_count
