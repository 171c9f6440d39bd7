"""What a sweep's rows say together: dips, late ranks, and a soak's range. Memory does not grow with the passes."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import chain

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.scale import falls
from ccbench.core.errors import Failure, Finding, Topic
from ccbench.core.text import clock_time
from ccbench.core.units import format_size
from ccbench.job.stage import Judge
from ccbench.results.records import Record, Run

DIP_SHARE = 0.5  # of the best bus bandwidth at a smaller size
DIP_FROM_BYTES = 2**16  # below it, bandwidth only mirrors a noisy latency
SOAK_DIP = 1.25  # times the row's median time
STALL_S = 0.5
MOST_DIPS = 10
_BIN = math.log(1.002)


@dataclass
class History:
    """One row of the plan through all passes of a soak."""

    first: SweepRow
    bins: Counter[int] = field(default_factory=Counter)
    best_us: float = math.inf
    worst: list[tuple[float, int, SweepRow]] = field(default_factory=list)

    def add(self, row: SweepRow, time_us: float) -> None:
        self.bins[round(math.log(time_us) / _BIN)] += 1
        self.best_us = min(self.best_us, time_us)
        if len(self.worst) < MOST_DIPS or time_us >= self.worst[-1][0]:
            self.worst = heapq.nlargest(MOST_DIPS, [*self.worst, (time_us, row.cycle, row)], key=lambda dip: dip[:2])

    @property
    def worst_us(self) -> float:
        return self.worst[0][0]

    @property
    def median_us(self) -> float:
        """To 0.1%."""
        below = 0
        for index in sorted(self.bins):
            below += self.bins[index]
            if 2 * below >= self.bins.total():
                break
        return min(max(math.exp(index * _BIN), self.best_us), self.worst_us)

    @property
    def typical(self) -> SweepRow:
        """The row with the bandwidth of its median pass."""
        speedup = (self.first.time_us or 0) / self.median_us
        return replace(self.first, busbw_GBps=(self.first.busbw_GBps or 0) * speedup)

    @property
    def dips(self) -> int:
        limit = math.log(SOAK_DIP * self.median_us) / _BIN
        return sum(count for index, count in self.bins.items() if index > limit)


class SweepSummary(Judge):
    def __init__(self) -> None:
        self.histories: dict[tuple[str, int | None], History] = {}
        self._hosts: dict[int, str] = {}
        self._rates_GBps: dict[str, float] = {}
        self._late: dict[int, tuple[int, float]] = {}
        self._stalls: list[SweepRow] = []  # the longest
        self._rows = self._stalled = 0
        self._explains = self._is_soak = False

    def see(self, record: Record) -> list[Finding]:
        if isinstance(record, Run):
            self._explains = bool(record.settings.get("explain"))
            self._is_soak = bool(record.settings.get("duration"))
            self._hosts = {rank.rank: rank.host for rank in record.ranks}
            self._rates_GBps = {h.name: sum(nic.rate_Gbps or 0 for nic in h.cards) / 8 for h in record.hosts}
        elif isinstance(record, SweepRow) and record.time_us:
            self._rows += 1
            key = record.series_name, record.size_bytes
            if key not in self.histories:
                self.histories[key] = History(record)
            self.histories[key].add(record, record.time_us)
            self._is_soak |= record.cycle > 0  # a CSV has no settings
            if record.stalled_s >= STALL_S:
                self._stalled += 1
                self._stalls = heapq.nlargest(MOST_DIPS, [*self._stalls, record], key=lambda row: row.stalled_s)
            if record.late_rank is not None:
                rows, most_us = self._late.get(record.late_rank, (0, 0.0))
                self._late[record.late_rank] = rows + 1, max(most_us, record.late_us or 0.0)
        return []

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        return chain(self.of_rows(), self._soak_dips(), self._unexplained())

    def _unexplained(self) -> Iterator[Finding]:
        if self._explains and (count := sum(not history.first.algorithm for history in self.histories.values())):
            text = (
                f"{count} of {len(self.histories)} rows are not explained: only NCCL and RCCL, from 2.20, log their "
                "choice, and not for one rank or for what is made of sends and receives"
            )
            yield Finding(topic=Topic.NOTE, text=text)

    def of_rows(self) -> Iterator[Finding]:
        """What a suite weighs. It holds each pass of a soak to its limits, and not to the other passes."""
        series = defaultdict(list)
        for (name, _), history in self.histories.items():
            if history.first.busbw_GBps:
                series[name].append(history.typical)
        for name, rows in series.items():
            yield from _size_dips(name, sorted(rows, key=lambda row: row.size_bytes or 0))
        yield from self._above_nominal([row for rows in series.values() for row in rows])
        yield from falls(history.first for history in self.histories.values())
        for rank, (count, most_us) in sorted(self._late.items()):
            text = (
                f"{self._named(rank)} is late: it enters operations up to {most_us / 1000:.3g} ms after the others, "
                f"who wait for it, in {count} of {self._rows} rows; look at its host's CPU, not at the links"
            )
            yield Finding(
                topic="late", text=text, ranks=(rank,), hosts=(self._hosts[rank],) if rank in self._hosts else ()
            )
        if self._is_soak:
            yield from self._soak_stalls()

    def _soak_stalls(self) -> Iterator[Finding]:
        for row in sorted(self._stalls, key=lambda row: row.elapsed_s or 0):
            text = f"stall {_when(row)}: {_what(row)} stood still for {row.stalled_s:.1f} s"
            yield Finding(topic="stall", text=f"{text}; `ccbench links --duration` looks for a link that does so")
        if (more := self._stalled - len(self._stalls)) > 0:
            yield Finding(topic="stall", text=f"and {more} shorter stalls")

    def _named(self, rank: int) -> str:
        return f"rank {rank} on {self._hosts.get(rank, 'an unknown host')}"

    def _above_nominal(self, rows: list[SweepRow]) -> Iterator[Finding]:
        for row in sorted(rows, key=lambda row: -(row.busbw_GBps or 0)):
            hosts = row.host_names
            nominal = min(self._rates_GBps.get(host, 0) for host in hosts) if hosts else 0
            if len(hosts) > 1 and 0 < nominal < (row.busbw_GBps or 0):
                text = (
                    f"busBW of {row.busbw_GBps:.4g} GB/s is above the {nominal:.4g} GB/s of a host's NICs; "
                    "in-switch reduction, a tree algorithm or traffic that stays inside the hosts does that"
                )
                yield Finding(topic=Topic.NOTE, text=text)
                return

    def _soak_dips(self) -> Iterator[Finding]:
        histories = [history for history in self.histories.values() if history.bins.total() >= 3]
        dips = [(time_us / h.median_us, row) for h in histories for time_us, _, row in h.worst]
        deepest = heapq.nlargest(MOST_DIPS, (dip for dip in dips if dip[0] > SOAK_DIP), key=lambda dip: dip[0])
        for ratio, row in sorted(deepest, key=lambda dip: dip[1].elapsed_s or 0):
            who = "no rank entered late" if row.late_rank is None else f"{self._named(row.late_rank)} was late"
            late = () if row.late_rank is None else (row.late_rank,)
            yield Finding(
                topic="dip", text=f"dip {_when(row)}: {_what(row)} took {ratio:.2f}x its median; {who}", ranks=late
            )
        if (more := sum(history.dips for history in histories) - len(deepest)) > 0:
            yield Finding(topic="dip", text=f"and {more} shallower dips, of over {SOAK_DIP}x the median")


def _what(row: SweepRow) -> str:
    return f"{row.series_name} {format_size(row.size_bytes or 0)}"


def _when(row: SweepRow) -> str:
    began = row.worst_at or row.started_at
    return f"at {timedelta(seconds=round(row.elapsed_s or 0))}" + (f" ({clock_time(began)})" if began else "")


def review(run: Run, rows: Sequence[SweepRow]) -> Iterator[Finding]:
    summary = SweepSummary()
    summary.see(run)
    for row in rows:
        summary.see(row)
    return summary.of_rows()


def _size_dips(name: str, rows: list[SweepRow]) -> Iterator[Finding]:
    best = rows[0]
    low: list[SweepRow] = []
    for row in rows:
        if (row.busbw_GBps or 0) > (best.busbw_GBps or 0) and not low:
            best = row
        elif (row.busbw_GBps or 0) < DIP_SHARE * (best.busbw_GBps or 0) and (row.size_bytes or 0) >= DIP_FROM_BYTES:
            low.append(row)
        elif low:
            yield _size_dip(name, best, low)
            best, low = max(best, row, key=lambda row: row.busbw_GBps or 0), []
    if low:
        yield _size_dip(name, best, low)


def _size_dip(name: str, best: SweepRow, low: list[SweepRow]) -> Finding:
    sizes = " to ".join(dict.fromkeys(format_size(row.size_bytes or 0) for row in (low[0], low[-1])))
    text = (
        f"dip in {name} at {sizes}: busBW falls to {min(row.busbw_GBps or 0 for row in low):.4g} GB/s "
        f"from {best.busbw_GBps:.4g} at {format_size(best.size_bytes or 0)}"
    )
    return Finding(topic="dip", text=f"{text}; run those sizes again to see whether it stays")
