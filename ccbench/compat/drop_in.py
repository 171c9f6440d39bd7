"""What the drop-ins share: our own flags beside the reference tool's, and how they start their ranks.

They parse with argparse, which reads abbreviations, single-dash words and options of two values as those tools do.
"""

import argparse
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NoReturn

from ccbench.backends.accelerators import any_sign
from ccbench.benchmarks.sweep import BENCHMARK as SWEEP
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.core.errors import DeviceError, Exit, Finding, FlagError, Topic
from ccbench.core.statement import Statement
from ccbench.job.exports import prepare_outputs
from ccbench.job.launch import fork_ranks, launch, share_torch, whole_job
from ccbench.job.launchers import own_rank
from ccbench.job.stage import Controller, Job, Planned, Results, Stage, View
from ccbench.report.render import render
from ccbench.results.outputs import FileKind, Output
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, Layer, Settings, flag_layer, settings_of
from ccbench.views.terminal import settings_table, show

OWN_FLAGS = (
    "backend",
    "device",
    "nranks",
    "csv",
    "jsonl",
    "prometheus",
    "html",
    "label",
    "host_name",
    "share_device",
    "affinity",
    "log_dir",
)
STARTED_BY_DROP_IN = "_CCBENCH_DROP_IN"
"""Set for the ranks that a drop-in starts, to the first one's number. It stops them from starting ranks in turn."""
PLAIN_STAGE = Stage(lambda job: iter(()))
Adapt = Callable[[Job], tuple[SweepPlan, list[str]]]
"""The sweep as the backend and the hosts turn out to allow, with notes for the header."""


ToolFiles = Mapping[str, tuple[str | None, FileKind]]
"""The reference tool's own outputs, by their flag."""


class DropInParser(argparse.ArgumentParser):
    """Values stay text, so that the settings' own parsers judge them."""

    def __init__(self, name: str, description: str, abbreviations: bool) -> None:
        usage = "%(prog)s [OPTIONS]"
        super().__init__(f"ccbench {name}", usage, description, allow_abbrev=abbreviations)

    def add_own_flags(self) -> None:
        group, table = self.add_argument_group("ccbench's own"), settings_of(JobSettings)
        for setting in (table[key] for key in OWN_FLAGS):
            declared = setting.declared
            if setting.is_switch:
                group.add_argument(setting.flag, action=argparse.BooleanOptionalAction, help=declared.help)
            else:
                group.add_argument(setting.flag, metavar=declared.metavar or "NAME", help=declared.help)

        group.add_argument("--dry-run", action="store_true", help="Show the settings and the plan; run nothing.")

    def error(self, message: str) -> NoReturn:
        raise FlagError(f"{message[:200]}; see {self.prog} --help")


def own_layer(flags: argparse.Namespace) -> Layer:
    return flag_layer({key: getattr(flags, key) for key in OWN_FLAGS})


def defaults_layer(tool: str, **texts: str) -> Layer:
    return {key: Given(text, "flag", f"{tool}'s default") for key, text in texts.items()}


def refuse_unasked_cpu(name: str, settings: JobSettings, on_cpu: bool) -> None:
    """A script that accepts GPUs must not turn green because their driver died."""
    if on_cpu and settings.backend == settings.device == "auto":
        raise DeviceError(f"{name} found no accelerator; check the driver, or pass --backend gloo to run on the CPU")


def vet_here(name: str, settings: Settings, files: ToolFiles) -> None:
    """Refuses a missing accelerator or an unwritable file, before any rank is started."""
    refuse_unasked_cpu(name, settings.of(JobSettings), on_cpu=not any_sign())
    if files:
        prepare_outputs(settings, SWEEP.row, _outputs(files))


def cannot_write(flag: str, name: str, error: OSError) -> Finding:
    """For one of the reference tool's own files."""
    said = Statement(f"cannot write {flag} {name}", error.strerror or "", "name a file that can be written")
    return Finding.of(Topic.OUTPUT, said, exit_code=Exit.BROKE)


def _outputs(files: ToolFiles) -> list[Output]:
    return [Output.of_flag(flag, name, kind) for flag, (name, kind) in files.items() if name]


def start_part_of_job(
    job: JobSettings, ranks: range, nranks: int, master: dict[str, str], first_local: int | None = 0
) -> int | None:
    """Forks these ranks on this host, and returns None in each. Without `first_local`, rank 0 numbers each host's."""
    share_torch(job, [PLAIN_STAGE])
    shared = {"WORLD_SIZE": str(nranks), "LOCAL_WORLD_SIZE": "", STARTED_BY_DROP_IN: str(ranks.start), **master}
    local = ["" if first_local is None else str(first_local + index) for index in range(len(ranks))]
    return fork_ranks([{"RANK": str(r), "LOCAL_RANK": n, **shared} for r, n in zip(ranks, local, strict=True)])


def loopback_master() -> dict[str, str]:
    return {name: value for name, value in whole_job(1)[0].items() if name.startswith("MASTER_")}


def launch_drop_in(
    name: str,
    sweep: SweepPlan,
    adapt: Adapt,
    view: View,
    controller: Controller,
    files: ToolFiles,
    dry_run: bool,
    stage: Stage = PLAIN_STAGE,
) -> int:
    """Runs the sweep for a drop-in. `stage` holds the workers' variables and devices; its work is filled in here."""
    if dry_run:
        show(settings_table(sweep.settings), "", *sweep.preview())
        return Exit.OK

    def rehearse(job: Job) -> Results:
        assert SWEEP.rehearsal
        refuse_unasked_cpu(name, job.settings, job.device.is_cpu)
        return SWEEP.rehearsal(job, adapt(job)[0])

    def work(job: Job) -> Results:
        refuse_unasked_cpu(name, job.settings, job.device.is_cpu)
        adapted, notes = adapt(job)
        for record in SWEEP.work(job, adapted):
            if isinstance(record, Planned):
                changed = {"placement": adapted.options.placement, "ranks_time": adapted.options.ranks_time}
                record = Planned(record.rows, (*record.notes, *notes), {**record.settings, **changed})
            yield record

    if own_rank(os.environ) is None:
        vet_here(name, sweep.settings, files)
        os.environ[STARTED_BY_DROP_IN] = "0"
    stage = replace(stage, module=SWEEP.work_module)
    stages = [replace(stage, work=rehearse, logs_calls=True)] if sweep.rehearses else []
    request = replace(SWEEP.launch_of(sweep, render), stages=[*stages, replace(stage, work=work)], view=view)
    request = replace(request, controller=controller, outputs=_outputs(files))
    return launch(replace(request, described={"drop_in": name}, is_drop_in=True))
