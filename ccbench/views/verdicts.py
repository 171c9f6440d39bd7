"""A suite's verdicts: a line each as they come, and a table."""

from collections.abc import Sequence

from ccbench.core.masking import printable
from ccbench.core.text import counted, joined
from ccbench.results.records import CheckRow
from ccbench.views.grid import Grid, number


def verdict_word(row: CheckRow) -> str:
    return {"ok": "PASS", "inconclusive": "INCONCLUSIVE"}.get(row.status, "FAIL")


def _required(row: CheckRow) -> str:
    if row.required is None:
        return ""
    return f"{'>=' if row.limit.startswith('min') else '<='} {row.required:.6g} {row.unit}".rstrip()


def _measured(row: CheckRow) -> str:
    return "" if row.measured is None else f"{number(row.measured)} {row.unit}".rstrip()


def _margin(row: CheckRow) -> str:
    return "" if row.margin_pct is None else f"{row.margin_pct:+.1f}%"


def check_figures(row: CheckRow) -> str:
    parts = {"measured": _measured(row), "required": _required(row), "margin": _margin(row)}
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value)


def check_lines(row: CheckRow, width: int) -> str:
    """`width` is that of the suite's longest name."""
    judged = counted(row.rows, "row") if row.rows else ""
    figures = joined(row.limit, check_figures(row) or judged, by=": ")
    first = f"{verdict_word(row)}  {row.check:<{width}}  {figures}"
    tightest = f"tightest of {judged}: " if row.rows > 1 else ""
    details = [tightest + row.where if row.where else "", *row.reason.split("; ")]
    return "\n".join([printable(first).rstrip(), *(f"      {printable(detail)}" for detail in details if detail)])


def checks_grid(title: str, rows: Sequence[CheckRow]) -> Grid:
    cells = [
        [verdict_word(r), r.check, r.limit, _measured(r), _required(r), _margin(r), joined(r.where, r.reason, by="; ")]
        for r in rows
    ]
    flagged = frozenset(place for place, row in enumerate(rows) if row.status != "ok")
    return Grid(title, ["", "check", "limit", "measured", "required", "margin", ""], cells, flagged=flagged).trimmed()
