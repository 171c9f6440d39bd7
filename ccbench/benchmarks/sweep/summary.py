"""Each row of a sweep through all passes of a soak, and the dips among them. Memory does not grow with the passes."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core.errors import Failure, Finding, Topic
from ccbench.core.text import clock_time, counted
from ccbench.core.units import format_size
from ccbench.job.stage import Controller
from ccbench.results.records import Record, Run

SOAK_DIP = 1.25  # a pass that takes more than this times the row's median is a dip
MOST_DIPS = 10
_BIN = math.log(1.002)


@dataclass
class History:
    """One row of the plan through all passes of a soak.

    The times are counted in a histogram whose bins are 0.2% wide, so that a soak of days needs no more memory than a
    short one. Only the slowest few passes are kept whole.
    """

    first: SweepRow
    bins: Counter[int] = field(default_factory=Counter)
    best_us: float = math.inf
    worst: list[tuple[float, int, SweepRow]] = field(default_factory=list)  # time_us, pass and row; slowest first

    def add(self, row: SweepRow, time_us: float) -> None:
        self.bins[round(math.log(time_us) / _BIN)] += 1
        self.best_us = min(self.best_us, time_us)
        if len(self.worst) < MOST_DIPS or time_us >= self.worst[-1][0]:
            self.worst = heapq.nlargest(MOST_DIPS, [*self.worst, (time_us, row.cycle, row)], key=lambda dip: dip[:2])

    @property
    def passes(self) -> int:
        return self.bins.total()

    @property
    def worst_us(self) -> float:
        return self.worst[0][0]

    @property
    def median_us(self) -> float:
        """Read from the histogram, and so exact to 0.1%."""
        below = 0
        for index in sorted(self.bins):
            below += self.bins[index]
            if 2 * below >= self.passes:
                break
        return min(max(math.exp(index * _BIN), self.best_us), self.worst_us)

    @property
    def dips(self) -> int:
        limit = math.log(SOAK_DIP * self.median_us) / _BIN
        return sum(count for index, count in self.bins.items() if index > limit)


class SweepSummary(Controller):
    def __init__(self) -> None:
        self.histories: dict[tuple[str, int | None], History] = {}
        self._explains = False

    def see(self, record: Record) -> list[Finding]:
        if isinstance(record, Run):
            self._explains = bool(record.settings.get("explain"))
        elif isinstance(record, SweepRow) and record.time_us:
            if (key := (record.series_name, record.size_bytes)) not in self.histories:
                self.histories[key] = History(record)
            self.histories[key].add(record, record.time_us)
        return []

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        yield from self._soak_dips()
        unexplained = sum(not history.first.algorithm for history in self.histories.values())
        if self._explains and unexplained:
            text = (
                f"{unexplained} of {len(self.histories)} rows are not explained: only NCCL and RCCL, from 2.20, log "
                "their choice, and not for one rank or for what is made of sends and receives"
            )
            yield Finding(topic=Topic.NOTE, text=text)

    def _soak_dips(self) -> Iterator[Finding]:
        """The deepest few, in the order in which they happened."""
        histories = [history for history in self.histories.values() if history.passes >= 3]
        dips = []
        for history in histories:
            for time_us, _, row in history.worst:
                if (ratio := time_us / history.median_us) > SOAK_DIP:
                    dips.append((ratio, row))
        deepest = heapq.nlargest(MOST_DIPS, dips, key=lambda dip: dip[0])
        for ratio, row in sorted(deepest, key=lambda dip: dip[1].elapsed_s or 0):
            text = f"dip {when(row)}: {measurement_name(row)} took {ratio:.2f} times its median"
            if row.late_rank is None:
                yield Finding(topic="dip", text=f"{text}; no rank was late")
            else:
                late = f"rank {row.late_rank} on {row.late_host} was late"
                yield Finding(topic="dip", text=f"{text}; {late}", ranks=(row.late_rank,))
        if (more := sum(history.dips for history in histories) - len(deepest)) > 0:
            yield Finding(topic="dip", text=f"and {counted(more, 'smaller dip')}, of over {SOAK_DIP} times the median")


def measurement_name(row: SweepRow) -> str:
    """Such as `all_reduce float sum in place at 4M`, or `... at 8 B`. A barrier has no size."""
    if not row.size_bytes:
        return row.series_name
    size = format_size(row.size_bytes)
    return f"{row.series_name} at {size} B" if size.isdecimal() else f"{row.series_name} at {size}"


def when(row: SweepRow) -> str:
    """The time since the soak began, and the time of day, which finds the moment in a switch's log."""
    began = row.worst_at or row.started_at
    return f"at {timedelta(seconds=round(row.elapsed_s or 0))}" + (f" ({clock_time(began)})" if began else "")
