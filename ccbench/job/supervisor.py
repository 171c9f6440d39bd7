"""The process of a rank that has no torch: it watches the worker, and owns signals, the deadline and the exit code."""

import contextlib
import errno
import io
import multiprocessing
import os
import selectors
import shlex
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NoReturn

import psutil

from ccbench.core import __version__
from ccbench.core.errors import Exit, Failure, UsageError
from ccbench.job.diagnostics import log, open_log, say_once
from ccbench.job.hub import Heartbeat, Hub
from ccbench.job.launchers import LOOPBACK, SPAWNED_BY, Identity
from ccbench.job.messages import Beat, End, Go, Hello, Message, Trouble, TroubleKind, Uplink, listen
from ccbench.job.progress import LOADING, Position, Progress
from ccbench.job.recorder import Recorder
from ccbench.job.stage import JobRequest, Stage
from ccbench.job.worker import DUMP_STACK, Assignment, Finished, HubAddress, work
from ccbench.settings.job import JobSettings

TICK_S = 0.25
PARTING_S = 3.0  # how long a rank in trouble waits for rank 0 to make the report


class _Ended(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class Supervisor:
    def __init__(
        self, identity: Identity, request: JobRequest, recorder: Recorder | None, deadline_at: float | None
    ) -> None:
        """Rank 0 has the recorder. The deadline is on the monotonic clock."""
        settings = request.settings.of(JobSettings)
        self._identity, self._settings, self._recorder, self._deadline_at = identity, settings, recorder, deadline_at
        self._given = request.settings
        self._stages = (tuple(alike) for _, alike in groupby(request.stages, lambda s: (s.env, s.default_env)))
        self._host = settings.host_name or socket.gethostname()
        self._heartbeat = Heartbeat(settings.timeout)
        self._clock_s = self._beat_at = 0.0
        self._selector = selectors.DefaultSelector()
        self._hub: Hub | None = None
        self._hub_port = self._store_port = 0
        self._worker: WorkerProcess | None = None
        self._waiting_for_go = self._running = False
        self._interruption: Trouble | None = None
        self._trouble: tuple[float, str] | None = None
        agreed = {"ccbench": __version__, "command": request.command} | request.settings.shared()
        agreed |= {key: repr(value) for key, value in request.described.items()} | {"world size": str(identity.size)}
        self._uplink = Uplink(Hello(identity.rank, self._host, agreed), self._selector, self._now, self._obey)

    def _now(self) -> float:
        """A clock that stands still while this process does, so that a suspended job does not wake to a timeout."""
        return self._clock_s

    def run(self) -> int:
        try:
            self._start()
            before = time.monotonic()
            while True:
                for key, _ in self._selector.select(TICK_S if self._running else 0.05):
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
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._on_signal)
        direct = identity.meet_by == "address"
        if identity.rank == 0:
            try:
                server = listen(identity.host, identity.port if direct else 0, identity.size)
            except OSError as error:
                problem = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
                raise UsageError(
                    f"port {identity.port} on {self._host} {problem}; set MASTER_PORT to a free one"
                ) from None
            self._hub = Hub(server, self._host, identity.size, self._heartbeat, self._selector, self._now)
            self._hub_port = server.getsockname()[1]
            self._uplink.address = LOOPBACK, self._hub_port
        elif direct:
            self._uplink.address = identity.host, identity.port
        refusal = None
        try:
            open_log(self._given, identity.rank)
        except UsageError as error:
            refusal = Trouble(TroubleKind.REFUSED, str(error))
        log.info("ccbench %s on %s, %s: %s", __version__, self._host, identity, shlex.join(sys.argv[1:]))
        self._fork(next(self._stages), None if direct else self._hub_port)
        if refusal:
            self._report(refusal)

    def _fork(self, stages: Sequence[Stage], hub_port: int | None = None) -> None:
        store = listen(self._identity.host, 0, self._identity.size) if self._hub else None
        assignment = Assignment(stages, self._settings, self._identity, self._host, Progress(), hub_port, store)
        sockets = [key.fileobj for key in self._selector.get_map().values() if isinstance(key.fileobj, socket.socket)]
        self._worker = WorkerProcess(assignment, sockets, self._now)
        self._selector.register(self._worker.pipe, selectors.EVENT_READ, self._hear_worker)
        if self._worker.output:
            self._selector.register(self._worker.output, selectors.EVENT_READ, self._worker.relay_output)
        self._waiting_for_go = self._running = True
        if store:
            self._store_port = store.getsockname()[1]
            store.close()

    def _hear_worker(self) -> None:
        assert self._worker
        for message in self._worker.messages():
            if isinstance(message, Trouble):
                self._report(message)
            elif isinstance(message, HubAddress):
                self._uplink.address = self._uplink.address or (message.host, message.port)
            elif self._recorder and (failure := self._recorder.take(message)):
                self._conclude(failure)

    def _obey(self, message: Message) -> None:
        if isinstance(message, Go):
            if not self._waiting_for_go:
                self._fork(next(self._stages))
            assert self._worker
            self._waiting_for_go = False
            with contextlib.suppress(OSError):  # a worker that has died is reported as such
                self._worker.pipe.send(message)
        elif isinstance(message, End):
            if message.text:
                say_once(message.text)
            raise _Ended(message.code)

    def _beat(self, done: bool = False, trouble: Trouble | None = None) -> None:
        assert self._worker
        worker = self._worker
        worker.look()
        self._uplink.send(Beat(worker.position, worker.stopped, self._now() - worker.moved_at, done, trouble))

    def _report(self, trouble: Trouble) -> None:
        text = trouble.text if trouble.kind is TroubleKind.REFUSED else f"{trouble.kind.value}: {trouble.text}"
        log.error("%s", text)
        self._beat(trouble=trouble)
        self._trouble = self._trouble or (self._now(), text)

    def _on_signal(self, number: int, _: object) -> None:
        self._interruption = Trouble(TroubleKind.INTERRUPTED, signal.Signals(number).name, number)

    def _tick(self) -> None:
        assert self._worker
        if SPAWNED_BY in os.environ and os.getppid() != int(os.environ[SPAWNED_BY]) and not self._trouble:
            self._interruption = Trouble(TroubleKind.INTERRUPTED, "the death of its launcher")
        if self._interruption:
            self._report(self._interruption)
            self._interruption = None
        self._uplink.connect()
        self._worker.look()
        if self._running and not self._worker.alive:
            self._hear_worker()
            self._worker.relay_output()
            for source in filter(None, [self._worker.pipe, self._worker.output]):
                self._selector.unregister(source)
            self._running = False
            if death := self._worker.death:
                self._report(death)
            else:
                self._beat(done=True)
        if self._uplink.connected and self._now() - self._beat_at >= self._heartbeat.beat_s:
            self._beat_at = self._now()
            self._beat()
        overdue_s = time.monotonic() - self._deadline_at if self._deadline_at else -1
        if self._hub:
            self._lead(self._hub, overdue_s >= 0)
        else:
            self._follow(self._worker, overdue_s)

    def _lead(self, hub: Hub, overdue: bool) -> None:
        assert self._recorder
        if failure := hub.verdict():
            self._conclude(failure)
        if hub.all_ready:
            if self._recorder.refusal:
                self._conclude(self._recorder.refusal)
            if not self._waiting_for_go:
                if (stages := next(self._stages, None)) is None:
                    self._conclude(None)
                self._fork(stages)
            hub.start_stage(self._store_port)
        elif overdue and hub.members:
            self._conclude(hub.overdue(f"the deadline of {self._settings.deadline:g} s passed"))

    def _conclude(self, failure: Failure | None) -> NoReturn:
        assert self._hub and self._recorder
        # The report comes first: once a rank exits, its launcher kills the rest.
        code = self._recorder.finish(failure)
        self._hub.end(code)
        raise _Ended(code)

    def _follow(self, worker: "WorkerProcess", overdue_s: float) -> None:
        """Speaks only where rank 0 cannot."""
        uplink, heartbeat, now = self._uplink, self._heartbeat, self._now()
        quiet_s = now - (uplink.heard_at if uplink.connected else worker.moved_at)
        if uplink.lost or quiet_s > heartbeat.timeout_s + 3 * heartbeat.beat_s:
            say_once(f"seen from {self._host}: {uplink.explain_absence(self._identity)}", key=self._host)
        elif self._trouble and now - self._trouble[0] > PARTING_S and (not uplink.connected or quiet_s > PARTING_S):
            absence = f"; {uplink.explain_absence(self._identity)}" if uplink.connected else ""
            say_once(f"on {self._host}: {self._trouble[1]}{absence}")
        elif overdue_s > 1.5:
            passed = f"the deadline of {self._settings.deadline:g} s passed"
            say_once(f"{passed}; {uplink.explain_absence(self._identity)}", key=passed)
        else:
            return
        raise _Ended(Exit.BROKE)


class WorkerProcess:
    def __init__(self, assignment: Assignment, private: Iterable[socket.socket], now: Callable[[], float]) -> None:
        """The worker closes what is `private`, so that the peers see the supervisor's connections end with it."""
        self.pipe, theirs = multiprocessing.Pipe()
        self._progress = assignment.progress
        self._now = now
        self._seen: tuple[object, ...] = ()
        self._finished = False
        self.moved_at = now()
        self.position = Position()
        self.stopped = False
        self.output, writing = None, 2
        if assignment.settings.log_dir:
            reading, writing = os.pipe()
            os.set_blocking(reading, False)
            self.output = io.FileIO(reading)

        def start() -> None:
            self.pipe.close()
            for connection in private:
                connection.close()
            os.dup2(writing, 2)
            os.dup2(writing, 1)  # the libraries log to stdout, which is the table's
            work(assignment, theirs)

        self._process = multiprocessing.get_context("fork").Process(target=start)
        self._process.start()
        self._status = psutil.Process(self._process.pid)
        theirs.close()
        if self.output:
            os.close(writing)

    def messages(self) -> Iterator[object]:
        with contextlib.suppress(EOFError, OSError):
            while self.pipe.poll():
                if isinstance(message := self.pipe.recv(), Finished):
                    self._finished = True
                else:
                    yield message

    def look(self) -> None:
        self.position = self._progress.read()
        seen: tuple[object, ...] = self.position.order
        with contextlib.suppress(psutil.Error):
            self.stopped = self._status.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            if self.position.phase == LOADING:
                # On a busy host or a slow file system the import takes minutes, and makes no marks.
                seen += (self._status.cpu_times(), self._status.num_ctx_switches())
        if seen != self._seen:
            self._seen, self.moved_at = seen, self._now()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    @property
    def death(self) -> Trouble | None:
        """How an ended worker died; None if it finished its work."""
        code = self._process.exitcode or 0
        if code < 0:
            cause = " (the kernel's out-of-memory killer sends that too)" if code == -signal.SIGKILL else ""
            return Trouble(TroubleKind.DIED, f"its worker was killed by {signal.Signals(-code).name}{cause}", -code)
        if self._finished and code == 0:
            return None
        return Trouble(TroubleKind.DIED, f"its worker exited with code {code}")

    def relay_output(self, echo: bool = True) -> None:
        """Under --log-dir, what the worker and its libraries print goes to the log as well as to stderr."""
        while self.output and (data := self.output.read(2**16)):
            if echo:
                with contextlib.suppress(OSError):
                    os.write(2, data)
            log.info("output:\n%s", data.decode(errors="replace").rstrip())

    def kill(self) -> None:
        """Does not wait long: a process inside a hung driver cannot be killed."""
        with contextlib.suppress(psutil.Error):
            if self.output and self.alive and not self._finished:
                self._status.send_signal(DUMP_STACK)
                time.sleep(0.1)
                self.relay_output(echo=False)
            for process in (*self._status.children(recursive=True), self._status):
                process.kill()
        self._process.join(3)
