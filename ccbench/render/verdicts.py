"""A suite's verdicts: a line each as they come, a table, and JUnit's XML."""

from collections.abc import Sequence
from xml.etree import ElementTree

from ccbench.render.grid import Grid, number
from ccbench.results.records import CheckRow
from ccbench.text import counted, printable


def word(row: CheckRow) -> str:
    return "PASS" if row.status == "ok" else "FAIL"


def _required(row: CheckRow) -> str:
    if row.required is None:
        return ""
    return f"{'>=' if row.limit.startswith('min') else '<='} {row.required:.6g} {row.unit}".rstrip()


def _measured(row: CheckRow) -> str:
    return "" if row.measured is None else f"{number(row.measured)} {row.unit}".rstrip()


def _margin(row: CheckRow) -> str:
    return "" if row.margin_pct is None else f"{row.margin_pct:+.1f}%"


def figures(row: CheckRow) -> str:
    parts = {"measured": _measured(row), "required": _required(row), "margin": _margin(row)}
    return ", ".join(f"{name} {value}" for name, value in parts.items() if value)


def lines(row: CheckRow, width: int) -> str:
    """`width` is that of the suite's longest name."""
    judged = counted(row.rows, "row") if row.rows else ""
    first = f"{word(row)}  {row.check:<{width}}  {f'{row.limit}: ' if row.limit else ''}{figures(row) or judged}"
    tightest = f"tightest of {judged}: " if row.rows > 1 else ""
    details = [tightest + row.where if row.where else "", *row.reason.split("; ")]
    return "\n".join([printable(first).rstrip(), *(f"      {printable(detail)}" for detail in details if detail)])


def checks_grid(title: str, rows: Sequence[CheckRow]) -> Grid:
    cells = [
        [
            word(r),
            r.check,
            r.limit,
            _measured(r),
            _required(r),
            _margin(r),
            "; ".join(filter(None, [r.where, r.reason])),
        ]
        for r in rows
    ]
    flagged = frozenset(place for place, row in enumerate(rows) if row.status != "ok")
    return Grid(title, ["", "check", "limit", "measured", "required", "margin", ""], cells, flagged=flagged).trimmed()


def junit(suite: str, rows: Sequence[CheckRow]) -> str:
    name, failures = printable(suite), sum(row.status != "ok" for row in rows)
    counts = {"tests": str(len(rows)), "failures": str(failures), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    cases = ElementTree.SubElement(root, "testsuite", {"name": name, **counts})
    for row in rows:
        case = ElementTree.SubElement(cases, "testcase", name=printable(row.check), classname=name)
        said = printable("; ".join(filter(None, [figures(row), row.where, row.reason])))
        if row.status == "ok":
            ElementTree.SubElement(case, "system-out").text = said
        else:
            ElementTree.SubElement(case, "failure", type=row.status, message=said).text = said
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
