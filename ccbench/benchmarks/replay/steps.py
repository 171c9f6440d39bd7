"""Puts a job's calls into one order for all ranks, and finds the step that repeats in it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from ccbench.benchmarks.replay.matching import DTYPE_NAMES, MatchedCalls
from ccbench.benchmarks.replay.traces.files import Format
from ccbench.benchmarks.replay.traces.rank_trace import UNKNOWN, Array, Members
from ccbench.benchmarks.replay.workload import (
    SHARDED,
    TESTS,
    CallKind,
    Groups,
    JobWorkload,
    Operation,
    groups_by_rule,
    padded,
    rule_of,
)
from ccbench.benchmarks.replay.workload_file import MOST_CALLS
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import UsageError

_SEARCHED = 2 * MOST_CALLS  # a step is looked for in this many waves at the end of the input
_ANCHORS = 16


@dataclass(frozen=True)
class Steps:
    workload: JobWorkload
    kind: Array  # for each call, its place among the workload's kinds
    step: Array  # for each call, the number of its step; UNKNOWN for those outside any
    notes: list[str]


def waves(matched: MatchedCalls) -> Array:
    """For each call, its place in an order that suits all ranks. Calls that share a place share no rank.

    A wave is the calls that every member has next. With tensor parallelism in 0-1 and 2-3 and data parallelism in 0,2
    and 1,3, the first wave has a call of both tensor groups, and a later one a call of both data groups.
    """
    if len(matched.channels) == 1:
        return np.arange(len(matched.channel))
    ranks = np.unique(matched.rank)
    at, stop = np.searchsorted(matched.rank, ranks), np.searchsorted(matched.rank, ranks, "right")
    wave = np.full(len(matched.channel), UNKNOWN)
    number = 0
    while len(at):
        heads = matched.call[at]
        calls, counts = np.unique(heads, return_counts=True)
        ready = calls[counts == matched.holders[calls]]
        wave[ready if len(ready) else _crossed(matched, matched.rank[at].tolist(), heads.tolist())] = number
        number += 1
        # Each rank moves on to its next call that has no wave yet. Ranks that have none left drop out.
        while (passed := wave[matched.call[at]] != UNKNOWN).any():
            at = at + passed
            at, stop = at[at < stop], stop[at < stop]
    return wave


def _crossed(matched: MatchedCalls, ranks: list[int], heads: list[int]) -> list[int]:
    """The calls of the next wave, when no call is next on all of its members.

    That happens in a ring in which every rank sends first: 0 to 1, 1 to 2 and 2 to 0. The job made these as a batch, so
    the sends and recvs of such a circle are one wave.
    """
    waits_for = {}
    for rank, call in zip(ranks, heads, strict=True):
        if (channel := matched.channels[matched.channel[call]]).is_pair:
            waits_for[rank] = sum(channel.members) - rank  # the other end
    circle = set(waits_for)
    while circle != (awaited := {waits_for[rank] for rank in circle} & circle):
        circle = awaited
    return [call for rank, call in zip(ranks, heads, strict=True) if rank in circle] or heads[:1]


def period_of(sequence: Array) -> tuple[int, Array]:
    """The length of the block whose repeats cover most of the sequence, and which places they cover.

    In `x A B B A B B A B B y`, the repeats of B cover six places and those of ABB nine. Of equals, the shortest wins.
    """
    best_length, best = len(sequence), np.zeros(len(sequence), bool)
    for length in sorted(set(_likely_periods(sequence))):
        if (covered := _covered(sequence, length)).sum() > best.sum():
            best_length, best = length, covered
    return best_length, best


def _likely_periods(sequence: Array) -> Iterator[int]:
    """Candidates for the period, since trying every length would take too long.

    From each of a few anchors, a length is a candidate if the first half of that many items recurs that much later.
    """
    data = sequence.astype("i4").tobytes()
    for anchor in range(0, len(sequence), max(1, len(sequence) // _ANCHORS)):
        rest, view, explained = sequence[anchor:], memoryview(data)[4 * anchor :], 0
        for length in np.flatnonzero(rest[: len(sequence) // 2 + 1] == rest[0]).tolist():
            if length > explained and data.startswith(view[: 4 * -(-length // 2)], 4 * (anchor + length)):
                yield length
                explained = int(np.append(rest[length:] != rest[:-length], True).argmax())  # those are its multiples


def _runs(flags: Array) -> list[tuple[int, int]]:
    """The start and stop of each run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _repeating(sequence: Array, length: int) -> list[tuple[int, int]]:
    """The start and stop of each stretch in which a block of this length comes at least twice in a row.

    If different blocks repeat, only the stretches that have the same block as the longest one count.
    """
    runs = _runs(sequence[length:] == sequence[:-length])
    stretches = [(first, stop + length) for first, stop in runs if stop - first >= length]
    longest, _ = max(stretches, key=lambda stretch: stretch[1] - stretch[0], default=(0, 0))
    block = np.sort(sequence[longest : longest + length])  # a stretch may begin anywhere in it
    return [(at, stop) for at, stop in stretches if np.array_equal(np.sort(sequence[at : at + length]), block)]


def _covered(sequence: Array, length: int) -> Array:
    covered = np.zeros(len(sequence), bool)
    for first, stop in _repeating(sequence, length):
        covered[first:stop] = True
    return covered


def _numbered(keys: Iterable[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), int)


class _Waves:
    """The waves as operations. A *shape* is a group and a signature, and a *pattern* the shapes of one wave."""

    def __init__(self, matched: MatchedCalls, notes: list[str]) -> None:
        self._matched, self._notes = matched, notes
        members = _numbered(channel.members for channel in matched.channels)[matched.channel]
        fields = (matched.signature[name].tolist() for name in ("test", "dtype", "root", "count"))
        self.shape = _numbered(zip(members.tolist(), *fields, strict=True))
        self.of_call = waves(matched)
        self._order = np.lexsort((self.shape, self.of_call))
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(self.of_call))])
        self.patterns = self._patterns(self.shape)
        self._sizeless_shape = members * len(TESTS) + matched.signature["test"]
        self._placed: dict[Groups, tuple[Groups, str]] = {}

    def without_sizes(self) -> Array:
        return self._patterns(self._sizeless_shape)

    def _patterns(self, of_call: Array) -> Array:
        ordered = of_call[np.lexsort((of_call, self.of_call))]
        return _numbered(ordered[first:stop].tobytes() for first, stop in pairwise(self._starts))

    def operations(self, wave: int, with_splits: bool = False) -> list[tuple[Operation, list[int]]]:
        """The operations of a wave, each with its calls. Equal calls of different groups are one operation."""
        matched, alike = self._matched, defaultdict(list)
        for call in self._order[self._starts[wave] : self._starts[wave + 1]].tolist():
            alike[(len(self._members(call)), *matched.signature[call].tolist())].append(call)
        found = []
        for (size, test, dtype, root, count), calls in alike.items():
            calls.sort(key=self._members)
            name, dtype_name = TESTS[test], DTYPE_NAMES[dtype] or ("" if TESTS[test] == "barrier" else "float")
            size_bytes = count * (DTYPES[dtype_name].size_bytes if dtype_name else 0) * (size if name in SHARDED else 1)
            groups, rule = tuple(map(self._members, calls)), ""
            if name != "send_recv":
                groups, rule = self._placed.get(groups) or self._placed.setdefault(groups, self._with_rule(groups))
            operation = padded(Operation(name, dtype_name, size_bytes, groups, rule, root))
            if name == "all_to_allv" and with_splits:
                own = {self._members(call): self._splits(call, operation.element_bytes) for call in calls}
                splits = tuple(row for group in groups for row in own.get(group) or next(iter(own.values())))
                operation = replace(operation, splits=splits, size_bytes=sum(map(sum, splits)) // len(splits))
            found.append((operation, calls))
        return sorted(found, key=lambda each: each[0].groups)

    def _members(self, call: int) -> Members:
        return self._matched.channels[int(self._matched.channel[call])].members

    def _with_rule(self, groups: Groups) -> tuple[Groups, str]:
        """The groups and their rule. Groups in which no rank left a file are assumed to make the same calls."""
        nranks, present, size = self._matched.nranks, self._matched.present, len(groups[0])
        if (rule := rule_of(groups, nranks)) or len(present) == nranks or nranks % size:
            return groups, rule
        for rule in (f"div:{size}", f"mod:{nranks // size}"):
            every = groups_by_rule(rule, nranks)
            if tuple(group for group in every if not present.isdisjoint(group)) == groups:
                self._notes.append(f"the groups of {rule} that left no file are assumed to make the same calls")
                return every, rule
        return groups, ""

    def _splits(self, call: int, element_bytes: int) -> Groups:
        """The bytes that each member of an uneven all_to_all sends to each.

        A dump has only a rank's totals. It is then assumed to send to each member in proportion to what that receives.
        """
        matched, members = self._matched, self._members(call)
        own = matched.records_of(call)
        records = [own.get(rank, next(iter(own.values()))) for rank in members]
        received = matched.records["received"][records].tolist()
        rows = []
        for rank, record in zip(members, records, strict=True):
            if rank not in own:
                self._notes.append("in an uneven all_to_all, a rank without a record is assumed to send as another")
            if len(row := matched.splits.get(record, ())) != len(members):
                knows_received = matched.job.format is not Format.PROFILER and any(received)
                weights = received if knows_received else [1] * len(members)
                sent = int(matched.records["count"][record])
                edges = [sent * weight // sum(weights) for weight in accumulate(weights, initial=0)]
                row = tuple(stop - start for start, stop in pairwise(edges))
                if matched.job.format is Format.DUMP:
                    self._notes.append("the splits of all_to_allv are estimated from what each rank sent and received")
            rows.append(tuple(count * element_bytes for count in row))
        return tuple(rows)


def find_steps(matched: MatchedCalls) -> Steps:
    notes: list[str] = []
    found = _Waves(matched, notes)
    chosen, step_of_wave, note = _one_step(found, min(trace.steps_marked for trace in matched.job.ranks))
    by_pattern: dict[int, list[tuple[Operation, list[int]]]] = {}
    for pattern, wave in zip(*np.unique(found.patterns, return_index=True), strict=True):
        by_pattern[int(pattern)] = found.operations(wave)
    step = []
    for wave in chosen:
        own = by_pattern[found.patterns[wave]]
        uneven = any(operation.test == "all_to_allv" for operation, _ in own)
        step.append([operation for operation, _ in (found.operations(wave, with_splits=True) if uneven else own)])
    if sum(map(len, step)) > MOST_CALLS:
        raise UsageError(f"no step of at most {MOST_CALLS} calls repeats in these files; record fewer steps")
    begin = _beginning(step) if step_of_wave.max() > 0 else 0
    workload = JobWorkload.of_step(matched.nranks, [each for wave in step[begin:] + step[:begin] for each in wave])
    kinds, kind_of_call = _kinds(found, by_pattern, set(found.patterns[chosen].tolist()), workload.kinds)
    calls = _most_by_one_rank(matched, kind_of_call, len(kinds))
    workload = replace(workload, kinds=tuple(replace(k, calls=n) for k, n in zip(kinds, calls, strict=True)))
    return Steps(workload, kind_of_call, step_of_wave[found.of_call], [note, *dict.fromkeys(notes)])


def _one_step(found: _Waves, marked: int) -> tuple[range, Array, str]:
    """Returns the waves of one step, the number of each wave's step, and a note.

    `marked` is the number of steps that the job's own annotations show, or 0. It first looks for exact repeats, and
    then for repeats whose sizes vary, as with sequences of different lengths.
    """
    total = len(found.patterns)
    if marked == 1:
        return range(total), np.zeros(total, int), "the job marks one step, so all calls count as one step"
    skipped = max(0, total - _SEARCHED)
    for exact in (True, False):
        sequence = (found.patterns if exact else found.without_sizes())[skipped:]
        length, covered = period_of(sequence)
        ends_in_steps = covered[-length - 1 :].any() and covered.sum() >= 3 * length
        if not exact:
            least_share = 0.75  # without their sizes, calls repeat by chance more easily
        elif ends_in_steps:
            least_share = 0.25  # in a short run the start-up makes many of the calls, and the steps come last
        else:
            least_share = 0.5
        if covered.mean() < least_share:
            continue
        stretches = _repeating(sequence, length)
        first, stop = max(stretches, key=lambda stretch: stretch[1] - stretch[0])
        # Where the job marks its steps, a step may hold several repeats, such as buckets of one size.
        times = max(1, round(covered.sum() / length / marked)) if marked else 1
        length *= min(times, (stop - first) // length)
        step_of_wave, steps = np.full(total, UNKNOWN), 0
        for begin, end in stretches:
            for at in range(skipped + begin, skipped + end - length + 1, length):
                step_of_wave[at : at + length] = steps
                steps += 1
        note = f"a step repeats {steps} times, which covers {np.mean(step_of_wave != UNKNOWN):.0%} of the calls"
        varies = "" if exact else "; its sizes vary, and those of one step stand for all"
        return range(skipped + stop - length, skipped + stop), step_of_wave, note + varies
    return range(total), np.zeros(total, int), "no step repeats through most of the calls, so all count as one step"


def _beginning(step: Sequence[Sequence[Operation]]) -> int:
    """The wave at which the step is taken to begin.

    A repeating step can be cut anywhere, and each format cuts it elsewhere. So that all formats give the same workload,
    it takes the rotation that sorts first. For FSDP, that begins with the largest all_gather.
    """

    def key(wave: Sequence[Operation]) -> tuple[Hashable, ...]:
        return tuple((o.test == "send_recv", o.test, -o.size_bytes, o.dtype, o.groups, o.root) for o in wave)

    keys = list(map(key, step))
    places = {each: place for place, each in enumerate(sorted(set(keys)))}
    twice = np.array([places[each] for each in keys] * 2, ">u4").tobytes()
    starts = [at for at, each in enumerate(keys) if places[each] == 0 and keys[at - 1] != each]
    return min(starts, key=lambda at: twice[4 * at : 4 * (at + len(keys))], default=0)


def _kinds(
    found: _Waves,
    by_pattern: dict[int, list[tuple[Operation, list[int]]]],
    in_step: set[int],
    of_step: Sequence[CallKind],
) -> tuple[list[CallKind], Array]:
    """Returns the kinds, with those from outside the step last, and each call's place among them.

    Where a file begins or ends, a wave may lack some groups. Its calls still count for the step's kind of that shape.
    """
    kinds, places = list(of_step), {kind.examples[0].kind: place for place, kind in enumerate(of_step)}
    by_shape: dict[int, int] = {}
    by_both: dict[tuple[int, int], int] = {}
    for pattern in sorted(by_pattern, key=lambda pattern: (pattern not in in_step, pattern)):
        for at, (operation, calls) in enumerate(by_pattern[pattern]):
            shapes = found.shape[calls].tolist()
            if operation.kind not in places and not all(shape in by_shape for shape in shapes):
                places[operation.kind] = len(kinds)
                example = found.operations(found.of_call[calls[0]], with_splits=True)[at][0]
                kinds.append(CallKind((example,), 0, 0))
            place = places.get(operation.kind)
            for shape in shapes:
                by_both[pattern, shape] = by_shape[shape] if place is None else place
                by_shape.setdefault(shape, by_both[pattern, shape])
    both = zip(found.patterns[found.of_call].tolist(), found.shape.tolist(), strict=True)
    return kinds, np.fromiter((by_both[each] for each in both), int)


def _most_by_one_rank(matched: MatchedCalls, kind_of_call: Array, kinds: int) -> list[int]:
    """A rank's sends and its recvs are counted apart, since one call of a ring has both."""
    senders = np.array([channel.members[0] if channel.is_pair else UNKNOWN for channel in matched.channels])
    sides = 2 * matched.rank.astype(int) + (senders[matched.channel][matched.call] == matched.rank)
    keys, counts = np.unique(sides * kinds + kind_of_call[matched.call], return_counts=True)
    most = np.zeros(kinds, int)
    np.maximum.at(most, keys % kinds, counts)
    return list(most.tolist())
