"""Draws cases. The case at each index follows from the seed and from what the implementations can run."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, product
from typing import Any, NamedTuple

from ccbench.benchmarks.verify.case import CONTROL, VALUES, WITH_SPLITS, Case, OperationKey
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.core.dtypes import DTYPES

KiB, MiB = 2**10, 2**20
Ranks = tuple[int, ...]

_SMALL_BYTES = 16 * KiB
_SIZE_BANDS = {(1, _SMALL_BYTES): 55, (_SMALL_BYTES, 2 * MiB): 37, (2 * MiB, 16 * MiB): 7, (16 * MiB, 2**62): 1}
"""The percentage of the random cases in each band of sizes. The large ones still take most of the time."""
_TEST_WEIGHTS = {"all_reduce": 5.0, "reduce_scatter": 3.0, "reduce": 2.0, "barrier": 0.2}  # the others have 1
_DTYPE_WEIGHTS = {"float": 3.0, "bfloat16": 3.0, "half": 2.0}
_VALUE_WEIGHTS = dict.fromkeys(VALUES, 1) | {"normal": 3, "wide": 3, "special": 3, "whole": 2, "tiny": 2}
_MODE_WEIGHTS = {"": 59, "serial": 6, "mixed": 10, "overlapped": 5, "grouped": 3, "reused": 10, "graph": 6}
_SHARE_OF_TWINS = 0.12
_SEEDS = 10_000  # for a case's values. A short number keeps the printed command short
_MOST_GROUP_SIZES = 12
_SURVEY_BYTES = MiB, 3 * MiB
_ROUNDS_ALONE = 16  # of the survey's reductions on the smallest group
_BOUNDARY_BYTES = [factor * KiB << power for factor in (1, 3) for power in range(9)]
_TURN = 8  # the survey and the other cases take turns of this many cases
_TRIES = 50  # draws for one index, in case an implementation declines most cases


@dataclass(frozen=True)
class Abilities:
    """What one implementation offers."""

    placements: Callable[[str], Sequence[str]]  # of a test
    lacks: Callable[[Case], str]  # why it cannot run the case, if it cannot
    has_graphs: bool = False


class _Surveyed(NamedTuple):
    """An entry of the survey. It stands for one case, with any of these operations and a size in this range."""

    operations: Sequence[OperationKey]
    ranks: Ranks
    least_bytes: float
    most_bytes: float


def groups_of(nranks: int, seed: int, sizes: Sequence[int] = ()) -> list[Ranks]:
    """The groups that run cases, the largest first. On 4 ranks: 0-3, 3-0, a random three, a random two, 0, and 3.

    A communicator is expensive, so each size gets one group, and only the largest and the smallest get two. Subgroups
    are shuffled, since a library can mistake a rank's number in the group for its number in the job.
    """
    draw = random.Random(seed)
    if not sizes:
        few = range(1, min(nranks, 9))
        others = draw.sample(range(9, nranks), min(max(nranks - 9, 0), _MOST_GROUP_SIZES - 9))
        sizes = [*few, *others, nranks]
    groups: list[Ranks] = []
    for size in sorted(sizes, reverse=True):
        if size == nranks:
            groups += [tuple(range(nranks)), tuple(reversed(range(nranks)))]
        elif size == 1:
            groups += [(0,), (nranks - 1,)]
        else:
            groups.append(tuple(draw.sample(range(nranks), size)))
    return list(dict.fromkeys(groups))


@dataclass
class Space:
    """All cases that a run may draw.

    Chance alone reaches some kinds of case too seldom, so there are four sources:

    - The first cases: a small one for each row, and one for the numerics of each row that rounds.
    - The survey: large awkward counts in every test and op.
    - The boundaries: sizes at which a library may change its protocol.
    - Random cases. Some are a twin of the case before, with one thing changed.

    Indices 0-7 are first cases, 8-15 are of the survey, 16-23 are first cases again, and so on until the survey is
    done. Once the first cases are used up, random cases and boundaries alternate in their places.
    """

    seed: int
    groups: Sequence[Ranks]
    max_bytes: int
    abilities: Mapping[str, Abilities]  # by implementation
    wanted: Sequence[OperationKey]
    lacking: dict[OperationKey, str] = field(init=False, default_factory=dict)  # with the reason
    _first_cases: list[Case] = field(init=False, default_factory=list)
    _latest: tuple[int, Case | None] = field(init=False, default=(-1, None))  # the random case that a twin may follow

    def __post_init__(self) -> None:
        for operation in self.wanted:
            if found := next((case for case in self._probes(operation) if not self.lacks(case)), None):
                self._first_cases.append(found)
            else:
                self.lacking[operation] = self.lacks(next(self._probes(operation)))
        for case in list(self._first_cases):
            if is_rounded(case.operation) and not self.lacks(repeated := self._for_numerics(case)):
                self._first_cases.append(repeated)

    def _for_numerics(self, case: Case) -> Case:
        """The case that fills `repeatable` and `size_dependent`.

        Two ranks can add in only one order. With more, libraries change their order with the size, so it is larger.
        """
        count = min(self.max_bytes, MiB if case.nranks > 2 else 256 * KiB) // case.shares // case.element_bytes
        # The smallest call then gets most of a period, and each a multiple of 4, which any implementation takes.
        fewer, step = case.period // 4 * 4, 4 * case.period
        if count >= fewer + step:
            count -= (count - fewer) % step
        return replace(case, count=max(1, count), values="normal", mode="repeated")

    @property
    def first_cases(self) -> int:
        """How many indices it takes to get through the first cases, with the survey's turns between them."""
        count = len(self._first_cases)
        return count + min(max(count - 1, 0) // _TURN * _TURN, self._survey_cases)

    def is_first(self, index: int) -> bool:
        is_of_survey, number = self._place_of(index)
        return not is_of_survey and number < len(self._first_cases)

    def _place_of(self, index: int) -> tuple[bool, int]:
        """Whether this index belongs to the survey, and its number within the survey or among the other cases."""
        if index >= 2 * self._survey_cases:
            return False, index - self._survey_cases
        turns, place = divmod(index, _TURN)
        return turns % 2 == 1, turns // 2 * _TURN + place

    def _probes(self, operation: OperationKey) -> Iterator[Case]:
        for ranks in self.groups:
            yield from self._plain(operation, ranks, next(iter(self.placements(operation)), "out"))

    def _plain(self, operation: OperationKey, ranks: Ranks, placement: str) -> Iterator[Case]:
        impl, test, dtype, op = operation
        case = Case(test, dtype, op, ranks=ranks, impl=impl)
        if not dtype:
            yield replace(case, late=len(ranks) - 1)
            return
        for size_bytes in (4 * KiB, 64, 8, MiB, self.max_bytes):
            elements = max(1, min(size_bytes, self.max_bytes) // case.shares // case.element_bytes)
            yield replace(case, count=elements, placement=placement, values="special", seed=self.seed)

    def plain_cases(self, operation: OperationKey, ranks: Ranks) -> list[Case]:
        """Single aligned calls of a few round sizes, in each placement."""
        cases = (case for each in self.placements(operation) for case in self._plain(operation, ranks, each))
        return [case for case in dict.fromkeys(cases) if case.size_bytes <= MiB and not self.lacks(case)]

    def placements(self, operation: OperationKey) -> list[str]:
        offered = self.abilities[operation.impl].placements(operation.test)
        return [each for each in offered if each == "out" or COLLECTIVES[operation.test].has_in_place]

    def lacks(self, case: Case) -> str:
        own = self.abilities[case.impl]
        if reason := own.lacks(case):
            return reason
        if case.dtype and case.placement not in self.placements(case.operation):
            return f"{case.impl} has no {case.test} {'in' if case.placement == 'in' else 'out of'} place"
        return f"{case.impl} has no graphs" if case.mode == "graph" and not own.has_graphs else ""

    def may_try(self, case: Case) -> bool:
        """Whether it may run as an experiment on a failure. Those keep to the dtypes and ops that were asked for."""
        is_wanted = case.impl == CONTROL or case.operation in self._wanted
        return is_wanted and self.fits(case) and not self.lacks(case)

    @cached_property
    def _wanted(self) -> set[OperationKey]:
        return set(self.wanted)

    def fits(self, case: Case) -> bool:
        """A large --max-size bounds all calls of a case together, so that it bounds the memory too."""
        return case.size_bytes <= self.max_bytes and case.total_bytes <= max(self.max_bytes, 8 * MiB)

    @cached_property
    def _weighted(self) -> tuple[list[OperationKey], list[float]]:
        """The operations that can run, and their cumulative weights.

        Each implementation gets an equal share. A test's share does not grow with its number of dtypes and ops.
        """
        by_test: dict[str, dict[str, list[OperationKey]]] = defaultdict(lambda: defaultdict(list))
        for operation in self.wanted:
            if operation not in self.lacking:
                by_test[operation.impl][operation.test].append(operation)
        weights: dict[OperationKey, float] = {}
        for tests in by_test.values():
            of_tests = sum(_TEST_WEIGHTS.get(test, 1) for test in tests)
            for test, operations in tests.items():
                own = {operation: _DTYPE_WEIGHTS.get(operation.dtype, 1) for operation in operations}
                share = _TEST_WEIGHTS.get(test, 1) / of_tests / sum(own.values())
                weights |= {operation: share * weight for operation, weight in own.items()}
        return list(weights), list(accumulate(weights.values()))

    def case_at(self, index: int) -> Case | None:
        is_of_survey, number = self._place_of(index)
        return self._surveyed(number) if is_of_survey else self._other(number)

    def _other(self, number: int) -> Case | None:
        if number < len(self._first_cases):
            return self._first_cases[number]
        turn, is_odd = divmod(number - len(self._first_cases), 2)
        if is_odd and turn < len(self._boundaries):
            return self._at_boundary(turn)
        if self._latest[0] != number:
            self._latest = number, self._random(number)
        return self._latest[1]

    def _random(self, number: int) -> Case | None:
        draw = random.Random(self.seed << 40 | number)
        if draw.random() < _SHARE_OF_TWINS and (before := self._other(number - 1)) and before.total_bytes <= MiB:
            twin = self._twin(before, draw)
            if self._takes(twin):
                return twin
        operations, weights = self._weighted
        operation = draw.choices(operations, cum_weights=weights)[0]
        return next(filter(self._takes, (self._drawn(operation, draw) for _ in range(_TRIES))), None)

    @cached_property
    def _by_test(self) -> dict[tuple[str, str], list[OperationKey]]:
        """The operations that move data, by implementation and test."""
        found: dict[tuple[str, str], list[OperationKey]] = defaultdict(list)
        for operation in self._weighted[0]:
            if operation.dtype:
                found[operation.impl, operation.test].append(operation)
        return found

    @cached_property
    def _boundaries(self) -> list[tuple[tuple[str, str], int, int]]:
        """(test, size, 0 or 1 more elements), shuffled: a message that just fits a protocol, and one that does not."""
        sizes = [size for size in _BOUNDARY_BYTES if size * len(self.groups[0]) < self.max_bytes]
        found = list(product(self._by_test, sizes, (0, 1)))
        return random.Random(self.seed).sample(found, len(found))

    def _at_boundary(self, number: int) -> Case | None:
        test, size_bytes, past = self._boundaries[number]
        draw = random.Random(self.seed << 40 | 1 << 38 | number)
        case = self._single_call(draw, draw.choice(self._by_test[test]), self.groups[0])
        case = replace(case, count=size_bytes // case.element_bytes + past, values=_weighted(draw, _VALUE_WEIGHTS))
        # Kernels choose their path by the size and both alignments together.
        offsets = [_offset(draw, case.element_bytes) for _ in range(2)]
        shifted = replace(case, input_offset=offsets[0], output_offset=offsets[1] if case.placement == "out" else 0)
        return next(filter(self._takes, [shifted, case] if draw.random() < 0.5 else [case]), None)

    def _single_call(self, draw: random.Random, operation: OperationKey, ranks: Ranks) -> Case:
        impl, test, dtype, op = operation
        placement, seed = self.placements(operation)[0], draw.randrange(_SEEDS)
        return Case(test, dtype, op, ranks=ranks, placement=placement, values="normal", seed=seed, impl=impl)

    def _takes(self, case: Case) -> bool:
        return self.fits(case) and not self.lacks(case)

    @cached_property
    def _survey(self) -> list[_Surveyed]:
        """Each test and op once on the largest group, and each test once near the largest size.

        Reductions also get many rounds on the smallest group: one rank has kernels of its own, and needs no network.
        """
        by_op: dict[tuple[str, str, str], list[OperationKey]] = defaultdict(list)
        for operations in self._by_test.values():
            for operation in operations:
                by_op[operation.impl, operation.test, operation.op].append(operation)
        shuffled = random.Random(self.seed).sample(list(by_op.values()), len(by_op))
        most = min(_SURVEY_BYTES[1], self.max_bytes)
        sizes = most * _SURVEY_BYTES[0] / _SURVEY_BYTES[1], most
        alone = [_Surveyed(each, self.groups[-1], *sizes) for each in shuffled if each[0].op]
        together = [_Surveyed(each, self.groups[0], *sizes) for each in shuffled]
        # After those, the search knows which sizes would take too long.
        largest = [
            _Surveyed(each, self.groups[0], self.max_bytes / 2, self.max_bytes) for each in self._by_test.values()
        ]
        return alone + together + alone * (_ROUNDS_ALONE // 2) + largest + alone * (_ROUNDS_ALONE // 2 - 1)

    @property
    def _survey_cases(self) -> int:
        """Rounded up to whole turns. The last turn is filled from the start of the survey."""
        return math.ceil(len(self._survey) / _TURN) * _TURN

    def _surveyed(self, number: int) -> Case | None:
        draw, entry = random.Random(self.seed << 40 | 1 << 39 | number), self._survey[number % len(self._survey)]
        weights = [_DTYPE_WEIGHTS.get(each.dtype, 1) ** 2 for each in entry.operations]
        for _ in range(_TRIES):
            case = self._single_call(draw, draw.choices(entry.operations, weights)[0], entry.ranks)
            count = _awkward(draw, case, _log_uniform(draw, entry.least_bytes, entry.most_bytes))
            if self._takes(case := replace(case, count=count)):
                return case
        return None

    def _twin(self, case: Case, draw: random.Random) -> Case:
        """The case before, with new data and one other change. It shows a cache whose key lacks that one thing."""
        if not case.dtype:
            return case
        alike = self._by_test[case.impl, case.test]
        case = replace(case, seed=draw.randrange(_SEEDS))
        dtype = draw.choice([each.dtype for each in alike if each.op == case.op])
        changes: list[dict[str, Any]] = [
            {"op": draw.choice([each.op for each in alike if each.dtype == case.dtype])},
            {"dtype": dtype},
            {"dtype": dtype, "count": case.count * case.element_bytes // DTYPES[dtype].size_bytes},
            {"count": max(0, case.count + draw.choice((-1, 1, case.count)))},
            {"root": draw.randrange(case.nranks) if case.collective.rooted else 0},
            {},
        ]
        change = draw.choice(changes)
        return replace(case, **change) if change else case.on(self._group(draw))

    def _group(self, draw: random.Random) -> Ranks:
        """Half of the cases run on the largest groups."""
        largest = [ranks for ranks in self.groups if len(ranks) == len(self.groups[0])]
        smaller = self.groups[len(largest) :]
        if smaller and draw.random() < 0.5:
            return draw.choice(smaller)
        return largest[0] if draw.random() < 0.75 else largest[-1]

    def _drawn(self, operation: OperationKey, draw: random.Random) -> Case:
        impl, test, dtype, op = operation
        case = Case(test, dtype, op, ranks=self._group(draw), impl=impl)
        if not dtype:
            return replace(case, calls=draw.choice((1, 1, 2, 3, 20)), late=draw.randrange(case.nranks))
        count = _count(draw, case, self.max_bytes)
        placement = draw.choice(self.placements(operation))
        is_offset = draw.random() < 0.4
        offsets = [_offset(draw, case.element_bytes) if is_offset else 0 for _ in range(2)]
        mode, calls = _calls(draw, count * case.shares * case.element_bytes, self.abilities[impl].has_graphs)
        if case.ranks == self.groups[0] and is_rounded(operation) and draw.random() < 0.05:
            mode, calls = "repeated", 1
        return replace(
            case,
            count=count,
            placement=placement,
            root=draw.randrange(case.nranks) if case.collective.rooted else 0,
            input_offset=offsets[0],
            output_offset=offsets[1] if placement == "out" else 0,
            skewed=is_offset and case.nranks > 1 and draw.random() < 0.3,
            uneven=test in WITH_SPLITS and draw.random() < 0.8,
            values="normal" if mode == "repeated" else _weighted(draw, _VALUE_WEIGHTS),
            mode=mode,
            calls=calls,
            late=draw.randrange(case.nranks) if case.nranks > 1 and draw.random() < 0.06 else None,
            seed=draw.randrange(_SEEDS),
        )


def is_rounded(operation: OperationKey) -> bool:
    """Its result depends on the order in which the ranks' values meet."""
    return operation.op in ("sum", "prod", "avg") and DTYPES[operation.dtype].floating


def _weighted(draw: random.Random, weights: Mapping[str, int]) -> str:
    return draw.choices(list(weights), list(weights.values()))[0]


def _log_uniform(draw: random.Random, least: float, most: float) -> float:
    return math.exp(draw.uniform(math.log(least), math.log(most)))


def _count(draw: random.Random, case: Case, max_bytes: int) -> int:
    if (dice := draw.random()) < 0.07:
        return 0 if dice < 0.015 else draw.randint(1, 2 * case.nranks + 8)
    bands = [band for band in _SIZE_BANDS if band[0] < max_bytes or band[0] == 1]
    least, most = draw.choices(bands, [_SIZE_BANDS[band] for band in bands])[0]
    return _awkward(draw, case, _log_uniform(draw, max(least, 16), min(most, max_bytes)))


def _awkward(draw: random.Random, case: Case, size_bytes: float) -> int:
    """A count for about this size. Libraries cut a buffer into chunks, and go wrong at the cuts and in the remainder.

    For about 1100 elements it gives 1100 itself (35% of the time), the next prime (8%), a count at or near 1024 or a
    like multiple of a power of two (37%), or one at or near a multiple of a round unit, such as 1000 (20%).
    """
    about, dice = max(1, int(size_bytes / case.element_bytes / case.shares)), draw.random()
    if dice < 0.35:
        return about
    if dice < 0.43:
        return _next_prime(about)
    # A boundary of a rank's share, or of the whole buffer.
    of_whole = case.shares if draw.random() < 0.5 else 1
    if dice < 0.8:
        factor = draw.choice((1, 1, 1, 3, 5, case.nranks))
        boundary = factor * 2 ** max(0, round(math.log2(about * of_whole / factor)))
    else:
        unit = draw.choice((10, 1000, case.nranks, *(2**power for power in range(1, 13))))
        boundary = max(about * of_whole // unit * unit, min(unit, 2 * about * of_whole))
    past = draw.choice((0, 0, 0, 1, 1, -1, -1, draw.randint(-8, 8), draw.randint(-64, 64), draw.randint(2, 32)))
    return max(1, boundary // of_whole + past)


def _next_prime(least: int) -> int:
    number = max(2, least)
    while any(number % factor == 0 for factor in range(2, math.isqrt(number) + 1)):
        number += 1
    return number


def _offset(draw: random.Random, element_bytes: int) -> int:
    """In elements. The choices give every alignment, from that of one element up to 128 bytes."""
    in_bytes = (4, 8, 16, 32, 64, 128)
    return draw.choice((0, 0, 1, 1, 1, 3, draw.randrange(128), *(max(1, each // element_bytes) for each in in_bytes)))


def _calls(draw: random.Random, size_bytes: int, has_graphs: bool) -> tuple[str, int]:
    """A mode, and a number of calls."""
    mode = _weighted(draw, _MODE_WEIGHTS)
    if not mode:
        return "serial", 1
    mode = "reused" if mode == "graph" and not has_graphs else mode
    # Long runs wrap a library's counters and rings of buffers.
    is_long = size_bytes <= _SMALL_BYTES and mode not in ("overlapped", "grouped") and draw.random() < 0.04
    calls = int(_log_uniform(draw, 10, 600)) if is_long else draw.choice((2, 2, 3, 3, 4, 5, 9))
    return mode, min(calls, max(2, 8 * MiB // max(1, size_bytes)))
