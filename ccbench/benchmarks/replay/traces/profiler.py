"""A trace of torch's profiler, in Chrome's format.

NCCL and its like record a call as `record_param_comms`, and its time as a kernel with the same external id. gloo has a
`c10d::` operator on the calling thread, and an annotation on one of the group's worker threads while it runs.
"""

from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from ccbench.benchmarks.replay.traces.other_communication import left_out_calls
from ccbench.benchmarks.replay.traces.profiler_events import Arguments, Event, arguments_of, elements_of
from ccbench.benchmarks.replay.traces.rank_trace import (
    CALL,
    COUNTED_BY_OUTPUT,
    FINISHED,
    NO_TIME,
    RECV,
    ROOTED,
    SEND,
    UNKNOWN,
    CallType,
    Members,
    RankTrace,
    TraceError,
    TypeTable,
    listed_numbers,
    our_dtype,
    our_test,
)
from ccbench.core.text import counted

THREAD = "thread "  # with its id, stands for a gloo group until `gloo_groups` has worked out which


class ProfiledGroup(msgspec.Struct):
    pg_name: str
    ranks: Members | str = ()


class DistributedInfo(msgspec.Struct):
    rank: int
    world_size: int
    backend: str = ""
    pg_config: list[ProfiledGroup] = []


class Profile(
    msgspec.Struct, rename={"events": "traceEvents", "info": "distributedInfo", "base_ns": "baseTimeNanoseconds"}
):
    events: list[Event]
    info: DistributedInfo | None = None
    base_ns: int = 0
    host_name: str = ""


class _ProfiledCall(NamedTuple):
    issued_us: float
    type: CallType
    elements: int
    received: int
    start_us: float
    duration_us: float
    splits: tuple[int, ...]  # in any unit


def rank_trace(profile: Profile) -> RankTrace:
    if not (info := profile.info):
        raise TraceError("is a profiler trace without distributedInfo; start the profiler after init_process_group")
    members = {group.pg_name: ranks for group in info.pg_config if (ranks := _numbers(group.ranks))}
    trace = RankTrace(info.rank, "", [], np.empty(0, CALL), members, world_size=info.world_size, host=profile.host_name)
    calls = list(_accelerator_calls(profile.events, trace))
    through_gloo = sum(event.name.startswith("gloo:") for event in profile.events)
    is_gloo = not calls and (through_gloo or not trace.left_out)
    if is_gloo:
        trace.library = "gloo"
    else:
        trace.library = info.backend if info.backend in ("hccl", "xccl") else "nccl"
    if calls and through_gloo:
        trace.notes.append(f"left out, since a replay has one backend: {counted(through_gloo, 'call')} through gloo")
    calls = sorted(_gloo_calls(profile.events, trace) if is_gloo else calls, key=lambda call: call.issued_us)
    types, base_us = TypeTable(), profile.base_ns / 1e3
    fields = [
        (
            types[c.type],
            c.elements,
            c.received,
            UNKNOWN,
            base_us + c.issued_us,
            base_us + c.start_us,
            c.duration_us,
            FINISHED,
        )
        for c in calls
    ]
    trace.calls, trace.types = np.array(fields, CALL), list(types)
    # torch gives splits in rows of the tensor.
    trace.splits = {
        at: tuple(rows * call.elements // max(1, sum(call.splits)) for rows in call.splits)
        for at, call in enumerate(calls)
        if call.splits
    }
    trace.steps_marked = _steps_marked(profile.events)
    return trace


def _numbers(listed: str | tuple[int, ...]) -> tuple[int, ...]:
    return listed_numbers(listed) if isinstance(listed, str) else listed


def _steps_marked(events: list[Event]) -> int:
    names = Counter(event.name for event in events if event.cat == "user_annotation")
    by_optimizer = [count for name, count in names.items() if name.startswith("Optimizer.step#")]
    return min(by_optimizer, default=0) or sum(name.startswith("ProfilerStep#") for name in names)


def _accelerator_calls(events: list[Event], trace: RankTrace) -> Iterator[_ProfiledCall]:
    recorded = [(event, arguments_of(event.args)) for event in events if event.name == "record_param_comms"]
    kernels: dict[int, list[Event]] = defaultdict(list)
    ids = {arguments.id for _, arguments in recorded if our_test(arguments.collective)}
    for kernel in (event for event in events if event.cat == "kernel" and "ccl" in event.name[:32].lower()):
        arguments = arguments_of(kernel.args)
        if arguments.id not in ids and our_test(arguments.collective):
            recorded.append((kernel, arguments))
            ids.add(arguments.id)
        kernels[arguments.id].append(kernel)
    untimed = [own.id for _, own in recorded if own.id not in kernels and our_test(own.collective) in (SEND, RECV)]
    kernels |= _batches(events, untimed)
    timed = [kernel for own in ids for kernel in kernels.get(own, ())]
    trace.left_out = list(left_out_calls(events, timed, has_calls=bool(ids)))
    for event, arguments in recorded:
        if not (test := our_test(arguments.collective)):
            continue
        if ranks := _numbers(arguments.ranks):
            trace.members.setdefault(arguments.group, ranks)
        trace.group_sizes[arguments.group] = arguments.group_size
        dtype, scale = ("", 0) if test == "barrier" else our_dtype(arguments.dtype)
        count = arguments.received if test in COUNTED_BY_OUTPUT else arguments.sent
        peer = max(arguments.rank, arguments.source, arguments.target) if test in (SEND, RECV, *ROOTED) else UNKNOWN
        own = kernels.get(arguments.id, ())
        start_us = min((kernel.ts for kernel in own), default=NO_TIME)
        end_us = max((kernel.ts + kernel.dur for kernel in own), default=NO_TIME)
        yield _ProfiledCall(
            event.ts,
            CallType(test, dtype, arguments.group, peer),
            scale * count,
            scale * arguments.received,
            start_us,
            end_us - start_us,
            _numbers(arguments.splits) if test == "all_to_all" else (),
        )


def _batches(events: list[Event], untimed: list[int]) -> dict[int, list[Event]]:
    """The time of batched sends and recvs, by id.

    Their one kernel has no id. An annotation on the GPU spans it, and its id is the next after theirs.
    """
    spans = (event for event in events if event.cat == "gpu_user_annotation" and event.name.endswith(":coalesced"))
    by_id = {arguments_of(span.args).id: span for span in spans}
    ids = sorted(by_id)
    places = {own: place for own in untimed if (place := bisect(ids, own)) < len(ids)}
    return {own: [by_id[ids[place]]] for own, place in places.items()}


class _Operator(NamedTuple):
    """What the calling thread knows of a gloo call."""

    issued_us: float
    test: str
    sides: list[int]  # the elements of its first two arguments: the output and the input, where it has both
    arguments: Arguments


def _gloo_calls(events: list[Event], trace: RankTrace) -> Iterator[_ProfiledCall]:
    waiting: dict[str, deque[_Operator]] = defaultdict(deque)
    own = (event for event in events if event.name.startswith(("c10d::", "gloo:")))
    for event in sorted(own, key=lambda event: event.ts):
        if not (test := our_test(event.name.rpartition(":")[2])):
            continue
        arguments = arguments_of(event.args)
        if event.name.startswith("c10d::"):
            if arguments.dims is None:
                raise TraceError("has gloo's calls without their sizes; profile with record_shapes=True")
            operator = _Operator(event.ts, test, [elements_of(dims) for dims in arguments.dims[:2]], arguments)
            waiting["all_reduce" if test == "reduce_scatter" else test].append(operator)  # as gloo runs it
            continue
        elements = elements_of(arguments.dims) if arguments.dims else 0
        operator_or_none = _take(waiting[test], elements if test not in ("barrier", "scatter") else None)
        if elements or operator_or_none or test == "barrier":
            yield _gloo_call(event, arguments, test, elements, operator_or_none, trace)


def _take(waiting: deque[_Operator], elements: int | None) -> _Operator | None:
    """The oldest operator of that size. Groups run side by side, so it need not be the oldest of all."""
    found = next((each for each in waiting if elements is None or elements in each.sides), None)
    if found:
        waiting.remove(found)
    return found


def _gloo_call(
    event: Event, own: Arguments, test: str, elements: int, operator: _Operator | None, trace: RankTrace
) -> _ProfiledCall:
    group, peer, received, splits = f"{THREAD}{event.tid}", UNKNOWN, elements, ()
    if operator:
        test, values = operator.test, operator.arguments.values
        lists = [listed_numbers(value) for value in values if value.startswith("[")]
        if test in (SEND, RECV, *ROOTED):
            peer = next((int(value) for value in values if value.isdecimal()), UNKNOWN)
        if test in ("all_gather", "reduce_scatter") and "TensorList" not in operator.arguments.types[:2]:
            trace.group_sizes[group] = max(operator.sides) // max(1, min(operator.sides))
        if test in ("reduce_scatter", "scatter"):
            elements = operator.sides[0]
        if test == "all_to_all":
            received, splits = operator.sides[0], lists[1] if len(lists) == 2 else ()  # type: ignore[assignment]
    # Of a scatter, only the root's event has a type. The other ranks' calls take it from there.
    dtype, scale = our_dtype(own.types[0]) if own.types and test != "barrier" else ("", 1)
    issued_us = operator.issued_us if operator else event.ts
    call_type = CallType(test, dtype, group, peer)
    return _ProfiledCall(issued_us, call_type, scale * elements, scale * received, event.ts, event.dur, splits)
