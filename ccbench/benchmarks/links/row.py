"""A scan's records: each measurement of a pair as it is taken, and then one row for each ordered pair."""

from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

from ccbench.benchmarks.links.schedule import path_of
from ccbench.core.text import joined
from ccbench.core.topology import Pair, Topology
from ccbench.core.units import format_size
from ccbench.results.records import Measurement, TimedRow

SCAN = "scan"  # the pair's first measurement
AGAIN = "again"  # in the same round once more
ALONE = "alone"  # with no other pair running
COMPANY = "company"  # it ran only to make the load, or to show that a healthy pair still is
_GRAVITY = {"failed": 1, "wrong": 2}


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkSample(TimedRow):
    """A pair's row is known only once all of these are in.

    Its status says whether the data arrived and was right. Speed is judged in the `LinkRow`.
    """

    KIND: ClassVar[str] = "link_sample"
    src_rank: int
    dst_rank: int
    phase: str = SCAN
    concurrent: int = 1
    size_bytes: int | None = None
    bw_GBps: float | None = None
    latency_us: float | None = None
    spread_pct: float | None = None
    wrong: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkRow(Measurement):
    KIND: ClassVar[str] = "link"
    POINT: ClassVar[str] = "to rank {}"
    figure_unit, higher_is_better = "GB/s", True
    src_rank: int
    dst_rank: int
    src_host: str = ""
    dst_host: str = ""
    size_bytes: int | None = None
    bw_GBps: float | None = None  # the best of the times that it was measured in its round
    latency_us: float | None = None  # half a round trip
    path: str = ""  # scaleup, rail or cross
    src_node: int | None = None
    dst_node: int | None = None
    nominal_GBps: float | None = None
    spread_pct: float | None = None
    wrong: int | None = None
    concurrent: int = 1  # the pairs in its round
    times_loaded: int = 1  # how often it was measured in that round
    times_alone: int = 0  # and with no other pair running
    alone_GBps: float | None = None  # the best of those
    shared_device: bool = False

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.src_rank, self.size_bytes

    @property
    def point(self) -> int:
        return self.dst_rank

    @property
    def title(self) -> str:
        return joined(f"link from rank {self.src_rank}", self.src_host, by=" on ")

    @property
    def description(self) -> str:
        return joined(f"{self.title}, to rank {self.dst_rank}", self.dst_host, by=" on ")

    @property
    def raw_figure(self) -> float | None:
        return self.bw_GBps

    @property
    def host_names(self) -> list[str]:
        return [host for host in dict.fromkeys((self.src_host, self.dst_host)) if host]

    def cells(self) -> dict[str, object]:
        ends = {"from": f"{self.src_rank} {self.src_host}", "to": f"{self.dst_rank} {self.dst_host}"}
        size = format_size(self.size_bytes) if self.size_bytes else None
        return {**ends, "size": size, "GB/s": self.bw_GBps, "latency (us)": self.latency_us}


class Ledger:
    """Folds the samples of a scan into its rows.

    A disturbance only ever slows a pair, so its best figure stands. Wrong data and failures are never forgotten.
    """

    def __init__(self, topology: Topology, shared_device: bool = False) -> None:
        self._topology, self._shared_device = topology, shared_device
        self._rows: dict[Pair, LinkRow] = {}

    @property
    def rows(self) -> list[LinkRow]:
        return [self._rows[pair] for pair in sorted(self._rows)]

    def add(self, sample: LinkSample) -> None:
        pair = sample.src_rank, sample.dst_rank
        self._rows[pair] = _with(self._rows[pair], sample) if pair in self._rows else self._first(sample)

    def count_alone(self, pairs: Iterable[Pair]) -> None:
        """Apart from `add`, since a measurement counts only if a healthy pair was still healthy after it."""
        for pair in pairs:
            self._rows[pair] = replace(self._rows[pair], times_alone=self._rows[pair].times_alone + 1)

    def _first(self, sample: LinkSample) -> LinkRow:
        topology, src, dst = self._topology, sample.src_rank, sample.dst_rank
        return LinkRow(
            src_host=topology.hosts[src],
            dst_host=topology.hosts[dst],
            src_node=topology.nodes[src],
            dst_node=topology.nodes[dst],
            path=path_of(topology, src, dst),
            shared_device=self._shared_device,
            **{key: value for key, value in asdict(sample).items() if key != "phase"},
        )


def _with(row: LinkRow, sample: LinkSample) -> LinkRow:
    if _GRAVITY.get(sample.status, 0) > _GRAVITY.get(row.status, 0):
        row = replace(row, status=sample.status, reason=sample.reason, wrong=sample.wrong)
    rate = sample.bw_GBps
    if rate is None or sample.phase not in (AGAIN, ALONE):
        return row
    if sample.phase == AGAIN:
        row = replace(row, times_loaded=row.times_loaded + 1)
    else:
        row = replace(row, alone_GBps=max(rate, row.alone_GBps or 0))
    same_load = sample.phase == AGAIN or row.concurrent == 1
    if same_load and row.bw_GBps is not None and rate > row.bw_GBps:
        row = replace(row, bw_GBps=rate, latency_us=sample.latency_us, spread_pct=sample.spread_pct)
        row = replace(row, started_at=sample.started_at, row=sample.row, samples_us=sample.samples_us)
    return row
