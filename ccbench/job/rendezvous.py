"""A worker's first contact with the others."""

import os
import socket

import psutil
import torch.distributed as dist

from ccbench.backends.device import TORCH_VERSION, Device
from ccbench.core.communicator import NEVER
from ccbench.core.errors import UsageError
from ccbench.job.launchers import Identity
from ccbench.settings.job import JobSettings
from ccbench.settings.tuning import nccl_allows


def find_hub(identity: Identity, own_port: int) -> tuple[str, int]:
    """Where rank 0's supervisor listens, when only torchrun's store or MPI can tell."""
    if identity.meet_by == "mpi":
        from ccbench.backends.mpi import world

        host, port = world(identity.size).bcast((socket.gethostname(), own_port))
        return host, port
    store = dist.TCPStore(identity.host, identity.port, timeout=NEVER)
    # The store outlives a restart, and serves every command of a script.
    prefix = f"ccbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    key = f"{prefix}/hub/{store.add(f'{prefix}/launches/{identity.rank}', 1)}"
    if identity.rank == 0:
        store.set(key, str(own_port))
    return identity.host, int(store.get(key))


def leave_mpi() -> None:
    from mpi4py import MPI

    MPI.Finalize()


def open_store(host: str, port: int, listening: socket.socket | None) -> dist.Store:
    if listening is None:
        return dist.TCPStore(host, port, timeout=NEVER)
    own, libuv = listening.detach(), TORCH_VERSION >= (2, 8)  # before that, libuv's server takes no open socket
    return dist.TCPStore(
        host, port, is_master=True, timeout=NEVER, wait_for_workers=False, master_listen_fd=own, use_libuv=libuv
    )


def prepare_libraries(device: Device, settings: JobSettings, rank: int, one_host: bool) -> None:
    variable = device.accelerator.interface_variable
    if settings.backend != "mpi" and (wanted := os.environ.get(variable)):
        _check_interface(variable, wanted)
    if device.where.type == "cuda":
        # torch would otherwise abort the healthy neighbours of a lost rank, which then look like culprits.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = os.environ["TORCH_NCCL_ENABLE_MONITORING"] = "0"
        if settings.share_device:
            os.environ["NCCL_HOSTID"] = f"ccbench-rank-{rank}"  # NCCL refuses two ranks of one host on one GPU
            if one_host:
                os.environ.setdefault(variable, "lo")


def _check_interface(variable: str, wanted: str) -> None:
    present = sorted(psutil.net_if_addrs())
    if variable.startswith("GLOO"):
        found = all(name in present for name in wanted.split(","))
    else:
        found = wanted.startswith("^") or any(nccl_allows(name, wanted) for name in present)
    if not found:
        raise UsageError(
            f"{variable}={wanted} names no network interface of this host; choose from {', '.join(present)}"
        )
