"""The checks of `ccbench doctor`, each with its fix, and its settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ccbench.benchmarks.benchmark import Plan
from ccbench.core import units
from ccbench.settings.resolve import setting
from ccbench.verdict.host_names import natural_order


class HostCheck(NamedTuple):
    fix: str
    among_hosts: Literal["", "same", "version", "rate", "count"] = ""  # how they are compared
    worse: Callable[[str, str], bool] = lambda own, usual: False  # where they should be the same


CHECKS = {
    "port_count": HostCheck("look for the missing NIC with lspci, in the kernel's log and in /dev/infiniband", "count"),
    "port_state": HostCheck("check its cable, its switch port and the subnet manager"),
    "link_layer": HostCheck("set its LINK_TYPE with mlxconfig; it cannot reach the others", "same", lambda *both: True),
    "port_rate": HostCheck("reseat or replace its cable, and check its switch port", "rate"),
    "firmware": HostCheck("install the same firmware everywhere", "version"),
    "mtu": HostCheck(
        "set the same MTU everywhere", "same", lambda own, usual: natural_order(own) < natural_order(usual)
    ),
    "verbs": HostCheck("give the job /dev/infiniband, or NCCL falls back to TCP"),
    "pcie_width": HostCheck("reseat the device or its riser", "rate"),
    "pcie_speed": HostCheck("reseat the device, and check its slot's setting in the BIOS", "rate"),
    "gpudirect": HostCheck("load nvidia-peermem, or use the open kernel modules for DMA-BUF"),
    "acs": HostCheck("turn ACS off on the PCIe switches, or use ATS in a virtual machine"),
    "memlock": HostCheck("set it to unlimited inside the launcher or the container"),
    "shm": HostCheck("clear /dev/shm, or start the container with --shm-size=1g"),
    "gpu_count": HostCheck("look for Xid 79 in the kernel's log, and power-cycle the host", "count"),
    "gpu": HostCheck("see the kernel's log, and give all hosts the same model", "same"),
    "nvlinks": HostCheck("see `nvidia-smi nvlink -s`, and reset the GPU", "rate"),
    "fabric_manager": HostCheck("restart nvidia-fabricmanager, of the driver's version"),
    "ecc_mode": HostCheck("set it with `nvidia-smi -e`", "same", lambda own, usual: own == "off"),
    "ecc_errors": HostCheck("reset the GPU, and replace it if they come back"),
    "remapped_rows": HostCheck("reset the GPU if it is pending, and replace it if it failed"),
    "gpu_processes": HostCheck("end them; `nvidia-smi` lists them"),
    "driver": HostCheck("load the same driver everywhere", "version"),
    "kernel": HostCheck("boot the same kernel everywhere", "version"),
}


@dataclass(frozen=True)
class DoctorSettings:
    ignore: tuple[str, ...] | None = setting(
        None, units.listed(units.choice(CHECKS)), f"Checks that fail nothing: {', '.join(CHECKS)}.", metavar="CHECKS"
    )
    exclude_file: str | None = setting(
        None,
        str,
        "Write the blamed hosts, one a line. Only a finished run leaves it empty.",
        metavar="FILE",
        per_rank=True,
    )


@dataclass(frozen=True)
class DoctorPlan(Plan):
    @property
    def options(self) -> DoctorSettings:
        return self.settings.of(DoctorSettings)

    @property
    def within_nodes(self) -> bool:
        return True

    def preview(self) -> Iterator[str]:
        yield f"checks: {', '.join(name for name in CHECKS if name not in (self.options.ignore or ()))}"
