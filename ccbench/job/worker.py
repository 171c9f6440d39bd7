"""The measuring process of a rank. It is forked before a device is touched, and tells its supervisor of a failure."""

import contextlib
import faulthandler
import gc
import os
import queue
import re
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from ccbench.backends import accelerators, native, needs_torch
from ccbench.core.communicator import Communicator
from ccbench.core.errors import BrokenError, DeviceError, UsageError
from ccbench.core.loading import load_modules
from ccbench.core.masking import declare_public, masked_output
from ccbench.core.text import first_given, one_line, printable
from ccbench.hardware import affinity
from ccbench.job.control import Control, SocketStar
from ccbench.job.diagnostics import log
from ccbench.job.launchers import Identity
from ccbench.job.library_log import LibraryLog, LogRelay
from ccbench.job.messages import RankFailure, RankFailureKind, Share
from ccbench.job.mpirun import replace_placeholder
from ccbench.job.paths import Paths
from ccbench.job.preload import set_defaults
from ccbench.job.progress import JOINING, LEAVING, STARTING_MPI, Progress
from ccbench.job.recorder import StageBegins, StageEnds
from ccbench.job.stage import Job, Stage
from ccbench.settings.job import JobSettings
from ccbench.settings.tuning import tuning

if TYPE_CHECKING:
    from ccbench.backends.device import Device

DUMP_STACK = signal.SIGUSR1  # makes a worker with a log print where each of its threads is

_DEVICE_FAULT = re.compile(r"(CUDA|HIP) error|(?i:unhandled cuda error)|ECC|NVLink")
_DEVICE_IN_USE = re.compile("out of memory|busy or unavailable")


@dataclass(frozen=True)
class Assignment:
    stages: Sequence[Stage]  # which all have the same variables
    settings: JobSettings
    identity: Identity
    host: str
    progress: Progress
    hub_port: int | None  # set while the ranks have yet to learn it through torchrun or MPI; 0 on all but rank 0
    server: socket.socket | None  # on rank 0, where the other workers call
    chosen_stage: Callable[[str], Stage] | None = None

    @property
    def needs_backend(self) -> bool:
        return any(stage.needs_backend for stage in self.stages)


@dataclass(frozen=True)
class HubAddress:
    host: str
    port: int


class Finished:
    """The work has reached its end. An exit code of 0 alone would not prove that, since a library may call exit."""


class WhatNext:
    """Rank 0's worker has run its stages. The answer describes one that can follow in the same workers, or is empty."""


class ErrorQuery:
    """The supervisor has seen no progress for a while. Has a library failed in the background?"""


class _Parent:
    """The worker's end of the pipe to its supervisor. A thread sleeps in the kernel to hear it."""

    def __init__(self, pipe: Connection, library_log: LibraryLog) -> None:
        self.library_log = library_log
        self.inbox: queue.Queue[Any] = queue.Queue()
        self.watched: Iterable[Communicator] = ()
        self._pipe, self._lock = pipe, threading.Lock()
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()

    def send(self, message: object) -> None:
        with self._lock:
            self._pipe.send(message)

    def share(self, share: Share) -> str:
        self.send(share)
        return share.value or self.inbox.get().value

    def what_next(self) -> str:
        self.send(WhatNext())
        return str(self.inbox.get())

    def _listen(self) -> None:
        """Ends the worker if its supervisor is killed."""
        try:
            while True:
                message = self._pipe.recv()
                if not isinstance(message, ErrorQuery):
                    self.inbox.put(message)
                elif error := first_given(comm.error() for comm in list(self.watched)):
                    text = self.library_log.with_cause(one_line(error, 400))
                    self.send(RankFailure(RankFailureKind.ERROR, text, of_device=_is_of_device(error)))
        except (EOFError, OSError):
            os._exit(3)


def work(assignment: Assignment, pipe: Connection, relay: LogRelay) -> NoReturn:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if assignment.settings.log_dir:
        faulthandler.enable(2)
        faulthandler.register(DUMP_STACK, 2)
    supervisor = _Parent(pipe, LibraryLog(relay, assignment.host, assignment.identity.rank))
    try:
        _run(assignment, supervisor)
    except Exception as error:
        log.exception("the worker failed")
        supervisor.send(rank_failure_from(error, assignment.host, supervisor.library_log))
        supervisor.listener.join()  # exiting would break the peers' connections, and bury the cause under their errors
    supervisor.send(Finished())
    sys.stderr.flush()
    os._exit(0)  # torch's teardown takes a second, and can hang


def rank_failure_from(error: Exception, host: str, library_log: LibraryLog | None = None) -> RankFailure:
    hosts = (error.hosts or (host,)) if isinstance(error, DeviceError) else ()
    kind = RankFailureKind.REFUSED if isinstance(error, UsageError) else RankFailureKind.ERROR
    text = library_log.with_cause(_described(error)) if library_log else _described(error)
    return RankFailure(kind, text, of_device=_is_of_device(error), without_device=hosts)


def _is_of_device(error: object) -> bool:
    """Whether it is a fault of the hardware. The libraries raise one type for every error, so only the words tell."""
    return bool(_DEVICE_FAULT.search(str(error))) and not _DEVICE_IN_USE.search(str(error))


def _described(error: Exception) -> str:
    if isinstance(error, UsageError | BrokenError):
        return printable(masked_output(str(error)))
    frame, line = [place for place in traceback.walk_tb(error.__traceback__) if _is_ours_or_a_users(place[0])][-1]
    where = f"{Path(frame.f_code.co_filename).name} line {line}"
    return f"{type(error).__name__}: {printable(one_line(error, 400))} (in {where})"


def _is_ours_or_a_users(frame: FrameType) -> bool:
    """A file of --impl is loaded as `ccbench_impl_<name>`."""
    return str(frame.f_globals.get("__name__")).startswith("ccbench")


def _run(task: Assignment, supervisor: _Parent) -> None:
    identity, settings, progress, inbox = task.identity, task.settings, task.progress, supervisor.inbox
    for name, given in task.stages[0].env.items():
        if given is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = given
    chosen = tuning(os.environ)  # in the environment, a default would override the user's nccl.conf
    for name, value in task.stages[0].default_env.items():
        if name not in chosen:
            os.environ.setdefault(name, value)
    set_defaults(settings)
    os.environ.pop("HCCL_COMM_ID", None)  # rank 0's supervisor has that port, and Gaudi's library would bind it too
    # Gaudi's torch picks its device from LOCAL_RANK as it is imported. If the launcher gave none, rank 0's Go has it.
    go = inbox.get() if identity.local_rank is None and task.hub_port is None else None
    local_rank = go.local_rank if go else identity.local_rank or 0
    os.environ["LOCAL_RANK"] = str(local_rank)
    in_force = tuning(os.environ)
    supervisor.library_log.capture(task.stages[0].logs_calls)

    loading = _load_libraries(task)
    from ccbench.backends import NoBackend, open_backend
    from ccbench.backends.device import describe_rank
    from ccbench.job.join import Meeting, find_hub, join, leave_mpi, prepare_libraries

    progress.mark(JOINING)
    if task.hub_port is not None:
        if identity.meet_by == "mpi":
            _choose_device_early(task, local_rank)
            progress.mark(STARTING_MPI)
        supervisor.send(HubAddress(*find_hub(identity, task.hub_port)))
        progress.mark(JOINING)
    go = go or inbox.get()
    local_rank = go.local_rank if identity.local_rank is None else identity.local_rank
    device = _own_device(task, local_rank, go.local_size)
    progress.name_device(str(device))
    numa_node = affinity.bind_near(device.pci) if settings.affinity else None
    if task.needs_backend:
        prepare_libraries(device, settings, identity.rank, one_host=go.local_size == identity.size)
    control = Control(SocketStar(identity.rank, identity.size, go, task.server), identity.rank, identity.size, progress)
    if settings.backend == "mpi" and identity.launcher == "local":
        replace_placeholder(control)
    meeting = Meeting(control, identity.host, go, supervisor.share)
    backend = open_backend(settings, device, meeting) if task.needs_backend else NoBackend()
    me = describe_rank(device, identity.rank, local_rank, task.host, numa_node)
    job = join(settings, device, backend, control, progress, me, in_force)
    paths = Paths(supervisor.library_log, job.inventory.hosts if job.inventory else (), job.shares_device)
    job = replace(job, paths=paths, meeting=meeting)
    declare_public(job.topology.hosts)
    supervisor.watched = job.watched
    loading.join()
    log.info("joined as %s, with %s", me, in_force)
    for record in _records(job, _stages(task, control, supervisor)):
        if identity.rank == 0:
            supervisor.send(record)
    progress.mark(LEAVING, "")
    control.gather(None)  # rank 0 holds torch's store, so it leaves last
    progress.mark(LEAVING)
    backend.close()
    if identity.meet_by == "mpi" and backend.name != "mpi" and task.hub_port is not None:
        leave_mpi()


def _load_libraries(task: Assignment) -> threading.Thread:
    """The thread loads what it can while the main one waits for the GPU's driver, or for MPI to start."""
    backend = task.settings.backend
    if (task.needs_backend and needs_torch(backend)) or any(stage.needs_torch for stage in task.stages):
        load_modules("ccbench.backends.torch_distributed")

    def load() -> None:
        with contextlib.suppress(Exception):  # the main thread meets it again, and reports it
            native.compiled()
            load_modules("numpy", task.stages[0].module)

    on_nvidia = any(each.vendor == "NVIDIA" for each in accelerators.likely(backend, task.settings.device))
    is_native = task.needs_backend and (on_nvidia or not needs_torch(backend))  # torch's NCCL is also called natively
    (thread := threading.Thread(target=load if is_native else None, daemon=True)).start()
    return thread


def _stages(task: Assignment, control: Control, supervisor: _Parent) -> Iterator[Stage]:
    yield from task.stages
    while task.chosen_stage and (chosen := control.broadcast(None if control.rank else supervisor.what_next())):
        yield task.chosen_stage(chosen)


def _records(job: Job, stages: Iterable[Stage]) -> Iterator[object]:
    yield job.inventory
    for place, stage in enumerate(stages):
        if place:
            gc.collect()
            job.device.release_cached()
        log.info("stage %r begins", stage.name)
        yield StageBegins(stage.name)
        yield from stage.work(job)
        if stage.states_path and not stage.logs_calls:
            yield from job.paths.close_stage(job.control)
        yield StageEnds()


def _choose_device_early(task: Assignment, local_rank: int) -> None:
    """A GPU-aware MPI opens device 0 as it starts, unless another was chosen."""
    try:
        _own_device(task, local_rank, local_rank + 1)
    except UsageError:
        return  # it is raised again once rank 0 can be told, and so printed once


def _own_device(task: Assignment, local_rank: int, local_size: int) -> "Device":
    from ccbench.backends import device
    from ccbench.backends.accelerators import CPU, too_many_ranks

    if not task.needs_backend:
        return device.current_device(CPU, 0)
    accelerator, visible = device.find(task.settings.backend, task.settings.device)
    if visible and (chosen := task.stages[0].device_index):
        if (index := chosen(task.identity.rank)) >= visible:
            raise DeviceError(f"device {index} was asked for, but {task.host} shows only 0 to {visible - 1}")
        return device.open_device(accelerator, visible, index, task.settings.backend)
    # One visible device may be this rank's own, by the scheduler's binding. The inventory checks that they differ.
    if 1 < visible <= local_rank and not task.settings.share_device:
        raise too_many_ranks(max(local_size, local_rank + 1), visible, task.host)
    return device.open_device(accelerator, visible, local_rank % max(visible, 1), task.settings.backend)
