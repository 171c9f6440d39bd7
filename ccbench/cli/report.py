"""`ccbench report`."""

from typing import Annotated

import typer

from ccbench.benchmarks.registry import assess_all, row_kinds
from ccbench.cli.options import Labels, NranksOption, RunIds, TestOption, labelled, read_runs
from ccbench.core.errors import FlagError
from ccbench.core.text import printable
from ccbench.measure.engine import collector_paused
from ccbench.report.convert import kind_to_convert, write_csv
from ccbench.report.tables import Report
from ccbench.report.text import report_markdown, report_text
from ccbench.results.files import STDOUT, write_whole
from ccbench.results.outputs import outputs_of_flags, prepare
from ccbench.results.verdict_files import METRICS, PAGE
from ccbench.results.writers import csv_of
from ccbench.views.terminal import show

EXAMPLES = (
    "ccbench report accept.jsonl --html accept.html",
    "ccbench report run.jsonl nccl-tests.log --markdown",
    "ccbench report train.log",
)


@collector_paused()  # the garbage collector would walk a million rows again and again
def command(
    names: Annotated[list[str], typer.Argument(metavar="FILE...", help="Our CSV or JSONL, or reference tools' logs.")],
    csv: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append the rows to this CSV file; - replaces the table.")
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help=f"Which command's rows --csv writes: {', '.join(row_kinds())}."),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a ticket.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write one HTML page that works offline.")] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the verdict and figures for node-exporter, as NAME.prom.")
    ] = None,
    run_id: RunIds = None,
    label: Labels = None,
    test: TestOption = None,
    nranks: NranksOption = None,
) -> int:
    """Shows results as a table, or converts them. Logs of nccl-tests, rccl-tests, hccl_demo and OSU are read too.

    Given the logs of a job that failed, such as a training job, it finds the first real error and its likely cause.
    """

    if [csv, html].count(STDOUT) + markdown > 1:
        raise FlagError("only one of --markdown, --csv - and --html - can have standard output; name a file")
    if rows and not csv:
        raise FlagError("--rows chooses what --csv writes; add --csv FILE")
    prepare(outputs_of_flags(prometheus=(prometheus, METRICS), html=(html, PAGE)), [*names, csv])
    runs = labelled(read_runs(names, test, nranks, run_id, library_logs=not (csv or prometheus)), label)
    if csv:  # checked only now, when the kind of row and the files inside any folders are known
        kind = kind_to_convert(runs, rows)
        prepare(outputs_of_flags(csv=(csv, csv_of(kind))), [*names, *{stored.source for stored in runs}])
        if csv != STDOUT:
            write_csv(csv, runs, kind)
    if prometheus or html or markdown or not csv:
        overall = assess_all(runs)
        if prometheus:
            from ccbench.report.prometheus import metrics

            write_whole(prometheus, metrics(prometheus, overall))
        if html or markdown or not prometheus:
            _show(Report.of(overall), markdown, html, csv == STDOUT)
    if csv == STDOUT:  # last, since its reader may stop early
        write_csv(csv, runs, kind)
    return 0


def _show(report: Report, markdown: bool, html: str | None, stdout_is_taken: bool) -> None:
    if html:
        from ccbench.report.page import page

        write_whole(html, page(report))
    if markdown or not html:
        print(report_markdown(report) if markdown else report_text(report))
    elif html != STDOUT and not stdout_is_taken:
        show(printable(f"{report.verdict.word}: see {html}"))
