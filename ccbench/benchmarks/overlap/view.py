"""The terminal's view of `ccbench overlap`: for each row, its four ways and what pipelining bought."""

from collections.abc import Iterator
from dataclasses import asdict

from ccbench.benchmarks.overlap.plan import ALL_GATHER_GEMM
from ccbench.benchmarks.overlap.row import OverlapRow, overlap_noise_pct
from ccbench.core.text import counted, figure, joined, printable
from ccbench.results.records import Outcome
from ccbench.views.grid import plain_table
from ccbench.views.terminal import Terminal

_TIMES = {"mean(us)": "us", "min(us)": "min_us", "max(us)": "max_us", "std(us)": "std_us"}
_RATES = {"GFLOP/s a rank": "GFLOPs", "GFLOP/s total": "total_GFLOPs", "GB/s": "GBps"}


class OverlapTable(Terminal[OverlapRow]):
    def show(self, row: OverlapRow) -> None:
        self.bar.reach(self.rows_seen)
        self.bar.print("\n" + "\n".join(map(printable, _lines(row, chosen=not self.run.settings.get("chunks")))))

    def end(self, outcome: Outcome) -> None:
        print()
        super().end(outcome)


def _lines(row: OverlapRow, chosen: bool) -> Iterator[str]:
    title = joined(row.impl, str(row.case), by=": ")
    if row.pipelined_us is None:
        yield f"{title}: {row.status}: {row.reason}"
        return
    padding = f" (M padded to {row.padded_m})" if row.padded_m != row.m else ""
    chunks = f"{counted(row.chunks or 1, 'chunk')} a rank" + (" (the best tried)" if chosen else "")
    how = chunks if row.chunks else "one fused call"
    yield f"{title}{padding}: {how}, slowest rank of {counted(row.iters or 0, 'iteration')}"
    table = plain_table(_ways(row), ["", *_TIMES, *_RATES])
    yield from (f"  {line}".rstrip() for line in table.splitlines())
    yield from (f"  {line}" for line in _verdict(row))


def _ways(row: OverlapRow) -> list[list[str]]:
    columns = asdict(row)

    def way(name: str, label: str) -> list[str]:
        return [label, *(figure(columns.get(f"{name}_{end}")) for end in (_TIMES | _RATES).values())]

    def part(label: str, time_us: float | None) -> list[str]:
        return [f"- {label}", figure(time_us)]

    gathers = row.pattern == ALL_GATHER_GEMM
    order = 1 if gathers else -1
    collective = part("all_gather" if gathers else "reduce_scatter", row.sequential_comm_us)
    if not row.chunks:
        return [way("compute", "compute only"), way("sequential", "sequential"), way("pipelined", "fused")]
    return [
        way("compute", "compute only"),
        way("comm", "comm only"),
        way("sequential", "sequential"),
        *[collective, part("GEMM", row.sequential_compute_us)][::order],
        way("pipelined", "pipelined"),
        *[part("comm done at", row.comm_done_us), part("compute done at", row.compute_done_us)][::order],
    ]


def _verdict(row: OverlapRow) -> Iterator[str]:
    if row.speedup is None or row.saved_us is None:
        yield "one rank: nothing travelled, so there is no speedup and no overlap"
    else:
        gain = f"{figure(row.saved_us)} us saved" if row.saved_us >= 0 else f"a LOSS of {figure(-row.saved_us)} us"
        yield f"speedup {row.speedup:.3f}x over sequential: {gain}"
    if row.overlap_pct is not None:
        noise = "" if (noise_pct := overlap_noise_pct(row)) is None else f" +- {noise_pct:.1f}"
        yield f"overlap {row.overlap_pct:.1f}%{noise}{_remark(row.overlap_pct)}"
        yield f"pipelined compute ran at {row.compute_share_pct:.1f}% of the rate of compute only"
    if row.shared_device:
        yield "the ranks share a device: this proves the data, and the times mean nothing"
    if row.status == "wrong":
        yield f"data: WRONG: {row.reason}"
    else:
        yield f"data: right on every rank; largest error {row.error:.2g} of the scale, {row.tolerance:.2g} allowed"


def _remark(overlap_pct: float) -> str:
    if overlap_pct < 0:
        return ": a LOSS, the pipeline took longer than comm only and compute only in turn"
    return ": above 100%, so the times vary by more than the shorter part can show" if overlap_pct > 100 else ""
