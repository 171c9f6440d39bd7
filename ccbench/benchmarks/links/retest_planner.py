"""Chooses a scan's steps: the planned rounds, and then whatever its suspects need before they may be named.

After the planned rounds, the rows are diagnosed, and the first of these that has anything to do is run. Then they are
diagnosed again, until nothing is left.

1. Repeat the rounds of pairs that were slow once, since most of those are noise.
2. In a sampled scan, give each suspect more partners.
3. Repeat the rounds of slow pairs until each has been measured four times.
4. Measure slow pairs alone, to tell a slow link from congestion.
5. Watch a fault that comes and goes for some more rounds, to see whom it follows.
"""

import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, cycle, islice, takewhile

from ccbench.benchmarks.links.assess import DILUTING_TRIES, dips_of
from ccbench.benchmarks.links.causes import Cause, pair
from ccbench.benchmarks.links.diagnosis import Diagnosis
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.row import AGAIN, ALONE, SCAN, LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import Cluster, PairRound, pair_of, path_of
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.topology import Pair, ranks_by

MOST_PASSES = 16
MOST_ROUNDS_AGAIN = 16  # in a pass
TIMES_IN_ROUND = 4  # a slow pair is measured this often before it is believed
PAIRS_IN_ROUND, PAIRS_ALONE = 3, 2  # how many pairs of each cause are measured again in their rounds, and alone
MOST_ALONE = 100  # pairs, in a scan
WATCHED_AT_ONCE = 5  # rounds between two looks at the evidence
WATCHED_EACH = 10  # rounds, for each bad measurement that has no cause yet
MOST_WATCHED = 45  # rounds, in a scan
ENOUGH_DIPS = 24  # if this many dips show no cause, more would show none either
HEALTHY_PARTNERS = 3
FELLOW_SUSPECTS = 12


@dataclass(frozen=True)
class ScanStep:
    """Pairs to measure at once, both ways."""

    pairs: PairRound
    phase: str


class RetestPlanner:
    """Its caller measures each of `steps` and hands the samples to `take` before it asks for the next."""

    def __init__(self, cluster: Cluster, ledger: Ledger, times_in_round: int = TIMES_IN_ROUND) -> None:
        self._times_in_round = times_in_round
        self.planned = cluster.rounds(cluster.pairs())
        self._cluster, self._ledger = cluster, ledger
        self._round_of: dict[Pair, PairRound] = {}
        self._followed_up: set[tuple[int, bool]] = set()
        self._alone_left = MOST_ALONE
        self._watched = 0
        self._random = random.Random(0)

    def take(self, samples: Iterable[LinkSample]) -> None:
        for sample in samples:
            self._ledger.add(sample)

    def steps(self, time_is_up: Callable[[], bool] = lambda: True) -> Iterator[ScanStep]:
        yield from self._scan(self.planned)
        while not time_is_up():
            yield from takewhile(lambda _: not time_is_up(), self._again(self.planned))
        for _ in range(MOST_PASSES + MOST_WATCHED // WATCHED_AT_ONCE):
            if not (steps := self._follow_up(Diagnosis(self._ledger.rows(), self._cluster.settings))):
                return
            yield from steps

    def _again(self, rounds: Sequence[PairRound]) -> list[ScanStep]:
        """In a new order each time, so that a fault of the whole fabric cannot keep step with one host's pairs."""
        return [ScanStep(pairs, AGAIN) for pairs in self._random.sample(rounds, len(rounds))]

    def _follow_up(self, diagnosis: Diagnosis) -> list[ScanStep]:
        causes = diagnosis.causes
        return (
            self._again(self._rounds_in_doubt(diagnosis, most_times=2))
            or list(self._scan(self._cluster.rounds(self._further_pairs(causes))))
            or self._again(self._rounds_in_doubt(diagnosis, self._times_in_round))
            or list(self._alone(causes))
            or self._again(self._rounds_to_watch(diagnosis))
        )

    def _rounds_in_doubt(self, diagnosis: Diagnosis, most_times: int) -> list[PairRound]:
        """The rounds to repeat: those that hold a few pairs of each slow cause, or any other pair that may be slow."""
        if not diagnosis.judges_speed:
            return []
        steady = [cause for cause in diagnosis.causes if cause.fault in ("slow", "latency") and not cause.at_times]
        rows = [row for cause in steady for row in _chosen(cause.rows, lambda row: row.times_loaded, PAIRS_IN_ROUND)]
        explained = {row.ends for cause in diagnosis.causes for row in cause.rows}
        for pairs in diagnosis.classes.values():
            if not pairs.standard.is_slow_everywhere:
                rows += [row for row in pairs.rows if row.ends not in explained and diagnosis.is_in_doubt(row)]
        # The best pair is measured as often, since the whole fabric may have slowed down meanwhile.
        witnesses = [diagnosis.best_row(path) for path in {row.path for row in rows}]
        wanted = Counter(self._round_of[pair(row)] for row in (*witnesses, *rows) if row.times_loaded < most_times)
        return [pairs for pairs, _ in wanted.most_common(MOST_ROUNDS_AGAIN)]

    def _alone(self, causes: Sequence[Cause]) -> Iterator[ScanStep]:
        """A pair that is slow only beside others points to the switches."""
        slow = [cause for cause in causes if cause.may_be_congestion]
        chosen = (row for cause in slow for row in _chosen(cause.rows, lambda row: row.times_alone, PAIRS_ALONE))
        pairs = dict.fromkeys(pair(row) for row in chosen if not row.times_alone and row.concurrent > 1)
        for two in list(pairs)[: self._alone_left]:
            self._alone_left -= 1
            yield ScanStep((two,), ALONE)

    def _rounds_to_watch(self, diagnosis: Diagnosis) -> list[PairRound]:
        """A few more rounds, to see whom a fault that comes and goes hits next."""
        unpinned = [cause for cause in diagnosis.causes if cause.kind in ("unsteady", "link", "undecided")]
        unsteady = [cause for cause in unpinned if cause.kind == "unsteady" and cause.fault in ("slow", "latency")]
        dips = [(row, verdict.bad) for cause in unsteady for row, verdict in dips_of(cause, diagnosis)]
        dips += [(row, row.times_wrong) for cause in unpinned if cause.fault == "wrong" for row in cause.rows]
        bad = sum(count for _, count in dips)
        if not dips or bad >= ENOUGH_DIPS or self._watched >= min(MOST_WATCHED, WATCHED_EACH * bad):
            return []
        worst, _ = max(dips, key=lambda dip: dip[1])
        self._watched += WATCHED_AT_ONCE
        if bad == 1 and worst.status != "wrong":  # a single dip: repeat its round until it is shown to be rare
            return [self._round_of[pair(worst)]] * max(0, min(WATCHED_AT_ONCE, DILUTING_TRIES - worst.times_loaded))
        topology, inside = self._cluster.topology, worst.path == SCALEUP
        alike = [two for two in self._round_of if (path_of(topology, *two) == SCALEUP) == inside]
        own = dict.fromkeys(self._round_of[two] for two in alike if not set(two).isdisjoint(worst.ends))
        # Where a round holds a single pair, the others must be watched too, or only its ends would be seen to dip.
        rounds = own if worst.concurrent > 1 else dict.fromkeys(self._round_of[two] for two in alike)
        return list(islice(cycle(rounds), self._watched - WATCHED_AT_ONCE, self._watched))

    def _scan(self, rounds: Sequence[PairRound]) -> Iterator[ScanStep]:
        for pairs in rounds:
            self._round_of |= dict.fromkeys(pairs, pairs)
            yield ScanStep(pairs, SCAN)

    def _further_pairs(self, causes: Sequence[Cause]) -> list[Pair]:
        """The pairs that a sample lacks to tell a bad rank from its partner, or from a leaf behind a bad uplink."""
        further: list[Pair] = []
        for inside in (True, False):
            own = [cause for cause in causes if cause.inside == inside and cause.kind != "unsteady"]
            cut_sides = [cause.ranks for cause in own if cause.kind == "cut"]
            suspects = {rank for cause in own if cause.kind not in ("cut", "link") for rank in cause.ranks}
            # The end of a bad link is a suspect if it has a second one, or if there is a cut that it may belong to.
            bad_links = Counter(rank for cause in own if cause.kind == "link" for rank in cause.ranks)
            suspects |= {rank for rank, count in bad_links.items() if count > 1 or cut_sides}
            further += self._between_cuts(inside, cut_sides)
            if suspects:
                further += self._pairs_for(suspects, inside, involved={rank for cause in own for rank in cause.ranks})
        return [two for two in dict.fromkeys(further) if two not in self._round_of]

    def _pairs_for(self, suspects: set[int], inside: bool, involved: set[int]) -> Iterator[Pair]:
        """New partners for each suspect, once: from its scale-up group, or over the network from its rail."""
        topology = self._cluster.topology
        labels = topology.scaleup_groups if inside else topology.rails
        ranks_with, partners_so_far = ranks_by(labels), defaultdict[int, list[int]](list)
        for one, other in self._round_of:
            partners_so_far[one].append(other)
            partners_so_far[other].append(one)
        for rank in sorted(suspects):
            if (rank, inside) in self._followed_up:
                continue
            self._followed_up.add((rank, inside))
            near: Sequence[int] = ranks_with[labels[rank]]
            if not inside and len(near) <= HEALTHY_PARTNERS:  # its rail is too short
                near = range(len(labels))
            candidates = [other for other in near if self._may_pair(inside, rank, other)]
            tried = sum(
                self._may_pair(inside, rank, other) and other not in involved for other in partners_so_far[rank]
            )
            yield from (pair_of(rank, other) for other in _partners(rank, candidates, involved, tried))

    def _between_cuts(self, inside: bool, sides: Sequence[Sequence[int]]) -> Iterator[Pair]:
        """A sample may hold no pair between two parts of one side."""
        for one, other in combinations(sides[:FELLOW_SUSPECTS], 2):
            possible = (pair_of(a, b) for a in one for b in other if self._may_pair(inside, a, b))
            yield from islice(possible, 1)

    def _may_pair(self, inside: bool, rank: int, other: int) -> bool:
        path = path_of(self._cluster.topology, rank, other)
        return other != rank and (path == SCALEUP) == inside and path in self._cluster.settings.paths


def _chosen(rows: Iterable[LinkRow], done: Callable[[LinkRow], int], count: int) -> list[LinkRow]:
    """Rows of `count` different pairs. Those measured most often come first, so that their retests get finished."""
    best = {pair(row): row for row in sorted(rows, key=done)}
    return sorted(best.values(), key=lambda row: (-done(row), pair(row)))[:count]


def _partners(rank: int, candidates: Sequence[int], involved: set[int], healthy_tried: int) -> list[int]:
    """Its neighbours, which most likely share its switch, its fellow suspects, and enough healthy ranks."""
    fellows = [other for other in candidates if other in involved]
    healthy = [other for other in candidates if other not in involved]
    spread = []
    if healthy and healthy_tried < HEALTHY_PARTNERS:
        # A large prime starts each suspect elsewhere among the healthy, so that their pairs fit in the same few rounds.
        spread = [healthy[(rank * 7919 + step) % len(healthy)] for step in range(HEALTHY_PARTNERS)]
    return [*_nearest(rank, candidates, 2), *_nearest(rank, fellows, FELLOW_SUSPECTS), *spread]


def _nearest(rank: int, others: Sequence[int], count: int) -> list[int]:
    at = bisect_left(others, rank)
    return [others[(at + step) % len(others)] for step in range(-count // 2, count // 2)] if others else []
