"""A row of `ccbench preflight`: one step, with what the judge made of it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

from ccbench.results.records import Measurement
from ccbench.verdict.assessment import Assessment
from ccbench.verdict.assessment_column import cell_of

DOCTOR, ALL_REDUCE, GEMM, LINKS = STEPS = "doctor", "all_reduce", "gemm", "links"
OUT_OF_TIME = "out_of_time"  # the topic of steps that the budget did not allow


@dataclass(frozen=True, slots=True, kw_only=True)
class PreflightRow(Measurement):
    KIND: ClassVar[str] = "preflight"
    POINT: ClassVar[str] = ""
    REMAKES_FINDINGS: ClassVar[bool] = True
    step: str
    took_s: float | None = None  # None for a step that did not end
    result: str = ""  # in words
    blamed: str = ""  # hosts, comma-separated
    hosts: str = ""  # the hosts that it measured, comma-separated
    connect_s: float | None = None  # how long the communicator of all ranks took to start
    communicator_bytes: int | None = None  # the device memory that it held, the most on any rank
    job_ranks: int | None = None
    assessment: str = ""  # as JSON

    @classmethod
    def of(cls, step: str, found: Assessment, **columns: Any) -> "PreflightRow":
        return cls(
            step=step,
            status=found.status,
            reason=found.text if found.faults else "",
            blamed=",".join(found.blamed),
            hosts=",".join(found.hosts),
            assessment=cell_of(found),
            **columns,
        )

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return (self.step,)

    @property
    def point(self) -> None:
        return None

    @property
    def title(self) -> str:
        return f"preflight's {self.step}"

    @property
    def raw_figure(self) -> None:
        return None

    @property
    def host_names(self) -> list[str]:
        return self.hosts.split(",") if self.hosts else []

    @property
    def job_size(self) -> int | None:
        return self.job_ranks

    def cells(self) -> dict[str, object]:
        return {"step": self.step, "took (s)": self.took_s, "result": self.result}
