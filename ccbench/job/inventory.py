"""What this host and this rank's device are."""

import contextlib
import os
import platform
from pathlib import Path
from typing import Any

import psutil
import pynvml
import torch

from ccbench import __version__
from ccbench.backends.device import Device
from ccbench.results.records import NetworkCard, RankInfo
from ccbench.text import ranges


def versions(device: Device) -> dict[str, str]:
    found = {"ccbench": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    if device.where.type == "cuda":
        found["hip" if torch.version.hip else "cuda"] = str(torch.version.hip or torch.version.cuda)
    if device.accelerator.vendor == "NVIDIA":
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            found["driver"] = pynvml.nvmlSystemGetDriverVersion()
    return found


def network_cards(root: Path = Path("/sys/class")) -> tuple[NetworkCard, ...]:
    cards = []
    for port in sorted(root.glob("infiniband/*/ports/*")):
        with contextlib.suppress(OSError, ValueError):
            up = "ACTIVE" in (port / "state").read_text()
            rate = float((port / "rate").read_text().split()[0]) if up else None
            cards.append(NetworkCard(name=f"{port.parents[1].name}:{port.name}", rate_Gbps=rate, kind="infiniband"))
    for name, stats in sorted(psutil.net_if_stats().items()):
        # Bridges and the like have no card behind them, but a container's only link is of that kind too.
        if stats.isup and ((root / "net" / name / "device").exists() or name.startswith(("eth", "en", "net"))):
            cards.append(NetworkCard(name=name, rate_Gbps=_ethernet_Gbps(root / "net" / name)))
    return tuple(cards)


def _ethernet_Gbps(card: Path) -> float | None:
    try:
        return max(0, int((card / "speed").read_text())) / 1000 or None
    except (OSError, ValueError):
        return None


def pci_address(device: Device) -> str:
    properties = None if device.is_cpu else device.module.get_device_properties(device.where.index)
    parts: list[Any] = [getattr(properties, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
    if None not in parts:
        return "{:04x}:{:02x}:{:02x}.0".format(*parts)
    if device.accelerator.vendor == "NVIDIA":
        with contextlib.suppress(pynvml.NVMLError):
            return str(pynvml.nvmlDeviceGetPciInfo(nvml_handle(device)).busId).lower()[-12:]
    if variable := device.accelerator.module_variable:
        for card in Path("/sys/class/accel").glob("accel*/device"):
            with contextlib.suppress(OSError):
                if (card / "module_id").read_text().strip() == os.environ.get(variable):
                    return (card / "pci_addr").read_text().strip()
    return ""


def nvml_handle(device: Device) -> object:
    """Raises pynvml.NVMLError where NVML cannot tell."""
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device.where).uuid}")


def describe_rank(device: Device, rank: int, local_rank: int, host: str, numa_node: int | None = None) -> RankInfo:
    name, uuid, serial, pci = platform.machine(), "", "", pci_address(device)
    if not device.is_cpu:
        name = device.module.get_device_name(device.where.index)
        uuid = str(getattr(device.module.get_device_properties(device.where.index), "uuid", ""))
        with contextlib.suppress(OSError):
            serial = Path(f"/sys/bus/pci/devices/{pci}/serial_number").read_text().strip()
    if device.accelerator.vendor == "NVIDIA":
        with contextlib.suppress(pynvml.NVMLError):
            serial = pynvml.nvmlDeviceGetSerial(nvml_handle(device))
    return RankInfo(
        rank=rank,
        host=host,
        local_rank=local_rank,
        pid=os.getpid(),
        device=str(device.where),
        device_name=name,
        pci=pci,
        serial=serial,
        uuid=uuid,
        cpus=ranges(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else "",
        numa_node=numa_node,
    )
