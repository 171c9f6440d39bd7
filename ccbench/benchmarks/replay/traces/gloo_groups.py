"""Which group each call of a gloo job's profiler trace belongs to. The trace lists the groups, but no call names one.

Each group starts two worker threads when it is made, and a call is recorded on one of them. So the threads, in the
order of their ids, belong to the groups in the order of their making. That leaves a choice only where a group made no
call. It is settled by the sizes that all_gather and reduce_scatter show, and by which ranks end their calls together.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from ccbench.benchmarks.replay.traces.profiler import THREAD
from ccbench.benchmarks.replay.traces.rank_trace import RECV, SEND, Array, Members, RankTrace, TraceError

_THREADS_A_GROUP = 2
_CALLS_SAMPLED, _PEERS_SAMPLED = 32, 4
_NO_SUCH_CALL = 1e6  # the cost of a group in which a peer never made the call


def assign_groups(traces: Sequence[RankTrace]) -> None:
    by_rank = {trace.rank: trace for trace in traces}
    chosen = [_groups_of_threads(trace, by_rank) for trace in traces]
    for trace, groups in zip(traces, chosen, strict=True):
        default = next(iter(trace.members), "0")
        trace.members.setdefault(default, tuple(range(trace.world_size)))
        # Groups with the same members cannot be told apart, so all ranks take the first of them.
        first = {members: name for name, members in reversed(trace.members.items())}
        trace.types = [e._replace(group=first[trace.members[groups.get(e.group, default)]]) for e in trace.types]
        if len(set(trace.members.values())) > 1:
            trace.notes.append("gloo's calls name no group, so their groups are inferred")


def _groups_of_threads(trace: RankTrace, by_rank: Mapping[int, RankTrace]) -> dict[str, str]:
    names = {each.group for each in trace.types if each.test not in (SEND, RECV)}
    threads = sorted(names, key=lambda name: (len(name), name.removeprefix(THREAD)))
    groups = list(trace.members)
    if len(set(trace.members.values())) <= 1:
        return {}
    most = max(_THREADS_A_GROUP, math.ceil(len(threads) / len(groups)))
    costs = [[_cost(trace, thread, trace.members[group], by_rank) for group in groups] for thread in threads]

    made = [{each[:2] for each in trace.types if each.group == thread} for thread in threads]
    # A group deals its calls to both of its threads. So it costs 1 to part two neighbours that make the same calls.
    parting = [0.0, *(float(one == other) for one, other in pairwise(made)), 0.0]

    @cache
    def best(thread: int, group: int) -> tuple[float, tuple[str, ...]]:
        """The cheapest way to give the threads from this one on to the groups from this one on."""
        if thread == len(threads) or group == len(groups):
            return 0.0 if thread == len(threads) else math.inf, ()
        ways = []
        for taken in range(min(most, len(threads) - thread), -1, -1):
            cost, rest = best(thread + taken, group + 1)
            cost += sum(costs[each][group] for each in range(thread, thread + taken))
            cost += parting[thread + taken] if taken else 0.0
            ways.append((cost + (0.5 if taken else 0.0), (groups[group],) * taken + rest))  # fewer groups are likelier
        return min(ways, key=lambda way: way[0])

    cost, assigned = best(0, 0)
    if math.isinf(cost):
        raise TraceError("has gloo calls that fit none of its groups; give the job's flight-recorder dumps instead")
    return dict(zip(threads, assigned, strict=True))


def _cost(trace: RankTrace, thread: str, members: Members, by_rank: Mapping[int, RankTrace]) -> float:
    """How far from this thread's calls the other members end theirs, as a share of the calls' durations."""
    if trace.group_sizes.get(thread, len(members)) != len(members):
        return math.inf
    if all(each.test == "barrier" for each in trace.types if each.group == thread):
        return 0.0 if len(members) == trace.world_size else 1.0  # a barrier is too short for its ends to tell
    peers = [by_rank[rank] for rank in members if rank != trace.rank and rank in by_rank][:_PEERS_SAMPLED]
    own = trace.calls[np.array([each.group == thread for each in trace.types])[trace.calls["type"]]][-_CALLS_SAMPLED:]
    gaps = []
    for call in own:
        test = trace.types[call["type"]].test
        for peer in peers:
            alike = peer.calls[np.array([each.test == test for each in peer.types], bool)[peer.calls["type"]]]
            alike = alike if test == "all_to_all" else alike[alike["count"] == call["count"]]
            gap_us = np.abs(_end_us(alike) - _end_us(call)).min(initial=math.inf)
            gaps.append(min(_NO_SUCH_CALL, gap_us / max(1.0, call["duration_us"])))
    # Ranks that end a call together also do so in any smaller group among them, so the larger one is preferred.
    return (float(np.mean(gaps)) if gaps else 1.0) / len(members)


def _end_us(calls: Array) -> Array:
    return np.asarray(calls["start_us"] + calls["duration_us"])
