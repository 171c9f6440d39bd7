"""Which pairs of ranks a scan measures, and which of them at once. A pair stands for both of its directions."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from ccbench.benchmarks.links.settings import CROSS, RAIL, SCALEUP, LinkSettings
from ccbench.core.topology import Pair, Topology, ranks_by

PairRound = tuple[Pair, ...]

MOST_RANKS_IN_FULL = 64
DEFAULT_PARTNERS = 8
_MOST_IN_FULL_GROUP = 128  # beyond any scale-up fabric that is built


class RailUplink(NamedTuple):
    """One rail's share of a switch's uplinks."""

    switch: str
    rail: int


def pair_of(one: int, other: int) -> Pair:
    return (one, other) if one < other else (other, one)


def path_of(topology: Topology, one: int, other: int) -> str:
    if topology.scaleup_groups[one] == topology.scaleup_groups[other]:
        return SCALEUP
    return RAIL if topology.rails[one] == topology.rails[other] else CROSS


def round_robin(players: Sequence[int]) -> Iterator[list[Pair]]:
    """The circle method: each meets every other once, in the fewest rounds."""
    seats = len(players) - 1 + len(players) % 2
    for turn in range(seats):
        matches = [((turn + step) % seats, (turn - step) % seats) for step in range(1, seats // 2 + 1)]
        if seats < len(players):  # of an even number, the last stays outside the circle and meets the one left over
            matches.append((turn, seats))
        yield [pair_of(players[one], players[other]) for one, other in matches]


@dataclass(frozen=True)
class Cluster:
    topology: Topology
    settings: LinkSettings
    sharing: frozenset[int] = frozenset()  # the ranks that may not have a NIC to themselves

    def pairs(self) -> list[Pair]:
        """The pairs to measure, in an order that `rounds` can pack into few rounds."""
        topology, paths, partners = self.topology, self.settings.paths, self.settings.rounds
        ranks = range(len(topology.hosts))
        in_full = partners >= len(ranks) - 1 if partners else len(ranks) <= MOST_RANKS_IN_FULL
        inside = self._inside(partners) if SCALEUP in paths else ()
        outside = chain.from_iterable(round_robin(ranks)) if in_full else self._sample(partners or DEFAULT_PARTNERS)
        pairs = [*inside, *(pair for pair in outside if self._outside_in_scope(*pair))]
        return list(dict.fromkeys(pairs if in_full else [*pairs, *self._for_those_left_out(pairs)]))

    def _outside_in_scope(self, one: int, other: int) -> bool:
        return (path := path_of(self.topology, one, other)) != SCALEUP and path in self.settings.paths

    def _inside(self, partners: int | None) -> Iterator[Pair]:
        for group in ranks_by(self.topology.scaleup_groups).values():
            most = partners or (None if len(group) <= _MOST_IN_FULL_GROUP else DEFAULT_PARTNERS)
            if most == 1 and len(group) % 2:
                most = 2  # in an odd group one rank sits out of each round
            yield from chain.from_iterable(islice(round_robin(group), most))
            if most and not partners:  # a group too large to scan in full still gets all pairs of each node
                for node in ranks_by([self.topology.nodes[rank] for rank in group]).values():
                    yield from chain.from_iterable(round_robin([group[place] for place in node]))

    def _sample(self, partners: int) -> Iterator[Pair]:
        """Half along the rails and half across. Partners are shuffled, so that they lie behind other switches too."""
        shuffled = random.Random(0).sample
        rails, groups = (list(ranks_by(of).values()) for of in (self.topology.rails, self.topology.scaleup_groups))
        widest = max(map(len, groups))
        meetings = list(islice(round_robin(shuffled(range(len(groups)), len(groups))), partners))
        most_across = (len(groups) - 1) * (widest - 1) if CROSS in self.settings.paths else 0
        across = min(most_across, max(partners // 2, partners - len(rails[0]) + 1))
        for rail in rails:
            yield from chain.from_iterable(islice(round_robin(shuffled(rail, len(rail))), partners - across))
        # Across rails, two groups meet, and each rank faces the one `shift` places further on in the other group.
        for turn in range(across):
            lap, meeting = divmod(turn, len(meetings))
            shift = 1 + (lap + meeting) % (widest - 1)
            for one, other in meetings[meeting]:
                for place, rank in enumerate(groups[one]):
                    if (facing := (place + shift) % widest) < len(groups[other]):
                        yield pair_of(rank, groups[other][facing])

    def _for_those_left_out(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        """Odd counts and uneven nodes leave some ranks out of a sample, and every NIC must be measured."""
        if RAIL not in self.settings.paths or len(set(self.topology.scaleup_groups)) == 1:
            return
        size = len(self.topology.hosts)
        measured = Counter(rank for pair in pairs if self._outside_in_scope(*pair) for rank in pair)
        for rank in range(size):
            if measured[rank]:
                continue
            others = ((rank + step) % size for step in range(1, size))
            if candidates := [other for other in others if self._outside_in_scope(rank, other)]:
                pair = pair_of(rank, min(candidates, key=measured.__getitem__))
                measured.update(pair)
                yield pair

    def rounds(self, pairs: Iterable[Pair]) -> list[PairRound]:
        """Each pair goes in the first round that has its ranks and NICs free, and room on the uplinks that it crosses.

        Scale-up has rounds of its own. `taken` has a bit for each round in which a NIC or an uplink is busy: if one
        end has 0b011 and the other 0b101, the pair's first free round is 0b1000, the fourth.
        """
        if self.settings.serial:
            return [(pair,) for pair in pairs]
        taken: dict[Hashable, int] = defaultdict(int)
        crossing: Counter[tuple[RailUplink, int]] = Counter()  # pairs, in the round of that bit
        rounds: dict[tuple[bool, int], list[Pair]] = defaultdict(list)
        for pair in pairs:
            outside = path_of(self.topology, *pair) != SCALEUP
            one, other = (self._nic(rank) if outside else ("scale-up", rank) for rank in pair)
            uplinks = self._uplinks(pair) if outside and self._room else []
            busy = taken[one] | taken[other]
            for uplink in uplinks:
                busy |= taken[uplink]
            first_free = ~busy & (busy + 1)  # the lowest bit that is not set
            taken[one] |= first_free
            taken[other] |= first_free
            for uplink in uplinks:
                crossing[uplink, first_free] += 1
                if crossing[uplink, first_free] >= self._room[uplink]:
                    taken[uplink] |= first_free
            rounds[outside, first_free.bit_length()].append(pair)
        return [tuple(rounds[key]) for key in sorted(rounds)]

    @cached_property
    def _machines(self) -> Sequence[Hashable]:
        """Whose NICs each rank uses: its host's, or its node's if a node has several pods or there is one host."""
        topology = self.topology
        return topology.hosts if 1 < len(set(topology.hosts)) <= len(set(topology.nodes)) else topology.nodes

    def _nic(self, rank: int) -> Hashable:
        return ("shared NIC", self._machines[rank]) if rank in self.sharing else ("own NIC", rank)

    def _rail(self, rank: int) -> int:
        return 0 if rank in self.sharing else self.topology.rails[rank]

    @cached_property
    def _room(self) -> dict[RailUplink, int]:
        """How many pairs may cross each uplink at once. Empty where all may."""
        if self.settings.oversubscription == 1:
            return {}
        nics: dict[RailUplink, set[Hashable]] = defaultdict(set)
        for rank, path in enumerate(self.topology.switch_paths):
            for switch in path:
                nics[RailUplink(switch, self._rail(rank))].add(self._nic(rank))
        return {uplink: max(1, int(len(own) / self.settings.oversubscription)) for uplink, own in nics.items()}

    def _uplinks(self, pair: Pair) -> list[RailUplink]:
        """Rails may have leaves of their own, so a pair across rails is taken to leave its leaves in any case."""
        found = []
        for rank, other in (pair, pair[::-1]):
            switches = self.topology.uplinks(rank, towards=other)
            if not switches and self._rail(rank) != self._rail(other):
                switches = self.topology.switch_paths[rank][-1:]
            found += [RailUplink(switch, self._rail(rank)) for switch in switches]
        return found

    def pairs_in_scope(self) -> int:
        """How many ordered pairs a full scan would have."""
        topology = self.topology

        def alike(*labels: Sequence[int]) -> int:
            return sum(count * (count - 1) for count in Counter(zip(*labels, strict=True)).values())

        inside = alike(topology.scaleup_groups)
        along = alike(topology.rails) - alike(topology.rails, topology.scaleup_groups)
        counts = {SCALEUP: inside, RAIL: along, CROSS: alike([0] * len(topology.hosts)) - inside - along}
        return sum(counts[path] for path in self.settings.paths)
