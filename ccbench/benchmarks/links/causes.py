"""From a scan's bad pairs to the smallest causes that explain them. `verdict.blame` decides; this applies it to pairs.

Every rank has two sides, its sending and its receiving. Causes are sought in this order, and each takes the pairs that
it explains away from the next:

1. Sides that are always at fault. All those of a node are that host, and one place in most nodes is that rail's switch.
2. A set of ranks that do well among themselves and badly with the rest is a cut: a switch or its uplink.
3. Ranks, and then hosts, that are at fault at times.
4. A bad pair of two good sides is that link alone.
5. For what remains, nobody is blamed.

For example, take four hosts where 2>0, 2>1, 2>3 and 0>1 are slow. Host 2 never sends well, and its three receivers do
well with others, so step 1 blames its sending and takes those three pairs. 0>1 is left. Host 0 sends well to 3, and
host 1 receives well from 3, so step 4 names that link and blames neither host.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Literal

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.schedule import pair_of
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.topology import Pair
from ccbench.verdict.blame import FEWEST_SCATTERED, Pattern, Trial, always_at_fault, at_fault_at_times, cleared_parts
from ccbench.verdict.cuts import FEWEST_PAIRS, components, islands
from ccbench.verdict.equals import FigureVerdict

Fault = Literal["slow", "failed", "wrong", "latency", "loss"]
Kind = Literal["host", "rank", "rail", "cut", "link", "scattered", "undecided", "unsteady"]
SENDING, RECEIVING = "sending", "receiving"
Side = tuple[int, str]
_FEWEST_ON_RAIL = 3
_FEWEST_ON_LINK = 4  # a link flaps if it has this many bad measurements, and no other link has any


@dataclass(frozen=True)
class Cause:
    fault: Fault
    kind: Kind
    ranks: tuple[int, ...]  # for a cut, its smaller side
    rows: tuple[LinkRow, ...]  # the bad pairs that point to it
    side: str = ""  # SENDING or RECEIVING, if only that side of these ranks is at fault
    at_times: bool = False

    @property
    def inside(self) -> bool:
        return self.rows[0].path == SCALEUP

    @property
    def may_be_congestion(self) -> bool:
        """Other pairs' traffic could have slowed it. Measuring its pairs alone tells."""
        return self.fault == "slow" and not self.at_times and self.kind != "cut"

    @property
    def blames_hosts(self) -> bool:
        """A bad link inside a host blames that host, since both of its ends are there."""
        return self.kind in ("host", "rank") or (self.kind == "link" and self.inside and self.rows[0].is_within_host)


def pair(row: LinkRow) -> Pair:
    return pair_of(row.src_rank, row.dst_rank)


def ranks_of(rows: Iterable[LinkRow]) -> tuple[int, ...]:
    return tuple(sorted({rank for row in rows for rank in row.ends}))


def places(rows: Iterable[LinkRow]) -> dict[int, int]:
    """Each rank's place in its node."""
    nodes = defaultdict(set)
    for row in rows:
        nodes[row.src_node].add(row.src_rank)
        nodes[row.dst_node].add(row.dst_rank)
    return {rank: place for ranks in nodes.values() for place, rank in enumerate(sorted(ranks))}


def sides(row: LinkRow) -> tuple[Side, Side]:
    return (row.src_rank, SENDING), (row.dst_rank, RECEIVING)


def explain(fault: Fault, rows: Sequence[LinkRow], verdicts: Mapping[Pair, FigureVerdict]) -> list[Cause]:
    """Scale-up and the network are different hardware, so neither speaks for the other."""
    causes: list[Cause] = []
    for inside in (True, False):
        own = [row for row in rows if (row.path == SCALEUP) == inside and row.ends in verdicts]
        if any(verdicts[row.ends].bad for row in own):
            causes += _Fabric(fault, own, verdicts).causes()
    return causes


def merged(causes: Sequence[Cause]) -> list[Cause]:
    """Joins the sending and the receiving of the same ranks into one cause, and many bad links into `scattered`."""
    alike: dict[Hashable, list[Cause]] = defaultdict(list)
    links = Counter(cause.fault for cause in causes if cause.kind == "link" and not cause.blames_hosts)
    for cause in causes:
        if cause.kind == "link" and not cause.blames_hosts and links[cause.fault] >= FEWEST_SCATTERED:
            alike[cause.fault].append(replace(cause, kind="scattered"))
        else:
            alike[cause.fault, cause.kind, cause.ranks, cause.inside, cause.at_times].append(cause)
    found = []
    for first, *others in alike.values():
        rows = tuple({row.ends: row for cause in (first, *others) for row in cause.rows}.values())
        ranks = ranks_of(rows) if first.kind == "scattered" else first.ranks
        # Links that all share one rank are not scattered, though they are too few to blame it.
        if first.kind == "scattered" and set.intersection(*({*row.ends} for row in rows)):
            first = replace(first, kind="undecided")
        found.append(replace(first, side="" if others else first.side, rows=rows, ranks=ranks))
    return found


class _Fabric:
    """Each step takes the pairs that it explains out of `_left`."""

    def __init__(self, fault: Fault, rows: list[LinkRow], verdicts: Mapping[Pair, FigureVerdict]) -> None:
        self._fault, self._rows, self._left, self._verdicts = fault, rows, rows, verdicts
        self._inside = rows[0].path == SCALEUP
        self._nodes = {row.src_rank: row.src_node for row in rows} | {row.dst_rank: row.dst_node for row in rows}
        # A link or a cut runs between units: ranks inside a scale-up group, and nodes over the network.
        self._units: dict[int, Hashable] = {rank: rank if self._inside else node for rank, node in self._nodes.items()}
        self._trials = {row.ends: Trial(sides(row), *self._tally(row)) for row in rows}

    def _tally(self, row: LinkRow) -> tuple[Pattern, int, int]:
        verdict = self._verdicts[row.ends]
        return verdict.pattern, verdict.bad, verdict.tries

    def _with(self, *patterns: Pattern) -> list[LinkRow]:
        return [row for row in self._left if self._verdicts[row.ends].pattern in patterns]

    def causes(self) -> list[Cause]:
        found = [*self._of_sides(always_at_fault(list(self._trials.values())), at_times=False), *self._cuts()]
        # A fault may also spare some pairs of its host: wrong data may be rare, and one measurement brief.
        if self._with(Pattern.AT_TIMES, Pattern.ALWAYS):
            at_times = bool(self._with(Pattern.AT_TIMES)) or self._fault == "wrong"
            culprits = at_fault_at_times([self._trials[row.ends] for row in self._left], itemgetter(0))
            found += self._of_sides(culprits, at_times)
            found += self._of_sides(self._sides_of_flapping_hosts(), at_times)
        return [*found, *self._links(), *self._rest()]

    def _of_sides(self, culprits: set[Any], at_times: bool) -> Iterator[Cause]:
        """Groups the sides at fault into hosts, rails and single ranks."""
        if not culprits:
            return
        bad: dict[Side, list[LinkRow]] = defaultdict(list)
        for row in self._with(Pattern.ALWAYS, Pattern.AT_TIMES):
            for side in culprits.intersection(sides(row)):
                bad[side].append(row)
        self._left = [row for row in self._left if culprits.isdisjoint(sides(row))]
        if not bad:
            return
        sizes, place = Counter(self._nodes.values()), places(self._rows)
        of_node = Counter((self._nodes[rank], side) for rank, side in culprits)
        single = [(rank, side) for rank, side in bad if of_node[self._nodes[rank], side] < sizes[self._nodes[rank]]]
        on_rail = Counter((place[rank], side) for rank, side in single)
        # A rail is at fault if the same place is bad in most nodes, and in at least three; or in both of two.
        most_nodes = max(min(_FEWEST_ON_RAIL, max(2, len(sizes))), len(sizes) // 2 + 1)
        groups: dict[tuple[Kind, int | None, str], list[int]] = defaultdict(list)
        for rank, side in sorted(culprits):
            node = self._nodes[rank]
            if of_node[node, side] == sizes[node]:
                groups["host", node, side].append(rank)
            elif on_rail[place.get(rank, 0), side] >= most_nodes:
                groups["rail", place[rank], side].append(rank)
            else:
                groups["rank", node, side].append(rank)
        for (kind, _, side), ranks in groups.items():
            if rows := tuple(row for rank in ranks for row in bad[rank, side]):
                yield Cause(self._fault, kind, tuple(ranks), rows, side, at_times)

    def _sides_of_flapping_hosts(self) -> set[Side]:
        """A host's ranks share its fault, so together they may show what none does alone."""
        hosts = {rank: (self._nodes[rank], host) for row in self._left for rank, host in row.numbered_hosts}
        if len(set(hosts.values())) == len(hosts):
            return set()
        by_host: dict[tuple[Hashable, ...], Trial] = {}
        for row in self._left:
            parts: tuple[Hashable, ...] = ((hosts[row.src_rank], SENDING), (hosts[row.dst_rank], RECEIVING))
            key = parts
            if row.is_within_host:
                parts, key = ((hosts[row.src_rank], ""),), row.ends
            own, before = self._trials[row.ends], by_host.get(key, Trial(parts, Pattern.GOOD, 0, 0))
            # A pair that is always bad counts once, so that its retests do not outweigh the other pairs.
            bad, tries = (1, 1) if own.pattern is Pattern.ALWAYS else (own.bad, own.tries)
            pattern = Pattern.AT_TIMES if before.bad + bad else Pattern.GOOD
            by_host[key] = Trial(parts, pattern, before.bad + bad, before.tries + tries)
        culprits = at_fault_at_times(list(by_host.values()), itemgetter(0))
        every = ((rank, side) for rank in hosts for side in (SENDING, RECEIVING))
        return {(rank, side) for rank, side in every if culprits & {(hosts[rank], side), (hosts[rank], "")}}

    def _cuts(self) -> Iterator[Cause]:
        bad = self._with(Pattern.ALWAYS)
        if len(bad) < FEWEST_PAIRS:
            return
        touched, good = ranks_of(bad), {pair(row) for row in self._with(Pattern.GOOD)}
        for part in components(map(pair, self._rows)):
            if part.isdisjoint(touched):
                continue
            own_good = {two for two in good if two[0] in part}
            # Once the pairs across one cut are taken out, those that are left may show another.
            while own_good and (found := islands({pair(r) for r in bad if r.src_rank in part}, own_good, self._units)):
                for island in found:
                    across = [row for row in bad if (row.src_rank in island) != (row.dst_rank in island)]
                    bad = [row for row in bad if (row.src_rank in island) == (row.dst_rank in island)]
                    self._left = [row for row in self._left if (row.src_rank in island) == (row.dst_rank in island)]
                    own_good -= set(map(pair, across))
                    if across:
                        yield Cause(self._fault, "cut", tuple(sorted(island)), tuple(across))

    def _by_link(self, rows: Iterable[LinkRow]) -> list[list[LinkRow]]:
        links = defaultdict(list)
        for row in rows:
            links[frozenset(self._units[rank] for rank in row.ends)].append(row)
        return list(links.values())

    def _links(self) -> Iterator[Cause]:
        cleared = cleared_parts(self._trials.values())
        always = [row for row in self._with(Pattern.ALWAYS) if cleared.issuperset(sides(row))]
        causes = [Cause(self._fault, "link", ranks_of(rows), tuple(rows)) for rows in self._by_link(always)]
        flapping = self._by_link(self._with(Pattern.AT_TIMES))
        if len(flapping) == 1 and cleared.issuperset(side for row in flapping[0] for side in sides(row)):
            is_often = sum(self._verdicts[row.ends].bad for row in flapping[0]) >= _FEWEST_ON_LINK
            if is_often or self._fault == "failed":
                causes.append(Cause(self._fault, "link", ranks_of(flapping[0]), tuple(flapping[0]), at_times=True))
        explained = {row.ends for cause in causes for row in cause.rows}
        self._left = [row for row in self._left if row.ends not in explained]
        return iter(causes)

    def _rest(self) -> Iterator[Cause]:
        """Bad pairs inside one host blame that host, if another host shows that such pairs can be good."""
        good_nodes = {row.src_node for row in self._rows if self._verdicts[row.ends].pattern is Pattern.GOOD}
        groups: dict[tuple[Kind, int | None], list[LinkRow]] = defaultdict(list)
        for row in self._with(Pattern.ALWAYS):
            within = self._inside and row.is_within_host and bool(good_nodes - {row.src_node})
            groups[("host", row.src_node) if within else ("undecided", None)].append(row)
        yield from (Cause(self._fault, kind, ranks_of(rows), tuple(rows)) for (kind, _), rows in groups.items())
        if rows := self._with(Pattern.AT_TIMES):
            yield Cause(self._fault, "unsteady", ranks_of(rows), tuple(rows), at_times=True)
