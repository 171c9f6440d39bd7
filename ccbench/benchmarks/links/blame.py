"""From a scan's bad pairs to the smallest causes that explain them.

Every rank has two sides: its sending and its receiving. A pair is only as good as the worse of the two sides that it
uses, so a side that did well with any partner is not what limits another pair. Such a side is *cleared*. Causes are
sought in this order, and each takes the pairs that it explains away from the next:

1. A side that is never cleared is blamed if it was bad with at least two partners that are cleared.
2. A set of ranks that do well among themselves and badly with the rest is a cut: a switch or its uplink.
3. A side that is cleared but was bad more often than good, with three or more partners, is blamed all the same.
4. A bad pair of two cleared sides is that link alone.
5. What remains is undecided, and nobody is blamed for it.

Four hosts with one rank each, in GB/s from the rank on the left to the rank on top:

        0    1    2    3
    0   -   48   48   48
    1  48    -   48   20
    2  12   12    -   12
    3  48   48   48    -

Every receiving side has a good pair, and so has every sending side but rank 2's. That one was slow to three cleared
receivers, so step 1 blames rank 2 for sending; ranks 0, 1 and 3 are not suspected for having been its partners. The
pair from 1 to 3 is left. Both of its sides are cleared, so step 4 names the link, and no host. With only two ranks no
partner could be cleared, and a slow pair would stay undecided.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ccbench.benchmarks.links import cuts
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.schedule import pair_of
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.benchmarks.links.thresholds import places
from ccbench.core.topology import Pair

Symptom = Literal["slow", "failed", "wrong"]
Kind = Literal["host", "rank", "rail", "cut", "link", "undecided"]
SENDING, RECEIVING = "sending", "receiving"
Side = tuple[int, str]
_FEWEST_ON_RAIL = 3


@dataclass(frozen=True)
class Cause:
    symptom: Symptom
    kind: Kind
    ranks: tuple[int, ...]  # of a cut, its smaller side
    rows: tuple[LinkRow, ...]  # the bad pairs that point to it
    side: str = ""  # where it is one side of these ranks

    @property
    def inside(self) -> bool:
        return self.rows[0].path == SCALEUP


def pair(row: LinkRow) -> Pair:
    return pair_of(row.src_rank, row.dst_rank)


def ranks_of(rows: Iterable[LinkRow]) -> tuple[int, ...]:
    return tuple(sorted({rank for row in rows for rank in (row.src_rank, row.dst_rank)}))


def _sides(row: LinkRow) -> tuple[Side, Side]:
    return (row.src_rank, SENDING), (row.dst_rank, RECEIVING)


def explain(symptom: Symptom, rows: Sequence[LinkRow], bad: Sequence[LinkRow], clear: Sequence[LinkRow]) -> list[Cause]:
    """Scale-up and the network are different hardware, so neither speaks for the other."""
    causes: list[Cause] = []
    for inside in (True, False):
        if own_bad := [row for row in bad if (row.path == SCALEUP) == inside]:
            own_rows, own_clear = ([row for row in some if (row.path == SCALEUP) == inside] for some in (rows, clear))
            causes += _Fabric(symptom, own_rows, own_bad, own_clear).causes()
    return causes


class _Fabric:
    """Each step takes the pairs that it explains out of `_bad`."""

    def __init__(self, symptom: Symptom, rows: list[LinkRow], bad: list[LinkRow], clear: list[LinkRow]) -> None:
        self._symptom, self._rows, self._bad, self._clear = symptom, rows, bad, clear
        self._inside = rows[0].path == SCALEUP
        self._cleared = Counter(side for row in clear for side in _sides(row))
        self._nodes = {row.src_rank: row.src_node for row in rows} | {row.dst_rank: row.dst_node for row in rows}
        self._units: dict[int, Hashable] = {rank: rank if self._inside else node for rank, node in self._nodes.items()}

    def causes(self) -> list[Cause]:
        culprits = self._never_good()
        found = list(self._cuts())
        culprits |= self._mostly_bad()
        return [*self._gathered(culprits), *found, *self._links(), *self._rest()]

    def _accusations(self) -> dict[Side, list[LinkRow]]:
        """For each side, its bad pairs with partners that are known to be good."""
        accused = defaultdict(list)
        for row in self._bad:
            for side, partner in (_sides(row), _sides(row)[::-1]):
                if self._cleared[partner]:
                    accused[side].append(row)
        return accused

    def _never_good(self) -> dict[Side, list[LinkRow]]:
        culprits = {side: own for side, own in self._accusations().items() if len(own) > 1 and not self._cleared[side]}
        self._bad = [row for row in self._bad if not any(side in culprits for side in _sides(row))]
        return culprits

    def _mostly_bad(self) -> dict[Side, list[LinkRow]]:
        """A fault that comes and goes. Wrong data needs no majority, since no noise makes it."""
        culprits: dict[Side, list[LinkRow]] = {}
        for side, accusing in sorted(self._accusations().items(), key=lambda item: -len(item[1])):
            own = [row for row in accusing if not any(end in culprits for end in _sides(row))]
            partners = len({self._units[row.dst_rank if side[1] == SENDING else row.src_rank] for row in own})
            usually_bad = partners >= 3 and len(own) > self._cleared[side]
            if usually_bad or (self._symptom == "wrong" and partners >= 2):
                culprits[side] = own
        self._bad = [row for row in self._bad if not any(side in culprits for side in _sides(row))]
        return culprits

    def _cuts(self) -> Iterator[Cause]:
        if len(self._bad) < cuts.FEWEST_PAIRS:
            return
        touched, clear = ranks_of(self._bad), {pair(row) for row in self._clear}
        for part in cuts.components(map(pair, self._rows)):
            own_clear = set() if part.isdisjoint(touched) else {ends for ends in clear if ends[0] in part}
            while own_clear and (
                found := cuts.islands({pair(row) for row in self._bad if row.src_rank in part}, own_clear, self._units)
            ):
                for island in found:
                    across = [row for row in self._bad if (row.src_rank in island) != (row.dst_rank in island)]
                    self._bad = [row for row in self._bad if (row.src_rank in island) == (row.dst_rank in island)]
                    own_clear -= set(map(pair, across))
                    if across:
                        yield Cause(self._symptom, "cut", tuple(sorted(island)), tuple(across))

    def _gathered(self, culprits: dict[Side, list[LinkRow]]) -> Iterator[Cause]:
        """All ranks of a node are that host. The same place in most nodes is that rail's switch, and no host."""
        sizes, place = Counter(self._nodes.values()), places(self._rows) if culprits else {}
        of_node = Counter((self._nodes[rank], side) for rank, side in culprits)
        single = [
            (rank, side) for rank, side in culprits if of_node[self._nodes[rank], side] < sizes[self._nodes[rank]]
        ]
        on_rail = Counter((place[rank], side) for rank, side in single)
        groups: dict[tuple[Kind, int | None, str], list[int]] = defaultdict(list)
        for rank, side in sorted(culprits):
            if of_node[node := self._nodes[rank], side] == sizes[node]:
                groups["host", node, side].append(rank)
            elif on_rail[place[rank], side] >= max(_FEWEST_ON_RAIL, len(sizes) // 2 + 1):
                groups["rail", place[rank], side].append(rank)
            else:
                groups["rank", node, side].append(rank)
        for (kind, _, side), ranks in groups.items():
            rows = tuple(row for rank in ranks for row in culprits[rank, side])
            yield Cause(self._symptom, kind, tuple(ranks), rows, side)

    def _links(self) -> Iterator[Cause]:
        links, rest = defaultdict(list), []
        for row in self._bad:
            if all(self._cleared[side] for side in _sides(row)):
                links[frozenset((self._units[row.src_rank], self._units[row.dst_rank]))].append(row)
            else:
                rest.append(row)
        self._bad = rest
        yield from (Cause(self._symptom, "link", ranks_of(rows), tuple(rows)) for rows in links.values())

    def _rest(self) -> Iterator[Cause]:
        """Pairs that lie within one host are that host's, if another host shows that they can be good."""
        good_nodes = {row.src_node for row in self._clear}
        groups: dict[tuple[Kind, int | None], list[LinkRow]] = defaultdict(list)
        for row in self._bad:
            within = self._inside and row.src_node == row.dst_node and bool(good_nodes - {row.src_node})
            groups[("host", row.src_node) if within else ("undecided", None)].append(row)
        yield from (Cause(self._symptom, kind, ranks_of(rows), tuple(rows)) for (kind, _), rows in groups.items())
