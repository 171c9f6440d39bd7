"""Finds the accelerator that torch can use, opens this rank's own, and describes it and its libraries."""

import contextlib
import ctypes
import importlib
import os
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ccbench.backends import accelerators
from ccbench.backends.accelerators import CPU, Accelerator
from ccbench.core import __version__
from ccbench.core.dtypes import Dtype
from ccbench.core.errors import DeviceError, UsageError
from ccbench.core.text import nccl_version, ranges
from ccbench.hardware import nvml
from ccbench.results.records import RankInfo

OLDEST_TORCH = (2, 5)
TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


@dataclass(frozen=True)
class Device:
    accelerator: Accelerator
    where: torch.device
    visible: int  # accelerators that this rank can see
    drain: Callable[[], object]  # waits for the stream that was current when the device was opened

    @property
    def is_cpu(self) -> bool:
        return self.accelerator is CPU

    @property
    def module(self) -> Any:
        """torch.cuda or its like: streams, events, memory."""
        return getattr(torch, self.where.type)

    @property
    def uuid(self) -> str:
        return "" if self.is_cpu else str(getattr(self.module.get_device_properties(self.where.index), "uuid", ""))

    @property
    def has_nvml(self) -> bool:
        return self.accelerator.vendor == "NVIDIA"


def find(backend: str, device: str) -> tuple[Accelerator, int]:
    """What the settings select here, and how many of it there are. It opens no device."""
    if TORCH_VERSION < OLDEST_TORCH:
        raise UsageError(f"torch {torch.__version__} is too old; install torch 2.5 or later")
    allowed = accelerators.candidates(backend, device)
    for accelerator in allowed:
        if count := _count(accelerator, automatic=backend == device == "auto"):
            return accelerator, count
    if backend in ("auto", "gloo", "mpi") and device in ("auto", "cpu"):
        if unusable := [accelerator for accelerator in accelerators.installed() if accelerator in allowed]:
            raise DeviceError(f"this host has an accelerator, but {_none_found(unusable)}, or pass --device cpu")
        return CPU, 0
    if not allowed:
        raise UsageError(f"--backend {backend} does not run on --device {device}; leave one of them out")
    asked = f"--device {device}" if backend == "auto" else f"--backend {backend}"
    raise DeviceError(f"{asked} was asked for, but {_none_found(allowed)}, or pass --backend gloo for the CPU")


def _none_found(wanted: list[Accelerator]) -> str:
    hidden = accelerators.hidden_by(wanted[0], os.environ)
    mend = f"check {hidden}" if hidden else "check the driver and that this torch is built for it"
    return f"torch {torch.__version__} can use no {' or '.join(a.vendor for a in wanted)} device; {mend}"


def _count(accelerator: Accelerator, automatic: bool) -> int:
    if accelerator.plugin:
        with contextlib.suppress(ImportError):
            importlib.import_module(accelerator.plugin)
    module = getattr(torch, accelerator.device_type, None)
    if accelerator.device_type == "cuda" and bool(torch.version.hip) != (accelerator.backend == "rccl"):
        return 0
    if module is None or not module.is_available():
        return 0
    if automatic and accelerator.vendor in ("AMD", "Intel") and accelerator not in accelerators.installed():
        properties = module.get_device_properties(0)
        if getattr(properties, "is_integrated", False) or getattr(properties, "is_integrated_gpu", False):
            return 0
    return int(module.device_count())


def open_device(accelerator: Accelerator, visible: int, index: int) -> Device:
    if accelerator is CPU:
        return current_device(CPU, 0)
    module = getattr(torch, accelerator.device_type)
    module.set_device(index)
    if accelerator.device_type == "cuda":
        # The default stream orders itself against every other, and cannot be captured in a graph.
        module.set_stream(module.Stream())
    return current_device(accelerator, visible)


def current_device(accelerator: Accelerator, visible: int) -> Device:
    if accelerator is CPU:
        return Device(CPU, torch.device("cpu"), 0, tuple)  # nothing to wait for, at the least cost
    module = getattr(torch, accelerator.device_type)
    where = torch.device(accelerator.device_type, module.current_device())
    if accelerator.device_type == "cuda":
        return Device(accelerator, where, visible, module.current_stream().synchronize)

    def drain() -> None:
        if lazy := sys.modules.get(accelerator.lazy_module):
            lazy.mark_step()
        module.synchronize()

    return Device(accelerator, where, visible, drain)


def device_versions(device: Device) -> dict[str, str]:
    found = {"ccbench": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    if device.where.type == "cuda":
        found["hip" if torch.version.hip else "cuda"] = str(torch.version.hip or torch.version.cuda)
    if device.has_nvml and (driver := nvml.driver_version()):
        found["driver"] = driver
    return found


def pci_address(device: Device) -> str:
    properties = None if device.is_cpu else device.module.get_device_properties(device.where.index)
    parts: list[Any] = [getattr(properties, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
    if None not in parts:
        return "{:04x}:{:02x}:{:02x}.0".format(*parts)
    if device.has_nvml:
        return nvml.pci_address(device.uuid)
    if variable := device.accelerator.module_variable:
        for entry in Path("/sys/class/accel").glob("accel*/device"):
            with contextlib.suppress(OSError):
                if (entry / "module_id").read_text().strip() == os.environ.get(variable):
                    return (entry / "pci_addr").read_text().strip()
    return ""


def describe_rank(device: Device, rank: int, local_rank: int, host: str, numa_node: int | None = None) -> RankInfo:
    name, serial, pci = platform.machine(), "", pci_address(device)
    if not device.is_cpu:
        name = device.module.get_device_name(device.where.index)
        with contextlib.suppress(OSError):
            serial = Path(f"/sys/bus/pci/devices/{pci}/serial_number").read_text().strip()
    if device.has_nvml:
        serial = nvml.serial_number(device.uuid) or serial
    return RankInfo(
        rank=rank,
        host=host,
        local_rank=local_rank,
        pid=os.getpid(),
        device=str(device.where),
        device_name=name,
        pci=pci,
        serial=serial,
        uuid=device.uuid,
        cpus=ranges(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else "",
        numa_node=numa_node,
    )


@cache
def nccl_versions(name: str) -> dict[str, str]:
    """Asks the library itself: torch.cuda.nccl.version() is only what torch was built against."""
    mapped = (Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    library = next((path for path in mapped if path.name.startswith(("libnccl.so", "librccl.so"))), None)
    if library is None:
        # Linked into torch, so the two cannot differ.
        return {name: ".".join(str(part) for part in torch.cuda.nccl.version())}
    code = ctypes.c_int()
    ctypes.CDLL(str(library)).ncclGetVersion(ctypes.byref(code))
    return {name: nccl_version(code.value)}


def nccl_lacks(dtype: Dtype) -> str | None:
    if dtype.name.startswith("f8") and torch.cuda.get_device_capability() < (9, 0):
        return "NCCL reduces fp8 only from compute capability 9.0"
    return None
