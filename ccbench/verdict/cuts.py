"""Finds a set of ranks that do well among themselves and badly with the rest: a switch or its uplink, and no host.

Six hosts, where x is a bad pair and . a clear one:

        0 1 2 3 4 5
    0   - . . . x x
    1   . - . . x x
    2   . . - . x .
    3   . . . - x x
    4   x x x x - .
    5   x x . x . -

Hosts 4 and 5 are an island: 7 of the 8 pairs that leave it are bad, and the pair inside it is clear. Each pair gets a
weight, and the search looks for the division of the ranks with the most weight across it. That is the maximum cut
problem, so the search starts from two guesses and improves each, one rank at a time.

A *unit* is what hangs on a switch as a whole, usually a node.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean

from ccbench.core.topology import Pair

FEWEST_PAIRS = 4  # two against two
_MOST_SWEEPS = 10
_BAD, _CLEAR = 4, -1  # a bad pair is the firmer evidence: in a light round, a pair across a cut can be clear

Graph = Mapping[int, Mapping[int, int]]
"""Each rank's partners. Their weight is _BAD if the pair is bad in either direction, and else _CLEAR."""


def components(pairs: Iterable[Pair]) -> list[set[int]]:
    """The sets of ranks that these pairs connect."""
    joined: dict[int, set[int]] = {}
    for one, other in pairs:
        large, small = joined.setdefault(one, {one}), joined.setdefault(other, {other})
        if large is not small:
            large, small = (large, small) if len(large) >= len(small) else (small, large)
            large |= small
            joined.update(dict.fromkeys(small, large))
    return list({id(ranks): ranks for ranks in joined.values()}.values())


def islands(bad: set[Pair], clear: set[Pair], units: Mapping[int, Hashable]) -> list[set[int]]:
    """The sets of ranks that are cut off. Each spans two units or more, and most pairs that leave it are bad."""
    if len(bad) < FEWEST_PAIRS:
        return []
    graph: dict[int, dict[int, int]] = defaultdict(dict)
    for weight, pairs in ((_CLEAR, clear), (_BAD, bad)):
        for one, other in pairs:
            graph[one][other] = graph[other][one] = weight
    bad_shares = {rank: fmean(weight > 0 for weight in partners.values()) for rank, partners in graph.items()}
    half_of_worst = max(bad_shares.values()) / 2
    guesses = [{rank for rank in graph if bad_shares[rank] > half_of_worst}, _two_coloured(graph, bad_shares)]
    sides = [_improved(graph, guess) for guess in guesses]
    sides += [_improved(graph, _whole_units(graph, side, units)) for side in sides]
    # Take the cut with the most weight across it. In a tie, the later ones win, which keep units whole.
    side = max(reversed(sides), key=lambda side: sum(_leaving(graph, side).values()))
    # Of its two sides, the smaller one is cut off. Of two equal ones, it is the one without the first rank.
    side = min(side, set(graph) - side, key=lambda side: (len(side), min(graph) in side))
    # A rank that does well with the other side does not belong.
    side -= {rank for rank in side if sum(weight for other, weight in graph[rank].items() if other not in side) < 0}
    # The side may be several switches. Ranks are on the same island if they do well together, or share a unit.
    one_of_unit = {units[rank]: rank for rank in side}
    bonds = [(rank, other) for rank in side for other, weight in graph[rank].items() if weight < 0 and other in side]
    bonds += [(rank, one_of_unit[units[rank]]) for rank in side]
    return [island for island in components(bonds) if _is_cut_off(graph, island, units)]


def _leaving(graph: Graph, side: set[int]) -> dict[Pair, int]:
    return {(rank, other): weight for rank in side for other, weight in graph[rank].items() if other not in side}


def _two_coloured(graph: Graph, shares: Mapping[int, float]) -> set[int]:
    """A guess from the bad pairs alone. Each crosses the cut, so its two ranks get opposite colours.

    Of each connected part, the colour whose ranks have the larger share of bad pairs is returned.
    """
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
    """Puts each unit on the side where most of its ranks are. A sampled scan says little about a single rank."""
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
    units_inside, units_outside = {units[inside] for inside, _ in bad}, {units[outside] for _, outside in bad}
    is_more_than_one_host = len(units_inside) > 1 and len(units_outside) > 1
    return len(bad) >= FEWEST_PAIRS and 2 * len(bad) > len(leaving) and is_more_than_one_host
