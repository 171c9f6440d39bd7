"""How both drop-ins start their ranks and run their sweep."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ccbench.backends import accelerators
from ccbench.benchmarks.plan import Sweep
from ccbench.config.job import JobSettings
from ccbench.config.resolve import Settings
from ccbench.errors import DeviceError, UsageError
from ccbench.job import launchers, spawn
from ccbench.job.launch import launch
from ccbench.job.recorder import Judge, View
from ccbench.job.stage import Planned, Stage
from ccbench.results import writers
from ccbench.results.records import Row

if TYPE_CHECKING:
    from ccbench.job.join import Job

STARTED_BY_DROP_IN = "_CCBENCH_DROP_IN"
"""The first of the ranks that a drop-in started. They get the same command line, and must not start ranks again."""

Adapt = Callable[["Job"], tuple[Sweep, list[str]]]
"""The sweep as the backend and the hosts turn out to allow, with notes for the header."""


def is_launched() -> bool:
    return launchers.own_rank(os.environ) is not None


def refuse_unasked_cpu(name: str, settings: JobSettings, on_cpu: bool) -> None:
    """A script that accepts GPUs must not turn green because their driver died."""
    if on_cpu and settings.backend == settings.device == "auto":
        raise DeviceError(f"{name} found no accelerator; check the driver, or pass --backend gloo to run on the CPU")


def vet_here(name: str, settings: Settings, files: dict[str, str | None]) -> None:
    """What can be refused before any rank is started."""
    refuse_unasked_cpu(name, settings.of(JobSettings), on_cpu=not accelerators.any_sign())
    vet_files(settings, files)


def vet_files(settings: Settings, files: dict[str, str | None]) -> None:
    """`files` are the peer's own outputs, by their flag."""
    ours = {os.path.realpath(name) for key in ("csv", "jsonl") if (name := settings.values[key])}
    for flag, name in files.items():
        try:
            if name and os.path.realpath(name) in ours:
                raise ValueError("is also given to --csv or --jsonl; give each its own file")
            if name:
                writers.check_writable(name)
        except ValueError as error:
            raise UsageError(f"{flag} {name} {error}") from None


def start_part_of_job(ranks: range, nranks: int, master: dict[str, str], first_local: int | None = 0) -> int:
    """Starts these ranks on this host. Without `first_local`, rank 0 numbers each host's ranks."""
    shared = {"WORLD_SIZE": str(nranks), "LOCAL_WORLD_SIZE": "", STARTED_BY_DROP_IN: str(ranks.start), **master}
    local = ["" if first_local is None else str(first_local + index) for index in range(len(ranks))]
    return spawn.start_ranks([{"RANK": str(r), "LOCAL_RANK": n, **shared} for r, n in zip(ranks, local, strict=True)])


def loopback_master() -> dict[str, str]:
    return {name: value for name, value in spawn.whole_job(1)[0].items() if name.startswith("MASTER_")}


def launch_drop_in(
    name: str,
    sweep: Sweep,
    adapt: Adapt,
    view: View,
    judge: Judge,
    files: dict[str, str | None],
    device_index: int | None = None,
) -> int:
    def work(job: Job) -> Iterator[Planned | Row]:
        from ccbench.benchmarks.sweep import run_sweep

        refuse_unasked_cpu(name, job.settings, job.device.is_cpu)
        vet_files(sweep.settings, files if job.rank == 0 else {})
        adapted, notes = adapt(job)
        for record in run_sweep(job, adapted):
            yield replace(record, notes=(*record.notes, *notes)) if isinstance(record, Planned) else record

    if not is_launched():
        vet_here(name, sweep.settings, files)
        os.environ[STARTED_BY_DROP_IN] = "0"
    stage = Stage(work, device_index=device_index)
    return launch("run", sweep.settings, [stage], view, judge, sweep.vet, described={"drop_in": name})
