"""`ccbench all_reduce_perf` and its siblings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from ccbench.analysis.nccl_lines import Lines, bandwidth_verdict, one_form_note
from ccbench.benchmarks.plan import Sweep
from ccbench.cli.compat import launching, nccl_flags
from ccbench.cli.compat.nccl_flags import Request
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.config.resolve import Given
from ccbench.errors import Exit, FlagError
from ccbench.job import launchers
from ccbench.render.nccl_json import document
from ccbench.render.nccl_table import Echo, NcclTable
from ccbench.results.records import Finding, Row, Run, SweepRow

if TYPE_CHECKING:
    from ccbench.job.join import Job


def main(name: str, arguments: list[str]) -> int:
    request = nccl_flags.read(name, arguments, os.environ)
    sweep, each = request.sweep, request.threads * request.gpus
    if (sweep.settings.values["nranks"] or 0) % each:
        raise sweep.settings.refuse("nranks", f"counts all ranks, so it must be a multiple of {_cite(request)}")
    if not launching.is_launched():
        sweep = _with_nranks(sweep, each)
    elif each > 1 and launching.STARTED_BY_DROP_IN not in os.environ:
        return _multiply(request, each)
    device_index = request.first_device
    if device_index is not None and (first_rank := os.environ.get(launching.STARTED_BY_DROP_IN)):
        # As in nccl-tests, it is the first device of each process that a launcher started.
        device_index += (launchers.own_rank(os.environ) or 0) - int(first_rank)
    echo = Echo(
        name,
        tuple(arguments),
        request.threads,
        request.gpus,
        sweep.convention.exact_checks,
        request.timestamps,
        request.min_busbw_GBps,
    )
    judge = _Judge(echo, request.json_file)
    files = {"-J": request.json_file}
    return launching.launch_drop_in(name, sweep, partial(_adapt, request), NcclTable(echo), judge, files, device_index)


def _cite(request: Request) -> str:
    return f"-g {request.gpus}" + (f" -t {request.threads}" if request.threads > 1 else "")


def _with_nranks(sweep: Sweep, nranks: int) -> Sweep:
    settings = sweep.settings
    if settings.values["nranks"]:
        return sweep
    given = {**settings.given, "nranks": Given(str(nranks), "flag", "-g")}
    return replace(sweep, settings=replace(settings, values={**settings.values, "nranks": nranks}, given=given))


def _multiply(request: Request, each: int) -> int:
    """Each of the launcher's processes stands for several ranks, which it starts."""
    settings = request.sweep.settings
    seat = launchers.detect(os.environ)
    assert seat
    if settings.values["backend"] == "mpi" or request.sweep.options.split:
        other = settings.cite("split" if request.sweep.options.split else "backend")
        raise FlagError(
            f"{_cite(request)} under a launcher cannot go with {other}; launch one process a device, and -g 1"
        )
    master = launching.loopback_master()
    if seat.size > 1:
        host, port = seat.host, seat.port
        if seat.meet_by != "address":
            from ccbench.job import rendezvous

            host, port = rendezvous.find_hub(seat, int(master["MASTER_PORT"]))
            if seat.meet_by == "mpi":
                rendezvous.leave_mpi()
        master = {"MASTER_ADDR": host, "MASTER_PORT": str(port)}
    ranks = range(seat.rank * each, (seat.rank + 1) * each)
    first_local = None if seat.local_rank is None else seat.local_rank * each
    return launching.start_part_of_job(ranks, seat.size * each, master, first_local)


def _adapt(request: Request, job: Job) -> tuple[Sweep, list[str]]:
    sweep, notes = request.sweep, []
    collective = COLLECTIVES[sweep.options.test[0]]
    forms = [form for form in job.backend.placements(collective.name) if form == "out" or collective.has_in_place]
    if len(forms) == 1:
        sweep = replace(sweep, options=replace(sweep.options, placement=forms[0]))
        notes.append(one_form_note(collective.name, job.backend.name, forms[0]))
    if request.lacks_mulsum:
        notes.append("mulsum is left out: ccbench has no such op")
    if job.device.is_cpu and request.first_device is not None:
        notes.append("NCCL_TESTS_DEVICE chooses nothing on the CPU")
    if not job.device.is_cpu and (cpus := len(os.sched_getaffinity(0))) < request.threads * request.gpus:
        notes.append(f"warning: the ranks of {_cite(request)} share {cpus} CPUs, which slows them; try --bind-to none")
    return sweep, notes


class _Judge:
    """NCCL_TESTS_MIN_BW and -J, which hold also where --csv - has replaced the table."""

    def __init__(self, echo: Echo, json_file: str | None) -> None:
        self._echo, self._json_file = echo, json_file
        self._lines: Lines | None = None

    def see(self, record: Run | Row | Finding) -> list[Finding]:
        if isinstance(record, Run) and record.ranks:
            self._lines = Lines(record, keep=bool(self._json_file))
        elif isinstance(record, SweepRow) and self._lines:
            self._lines.add(record)
        return []

    def conclude(self, failure: Finding | None) -> Iterator[Finding]:
        if self._lines is None:
            return
        if not failure and (verdict := bandwidth_verdict(self._lines, self._echo.min_busbw_GBps)):
            yield verdict
        if self._json_file:
            try:
                name = _write_new(self._json_file, document(self._echo, self._lines, failure))
                yield Finding(topic="note", text=f"JSON output is in {name}")
            except OSError as error:
                text = f"cannot write -J {self._json_file}: {error.strerror}"
                yield Finding(topic="output", text=text, exit_code=Exit.BROKE)


def _write_new(wanted: str, text: str) -> str:
    """As in nccl-tests, an earlier file stays and this one gets a number."""
    name, numbers = wanted, count()
    while True:
        try:
            with Path(name).open("x") as file:
                file.write(text)
            return name
        except FileExistsError:
            name = f"{wanted}.{next(numbers)}"
