"""From pairs that were slow only now and then to the host, rank or link that explains them.

A measurement is evidence only if its pair was *singled out*: it was slow while the pairs that ran beside it were not,
and neither end waited for a CPU. If those moments were mere noise, they would fall on every pair alike. So a suspect
is blamed when it has so many more than its share that chance would not give any suspect as many.

Four hosts, each pair measured equally often. What node2 sends is a quarter of all measurements. Seven were singled
out, and node2 sent all of them: by chance that is (1/4)^7, or 0.006%. There are 12 such suspects (four hosts sending,
receiving or both) so it is 0.07% for any of them, which is under `CHANCE`. With four of four it would be 4.7%, and
the scan goes on measuring.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ccbench.benchmarks.links.blame import RECEIVING, SENDING, Cause, Kind, ends, ranks_of
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.topology import Pair
from ccbench.measure.stats import chance_of_at_least

CHANCE = 0.005
# Of a suspect's slow moments. Hosts behind a flapping uplink are slow together, and singled out only by luck.
_LEAST_SINGLED_OUT = 0.4
_TIMES_AS_OFTEN = 2.5  # as the others. With half of the cluster behind such an uplink, hosts differ by up to two
_FEWEST = 3  # moments, however unlikely fewer are


class _Suspect(NamedTuple):
    kind: Kind
    who: tuple[int | None, ...]  # a node, a rank, or a link's two ends
    side: str


def intermittent_causes(rows: Sequence[LinkRow]) -> Iterator[Cause]:
    """`rows` are those that no steady fault explains."""
    for inside in (True, False):
        yield from _Suspects([row for row in rows if (row.path == SCALEUP) == inside], inside).causes()


def _hits(rows: Iterable[LinkRow]) -> int:
    return sum(row.times_singled_out for row in rows)


def _slow(rows: Iterable[LinkRow]) -> int:
    return sum(row.times_slow - row.times_starved for row in rows)


def _tries(rows: Iterable[LinkRow]) -> int:
    return sum(row.times_loaded for row in rows)


class _Suspects:
    """Those of one fabric. Each cause takes its pairs away from the next."""

    def __init__(self, rows: list[LinkRow], inside: bool) -> None:
        self._inside, self._taken = inside, set[Pair]()
        self._all_hits, self._all_slow, self._all_tries = _hits(rows), _slow(rows), _tries(rows)
        self._rows_of: dict[_Suspect, list[LinkRow]] = defaultdict(list)
        self._rivals = {"link": 1.5 * len(rows)} | dict.fromkeys(("rank", "host"), 3.0 * len(ranks_of(rows)))
        hit_nodes = {node for row in rows if row.times_singled_out for node in (row.src_node, row.dst_node)}
        for row in rows if self._all_hits >= _FEWEST else ():
            if row.src_node in hit_nodes or row.dst_node in hit_nodes:
                for suspect in self._suspects_in(row):
                    self._rows_of[suspect].append(row)

    def _units(self, row: LinkRow) -> tuple[int | None, int | None]:
        return ends(row) if self._inside else (row.src_node, row.dst_node)

    def _suspects_in(self, row: LinkRow) -> set[_Suspect]:
        units = self._units(row)
        found = {_Suspect("link", units, SENDING), _Suspect("link", tuple(sorted(units, key=str)), "")}
        for rank, node, side in ((row.src_rank, row.src_node, SENDING), (row.dst_rank, row.dst_node, RECEIVING)):
            for way in (side, ""):
                found |= {_Suspect("host", (node,), way), _Suspect("rank", (rank,), way)}
        return found

    def _own(self, suspect: _Suspect) -> list[LinkRow]:
        return [row for row in self._rows_of[suspect] if ends(row) not in self._taken]

    def _chance(self, suspect: _Suspect) -> float:
        """That any suspect of its kind would have so many of the moments, were they noise."""
        own = self._own(suspect)
        hits, slow = _hits(own), _slow(own)
        if hits < _FEWEST or hits < _LEAST_SINGLED_OUT * slow:
            return 1.0
        if slow * (self._all_tries - _tries(own)) < _TIMES_AS_OFTEN * (self._all_slow - slow) * _tries(own):
            return 1.0
        # It must stand out in both: else it is no worse than others, which only had company when they were slow.
        share = _tries(own) / self._all_tries
        chances = chance_of_at_least(hits, self._all_hits, share), chance_of_at_least(slow, self._all_slow, share)
        return self._rivals[suspect.kind] * max(chances)

    def causes(self) -> Iterator[Cause]:
        open_ = [suspect for suspect, rows in self._rows_of.items() if _hits(rows) >= _FEWEST]
        while True:
            # Where a host has one rank the two tie, and the host is named.
            ranked = sorted((self._chance(suspect), suspect.kind, place) for place, suspect in enumerate(open_))
            taken_before = len(self._taken)
            for suspect in (open_[place] for chance, _, place in ranked if chance < CHANCE):
                if self._chance(suspect) < CHANCE and (cause := self._cause(suspect)):
                    yield cause
                    self._taken.update(map(ends, cause.rows))
                    self._all_hits -= _hits(cause.rows)
                    self._all_slow -= _slow(cause.rows)
                    self._all_tries -= _tries(cause.rows)
            if len(self._taken) == taken_before:
                return

    def _cause(self, suspect: _Suspect) -> Cause | None:
        """None while the evidence fits a host as well as one of its links."""
        own = self._own(suspect)
        if suspect.kind == "link":
            for rank in ends(own[0]):
                others = [row for row in self._own(_Suspect("rank", (rank,), "")) if row not in own]
                share = _tries(own) / (_tries(own) + _tries(others) / 2)  # the end may be at fault one way only
                # Moments that prove nothing against the end still keep it from being cleared.
                elsewhere = sum(row.times_slow for row in others)
                if chance_of_at_least(_hits(own), _hits(own) + elsewhere, share) > 0.05:
                    return None
            return Cause("intermittent", "link", ranks_of(own), tuple(own))
        by_link = Counter[frozenset[int | None]]()
        # A pair that was never fine may be a bad route, whose repeated measurements are no independent moments.
        for row in (row for row in own if row.times_slow < row.times_loaded + row.times_alone):
            by_link[frozenset(self._units(row))] += row.times_singled_out
        if by_link.total() - max(by_link.values(), default=0) < 2:
            return None
        nodes = {row.src_rank: row.src_node for row in own} | {row.dst_rank: row.dst_node for row in own}
        of_host = suspect.kind == "host"
        ranks = [rank for rank, node in sorted(nodes.items()) if (node if of_host else rank) in suspect.who]
        return Cause("intermittent", suspect.kind, tuple(ranks), tuple(own), suspect.side)
