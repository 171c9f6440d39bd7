"""A cause in words: who, and the evidence."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from ccbench.benchmarks.links.causes import Cause, ranks_of
from ccbench.benchmarks.links.diagnosis import Diagnosis
from ccbench.benchmarks.links.row import LinkRow
from ccbench.core.text import counted, figure, joined, ranks_named, some
from ccbench.verdict.host_names import natural_order

_PREDICATES = {
    "slow": ("is slow", "are slow"),
    "failed": ("fails", "fail"),
    "wrong": ("corrupts data", "corrupt data"),
    "latency": ("has high latency", "have high latency"),
    "loss": ("loses packets", "lose packets"),
}
_MOST_SCATTERED = 40  # links that are listed, for whoever checks their routes
NO_HOST = {
    "rail": "suspect that rail's switch, or a setting of all these nodes; no host is blamed",
    "cut": "each side is fine in itself, so suspect a switch or its uplink; no host is blamed",
    "scattered": "no host is in more of them than chance allows, which points to routing or congestion",
    "link": "both ends do well with other partners, so no host is blamed",
    "undecided": "it is not clear which end is at fault; scan again with more hosts",
    "unsteady": "no host or link stands out, which points to the switches or to other traffic",
}


class Wording:
    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis = diagnosis
        self._hosts: dict[int, str] = {}
        for row in (*diagnosis.rows, *diagnosis.unrouted):
            self._hosts[row.src_rank], self._hosts[row.dst_rank] = row.src_host, row.dst_host

    def hosts(self, ranks: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._hosts[rank] for rank in ranks))

    def named(self, ranks: Sequence[int]) -> str:
        listed = ranks_named(ranks)
        listed = listed if len(listed) <= 46 else listed[:46].rpartition(",")[0] + ",..."
        return f"{listed} on {some(self.hosts(ranks))}"

    def pairs(self, rows: Iterable[LinkRow]) -> str:
        return some((f"{row.src_rank} ({row.src_host}) to {row.dst_rank} ({row.dst_host})" for row in rows), 3)

    def claim(self, cause: Cause) -> str:
        """Such as `host node2 is slow when sending`."""
        one, many = (verb + (" at times" if cause.at_times else "") for verb in _PREDICATES[cause.fault])
        where = " inside its scale-up group" if cause.inside else " over the network"
        both_ways = "" if cause.fault == "failed" else " both ways"
        when = f" when {cause.side}" if cause.side else both_ways
        if cause.kind == "host":
            return f"host {some(self.hosts(cause.ranks))} {one}{where}{'' if cause.inside and not cause.side else when}"
        if cause.kind == "rank":
            return f"{self.named(cause.ranks)} {many if cause.ranks[1:] else one}{where}{when}"
        if cause.kind == "rail":
            return f"the same place in {len(cause.ranks)} nodes ({self.named(cause.ranks)}) {one}{where}{when}"
        if cause.kind == "cut":
            return f"the cut {self._across(cause)} {one}"
        if cause.kind == "link":
            return f"the link {self._between(cause)} {one}"
        if cause.kind == "scattered" and not cause.inside:
            links = sorted({tuple(sorted(row.host_names, key=natural_order)) for row in cause.rows})
            return f"{some(map('-'.join, links), _MOST_SCATTERED)} {many}"
        return f"{self.pairs(cause.rows)} {many if cause.rows[1:] else one}"

    def _between(self, cause: Cause) -> str:
        first = cause.rows[0]
        near = {row.src_rank if row.src_node == first.src_node else row.dst_rank for row in cause.rows}
        near = {first.src_rank} if cause.inside else near
        ends = self.named(sorted(near)), self.named([rank for rank in cause.ranks if rank not in near])
        one_way = all(row.src_rank in near for row in cause.rows)
        return ("from {} to {}" if one_way else "between {} and {}").format(*ends)

    def _across(self, cause: Cause) -> str:
        side = set(cause.ranks)
        ends = [self.named(cause.ranks), self.named([rank for rank in ranks_of(cause.rows) if rank not in side])]
        ways = {row.src_rank in side for row in cause.rows}
        if len(ways) > 1:
            return "between {} and {}".format(*ends)
        return "from {} to {}".format(*(ends if True in ways else reversed(ends)))

    def evidence(self, cause: Cause) -> str:
        rows, pairs = cause.rows, counted(len(cause.rows), "pair")
        if cause.fault == "latency":
            return self._latencies(cause)
        if cause.fault != "slow":
            return f"{pairs}, such as {self.pairs(rows[:1])}: {rows[0].reason}" if rows[1:] else rows[0].reason
        if cause.at_times:
            return self._spells(rows)
        of_class = self._diagnosis.classes[rows[0].path]
        rate = median(row.bw_GBps or 0.0 for row in rows)
        limit = None if of_class.standard.is_slow_everywhere else of_class.limit_GBps
        due = limit or of_class.due_GBps(rows[0])
        basis = "the limit" if limit else f"the {figure(due)} of the best pairs"
        alone = [row.alone_GBps for row in rows if row.alone_GBps]
        measured_alone = f", and {figure(median(alone))} when measured alone" if alone else ""
        return f"{figure(rate)} GB/s in {pairs}, {rate / due:.0%} of {basis}{measured_alone}"

    def _latencies(self, cause: Cause) -> str:
        rows, figure_verdicts = cause.rows, self._diagnosis.latency
        best = f"where the best pairs take {figure(math.exp(self._diagnosis.latency_standards[rows[0].path].level))}"
        if not cause.at_times:
            return f"{figure(median(row.latency_us or 0 for row in rows))} us in {counted(len(rows), 'pair')}, {best}"
        bad, tries = (
            sum(figure_verdicts[row.ends].bad for row in rows),
            sum(figure_verdicts[row.ends].tries for row in rows),
        )
        worst_us = max(us for row in rows for us, _ in row.latencies)
        return f"up to {figure(worst_us)} us in {bad} of {tries} measurements, {best}"

    def _spells(self, rows: Sequence[LinkRow]) -> str:
        """How deep, how often and when."""

        def lowest(row: LinkRow) -> float:
            return row.worst_GBps or min(rate for rate, _ in row.rates)

        worst, figure_verdicts = min(rows, key=lowest), self._diagnosis.bandwidth
        due = self._diagnosis.classes[worst.path].due_GBps(worst)
        deep = f"down to {figure(lowest(worst))} GB/s, {lowest(worst) / due:.0%} of the usual {figure(due)}"
        bad, tries = (
            sum(figure_verdicts[row.ends].bad for row in rows),
            sum(figure_verdicts[row.ends].tries for row in rows),
        )
        share_pct = fmean(row.slow_share_pct or 0 for row in rows)
        times = sorted({at[:19].replace("T", " ") for row in rows for at in row.slow_at.split()})
        times[1:] = [at.removeprefix(times[0][:11]) for at in times[1:]]  # the first one's date
        listed = ", ".join(times if len(times) < 9 else [*times[:6], "...", times[-1]])
        often = f"in {bad} of {tries} measurements" + (f" and {share_pct:.0f}% of the time" if share_pct else "")
        return joined(deep, often, listed and f"at {listed} UTC")
