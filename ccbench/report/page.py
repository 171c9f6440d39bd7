"""The report as one HTML page that needs no network and runs no script."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import matplotlib

from ccbench.core.errors import Topic
from ccbench.core.text import clock_time, counted, joined, some
from ccbench.report.causes import explain
from ccbench.report.checksum import checksums
from ccbench.report.faults import headline
from ccbench.report.first_screen import first_screen
from ccbench.report.history import history_charts
from ccbench.report.hosts import HostLine, alike, host_lines
from ccbench.report.inventory import inventory_grids
from ccbench.report.limits import lone_figure_charts
from ccbench.report.load_chart import load_charts
from ccbench.report.tables import MOST_ROWS, Report, row_grids, runs_grid, summary_grids
from ccbench.results.outcome import coverage
from ccbench.results.stored import StoredRun
from ccbench.views.chart import CHART_STYLE, COLOURS, Chart
from ccbench.views.findings import exclude_flag
from ccbench.views.grid import Grid
from ccbench.views.html import filled
from ccbench.views.verdicts import checks_grid

MOST_IN_DETAIL = 8  # runs whose checks, causes and inventory are shown
_LONGEST_FLAG = _LONGEST_SEEN = 200  # characters, on the first screen


def page(report: Report, files: Sequence[str] = ()) -> str:
    """`files` are those that a live run wrote its results to. Stored runs know their own files."""
    counting = report.overall.counting
    bad_then_latest = sorted(counting, key=lambda run: bool(counting[run].faults))[::-1][:MOST_IN_DETAIL]
    detailed = [run.run for run in bad_then_latest]
    explained = [(run.run, explain(run.run, counting[run])) for run in bad_then_latest]
    groups = [group for _, explanation in explained for group in explanation.groups]
    first = first_screen(report.verdict, [fault for group in groups for fault in group.faults])
    summary = headline(report.verdict)
    seen_first = [fault.statement.seen for fault in (*first.blaming, *first.blameless)]
    is_cut_short = first.more_faults or any(len(seen) > _LONGEST_SEEN for seen in seen_first)
    hosts, drawn = host_lines(report.verdict), _drawn(report)
    return filled(
        "report.html",
        ["ccbench.report"],
        subject=_subject([run.run for run in counting]),
        verdict=report.verdict,
        summary="" if summary in seen_first else summary,
        facts=dict(_facts(report, hosts)),
        first=first,
        exclude_flag=_short_exclude_flag(report.verdict.blamed),
        longest_seen=_LONGEST_SEEN,
        has_more_to_explain=is_cut_short or any(group.has_evidence for group in groups),
        reruns=[f.text for stored in detailed for f in stored.findings if f.topic == Topic.WITHOUT_BLAMED],
        host_groups=alike(hosts),
        several=len(counting) > 1,
        left_out=len(counting) - len(detailed),
        explained=explained,
        checks=[(stored, _checks_grid(stored)) for stored in detailed if stored.verdicts],
        runs=runs_grid(report) if len(report.runs) > 1 else None,
        charts=_charts(report, drawn, detailed),
        summaries=summary_grids(drawn),
        checksums=checksums(files or [stored.source for stored in report.runs]),
        is_of_live_run=bool(files),
        inventories=[(stored, list(inventory_grids(stored))) for stored in detailed],
        tables=list(row_grids(drawn)),
    )


def _short_exclude_flag(blamed: Sequence[str]) -> str:
    """Empty where it would crowd the first screen. It is never cut short, since it would then exclude too few."""
    flag = exclude_flag(blamed)
    return flag if len(flag) <= _LONGEST_FLAG else ""


def _subject(runs: Sequence[StoredRun]) -> str:
    if suites := [str(stored.suite["name"]) for stored in runs if stored.suite.get("name")]:
        return f"Suite: {some(suites, 3)}"
    tools = (f"ccbench {s.run.command}" if s.run.tool == "ccbench" else s.run.tool for s in runs)
    return f"Report on {some(tools, 3)}"


def _facts(report: Report, hosts: Sequence[HostLine]) -> Iterator[tuple[str, str]]:
    runs = [run.run for run in report.overall.counting]
    started = sorted({clock_time(stored.started) for stored in runs if stored.started})
    yield "Date", " to ".join(dict.fromkeys([*started[:1], *started[-1:]])) or "the results do not say"
    earlier = len(report.runs) - len(runs)
    replaced = f"after {counted(earlier, 'earlier run')}" if earlier else ""
    yield "Run", joined(some((stored.name for stored in runs), 2), replaced)
    if len(runs) == 1 and runs[0].run.nranks:
        run = runs[0].run
        yield "Covered", joined(coverage(run), some((rank.device_name for rank in run.ranks), 2), run.backend, by="; ")
    if report.verdict.is_finished:
        yield "Held to", report.verdict.held_to.removeprefix("held to ") or "no speed limit"
    if hosts:
        yield "Hosts", joined(*(f"{count} {word}" for word, count in Counter(host.word for host in hosts).items()))


def _checks_grid(stored: StoredRun) -> Grid:
    """Without the reasons, which the page shows as findings or as remarks."""
    rows = [replace(row, reason="") for row in stored.verdicts[:MOST_ROWS]]
    return checks_grid("", rows, stored.written_check)


def _drawn(report: Report) -> Report:
    """Keeps the curves of the runs that count. Of a few plain runs it keeps all, so that they can be compared."""
    kept = {id(run.run) for run in report.overall.counting}
    if len(report.runs) <= len(COLOURS):
        kept |= {id(stored) for stored in report.runs if not stored.verdicts}
    curves = [curve for curve in report.curves if id(curve.stored) in kept]
    return replace(report, curves=curves if len(kept) > 1 else [replace(curve, run_name="") for curve in curves])


def _charts(report: Report, drawn: Report, detailed: Sequence[StoredRun]) -> dict[str, list[Chart]]:
    sections = defaultdict(list)
    with matplotlib.rc_context(CHART_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # matplotlib warns of glyphs that its font lacks, but the browser draws the text.
        warnings.simplefilter("ignore")
        found = list(history_charts(report.runs))
        charted: set[tuple[int, str]] = set()  # each run and check that has a chart
        for benchmark, curves in drawn.by_benchmark():
            if charts := list(benchmark.charts(curves)):
                found += charts
                charted |= {(id(curve.stored), curve.rows[0].stage) for curve in curves}
        for stored in detailed:
            found += load_charts(stored)
            found += lone_figure_charts(stored, [c for c in stored.verdicts if (id(stored), c.check) not in charted])
    for chart in found:
        sections[chart.section].append(chart)
    return sections
