"""What a race adds to a benchmark's plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import msgspec

from ccbench.backends import needs_torch
from ccbench.benchmarks.benchmark import Deferred, Plan
from ccbench.benchmarks.race.controller import RaceController, RaceSoFar
from ccbench.job.stage import Controller, Stage
from ccbench.results.outputs import first_line
from ccbench.settings.implementations import check_implementation_files, is_file
from ccbench.settings.job import JobSettings


@dataclass(frozen=True)
class RacePlan(Plan):
    """A benchmark's plan under --impl derives from this and from its usual plan."""

    WORK: ClassVar[Deferred]  # takes the job, the plan and a `RaceSoFar`
    NEEDS_TORCH: ClassVar[bool] = False  # even if no candidate does

    @property
    def inputs(self) -> Sequence[str]:
        return [*filter(is_file, self.settings.values["impl"])]

    def check_files(self) -> None:
        check_implementation_files(self.settings)
        if (header := first_line(self.settings.values["csv"] or "-")) and "impl" not in header.lower():
            raise self.settings.refuse(
                "csv", "has no column impl, so its rows could not be told apart; name a new file"
            )

    def chosen_stage(self, described: str) -> Stage:
        so_far = msgspec.json.decode(described, type=RaceSoFar) if described else RaceSoFar()
        return Stage(
            lambda job: self.WORK(job, self, so_far),
            module=self.WORK.module,
            default_env=self.default_env(self.settings.of(JobSettings)),
            needs_torch=self.NEEDS_TORCH or any(map(needs_torch, self.settings.values["impl"])),
            fresh_workers=True,
        )


def race_controller(plan: Plan) -> Controller | None:
    return RaceController() if isinstance(plan, RacePlan) else None
