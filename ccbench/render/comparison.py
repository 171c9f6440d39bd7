"""A comparison as tables and a last line."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import groupby

from ccbench.analysis.compare import Change, Comparison
from ccbench.analysis.series import KINDS, distinctions
from ccbench.errors import Exit
from ccbench.render.grid import Grid, number

MOST_ROWS = 2000
_WORDS = {"same": "", "noise": "within noise", "faster": "faster", "slower": "REGRESSION", "missing": "MISSING"}
_URGENCY = ("wrong", "slower", "missing", "faster", "noise", "same")


def grids(comparison: Comparison) -> Iterator[Grid]:
    changes = comparison.changes
    places = nsmallest(MOST_ROWS, range(len(changes)), key=lambda place: _URGENCY.index(changes[place].verdict))
    groups = [list(group) for _, group in groupby((changes[p] for p in sorted(places)), lambda c: id(c.series))]
    if comparison.exit_code != Exit.USAGE:
        details = distinctions([group[0].series.example for group in groups])
        yield from (_series(group, detail) for group, detail in zip(groups, details, strict=True))
    if len(changes) > len(places):
        yield Grid(f"{len(changes) - len(places)} more rows are not shown; those that changed go first.", (), ())
    if comparison.differences:
        yield Grid("What differs", ("", "BASE", "NEW"), comparison.differences)


def _series(changes: list[Change], detail: str) -> Grid:
    example = changes[0].series.example
    kind = KINDS[type(example)]
    unit = kind.unit or getattr(example, "unit", "")
    headers = ["size" if kind.axis == "size_bytes" else "", f"BASE ({unit})", f"NEW ({unit})", "NEW/BASE"]
    headers += ["BASE busBW", "NEW busBW", "noise", "runs", ""]
    rows = []
    for change in changes:
        base, new = change.base, change.new
        ratio = new.value / base.value if new and new.value and base.value else None
        rows.append(
            [
                kind.point(change.at),
                number(base.value),
                number(new and new.value),
                f"{ratio:.3f}" if ratio else "",
                number(base.busbw_GBps),
                number(new and new.busbw_GBps),
                f"{change.noise_pct:.1f}%" if change.noise_pct else "",
                f"{base.runs}:{new.runs}" if new and base.runs + new.runs > 2 else "",
                _WORDS.get(change.verdict, "WRONG DATA") + (f" ({new.status})" if new and not new.value else ""),
            ]
        )
    return Grid(kind.title(example) + (f" ({detail})" if detail else ""), headers, rows).trimmed()


def last_line(comparison: Comparison, tolerance_pct: float) -> str:
    counts, code = comparison.counts, comparison.exit_code
    word = "WRONG DATA" if code == Exit.WRONG_DATA else "REGRESSED" if counts["slower"] else "FAIL" if code else "OK"
    tally = [
        f"{counts['slower']} of {len(comparison.changes)} rows slower by more than {tolerance_pct:g}% and their noise",
        f"{counts['faster']} faster" if counts["faster"] else "",
        f"{counts['missing']} missing from NEW" if counts["missing"] else "",
        f"{comparison.added} only in NEW" if comparison.added else "",
        f"wrong data in NEW at {comparison.wrong}" if comparison.wrong else "",
    ]
    return f"{word}: {', '.join(filter(None, tally))}; exit {int(code)}"
