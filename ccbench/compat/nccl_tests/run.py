"""`ccbench all_reduce_perf` and its siblings."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.compat import drop_in
from ccbench.compat.nccl_tests import flags, rccl_results
from ccbench.compat.nccl_tests.flags import NcclCommand
from ccbench.compat.nccl_tests.view import NcclLines, NcclTable, bandwidth_verdict, json_document
from ccbench.core.errors import Failure, Finding, FlagError, Topic
from ccbench.job import launchers
from ccbench.job.stage import Controller, Controllers, Job
from ccbench.results.files import write_whole
from ccbench.results.outputs import FileKind
from ccbench.results.records import Record, Run
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given

_ANY_FILE = FileKind("cannot be read", lambda path: True)  # -J overwrites nothing: the new file gets a number


def main(name: str, arguments: list[str]) -> int:
    command = flags.read(name, arguments, os.environ)
    sweep, per_process = command.sweep, command.threads * command.gpus
    if (sweep.settings.values["nranks"] or 0) % per_process:
        raise sweep.settings.refuse("nranks", f"counts all ranks, so it must be a multiple of {_cite(command)}")
    if launchers.own_rank(os.environ) is None:
        sweep = _with_nranks(sweep, per_process)
    elif per_process > 1 and drop_in.STARTED_BY_DROP_IN not in os.environ and not command.dry_run:
        code = _start_ranks(command, per_process)
        return main(name, arguments) if code is None else code

    def device_index(rank: int) -> int:
        """As in nccl-tests, NCCL_TESTS_DEVICE is the first device of each process that a launcher started."""
        return (command.first_device or 0) + rank - int(os.environ.get(drop_in.STARTED_BY_DROP_IN, rank))

    stage = replace(
        drop_in.PLAIN_STAGE, env=command.env, device_index=None if command.first_device is None else device_index
    )
    writers = Controllers(
        _LimitAndJson(command), rccl_results.Writer(command.rccl_file, command.rccl_format, per_process)
    )
    files = {"-J": (command.json_file, _ANY_FILE), "-X": (command.rccl_file, rccl_results.RESULTS)}
    adapt = partial(_adapt, command)
    return drop_in.launch_drop_in(name, sweep, adapt, NcclTable(command), writers, files, command.dry_run, stage)


def _cite(command: NcclCommand) -> str:
    return f"-g {command.gpus}" + (f" -t {command.threads}" if command.threads > 1 else "")


def _with_nranks(sweep: SweepPlan, nranks: int) -> SweepPlan:
    settings = sweep.settings
    if settings.values["nranks"]:
        return sweep
    given = {**settings.given, "nranks": Given(str(nranks), "flag", "-g")}
    return replace(sweep, settings=replace(settings, values={**settings.values, "nranks": nranks}, given=given))


def _start_ranks(command: NcclCommand, per_process: int) -> int | None:
    """Forks the ranks that one of the launcher's processes stands for: with -g 4, process 1 starts ranks 4 to 7.

    Returns None in each new rank, and their exit code in the parent.
    """
    settings = command.sweep.settings
    identity = launchers.detect(os.environ)
    assert identity
    if settings.values["backend"] == "mpi" or command.sweep.options.split:
        other = settings.cite("split" if command.sweep.options.split else "backend")
        raise FlagError(
            f"{_cite(command)} under a launcher cannot go with {other}; launch one process a device, and -g 1"
        )
    master = drop_in.loopback_master()
    if identity.size > 1:
        host, port = identity.host, identity.port
        if identity.meet_by != "address":
            from ccbench.job.join import find_hub, leave_mpi

            host, port = find_hub(identity, int(master["MASTER_PORT"]))
            if identity.meet_by == "mpi":
                leave_mpi()
        master = {"MASTER_ADDR": host, "MASTER_PORT": str(port)}
    ranks = range(identity.rank * per_process, (identity.rank + 1) * per_process)
    first_local = None if identity.local_rank is None else identity.local_rank * per_process
    return drop_in.start_part_of_job(settings.of(JobSettings), ranks, identity.size * per_process, master, first_local)


def _adapt(command: NcclCommand, job: Job) -> tuple[SweepPlan, list[str]]:
    sweep, notes = command.sweep, []
    collective = COLLECTIVES[sweep.options.test[0]]
    forms = [form for form in job.backend.placements(collective.name) if form == "out" or collective.has_in_place]
    if (wanted := sweep.options.register) and wanted not in job.backend.registrations:
        instead = next(iter(job.backend.registrations), None)  # nccl-tests does not fail for that either
        sweep = replace(sweep, options=replace(sweep.options, register=instead))
        notes.append(
            f"-R: this {job.backend.name} has no {wanted} registration" + (f", so it is {instead}" if instead else "")
        )
    if sweep.convention.aggregate > 1 and job.backend.name != "nccl-direct":
        notes.append(f"-m: {job.backend.name} has no groups, so the calls follow each other")
    if len(forms) == 1:
        sweep = replace(sweep, options=replace(sweep.options, placement=forms[0]))
        only = "in-place" if forms[0] == "in" else "out-of-place"
        notes.append(f"{collective.name} on {job.backend.name} has only the {only} form: both column groups show it")
    if command.lacks_mulsum:
        notes.append("mulsum is left out: ccbench has no such op")
    if job.device.is_cpu and command.first_device is not None:
        notes.append("NCCL_TESTS_DEVICE chooses nothing on the CPU")
    if not job.device.is_cpu and (cpus := len(os.sched_getaffinity(0))) < command.threads * command.gpus:
        notes.append(f"warning: the ranks of {_cite(command)} share {cpus} CPUs, which slows them; try --bind-to none")
    return sweep, notes


class _LimitAndJson(Controller):
    """NCCL_TESTS_MIN_BW and -J, which hold also where --csv - has replaced the table."""

    def __init__(self, command: NcclCommand) -> None:
        self._command, self._json_file = command, command.json_file
        self._lines: NcclLines | None = None

    def see(self, record: Record) -> list[Finding]:
        if isinstance(record, Run) and record.ranks:
            self._lines = NcclLines(record, keep=bool(self._json_file))
        elif isinstance(record, SweepRow) and self._lines:
            self._lines.add(record)
        return []

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        if self._lines is None:
            return
        if not failure and (verdict := bandwidth_verdict(self._lines, self._command.min_busbw_GBps)):
            yield verdict
        if self._json_file:
            try:
                name = _write_new(self._json_file, json_document(self._command, self._lines, failure))
                yield Finding(topic=Topic.NOTE, text=f"JSON output is in {name}")
            except OSError as error:
                yield drop_in.cannot_write("-J", self._json_file, error)


def _write_new(wanted: str, text: str) -> str:
    """As in nccl-tests, an earlier file stays and this one gets a number."""
    name, numbers = wanted, count()
    while True:
        try:
            Path(name).touch(exist_ok=False)
            write_whole(name, text)
            return name
        except FileExistsError:
            name = f"{wanted}.{next(numbers)}"
