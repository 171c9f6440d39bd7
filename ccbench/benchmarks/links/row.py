"""A scan's records: each measurement of a pair as it is taken, and then one row for each ordered pair."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import ClassVar

from ccbench.benchmarks.links import histogram
from ccbench.benchmarks.links.histogram import Counted
from ccbench.core.text import joined
from ccbench.core.units import format_size
from ccbench.hardware.counter_column import added
from ccbench.results.compute_column import all_faults
from ccbench.results.records import ADDED, ADDED_LAST, Bandwidth, Measurement, TimedRow
from ccbench.verdict.assessment import GRAVITY

SCAN = "scan"  # the pair's first measurement
AGAIN = "again"  # in the same round once more
ALONE = "alone"  # with no other pair running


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
    timed_s: float = 0.0
    cpu_wait_s: float = 0.0  # of the end that waited longer for a CPU

    @property
    def bandwidth(self) -> Bandwidth | None:
        return Bandwidth("the mean pair", self.bw_GBps) if self.bw_GBps else None


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkRow(Measurement):
    KIND: ClassVar[str] = "link"
    POINT: ClassVar[str] = "to rank {}"
    SAMPLE: ClassVar[type[TimedRow]] = LinkSample
    REMAKES_FINDINGS: ClassVar[bool] = True
    POOLED_AS: ClassVar[str] = "every link"
    figure_unit, higher_is_better = "GB/s", True
    src_rank: int
    dst_rank: int
    src_host: str = ""
    dst_host: str = ""
    size_bytes: int | None = None
    bw_GBps: float | None = None  # the median of its measurements in its round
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
    worst_GBps: float | None = field(default=None, metadata=ADDED)  # its slowest block
    slow_share_pct: float | None = field(default=None, metadata=ADDED)  # of the time for which it was timed
    low_GBps: float | None = field(default=None, metadata=ADDED)  # its slowest measurement
    high_GBps: float | None = field(default=None, metadata=ADDED)  # the upper quartile of those in its round
    first_GBps: float | None = field(default=None, metadata=ADDED)  # its first measurement
    times_slow: int = field(default=0, metadata=ADDED)
    times_singled_out: int | None = field(default=None, metadata=ADDED)  # only in files of 0.2.0
    times_starved: int = field(default=0, metadata=ADDED)  # slow, while an end waited for a CPU
    slow_at: str = field(default="", metadata=ADDED)  # its first four and last four slow times, in UTC
    # The ports that its sender was held to, or else the sender's nearest ports that are down; joined by +.
    src_nic: str = field(default="", metadata=ADDED)
    src_nic_down: bool = field(default=False, metadata=ADDED)  # one of them is down, so the sender used other ports
    limit_GBps: float | None = field(default=None, metadata=ADDED)  # the limit that it was held to
    tolerance_pct: float | None = field(default=None, metadata=ADDED)  # --tolerance
    elapsed_s: float | None = field(default=None, metadata=ADDED)  # for how long the scan measured
    rates_GBps: str = field(default="", metadata=ADDED)  # every measurement in its round, as a `histogram`
    latencies_us: str = field(default="", metadata=ADDED)  # every latency, as a `histogram`
    times_stalled: int = field(default=0, metadata=ADDED)  # measurements in which a block took twice the usual time
    times_contended: int = field(default=0, metadata=ADDED)  # measurements in which an end waited for a CPU at all
    # The ranks sleep while they wait, as gloo's do, so the latency includes their waking up.
    ends_sleep: bool = field(default=False, metadata=ADDED)
    times_wrong: int = field(default=0, metadata=ADDED)
    nominal_of: str = field(default="", metadata=ADDED)  # rdma or nvlink, where the nominal rate is of such a path
    fell_back: str = field(default="", metadata=ADDED)  # the hosts on which NCCL used TCP unasked
    duration_s: float | None = field(default=None, metadata=ADDED)  # --duration
    rounds: int | None = field(default=None, metadata=ADDED)  # --rounds
    cut_short: bool = field(default=False, metadata=ADDED_LAST)  # a quick scan's time ran out before its retests did
    switches: int | None = field(default=None, metadata=ADDED)  # how many it crosses, where the topology is known

    @property
    def ends(self) -> tuple[int, int]:
        return self.src_rank, self.dst_rank

    @property
    def is_within_host(self) -> bool:
        """--ranks-per-node can make a node of several hosts."""
        return self.src_node == self.dst_node and self.src_host == self.dst_host

    @property
    def may_be_over_tcp(self) -> bool:
        return self.src_node != self.dst_node and (not self.nominal_of or bool(self.fell_back))

    @property
    def numbered_hosts(self) -> tuple[tuple[int, str], ...]:
        return (self.src_rank, self.src_host), (self.dst_rank, self.dst_host)

    def renumbered(self, numbers: Mapping[int, int]) -> "LinkRow":
        return replace(self, src_rank=numbers[self.src_rank], dst_rank=numbers[self.dst_rank])

    @property
    def has_speed(self) -> bool:
        return bool(self.bw_GBps) and self.status != "failed"

    @property
    def rates(self) -> Counted:
        """Each rate, and how often it was measured. A row of version 0.2.0 has only the median and the lowest."""
        if self.rates_GBps or not self.bw_GBps:
            return histogram.parse(self.rates_GBps) or [(self.bw_GBps or 0.0, 1)]
        if self.times_loaded < 2 or not self.low_GBps:
            return [(self.bw_GBps, max(1, self.times_loaded))]
        low = min(max(1, self.times_slow), self.times_loaded - 1)
        return [(self.bw_GBps, self.times_loaded - low), (self.low_GBps, low)]

    @property
    def latencies(self) -> Counted:
        return histogram.parse(self.latencies_us) or ([(self.latency_us, 1)] if self.latency_us else [])

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.src_rank, self.size_bytes

    @property
    def subject(self) -> tuple[Hashable, ...]:
        return self.KIND, self.path, self.size_bytes, self.load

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

    @property
    def monitored_as(self) -> tuple[str, str, str]:
        """By the sending host, since the pairs grow with the square of the cluster."""
        return joined(self.path, "links", by=" "), format_size(self.size_bytes or 0), self.src_host

    def cells(self) -> dict[str, object]:
        ends = {"from": f"{self.src_rank} {self.src_host}", "to": f"{self.dst_rank} {self.dst_host}"}
        size = format_size(self.size_bytes) if self.size_bytes else None
        times = {"slow (%)": self.slow_share_pct or None, "latency (us)": self.latency_us}
        return {**ends, "size": size, "GB/s": self.bw_GBps, "worst": self.worst_GBps, **times}


def pooled(rows: Sequence[LinkRow]) -> LinkRow:
    """One row from the rows of one pair in several runs that all count."""
    if len(rows) == 1:
        return rows[0]
    rates = [rate for row in rows if row.bw_GBps for rate, count in row.rates for _ in range(count)]
    latencies = [us for row in rows for us, count in row.latencies for _ in range(count)]
    measured = [row for row in rows if row.bw_GBps or row.status != "inconclusive"]
    gravest = min(measured or rows, key=lambda row: GRAVITY.index(row.status))
    return replace(
        gravest,
        bw_GBps=median(rates) if rates else None,
        worst_GBps=min((row.worst_GBps for row in rows if row.worst_GBps), default=None),
        low_GBps=min(rates, default=None),
        rates_GBps=histogram.cell(rates),
        latency_us=median(latencies) if latencies else None,
        latencies_us=histogram.cell(latencies),
        times_loaded=len(rates) or 1,
        times_stalled=sum(row.times_stalled for row in rows),
        times_wrong=sum(row.times_wrong for row in rows),
        counters=added(*(row.counters for row in rows)),
        wrong_compute=all_faults(*(row.wrong_compute for row in rows)),
        fell_back=",".join(filter(None, (row.fell_back for row in rows))),
    )
