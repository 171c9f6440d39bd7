"""The smallest causes that explain a set of bad pairs.

It rests on one fact: a rank's sending or receiving side that did well with any partner is not what limits another.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ccbench.analysis.links import cuts
from ccbench.analysis.links.schedule import Pair, pair_of
from ccbench.analysis.links.standards import places
from ccbench.config.links import SCALEUP
from ccbench.results.records import LinkRow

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
            if partners >= 2 if self._symptom == "wrong" else partners >= 3 and len(own) > self._cleared[side]:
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
            within = self._inside and row.src_node == row.dst_node and len(good_nodes) > (row.src_node in good_nodes)
            groups[("host", row.src_node) if within else ("undecided", None)].append(row)
        yield from (Cause(self._symptom, kind, ranks_of(rows), tuple(rows)) for (kind, _), rows in groups.items())
