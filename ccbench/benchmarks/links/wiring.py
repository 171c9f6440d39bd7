"""What the system says of a rank's links: their nominal rates, and whether it has a NIC to itself."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.hardware import host, nvml
from ccbench.hardware.nvml import SWITCH
from ccbench.job.stage import Job
from ccbench.results.records import Nic
from ccbench.settings.tuning import nccl_allows, tuning


@dataclass(frozen=True)
class Wiring:
    own_nic: bool
    network_GBps: float | None = None
    pci: str = ""
    pcie_GBps: float | None = None
    nvlink_GBps: dict[str, float] = field(default_factory=dict)  # to a switch, or to the GPU at a PCI address

    def _towards(self, other: "Wiring", path: str) -> float | None:
        if path != SCALEUP:
            return self.network_GBps
        return self.nvlink_GBps.get(SWITCH) or self.nvlink_GBps.get(other.pci) or self.pcie_GBps

    def nominal_GBps(self, other: "Wiring", path: str) -> float | None:
        there, back = self._towards(other, path), other._towards(self, path)
        return min(there, back) if there and back else None


def wiring_of(job: Job) -> Wiring:
    if job.device.accelerator.own_ports:
        return Wiring(own_nic=True)
    chosen, variable = tuning(os.environ), job.device.accelerator.interface_variable
    rdma = job.backend.name != "gloo" and chosen.get("NCCL_IB_DISABLE", "0") == "0"
    nics = nics_in_use(host.nics(), rdma, chosen.get("NCCL_IB_HCA", ""), chosen.get(variable, ""))
    # Only an accelerator's library picks the NIC nearest to each rank.
    own_nic = not job.device.is_cpu and len(nics) >= job.local_size and nics[0].kind == "infiniband"
    network = nics[0].rate_Gbps / 8 if nics and nics[0].rate_Gbps else None
    if job.settings.share_device:
        return Wiring(own_nic)
    if job.device.has_nvml:
        return Wiring(own_nic, network, job.me.pci, *nvml.link_rates_GBps(job.device.uuid))
    return Wiring(own_nic, network)


def nics_in_use(nics: Sequence[Nic], rdma: bool, rdma_names: str, interfaces: str) -> list[Nic]:
    """The fastest of those that the library may take. Slower ones are for storage and management."""
    usable = [
        nic for nic in nics if rdma and nic.kind == "infiniband" and nic.rate_Gbps and nccl_allows(nic.name, rdma_names)
    ]
    usable = usable or [nic for nic in nics if nic.kind == "ethernet" and nccl_allows(nic.name, interfaces)]
    fastest = max((nic.rate_Gbps or 0 for nic in usable), default=0)
    return [nic for nic in usable if (nic.rate_Gbps or 0) == fastest]
