"""Finds a set of ranks that do well with each other and badly with the rest."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean

from ccbench.analysis.links.schedule import Pair

FEWEST_PAIRS = 4  # two against two
_MOST_SWEEPS = 10

Graph = Mapping[int, Mapping[int, int]]
"""Each rank's partners: 1 where the pair is bad in either direction, -1 where it is clear."""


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
    """Each spans two units or more, and most pairs that leave it are bad. Not all: a light round loads no uplink."""
    if len(bad) < FEWEST_PAIRS:
        return []
    graph: dict[int, dict[int, int]] = defaultdict(dict)
    for sign, pairs in ((-1, clear), (1, bad)):
        for one, other in pairs:
            graph[one][other] = graph[other][one] = sign
    shares = {rank: fmean(sign > 0 for sign in partners.values()) for rank, partners in graph.items()}
    half_of_worst = max(shares.values()) / 2
    guesses = [{rank for rank in graph if shares[rank] > half_of_worst}, _two_coloured(graph, shares)]
    side = max((_improved(graph, guess) for guess in guesses), key=lambda side: sum(_leaving(graph, side).values()))
    side = min(side, set(graph) - side, key=lambda side: (len(side), min(graph) in side))
    first_of_unit = {units[rank]: rank for rank in side}
    bonds = [(rank, other) for rank in side for other, sign in graph[rank].items() if sign < 0 and other in side]
    bonds += [(rank, first_of_unit[units[rank]]) for rank in side]
    return [island for island in components(bonds) if _is_cut_off(graph, island, units)]


def _leaving(graph: Graph, side: set[int]) -> dict[Pair, int]:
    return {(rank, other): sign for rank in side for other, sign in graph[rank].items() if other not in side}


def _two_coloured(graph: Graph, shares: Mapping[int, float]) -> set[int]:
    """Bad pairs join the two sides of a cut. Of each connected part, the colour that fares worse."""
    side: set[int] = set()
    colours: dict[int, bool] = {}
    for start in sorted(graph, key=lambda rank: -shares[rank]):
        if start in colours or not shares[start]:
            continue
        colours[start], part = True, [start]
        for rank in part:
            found = [other for other, sign in graph[rank].items() if sign > 0 and other not in colours]
            colours |= dict.fromkeys(found, not colours[rank])
            part += found
        halves = ([rank for rank in part if colours[rank] == colour] for colour in (True, False))
        side.update(max(halves, key=lambda half: fmean(shares[rank] for rank in half)))
    return side


def _improved(graph: Graph, guess: set[int]) -> set[int]:
    """Moves ranks across for as long as that puts more bad pairs on the cut, or fewer clear ones."""
    side = set(guess)
    for _ in range(_MOST_SWEEPS):
        before = set(side)
        for rank, partners in graph.items():
            inside = rank in side
            if sum(sign if (other in side) == inside else -sign for other, sign in partners.items()) > 0:
                side ^= {rank}
        if side == before:
            break
    return side


def _is_cut_off(graph: Graph, island: set[int], units: Mapping[int, Hashable]) -> bool:
    leaving = _leaving(graph, island)
    bad = [pair for pair, sign in leaving.items() if sign > 0]
    on_each_side = (len({units[rank] for rank in ends}) for ends in zip(*bad, strict=True))
    return len(bad) >= FEWEST_PAIRS and 2 * len(bad) > len(leaving) and min(on_each_side) > 1
