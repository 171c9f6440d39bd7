"""Devices and the communication libraries, behind the protocols of `core.communicator`."""

from typing import TYPE_CHECKING, cast

from ccbench.core.communicator import Backend, Rendezvous
from ccbench.core.errors import UsageError
from ccbench.settings.job import JobSettings

if TYPE_CHECKING:
    from ccbench.backends.device import Device


def needs_torch(backend: str) -> bool:
    return backend not in ("mpi", "nccl-direct")


def open_backend(settings: JobSettings, device: "Device", rendezvous: Rendezvous) -> Backend:
    if settings.backend == "mpi":
        try:
            from ccbench.backends.mpi import MpiBackend
        except (ImportError, RuntimeError) as error:
            problem = f"cannot load ({str(error).splitlines()[0]}); install an MPI library and mpi4py"
            raise UsageError(f"--backend mpi {problem}") from None
        return MpiBackend(rendezvous.size)
    if settings.backend == "nccl-direct":
        from ccbench.backends.cuda import CudaMemory
        from ccbench.backends.device import direct_nccl
        from ccbench.backends.nccl_direct import NcclBackend

        return NcclBackend(direct_nccl(), cast(CudaMemory, device.memory), rendezvous)
    from ccbench.backends.torch_distributed import TorchBackend

    return TorchBackend(device, rendezvous, sched_batch=settings.sched_batch)
