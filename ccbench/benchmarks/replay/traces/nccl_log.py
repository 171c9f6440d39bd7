"""NCCL's log under NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,COLL. One file may hold the lines of many ranks.

A COLL line names its communicator by an address. The INIT line of that address gives the rank within it, and an id that
all members share. A rank's number in the job is the one that it has in the first of its largest communicators.
"""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ccbench.benchmarks.replay.traces.rank_trace import (
    CALL,
    FINISHED,
    NO_TIME,
    RECV,
    ROOTED,
    SEND,
    UNKNOWN,
    UNKNOWN_CALL,
    CallType,
    LeftOutCall,
    RankTrace,
    TraceError,
    TypeTable,
    our_test,
)
from ccbench.core.dtypes import NCCL_DTYPES
from ccbench.hardware.nccl_log import PREFIX
from ccbench.verdict.host_names import natural_order

MARK = b" NCCL INFO "
_WHO = rb"(?<![\w.-])" + PREFIX.encode() + MARK
_CALL = re.compile(
    _WHO + rb"(\w+): opCount ([\da-f]{1,10}) sendbuff \S+ recvbuff \S+ (?:acc \S+ )?count (\d{1,18}) "
    rb"datatype (\d+) op \d+ root (\d{1,7}) comm (\w+) \[nranks=(\d{1,7})\]"
)
_INIT = re.compile(_WHO + rb"(?:\w+ )?comm (\w+) rank (\d{1,7}) nranks (\d{1,7}) cudaDev (\d+) (.*)- Init COMPLETE")
_ORIGIN = re.compile(rb"parent (\w+) ((?:\w+Count \d+ )?color -?\d+)|commId (\w+)")
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_WITH_PEER = (SEND, RECV, *ROOTED)


class _Place(NamedTuple):
    """A rank's place in a communicator."""

    name: str  # the same on all members, unless the log has no INIT line
    rank: int
    size: int


@dataclass
class _Process:
    places: dict[bytes, _Place] = field(default_factory=dict)  # by address, which a later communicator may take over
    joined: list[_Place] = field(default_factory=list)
    origins: Counter[str] = field(default_factory=Counter)
    types: TypeTable = field(default_factory=TypeTable)
    calls: "array[int]" = field(default_factory=lambda: array("q"))  # a type, a count and an opCount for each
    first_op_counts: dict[str, int] = field(default_factory=dict)  # by communicator
    left_out: list[LeftOutCall] = field(default_factory=list)

    def join(self, address: bytes, rank: int, size: int, details: bytes) -> None:
        origin = "unnamed"
        if found := _ORIGIN.search(details):
            parent = self.places.get(found[1])
            origin = f"{parent.name if parent else ''}/{found[2].decode()}" if found[1] else found[3].decode()
        self.origins[origin] += 1
        self.places[address] = _Place(f"{origin}#{self.origins[origin]}", rank, size)
        self.joined.append(self.places[address])

    def place(self, address: bytes, size: int) -> _Place:
        if address not in self.places:
            self.origins[origin := f"of {size} ranks"] += 1
            self.places[address] = _Place(f"{origin}#{self.origins[origin]}", UNKNOWN, size)
            self.joined.append(self.places[address])
        return self.places[address]

    def rename_by_calls(self, sizes: set[int]) -> None:
        """Names the communicators of these sizes by their calls, since a log that was cut may begin with any."""
        types = list(self.types)
        made: dict[str, set[tuple[str, str, int]]] = {name: set() for name in self.first_op_counts}
        for logged, count in set(zip(self.calls[::3], self.calls[1::3], strict=True)):
            if (call := types[logged]).test not in (SEND, RECV):
                made[call.group].add((call.test, call.dtype, count))
        renamed: dict[str, _Place] = {}
        for size in sizes:
            alike = [place.name for place in self.joined if place.size == size and place.name in made]
            for number, name in enumerate(sorted(alike, key=lambda name: sorted(made[name])), 1):
                renamed[name] = _Place(f"of {size} ranks#{number}", UNKNOWN, size)
        self.joined = [renamed.get(place.name, place) for place in self.joined]
        types = [call._replace(group=renamed[call.group].name) if call.group in renamed else call for call in types]
        self.types = TypeTable({call: number for number, call in enumerate(types)})


class CollLogReader:
    """Takes the files one by one. Only all of them together tell who is in which group."""

    def __init__(self) -> None:
        self._processes: dict[tuple[str, int, int], _Process] = defaultdict(_Process)  # by host, GPU and pid
        self._damaged = 0

    def read(self, texts: Iterable[str]) -> None:
        for line in (_COLOUR.sub(b"", text.encode()) for text in texts if "opCount" in text or "COMPLETE" in text):
            if b": opCount " in line and b"sendbuff" in line:
                self._damaged += line.count(b": opCount ") - sum(self._call(*f.groups()) for f in _CALL.finditer(line))
            elif b"Init COMPLETE" in line and (init := _INIT.search(line)):
                host, pid, _, address, rank, size, gpu, details = init.groups()
                self._processes[host.decode(), int(gpu), int(pid)].join(address, int(rank), int(size), details)
        if self._damaged:
            raise TraceError(
                "has COLL lines that are cut short or run together, so calls would be missing; delete a cut last line, "
                "or give each rank its own log with NCCL_DEBUG_FILE=nccl.%h.%p.log"
            )

    def _call(self, *parts: bytes) -> bool:
        host, pid, gpu, name, op_count, count, dtype, peer, address, size = parts
        if int(dtype) >= len(NCCL_DTYPES):
            raise TraceError(f"has a call of datatype {int(dtype)}, whose size is unknown; write a workload file")
        process = self._process(host.decode(), int(gpu), int(pid), address)
        group = process.place(address, int(size))
        process.first_op_counts.setdefault(group.name, int(op_count, 16))
        if test := our_test(name.decode()):
            call_type = CallType(
                test, NCCL_DTYPES[int(dtype)], group.name, int(peer) if test in _WITH_PEER else UNKNOWN
            )
            elements = int(count) * (group.size if test == "all_to_all" else 1)
            process.calls.extend((process.types[call_type], elements, int(op_count, 16)))
        elif group.size > 1:
            process.left_out.append(LeftOutCall(name.decode()[:80], UNKNOWN_CALL))
        return True

    def _process(self, host: str, gpu: int, pid: int, address: bytes) -> _Process:
        """A line shows the thread's current GPU, which need not be the communicator's."""
        if (own := self._processes.get((host, gpu, pid))) and address in own.places:
            return own
        same_pid = (each for key, each in self._processes.items() if key[::2] == (host, pid))
        return next((each for each in same_pid if address in each.places), None) or self._processes[host, gpu, pid]

    def rank_traces(self) -> list[RankTrace]:
        processes = sorted(self._processes.items(), key=lambda item: (natural_order(item[0][0]), item[0][1:]))
        if not any(process.calls or process.left_out for _, process in processes):
            raise TraceError("has no COLL line; run the job with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL")
        worlds = [max(process.joined, key=lambda place: place.size) for _, process in processes]
        ranks, notes = [world.rank for world in worlds], []
        if UNKNOWN in ranks or len({world.name for world in worlds}) > 1:
            ranks = list(range(len(processes)))
            notes.append("no INIT line shows all ranks, so they are numbered by host and GPU")
            if UNKNOWN not in (world.rank for world in worlds) and not _are_connected([p for _, p in processes]):
                raise TraceError("holds the lines of several jobs, or of several starts of one; give the logs of one")
        if unnamed_sizes := {place.size for _, p in processes for place in p.joined if place.rank == UNKNOWN}:
            for _, process in processes:
                process.rename_by_calls(unnamed_sizes)
        job_ranks: dict[str, dict[int, int]] = defaultdict(dict)  # by communicator, and by rank within it
        for rank, (_, process) in zip(ranks, processes, strict=True):
            for place in process.joined:
                job_ranks[place.name][place.rank] = rank
        world_size, traces = max(len(ranks), *(world.size for world in worlds)), []
        for rank, ((host, _, _), process) in zip(ranks, processes, strict=True):
            trace = _rank_trace(rank, process)
            trace.world_size, trace.host, trace.notes = world_size, host, notes
            for place in process.joined:
                if place.rank != UNKNOWN and len(job_ranks[place.name]) == place.size:
                    trace.members[place.name] = tuple(job_ranks[place.name][member] for member in range(place.size))
            unnamed = [place for place in process.joined if place.rank == UNKNOWN]
            trace.from_start = not unnamed and not any(process.first_op_counts.values())
            trace.guessed_groups = {place.name for place in unnamed if _may_be_another(place, unnamed, world_size)}
            traces.append(trace)
        return traces


def _may_be_another(place: _Place, unnamed: list[_Place], world_size: int) -> bool:
    """Without INIT lines, only a process's one communicator of all ranks is surely the same on the others."""
    return place.size < world_size or sum(other.size == place.size for other in unnamed) > 1


def _are_connected(processes: list[_Process]) -> bool:
    """Whether shared communicators lead from the first process to every other."""
    first, *left = [{place.name for place in process.joined} for process in processes]
    while reached := [names for names in left if not names.isdisjoint(first)]:
        left = [names for names in left if names.isdisjoint(first)]
        first = first.union(*reached)
    return not left


def _rank_trace(rank: int, process: _Process) -> RankTrace:
    sizes = {place.name: place.size for place in process.joined}
    types, logged_types, counts = list(process.types), process.calls[::3], process.calls[1::3]
    calls = array("q")  # for each call its type, the elements that it sent and received, and its opCount
    splits = {}
    at = 0
    while at < len(counts):
        first, op_count = types[logged_types[at]], process.calls[3 * at + 2]
        # torch makes all_to_all from a send and a recv for each member in turn, its own rank among them.
        peers = range(sizes[first.group] if first.test == SEND and first.peer == 0 else 0)
        expected = [first._replace(test=test, peer=peer) for peer in peers for test in (SEND, RECV)]
        end = at + len(expected)
        if expected and [types[each] for each in logged_types[at:end]] == expected:
            splits[len(calls) // 4] = sent = tuple(counts[at:end:2])
            whole = process.types[first._replace(test="all_to_all", peer=UNKNOWN)]
            calls.extend((whole, sum(sent), sum(counts[at + 1 : end : 2]), op_count))
            at = end
        else:
            calls.extend((logged_types[at], counts[at], counts[at], op_count))
            at += 1
    blank = np.array((0, 0, 0, UNKNOWN, NO_TIME, NO_TIME, NO_TIME, FINISHED), CALL)
    fields = np.full(len(calls) // 4, blank)
    fields["type"], fields["count"], fields["received"], fields["number"] = np.array(calls).reshape(-1, 4).T
    return RankTrace(rank, "nccl", list(process.types), fields, {}, sizes, splits=splits, left_out=process.left_out)
