"""What a report says, as tables: the same for the terminal, Markdown and the page."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from ccbench.analysis.report import FINE, Curve, Report
from ccbench.analysis.series import KINDS
from ccbench.config.units import format_memory, format_size
from ccbench.render.grid import Grid, as_markdown, as_text, escaped, number
from ccbench.render.verdicts import checks_grid
from ccbench.results.records import LinkRow, OverlapRow, ProbeRow, Row, SweepRow
from ccbench.results.stored import FINISHED, VERDICT
from ccbench.text import printable, some

MOST_ROWS = 4000
MOST_LISTED = 600  # hosts, devices or findings

_Column = tuple[str, Callable[[Any], object]]
_COLUMNS: dict[type[Row], tuple[_Column, ...]] = {
    SweepRow: (
        ("size", lambda row: format_size(row.size_bytes) if row.size_bytes else None),
        ("count", lambda row: row.count or None),
        ("time (us)", lambda row: row.time_us),
        ("p99 (us)", lambda row: row.p99_us),
        ("spread", lambda row: None if row.spread_pct is None else f"{row.spread_pct:.1f}%"),
        ("algBW (GB/s)", lambda row: row.algbw_GBps),
        ("busBW (GB/s)", lambda row: row.busbw_GBps),
        ("wrong", lambda row: row.wrong),
    ),
    LinkRow: (
        ("from", lambda row: f"{row.src_rank} {row.src_host}"),
        ("to", lambda row: f"{row.dst_rank} {row.dst_host}"),
        ("size", lambda row: format_size(row.size_bytes) if row.size_bytes else None),
        ("GB/s", lambda row: row.bw_GBps),
        ("latency (us)", lambda row: row.latency_us),
    ),
    OverlapRow: (
        ("pattern", KINDS[OverlapRow].title),
        ("ranks", lambda row: row.nranks),
        ("chunks", lambda row: row.chunks),
        ("compute (us)", lambda row: row.compute_us),
        ("comm (us)", lambda row: row.comm_us),
        ("sequential (us)", lambda row: row.sequential_us),
        ("pipelined (us)", lambda row: row.pipelined_us),
        ("speedup", lambda row: row.speedup),
        ("overlap (%)", lambda row: row.overlap_pct),
    ),
    ProbeRow: (
        ("probe", KINDS[ProbeRow].title),
        ("rank", lambda row: row.rank),
        ("host", lambda row: row.host),
        ("value", lambda row: row.value),
        ("unit", lambda row: row.unit),
    ),
}


def runs_grid(report: Report) -> Grid:
    rows = [
        [
            s.name,
            s.run.started.replace("T", " ").replace("+00:00", " UTC"),
            s.run.backend or s.run.tool,
            str(s.run.nranks or ""),
            some(s.hosts, 3),
            of.word,
            of.text,
        ]
        for s, of in report.shown
    ]
    left_out = len(report.runs) - len(rows)
    notes = [f"{left_out} earlier runs are not shown; --run-id picks one, and --csv has all."] if left_out else []
    flagged = frozenset(at for at, (_, standing) in enumerate(report.shown) if not standing.is_good)
    return Grid("Runs", ["run", "started", "backend", "ranks", "hosts", "verdict", ""], rows, notes, flagged).trimmed()


def verdict_grids(report: Report) -> Iterator[Grid]:
    for stored, _ in report.shown:
        if checks := stored.verdicts:
            name = f"{stored.suite['name']}, " if stored.suite.get("name") else ""
            yield checks_grid(f"Checks of {name}run {stored.name}", checks[:MOST_ROWS])
    said = [
        (stored.name, text, failing)
        for stored, _ in report.shown
        for text, failing in [
            *((f.text, f.exit_code > 0) for f in stored.findings if f.topic not in (FINISHED, VERDICT)),
            *((n, False) for n in stored.run.notes),
        ]
    ]
    said += [(stored.name, text, False) for stored, _ in report.shown for text in stored.warnings]
    said = sorted(said, key=lambda entry: not entry[2])[:MOST_LISTED]
    if said:
        rows = [[name if len(report.runs) > 1 else "", text] for name, text, _ in said]
        flagged = frozenset(at for at, entry in enumerate(said) if entry[2])
        yield Grid("Findings and notes", ["run", ""], rows, flagged=flagged).trimmed()


def fit_grid(report: Report) -> Grid:
    rows = []
    for curve in islice((curve for curve in report.curves if isinstance(curve.rows[0], SweepRow)), MOST_LISTED):
        if model := curve.fit:
            peak = max(getattr(row, "busbw_GBps", None) or 0 for row in curve.rows)
            names = [curve.stored.name if len(report.runs) > 1 else "", curve.title, curve.detail]
            figures = [number(model.latency_us), number(model.algbw_GBps), format_memory(round(model.half_size_bytes))]
            half = format_memory(round(model.measured_half_bytes)) if model.measured_half_bytes else ""
            rows.append([*names, *figures, f"{model.worst_error_pct:.0f}%", number(peak or None), half])
    headers = ["run", "", "", "latency (us)", "algBW (GB/s)", "half of peak at", "worst misfit"]
    headers += ["measured: peak busBW", "half of it at"]
    return Grid("Fit: time = latency + size / algBW", headers, rows).trimmed()


def row_grids(report: Report) -> Iterator[Grid]:
    """A table for each sweep, and one for each run's rows of another kind. Past the limit, bad rows go first."""
    tables: dict[tuple[int, str], list[Curve]] = defaultdict(list)
    for curve in report.curves:
        sweep = isinstance(curve.rows[0], SweepRow)
        title = curve.title if sweep else f"{curve.rows[0].KIND} rows"
        detail = f" ({curve.detail})" if curve.detail else ""
        run = f"{curve.stored.name}: " if len(report.runs) > 1 else ""
        tables[id(curve.stored), run + title + detail].append(curve)
    total = sum(len(curve.rows) + len(curve.troubles) for curve in report.curves)
    bad = sum(len(c.troubles) + sum(row.status not in FINE for row in c.rows) for c in report.curves)
    room = {False: min(bad, MOST_ROWS), True: MOST_ROWS - min(bad, MOST_ROWS)}
    for (_, title), curves in tables.items():
        listed = []
        for curve in curves:
            for row, repeats in chain(zip(curve.rows, curve.repeats, strict=True), ((r, 1) for r in curve.troubles)):
                if room[fine := row.status in FINE]:
                    room[fine] -= 1
                    listed.append((row, repeats))
        if listed:
            yield _rows_grid(title, listed)
    if total > MOST_ROWS:
        yield Grid(f"{total - MOST_ROWS} more rows are not shown; --csv has all.", (), ())


def _rows_grid(title: str, listed: list[tuple[Row, int]]) -> Grid:
    columns = _COLUMNS[type(listed[0][0])]
    rows = [
        [
            *(_cell(value(row)) for _, value in columns),
            str(repeats) if repeats > 1 else "",
            row.status + (", shared device" if getattr(row, "shared_device", False) else ""),
            row.reason,
        ]
        for row, repeats in listed
    ]
    flagged = frozenset(at for at, (row, _) in enumerate(listed) if row.status not in FINE)
    return Grid(title, [*(name for name, _ in columns), "median of", "status", ""], rows, flagged=flagged).trimmed()


def _cell(value: object) -> str:
    return number(value) if value is None or isinstance(value, float) else str(value)


def text(report: Report) -> str:
    verdict = report.verdict
    return "\n\n".join([printable(f"{verdict.word}: {verdict.text}"), *map(as_text, _grids(report))])


def markdown(report: Report) -> str:
    verdict = report.verdict
    return "\n\n".join([f"## {verdict.word}: {escaped(verdict.text)}", *map(as_markdown, _grids(report))])


def _grids(report: Report) -> Iterator[Grid]:
    yield runs_grid(report)
    yield from verdict_grids(report)
    yield from row_grids(report)
    if (fits := fit_grid(report)).rows:
        yield fits
