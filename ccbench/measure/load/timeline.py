"""The load and the bandwidth over time, from a run's rows. Memory does not grow with the length of a soak."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from ccbench.core.errors import Failure, Finding, Topic
from ccbench.core.text import figure, joined
from ccbench.job.stage import Controller
from ccbench.results.records import Record, TimedRow

MOST_LINES = 8  # in a summary


@dataclass
class Interval:
    rows: int = 0
    tflops_sum: float = 0.0
    slowest: tuple[float, int] = (math.inf, 0)  # the lowest TFLOP/s of any device, and its rank
    most_W: float = 0.0
    most_C: float = 0.0
    throttles: set[str] = field(default_factory=set)
    GBps_sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by what was measured
    GBps_counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, row: TimedRow) -> "Interval":
        slowest = row.load_min_tflops or 0.0, row.load_min_rank or 0
        own = cls(1, row.load_tflops or 0.0, slowest, row.load_power_W or 0.0, row.load_temperature_C or 0.0)
        own.throttles.update(filter(None, row.load_throttle.split("+")))
        if bandwidth := row.bandwidth:
            own.GBps_sums[bandwidth.of], own.GBps_counts[bandwidth.of] = bandwidth.GBps, 1
        return own

    def add(self, other: "Interval") -> None:
        self.rows += other.rows
        self.tflops_sum += other.tflops_sum
        self.slowest = min(self.slowest, other.slowest)
        self.most_W, self.most_C = max(self.most_W, other.most_W), max(self.most_C, other.most_C)
        self.throttles |= other.throttles
        self.GBps_counts.update(other.GBps_counts)
        for name, total in other.GBps_sums.items():
            self.GBps_sums[name] += total

    @property
    def tflops(self) -> float:
        return self.tflops_sum / self.rows

    def GBps(self, name: str) -> float | None:
        return self.GBps_sums[name] / self.GBps_counts[name] if self.GBps_counts[name] else None


class Timeline:
    """Intervals of equal length. When the run outgrows them, each two become one."""

    def __init__(self, most_intervals: int) -> None:
        self.interval_s = 1
        self.elapsed_s = 0.0
        self._most = most_intervals
        self._intervals: dict[int, Interval] = defaultdict(Interval)

    def add(self, row: TimedRow) -> None:
        if row.load_elapsed_s is None or row.sums_up_samples:
            return
        self.elapsed_s = max(self.elapsed_s, row.load_elapsed_s)
        while self.elapsed_s >= self._most * self.interval_s:
            shorter, self._intervals = self._intervals, defaultdict(Interval)
            self.interval_s *= 2
            for place, interval in shorter.items():
                self._intervals[place // 2].add(interval)
        self._intervals[int(row.load_elapsed_s // self.interval_s)].add(Interval.of(row))

    @property
    def intervals(self) -> list[tuple[int, Interval]]:
        """Those in which a row ended, each with the second at which it begins."""
        return [(place * self.interval_s, self._intervals[place]) for place in sorted(self._intervals)]

    @property
    def fastest(self) -> str:
        """The measurement with the highest bandwidth, which is the one to follow."""
        whole = Interval()
        for interval in self._intervals.values():
            whole.add(interval)
        return max(whole.GBps_counts, key=lambda name: whole.GBps(name) or 0, default="")


class LoadSummary(Controller):
    """A line for each interval, for the terminal and the JSONL."""

    def __init__(self) -> None:
        self._timeline = Timeline(MOST_LINES)
        self._gemms = 0

    def see(self, record: Record) -> Iterable[Finding]:
        if isinstance(record, TimedRow):
            self._timeline.add(record)
            self._gemms = max(self._gemms, record.load_gemms or 0)
        return ()

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        timeline, followed = self._timeline, self._timeline.fastest
        if timeline.intervals:
            checked = f"load: {self._gemms:,} GEMMs checked in {timeline.elapsed_s:.0f} s"
            yield Finding(topic=Topic.LOAD, text=joined(checked, followed, by="; the bandwidth below is that of "))
        for began_s, own in timeline.intervals:
            (least, rank), GBps = own.slowest, own.GBps(followed)
            text = joined(
                f"{figure(own.tflops)} TFLOP/s a device, the lowest {figure(least)} on rank {rank}",
                f"{figure(GBps)} GB/s" if GBps else "",
                f"up to {own.most_W:.0f} W and {own.most_C:.0f} C" if own.most_W else "",
                f"throttled by {joined(*sorted(own.throttles))}" if own.throttles else "",
                by="; ",
            )
            yield Finding(topic=Topic.LOAD, text=f"load from {timedelta(seconds=began_s)}: {text}")
