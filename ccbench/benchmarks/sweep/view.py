"""The terminal's view of `ccbench run`: a table that grows row by row, then a summary."""

from collections import Counter
from collections.abc import Callable, Iterator

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.scale import scale_grid
from ccbench.benchmarks.sweep.summary import SweepSummary
from ccbench.core.text import figure, printable, ranges
from ccbench.core.topology import Group
from ccbench.core.units import format_size
from ccbench.results.records import Outcome, Run
from ccbench.views.grid import plain_table
from ccbench.views.terminal import Bar, Terminal

_COLUMNS: tuple[tuple[str, int, Callable[[SweepRow], object]], ...] = (
    ("impl", -17, lambda row: row.impl),
    ("test", -14, lambda row: row.test),
    ("group", -8, lambda row: _short(row.group)),
    ("hosts", 5, lambda row: row.nhosts),
    ("dtype", -8, lambda row: row.dtype),
    ("op", -4, lambda row: row.op),
    ("root", 4, lambda row: row.root),
    ("place", -5, lambda row: row.placement),
    ("size(B)", 11, lambda row: row.size_bytes),
    ("count", 11, lambda row: row.count),
    ("iters", 7, lambda row: row.iters),
    ("time(us)", 9, lambda row: figure(row.time_us)),
    ("library(us)", 11, lambda row: figure(row.library_us)),
    ("p99(us)", 9, lambda row: figure(row.p99_us)),
    ("worst(us)", 9, lambda row: figure(row.worst_us)),
    ("spread", 6, lambda row: None if row.spread_pct is None else f"{row.spread_pct:.1f}%"),
    ("algBW(GB/s)", 11, lambda row: figure(row.algbw_GBps)),
    ("busBW(GB/s)", 11, lambda row: figure(row.busbw_GBps)),
    ("efficiency", 10, lambda row: None if row.efficiency_pct is None else f"{row.efficiency_pct:.0f}%"),
    ("algorithm", -14, lambda row: row.algorithm),
    ("protocol", -8, lambda row: row.protocol),
    ("channels", 8, lambda row: row.channels),
    ("wrong", 5, lambda row: row.wrong),
    ("status", -6, lambda row: row.status),
)


class SweepTable(Terminal[SweepRow]):
    def __init__(self) -> None:
        super().__init__(SweepRow)
        self._summary = SweepSummary()
        self._columns = _COLUMNS
        self._soaking = False
        self._statuses: Counter[str] = Counter()
        self._last_reason = ""

    def end(self, outcome: Outcome) -> None:
        print(*(f"# {printable(line)}".rstrip() for line in self._summary_lines()), outcome.text, sep="\n")

    def _line(self, cells: list[object]) -> str:
        shown = ("-" if cell in (None, "") else str(cell) for cell in cells)
        widths = (width for _, width, _ in self._columns)
        return " ".join(c.rjust(w) if w > 0 else c.ljust(-w) for c, w in zip(shown, widths, strict=True)).rstrip()

    def begin(self, run: Run) -> None:
        left_out = {"worst(us)" if run.settings.get("measure") == "latency" else "p99(us)"}
        if not (run.settings.get("split") or run.settings.get("group")):
            left_out.add("group")
        if not run.settings.get("impl"):
            left_out.add("impl")
        if run.device == "cpu" or run.settings.get("graph") or (run.backend == "nccl-direct" and "impl" in left_out):
            left_out.add("library(us)")
        if not run.settings.get("scale"):
            left_out |= {"hosts", "efficiency"}
        if not run.settings.get("explain"):
            left_out |= {"algorithm", "protocol", "channels"}
        self._columns = tuple(column for column in _COLUMNS if column[0] not in left_out)
        print("#", self._line([name for name, _, _ in self._columns]), sep="\n", flush=True)
        duration_s = run.settings.get("duration")
        self._soaking = bool(duration_s)
        self.bar = Bar(duration_s, "s") if duration_s else Bar(run.rows_planned)

    def show(self, row: SweepRow) -> None:
        self._summary.see(row)
        self._statuses[row.status] += 1
        self.bar.reach((row.elapsed_s or 0) if self._soaking else self.rows_seen)
        if not row.cycle or row.status == "wrong":  # the files hold a soak's later passes
            reason = f": {printable(row.reason)}" if row.reason and row.reason != self._last_reason else ""
            self._last_reason = row.reason
            self.bar.print(self._line([cell(row) for _, _, cell in self._columns]) + reason)

    def _summary_lines(self) -> Iterator[str]:
        histories = self._summary.histories.values()
        if not histories:
            return
        yield ""
        if self._soaking:
            table = [
                [name, size, h.bins.total(), figure(h.worst_us), figure(h.median_us), figure(h.best_us)]
                for (name, size), h in self._summary.histories.items()
            ]
            names = ["soak", "size(B)", "passes", "worst(us)", "median(us)", "best(us)"]
            yield from plain_table(table, names).splitlines()
        if (steps := scale_grid(history.first for history in histories)).rows:
            yield from plain_table(steps.rows, steps.headers).splitlines()
            yield from steps.notes
        disqualified = {h.first.impl for h in histories if h.first.impl and h.first.status == "wrong"}
        for test in dict.fromkeys(history.first.test for history in histories):
            rows = [h.first for h in histories if h.first.test == test and h.first.status != "wrong"]
            rows = [row for row in rows if row.impl not in disqualified]
            if peak := max((row for row in rows if row.busbw_GBps), key=lambda row: row.busbw_GBps or 0, default=None):
                yield f"peak busBW: {figure(peak.busbw_GBps)} GB/s, {_at(peak)}{_against_expected(peak)}"
            if least := min(rows, key=lambda row: row.time_us or 0, default=None):
                yield f"smallest latency: {figure(least.time_us)} us, {_at(least)}"
        yield from (finding.text for finding in self.findings)
        wrong, right = self._statuses["wrong"], self._statuses["ok"]
        if wrong:
            yield f"data: WRONG in {wrong} of {wrong + right} rows"
        else:
            yield "data: right in every row" if right else "data: not checked"


def _short(column: str) -> str:
    group = Group.parse(column)
    return f"ranks:{ranges(group.numbers)}" if group.kind == "ranks" and not group.pairs else column


def _against_expected(row: SweepRow) -> str:
    if row.expected_pct is None:
        return ""
    return f"; {row.expected_pct:.0f}% of the {figure(row.expected_GBps)} GB/s that the NICs' nominal rates allow"


def _at(row: SweepRow) -> str:
    return row.series_name + (f" at {format_size(row.size_bytes)}" if row.size_bytes else "")
