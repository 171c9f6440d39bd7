"""`ccbench report`."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from ccbench.cli import files
from ccbench.errors import FlagError, UsageError, parsed

if TYPE_CHECKING:
    from ccbench.results.records import Row
    from ccbench.results.stored import StoredRun


def command(
    names: Annotated[list[str], typer.Argument(metavar="FILE...", help="Our CSV or JSONL, or peers' logs.")],
    csv: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append the rows to this CSV file; - replaces the table.")
    ] = None,
    rows: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="For --csv, whose rows: run, links, overlap, probe or accept.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a ticket.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Write one page that needs no network.")] = None,
    run_id: files.RunIds = None,
    test: files.Test = None,
    nranks: files.Nranks = None,
) -> int:
    """Shows results as a table, or converts them. Logs of nccl-tests, rccl-tests, hccl_demo and OSU are read too."""
    from ccbench.analysis.report import report_of
    from ccbench.render import report as render
    from ccbench.results.writers import STDOUT, check_writable

    if [csv, html].count(STDOUT) + markdown > 1:
        raise FlagError("only one of --markdown, --csv - and --html - can have standard output; name a file")
    if rows and not csv:
        raise FlagError("--rows chooses what --csv writes; add --csv FILE")
    if html:
        files.check_replaceable("--html", html, "<", [*names, *filter(None, [csv])])
    if csv and csv != STDOUT:
        parsed("--csv", csv, check_writable)
        files.refuse_input("--csv", csv, names)
    gc.disable()  # nothing here makes cycles, and the collector would walk a million rows again and again
    runs = files.read_runs(names, test, nranks, run_id)
    if csv:
        _write_csv(csv, runs, _kind(runs, rows))
    if csv and not html and not markdown:
        return 0
    report = report_of(runs)
    if html:
        from ccbench.render.page import page

        files.write(html, page(report))
    if markdown or not html:
        print(render.markdown(report) if markdown else render.text(report))
    elif STDOUT not in (csv, html):
        print(f"{report.verdict.word}: see {html}")
    return 0


def _kind(runs: Sequence[StoredRun], wanted: str | None) -> type[Row]:
    from ccbench.config import units
    from ccbench.results.records import ROWS_OF_COMMAND

    kinds = {kind for stored in runs for kind in set(map(type, stored.rows))}
    present = [command for command, kind in ROWS_OF_COMMAND.items() if kind in kinds]
    if wanted:
        if (command := parsed("--rows", wanted, units.choice(ROWS_OF_COMMAND))) not in present:
            raise FlagError(f"--rows {command}: the files hold no such rows; they have {', '.join(present) or 'none'}")
        return ROWS_OF_COMMAND[command]
    commands = [command for command in present if command in {stored.run.command for stored in runs}] or present
    if len(commands) > 1:
        raise UsageError(
            f"the files hold rows of {' and '.join(commands)} and a CSV holds one kind; choose with --rows"
        )
    return ROWS_OF_COMMAND[commands[0] if commands else "run"]


def _write_csv(name: str, runs: Sequence[StoredRun], kind: type[Row]) -> None:
    from ccbench.results import encode, writers
    from ccbench.results.convert import csv_chunks

    layout = parsed("--csv", name, lambda name: writers.csv_layout(name, kind))
    file = writers.LineFile(name, encode.csv_line(*layout))
    file.append("")
    for chunk in csv_chunks(runs, kind, *layout):
        file.append(chunk)
    for stored in runs:
        if not stored.complete:
            files.warn(f"run {stored.name} is incomplete: {stored.lacks}")
