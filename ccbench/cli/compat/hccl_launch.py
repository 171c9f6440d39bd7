"""hccl_demo's two ways to start ranks: a command on each host, or mpirun."""

import os
import re
from typing import NoReturn

from ccbench.cli.compat import launching
from ccbench.cli.compat.hccl_flags import Request
from ccbench.config.job import JobSettings
from ccbench.errors import FlagError, UsageError
from ccbench.job import counting, spawn
from ccbench.job.launchers import host_and_port

BOX_RANKS = 8  # where there are no devices to count
_FORWARDED = re.compile(r"(CCBENCH_|HCCL_|MASTER_).*|DISABLE_PROC_AFFINITY|LD_LIBRARY_PATH|PYTHONPATH")


def take_comm_id() -> dict[str, str]:
    """Where rank 0 listens. It leaves the environment, since Gaudi's library would open the same port."""
    if not (address := os.environ.pop("HCCL_COMM_ID", "").strip()):
        return {}
    if not (found := host_and_port(address)):
        raise UsageError(f"HCCL_COMM_ID={address[:60]!r} is no address; write node 0's as HOST:PORT")
    return {"MASTER_ADDR": found[0], "MASTER_PORT": str(found[1])}


def start_node(request: Request, node_id: int, master: dict[str, str]) -> int:
    settings = request.settings
    job = settings.of(JobSettings)
    if not job.nranks:
        raise FlagError("--node_id needs --nranks, the ranks on all hosts together; add it")
    if job.backend == "mpi":
        raise settings.refuse("backend", "cannot go with --node_id; use -mpi")
    if not (each := job.ranks_per_node):
        devices = counting.count_devices(job)
        launching.refuse_unasked_cpu("hccl_demo", job, on_cpu=not devices)
        each = devices or BOX_RANKS
    if not (ranks := range(job.nranks)[node_id * each :][:each]):
        raise FlagError(
            f"--node_id {node_id} has none of the {job.nranks} ranks, with {each} on each host; "
            "count hosts from 0, or pass --ranks_per_node"
        )
    if not master and len(ranks) < job.nranks:
        raise UsageError(f"--nranks {job.nranks} spans several hosts; set HCCL_COMM_ID to node 0's HOST:PORT on each")
    # The ranks count their nodes as we did, even where several share a host's name.
    shared = (master or launching.loopback_master()) | {"HCCL_RANKS_PER_NODE": str(each)}
    return launching.start_part_of_job(ranks, job.nranks, shared)


def become_mpirun(request: Request) -> NoReturn:
    options = [word for name in os.environ if _FORWARDED.fullmatch(name) for word in ("-x", name)]
    if request.flags.ignore_mpi_errors:
        options += ["-x", "HWLOC_HIDE_ERRORS=1", "--mca", "btl_openib_warn_no_device_params_found", "0"]
    if (nranks := request.settings.values["nranks"]) and not {"-np", "--np", "-n", "--n", "-c"} & {*request.for_mpirun}:
        options += ["-np", str(nranks)]
    # The user's come last, so that their own -x wins.
    spawn.become_mpirun([*options, *request.for_mpirun], spawn.own_command(["hccl_demo", *request.for_ranks]))
