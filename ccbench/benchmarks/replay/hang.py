"""Who holds up a job that hung: the ranks that made another call than their group, never made it, or broke in it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ccbench.benchmarks.replay.job_times import JobSign
from ccbench.benchmarks.replay.matching import ALL_TO_ALL, DTYPE_NAMES, MatchedCalls
from ccbench.benchmarks.replay.progress import JobProgress, never_made, progress_of
from ccbench.benchmarks.replay.topics import FROZEN_RANK, MISMATCH, MISSING_RANK, UNFINISHED
from ccbench.benchmarks.replay.traces.files import Format
from ccbench.benchmarks.replay.traces.flight_recorder import CALLS_A_NUMBER
from ccbench.benchmarks.replay.traces.rank_trace import FINISHED, QUEUED, STARTED, Array
from ccbench.benchmarks.replay.workload import TESTS
from ccbench.core.statement import Statement
from ccbench.core.text import counted, joined, ranks_named, some

_DEADLOCKED = "the ranks are deadlocked: they made their calls in different orders"
_SAME_CALLS = "make all ranks call the same collectives, in the same order"
_TEST_LINKS = "if the job hung, run `ccbench links`: a link or a GPU may be stuck"
# Where the dumps leave doubt, the advice is how to remove it.
_GLOO_DOUBT = "see the job's log: gloo does not record whether a call failed"
_SIZE_DOUBT = "the highest rank may have died: give --analyze the job's --nranks"
_PAIR_DOUBT = "dump the finished calls too: set TORCH_INCLUDE_ONLY_ACTIVE=0"


class _Wait(NamedTuple):
    """The oldest call of a channel that no member has finished."""

    call: int
    inside: frozenset[int]  # the members that wait in it
    absent: frozenset[int]  # the members that left a file, and have not made the call or not started it


def hang_signs(matched: MatchedCalls) -> list[JobSign]:
    """At most one sign. The list is empty for a job that was not stuck."""
    is_dump = matched.job.format is Format.DUMP
    failures_look_finished = any(trace.failures_look_finished for trace in matched.job.ranks)
    mismatched = matched.mismatched
    if is_dump:
        mismatched = mismatched & ~matched.guessed  # where the match is a guess, the unfinished calls tell more
    if is_dump and not failures_look_finished:
        # torch records some healthy calls differently on each member. So a difference counts only if the group got
        # no further: every later call differs too, or is unfinished.
        is_unfinished = matched.least(matched.records["state"]) != FINISHED
        mismatched = mismatched & _at_channel_end(matched, mismatched | is_unfinished)
    if mismatched.any():
        return [_mismatch(matched, mismatched)]
    if not is_dump:
        return []
    progress = progress_of(matched)
    # A call that one member finished holds nobody up: it was only under way when another member wrote its dump.
    if waits := list(_waits(matched, _at_channel_end(matched, ~progress.finished))):
        if progress.outdated:
            return [_written_apart(matched, waits[0], progress.outdated)]
        if progress.frozen:
            return [_frozen(matched, waits, progress)]
        return [_blame(matched, waits, progress.behind)]
    if failures_look_finished:
        waits = [wait for wait in _waits(matched, _last_and_partial(matched)) if wait.absent]
        return [_blame(matched, waits, progress.behind, _GLOO_DOUBT)] if waits else []
    return []


def _sign(
    matched: MatchedCalls, topic: str, said: Statement, culprits: Collection[int] = (), *, is_sure: bool
) -> JobSign:
    ranks = tuple(sorted(culprits))
    return JobSign.of(topic, said, ranks, matched.job.hosts_of(ranks), is_sure)


def _union(sets: Iterable[frozenset[int]]) -> frozenset[int]:
    return frozenset().union(*sets)


def _what(signature: Array) -> str:
    """Such as `all_reduce of 64 float`."""
    test, dtype, root, count = signature.tolist()
    data = f" of {count} {DTYPE_NAMES[dtype]}" if count and test != ALL_TO_ALL else ""
    return f"{TESTS[test]}{data}" + (f" with root {root}" if root else "")


def _which(matched: MatchedCalls, call: int) -> str:
    """Such as `call 90 of ranks 0-3`. It has the number that the job's own files have, where they have one."""
    channel = matched.channels[matched.channel[call]]
    if channel.is_pair:
        return f"a send from rank {channel.members[0]} to rank {channel.members[1]}"
    group = ranks_named(channel.members)
    recorded = matched.records["number"][next(iter(matched.records_of(call).values()))]
    if matched.job.format is Format.DUMP:
        return f"call {recorded // CALLS_A_NUMBER} of {group}"
    if matched.job.format is Format.LOG and recorded and not matched.job.from_start:
        return f"opCount {recorded:x} of {group}"
    first_of_channel = np.searchsorted(matched.channel, matched.channel[call])
    return f"call {call - first_of_channel + 1} of {group}"


def _mismatch(matched: MatchedCalls, mismatched: Array) -> JobSign:
    """Only the first mismatch counts: a rank that has skipped one call differs in all that follow."""
    if (certain := mismatched & ~matched.guessed).any():
        mismatched = certain
    call = int(matched.call[np.flatnonzero(mismatched[matched.call])[0]])
    sides: dict[str, list[int]] = defaultdict(list)
    for rank, record in matched.records_of(call).items():
        sides[_what(matched.recorded[record])].append(rank)
    smallest_first = sorted(sides.items(), key=lambda side: len(side[1]))
    made = some(f"{ranks_named(ranks)} made {what}" for what, ranks in smallest_first)
    evidence = f"in {_which(matched, call)}, {made}"
    if matched.guessed[call]:
        seen = "the ranks may have made different calls, but the logs are hard to line up"
        advice = "give whole logs, written with NCCL_DEBUG_SUBSYS=INIT,COLL"
        return _sign(matched, MISMATCH, Statement(seen, evidence, advice), is_sure=False)
    *minorities, largest = (ranks for _, ranks in smallest_first)
    if minorities and 2 * len(largest) > matched.holders[call]:
        odd = [rank for ranks in minorities for rank in ranks]
        seen = f"{ranks_named(odd)} made a different call from the rest of the group"
    else:
        odd, seen = [], "the ranks made different calls, and no side has a majority"
    return _sign(matched, MISMATCH, Statement(seen, evidence, _SAME_CALLS), odd, is_sure=True)


def _at_channel_end(matched: MatchedCalls, flagged: Array) -> Array:
    """Keeps a call's flag only if all later calls of its channel are flagged too."""
    last_other = np.full(len(matched.channels), -1)
    np.maximum.at(last_other, matched.channel[~flagged], np.flatnonzero(~flagged))
    return np.asarray(np.arange(len(flagged)) > last_other[matched.channel])


def _last_and_partial(matched: MatchedCalls) -> Array:
    """gloo retires a call that timed out like any other, so all that shows is that some ranks' records end early."""
    return _at_channel_end(matched, matched.holders < matched.witnesses)


def _waits(matched: MatchedCalls, open_calls: Array) -> Iterator[_Wait]:
    """One for the oldest open call of each channel."""
    calls = np.flatnonzero(open_calls)
    for call in calls[np.unique(matched.channel[calls], return_index=True)[1]].tolist():
        states = {rank: matched.records["state"][record] for rank, record in matched.records_of(call).items()}
        # Only with TORCH_NCCL_ENABLE_TIMING does a dump tell a call that runs from one that is queued.
        inside = frozenset(rank for rank, state in states.items() if state != QUEUED or STARTED not in states.values())
        yield _Wait(call, inside, never_made(matched, call) | (states.keys() - inside))


def _members(matched: MatchedCalls, wait: _Wait) -> frozenset[int]:
    return frozenset(matched.channels[matched.channel[wait.call]].members)


def _waiting_in(matched: MatchedCalls, wait: _Wait) -> str:
    """Such as `ranks 0-1,3 wait in all_reduce of 64 float (call 90 of ranks 0-3)`."""
    who = f"{ranks_named(wait.inside)} {'waits' if len(wait.inside) == 1 else 'wait'}"
    return f"{who} in {_what(matched.signature[wait.call])} ({_which(matched, wait.call)})"


def _shows_absence(matched: MatchedCalls, wait: _Wait) -> bool:
    """Whether the absent ranks surely never made the call.

    A send and its recv have no common number. So if a dump omits finished calls, a missing send may have finished.
    """
    is_pair = matched.channels[matched.channel[wait.call]].is_pair
    return not (is_pair and any(matched.traces[rank].omits_finished for rank in wait.absent))


def _written_apart(matched: MatchedCalls, wait: _Wait, outdated: frozenset[int]) -> JobSign:
    seen = f"the dumps were written at different moments, and too early on {ranks_named(outdated)}"
    said = Statement(seen, _waiting_in(matched, wait), "if the job hung, dump every rank while it hangs")
    return _sign(matched, UNFINISHED, said, is_sure=False)


def _frozen(matched: MatchedCalls, waits: list[_Wait], progress: JobProgress) -> JobSign:
    """Some ranks show calls as unfinished that the others have finished; `progress` has an example.

    An early dump of a running job looks the same. So the sign is sure only if the other ranks all stand still, and one
    of them has reached a call that some rank never made.
    """
    frozen = progress.frozen
    others = [wait._replace(inside=wait.inside - frozen) for wait in waits if wait.inside - frozen]
    waiting = _union(wait.inside for wait in others) | (progress.behind - frozen)
    stuck = [wait for wait in others if _shows_absence(matched, wait) and wait.absent - waiting]
    missing = _union(wait.absent for wait in stuck) - waiting - frozen
    with_frozen = [wait for wait in others if _members(matched, wait) & frozen]
    example = (stuck or with_frozen or others or waits)[0]
    also_missing = f"{ranks_named(missing)} had not entered a call" if missing else ""
    evidence = joined(also_missing, _waiting_in(matched, example), by="; ")

    hangs = progress.is_still and any(wait.call in progress.reached for wait in stuck)
    is_sure = hangs and 2 * len(frozen) <= len(matched.present) and len(waiting) > 1
    advice = "look there for a CUDA error in the log, and an Xid in dmesg"
    if is_sure:
        said = Statement(f"{ranks_named(frozen)} stopped finishing calls, as after a GPU error", evidence, advice)
    else:
        seen = f"{ranks_named(frozen)} stopped finishing calls, or dumped earlier than the others"
        said = Statement(seen, evidence, "if the job hung, look there for a CUDA error, and an Xid in dmesg")
    return _sign(matched, FROZEN_RANK, said, frozen | missing, is_sure=is_sure)


def _blame(matched: MatchedCalls, waits: list[_Wait], behind: frozenset[int], doubt: str = "") -> JobSign:
    """Follows the waits to the rank that waits for nobody.

    A rank that is absent from one call because it waits in another is a victim too. Here only rank 3 is missing:

        rank 2 waits in a call of ranks 0,2    rank 0 is absent
        rank 0 waits in a call of ranks 0,1    rank 1 is absent
        rank 1 waits in a call of ranks 1,3    rank 3 is absent, and is in no call

    If rank 3 waited for rank 2, the circle would be a deadlock. The ranks in `behind` are victims as well: they are
    still in a call that others have finished. With a `doubt`, no sign is sure, and that text is the advice.
    """
    waiting = _union(wait.inside for wait in waits)
    absent = _union(wait.absent for wait in waits)
    held_up = _union(wait.inside for wait in waits if wait.inside != _members(matched, wait))
    late = (absent & behind) - waiting
    without_dump = _union(_members(matched, wait) for wait in waits) - matched.present
    # A call that every member is in may be running, or may only be queued behind the one that hangs.
    running = [wait for wait in waits if wait.inside == _members(matched, wait) and not wait.inside & held_up]
    culprits = absent - waiting
    if not culprits:  # every absent rank has some call open, so look for one whose call is only queued
        culprits = absent - held_up - _union(wait.inside for wait in running)
    alone = culprits & _waiting_alone(matched)
    if culprits - late - alone:
        return _missing(matched, waits, culprits - late - alone, doubt)
    if alone:
        all_wait = len(waiting | alone) == matched.nranks and not matched.job.may_have_more_ranks
        return _in_other_group(matched, waits, alone, is_sure=all_wait and not running and not doubt)

    if late:
        wait = next(wait for wait in waits if wait.absent & late)
        seen = f"an earlier call, which the others finished, still holds {ranks_named(late)}"
        said = Statement(seen, _waiting_in(matched, wait), _TEST_LINKS)
    elif without_dump and len(without_dump) <= len(matched.present):
        wait = next(wait for wait in waits if _members(matched, wait) & without_dump)
        seen = f"{ranks_named(without_dump)} left no dump, as when a rank dies"
        said = Statement(seen, _waiting_in(matched, wait), doubt or "look in the log and in dmesg there for a crash")
        return _sign(matched, MISSING_RANK, said, without_dump, is_sure=not doubt)
    elif without_dump:
        seen = "a call is unfinished, and most ranks' dumps are missing"
        said = Statement(seen, _waiting_in(matched, waits[0]), "give every rank's dump")
    elif absent and not running and not any(_is_unexplained(matched, wait) for wait in waits):
        crossed = [_waiting_in(matched, wait) for wait in waits if wait.absent]
        said = Statement(_DEADLOCKED, "; ".join(crossed[:3]), doubt or _SAME_CALLS)
        return _sign(matched, MISMATCH, said, is_sure=not doubt)
    elif matched.job.may_have_more_ranks:
        seen = "a call is unfinished, and the dumps do not say how many ranks the job had"
        said = Statement(seen, _waiting_in(matched, (running or waits)[0]), _SIZE_DOUBT)
    else:
        seen = f"{counted(len(waits), 'group')} had not finished a call, but no rank is missing or mismatched"
        said = Statement(seen, _waiting_in(matched, (running or waits)[0]), _TEST_LINKS)
    return _sign(matched, UNFINISHED, said, is_sure=False)


def _waiting_alone(matched: MatchedCalls) -> frozenset[int]:
    """The ranks that wait in a group whose members the dumps do not list, and that no other rank has used yet.

    Such a group looks as if it had one member, so it has no channel and no `_Wait`.
    """
    with_channel = {channel.group for channel in matched.channels}
    ranks = set()
    for trace in matched.job.ranks:
        open_types = np.unique(trace.calls["type"][trace.calls["state"] != FINISHED]).tolist()
        if {trace.types[each].group for each in open_types} - with_channel - trace.members.keys():
            ranks.add(trace.rank)
    return frozenset(ranks)


def _in_other_group(matched: MatchedCalls, waits: list[_Wait], alone: frozenset[int], *, is_sure: bool) -> JobSign:
    """If every rank waits, this is a deadlock. Otherwise `alone` may be waiting for a rank that is in no call."""
    example = next(wait for wait in waits if wait.absent & alone)
    evidence = f"{_waiting_in(matched, example)}; {ranks_named(alone)} called another group, which no other rank did"
    if is_sure:
        return _sign(matched, MISMATCH, Statement(_DEADLOCKED, evidence, _SAME_CALLS), is_sure=True)
    seen = f"ranks wait for {ranks_named(alone)}, and the dumps do not say who holds that up"
    advice = _SIZE_DOUBT if matched.job.may_have_more_ranks else "look in the program for that group's other members"
    return _sign(matched, UNFINISHED, Statement(seen, evidence, advice), is_sure=False)


def _missing(matched: MatchedCalls, waits: list[_Wait], culprits: frozenset[int], doubt: str) -> JobSign:
    proofs = [wait for wait in waits if wait.absent & culprits and _shows_absence(matched, wait)]
    if proofs:
        culprits &= _union(wait.absent for wait in proofs)
    elif not doubt:
        doubt = _PAIR_DOUBT
    example = next(wait for wait in proofs or waits if wait.absent & culprits)
    seen = f"{ranks_named(culprits)} {'may not have' if doubt else 'had not'} entered a call that other ranks wait in"
    advice = doubt or "see what holds it up: read its log and its stack (`py-spy dump`)"
    said = Statement(seen, _waiting_in(matched, example), advice)
    return _sign(matched, MISSING_RANK, said, culprits, is_sure=not doubt)


def _is_unexplained(matched: MatchedCalls, wait: _Wait) -> bool:
    """Whether some member may have made the call and finished it."""
    return wait.inside | wait.absent != _members(matched, wait) or not _shows_absence(matched, wait)
