"""The mpirun that we start ourselves.

A process that mpirun started can start MPI only once. Where a launch needs fresh MPI workers, we fork the ranks as for
any other backend, and each set of workers gets an mpirun of its own. That starts an idle placeholder for each rank. A
worker takes over its placeholder's variables and CPUs, and so joins MPI in its place.
"""

import os
import shutil
import subprocess

import psutil

from ccbench.core.errors import BrokenError, UsageError
from ccbench.core.text import one_line
from ccbench.job.control import Control

# As variables, which other MPIs ignore: Open MPI refuses root, and more ranks than cores.
ALLOWANCES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_orte_execute_quiet": "1",
}
_PLACEHOLDER = 'echo "placeholder $OMPI_COMM_WORLD_RANK $$"; read -r _ <"$0"; true'


def find_mpirun() -> str:
    if not (mpirun := shutil.which("mpirun")):
        raise UsageError(
            "MPI was asked for but there is no mpirun on PATH; install Open MPI, or start the ranks with srun"
        )
    return mpirun


def has_placeholders() -> bool:
    """Open MPI finds its mpirun through variables alone. MPICH inherits a descriptor, which cannot be taken over."""
    return b"Open MPI" in subprocess.run([find_mpirun(), "--version"], capture_output=True).stdout


def replace_placeholder(control: Control) -> None:
    """Every worker calls this before it starts MPI."""
    placeholders = [] if control.rank else map(psutil.Process, _start_placeholders(control.size))
    places = [(dict(each.environ().items() - os.environ.items()), each.cpu_affinity()) for each in placeholders]
    from_mpirun, cpus = control.scatter(places)
    os.environ.update(from_mpirun)
    os.sched_setaffinity(0, cpus)


def _start_placeholders(nranks: int) -> list[int]:
    """They read a pipe that this process holds, so they end when it does, however it does."""
    lifeline = f"/proc/{os.getpid()}/fd/{os.pipe()[0]}"
    command = [find_mpirun(), "-np", str(nranks), "sh", "-c", _PLACEHOLDER, lifeline]
    reading, writing = os.pipe()
    # Through a shell that leaves at once: our children are killed with us, and mpirun must live to remove its files.
    detached = ["sh", "-c", '"$@" &', "sh", *command]
    subprocess.run(detached, env=ALLOWANCES | os.environ, stdout=writing, stderr=writing, check=True)
    os.close(writing)
    pids, said = {}, ""
    with open(reading, errors="replace", closefd=False) as output:
        for line in output:
            match line.split():
                case ["placeholder", rank, pid]:
                    pids[int(rank)] = int(pid)
                case _:
                    said += line.strip("-\n") + " "
            if len(pids) == nranks:
                return [pids[rank] for rank in range(nranks)]
    raise BrokenError(f"mpirun did not start {nranks} ranks: {one_line(said, 400)}")
