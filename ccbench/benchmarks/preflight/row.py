"""A row of `ccbench preflight`: one step, with what the judge made of it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

from ccbench.results.records import Measurement
from ccbench.verdict.assessment import Assessment, Symptom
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
    blamed: str = ""  # hosts, comma-separated, like the next
    hosts: str = ""  # that it measured
    connect_s: float | None = None  # for the communicator of all ranks to start, like the next for it to hold
    communicator_bytes: int | None = None  # of device memory, the most on any rank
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

    @classmethod
    def out_of_time(cls, step: str) -> "PreflightRow":
        found = Assessment(symptoms=[Symptom("inconclusive", OUT_OF_TIME, "the budget ended first")])
        return cls.of(step, found, result="not reached")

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
