"""Reads a launcher's variables: which rank this is, and where rank 0 can be met."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from ccbench.core import units
from ccbench.core.errors import UsageError

SPAWNED_BY = "_CCBENCH_SPAWNED_BY"
LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 29500


@dataclass(frozen=True)
class Launcher:
    name: str
    rank: str
    size: str
    local_rank: str
    local_size: str = ""


# The innermost first: torchrun under srun leaves Slurm's variables set, and so does mpirun.
LAUNCHERS = (
    Launcher("environment", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    Launcher("mpirun", *(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    Launcher("mpirun", *(f"MV2_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    Launcher("mpiexec", "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    Launcher("mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    Launcher("flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID"),
    Launcher("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    Launcher("environment", "HCCL_RANK", "HCCL_NRANKS", "LOCAL_RANK"),
)


@dataclass(frozen=True)
class Identity:
    """This process's place in the job."""

    launcher: str
    rank: int
    size: int
    size_variable: str
    local_rank: int | None
    host: str = LOOPBACK
    port: int = 0
    # How to learn where rank 0 listens: it is host:port, or torchrun's store there tells, or MPI does.
    meet_by: Literal["address", "torchrun", "mpi"] = "address"


def own_rank(environ: Mapping[str, str]) -> int | None:
    """The rank alone, for a process that is about to refuse its input. None without a launcher."""
    launcher = _launcher(environ)
    return int(environ[launcher.rank]) if launcher and environ.get(launcher.rank, "").isdecimal() else None


def _launcher(environ: Mapping[str, str]) -> Launcher | None:
    def present(launcher: Launcher) -> bool:
        if launcher.name == "srun":
            # A plain sbatch sets SLURM_PROCID too, and the shell of salloc is a step with a reserved number.
            step = environ.get("SLURM_STEP_ID", "0")
            return bool(environ.get(launcher.size)) and step.isdecimal() and int(step) < 0xFFFFFFF0
        return bool(environ.get(launcher.rank))

    found = [launcher for launcher in LAUNCHERS if present(launcher)]
    if len(found) > 1 and found[0].rank == "RANK" and "LOCAL_RANK" not in environ and found[1].name == "mpirun":
        return found[1]  # Kubeflow's RANK counts pods
    return found[0] if found else None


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
    name, local_rank = launcher.name, _number(environ, launcher.local_rank)
    if launcher.rank == "RANK":
        name = "local" if SPAWNED_BY in environ else "torchrun" if "TORCHELASTIC_RUN_ID" in environ else name
    elif launcher.rank == "PMI_RANK" and "SLURM_STEP_NODELIST" in environ and local_rank is None:
        name, local_rank = "srun", _number(environ, "SLURM_LOCALID")
    one_node = _number(environ, launcher.local_size) == size
    return Identity(name, rank, size, launcher.size, local_rank, *_meeting(environ, name, size, one_node))


def _meeting(
    environ: Mapping[str, str], launcher: str, size: int, one_node: bool
) -> tuple[str, int, Literal["address", "torchrun", "mpi"]]:
    if size == 1:
        return LOOPBACK, 0, "address"
    port = _number(environ, "MASTER_PORT", least=1, most=65535)
    job = "".join(environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "PALS_APID"))
    # Below the kernel's ephemeral ports, and another for each job step that may share a host.
    port = port or (20000 + zlib.crc32(job.encode()) % 9000 if job else DEFAULT_PORT)
    if host := environ.get("MASTER_ADDR"):
        through_agent = launcher == "torchrun" and environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        return host, port, "torchrun" if through_agent else "address"
    if address := host_and_port(environ.get("HCCL_COMM_ID", "")):
        return *address, "address"
    if launcher == "srun" and "SLURM_STEP_NODELIST" in environ:
        return first_host(environ["SLURM_STEP_NODELIST"]), port, "address"
    if launcher.startswith("mpi") and not (one_node and job) and find_spec("mpi4py"):
        return "", 0, "mpi"
    if one_node:
        return LOOPBACK, port, "address"
    raise UsageError(f"the job has {size} ranks but MASTER_ADDR is not set; set it to rank 0's host on every rank")


def host_and_port(text: str) -> tuple[str, int] | None:
    match = re.fullmatch(r"\[?([^\s\]]+?)\]?:(\d{1,5})", text.strip())
    return (match[1], int(match[2])) if match and 0 < int(match[2]) < 2**16 else None


def first_host(nodelist: str) -> str:
    """The first name in a Slurm host list, such as gpu03 in `gpu[03-05,09],login`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodelist).split(",")[0]
