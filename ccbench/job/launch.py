"""The one way into a measurement: join the launcher's job, or start one."""

import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import psutil

from ccbench import __version__
from ccbench.config.job import JobSettings
from ccbench.config.resolve import Settings
from ccbench.errors import Exit, UsageError
from ccbench.job import counting, launchers, spawn
from ccbench.job.recorder import Judge, Recorder, View, check_result_files, new_run
from ccbench.job.stage import Stage
from ccbench.job.supervisor import Supervisor

_STARTED = "_CCBENCH_STARTED"  # by the command that spawned this rank
_LAST_RESORT_S = 8.0


def launch(
    command: str,
    settings: Settings,
    stages: Sequence[Stage],
    view: View,
    judge: Judge | None = None,
    vet: Callable[[int], object] = lambda nranks: None,
    described: Mapping[str, Any] | None = None,
) -> int:
    """Runs the stages on every rank and returns the exit code; `view` and `judge` are used on rank 0 alone.

    `vet` raises UsageError, without torch, for what cannot run on so many ranks. `described` joins the settings in
    the run's record, and all ranks must agree on it.
    """
    job = settings.of(JobSettings)
    deadline_at = _set_deadline(job.deadline) if job.deadline else None
    seat = seat_of(settings)
    if seat is None:
        check_result_files(command, settings)
        if job.nranks:
            vet(job.nranks)  # before the seconds that counting the devices takes
        nranks = counting.count_ranks(job, counting.count_devices(job))
        vet(nranks)
        return spawn.start_mpi_ranks(nranks) if job.backend == "mpi" else spawn.start_ranks(spawn.whole_job(nranks))
    vet(seat.size)
    recorder = None
    if seat.rank == 0:
        run = new_run(command, job, {**settings.values, **(described or {})}, seat.launcher, seat.size)
        recorder = Recorder(run, job, view, judge)
        try:
            check_result_files(command, settings)
        except UsageError as error:
            recorder.hold_refusal(error)
    agreed = {"ccbench": __version__, "command": command} | settings.shared()
    agreed |= {key: repr(value) for key, value in (described or {}).items()}
    sys.stdout.flush()
    return Supervisor(seat, job, stages, agreed, recorder, deadline_at).run()


def _set_deadline(deadline_s: float) -> float:
    """When it falls, on the monotonic clock."""
    # In a container the boot time, on which a process's start time rests, may be another machine's.
    age_s = min(5.0, max(0.0, time.time() - psutil.Process().create_time()))
    started = float(os.environ.setdefault(_STARTED, str(time.time() - age_s)))
    left_s = max(0.0, started + deadline_s - time.time())
    # For a process that is itself stuck, as in a write to a full pipe.
    signal.signal(signal.SIGALRM, lambda *_: os._exit(Exit.BROKE))
    signal.setitimer(signal.ITIMER_REAL, min(left_s + _LAST_RESORT_S, 2**31 - 1))
    return time.monotonic() + left_s


def seat_of(settings: Settings) -> launchers.Seat | None:
    nranks, rank = settings.values["nranks"], settings.values["rank"]
    if rank is not None and rank >= (nranks or 0):
        raise settings.refuse("rank", "needs a --nranks above it; ranks count from 0")
    by_hand = {} if rank is None else {"HCCL_RANK": str(rank), "HCCL_NRANKS": str(nranks)}
    seat = launchers.detect({**os.environ, **by_hand}, nranks)
    if seat and rank not in (None, seat.rank):
        raise settings.refuse("rank", f"contradicts the launcher, which made this rank {seat.rank}; leave it out")
    if seat and nranks not in (None, seat.size):
        raise settings.refuse("nranks", f"contradicts the launcher's {seat.size_variable}={seat.size}; leave it out")
    return seat


def foresee(settings: Settings) -> tuple[int, bool]:
    """For a dry run: how many ranks a launch would have, and whether on the CPU."""
    job, seat = settings.of(JobSettings), seat_of(settings)
    devices = counting.count_devices(job)
    return seat.size if seat else counting.count_ranks(job, devices), not devices
