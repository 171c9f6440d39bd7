"""The RDMA ports of this host, from sysfs: InfiniBand, RoCE and EFA."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

SYSFS = Path("/sys")


def read_file(path: Path) -> str:
    """Empty where it cannot be read, as many a file of sysfs cannot."""
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


@dataclass(frozen=True)
class Port:
    name: str  # as NCCL spells it: mlx5_0:1
    state: str  # such as ACTIVE or DOWN
    rate_Gbps: float | None  # None unless it is active
    model: str
    firmware: str
    pci_path: str  # the bridges above its device, and that device


def ports(sysfs: Path = SYSFS) -> list[Port]:
    found = []
    for folder in sorted(sysfs.glob("class/infiniband/*/ports/*")):
        device, state = folder.parents[1], read_file(folder / "state").rpartition(" ")[2]
        rate = None
        with contextlib.suppress(ValueError):
            rate = float(read_file(folder / "rate").partition(" ")[0]) if state == "ACTIVE" else None
        model = read_file(device / "board_id") or read_file(device / "hca_type")
        pci_path = str((device / "device").resolve()) if (device / "device").exists() else ""
        found.append(Port(f"{device.name}:{folder.name}", state, rate, model, read_file(device / "fw_ver"), pci_path))
    return found


def pci_path(address: str, sysfs: Path = SYSFS) -> str:
    return str((sysfs / "bus/pci/devices" / address).resolve()) if address else ""
