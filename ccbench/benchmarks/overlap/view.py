"""The terminal's view of `ccbench overlap`: for each row, its four ways and what pipelining bought."""

from collections.abc import Iterator
from dataclasses import asdict
from operator import itemgetter

from ccbench.benchmarks.overlap.plan import ALL_GATHER_GEMM
from ccbench.benchmarks.overlap.row import OverlapRow, overlap_noise_pct
from ccbench.core.text import counted, figure, joined, printable
from ccbench.results.records import Outcome
from ccbench.views.columns import Column, GrowingTable
from ccbench.views.terminal import Terminal, show

_TIMES = {"mean(us)": "us", "min(us)": "min_us", "max(us)": "max_us", "std(us)": "std_us"}
_RATES = {"GFLOP/s": "GFLOPs", "total(GFLOP/s)": "total_GFLOPs", "GB/s": "GBps"}
_DROP_ORDER = ("total(GFLOP/s)", "std(us)", "max(us)", "min(us)")


class OverlapTable(Terminal[OverlapRow]):
    def show(self, row: OverlapRow) -> None:
        self.bar.reach(self.rows_seen)
        self.bar.print("\n" + "\n".join(map(printable, _lines(row, chosen=not self.run.settings.get("chunks")))))

    def end(self, outcome: Outcome) -> None:
        show("")
        super().end(outcome)


def _lines(row: OverlapRow, chosen: bool) -> Iterator[str]:
    title = joined(row.impl, str(row.case), by=": ")
    if row.pipelined_us is None:
        yield f"{title}: {row.status}: {row.reason}"
        return
    padding = f" (M padded to {row.padded_m})" if row.padded_m != row.m else ""
    chunks = f"{counted(row.chunks or 1, 'chunk')} a rank" + (" (the best tried)" if chosen else "")
    how = chunks if row.chunks else "one fused call"
    yield f"{title}{padding}: {how}"
    yield f"  the slowest rank's times in {counted(row.iters or 0, 'iteration')}:"
    yield from _table(_ways(row))
    yield from (f"  {line}" for line in _verdict(row))


def _table(lines: list[list[str]]) -> list[str]:
    headings = ["", *_TIMES, *_RATES]
    filled = [[f"  {label}", *cells] + [" "] * (len(headings) - 1 - len(cells)) for label, *cells in lines]
    columns: list[Column[list[str]]] = []
    for place, heading in enumerate(headings):
        width = 1 + max(len(heading), *(len(line[place]) for line in filled))
        columns.append(Column(heading or " ", itemgetter(place), width, is_text=place == 0))
    table = GrowingTable(columns, _DROP_ORDER)
    return [table.headings(), *map(table.line, filled)]


def _ways(row: OverlapRow) -> list[list[str]]:
    """A line for each way. Below the sequential and the pipelined way stand their parts, in the order of time."""
    columns = asdict(row)

    def way(name: str, label: str) -> list[str]:
        return [label, *(figure(columns.get(f"{name}_{end}")) for end in (_TIMES | _RATES).values())]

    def part(label: str, time_us: float | None) -> list[str]:
        return [f"- {label}", figure(time_us)]

    if not row.chunks:
        return [way("compute", "compute only"), way("sequential", "sequential"), way("pipelined", "fused")]
    gemm = part("GEMM", row.sequential_compute_us)
    comm_done, compute_done = part("comm done at", row.comm_done_us), part("compute done at", row.compute_done_us)
    if row.pattern == ALL_GATHER_GEMM:
        in_sequence, in_pipeline = [part("all_gather", row.sequential_comm_us), gemm], [comm_done, compute_done]
    else:
        in_sequence, in_pipeline = [gemm, part("reduce_scatter", row.sequential_comm_us)], [compute_done, comm_done]
    alone = [way("compute", "compute only"), way("comm", "comm only")]
    return [*alone, way("sequential", "sequential"), *in_sequence, way("pipelined", "pipelined"), *in_pipeline]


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
        yield "the ranks share a device: the data is checked, but the times mean nothing"
    if row.status == "wrong":
        yield f"data: WRONG: {row.reason}"
    else:
        yield f"data: right on every rank; largest error {row.error:.2g} of the scale, {row.tolerance:.2g} allowed"


def _remark(overlap_pct: float) -> str:
    if overlap_pct < 0:
        return ": a LOSS, slower than comm only plus compute only"
    return ": above 100%, so noise outweighs the shorter part" if overlap_pct > 100 else ""
