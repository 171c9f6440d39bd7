"""Devices and the communication libraries, behind the protocols of `core.communicator`."""

from typing import TYPE_CHECKING

from ccbench.core.communicator import Backend, Rendezvous
from ccbench.core.errors import UsageError
from ccbench.settings.job import JobSettings

if TYPE_CHECKING:
    from ccbench.backends.device import Device


def open_backend(settings: JobSettings, device: "Device", rendezvous: Rendezvous) -> Backend:
    name = settings.backend
    try:
        if name == "mpi":
            from ccbench.backends.mpi import MpiBackend

            return MpiBackend(rendezvous.size)
        if name == "nccl-direct":
            from ccbench.backends.nccl_direct import NcclBackend

            return NcclBackend(device, rendezvous)
    except (ImportError, RuntimeError) as error:
        needs = "an MPI library and mpi4py" if name == "mpi" else "nccl4py"
        raise UsageError(f"--backend {name} cannot load ({str(error).splitlines()[0]}); install {needs}") from None
    from ccbench.backends.torch_distributed import TorchBackend

    return TorchBackend(device, rendezvous, sched_batch=settings.sched_batch)
