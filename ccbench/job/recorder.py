"""On rank 0's supervisor: passes the records to the files and the view, and works out the outcome."""

import os
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any, Protocol

from ccbench.config.job import JobSettings
from ccbench.config.resolve import Settings
from ccbench.errors import Exit, UsageError
from ccbench.job import culprit
from ccbench.job.once import say
from ccbench.job.roster import Roster
from ccbench.job.stage import Planned
from ccbench.results import writers
from ccbench.results.outcome import sum_up
from ccbench.results.records import ROWS_OF_COMMAND, Finding, Record, Row, Run
from ccbench.results.writers import ResultFiles

View = Callable[[Record], None]
"""Shows a `Run`, then rows and findings, then an `Outcome`. A failure's finding is printed before it gets there."""


class Judge(Protocol):
    """Derives further records. It outlives the workers, so it also has its say when a run breaks."""

    def see(self, record: Run | Row | Finding) -> Iterable[Row | Finding]: ...
    def conclude(self, failure: Finding | None) -> Iterable[Row | Finding]: ...


def check_result_files(command: str, settings: Settings) -> None:
    job = settings.of(JobSettings)
    writers.refuse_same_file(job.csv, job.jsonl)
    for key, name in (("csv", job.csv), ("jsonl", job.jsonl)):
        try:
            if name and name != writers.STDOUT:
                writers.check_writable(name)
                if key == "csv":
                    writers.csv_layout(name, ROWS_OF_COMMAND[command])
                else:
                    writers.check_jsonl(name)
        except ValueError as error:
            raise settings.refuse(key, str(error)) from None


def new_run(command: str, settings: JobSettings, described: dict[str, Any], launcher: str, nranks: int) -> Run:
    now = datetime.now(timezone.utc)
    return Run(
        run_id=f"{now:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}",
        command=command,
        label=settings.label,
        started=now.isoformat(timespec="seconds"),
        launcher=launcher,
        nranks=nranks,
        settings=described,
    )


def as_planned(run: Run, roster: Roster, planned: Planned) -> Run:
    return replace(
        run,
        backend=roster.backend,
        device=roster.device,
        versions=roster.hosts[0].versions,
        tuning=roster.hosts[0].tuning,
        hosts=roster.hosts,
        ranks=roster.ranks,
        rows_planned=planned.rows,
        notes=roster.notes + planned.notes,
    )


class Recorder:
    def __init__(self, run: Run, settings: JobSettings, view: View, judge: Judge | None) -> None:
        self.refusal: Finding | None = None
        self._run = run
        self._files = ResultFiles(ROWS_OF_COMMAND[run.command], settings.csv, settings.jsonl)
        self._view: View | None = None if self._files.take_stdout else view
        self._judge = judge
        self._roster: Roster | None = None
        self._begun = False
        self._began_at = time.monotonic()
        self._rows = 0
        self._statuses: Counter[str] = Counter()
        self._worst: Finding | None = None
        self._lost: Finding | None = None

    def hold_refusal(self, error: UsageError) -> None:
        """The other ranks cannot know of it, so it waits until they have joined and can be sent home."""
        self.refusal = culprit.refusal(str(error))

    def take(self, message: object) -> Finding | None:
        """Takes what the worker sent. Returns the failure, if output can no longer be written."""
        if isinstance(message, Roster):
            self._roster = message
        elif isinstance(message, Planned) and self._begun:
            for note in message.notes:
                self._pass_on(Finding(topic="note", text=note))
        elif isinstance(message, Planned) and self._roster:
            self._begin(as_planned(self._run, self._roster, message))
        elif isinstance(message, Row | Finding):
            self._pass_on(message)
        return self._lost

    def _begin(self, run: Run) -> None:
        self._run, self._begun = run, True
        self._pass_on(run)

    def _pass_on(self, record: Run | Row | Finding) -> None:
        self._emit(record)
        for derived in self._judge.see(record) if self._judge else ():
            self._emit(derived)

    def _emit(self, record: Record) -> None:
        self._rows += isinstance(record, Row)
        if isinstance(record, self._files.kind) or (
            isinstance(record, Row) and record.status == "wrong" and self._run.command == "accept"
        ):
            self._statuses[record.status] += 1
        elif isinstance(record, Finding) and record.exit_code > (self._worst.exit_code if self._worst else 0):
            self._worst = record
        problem = self._files.write(self._run, record)
        try:
            if self._view and (self._run.ranks or not isinstance(record, Run)):
                self._view(record)
                sys.stdout.flush()
        except OSError as error:
            problem, self._view = f"cannot write to standard output: {error.strerror}", None
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if problem and not self._lost:
            self._lost = culprit.breakage(problem)

    def finish(self, failure: Finding | None) -> int:
        failure = self.refusal or failure
        # Whoever accepts a cluster has not mistyped a missing device: it is the verdict.
        verdict = failure and failure.topic == "device" and self._run.command == "accept"
        if failure and failure.exit_code == Exit.USAGE and not self._begun and not verdict:
            say(failure.text)
            return Exit.USAGE
        if not self._begun:
            self._begin(self._run)
        if failure:
            failure = replace(failure, exit_code=Exit.VERDICT if verdict else Exit.BROKE)
            say(failure.text)
            self._emit(failure)
        for derived in self._judge.conclude(failure) if self._judge else ():
            self._emit(derived)
        elapsed_s = time.monotonic() - self._began_at
        outcome = sum_up(self._run, self._statuses, self._worst, failure or self._lost)
        outcome = replace(outcome, rows=self._rows, elapsed_s=elapsed_s)
        self._emit(outcome)
        if self._lost and not failure:
            say(self._lost.text)
            return max(outcome.exit_code, Exit.BROKE)
        if self._files.take_stdout and not self._lost:
            say(outcome.text)
        return outcome.exit_code
