"""The one way into a measurement: join the launcher's job, or start one."""

import os
import signal
import socket
import sys
import time

import psutil

from ccbench.core.errors import DeviceError, Exit, UsageError
from ccbench.core.findings import Failure, FailureKind
from ccbench.job import launchers, spawn
from ccbench.job.recorder import Recorder
from ccbench.job.stage import JobRequest
from ccbench.job.supervisor import Supervisor
from ccbench.results.writers import check_result_files
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings

_STARTED = "_CCBENCH_STARTED"  # by the command that spawned this rank
_LAST_RESORT_S = 8.0


def launch(request: JobRequest) -> int:
    """Runs the stages on every rank and returns the exit code."""
    settings, job = request.settings, request.settings.of(JobSettings)
    deadline_at = _set_deadline(job.deadline) if job.deadline else None
    identity = identity_of(settings)
    if identity is None:
        return _start_ranks(request, job)
    request.vet(identity.size)
    recorder = None
    if identity.rank == 0:
        recorder = Recorder(request, identity.launcher, identity.size)
        try:
            _check_outputs(request)
        except UsageError as error:
            recorder.refusal = Failure(FailureKind.REFUSED, str(error))
    sys.stdout.flush()
    return Supervisor(identity, request, recorder, deadline_at).run()


def _check_outputs(request: JobRequest) -> None:
    request.check_outputs()
    check_result_files(request.row, request.settings)


def _start_ranks(request: JobRequest, job: JobSettings) -> int:
    _check_outputs(request)
    if job.nranks:
        request.vet(job.nranks)  # before the seconds that counting the devices takes
    try:
        nranks = spawn.count_ranks(job, spawn.count_devices(job))
    except DeviceError as error:
        failure = Failure(FailureKind.NO_DEVICE, str(error), error.hosts or (job.host_name or socket.gethostname(),))
        return Recorder(request, "", job.nranks or 0).finish(failure)
    request.vet(nranks)
    return spawn.start_mpi_ranks(nranks) if job.backend == "mpi" else spawn.start_ranks(spawn.whole_job(nranks))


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


def identity_of(settings: Settings) -> launchers.Identity | None:
    nranks, rank = settings.values["nranks"], settings.values["rank"]
    if rank is not None and rank >= (nranks or 0):
        raise settings.refuse("rank", "needs a --nranks above it; ranks count from 0")
    by_hand = {} if rank is None else {"HCCL_RANK": str(rank), "HCCL_NRANKS": str(nranks)}
    identity = launchers.detect({**os.environ, **by_hand}, nranks)
    if identity and rank not in (None, identity.rank):
        raise settings.refuse("rank", f"contradicts the launcher, which made this rank {identity.rank}; leave it out")
    if identity and nranks not in (None, identity.size):
        raise settings.refuse(
            "nranks", f"contradicts the launcher's {identity.size_variable}={identity.size}; leave it out"
        )
    return identity


def foresee(settings: Settings) -> tuple[int, bool]:
    """For a dry run: how many ranks a launch would have, and whether on the CPU."""
    job, identity = settings.of(JobSettings), identity_of(settings)
    devices = spawn.count_devices(job)
    return identity.size if identity else spawn.count_ranks(job, devices), not devices
