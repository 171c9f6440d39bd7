"""Reads the counters between rows: each rank its device's, and the first rank of a host those of the host.

The reading after one row is the reading before the next, so no rise falls between two. A rank sends only what rose.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.hardware import counters
from ccbench.hardware.counter_column import FEWEST_LOST, IDLE, SENT, Rises, format_rises
from ccbench.hardware.counters import BYTES_SENT, GPU, PACKETS_SENT, RDMA, Key, Meter, Reader, Severity, meaning_of
from ccbench.job.stage import Job
from ccbench.measure.observers import Observer
from ccbench.results.records import Metric

READING_SHARE = 0.01  # of the time, where rows are too short to read after each
_BUSY_BYTES = 2**27
_IDLE_SHARE = 0.01  # of what the busiest port sent


class CounterObserver(Observer):
    def __init__(self, job: Job, every_row: bool) -> None:
        """Without `every_row`, short rows skip the reading, so a rise may be stored a few rows late."""
        self._job, self._every_row = job, every_row
        self._hosts = job.topology.hosts
        self._reads_host = self._hosts.index(job.me.host) == job.rank
        self._meter: Meter | None = None
        self._due_s = 0.0
        self._lost: Counter[str] = Counter()  # by host, on rank 0

    def _readers(self) -> list[Reader]:
        job, device = self._job, self._job.device
        readers: list[Reader] = [counters.OwnSockets()]
        readers += counters.host_readers(job.nics.chosen) if self._reads_host else []
        # Of ranks that share a device, only the first reads it.
        if not device.is_cpu and (not job.shares_device or job.me.local_rank == device.index):
            from ccbench.hardware.device_counters import device_reader

            readers += [device_reader(device.accelerator.vendor, device.uuid, device.pci)]
            readers += [counters.pcie_reader(device.pci)]
        return readers

    def before(self) -> None:
        if not self._meter:
            readers = self._readers()
            began_s = time.monotonic()
            self._meter = Meter(readers)
            self._pause_after(began_s)

    def after(self) -> list[Metric]:
        if not self._meter or (began_s := time.monotonic()) < self._due_s:
            return []
        rises = self._meter.rises(totals=False)
        self._pause_after(began_s)
        return _metrics(rises)

    def _pause_after(self, began_s: float) -> None:
        """Sets when the next reading is due. One that took 3 ms allows the next after 300 ms.

        A NIC's firmware or a GPU's driver takes milliseconds to answer, which is longer than many rows take.
        """
        if not self._every_row:
            self._due_s = began_s + (time.monotonic() - began_s) / READING_SHARE

    def at_end(self) -> list[Metric]:
        """What is left, and the totals of the run."""
        rises = self._meter.rises(totals=True) if self._meter else {}
        return _metrics(rises | dict.fromkeys(self._idle_ports(rises), 1))

    def _idle_ports(self, rises: dict[Key, float]) -> Iterator[Key]:
        """The ports that sent next to nothing, though they are of the busiest port's model and rate.

        They count only if the host had more ranks than busy ports. With fewer ranks, some ports are idle by design.
        """
        sent = {key.device: value for key, value in rises.items() if key.source == RDMA and key.name in BYTES_SENT}
        if not self._meter or max(sent.values(), default=0) < _BUSY_BYTES:
            return
        kinds = {port.name: (port.model, port.rate_Gbps) for port in self._job.nics.chosen}
        busiest = max(sent, key=sent.__getitem__)
        counted = {key.device for key in self._meter.known if key.source == RDMA and key.name in BYTES_SENT}
        alike = sorted(name for name in counted if kinds.get(name) == kinds.get(busiest))
        idle = [name for name in alike if sent.get(name, 0) < _IDLE_SHARE * sent[busiest]]
        if len(alike) - len(idle) < self._job.local_size:
            yield from (Key(RDMA, name, IDLE) for name in idle)

    def worth_storing(self, metrics: list[Metric]) -> list[Metric]:
        for metric in metrics:
            if (meaning := meaning_of(_key(metric))) and meaning.severity is Severity.LOSS:
                self._lost[metric.host] += round(metric.value)
        return [replace(m, rank=None) if m.source in counters.MEANINGS and m.source != GPU else m for m in metrics]

    def cells(self, metrics: Sequence[Metric], groups: Sequence[Sequence[int]]) -> list[str]:
        """The column `counters` for each group of ranks. Each rise is stored once, with a group on its host.

        A group whose first rank is on that host is preferred, since in a link scan that is the pair in which it sends.
        """
        if not groups:
            return []
        places = {self._hosts[rank]: place for place, ranks in enumerate(groups) for rank in ranks} if metrics else {}
        places |= {self._hosts[ranks[0]]: place for place, ranks in enumerate(groups)}
        has_losses = max(self._lost.values(), default=0) >= FEWEST_LOST
        cells: list[Rises] = [defaultdict(float) for _ in groups]
        for metric in metrics:
            key = _key(metric)
            if key.name in PACKETS_SENT and has_losses:
                key = Key(key.source, "", SENT)
            elif key.name != IDLE and (not meaning_of(key) or counters.is_total(key)):
                continue
            cells[places.get(metric.host, 0)][metric.host, key] += metric.value
        return [format_rises(cell) for cell in cells]


def _key(metric: Metric) -> Key:
    return Key(metric.source, metric.device, metric.name)


def _metrics(rises: dict[Key, float]) -> list[Metric]:
    units = {key: meaning.unit for key in rises if (meaning := meaning_of(key))}
    return [
        Metric(source=key.source, device=key.device, name=key.name, value=round(value), unit=units.get(key, ""))
        for key, value in rises.items()
        if round(value)
    ]
