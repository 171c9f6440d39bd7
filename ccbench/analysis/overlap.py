"""From what the ranks measured to the figures of an overlap row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from ccbench.config.overlap import Case
from ccbench.results.faults import with_faults
from ccbench.results.records import Fault, OverlapRow

Round = Mapping[str, Mapping[str, float]]
"""One iteration on one rank: for each way, the seconds from its start until "comm", "compute" and "total" ended."""


def overlap_pct(comm: float, compute: float, pipelined: float) -> float:
    """The share of the shorter part that the pipeline hid. Below 0, it took longer than both parts in turn."""
    return 100 * (comm + compute - pipelined) / min(comm, compute)


def overlap_noise_pct(row: OverlapRow) -> float | None:
    """The standard error of the overlap, from those of the three means in its numerator."""
    stds = [std for std in (row.comm_std_us, row.compute_std_us, row.pipelined_std_us) if std is not None]
    if not (stds and row.iters and row.comm_us and row.compute_us):
        return None
    return 100 * math.hypot(*stds) / math.sqrt(row.iters) / min(row.comm_us, row.compute_us)


def with_times(row: OverlapRow, ranks: Sequence[Sequence[Round]]) -> OverlapRow:
    """Every time is the slowest rank's in each iteration. Rates count the true shape, without padding."""
    case, nranks = Case(row.pattern, row.dtype, row.m, row.k, row.n), len(ranks)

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
    found["compute_done_us"] = fmean(samples_us("pipelined", "compute"))
    found["compute_share_pct"] = 100 * found["compute_us"] / found["compute_done_us"]
    if nranks > 1:
        found["comm_done_us"] = fmean(samples_us("pipelined", "comm"))
        received_bytes = (nranks - 1) / nranks * case.m * case.travelling_width * case.element_bytes
        for way, time in (("comm", "comm_us"), ("sequential", "sequential_comm_us"), ("pipelined", "comm_done_us")):
            found[f"{way}_GBps"] = received_bytes / found[time] / 1e3
        found["speedup"] = found["sequential_us"] / found["pipelined_us"]
        found["saved_us"] = found["sequential_us"] - found["pipelined_us"]
        found["overlap_pct"] = overlap_pct(found["comm_us"], found["compute_us"], found["pipelined_us"])
    return replace(row, **found)


def with_checks(row: OverlapRow, reports: Sequence[Mapping[str, Any]], from_files: bool) -> OverlapRow:
    error = max(report["error"] for report in reports)
    row = replace(row, error=error if math.isfinite(error) else None)
    by_rank = [{fault["check"]: Fault(**fault) for fault in report["faults"]} for report in reports if report["faults"]]
    row = with_faults(row, [ways.get("pipelined") or ways["sequential"] for ways in by_rank], len(reports))
    if from_files and by_rank and len(by_rank[0]) > 1:
        mend = f"see that the files are in {row.dtype} and that the golden file is this rank's product"
        return replace(row, reason=f"{row.reason}; the sequential way is wrong too, so {mend}")
    return row
