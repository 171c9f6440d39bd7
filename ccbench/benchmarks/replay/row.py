"""A row of `ccbench replay`: the calls of one type and size on the same groups, here and in the job."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec

from ccbench.benchmarks.replay import workload_file
from ccbench.benchmarks.replay.job_times import JobAnalysis, JobTimes
from ccbench.benchmarks.replay.workload import JobWorkload
from ccbench.core.text import joined
from ccbench.core.units import format_size
from ccbench.results.records import ADDED, ADDED_LAST, JSONL_ONLY, Fault, Measurement


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayRow(Measurement):
    KIND: ClassVar[str] = "replay"
    test: str
    dtype: str = ""  # empty for a barrier
    size_bytes: int
    nranks: int | None = None  # of a group
    group: str
    calls: int  # all that one rank made in the input
    time_us: float | None = None  # of one call here
    observed_us: float | None = None  # of one call's transfer in the job
    busbw_GBps: float | None = None  # here; under --analyze, in the job
    wrong: int | None = None
    waited_us: float | None = None  # how long a rank of the job waited in one call, on top of observed_us
    calls_a_step: int = 0
    spread_pct: float | None = None
    # The same in every row of a workload:
    step_us: float | None = None
    step_worst_us: float | None = None
    observed_step_us: float | None = None  # the job's transfer
    job_period_us: float | None = None  # from one of the job's steps to the next
    bucket_bytes: int | None = None
    bucketed_step_us: float | None = None  # with the calls joined into such buckets
    buckets_gain: bool = False  # they are quicker by more than the samples' scatter explains
    workload: str = ""  # a digest of the step
    job_ranks: int | None = None
    backend: str = ""
    device: str = ""
    hosts: str = ""
    shared_device: bool = False
    observed_alone_us: float | None = field(default=None, metadata=ADDED)  # with no credit for calls that overlapped
    # The same in every row again, from the job's files:
    job_library: str = field(default="", metadata=ADDED)
    traced_ranks: int | None = field(default=None, metadata=ADDED)  # the traced job's; job_ranks are the replay's
    observed_step_alone_us: float | None = field(default=None, metadata=ADDED)
    waited_step_us: float | None = field(default=None, metadata=ADDED)
    usual_step_share: float | None = field(default=None, metadata=ADDED)  # the median step's transfer over the mean
    has_all_ranks: bool = field(default=False, metadata=ADDED)
    may_overlap: bool = field(default=False, metadata=ADDED)  # calls could overlap, and the files do not tell
    job_signs: str = field(default="", metadata=ADDED)  # a hang or a straggler, as JSON; only in the first row
    left_out: str = field(default="", metadata=ADDED)  # the operator or kernel of calls that cannot be replayed
    # The assessment of the quick scan of the links, as JSON. Only the last row has it.
    link_scan: str = field(default="", metadata=ADDED_LAST)
    faults: tuple[Fault, ...] = field(default=(), metadata=JSONL_ONLY)

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.test, self.dtype, self.group, self.nranks, self.job_ranks, self.left_out

    @property
    def subject(self) -> tuple[Hashable, ...]:
        return self.KIND, self.test, self.dtype, self.group, self.backend

    @property
    def conditions(self) -> dict[str, Hashable]:
        where = {"backend": self.backend, "device": self.device, "shared_device": self.shared_device}
        return {"stage": self.stage, **where, "workload": self.workload}

    @property
    def point(self) -> int:
        return self.size_bytes

    def point_name(self, point: int) -> str:
        return format_size(point)

    @property
    def title(self) -> str:
        return joined("replayed", self.test, self.dtype, f"on {self.group} of {self.job_ranks} ranks", by=" ")

    @property
    def raw_figure(self) -> float | None:
        return self.time_us

    @property
    def host_names(self) -> list[str]:
        return self.hosts.split(",") if self.hosts else []

    @property
    def job_size(self) -> int | None:
        return self.job_ranks

    def cells(self) -> dict[str, object]:
        times = {"time (us)": self.time_us, "in the job (us)": self.observed_us, "step (us)": self.step_us}
        return {"": self.description, "calls": self.calls, **times, "busBW (GB/s)": self.busbw_GBps}


def unmeasured_rows(workload: JobWorkload, analysis: JobAnalysis) -> list[ReplayRow]:
    """One for each of the workload's kinds. The job's times say nothing of a workload that was rescaled."""
    rows, digest, times = [], workload_file.digest(workload), analysis.times
    if workload.nranks != analysis.workload.nranks:
        times = JobTimes(times.library)
    for place, kind in enumerate(workload.kinds):
        operation, observed = kind.operation, times.of_kind(place)
        rows.append(
            ReplayRow(
                test=operation.test,
                dtype=operation.dtype,
                size_bytes=operation.size_bytes,
                nranks=operation.nranks,
                group=operation.group_name,
                calls=kind.calls,
                calls_a_step=kind.calls_a_step,
                observed_us=observed.transfer_us if observed else None,
                waited_us=observed.waited_us if observed else None,
                observed_step_us=times.transfer_us,
                job_period_us=times.period_us,
                workload=digest,
                job_ranks=workload.nranks,
                observed_alone_us=observed.alone_us if observed else None,
                job_library=times.library,
                traced_ranks=analysis.workload.nranks if times.library else None,
                observed_step_alone_us=times.alone_us,
                waited_step_us=times.waited_us,
                usual_step_share=times.usual if times.kinds else None,
                has_all_ranks=times.has_all_ranks,
                may_overlap=times.may_overlap,
                job_signs="" if place else _signs(analysis),
            )
        )
    return rows


def left_out_rows(analysis: JobAnalysis) -> list[ReplayRow]:
    """They follow the workload's rows. Without a group, they have no bandwidth."""
    return [
        ReplayRow(
            test=kind.test or "other",
            dtype=kind.dtype,
            size_bytes=kind.size_bytes,
            group="unknown",
            calls=kind.calls,
            observed_us=kind.duration_us,
            job_ranks=analysis.workload.nranks,
            job_library=analysis.times.library,
            traced_ranks=analysis.workload.nranks,
            job_signs="" if place else _signs(analysis),
            left_out=kind.name,
        )
        for place, kind in enumerate(analysis.left_out, len(analysis.workload.kinds))
    ]


def _signs(analysis: JobAnalysis) -> str:
    return msgspec.json.encode(analysis.signs).decode() if analysis.signs else ""
