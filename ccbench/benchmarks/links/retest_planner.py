"""Leads a scan: the planned rounds, and then whatever its suspects need before they may be named."""

import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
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
TIMES_IN_ROUND = 4  # that a slow pair is measured before it is believed
PAIRS_IN_ROUND, PAIRS_ALONE = 3, 2  # of a cause, each with another partner
MOST_ALONE = 100  # pairs, in a scan
WATCHED_AT_ONCE = 5  # rounds between two looks at the evidence
WATCHED_EACH = 10  # rounds, for each bad measurement that has no cause yet
MOST_WATCHED = 45
ENOUGH_DIPS = 24  # with so many and no cause, more would show none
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
        """A pair that was slow only once is measured again first, since most such are noise."""
        causes = diagnosis.causes
        return (
            self._again(self._rounds_in_doubt(diagnosis, most_times=2))
            or list(self._scan(self._cluster.rounds(self._further_pairs(causes))))
            or self._again(self._rounds_in_doubt(diagnosis, self._times_in_round))
            or list(self._alone(causes))
            or self._again(self._rounds_to_watch(diagnosis))
        )

    def _rounds_in_doubt(self, diagnosis: Diagnosis, most_times: int) -> list[PairRound]:
        """Those of some pairs of each slow cause, and of the other pairs that may be slow."""
        steady = [cause for cause in diagnosis.causes if cause.fault in ("slow", "latency") and not cause.at_times]
        rows = [row for cause in steady for row in _chosen(cause.rows, lambda row: row.times_loaded, PAIRS_IN_ROUND)]
        explained = {row.ends for cause in diagnosis.causes for row in cause.rows}
        for pairs in diagnosis.classes.values() if diagnosis.judges_speed else ():
            if not pairs.standard.is_slow_everywhere:
                rows += [row for row in pairs.rows if row.ends not in explained and diagnosis.is_in_doubt(row)]
        # The best pair is measured as often, since the whole fabric may have slowed down meanwhile.
        witnesses = [diagnosis.best_row(path) for path in {row.path for row in rows}]
        wanted = Counter(self._round_of[pair(row)] for row in (*witnesses, *rows) if row.times_loaded < most_times)
        return [pairs for pairs, _ in wanted.most_common(MOST_ROUNDS_AGAIN)]

    def _alone(self, causes: Sequence[Cause]) -> Iterator[ScanStep]:
        """A pair that is slow only beside others points to the switches."""
        slow = [cause for cause in causes if cause.fault == "slow" and not cause.at_times and cause.kind != "cut"]
        chosen = (row for cause in slow for row in _chosen(cause.rows, lambda row: row.times_alone, PAIRS_ALONE))
        pairs = dict.fromkeys(pair(row) for row in chosen if not row.times_alone and row.concurrent > 1)
        for two in list(pairs)[: self._alone_left]:
            self._alone_left -= 1
            yield ScanStep((two,), ALONE)

    def _rounds_to_watch(self, diagnosis: Diagnosis) -> list[PairRound]:
        """A few more, to see on whom a fault that comes and goes falls next."""
        unpinned = [cause for cause in diagnosis.causes if cause.kind in ("unsteady", "link", "undecided")]
        unsteady = [cause for cause in unpinned if cause.kind == "unsteady" and cause.fault in ("slow", "latency")]
        dips = [(row, figure_verdict.bad) for cause in unsteady for row, figure_verdict in dips_of(cause, diagnosis)]
        dips += [(row, row.times_wrong) for cause in unpinned if cause.fault == "wrong" for row in cause.rows]
        bad = sum(count for _, count in dips)
        if not dips or bad >= ENOUGH_DIPS or self._watched >= min(MOST_WATCHED, WATCHED_EACH * bad):
            return []
        worst, _ = max(dips, key=lambda dip: dip[1])
        self._watched += WATCHED_AT_ONCE
        if bad == 1 and worst.status != "wrong":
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
        """What a sample lacks to tell a bad rank from its partner, or from a whole leaf behind a bad uplink."""
        topology = self._cluster.topology
        further: list[Pair] = []
        for inside, labels in ((True, topology.scaleup_groups), (False, topology.rails)):
            own = [cause for cause in causes if cause.inside == inside and cause.kind != "unsteady"]
            suspects = {rank for cause in own if cause.kind not in ("cut", "link") for rank in cause.ranks}
            links = Counter(rank for cause in own if cause.kind == "link" for rank in cause.ranks)
            sides = [cause.ranks for cause in own if cause.kind == "cut"]
            suspects |= {rank for rank, count in links.items() if count > 1 or sides}
            involved = {rank for cause in own for rank in cause.ranks}
            further += self._between_cuts(inside, sides)
            peers, seen = ranks_by(labels), defaultdict[int, list[int]](list)
            for one, other in self._round_of if suspects else ():
                seen[one].append(other)
                seen[other].append(one)
            for rank in sorted(suspects):
                if (rank, inside) not in self._followed_up:
                    self._followed_up.add((rank, inside))
                    near = peers[labels[rank]]
                    few = not inside and len(near) <= HEALTHY_PARTNERS
                    candidates = list(
                        filter(partial(self._may_pair, inside, rank), range(len(labels)) if few else near)
                    )
                    tried = sum(self._may_pair(inside, rank, other) and other not in involved for other in seen[rank])
                    further += (pair_of(rank, other) for other in _partners(rank, candidates, involved, tried))
        return [two for two in dict.fromkeys(further) if two not in self._round_of]

    def _between_cuts(self, inside: bool, sides: Sequence[Sequence[int]]) -> Iterator[Pair]:
        """A sample may hold no pair between two parts of one side."""
        for one, other in combinations(sides[:FELLOW_SUSPECTS], 2):
            possible = (pair_of(a, b) for a in one for b in other if self._may_pair(inside, a, b))
            yield from islice(possible, 1)

    def _may_pair(self, inside: bool, rank: int, other: int) -> bool:
        path = path_of(self._cluster.topology, rank, other)
        return other != rank and (path == SCALEUP) == inside and path in self._cluster.settings.paths


def _chosen(rows: Iterable[LinkRow], done: Callable[[LinkRow], int], count: int) -> list[LinkRow]:
    """Rows of so many different pairs, those with the most done first."""
    best = {pair(row): row for row in sorted(rows, key=done)}
    return sorted(best.values(), key=lambda row: (-done(row), pair(row)))[:count]


def _partners(rank: int, candidates: Sequence[int], involved: set[int], healthy_tried: int) -> list[int]:
    """Its neighbours, which most likely share its switch, its fellow suspects, and enough healthy ranks."""
    fellows, healthy = ([other for other in candidates if (other in involved) == wanted] for wanted in (True, False))
    lacking = HEALTHY_PARTNERS if healthy_tried < HEALTHY_PARTNERS else 0
    # Each suspect starts elsewhere among the healthy, so that their pairs fit in the same few rounds.
    spread = [healthy[(rank * 7919 + step) % len(healthy)] for step in range(lacking if healthy else 0)]
    return [*_nearest(rank, candidates, 2), *_nearest(rank, fellows, FELLOW_SUSPECTS), *spread]


def _nearest(rank: int, others: Sequence[int], count: int) -> list[int]:
    at = bisect_left(others, rank)
    return [others[(at + step) % len(others)] for step in range(-count // 2, count // 2)] if others else []
