"""A rank's first process. It touches no device, watches the worker, and owns signals, deadline and exit code."""

import errno
import math
import selectors
import shlex
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NoReturn

from ccbench.core import __version__
from ccbench.core.errors import Exit, Failure, FailureKind, UsageError
from ccbench.core.interrupts import handle_interrupts
from ccbench.core.masking import masked_settings
from ccbench.core.statement import Statement
from ccbench.core.text import as_utf8, joined
from ccbench.job.diagnostics import log, open_log, say_once
from ccbench.job.heartbeat import Heartbeat
from ccbench.job.hub import Hub
from ccbench.job.hub_connection import HubConnection, Redirector
from ccbench.job.launchers import LOOPBACK, Identity, has_ended, launcher_process
from ccbench.job.listener import listen, loopback_of
from ccbench.job.messages import Abandon, Alive, Beat, End, Go, Hello, Message, RankFailure, RankFailureKind, Share
from ccbench.job.preload import Preload, can_share_torch
from ccbench.job.progress import LEAVING, LOADING, Progress
from ccbench.job.recorder import Recorder, StageBegins
from ccbench.job.stage import JobInventory, JobRequest, Stage, stages_by_worker
from ccbench.job.worker import Assignment, ErrorQuery, HubAddress, WhatNext
from ccbench.job.worker_process import WorkerProcess
from ccbench.results.write_timeout import write_timeout
from ccbench.settings.job import JobSettings, host_name
from ccbench.settings.resolve import show

TICK_S = 0.25
_STILL_S = 1.5  # a worker that has not moved for this long is asked for background errors; a block takes less
PARTING_S = 3.0  # how long a rank in trouble waits for rank 0 to make the report


class _Ended(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


def _by_key(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Flattens a suite into keys such as `checks.2.iters`, so that ranks that disagree can be told where."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = {str(place): item for place, item in enumerate(value, 1)}
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _by_key(item, joined(key, name, by="."))
    else:
        yield key, show(value)


class Supervisor:
    def __init__(
        self, identity: Identity, request: JobRequest, recorder: Recorder | None, deadline_at: float | None
    ) -> None:
        """Rank 0 has the recorder. The deadline is on the monotonic clock."""
        settings = request.settings.of(JobSettings)
        self._identity, self._settings, self._recorder, self._deadline_at = identity, settings, recorder, deadline_at
        self._given = request.settings
        self._controller, self._chosen_stage = request.controller, request.chosen_stage
        self._listed = deque(stages_by_worker(request.stages))  # the stages not yet begun, grouped by their workers
        self._stage = request.stages[0]  # the first stage of the present workers
        forks_again = len(self._listed) > 1 or bool(request.chosen_stage)
        self._preloads = forks_again and can_share_torch(settings, request.stages)
        self._host = host_name(settings)
        self._heartbeat = Heartbeat(settings.timeout, request.budget_s)
        self._budget_ends_at = math.inf  # as rank 0 has told
        self._clock_s = self._beat_at = 0.0
        self._selector = selectors.DefaultSelector()
        self._hub: Hub | None = None
        self._hub_port = self._worker_port = 0
        self._to_redirector: HubConnection | None = None
        self._launcher = launcher_process(identity)
        self._worker: WorkerProcess | None = None
        self._waiting_for_go = self._running = False
        self.lost_rank_0 = False  # this rank ended the run by itself, since rank 0 did not answer
        self._interruption: RankFailure | None = None  # a signal that has yet to be reported
        self._interrupted: RankFailure | None = None  # the same, once it has been reported
        self._holds_launchers_mpi = False  # the worker has started the launcher's MPI, which no later worker could
        self._own_failure = ""  # the first that this rank has reported to rank 0, in words
        self._own_failure_at = 0.0
        agreed = {"ccbench": __version__, "command": request.command} | request.settings.shared()
        agreed |= dict(_by_key(request.described)) | {"world size": str(identity.size)}
        self._hello = Hello(identity.rank, self._host, as_utf8(masked_settings(agreed)))
        self._to_hub = HubConnection(self._hello, identity.job_id, self._selector, self._now, self._obey)

    def _now(self) -> float:
        """A clock that stands still while this process does, so that a suspended job does not wake to a timeout."""
        return self._clock_s

    @property
    def _tick_s(self) -> float:
        """How long to wait for a message. It is short while waiting for what sends none, such as an import's end."""
        if self._worker and self._worker.is_loading:
            return 0.02
        if self._running and self._to_hub.connected:
            return TICK_S
        return min(TICK_S, 0.01 + self._clock_s / 10)

    def run(self) -> int:
        write_timeout.limit_s = 0.8 * self._settings.timeout  # before the other ranks give this one up
        try:
            self._start()
            before = time.monotonic()
            while True:
                for key, _ in self._selector.select(self._tick_s):
                    key.data()
                passed_s = time.monotonic() - before
                before += passed_s
                self._clock_s += min(passed_s, 3.0)
                if self._hub:
                    self._hub.woke(passed_s)
                self._tick()
        except _Ended as ended:
            return ended.code
        finally:
            if self._worker:
                self._worker.kill()

    def _start(self) -> None:
        identity = self._identity
        handle_interrupts(self._on_signal)
        direct = identity.meet_by == "address"
        if identity.rank == 0:
            server = self._listen(identity.port if direct else 0)
            self._hub = Hub(
                server, identity.job_id, self._host, identity.size, self._heartbeat, self._selector, self._now
            )
            self._hub_port = server.getsockname()[1]
            self._to_hub.address = loopback_of(identity.host) or LOOPBACK, self._hub_port
        elif direct:
            self._to_hub.address = identity.host, identity.port
        if identity.redirector == "keeps":
            Redirector(self._listen(identity.port), identity.job_id, self._selector)
        elif identity.redirector == "calls":
            self._to_redirector = HubConnection(
                self._hello, identity.job_id, self._selector, self._now, lambda message: None
            )
            self._to_redirector.address = identity.host, identity.port
        refusal = None
        try:
            open_log(self._given, identity.rank)
        except UsageError as error:
            refusal = RankFailure(RankFailureKind.REFUSED, str(error))
        log.info("ccbench %s on %s, %s: %s", __version__, self._host, identity, shlex.join(sys.argv[1:]))
        preload = Preload(self._settings, [*chain(*self._listed)]) if self._preloads else None
        self._fork(self._listed.popleft(), None if direct else self._hub_port, preload)
        if refusal:
            self._report(refusal)

    def _listen(self, port: int) -> socket.socket:
        try:
            return listen(self._identity.host, port, self._identity.size)
        except OSError as error:
            problem = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
            raise UsageError(f"port {port} on {self._host} {problem}; set MASTER_PORT to a free one") from None

    def _sockets(self) -> list[socket.socket]:
        return [key.fileobj for key in self._selector.get_map().values() if isinstance(key.fileobj, socket.socket)]

    def _fork(self, stages: Sequence[Stage], hub_port: int | None = None, preload: Preload | None = None) -> None:
        server = self._listen(0) if self._hub else None
        if server:
            self._worker_port = server.getsockname()[1]
        identity, self._stage = self._identity, stages[0]
        meets_by_mpi = identity.meet_by == "mpi" and hub_port is not None
        self._holds_launchers_mpi = meets_by_mpi or (self._settings.backend == "mpi" and identity.launcher != "local")
        assignment = Assignment(
            stages, self._settings, identity, self._host, Progress(), hub_port, server, self._chosen_stage
        )
        self._worker = WorkerProcess(assignment, self._sockets, self._now, preload)
        self._selector.register(self._worker.pipe, selectors.EVENT_READ, self._hear_worker)
        self._selector.register(self._worker.output, selectors.EVENT_READ, self._worker.relay_output)
        self._waiting_for_go = self._running = True

    def _stages_of(self, chosen: str) -> Sequence[Stage]:
        return [self._chosen_stage(chosen)] if chosen and self._chosen_stage else self._listed.popleft()

    def _what_next(self) -> str:
        """The controller's next stage, if the present workers can run it; else empty."""
        assert self._hub
        if self._listed or not (chosen := self._controller.next_stage()):
            return ""
        (stage,) = self._stages_of(chosen)
        if not stage.can_follow(self._stage):
            return ""
        self._hub.stage_timeout_s = stage.timeout_s
        return chosen

    def _hear_worker(self) -> None:
        assert self._worker
        for message in self._worker.messages() if self._running else ():
            if isinstance(message, RankFailure):
                self._report(message)
            elif isinstance(message, Share):
                self._to_hub.send(message)
            elif isinstance(message, WhatNext):
                self._worker.tell(self._what_next())
            elif isinstance(message, HubAddress):
                self._to_hub.address = self._to_hub.address or (message.host, message.port)
            elif self._hub and self._recorder:
                if isinstance(message, JobInventory):
                    self._hub.start_budget()
                if failure := self._recorder.take(message):
                    self._conclude(failure)

    def _obey(self, message: Message) -> None:
        if isinstance(message, Go):
            if not self._waiting_for_go:
                self._fork(self._stages_of(message.chosen))
            assert self._worker
            self._waiting_for_go = False
            self._worker.tell(message)
        elif isinstance(message, Share) and self._worker:
            self._worker.tell(message)
        elif isinstance(message, Alive) and message.budget_left_s is not None:
            self._budget_ends_at = self._now() + message.budget_left_s
        elif isinstance(message, Abandon):
            self._abandon()
        elif isinstance(message, End):
            if message.text:
                say_once(message.text)
            raise _Ended(message.code)

    def _abandon(self) -> None:
        self._kill_worker()
        self._listed.clear()
        self._own_failure = ""
        self._interruption = self._interruption or self._interrupted  # a signal must still end the launch
        self._to_hub.send(Abandon())

    def _kill_worker(self) -> None:
        if self._worker and self._running:
            self._worker.kill()
            self._release_worker()

    def _release_worker(self) -> None:
        assert self._worker
        self._running = False
        self._worker.relay_output(to_the_end=True)
        for source in (self._worker.pipe, self._worker.output):
            self._selector.unregister(source)

    def _beat(self, done: bool = False, rank_failure: RankFailure | None = None) -> None:
        assert self._worker
        worker = self._worker
        worker.look()
        self._to_hub.send(Beat(worker.position, worker.stopped, self._now() - worker.moved_at, done, rank_failure))

    def _report(self, rank_failure: RankFailure) -> None:
        text = rank_failure.text
        if rank_failure.kind is not RankFailureKind.REFUSED:
            text = f"{rank_failure.kind.value}: {text}"
        log.error("%s", text)
        self._beat(rank_failure=rank_failure)
        if not self._own_failure:
            self._own_failure, self._own_failure_at = text, self._now()

    def _on_signal(self, number: int, _: object) -> None:
        self._interruption = RankFailure(RankFailureKind.INTERRUPTED, signal.Signals(number).name, number)
        write_timeout.limit_s = 0.0

    def _tick(self) -> None:
        assert self._worker
        if self._launcher and not self._own_failure and has_ended(self._launcher):
            self._interruption = RankFailure(RankFailureKind.INTERRUPTED, "the death of its launcher")
        if self._interruption:
            self._report(self._interruption)
            self._interrupted, self._interruption = self._interruption, None
        for connection in filter(None, [self._to_hub, self._to_redirector]):
            connection.connect()
        self._check_worker(self._worker)
        if self._to_hub.connected and self._now() - self._beat_at >= self._heartbeat.beat_s:
            self._beat_at = self._now()
            if self._may_have_failed_quietly(self._worker):
                self._worker.tell(ErrorQuery())
            self._beat()
        overdue_s = time.monotonic() - self._deadline_at if self._deadline_at else -1
        if self._hub:
            self._lead(self._hub, overdue_s >= 0)
        else:
            self._follow(self._worker, overdue_s)

    def _check_worker(self, worker: WorkerProcess) -> None:
        worker.look()
        if not self._running:
            return
        if not worker.alive:
            self._hear_worker()
            self._release_worker()
            if death := worker.death:
                self._report(death)
            else:
                self._beat(done=True)
        elif not self._own_failure and (death := worker.death):  # it is dying, and a driver still holds it
            self._hear_worker()
            self._report(death)

    def _may_have_failed_quietly(self, worker: WorkerProcess) -> bool:
        """After an error in NCCL's background threads, a worker just stands still."""
        stands_still = self._now() - worker.moved_at > _STILL_S and not worker.stopped
        is_measuring = self._running and worker.position.phase not in (LOADING, LEAVING)
        return stands_still and is_measuring and not self._own_failure

    def _lead(self, hub: Hub, overdue: bool) -> None:
        """On rank 0: ends the run, abandons a stage that has failed, or starts the next."""
        assert self._recorder and self._worker
        if failure := hub.verdict_by_budget():
            self._conclude(self._recorder.breakage_at_budget(failure))
        if failure := hub.verdict():
            failure = replace(failure, subject=self._worker.position.subject)
            if overdue or self._holds_launchers_mpi or not hub.can_go_on or not self._recorder.survives(failure):
                self._conclude(failure)
            hub.abandon_stage()
            self._kill_worker()  # at once, so that the controller hears no more of it
        if hub.all_ready:
            self._start_next_stage(hub)
        elif overdue and hub.members:
            self._conclude(hub.overdue(f"the deadline of {self._settings.deadline:g} s passed"))

    def _start_next_stage(self, hub: Hub) -> None:
        """Concludes the run if there is none. The first stage's workers were forked early, and wait for the word."""
        assert self._recorder
        if self._recorder.refusal:
            self._conclude(self._recorder.refusal)
        chosen = ""
        if not self._waiting_for_go:
            if not self._listed and not (chosen := self._controller.next_stage()):
                self._conclude(None)
            if self._holds_launchers_mpi and self._settings.backend == "mpi":
                text = "the next stage needs fresh workers, and a launcher's process can start MPI only once"
                self._conclude(Failure(FailureKind.REFUSED, text))
            self._fork(self._stages_of(chosen))
            self._recorder.take(StageBegins(self._stage.name))  # its workers may fail before they can say so
        hub.stage_timeout_s = self._stage.timeout_s
        hub.start_stage(self._worker_port, chosen)

    def _conclude(self, failure: Failure | None) -> NoReturn:
        assert self._hub and self._recorder
        # The report comes first: once a rank exits, its launcher kills the rest.
        with self._hub.kept_alive():
            code = self._recorder.finish(failure)
        self._hub.end(code)
        raise _Ended(code)

    def _follow(self, worker: WorkerProcess, overdue_s: float) -> None:
        """On the other ranks. Rank 0 reports for all, so this one speaks and ends only if rank 0 cannot."""
        connection, now = self._to_hub, self._now()
        quiet_s = now - (connection.heard_at if connection.connected else worker.moved_at)
        is_unanswered = not connection.connected or quiet_s > PARTING_S
        if self._is_rank_0_lost(quiet_s):
            absence = connection.explain_absence(self._identity)
            say_once(replace(absence, seen=f"seen from {self._host}: {absence.seen}"), key=self._host)
        elif self._own_failure and now - self._own_failure_at > PARTING_S and is_unanswered:
            evidence = connection.explain_absence(self._identity).sentence if connection.connected else ""
            say_once(Statement(f"on {self._host}: {self._own_failure}", evidence))
        elif overdue_s > 1.5:
            passed = f"the deadline of {self._settings.deadline:g} s passed"
            absence = connection.explain_absence(self._identity)
            say_once(replace(absence, evidence=f"{passed}; {absence.evidence}"), key=passed)
        else:
            return
        self.lost_rank_0 = True
        raise _Ended(Exit.BROKE)

    def _is_rank_0_lost(self, quiet_s: float) -> bool:
        connection, heartbeat = self._to_hub, self._heartbeat
        if connection.lost or quiet_s > heartbeat.timeout_s + 3 * heartbeat.beat_s:
            return True
        is_past_budget = self._now() > self._budget_ends_at or quiet_s > max(heartbeat.budget_s, heartbeat.stuck_s)
        return connection.connected and is_past_budget and quiet_s > heartbeat.silence_s
