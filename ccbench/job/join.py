"""A rank that has joined its job: the device, the backend, the store and the inventory, and no communicator yet."""

from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from ccbench.backends.device import Device
from ccbench.backends.interface import Backend
from ccbench.config.job import JobSettings
from ccbench.job import inventory
from ccbench.job.control import Control
from ccbench.job.progress import LEAVING, Progress
from ccbench.job.roster import Roster, take_roster
from ccbench.job.topology import Topology
from ccbench.results.records import HostInfo, NetworkCard, RankInfo


@dataclass(frozen=True)
class Job:
    settings: JobSettings
    device: Device
    backend: Backend
    control: Control
    progress: Progress
    topology: Topology
    me: RankInfo
    roster: Roster | None  # on rank 0 alone

    @property
    def rank(self) -> int:
        return self.control.rank

    @property
    def size(self) -> int:
        return self.control.size

    @property
    def local_size(self) -> int:
        return self.topology.hosts.count(self.me.host)

    @property
    def shares_device(self) -> bool:
        return self.settings.share_device and not self.device.is_cpu

    def leave_together(self) -> None:
        """Before a communicator is closed: a rank that left early would break its peers' last operation."""
        self.progress.mark(LEAVING, "")
        self.control.barrier()


def join(
    settings: JobSettings,
    device: Device,
    backend: Backend,
    control: Control,
    progress: Progress,
    me: RankInfo,
    tuning: dict[str, str],
) -> Job:
    view = HostInfo(
        name=me.host,
        devices=device.visible or None,
        cards=inventory.network_cards(),
        versions=inventory.versions(device) | backend.versions(),
        tuning=tuning,
    )
    roster, runs = None, None
    if gathered := control.gather([asdict(me), asdict(view)]):
        ranks = [RankInfo(**rank) for rank, _ in gathered]
        roster = take_roster(backend.name, ranks, [_host(host) for _, host in gathered], settings.share_device)
        runs = [(host, len(list(run))) for host, run in groupby(rank.host for rank in ranks)]
    hosts = [host for host, count in control.broadcast(runs) for _ in range(count)]
    topology = Topology.of(hosts, settings.ranks_per_node, settings.scaleup_group_size)
    return Job(settings, device, backend, control, progress, topology, me, roster)


def _host(fields: dict[str, Any]) -> HostInfo:
    cards = tuple(NetworkCard(**card) for card in fields.pop("cards"))
    return HostInfo(cards=cards, **fields)
