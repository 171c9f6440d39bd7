"""The report as one HTML page that needs no network and runs no script."""

from datetime import datetime, timezone

import jinja2

from ccbench import __version__
from ccbench.analysis.report import Report
from ccbench.render.charts import charts_of
from ccbench.render.inventory import inventory_grids
from ccbench.render.report import fit_grid, row_grids, runs_grid, verdict_grids
from ccbench.results.outcome import coverage
from ccbench.text import printable

MOST_INVENTORIES = 8


def page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ccbench.render"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    shown = [stored for stored, _ in report.shown]
    return environment.get_template("report.html").render(
        verdict=report.verdict,
        coverage=coverage(shown[0].run) if len(report.runs) == 1 and shown[0].run.nranks else "",
        summary=[*verdict_grids(report), runs_grid(report)],
        charts=charts_of(report),
        fits=fit_grid(report),
        tables=list(row_grids(report)),
        inventories=[(stored.name, list(inventory_grids(stored))) for stored in shown[-MOST_INVENTORIES:]],
        inventories_left_out=max(0, len(report.runs) - MOST_INVENTORIES),
        version=__version__,
        made=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
    )
