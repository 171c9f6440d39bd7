"""What a report says, as tables: the same for the terminal, Markdown and the page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ccbench.benchmarks.benchmark import Benchmark
from ccbench.benchmarks.registry import BENCHMARKS
from ccbench.core.errors import Topic
from ccbench.core.text import joined, printable, some
from ccbench.report.causes import findings_of
from ccbench.results.records import FINE, Measurement
from ccbench.results.stored import MOST_WARNINGS, Curve, StoredRun, by_point, by_series, distinctions
from ccbench.verdict.assessment import Assessment
from ccbench.verdict.overall import AssessedRun, Overall
from ccbench.views.grid import MOST_LISTED, Grid, as_markdown, as_text, escaped, grid_cell
from ccbench.views.verdicts import checks_grid

MOST_RUNS = 200
MOST_ROWS = 4000
_UNSAID_TOPICS = (Topic.FINISHED, Topic.VERDICT, Topic.PROGRESS)


@dataclass(frozen=True)
class Report:
    overall: Overall
    shown: Sequence[AssessedRun]
    curves: list[Curve[Any]]

    @classmethod
    def of(cls, overall: Overall) -> "Report":
        """Of too many runs it shows those that count before the rest, and of each the bad before the latest."""
        runs, curves = overall.runs, []
        places = sorted(
            range(len(runs)), key=lambda at: (runs[at] not in overall.counting, not runs[at].item.faults, -at)
        )
        shown = [runs[at] for at in sorted(places[:MOST_RUNS])]
        for run in shown:
            series, name = list(by_series(_judged_rows(run)).values()), run.run.name if len(runs) > 1 else ""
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
    """With the statuses that they have today, where the assessment has them all."""
    return run.item.rows if len(run.item.rows) == len(run.run.measurements) else run.run.measurements


def runs_grid(report: Report) -> Grid:
    rows = [
        [
            s.name,
            s.started.replace("T", " ").replace("+00:00", " UTC"),
            s.run.backend or s.run.tool,
            str(s.run.nranks or ""),
            some(s.hosts, 3),
            of.word,
            joined(of.text, f"blamed: {some(of.blamed, 3)}" if s.verdicts and of.blamed else "", by="; "),
        ]
        for s, of in ((run.run, run.item) for run in report.shown)
    ]
    left_out = len(report.runs) - len(rows)
    notes = [f"{left_out} earlier runs are not shown; --run-id picks one, and --csv has all."] if left_out else []
    flagged = frozenset(at for at, run in enumerate(report.shown) if run.item.faults)
    return Grid("Runs", ["run", "started", "backend", "ranks", "hosts", "verdict", ""], rows, notes, flagged).trimmed()


def verdict_grids(report: Report) -> Iterator[Grid]:
    for stored in (run.run for run in report.shown):
        if checks := stored.verdicts:
            name = f"{stored.suite['name']}, " if stored.suite.get("name") else ""
            yield checks_grid(f"Checks of {name}run {stored.name}", checks[:MOST_ROWS], stored.written_check)
    said = []
    for run in report.shown:
        findings = (finding for finding in findings_of(run.run, run.item) if finding.topic not in _UNSAID_TOPICS)
        said += [(run.run.name, finding.text, finding.exit_code > 0) for finding in findings]
        said += [(run.run.name, note, False) for note in run.run.run.notes]
    said += [(run.run.name, text, False) for run in report.shown for text in run.run.warnings]
    if others := [name for stored in report.runs for name in stored.not_results]:
        said.append(("", f"not results, so not judged: {some(others, MOST_WARNINGS)}", False))
    said = sorted(said, key=lambda entry: not entry[2])[:MOST_LISTED]
    if said:
        rows = [[name if len(report.runs) > 1 else "", text] for name, text, _ in said]
        flagged = frozenset(at for at, entry in enumerate(said) if entry[2])
        yield Grid("Findings and notes", ["run", ""], rows, flagged=flagged).trimmed()


def row_grids(report: Report) -> Iterator[Grid]:
    """A table for each curve, and one for each run's rows of another kind. Past the limit, bad rows go first."""
    tables: dict[tuple[int, str], list[tuple[Measurement, int]]] = defaultdict(list)
    for curve in report.curves:
        title = curve.title if curve.rows[0].IS_CURVE else f"{curve.rows[0].KIND} rows"
        title = joined(curve.run_name, title + (f" ({curve.detail})" if curve.detail else ""), by=": ")
        points = list(zip(curve.rows, curve.points, strict=True))
        listed = tables[id(curve.stored), title]
        listed += [(middle, len(same)) for middle, same in points]
        listed += [(row, 1) for middle, same in points for row in same if row.status not in FINE and row is not middle]
    total = sum(map(len, tables.values()))
    bad = sum(row.status not in FINE for listed in tables.values() for row, _ in listed)
    room = {False: min(bad, MOST_ROWS), True: MOST_ROWS - min(bad, MOST_ROWS)}  # for bad rows, and for fine ones
    for (_, title), listed in tables.items():
        shown = []
        for row, repeats in listed:
            if room[fine := row.status in FINE]:
                room[fine] -= 1
                shown.append((row, repeats))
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
    return Grid(title, [*listed[0][0].cells(), "median of", "status", ""], rows, flagged=flagged).trimmed()


def report_text(report: Report) -> str:
    verdict = report.verdict
    return "\n\n".join([printable(f"{verdict.word}: {verdict.text}"), *map(as_text, _grids(report))])


def report_markdown(report: Report) -> str:
    verdict = report.verdict
    return "\n\n".join([f"## {verdict.word}: {escaped(verdict.text)}", *map(as_markdown, _grids(report))])


def _grids(report: Report) -> Iterator[Grid]:
    yield runs_grid(report)
    yield from verdict_grids(report)
    yield from row_grids(report)
    yield from summary_grids(report)


def summary_grids(report: Report) -> list[Grid]:
    grids = (benchmark.summary(curves) for benchmark, curves in report.by_benchmark() if benchmark.summary)
    return [grid for grid in grids if grid.rows]
