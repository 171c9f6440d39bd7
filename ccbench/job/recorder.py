"""On rank 0's supervisor: passes the records to the files and the view, and has the run judged at its end."""

import os
import sys
import time
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ccbench.core.errors import Exit, Failure, FailureKind, Finding, Topic
from ccbench.core.text import printable, utc_now
from ccbench.core.width import folded
from ccbench.job.bounded_run import BoundedRun
from ccbench.job.diagnostics import log, report, say
from ccbench.job.exports import mark_as_running, note_blame
from ccbench.job.stage import Extended, Interim, JobInventory, JobRequest, Planned, UntimedColumns, View
from ccbench.results.files import STDOUT
from ccbench.results.outcome import sum_up
from ccbench.results.records import (
    CheckRow,
    Measurement,
    Metric,
    Outcome,
    Record,
    Row,
    Run,
    StageInfo,
    TimedRow,
)
from ccbench.results.secrets import without_secrets
from ccbench.results.stored import StoredRun, series_key
from ccbench.results.write_timeout import write_timeout
from ccbench.results.writers import ResultFiles
from ccbench.settings.job import JobSettings
from ccbench.verdict.checks import blamed_by
from ccbench.verdict.events import is_event


def new_run(command: str, settings: JobSettings, described: dict[str, Any], launcher: str, nranks: int) -> Run:
    return replace(
        Run.starting_now(command), label=settings.label, launcher=launcher, nranks=nranks, settings=described
    )


@dataclass(frozen=True)
class StageBegins:
    name: str


class StageEnds: ...


class Recorder:
    def __init__(self, request: JobRequest, launcher: str, nranks: int) -> None:
        self.refusal: Failure | None = None  # only rank 0 knows of it, so it is held until all ranks can be told
        self._request, self._settings = request, request.settings.of(JobSettings)
        described = {**request.settings.values, **request.described}
        self._run = new_run(request.command, self._settings, described, launcher, nranks)
        self._files = ResultFiles(request.row, self._settings.csv, self._settings.jsonl)
        self._kept = BoundedRun(for_page=bool(self._settings.html))
        self._results = [self._settings.jsonl or self._settings.csv or STDOUT]  # a page gives their checksums
        self._view: View | None = None if self._files.take_stdout else request.view
        self._inventory: JobInventory | None = None
        self._stage = ""
        self._untimed_columns: dict[Hashable, Mapping[str, Any]] = {}
        self._described_stage: str | None = None
        self._begun = self._from_files = False
        self._has_event = False  # something failed the run that no row shows, such as a refused check
        self._began_at = time.monotonic()
        self._rows = 0
        self._blamed: list[str] = []  # by a suite's checks so far
        self._statuses: Counter[str] = Counter()
        self._lost_output: Failure | None = None

    def take(self, message: object) -> Failure | None:
        """Takes what the worker sent. Returns the failure, if output can no longer be written."""
        if self._untimed_columns and isinstance(message, Measurement):
            message = replace(message, **self._untimed_columns.get((series_key(message), message.point), {}))
        if isinstance(message, JobInventory):
            self._inventory = message
        elif isinstance(message, UntimedColumns):
            self._untimed_columns[series_key(message.row), message.row.point] = message.columns
        elif isinstance(message, StageBegins):
            self._stage = message.name
        elif isinstance(message, Planned) and self._inventory:
            self._planned(message, self._inventory)
        elif isinstance(message, Extended):
            self._run = replace(self._run, rows_planned=message.rows)
        elif isinstance(message, Interim):
            for derived in self._request.controller.see(replace(message.row, stage=self._stage)):
                self._emit(derived)
        elif isinstance(message, TimedRow) and self._settings.sched_batch and self._run.backend == "gloo":
            self._pass_on(replace(message, stage=self._stage, scheduling="batch"))
        elif isinstance(message, Row | Metric | Finding):
            self._pass_on(replace(message, stage=self._stage))
        elif isinstance(message, StageEnds) and self._stage:
            self.take(Finding(topic=Topic.FINISHED, text=f"{self._stage} was measured to its end"))
        return self._lost_output

    def survives(self, failure: Failure) -> bool:
        """Whether the controller goes on after this failure of its stage. If so, it fails and blames nothing."""
        if failure.kind not in (FailureKind.ERROR, FailureKind.DEVICE_ERROR):
            # The advice is about hosts and links, but here the library or the setting on trial is taken as the cause.
            failure = replace(failure, advice="")
        if not self._request.controller.survives(self._stage, failure):
            return False
        if self._begun:
            remark = replace(failure.finding(Exit.OK), topic=Topic.ABANDONED, hosts=(), evidence="", advice="")
            self.take(remark)
        return True

    def breakage_at_budget(self, failure: Failure) -> Failure | None:
        """What to finish with when a budget ends: None if time merely ran out, and the controller can still judge."""
        if failure.kind is FailureKind.OUT_OF_TIME and self.survives(failure):
            return None
        return failure

    def replay(self, found: StoredRun, sources: Sequence[str] = ()) -> int:
        """Writes and judges, as a run of their own, rows and findings that were made from files."""
        described = {name: getattr(found.run, name) for name in ("hosts", "ranks", "notes", "backend", "device")}
        started = found.run.started or self._run.started
        self._run = replace(self._run, rows_planned=len(found.rows), started=started, **described)
        self._results, self._from_files = list(sources) or self._results, True
        self._begin()
        if self._view:
            print(folded("\n".join(printable(f"# {note}") for note in found.run.notes)))
        for record in list[Record]([*found.findings, *found.rows]):
            self._pass_on(record)
        hosts, ranks = (found.outcome.hosts, found.outcome.ranks) if found.outcome else ((), ())
        return self.finish(Failure(FailureKind.LOST, found.lacks, hosts, ranks) if found.lacks else None)

    def _planned(self, planned: Planned, inventory: JobInventory) -> None:
        """The first plan is the run's. The notes of a later one, such as a check's within a suite, are findings."""
        if self._begun:
            for note in planned.notes:
                self.take(Finding(topic=Topic.NOTE, text=note))
        else:
            self._run = replace(
                self._run,
                backend=inventory.backend,
                device=inventory.device,
                versions=inventory.hosts[0].versions,
                tuning=inventory.hosts[0].tuning,
                hosts=inventory.hosts,
                ranks=inventory.ranks,
                rows_planned=planned.rows,
                settings={**self._run.settings, **planned.settings},
                notes=inventory.notes + planned.notes,
            )
            self._begin()
        if self._described_stage != self._stage:
            self._described_stage, tuning = self._stage, inventory.hosts[0].tuning
            self._pass_on(StageInfo(name=self._stage, started_at=utc_now(), tuning=tuning, hosts=inventory.hosts))

    def _begin(self) -> None:
        self._begun = True
        try:
            mark_as_running(self._request.settings)
        except OSError as error:
            self._lose_output(f"cannot write to {error.filename}: {error.strerror}")
        self._run = without_secrets(self._run)
        self._pass_on(self._run)

    def _pass_on(self, record: Record) -> None:
        self._emit(record)
        for derived in self._request.controller.see(record):
            self._emit(derived)

    def _emit(self, record: Record) -> None:
        record = without_secrets(record)
        if isinstance(record, Row):
            record = record if record.started_at else replace(record, started_at=utc_now())
            self._rows += 1
            if isinstance(record, self._request.row):
                self._statuses[record.status] += 1
        elif isinstance(record, Finding) and self._request.row is not CheckRow:  # a suite's rows say so themselves
            self._has_event |= is_event(record)
        self._kept.add(record)
        run = self._run
        if self._has_event and self._statuses.total() >= (run.rows_planned or 0):
            # A CSV has no outcome. With a row more planned than written, its reader sees the run as incomplete.
            run = replace(run, rows_planned=self._statuses.total() + 1)
        if problem := self._files.write(run, record):
            self._lose_output(problem)
        if isinstance(record, CheckRow) and record.hosts:
            self._blamed += blamed_by([record])
            note_blame(self._request.settings, self._blamed)
        if isinstance(record, Outcome):  # `finish` shows it, once all files are written
            return
        if isinstance(record, Run) and (self._from_files or not self._run.ranks):  # no ranks met, so it has no header
            return
        self._show(record)

    def _lose_output(self, problem: str) -> None:
        self._lost_output = self._lost_output or Failure(FailureKind.OUTPUT, problem)

    def _show(self, record: Record) -> None:
        try:
            with write_timeout.limited():
                if self._view:
                    self._view(record)
                    sys.stdout.flush()
        except OSError as error:
            self._view = None
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            self._lose_output(f"cannot write to standard output: {error.strerror}")

    def finish(self, failure: Failure | None) -> int:
        failure = self.refusal or failure
        # Where the command needs its devices, a missing one fails the cluster, and is not the user's mistake.
        is_verdict = failure and failure.kind is FailureKind.NO_DEVICE and self._request.needs_devices
        if failure and failure.is_refusal and not self._begun and not is_verdict:
            say(failure.text)
            return Exit.USAGE
        if not self._begun:
            self._begin()
        if failure:
            if self._from_files:
                say(failure.statement)
            else:
                report(failure, self._settings.log_dir)
            self._emit(failure.finding(Exit.VERDICT if is_verdict else Exit.BROKE))
        for derived in self._request.controller.conclude(failure):
            self._emit(derived)
        outcome = self._give_verdict(failure)
        if not self._lost_output:
            self._show(outcome)
        if self._lost_output and not failure:
            say(self._lost_output.text)
            self._emit(self._lost_output.finding())
            outcome = self._give_verdict(self._lost_output)  # of two outcomes, a reader takes the last
        if self._lost_output:
            self._show(outcome)
        elif self._files.take_stdout:
            say(outcome.text)
        log.info("%s", outcome.text)
        return outcome.exit_code

    def _give_verdict(self, failure: Failure | None) -> Outcome:
        """Has the run judged, and writes the verdict to all files."""
        stored = self._kept.stored(self._run, self._outcome(Exit.BROKE if failure else Exit.OK, failure))
        assessment, said = self._request.assess(stored), {finding.text for finding in stored.findings}
        code = assessment.drop_in_exit_code if self._request.is_drop_in else assessment.exit_code
        outcome = replace(self._outcome(code, failure), held_to=assessment.held_to)
        # A suite's symptoms are its rows, and are not said again.
        findings = (finding for finding in assessment.findings if finding.text not in said and not finding.stage)
        for record in list[Record]([*findings, *assessment.host_verdicts, outcome]):
            self._emit(record)
        try:
            stored, results = self._kept.stored(self._run, outcome), [name for name in self._results if name != STDOUT]
            self._request.render(self._request.settings, stored, assessment, self._kept.row_counts, results)
        except OSError as error:
            self._lose_output(f"cannot write to {error.filename}: {error.strerror}")
        return outcome

    def _outcome(self, code: Exit, failure: Failure | None) -> Outcome:
        outcome = sum_up(self._run, self._statuses, code, failure)
        return replace(outcome, rows=self._rows, elapsed_s=time.monotonic() - self._began_at)
