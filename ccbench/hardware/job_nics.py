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
            return cls(variables, present, allowed, tuple(_like_the_usual(allowed)))
        tree = PciTree(variables)
        nearness = [{port: tree.nearness(gpu, Path(port.pci_path)) for port in allowed} for gpu in gpus]
        chosen = _nearest(allowed, nearness)
        # A pod's GPUs are those beside its ports; sysfs shows the others too.
        served = sum(any(of_gpu[port].shared_bridges for port in chosen) for of_gpu in nearness) or len(gpus)
        return cls(variables, present, allowed, chosen, max(1, sum(bool(port.rate_Gbps) for port in chosen) // served))

    def is_asked_for(self, port: Port) -> bool:
        """By its whole name. A prefix such as mlx5 only allows ports, whether or not they are cabled."""
        wanted = self.variables.get("NCCL_IB_HCA", "")
        return port.kind == "interface" or (not wanted.startswith("^") and port.device in nccl_names(wanted))

    def direct_ports(self, backend: str) -> tuple[Port, ...]:
        """Those of `chosen` that carry this library's data: none, where it uses TCP."""
        return tuple(port for port in self.chosen if backend != "gloo" and not turns_off(self.variables, port.kind))

    def nearness(self, gpu: Path) -> dict[str, Proximity]:
        tree = PciTree(self.variables)
        return {port.name: tree.nearness(gpu, Path(port.pci_path)) for port in self.chosen if port.pci_path}

    def cards(self, backend: str, interface_variable: str) -> tuple[Nic, ...]:
        """For a run's record. Where it is not known which would carry the data, none is `chosen`."""
        direct = {port.name for port in self.direct_ports(backend)}
        ports = (port for port in self.present if port.kind != "interface")
        cards = [*(Nic(name=port.name, rate_Gbps=port.rate_Gbps, kind="infiniband") for port in ports), *interfaces()]
        wanted = self.variables.get(interface_variable, "")
        over_tcp = [nic for nic in cards if nic.kind == "ethernet" and nccl_allows(nic.name, wanted)]
        # gloo takes one interface, and the others may take several. Unless told, each may take an RDMA port's too.
        is_known = len({nic.rate_Gbps for nic in over_tcp} if backend == "gloo" else over_tcp) == 1
        if not direct and is_known and (wanted or not self.present):
            direct = {over_tcp[0].name}
        return tuple(replace(nic, chosen=nic.name in direct) for nic in cards)


def _one_for_each_cable(ports: Sequence[Port]) -> tuple[Port, ...]:
    """The physical port itself, or else the first of its virtual functions that is up."""
    best: dict[str, Port] = {}
    for port in sorted(ports, key=lambda port: (port.name != port.physical, not port.rate_Gbps)):
        best.setdefault(port.physical, port)
    return tuple(port for port in ports if best[port.physical] is port)


def _like_the_usual(ports: Sequence[Port]) -> list[Port]:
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
    """For each GPU its nearest compute ports, and the nearest that are up, which NCCL takes in their place."""
    usual, chosen = _like_the_usual(ports), set[Port]()
    without_own = [of_gpu for of_gpu in nearness if not any(of_gpu[port].shared_bridges for port in usual)]
    for of_gpu in nearness:
        # Where most GPUs have a compute port beside them, the port beside this one is its own, whatever it is like.
        is_odd = 2 * len(without_own) < len(nearness) and of_gpu in without_own
        own = [port for port in ports if is_odd and of_gpu[port].shared_bridges] or usual
        for among in (own, [port for port in own if port.rate_Gbps] or [port for port in usual if port.rate_Gbps]):
            best = max((of_gpu[port] for port in among), default=None)
            chosen.update(port for port in among if of_gpu[port] == best)
    return tuple(port for port in ports if port in chosen)
