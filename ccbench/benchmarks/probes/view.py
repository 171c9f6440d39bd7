"""The terminal's view of `ccbench probe`: a table for each probe, with a line for each case across all ranks."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import PROBES, ProbeCase
from ccbench.core.text import counted, figure, joined, printable, ranks_named, some
from ccbench.results.records import Outcome
from ccbench.views.columns import Column, GrowingTable
from ccbench.views.terminal import Terminal


class _CaseSummary(NamedTuple):
    worst: ProbeRow  # the rank with the worst figure, or the first rank if none has a figure
    median: float | None
    spread_pct: float | None  # the largest on any rank

    @classmethod
    def of(cls, rows: Sequence[ProbeRow]) -> "_CaseSummary":
        measured = [row for row in rows if row.value is not None]
        if not measured:
            return cls(rows[0], None, None)
        worst_of = min if rows[0].higher_is_better else max
        return cls(
            worst_of(measured, key=lambda row: row.value or 0),
            median(row.value or 0 for row in measured),
            max((row.spread_pct for row in measured if row.spread_pct is not None), default=None),
        )


class ProbeTable(Terminal[ProbeRow]):
    def __init__(self, cases: Sequence[ProbeCase]) -> None:
        super().__init__(ProbeRow)
        self._cases = cases
        self._table: GrowingTable[_CaseSummary] = GrowingTable([])
        self._probe = self._last_note = ""
        self._rows: list[ProbeRow] = []  # of the case that is coming in
        self._unsupported: list[ProbeRow] = []  # a row for each of the latest cases that all ranks lack for one reason

    def show(self, row: ProbeRow) -> None:
        self._rows.append(row)
        self.bar.reach(self.rows_seen)
        if len(self._rows) == (self.run.nranks or 1):
            self._show_case(self._rows)
            self._rows = []

    def end(self, outcome: Outcome) -> None:
        self._show_unsupported()
        super().end(outcome)

    def _show_case(self, rows: Sequence[ProbeRow]) -> None:
        first = rows[0]
        if all((row.status, row.reason) == ("unsupported", first.reason) for row in rows):
            if self._unsupported and self._unsupported[0].reason != first.reason:
                self._show_unsupported()
            self._unsupported.append(first)
            return
        self._show_unsupported()
        case = _CaseSummary.of(rows)
        if first.probe != self._probe:
            self._probe, self._last_note = first.probe, ""
            self._table = self._table_for(case.worst, several_ranks=len(rows) > 1)
            self.bar.print(f"#\n# {first.probe}: {PROBES[first.probe].summary} ({first.unit})")
            self.bar.print(self._table.headings())
        self.bar.print(self._table.line(case))
        note = _note(case.worst)
        if note and note != self._last_note:
            self.bar.print(printable(f"  {note}"))
        self._last_note = note
        for trouble in _troubles(rows):
            self.bar.print(printable(f"  {trouble}"))

    def _table_for(self, first: ProbeRow, several_ranks: bool) -> GrowingTable[_CaseSummary]:
        name_width = max(len(case.name) for case in self._cases if case.probe == first.probe)
        columns: list[Column[_CaseSummary]] = [
            Column("case", lambda case: case.worst.case, name_width, is_text=True),
            Column("median" if several_ranks else "value", lambda case: figure(case.median), 9),
            Column("spread", lambda case: None if case.spread_pct is None else f"{case.spread_pct:.1f}%", 7),
        ]
        if several_ranks:
            columns.append(Column("worst", lambda case: figure(case.worst.value), 9))
            columns.append(Column("rank", lambda case: None if case.median is None else case.worst.rank, 5))
        if first.bw_GBps is not None:
            columns.append(Column("GB/s", lambda case: figure(case.worst.bw_GBps), 8))
        if first.growth is not None:
            columns.append(Column("growth", lambda case: figure(case.worst.growth, 3), 7))
        return GrowingTable(columns, ["growth", "GB/s"])

    def _show_unsupported(self) -> None:
        if not (rows := self._unsupported):
            return
        probes = list(dict.fromkeys(row.probe for row in rows))
        which = joined(probes[0], _common_words(rows), by=" ") if len(probes) == 1 else ", ".join(probes)
        self.bar.print(printable(f"unsupported: {counted(len(rows), 'case')} of {which}"))
        self.bar.print(printable(f"  {rows[0].reason}"))
        self._unsupported = []


def _common_words(rows: Sequence[ProbeRow]) -> str:
    return "/".join(word for word in rows[0].case.split("/") if all(word in row.case.split("/") for row in rows))


def _note(row: ProbeRow) -> str:
    clock = "" if row.clock_MHz is None else f"{row.clock_MHz:.0f} MHz, throttled by {row.throttle or 'nothing'}"
    return joined(clock, row.note, by="; ")


def _troubles(rows: Sequence[ProbeRow]) -> Iterator[str]:
    for status in ("wrong", "failed", "inconclusive", "unsupported"):
        if hit := [row for row in rows if row.status == status]:
            ranks = ranks_named([row.rank or 0 for row in hit])
            yield f"{status} on {ranks} of {some(row.host for row in hit)}: {hit[0].reason}"
