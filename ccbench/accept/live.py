"""Runs a suite as the stages of one launch. Each verdict is stored before the next check, which may hang, begins."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from ccbench.accept.assess import assess_live_check, rows_after
from ccbench.accept.outputs import AcceptSettings, SuiteView
from ccbench.accept.require import default_env
from ccbench.accept.suite import Check, Suite
from ccbench.accept.without_blamed import Rerun
from ccbench.benchmarks.registry import all_settings, assess_suite_run, sample_kinds
from ccbench.core.errors import Exit, Failure, FailureKind, Finding, TooFewRanksError, Topic, UsageError
from ccbench.job.launch import launch
from ccbench.job.stage import Controller, Extended, Job, JobRequest, Planned, Results, Stage
from ccbench.job.subset import without_hosts
from ccbench.report.render import render
from ccbench.results.records import CheckRow, Measurement, Record, Row, Run, StageInfo
from ccbench.results.stored import WITHOUT_BLAMED, StoredRun
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings, settings_of
from ccbench.verdict.assessment import Assessment
from ccbench.verdict.checks import assess_checks

_FROM_VARIABLES = ("timeout", "deadline", "csv", "jsonl", "prometheus", "html", "label", "host_name", "log_dir")
"""The settings that cannot change what a check measures."""


def stray_variables(environ: Mapping[str, str]) -> list[str]:
    """The variables that are set, and would change what another command measures. A suite ignores them."""
    steering = (s for s in all_settings() if s.key not in (*_FROM_VARIABLES, *settings_of(AcceptSettings)))
    names = {"CCBENCH_CONFIG", *(name for s in steering for name in (s.variable, *s.declared.hccl))}
    return sorted(name for name in names if environ.get(name, "").strip())


def notes() -> tuple[str, ...]:
    stray = stray_variables(os.environ)
    return (f"ignored, since a check's settings come from the suite alone: {', '.join(stray)}",) if stray else ()


def run(suite: Suite, settings: Settings, without_blamed: bool = False) -> int:
    job = settings.of(JobSettings)

    def vet(nranks: int) -> None:
        # Too few ranks are no mistake in the suite. They fail its checks, so they are not refused here.
        if nranks < (suite.min_ranks or 0):
            return
        for check in suite.checks:
            with suppress(TooFewRanksError):
                check.plan.vet(nranks)

    stages = [_stage(suite, check, job) for check in suite.checks]
    request = JobRequest(
        command="accept",
        row=CheckRow,
        settings=settings,
        stages=stages,
        view=SuiteView(suite),
        controller=SuiteController(suite, without_blamed),
        assess=assess_suite_run,
        render=render,
        vet=vet,
        described={"suite": suite.record},
        needs_devices=True,
    )
    if without_blamed:
        described = {**request.described, "without_blamed": True}
        request = replace(request, described=described, chosen_stage=partial(_stage_without_blamed, suite, job))
    return launch(request)


def _stage(suite: Suite, check: Check, settings: JobSettings) -> Stage:
    own = check.benchmark.stage(check.plan, settings)

    def work(job: Job) -> Results:
        if check is suite.checks[0]:
            yield Planned(len(suite.checks), notes())
        records = own.work(job)
        try:
            yield from islice(records, 1)
        except UsageError as error:  # all ranks raise it together, as for a size that does not fit
            yield Finding(topic=Topic.REFUSED, text=str(error), exit_code=Exit.VERDICT)
        yield from (record for record in records if not isinstance(record, Extended))  # the suite's rows are its checks

    defaults = {**own.default_env, **default_env(check.require, settings.backend)}
    # The run's list of devices comes from its first workers. So they open the backend if any check needs it.
    return replace(
        own, work=work, name=check.name, env=check.env, default_env=defaults, needs_backend=suite.needs_backend
    )


def _stage_without_blamed(suite: Suite, settings: JobSettings, chosen: str) -> Stage:
    """`chosen` is what `SuiteController.next_stage` sent to all ranks: the rerun's name and the blamed hosts."""
    name, blamed = json.loads(chosen)
    check = next(replace(check, name=name) for check in suite.checks if check.name + WITHOUT_BLAMED == name)
    stage, rows = _stage(suite, check, settings), [check.benchmark.row, *sample_kinds()]
    return replace(stage, work=lambda job: without_hosts(job, set(blamed), stage.work, rows))


class SuiteController(Controller):
    """Each check's records go through its benchmark's own controller, and are judged as the check ends."""

    def __init__(self, suite: Suite, without_blamed: bool = False) -> None:
        self._suite, self._without_blamed = suite, without_blamed
        self._rerun: Rerun | None = None
        self._survived: Failure | None = None
        self._run = Run(run_id="", command="accept")
        self._verdicts: list[CheckRow] = []
        self._begin_check()

    @property
    def _checks_left(self) -> tuple[Check, ...]:
        return (*self._suite.checks, *(self._rerun.suite.checks if self._rerun else ()))[len(self._verdicts) :]

    def _begin_check(self) -> None:
        self._check = next(iter(self._checks_left), None)
        self._own_controller = self._check.benchmark.controllers(self._check.plan) if self._check else Controller()
        self._own_controller.see(self._run)
        self._rows: list[Measurement] = []
        self._findings: list[Finding] = []
        self._stages: list[StageInfo] = []

    def see(self, record: Record) -> Iterator[Row | Finding]:
        if isinstance(record, Run):
            self._run = record
        self._keep(record)
        yield from self._kept(self._own_controller.see(record))
        if isinstance(record, Finding) and record.topic == Topic.FINISHED:
            yield from self._close(None)
            first_round_is_over = not self._check and not self._rerun
            if self._without_blamed and first_round_is_over and self._so_far().faults:
                self._rerun = Rerun.of(self._suite, self._run, self._verdicts)
                self._run = self._rerun.run
                self._begin_check()
        elif isinstance(record, Finding) and record.topic == Topic.ABANDONED:
            yield from self._close(self._survived)

    def next_stage(self) -> str:
        return json.dumps([self._check.name, self._rerun.blamed]) if self._rerun and self._check else ""

    def survives(self, stage: str, failure: Failure) -> bool:
        """The suite has its verdict and its culprits by then, so a check that breaks when run again only fails."""
        self._survived = replace(failure, hosts=())
        return bool(self._rerun and self._check and self._check.name == stage)

    def _kept(self, derived: Iterable[Row | Finding]) -> Iterator[Row | Finding]:
        for record in derived:
            staged = replace(record, stage=self._check.name if self._check else "")
            self._keep(staged)
            yield staged

    def _keep(self, record: Record) -> None:
        if isinstance(record, Measurement) and self._check:
            self._rows.append(replace(record, samples_us=()))  # a soak has many, and their columns say enough
        elif isinstance(record, Finding):
            self._findings.append(record)
        elif isinstance(record, StageInfo):
            self._stages.append(record)

    def _close(self, failure: Failure | None) -> Iterator[Row | Finding]:
        """Judges the check that has just ended, and moves on to the next."""
        check = self._check
        assert check
        yield from self._kept(self._own_controller.conclude(failure))
        stored = StoredRun(run=self._run, rows=(*self._rows,), findings=(*self._findings,), stages=(*self._stages,))
        suite = self._rerun.suite if self._rerun else self._suite
        assessment, row = assess_live_check(suite, check, stored, failure)
        said = {finding.text for finding in self._findings} | {failure and failure.text}
        yield from (replace(finding, stage=check.name) for finding in assessment.findings if finding.text not in said)
        yield self._recorded(row)
        self._begin_check()

    def _recorded(self, row: CheckRow) -> CheckRow:
        self._verdicts.append(row)
        return row

    def _so_far(self) -> Assessment:
        return assess_checks(StoredRun(run=self._run), self._verdicts)

    def conclude(self, failure: Failure | None) -> Iterator[Row | Finding]:
        if failure:
            is_interrupted, was_running = failure.kind is FailureKind.INTERRUPTED, bool(self._check)
            if was_running and not is_interrupted:
                yield from self._close(failure)
            # If the last check broke, its own row says so. In every other case, further rows must.
            if self._checks_left or is_interrupted or not was_running:
                yield from map(self._recorded, rows_after(self._suite, self._checks_left, failure, is_interrupted))
        if self._rerun:
            yield self._rerun.finding(self._verdicts[len(self._suite.checks) :])
        if (found := self._so_far()).faults:
            yield Finding(topic=Topic.VERDICT, text=found.text, hosts=found.blamed, exit_code=int(found.exit_code))
