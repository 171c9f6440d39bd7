"""Observers read before and after a row, never inside its timed region, and give metrics."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import median_low

from ccbench.core.errors import Failure, Finding, Topic
from ccbench.core.text import ranks_named, some
from ccbench.hardware.host import run_queue_delays_s
from ccbench.job.stage import Controller
from ccbench.results.records import Metric, Record, TimedRow

CONTENDED_PCT = 5.0  # a wait for a CPU is stored if it took this share of a row's time
STARVED_PCT = 25.0  # and it counts towards a finding from this share
SLOWED = 1.35  # times the usual time: more than losing the clock's boost costs, less than a busy sibling thread does
RUN_QUEUE_DELAY, SLOWDOWN = "run_queue_delay", "slowdown"


class Observer:
    def before(self) -> None: ...

    def after(self) -> Iterable[Metric]:
        """What changed since `before`. The engine adds the row, the host and the rank."""
        return ()

    def worth_storing(self, metrics: list[Metric]) -> list[Metric]:
        """Rank 0 passes the metrics of all ranks and observers through this, and stores what it returns."""
        return metrics


class RunQueueDelay(Observer):
    """The share of a row's time for which a thread of the rank was ready to run, and others had the CPUs."""

    def before(self) -> None:
        self._began_s, self._delays_s = time.monotonic(), run_queue_delays_s()

    def after(self) -> Iterator[Metric]:
        waits_s = (delay_s - self._delays_s.get(thread, 0.0) for thread, delay_s in run_queue_delays_s().items())
        if (share_pct := 100 * max(waits_s, default=0.0) / (time.monotonic() - self._began_s)) >= CONTENDED_PCT:
            yield Metric(source="cpu", name=RUN_QUEUE_DELAY, value=round(min(share_pct, 100), 1), unit="%")


class CpuSpeed(Observer):
    """How much longer a fixed loop takes on this rank than usual. Short operations slow down by as much.

    The usual time is the ranks' median, in the row where that was lowest. So it also shows when all slow down together.
    """

    _usual_s = math.inf

    def after(self) -> Iterator[Metric]:
        readings_s = []
        for _ in range(5):  # the first ones find the caches cold
            start_s = time.perf_counter()
            sum(range(2000))
            readings_s.append(time.perf_counter() - start_s)
        yield Metric(source="cpu", name=SLOWDOWN, value=min(readings_s), unit="x")

    def worth_storing(self, metrics: list[Metric]) -> list[Metric]:
        """Turns the loops' seconds into factors, and keeps only those of slow ranks."""
        loops = [metric for metric in metrics if metric.name == SLOWDOWN]
        kept = [metric for metric in metrics if metric.name != SLOWDOWN]
        if loops:
            self._usual_s = min(self._usual_s, median_low(loop.value for loop in loops))
        for loop in loops:
            if loop.value >= SLOWED * self._usual_s:
                kept.append(replace(loop, value=round(loop.value / self._usual_s, 2)))
        return kept


class CpuFindings(Controller):
    """Names the ranks whose CPU was contended or slow in most of the measurements: one finding for each cause."""

    def __init__(self) -> None:
        self._measurements = 0
        self._seen: dict[tuple[str, str, int], tuple[int, float]] = {}  # by metric, host and rank: how often, how much

    def see(self, record: Record) -> Iterable[Finding]:
        if isinstance(record, TimedRow):
            self._measurements = max(self._measurements, record.row or 0)
        elif isinstance(record, Metric) and record.source == "cpu" and record.rank is not None:
            count, most = self._seen.get(key := (record.name, record.host, record.rank), (0, 0.0))
            if record.name == SLOWDOWN or record.value >= STARVED_PCT:
                self._seen[key] = count + 1, max(most, record.value)
        return ()

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        for metric in (RUN_QUEUE_DELAY, SLOWDOWN):
            affected = {
                (rank, host): most
                for (name, host, rank), (count, most) in sorted(self._seen.items())
                if name == metric and 2 * count > self._measurements
            }
            if not affected:
                continue
            ranks, worst = tuple(sorted(rank for rank, _ in affected)), max(affected.values())
            who = f"{ranks_named(ranks)} on {some((host for _, host in affected), 3)}"
            if metric == RUN_QUEUE_DELAY:
                topic, seen = Topic.CONTENDED_CPU, f"{who} waited for a CPU, up to {worst:.0f}% of the time"
            else:
                topic, seen = Topic.SLOW_CPU, f"the CPUs of {who} ran up to {worst:.1f} times slower than usual"
            yield Finding(topic=topic, text=f"{seen}; the times include that", ranks=ranks)
