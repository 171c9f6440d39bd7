"""Runs a request inside a job that we did not launch, and gives every rank the same verdict within its budget.

There is no supervisor here, so threads take its place:

- The worker measures, on a stream and communicators of its own. The caller's group carries nothing, so it stays usable
  whatever becomes of them.
- The judge, on rank 0 alone, writes the worker's records to the files, and makes the verdict from them.
- The watcher follows the worker. When the worker or the budget ends, it posts in the store where its rank is, and then
  waits for a verdict there. Rank 0's watcher posts the judge's. If that does not come, each rank in its turn stands in,
  and posts one from where the ranks are. The store lets only the first post stand, so all ranks read the same.
- The caller's thread waits for the watcher, and gives up if the store itself has stopped answering.
"""

import atexit
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import msgspec
import torch.distributed as dist

from ccbench.backends.device import Device, describe_rank
from ccbench.backends.torch_distributed import TorchBackend, TorchCommunicator
from ccbench.backends.torch_internals import store_of, two_connections
from ccbench.core.errors import BrokenError, Failure, FailureKind, UsageError
from ccbench.job import culprit
from ccbench.job.caller_state import CallerState, groups_that_torch_never_aborts
from ccbench.job.control import Control
from ccbench.job.culprit import RankState
from ccbench.job.heartbeat import Heartbeat, reserve_s
from ccbench.job.in_group import CancelledError, StoreMeeting, StoreStar, call_id, control_in, device_of
from ccbench.job.join import join
from ccbench.job.launch import prepare_files
from ccbench.job.messages import Beat, RankFailure
from ccbench.job.progress import JOINING, Progress
from ccbench.job.recorder import Recorder
from ccbench.job.stage import Job, JobRequest
from ccbench.job.worker import rank_failure_from
from ccbench.results.records import Row
from ccbench.settings.job import JobSettings, host_name
from ccbench.settings.resolve import Settings
from ccbench.settings.tuning import tuning
from ccbench.verdict.assessment import Assessment, Symptom
from ccbench.verdict.assessment_column import assessment_in, cell_of
from ccbench.verdict.unfinished import assess_unfinished, fault_of

_LOOK_EVERY_S = 0.02
_MOST_LOOKS_PER_S = 20_000  # into the store, by all ranks together
_LAST_LOOKS = 15  # that the caller takes for a verdict after the deadline

# Keys in the store.
_VERDICT, _FAULTS, _READERS, _ALL_HAVE_READ = "verdict", "faults", "readers", "all have read"
_REFUSED = "refused: "  # begins a verdict that is bad input


@dataclass(frozen=True)
class Schedule:
    """The last moments of a budget, on the monotonic clock.

    With a budget of 10 s and 8 ranks, they post where they are at 9.5 s, and rank 0 judges by 9.9 s. If no verdict
    comes, rank 0's watcher stands in at 10.2 s, rank 1 at 10.28 s, ranks 2-3 at 10.35 s and ranks 4-7 at 10.43 s.
    """

    post_position_at: float
    judge_at: float  # a rank that has not posted its position by then has been silent
    budget_ends_at: float
    stand_in_at: float
    leave_at: float

    @classmethod
    def of(cls, began_at: float, budget_s: float, rank: int, nranks: int) -> "Schedule":
        ends_at = began_at + budget_s
        lead_s = max(0.5, reserve_s(budget_s, nranks) / 2)
        # In groups that double, since a stand-in reads every rank's position, and all at once would swamp the store.
        turn = rank.bit_length() / nranks.bit_length()
        return cls(
            post_position_at=ends_at - lead_s,
            judge_at=ends_at - lead_s / 5,
            budget_ends_at=ends_at,
            stand_in_at=ends_at + 0.2 + 0.3 * turn,
            leave_at=ends_at + 0.6,
        )


def _time_until(moment: float) -> float:
    return max(0.0, moment - time.monotonic())


def run_within_budget(
    request_for: Callable[[Settings], JobRequest], settings: Settings, group: dist.ProcessGroup
) -> Assessment:
    """All the group's ranks call this. It waits for the last of them, and the budget begins then."""
    device, control = device_of(group), control_in(group)
    device.drain()  # work that the caller has queued would slow our measurements
    name = host_name(settings.of(JobSettings))
    shares_device = control.decide((name, device.uuid or device.pci), _has_duplicates)
    found = {"device": device.kind, "share_device": shares_device and not device.is_cpu}
    request = request_for(replace(settings, values={**settings.values, **found}))
    if refusal := control.decide(request.settings.shared(), lambda each: _refusal(request, each)):
        raise UsageError(refusal)
    stream = None
    if device.kind == "cuda":
        # A kernel that hangs blocks its stream, so that must not be the caller's.
        stream = device.module.Stream()
        with device.module.stream(stream):
            device = device_of(group)  # its memory works on the stream that is current as it is made
    return _Watcher(request, group, device, stream, call_id(control)).verdict()


def _has_duplicates(devices: Sequence[Sequence[str]]) -> bool:
    return len(set(map(tuple, devices))) < len(devices)


def _refusal(request: JobRequest, settings_of_ranks: Sequence[dict[str, str]]) -> str:
    members = [RankState(rank, "its host", settings) for rank, settings in enumerate(settings_of_ranks)]
    try:
        prepare_files(request)
    except (UsageError, BrokenError) as error:  # raised on rank 0 alone, it would leave the others waiting
        return str(error)
    failure = culprit.disagreement(members)
    return failure.text if failure else ""


def _start_thread(target: Callable[[], None], budget_s: float) -> threading.Thread:
    thread = threading.Thread(target=target, name="ccbench preflight", daemon=True)
    thread.start()
    # A thread that comes back from torch while Python is shutting down aborts the process. So the exit waits for a
    # little longer than gloo's timeout, which is the budget.
    atexit.register(thread.join, budget_s + 2)
    return thread


def _keys_present(store: dist.Store, keys: list[str]) -> list[str]:
    """The store only tells whether it has all of some keys. Halving finds a few missing ones in a few questions."""
    if store.check(keys):
        return keys
    half = len(keys) // 2
    return _keys_present(store, keys[:half]) + _keys_present(store, keys[half:]) if half else []


class _CancellableProgress(Progress):
    """gloo cannot be aborted, so a slow pair would go on to the end of its round. This ends it at its next block."""

    def __init__(self, star: StoreStar) -> None:
        super().__init__()
        self._star = star

    def mark(self, *where: Any, **details: Any) -> None:
        self._star.raise_if_cancelled()
        super().mark(*where, **details)


class _OwnBackend(TorchBackend):
    """It remembers its communicator, so that another thread can abort it."""

    def __init__(self, device: Device, meeting: StoreMeeting, budget_s: float) -> None:
        super().__init__(device, meeting)
        self._latest: TorchCommunicator | None = None  # each is closed before the next is made
        # gloo cannot be aborted, so its threads must give up by themselves.
        self._timeout_s = budget_s if device.is_cpu else None

    def _new_communicator(self, ranks: Sequence[int], timeout_s: float | None) -> TorchCommunicator:
        """This runs before the communicator's first barrier, which is where a bad link makes it hang."""
        with groups_that_torch_never_aborts():
            self._latest = comm = super()._new_communicator(ranks, self._timeout_s or timeout_s)
        return comm

    def abort(self) -> None:
        comm, self._latest = self._latest, None
        if comm:
            with contextlib.suppress(ValueError, RuntimeError):  # it has been closed
                comm.abort()


@dataclass(frozen=True)
class _WorkEnded:
    failure: Failure | None  # None if the worker reached its end


class _JudgeThread:
    """Rank 0's recorder, in a thread of its own: a slow disk or a long judgement must not hold up the watcher."""

    def __init__(self, request: JobRequest, nranks: int) -> None:
        self.verdict = ""  # as a cell of JSON
        self.has_verdict = threading.Event()
        self.faults: dict[str, Symptom] = {}  # the first row of each bad status, for a rank that stands in
        self._request = request
        self._inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._recorder = Recorder(replace(request, render=self._render), "api", nranks)
        self.thread = _start_thread(self._run, request.budget_s)

    def take(self, record: object) -> None:
        if isinstance(record, Row):
            has_failed = isinstance(record, self._request.row) and record.status in ("failed", "slow")
            if has_failed or record.status == "wrong":
                self.faults.setdefault(record.status, fault_of(record))
        self._inbox.put(record)

    def _run(self) -> None:
        while not isinstance(record := self._inbox.get(), _WorkEnded):
            self._recorder.take(record)
        failure = record.failure
        if failure and failure.is_refusal:
            self._announce(_REFUSED + failure.text)
        else:
            self._recorder.finish(self._recorder.breakage_at_budget(failure) if failure else None)

    def _render(self, settings: Settings, stored: Any, assessment: Assessment, *more: Any) -> None:
        """The verdict goes out before the files are written. Without a headline, its text is the fault itself."""
        self._announce(cell_of(replace(assessment, headline="")))
        self._request.render(settings, stored, assessment, *more)

    def _announce(self, verdict: str) -> None:
        self.verdict = self.verdict or verdict
        self.has_verdict.set()


class _Watcher:
    def __init__(self, request: JobRequest, group: dist.ProcessGroup, device: Device, stream: Any, own_id: str) -> None:
        rank, size, settings = group.rank(), group.size(), request.settings.of(JobSettings)
        self._request, self._stream = request, stream
        self._heartbeat = Heartbeat(settings.timeout, request.budget_s)
        connections = two_connections(store_of(group))
        self._store, workers_store = (dist.PrefixStore(f"ccbench/{own_id}", each) for each in connections)
        self._star = StoreStar(workers_store, rank, size)
        self._progress = _CancellableProgress(self._star)
        self._progress.mark(JOINING)
        self._progress.name_device(str(device))
        self._backend = _OwnBackend(device, StoreMeeting(workers_store, rank, size, own_id), request.budget_s)
        control = Control(self._star, rank, size, self._progress)
        me = describe_rank(device, rank, device.index, host_name(settings))
        self._job: Job = join(settings, device, self._backend, control, self._progress, me, tuning(os.environ))
        self._schedule = Schedule.of(time.monotonic(), request.budget_s, rank, size)
        self._judge = _JudgeThread(request, size) if rank == 0 else None
        self._rank_failure: RankFailure | None = None
        self._agreed = ""

    def verdict(self) -> Assessment:
        """In the caller's thread."""
        callers_state = CallerState(self._job.device)
        worker = _start_thread(self._work, self._request.budget_s)
        try:
            self._wait_for_watcher(_start_thread(lambda: self._watch(worker), self._request.budget_s))
        finally:
            self._star.cancel()  # so a worker that wakes later begins no further step, such as the GEMM
            if worker.is_alive():
                callers_state.restore()
        agreed = self._agreed or self._without_store()
        if agreed.startswith(_REFUSED):
            raise UsageError(agreed.removeprefix(_REFUSED))
        return assessment_in(agreed, _VERDICT)

    def _wait_for_watcher(self, watcher: threading.Thread) -> None:
        watcher.join(_time_until(self._schedule.leave_at))
        # These are counted and not timed. If this whole process has stood still past the deadline, its watcher still
        # gets a moment to read the verdict that the other ranks have.
        for _ in range(_LAST_LOOKS):
            if not self._agreed:
                watcher.join(_LOOK_EVERY_S)
        if self._judge and self._judge.has_verdict.is_set():
            self._judge.thread.join(_time_until(self._schedule.leave_at + 0.2))  # it is writing the files

    def _work(self) -> None:
        job = self._job
        try:
            if not job.device.is_cpu:  # a new thread starts on the first device
                job.device.module.set_device(job.device.index)
            if self._stream is not None:
                job.device.module.set_stream(self._stream)
            for record in chain([job.inventory], self._request.stages[0].work(job)):
                if self._judge:
                    self._judge.take(record)
            job.device.release_cached()
        except CancelledError:
            self._backend.abort()
        except Exception as error:
            self._rank_failure = rank_failure_from(error, job.me.host)

    def _watch(self, worker: threading.Thread) -> None:
        own = self._follow(worker)
        with contextlib.suppress(RuntimeError):  # the store is gone, which the caller's thread reports
            if self._judge and self._judge.faults:
                self._store.set(_FAULTS, msgspec.json.encode(list(self._judge.faults.values())).decode())
            self._store.set(f"beat/{self._job.rank}", msgspec.json.encode(own).decode())
            self._agreed = self._agree(own)
            if self._store.add(_READERS, 1) == self._job.size:
                self._store.set(_ALL_HAVE_READ, "")
            self._star.cancel()
            self._star.wake(self._store)
        if not own.done:
            worker.join(_time_until(self._schedule.budget_ends_at + 0.3))
            self._backend.abort()  # for a worker that waits inside the library, and so has not seen the cancellation
        if self._job.rank == 0:  # the store may live in its process, which may end once it returns
            with contextlib.suppress(RuntimeError):
                self._wait_for([_ALL_HAVE_READ], self._schedule.leave_at)

    def _follow(self, worker: threading.Thread) -> Beat:
        """Waits until the worker or its time ends, and returns where it is."""
        position, moved_at = self._progress.read(), time.monotonic()
        while worker.is_alive() and _time_until(self._schedule.post_position_at):
            worker.join(_LOOK_EVERY_S)
            latest = self._progress.read()
            if latest.order != position.order:
                position, moved_at = latest, time.monotonic()
        is_done = not worker.is_alive() and not self._rank_failure
        return Beat(position, idle_s=time.monotonic() - moved_at, done=is_done, rank_failure=self._rank_failure)

    def _wait_for(self, keys: list[str], until: float) -> bool:
        """It polls, since torch prints a stack when its own wait times out."""
        pause_s = max(_LOOK_EVERY_S, self._job.size / _MOST_LOOKS_PER_S) if self._job.rank else _LOOK_EVERY_S
        while not self._store.check(keys):
            if not (left_s := _time_until(until)):
                return False
            time.sleep(min(pause_s, left_s))
        return True

    def _agree(self, own: Beat) -> str:
        """Returns the verdict that stands, which is the first that any rank posted."""
        stand_in_at = self._schedule.stand_in_at
        if self._judge:
            self._judge.take(_WorkEnded(None if own.done else self._failure()))
            has_verdict = self._judge.has_verdict.wait(_time_until(stand_in_at))
            self._store.compare_set(_VERDICT, "", self._judge.verdict if has_verdict else self._stand_in())
        elif not self._wait_for([_VERDICT], stand_in_at):
            self._store.compare_set(_VERDICT, "", self._stand_in())
        return bytes(self._store.get(_VERDICT)).decode()

    def _failure(self) -> Failure:
        """Why the run has not ended, from where the ranks are. One that has not posted its position has been silent."""
        keys = [f"beat/{rank}" for rank in range(self._job.size)]
        self._wait_for(keys, self._schedule.judge_at)
        posted = _keys_present(self._store, keys)
        values = (msgspec.json.decode(value, type=Beat) for value in self._store.multi_get(posted))
        beats = dict(zip(posted, values, strict=True))
        idle_s = min(beat.idle_s for beat in beats.values())
        members = []
        for rank, host in enumerate(self._job.topology.hosts):
            if beat := beats.get(keys[rank]):
                state = RankState(rank, host, position=beat.position, done=beat.done, rank_failure=beat.rank_failure)
            else:
                state = RankState(rank, host, position=self._progress.read(), heard_at=-idle_s)
            members.append(state)
        return culprit.blame_at_budget(members, 0.0, idle_s, self._heartbeat)

    def _stand_in(self) -> str:
        """A verdict without rank 0's measurements. Only a fault that rank 0 has posted, or a broken run, fails it."""
        failure = self._failure()
        if failure.is_refusal:
            return _REFUSED + failure.text
        faults = []
        if self._store.check([_FAULTS]):
            faults = msgspec.json.decode(self._store.get(_FAULTS), type=list[Symptom])
        return cell_of(assess_unfinished(failure, faults, self._job.topology.hosts))

    def _without_store(self) -> str:
        failure = Failure(
            FailureKind.EITHER_LOST,
            "the process group's store does not answer",
            advice="check whether its host or this one is frozen or cut off",
        )
        return cell_of(assess_unfinished(failure, (), self._job.topology.hosts))
