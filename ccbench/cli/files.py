"""What accept, compare and report share: the files that users bring, and those that they ask for."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ccbench.errors import FlagError, parsed, suggestion

if TYPE_CHECKING:
    from ccbench.results.stored import StoredRun


Test = Annotated[
    str | None, typer.Option("--test", metavar="TEST", help="The collective of a peer's log that does not name it.")
]
Nranks = Annotated[
    str | None, typer.Option("--nranks", metavar="N", help="The rank count of a peer's log that does not give it.")
]
RunIds = Annotated[list[str] | None, typer.Option("--run-id", metavar="ID", help="Take only this run. Repeatable.")]


def read_runs(
    names: Sequence[str], test: str | None, nranks: str | int | None, run_ids: Sequence[str] | None = None
) -> list[StoredRun]:
    """Says on stderr what could not be read, and what was left out."""
    from ccbench.collectives.definitions import ALIASES, COLLECTIVES
    from ccbench.config import units
    from ccbench.results.read import read_results

    test = test and parsed("--test", test.removesuffix("_perf"), units.choice(COLLECTIVES, ALIASES))
    count = None if nranks is None else parsed("--nranks", str(nranks), units.rank_count)
    runs = [stored for name in dict.fromkeys(names) for stored in read_results(name, test=test or None, nranks=count)]
    for stored in runs:
        for warning in stored.warnings:
            warn(f"{stored.source} {warning}")
    known = {stored.run.run_id: None for stored in runs}
    for run_id in run_ids or ():
        if run_id not in known:
            hint = suggestion(run_id, list(known)[-20:])
            raise FlagError(f"--run-id {run_id[:60]!r} is not in {', '.join(names[:3])}; {hint}")
    return [stored for stored in runs if not run_ids or stored.run.run_id in run_ids]


def warn(text: str) -> None:
    from ccbench.text import printable

    print(f"ccbench: {printable(text)}", file=sys.stderr)


def check_replaceable(flag: str, name: str, start: str, inputs: Sequence[str] = ()) -> None:
    """A file that is written whole may replace only one of its own kind, so that a slip costs no results."""
    from ccbench.results.writers import STDOUT, check_writable

    if name != STDOUT:
        parsed(flag, name, check_writable)
        refuse_input(flag, name, inputs)
        if Path(name).is_file():
            with Path(name).open(errors="replace") as file:
                if (head := file.read(200).lstrip()) and not head.startswith(start):
                    raise FlagError(f"{flag} {name} exists and holds something else; name a new file")


def refuse_input(flag: str, name: str, inputs: Sequence[str]) -> None:
    if Path(name).resolve() in {Path(other).resolve() for other in inputs}:
        raise FlagError(f"{flag} {name} is also used for something else here; name another file")


def write(name: str, text: str) -> None:
    if name == "-":
        sys.stdout.write(text)
    else:
        Path(name).write_text(text, encoding="utf-8", errors="backslashreplace")
