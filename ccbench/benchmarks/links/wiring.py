"""What the system says of a rank's links: their nominal rates, and which ports are its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.topology import ranks_by
from ccbench.hardware import nvml, pci
from ccbench.hardware.job_nics import JobNics
from ccbench.hardware.nvml import SWITCH
from ccbench.hardware.pci_tree import Proximity
from ccbench.hardware.ports import Port

if TYPE_CHECKING:
    from ccbench.backends.device import Device


@dataclass(frozen=True)
class Wiring:
    own_nic: bool
    network_GBps: float | None = None
    pci: str = ""
    pcie_GBps: float | None = None
    nvlink_GBps: dict[str, float] = field(default_factory=dict)  # to a switch, or to the GPU at a PCI address
    ports: tuple[Port, ...] = ()  # the host's ports that NCCL may use
    nearness: dict[str, Proximity] = field(default_factory=dict)  # how near its GPU is to each of those
    has_rdma: bool = False  # `network_GBps` is the rate of RDMA ports that it has to itself
    own_ports: tuple[Port, ...] = ()  # the ports that it is held to

    @property
    def ports_down(self) -> list[Port]:
        """The ports that are down, among those that it is held to, or else among its nearest."""
        nearest = max(self.nearness.values(), default=None)
        own = self.own_ports or [port for port in self.ports if self.nearness.get(port.name) == nearest]
        return [port for port in own if not port.rate_Gbps]

    def _towards(self, other: Wiring, path: str) -> float | None:
        if path != SCALEUP:
            return self.network_GBps
        return self.nvlink_GBps.get(SWITCH) or self.nvlink_GBps.get(other.pci) or self.pcie_GBps

    def nominal_GBps(self, other: Wiring, path: str) -> float | None:
        there, back = self._towards(other, path), other._towards(self, path)
        return min(there, back) if there and back else None

    def nominal_of(self, other: Wiring, path: str) -> str:
        """The kind of path, where it is one whose nominal rate a pair can be held to."""
        if path != SCALEUP:
            return "rdma" if self.has_rdma and other.has_rdma else ""
        return "nvlink" if self.nvlink_GBps.keys() & {SWITCH, other.pci} else ""


def wiring_of(nics: JobNics, device: Device, backend: str, local_size: int, shares_device: bool) -> Wiring:
    accelerator = device.accelerator
    if accelerator.own_ports:
        return Wiring(own_nic=True)
    ports = nics.direct_ports(backend)
    rates = [
        nic.rate_Gbps
        for nic in nics.for_record(backend, accelerator.interface_variable)
        if nic.chosen and nic.rate_Gbps
    ]
    # Only an accelerator's library picks the NIC nearest to each rank.
    own_nic = not device.is_cpu and bool(ports) and len(rates) >= local_size
    if shares_device:
        return Wiring(own_nic)
    # EFA's plugin joins all the ports of a GPU. NCCL's own transport need not use more than one.
    joined = (nics.for_each_gpu or 1) if any(port.kind == "efa" for port in ports) else 1
    network_GBps = joined * max(rates) / 8 if rates else None
    links_GBps = nvml.link_rates_GBps(device.uuid) if device.has_nvml else (None, {})
    wiring = Wiring(own_nic, network_GBps, device.pci, *links_GBps, has_rdma=own_nic)
    if accelerator.torch_backend != "nccl" or backend == "mpi" or not device.pci:
        return wiring
    return replace(wiring, ports=ports, nearness=nics.nearness(pci.device_at(device.pci)))


def pinned(wirings: Sequence[Wiring], hosts: Sequence[str]) -> list[Wiring]:
    """The wirings, with their `own_ports` filled in. `hosts` has each rank's host. Only rank 0 has any wirings."""
    if not wirings:
        return []
    own: dict[int, list[Port]] = {}
    for ranks in ranks_by(hosts).values():
        own |= zip(ranks, _own_ports([wirings[rank] for rank in ranks]), strict=True)
    return [replace(wiring, own_ports=tuple(own[rank])) for rank, wiring in enumerate(wirings)]


def _own_ports(host: Sequence[Wiring]) -> list[list[Port]]:
    """For each rank of a host, the ports nearest to its GPU; none where there are too few to go round.

    Left to itself, NCCL stripes a GPU's transfers over all NICs of its PCIe switch, and a bad one would slow the
    neighbour just as much. A port that is down keeps its place, so that its rank does not silently take another's.
    """
    # Only NCCL's transport over verbs can be told which to use.
    free = [p for p in host[0].ports if p.kind == "verbs" and all(p.name in wiring.nearness for wiring in host)]
    owned: list[list[Port]] = [[] for _ in host]

    def merit(rank: int, port: Port) -> tuple[Proximity, float]:
        return host[rank].nearness[port.name], port.rate_Gbps or 0

    def is_surely_near(rank: int, port: Port) -> bool:
        """A flat tree may hide the switches that pair the GPUs and NICs of a socket, so a guess could cross them."""
        on_its_socket = [other for other, wiring in enumerate(host) if wiring.nearness[port.name].same_numa_node]
        return bool(host[rank].nearness[port.name].shared_bridges) or on_its_socket == [rank]

    for turn in range(len(free) // len(host)):
        waiting = list(range(len(host)))
        while waiting:
            rank, port = max(product(waiting, free), key=lambda choice: merit(*choice))
            waiting.remove(rank)
            is_as_good = not turn or (owned[rank] and merit(rank, port) == merit(rank, owned[rank][0]))
            if is_as_good and is_surely_near(rank, port):
                owned[rank].append(port)
                free.remove(port)
    return owned


def with_wiring(row: LinkRow, wirings: Sequence[Wiring]) -> LinkRow:
    src, dst = wirings[row.src_rank], wirings[row.dst_rank]
    row = replace(row, nominal_GBps=src.nominal_GBps(dst, row.path), nominal_of=src.nominal_of(dst, row.path))
    if row.path == SCALEUP:
        return row
    down = src.ports_down
    return replace(row, src_nic="+".join(port.name for port in src.own_ports or down), src_nic_down=bool(down))
