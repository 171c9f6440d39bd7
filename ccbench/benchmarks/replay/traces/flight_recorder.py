"""A dump of torch's flight recorder: the last calls of one rank, as JSON or as a pickle."""

import io
import pickle
import re
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, NoReturn

import msgspec
import numpy as np

from ccbench.benchmarks.replay.traces.rank_trace import (
    CALL,
    COUNTED_BY_OUTPUT,
    FINISHED,
    NO_TIME,
    QUEUED,
    STARTED,
    UNKNOWN,
    UNKNOWN_CALL,
    Array,
    CallFields,
    CallType,
    LeftOutCall,
    RankTrace,
    TraceError,
    TypeTable,
    listed_numbers,
    our_dtype,
    our_test,
)
from ccbench.core.text import one_line

Shapes = tuple[tuple[int, ...], ...]
CALLS_A_NUMBER = 2**20  # coalesced calls share torch's sequence number, so ours leaves room between two of them
_STATES = {"started": STARTED, "completed": FINISHED}
_MOVE_NO_DATA = ("coalesced", "split", "new_window")
_members = lru_cache(maxsize=4096)(listed_numbers)  # every rank lists the same large groups


class DumpEntry(msgspec.Struct, gc=False):
    profiling_name: str
    process_group: tuple[str, str]  # its name and its description
    collective_seq_id: int
    input_sizes: Shapes
    output_sizes: Shapes
    input_dtypes: tuple[str, ...]
    output_dtypes: tuple[str, ...]
    time_created_ns: int
    record_id: int = 0
    pg_id: int = UNKNOWN  # the rank's own number for the group
    p2p_seq_id: int = 0
    state: str = "completed"
    retired: bool = False
    duration_ms: float | None = None


class GroupConfig(msgspec.Struct):
    ranks: str = ""
    desc: str = ""


class GroupStatus(msgspec.Struct):
    """Sends and recvs have numbers of their own, and either kind may stand here. JSON has them as text."""

    last_enqueued_collective: int | str = UNKNOWN
    last_completed_collective: int | str = UNKNOWN


class Dump(msgspec.Struct):
    entries: list[DumpEntry] = []
    pg_config: dict[str, GroupConfig] | None = None
    pg_status: dict[str, GroupStatus] = {}  # by pg_id


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise TraceError(
            f"is a pickle that would load {one_line(f'{module}.{name}', 60)}, and a flight recorder's holds only data; "
            "it was not loaded"
        )


def unpickled(data: bytes) -> Dump:
    try:
        return msgspec.convert(_DataOnly(io.BytesIO(data)).load(), Dump)
    except msgspec.ValidationError as error:
        raise TraceError(f"is a pickle but no flight-recorder dump ({one_line(error, 100)}); leave it out") from None
    except TraceError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise TraceError(f"is a truncated or damaged pickle ({one_line(error, 100)}); copy it again") from None


def rank_in(file_name: str) -> int | None:
    """torch ends a dump's name with the rank, and records it nowhere else."""
    found = re.findall(r"rank[-_]?(\d{1,7})(?!\d)", file_name.lower()) or re.findall(r"\d+", file_name)
    return int(found[-1]) if found else None


class _EntryMeaning(NamedTuple):
    type: int
    elements: int
    received: int


class _Meanings(dict[tuple[Any, ...], _EntryMeaning | None]):
    """What each distinct entry stands for. Most of a dump's entries repeat a few."""

    def __init__(self) -> None:
        super().__init__()
        self.types = TypeTable()
        self.group_sizes: dict[str, int] = {}

    def __missing__(self, key: tuple[Any, ...]) -> _EntryMeaning | None:
        self[key] = self._meaning(*key)
        return self[key]

    def _meaning(self, name: str, group: str, inputs: Shapes, outputs: Shapes, *dtypes: str) -> _EntryMeaning | None:
        operation, _, ends = name.rpartition(":")[2].partition(" ")  # such as nccl:send 1->2
        test = our_test(operation)
        if not test or "?" in ends:
            return None
        if test == "barrier":
            return _EntryMeaning(self.types[CallType(test, "", group)], 0, 0)
        dtype, scale = our_dtype(dtypes[0] if dtypes else "")
        sent, received = (scale * sum(map(prod, side)) for side in (inputs, outputs))
        if test in ("all_gather", "reduce_scatter") and sent and received:
            self.group_sizes[group] = max(sent, received) // min(sent, received)
        peer = (listed_numbers(ends) or (UNKNOWN,))[-1]
        count = (received or sent) if test in COUNTED_BY_OUTPUT else sent
        if test == "scatter" and sent and received:  # NCCL's root records its share as the input
            count = min(sent, received)
        return _EntryMeaning(self.types[CallType(test, dtype, group, peer)], count, received)


def rank_trace(dump: Dump, rank: int) -> RankTrace:
    if dump.pg_config is None:
        raise TraceError("is neither a flight-recorder dump nor a profiler trace; leave it out")
    entries, meanings = dump.entries, _Meanings()
    library = entries[0].profiling_name.partition(":")[0].removesuffix("2") if entries else ""
    # Unlike torch 2.16's, 2.13's gloo never updates an entry's state. It retires the entry, even if the call failed.
    only_retires = library == "gloo" and all(entry.state == "scheduled" for entry in entries)
    _share_out_coalesced(entries)
    fields: list[CallFields] = []
    left_out = []
    for entry in entries:
        duration_us = 1e3 * entry.duration_ms if entry.duration_ms else NO_TIME
        described = entry.profiling_name, entry.process_group[0], entry.input_sizes, entry.output_sizes
        if meaning := meanings[described + (entry.input_dtypes or entry.output_dtypes)[:1]]:
            state = FINISHED if only_retires and entry.retired else _STATES.get(entry.state, QUEUED)
            fields.append((*meaning, entry.collective_seq_id, entry.time_created_ns / 1e3, NO_TIME, duration_us, state))
        elif entry.profiling_name.rpartition(":")[2] not in _MOVE_NO_DATA:
            advice = (
                "record with the profiler: the dump does not name the peer"
                if "?" in entry.profiling_name
                else UNKNOWN_CALL
            )
            left_out.append(LeftOutCall(entry.profiling_name[:80], advice, duration_us))
    from_start = not entries or entries[0].record_id == 0
    types = list(meanings.types)
    members = {name: ranks for name, config in dump.pg_config.items() if (ranks := _members(config.ranks))}
    world_size = max((max(ranks) + 1 for ranks in members.values()), default=0)
    members.pop("", None)  # gloo files every group under no name, so only the last is left
    trace = RankTrace(rank, library, types, _numbered(np.array(fields, CALL), types, from_start), members)
    trace.group_sizes, trace.world_size = meanings.group_sizes, world_size
    trace.from_start, trace.failures_look_finished = from_start, only_retires
    if only_retires:
        trace.notes.append("gloo's dumps have no send or recv, and show reduce_scatter as all_reduce")
    trace.left_out = left_out
    if library != "gloo":  # gloo's status counts a call that failed as completed
        _read_status(dump, trace)
    return trace


def _read_status(dump: Dump, trace: RankTrace) -> None:
    newest = {str(entry.pg_id): entry for entry in dump.entries}
    for pg_id, status in dump.pg_status.items():
        if (entry := newest.get(pg_id)) and not entry.p2p_seq_id:
            trace.last_completed[entry.process_group[0]] = int(status.last_completed_collective)
        else:
            trace.last_enqueued_elsewhere += (int(status.last_enqueued_collective),)
    has_completed = any(int(status.last_completed_collective) > 0 for status in dump.pg_status.values())
    trace.omits_finished = has_completed and all(entry.state != "completed" for entry in dump.entries)
    if trace.omits_finished:
        trace.notes.append("some dumps hold only calls that had not finished, so the rows do not show the job's step")


def _share_out_coalesced(entries: list[DumpEntry]) -> None:
    """Calls that were batched have no state or duration of their own. They get a share of the batch's entry."""
    for at, whole in enumerate(entries):
        if at == 0 or not whole.profiling_name.endswith(":coalesced"):
            continue
        first = at - 1
        while first and _same_batch(entries[first - 1], entries[at - 1]):
            first -= 1
        for entry in entries[first:at]:
            entry.state, entry.duration_ms = whole.state, (whole.duration_ms or 0) / (at - first)


def _same_batch(one: DumpEntry, other: DumpEntry) -> bool:
    numbers = [(entry.process_group, entry.collective_seq_id, entry.p2p_seq_id) for entry in (one, other)]
    return numbers[0] == numbers[1] and not one.profiling_name.endswith(":coalesced")


def _numbered(calls: Array, types: list[CallType], from_start: bool) -> Array:
    """Gives each collective a number of its own. A batch that the ring buffer may have cut in two is dropped."""
    kept = np.ones(len(calls), bool)
    for group in {each.group for each in types}:
        is_own = np.array([each.group == group and each.peer == UNKNOWN for each in types])
        own = np.flatnonzero(is_own[calls["type"]])
        numbers = calls["number"][own]
        within_batch = np.arange(len(own)) - np.searchsorted(numbers, numbers)
        calls["number"][own] = numbers * CALLS_A_NUMBER + within_batch
        if not from_start and within_batch.any():
            kept[own[numbers == numbers[0]]] = False
    return calls[kept]
