"""The records of a run: one `Run`, then stages, rows, metrics and findings, then one `Outcome`.

A field's name is its JSONL key and its CSV column, so fields are only ever added. None means not measured.
"""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from statistics import median, median_low
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from ccbench.core.errors import Finding
from ccbench.core.text import joined

FORMAT_VERSION = 1
Status = Literal["ok", "wrong", "slow", "failed", "unsupported", "missing", "unchecked", "inconclusive"]
FINE = ("ok", "unchecked")
VERDICT_WORDS = ("MEASURED", "PASS", "INCONCLUSIVE", "INCOMPLETE", "FAIL", "WRONG DATA")
SLOW_SAMPLE = 1.5  # a sample that takes this many times the median is slow
_SLOW_BESIDE_STEADY = 1.08  # among very steady samples, this many times is enough; see `SlowGroup.among`
MOST_FAULTS = 8  # a row keeps the wrong data of at most this many ranks

# Metadata for fields. A CSV's new columns go after the old ones, so that the old ones keep their places:
# first the fields of 0.1.0, which have no metadata, then those marked ADDED, ADDED_LATER and ADDED_LAST.
ADDED = {"added": 1}
ADDED_LATER = {"added": 2}  # the columns of --load, which every timed row has
ADDED_LAST = {"added": 3}  # for a new field of a timed row: it goes after the columns of --load
JSONL_ONLY = {"csv": False}  # the field has no CSV column

TCP_NETWORK = re.compile(r"socket|/tcp", re.IGNORECASE)  # matches NCCL's names for networks that run over TCP
LIBRARY_LOG = "a job's log"  # `Run.tool` of a log that has NCCL's or torch's lines and no results
TORCH_NAMES = {"nccl-direct": "nccl", "rccl": "nccl"}  # what torch calls these backends' library
REFERENCE_TOOLS = {
    "nccl-tests": ("nccl", "nccl-direct"),
    "rccl-tests": ("rccl", "nccl"),
    "hccl_demo": ("hccl",),
    "hccl_test": ("hccl",),
    "osu": ("mpi",),
    "osu-nccl": ("nccl", "nccl-direct", "rccl"),
}
"""An imported row has its tool's name as its backend. These backends of ours measure the same library."""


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
    cpus: str = ""  # the CPUs that it may run on, such as 0-15,32-47
    numa_node: int | None = None  # None unless it is bound to one
    nvlink_domain: str = ""  # the same for the GPUs of all hosts that NVLink joins


@dataclass(frozen=True, slots=True, kw_only=True)
class Nic:
    name: str
    rate_Gbps: float | None = None
    kind: str = "ethernet"
    chosen: bool = False  # the job's library would send its data over it


@dataclass(frozen=True, slots=True, kw_only=True)
class HostInfo:
    name: str
    devices: int | None = None  # accelerators that its ranks could see, in use or not
    cards: tuple[Nic, ...] = ()  # its NICs. Stored files have this name, so it stays
    nics_per_device: int | None = None  # how many of the chosen NICs serve each device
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

    @classmethod
    def starting_now(cls, command: str) -> "Run":
        now = datetime.now(timezone.utc)
        run_id = f"{now:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
        return cls(run_id=run_id, command=command, started=now.isoformat(timespec="seconds"))


@dataclass(frozen=True, slots=True, kw_only=True)
class StageInfo:
    """The variables in force for the rows that follow: a check of a suite, or the whole of a plain run."""

    KIND: ClassVar[str] = "stage"
    name: str = ""
    started_at: str = ""
    tuning: dict[str, str] = field(default_factory=dict)  # rank 0's
    hosts: tuple[HostInfo, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Metric:
    """What an observer read around a measurement. It belongs to the rows that have its `stage` and `row`."""

    KIND: ClassVar[str] = "metric"
    stage: str = ""
    row: int = 0
    host: str = ""
    rank: int | None = None  # None where it belongs to the host
    source: str
    name: str
    value: float
    unit: str = ""
    device: str = ""  # the port, interface or PCI address whose counter it is


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One result. Each kind is a subclass, which names its JSONL `KIND`."""

    KIND: ClassVar[str]
    status: Status = "ok"
    reason: str = ""
    started_at: str = field(default="", metadata=ADDED)  # ISO 8601, UTC
    stage: str = field(default="", metadata=ADDED)  # the check of a suite that it was measured for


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


class Bandwidth(NamedTuple):
    of: str  # what was measured, in words
    GBps: float


@dataclass(frozen=True, slots=True, kw_only=True)
class TimedRow(Row):
    """A row that the engine measured, with how its figure was made."""

    statistic: str = field(default="", metadata=ADDED)  # of the samples: median or mean
    ranks_time: str = field(default="", metadata=ADDED)  # whose time counts: max, mean, min, rankN, sender or own
    buffers: str = field(default="", metadata=ADDED)  # rotating or same
    scheduling: str = field(default="", metadata=ADDED)  # batch under --sched-batch; empty for the host's own
    worst_at: str = field(default="", metadata=ADDED)  # when its slowest sample began
    counters: str = field(default="", metadata=ADDED)  # the error counters that rose meanwhile, on any host
    row: int | None = field(default=None, metadata=JSONL_ONLY)  # rows that were measured at once share this number
    samples_us: tuple[float, ...] = field(default=(), metadata=JSONL_ONLY)  # in order; evenly thinned where many
    load: str = field(default="", metadata=ADDED_LATER)  # gemm under --load. The rest are of all the job's devices
    load_elapsed_s: float | None = field(default=None, metadata=ADDED_LATER)  # since it began, at the row's end
    load_gemms: int | None = field(default=None, metadata=ADDED_LATER)  # checked by then
    load_tflops: float | None = field(default=None, metadata=ADDED_LATER)  # the mean of the devices
    load_min_tflops: float | None = field(default=None, metadata=ADDED_LATER)
    load_min_rank: int | None = field(default=None, metadata=ADDED_LATER)  # whose device that is
    load_power_W: float | None = field(default=None, metadata=ADDED_LATER)  # the mean of the devices
    load_temperature_C: float | None = field(default=None, metadata=ADDED_LATER)  # of the hottest
    load_throttle: str = field(default="", metadata=ADDED_LATER)  # the reasons on any device, joined by +
    wrong_compute: str = field(default="", metadata=ADDED_LATER)  # see `compute_column`

    @property
    def sums_up_samples(self) -> bool:
        """It stands for the whole run, and not for one moment of it."""
        return False

    @property
    def bandwidth(self) -> Bandwidth | None:
        """Its point on a line of bandwidth over time."""
        return None


class SlowGroup(NamedTuple):
    """The samples of a row that took clearly longer than its median, such as those taken while a link flapped."""

    samples: int
    share: float
    slowdown: float  # their median over the row's

    @classmethod
    def among(cls, times: Sequence[float]) -> "SlowGroup | None":
        """A sample is slow if it is twice as far above the median as the quickest is below it.

        That threshold is kept between 1.08 and 1.5 times the median. With a median of 100 us and a quickest sample of
        90 us, it is 120 us. A group needs two slow samples, and a tenth of them all.
        """
        usual = median_low(times) if times else 0
        if usual <= 0:
            return None
        beyond_noise = usual + 2 * (usual - min(times))
        slow_from = min(SLOW_SAMPLE * usual, max(_SLOW_BESIDE_STEADY * usual, beyond_noise))
        slow = [time for time in times if time >= slow_from]
        if len(slow) < max(2, len(times) / 10):  # fewer are the tail, which max_p99_us judges
            return None
        return cls(len(slow), len(slow) / len(times), median(slow) / median(times))


class _CommonColumns:
    """Defaults for columns that only some kinds of row have.

    This is not a dataclass, so any row can be asked for them, but only a row that declares one stores it.
    """

    __slots__ = ()
    impl: str = ""
    backend: str = ""
    device: str = ""
    device_name: str = ""
    nranks: int | None = None
    busbw_GBps: float | None = None
    spread_pct: float | None = None
    p20_us: float | None = None
    p80_us: float | None = None
    wrong: int | None = None
    wrong_at_count: int | None = None
    elapsed_s: float | None = None
    cycle: int = 0
    shared_device: bool = False
    network: str = ""
    fell_back: str = ""
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Measurement(TimedRow, _CommonColumns, ABC):
    """A benchmark's row, as accept, compare and report see it.

    Rows that agree in `identity` and `conditions` are a series, such as all_reduce of float on 16 ranks. The rows of a
    series differ in their `point`, such as the size.
    """

    IS_CURVE: ClassVar[bool] = False  # neighbouring points are alike, and a series has a table to itself
    HAS_EQUALS: ClassVar[bool] = False  # its figure is a time that the same `subject` should take on other hosts too
    POINT: ClassVar[str] = "{}"  # a format that puts a point into words
    SAMPLE: ClassVar[type[TimedRow] | None] = None  # the kind of line that it sums up, which `StoredRun.samples` holds
    REMAKES_FINDINGS: ClassVar[bool] = False  # its stored findings are ignored: the rows give them again
    POOLED_AS: ClassVar[str] = ""  # set where a history shows all rows as one figure: that figure's name

    @property
    @abstractmethod
    def identity(self) -> tuple[Hashable, ...]:
        """What two rows must share to be compared at all."""

    @property
    def conditions(self) -> dict[str, Hashable]:
        """What two rows should share too. If no row does, `compare` takes one that differs in these, and says so."""
        where = {"backend": self.backend, "device": self.device, "shared_device": self.shared_device}
        return {"stage": self.stage, **where, "load": self.load}

    @property
    def sums_up_samples(self) -> bool:
        return self.SAMPLE is not None

    @property
    def bandwidth(self) -> Bandwidth | None:
        return Bandwidth(f"{self.description} (busBW)", self.busbw_GBps) if self.busbw_GBps else None

    @property
    def subject(self) -> tuple[Hashable, ...]:
        """What was measured, whatever the hosts and however many."""
        return self.KIND, *self.identity, self.backend

    @property
    def is_notable(self) -> bool:
        """A long run keeps such a row, where it keeps only a sample of the others."""
        return self.status not in FINE or bool(self.counters or self.wrong_compute)

    @property
    @abstractmethod
    def point(self) -> int | None:
        """None where an imported row does not tell."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The name of its series."""

    @property
    def operation(self) -> str:
        """What it measures, without on which hosts."""
        return self.title

    def point_name(self, point: int) -> str:
        return self.POINT.format(point)

    @property
    @abstractmethod
    def raw_figure(self) -> float | None:
        """The column by which two runs are compared. `figure_unit` and `higher_is_better` describe it."""

    @property
    def figure_unit(self) -> str:
        return "us"

    @property
    def higher_is_better(self) -> bool | None:
        return False

    @property
    def figure(self) -> float | None:
        """None where the row was not measured, or its figure is zero or less."""
        value = self.raw_figure
        return value if value and value > 0 and self.status not in ("failed", "unsupported", "missing") else None

    @property
    def own_impl(self) -> str:
        """Its implementation, where that is not simply its backend."""
        return "" if self.impl == self.backend else self.impl

    @property
    def without_host(self) -> "Measurement | None":
        """The row with the library's own time, where the host's calls bound it. None where that time is not known."""
        return self

    @property
    def is_held_back_by_host(self) -> bool:
        """Whether the host's calls, and not the library, are known to have set its time."""
        return False

    @property
    def noise_pct(self) -> float:
        """How far the row's own samples scatter: their interquartile range over their median."""
        return self.spread_pct or 0.0

    @property
    def sample_count(self) -> int:
        return len(self.samples_us)

    @property
    def slow_group(self) -> "SlowGroup | None":
        """None unless its samples fall into a fast and a slow group."""
        return SlowGroup.among(self.samples_us)

    @property
    def is_wrong(self) -> bool:
        return self.status == "wrong" or bool(self.wrong)

    @property
    def host_names(self) -> list[str]:
        return []

    @property
    def numbered_hosts(self) -> tuple[tuple[int, str], ...]:
        """The numbers of ranks or nodes by which it is matched, each with its host. Another launch may shuffle them."""
        return ()

    def renumbered(self, numbers: Mapping[int, int]) -> "Measurement":
        """With the numbers of `numbered_hosts` replaced by those that another launch gave the same hosts."""
        return self

    @property
    def job_size(self) -> int | None:
        """The ranks of the whole job, where the row shows them."""
        return self.nranks

    @property
    def is_identified(self) -> bool:
        """False for an imported row whose log does not say what was measured."""
        return True

    @property
    def description(self) -> str:
        return joined(self.title, self.point_name(self.point or 0))

    @property
    def monitored_as(self) -> tuple[str, str, str]:
        """Its labels `series`, `point` and `host` in Prometheus. Rows that share them give one median and one worst."""
        return self.title, self.point_name(self.point or 0), ""

    def cells(self) -> dict[str, object]:
        """Its line in a report's table, by heading."""
        return {"": self.description, self.figure_unit: self.figure}

    @property
    def may_be_over_tcp(self) -> bool:
        """Whether its data may have crossed hosts over TCP: its network is TCP, or is not known."""
        return len(self.host_names) != 1 and (not self.network or bool(TCP_NETWORK.search(self.network)))

    def caveats(self, other: Any) -> Iterator[str]:
        """Why its figure and that of another row of its kind may differ though the cluster does not."""
        for name in ("impl", "backend", "measure", "placement", "graph", "device", "dtype", "registered"):
            if (mine := self.conditions.get(name)) != (theirs := other.conditions.get(name)):
                unnamed = "the backend" if name == "impl" else "unknown"
                yield f"not alike: {name} {str(mine) or unnamed} against {str(theirs) or unnamed}"
        if self.load != other.load:
            yield f"not alike: load {self.load or 'none'} against {other.load or 'none'}"


M = TypeVar("M", bound=Measurement)


def with_faults(row: M, faults: Sequence[Fault], nranks: int) -> M:
    """For a row that has the columns `wrong` and `faults`. There is a fault for each rank that found any."""
    found: dict[str, Any] = {"wrong": sum(fault.wrong for fault in faults), "faults": tuple(faults[:MOST_FAULTS])}
    if faults:
        others = f"; wrong on {len(faults)} of {nranks} ranks" if len(faults) > 1 else ""
        found |= {"status": "wrong", "reason": f"{faults[0]}{others}"}
    return replace(row, **found)


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckRow(Row):
    KIND: ClassVar[str] = "check"
    check: str
    measured: float | None = None  # of the row with the least margin
    required: float | None = None
    limit: str = ""  # the suite's key, such as min_busbw
    unit: str = ""
    margin_pct: float | None = None  # by how much the limit was met; below 0 where it was missed
    where: str = ""  # the name of that row
    rows: int = 0  # how many were judged
    hosts: str = ""  # those blamed, comma-separated
    evidence: str = ""  # the runs that the rows came from, comma-separated
    causes: str = field(default="", metadata=ADDED)  # the topics of its failure, joined by +
    suspects: str = field(default="", metadata=ADDED)  # the hosts that it neither blames nor clears
    covered: str = field(default="", metadata=ADDED)  # the hosts that it measured
    untested: str = field(default="", metadata=ADDED)  # the hosts of its runs that it did not measure
    asked: str = field(default="", metadata=ADDED)  # a digest of what it measures, and its limits
    rerun_of: str = field(default="", metadata=ADDED)  # the check that it repeats without the blamed hosts
    levels: str = field(default="", metadata=ADDED)  # each `BestLevel`, by which other runs' hosts are judged
    findings: tuple[Finding, ...] = field(default=(), metadata=JSONL_ONLY)  # those that `reason` sums up


@dataclass(frozen=True, slots=True, kw_only=True)
class HostVerdict:
    KIND: ClassVar[str] = "host_verdict"
    host: str
    status: str  # pass, blamed, suspect or untested
    reason: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetHost(HostVerdict):
    """As `ccbench fleet` gives it, where the status may also be stale. Times are empty where no clock tells them."""

    since: str = ""  # ISO 8601, UTC
    last_run: str = ""  # when its latest run began; for a host that passes or is stale, the latest that it passed


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    KIND: ClassVar[str] = "outcome"
    exit_code: int
    text: str
    complete: bool  # the run reached its end, whatever it found
    interrupted: bool = False  # by a signal, so that it has no verdict
    rows: int = 0
    elapsed_s: float | None = None
    hosts: tuple[str, ...] = ()  # the culprits of a run that broke
    ranks: tuple[int, ...] = ()
    held_to: str = ""  # what it took to pass, such as `held to each other`; empty where no speed was judged


Record = Run | StageInfo | Row | Metric | Finding | HostVerdict | Outcome
