"""`ccbench compare`."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import typer

from ccbench.cli.options import Labels, NranksOption, TestOption, labelled, read_runs
from ccbench.compare import files
from ccbench.compare.assess import assess
from ccbench.compare.traces import Traces, between, through
from ccbench.compare.view import comparison_lines, comparison_markdown, verdict_sentence
from ccbench.core import units
from ccbench.core.errors import FlagError, UsageError, parsed, suggestion
from ccbench.core.text import printable
from ccbench.job.diagnostics import say
from ccbench.measure.engine import collector_paused
from ccbench.results.files import STDOUT, write_whole
from ccbench.results.junit import JUNIT
from ccbench.results.outputs import outputs_of_flags, prepare
from ccbench.results.stored import StoredRun
from ccbench.results.verdict_files import COMPARISON, EXCLUDE_FILE, PAGE, write_hosts
from ccbench.verdict.runs import in_order, with_one_spelling
from ccbench.views.terminal import show

EXAMPLES = (
    "ccbench compare before.jsonl after.jsonl --tolerance 10%",
    "ccbench compare history.jsonl --junit compare.xml",
    "ccbench compare history.jsonl --since 2026-03-01",
)


@collector_paused()  # the garbage collector would walk a million rows again and again
def command(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="Our CSV or JSONL, a reference tool's log, or a folder of them.")
    ],
    new: Annotated[
        str | None, typer.Argument(metavar="[NEW]", help="The runs to judge. Without it, BASE is a history of runs.")
    ] = None,
    tolerance: Annotated[str, typer.Option(metavar="PERCENT", help="How much slower a row may be.")] = "5%",
    base_run: Annotated[str | None, typer.Option(metavar="ID", help="Take only this run of BASE.")] = None,
    new_run: Annotated[str | None, typer.Option(metavar="ID", help="Judge this run, and not the latest.")] = None,
    label: Labels = None,
    base_label: Annotated[str | None, typer.Option(metavar="TEXT", help="Pick BASE's runs by label.")] = None,
    new_label: Annotated[str | None, typer.Option(metavar="TEXT", help="Pick NEW's runs by label.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="ID|DATE", help="Begin the history at this run or day, to accept a step.")
    ] = None,
    csv: Annotated[str | None, typer.Option(metavar="FILE", help="Write every row; - replaces the table.")] = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Write the verdicts as JUnit XML.")] = None,
    exclude_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the hosts that alone got slower, one a line.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a ticket.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write one page that needs no network.")] = None,
    test: TestOption = None,
    nranks: NranksOption = None,
) -> int:
    """Shows whether NEW is slower than BASE, row by row, and what differs between the runs.

    Given one file or folder, it judges the latest run against the earlier ones, and names the run at which it got
    slower. It exits 1 if a row is missing, or slower by more than both the tolerance and BASE's noise, and 5 if there
    are too few runs to decide.
    """

    if [csv, html].count(STDOUT) + markdown > 1:
        raise FlagError("only one of --markdown, --csv - and --html - can have standard output; name a file")
    outputs = {"csv": (csv, COMPARISON), "junit": (junit, JUNIT), "exclude_file": (exclude_file, EXCLUDE_FILE)}
    prepare(outputs_of_flags(**outputs, html=(html, PAGE)), [base, new])
    tolerance_pct = parsed("--tolerance", tolerance, units.percent)
    is_history = not (new or base_run or base_label or new_label)
    if since and not is_history:
        raise FlagError("--since is for a history: one file, without --base-run, --base-label and --new-label")
    base_runs = labelled(read_runs([base], test, nranks), label)
    if is_history:
        history = _part_of_history(in_order(with_one_spelling(base_runs)), since, new_run)
        traces, compared = through(history), f"{base}: run {history[-1].name}"
    else:
        new_runs = labelled(read_runs([new], test, nranks), label) if new and new != base else base_runs
        new_runs = _chosen(new_runs, "new", new_run, new_label)
        base_runs = _chosen(base_runs, "base", base_run, base_label)
        traces, compared = _of_two(base, base_runs, new or base, new_runs), f"{new or base} against {base}"
    comparison = assess(traces, tolerance_pct)
    if exclude_file:
        write_hosts(exclude_file, comparison.assessment.blamed, comparison.assessment.is_finished)
    texts = {
        junit: partial(files.as_junit, comparison, tolerance_pct),
        csv: partial(files.as_csv, comparison),
        html: partial(files.as_page, comparison, tolerance_pct, compared),
    }
    for name in sorted(filter(None, texts), key=STDOUT.__eq__):  # standard output last: its reader may stop early
        write_whole(name, texts[name]())
    if STDOUT in (csv, html):
        say(verdict_sentence(comparison, tolerance_pct))
    elif markdown:
        print(comparison_markdown(comparison, tolerance_pct))
    else:
        show(*comparison_lines(comparison, tolerance_pct))
    return comparison.assessment.exit_code


def _place_of(runs: Sequence[StoredRun], flag: str, run_id: str) -> int:
    ids = [stored.run.run_id for stored in runs]
    if run_id not in ids:
        raise FlagError(
            printable(f"{flag} {run_id[:60]!r} is not in {runs[0].source}; {suggestion(run_id, ids[-20:])}")
        )
    return ids.index(run_id)


def _chosen(runs: list[StoredRun], side: str, run_id: str | None, label: str | None) -> list[StoredRun]:
    runs = labelled(runs, [label] if label else None, f"--{side}-label")
    return [runs[_place_of(runs, f"--{side}-run", run_id)]] if run_id else runs


def _part_of_history(runs: list[StoredRun], since: str | None, last_id: str | None) -> list[StoredRun]:
    if last_id:
        runs = runs[: _place_of(runs, "--new-run", last_id) + 1]
    if not since:
        return runs
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", since):
        return runs[_place_of(runs, "--since", since) :]
    first = next((at for at, stored in enumerate(runs) if stored.started >= since), None)
    if first is None:
        raise FlagError(f"--since {since}: no run is known to have started on or after that day; give a run's id")
    return runs[first:]


def _of_two(base: str, base_runs: list[StoredRun], new: str, new_runs: list[StoredRun]) -> Traces:
    traces = between(base_runs, new_runs)
    is_wrong = any(row.is_wrong or row.wrong_compute for stored in new_runs for row in stored.measurements)
    is_sound = all(stored.complete for stored in new_runs) and not is_wrong
    if is_sound and not traces.no_baseline and not any(trace.new for trace in traces.rows):
        for name, runs in ((base, base_runs), (new, new_runs)):
            rows = [row for stored in runs for row in stored.measurements]
            if rows and all(row.raw_figure is None for row in rows):
                problem = f"the rows of {name}, such as {rows[0].title}, have no figure to compare"
                raise UsageError(printable(f"{problem}; `ccbench report` gives their verdict"))
        examples = f"one has {_first_title(base_runs)}, the other {_first_title(new_runs)}"
        problem = f"{base} and {new} have no measurement in common: {examples}"
        raise UsageError(printable(f"{problem}; compare runs of the same tests, ranks and sizes"))
    return traces


def _first_title(runs: Sequence[StoredRun]) -> str:
    return next((row.title for stored in runs for row in stored.measurements), "no figures")
