"""Settings of `ccbench preflight`, and what can be said of it before it starts."""

from collections.abc import Iterator
from dataclasses import dataclass

from ccbench.benchmarks.benchmark import Plan
from ccbench.benchmarks.doctor.settings import DoctorSettings
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.quick_plan import NCCL_CHANNELS
from ccbench.benchmarks.links.settings import LinkCriteria
from ccbench.benchmarks.preflight.row import STEPS
from ccbench.core import units
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings, setting

_LEAST_BUDGET_S = 1.0


@dataclass(frozen=True)
class PreflightSettings(LinkCriteria, DoctorSettings):
    budget: float = setting(
        10.0, units.seconds, "The longest it may take, counted from when the ranks have met.", metavar="TIME"
    )
    size: int | None = setting(
        None,
        units.positive_size,
        "Bytes in each transfer between two ranks. The all_reduce uses an eighth of that.",
        metavar="SIZE",
        shown_default="32M, or 512K on CPU",
    )


@dataclass(frozen=True)
class PreflightPlan(Plan):
    @classmethod
    def of(cls, settings: Settings) -> "PreflightPlan":
        if settings.values["budget"] < _LEAST_BUDGET_S:
            raise settings.refuse("budget", f"is too short for any check; give at least {_LEAST_BUDGET_S:g}s")
        return cls(settings)

    @property
    def verdict_within_s(self) -> float:
        return self.settings.of(PreflightSettings).budget

    @property
    def runs_gemms(self) -> bool:
        return True

    def default_env(self, job: JobSettings) -> dict[str, str]:
        full_scan_env = LinksPlan(self.settings).default_env(job)
        return {name: value for name, value in full_scan_env.items() if name in NCCL_CHANNELS}

    def preview(self) -> Iterator[str]:
        yield f"steps: {', '.join(STEPS)}; within {self.verdict_within_s:g} s"
