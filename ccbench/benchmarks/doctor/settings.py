"""The checks of `ccbench doctor`, each with its fix, and its settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ccbench.benchmarks.benchmark import Plan
from ccbench.core import units
from ccbench.settings.resolve import setting
from ccbench.verdict.host_names import natural_order


class HostCheck(NamedTuple):
    problem: str  # it completes "node2 has ..."
    fix: str
    among_hosts: Literal["", "same", "version", "rate", "count"] = ""  # how hosts are compared; empty if they are not
    worse: Callable[[str, str], bool] = lambda own, usual: False  # for "same": whether this difference fails a host


CHECKS = {
    "port_count": HostCheck("too few ports", "look for the missing NIC in lspci, dmesg and /dev/infiniband", "count"),
    "port_state": HostCheck("a port that is not up", "check its cable, its switch port and the subnet manager"),
    "link_layer": HostCheck(
        "a port in the wrong mode to reach the others", "set its LINK_TYPE with mlxconfig", "same", lambda *both: True
    ),
    "port_rate": HostCheck("a slow port", "reseat or replace its cable, and check its switch port", "rate"),
    "firmware": HostCheck("older firmware than the others", "install the same firmware everywhere", "version"),
    "mtu": HostCheck(
        "a smaller MTU than the others",
        "set the same MTU everywhere",
        "same",
        lambda own, usual: natural_order(own) < natural_order(usual),
    ),
    "verbs": HostCheck("a NIC that the job cannot open", "give the job /dev/infiniband, or NCCL falls back to TCP"),
    "pcie_width": HostCheck("a narrow PCIe link", "reseat the device or its riser", "rate"),
    "pcie_speed": HostCheck("a slow PCIe link", "reseat the device, and check its slot's setting in the BIOS", "rate"),
    "gpudirect": HostCheck("no GPUDirect RDMA", "load nvidia-peermem, or use the open kernel modules for DMA-BUF"),
    "acs": HostCheck("PCIe ACS turned on", "turn ACS off on the PCIe switches, or use ATS in a virtual machine"),
    "memlock": HostCheck("a low limit on locked memory", "set it to unlimited inside the launcher or the container"),
    "shm": HostCheck("too little room in /dev/shm", "clear /dev/shm, or start the container with --shm-size=1g"),
    "gpu_count": HostCheck("too few GPUs", "look for Xid 79 in the kernel's log, and power-cycle the host", "count"),
    "gpu": HostCheck("a GPU that does not answer", "see the kernel's log, and give all hosts the same model", "same"),
    "nvlinks": HostCheck("a GPU with NVLinks down", "see `nvidia-smi nvlink -s`, and reset the GPU", "rate"),
    "fabric_manager": HostCheck(
        "a fabric manager that is not ready", "restart nvidia-fabricmanager, of the driver's version"
    ),
    "ecc_mode": HostCheck("a GPU with ECC off", "set it with `nvidia-smi -e`", "same", lambda own, usual: own == "off"),
    "ecc_errors": HostCheck("uncorrected ECC errors", "reset the GPU, and replace it if they come back"),
    "remapped_rows": HostCheck(
        "bad GPU memory that is not remapped", "reset the GPU if it is pending, and replace it if it failed"
    ),
    "gpu_processes": HostCheck("another job's processes on a GPU", "end them; `nvidia-smi` lists them"),
    "driver": HostCheck("a driver that is older or does not answer", "load the same driver everywhere", "version"),
    "kernel": HostCheck("an older kernel than the others", "boot the same kernel everywhere", "version"),
}


@dataclass(frozen=True)
class DoctorSettings:
    ignore: tuple[str, ...] | None = setting(
        None,
        units.listed(units.choice(CHECKS)),
        f"Show these checks, but let them fail no host: {', '.join(CHECKS)}.",
        metavar="CHECKS",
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
