"""One rank's calls, in the same form whichever format they came from."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Members = tuple[int, ...]
SEND, RECV = "send", "recv"
ROOTED = ("broadcast", "reduce", "gather", "scatter")
UNKNOWN = -1  # a peer, a root or a call's number
NO_TIME = math.nan
QUEUED, STARTED, FINISHED = range(3)
UNKNOWN_CALL = "time these in the job itself: ccbench has no such collective"

CALL = np.dtype(
    [
        ("type", "i4"),  # an index into the rank's `types`
        ("count", "i8"),  # elements: a rank's share where the collective divides a buffer, but all_to_all's whole input
        ("received", "i8"),  # the elements of all_to_all's output
        ("number", "i8"),  # in a dump, the same on every member of the group; in a log, the opCount
        ("issued_us", "f8"),  # when the host made the call, by its own clock
        ("start_us", "f8"),
        ("duration_us", "f8"),  # with the wait for the other ranks
        ("state", "i1"),
    ]
)
CallFields = tuple[int, int, int, int, float, float, float, int]


class TraceError(Exception):
    """What is wrong with a file, and the fix. The reader's caller puts the file's name before it."""


class CallType(NamedTuple):
    test: str  # a collective's name, SEND or RECV
    dtype: str
    group: str  # the job's own name for the communicator
    peer: int = UNKNOWN  # or the root; numbered within the group


class LeftOutCall(NamedTuple):
    """Communication that cannot be replayed."""

    name: str  # of its operator or kernel
    advice: str  # what to do about it, and why it is left out
    duration_us: float = NO_TIME  # with the wait for the other ranks
    # These three are filled in only where the file shows them.
    test: str = ""
    dtype: str = ""
    size_bytes: int = 0


@dataclass
class RankTrace:
    rank: int
    library: str  # nccl, gloo and so on
    types: list[CallType]
    calls: Array  # of CALL, in the order in which they were issued
    members: dict[str, Members]  # of the groups whose members the file names
    group_sizes: dict[str, int] = field(default_factory=dict)  # of others, where the file shows at least that
    world_size: int = 0
    host: str = ""
    splits: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by call: the elements sent to each member
    steps_marked: int = 0  # by the job's own annotations
    from_start: bool = True  # false where a ring buffer has dropped the oldest calls, or a log was cut
    failures_look_finished: bool = False  # torch 2.13's gloo records a call that failed like one that finished
    omits_finished: bool = False  # a dump of only the active calls
    last_completed: dict[str, int] = field(default_factory=dict)  # by group: the number of a collective, by pg_status
    last_enqueued_elsewhere: tuple[int, ...] = ()  # by pg_status, in the groups that `last_completed` lacks
    guessed_groups: set[str] = field(default_factory=set)  # on another rank, the name may be another group's
    left_out: list[LeftOutCall] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the file lacks, and what was assumed

    @property
    def group_names(self) -> list[str]:
        return list(dict.fromkeys(each.group for each in self.types))


class TypeTable(dict[CallType, int]):
    """Numbers each type of call as it first appears."""

    def __missing__(self, key: CallType) -> int:
        self[key] = len(self)
        return self[key]


# Types that we cannot reduce stand as so many elements of one that we can, so the bytes stay exact.
_TORCH_DTYPES = {
    **{name: (name, 1) for name in ("float", "double", "half", "bfloat16", "uint32", "uint64")},
    **dict.fromkeys(("byte", "bool", "unsigned char"), ("uint8", 1)),
    **dict.fromkeys(("char", "signed char"), ("int8", 1)),
    **dict.fromkeys(("short", "short int", "uint16", "short unsigned int"), ("uint8", 2)),
    **dict.fromkeys(("long", "long int", "long long"), ("int64", 1)),
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz"), ("f8e4m3", 1)),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), ("f8e5m2", 1)),
    **dict.fromkeys(("float8_e8m0fnu", "float4_e2m1fn_x2"), ("uint8", 1)),
    **dict.fromkeys(("complexfloat", "complex<float>"), ("float", 2)),
    **dict.fromkeys(("complexdouble", "complex<double>"), ("double", 2)),
    "int": ("int32", 1),
}


def our_dtype(torch_name: str) -> tuple[str, int]:
    """Our name for torch's `Float` or `c10::BFloat16`, and how many of our elements make one of torch's."""
    if found := _TORCH_DTYPES.get(torch_name.lower().removeprefix("c10::")):
        return found
    raise TraceError(f"has a call of type {torch_name[:40]!r}, whose size is unknown; write a workload file instead")


_TESTS = {  # by how torch's name begins, without its underscores; the longer of two alike comes first
    "allreducebarrier": "barrier",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
    **{name: name for name in ("reduce", "broadcast", "gather", "scatter", "barrier", SEND, RECV)},
}
COUNTED_BY_OUTPUT = ("reduce_scatter", "scatter", RECV)


def our_test(torch_name: str) -> str:
    """`all_gather` for `_allgather_base` and its many other spellings; empty for what moves no data."""
    plain = torch_name.lower().replace("_", "")
    return next((test for start, test in _TESTS.items() if plain.startswith(start)), "")


def listed_numbers(text: str) -> tuple[int, ...]:
    """The numbers in a text such as `[0, 1, 2]`. Empty if torch has cut the list short."""
    return () if "..." in text else tuple(map(int, re.findall(r"\d{1,18}", text)))
