"""A suite's verdicts: a line each as they come, and a table with the limits as the suite wrote them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ccbench.core.text import counted, joined, number, printable
from ccbench.core.width import fits
from ccbench.results.records import CheckRow
from ccbench.verdict.advice import statement_of, with_advice_on_blamed
from ccbench.verdict.stated_limit import DERIVED_LIMITS, StatedLimit, stated_limit
from ccbench.views.findings import statement_lines
from ccbench.views.grid import Grid

_INDENT = " " * len("PASS  ")


def limit_of(row: CheckRow, written: Mapping[str, Any]) -> StatedLimit | None:
    """The limit that the check came closest to, or missed by most."""
    return None if row.required is None else stated_limit(row.limit, row.required, row.unit, written)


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


def _fails_within_limits(row: CheckRow) -> bool:
    """Its figure, shown alone, would read as a pass."""
    return row.status != "ok" and row.margin_pct is not None and row.margin_pct >= 0


def check_figures(row: CheckRow) -> str:
    parts = {"measured": _measured(row), "required": _required(row), "margin": _margin(row)}
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value)


def check_lines(row: CheckRow, written: Mapping[str, Any], name_width: int, blamed: Sequence[str] = ()) -> list[str]:
    """The verdict, the tightest limit if it explains that, and the findings.

    `written` is the suite's check, and `blamed` has the hosts that other checks have named.
    """
    rows_judged = counted(row.rows, "row") if row.rows else ""
    summary, tightest = rows_judged if row.status == "ok" else "", ""
    limit = limit_of(row, written)
    if limit and row.measured is not None and row.margin_pct is not None:
        figures = limit.beside(row.measured, row.margin_pct)
        is_in_a_finding = any(figures in finding.evidence for finding in row.findings)
        if not is_in_a_finding and not _fails_within_limits(row):
            summary = f"{DERIVED_LIMITS.get(limit.key, limit.key)}: {figures}"
            tightest = row.where if row.rows > 1 else ""
    title = f"{verdict_word(row)}  {row.check}"
    one_line = f"{title:<{len(_INDENT) + name_width}}  {summary}".rstrip()
    lines = [one_line] if fits(one_line) or not summary else [title, _INDENT + summary]
    if tightest:
        lines.append(f"{_INDENT}tightest of {rows_judged}: {tightest}")
    lines = [printable(line) for line in lines]
    for finding in row.findings:
        if finding.exit_code:
            lines += statement_lines(with_advice_on_blamed(statement_of(finding), blamed), _INDENT)
    return lines


def checks_grid(title: str, rows: Sequence[CheckRow], written: Callable[[str], Mapping[str, Any]]) -> Grid:
    """`written` gives the check of a name, as the suite has it."""
    cells = []
    for row in rows:
        figures = [row.limit, _measured(row), ""]
        if limit := limit_of(row, written(row.check)):
            figures = [limit.key, "" if row.measured is None else limit.in_unit(row.measured), limit.text]
        judged = counted(row.rows, "row") if row.rows else ""
        where = f"tightest of {judged}: {row.where}" if row.where and row.rows > 1 else row.where or judged
        if _fails_within_limits(row):
            faults = (finding.statement.seen for finding in row.findings if finding.exit_code)
            where = f"meets this limit, but {next(faults, 'has another fault')}"
        cells.append([verdict_word(row), row.check, *figures, _margin(row), joined(where, row.reason, by="; ")])
    flagged = frozenset(place for place, row in enumerate(rows) if row.status != "ok")
    return Grid(title, ["", "check", "limit", "measured", "required", "margin", ""], cells, flagged=flagged).trimmed()
