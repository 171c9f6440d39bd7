"""A row of `ccbench overlap`, and how its figures follow from what the ranks measured."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any, ClassVar

from ccbench.benchmarks.overlap.plan import OverlapCase
from ccbench.core.text import joined
from ccbench.results.records import ADDED, JSONL_ONLY, Fault, Measurement, with_faults

Iteration = dict[str, dict[str, float]]
"""One iteration on one rank: for each way, the seconds from its start until "comm", "compute" and "total" ended."""


@dataclass(frozen=True, slots=True, kw_only=True)
class OverlapRow(Measurement):
    KIND: ClassVar[str] = "overlap"
    POINT: ClassVar[str] = "{} ranks"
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
    comm_done_us: float | None = None  # this and compute_done_us count from the pipeline's start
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
    impl: str = field(default="", metadata=ADDED)  # under --impl
    p20_us: float | None = field(default=None, metadata=ADDED)  # in a race, percentiles of its turns
    p80_us: float | None = field(default=None, metadata=ADDED)
    faults: tuple[Fault, ...] = field(default=(), metadata=JSONL_ONLY)

    @property
    def case(self) -> OverlapCase:
        return OverlapCase(self.pattern, self.dtype, self.m, self.k, self.n)

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.pattern, self.dtype, self.m, self.k, self.n

    @property
    def point(self) -> int:
        return self.nranks or 0

    @property
    def title(self) -> str:
        return joined(self.own_impl, str(self.case), by=" ")

    @property
    def conditions(self) -> dict[str, Hashable]:
        return super(OverlapRow, self).conditions | {"impl": self.own_impl}  # slots make a new class

    @property
    def subject(self) -> tuple[Hashable, ...]:
        return *super(OverlapRow, self).subject, self.own_impl

    @property
    def raw_figure(self) -> float | None:
        return self.pipelined_us

    @property
    def noise_pct(self) -> float:
        """The quartiles of a normal distribution lie 1.35 standard deviations apart."""
        return 135 * self.pipelined_std_us / self.pipelined_us if self.pipelined_std_us and self.pipelined_us else 0.0

    def cells(self) -> dict[str, object]:
        return {
            "pattern": self.title,
            "ranks": self.nranks,
            "chunks": self.chunks,
            "compute (us)": self.compute_us,
            "comm (us)": self.comm_us,
            "sequential (us)": self.sequential_us,
            "pipelined (us)": self.pipelined_us,
            "speedup": self.speedup,
            "overlap (%)": self.overlap_pct,
        }


@dataclass(frozen=True)
class RankResult:
    iterations: list[Iteration]
    error: float | None  # the largest in a pipelined output, over the output's scale; None where it is not finite
    faults: dict[str, Fault]  # the first of each way
    chunks: int = 0  # none for a fused call


def overlap_pct(comm: float, compute: float, pipelined: float) -> float:
    """The share of the shorter part that the pipeline hid. Below 0, it took longer than both parts in turn.

    With 6 ms of comm and 4 ms of compute, a pipeline of 7 ms hid 3 ms of the 4 that it could, which is 75%.
    """
    return 100 * (comm + compute - pipelined) / min(comm, compute)


def overlap_noise_pct(row: OverlapRow) -> float | None:
    """The standard error of the overlap, from those of the three means in its numerator."""
    stds = [std for std in (row.comm_std_us, row.compute_std_us, row.pipelined_std_us) if std is not None]
    if not (stds and row.iters and row.comm_us and row.compute_us):
        return None
    return 100 * math.hypot(*stds) / math.sqrt(row.iters) / min(row.comm_us, row.compute_us)


def with_times(row: OverlapRow, ranks: Sequence[Sequence[Iteration]]) -> OverlapRow:
    """Every time is the slowest rank's in each iteration. Rates count the true shape, without padding."""
    case, nranks = row.case, len(ranks)

    def samples_us(way: str, until: str, since: str = "") -> list[float]:
        iterations = zip(*ranks, strict=True)
        return [1e6 * max(own[way][until] - own[way].get(since, 0.0) for own in rounds) for rounds in iterations]

    found: dict[str, Any] = {"iters": len(ranks[0])}
    for way in ranks[0][0]:
        times = samples_us(way, "total")
        found |= {f"{way}_us": fmean(times), f"{way}_min_us": min(times), f"{way}_max_us": max(times)}
        found[f"{way}_std_us"] = stdev(times) if len(times) > 1 else None
        if way != "comm":
            found[f"{way}_GFLOPs"] = 2 * case.m * case.k * case.n / fmean(times) / 1e3
            found[f"{way}_total_GFLOPs"] = found[f"{way}_GFLOPs"] * nranks
    first, second = ("comm", "compute") if case.gathers else ("compute", "comm")
    found[f"sequential_{first}_us"] = fmean(samples_us("sequential", first))
    found[f"sequential_{second}_us"] = fmean(samples_us("sequential", second, since=first))
    if nranks > 1:
        received_bytes = (nranks - 1) / nranks * case.m * case.travelling_width * case.element_bytes
        found["sequential_GBps"] = received_bytes / found["sequential_comm_us"] / 1e3
        found["speedup"] = found["sequential_us"] / found["pipelined_us"]
        found["saved_us"] = found["sequential_us"] - found["pipelined_us"]
    if "compute" in ranks[0][0]["pipelined"]:  # a fused call does not show its parts
        found["compute_done_us"] = fmean(samples_us("pipelined", "compute"))
        found["compute_share_pct"] = 100 * found["compute_us"] / found["compute_done_us"]
    if "comm" in ranks[0][0]:
        found["comm_done_us"] = fmean(samples_us("pipelined", "comm"))
        found["comm_GBps"] = received_bytes / found["comm_us"] / 1e3
        found["pipelined_GBps"] = received_bytes / found["comm_done_us"] / 1e3
        found["overlap_pct"] = overlap_pct(found["comm_us"], found["compute_us"], found["pipelined_us"])
    return replace(row, **found)


def with_checks(row: OverlapRow, ranks: Sequence[RankResult], from_files: bool) -> OverlapRow:
    errors = [rank.error for rank in ranks if rank.error is not None]
    row = replace(row, error=max(errors) if len(errors) == len(ranks) else None)
    by_rank = [rank.faults for rank in ranks if rank.faults]
    row = with_faults(row, [ways.get("pipelined") or ways["sequential"] for ways in by_rank], len(ranks))
    if from_files and by_rank and len(by_rank[0]) > 1:
        fix = f"see that the files are in {row.dtype} and that the golden file is this rank's product"
        return replace(row, reason=f"{row.reason}; the sequential way is wrong too, so {fix}")
    return row
