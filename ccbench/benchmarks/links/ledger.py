"""Folds the samples of a scan into its rows. A measurement adds to what is known of a pair, and replaces nothing."""

import math
from collections import defaultdict
from dataclasses import fields, replace
from statistics import fmean, median
from typing import NamedTuple

from ccbench.benchmarks.links import histogram
from ccbench.benchmarks.links.diagnosis import STALL, Diagnosis, PairClass
from ccbench.benchmarks.links.row import ALONE, LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import path_of
from ccbench.benchmarks.links.settings import SCALEUP, LinkSettings
from ccbench.core.topology import Pair, Topology
from ccbench.hardware.counter_column import added
from ccbench.measure.stats import MOST_STORED
from ccbench.results.compute_column import all_faults

MOST_TIMES = 8  # in a row's slow_at
_OF_BOTH = {f.name for f in fields(LinkSample)} & {f.name for f in fields(LinkRow)}
_SHARED_COLUMNS = [name for name in _OF_BOTH if not name.startswith("load")]  # a sample's load is of one moment


class _KeptSample(NamedTuple):
    """What is kept of each sample, since a long scan takes millions."""

    rate_GBps: float
    worst_GBps: float
    mean_GBps: float
    latency_us: float | None
    timed_s: float
    stalled_share: float  # of that time, in blocks at under half the rate of the measurement's own median
    cpu_wait_s: float
    at: str


class Ledger:
    def __init__(
        self, topology: Topology, settings: LinkSettings, shared_device: bool = False, backend: str = ""
    ) -> None:
        self._topology, self._settings, self._shared_device = topology, settings, shared_device
        self._ends_sleep = backend == "gloo"
        self._rows: dict[Pair, LinkRow] = {}
        self._taken: dict[Pair, list[_KeptSample]] = defaultdict(list)  # without those measured alone
        self._changed: set[Pair] = set()

    def add(self, sample: LinkSample) -> None:
        pair = sample.src_rank, sample.dst_rank
        if not (row := self._rows.get(pair)):
            row = self._first(sample)
        elif sample.samples_us and len(row.samples_us) < MOST_STORED:
            row = replace(row, samples_us=(*row.samples_us, *sample.samples_us)[:MOST_STORED])
        if sample.counters and pair in self._rows:
            row = replace(row, counters=added(row.counters, sample.counters))
        if sample.wrong_compute:
            row = replace(row, wrong_compute=all_faults(row.wrong_compute, sample.wrong_compute))
        # Wrong data and failures are never forgotten, and wrong data outranks a failure.
        if sample.status in ("wrong", "failed") and row.status not in ("wrong", sample.status):
            row = replace(row, status=sample.status, reason=sample.reason, wrong=sample.wrong)
        if sample.status == "wrong":
            row = replace(row, times_wrong=row.times_wrong + 1)
        if sample.phase == ALONE:
            alone = max(sample.bw_GBps or 0, row.alone_GBps or 0) or None
            row = replace(row, alone_GBps=alone, times_alone=row.times_alone + 1)
        elif sample.bw_GBps:
            self._taken[pair].append(_taken(sample, sample.bw_GBps))
            self._changed.add(pair)
        self._rows[pair] = row

    def _first(self, sample: LinkSample) -> LinkRow:
        topology, src, dst = self._topology, sample.src_rank, sample.dst_rank
        path = path_of(topology, src, dst)
        return LinkRow(
            src_host=topology.hosts[src],
            dst_host=topology.hosts[dst],
            src_node=topology.nodes[src],
            dst_node=topology.nodes[dst],
            path=path,
            switches=None if path == SCALEUP else topology.switches_between(src, dst),
            ends_sleep=self._ends_sleep,
            shared_device=self._shared_device,
            slow_share_pct=0.0 if sample.bw_GBps else None,
            limit_GBps=self._settings.limit_GBps(path),
            tolerance_pct=self._settings.tolerance,
            duration_s=self._settings.duration,
            rounds=self._settings.rounds,
            load=self._settings.load or "",
            **{name: getattr(sample, name) for name in _SHARED_COLUMNS},
        )

    def rows(self) -> list[LinkRow]:
        while self._changed:
            pair = self._changed.pop()
            self._rows[pair] = _with_rates(self._rows[pair], self._taken[pair])
        return [self._rows[pair] for pair in sorted(self._rows)]

    def final_rows(self) -> list[LinkRow]:
        """The rows, with the times at which each was slow. That is known only once all pairs have set the standard."""
        rows = self.rows()
        diagnosis = Diagnosis(rows, self._settings)
        bad = {ends for ends, verdict in diagnosis.bandwidth.items() if verdict.bad}
        return [
            _with_dips(row, self._taken[row.ends], diagnosis.classes[row.path]) if row.ends in bad else row
            for row in rows
        ]


def _taken(sample: LinkSample, rate_GBps: float) -> _KeptSample:
    times = sample.samples_us or (1.0,)
    usual = median(times)
    return _KeptSample(
        rate_GBps=rate_GBps,
        worst_GBps=rate_GBps * usual / max(times),
        mean_GBps=rate_GBps * usual / fmean(times),
        latency_us=sample.latency_us,
        timed_s=sample.timed_s or 1 / rate_GBps,
        stalled_share=sum(time for time in times if time >= STALL * usual) / sum(times),
        cpu_wait_s=sample.cpu_wait_s,
        at=sample.worst_at,
    )


def _with_rates(row: LinkRow, taken: list[_KeptSample]) -> LinkRow:
    rates, latencies = sorted(one.rate_GBps for one in taken), [one.latency_us for one in taken if one.latency_us]
    worst = min(taken, key=lambda one: one.worst_GBps)
    return replace(
        row,
        bw_GBps=median(rates),
        high_GBps=rates[math.floor(0.75 * len(rates))],
        first_GBps=taken[0].rate_GBps,
        low_GBps=rates[0],
        worst_GBps=worst.worst_GBps,
        worst_at=worst.at,
        latency_us=median(latencies) if latencies else None,
        times_loaded=len(taken),
        rates_GBps=histogram.cell(rates),
        latencies_us=histogram.cell(latencies),
        times_stalled=sum(one.stalled_share > 0 for one in taken),
        times_contended=sum(one.cpu_wait_s > 0 for one in taken),
    )


def _with_dips(row: LinkRow, taken: list[_KeptSample], pairs: PairClass) -> LinkRow:
    def slow_share(one: _KeptSample) -> float:
        if pairs.is_bad(row, one.rate_GBps):
            return 1.0
        return one.stalled_share if pairs.is_bad(row, one.worst_GBps) else 0.0

    dips = [one for one in taken if slow_share(one)]
    times = [one.at for one in dips if one.at]
    if len(times) > MOST_TIMES:
        times = times[: MOST_TIMES // 2] + times[-MOST_TIMES // 2 :]
    return replace(
        row,
        slow_share_pct=100 * (sum(one.timed_s * slow_share(one) for one in dips) / sum(one.timed_s for one in taken)),
        times_slow=len(dips),
        times_starved=sum(_was_starved(one, pairs.due_GBps(row)) for one in dips),
        slow_at=" ".join(times),
    )


def _was_starved(one: _KeptSample, due_GBps: float) -> bool:
    """An end waited for a CPU for at least half of the time that the transfers lost."""
    return one.cpu_wait_s > 0 and 2 * one.cpu_wait_s >= one.timed_s * (1 - one.mean_GBps / due_GBps)
