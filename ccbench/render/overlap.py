"""The terminal's view of `ccbench overlap`: for each row, its four ways and what pipelining bought."""

from collections.abc import Iterator

from tabulate import tabulate

from ccbench.analysis.overlap import overlap_noise_pct
from ccbench.config.overlap import ALL_GATHER_GEMM
from ccbench.render.bar import Bar
from ccbench.render.header import header
from ccbench.results.records import Outcome, OverlapRow, Record, Run
from ccbench.text import counted, figure, printable

_TIMES = {"mean(us)": "us", "min(us)": "min_us", "max(us)": "max_us", "std(us)": "std_us"}
_RATES = {"GFLOP/s a rank": "GFLOPs", "GFLOP/s total": "total_GFLOPs", "GB/s": "GBps"}


class OverlapTable:
    def __init__(self) -> None:
        self._bar = Bar(None)
        self._seen = 0
        self._chosen = False

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            print(header(record), flush=True)
            self._bar, self._chosen = Bar(record.rows_planned), not record.settings.get("chunks")
        elif isinstance(record, OverlapRow):
            self._seen += 1
            self._bar.reach(self._seen)
            self._bar.print("\n" + "\n".join(map(printable, _lines(record, self._chosen))))
        elif isinstance(record, Outcome):
            self._bar.close()
            print(f"\n{record.text}")


def _lines(row: OverlapRow, chosen: bool) -> Iterator[str]:
    title = f"{row.pattern} {row.dtype} {row.m}x{row.k}x{row.n}"
    if row.pipelined_us is None:
        yield f"{title}: {row.status}: {row.reason}"
        return
    padding = f" (M padded to {row.padded_m})" if row.padded_m != row.m else ""
    chunks = f"{counted(row.chunks or 1, 'chunk')} a rank" + " (the best tried)" * chosen
    yield f"{title}{padding}: {chunks}, slowest rank of {counted(row.iters or 0, 'iteration')}"
    names = ["", *_TIMES, *_RATES]
    table = tabulate(_ways(row), names, "plain", disable_numparse=True, colalign=["left"] + ["right"] * 7)
    yield from (f"  {line}".rstrip() for line in table.splitlines())
    yield from (f"  {line}" for line in _verdict(row))


def _ways(row: OverlapRow) -> list[list[str]]:
    def way(name: str, label: str) -> list[str]:
        return [label, *(figure(getattr(row, f"{name}_{end}", None)) for end in (_TIMES | _RATES).values())]

    def part(label: str, time_us: float | None) -> list[str]:
        return [f"- {label}", figure(time_us)]

    gathers = row.pattern == ALL_GATHER_GEMM
    order = 1 if gathers else -1
    collective = part("all_gather" if gathers else "reduce_scatter", row.sequential_comm_us)
    return [
        way("compute", "compute only"),
        way("comm", "comm only"),
        way("sequential", "sequential"),
        *[collective, part("GEMM", row.sequential_compute_us)][::order],
        way("pipelined", "pipelined"),
        *[part("comm done at", row.comm_done_us), part("compute done at", row.compute_done_us)][::order],
    ]


def _verdict(row: OverlapRow) -> Iterator[str]:
    if row.speedup is None or row.saved_us is None or row.overlap_pct is None:
        yield "one rank: nothing travelled, so there is no speedup and no overlap"
    else:
        gain = f"{figure(row.saved_us)} us saved" if row.saved_us >= 0 else f"a LOSS of {figure(-row.saved_us)} us"
        yield f"speedup {row.speedup:.3f}x over sequential: {gain}"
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
