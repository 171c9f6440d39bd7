"""The files that `ccbench accept` leaves for CI and the scheduler."""

import os
from collections.abc import Sequence

from ccbench.analysis.accept import singled_out
from ccbench.cli import files
from ccbench.config.accept import AcceptSettings
from ccbench.config.resolve import Settings
from ccbench.config.suite import Suite
from ccbench.errors import parsed
from ccbench.job.launchers import own_rank
from ccbench.render import verdicts
from ccbench.results.exclude import write_hosts
from ccbench.results.records import CheckRow
from ccbench.results.writers import STDOUT, check_writable
from ccbench.text import printable

UNKNOWN_HOST = "unknown"
"""Stands in the exclude file of a run that broke before it knew its hosts."""


def check_outputs(settings: Settings, inputs: Sequence[str]) -> None:
    if own_rank(os.environ):
        return  # only rank 0 writes them, and its host may be the only one with that folder
    taken = [*inputs, *(name for key in ("csv", "jsonl") if (name := settings.values[key]))]
    outputs = settings.of(AcceptSettings)
    if STDOUT in (outputs.junit, outputs.exclude_file):
        raise settings.refuse("junit" if outputs.junit == STDOUT else "exclude_file", "must be a file; name one")
    if outputs.junit:
        files.check_replaceable("--junit", outputs.junit, "<", taken)
        taken.append(outputs.junit)
    if outputs.exclude_file:
        parsed("--exclude-file", outputs.exclude_file, check_writable)
        files.refuse_input("--exclude-file", outputs.exclude_file, taken)


def write_outputs(outputs: AcceptSettings, suite: Suite, rows: Sequence[CheckRow], suspects: Sequence[str]) -> None:
    """`suspects` are the hosts of a run that broke. They are listed where it singled out none."""
    if outputs.junit:
        files.write(outputs.junit, verdicts.junit(suite.name, rows))
    if outputs.exclude_file:
        write_hosts(
            outputs.exclude_file, [printable(host) for host in singled_out(rows) or suspects], finished=not suspects
        )
