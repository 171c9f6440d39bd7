"""The one way into a measurement: join the launcher's job, or start the ranks on this host. It loads no torch."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

import psutil

from ccbench.backends import accelerators
from ccbench.core.errors import BrokenError, DeviceError, Exit, Failure, FailureKind, UsageError, gravest
from ccbench.job import launchers
from ccbench.job.launchers import LOOPBACK, SPAWNED_BY
from ccbench.job.recorder import Recorder
from ccbench.job.restarts import unless_failed_before
from ccbench.job.stage import JobRequest
from ccbench.job.supervisor import Supervisor
from ccbench.results.writers import check_result_files
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings

CPU_RANKS = 2
_PACKAGE = Path(__file__).parents[1]
_ASK_TORCH = """
import json, sys
from ccbench.backends.device import find
from ccbench.core.errors import DeviceError, UsageError
try:
    print(json.dumps(find(*sys.argv[1:])[1]))
except UsageError as error:
    print(json.dumps([isinstance(error, DeviceError), str(error)]))
"""

_STRAGGLER_S = 4.0


def own_environment() -> dict[str, str]:
    """Ours, and a way to this very package where it runs from a checkout."""
    home = _PACKAGE.parent
    if not (home / "pyproject.toml").exists():
        return dict(os.environ)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(home)]))}


def own_command(arguments: Sequence[str] | None = None) -> list[str]:
    # As a script and not with -m, which would let files in the working folder hide modules.
    return [sys.executable, str(_PACKAGE / "__main__.py"), *(sys.argv[1:] if arguments is None else arguments)]


def become_mpirun(options: Sequence[str], command: Sequence[str]) -> NoReturn:
    if not (mpirun := shutil.which("mpirun")):
        raise UsageError(
            "MPI was asked for but there is no mpirun on PATH; install Open MPI, or start the ranks with srun"
        )
    # As variables, which other MPIs ignore: Open MPI refuses root, and more ranks than cores.
    allowances = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMPI_MCA_orte_execute_quiet": "1",
    }
    os.execve(mpirun, [mpirun, *options, *command], allowances | own_environment())


def start_mpi_ranks(nranks: int) -> NoReturn:
    if not find_spec("mpi4py"):
        raise UsageError("--backend mpi needs mpi4py, which is not installed; install it, or the extra [mpi]")
    become_mpirun(["-np", str(nranks)], own_command())


def whole_job(nranks: int) -> list[dict[str, str]]:
    """The variables of each rank of a job on this host alone."""
    with socket.create_server((LOOPBACK, 0)) as trial:
        master = {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(trial.getsockname()[1])}
    sizes = {"WORLD_SIZE": str(nranks), "LOCAL_WORLD_SIZE": str(nranks)}
    return [{"RANK": str(rank), "LOCAL_RANK": str(rank), **sizes, **master} for rank in range(nranks)]


def start_ranks(variables: Sequence[Mapping[str, str]]) -> int:
    """Runs this same command line once for each set of variables, and returns the worst exit code."""
    environment = own_environment() | {SPAWNED_BY: str(os.getpid())}
    ranks: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: object) -> None:
        for rank in ranks:
            rank.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, pass_on)
    for own in variables:
        ranks.append(subprocess.Popen(own_command(), env=environment | dict(own), close_fds=False))
    # A rank exits by itself only once the outcome is known; any that stays after that was stopped or is stuck.
    while not any(rank.poll() in tuple(Exit) for rank in ranks) and any(rank.poll() is None for rank in ranks):
        time.sleep(0.05)
    patience = time.monotonic() + _STRAGGLER_S
    for rank in ranks:
        with contextlib.suppress(subprocess.TimeoutExpired):
            rank.wait(max(0, patience - time.monotonic()))
        _kill_whole(rank)
    return gravest(*(rank.returncode if rank.returncode in tuple(Exit) else Exit.BROKE for rank in ranks))


def _kill_whole(rank: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
        if rank.poll() is None:
            for worker in psutil.Process(rank.pid).children(recursive=True):
                worker.kill()
            rank.kill()
            rank.wait(1)


def count_devices(settings: JobSettings) -> int:
    """The accelerators that the settings select here; 0 means the CPU. Another process asks torch, if need be."""
    backend, device = settings.backend, settings.device
    on_cpu = backend in ("auto", "gloo", "mpi") and device in ("auto", "cpu")
    if on_cpu and not (backend == device == "auto" and accelerators.any_sign()):
        return 0
    patience_s = min(settings.timeout, settings.deadline or settings.timeout)
    ask = [sys.executable, "-c", _ASK_TORCH, backend, device]
    process = subprocess.Popen(ask, env=own_environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        printed, errors = process.communicate(timeout=max(patience_s, 30) if not settings.deadline else patience_s)
    except subprocess.TimeoutExpired as error:
        process.kill()  # and no wait: inside a hung driver it cannot die
        raise BrokenError(f"torch did not count the devices in {error.timeout:g} s; the driver may be hung") from None
    if process.returncode:
        raise BrokenError(f"torch could not count the devices: {(errors.strip().splitlines() or ['it crashed'])[-1]}")
    if isinstance(answer := json.loads(printed.splitlines()[-1]), list):
        raise (DeviceError if answer[0] else UsageError)(answer[1])
    return int(answer)


def count_ranks(settings: JobSettings, devices: int) -> int:
    nranks = settings.nranks or devices or CPU_RANKS
    if 0 < devices < nranks and not settings.share_device:
        raise accelerators.too_many_ranks(nranks, devices, settings.host_name or socket.gethostname())
    return nranks


_STARTED = "_CCBENCH_STARTED"  # by the command that spawned this rank
_LAST_RESORT_S = 8.0


def launch(request: JobRequest) -> int:
    """Runs the stages on every rank and returns the exit code."""
    settings, job = request.settings, request.settings.of(JobSettings)
    deadline_at = _set_deadline(job.deadline) if job.deadline else None
    identity = identity_of(settings)
    if identity is None:
        return _start_ranks(request, job)
    return unless_failed_before(partial(_be_rank, request, identity, deadline_at))


def _be_rank(request: JobRequest, identity: launchers.Identity, deadline_at: float | None) -> int:
    request.vet(identity.size)
    recorder = None
    if identity.rank == 0:
        recorder = Recorder(request, identity.launcher, identity.size)
        try:
            check_request_outputs(request)
        except UsageError as error:
            recorder.refusal = Failure(FailureKind.REFUSED, str(error))
    sys.stdout.flush()
    return Supervisor(identity, request, recorder, deadline_at).run()


def check_request_outputs(request: JobRequest) -> None:
    request.check_outputs()
    check_result_files(request.row, request.settings)


def _start_ranks(request: JobRequest, job: JobSettings) -> int:
    check_request_outputs(request)
    if job.nranks:
        request.vet(job.nranks)  # before the seconds that counting the devices takes
    try:
        nranks = count_ranks(job, count_devices(job))
    except DeviceError as error:
        failure = Failure(FailureKind.NO_DEVICE, str(error), error.hosts or (job.host_name or socket.gethostname(),))
        return Recorder(request, "", job.nranks or 0).finish(failure)
    request.vet(nranks)
    return start_mpi_ranks(nranks) if job.backend == "mpi" else start_ranks(whole_job(nranks))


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
    devices = count_devices(job)
    return identity.size if identity else count_ranks(job, devices), not devices
