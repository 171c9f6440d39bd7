"""A comparison as CSV, JUnit XML and a page. Each is one function from the comparison to the file's text."""

from collections import defaultdict
from xml.etree import ElementTree

from ccbench.compare.comparison import Change, Comparison
from ccbench.compare.view import grids, last_line, row_name, step_line, verdict_word
from ccbench.core import __version__
from ccbench.core.errors import Exit
from ccbench.core.masking import printable
from ccbench.core.text import clock_time, joined, some, utc_now
from ccbench.results.csv_format import csv_line
from ccbench.results.stored import conditions_in_words
from ccbench.results.writers import starts_with

COLUMNS = (
    *("kind", "series", "stage", "conditions", "point", "unit", "base", "new", "ratio"),
    *("base_busbw_GBps", "new_busbw_GBps", "noise_pct", "base_runs", "verdict", "since_run_id", "exit_code"),
)
IS_COMPARISON = starts_with(",".join(COLUMNS[:5]), "does not hold a comparison")
_JUNIT_TAGS = {
    **dict.fromkeys(("wrong", "slower", "missing"), "failure"),
    **dict.fromkeys(("undecided", "unsteady"), "error"),  # CI would show a case that was skipped as green
}


def as_csv(comparison: Comparison) -> str:
    """Each line has the whole comparison's exit code, since a run that broke fails it whatever its rows say."""
    run_ids = {step.number: step.stored.run.run_id for step in comparison.steps}
    lines, code = [csv_line(COLUMNS)], int(comparison.exit_code)
    for change in comparison.changes:
        example, base, new = change.series.example, change.base, change.new
        what = example.KIND, example.title, example.stage, conditions_in_words(example), change.at, example.figure_unit
        figures = base.value, new and new.value, change.ratio, base.busbw_GBps, new and new.busbw_GBps
        verdict = change.noise_pct, base.runs, change.verdict, run_ids.get(change.since), code
        lines.append(csv_line((*what, *figures, *verdict)))
    return "".join(lines)


def as_junit(comparison: Comparison, tolerance_pct: float) -> str:
    """A case for the comparison as a whole, and one for each series."""
    whole = {Exit.OK: "", Exit.INCONCLUSIVE: "error"}.get(comparison.exit_code, "failure")
    steps = (step_line(comparison, step) for step in comparison.steps)
    cases = {"the latest run": (whole, joined(last_line(comparison, tolerance_pct), *steps, by="; "))}
    by_series: dict[str, list[Change]] = defaultdict(list)
    for change in comparison.changes:
        example = change.series.example
        by_series[joined(example.stage, example.title, conditions_in_words(example))].append(change)
    for name, changes in by_series.items():
        bad = [change for change in changes if change.verdict in _JUNIT_TAGS]
        tags = {_JUNIT_TAGS[change.verdict] for change in bad}
        said = (joined(row_name(c), verdict_word(c), f"{c.ratio:.3f}x" if c.ratio else "", by=" ") for c in bad)
        cases[name] = "failure" if "failure" in tags else "error" if tags else "", some(said, 30)
    all_tags = [tag for tag, _ in cases.values()]
    counts = {"tests": len(cases), "failures": all_tags.count("failure"), "errors": all_tags.count("error")}
    root = ElementTree.Element("testsuites", {name: str(count) for name, count in counts.items()})
    suite = ElementTree.SubElement(root, "testsuite", {"name": "ccbench compare", **root.attrib})
    for name, (tag, text) in cases.items():
        case = ElementTree.SubElement(suite, "testcase", name=printable(name), classname="ccbench compare")
        if tag:
            ElementTree.SubElement(case, tag, message=printable(text)).text = printable(text)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def as_page(comparison: Comparison, tolerance_pct: float, compared: str) -> str:
    import jinja2  # late, since most comparisons write no page

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ccbench.compare"),
        autoescape=True,
        finalize=lambda value: printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    word, _, text = last_line(comparison, tolerance_pct).partition(": ")
    return environment.get_template("comparison.html").render(
        word=word,
        text=text,
        tone={Exit.OK: "good", Exit.INCONCLUSIVE: "undecided"}.get(comparison.exit_code, "bad"),
        compared=compared,
        warnings=comparison.warnings,
        grids=list(grids(comparison, causes_first=True)),
        version=__version__,
        made=clock_time(utc_now()),
    )
