"""The runs and rows of a report, as tables that the terminal, Markdown and the page share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ccbench.benchmarks.benchmark import Benchmark
from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.core.text import clock_time, joined, some
from ccbench.report.faults import headline
from ccbench.results.records import FINE, Measurement
from ccbench.results.stored import Curve, StoredRun, by_point, by_series, distinctions
from ccbench.verdict.assessment import Assessment
from ccbench.verdict.overall import AssessedRun, Overall
from ccbench.views.grid import Grid, grid_cell

MOST_RUNS = 200
MOST_ROWS = 4000
REASON = "reason"  # the heading of a row's last column


@dataclass(frozen=True)
class Report:
    overall: Overall
    shown: Sequence[AssessedRun]
    curves: list[Curve[Any]]

    @classmethod
    def of(cls, overall: Overall) -> "Report":
        """Where there are too many runs, it prefers those that count, then those that failed, then the latest."""
        runs, curves = overall.runs, []

        def priority(place: int) -> tuple[bool, bool, int]:
            return runs[place] not in overall.counting, not runs[place].item.faults, -place

        chosen = sorted(range(len(runs)), key=priority)[:MOST_RUNS]
        shown = [runs[place] for place in sorted(chosen)]
        for run in shown:
            series = list(by_series(_judged_rows(run)).values())
            name = run.run.name if len(runs) > 1 else ""
            for rows, detail in zip(series, distinctions([rows[0] for rows in series]), strict=True):
                curves.append(Curve(run.run, name, detail, list(by_point(rows).values())))
        return cls(overall, shown, curves)

    @cached_property
    def runs(self) -> list[StoredRun]:
        return [run.run for run in self.overall.runs]

    @property
    def verdict(self) -> Assessment:
        return self.overall.verdict

    def by_benchmark(self) -> Iterator[tuple[Benchmark[Any, Any], list[Curve[Any]]]]:
        for benchmark in BENCHMARKS.values():
            if own := [curve for curve in self.curves if type(curve.rows[0]) is benchmark.row]:
                yield benchmark, own


def _judged_rows(run: AssessedRun) -> Sequence[Measurement]:
    """The rows with today's statuses if the assessment kept them all, and otherwise as they were stored."""
    return run.item.rows if len(run.item.rows) == len(run.run.measurements) else run.run.measurements


def runs_grid(report: Report) -> Grid:
    rows = []
    for run in report.shown:
        stored, verdict = run.run, run.item
        blamed = f"blamed: {some(verdict.blamed, 3)}" if stored.verdicts and verdict.blamed else ""
        rows.append(
            [
                stored.name,
                clock_time(stored.started) if stored.started else "",
                stored.run.backend or stored.run.tool,
                str(stored.run.nranks or ""),
                some(stored.hosts, 3),
                verdict.word,
                joined(headline(verdict), blamed, by="; "),
            ]
        )
    left_out = len(report.runs) - len(rows)
    notes = [f"{left_out} earlier runs are not shown; --run-id picks one, and --csv has all."] if left_out else []
    flagged = frozenset(at for at, run in enumerate(report.shown) if run.item.faults)
    return Grid(
        "Runs", ["run", "started", "backend", "ranks", "hosts", "verdict", "why"], rows, notes, flagged
    ).trimmed()


def row_grids(report: Report) -> Iterator[Grid]:
    """A table for each curve, and one for each run's rows of another kind. Past MOST_ROWS, fine rows are left out."""
    tables: dict[tuple[int, str], list[tuple[Measurement, int]]] = defaultdict(list)
    for curve in report.curves:
        title = curve.title if curve.rows[0].IS_CURVE else f"{curve.rows[0].KIND} rows"
        title = joined(curve.run_name, title + (f" ({curve.detail})" if curve.detail else ""), by=": ")
        # A point that was measured many times shows its median row. Its bad rows follow, so that none is hidden.
        points = list(zip(curve.rows, curve.points, strict=True))
        listed = tables[id(curve.stored), title]
        listed += [(median_row, len(repeats)) for median_row, repeats in points]
        for median_row, repeats in points:
            listed += [(row, 1) for row in repeats if row.status not in FINE and row is not median_row]
    total = sum(map(len, tables.values()))
    bad = sum(row.status not in FINE for listed in tables.values() for row, _ in listed)
    room = {"bad": min(bad, MOST_ROWS), "fine": max(0, MOST_ROWS - bad)}
    for (_, title), listed in tables.items():
        shown = []
        for row, count in listed:
            kind = "fine" if row.status in FINE else "bad"
            if room[kind]:
                room[kind] -= 1
                shown.append((row, count))
        if shown:
            yield _rows_grid(title, shown)
    if total > MOST_ROWS:
        yield Grid(f"{total - MOST_ROWS} more rows are not shown; --csv has all.", (), ())


def _rows_grid(title: str, listed: list[tuple[Measurement, int]]) -> Grid:
    rows = [
        [
            *(grid_cell(value) for value in row.cells().values()),
            str(repeats) if repeats > 1 else "",
            row.status + (", shared device" if row.shared_device else ""),
            row.reason,
        ]
        for row, repeats in listed
    ]
    flagged = frozenset(at for at, (row, _) in enumerate(listed) if row.status not in FINE)
    return Grid(title, [*listed[0][0].cells(), "median of", "status", REASON], rows, flagged=flagged).trimmed()


def summary_grids(report: Report) -> list[Grid]:
    grids = (benchmark.summary(curves) for benchmark, curves in report.by_benchmark() if benchmark.summary)
    return [grid for grid in grids if grid.rows]
