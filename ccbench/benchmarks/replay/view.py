"""The terminal's view of `ccbench replay`: the job's collectives, the step here beside the job's, the conclusion."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ccbench.benchmarks.replay.assess import ms
from ccbench.benchmarks.replay.row import ReplayRow
from ccbench.benchmarks.replay.topics import SLOWER_NOW, SLOWER_THEN, UNDECIDED
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.core.text import counted, figure, joined, printable
from ccbench.core.units import format_memory, format_size
from ccbench.results.records import Outcome
from ccbench.views.columns import Column, GrowingTable
from ccbench.views.grid import Grid, plain_table
from ccbench.views.terminal import Terminal, show

_MOST_LINES = 40


class _Line(NamedTuple):
    row: ReplayRow
    share: str  # of all rows' time, or of their bytes


def _figure(value: float | None) -> str:
    return "" if value is None else figure(value)


def _busbw(row: ReplayRow) -> str:
    """Here; under --analyze, in the job."""
    time_us = row.time_us or row.observed_us
    if not (time_us and row.size_bytes and row.nranks):
        return ""
    return figure(row.size_bytes * COLLECTIVES[row.test].bus_factor(row.nranks) / time_us / 1e3)


_CELLS: dict[str, Callable[[_Line], object]] = {
    "test": lambda line: line.row.test,
    "dtype": lambda line: line.row.dtype,
    "group": lambda line: line.row.group,
    "ranks": lambda line: line.row.nranks,
    "size": lambda line: format_size(line.row.size_bytes),
    "calls": lambda line: line.row.calls,
    "a step": lambda line: line.row.calls_a_step,
    "bytes": lambda line: format_memory(line.row.calls * line.row.size_bytes),
    "share": lambda line: line.share,
    "wait(us)": lambda line: _figure(line.row.waited_us),
    "job(us)": lambda line: _figure(line.row.observed_us),
    "here(us)": lambda line: _figure(line.row.time_us),
    "busBW(GB/s)": lambda line: _busbw(line.row),
    "wrong": lambda line: line.row.wrong or "",
}
_TEXT = ("test", "dtype", "group")
_DROP_ORDER = ("bytes", "ranks", "calls", "dtype", "busBW(GB/s)", "wait(us)", "a step", "share")


class ReplayTable(Terminal[ReplayRow]):
    def __init__(self) -> None:
        super().__init__(ReplayRow)
        self._rows: list[ReplayRow] = []

    def show(self, row: ReplayRow) -> None:
        self.bar.reach(self.rows_seen)
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        if self._rows:
            show("", *map(printable, [*_tables(self._rows), *_step(self._rows)]), "")
        super().end(replace(outcome, held_to=outcome.held_to or self._held_to()))

    def _held_to(self) -> str:
        """A replay has no limit, so this says what it was compared with instead."""
        compared = (SLOWER_THEN, SLOWER_NOW, UNDECIDED)
        if any(row.link_scan for row in self._rows) or any(finding.topic in compared for finding in self.findings):
            return "held to the job's own times"
        return "held to the job's other ranks" if any(row.job_signs for row in self._rows) else ""


def _tables(rows: Sequence[ReplayRow]) -> Iterator[str]:
    """The rows with the largest shares come first."""
    weights, share_of = _weights(rows)
    total = sum(weights) or 1
    ordered = sorted(zip(weights, rows, strict=True), key=lambda each: -each[0])[:_MOST_LINES]
    lines = [_Line(row, f"{weight / total:.1%}" if weight else "") for weight, row in ordered]
    yield f"# share is of {share_of}; times are for one call"
    if replayed := [line for line in lines if not line.row.left_out]:
        yield from _replayed_table(replayed)
    if left_out := [line for line in lines if line.row.left_out]:
        yield "# these cannot be replayed; their times include the wait for other ranks"
        yield from _left_out_table(left_out)
    if len(rows) > _MOST_LINES:
        yield f"and {len(rows) - _MOST_LINES} rows with smaller shares; --csv lists them all"


def _weights(rows: Sequence[ReplayRow]) -> tuple[list[float], str]:
    """How much each row matters, by the best measure that the rows have, and that measure's name."""
    if any(in_job := [row.calls * (row.observed_us or 0) for row in rows]):
        return in_job, "the job's transfer time"
    if any(here := [row.calls * (row.time_us or 0) for row in rows]):
        return here, "the time here"
    return [row.calls * row.size_bytes for row in rows], "the bytes"


def _replayed_table(lines: Sequence[_Line]) -> list[str]:
    columns = []
    for heading, cell in _CELLS.items():
        if widest := max(len(str(cell(line))) for line in lines):  # a column with no cell is left out
            columns.append(Column(heading, cell, max(widest, len(heading)) + 1, is_text=heading in _TEXT))
    table = GrowingTable(columns, _DROP_ORDER)
    return [table.headings(), *map(table.line, lines)]


def _left_out_table(lines: Sequence[_Line]) -> list[str]:
    cells = [
        [
            row.left_out,
            format_size(row.size_bytes) if row.size_bytes else "",
            str(row.calls),
            share,
            _figure(row.observed_us),
        ]
        for row, share in lines
    ]
    grid = Grid("", ("name", "size", "calls", "share", "job(us)"), cells).trimmed()
    return plain_table(grid.rows, grid.headers).splitlines()


def _step(rows: Sequence[ReplayRow]) -> Iterator[str]:
    job = rows[0]  # each row says the same of the step
    if job.left_out:
        return
    calls = sum(row.calls_a_step for row in rows)
    nbytes = sum(row.calls_a_step * row.size_bytes for row in rows)
    yield ""
    yield f"a step: {counted(calls, 'call')}, {format_memory(nbytes)}"
    waited_us = sum(row.calls_a_step * (row.waited_us or 0) for row in rows)
    in_job = joined(
        f"{ms(job.observed_step_us)} of transfer" if job.observed_step_us else "",
        f"{ms(waited_us)} of waiting" if waited_us else "",
        f"{ms(job.job_period_us)} in all" if job.job_period_us else "",
    )
    if in_job:
        yield f"  in the job: {in_job}"
    if job.step_us:
        slowest = f" (the slowest step {ms(job.step_worst_us)})" if job.step_worst_us else ""
        yield f"  here:       {ms(job.step_us)}{slowest}"
    if job.step_us and job.shared_device:
        yield "# the ranks share a device, so the data is checked but the times mean nothing"
