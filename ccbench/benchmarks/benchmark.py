"""The contract of a benchmark: a `Plan` made from its settings, and a `Benchmark` that names its parts."""

import math
import pkgutil
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ccbench.backends.accelerators import is_cpu
from ccbench.benchmarks.matched_rows import Selection, StageRows, all_rows
from ccbench.core.errors import Topic
from ccbench.job.launch import prepare_files
from ccbench.job.recorder import Recorder
from ccbench.job.stage import Controller, Controllers, Job, JobRequest, Render, Results, Stage, UntimedColumns, View
from ccbench.measure.load.timeline import LoadSummary
from ccbench.measure.observers import CpuFindings
from ccbench.results.outputs import Output
from ccbench.results.records import M, Measurement
from ccbench.results.stored import Curve, StoredRun
from ccbench.results.writers import require_load_columns
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings
from ccbench.verdict.assessment import Assessment, Criteria
from ccbench.verdict.compute import wrong_compute
from ccbench.verdict.events import with_events
from ccbench.verdict.limits import Limit
from ccbench.verdict.rows import assess_rows
from ccbench.views.grid import Grid
from ccbench.views.terminal import Terminal

if TYPE_CHECKING:
    from ccbench.views.chart import Chart


def without_empty(written: dict[str, Any]) -> dict[str, Any]:
    """For the keys of a suite that is being written. False stays, since `check: false` means something."""
    return {key: value for key, value in written.items() if value or value is False}


def rounded_limit(value: float) -> float:
    return float(f"{value:.4g}")


@dataclass(frozen=True)
class Plan:
    """What a benchmark's settings ask for. Making one raises UsageError where they contradict each other.

    A benchmark overrides only what it needs. Overriding some of the methods also gives its command a flag.
    """

    settings: Settings

    @classmethod
    def of(cls: type["P"], settings: Settings) -> "P":
        return cls(settings)

    @property
    def within_nodes(self) -> bool:
        """Nothing crosses the network. A suite runs such checks first, so that a hung link costs none of them."""
        return False

    @property
    def load(self) -> str:
        """What keeps the devices busy meanwhile; empty for nothing."""
        return self.settings.values.get("load") or ""

    @property
    def runs_gemms(self) -> bool:
        """On an accelerator they need torch, whatever the backend."""
        return bool(self.load)

    @property
    def verdict_within_s(self) -> float:
        """The time to a verdict once the ranks have met, even if a host hangs. Overriding it adds `-- COMMAND`."""
        return math.inf

    @property
    def rehearses(self) -> bool:
        """Whether the benchmark's `rehearsal` runs first."""
        return False

    def vet(self, nranks: int) -> None:
        """Refuses what cannot run on so many ranks, whatever the hosts and the device turn out to be."""

    @property
    def outputs(self) -> Sequence[Output]:
        """The files that it writes, besides those that every command has."""
        return ()

    @property
    def inputs(self) -> Sequence[str]:
        """The files that it reads, which no output may replace."""
        return ()

    def check_files(self) -> None:
        """Runs on rank 0's host, so that a bad file is refused before any rank has loaded torch."""

    def needs_fresh_workers(self, job: JobSettings) -> bool:
        return False

    def default_env(self, job: JobSettings) -> Mapping[str, str]:
        """Variables for its workers, where the user has not set them."""
        return {}

    def from_files(self) -> StoredRun | None:
        """Its rows, where the settings ask for an answer from its input alone. Nothing is launched then."""
        return None

    def from_results(self, runs: Sequence[StoredRun]) -> StoredRun:
        """Makes its rows from those of stored runs. Overriding it adds --results."""
        raise NotImplementedError

    def chosen_stage(self, described: str) -> Stage:
        """Overriding it lets the controller choose each next stage. The first stage has an empty description."""
        raise NotImplementedError

    def listing(self) -> str:
        """What --list prints. Overriding it adds that flag."""
        raise NotImplementedError

    @classmethod
    def has(cls, method: str) -> bool:
        """Whether this plan overrides the method."""
        return getattr(cls, method) is not getattr(Plan, method)

    def preview(self) -> Iterable[str]:
        """What --dry-run shows below the settings."""
        return ()


P = TypeVar("P", bound=Plan)


class Deferred:
    """The function `module:name`, imported when it is called: workers load torch, and charts matplotlib."""

    def __init__(self, function: str) -> None:
        self._function, self.module = function, function.partition(":")[0]

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self._function)(*arguments)


_under_load = Deferred("ccbench.measure.load.stage:under_load")


@dataclass(frozen=True)
class Baseline(Generic[M]):
    """How --from-baseline writes a check from a known-good run."""

    key: Callable[[M], Hashable]  # equal for the rows of one check; None for a row that no check can ask for
    # From the rows, their stage and a slack such as 0.1, to the check's name and keys.
    write: Callable[[list[M], StageRows, float], tuple[str, dict[str, Any]]]


@dataclass(frozen=True, kw_only=True)
class Benchmark(Generic[P, M]):
    """All that the commands know of a benchmark. `P` is its plan, and `M` its kind of row."""

    command: str  # its name on the command line, and its key in a suite's check
    question: str  # the question that it answers, for the list of commands
    help: str
    examples: tuple[str, ...] = ()  # command lines for --help, which lists their flags first
    settings: type  # a dataclass of `setting` fields
    command_settings: tuple[type, ...] = ()  # further settings that only the command has, and a check does not
    row: type[M]  # its `identity` says which rows of two runs are compared
    evidence: tuple[type[Measurement], ...] = ()  # other benchmarks' rows that it stores too, and that its own sum up
    limits: Mapping[str, Limit] = field(default_factory=dict)  # the limits that a check may have, by their key
    plan: type[P]
    work: Callable[[Job, P], Results]  # runs on every rank. Only this may load a device library
    rehearsal: Callable[[Job, P], Results] | None = None  # untimed, in workers whose library logs every call
    needs_torch: bool = False  # even with a backend that does not
    needs_backend: bool = True  # False for one that times nothing, so that its rows have no figure
    controller: Callable[[P], Controller] = lambda plan: Controller()  # on rank 0, sees the records as they come
    assess: Callable[[StoredRun, Sequence[M], Criteria], Assessment] | None = None  # by default, `assess_rows`
    select: Callable[[P, StageRows], Selection] | None = None  # the rows that a check asks for; by default, all
    baseline: Baseline[M] | None = None
    view: Callable[[P], View] | None = None  # by default, a line for each row
    summary: Callable[[Sequence[Curve[M]]], Grid] | None = None  # a table for a report
    charts: Callable[[Sequence[Curve[M]]], Iterable["Chart"]] = lambda curves: ()

    @property
    def groups(self) -> tuple[type, ...]:
        """The dataclasses that hold its command's settings."""
        return self.settings, *self.command_settings, JobSettings

    @property
    def work_module(self) -> str:
        return self.work.module if isinstance(self.work, Deferred) else ""

    def stage(self, plan: P, job: JobSettings) -> Stage:
        def work(joined_job: Job) -> Results:
            return self.work(joined_job, plan)

        def work_under_load(joined_job: Job) -> Any:
            return _under_load(joined_job, plan.settings, work)

        return Stage(
            work_under_load if plan.load else work,
            module=self.work_module,
            default_env=plan.default_env(job),
            fresh_workers=plan.needs_fresh_workers(job),
            needs_torch=self.needs_torch or (plan.runs_gemms and not is_cpu(job.backend, job.device)),
            needs_backend=self.needs_backend,
        )

    def controllers(self, plan: P) -> Controller:
        return Controllers(CpuFindings(), self.controller(plan), *([LoadSummary()] if plan.load else ()))

    def assessed(self, run: StoredRun, rows: Sequence[M], criteria: Criteria) -> Assessment:
        found = self.assess(run, rows, criteria) if self.assess else assess_rows(run, rows, criteria, self.limits)
        if not (loaded_stages := {row.stage for row in rows if row.load or row.wrong_compute}):
            return found
        # A wrong GEMM is recorded in whichever row came next. A check may not ask for that row, so all are searched.
        of_stages = (row for row in run.measurements if row.stage in loaded_stages)
        faults = list(wrong_compute([*rows, *of_stages]))
        others = [symptom for symptom in found.symptoms if not (faults and symptom.topic == Topic.HEALTHY)]
        return replace(found, symptoms=[*faults, *others], asked={**found.asked, "load": 1.0})

    def assess_run(self, run: StoredRun, written: Mapping[str, str] | None = None) -> Assessment:
        """The verdict of its command, at the end of a launch or from a file."""
        rows = [row for row in run.measurements if type(row) is self.row]
        return with_events(self.assessed(run, rows, Criteria(written=written or {})), run)

    def selected(self, plan: P, stage: StageRows) -> Selection:
        selection = self.select(plan, stage) if self.select else all_rows(self.command, self.row, stage)
        # A figure that was measured under another load does not stand for the one that the check asks for.
        if others := {row.load for match in selection.matches for row in match.rows} - {plan.load}:
            return Selection(selection.wanted, near_misses=[f"load {load or 'unset'}" for load in sorted(others)])
        return selection

    def record(self, plan: P, found: StoredRun, render: Render) -> int:
        """Rows that were made from files go through the same judge, outputs and view as a launch's."""
        request = self.launch_of(plan, render)
        is_loaded = any(row.load for row in found.measurements)
        prepare_files(replace(request, check_files=lambda: self._check_files(plan, is_loaded)))
        return Recorder(request, "", found.run.nranks or 0).replay(found)

    def _check_files(self, plan: P, is_loaded: bool = False) -> None:
        plan.check_files()
        if (is_loaded or plan.load) and (csv := plan.settings.of(JobSettings).csv):
            require_load_columns(csv, self.row)

    def launch_of(self, plan: P, render: Render) -> JobRequest:
        chosen = plan.chosen_stage if plan.has("chosen_stage") else None
        stages = [chosen("") if chosen else self.stage(plan, plan.settings.of(JobSettings))]
        if plan.rehearses and (rehearsal := self.rehearsal):
            untimed = replace(stages[0], work=lambda job: _for_load(rehearsal(job, plan), plan), logs_calls=True)
            stages.insert(0, untimed)
        return JobRequest(
            command=self.command,
            row=self.row,
            settings=plan.settings,
            stages=stages,
            view=self.view(plan) if self.view else Terminal(self.row),
            controller=self.controllers(plan),
            assess=lambda run: self.assess_run(run, plan.settings.written()),
            render=render,
            vet=plan.vet,
            outputs=plan.outputs,
            inputs=plan.inputs,
            check_files=lambda: self._check_files(plan),
            chosen_stage=chosen,
            budget_s=plan.verdict_within_s,
        )


def _for_load(rehearsal: Results, plan: Plan) -> Results:
    """A rehearsal runs without the load, but names the rows that will have it."""
    for record in rehearsal:
        yield replace(record, row=replace(record.row, load=plan.load)) if isinstance(record, UntimedColumns) else record
