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
        interval = cls(1, row.load_tflops or 0.0, slowest, row.load_power_W or 0.0, row.load_temperature_C or 0.0)
        interval.throttles.update(filter(None, row.load_throttle.split("+")))
        if bandwidth := row.bandwidth:
            interval.GBps_sums[bandwidth.of], interval.GBps_counts[bandwidth.of] = bandwidth.GBps, 1
        return interval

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
    """Intervals of equal length. When the run outgrows them, neighbours are merged and the length doubles."""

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
        """The intervals in which a row ended, each with the second at which it begins."""
        return [(place * self.interval_s, self._intervals[place]) for place in sorted(self._intervals)]

    @property
    def fastest(self) -> str:
        """The name of the measurement with the highest bandwidth. The summary shows that one over time."""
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
            text = (
                f"load: {self._gemms:,} GEMMs checked in {timeline.elapsed_s:.0f} s; the TFLOP/s below are per device"
            )
            yield Finding(topic=Topic.LOAD, text=joined(text, followed, by=", and the GB/s are those of "))
        for began_s, interval in timeline.intervals:
            yield Finding(topic=Topic.LOAD, text=f"load {timedelta(seconds=began_s)}: {_figures(interval, followed)}")


def _figures(interval: Interval, followed: str) -> str:
    """Such as `450.0 TFLOP/s (lowest 300.0, rank 1), 300.0 GB/s, 695 W, 88 C; throttled by hw_thermal`."""
    lowest_tflops, slowest_rank = interval.slowest
    text = f"{figure(interval.tflops)} TFLOP/s (lowest {figure(lowest_tflops)}, rank {slowest_rank})"
    if GBps := interval.GBps(followed):
        text += f", {figure(GBps)} GB/s"
    if interval.most_W:
        text += f", {interval.most_W:.0f} W, {interval.most_C:.0f} C"
    if interval.throttles:
        text += f"; throttled by {joined(*sorted(interval.throttles))}"
    return text
