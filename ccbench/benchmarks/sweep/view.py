"""The terminal's view of `ccbench run`: a table that grows row by row, then a summary."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.sweep.row import PLACEMENTS, SweepRow
from ccbench.benchmarks.sweep.scale import scale_grid
from ccbench.benchmarks.sweep.summary import SweepSummary, measurement_name
from ccbench.core.text import figure, joined, printable, ranges
from ccbench.core.topology import Group
from ccbench.core.width import terminal_width
from ccbench.results.records import Outcome, Run
from ccbench.settings.implementations import names_of
from ccbench.views.columns import Column, GrowingTable
from ccbench.views.grid import plain_table
from ccbench.views.terminal import Bar, Terminal, show

_IMPL_WIDTH = 17  # that of the longest name that ships
_ROOM_FOR_LONG_NAMES = 120  # on a narrower terminal, a longer name is abbreviated

_COLUMNS: tuple[Column[SweepRow], ...] = (
    Column("group", lambda row: replace(Group.parse(row.group), pairs=()), 9, is_text=True),
    Column("hosts", lambda row: row.nhosts),
    Column("place", lambda row: row.placement, is_text=True),
    Column("size(B)", lambda row: row.size_bytes, 11),
    Column("iters", lambda row: row.iters, 6),
    Column("time(us)", lambda row: figure(row.time_us)),
    Column("library(us)", lambda row: figure(row.library_us)),
    Column("p99(us)", lambda row: figure(row.p99_us), 8),
    Column("worst(us)", lambda row: figure(row.worst_us)),
    Column("spread", lambda row: None if row.spread_pct is None else f"{row.spread_pct:.1f}%"),
    Column("algBW(GB/s)", lambda row: figure(row.algbw_GBps)),
    Column("busBW(GB/s)", lambda row: figure(row.busbw_GBps)),
    Column("efficiency", lambda row: None if row.efficiency_pct is None else f"{row.efficiency_pct:.0f}%"),
    Column("algorithm", lambda row: row.algorithm, len("COLLNET_DIRECT"), is_text=True),
    Column("protocol", lambda row: row.protocol, is_text=True),
    Column("channels", lambda row: row.channels),
    Column("status", lambda row: row.status, len("unsupported"), is_text=True),
)


def _columns_of(run: Run) -> list[Column[SweepRow]]:
    """The columns that can have a value in this run."""
    asked = run.settings.get
    calls_library_itself = run.backend == "nccl-direct" and not asked("impl")
    is_wanted = {
        "group": asked("split"),
        "place": asked("placement") == "both",
        "library(us)": run.device != "cpu" and not asked("graph") and not calls_library_itself,
        "p99(us)": asked("measure") == "latency",
        "worst(us)": asked("measure") != "latency",
        "busBW(GB/s)": run.nranks != 1,
        **dict.fromkeys(("hosts", "efficiency"), asked("scale")),
        **dict.fromkeys(("algorithm", "protocol", "channels"), asked("explain")),
    }
    return [column for column in _COLUMNS if is_wanted.get(column.heading, True)]


def _drop_order(run: Run) -> list[str]:
    """The columns that give way on a narrow terminal, the least useful first. The files have them all."""
    order = ["iters", "worst(us)", "algBW(GB/s)", "spread"]
    if run.settings.get("explain"):  # the columns that the user asked for stay longest
        return [*order, "library(us)", "busBW(GB/s)", "channels", "protocol"]
    return [*order, "busBW(GB/s)", "library(us)"]


class SweepTable(Terminal[SweepRow]):
    def __init__(self) -> None:
        super().__init__(SweepRow)
        self._summary = SweepSummary()
        self._table = GrowingTable(_COLUMNS)
        self._soaking = False
        self._statuses: Counter[str] = Counter()
        self._last_title = self._last_reason = ""
        self._abbreviations: dict[str, str] = {}  # of implementations' names, by the full name

    def begin(self, run: Run) -> None:
        columns = _columns_of(run)
        if raced := run.settings.get("impl"):
            columns.insert(0, self._impl_column(names_of(raced)))
        self._table = GrowingTable(columns, _drop_order(run))
        duration_s = run.settings.get("duration")
        self._soaking = bool(duration_s)
        self.bar = Bar(duration_s, "s") if duration_s else Bar(run.rows_planned)

    def _impl_column(self, names: Sequence[str]) -> Column[SweepRow]:
        """An abbreviation ends in a number, since two long names often differ only in their last letters."""
        if terminal_width() >= _ROOM_FOR_LONG_NAMES:
            return Column("impl", lambda row: row.impl, max(_IMPL_WIDTH, *map(len, names)), is_text=True)
        too_long = [name for name in names if len(name) > _IMPL_WIDTH]
        for number, name in enumerate(too_long, 1):
            self._abbreviations[name] = f"{name[: _IMPL_WIDTH - 3]}~{number}"
            show(printable(f"# {self._abbreviations[name]} stands for {name}"))
        return Column("impl", lambda row: self._abbreviations.get(row.impl, row.impl), _IMPL_WIDTH, is_text=True)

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
        placement = "" if placements_differ else PLACEMENTS.get(row.placement)
        group = Group.parse(row.group)
        return joined(row.operation, placement, f"ranks:{ranges(group.numbers)}" if group.kind == "ranks" else "")

    def end(self, outcome: Outcome) -> None:
        show(*(f"# {printable(line)}".rstrip() for line in self._summary_lines()))
        super().end(outcome)

    def _summary_lines(self) -> Iterator[str]:
        first_pass = [history.first for history in self._summary.histories.values()]
        if not first_pass:
            return
        yield ""
        if (steps := scale_grid(first_pass)).rows:
            yield from plain_table(steps.rows, steps.headers, margin=2).splitlines()
            yield from steps.notes
        if self._soaking:
            yield "in the first pass, which is the one shown above:"
        yield from _best_figures(first_pass)
        if self._soaking:
            yield from self._soak_tables()
        wrong, right = self._statuses["wrong"], self._statuses["ok"]
        if wrong:
            yield f"data: WRONG in {wrong} of {wrong + right} rows"
        else:
            yield "data: right in every row" if right else "data: not checked"

    def _soak_tables(self) -> Iterator[str]:
        """For each series, the time of each size through all passes."""
        by_series = defaultdict(list)
        for (name, size_bytes), history in self._summary.histories.items():
            times_us = history.worst_us, history.median_us, history.best_us
            by_series[name].append([size_bytes, history.passes, *map(figure, times_us)])
        headings = ["size(B)", "passes", "worst(us)", "median(us)", "best(us)"]
        for name, lines in by_series.items():
            yield f"in all passes of {name}:"
            yield from plain_table(lines, headings, left=0, margin=2).splitlines()


def _best_figures(rows: Sequence[SweepRow]) -> Iterator[str]:
    """Each test's peak and its smallest latency. An implementation that was ever wrong sets no record."""
    disqualified = {row.impl for row in rows if row.impl and row.status == "wrong"}
    right = [row for row in rows if row.status != "wrong" and row.impl not in disqualified]
    for test in dict.fromkeys(row.test for row in right):
        of_test = [row for row in right if row.test == test]
        peak = max(of_test, key=lambda row: row.busbw_GBps or 0)
        if peak.busbw_GBps:
            yield f"peak busBW: {figure(peak.busbw_GBps)} GB/s, {measurement_name(peak)}"
        if peak.expected_pct is not None:
            expected = f"{figure(peak.expected_GBps)} GB/s that the NICs' nominal rates allow"
            yield f"  that is {peak.expected_pct:.0f}% of the {expected}"
        quickest = min(of_test, key=lambda row: row.time_us or 0)
        yield f"smallest latency: {figure(quickest.time_us)} us, {measurement_name(quickest)}"
