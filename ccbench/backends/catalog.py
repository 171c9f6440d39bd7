"""From the name of a backend to the backend."""

from ccbench.backends.device import Device
from ccbench.backends.interface import Backend
from ccbench.backends.torch_distributed import TorchBackend
from ccbench.errors import UsageError
from ccbench.job.control import Control


def open_backend(name: str, device: Device, control: Control) -> Backend:
    try:
        if name == "mpi":
            from ccbench.backends.mpi import MpiBackend

            return MpiBackend(control.size)
        if name == "nccl-direct":
            from ccbench.backends.nccl_direct import NcclBackend

            return NcclBackend(device, control)
    except (ImportError, RuntimeError) as error:
        needs = "an MPI library and mpi4py" if name == "mpi" else "nccl4py"
        raise UsageError(f"--backend {name} cannot load ({str(error).splitlines()[0]}); install {needs}") from None
    return TorchBackend(device, control)
