"""How far each rank got in its groups' collectives, by its dump's entries and by torch's `pg_status`.

A dump may hold only the unfinished calls, so a call that is not in it was either never made or finished long ago. And
torch asks the device what has finished, so on a rank whose device broke, calls stay unfinished that the others saw end:

    call of the group    7         8         9
    rank 0               finished  finished  waiting
    rank 1               waiting   waiting   waiting

Rank 0 cannot have finished 8 before rank 1 left 7, so rank 1's states are *frozen*. One call's difference proves
nothing, since a link that fails lets some members finish a call and holds the others in it.
"""

from dataclasses import dataclass

import numpy as np

from ccbench.benchmarks.replay.matching import ONE_WAY, MatchedCalls
from ccbench.benchmarks.replay.traces.flight_recorder import CALLS_A_NUMBER
from ccbench.benchmarks.replay.traces.rank_trace import FINISHED, Array


@dataclass(frozen=True)
class JobProgress:
    finished: Array  # for each call, whether any member finished it
    behind: frozenset[int]  # ranks that are still in a call that another member finished
    frozen: frozenset[int]  # those of them that are behind by more than a running job can be
    outdated: frozenset[int]  # ranks whose dump ends before a call that could not have finished without them
    reached: frozenset[int]  # the calls that are the oldest unfinished collective of a rank that is not frozen
    is_still: bool  # the ranks that are not frozen all wait for others, as in a job that hangs


def progress_of(matched: MatchedCalls) -> JobProgress:
    finished = matched.most(matched.records["state"]) == FINISHED
    number = matched.most(matched.records["number"]) // CALLS_A_NUMBER
    is_open = matched.records["state"] != FINISHED
    needs_all = ~np.isin(matched.signature["test"], ONE_WAY)
    frozen, outdated = set[int](), set[int]()
    # gloo runs a group's calls on several threads, so they may finish in any order.
    finish_in_order = matched.job.library != "gloo"
    for place, channel in enumerate(matched.channels):
        if channel.is_pair or not finish_in_order:
            continue
        records = matched.records_in(place)
        calls, ranks = matched.call[records], matched.rank[records]
        traces = (matched.traces[rank] for rank in np.unique(ranks).tolist())
        last_completed = max(trace.last_completed.get(channel.group, -1) for trace in traces)
        finished[calls] |= number[calls] <= last_completed
        # The newest finished call that needed every member. A rank that still shows an older one as open is frozen.
        last_by_all = number[calls[finished[calls] & needs_all[calls]]].max(initial=-1)
        frozen.update(ranks[is_open[records] & (number[calls] < last_by_all)].tolist())
        # A finished call that no dump describes is taken to have needed every member: that can only withhold blame.
        made_by_all = last_by_all if last_completed in number[calls] else max(last_by_all, last_completed)
        outdated.update(np.setdiff1d(ranks, ranks[number[calls] >= made_by_all]).tolist())
    behind = matched.rank[is_open & finished[matched.call]].tolist()
    waits = is_open & ~np.isin(matched.rank, list(frozen))
    is_collective = np.array([not channel.is_pair for channel in matched.channels])[matched.channel]
    sizes = np.array([len(channel.members) for channel in matched.channels])
    # The job may still be running if all members of a group are in the same call, or a rank is about to leave one.
    oldest, inside = np.unique(_oldest_calls(matched, waits), return_counts=True)
    could_finish = (is_collective[oldest] & (inside == sizes[matched.channel[oldest]])).any()
    is_finishing = (waits & (finished & is_collective)[matched.call]).any()
    return JobProgress(
        finished,
        frozenset(behind),
        frozenset(frozen),
        frozenset(outdated),
        reached=frozenset(_oldest_calls(matched, waits & is_collective[matched.call]).tolist()),
        is_still=not (could_finish or is_finishing),
    )


def _oldest_calls(matched: MatchedCalls, flagged: Array) -> Array:
    """The call of each rank's first record that is flagged."""
    return np.asarray(matched.call[flagged][np.unique(matched.rank[flagged], return_index=True)[1]])


def never_made(matched: MatchedCalls, call: int) -> frozenset[int]:
    """The members that left a dump and surely have not made the call. Others with no record of it may be past it."""
    place = int(matched.channel[call])
    channel = matched.channels[place]
    without = matched.present.intersection(channel.members).difference(matched.records_of(call))
    if channel.is_pair or not without:
        return without
    records = matched.records_in(place)
    numbers = matched.records["number"][records] // CALLS_A_NUMBER
    number, newest = int(numbers[matched.call[records] == call][0]), int(numbers.max())
    past = matched.rank[records[matched.call[records] > call]].tolist()

    def stopped_before(rank: int) -> bool:
        # pg_status names a group by an id that only an entry explains. A rank with no entry for this group has stopped
        # before the call if one of its unexplained groups ends just before it, and none could be past it.
        trace = matched.traces[rank]
        if not trace.omits_finished or rank in matched.rank[records]:
            return True
        may_be_past = any(number <= last <= newest for last in trace.last_enqueued_elsewhere)
        return not may_be_past and (number == 1 or number - 1 in trace.last_enqueued_elsewhere)

    return frozenset(filter(stopped_before, without.difference(past)))
