"""Runs a request inside a job that we did not launch, and gives every rank the same verdict within its budget.

There is no supervisor here, so three threads take its place:

- The worker measures, on communicators of its own. The caller's group carries nothing, so it stays usable whatever
  becomes of them.
- The watcher follows the worker. When that ends, or the budget does, it posts where its rank is. Rank 0's then posts
  the verdict. If it does not, the first other rank to miss it posts one, and the store lets only the first post stand.
- The caller's thread waits for the watcher, since the store itself may have stopped answering.
"""

import atexit
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import torch.distributed as dist

from ccbench.backends.device import Device, describe_rank
from ccbench.backends.torch_distributed import TorchBackend, TorchCommunicator
from ccbench.backends.torch_internals import store_of, two_connections
from ccbench.core.errors import Failure, FailureKind, UsageError
from ccbench.job import culprit
from ccbench.job.control import Control
from ccbench.job.culprit import RankState
from ccbench.job.heartbeat import Heartbeat
from ccbench.job.in_group import CancelledError, StoreMeeting, StoreStar, call_id, control_in, device_of
from ccbench.job.join import join
from ccbench.job.launch import prepare_files
from ccbench.job.messages import Beat, RankFailure
from ccbench.job.progress import JOINING, Progress
from ccbench.job.recorder import Recorder
from ccbench.job.stage import Job, JobRequest
from ccbench.job.worker import rank_failure_from
from ccbench.settings.job import JobSettings, host_name
from ccbench.settings.resolve import Settings
from ccbench.settings.tuning import tuning
from ccbench.verdict.assessment import Assessment, Symptom
from ccbench.verdict.assessment_column import assessment_in, cell_of

_LOOK_EVERY_S = 0.02
# From the budget's end: ranks post where they are, rank 0 its verdict, then any other rank; then the store is lost.
_BEAT_AT_S, _VERDICT_AT_S, _OTHERS_AT_S, _GIVE_UP_AT_S = -0.5, -0.1, 0.4, 0.8
_VERDICT, _REFUSED = "verdict", "refused: "


def run_within_budget(
    request_for: Callable[[Settings], JobRequest], settings: Settings, group: dist.ProcessGroup
) -> Assessment:
    """All the group's ranks call this. It waits for the last of them, and the budget begins then."""
    device, first = device_of(group), control_in(group)
    name = host_name(settings.of(JobSettings))
    shares_device = first.decide((name, device.uuid or device.pci), lambda all: len(set(map(tuple, all))) < len(all))
    found = {"device": device.kind, "share_device": shares_device and not device.is_cpu}
    request = request_for(replace(settings, values={**settings.values, **found}))
    if refusal := first.decide(request.settings.shared(), lambda each: _refusal(request, each)):
        raise UsageError(refusal)
    return _Watcher(request, group, device, call_id(first)).verdict()


def _refusal(request: JobRequest, settings_of_ranks: Sequence[dict[str, str]]) -> str:
    members = [RankState(rank, "its host", settings) for rank, settings in enumerate(settings_of_ranks)]
    try:
        prepare_files(request)
    except UsageError as error:
        return str(error)
    return failure.text if (failure := culprit.disagreement(members)) else ""


class _OwnBackend(TorchBackend):
    """It remembers its communicators, so that they can be aborted from outside the worker."""

    def __init__(self, device: Device, meeting: StoreMeeting, budget_s: float) -> None:
        super().__init__(device, meeting)
        self._made: list[TorchCommunicator] = []
        # gloo cannot be aborted, so its threads must give up by themselves. NCCL's timeout would end the process.
        self._timeout_s = budget_s if device.is_cpu else None

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> TorchCommunicator:
        self._made = [comm := super().connect(ranks, self._timeout_s or timeout_s)]  # each is closed before the next
        return comm

    def abort(self) -> None:
        while self._made:
            with contextlib.suppress(ValueError, RuntimeError):  # it has been closed
                self._made.pop().abort()


class _Watcher:
    def __init__(self, request: JobRequest, group: dist.ProcessGroup, device: Device, own_id: str) -> None:
        rank, size, settings = group.rank(), group.size(), request.settings.of(JobSettings)
        self._request, self._heartbeat = request, Heartbeat(settings.timeout, request.budget_s)
        connections = two_connections(store_of(group))
        self._store, workers_store = (dist.PrefixStore(f"ccbench/{own_id}", each) for each in connections)
        self._star, self._progress = StoreStar(workers_store, rank, size), Progress()
        self._progress.mark(JOINING)
        self._progress.name_device(str(device))
        self._backend = _OwnBackend(device, StoreMeeting(workers_store, rank, size, own_id), request.budget_s)
        control = Control(self._star, rank, size, self._progress)
        me = describe_rank(device, rank, device.index, host_name(settings))
        self._job: Job = join(settings, device, self._backend, control, self._progress, me, tuning(os.environ))
        self._stream = None if device.is_cpu else device.module.current_stream()
        self._records: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._rank_failure: RankFailure | None = None
        self._own_verdict = self._agreed = ""
        self._recorder = None if rank else Recorder(replace(request, render=self._render), "api", size)

    def verdict(self) -> Assessment:
        self._ends_at = time.monotonic() + self._request.budget_s
        self._started(self._watch).join(self._left_s(_GIVE_UP_AT_S))
        text = "the process group's store does not answer: its host or this one is frozen or cut off"
        agreed = self._agreed or self._of_failure(Failure(FailureKind.EITHER_LOST, text))
        if agreed.startswith(_REFUSED):
            raise UsageError(agreed.removeprefix(_REFUSED))
        return assessment_in(agreed, _VERDICT)

    def _started(self, target: Callable[[], None]) -> threading.Thread:
        (thread := threading.Thread(target=target, name="ccbench preflight", daemon=True)).start()
        # One that comes back from torch while Python is shutting down aborts the process.
        atexit.register(thread.join, self._request.budget_s)
        return thread

    def _left_s(self, past_end_s: float) -> float:
        return max(0.0, self._ends_at + past_end_s - time.monotonic())

    def _work(self) -> None:
        job = self._job
        try:
            if self._stream is not None:  # a new thread starts on the first device
                job.device.module.set_device(job.device.index)
                job.device.module.set_stream(self._stream)
            for record in self._request.stages[0].work(job):
                self._records.put(record)
            job.device.release_cached()
        except CancelledError:
            self._backend.abort()
        except Exception as error:
            self._rank_failure = rank_failure_from(error, job.me.host)

    def _watch(self) -> None:
        self._records.put(self._job.inventory)
        worker = self._started(self._work)
        own = self._follow(worker)
        with contextlib.suppress(RuntimeError):  # the store is gone, which the caller's thread says
            self._store.set(f"beat/{self._job.rank}", msgspec.json.encode(own).decode())
            self._agreed = self._agree(own)
            if self._store.add("read", 1) == self._job.size:
                self._store.set("all read", "")
            if not own.done:
                self._star.cancel(self._store)
                worker.join(self._left_s(_OTHERS_AT_S))
                self._backend.abort()  # where it waits in the library, and so has not heard
            if self._job.rank == 0:  # it may hold the store, and end once it returns
                self._wait_for(["all read"], _OTHERS_AT_S)

    def _follow(self, worker: threading.Thread) -> Beat:
        """Until the worker or the budget ends."""
        position, moved_at = self._progress.read(), time.monotonic()
        while worker.is_alive() and self._left_s(_BEAT_AT_S):
            worker.join(_LOOK_EVERY_S)
            self._record()
            if (now_at := self._progress.read()).order != position.order:
                position, moved_at = now_at, time.monotonic()
        is_done = not worker.is_alive() and not self._rank_failure
        self._record()
        return Beat(position, idle_s=time.monotonic() - moved_at, done=is_done, rank_failure=self._rank_failure)

    def _record(self) -> None:
        while not self._records.empty():
            record = self._records.get()
            if self._recorder:
                self._recorder.take(record)

    def _wait_for(self, keys: list[str], past_end_s: float) -> bool:
        """By asking, since a wait that times out has torch print a stack."""
        while not (are_there := bool(self._store.check(keys))) and self._left_s(past_end_s):
            time.sleep(_LOOK_EVERY_S)
        return are_there

    def _agree(self, own: Beat) -> str:
        if self._recorder:
            failure = None if own.done else self._failure()
            if failure and failure.is_refusal:
                self._own_verdict = _REFUSED + failure.text
            else:
                has_verdict = failure and failure.kind is FailureKind.OUT_OF_TIME and self._recorder.survives(failure)
                self._recorder.finish(None if has_verdict else failure)
        elif not self._wait_for([_VERDICT], _OTHERS_AT_S):
            self._own_verdict = self._of_failure(self._failure())
        return self._post()

    def _post(self) -> str:
        """Returns the verdict that stands."""
        if self._own_verdict:
            self._store.compare_set(_VERDICT, "", self._own_verdict)
        return bytes(self._store.get(_VERDICT)).decode()

    def _render(self, settings: Settings, stored: Any, assessment: Assessment, *more: Any) -> None:
        self._own_verdict = cell_of(replace(assessment, headline=""))  # the fault itself says more to a caller
        self._agreed = self._post()  # before the files, since a page takes seconds
        self._request.render(settings, stored, assessment, *more)

    def _failure(self) -> Failure:
        """From where the ranks are. One that has not posted that has been silent."""
        keys, heartbeat = [f"beat/{rank}" for rank in range(self._job.size)], self._heartbeat
        self._wait_for(keys, _VERDICT_AT_S)
        members, idles_s = [], []
        for rank, (key, host) in enumerate(zip(keys, self._job.topology.hosts, strict=True)):
            members.append(member := RankState(rank, host, position=self._progress.read()))
            if self._store.check([key]):
                beat = msgspec.json.decode(self._store.get(key), type=Beat)
                member.position, member.done, member.rank_failure = beat.position, beat.done, beat.rank_failure
                idles_s.append(beat.idle_s)
            else:
                member.heard_at = -heartbeat.budget_s
        return culprit.blame_at_budget(members, 0.0, min(idles_s), heartbeat)

    def _of_failure(self, failure: Failure) -> str:
        hosts = list(dict.fromkeys(self._job.topology.hosts))
        return cell_of(Assessment(symptoms=[Symptom.of(failure.finding())], hosts=hosts))
