"""A comparison as tables and a last line."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nsmallest

from ccbench.compare.comparison import ENOUGH_RUNS, Change, Comparison
from ccbench.core.errors import Exit
from ccbench.core.text import joined
from ccbench.results.outcome import EXIT_WORDS
from ccbench.results.stored import distinctions
from ccbench.views.grid import Grid, number

MOST_ROWS = 2000
_WORDS = {
    "same": "",
    "noise": "within noise",
    "faster": "faster",
    "undecided": "INCONCLUSIVE",
    "unsteady": "INCONCLUSIVE: a fast and a slow group",
    "slower": "REGRESSION",
    "missing": "MISSING",
}
_URGENCY = ("wrong", "slower", "missing", "undecided", "unsteady", "faster", "noise", "same")


def grids(comparison: Comparison) -> Iterator[Grid]:
    changes = comparison.changes
    places = nsmallest(MOST_ROWS, range(len(changes)), key=lambda place: _URGENCY.index(changes[place].verdict))
    shown = [changes[place] for place in sorted(places)]
    examples = {id(change.series): change.series.example for change in shown}
    details = dict(zip(examples, distinctions(list(examples.values())), strict=True))
    tables: dict[str, list[Change]] = defaultdict(list)  # one for each curve, and one for each other kind
    for change in shown:
        example, detail = change.series.example, details[id(change.series)]
        title = example.title if example.IS_CURVE else f"{example.KIND} rows"
        tables[title + (f" ({detail})" if detail else "")].append(change)
    yield from (_table(title, own) for title, own in tables.items())
    if len(changes) > len(places):
        yield Grid(f"{len(changes) - len(places)} more rows are not shown; those that changed go first.", (), ())
    if comparison.differences:
        yield Grid("What differs", ("", "BASE", "NEW"), comparison.differences)


def _table(title: str, changes: list[Change]) -> Grid:
    sweep, units = changes[0].series.example.IS_CURVE, {change.series.example.figure_unit for change in changes}
    unit = f" ({min(units)})" if len(units) == 1 else ""
    headers = ["size" if sweep else "", f"BASE{unit}", f"NEW{unit}", "", "NEW/BASE"]
    headers += ["BASE busBW", "NEW busBW", "noise", "runs", ""]
    rows = []
    for change in changes:
        base, new, example = change.base, change.new, change.series.example
        ratio = new.value / base.value if new and new.value and base.value else None
        word = _WORDS.get(change.verdict, "WRONG DATA") + (f" ({new.status})" if new and not new.value else "")
        rows.append(
            [
                joined("" if sweep else example.title, example.point_name(change.at)),
                number(base.value),
                number(new and new.value),
                "" if unit else example.figure_unit,
                f"{ratio:.3f}" if ratio else "",
                number(base.busbw_GBps),
                number(new and new.busbw_GBps),
                f"{change.noise_pct:.1f}%" if change.noise_pct else "",
                f"{base.runs}:{new.runs}" if new and base.runs + new.runs > 2 else "",
                joined(word, f"wider spread: {new.noise_pct:.0f}%" if new and change.has_wider_spread else ""),
            ]
        )
    return Grid(title, headers, rows).trimmed()


def last_line(comparison: Comparison, tolerance_pct: float) -> str:
    counts, code = comparison.counts, comparison.exit_code
    word = "REGRESSED" if counts["slower"] and code == Exit.VERDICT else EXIT_WORDS[code]
    undecided, wider = counts["undecided"] + counts["unsteady"], sum(c.has_wider_spread for c in comparison.changes)
    tally = [
        f"{counts['slower']} of {len(comparison.changes)} rows slower by more than {tolerance_pct:g}% and BASE's noise",
        f"{undecided} undecided" if undecided else "",
        f"{wider} with a wider spread" if wider else "",
        f"the latest run of NEW is incomplete ({comparison.broken})" if comparison.broken else "",
        f"{counts['faster']} faster" if counts["faster"] else "",
        f"{counts['missing']} missing from NEW" if counts["missing"] else "",
        f"{comparison.added} only in NEW" if comparison.added else "",
        f"wrong data in NEW at {comparison.wrong}" if comparison.wrong else "",
    ]
    mend = f"to decide, measure again with more --iters, and append equal runs to BASE until it has {ENOUGH_RUNS}"
    return joined(f"{word}: {joined(*tally)}", mend if code == Exit.INCONCLUSIVE else "", f"exit {int(code)}", by="; ")
