"""Finds the device that the settings select, opens this rank's own, and describes it. Loads torch only if it must."""

import contextlib
import os
import platform
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ccbench.backends import accelerators, cuda
from ccbench.backends.accelerators import CPU, Accelerator
from ccbench.backends.native import Library
from ccbench.backends.nccl_library import find_nccl, load_nccl
from ccbench.core import __version__
from ccbench.core.buffers import Memory
from ccbench.core.communicator import Launch
from ccbench.core.errors import DeviceError, UsageError
from ccbench.core.text import ranges
from ccbench.results.records import RankInfo
from ccbench.settings.tuning import tuning

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Device:
    accelerator: Accelerator
    memory: Memory
    index: int = 0
    visible: int = 0  # accelerators that this rank can see
    name: str = platform.machine()
    uuid: str = ""
    pci: str = ""

    def __str__(self) -> str:
        return "cpu" if self.is_cpu else f"{self.kind}:{self.index}"

    @property
    def kind(self) -> str:
        return self.accelerator.device_type

    @property
    def is_cpu(self) -> bool:
        return self.accelerator is CPU

    @property
    def has_nvml(self) -> bool:
        return self.accelerator.vendor == "NVIDIA"

    @property
    def drain(self) -> Launch:
        return self.memory.drain

    @cached_property
    def where(self) -> "torch.device":
        """The torch device, for benchmarks that compute with torch. It hands torch the stream that is already open."""
        import torch

        if isinstance(self.memory, cuda.CudaMemory):
            torch.cuda.set_device(self.index)
            torch.cuda.set_stream(torch.cuda.ExternalStream(self.memory.own_stream))
            self.memory.under_torch = True
        return torch.device(str(self))

    @property
    def module(self) -> Any:
        """torch.cuda or its like: streams, events, memory."""
        import torch

        return getattr(torch, self.where.type)

    def release_cached(self) -> None:
        """Frees what torch's allocator holds, since the next stage sizes its buffers by what the driver calls free."""
        if "torch" in sys.modules and not self.is_cpu:
            getattr(self.module, "empty_cache", lambda: None)()


def find(backend: str, device: str) -> tuple[Accelerator, int]:
    """What the settings select here, and how many of it there are. It opens no device."""
    if accelerators.is_cpu(backend, device):
        return CPU, 0
    allowed = accelerators.candidates(backend, device)
    for accelerator in allowed:
        if count := _count(accelerator, backend, automatic=backend == device == "auto"):
            return accelerator, count
    if backend == device == "auto":
        if unusable := accelerators.installed():
            raise DeviceError(
                f"this host has an accelerator, but {_none_found(unusable, backend)}, or pass --device cpu"
            )
        return CPU, 0
    if not allowed:
        raise UsageError(f"--backend {backend} does not run on --device {device}; leave one of them out")
    asked = f"--device {device}" if backend == "auto" else f"--backend {backend}"
    raise DeviceError(f"{asked} was asked for, but {_none_found(allowed, backend)}, or pass --backend gloo for the CPU")


def _none_found(wanted: list[Accelerator], backend: str) -> str:
    hidden, direct = accelerators.hidden_by(wanted[0], os.environ), backend == "nccl-direct"
    if hidden:
        fix = f"check {hidden}"
    else:
        fix = "check the driver" if direct else "check the driver and that this torch is built for it"
    who = "CUDA" if direct else f"torch {sys.modules['torch'].__version__}"
    return f"{who} can use no {' or '.join(a.vendor for a in wanted)} device; {fix}"


def _count(accelerator: Accelerator, backend: str, automatic: bool) -> int:
    if backend == "nccl-direct":
        return cuda.count_devices()
    from ccbench.backends import torch_device

    torch_device.require_recent_torch()
    return torch_device.count_devices(accelerator, automatic)


def direct_nccl() -> Library:
    try:
        return load_nccl(find_nccl() or "libnccl.so.2")
    except OSError as error:
        fix = "install nvidia-nccl-cu13 or -cu12, or put its folder on LD_LIBRARY_PATH"
        raise UsageError(f"--backend nccl-direct cannot load NCCL ({error}); {fix}") from None


def open_device(accelerator: Accelerator, visible: int, index: int, backend: str = "auto") -> Device:
    if backend == "nccl-direct":
        memory = cuda.CudaMemory(index, direct_nccl())
        return Device(accelerator, memory, index, visible, **memory.identity())
    if accelerator is not CPU:
        module = getattr(sys.modules["torch"], accelerator.device_type)
        module.set_device(index)
        if accelerator.device_type == "cuda":
            # The default stream orders itself against every other, and cannot be captured in a graph.
            module.set_stream(module.Stream())
    return current_device(accelerator, visible)


def reopened(device: Device, backend: str) -> Device:
    """The same device and stream, with the kind of memory that another backend takes."""
    if device.is_cpu:
        return device
    stream = device.module.current_stream()  # `module` has handed the device's stream to torch
    if backend != "nccl-direct":
        return current_device(device.accelerator, device.visible)
    memory = cuda.CudaMemory(device.index, direct_nccl())
    memory.use_stream(stream.cuda_stream)
    return replace(device, memory=memory)


def current_device(accelerator: Accelerator, visible: int) -> Device:
    if accelerator is CPU:
        from ccbench.backends.host_memory import HostMemory

        return Device(CPU, HostMemory())
    import torch

    from ccbench.backends.torch_device import TorchMemory, identity

    index = getattr(torch, accelerator.device_type).current_device()
    memory = TorchMemory(accelerator, torch.device(accelerator.device_type, index))
    return Device(accelerator, memory, index, visible, **identity(accelerator, index))


def device_versions(accelerator: Accelerator) -> dict[str, str]:
    found = {"ccbench": __version__, "python": platform.python_version()}
    if torch := sys.modules.get("torch"):
        found["torch"] = str(torch.__version__)
        if accelerator.device_type == "cuda":
            found["hip" if torch.version.hip else "cuda"] = str(torch.version.hip or torch.version.cuda)
    if accelerator.vendor == "NVIDIA":
        from ccbench.hardware import nvml

        if driver := nvml.driver_version():
            found["driver"] = driver
    return found


def describe_rank(device: Device, rank: int, local_rank: int, host: str, numa_node: int | None = None) -> RankInfo:
    serial = domain = ""
    if device.has_nvml:
        from ccbench.hardware import nvml

        serial, domain = nvml.serial_number(device.uuid), nvml.nvlink_domain(device.uuid, tuning(os.environ))
    with contextlib.suppress(OSError):
        serial = serial or Path(f"/sys/bus/pci/devices/{device.pci}/serial_number").read_text().strip()
    return RankInfo(
        rank=rank,
        host=host,
        local_rank=local_rank,
        pid=os.getpid(),
        device=str(device),
        device_name=device.name,
        pci=device.pci,
        serial=serial,
        uuid=device.uuid,
        cpus=ranges(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else "",
        numa_node=numa_node,
        nvlink_domain=domain,
    )
