"""From settings to trials, and from a trial to its stage."""

import math
import os
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import msgspec

from ccbench.benchmarks.benchmark import Plan
from ccbench.benchmarks.replay.plan import ReplayPlan, ReplaySettings
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.benchmarks.tune import nccl, open_mpi
from ccbench.benchmarks.tune.outputs import RECOMMENDATION
from ccbench.benchmarks.tune.settings import TuneSettings
from ccbench.benchmarks.tune.variants import CURRENT, OWN_SETTINGS, Variant, combinations
from ccbench.core.errors import UsageError
from ccbench.core.units import format_size
from ccbench.job.launch import identity_of
from ccbench.job.mpirun import has_placeholders
from ccbench.job.stage import Stage
from ccbench.results.outputs import Output, first_line, outputs_of
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, resolve, settings_of, show
from ccbench.settings.tuning import tuning

_SURVEYED_BYTES = 2**28  # or up to the largest size that is tuned


class Purpose(Enum):
    SCREEN = "screening"
    CONFIRM = "confirming"
    PROVE = "reading NCCL's choices"  # untimed, since its log then has a line for each call
    SURVEY = "surveying NCCL's choices"  # what NCCL picks unaided, at all collectives and sizes: for --tuner-file


@dataclass(frozen=True)
class VariantTrial:
    """It travels from the controller to every rank. The first is that of the current settings, at all points."""

    number: int = 1
    variant: Variant = CURRENT
    purpose: Purpose = Purpose.SCREEN
    points: tuple[int, ...] | None = None  # places among the sweep's rows
    left_s: float | None = None  # of the budget
    timeout_s: float | None = None

    def __str__(self) -> str:
        return f"trial {self.number}, {self.purpose.value}: {self.variant}"


@dataclass(frozen=True)
class TunePlan(Plan):
    def __post_init__(self) -> None:
        settings = self.settings
        if "export" not in settings.values:
            raise UsageError("tune recommends settings and passes no verdict, so it is no check; run ccbench tune")
        if self.options.workload:
            self._refuse_beside_workload()
        if self.options.placement == "both":
            raise settings.refuse("placement", "is two variants; write --vary placement=in,out")
        self.sweep(CURRENT)  # refuses bad tests and sizes
        self.current  # noqa: B018  # caches the environment, before a worker changes it
        if self.options.vary and not self.listed_variants:
            raise settings.refuse("vary", "is the current setting; add a value to try against it")

    def _refuse_beside_workload(self) -> None:
        settings = self.settings
        for key in (*settings_of(SweepSettings), "tuner_file"):
            if key in settings.given and settings.given[key].layer != "hccl":
                raise settings.refuse(key, f"is for tests and sizes, and not for {settings.cite('workload')}; keep one")
        if any(axis.name in OWN_SETTINGS for axis in self.options.vary):
            raise settings.refuse("vary", "names a setting that a workload does not have; vary a library's variable")
        self.replay  # noqa: B018  # refuses a bad file

    @cached_property
    def options(self) -> TuneSettings:
        return self.settings.of(TuneSettings)

    @cached_property
    def replay(self) -> ReplayPlan:
        return ReplayPlan(resolve([ReplaySettings, JobSettings], [{"workload": self.settings.given["workload"]}]))

    def sweep(self, variant: Variant) -> SweepPlan:
        groups = [SweepSettings, JobSettings]
        given = {key: text for key, text in self.settings.given.items() if key in settings_of(*groups)}
        given |= {key: Given(value, "flag", "--vary") for key, value in variant.settings.items()}
        return SweepPlan.of(resolve(groups, [{key: own for key, own in given.items() if own.text}]))

    @property
    def survey(self) -> SweepPlan:
        largest = format_size(max(_SURVEYED_BYTES, *self.sweep(CURRENT).sizes(on_cpu=False)))
        texts = {"test": show(nccl.COLLECTIVES), "max_size": largest, "same_buffers": "on"}
        given = {key: Given(text, "flag", "--tuner-file") for key, text in texts.items()}
        group = {key: text for key, text in self.settings.given.items() if key == "group"}
        return SweepPlan.of(resolve([SweepSettings, JobSettings], [given | group]))

    @cached_property
    def current(self) -> dict[str, str]:
        """The variables, and our own settings where they are given."""
        own = {key: self.settings.given[key].text for key in OWN_SETTINGS if key in self.settings.given}
        return {**tuning(os.environ), **os.environ, **own}

    @cached_property
    def listed_variants(self) -> list[Variant]:
        """The combinations of --vary, except one that equals the current settings."""
        return [each for each in combinations(self.options.vary) if each.within(self.current).changes]

    @property
    def _variables(self) -> list[str]:
        return [axis.name for axis in self.options.vary if axis.name not in OWN_SETTINGS]

    @property
    def keeps_workers(self) -> bool:
        """MPI runs on from trial to trial, and its variables change through MPI_T."""
        return self.settings.values["backend"] == "mpi" and all(map(open_mpi.is_of_algorithm, self._variables))

    @property
    def sets_algorithms(self) -> bool:
        """Whether the workers set Open MPI's algorithms through MPI_T."""
        return self.keeps_workers and bool(self._variables or not self.options.vary)

    def chosen_stage(self, described: str) -> Stage:
        trial = msgspec.json.decode(described, type=VariantTrial) if described else VariantTrial()
        if self.keeps_workers:
            variables = {open_mpi.DYNAMIC_RULES: "1"} if self.sets_algorithms else {}
        else:
            variables = open_mpi.with_dynamic_rules(trial.variant.variables)
        return Stage(
            lambda job: pkgutil.resolve_name(f"{__package__}.worker:run_trial")(job, self, trial),
            name=str(trial),
            module=f"{__package__}.worker",
            env={name: value or None for name, value in variables.items()},
            fresh_workers=not self.keeps_workers,
            timeout_s=trial.timeout_s or math.inf,
            states_path=trial.number == 1,
            varied=self._variables,
            logs_calls=trial.purpose in (Purpose.PROVE, Purpose.SURVEY),
        )

    def vet(self, nranks: int) -> None:
        (self.replay if self.options.workload else self.sweep(CURRENT)).vet(nranks)
        if self.settings.values["backend"] == "mpi" and not self.keeps_workers:
            identity = identity_of(self.settings)
            can_restart = identity.launcher == "local" if identity else has_placeholders()
            if not can_restart:
                fix = "on one host, start ccbench without a launcher on Open MPI; else make two runs and compare them"
                raise self.settings.refuse(
                    "vary", f"needs MPI to start again, which a launcher's process cannot; {fix}"
                )

    @property
    def outputs(self) -> Sequence[Output]:
        return outputs_of(self.settings, export=RECOMMENDATION, tuner_file=RECOMMENDATION)

    @property
    def inputs(self) -> Sequence[str]:
        return [self.options.workload] if self.options.workload else []

    def check_files(self) -> None:
        """A sweep's CSV has all of our first columns, and would pass for ours."""
        if (header := first_line(self.settings.values["csv"] or "-")) and "variant" not in header.lower():
            raise self.settings.refuse("csv", "exists and does not hold this command's rows; name a new file")

    def preview(self) -> Iterator[str]:
        yield from (self.replay if self.options.workload else self.sweep(CURRENT)).preview()
        if not self.options.vary:
            yield "variants: chosen once the library is loaded"
        yield from (f"variant: {variant}" for variant in self.listed_variants)
