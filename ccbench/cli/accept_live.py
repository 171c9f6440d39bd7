"""`ccbench accept` on a cluster."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ccbench.analysis.accept import COMPLETE
from ccbench.analysis.live import SuiteJudge
from ccbench.benchmarks import suite as benchmark
from ccbench.cli import files
from ccbench.cli.accept_outputs import UNKNOWN_HOST, write_outputs
from ccbench.config import catalog, resolve
from ccbench.config.accept import AcceptSettings, stray_variables
from ccbench.config.job import JobSettings
from ccbench.config.resolve import Settings
from ccbench.config.suite import Suite
from ccbench.errors import DeviceError, Exit, UsageError
from ccbench.job.launchers import own_rank
from ccbench.render.suite_view import SuiteView
from ccbench.results.records import CheckRow, Finding


class _WritingJudge(SuiteJudge):
    """Writes the files before any rank is sent home: its launcher may then kill rank 0."""

    def __init__(self, suite: Suite, outputs: AcceptSettings) -> None:
        super().__init__(suite)
        self._write = partial(write_outputs, outputs, suite)

    def conclude(self, failure: Finding | None) -> Iterator[CheckRow | Finding]:
        yield from super().conclude(failure)
        suspects = [host.name for host in self.run.hosts] or [UNKNOWN_HOST]
        try:
            self._write(self.verdicts, suspects if failure else ())
        except OSError as error:
            files.warn(text := f"cannot write {error.filename or 'the verdicts'}: {error.strerror}")
            yield Finding(topic="failure", text=text, exit_code=Exit.BROKE)


def run(suite: Suite, settings: Settings, dry_run: bool) -> int:
    from ccbench.job.launch import launch
    from ccbench.job.recorder import Recorder, new_run

    measurements = benchmark.measurements_of(suite)
    stray = stray_variables(catalog.GROUPS, os.environ)
    notes = [f"ignored, since a check's settings come from the suite alone: {', '.join(stray)}"] if stray else []
    if dry_run:
        return _show_plan(suite, settings, notes)
    resolve.refuse_misspelt_variables(catalog.known_variables(), os.environ)
    job, outputs, rank = settings.of(JobSettings), settings.of(AcceptSettings), own_rank(os.environ)
    host = job.host_name or socket.gethostname()
    unfinished = partial(write_outputs, outputs, suite, [CheckRow(check=COMPLETE, status="failed", reason="it is not")])

    def vet(nranks: int) -> None:
        benchmark.vet(suite, measurements, nranks)
        if not rank:
            unfinished([host])  # so that no earlier PASS stands, should this rank be killed

    judge, view, described = _WritingJudge(suite, outputs), SuiteView(suite), {"suite": suite.record}
    try:
        code = launch("accept", settings, benchmark.stages_of(measurements, job, notes), view, judge, vet, described)
    except DeviceError as error:  # found before any rank was started
        recorder = Recorder(
            new_run("accept", job, {**settings.values, **described}, "", job.nranks or 0), job, view, judge
        )
        failure = Finding(topic="device", text=str(error), hosts=error.hosts or (host,), exit_code=Exit.USAGE)
        return recorder.finish(failure)
    if rank and code == Exit.BROKE:
        # Rank 0 may never have started, and then it is the one to name.
        with suppress(OSError, UsageError):
            if outputs.exclude_file and not (
                Path(outputs.exclude_file).exists() and Path(outputs.exclude_file).stat().st_size
            ):
                unfinished([os.environ.get("MASTER_ADDR") or host])
    return code


def _show_plan(suite: Suite, settings: Settings, notes: Sequence[str]) -> int:
    from ccbench.render.dry_run import settings_table
    from ccbench.render.grid import Grid, as_text
    from ccbench.render.inventory import keys_of

    rows = [
        [check.name, keys_of({**check.written, **({"env": dict(check.env)} if check.env else {})})]
        for check in suite.checks
    ]
    print(
        settings_table(settings),
        as_text(Grid(f"plan of {suite.name}, in order", ["check", ""], rows, notes)),
        sep="\n\n",
    )
    return 0
