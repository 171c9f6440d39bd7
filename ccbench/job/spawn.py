"""Starts the ranks on this host, when there is no launcher."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

import ccbench
from ccbench.errors import Exit, UsageError
from ccbench.job.launchers import LOOPBACK, SPAWNED_BY

_STRAGGLER_S = 4.0


def own_environment() -> dict[str, str]:
    """Ours, and a way to this very package where it runs from a checkout."""
    home = Path(ccbench.__file__).parents[1]
    if not (home / "pyproject.toml").exists():
        return dict(os.environ)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(home)]))}


def own_command(arguments: Sequence[str] | None = None) -> list[str]:
    # As a script and not with -m, which would let files in the working folder hide modules.
    script = Path(ccbench.__file__).with_name("__main__.py")
    return [sys.executable, str(script), *(sys.argv[1:] if arguments is None else arguments)]


def become_mpirun(options: Sequence[str], command: Sequence[str]) -> NoReturn:
    if not (mpirun := shutil.which("mpirun")):
        raise UsageError(
            "MPI was asked for but there is no mpirun on PATH; install Open MPI, or start the ranks with srun"
        )
    # As variables, which other MPIs ignore: Open MPI refuses root, and more ranks than cores.
    allowances = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_orte_execute_quiet": "1",
    }
    os.execve(mpirun, [mpirun, *options, *command], allowances | own_environment())


def start_mpi_ranks(nranks: int) -> NoReturn:
    if not find_spec("mpi4py"):
        raise UsageError("--backend mpi needs mpi4py, which is not installed; install it, or the extra [mpi]")
    become_mpirun(["-np", str(nranks)], own_command())


def whole_job(nranks: int) -> list[dict[str, str]]:
    """The variables of each rank of a job on this host alone."""
    with socket.create_server((LOOPBACK, 0)) as trial:
        master = {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(trial.getsockname()[1])}
    sizes = {"WORLD_SIZE": str(nranks), "LOCAL_WORLD_SIZE": str(nranks)}
    return [{"RANK": str(rank), "LOCAL_RANK": str(rank), **sizes, **master} for rank in range(nranks)]


def start_ranks(variables: Sequence[Mapping[str, str]]) -> int:
    """Runs this same command line once for each set of variables, and returns the worst exit code."""
    environment = own_environment() | {SPAWNED_BY: str(os.getpid())}
    ranks: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: object) -> None:
        for rank in ranks:
            rank.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    for own in variables:
        ranks.append(subprocess.Popen(own_command(), env=environment | dict(own), close_fds=False))
    # A rank exits by itself only once the outcome is known; any that stays after that was stopped or is stuck.
    while not any(rank.poll() in tuple(Exit) for rank in ranks) and any(rank.poll() is None for rank in ranks):
        time.sleep(0.05)
    patience = time.monotonic() + _STRAGGLER_S
    for rank in ranks:
        with contextlib.suppress(subprocess.TimeoutExpired):
            rank.wait(max(0, patience - time.monotonic()))
        _kill_whole(rank)
    return max(code if code in tuple(Exit) else Exit.BROKE for code in (rank.returncode for rank in ranks))


def _kill_whole(rank: "subprocess.Popen[bytes]") -> None:
    import psutil

    with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
        if rank.poll() is None:
            for worker in psutil.Process(rank.pid).children(recursive=True):
                worker.kill()
            rank.kill()
            rank.wait(1)
