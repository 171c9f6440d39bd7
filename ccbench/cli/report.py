"""`ccbench report`."""

from functools import partial
from typing import Annotated

import typer

from ccbench.benchmarks.registry import row_kinds
from ccbench.cli.options import NranksOption, RunIds, TestOption, read_runs
from ccbench.core.errors import FlagError, parsed
from ccbench.report.convert import kind_to_convert, write_csv
from ccbench.report.tables import report_markdown, report_of, report_text
from ccbench.results.writers import IS_PAGE, STDOUT, check_output, write_whole


def command(
    names: Annotated[list[str], typer.Argument(metavar="FILE...", help="Our CSV or JSONL, or reference tools' logs.")],
    csv: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append the rows to this CSV file; - replaces the table.")
    ] = None,
    rows: Annotated[
        str | None, typer.Option(metavar="COMMAND", help=f"For --csv, whose rows: {', '.join(row_kinds())}.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a ticket.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write one page that needs no network.")] = None,
    run_id: RunIds = None,
    test: TestOption = None,
    nranks: NranksOption = None,
) -> int:
    """Shows results as a table, or converts them. Logs of nccl-tests, rccl-tests, hccl_demo and OSU are read too."""

    if [csv, html].count(STDOUT) + markdown > 1:
        raise FlagError("only one of --markdown, --csv - and --html - can have standard output; name a file")
    if rows and not csv:
        raise FlagError("--rows chooses what --csv writes; add --csv FILE")
    for flag, name, holds, other in (("--html", html, IS_PAGE, csv), ("--csv", csv, None, html)):
        if name:
            parsed(flag, name, partial(check_output, holds=holds, others=[*names, other], may_be_stdout=True))
    runs = read_runs(names, test, nranks, run_id)
    if csv:
        write_csv(csv, runs, kind_to_convert(runs, rows))
    if csv and not html and not markdown:
        return 0
    report = report_of(runs)
    if html:
        from ccbench.report.page import page

        write_whole(html, page(report))
    if markdown or not html:
        print(report_markdown(report) if markdown else report_text(report))
    elif STDOUT not in (csv, html):
        print(f"{report.verdict.word}: see {html}")
    return 0
