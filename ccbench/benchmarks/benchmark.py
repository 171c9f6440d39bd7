"""All that the commands know of a benchmark."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ccbench.benchmarks.evidence import Demand, Evidence, Part
from ccbench.core import units
from ccbench.job.stage import Job, JobRequest, Judge, Results, Stage, View
from ccbench.results.records import M, Measurement
from ccbench.results.series import Curve
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings
from ccbench.views.grid import Grid
from ccbench.views.terminal import Terminal

if TYPE_CHECKING:
    from ccbench.views.chart import Chart


@dataclass(frozen=True)
class Plan:
    """What a benchmark's settings ask for. Making one raises UsageError where they contradict each other."""

    settings: Settings

    @property
    def within_nodes(self) -> bool:
        """Nothing crosses the network. A suite runs such checks first, so that a hung link costs none of them."""
        return False

    def vet(self, nranks: int) -> None:
        """Refuses what cannot run on so many ranks, whatever the hosts and the device turn out to be."""

    def check_outputs(self) -> None:
        """Refuses files of its own that cannot be written. It is called where rank 0 is."""

    def default_env(self, job: JobSettings) -> Mapping[str, str]:
        """Variables for its workers, where the user has not set them."""
        return {}

    def preview(self) -> Iterable[str]:
        """What --dry-run shows below the settings."""
        return ()


P = TypeVar("P", bound=Plan)


@dataclass(frozen=True)
class Limit:
    """A key of a suite's check. It is a lower bound if it starts with min, else an upper one."""

    column: str = ""  # of the row, for messages
    read: Callable[[Any], float | None] | None = None  # None where the benchmark's `evidence` holds the rows to it
    unit: str = ""  # empty for that of the row's figure, where `in_figure_unit`
    parse: Callable[[str], float] = units.number(above=0)  # noqa: RUF009
    signed: bool = False  # a figure of zero or less may be true
    in_figure_unit: bool = False
    problem: Callable[[Any], str] = lambda plan: ""  # why it does not suit a plan

    def value_of(self, row: Measurement) -> float | None:
        """None for a figure that was never measured."""
        value = self.read(row) if self.read else None
        return value if value is not None and math.isfinite(value) and (self.signed or value > 0) else None


@dataclass(frozen=True)
class Baseline(Generic[M]):
    """How --from-baseline writes a check from a known-good run."""

    key: Callable[[M], Hashable]  # equal for the rows of one check; None for a row that no check can ask for
    write: Callable[[list[M], Part, float], tuple[str, dict[str, Any]]]  # its name and keys, given the slack


@dataclass(frozen=True, kw_only=True)
class Benchmark(Generic[P, M]):
    command: str  # and its key in a suite's check
    question: str  # which it answers, for the list of commands
    help: str
    settings: type  # a dataclass of `setting` fields
    command_settings: tuple[type, ...] = ()  # further ones, which a check does not have
    row: type[M]  # with the identity by which rows are matched
    limits: Mapping[str, Limit] = field(default_factory=dict)
    plan: Callable[[Settings], P]
    work: Callable[[Job, P], Results]  # on every rank. It imports its worker, which alone may load a device library
    judge: Callable[[P], Judge] = lambda plan: Judge()
    view: Callable[[P], View] | None = None  # else a line for each row
    evidence: Callable[[P, Demand, Sequence[Part]], Evidence] | None = None  # else the latest run's rows
    baseline: Baseline[M] | None = None
    summary: Callable[[Sequence[Curve[M]]], Grid] | None = None  # a table for a report
    charts: Callable[[Sequence[Curve[M]]], Iterable["Chart"]] = lambda curves: ()
    listing: Callable[[P], str] | None = None  # what --list prints

    @property
    def groups(self) -> tuple[type, ...]:
        """Of its command's settings."""
        return self.settings, *self.command_settings, JobSettings

    def stage(self, plan: P, job: JobSettings) -> Stage:
        return Stage(lambda joined_job: self.work(joined_job, plan), default_env=plan.default_env(job))

    def launch_of(self, plan: P) -> JobRequest:
        stage = self.stage(plan, plan.settings.of(JobSettings))
        view = self.view(plan) if self.view else Terminal(self.row)
        return JobRequest(
            self.command, self.row, plan.settings, [stage], view, self.judge(plan), plan.vet, plan.check_outputs
        )
