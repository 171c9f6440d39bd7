"""A cause in words."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from ccbench.analysis.links.causes import Cause, ranks_of
from ccbench.analysis.links.standards import Standard
from ccbench.results.records import LinkRow
from ccbench.text import counted, figure, ranks_named, some

_PREDICATES = {"slow": ("is slow", "are slow"), "failed": ("fails", "fail"), "wrong": ("corrupts data", "corrupt data")}


class Wording:
    def __init__(self, rows: Iterable[LinkRow], standards: Mapping[str, Standard]) -> None:
        self._standards = standards
        self._hosts: dict[int, str] = {}
        for row in rows:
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
        one, many = _PREDICATES[cause.symptom]
        where = " inside its scale-up group" if cause.inside else " over the network"
        when = f" when {cause.side}" if cause.side else " both ways" * (cause.symptom != "failed")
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
        return ("between {} and {}" if len(ways) > 1 else "from {} to {}").format(*ends[:: 1 if True in ways else -1])

    def evidence(self, cause: Cause) -> str:
        rows, pairs = cause.rows, counted(len(cause.rows), "pair")
        if cause.symptom != "slow":
            return f"{pairs}, such as {self.pairs(rows[:1])}: {rows[0].reason}" if rows[1:] else rows[0].reason
        standard = self._standards[rows[0].path]
        rate = median(row.bw_GBps or 0.0 for row in rows)
        against = standard.limit_GBps if not standard.slow_everywhere else None
        due = against or standard.median_GBps * standard.by_design.get((rows[0].src_rank, rows[0].dst_rank), 1.0)
        basis = f"the {figure(due)} required" if against else f"the median of {figure(due)}"
        alone = [row.alone_GBps for row in rows if row.alone_GBps]
        measured_alone = f", and {figure(median(alone))} when measured alone" if alone else ""
        return f"{figure(rate)} GB/s in {pairs}, {rate / due:.0%} of {basis}{measured_alone}"
