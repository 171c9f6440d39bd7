"""A replay's settings, and what they name: a workload file, or a job's traces."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ccbench.benchmarks.benchmark import Plan
from ccbench.benchmarks.replay import workload_file
from ccbench.benchmarks.replay.job_times import JobAnalysis
from ccbench.benchmarks.replay.row import left_out_rows, unmeasured_rows
from ccbench.benchmarks.replay.workload import JobWorkload, rescaled
from ccbench.core import units
from ccbench.core.errors import BrokenError, FlagError, TooFewRanksError, UsageError
from ccbench.core.text import joined
from ccbench.results.files import write_whole
from ccbench.results.outputs import FileKind, Output, outputs_of
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import setting

_EXPORT = FileKind("is not a workload as --export wrote it", workload_file.is_as_exported)


def _paths(text: str) -> tuple[str, ...]:
    """Each line is a path. A variable may list several with commas, but a path that has a comma in it stays whole."""
    paths: list[str] = []
    for line in text.split("\n"):
        parts = [part.strip() for part in line.split(",") if part.strip()]
        is_list = not os.path.lexists(line) and any(map(os.path.lexists, parts))
        paths += parts if is_list else [line]
    return tuple(dict.fromkeys(filter(None, paths)))


@dataclass(frozen=True)
class ReplaySettings:
    workload: tuple[str, ...] = setting(
        (),
        _paths,
        "The job's profiler traces, flight-recorder dumps or NCCL logs, or their folder. Or a workload file, or "
        f"{', '.join(workload_file.shipped())}.",
        positional=True,
        repeatable=True,
        per_rank=True,  # only rank 0 reads them
    )
    samples: int | None = setting(
        None,
        units.whole(1, 10**4),
        "How many samples to take of the step, and of each row.",
        metavar="N",
        shown_default="until steady",
    )
    bucket: int = setting(
        2**28,
        units.size_bytes,
        "Also time the step with its calls joined into buckets of this size; 0 for none.",
        metavar="SIZE",
        shown_default="256M",
    )


@dataclass(frozen=True)
class ReplayCommandSettings:
    analyze: bool = setting(False, units.boolean, "Only read the files. This needs no cluster and no torch.")
    export: str | None = setting(None, str, "Write the job's step as a workload file.", metavar="FILE", per_rank=True)


@dataclass(frozen=True)
class ReplayPlan(Plan):
    def __post_init__(self) -> None:
        if not self.options.workload:
            names = ", ".join(workload_file.shipped())
            raise FlagError(f"replay needs a workload: name a job's traces, a workload file, or one of {names}")
        # A suite's check has no --analyze. It must mean the same whenever it is judged, so it takes no traces.
        if "analyze" not in self.settings.values:
            if not workload_file.find(self.options.workload):
                raise self.settings.refuse("workload", "is no workload file; write one with `ccbench replay --export`")
            self.analysis  # noqa: B018  # reads the file now, so that a bad one is refused before the launch
        if (export := self.settings.values.get("export")) and not export.lower().endswith(workload_file.SUFFIXES):
            raise self.settings.refuse("export", "would not be read as a workload; end the name in .yaml")

    @cached_property
    def options(self) -> ReplaySettings:
        return self.settings.of(ReplaySettings)

    @cached_property
    def analysis(self) -> JobAnalysis:
        """Only rank 0 asks for it, so the files need be on no other host."""
        if path := workload_file.find(self.options.workload):
            return JobAnalysis(workload_file.load(path))
        from ccbench.benchmarks.replay.analysis import analyze  # late, since it loads numpy

        # In a replay or in a variable, nranks is how many ranks to start, which need not be the job's size.
        given = self.settings.given.get("nranks")
        is_jobs_size = self.settings.values.get("analyze") and given and given.layer == "flag"
        return analyze(self.options.workload, self.settings.values["nranks"] if is_jobs_size else None)

    def vet(self, nranks: int) -> None:
        if nranks < 2:
            raise TooFewRanksError("a replay needs two ranks or more; start more, or read the files with --analyze")

    def _replayable(self) -> JobWorkload:
        if not self.analysis.workload.step:
            raise UsageError("none of the calls in these files can be replayed or exported; --analyze alone lists them")
        return self.analysis.workload

    def workload_for(self, nranks: int) -> JobWorkload:
        workload = self._replayable()
        try:
            return rescaled(workload, nranks)
        except ValueError as error:
            raise UsageError(
                f"the workload is for {workload.nranks} ranks and cannot be rescaled to {nranks}: {error}; "
                f"start {workload.nranks} ranks, or edit the workload that --export writes"
            ) from None

    @property
    def outputs(self) -> Sequence[Output]:
        return outputs_of(self.settings, export=_EXPORT)

    @property
    def inputs(self) -> Sequence[str]:
        return self.options.workload

    def check_files(self) -> None:
        if self.settings.values["analyze"] and not self.settings.values["export"]:
            return
        workload = self._replayable()
        if nranks := self.settings.values["nranks"]:
            workload = self.workload_for(nranks)
        if export := self.settings.values["export"]:
            try:
                write_whole(export, workload_file.exported(workload))
            except ValueError as error:
                raise self.settings.refuse("export", str(error)) from None
            except OSError as error:
                raise BrokenError(f"cannot write {export}: {error.strerror}") from None

    def from_files(self) -> StoredRun | None:
        if not self.settings.values["analyze"]:
            return None
        analysis = self.analysis
        if self.settings.values["nranks"] not in (None, analysis.workload.nranks) and analysis.times.library:
            raise self.settings.refuse("nranks", f"is not the job's {analysis.workload.nranks}; leave it out")
        nranks = self.settings.values["nranks"] or analysis.workload.nranks
        workload = analysis.workload if nranks == analysis.workload.nranks else self.workload_for(nranks)
        rows = tuple(
            replace(row, busbw_GBps=kind.operation.busbw_GBps(row.observed_us))
            for row, kind in zip(unmeasured_rows(workload, analysis), workload.kinds, strict=True)
        )
        run = Run(run_id="", command="replay", nranks=workload.nranks, notes=analysis.notes)
        return StoredRun(run=run, rows=(*rows, *left_out_rows(analysis)))

    def preview(self) -> Iterator[str]:
        if not workload_file.find(self.options.workload):
            yield "rank 0 will read the traces; --analyze shows what they hold"
            return
        yield f"a step on {self.analysis.workload.nranks} ranks:"
        for kind in self.analysis.workload.kinds:
            call = kind.operation
            size = units.format_size(call.size_bytes) if call.dtype else ""
            yield joined(f"  {kind.calls} x {call.test}", call.dtype, size, f"on {call.group_name}", by=" ")
