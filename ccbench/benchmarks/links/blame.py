"""From a scan's bad pairs to the smallest causes that explain them.

Every rank has two sides: its sending and its receiving. A pair is only as good as the worse of the two sides that it
uses, so a side that did well with any partner is not what limits another pair. Such a side is *cleared*. Causes are
sought in this order, and each takes the pairs that it explains away from the next:

1. A side that is never cleared is blamed if it was bad with at least two partners that are cleared.
2. A set of ranks that do well among themselves and badly with the rest is a cut: a switch or its uplink.
3. A side that is cleared but was bad more often than good, with three or more partners, is blamed all the same.
4. A bad pair of two cleared sides is that link alone.
5. What remains is undecided, and nobody is blamed for it.

Where bad links lie scattered all over, a side may collect several by chance. So it is blamed only if the rate of the
bad pairs that it does not explain would hardly give any side as many.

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
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.schedule import pair_of
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.topology import Pair
from ccbench.measure.stats import chance_of_at_least

Symptom = Literal["slow", "failed", "wrong", "intermittent"]
Kind = Literal["host", "rank", "rail", "cut", "link", "scattered", "undecided"]
SENDING, RECEIVING = "sending", "receiving"
Side = tuple[int, str]
_FEWEST_ON_RAIL = 3
FEWEST_SCATTERED = 3
_CHANCE = 0.001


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


def ends(row: LinkRow) -> Pair:
    return row.src_rank, row.dst_rank


def ranks_of(rows: Iterable[LinkRow]) -> tuple[int, ...]:
    return tuple(sorted({rank for row in rows for rank in (row.src_rank, row.dst_rank)}))


def places(rows: Iterable[LinkRow]) -> dict[int, int]:
    """Each rank's place in its node."""
    nodes = defaultdict(set)
    for row in rows:
        nodes[row.src_node].add(row.src_rank)
        nodes[row.dst_node].add(row.dst_rank)
    return {rank: place for ranks in nodes.values() for place, rank in enumerate(sorted(ranks))}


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
        bad = self._bad
        culprits = self._never_good()
        found = list(self._cuts())
        culprits |= self._mostly_bad()
        self._acquit_the_unlucky(culprits, bad)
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
        """Wrong data needs no majority, since no noise makes it."""
        culprits: dict[Side, list[LinkRow]] = {}
        for side, accusing in sorted(self._accusations().items(), key=lambda item: -len(item[1])):
            own = [row for row in accusing if not any(end in culprits for end in _sides(row))]
            partners = len({self._units[row.dst_rank if side[1] == SENDING else row.src_rank] for row in own})
            usually_bad = partners >= 3 and len(own) > self._cleared[side]
            if usually_bad or (self._symptom == "wrong" and partners >= 2):
                culprits[side] = own
        self._bad = [row for row in self._bad if not any(side in culprits for side in _sides(row))]
        return culprits

    def _acquit_the_unlucky(self, culprits: dict[Side, list[LinkRow]], all_bad: list[LinkRow]) -> None:
        scattered = [row for row in self._bad if all(self._cleared[side] for side in _sides(row))]
        if self._symptom == "wrong" or len(scattered) < FEWEST_SCATTERED:
            return
        tries = Counter(side for row in self._rows for side in _sides(row))
        hits = Counter(side for row in all_bad for side in _sides(row))
        rate = len(scattered) / (len(scattered) + len(self._clear))
        for side in list(culprits):
            if len(tries) * chance_of_at_least(hits[side], tries[side], rate) > _CHANCE:
                self._bad += culprits.pop(side)

    def _cuts(self) -> Iterator[Cause]:
        if len(self._bad) < FEWEST_PAIRS:
            return
        touched, clear = ranks_of(self._bad), {pair(row) for row in self._clear}
        for part in components(map(pair, self._rows)):
            own_clear = set() if part.isdisjoint(touched) else {way for way in clear if way[0] in part}
            while own_clear and (
                found := islands({pair(row) for row in self._bad if row.src_rank in part}, own_clear, self._units)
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


FEWEST_PAIRS = 4  # two against two
_MOST_SWEEPS = 10
_BAD, _CLEAR = 4, -1  # a bad pair is the firmer evidence: in a light round, a pair across a cut can be clear

Graph = Mapping[int, Mapping[int, int]]
"""Each rank's partners: _BAD where the pair is so in either direction, else _CLEAR."""


def components(pairs: Iterable[Pair]) -> list[set[int]]:
    joined: dict[int, set[int]] = {}
    for one, other in pairs:
        large, small = joined.setdefault(one, {one}), joined.setdefault(other, {other})
        if large is not small:
            large, small = (large, small) if len(large) >= len(small) else (small, large)
            large |= small
            joined.update(dict.fromkeys(small, large))
    return list({id(ranks): ranks for ranks in joined.values()}.values())


def islands(bad: set[Pair], clear: set[Pair], units: Mapping[int, Hashable]) -> list[set[int]]:
    """Each spans two units or more, and most pairs that leave it are bad."""
    if len(bad) < FEWEST_PAIRS:
        return []
    graph: dict[int, dict[int, int]] = defaultdict(dict)
    for weight, pairs in ((_CLEAR, clear), (_BAD, bad)):
        for one, other in pairs:
            graph[one][other] = graph[other][one] = weight
    shares = {rank: fmean(weight > 0 for weight in partners.values()) for rank, partners in graph.items()}
    half_of_worst = max(shares.values()) / 2
    guesses = [{rank for rank in graph if shares[rank] > half_of_worst}, _two_coloured(graph, shares)]
    sides = [_improved(graph, guess) for guess in guesses]
    sides += [_improved(graph, _whole_units(graph, side, units)) for side in sides]
    side = max(reversed(sides), key=lambda side: sum(_leaving(graph, side).values()))
    side = min(side, set(graph) - side, key=lambda side: (len(side), min(graph) in side))
    side -= {rank for rank in side if sum(weight for other, weight in graph[rank].items() if other not in side) < 0}
    first_of_unit = {units[rank]: rank for rank in side}
    bonds = [(rank, other) for rank in side for other, weight in graph[rank].items() if weight < 0 and other in side]
    bonds += [(rank, first_of_unit[units[rank]]) for rank in side]
    return [island for island in components(bonds) if _is_cut_off(graph, island, units)]


def _leaving(graph: Graph, side: set[int]) -> dict[Pair, int]:
    return {(rank, other): weight for rank in side for other, weight in graph[rank].items() if other not in side}


def _two_coloured(graph: Graph, shares: Mapping[int, float]) -> set[int]:
    """Bad pairs join the two sides of a cut. Of each connected part, the colour that fares worse."""
    side: set[int] = set()
    colours: dict[int, bool] = {}
    for start in sorted(graph, key=lambda rank: -shares[rank]):
        if start in colours or not shares[start]:
            continue
        colours[start], part = True, [start]
        for rank in part:
            found = [other for other, weight in graph[rank].items() if weight > 0 and other not in colours]
            colours |= dict.fromkeys(found, not colours[rank])
            part += found
        halves = ([rank for rank in part if colours[rank] == colour] for colour in (True, False))
        side.update(max(halves, key=lambda half: fmean(shares[rank] for rank in half)))
    return side


def _whole_units(graph: Graph, side: set[int], units: Mapping[int, Hashable]) -> set[int]:
    """A node mostly hangs on one switch, so a rank of which a sample says little goes with the others."""
    votes: Counter[Hashable] = Counter()
    for rank in graph:
        votes[units[rank]] += 1 if rank in side else -1
    return {rank for rank in graph if votes[units[rank]] > 0}


def _improved(graph: Graph, guess: set[int]) -> set[int]:
    """Moves ranks across for as long as that puts more bad pairs on the cut, or fewer clear ones."""
    side = set(guess)
    for _ in range(_MOST_SWEEPS):
        before = set(side)
        for rank, partners in graph.items():
            inside = rank in side
            if sum(weight if (other in side) == inside else -weight for other, weight in partners.items()) > 0:
                side ^= {rank}
        if side == before:
            break
    return side


def _is_cut_off(graph: Graph, island: set[int], units: Mapping[int, Hashable]) -> bool:
    leaving = _leaving(graph, island)
    bad = [pair for pair, weight in leaving.items() if weight > 0]
    on_each_side = (len({units[rank] for rank in side}) for side in zip(*bad, strict=True))
    return len(bad) >= FEWEST_PAIRS and 2 * len(bad) > len(leaving) and min(on_each_side) > 1
