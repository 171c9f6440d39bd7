"""A comparison as tables and a last line."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import nsmallest

from ccbench.compare.assess import CHANGES
from ccbench.compare.comparison import Change, Comparison, HistoryStep
from ccbench.core.errors import Exit
from ccbench.core.text import clock_time, counted, joined, number, printable, some
from ccbench.results.outcome import EXIT_WORDS
from ccbench.results.records import Outcome
from ccbench.results.stored import distinctions
from ccbench.views.findings import exclude_lines, finding_lines, last_lines
from ccbench.views.grid import Grid, as_markdown, as_text, escaped

MOST_ROWS = 2000
_MOST_TESTS_OF_STEP = 4
_WORDS = {
    "same": "",
    "noise": "within noise",
    "faster": "faster",
    "undecided": "INCONCLUSIVE",
    "unsteady": "INCONCLUSIVE: unsteady",
    "slower": "REGRESSION",
    "missing": "MISSING",
}
_URGENCY = ("wrong", "slower", "missing", "undecided", "unsteady", "faster", "noise", "same")
_LEAST_NEEDED_FIRST = (("runs",), ("BASE busBW", "NEW busBW"), ("noise",))  # columns that a narrow terminal drops


def comparison_lines(comparison: Comparison, tolerance_pct: float) -> list[str]:
    """For the terminal, which is read from its end: the rows, then the causes, then the verdict."""
    verdict, code = comparison.assessment, int(comparison.assessment.exit_code)
    grids = [*(grid.narrowed(*_LEAST_NEEDED_FIRST) for grid in row_grids(comparison.changes)), *cause_grids(comparison)]
    if comparison.no_baseline:
        counts, held_to = "no row compared", "held to nothing"
    else:
        counts = joined(f"{comparison.counts['slower']} of {len(comparison.changes)} rows slower", *_counts(comparison))
        held_to = f"held to {'earlier runs' if comparison.history else 'BASE'} within {tolerance_pct:g}% or noise"
    return [
        *(as_text(grid) + "\n" for grid in grids),
        *(printable(f"# warning: {warning}") for warning in comparison.warnings),
        *finding_lines(verdict.findings, Outcome(exit_code=code, text="", complete=True)),
        *exclude_lines(verdict.blamed),
        *last_lines(_word(comparison), counts, held_to, code),
    ]


def comparison_markdown(comparison: Comparison, tolerance_pct: float) -> str:
    """For a ticket, which is read from its top."""
    warnings = Grid("", (), (), [f"warning: {warning}" for warning in comparison.warnings])
    tables = map(as_markdown, [warnings, *cause_grids(comparison), *row_grids(comparison.changes)])
    return joined(f"## {escaped(verdict_sentence(comparison, tolerance_pct))}", *tables, by="\n\n")


def row_grids(changes: list[Change]) -> Iterator[Grid]:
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


def cause_grids(comparison: Comparison) -> Iterator[Grid]:
    for step in comparison.steps:
        notes = [] if step.differences else ["Nothing that the runs record differed then."]
        notes.append(f"First slow run: {_first_slow_run(step)}")
        notes += _rows_of_step(comparison, step)
        notes.append(f"To accept this level, compare with --since {step.stored.run.run_id}")
        yield Grid(_step_title(comparison, step), ("what differed", "before", "after"), step.differences, notes)
    if comparison.differences:
        title = "What differs from the run before" if comparison.history else "What differs"
        yield Grid(title, ("", "BASE", "NEW"), comparison.differences)


def _rows_of_step(comparison: Comparison, step: HistoryStep) -> list[str]:
    """A line for each test, such as `Rows: all_reduce float sum, 16 ranks, 256M, 1G`."""
    points = defaultdict(list)
    for change in (comparison.changes[row] for row in step.rows):
        points[change.title].append(change.series.example.point_name(change.at))
    lines = [f"Rows: {joined(title, some(filter(None, names), 4))}" for title, names in points.items()]
    if more := lines[_MOST_TESTS_OF_STEP:]:
        return [*lines[:_MOST_TESTS_OF_STEP], f"and {len(more)} more; --csv lists them all"]
    return lines


def _step_title(comparison: Comparison, step: HistoryStep) -> str:
    rows, run = counted(len(step.rows), "row"), f"run {step.number} of {comparison.history}"
    doubt = f" (or at any from {step.possible[0]} to {step.possible[-1]})" if len(step.possible) > 1 else ""
    return f"{rows} got {step.slowdown_pct:.1f}% slower at {run}{doubt}"


def _first_slow_run(step: HistoryStep) -> str:
    return joined(step.stored.name, step.stored.started and clock_time(step.stored.started))


def step_line(comparison: Comparison, step: HistoryStep) -> str:
    differed = some(f"{what} {before} -> {after}" for what, before, after in step.differences)
    return joined(f"{_step_title(comparison, step)}: {_first_slow_run(step)}", differed, by=", with ")


def verdict_word(change: Change) -> str:
    status = f"({change.new.row.status})" if change.new and not change.new.value else ""
    since = f"since run {change.since}" if change.since else ""
    word = _WORDS.get(change.verdict, "WRONG DATA")
    return joined(word, status, since, f"in {change.run_name}" if change.run_name and word else "", by=" ")


def _table(title: str, changes: list[Change]) -> Grid:
    sweep = changes[0].series.example.IS_CURVE
    units = {change.series.example.figure_unit for change in changes}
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


def _word(comparison: Comparison) -> str:
    code = comparison.assessment.exit_code
    return "REGRESSED" if comparison.counts["slower"] and code == Exit.VERDICT else EXIT_WORDS[code]


def _counts(comparison: Comparison) -> Iterator[str]:
    """What the last line says after the number of slower rows."""
    if comparison.steps:
        yield f"since run {comparison.steps[0].number} of {comparison.history}"
    counts = comparison.counts
    others = {
        "undecided": counts["undecided"] + counts["unsteady"],
        "with a wider spread": sum(change.has_wider_spread for change in comparison.changes),
        "faster": counts["faster"],
        "missing from NEW": counts["missing"],
        "only in NEW": comparison.added,
    }
    yield from (f"{count} {what}" for what, count in others.items() if count)


def verdict_sentence(comparison: Comparison, tolerance_pct: float) -> str:
    """The whole verdict on one line, for the outputs that show no findings."""
    verdict = comparison.assessment
    if comparison.no_baseline:
        start = comparison.no_baseline.sentence
    else:
        slower = f"{comparison.counts['slower']} of {len(comparison.changes)} rows"
        start = f"{slower} slower by more than {tolerance_pct:g}% and BASE's noise"
    blamed = f"on {some(verdict.blamed)}" if verdict.blamed else ""
    other_faults = some((fault.text for fault in verdict.faults if fault.topic != CHANGES), 3)
    advice = ""
    if verdict.exit_code == Exit.INCONCLUSIVE and not comparison.no_baseline:
        advice = next((fault.advice for fault in verdict.faults if fault.topic == CHANGES), "")
    summary = joined(start, *_counts(comparison), blamed, other_faults)
    return joined(f"{_word(comparison)}: {summary}", advice, f"exit {verdict.exit_code:d}", by="; ")
