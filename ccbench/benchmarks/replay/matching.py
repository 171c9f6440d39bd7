"""Rebuilds a job's groups, and finds which of its ranks' records are one and the same call.

A *record* is what one rank wrote of a call. A *channel* is a sequence of calls that all its members make in the same
order: a group's collectives, or one rank's sends to another. Everything is kept in arrays, since there may be millions
of records.

For example, ranks 0 and 1 make an all_reduce, and then rank 0 sends to rank 1. That is four records of two calls:

    by record   rank      0  0  1  1
                call      0  1  0  1
    by call     channel   0  1

So `values[matched.call]` turns an array by call into one by record, and `least` and `most` go the other way.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ccbench.benchmarks.replay.alignment import MOST_SHIFTS, Alignment, by_content, by_op_count
from ccbench.benchmarks.replay.traces.files import Format, JobTraces
from ccbench.benchmarks.replay.traces.rank_trace import RECV, ROOTED, SEND, UNKNOWN, Array, CallType, Members, RankTrace
from ccbench.benchmarks.replay.workload import TESTS
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import UsageError
from ccbench.core.text import ranks_named

DTYPE_NAMES = ("", *DTYPES)
ALL_TO_ALL, UNEVEN, SEND_RECV = (TESTS.index(name) for name in ("all_to_all", "all_to_allv", "send_recv"))
ONE_WAY = [TESTS.index(name) for name in (*ROOTED, "send_recv", "all_to_allv")]
_DEFAULT_GROUP = "0"  # torch's name for that of all ranks

SIGNATURE = np.dtype([("test", "i1"), ("dtype", "i1"), ("root", "i4"), ("count", "i8")])
"""What all members must agree on. `test` and `dtype` index TESTS and DTYPE_NAMES; an all_to_all may differ in count."""


class CallChannel(NamedTuple):
    group: str  # the job's own name
    members: Members  # for a pair: the sender, then the receiver
    is_pair: bool


@dataclass(frozen=True)
class MatchedCalls:
    job: JobTraces
    nranks: int
    channels: list[CallChannel]
    notes: list[str]
    # An entry for each record, rank after rank, in the order of issue:
    records: Array  # of CALL
    recorded: Array  # of SIGNATURE
    rank: Array
    call: Array
    splits: dict[int, tuple[int, ...]]  # by record
    # An entry for each call, channel after channel, in their order:
    channel: Array
    signature: Array
    mismatched: Array
    guessed: Array  # the records of these may be of different calls, so a difference between them proves nothing

    @cached_property
    def traces(self) -> dict[int, RankTrace]:
        return {trace.rank: trace for trace in self.job.ranks}

    @cached_property
    def present(self) -> frozenset[int]:
        """The ranks that left a file."""
        return frozenset(trace.rank for trace in self.job.ranks)

    @cached_property
    def holders(self) -> Array:
        """How many ranks recorded each call."""
        return np.bincount(self.call, minlength=len(self.channel))

    @cached_property
    def witnesses(self) -> Array:
        """How many members of each call's channel left a file."""
        return np.asarray(np.array([len(self.present.intersection(c.members)) for c in self.channels])[self.channel])

    @cached_property
    def _by_call(self) -> tuple[Array, Array]:
        return np.argsort(self.call, kind="stable"), np.concatenate([[0], np.cumsum(self.holders)])

    def records_of(self, call: int) -> dict[int, int]:
        """The index of each rank's record of this call."""
        order, starts = self._by_call
        own = order[starts[call] : starts[call + 1]]
        return dict(zip(self.rank[own].tolist(), own.tolist(), strict=True))

    def records_in(self, channel: int) -> Array:
        """The indices of a channel's records, in the order of their calls."""
        order, starts = self._by_call
        first, stop = np.searchsorted(self.channel, (channel, channel + 1))
        return order[starts[first] : starts[stop]]

    def least(self, values: Array) -> Array:
        """For each call, the least of its records' values."""
        order, starts = self._by_call
        return np.asarray(np.minimum.reduceat(values[order], starts[:-1]))

    def most(self, values: Array) -> Array:
        """For each call, the greatest of its records' values."""
        order, starts = self._by_call
        return np.asarray(np.maximum.reduceat(values[order], starts[:-1]))


def match(job: JobTraces) -> MatchedCalls:
    notes: list[str] = []
    nranks = max([job.nranks, *(size for trace in job.ranks for size in trace.group_sizes.values())])
    unnamed = _unnamed_groups(job, nranks, notes)

    # Put all ranks' records into one array, and sort them into channels.
    channels: dict[CallChannel, int] = {}
    shares: dict[int, list[Array]] = defaultdict(list)  # by channel: each member's records
    splits: dict[int, tuple[int, ...]] = {}
    records, recorded, done = [], [], 0
    for trace in job.ranks:
        own = [_channel(each, trace, unnamed, notes) for each in trace.types]
        channel_of_type = np.array([channels.setdefault(c, len(channels)) if c else UNKNOWN for c in own], int)
        kept = np.flatnonzero(channel_of_type[trace.calls["type"]] != UNKNOWN)
        calls = trace.calls if len(kept) == len(trace.calls) else trace.calls[kept]
        records.append(calls)
        recorded.append(_signatures(trace.types, calls))
        channel_of_record = channel_of_type[calls["type"]]
        for each in np.unique(channel_of_record).tolist():
            shares[each].append(done + np.flatnonzero(channel_of_record == each))
        if trace.splits:
            splits |= {done + new: trace.splits[old] for new, old in enumerate(kept.tolist()) if old in trace.splits}
        done += len(calls)
    if not done:
        raise UsageError(f"the {job.format.value}s hold no call between two ranks; {_FIXES[job.format]}")
    rank = np.repeat([trace.rank for trace in job.ranks], list(map(len, records))).astype("i4")
    all_records, all_recorded = np.concatenate(records), np.concatenate(recorded)
    for trace, own_records in zip(job.ranks, np.split(all_records, np.cumsum(list(map(len, records)))), strict=False):
        if len(own_records) == len(trace.calls):
            trace.calls = own_records  # a view, so that they are in memory once
    del records, recorded, calls

    # Line up the members' records within each channel. Records at the same place are one call.
    call, sizes, listed = np.empty(done, "i4"), [], list(channels)
    used = sorted(shares)
    guessed_groups, guessed = {name for trace in job.ranks for name in trace.guessed_groups}, []
    cut = {trace.rank for trace in job.ranks if not trace.from_start}
    first = 0
    for each in used:
        if job.format is Format.LOG and not cut.isdisjoint(listed[each].members):
            places, is_guess = _in_cut_logs(shares[each], all_records, all_recorded, listed[each])
        else:
            places = _places(shares[each], all_records, all_recorded, job, listed[each])
            is_guess = listed[each].is_pair and job.omits_finished
        guessed.append(is_guess or listed[each].group in guessed_groups)
        distinct = np.unique(np.concatenate(places))
        for share, place in zip(shares[each], places, strict=True):
            call[share] = first + np.searchsorted(distinct, place)
        sizes.append(len(distinct))
        first += len(distinct)
    matched = MatchedCalls(
        job,
        nranks,
        [listed[each] for each in used],
        list(dict.fromkeys(notes)),
        all_records,
        all_recorded,
        rank,
        call,
        splits,
        np.repeat(np.arange(len(used)), sizes),
        np.zeros(first, SIGNATURE),
        np.zeros(first, bool),
        np.repeat(guessed, sizes),
    )
    _settle_signatures(matched)
    return matched


_FIXES = {
    Format.PROFILER: "profile whole steps of a job with two ranks or more",
    Format.DUMP: "dump after some steps, with TORCH_FR_BUFFER_SIZE above 0, and give every rank's file",
    Format.LOG: "give the logs of a job with two ranks or more",
}


def _unnamed_groups(job: JobTraces, nranks: int, notes: list[str]) -> dict[tuple[str, int], Members]:
    """The members of groups that the files do not list, by name and rank: the ranks that use that name."""
    users: dict[str, list[int]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)
    for trace in job.ranks:
        for name in (name for name in trace.group_names if name not in trace.members):
            users[name].append(trace.rank)
            sizes[name] = max(sizes[name], trace.group_sizes.get(name, 0))
    found: dict[tuple[str, int], Members] = {}
    everyone = tuple(range(nranks))
    without_file = sorted(set(everyone) - {trace.rank for trace in job.ranks})
    for name, ranks in users.items():
        size = sizes[name]
        if not size and (len(job.ranks) == nranks or len(ranks) > 1):
            size = len(ranks)
        if name == _DEFAULT_GROUP or size == nranks:
            found |= {(name, rank): everyone for rank in ranks}
        elif size == len(ranks):
            found |= dict.fromkeys(((name, rank) for rank in ranks), tuple(ranks))
        elif size and nranks % size == 0:
            notes.append(f"the files do not list the members of a group of {size} ranks: neighbours are assumed")
            found |= {(name, rank): everyone[rank - rank % size :][:size] for rank in ranks}
        elif not size and len(without_file) == 1:  # a group that only one file names: its partner is the missing rank
            notes.append(f"the files do not list a group's members: {ranks_named(without_file)} is assumed to be one")
            found[name, ranks[0]] = tuple(sorted([*ranks, *without_file]))
        else:
            lacking = f"there is no file of {ranks_named(without_file)}, and " if without_file else ""
            raise UsageError(
                f"{lacking}the files of {ranks_named(ranks)} do not show who else is in group {name[:40]!r}; "
                "give every rank's"
            )
    return found


def _channel(
    call: CallType, trace: RankTrace, unnamed: dict[tuple[str, int], Members], notes: list[str]
) -> CallChannel | None:
    """None for a call that moves nothing between ranks, or whose other end is unknown."""
    members = trace.members.get(call.group) or unnamed[call.group, trace.rank]
    if trace.rank not in members or call.peer >= len(members):
        raise UsageError(
            f"the file of rank {trace.rank} has a call that does not fit its group ({ranks_named(members)}); "
            "a dump's name must end in the rank that wrote it"
        )
    if call.test not in (SEND, RECV):
        return CallChannel(call.group, members, False) if len(members) > 1 else None
    if call.peer == UNKNOWN and len(members) != 2:
        notes.append("sends and recvs that name no peer are left out")
        return None
    peer = members[1 - members.index(trace.rank) if call.peer == UNKNOWN else call.peer]
    ends = (trace.rank, peer) if call.test == SEND else (peer, trace.rank)
    return CallChannel(call.group, ends, True) if peer != trace.rank else None


def _signatures(types: Sequence[CallType], calls: Array) -> Array:
    def of(call: CallType) -> tuple[int, int, int, int]:
        if call.test in (SEND, RECV):
            return SEND_RECV, DTYPE_NAMES.index(call.dtype), 0, 0
        return TESTS.index(call.test), DTYPE_NAMES.index(call.dtype), max(0, call.peer), 0

    signatures = np.array(list(map(of, types)), SIGNATURE)[calls["type"]]
    signatures["count"] = calls["count"]
    return np.asarray(signatures)


def _places(shares: list[Array], records: Array, recorded: Array, job: JobTraces, channel: CallChannel) -> list[Array]:
    """Where each member's records stand in the channel. A dump numbers its collectives; all else is lined up."""
    if job.format is Format.DUMP and not channel.is_pair:
        return [records["number"][share] for share in shares]
    # Where dumps hold only what is unfinished, the oldest send belongs to the oldest recv.
    if job.format is Format.LOG or job.from_start or job.omits_finished:
        return [np.arange(len(share)) for share in shares]
    longest = max(shares, key=len)
    shifts = [_shift(longest, share, records, recorded) for share in shares]
    if None in shifts:
        raise UsageError(
            f"the {job.format.value}s of {ranks_named(channel.members)} do not hold the same calls in group "
            f"{channel.group[:40]!r}; give files of the same steps of one job"
        )
    return [(shift or 0) + np.arange(len(share)) for share, shift in zip(shares, shifts, strict=True)]


def _in_cut_logs(shares: list[Array], records: Array, recorded: Array, channel: CallChannel) -> Alignment:
    keys = [_keys(recorded[share]) for share in shares]
    counted = None if channel.is_pair else by_op_count([records["number"][share] for share in shares], keys)
    return counted or by_content(keys)


def _keys(signatures: Array) -> Array:
    """Equal for records of the same collective and size."""
    tests = signatures["test"].astype(int)
    return np.asarray(np.where(tests == ALL_TO_ALL, 0, signatures["count"]) * len(TESTS) + tests)


def _shift(longest: Array, share: Array, records: Array, recorded: Array) -> int | None:
    """By how many calls a member's records begin later than the longest member's. None if no offset fits.

    Steps repeat, so several offsets fit. The one at which the two ranks' clocks agree best is taken.
    """

    def ended_us(of: Array) -> Array:
        """Members begin a call apart and end it together. A dump only has the beginning."""
        end_us = records["start_us"][of] + records["duration_us"][of]
        return np.where(np.isnan(end_us), records["issued_us"][of], end_us)

    theirs, own = _keys(recorded[longest]), _keys(recorded[share])
    if np.array_equal(theirs, own):  # whatever the clocks say, since they may differ by more than a step
        return 0
    their_us, own_us, middle = ended_us(longest), ended_us(share), len(own) // 2
    for at in np.argsort(np.abs(their_us - own_us[middle]))[:MOST_SHIFTS].tolist():
        shift = at - middle
        first, stop = max(0, shift), min(len(theirs), shift + len(own))
        if np.array_equal(theirs[first:stop], own[first - shift : stop - shift]):
            return int(shift)
    return None


def _settle_signatures(matched: MatchedCalls) -> None:
    """Fills in each call's signature, and marks the calls on which the members disagree."""
    recorded, signature, mismatched = matched.recorded, matched.signature, matched.mismatched
    differs = {}
    for name in ("test", "dtype", "root", "count"):
        signature[name] = matched.most(recorded[name])
        differs[name] = signature[name] != matched.least(recorded[name])
    exchanges = signature["test"] == ALL_TO_ALL
    typeless = matched.least(recorded["dtype"]) == 0  # gloo gives a scatter's type only at the root
    mismatched |= differs["test"] | differs["root"] | (differs["dtype"] & ~typeless) | (differs["count"] & ~exchanges)
    # An all_to_all whose members send different amounts is no mismatch. It becomes an all_to_allv.
    lopsided = (recorded["test"] == ALL_TO_ALL) & (matched.records["count"] != matched.records["received"])
    lopsided[[record for record, splits in matched.splits.items() if len(set(splits)) > 1]] = True
    uneven = exchanges & ~mismatched & (differs["count"] | matched.most(lopsided))
    signature["test"][uneven], signature["count"][uneven] = UNEVEN, 0
    for call in np.flatnonzero(mismatched).tolist():  # the commonest record, since a mix may be no valid call
        own = list(matched.records_of(call).values())
        _, first, counts = np.unique(recorded[own], return_index=True, return_counts=True)
        signature[call] = recorded[own[first[counts.argmax()]]]
