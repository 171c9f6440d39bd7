"""The report as one HTML page that needs no network and runs no script."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone

import jinja2
import matplotlib

from ccbench.core import __version__
from ccbench.core.masking import printable
from ccbench.core.text import some
from ccbench.report.tables import Report, row_grids, runs_grid, summary_grids, verdict_grids
from ccbench.results.outcome import coverage
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import show
from ccbench.views.chart import CHART_STYLE, Chart
from ccbench.views.grid import MOST_LISTED, Grid
from ccbench.views.terminal import keys_of, listed_nics

MOST_INVENTORIES = 8


def page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ccbench.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    shown = [stored for stored, _ in report.shown]
    return environment.get_template("report.html").render(
        verdict=report.verdict,
        coverage=coverage(shown[0].run) if len(report.runs) == 1 and shown[0].run.nranks else "",
        summary=[*verdict_grids(report), runs_grid(report)],
        charts=_charts(report),
        summaries=summary_grids(report),
        tables=list(row_grids(report)),
        inventories=[(stored.name, list(inventory_grids(stored))) for stored in shown[-MOST_INVENTORIES:]],
        inventories_left_out=max(0, len(report.runs) - MOST_INVENTORIES),
        version=__version__,
        made=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
    )


def _charts(report: Report) -> dict[str, list[Chart]]:
    sections = defaultdict(list)
    with matplotlib.rc_context(CHART_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # of glyphs that its font lacks, though the browser draws the text
        for benchmark, curves in report.by_benchmark():
            for chart in benchmark.charts(curves):
                sections[chart.section].append(chart)
    return sections


def inventory_grids(stored: StoredRun) -> Iterator[Grid]:
    run = stored.run
    on_host = defaultdict(list)
    for rank in run.ranks:
        on_host[rank.host].append(rank)
    known = {host.name: host for host in run.hosts}
    hosts = []
    for name in stored.hosts:
        host, ranks = known.get(name), on_host[name]
        own = host.versions | host.tuning if host else {}
        odd = [f"{key}={value}" for key, value in own.items() if (run.versions | run.tuning).get(key) != value]
        devices = str(host.devices or "") if host else ""
        hosts.append(
            [
                name,
                str(len(ranks) or ""),
                devices,
                some(r.device_name for r in ranks),
                listed_nics(host) if host and host.cards else "",
                some(odd),
            ]
        )
    yield _capped("Hosts", ["host", "ranks", "devices", "model", "NICs", "unlike rank 0"], hosts)
    devices_ = [
        [str(r.rank), r.host, r.device, r.device_name, r.pci, r.serial, r.uuid] for r in run.ranks if r.device != "cpu"
    ]
    yield _capped("Devices", ["rank", "host", "device", "model", "PCI", "serial", "UUID"], devices_)
    settings = {key: show(value) for key, value in run.settings.items() if key != "suite" and value is not None}
    facts = {"file": stored.source, "tool": run.tool, "launcher": run.launcher, "backend": run.backend}
    facts |= run.versions | run.tuning | {"settings": ", ".join(f"{k}={v}" for k, v in settings.items() if v)}
    yield _capped("Software and settings", ["", ""], [[name, value] for name, value in facts.items() if value])
    if stored.written_checks:
        rows = [["the suite", keys_of({key: value for key, value in stored.suite.items() if key != "checks"})]]
        rows += [[str(check.get("name")), keys_of(check)] for check in stored.written_checks]
        yield _capped("The suite as it was written", ["", ""], rows)


def _capped(title: str, headers: list[str], rows: list[list[str]]) -> Grid:
    most = 8 * MOST_LISTED  # a signed page lists every serial number of a large cluster
    notes = [f"{len(rows) - most} more are in the results file."] if len(rows) > most else []
    return Grid(title, headers, rows[:most], notes).trimmed()
