"""The terminal's view of `ccbench run`: a table that grows row by row, then a summary."""

from collections import Counter
from collections.abc import Iterator

from ccbench.benchmarks.sweep.row import PLACEMENTS, SweepRow
from ccbench.benchmarks.sweep.scale import scale_grid
from ccbench.benchmarks.sweep.summary import SweepSummary
from ccbench.core.text import figure, joined, printable, ranges
from ccbench.core.topology import Group
from ccbench.core.units import format_size
from ccbench.results.records import Outcome, Run
from ccbench.views.columns import Column, GrowingTable
from ccbench.views.grid import plain_table
from ccbench.views.terminal import Bar, Terminal, show

_COLUMNS: tuple[Column[SweepRow], ...] = (
    Column("impl", lambda row: row.impl, 17, is_text=True),
    Column("group", lambda row: _short(row.group), 8, is_text=True),
    Column("hosts", lambda row: row.nhosts),
    Column("place", lambda row: row.placement, is_text=True),
    Column("size(B)", lambda row: row.size_bytes, 11),
    Column("iters", lambda row: row.iters, 7),
    Column("time(us)", lambda row: figure(row.time_us), 9),
    Column("library(us)", lambda row: figure(row.library_us)),
    Column("p99(us)", lambda row: figure(row.p99_us), 9),
    Column("worst(us)", lambda row: figure(row.worst_us)),
    Column("spread", lambda row: None if row.spread_pct is None else f"{row.spread_pct:.1f}%"),
    Column("algBW(GB/s)", lambda row: figure(row.algbw_GBps)),
    Column("busBW(GB/s)", lambda row: figure(row.busbw_GBps)),
    Column("efficiency", lambda row: None if row.efficiency_pct is None else f"{row.efficiency_pct:.0f}%"),
    Column("algorithm", lambda row: row.algorithm, 14, is_text=True),
    Column("protocol", lambda row: row.protocol, is_text=True),
    Column("channels", lambda row: row.channels),
    Column("status", lambda row: row.status, is_text=True),
)
_DROP_ORDER = ("iters", "worst(us)", "algBW(GB/s)", "spread", "channels", "busBW(GB/s)", "efficiency", "protocol")


def _columns_of(run: Run) -> list[Column[SweepRow]]:
    """Those that have something to say in this run."""
    asked = run.settings.get
    calls_library_itself = run.backend == "nccl-direct" and not asked("impl")
    is_wanted = {
        "impl": asked("impl"),
        "group": asked("split") or asked("group"),
        "place": asked("placement") == "both",
        "library(us)": run.device != "cpu" and not asked("graph") and not calls_library_itself,
        "p99(us)": asked("measure") == "latency",
        "worst(us)": asked("measure") != "latency",
        **dict.fromkeys(("hosts", "efficiency"), asked("scale")),
        **dict.fromkeys(("algorithm", "protocol", "channels"), asked("explain")),
    }
    return [column for column in _COLUMNS if is_wanted.get(column.heading, True)]


class SweepTable(Terminal[SweepRow]):
    def __init__(self) -> None:
        super().__init__(SweepRow)
        self._summary = SweepSummary()
        self._table = GrowingTable(_COLUMNS)
        self._soaking = False
        self._statuses: Counter[str] = Counter()
        self._last_title = self._last_reason = ""

    def begin(self, run: Run) -> None:
        self._table = GrowingTable(_columns_of(run), _DROP_ORDER)
        duration_s = run.settings.get("duration")
        self._soaking = bool(duration_s)
        self.bar = Bar(duration_s, "s") if duration_s else Bar(run.rows_planned)

    def show(self, row: SweepRow) -> None:
        self._summary.see(row)
        self._statuses[row.status] += 1
        self.bar.reach((row.elapsed_s or 0) if self._soaking else self.rows_seen)
        if row.cycle and row.status != "wrong":  # the files hold a soak's later passes
            return
        if (title := self._title(row)) != self._last_title:
            self._last_title = title
            self.bar.print(f"#\n# {printable(title)}\n{self._table.headings()}")
        self.bar.print(self._table.line(row))
        if row.reason and row.reason != self._last_reason:
            self.bar.print(f"  {printable(row.reason)}")
        self._last_reason = row.reason

    def _title(self, row: SweepRow) -> str:
        """What the rows below it share. In a race each implementation runs in the placement that it prefers."""
        placements_differ = self.run.settings.get("placement") == "both" or row.impl
        return joined(row.operation, "" if placements_differ else PLACEMENTS.get(row.placement))

    def end(self, outcome: Outcome) -> None:
        show(*(f"# {printable(line)}".rstrip() for line in self._summary_lines()))
        super().end(outcome)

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
            yield from plain_table(table, names, margin=2).splitlines()
        if (steps := scale_grid(history.first for history in histories)).rows:
            yield from plain_table(steps.rows, steps.headers, margin=2).splitlines()
            yield from steps.notes
        disqualified = {h.first.impl for h in histories if h.first.impl and h.first.status == "wrong"}
        for test in dict.fromkeys(history.first.test for history in histories):
            rows = [h.first for h in histories if h.first.test == test and h.first.status != "wrong"]
            rows = [row for row in rows if row.impl not in disqualified]
            if peak := max((row for row in rows if row.busbw_GBps), key=lambda row: row.busbw_GBps or 0, default=None):
                yield f"peak busBW: {figure(peak.busbw_GBps)} GB/s, {_at(peak)}{_against_expected(peak)}"
            if least := min(rows, key=lambda row: row.time_us or 0, default=None):
                yield f"smallest latency: {figure(least.time_us)} us, {_at(least)}"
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
