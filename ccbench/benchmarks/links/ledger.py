"""Folds the samples of a scan into its rows. A measurement adds to what is known of a pair, and replaces nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import fields, replace
from itertools import islice
from statistics import fmean, median
from typing import NamedTuple

from ccbench.benchmarks.links.diagnosis import TIMES_ALONE, has_speed, thresholds
from ccbench.benchmarks.links.row import ALONE, LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import path_of
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.core.topology import Pair, Topology
from ccbench.measure.counter_column import added
from ccbench.measure.stats import MOST_STORED

MOST_TIMES = 8  # in a row's slow_at
_GRAVITY = {"failed": 1, "wrong": 2}
_SHARED_COLUMNS = [f.name for f in fields(LinkSample) if f.name in {f.name for f in fields(LinkRow)}]


class _Taken(NamedTuple):
    """What is kept of each sample, since a long scan takes millions."""

    rate_GBps: float
    worst_GBps: float
    mean_GBps: float
    latency_us: float | None
    timed_s: float
    halved_share: float  # of that time, in blocks at under half the rate of the measurement's own median
    cpu_wait_s: float
    moment: int | None  # equal for the pairs that were measured at once
    in_round: bool
    at: str


class Ledger:
    def __init__(self, topology: Topology, settings: LinkSettings, shared_device: bool = False) -> None:
        self._topology, self._settings, self._shared_device = topology, settings, shared_device
        self._rows: dict[Pair, LinkRow] = {}
        self._taken: dict[Pair, list[_Taken]] = defaultdict(list)
        self._changed: set[Pair] = set()

    def add(self, sample: LinkSample) -> None:
        pair = sample.src_rank, sample.dst_rank
        if not (row := self._rows.get(pair)):
            row = self._first(sample)
        elif sample.samples_us and len(row.samples_us) < MOST_STORED:
            row = replace(row, samples_us=(*row.samples_us, *sample.samples_us)[:MOST_STORED])
        if sample.counters and pair in self._rows:
            row = replace(row, counters=added(row.counters, sample.counters))
        if _GRAVITY.get(sample.status, 0) > _GRAVITY.get(row.status, 0):  # these are never forgotten
            row = replace(row, status=sample.status, reason=sample.reason, wrong=sample.wrong)
        if rate := sample.bw_GBps:
            if sample.phase == ALONE:
                row = replace(row, alone_GBps=max(rate, row.alone_GBps or 0))
            self._taken[pair].append(
                _taken(sample, rate, sample.phase != ALONE and sample.concurrent == row.concurrent)
            )
            self._changed.add(pair)
        self._rows[pair] = row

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
            path=(path := path_of(topology, src, dst)),
            shared_device=self._shared_device,
            slow_share_pct=0.0 if sample.bw_GBps else None,
            limit_GBps=self._settings.limit_GBps(path),
            tolerance_pct=self._settings.tolerance,
            **{name: getattr(sample, name) for name in _SHARED_COLUMNS},
        )

    def rows(self) -> list[LinkRow]:
        """Which measurements were slow depends on the thresholds, and those on all pairs, so it is worked out anew."""
        while self._changed:
            pair = self._changed.pop()
            self._rows[pair] = _with_rates(self._rows[pair], self._taken[pair])
        rows = {pair: self._rows[pair] for pair in sorted(self._rows)}
        due = thresholds(rows.values(), self._settings)
        slow: dict[Pair, list[_Taken]] = {}
        for pair, row in rows.items():
            if has_speed(row) and not row.shared_device and due[row.path].dips(row, row.low_GBps, row.worst_GBps):
                slow[pair] = [
                    one for one in self._taken[pair] if due[row.path].dips(row, one.rate_GBps, one.worst_GBps)
                ]
        passing = [
            pair
            for pair in slow
            if len(self._taken[pair]) < TIMES_ALONE or not due[rows[pair].path].is_always_slow(rows[pair])
        ]
        company = _Company(self._topology, self._taken, {pair: slow[pair] for pair in passing}, set(slow) - {*passing})
        widest: dict[str, int] = defaultdict(int)
        for row in rows.values() if slow else ():
            widest[row.path] = max(widest[row.path], row.concurrent)
        for pair, dips in slow.items():
            row, threshold = rows[pair], due[rows[pair].path]
            starved = [one for one in dips if _was_starved(one, threshold.due_GBps(row))]
            slow_s = sum(one.timed_s * (1 if threshold.dips(row, one.rate_GBps) else one.halved_share) for one in dips)
            # A round that is far smaller than the others has too few pairs to show that the rest was fine.
            watched = [one for one in dips if one.in_round and 2 * row.concurrent >= widest[row.path]]
            times = [one.at for one in dips if one.at]
            rows[pair] = replace(
                row,
                slow_share_pct=100 * slow_s / sum(one.timed_s for one in self._taken[pair]),
                times_slow=len(dips),
                times_starved=len(starved),
                times_singled_out=sum(one not in starved and company.was_fine(pair, one) for one in watched),
                slow_at=" ".join([*times[: MOST_TIMES // 2], *times[MOST_TIMES // 2 :][-MOST_TIMES // 2 :]]),
            )
        return list(rows.values())


def _taken(sample: LinkSample, rate_GBps: float, in_round: bool) -> _Taken:
    times = sample.samples_us or (1.0,)
    usual = median(times)
    return _Taken(
        rate_GBps=rate_GBps,
        worst_GBps=rate_GBps * usual / max(times),
        mean_GBps=rate_GBps * usual / fmean(times),
        latency_us=sample.latency_us,
        timed_s=sample.timed_s or 1 / rate_GBps,
        halved_share=sum(time for time in times if time >= min(2 * usual, max(times))) / sum(times),
        cpu_wait_s=sample.cpu_wait_s,
        moment=sample.row,
        in_round=in_round,
        at=sample.worst_at,
    )


def _with_rates(row: LinkRow, taken: list[_Taken]) -> LinkRow:
    in_round = [one for one in taken if one.in_round] or taken
    rates = sorted(one.rate_GBps for one in (taken if row.concurrent == 1 else in_round))
    worst = min(taken, key=lambda one: one.worst_GBps)
    return replace(
        row,
        bw_GBps=median(rates),
        high_GBps=rates[math.floor(0.75 * len(rates))],
        first_GBps=taken[0].rate_GBps,
        low_GBps=min(one.rate_GBps for one in taken),
        worst_GBps=worst.worst_GBps,
        worst_at=worst.at,
        latency_us=median([one.latency_us for one in in_round if one.latency_us] or [0]) or None,
        times_loaded=len(in_round),
    )


def _was_starved(one: _Taken, due_GBps: float) -> bool:
    """An end waited for a CPU for at least half of the time that the transfers lost."""
    return one.cpu_wait_s > 0 and 2 * one.cpu_wait_s >= one.timed_s * (1 - one.mean_GBps / due_GBps)


class _Company:
    """How the pairs fared that were measured at the same moment as a slow one. The always slow say nothing."""

    def __init__(
        self, topology: Topology, taken: dict[Pair, list[_Taken]], dips: dict[Pair, list[_Taken]], always: set[Pair]
    ) -> None:
        self._nodes = topology.nodes
        self._slow: dict[int | None, list[Pair]] = defaultdict(list)
        for pair, own in dips.items():
            for one in own:
                self._slow[one.moment].append(pair)
        self._pairs = Counter(one.moment for pair, own in taken.items() if dips and pair not in always for one in own)
        shares = sorted(len(self._slow.get(moment, ())) / pairs for moment, pairs in self._pairs.items())
        self._quiet_share = shares[len(shares) // 10] if shares else 0.0  # of pairs that are slow even at a good moment

    def was_fine(self, pair: Pair, one: _Taken) -> bool:
        """Pairs of the same hosts may share the fault, so only those of other hosts count."""
        own, slow = {self._nodes[rank] for rank in pair}, self._slow.get(one.moment, ())
        allowed = min(2 * self._quiet_share, 0.25) * self._pairs[one.moment]
        others = (other for other in slow if own.isdisjoint(self._nodes[rank] for rank in other))
        return sum(1 for _ in islice(others, int(allowed) + 1)) <= allowed
