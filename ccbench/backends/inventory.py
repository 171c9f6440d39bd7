"""What a rank's device is, and the versions and limits of the libraries that this process has loaded for it."""

import contextlib
import ctypes
import os
import platform
from functools import cache
from pathlib import Path
from typing import Any

import torch

from ccbench import __version__
from ccbench.backends.device import Device
from ccbench.core.dtypes import Dtype
from ccbench.core.text import nccl_version, ranges
from ccbench.hardware import nvml
from ccbench.results.records import RankInfo


def versions(device: Device) -> dict[str, str]:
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
