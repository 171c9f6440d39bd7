"""The one way into a measurement: join the launcher's job, or start the ranks on this host."""

import contextlib
import math
import multiprocessing
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil

from ccbench.backends import accelerators
from ccbench.collectives.definitions import COLLECTIVES
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import (
    BrokenError,
    DeviceError,
    Exit,
    Failure,
    FailureKind,
    UsageError,
    gravest,
)
from ccbench.core.interrupts import handle_interrupts
from ccbench.core.masking import declare_public
from ccbench.core.text import one_line
from ccbench.job import launchers
from ccbench.job.diagnostics import output_masked
from ccbench.job.exports import prepare_outputs, stand_in_for_rank_0
from ccbench.job.handover import Handover
from ccbench.job.launchers import LOOPBACK, SPAWNED_BY, SPAWNED_BY_MPIRUN_OF
from ccbench.job.listener import reserve_port
from ccbench.job.mpirun import ALLOWANCES, find_mpirun, has_placeholders
from ccbench.job.preload import Preload, can_share_torch
from ccbench.job.recorder import Recorder
from ccbench.job.restarts import unless_failed_before
from ccbench.job.stage import JobRequest, Stage, stages_by_worker
from ccbench.job.supervisor import Supervisor
from ccbench.settings.job import JobSettings, host_name
from ccbench.settings.resolve import Settings

CPU_RANKS = 2
_PACKAGE = Path(__file__).parents[1]

_STRAGGLER_S = 4.0  # how long the other ranks may take to exit, once one has


def own_environment() -> dict[str, str]:
    """This process's environment. In a checkout, PYTHONPATH also leads to this package."""
    home = _PACKAGE.parent
    if not (home / "pyproject.toml").exists():
        return dict(os.environ)
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(home)]))}


def own_command(arguments: Sequence[str] | None = None) -> list[str]:
    # As a script and not with -m, which would let files in the working folder hide modules.
    return [sys.executable, str(_PACKAGE / "__main__.py"), *(sys.argv[1:] if arguments is None else arguments)]


def run_mpirun(options: Sequence[str], command: Sequence[str]) -> int:
    """Stays as its parent, since mpirun answers a signal by killing its ranks and exiting 1, which means too slow."""
    env = ALLOWANCES | own_environment() | {SPAWNED_BY_MPIRUN_OF: f"{socket.gethostname()} {os.getpid()}"}
    # In a session of its own, where the terminal's Ctrl-C does not reach it.
    arguments = [find_mpirun(), *options, *command]
    mpirun = subprocess.Popen(arguments, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        code = mpirun.wait()
    except KeyboardInterrupt as interrupt:
        _interrupt_ranks(mpirun, interrupt.args[0] if interrupt.args else signal.SIGINT)
        if mpirun.returncode in (Exit.BROKE, Exit.WRONG_DATA):  # rank 0 has said so, and written the files
            return mpirun.returncode
        raise
    return code if code in tuple(Exit) else Exit.BROKE


def _interrupt_ranks(mpirun: "subprocess.Popen[bytes]", number: int) -> None:
    """Signals the ranks on this host, which tell the others. If that does not end mpirun, it is ended itself."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(mpirun.pid).children(recursive=True):
            if _is_rank(child) and not _is_rank(child.parent()):  # its supervisor, and not its worker
                child.send_signal(number)
    for end in (mpirun.terminate, mpirun.kill):
        with contextlib.suppress(subprocess.TimeoutExpired):
            mpirun.wait(_STRAGGLER_S)
            return
        end()
    mpirun.wait()


def _is_rank(process: psutil.Process | None) -> bool:
    return process is not None and process.cmdline()[:2] == own_command([])


def start_mpi_ranks(nranks: int, restartable: bool = False) -> int | None:
    """Returns the ranks' exit code. Where it forks them, it returns None in each rank, as `fork_ranks` does."""
    if not find_spec("mpi4py"):
        raise UsageError("--backend mpi needs mpi4py, which is not installed; install it, or the extra [mpi]")
    if restartable and has_placeholders():
        return fork_ranks(whole_job(nranks))
    return run_mpirun(["-np", str(nranks)], own_command())


def whole_job(nranks: int) -> list[dict[str, str]]:
    """The variables of each rank of a job on this host alone."""
    reservation = reserve_port()
    master = {"MASTER_ADDR": LOOPBACK, "MASTER_PORT": str(reservation.getsockname()[1])}
    reservation.detach()  # held until this process ends, or another program could get it before rank 0 listens
    master["CCBENCH_JOB_ID"] = secrets.token_hex(8)
    # torch's store asks DNS for the loopback's name on every rank, and a lost answer costs five seconds by default.
    master["RES_OPTIONS"] = os.environ.get("RES_OPTIONS", "timeout:1 attempts:1")
    sizes = {"WORLD_SIZE": str(nranks), "LOCAL_WORLD_SIZE": str(nranks)}
    return [{"RANK": str(rank), "LOCAL_RANK": str(rank), **sizes, **master} for rank in range(nranks)]


def fork_ranks(variables: Sequence[Mapping[str, str]]) -> int | None:
    """Forks a process for each set of variables. In each of those it returns None, and here their worst exit code."""
    os.environ[SPAWNED_BY] = str(os.getpid())
    sys.stdout.flush()
    codes: dict[int, int | None] = {}
    for own in variables:
        os.environ.update(own)
        if not (pid := os.fork()):
            return None
        codes[pid] = None

    def pass_on(number: int, _: object) -> None:
        for pid in (pid for pid, code in codes.items() if code is None):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    handle_interrupts(pass_on)
    # A rank exits by itself only once the outcome is known; any that stays after that was stopped or is stuck.
    give_up_at = math.inf
    while None in codes.values() and time.monotonic() < give_up_at:
        pid, status = os.waitpid(-1, 0 if give_up_at == math.inf else os.WNOHANG)
        if pid not in codes:
            time.sleep(0.005)
            continue
        codes[pid] = os.waitstatus_to_exitcode(status)
        if codes[pid] in tuple(Exit):
            give_up_at = min(give_up_at, time.monotonic() + _STRAGGLER_S)
    for pid in (pid for pid, code in codes.items() if code is None):
        with contextlib.suppress(psutil.Error):
            for process in (*psutil.Process(pid).children(recursive=True), psutil.Process(pid)):
                process.kill()
    return gravest(*(code if code is not None and code in tuple(Exit) else Exit.BROKE for code in codes.values()))


def share_torch(settings: JobSettings, stages: Sequence[Stage]) -> None:
    """Imports torch once, before the ranks are forked, so that each need not."""
    if can_share_torch(settings, stages):
        with output_masked():
            Preload(settings, stages).wait(min(settings.timeout, settings.deadline or math.inf))


def count_devices(settings: JobSettings) -> int:
    """The accelerators that the settings select here; 0 means the CPU. A child asks, since asking wakes the driver."""
    likely = accelerators.likely(settings.backend, settings.device)
    may_use_cpu = settings.backend == settings.device == "auto" or accelerators.is_cpu(
        settings.backend, settings.device
    )
    if may_use_cpu and not likely:
        return 0
    if likely and likely[0].counted_by and (count := accelerators.count_by_files(likely[0], os.environ)):
        return count
    answers, theirs = multiprocessing.Pipe(duplex=False)

    def ask() -> None:
        from ccbench.backends.device import find

        os.dup2(2, 1)
        try:
            theirs.send(find(settings.backend, settings.device)[1])
        except UsageError as error:
            theirs.send(error)
        except Exception as error:
            theirs.send(BrokenError(f"the devices cannot be counted: {one_line(error, 400)}"))
        os._exit(0)

    if not (child := os.fork()):
        ask()
    theirs.close()
    patience_s = min(settings.timeout, settings.deadline) if settings.deadline else max(settings.timeout, 30)
    try:
        if not answers.poll(patience_s):
            raise BrokenError(f"the devices were not counted in {patience_s:g} s; the driver may be hung")
        answer = answers.recv()
    except EOFError:
        raise BrokenError("the devices cannot be counted: the library crashed") from None
    finally:
        os.kill(child, signal.SIGKILL)  # and no wait: inside a hung driver it cannot die
    if isinstance(answer, Exception):
        raise answer
    return int(answer)


def count_ranks(settings: JobSettings, devices: int) -> int:
    nranks = settings.nranks or devices or CPU_RANKS
    if 0 < devices < nranks and not settings.share_device:
        raise accelerators.too_many_ranks(nranks, devices, host_name(settings))
    return nranks


_STARTED = "_CCBENCH_STARTED"  # when the first command began, so that the ranks that it spawns share its deadline
_LAST_RESORT_S = 8.0  # after the deadline, a process that has not ended exits without a report


def launch(request: JobRequest) -> int:
    """Runs the stages on every rank and returns the exit code."""
    settings, job = request.settings, request.settings.of(JobSettings)
    declare_public([host_name(job), socket.gethostname(), *COLLECTIVES, *DTYPES])
    identity = identity_of(settings)
    handover = Handover(request.job_command, job.backend, identity) if request.job_command else None
    deadline_at = _set_deadline(job.deadline) if job.deadline else None
    if identity is None and (code := _start_ranks(request, job)) is not None:
        # There was no launcher, and the ranks that this process started have ended. So the job runs once.
        if handover and handover.code_for(code) == Exit.OK:
            handover.start_job()
        return code
    # This process is a rank: a launcher's, or one that `_start_ranks` has just forked.
    own_identity = identity or identity_of(settings)
    assert own_identity
    be_rank = partial(_be_rank, request, own_identity, deadline_at)
    if not (handover and identity):
        return unless_failed_before(be_rank)
    code = unless_failed_before(lambda: handover.code_for(be_rank()))
    if code == Exit.OK:
        handover.start_job()
    return code


def _be_rank(request: JobRequest, identity: launchers.Identity, deadline_at: float | None) -> int:
    if deadline_at:  # for a process that is itself stuck
        last_resort = threading.Timer(deadline_at - time.monotonic() + _LAST_RESORT_S, os._exit, [Exit.BROKE])
        last_resort.daemon = True
        last_resort.start()
    _vet(request, identity.size)
    recorder = None
    if identity.rank == 0:
        recorder = Recorder(request, identity.launcher, identity.size)
        try:
            prepare_files(request)
        except UsageError as error:
            recorder.refusal = Failure(FailureKind.REFUSED, str(error))
        except BrokenError as error:
            recorder.refusal = Failure(FailureKind.OUTPUT, str(error))
    sys.stdout.flush()
    supervisor = Supervisor(identity, request, recorder, deadline_at)
    code = supervisor.run()
    if supervisor.lost_rank_0:
        stand_in_for_rank_0(request.settings)
    return code


def prepare_files(request: JobRequest) -> None:
    prepare_outputs(request.settings, request.row, request.outputs, request.inputs)
    request.check_files()


def _vet(request: JobRequest, nranks: int) -> None:
    request.vet(nranks)
    if request.settings.values["backend"] == "mpi" and len(workers := stages_by_worker(request.stages)) > 1:
        names = f"{workers[0][-1].name!r} and {workers[1][0].name!r}"
        raise UsageError(f"the checks {names} differ in env, and MPI starts only once in a launch; make two suites")


def _start_ranks(request: JobRequest, job: JobSettings) -> int | None:
    """Starts the ranks on this host, and returns their exit code. In each rank that it forks, it returns None."""
    prepare_files(request)
    if job.nranks:
        _vet(request, job.nranks)  # before the seconds that loading torch takes
    if job.backend != "mpi":
        share_torch(job, request.stages)
    asked = job.nranks
    if not any(stage.needs_backend for stage in request.stages):
        asked = asked or 1  # one rank can inspect a host
    try:
        nranks = asked or count_ranks(job, count_devices(job))  # too many are refused by the ranks themselves
    except DeviceError as error:
        failure = Failure(FailureKind.NO_DEVICE, str(error), error.hosts or (host_name(job),))
        return Recorder(request, "", job.nranks or 0).finish(failure)
    _vet(request, nranks)
    if job.backend == "mpi":
        return start_mpi_ranks(nranks, restartable=bool(request.chosen_stage))
    return fork_ranks(whole_job(nranks))


def _set_deadline(deadline_s: float) -> float:
    """Returns when the deadline falls, on the monotonic clock. It counts from the start of the first process."""
    # In a container the boot time, on which a process's start time rests, may be another machine's.
    age_s = min(5.0, max(0.0, time.time() - psutil.Process().create_time()))
    started = float(os.environ.setdefault(_STARTED, str(time.time() - age_s)))
    left_s = max(0.0, started + deadline_s - time.time())
    return time.monotonic() + min(left_s, 2**31)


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
