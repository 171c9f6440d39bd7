"""Devices and the communication libraries, behind the protocols of `core.communicator`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn, cast

from ccbench.core.communicator import Backend, Rendezvous
from ccbench.core.errors import UsageError
from ccbench.settings.job import JobSettings

if TYPE_CHECKING:
    from ccbench.backends.device import Device


class NoBackend:
    """For workers that only look at their hosts."""

    name, has_graphs = "none", False
    registrations: tuple[str, ...] = ()

    def versions(self) -> dict[str, str]:
        return {}

    def placements(self, test: str) -> tuple[str, ...]:
        return ()

    def lacks(self, dtype: object, op: str | None, count: int, test: str = "") -> str:
        return "no library is loaded"

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> NoReturn:
        raise AssertionError("the stage says that it needs no backend")

    def close(self) -> None: ...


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
