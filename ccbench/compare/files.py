"""A comparison as CSV, JUnit XML and a page. Each is one function from the comparison to the file's text."""

from collections import defaultdict

from ccbench.compare.comparison import Change, Comparison
from ccbench.compare.view import cause_grids, row_grids, step_line, verdict_sentence, verdict_word
from ccbench.core.errors import Exit
from ccbench.core.text import joined, some
from ccbench.results.csv_format import csv_line
from ccbench.results.junit import JunitCase, junit, result_of
from ccbench.results.stored import conditions_in_words
from ccbench.results.verdict_files import COMPARISON_COLUMNS
from ccbench.views.html import filled

_FAILURES = ("wrong", "slower", "missing")
_ERRORS = ("undecided", "unsteady")  # not "skipped", which CI would show as green


def as_csv(comparison: Comparison) -> str:
    """Each line has the whole comparison's exit code, since a run that broke fails it whatever its rows say."""
    run_ids = {step.number: step.stored.run.run_id for step in comparison.steps}
    lines, code = [csv_line(COMPARISON_COLUMNS)], int(comparison.assessment.exit_code)
    for change in comparison.changes:
        example, base, new = change.series.example, change.base, change.new
        what = example.KIND, change.title, example.stage, conditions_in_words(example), change.at, example.figure_unit
        figures = base.value, new and new.value, change.ratio, base.busbw_GBps, new and new.busbw_GBps
        verdict = change.noise_pct, base.runs, change.verdict, run_ids.get(change.since), code
        lines.append(csv_line((*what, *figures, *verdict)))
    return "".join(lines)


def as_junit(comparison: Comparison, tolerance_pct: float) -> str:
    """A case for the comparison as a whole, and one for each series."""
    code = comparison.assessment.exit_code
    steps = (step_line(comparison, step) for step in comparison.steps)
    said = joined(verdict_sentence(comparison, tolerance_pct), *steps, by="; ")
    cases = [JunitCase("the latest run", result_of(code), said if code else "")]
    by_series: dict[str, list[Change]] = defaultdict(list)
    for change in comparison.changes:
        example = change.series.example
        by_series[joined(example.stage, change.title, conditions_in_words(example))].append(change)
    cases += (_series_case(name, changes) for name, changes in by_series.items())
    return junit("ccbench compare", cases)


def _series_case(name: str, changes: list[Change]) -> JunitCase:
    bad = [change for change in changes if change.verdict in (*_FAILURES, *_ERRORS)]
    if not bad:
        return JunitCase(name, "passed", "")
    rows = (joined(row.name, verdict_word(row), f"{row.ratio:.3f}x" if row.ratio else "", by=" ") for row in bad)
    has_failure = any(change.verdict in _FAILURES for change in bad)
    return JunitCase(name, "failure" if has_failure else "error", some(rows, 30))


def as_page(comparison: Comparison, tolerance_pct: float, compared: str) -> str:
    word, _, text = verdict_sentence(comparison, tolerance_pct).partition(": ")
    return filled(
        "comparison.html",
        ["ccbench.compare"],
        word=word,
        text=text,
        tone={Exit.OK: "good", Exit.INCONCLUSIVE: "undecided"}.get(comparison.assessment.exit_code, "bad"),
        compared=compared,
        warnings=comparison.warnings,
        grids=[*cause_grids(comparison), *row_grids(comparison.changes)],
    )
