"""The records of a run: one `Run`, then rows and findings, then one `Outcome`.

A field's name is its JSONL key and its CSV column, so fields are only ever added. None means not measured.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

FORMAT_VERSION = 1

Status = Literal["ok", "wrong", "slow", "failed", "unsupported", "missing", "unchecked"]

JSONL_ONLY = {"csv": False}
"""Metadata of a field that is too deep for a CSV cell."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RankInfo:
    rank: int
    host: str
    local_rank: int = 0
    pid: int | None = None
    device: str = "cpu"  # as torch names it, such as cuda:3
    device_name: str = ""
    pci: str = ""
    serial: str = ""
    uuid: str = ""
    cpus: str = ""  # where it may run, such as 0-15,32-47
    numa_node: int | None = None  # where it is bound to one


@dataclass(frozen=True, slots=True, kw_only=True)
class NetworkCard:
    name: str
    rate_Gbps: float | None = None
    kind: str = "ethernet"


@dataclass(frozen=True, slots=True, kw_only=True)
class HostInfo:
    name: str
    devices: int | None = None  # accelerators that its ranks could see, in use or not
    cards: tuple[NetworkCard, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    tuning: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """What ran where. `versions` and `tuning` are rank 0's; each host has its own in `hosts`."""

    KIND: ClassVar[str] = "run"
    format_version: int = FORMAT_VERSION
    run_id: str
    command: str
    tool: str = "ccbench"
    label: str = ""
    started: str = ""  # ISO 8601, UTC
    launcher: str = ""
    backend: str = ""
    device: str = ""
    nranks: int | None = None
    rows_planned: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    tuning: dict[str, str] = field(default_factory=dict)
    hosts: tuple[HostInfo, ...] = ()
    ranks: tuple[RankInfo, ...] = ()
    notes: tuple[str, ...] = ()  # what a reader must know to understand the figures


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One result. Each kind is a subclass, which names its JSONL `KIND`."""

    KIND: ClassVar[str]
    status: Status = "ok"
    reason: str = ""
    stage: str = field(default="", metadata=JSONL_ONLY)  # the check of a suite that it was measured for


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    """Wrong data in one rank's output."""

    rank: int
    host: str
    check: str
    offset: int  # of the first wrong element
    expected: str
    found: str
    wrong: int
    cause: str = ""

    def __str__(self) -> str:
        cause = f"; {self.cause}" if self.cause else ""
        return (
            f"rank {self.rank} on {self.host}: {self.wrong} wrong in the {self.check} check, "
            f"first at offset {self.offset}: expected {self.expected}, found {self.found}{cause}"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepRow(Row):
    KIND: ClassVar[str] = "sweep"
    test: str
    backend: str = ""
    device: str = ""
    nranks: int | None = None  # of the group
    group: str = "all"  # or node:0, rail:1, mod:1, ranks:0,2,5; with --pairs, pairs:0>1,2>3
    hosts: str = ""  # the group's, comma-separated
    dtype: str = ""
    op: str = ""
    root: int | None = None
    placement: str = ""
    measure: str = ""
    size_bytes: int | None = None
    count: int | None = None
    iters: int | None = None
    time_us: float | None = None
    p99_us: float | None = None
    spread_pct: float | None = None  # interquartile range of the blocks, over their median
    algbw_GBps: float | None = None
    busbw_GBps: float | None = None
    wrong: int | None = None
    blocks: int | None = None
    worst_us: float | None = None
    slowest_rank: int | None = None
    late_rank: int | None = None
    late_us: float | None = None
    checks: str = ""  # which of ramp, exact, timed and order judged the row, joined by +
    coverage_pct: float | None = None  # the share of ranks whose loss the exact pattern would show
    graph: int = 0
    shared_device: bool = False
    cycle: int = 0  # the pass of a soak
    elapsed_s: float | None = None
    rank_times_us: tuple[float, ...] = field(default=(), metadata=JSONL_ONLY)  # each member's own mean, if asked
    faults: tuple[Fault, ...] = field(default=(), metadata=JSONL_ONLY)


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkRow(Row):
    KIND: ClassVar[str] = "link"
    src_rank: int
    dst_rank: int
    src_host: str = ""
    dst_host: str = ""
    size_bytes: int | None = None
    bw_GBps: float | None = None  # the best of the times that it was measured in its round
    latency_us: float | None = None  # half a round trip
    path: str = ""  # scaleup, rail or cross
    src_node: int | None = None
    dst_node: int | None = None
    nominal_GBps: float | None = None
    spread_pct: float | None = None
    wrong: int | None = None
    concurrent: int = 1  # the pairs in its round
    times_loaded: int = 1  # how often it was measured in that round
    times_alone: int = 0  # and with no other pair running
    alone_GBps: float | None = None  # the best of those
    shared_device: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class OverlapRow(Row):
    KIND: ClassVar[str] = "overlap"
    pattern: str
    dtype: str
    m: int
    k: int
    n: int
    nranks: int | None = None
    chunks: int | None = None
    compute_us: float | None = None
    comm_us: float | None = None
    sequential_us: float | None = None
    pipelined_us: float | None = None
    speedup: float | None = None
    overlap_pct: float | None = None
    saved_us: float | None = None  # sequential less pipelined; below 0 for a loss
    sequential_comm_us: float | None = None
    sequential_compute_us: float | None = None
    comm_done_us: float | None = None  # since the pipeline's start, like the next
    compute_done_us: float | None = None
    compute_share_pct: float | None = None  # the GEMM's rate until compute_done_us, of its rate alone
    compute_min_us: float | None = None
    compute_max_us: float | None = None
    compute_std_us: float | None = None
    comm_min_us: float | None = None
    comm_max_us: float | None = None
    comm_std_us: float | None = None
    sequential_min_us: float | None = None
    sequential_max_us: float | None = None
    sequential_std_us: float | None = None
    pipelined_min_us: float | None = None
    pipelined_max_us: float | None = None
    pipelined_std_us: float | None = None
    compute_GFLOPs: float | None = None
    compute_total_GFLOPs: float | None = None
    sequential_GFLOPs: float | None = None
    sequential_total_GFLOPs: float | None = None
    pipelined_GFLOPs: float | None = None
    pipelined_total_GFLOPs: float | None = None
    comm_GBps: float | None = None
    sequential_GBps: float | None = None
    pipelined_GBps: float | None = None
    backend: str = ""
    device: str = ""
    padded_m: int | None = None
    iters: int | None = None
    error: float | None = None  # the largest in any pipelined output, over the output's scale
    tolerance: float | None = None
    wrong: int | None = None
    shared_device: bool = False
    faults: tuple[Fault, ...] = field(default=(), metadata=JSONL_ONLY)


@dataclass(frozen=True, slots=True, kw_only=True)
class ProbeRow(Row):
    KIND: ClassVar[str] = "probe"
    probe: str
    case: str = ""
    rank: int | None = None
    host: str = ""
    value: float | None = None
    unit: str = ""
    better: str = ""  # higher or lower; empty for a figure that is neither
    spread_pct: float | None = None
    trials: int | None = None
    bw_GBps: float | None = None  # where the value counts items
    growth: float | None = None  # the time of a chain twice as long, over the chain's
    clock_MHz: float | None = None
    throttle: str = ""  # why the clock was held down, joined by +
    note: str = ""
    shared_device: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckRow(Row):
    KIND: ClassVar[str] = "check"
    check: str
    measured: float | None = None  # of the row with the least margin
    required: float | None = None
    limit: str = ""  # the suite's key, such as min_busbw
    unit: str = ""
    margin_pct: float | None = None  # by how much the limit was met; below 0 where it was missed
    where: str = ""  # that row
    rows: int = 0  # how many were judged
    hosts: str = ""  # those singled out, comma-separated
    evidence: str = ""  # the runs that the rows came from, comma-separated


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """A sentence about the run as a whole. Only one with an exit code above 0 fails it."""

    KIND: ClassVar[str] = "finding"
    topic: str
    text: str
    hosts: tuple[str, ...] = ()  # those singled out
    ranks: tuple[int, ...] = ()
    exit_code: int = 0
    stage: str = ""

    @property
    def ends_run(self) -> bool:
        return self.topic in ("failure", "device")


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    KIND: ClassVar[str] = "outcome"
    exit_code: int
    text: str
    complete: bool  # the run reached its end, whatever it found
    rows: int = 0
    elapsed_s: float | None = None
    hosts: tuple[str, ...] = ()  # the culprits of a run that broke
    ranks: tuple[int, ...] = ()


Record = Run | Row | Finding | Outcome

ROWS_OF_COMMAND: dict[str, type[Row]] = {
    "run": SweepRow,
    "links": LinkRow,
    "overlap": OverlapRow,
    "probe": ProbeRow,
    "accept": CheckRow,
}
"""The kind of row in each command's CSV. Its JSONL may hold other kinds too."""
