"""Stored runs as our CSV."""

from collections.abc import Sequence

from ccbench.benchmarks.registry import DEFAULT, row_kinds
from ccbench.core import units
from ccbench.core.errors import FlagError, UsageError, parsed
from ccbench.job.diagnostics import say
from ccbench.results.csv_format import csv_line, csv_lines
from ccbench.results.files import LineFile
from ccbench.results.records import Row
from ccbench.results.stored import StoredRun
from ccbench.results.writers import csv_layout, require_load_columns


def kind_to_convert(runs: Sequence[StoredRun], wanted: str | None) -> type[Row]:
    kinds = {kind for stored in runs for kind in set(map(type, stored.rows))}
    present = [command for command, kind in row_kinds().items() if kind in kinds]
    if wanted:
        if (command := parsed("--rows", wanted, units.choice(row_kinds()))) not in present:
            raise FlagError(f"--rows {command}: the files hold no such rows; they have {', '.join(present) or 'none'}")
        return row_kinds()[command]
    commands = [command for command in present if command in {stored.run.command for stored in runs}] or present
    if len(commands) > 1:
        raise UsageError(
            f"the files hold rows of {' and '.join(commands)} and a CSV holds one kind; choose with --rows"
        )
    return row_kinds()[commands[0] if commands else DEFAULT]


def write_csv(name: str, runs: Sequence[StoredRun], kind: type[Row]) -> None:
    if any(row.load for stored in runs for row in stored.measurements if type(row) is kind):
        require_load_columns(name, kind)
    layout = csv_layout(name, kind)
    file = LineFile(name, csv_line(*layout))
    file.append("")  # the header, even if there are no rows
    for stored in runs:
        for lines in csv_lines(stored, kind, *layout):
            file.append(lines)
        if not stored.complete:
            say(f"run {stored.name} is incomplete: {stored.lacks}")
