"""A suite's verdicts: a line each as they come, and a table with the limits as the suite wrote them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ccbench.core import units
from ccbench.core.text import counted, joined, printable
from ccbench.core.width import fits
from ccbench.results.records import CheckRow
from ccbench.views.findings import statement_lines
from ccbench.views.grid import Grid, number

_AMOUNT = re.compile(r"([\d.]+)\s*(\S*)")
_MOST_ALLOWANCE_PCT = 10
_INDENT = " " * len("PASS  ")


@dataclass(frozen=True)
class StatedLimit:
    """A limit in the suite's own unit. `400Gb/s` has the unit Gb/s, of which one is 0.125 of the rows' GB/s."""

    key: str
    required: float  # in the rows' unit
    text: str  # such as "at least 400 Gb/s"
    unit: str
    scale: float = 1.0

    def in_unit(self, value: float) -> str:
        return _with_unit(number(value / self.scale), self.unit)


def _with_unit(amount: str, unit: str) -> str:
    return joined(amount, unit, by="" if unit.startswith("%") else " ")


def stated_limit(key: str, required: float, unit: str, written: Mapping[str, Any]) -> StatedLimit:
    """`written` is the check. Where it does not give this limit, the unit stays that of the rows."""
    bound = "at least" if key.startswith("min") else "at most"
    plain = StatedLimit(key, required, f"{bound} {_with_unit(f'{required:.7g}', unit)}", unit)
    if unit != "GB/s" or required <= 0:
        return plain
    if (share := str(written.get(key, "")).strip()).endswith("%"):
        return StatedLimit(key, required, f"{bound} {share} of expected, {number(required)} {unit}", unit)
    # A scan holds each pair to a key such as scaleout_bw, less an allowance.
    for name in [key] if key in written else [name for name in written if name.endswith("_bw")]:
        if not (amount := _AMOUNT.fullmatch(str(written[name]).strip())):
            continue
        try:
            allowance_pct = 100 * (1 - required / units.rate_GBps(amount[0]))
        except (ValueError, ZeroDivisionError):
            continue
        whole_pct = round(allowance_pct)
        if 0 <= whole_pct <= _MOST_ALLOWANCE_PCT and math.isclose(allowance_pct, whole_pct, abs_tol=1e-3):
            own_unit = amount[2] or unit
            text = joined(f"{bound} {amount[1]} {own_unit}", f"less {whole_pct}%" if whole_pct else "")
            return StatedLimit(name, required, text, own_unit, units.rate_GBps(f"1{own_unit}"))
    return plain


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


def check_figures(row: CheckRow) -> str:
    parts = {"measured": _measured(row), "required": _required(row), "margin": _margin(row)}
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value)


def check_lines(row: CheckRow, written: Mapping[str, Any], name_width: int) -> list[str]:
    """The verdict with the tightest limit, then the findings. `written` is the check, as the suite has it."""
    judged = counted(row.rows, "row") if row.rows else ""
    figures = judged
    if (limit := limit_of(row, written)) and row.measured is not None:
        figures = joined(f"{limit.key}: {limit.in_unit(row.measured)}", f"needs {limit.text}", _margin(row))
    title = f"{verdict_word(row)}  {row.check}"
    one_line = f"{title:<{name_width + len('PASS  ')}}  {figures}".rstrip()
    lines = [one_line] if fits(one_line) else [title, _INDENT + figures]
    if row.where and row.rows > 1:
        lines.append(f"{_INDENT}tightest of {judged}: {row.where}")
    lines = [printable(line) for line in lines]
    for said in row.statements:
        lines += statement_lines(said, _INDENT)
    return lines


def checks_grid(
    title: str, rows: Sequence[CheckRow], written: Callable[[str], Mapping[str, Any]] = lambda name: {}
) -> Grid:
    """`written` gives the check of a name, as the suite has it."""
    cells = []
    for row in rows:
        figures = [row.limit, _measured(row), ""]
        if limit := limit_of(row, written(row.check)):
            figures = [limit.key, "" if row.measured is None else limit.in_unit(row.measured), limit.text]
        judged = counted(row.rows, "row") if row.rows else ""
        where = f"tightest of {judged}: {row.where}" if row.where and row.rows > 1 else row.where or judged
        cells.append([verdict_word(row), row.check, *figures, _margin(row), joined(where, row.reason, by="; ")])
    flagged = frozenset(place for place, row in enumerate(rows) if row.status != "ok")
    return Grid(title, ["", "check", "limit", "measured", "required", "margin", ""], cells, flagged=flagged).trimmed()
