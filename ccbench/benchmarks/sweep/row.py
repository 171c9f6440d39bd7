"""A row of a sweep: one collective at one size, on one group of ranks."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ccbench.core.text import counted, joined, some
from ccbench.core.units import format_size
from ccbench.results.records import ADDED, JSONL_ONLY, REFERENCE_TOOLS, Fault, Measurement, SlowGroup
from ccbench.results.stored import PLACEMENTS

LONGEST_CALL_US = 200  # a call through torch that takes the host longer is waiting for the device
_FEWEST_SLOW = 2  # so many slow samples make a slow group
_STALL_S = 0.5
_FEW_BLOCKS = 20  # up to so many blocks, the worst one counts as noise too
_MOST_TAIL = 6  # but for no more than this times the interquartile range
_THROUGH_TORCH = ("gloo", "nccl", "rccl", "hccl", "xccl")


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepRow(Measurement):
    KIND: ClassVar[str] = "sweep"
    IS_CURVE: ClassVar[bool] = True
    HAS_EQUALS: ClassVar[bool] = True
    test: str
    backend: str = ""
    device: str = ""
    nranks: int | None = None  # of the group
    group: str = "all"  # a `Group`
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
    p99_us: float | None = None  # of single operations, and so only where `measure` is latency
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
    slow_samples: int | None = field(default=None, metadata=ADDED)  # in the slow group, where there are two groups
    slow_us: float | None = field(default=None, metadata=ADDED)  # that group's median
    stall_s: float | None = field(default=None, metadata=ADDED)  # for which a pass of a soak stood still
    registered: str = field(default="", metadata=ADDED)  # local or symmetric
    aggregated: int | None = field(default=None, metadata=ADDED)  # calls that were made as one group
    waits: str = field(default="", metadata=ADDED)  # for what each timed iteration waited: device, or all ranks
    issue_us: float | None = field(default=None, metadata=ADDED)  # the host's time to make a call, if asked
    nhosts: int | None = field(default=None, metadata=ADDED)  # set under --scale
    efficiency_pct: float | None = field(default=None, metadata=ADDED)  # busBW over the first multi-host step's
    # NCCL's choice, under --explain.
    algorithm: str = field(default="", metadata=ADDED)
    protocol: str = field(default="", metadata=ADDED)
    channels: int | None = field(default=None, metadata=ADDED)
    # The path, from NCCL's log: empty where it is unknown, and joined by + where ranks differ.
    network: str = field(default="", metadata=ADDED)  # such as IB or Socket; none where nothing crossed one
    gpudirect: str = field(default="", metadata=ADDED)  # yes or no
    nvls: str = field(default="", metadata=ADDED)  # yes, no, or ready where it was set up and not chosen
    degraded_hosts: str = field(default="", metadata=ADDED)  # those that lack what others have, comma-separated
    expected_GBps: float | None = field(default=None, metadata=ADDED)  # the busBW that the NICs' nominal rates allow
    fell_back: str = field(default="", metadata=ADDED)  # the hosts on which NCCL used TCP unasked, comma-separated
    late_host: str = field(default="", metadata=ADDED)  # the host of late_rank
    device_name: str = field(default="", metadata=ADDED)  # the model of its first rank's device
    impl: str = field(default="", metadata=ADDED)  # under --impl
    # Percentiles of its samples in a race.
    p20_us: float | None = field(default=None, metadata=ADDED)
    p80_us: float | None = field(default=None, metadata=ADDED)
    # What set its pace, where calls go through Python: host or library. Empty where that was not looked into.
    bound_by: str = field(default="", metadata=ADDED)
    library_us: float | None = field(default=None, metadata=ADDED)  # the time without the cost of Python's calls
    library_p99_us: float | None = field(default=None, metadata=ADDED)
    library_slow_us: float | None = field(default=None, metadata=ADDED)  # the median of its slow samples, if any
    wrong_at_count: int | None = field(default=None, metadata=ADDED)  # the count at which it is always wrong
    iteration_times_us: tuple[float, ...] = field(default=(), metadata=JSONL_ONLY)  # the slowest rank's, if asked
    rank_times_us: tuple[float, ...] = field(default=(), metadata=JSONL_ONLY)  # each member's own mean, if asked
    faults: tuple[Fault, ...] = field(default=(), metadata=JSONL_ONLY)

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.test, self.nranks, self.group, self.op, self.root

    @property
    def conditions(self) -> dict[str, Hashable]:
        what = {"dtype": self.dtype, "stage": self.stage, "measure": self.measure, "placement": self.placement}
        how = {"backend": self.backend, "graph": self.graph, "device": self.device, "registered": self.registered}
        return what | how | {"shared_device": self.shared_device, "impl": self.own_impl, "load": self.load}

    @property
    def subject(self) -> tuple[Hashable, ...]:
        how = self.placement, self.measure, self.backend, self.graph, self.group.partition(":")[0]
        return self.KIND, self.test, self.dtype, self.op, self.root, *how, self.own_impl, self.load

    @property
    def is_notable(self) -> bool:
        return self.has_stalled or super(SweepRow, self).is_notable  # a bare super() fails with slots

    @property
    def point(self) -> int | None:
        return 0 if self.test == "barrier" else self.size_bytes

    def point_name(self, point: int) -> str:
        return format_size(point) if point else ""

    @property
    def operation(self) -> str:
        """Such as `reduce float sum root 2`."""
        root = "" if self.root is None else f"root {self.root}"
        return joined(self.test or "unknown test", self.dtype, self.op, root, by=" ")

    @property
    def series_name(self) -> str:
        """What sets its series apart within one run."""
        group = "" if self.group == "all" else self.group
        return joined(self.impl, self.operation, PLACEMENTS.get(self.placement), group, by=" ")

    @property
    def title(self) -> str:
        ranks = counted(self.nranks, "rank") if self.nranks else "unknown ranks"
        group = "" if self.group == "all" else joined(self.group, some(self.host_names, 2), by=" on ")
        return joined(self.own_impl, self.operation, ranks, group)

    @property
    def raw_figure(self) -> float | None:
        return self.time_us

    @property
    def is_held_back_by_host(self) -> bool:
        return self.bound_by == "host" or bool(self.library_us)

    @property
    def without_host(self) -> "SweepRow | None":
        """The row as the library alone would give it, or None if that is not known.

        A row of 33 us and 0.06 GB/s whose library_us is 11 becomes one of 11 us and 0.18 GB/s.
        """
        if not self.library_us or not self.time_us:
            # Version 0.2.0 left bound_by empty, so any short time of its may be the cost of torch's call.
            through_python = self.backend in _THROUGH_TORCH and self.device != "cpu" and not self.graph
            may_be_bound = through_python and not self.bound_by and (self.time_us or 0) < LONGEST_CALL_US
            return None if may_be_bound or self.is_held_back_by_host else self
        gain = self.time_us / self.library_us
        # Slow samples that torch's calls could explain are dropped with them. A longer delay is a real stall.
        is_stall = (self.slow_us or 0) > self.time_us + LONGEST_CALL_US
        return replace(
            self,
            time_us=self.library_us,
            p99_us=self.library_p99_us,
            algbw_GBps=self.algbw_GBps and self.algbw_GBps * gain,
            busbw_GBps=self.busbw_GBps and self.busbw_GBps * gain,
            bound_by="library",
            library_us=None,
            worst_us=None,
            slow_us=self.slow_us if is_stall else self.library_slow_us,
            slow_samples=self.slow_samples if is_stall else _FEWEST_SLOW,
            samples_us=(),
        )

    @property
    def noise_pct(self) -> float:
        spread_pct = self.spread_pct or 0.0
        if self.worst_us and self.time_us and (self.blocks or 0) <= _FEW_BLOCKS:
            # The quartiles of a few blocks understate it, so the worst counts too. But one stall must not hide all.
            return max(spread_pct, min(100 * (self.worst_us / self.time_us - 1), _MOST_TAIL * spread_pct))
        return spread_pct

    @property
    def sample_count(self) -> int:
        return self.blocks or 0

    @property
    def slow_group(self) -> SlowGroup | None:
        if self.slow_samples and self.slow_us and self.time_us and self.blocks:
            return SlowGroup(self.slow_samples, self.slow_samples / self.blocks, self.slow_us / self.time_us)
        return SlowGroup.among(self.samples_us)

    @property
    def single_p99_us(self) -> float | None:
        """The p99 of single operations. Earlier releases stored that of blocks, whose means hide one slow operation."""
        return None if self.measure == "bw" and self.blocks and self.blocks != self.iters else self.p99_us

    @property
    def expected_pct(self) -> float | None:
        return 100 * self.busbw_GBps / self.expected_GBps if self.busbw_GBps and self.expected_GBps else None

    @property
    def stalled_s(self) -> float:
        """How long it stood still: by the soak's clock, or else by how much longer its slowest block took."""
        operations = (self.iters or 0) / (self.blocks or math.inf)
        return self.stall_s or max(0.0, (self.worst_us or 0) - (self.time_us or 0)) * operations / 1e6

    @property
    def has_stalled(self) -> bool:
        return self.stalled_s >= _STALL_S

    @property
    def host_names(self) -> list[str]:
        return self.hosts.split(",") if self.hosts else []

    @property
    def numbered_hosts(self) -> tuple[tuple[int, str], ...]:
        kind, _, number = self.group.partition(":")
        return ((int(number), self.hosts),) if kind == "node" and number.isdecimal() else ()

    def renumbered(self, numbers: Mapping[int, int]) -> "SweepRow":
        return replace(self, group=f"node:{numbers[self.numbered_hosts[0][0]]}")

    @property
    def job_size(self) -> int | None:
        return self.nranks if self.group == "all" else None

    @property
    def is_identified(self) -> bool:
        return bool(self.test and self.nranks)

    def cells(self) -> dict[str, object]:
        return {
            "size": self.point_name(self.size_bytes or 0),
            "count": self.count or None,
            "time (us)": self.time_us,
            "library (us)": self.library_us,
            "p99 (us)": self.single_p99_us,
            "worst (us)": self.worst_us,
            "spread": None if self.spread_pct is None else f"{self.spread_pct:.1f}%",
            "algBW (GB/s)": self.algbw_GBps,
            "busBW (GB/s)": self.busbw_GBps,
            "of expected": None if self.expected_pct is None else f"{self.expected_pct:.0f}%",
            "algorithm": self.algorithm,
            "protocol": self.protocol,
            "channels": self.channels,
            "wrong": self.wrong,
        }

    def caveats(self, other: Any) -> Iterator[str]:
        if not self.is_identified:
            yield "the test or the rank count is unknown, so these may be unlike measurements; see --test and --nranks"
        if self.backend != other.backend and self.backend and other.backend:
            pair = {self.backend, other.backend}
            why = "they are different libraries or programs"
            if pair & {*REFERENCE_TOOLS, "nccl-direct"} and not (self.without_host and other.without_host):
                why = "a call through torch costs about 15 us more, which dominates small sizes"
            if pair & set(REFERENCE_TOOLS):
                why += "; a C tool's figure is a mean, ours the median of the slowest rank"
            yield f"not alike: backend {self.backend} against {other.backend} ({why})"
        yield from Measurement.caveats(self, replace(other, backend=self.backend))
