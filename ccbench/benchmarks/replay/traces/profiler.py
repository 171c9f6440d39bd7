"""A trace of torch's profiler, in Chrome's format.

NCCL and its like record a call as `record_param_comms`, and its time as a kernel with the same external id. gloo has a
`c10d::` operator on the calling thread, and an annotation on one of the group's worker threads while it runs.
"""

from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import msgspec
import numpy as np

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


class Event(msgspec.Struct, gc=False):
    name: str = ""
    cat: str = ""
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: msgspec.Raw = msgspec.Raw(b"{}")  # most events are of no interest, so this is decoded only when needed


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


class _Arguments(msgspec.Struct):
    id: int = msgspec.field(name="External id", default=0)
    collective: str = msgspec.field(name="Collective name", default="")
    sent: int = msgspec.field(name="In msg nelems", default=0)
    received: int = msgspec.field(name="Out msg nelems", default=0)
    dtype: str = ""
    splits: str | tuple[int, ...] = msgspec.field(name="In split size", default="")
    group: str = msgspec.field(name="Process Group Name", default="0")
    ranks: str | Members = msgspec.field(name="Process Group Ranks", default="")
    group_size: int = msgspec.field(name="Group size", default=0)
    rank: int = msgspec.field(name="Rank", default=UNKNOWN)  # the peer or the root, for calls that have one
    source: int = msgspec.field(name="Src Rank", default=UNKNOWN)  # a kernel has only these two
    target: int = msgspec.field(name="Dst Rank", default=UNKNOWN)
    dims: list[Any] | None = msgspec.field(name="Input Dims", default=None)
    types: list[str] = msgspec.field(name="Input type", default_factory=list)
    values: list[str] = msgspec.field(name="Concrete Inputs", default_factory=list)


_arguments = msgspec.json.Decoder(_Arguments).decode


class _Call(NamedTuple):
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
    trace.library = "gloo" if not calls else info.backend if info.backend in ("hccl", "xccl") else "nccl"
    if calls and any(event.name.startswith("gloo:") for event in profile.events):
        trace.notes.append("the calls that went through gloo are left out")
    calls = sorted(calls or _gloo_calls(profile.events, trace), key=lambda call: call.issued_us)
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


def _accelerator_calls(events: list[Event], trace: RankTrace) -> Iterator[_Call]:
    recorded = [(event, _arguments(event.args)) for event in events if event.name == "record_param_comms"]
    kernels: dict[int, list[Event]] = defaultdict(list)
    ids, strays = {arguments.id for _, arguments in recorded if our_test(arguments.collective)}, 0
    for kernel in (event for event in events if event.cat == "kernel" and "ccl" in event.name[:32].lower()):
        arguments = _arguments(kernel.args)
        if arguments.id not in ids and arguments.collective:
            recorded.append((kernel, arguments))
            ids.add(arguments.id)
        strays += arguments.id not in ids
        kernels[arguments.id].append(kernel)
    untimed = [own.id for _, own in recorded if own.id not in kernels and our_test(own.collective) in (SEND, RECV)]
    batched, batches = _batches(events, untimed)
    kernels |= batched
    if (strays := strays - batches) > 0:
        trace.notes.append(f"{counted(strays, 'kernel')} of NCCL name no call, as in a CUDA graph, and are left out")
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
        yield _Call(
            event.ts,
            CallType(test, dtype, arguments.group, peer),
            scale * count,
            scale * arguments.received,
            start_us,
            end_us - start_us,
            _numbers(arguments.splits) if test == "all_to_all" else (),
        )


def _batches(events: list[Event], untimed: list[int]) -> tuple[dict[int, list[Event]], int]:
    """The time of batched sends and recvs, by id, and the number of batches.

    Their one kernel has no id. An annotation on the GPU spans it, and its id is the next after theirs.
    """
    spans = (event for event in events if event.cat == "gpu_user_annotation" and event.name.endswith(":coalesced"))
    by_id = {_arguments(span.args).id: span for span in spans}
    ids = sorted(by_id)
    places = {own: place for own in untimed if (place := bisect(ids, own)) < len(ids)}
    return {own: [by_id[ids[place]]] for own, place in places.items()}, len(set(places.values()))


class _Operator(NamedTuple):
    """What the calling thread knows of a gloo call."""

    issued_us: float
    test: str
    sides: list[int]  # the elements of its first two arguments: the output and the input, where it has both
    arguments: _Arguments


def _elements(dims: Any) -> int:
    """Of a tensor's shape, or of a list of shapes."""
    return sum(map(_elements, dims)) if dims and isinstance(dims[0], list) else prod(map(int, dims))


def _gloo_calls(events: list[Event], trace: RankTrace) -> Iterator[_Call]:
    waiting: dict[str, deque[_Operator]] = defaultdict(deque)
    own = (event for event in events if event.name.startswith(("c10d::", "gloo:")))
    for event in sorted(own, key=lambda event: event.ts):
        if not (test := our_test(event.name.rpartition(":")[2])):
            continue
        arguments = _arguments(event.args)
        if event.name.startswith("c10d::"):
            if arguments.dims is None:
                raise TraceError("has gloo's calls without their sizes; profile with record_shapes=True")
            operator = _Operator(event.ts, test, [_elements(dims) for dims in arguments.dims[:2]], arguments)
            waiting["all_reduce" if test == "reduce_scatter" else test].append(operator)  # as gloo runs it
            continue
        elements = _elements(arguments.dims) if arguments.dims else 0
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
    event: Event, own: _Arguments, test: str, elements: int, operator: _Operator | None, trace: RankTrace
) -> _Call:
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
    return _Call(issued_us, call_type, scale * elements, scale * received, event.ts, event.dur, splits)
