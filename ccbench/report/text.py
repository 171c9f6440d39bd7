"""`ccbench report` as text: for a terminal, which it must fit, and as Markdown, which never depends on a width."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ccbench.core.errors import Finding, Topic
from ccbench.core.statement import Statement
from ccbench.core.text import clock_time, counted, joined, printable, some
from ccbench.core.width import fits, folded
from ccbench.report.faults import faults_of, headline, remarks_of
from ccbench.report.tables import MOST_ROWS, REASON, Report, row_grids, runs_grid, summary_grids
from ccbench.results.stored import MOST_WARNINGS, StoredRun
from ccbench.verdict.overall import AssessedRun
from ccbench.views.findings import CPU_TOPICS, cpu_may_matter, standard_of, statement_lines
from ccbench.views.grid import MOST_LISTED, Grid, as_markdown, as_text, escaped
from ccbench.views.verdicts import check_lines, checks_grid

_FOLDED_TEXT_CHARS = 28  # a column of text is not folded narrower than this
_MOST_REASONS = 8  # below one table
_MINOR_COLUMNS = ("count", "worst (us)", "algBW (GB/s)", "spread", "channels")  # in the order that they are left out


class _Said(NamedTuple):
    where: str  # the run, if there are several, and the check
    statement: Statement


def report_text(report: Report) -> str:
    """The verdict and the findings come first. After tables, which may be long, the last line repeats the verdict."""
    blocks = ["\n".join(_verdict_lines(report))]
    blocks.append("\n".join(printable(f"# {remark}") for remark in _remarks(report)))
    if len(report.runs) > 1:
        blocks.append(as_text(_narrowed(runs_grid(report), ["backend", "started", "ranks", "hosts"])))
    else:
        blocks.append(printable(_run_line(report.runs[0])))
    blocks += ["\n".join(_check_lines(run.run)) for run in report.shown if run.run.verdicts]
    tables = [*row_grids(report), *summary_grids(report)]
    blocks += map(_table_text, tables)
    if tables:
        blocks.append(printable(_last_line(report)))
    return folded(joined(*blocks, by="\n\n"))


def report_markdown(report: Report) -> str:
    faults = [[where, said.seen, said.evidence, said.advice] for where, said in _faults(report)]
    grids = [
        Grid("Findings", ["where", "seen", "evidence", "to do"], faults).trimmed(),
        Grid("Remarks", [], [], _remarks(report)),
        runs_grid(report),
    ]
    for stored in (run.run for run in report.shown if run.run.verdicts):
        rows = [replace(row, reason="") for row in stored.verdicts[:MOST_ROWS]]
        grids.append(checks_grid(_checks_title(stored), rows, stored.written_check))
    grids = [grid for grid in grids if grid.rows or grid.notes]
    grids += [*row_grids(report), *summary_grids(report)]
    return "\n\n".join([f"## {report.verdict.word}: {escaped(headline(report.verdict))}", *map(as_markdown, grids)])


def _verdict_lines(report: Report) -> Iterator[str]:
    """Where the headline is what one finding saw, that finding's evidence and advice follow it directly."""
    lead, faults = Statement(headline(report.verdict)), _faults(report)
    if quoted := next((said for said in faults if said.statement.seen == lead.seen), None):
        lead = quoted.statement
        faults.remove(quoted)
    yield from statement_lines(replace(lead, seen=f"{report.verdict.word}: {lead.seen}"))
    last_where = ""
    for where, statement in faults:
        if where and where != last_where:
            yield printable(f"{where}:")
        last_where = where
        yield from statement_lines(statement, indent="  " if where else "")
    if report.verdict.blamed:
        yield printable(f"blamed: {some(report.verdict.blamed, MOST_LISTED)}")


def _faults(report: Report) -> list[_Said]:
    """Those of the runs that count. The table of runs says why the others failed."""
    said = []
    for run in report.shown:
        if run in report.overall.counting:
            for fault in faults_of(run.run, report.overall.counting[run]):
                said.append(_Said(joined(_name(report, run), fault.check), fault.statement))
    if len(said) > MOST_LISTED:
        said[MOST_LISTED:] = [_Said("", Statement(f"and {counted(len(said) - MOST_LISTED, 'more finding')}"))]
    return said


def _remarks(report: Report) -> list[str]:
    """Each once, however many runs made it. The faults of a run that was replaced are only remarks now."""
    runs_with: dict[str, list[str]] = {}
    for run in report.shown:
        texts = [remark.text for remark in _telling(remarks_of(run.run, run.item), run.run)]
        texts += run.run.run.notes
        if run not in report.overall.counting:
            texts += [f"no longer counts: {fault.statement.seen}" for fault in faults_of(run.run, run.item)]
        for text in texts:
            runs_with.setdefault(text, []).append(_name(report, run))
    remarks = [joined(some(names, 2), text, by=": ") for text, names in runs_with.items()]
    if others := [name for stored in report.runs for name in stored.not_results]:
        remarks.insert(0, f"not results, so not judged: {some(others, MOST_WARNINGS)}")
    return remarks[:MOST_LISTED]


def _telling(remarks: Sequence[Finding], stored: StoredRun) -> list[Finding]:
    """Keeps one remark of each kind about the CPUs, and none where they cannot explain the result."""
    unwanted = (*CPU_TOPICS, Topic.HEALTHY) if stored.verdicts else CPU_TOPICS  # a check's PASS says as much
    others = [remark for remark in remarks if remark.topic not in unwanted]
    if stored.outcome and not cpu_may_matter(stored.outcome):
        return others
    on_cpus = {remark.topic: remark for remark in remarks if remark.topic in CPU_TOPICS}
    return [*others, *on_cpus.values()]


def _name(report: Report, run: AssessedRun) -> str:
    return f"run {run.run.name}" if len(report.runs) > 1 else ""


def _run_line(stored: StoredRun) -> str:
    run = stored.run
    ranks = counted(run.nranks, "rank") if run.nranks else ""
    hosts = counted(len(stored.hosts), "host") if len(stored.hosts) > 2 else some(stored.hosts)
    started = clock_time(stored.started) if stored.started else ""
    return joined(f"run {stored.name}", started, run.backend or run.tool, joined(ranks, hosts, by=" on "))


def _checks_title(stored: StoredRun) -> str:
    return "Checks of " + joined(str(stored.suite.get("name") or ""), f"run {stored.name}")


def _check_lines(stored: StoredRun) -> Iterator[str]:
    """As `accept` prints them, but without their findings, which stand at the top."""
    yield printable(_checks_title(stored))
    rows = stored.verdicts[:MOST_ROWS]
    name_width = min(40, max(len(row.check) for row in rows))
    for row in rows:
        written = stored.written_check(row.check)
        yield from check_lines(replace(row, findings=(), reason=""), written, name_width)


def _last_line(report: Report) -> str:
    verdict = report.verdict
    blamed = f"{counted(len(verdict.blamed), 'host')} blamed" if verdict.blamed else ""
    standard = standard_of(verdict.held_to, verdict.exit_code) or "no verdict"
    return f"{verdict.word}: " + joined(blamed, standard, by="; ")


def _narrowed(grid: Grid, drop_order: Sequence[str]) -> Grid:
    """Leaves out these columns, one by one, until the others fit. The last column is text, which can be folded."""
    as_if_folded = replace(grid, rows=[[*row[:-1], row[-1][:_FOLDED_TEXT_CHARS]] for row in grid.rows])
    kept = as_if_folded.narrowed(*drop_order).headers
    return grid.without(*set(grid.headers).difference(kept))


def _table_text(grid: Grid) -> str:
    """A table that is too wide loses its padding, its reasons and its minor columns. Only then is it split."""
    if not grid.is_too_wide:
        return as_text(grid)
    if not fits(_unpadded(grid)) and REASON in grid.headers:
        grid = _with_reasons_below(grid)
    for heading in _MINOR_COLUMNS:
        if not fits(_unpadded(grid)):
            grid = grid.without(heading)
    if fits(table := _unpadded(grid)):
        return joined(printable(grid.title), table, *map(printable, grid.notes), by="\n")
    return as_text(grid)


def _unpadded(grid: Grid) -> str:
    """As `as_text` draws it, but each column is only as wide as its widest cell."""
    lines = [[printable(cell) for cell in row] for row in (grid.headers, *grid.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    shapes = [
        f"{{:{'>' if align == 'right' else '<'}{width}}}" for align, width in zip(grid.aligns, widths, strict=True)
    ]
    return "\n".join("  ".join(shapes).format(*line).rstrip() for line in lines)


def _with_reasons_below(grid: Grid) -> Grid:
    """Lists each reason once. Its rows are named by their first cell if that tells them apart, and else counted."""
    rows_with: dict[str, list[Sequence[str]]] = {}
    for row in grid.rows:
        if row[-1]:
            rows_with.setdefault(row[-1], []).append(row)
    is_named = len({row[0] for row in grid.rows}) == len(grid.rows)
    notes = []
    for reason, rows in rows_with.items():
        status = rows[0][grid.headers.index("status")]
        which = some((row[0] for row in rows), 3) if is_named else f"{counted(len(rows), 'row')} ({status})"
        notes.append(f"{which}: {reason}")
    if len(notes) > _MOST_REASONS:
        notes[_MOST_REASONS:] = [f"and {counted(len(notes) - _MOST_REASONS, 'more reason')}; --csv has all"]
    return replace(grid.without(REASON), notes=[*notes, *grid.notes])
