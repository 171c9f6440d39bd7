"""A comparison as tables and a last line."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from heapq import nsmallest

from ccbench.compare.assess import CHANGES
from ccbench.compare.comparison import Change, Comparison, HistoryStep
from ccbench.core.errors import Exit
from ccbench.core.text import clock_time, counted, joined, printable, some
from ccbench.results.outcome import EXIT_WORDS
from ccbench.results.stored import distinctions
from ccbench.verdict.history import ENOUGH_RUNS
from ccbench.views.grid import Grid, as_markdown, as_text, escaped, number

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


def comparison_text(comparison: Comparison, tolerance_pct: float) -> str:
    end = [*(f"warning: {warning}" for warning in comparison.warnings), last_line(comparison, tolerance_pct)]
    if blamed := comparison.assessment.blamed:
        end.insert(-1, f"blamed: --exclude={shlex.quote(','.join(blamed))}")
    return "\n\n".join([*map(as_text, grids(comparison)), "\n".join(map(printable, end))])


def comparison_markdown(comparison: Comparison, tolerance_pct: float) -> str:
    warnings = Grid("", (), (), [f"warning: {warning}" for warning in comparison.warnings])
    tables = map(as_markdown, [warnings, *grids(comparison, causes_first=True)])
    return joined(f"## {escaped(last_line(comparison, tolerance_pct))}", *tables, by="\n\n")


def grids(comparison: Comparison, causes_first: bool = False) -> list[Grid]:
    """A terminal is read from its end, and a page from its top."""
    rows, causes = list(_row_grids(comparison.changes)), list(_cause_grids(comparison))
    return causes + rows if causes_first else rows + causes


def _row_grids(changes: list[Change]) -> Iterator[Grid]:
    places = nsmallest(MOST_ROWS, range(len(changes)), key=lambda place: _URGENCY.index(changes[place].verdict))
    shown = [changes[place] for place in sorted(places)]
    examples = {id(change.series): change.series.example for change in shown}
    details = dict(zip(examples, distinctions(list(examples.values())), strict=True))
    tables: dict[str, list[Change]] = defaultdict(list)  # one for each curve, and one for each other kind
    for change in shown:
        example, detail = change.series.example, details[id(change.series)]
        title = change.title if example.IS_CURVE else f"{example.KIND} rows"
        tables[title + (f" ({detail})" if detail else "")].append(change)
    yield from (_table(title, own) for title, own in tables.items())
    if len(changes) > len(places):
        yield Grid(f"{len(changes) - len(places)} more rows are not shown; those that changed go first.", (), ())


def _cause_grids(comparison: Comparison) -> Iterator[Grid]:
    for step in comparison.steps:
        rows = some((f"[{row_name(comparison.changes[row])}]" for row in step.rows), 4)
        notes = [] if step.differences else ["Nothing that the runs record differed then."]
        notes += [f"Rows: {rows}", f"To accept this level, compare with --since {step.stored.run.run_id}"]
        yield Grid(_step_title(comparison, step), ("what differed", "before", "after"), step.differences, notes)
    if comparison.differences:
        title = "What differs from the run before" if comparison.history else "What differs"
        yield Grid(title, ("", "BASE", "NEW"), comparison.differences)


def _step_title(comparison: Comparison, step: HistoryStep) -> str:
    when = joined(step.stored.name, step.stored.started and clock_time(step.stored.started))
    title = f"{counted(len(step.rows), 'row')} got {step.slowdown_pct:.1f}% slower at run {step.number}"
    doubt = f"the noise allows any run from {step.possible[0]} to {step.possible[-1]}" if len(step.possible) > 1 else ""
    return joined(f"{title} of {comparison.history}: {when}", doubt, by="; ")


def step_line(comparison: Comparison, step: HistoryStep) -> str:
    differed = some(f"{what} {before} -> {after}" for what, before, after in step.differences)
    return joined(_step_title(comparison, step), differed, by=", with ")


def row_name(change: Change) -> str:
    return joined(change.title, change.series.example.point_name(change.at))


def verdict_word(change: Change) -> str:
    status = f"({change.new.row.status})" if change.new and not change.new.value else ""
    since = f"since run {change.since}" if change.since else ""
    word = _WORDS.get(change.verdict, "WRONG DATA")
    return joined(word, status, since, f"in {change.run_name}" if change.run_name and word else "", by=" ")


def _table(title: str, changes: list[Change]) -> Grid:
    sweep, units = changes[0].series.example.IS_CURVE, {change.series.example.figure_unit for change in changes}
    unit = f" ({min(units)})" if len(units) == 1 else ""
    headers = ["size" if sweep else "", f"BASE{unit}", f"NEW{unit}", "", "NEW/BASE"]
    headers += ["BASE busBW", "NEW busBW", "noise", "runs", ""]
    rows = []
    for change in changes:
        base, new, example = change.base, change.new, change.series.example
        spread = f"wider spread: {new.noise_pct:.0f}%" if new and change.has_wider_spread else ""
        rows.append(
            [
                joined("" if sweep else change.title, example.point_name(change.at)),
                number(base.value),
                number(new and new.value),
                "" if unit else example.figure_unit,
                f"{change.ratio:.3f}" if change.ratio else "",
                number(base.busbw_GBps),
                number(new and new.busbw_GBps),
                f"{change.noise_pct:.1f}%" if change.noise_pct else "",
                f"{base.runs}:{new.runs}" if new and base.runs + new.runs > 2 else "",
                joined(verdict_word(change), spread),
            ]
        )
    bad = frozenset(at for at, change in enumerate(changes) if change.verdict not in ("faster", "noise", "same"))
    return Grid(title, headers, rows, flagged=bad).trimmed()


def last_line(comparison: Comparison, tolerance_pct: float) -> str:
    counts, code = comparison.counts, comparison.assessment.exit_code
    word = "REGRESSED" if counts["slower"] and code == Exit.VERDICT else EXIT_WORDS[code]
    undecided, wider = counts["undecided"] + counts["unsteady"], sum(c.has_wider_spread for c in comparison.changes)
    slower = f"{counts['slower']} of {len(comparison.changes)} rows slower by more than {tolerance_pct:g}%"
    tally = [
        comparison.no_baseline or f"{slower} and BASE's noise",
        f"since run {comparison.steps[0].number} of {comparison.history}" if comparison.steps else "",
        f"{undecided} undecided" if undecided else "",
        f"{wider} with a wider spread" if wider else "",
        f"{counts['faster']} faster" if counts["faster"] else "",
        f"{counts['missing']} missing from NEW" if counts["missing"] else "",
        f"{comparison.added} only in NEW" if comparison.added else "",
        f"on {some(comparison.assessment.blamed)}" if comparison.assessment.blamed else "",
        some((fault.text for fault in comparison.assessment.faults if fault.topic != CHANGES), 3),
    ]
    fix = f"to decide, measure again with more --iters, and append equal runs to BASE until it has {ENOUGH_RUNS}"
    if all(c.base.runs >= ENOUGH_RUNS for c in comparison.changes if c.verdict in ("undecided", "unsteady")):
        fix = "to decide, measure again with more --iters"
    if comparison.history:
        fix = "to decide, append another run"
    if any(change.unknown_host_cost for change in comparison.changes):
        fix = "small sizes through torch lack library_us; to decide, measure them anew or with nccl-direct"
    if code != Exit.INCONCLUSIVE or not undecided:
        fix = ""
    return joined(f"{word}: {joined(*tally)}", fix, f"exit {int(code)}", by="; ")
