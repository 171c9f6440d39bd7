"""Folds the samples of a scan into one row for each ordered pair."""

from collections.abc import Iterable
from dataclasses import replace

from ccbench.analysis.links.schedule import Pair, path_of
from ccbench.job.topology import Topology
from ccbench.results.link_sample import AGAIN, ALONE, LinkSample
from ccbench.results.records import LinkRow

_GRAVITY = {"failed": 1, "wrong": 2}


class Ledger:
    """A disturbance only ever slows a pair, so its best figure stands. Wrong data and failures are never forgotten."""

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
            src_rank=src,
            dst_rank=dst,
            src_host=topology.hosts[src],
            dst_host=topology.hosts[dst],
            src_node=topology.nodes[src],
            dst_node=topology.nodes[dst],
            path=path_of(topology, src, dst),
            size_bytes=sample.size_bytes,
            bw_GBps=sample.bw_GBps,
            latency_us=sample.latency_us,
            spread_pct=sample.spread_pct,
            wrong=sample.wrong,
            concurrent=sample.concurrent,
            shared_device=self._shared_device,
            status=sample.status,
            reason=sample.reason,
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
    return row
