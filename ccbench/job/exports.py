"""A measuring command's files that hold a verdict: until it has one, they must not show an earlier run's."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from ccbench.results.files import STDOUT, write_whole
from ccbench.results.outputs import Output, outputs_of, prepare, withdraw_success
from ccbench.results.records import Row
from ccbench.results.verdict_files import EXCLUDE_FILE, VERDICT_FILES, write_hosts
from ccbench.results.writers import JSONL, csv_of
from ccbench.settings.resolve import Settings


def prepare_outputs(
    settings: Settings, row: type[Row], own: Sequence[Output] = (), inputs: Iterable[str | None] = ()
) -> None:
    """Those that every measuring command has, and its `own`."""
    prepare([*own, *outputs_of(settings, csv=csv_of(row), jsonl=JSONL, **VERDICT_FILES)], inputs)


def mark_as_running(settings: Settings) -> None:
    """Once a run can no longer be refused. Should it be killed, its files then say that it gave no verdict."""
    for output in outputs_of(settings, **VERDICT_FILES):
        if output.kind.while_running:
            write_whole(output.name, output.kind.while_running(output.name))
        elif output.name != STDOUT and not Path(output.name).exists():
            write_whole(output.name, output.kind.without_verdict(output.name))


def note_blame(settings: Settings, hosts: Sequence[str]) -> None:
    """Should the run be killed from here on, the exclude file still has the hosts that it has blamed so far."""
    for output in outputs_of(settings, exclude_file=EXCLUDE_FILE):
        with contextlib.suppress(OSError):  # the run goes on, and reports it when it writes its verdict
            write_hosts(output.name, hosts, finished=False)


def stand_in_for_rank_0(settings: Settings) -> None:
    """It was lost, or never started. Where its files can be reached from here, they must not say that all is well."""
    for output in outputs_of(settings, **VERDICT_FILES):
        with contextlib.suppress(OSError):
            if output.kind is EXCLUDE_FILE and not Path(output.name).exists():
                write_whole(output.name, output.kind.without_verdict(output.name))
            withdraw_success(output.name, output.kind, is_running=True)
