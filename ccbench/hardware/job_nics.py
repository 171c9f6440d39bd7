"""Which ports and NICs a job uses on this host, by NCCL's own rules.

The expected rate, a scan's pinning, the counters and the doctor all ask here.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ccbench.hardware.host import interfaces
from ccbench.hardware.pci_tree import PciTree, Proximity
from ccbench.hardware.ports import Port, interface_port, rdma_ports
from ccbench.results.records import Nic
from ccbench.settings.tuning import nccl_allows, nccl_names, turns_off

# In these, Google's plugins are given the interfaces that take a GPU's data.
_PLUGIN_INTERFACES = ("NCCL_FASTRAK_IFNAME", "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME")


@dataclass(frozen=True)
class JobNics:
    """A port that is down or slow keeps its place in all of these, so that it is missed and not replaced."""

    variables: Mapping[str, str] = field(default_factory=dict)
    present: tuple[Port, ...] = ()  # that this process can open: one for each physical port
    allowed: tuple[Port, ...] = ()  # those that the variables leave
    chosen: tuple[Port, ...] = ()  # of those, the compute ports nearest to each GPU
    for_each_gpu: int | None = None  # how many of those a GPU has to itself, where the host's GPUs are known

    @classmethod
    def of(cls, variables: Mapping[str, str], gpus: Sequence[Path]) -> "JobNics":
        """`gpus` are the folders in sysfs of all that the host has."""
        every = rdma_ports()
        # Where none can be opened they are all meant, and the job lacks /dev/infiniband.
        openable = [port for port in every if port.can_open is not False] or every
        present = _one_for_each_cable(openable)
        if names := next(filter(None, map(variables.get, _PLUGIN_INTERFACES)), ""):
            named = tuple(interface_port(name) for name in nccl_names(names))
            return cls(variables, (*present, *named), named, named, max(1, len(named) // len(gpus)) if gpus else None)
        wanted = variables.get("NCCL_IB_HCA", "")
        # EFA is reached through libfabric, which knows nothing of that list.
        allowed = _one_for_each_cable([p for p in openable if p.kind == "efa" or nccl_allows(p.name, wanted)])
        if not gpus or not allowed or not all(port.pci_path for port in allowed):
            return cls(variables, present, allowed, tuple(_compute_ports(allowed)))
        tree = PciTree(variables)
        nearness = [{port: tree.nearness(gpu, Path(port.pci_path)) for port in allowed} for gpu in gpus]
        chosen = _nearest(allowed, nearness)
        # sysfs shows a pod all of its host's GPUs. Its own are those that share a PCIe switch with one of its ports.
        served = sum(any(of_gpu[port].shared_bridges for port in chosen) for of_gpu in nearness) or len(gpus)
        return cls(variables, present, allowed, chosen, max(1, sum(bool(port.rate_Gbps) for port in chosen) // served))

    def is_asked_for(self, port: Port) -> bool:
        """Whether NCCL_IB_HCA has the port's whole name. A prefix such as mlx5 also matches ports with no cable."""
        wanted = self.variables.get("NCCL_IB_HCA", "")
        return port.kind == "interface" or (not wanted.startswith("^") and port.device in nccl_names(wanted))

    def direct_ports(self, backend: str) -> tuple[Port, ...]:
        """Those of `chosen` that carry this library's data: none, where it uses TCP."""
        return tuple(port for port in self.chosen if backend != "gloo" and not turns_off(self.variables, port.kind))

    def nearness(self, gpu: Path) -> dict[str, Proximity]:
        tree = PciTree(self.variables)
        return {port.name: tree.nearness(gpu, Path(port.pci_path)) for port in self.chosen if port.pci_path}

    def for_record(self, backend: str, interface_variable: str) -> tuple[Nic, ...]:
        """The host's NICs as a run stores them. Those that carry the data are `chosen`, if that is known."""
        rdma_nics = [
            Nic(name=port.name, rate_Gbps=port.rate_Gbps, kind="infiniband")
            for port in self.present
            if port.kind != "interface"
        ]
        nics = [*rdma_nics, *interfaces()]
        chosen = {port.name for port in self.direct_ports(backend)}
        wanted = self.variables.get(interface_variable, "")
        over_tcp = [nic for nic in nics if nic.kind == "ethernet" and nccl_allows(nic.name, wanted)]
        # gloo takes one interface, so only their rates need agree. Other libraries may take several.
        is_rate_known = len({nic.rate_Gbps for nic in over_tcp}) == 1 if backend == "gloo" else len(over_tcp) == 1
        may_take_rdma_interface = bool(self.present) and not wanted
        if not chosen and is_rate_known and not may_take_rdma_interface:
            chosen = {over_tcp[0].name}
        return tuple(replace(nic, chosen=nic.name in chosen) for nic in nics)


def _one_for_each_cable(ports: Sequence[Port]) -> tuple[Port, ...]:
    """The physical port itself, or else the first of its virtual functions that is up."""
    best: dict[str, Port] = {}
    for port in sorted(ports, key=lambda port: (port.name != port.physical, not port.rate_Gbps)):
        best.setdefault(port.physical, port)
    return tuple(port for port in ports if best[port.physical] is port)


def _compute_ports(ports: Sequence[Port]) -> list[Port]:
    """The compute ports: the model with the most bandwidth, and any port that is as fast on the same kind of link.

    The rest are for storage and management. NCCL cannot mix InfiniBand and Ethernet, so a tie goes to InfiniBand.
    """
    kinds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for port in ports:
        kinds[port.model, port.link_layer].append(port.rate_Gbps or 0)
    if not kinds:
        return []
    model, layer = max(kinds, key=lambda kind: (sum(kinds[kind]), kind[1] == "InfiniBand"))
    rate_Gbps = max(kinds[model, layer])
    return [p for p in ports if p.link_layer == layer and (p.model == model or (p.rate_Gbps or 0) >= rate_Gbps)]


def _nearest(ports: Sequence[Port], nearness: Sequence[Mapping[Port, Proximity]]) -> tuple[Port, ...]:
    """Each GPU's nearest compute ports. If those are down, also the nearest that are up, which NCCL takes instead.

    `nearness` has an entry for each GPU. A port is *beside* a GPU if the two share a PCIe switch.
    """
    compute_ports, chosen = _compute_ports(ports), set[Port]()
    without_own = [of_gpu for of_gpu in nearness if not any(of_gpu[port].shared_bridges for port in compute_ports)]
    most_have_own = 2 * len(without_own) < len(nearness)
    for of_gpu in nearness:
        candidates = compute_ports
        # If most GPUs have a compute port beside them, the port beside this GPU is its own too, even if it is slower
        # or of another model. It must stay in the list, or that fault would go unseen.
        if most_have_own and of_gpu in without_own:
            candidates = [port for port in ports if of_gpu[port].shared_bridges] or compute_ports
        up = [port for port in candidates if port.rate_Gbps] or [port for port in compute_ports if port.rate_Gbps]
        for among in (candidates, up):
            best = max((of_gpu[port] for port in among), default=None)
            chosen.update(port for port in among if of_gpu[port] == best)
    return tuple(port for port in ports if port in chosen)
