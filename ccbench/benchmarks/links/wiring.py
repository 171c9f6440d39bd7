"""What the system says of a rank's links: their nominal rates, and whether it has a network card to itself."""

import contextlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pynvml

from ccbench.config.links import SCALEUP
from ccbench.config.tuning import nccl_allows, tuning
from ccbench.job import inventory
from ccbench.job.join import Job
from ccbench.results.records import NetworkCard

SWITCH = "switch"
_NVLINK_GBPS = {1: 20.0, 2: 25.0, 3: 25.0, 4: 25.0, 5: 25.0, 6: 25.0, 7: 50.0}  # one way, by NVML's version code
_PCIE_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}


@dataclass(frozen=True)
class Wiring:
    own_card: bool
    network_GBps: float | None = None
    pci: str = ""
    pcie_GBps: float | None = None
    nvlink_GBps: Mapping[str, float] = field(default_factory=dict)  # to a switch, or to the GPU at a PCI address

    def _towards(self, other: "Wiring", path: str) -> float | None:
        if path != SCALEUP:
            return self.network_GBps
        return self.nvlink_GBps.get(SWITCH) or self.nvlink_GBps.get(other.pci) or self.pcie_GBps

    def nominal_GBps(self, other: "Wiring", path: str) -> float | None:
        there, back = self._towards(other, path), other._towards(self, path)
        return min(there, back) if there and back else None


def wiring_of(job: Job) -> Wiring:
    if job.device.accelerator.own_ports:
        return Wiring(own_card=True)
    chosen, variable = tuning(os.environ), job.device.accelerator.interface_variable
    rdma = job.backend.name != "gloo" and chosen.get("NCCL_IB_DISABLE", "0") == "0"
    cards = cards_in_use(inventory.network_cards(), rdma, chosen.get("NCCL_IB_HCA", ""), chosen.get(variable, ""))
    # Only an accelerator's library picks the card nearest to each rank.
    own_card = not job.device.is_cpu and len(cards) >= job.local_size and cards[0].kind == "infiniband"
    network = cards[0].rate_Gbps / 8 if cards and cards[0].rate_Gbps else None
    if job.device.accelerator.vendor == "NVIDIA" and not job.settings.share_device:
        with contextlib.suppress(pynvml.NVMLError):
            handle = inventory.nvml_handle(job.device)
            return Wiring(own_card, network, job.me.pci, _pcie_GBps(handle), _nvlinks_GBps(handle))
    return Wiring(own_card, None if job.settings.share_device else network)


def cards_in_use(cards: Sequence[NetworkCard], rdma: bool, rdma_names: str, interfaces: str) -> list[NetworkCard]:
    """The fastest of those that the library may take. Slower ones are for storage and management."""
    usable = [c for c in cards if rdma and c.kind == "infiniband" and c.rate_Gbps and nccl_allows(c.name, rdma_names)]
    usable = usable or [card for card in cards if card.kind == "ethernet" and nccl_allows(card.name, interfaces)]
    fastest = max((card.rate_Gbps or 0 for card in usable), default=0)
    return [card for card in usable if (card.rate_Gbps or 0) == fastest]


def _pcie_GBps(handle: object) -> float | None:
    with contextlib.suppress(pynvml.NVMLError, KeyError):
        # An idle GPU drops to the first generation, but keeps its width.
        lane = _PCIE_LANE_GBPS[pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)]
        return lane * int(pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle))
    return None


def _nvlinks_GBps(handle: object) -> dict[str, float]:
    links: Counter[tuple[str, float]] = Counter()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with contextlib.suppress(pynvml.NVMLError, KeyError):
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                rate = _NVLINK_GBPS[pynvml.nvmlDeviceGetNvLinkVersion(handle, link)]
                if pynvml.nvmlDeviceGetNvLinkRemoteDeviceType(handle, link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                    links[SWITCH, rate] += 1
                else:
                    links[str(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link).busId).lower()[-12:], rate] += 1
    return {end: rate * count for (end, rate), count in links.items()}
