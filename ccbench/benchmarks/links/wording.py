"""A cause as a finding's three parts: who is at fault, the figures that show it, and what to do."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from ccbench.benchmarks.links.causes import Cause, sides
from ccbench.benchmarks.links.diagnosis import Diagnosis
from ccbench.benchmarks.links.rate_units import RateUnit, rate_unit
from ccbench.benchmarks.links.row import LinkRow
from ccbench.core.text import counted, figure, joined, ranks_named, some
from ccbench.core.topology import Pair
from ccbench.verdict.equals import FigureVerdict
from ccbench.verdict.host_names import natural_order

_VERBS = {
    "slow": ("is slow", "are slow"),
    "failed": ("fails", "fail"),
    "wrong": ("corrupts data", "corrupt data"),
    "latency": ("has high latency", "have high latency"),
    "loss": ("loses packets", "lose packets"),
}
"""For each fault: the singular and the plural."""
_ADVICE = {
    "host": "",  # empty gives the usual advice, from verdict/advice.py
    "rank": "",
    "rail": "check that rail's switch, or a setting that these hosts share",
    "cut": "suspect a switch or its uplink; `ccbench fabric` tests them",
    "scattered": "check their routes, and look for congestion",
    "link": "trace its route; both ends do well with other partners",
    "undecided": "scan again with more hosts, to tell which end is at fault",
    "unsteady": "look for other jobs' traffic, and at the switches' logs",
}
_ADVICE_FOR_HOST = {
    "latency": "exclude it; check its route, and its CPU's power saving",
    "loss": "exclude it; check its cable, transceivers and switch port",
}
_MOST_LINKS_LISTED = 10
_MOST_HOSTS_LISTED = 4
_WIDEST_RANKS = 24  # characters


class Wording:
    def __init__(self, diagnosis: Diagnosis, written: Mapping[str, Any]) -> None:
        self._diagnosis, self._written = diagnosis, written
        self._hosts: dict[int, str] = {}
        for row in (*diagnosis.rows, *diagnosis.unrouted):
            self._hosts[row.src_rank], self._hosts[row.dst_rank] = row.src_host, row.dst_host
        self._one_rank_per_host = len(set(filter(None, self._hosts.values()))) == len(self._hosts)

    def unit(self, path: str) -> RateUnit:
        return rate_unit(path, self._diagnosis.settings, self._written)

    def hosts(self, ranks: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._hosts[rank] for rank in ranks))

    def named(self, ranks: Sequence[int]) -> str:
        """Such as `ranks 8-9 on node1`; or only the hosts, where each has one rank."""
        hosts = some(self.hosts(ranks), _MOST_HOSTS_LISTED)
        if self._one_rank_per_host:
            return hosts
        listed = ranks_named(ranks)
        if len(listed) > _WIDEST_RANKS:
            listed = listed[:_WIDEST_RANKS].rpartition(",")[0] + ",..."
        return f"{listed} on {hosts}"

    def pair(self, row: LinkRow) -> str:
        return f"{self.named([row.src_rank])} to {self.named([row.dst_rank])}"

    def pairs_that(self, rows: Sequence[LinkRow], singular: str, plural: str) -> str:
        """Such as `3 pairs are slow, such as node0 to node1`."""
        if len(rows) == 1:
            return f"{self.pair(rows[0])} {singular}"
        return f"{len(rows)} pairs {plural}, such as {self.pair(rows[0])}"

    def claim(self, cause: Cause) -> str:
        """Such as `host node2 is slow over the network when sending`."""
        singular, plural = (verb + (" at times" if cause.at_times else "") for verb in _VERBS[cause.fault])
        verb = singular if len(cause.ranks) == 1 else plural
        if cause.kind == "host":
            return f"host {some(self.hosts(cause.ranks))} {singular} {_where(cause)}"
        if cause.kind == "rank":
            return f"{self.named(cause.ranks)} {verb} {_where(cause)}"
        if cause.kind == "rail":
            return f"the same GPU or NIC of {len(cause.ranks)} hosts {singular} {_where(cause)}"
        if cause.kind == "cut":
            return f"{self.named(cause.ranks)} {verb} {_across(cause)}, not with each other"
        if cause.kind == "link":
            return f"the link {self._between(cause)} {singular}"
        if cause.kind == "scattered":
            return f"{len(self._links(cause))} scattered links {plural}, and no host stands out"
        return self.pairs_that(cause.rows, singular, plural)

    def _links(self, cause: Cause) -> list[str]:
        if cause.inside:
            return [self.pair(row) for row in cause.rows]
        host_pairs = {tuple(sorted(row.host_names, key=natural_order)) for row in cause.rows}
        return ["-".join(hosts) for hosts in sorted(host_pairs)]

    def _between(self, cause: Cause) -> str:
        first = cause.rows[0]
        if cause.inside:
            near = {first.src_rank}
        else:
            near = {row.src_rank if row.src_node == first.src_node else row.dst_rank for row in cause.rows}
        one, other = self.named(sorted(near)), self.named([rank for rank in cause.ranks if rank not in near])
        is_one_way = all(row.src_rank in near for row in cause.rows)
        return f"from {one} to {other}" if is_one_way else f"between {one} and {other}"

    def with_places(self, cause: Cause, figures: str) -> str:
        """The figures, and then the links or ranks for which the claim had no room."""
        if cause.kind == "scattered":
            return joined(figures, some(self._links(cause), _MOST_LINKS_LISTED), by="; ")
        if cause.kind == "rail":
            return joined(figures, self.named(cause.ranks), by="; ")
        return figures

    def evidence(self, cause: Cause) -> str:
        rows = cause.rows
        if cause.fault == "latency":
            figures = self._latencies(cause)
        elif cause.fault == "slow":
            figures = self._dips(rows) if cause.at_times else self._rates(rows)
        elif len(rows) > 1:
            figures = f"{len(rows)} pairs, such as {self.pair(rows[0])}: {rows[0].reason}"
        else:
            figures = rows[0].reason
        return self.with_places(cause, figures)

    def loaded_and_alone(self, cause: Cause) -> str:
        unit = self.unit(cause.rows[0].path)
        loaded = median(row.bw_GBps or 0.0 for row in cause.rows)
        alone = median(row.alone_GBps for row in cause.rows if row.alone_GBps)
        return f"{unit.text(loaded)} beside other pairs, and {unit.text(alone)} alone"

    def _rates(self, rows: Sequence[LinkRow]) -> str:
        pairs, unit = self._diagnosis.classes[rows[0].path], self.unit(rows[0].path)
        rate = median(row.bw_GBps or 0.0 for row in rows)
        measured = f"{unit.text(rate)} in {counted(len(rows), 'pair')}"
        # Where every pair misses the limit, it is the best pairs that show why these stand out.
        if pairs.limit_GBps and not pairs.standard.is_slow_everywhere:
            return f"{measured}, {rate / pairs.limit_GBps:.0%} of {unit.limit}"
        return f"{measured}, where the best pairs reach {unit.number(pairs.due_GBps(rows[0]))}"

    def _dips(self, rows: Sequence[LinkRow]) -> str:
        def lowest_GBps(row: LinkRow) -> float:
            return row.worst_GBps or min(rate for rate, _ in row.rates)

        worst = min(rows, key=lowest_GBps)
        unit, usual_GBps = self.unit(worst.path), self._diagnosis.classes[worst.path].due_GBps(worst)
        depth = f"dips from {unit.number(usual_GBps)} to {unit.text(lowest_GBps(worst))}"
        return f"{depth} in {_how_often(rows, self._diagnosis.bandwidth)}"

    def _latencies(self, cause: Cause) -> str:
        rows = cause.rows
        best_us = figure(math.exp(self._diagnosis.latency_standards[rows[0].path].level))
        if cause.at_times:
            worst_us = max(us for row in rows for us, _ in row.latencies)
            return f"rises from {best_us} to {figure(worst_us)} us in {_how_often(rows, self._diagnosis.latency)}"
        usual_us = figure(median(row.latency_us or 0 for row in rows))
        return f"{usual_us} us in {counted(len(rows), 'pair')}, where the best pairs take {best_us}"

    def advice(self, cause: Cause) -> str:
        shared_sides = set.intersection(*(set(sides(row)) for row in cause.rows))
        if cause.kind == "unsteady" and len(shared_sides) == 1:
            ((rank, _),) = shared_sides
            return f"scan for longer: all involve {self.named([rank])}, but too few to blame it"
        if cause.fault == "slow" and cause.at_times and (when := _time_span(cause.rows)):
            first = "exclude it; " if cause.blames_hosts else ""
            return f"{first}check the switches' logs {when}"
        if cause.kind == "link" and cause.blames_hosts:
            return "exclude the host, and check the NVLink or PCIe between the two"
        if cause.kind == "cut" and cause.inside:
            return "check the NVLink or PCIe between the two groups of ranks"
        if cause.blames_hosts and cause.fault in _ADVICE_FOR_HOST:
            return _ADVICE_FOR_HOST[cause.fault]
        if cause.kind == "host" and cause.fault == "slow" and not cause.inside:  # `doctor` cannot see a cable
            return "exclude it; have its NIC, cable and switch port checked"
        return _ADVICE[cause.kind]


def _where(cause: Cause) -> str:
    place = "inside its scale-up group" if cause.inside else "over the network"
    if cause.side:
        return f"{place} when {cause.side}"
    has_directions = cause.fault != "failed" and not (cause.inside and cause.kind == "host")
    return f"{place} both ways" if has_directions else place


def _across(cause: Cause) -> str:
    side, others = set(cause.ranks), "other ranks" if cause.inside else "other hosts"
    outwards = sum(row.src_rank in side for row in cause.rows)
    if outwards == len(cause.rows):
        return f"sending to {others}"
    return f"with {others}" if outwards else f"receiving from {others}"


def _how_often(rows: Sequence[LinkRow], verdicts: Mapping[Pair, FigureVerdict]) -> str:
    bad = sum(verdicts[row.ends].bad for row in rows)
    tries = sum(verdicts[row.ends].tries for row in rows)
    return f"{bad} of {tries} measurements"


def _time_span(rows: Sequence[LinkRow]) -> str:
    """From the first dip to the last. The column slow_at has more of them, with their dates."""
    times = sorted({at[:19].replace("T", " ") for row in rows for at in row.slow_at.split()})
    if not times:
        return ""
    first, last = times[0], times[-1]
    if first[:10] == last[:10]:  # on one day
        first, last = first[11:], last[11:]
    return f"at {first} UTC" if first == last else f"from {first} to {last} UTC"
