"""The results that users bring to accept, compare and report."""

from collections.abc import Sequence
from typing import Annotated

import typer

from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.core import units
from ccbench.core.errors import FlagError, parsed, suggestion
from ccbench.core.text import printable
from ccbench.job.diagnostics import say
from ccbench.read import read_results
from ccbench.results.stored import StoredRun

TestOption = Annotated[
    str | None,
    typer.Option("--test", metavar="TEST", help="The collective of a reference tool's log that does not name it."),
]

NranksOption = Annotated[
    str | None,
    typer.Option("--nranks", metavar="N", help="The rank count of a reference tool's log that does not give it."),
]

RunIds = Annotated[list[str] | None, typer.Option("--run-id", metavar="ID", help="Take only this run. Repeatable.")]


def read_runs(
    names: Sequence[str], test: str | None, nranks: str | int | None, run_ids: Sequence[str] | None = None
) -> list[StoredRun]:
    """Says on stderr what could not be read, and what was left out."""

    test = test and parsed("--test", test.removesuffix("_perf"), units.choice(COLLECTIVES, ALIASES))
    count = None if nranks is None else parsed("--nranks", str(nranks), units.rank_count)
    runs = [stored for name in dict.fromkeys(names) for stored in read_results(name, test=test or None, nranks=count)]
    for stored in runs:
        for warning in stored.warnings:
            say(printable(f"{stored.source} {warning}"))
    known = {stored.run.run_id: None for stored in runs}
    for run_id in run_ids or ():
        if run_id not in known:
            hint = suggestion(run_id, list(known)[-20:])
            raise FlagError(f"--run-id {run_id[:60]!r} is not in {', '.join(names[:3])}; {hint}")
    return [stored for stored in runs if not run_ids or stored.run.run_id in run_ids]
