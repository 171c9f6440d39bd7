"""Leads a scan: the planned rounds, and then whatever its suspects need before they may be named."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, cycle, islice, takewhile

from ccbench.benchmarks.links.blame import Cause, ends, pair
from ccbench.benchmarks.links.diagnosis import TIMES_LOADED, Diagnosis
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.row import AGAIN, ALONE, COMPANY, SCAN, LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import Cluster, PairRound, pair_of, path_of
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.topology import Pair, ranks_by

MOST_PASSES = 16
MOST_ROUNDS_AGAIN = 16  # in a pass
MOST_ALONE = 400  # in a scan
WATCHED_AT_ONCE = 3  # rounds between two looks at the evidence
WATCHED_EACH = 9  # rounds, for each time that a pair was singled out
MOST_WATCHED = 45
HEALTHY_PARTNERS = 3
FELLOW_SUSPECTS = 12


@dataclass(frozen=True)
class ScanStep:
    """Pairs to measure at once, both ways."""

    pairs: PairRound
    phase: str
    wanted: frozenset[Pair] | None = None  # the directions that it is for, where not all

    def phase_of(self, src: int, dst: int) -> str:
        return self.phase if self.wanted is None or (src, dst) in self.wanted else COMPANY


def _directions(rows: Iterable[LinkRow]) -> frozenset[Pair]:
    return frozenset(map(ends, rows))


class RetestPlanner:
    """Its caller measures each of `steps` and hands the samples to `take` before it asks for the next."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self.planned = cluster.rounds(cluster.pairs())
        self._cluster, self._ledger = cluster, ledger
        self._round_of: dict[Pair, PairRound] = {}
        self._followed_up: set[tuple[int, bool]] = set()
        self._latest: dict[Pair, LinkSample] = {}
        self._alone_left = MOST_ALONE
        self._watched = 0

    def take(self, samples: Iterable[LinkSample]) -> None:
        self._latest = {(sample.src_rank, sample.dst_rank): sample for sample in samples}
        for sample in self._latest.values():
            self._ledger.add(sample)

    def steps(self, time_is_up: Callable[[], bool] = lambda: True) -> Iterator[ScanStep]:
        yield from self._scan(self.planned)
        for pairs in takewhile(lambda _: not time_is_up(), cycle(self.planned)):
            yield ScanStep(pairs, AGAIN)
        passes = 0
        while True:
            diagnosis = Diagnosis(self._ledger.rows(), self._cluster.settings)
            taken = 0
            for step in self._follow_up(diagnosis) if passes < MOST_PASSES else ():
                taken += 1
                yield step
            if taken:
                passes += 1
            elif watched := self._rounds_to_watch(diagnosis):
                yield from (ScanStep(pairs, AGAIN) for pairs in watched)
            else:
                return

    def _follow_up(self, diagnosis: Diagnosis) -> Iterator[ScanStep]:
        if further := self._further_pairs(diagnosis.causes):
            return self._scan(self._cluster.rounds(further))
        return self._retakes(diagnosis)

    def _rounds_to_watch(self, diagnosis: Diagnosis) -> list[PairRound]:
        """A few more of those that hold the ranks of pairs which were slow at times, to see on whom it falls next."""
        still_open = (cause for cause, sure in diagnosis.steady_causes() if (cause.symptom, sure) == ("slow", "open"))
        rows = [*diagnosis.dips, *(row for cause in still_open for row in cause.rows)]
        singled_out = sum(row.times_singled_out for row in rows)
        if not rows or self._watched >= min(MOST_WATCHED, WATCHED_EACH * max(1, singled_out)):
            return []
        worst = max(rows, key=lambda row: (row.times_singled_out, row.times_slow))
        topology, inside = self._cluster.topology, worst.path == SCALEUP
        own = {
            pairs[0]: pairs
            for two, pairs in self._round_of.items()
            if not set(two).isdisjoint(ends(worst)) and (path_of(topology, *two) == SCALEUP) == inside
        }
        chosen = list(islice(cycle(own.values()), self._watched, self._watched + WATCHED_AT_ONCE))
        self._watched += WATCHED_AT_ONCE
        return chosen

    def _scan(self, rounds: Sequence[PairRound]) -> Iterator[ScanStep]:
        for pairs in rounds:
            self._round_of |= dict.fromkeys(pairs, pairs)
            yield ScanStep(pairs, SCAN)

    def _retakes(self, diagnosis: Diagnosis) -> Iterator[ScanStep]:
        proofs = [diagnosis.proof(cause) for cause in diagnosis.causes]
        slow = [row for row in diagnosis.slow if not diagnosis.thresholds[row.path].slow_everywhere]
        suspect = _directions(diagnosis.suspect)
        near_limit = [row for row in slow if ends(row) not in suspect]
        again = [row for proof in proofs for row in proof.again]
        again += [row for row in near_limit if row.times_loaded < TIMES_LOADED - 1]
        # A round is known by its first pair.
        for first, _ in Counter(self._round_of[pair(row)][0] for row in again).most_common(MOST_ROUNDS_AGAIN):
            yield ScanStep(self._round_of[first], AGAIN, suspect | _directions(slow))
        wanted = suspect | _directions(row for cause in diagnosis.causes for row in cause.rows)
        done: set[Pair] = set()
        for cause, proof in zip(diagnosis.causes, proofs, strict=True):
            pairs = [two for two in map(pair, proof.alone) if two not in done][: self._alone_left]
            done.update(pairs)
            self._alone_left -= len(pairs)
            yield from (ScanStep((two,), ALONE, wanted) for two in pairs)
            if pairs and cause.symptom == "slow" and (witness := diagnosis.witnesses.get(cause.rows[0].path)):
                yield ScanStep((pair(witness),), COMPANY)
                if diagnosis.stands_out(witness, self._latest[witness.src_rank, witness.dst_rank].bw_GBps):
                    continue  # all was slow just then, so that proved nothing
            self._ledger.count_alone(way for two in pairs for way in (two, two[::-1]) if way in wanted)

    def _further_pairs(self, causes: Sequence[Cause]) -> list[Pair]:
        """What a sample lacks to tell a bad rank from its partner, or from a whole leaf behind a bad uplink."""
        topology = self._cluster.topology
        further: list[Pair] = []
        for inside, labels in ((True, topology.scaleup_groups), (False, topology.rails)):
            own = [cause for cause in causes if cause.inside == inside]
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
