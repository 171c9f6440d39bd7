"""Reads a launcher's variables: which rank this is, and where rank 0 can be met."""

import contextlib
import os
import re
import socket
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Literal

import psutil

from ccbench.core import units
from ccbench.core.errors import UsageError

SPAWNED_BY = "_CCBENCH_SPAWNED_BY"
SPAWNED_BY_MPIRUN_OF = "_CCBENCH_MPIRUN_OF"  # the host and the id of the ccbench that started mpirun
LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 29500


@dataclass(frozen=True)
class Launcher:
    name: str
    rank: str
    size: str
    local_rank: str
    local_size: str = ""
    job_id: tuple[str, ...] = ()  # the variables that are the same for all ranks of one launch, and for no other


_ENVIRONMENT = Launcher("environment", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_BY_HAND = Launcher("environment", "HCCL_RANK", "HCCL_NRANKS", "LOCAL_RANK")
_SRUN = Launcher("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "", ("SLURM_JOB_ID", "SLURM_STEP_ID"))


def _mpirun(prefix: str, *job_id: str) -> Launcher:
    rank, size, local_rank, local_size = (
        f"{prefix}_COMM_WORLD_{part}" for part in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    )
    return Launcher("mpirun", rank, size, local_rank, local_size, job_id)


# The innermost first. An mpirun inside Slurm starts its daemons as a step, so only the other nodes have a step's id.
_SCHEDULERS = (
    _mpirun("OMPI", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    _mpirun("MV2", "MPIRUN_ID"),
    Launcher("mpiexec", "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", ("PALS_APID",)),
    Launcher("mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", ("SLURM_JOB_ID",)),
    Launcher("flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", "", ("FLUX_JOB_ID",)),
    _SRUN,
)


@dataclass(frozen=True)
class Identity:
    """This process's place in the job."""

    launcher: str
    rank: int
    size: int
    size_variable: str
    local_rank: int | None
    rank_variable: str = "RANK"
    job_id: str = ""  # empty where the launcher has none
    host: str = LOOPBACK
    port: int = 0
    # How to learn where rank 0 listens: it is host:port, or torchrun's store there tells, or MPI does.
    meet_by: Literal["address", "torchrun", "mpi"] = "address"
    # Slurm's first host is taken for rank 0's. If that is wrong, a rank there keeps a `Redirector`, which rank 0 calls.
    redirector: Literal["", "keeps", "calls"] = ""


def own_rank(environ: Mapping[str, str]) -> int | None:
    """The rank alone, for a process that is about to refuse its input. None without a launcher."""
    try:
        launcher = _launcher(environ)
    except UsageError:
        launcher = _scheduler(environ)
    return int(environ[launcher.rank]) if launcher and environ.get(launcher.rank, "").isdecimal() else None


def is_alone(environ: Mapping[str, str], rank_by_hand: int | None) -> bool:
    """No launcher and no --rank has made this process one rank of several, so the files are its own to write."""
    return own_rank(environ) is None and rank_by_hand is None


def _scheduler(environ: Mapping[str, str]) -> Launcher | None:
    """The innermost launcher besides torchrun and plain variables."""
    # A plain sbatch sets SLURM_PROCID too, and the shell of salloc is a step with a reserved number.
    step = environ.get("SLURM_STEP_ID", "0")
    in_step = bool(environ.get(_SRUN.size)) and step.isdecimal() and int(step) < 0xFFFFFFF0
    for launcher in _SCHEDULERS[:-1]:
        # srun's plugins for PMI-2 and for Cray set these too, but not the size of a node.
        of_srun = launcher.name == "mpiexec" and in_step and launcher.local_size not in environ
        if environ.get(launcher.rank) and not (of_srun and environ[launcher.rank] == environ.get(_SRUN.rank)):
            return launcher
    return _SRUN if in_step else None


def _launcher(environ: Mapping[str, str]) -> Launcher | None:
    """The launcher whose rank and size count, where RANK and a scheduler's variables may both be set.

    RANK may come from a launcher inside the scheduler's, and then counts: srun starts 2 tasks, each of which starts 8
    ranks with WORLD_SIZE=16. Or it may be left over from around it, and then does not: a container with WORLD_SIZE=1
    runs `mpirun -np 8`.
    """
    scheduler = _scheduler(environ)
    if not environ.get("RANK"):
        return scheduler or (_BY_HAND if environ.get(_BY_HAND.rank) else None)
    if not scheduler or SPAWNED_BY in environ or "TORCHELASTIC_RUN_ID" in environ:
        return _ENVIRONMENT
    world_size = _number(environ, _ENVIRONMENT.size, least=1)
    tasks = _number(environ, scheduler.size, least=1)
    if scheduler is not _SRUN and scheduler.name != "flux" and "LOCAL_RANK" not in environ:
        return scheduler  # Kubeflow's RANK counts pods
    if not world_size or not tasks or (world_size, environ["RANK"]) == (tasks, environ.get(scheduler.rank)):
        return _ENVIRONMENT
    if scheduler is not _SRUN and world_size <= tasks:
        return scheduler  # as under enroot's hook for Slurm, where each container is rank 0 of 1
    # In one task of a step, such as an interactive shell, ranks may well be started by hand.
    if world_size % tasks == 0 or (scheduler is _SRUN and (world_size > 1 or "SLURM_PTY_PORT" in environ)):
        return _ENVIRONMENT
    raise UsageError(
        f"WORLD_SIZE={world_size} contradicts {scheduler.name}'s {scheduler.size}={tasks}; unset RANK and WORLD_SIZE"
    )


def _number(environ: Mapping[str, str], name: str, least: int = 0, most: int = units.MOST_RANKS) -> int | None:
    try:
        return units.whole(least, most)(environ[name].strip()) if environ.get(name) else None
    except ValueError as error:
        raise UsageError(f"{name}={environ[name][:40]!r} (in the environment) {error}") from None


def detect(environ: Mapping[str, str], nranks: int | None = None) -> Identity | None:
    """None where no launcher started this process. `nranks` stands in where the launcher gives no size."""
    launcher = _launcher(environ)
    if launcher is None:
        for name, harmless in (("WORLD_SIZE", "1"), ("PMIX_RANK", "")):
            if environ.get(name, "") not in ("", harmless):
                raise UsageError(f"{name}={environ[name]} is set but RANK is not; set RANK and WORLD_SIZE, or unset it")
        return None
    size = _number(environ, launcher.size, least=1) or nranks
    if size is None:
        raise UsageError(f"{launcher.rank} is set but {launcher.size} is not; set it, or pass --nranks")
    rank = _number(environ, launcher.rank, most=size - 1) or 0
    name, scheduler = launcher.name, _scheduler(environ)
    if launcher is _ENVIRONMENT and SPAWNED_BY in environ:
        name = "local"
    elif launcher is _ENVIRONMENT and "TORCHELASTIC_RUN_ID" in environ:
        name = "torchrun"
    # Where RANK and WORLD_SIZE only repeat the scheduler's numbers, it started the ranks, and says where they meet.
    is_schedulers_job = scheduler and environ.get(scheduler.size) in (str(size), None) and name != "torchrun"
    launch_id = ".".join(environ[part] for part in (scheduler.job_id if scheduler else ()) if environ.get(part))
    job_id = launch_id if is_schedulers_job else environ.get("SLURM_JOB_ID", "")
    if name == "torchrun":
        job_id = environ.get("TORCHELASTIC_RUN_ID", "")
    elif name == "local":
        job_id = ""
    job_id = environ.get("CCBENCH_JOB_ID") or job_id
    identity = Identity(name, rank, size, launcher.size, _number(environ, launcher.local_rank), launcher.rank, job_id)
    if size == 1:
        return identity
    port = _number(environ, "MASTER_PORT", least=1, most=65535)
    identity = replace(identity, port=port or _port_for(launch_id or environ.get("SLURM_JOB_ID", "")))
    one_node = _number(environ, launcher.local_size) == size
    return _with_meeting(environ, identity, scheduler if is_schedulers_job else None, one_node)


def _port_for(launch_id: str) -> int:
    """Launches may share a host, so each gets a port of its own, below the kernel's ephemeral ones."""
    return 20000 + zlib.crc32(launch_id.encode()) % 9000 if launch_id else DEFAULT_PORT


def _with_meeting(
    environ: Mapping[str, str], identity: Identity, scheduler: Launcher | None, one_node: bool
) -> Identity:
    if host := environ.get("MASTER_ADDR", "").strip().removeprefix("[").removesuffix("]"):
        through_agent = identity.launcher == "torchrun" and environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        return replace(identity, host=host, meet_by="torchrun" if through_agent else "address")
    if address := host_and_port(environ.get("HCCL_COMM_ID", "")):
        return replace(identity, host=address[0], port=address[1])
    if scheduler is _SRUN and "SLURM_STEP_NODELIST" in environ:
        identity = replace(identity, host=first_host(environ["SLURM_STEP_NODELIST"]))
        if (node := environ.get("SLURMD_NODENAME")) and identity.rank == 0 and node != identity.host:
            return replace(identity, redirector="calls")
        is_first_there = node == identity.host and environ.get(_SRUN.local_rank) == "0"
        return replace(identity, redirector="keeps") if is_first_there and identity.rank else identity
    if scheduler and scheduler.name.startswith("mpi") and not (one_node and identity.job_id) and find_spec("mpi4py"):
        return replace(identity, host="", port=0, meet_by="mpi")
    if one_node:
        return identity
    raise UsageError(
        f"the job has {identity.size} ranks but MASTER_ADDR is not set; set it to rank 0's host on every rank"
    )


def host_and_port(text: str) -> tuple[str, int] | None:
    match = re.fullmatch(r"\[?([^\s\]]+?)\]?:(\d{1,5})", text.strip())
    return (match[1], int(match[2])) if match and 0 < int(match[2]) < 2**16 else None


def first_host(nodelist: str) -> str:
    """The first name in a Slurm host list, such as gpu03 in `gpu[03-05,09],login`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodelist).split(",")[0]


def launcher_process(identity: Identity) -> psutil.Process | None:
    """The nearest ancestor that is no rank, for a launcher whose ranks must not outlive it."""
    if identity.launcher == "local":
        return psutil.Process().parent()
    with contextlib.suppress(psutil.Error):
        host, _, pid = os.environ.get(SPAWNED_BY_MPIRUN_OF, "").rpartition(" ")
        if host == socket.gethostname():
            ancestors = psutil.Process().parents()
            # It may be dead already, and then is no ancestor.
            return next((each for each in ancestors if str(each.pid) == pid), ancestors[0])
        if identity.launcher in ("torchrun", "mpirun", "mpiexec"):
            set_for_ranks = "TORCHELASTIC_RUN_ID" if identity.launcher == "torchrun" else identity.rank_variable
            for ancestor in psutil.Process().parents():
                if set_for_ranks not in ancestor.environ():
                    return ancestor
    return None


def has_ended(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
