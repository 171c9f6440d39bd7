"""A simulated NCCL job whose every time is known, written in each format that `ccbench replay` reads."""

import json
import pickle
import random
from collections import Counter
from pathlib import Path
from typing import NamedTuple

BEGAN_US = 1.7e15
_TORCH = {"all_gather": "_all_gather_base", "reduce_scatter": "_reduce_scatter_base"}
_PROFILED = {"all_gather": "_allgather_base", "reduce_scatter": "_reduce_scatter_base", "all_reduce": "allreduce"}
_LOGGED = {"all_gather": "AllGather", "reduce_scatter": "ReduceScatter", "all_reduce": "AllReduce"}


class Record(NamedTuple):
    test: str  # a collective, send or recv
    members: tuple
    count: int  # floats: a rank's share for all_gather and reduce_scatter
    number: int
    start_us: float
    duration_us: float
    peer: int = 0
    state: str = "completed"

    @property
    def sides(self):
        """The elements of its input and of its output."""
        whole = self.count * len(self.members)
        return (
            whole if self.test == "reduce_scatter" else self.count,
            whole if self.test == "all_gather" else self.count,
        )


def neighbours(nranks, size):
    return [tuple(range(first, first + size)) for first in range(0, nranks, size)]


def strided(nranks, stride):
    return [tuple(range(first, nranks, stride)) for first in range(stride)]


def tp_dp(nranks, tp=2, layers=3):
    """A step: a list of a test, its groups and its count. A send_recv's groups are pairs."""
    tensor, data = neighbours(nranks, tp), strided(nranks, tp)
    forward = [("all_gather", data, 4096), ("all_reduce", tensor, 1024)]
    return forward * layers + [*forward, ("reduce_scatter", data, 4096)] * layers


def run(nranks, step, steps=6, compute_us=lambda rank, step: 3000, transfer_us=lambda group, step: 1000, seed=0):
    """Each rank's records. A call ends its transfer time after the last member enters, give or take 2%."""
    jitter, numbers = random.Random(seed), Counter()
    now, records = [BEGAN_US] * nranks, [[] for _ in range(nranks)]
    setup = [("broadcast", neighbours(nranks, nranks), 77)]
    for at, calls in enumerate([setup, *[step] * steps], -1):
        now = [time + compute_us(rank, at) * jitter.uniform(0.98, 1.02) for rank, time in enumerate(now)]
        for test, groups, count in calls:
            for group in groups:
                numbers[group] += 1
                end_us = max(now[rank] for rank in group) + transfer_us(group, at) * jitter.uniform(0.98, 1.02)
                for place, rank in enumerate(group):
                    record = Record(test, group, count, numbers[group], now[rank], end_us - now[rank])
                    if test == "send_recv":
                        way = ("send", "recv")[place]
                        record = record._replace(test=way, members=tuple(range(nranks)), peer=group[1 - place])
                    records[rank].append(record)
                    now[rank] = end_us
    return records


def _names(records):
    groups = dict.fromkeys([tuple(range(len(records))), *(record.members for own in records for record in own)])
    return {members: str(number) for number, members in enumerate(groups)}


def _write(folder, name, data):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def _entry(record, rank, record_id, group, timed, skew_us):
    name = _TORCH.get(record.test, record.test)
    name += {"send": f" {rank}->{record.peer}", "recv": f" {rank}<-{record.peer}"}.get(record.test, "")
    created_ns = int(1e3 * (record.start_us + skew_us))
    return {
        "record_id": record_id,
        "pg_id": int(group),
        "process_group": (group, "undefined"),
        "thread_id": "140674791697280",
        "thread_name": "python",
        "collective_seq_id": record.number,
        "p2p_seq_id": 0,
        "op_id": record.number,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": created_ns,
        "input_sizes": [[record.sides[0]]],
        "input_dtypes": ["Float"],
        "output_sizes": [[record.sides[1]]],
        "output_dtypes": ["Float"],
        "state": record.state,
        "time_discovered_started_ns": created_ns + 1000,
        "time_discovered_completed_ns": created_ns + 100_000,
        "retired": record.state == "completed",
        "timeout_ms": 600000,
        "is_p2p": record.test in ("send", "recv"),
    } | ({"duration_ms": record.duration_us / 1e3} if timed and record.state == "completed" else {})


def write_dumps(folder, records, pickled=False, timed=True, kept=lambda rank: 2000, skew_us=lambda rank: 0, more=None):
    """`kept` is the length of a rank's ring buffer, and `more` has further keys for each entry."""
    names = _names(records)
    for rank, own in enumerate(records):
        groups = {id(record.members): record.members for record in own}
        named = {key: names[members] for key, members in groups.items()}
        entries = [
            _entry(record, rank, at, named[id(record.members)], timed, skew_us(rank)) | (more or {})
            for at, record in enumerate(own)
        ]
        config = {name: {"name": name, "desc": "", "ranks": str(list(g))} for g, name in names.items() if rank in g}
        dump = {"version": "2.10", "pg_config": config, "entries": entries[-kept(rank) :]}
        _write(folder, f"trace_{rank}" + ("" if pickled else ".json"), (pickle if pickled else json).dumps(dump))
    return folder


def profiler_events(record, number, group, skew_us=0):
    ends = {"send": {"Dst Rank": record.peer}, "recv": {"Src Rank": record.peer}}.get(record.test, {})
    arguments = {
        "External id": number,
        "Collective name": _PROFILED.get(record.test, record.test),
        "In msg nelems": record.sides[0],
        "Out msg nelems": record.sides[1],
        "Group size": len(record.members),
        "dtype": "Float",
        "In split size": "[]",
        "Process Group Name": group,
        "Process Group Ranks": str(list(record.members)),
    } | ends
    common = {"ph": "X", "pid": 1, "tid": 1, "ts": record.start_us - BEGAN_US + skew_us, "args": arguments}
    return [
        common | {"cat": "cpu_op", "name": "record_param_comms", "dur": 20},
        common | {"cat": "kernel", "name": "ncclDevKernel_Generic", "dur": record.duration_us},
    ]


def write_profiles(folder, records, skew_us=lambda rank: 0):
    names = _names(records)
    for rank, own in enumerate(records):
        config = [{"pg_name": name, "ranks": list(group)} for group, name in names.items() if rank in group]
        calls = (profiler_events(record, at, names[record.members], skew_us(rank)) for at, record in enumerate(own, 1))
        trace = {
            "schemaVersion": 1,
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": len(records), "pg_config": config},
            "host_name": f"node{rank}",
            "baseTimeNanoseconds": int(1e3 * BEGAN_US),
            "traceEvents": [event for events in calls for event in events],
        }
        _write(folder, f"rank{rank}.json", json.dumps(trace))
    return folder


def write_logs(folder, records):
    names = _names(records)
    for rank, own in enumerate(records):
        start = f"node{rank}:{900 - rank}:{900 - rank} [0] NCCL INFO"
        address = {group: f"0x{rank + 1:x}{int(name):04x}" for group, name in names.items() if rank in group}
        lines = [
            f"{start} ncclCommInitRankConfig comm {at} rank {group.index(rank)} nranks {len(group)} cudaDev 0 "
            f"nvmlDev 0 busId 60 commId 0xf6ea{names[group]} - Init COMPLETE"
            for group, at in address.items()
        ]
        lines += [
            f"{start} {_LOGGED.get(r.test, r.test.title())}: opCount 0 sendbuff 0x7f00 recvbuff 0x7f80 count {r.count} "
            f"datatype 7 op 0 root {r.peer} comm {address[r.members]} [nranks={len(r.members)}] stream 0x55"
            for r in own
        ]
        _write(folder, f"nccl.{rank}.log", "\n".join(lines) + "\n")
    return folder


if __name__ == "__main__":  # for docs/replay.md, whatever its earlier examples left in this folder
    write_profiles(Path("traces"), run(4, tp_dp(4)))
