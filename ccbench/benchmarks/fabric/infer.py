"""Finds the leaves from which pairs slow each other.

In each round all hosts run in pairs, both ways at once. A pair that is slower than both its ends are elsewhere has
crossed a full uplink, so its hosts are on different leaves. A fast pair proves less: it may have crossed an uplink with
room to spare. Only where most pairs of its round were slow does it suggest one leaf. The leaves are the fewest groups
that keep all slow pairs apart.

With the leaves 0,1,2 and 3,4,5 at 1.5 to 1, the rounds 0-3 1-4 2-5 and 0-4 1-5 2-3 are slow, and 0-1 3-4 2-5 is not.
The six slow pairs make a ring, and there is one way to split that in two.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from ccbench.benchmarks.fabric.tree import Flow, Tree
from ccbench.benchmarks.links.schedule import pair_of

MeasurePairs = Callable[[Sequence[Flow]], Sequence[float]]
"""Runs the pairs at once, and gives each one's mean rate of its two directions."""

_SLOW, _FAST = 0.8, 0.88  # of what the ends reach elsewhere
_FULL_ROUND = 0.6  # the share of slow pairs from which nearly every uplink was full
_FEWEST_ROUNDS = 20
_SETTLED_ROUNDS = 8  # that must leave the leaves as they are
_CANDIDATES = 24  # that a host chooses its partner from


@dataclass(frozen=True)
class Inference:
    leaves: list[list[int]]  # a host that is slow with all partners is in none
    apart: dict[int, set[int]]  # those that each host was slow with
    is_clear: bool  # further rounds did not change the leaves, and pairs within them are fast
    rounds_GBps: list[float]  # what all pairs of a round carried one way
    expected_GBps: float  # and what their NICs can

    def moved(self, tree: Tree) -> dict[int, int]:
        """Each host that is slow with its own leaf and belongs to another, with a host of that other leaf."""
        group_of = {host: number for number, leaf in enumerate(self.leaves) for host in leaf}
        anchors = defaultdict(list)  # in each group, a host of every leaf that is mostly there
        strays = []
        for leaf in tree.leaves:
            for group, count in Counter(group_of[host] for host in leaf if host in group_of).most_common(1):
                if 2 * count > len(leaf):
                    staying = {host for host in leaf if group_of.get(host) == group}
                    anchors[group].append(min(staying))
                    strays += [host for host in leaf if host not in staying and self.apart[host] & staying]
        return {host: anchors[group_of[host]][0] for host in strays if len(anchors[group_of[host]]) == 1}

    def contradicted(self, tree: Tree) -> set[int]:
        """The hosts that are slow with another of their own leaf."""
        return {host for leaf in tree.leaves for host in leaf if self.apart[host].intersection(leaf)}


class _PairRounds:
    def __init__(self, nhosts: int, measure: MeasurePairs) -> None:
        self.nhosts, self._measure = nhosts, measure
        self.rounds: list[dict[Flow, float]] = []
        self.best = [0.0] * nhosts
        self.times: Counter[Flow] = Counter()
        self.apart: dict[int, set[int]] = defaultdict(set)
        self.together: Counter[Flow] = Counter()
        self._repeated: set[int] = set()

    def add(self, pairs: Sequence[Flow]) -> dict[Flow, float]:
        self.rounds.append(rates := dict.fromkeys(pairs, 0.0))
        self.times.update(pairs)
        self._run(rates)
        return rates

    def _run(self, rates: dict[Flow, float]) -> None:
        for pair, rate in zip(list(rates), self._measure(list(rates)), strict=True):
            rates[pair] = max(rates[pair], rate)
            for host in pair:
                self.best[host] = max(self.best[host], rate)

    @property
    def level(self) -> float:
        """Of the best hosts, but not of the luckiest pair."""
        return sorted(self.best)[-max(3, self.nhosts // 50)]

    def slow_pairs(self, rates: dict[Flow, float]) -> list[Flow]:
        best, level = self.best, self.level
        return [(a, b) for (a, b), rate in rates.items() if rate < _SLOW * min(best[a], best[b], level)]

    def weigh(self) -> None:
        """All rounds anew, since a host's best may have risen. A round with a new slow pair is run a second time."""
        self.apart, self.together, fast = defaultdict(set), Counter(), _FAST * self.level
        for number, rates in enumerate(self.rounds):
            slow = self.slow_pairs(rates)
            if number not in self._repeated and any(b not in self.apart[a] for a, b in slow):
                self._repeated.add(number)
                self._run(rates)
                slow = self.slow_pairs(rates)
            for one, other in slow:
                self.apart[one].add(other)
                self.apart[other].add(one)
            if slow and sum(rate < fast for rate in rates.values()) >= _FULL_ROUND * len(rates):
                self.together.update(pair for pair, rate in rates.items() if rate >= fast)

    def leaves(self) -> list[list[int]]:
        groups = {host: {host} for host in range(self.nhosts) if self.apart[host]}
        rivals = {host: set(self.apart[host]) for host in groups}  # the same set for all hosts of a group

        def merge(one: int, other: int) -> None:
            if groups[one] is not groups[other] and rivals[one].isdisjoint(groups[other]):
                kept, gone = (one, other) if len(groups[one]) >= len(groups[other]) else (other, one)
                groups[kept] |= groups[gone]
                rivals[kept] |= rivals[gone]
                for host in groups[gone]:
                    groups[host], rivals[host] = groups[kept], rivals[kept]

        for (one, other), _ in self.together.most_common():
            if one in groups and other in groups:
                merge(one, other)
        # Brélaz's colouring: next comes the group that fits the fewest leaves, and it joins the one most like it.
        firsts: list[int] = []
        barred: dict[int, set[int]] = {min(group): set() for group in groups.values()}
        while barred:
            host = max(barred, key=lambda host: (len(barred[host]), len(rivals[host])))
            if fitting := set(firsts) - barred.pop(host) - {first for first in firsts if rivals[first] & groups[host]}:
                first = max(fitting, key=lambda first: len(rivals[first] & rivals[host]))
                merge(first, host)
            else:
                firsts.append(first := host)
            for other in barred:
                if not rivals[first].isdisjoint(groups[other]):
                    barred[other].add(first)
        return sorted(sorted(groups[first]) for first in firsts)


def _by_numbering(nhosts: int) -> Iterator[list[Flow]]:
    """Hosts are mostly numbered along the leaves, so neighbours show the NICs and distant ones fill the uplinks."""
    for distance in dict.fromkeys((1, nhosts // 2, max(1, nhosts // 4))):
        yield [(host, host + distance) for host in range(nhosts - distance) if not host // distance % 2]


def _matching(hosts: Sequence[int], cost: Callable[[int, int], float], rng: random.Random) -> list[Flow]:
    free, pairs = rng.sample(hosts, len(hosts)), []
    while len(free) > 1:
        host = free.pop()
        place = min(range(max(0, len(free) - _CANDIDATES), len(free)), key=lambda place: cost(host, free[place]))
        pairs.append(pair_of(host, free.pop(place)))
    return pairs


def _next_pairs(evidence: _PairRounds, leaves: list[list[int]], rng: random.Random) -> list[Flow]:
    """In turn: pairs that have seldom met; pairs across the supposed leaves; and both, to try a leaf under load."""
    leaf_of = {host: number for number, leaf in enumerate(leaves) for host in leaf}
    hosts, turn = list(range(evidence.nhosts)), len(evidence.rounds) % 3

    def met(one: int, other: int) -> float:
        return evidence.times[pair_of(one, other)]

    def across(one: int, other: int) -> float:
        return 2 * (leaf_of.get(one, -1) == leaf_of.get(other, -2)) + (other in evidence.apart[one])

    if not leaves or turn == 0:
        return _matching(hosts, met, rng)
    probes = []
    for leaf in leaves if turn == 2 else ():
        probes += _matching(rng.sample(leaf, len(leaf) // 4), met, rng)
    rest = sorted(set(hosts).difference(*probes))
    options = [_matching(rest, across, rng) for _ in range(8 if len(rest) <= _CANDIDATES else 1)]
    return probes + min(options, key=lambda pairs: sum(across(*pair) for pair in pairs))


def infer_leaves(nhosts: int, measure: MeasurePairs, rng: random.Random) -> Inference:
    """For four hosts or more. With S leaves it takes on the order of S log S rounds."""
    evidence = _PairRounds(nhosts, measure)
    leaves: list[list[int]] = []
    for pairs in _by_numbering(nhosts):
        evidence.add(pairs)
    unchanged, is_clear = 0, False
    while not is_clear and len(evidence.rounds) < _most_rounds(len(leaves), nhosts):
        # Weighing takes longer than a round where there are many hosts, so it waits for several.
        for _ in range(batch := 1 + nhosts // 64):
            evidence.add(_next_pairs(evidence, leaves, rng))
        evidence.weigh()
        leaves, before = evidence.leaves(), leaves
        unchanged = unchanged + batch if leaves == before else 0
        if len(evidence.rounds) >= _FEWEST_ROUNDS and unchanged >= max(_SETTLED_ROUNDS, len(leaves)):
            within = [
                pair for leaf in leaves for pair in _matching(leaf, lambda a, b: evidence.times[pair_of(a, b)], rng)
            ]
            is_clear = not leaves or (bool(within) and not evidence.slow_pairs(evidence.add(within)))
    is_clear = is_clear and _are_distinct(leaves, evidence.apart)
    full = [sum(rates.values()) for rates in evidence.rounds if len(rates) == nhosts // 2]
    return Inference(leaves, evidence.apart, is_clear, full, evidence.level * (nhosts // 2))


def _most_rounds(leaves: int, nhosts: int) -> float:
    leaves = min(leaves, nhosts // 2)
    return 3 * _FEWEST_ROUNDS + 2 * leaves * math.log2(max(1, leaves))


def _are_distinct(leaves: list[list[int]], apart: dict[int, set[int]]) -> bool:
    """One slow pair is a bad route or bad luck. Between two leaves there are several."""
    return all(
        sum(len(apart[host].intersection(other)) for host in one) >= min(3, len(one) * len(other))
        for one, other in combinations(leaves, 2)
    ) and (not leaves or 2 * sum(len(leaf) > 1 for leaf in leaves) > len(leaves))
