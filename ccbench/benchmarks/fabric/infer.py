"""Finds the leaves from which pairs slow each other.

In each round all hosts run in pairs, both ways at once. A pair that is slower than both its ends are elsewhere has
crossed a full uplink, so its hosts are on different leaves. A fast pair proves less: it may have crossed an uplink with
room to spare. Only where most pairs of its round were slow does it suggest one leaf. The leaves are the fewest groups
that keep all slow pairs apart.

With the leaves 0,1,2 and 3,4,5 at 1.5 to 1, the rounds 0-3 1-4 2-5 and 0-4 1-5 2-3 are slow, and 0-1 3-4 2-5 is not.
The six slow pairs make a ring, and there is one way to split that in two.

That no pair was slow proves only as much as the rounds loaded each uplink. A few hosts can be split in few ways, so
each way gets a round in which all pairs cross it. Among more, random pairs load a large leaf's uplinks only by half.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import median

from ccbench.benchmarks.fabric.row import INFERRED
from ccbench.benchmarks.fabric.tree import Flow, Tree
from ccbench.benchmarks.links.schedule import pair_of

MeasurePairs = Callable[[Sequence[Flow]], Sequence[float]]
"""Runs the pairs at once, and gives each one's mean rate of its two directions."""

MOST_HOSTS_SPLIT_EVERY_WAY = 12  # which takes about 35 rounds; each further two hosts would double them
_SLOW, _FAST = 0.8, 0.88  # shares of what a pair's hosts reach with other partners
HIDDEN_RATIO = 2 / _SLOW  # up to this oversubscription, an uplink that is only half loaded slows no pair
_FULL_ROUND = 0.6  # where this share of a round's pairs is slow, nearly every uplink was full
_SHORT_ROUND = 0.93  # a round that carries less than this share of what its pairs should is run again
_RUNS_OF_SHORT_ROUND, _MOST_SHORT_ROUNDS = 3, 4
_FEWEST_ROUNDS = 20
_ROUNDS_ACROSS_SUSPECT = 3  # for a split of the hosts that all slow pairs cross
_SETTLED_ROUNDS = 8  # the inference ends once this many rounds have not changed the leaves
_RANDOM_CHECKS = 3  # rounds within a topology's leaves, and as many among all hosts
_CANDIDATES = 24  # a host's partner, or a round across a split, is the best of this many random ones


def may_hide_uplinks(leaves: str, has_uplinks: bool, nhosts: int) -> bool:
    """No leaves were found, but among so many hosts the pairs were random, and may have filled no uplink."""
    return leaves == INFERRED and not has_uplinks and nhosts > MOST_HOSTS_SPLIT_EVERY_WAY


@dataclass(frozen=True)
class PairTotals:
    """The one-way total of each round in which all hosts ran, scaled as if every NIC were healthy."""

    rounds_GBps: list[float]
    expected_GBps: float


@dataclass(frozen=True)
class Inference:
    leaves: list[list[int]]  # a host that is slow with all partners is in none
    apart: dict[int, set[int]]  # for each host, the hosts that it was slow with
    is_clear: bool  # further rounds did not change the leaves, and pairs within them are fast
    totals: PairTotals
    usual_GBps: float  # of a pair that no uplink holds back

    def moved(self, tree: Tree) -> dict[int, int]:
        """Maps each host that the topology has misplaced to some host of the leaf that it is really on.

        With the topology 0,1,2 | 3,4,5 and the inferred groups 0,1,5 | 2,3,4, most of the first leaf is in the first
        group and most of the second in the second. So 2 and 5 have strayed, and the result is {2: 3, 5: 0}.
        """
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
        return _slow_within(tree, self.apart)


class _PairRounds:
    """The rounds so far. `apart` has the pairs that were slow, and `together` those that were fast amid slow ones."""

    def __init__(self, nhosts: int, measure: MeasurePairs) -> None:
        self.nhosts, self._measure = nhosts, measure
        self.rounds: list[dict[Flow, float]] = []
        self.best = [0.0] * nhosts
        self._times: Counter[Flow] = Counter()
        self.apart: dict[int, set[int]] = defaultdict(set)
        self.together: Counter[Flow] = Counter()
        self._repeated: set[int] = set()  # rounds, by their numbers

    def add(self, pairs: Sequence[Flow]) -> dict[Flow, float]:
        self.rounds.append(rates := dict.fromkeys(pairs, 0.0))
        self._times.update(pairs)
        if pairs:
            self._run(rates)
        return rates

    def times_met(self, one: int, other: int) -> int:
        return self._times[pair_of(one, other)]

    def _run(self, rates: dict[Flow, float]) -> None:
        for pair, rate in zip(list(rates), self._measure(list(rates)), strict=True):
            rates[pair] = max(rates[pair], rate)
            for host in pair:
                self.best[host] = max(self.best[host], rate)

    @property
    def level(self) -> float:
        """The rate of the best hosts. The first two may be one lucky pair, so it takes the third or a later one."""
        return sorted(self.best)[-max(3, self.nhosts // 50)]

    def slow_pairs(self, rates: dict[Flow, float]) -> list[Flow]:
        best, level = self.best, self.level
        return [(a, b) for (a, b), rate in rates.items() if rate < _SLOW * min(best[a], best[b], level)]

    def weigh(self) -> None:
        """Sorts the pairs of all rounds into `apart` and `together` again, since a host's best rate may have risen.

        A round with a new slow pair is run a second time first, so that one disturbance keeps no hosts apart.
        """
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

    def totals(self) -> PairTotals:
        """The worst round is run again if it fell short, so that one disturbed moment does not stand for the fabric."""
        whole = [rates for rates in self.rounds if len(rates) == self.nhosts // 2]
        # A host's best is its luckiest. The usual pair of the best round is what a NIC can do.
        usual_GBps = max(median(rates.values()) for rates in self.rounds if rates)

        def share(number: int) -> float:
            due = sum(min(self.best[one], self.best[other], usual_GBps) for one, other in whole[number])
            return sum(whole[number].values()) / due

        runs: Counter[int] = Counter()
        for _ in range(_MOST_SHORT_ROUNDS * _RUNS_OF_SHORT_ROUND):
            worst = min(range(len(whole)), key=share)
            if share(worst) >= _SHORT_ROUND or 1 + runs[worst] >= _RUNS_OF_SHORT_ROUND:
                break
            runs[worst] += 1
            self._run(whole[worst])
        expected_GBps = usual_GBps * (self.nhosts // 2)
        return PairTotals([share(number) * expected_GBps for number in range(len(whole))], expected_GBps)

    def leaves(self) -> list[list[int]]:
        """Merges hosts that were fast together, and then colours the groups so that no slow pair shares a leaf."""
        groups = {host: {host} for host in range(self.nhosts) if self.apart[host]}
        other_leaf = {host: set(self.apart[host]) for host in groups}  # the same set for all hosts of a group

        def merge(one: int, other: int) -> None:
            if groups[one] is not groups[other] and other_leaf[one].isdisjoint(groups[other]):
                kept, gone = (one, other) if len(groups[one]) >= len(groups[other]) else (other, one)
                groups[kept] |= groups[gone]
                other_leaf[kept] |= other_leaf[gone]
                for host in groups[gone]:
                    groups[host], other_leaf[host] = groups[kept], other_leaf[kept]

        for (one, other), _ in self.together.most_common():
            if one in groups and other in groups:
                merge(one, other)
        # Brélaz's colouring: next comes the group that fits the fewest leaves, and it joins the one most like it.
        firsts: list[int] = []  # one host of each leaf so far
        barred: dict[int, set[int]] = {min(group): set() for group in groups.values()}
        while barred:
            host = max(barred, key=lambda host: (len(barred[host]), len(other_leaf[host])))
            clashing = barred.pop(host) | {first for first in firsts if other_leaf[first] & groups[host]}
            if fitting := set(firsts) - clashing:
                first = max(fitting, key=lambda first: len(other_leaf[first] & other_leaf[host]))
                merge(first, host)
            else:
                first = host
                firsts.append(first)
            for other in barred:
                if not other_leaf[first].isdisjoint(groups[other]):
                    barred[other].add(first)
        return sorted(sorted(groups[first]) for first in firsts)


def _by_numbering(hosts: Sequence[int]) -> list[list[Flow]]:
    """Hosts are mostly numbered along the leaves, so neighbours show the NICs and distant ones fill the uplinks."""
    rounds = []
    for distance in (1, len(hosts) // 2, len(hosts) // 4):
        # Every other stretch of `distance` hosts pairs with the next: at 2, that is 0-2, 1-3, 4-6 and 5-7.
        firsts = [place for place in range(len(hosts) - distance) if distance and place // distance % 2 == 0]
        rounds.append([(hosts[place], hosts[place + distance]) for place in firsts])
    return rounds


class _Splits:
    """With few hosts, every way to split them in half gets a round in which all pairs cross the split.

    One such round fills the uplinks of any leaf within that half. But its slow pairs fit many ways to split the hosts,
    so each half that they all cross gets further rounds, with other pairs.
    """

    def __init__(self, nhosts: int) -> None:
        self._hosts = range(nhosts)
        halves = combinations(self._hosts, nhosts // 2) if nhosts <= MOST_HOSTS_SPLIT_EVERY_WAY else ()
        self._rounds_across: dict[frozenset[int], set[frozenset[Flow]]] = {frozenset(half): set() for half in halves}

    @staticmethod
    def _is_across(half: frozenset[int], pairs: Sequence[Flow]) -> bool:
        return sum((one in half) != (other in half) for one, other in pairs) == len(half)

    def note(self, pairs: Sequence[Flow]) -> None:
        for half, rounds in self._rounds_across.items():
            if self._is_across(half, pairs):
                rounds.add(frozenset(pairs))

    def untried(self, apart: dict[int, set[int]]) -> list[frozenset[int]]:
        slow = [(host, other) for host, others in apart.items() for other in others]
        found = []
        for half, rounds in self._rounds_across.items():
            fits = all((host in half) != (other in half) for host, other in slow)
            wanted = min(_ROUNDS_ACROSS_SUSPECT, len(half)) if slow else 1
            if fits and len(rounds) < wanted:
                found.append(half)
        return found

    def next_pairs(self, evidence: _PairRounds, rng: random.Random) -> list[Flow]:
        """Empty if all halves were tried. Pairs that are known to be slow would tell nothing new, so they come last."""
        if not (untried := self.untried(evidence.apart)):
            return []
        options = []
        for half in rng.choices(untried, k=_CANDIDATES):
            others = rng.sample([host for host in self._hosts if host not in half], len(half))
            options.append(list(map(pair_of, half, others)))

        def merit(pairs: list[Flow]) -> tuple[int, int]:
            known = sum(other in evidence.apart[one] for one, other in pairs)
            return -known, sum(self._is_across(half, pairs) for half in untried)

        return max(options, key=merit)


def _matching(hosts: Sequence[int], cost: Callable[[int, int], float], rng: random.Random) -> list[Flow]:
    """Random pairs, in which each host takes the cheapest of a few free partners."""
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

    def across(one: int, other: int) -> float:
        """A cost. Pairs within a leaf are the least wanted, and next those already known to be slow."""
        if one in leaf_of and leaf_of[one] == leaf_of.get(other):
            return 2
        return 1 if other in evidence.apart[one] else 0

    if not leaves or turn == 0:
        return _matching(hosts, evidence.times_met, rng)
    probes = []
    if turn == 2:
        for leaf in leaves:
            probes += _matching(rng.sample(leaf, len(leaf) // 4), evidence.times_met, rng)
    rest = sorted(set(hosts).difference(*probes))
    options = [_matching(rest, across, rng) for _ in range(8 if len(rest) <= _CANDIDATES else 1)]
    return probes + min(options, key=lambda pairs: sum(across(*pair) for pair in pairs))


def check_tree(tree: Tree, measure: MeasurePairs, rng: random.Random) -> tuple[bool, PairTotals]:
    """Whether two hosts of one leaf were slow with each other. The number of rounds does not depend on the hosts.

    Pairs within the leaves, all at once, show a leaf that is really several. Pairs among all hosts show in their total
    whether the tree lacks a thin switch further up.
    """
    evidence, hosts = _PairRounds(len(tree.paths), measure), range(len(tree.paths))
    for of_leaves in zip(*(_by_numbering(leaf) for leaf in tree.leaves), strict=True):
        evidence.add([pair for pairs in of_leaves for pair in pairs])
    for pairs in _by_numbering(hosts):
        evidence.add(pairs)
    for _ in range(_RANDOM_CHECKS):
        evidence.add([pair for leaf in tree.leaves for pair in _matching(leaf, evidence.times_met, rng)])
        evidence.add(_matching(hosts, evidence.times_met, rng))
    evidence.weigh()
    return bool(_slow_within(tree, evidence.apart)), evidence.totals()


def _slow_within(tree: Tree, apart: dict[int, set[int]]) -> set[int]:
    return {host for leaf in tree.leaves for host in leaf if apart[host].intersection(leaf)}


def infer_leaves(nhosts: int, measure: MeasurePairs, rng: random.Random) -> Inference:
    """For four hosts or more. With S leaves it takes on the order of S log S rounds.

    One disturbed moment can make a pair slow that fits no leaves, so an unclear inference is made again from the start.
    The second counts only if it accounts for the slow pairs of the first.
    """
    first = _inferred(nhosts, measure, rng)
    if first.is_clear:
        return first
    second = _inferred(nhosts, measure, rng)
    return second if second.is_clear and _accounts_for(first.apart, second, measure) else first


def _accounts_for(apart: dict[int, set[int]], found: Inference, measure: MeasurePairs) -> bool:
    """Whether it has leaves, and the pairs that were slow within one of them are fast now.

    Where several such pairs share a host, that was no passing disturbance.
    """
    pairs = [(one, other) for leaf in found.leaves for one, other in combinations(leaf, 2) if other in apart[one]]
    if not found.leaves or len(set().union(*pairs)) < 2 * len(pairs):
        return False
    return not pairs or min(measure(pairs)) >= _SLOW * found.usual_GBps


def _inferred(nhosts: int, measure: MeasurePairs, rng: random.Random) -> Inference:
    evidence, splits = _PairRounds(nhosts, measure), _Splits(nhosts)
    leaves: list[list[int]] = []
    for pairs in dict.fromkeys(map(tuple, _by_numbering(range(nhosts)))):
        evidence.add(pairs)
        splits.note(pairs)
    unchanged, is_clear = 0, False
    while not is_clear and len(evidence.rounds) < _most_rounds(len(leaves), nhosts):
        # Weighing takes longer than a round where there are many hosts, so it waits for several.
        batch = 1 + nhosts // 64
        for _ in range(batch):
            chosen = splits.next_pairs(evidence, rng) or _next_pairs(evidence, leaves, rng)
            evidence.add(chosen)
            splits.note(chosen)
        evidence.weigh()
        leaves, before = evidence.leaves(), leaves
        unchanged = unchanged + batch if leaves == before else 0
        is_settled = len(evidence.rounds) >= _FEWEST_ROUNDS and unchanged >= max(_SETTLED_ROUNDS, len(leaves))
        if is_settled and not splits.untried(evidence.apart):
            within = [pair for leaf in leaves for pair in _matching(leaf, evidence.times_met, rng)]
            is_clear = not leaves or (bool(within) and not evidence.slow_pairs(evidence.add(within)))
    is_clear = is_clear and _are_distinct(leaves, evidence.apart)
    return Inference(leaves, evidence.apart, is_clear, evidence.totals(), evidence.level)


def _most_rounds(leaves: int, nhosts: int) -> float:
    leaves = min(leaves, nhosts // 2)
    return 3 * _FEWEST_ROUNDS + 2 * leaves * math.log2(max(1, leaves))


def _are_distinct(leaves: list[list[int]], apart: dict[int, set[int]]) -> bool:
    """One slow pair is a bad route or bad luck. Between two real leaves there are several, and few hosts are alone."""
    for one, other in combinations(leaves, 2):
        slow_pairs = sum(len(apart[host].intersection(other)) for host in one)
        if slow_pairs < min(3, len(one) * len(other)):
            return False
    return not leaves or 2 * sum(len(leaf) > 1 for leaf in leaves) > len(leaves)
