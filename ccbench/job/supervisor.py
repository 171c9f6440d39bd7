"""The process of a rank that has no torch: it watches the worker, and owns signals, the deadline and the exit code."""

import contextlib
import errno
import os
import selectors
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import NoReturn

from ccbench.config.job import JobSettings
from ccbench.errors import Exit, UsageError
from ccbench.job import wire
from ccbench.job.child import Child
from ccbench.job.hub import Hub, Pace
from ccbench.job.launchers import LOOPBACK, SPAWNED_BY, Seat
from ccbench.job.once import say_once
from ccbench.job.progress import Progress
from ccbench.job.recorder import Recorder
from ccbench.job.stage import Stage
from ccbench.job.uplink import Uplink
from ccbench.job.worker import Assignment, Go, HubAddress, Trouble
from ccbench.results.records import Finding

TICK_S = 0.25
PARTING_S = 3.0  # how long a rank in trouble waits for rank 0 to make the report


class _Ended(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class Supervisor:
    def __init__(
        self,
        seat: Seat,
        settings: JobSettings,
        stages: Sequence[Stage],
        agreed: Mapping[str, str],
        recorder: Recorder | None,
        deadline_at: float | None,
    ) -> None:
        """Rank 0 has the recorder. The deadline is on the monotonic clock."""
        self._seat, self._settings, self._recorder, self._deadline_at = seat, settings, recorder, deadline_at
        self._stages = iter(stages)
        self._host = settings.host_name or socket.gethostname()
        self._pace = Pace(settings.timeout)
        self._clock_s = self._beat_at = 0.0
        self._selector = selectors.DefaultSelector()
        self._hub: Hub | None = None
        self._hub_port = self._store_port = 0
        self._child: Child | None = None
        self._waiting_for_go = self._running = False
        self._signal = ""
        self._trouble: tuple[float, str] | None = None
        hello = {"rank": seat.rank, "host": self._host, "settings": {**agreed, "world size": str(seat.size)}}
        self._uplink = Uplink(hello, self._selector, self._now, self._obey)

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
            if self._child:
                self._child.kill()

    def _start(self) -> None:
        seat = self._seat
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda number, _: setattr(self, "_signal", signal.Signals(number).name))
        direct = seat.meet_by == "address"
        if seat.rank == 0:
            try:
                server = wire.listen(seat.host, seat.port if direct else 0, seat.size)
            except OSError as error:
                problem = "is taken" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
                raise UsageError(f"port {seat.port} on {self._host} {problem}; set MASTER_PORT to a free one") from None
            self._hub = Hub(server, self._host, seat.size, self._pace, self._selector, self._now)
            self._hub_port = server.getsockname()[1]
            self._uplink.address = LOOPBACK, self._hub_port
        elif direct:
            self._uplink.address = seat.host, seat.port
        self._fork(next(self._stages), None if direct else self._hub_port)

    def _fork(self, stage: Stage, hub_port: int | None = None) -> None:
        store = wire.listen(self._seat.host, 0, self._seat.size) if self._hub else None
        assignment = Assignment(stage, self._settings, self._seat, self._host, Progress(), hub_port, store)
        sockets = [key.fileobj for key in self._selector.get_map().values() if isinstance(key.fileobj, socket.socket)]
        self._child = Child(assignment, sockets, self._now)
        self._selector.register(self._child.pipe, selectors.EVENT_READ, self._hear_worker)
        self._waiting_for_go = self._running = True
        if store:
            self._store_port = store.getsockname()[1]
            store.close()

    def _hear_worker(self) -> None:
        assert self._child
        for message in self._child.messages():
            if isinstance(message, Trouble):
                self._report(message.kind, message.text, message.without_device)
            elif isinstance(message, HubAddress):
                self._uplink.address = self._uplink.address or (message.host, message.port)
            elif self._recorder and (failure := self._recorder.take(message)):
                self._conclude(failure)

    def _obey(self, message: wire.Message) -> None:
        kind = message.pop("kind")
        if kind == "go":
            if not self._waiting_for_go:
                self._fork(next(self._stages))
            assert self._child
            self._waiting_for_go = False
            with contextlib.suppress(OSError):  # a worker that has died is reported as such
                self._child.pipe.send(Go(**message))
        elif kind == "end":
            if "text" in message:
                say_once(message["text"])
            raise _Ended(message["code"])

    def _tell(self, kind: str, text: str = "", without_device: Sequence[str] = ()) -> None:
        assert self._child
        child = self._child
        child.look()
        state = {"position": astuple(child.position), "stopped": child.stopped, "idle_s": self._now() - child.moved_at}
        self._uplink.send(kind, text=text, without_device=without_device, **state)

    def _report(self, kind: str, text: str, without_device: Sequence[str] = ()) -> None:
        self._tell(kind, text, without_device)
        self._trouble = self._trouble or (self._now(), text if kind == "refused" else f"{kind}: {text}")

    def _tick(self) -> None:
        assert self._child
        if SPAWNED_BY in os.environ and os.getppid() != int(os.environ[SPAWNED_BY]) and not self._trouble:
            self._signal = "the death of its launcher"
        if self._signal:
            self._report("interrupted", self._signal)
            self._signal = ""
        self._uplink.connect()
        self._child.look()
        if self._running and not self._child.alive:
            self._hear_worker()
            self._selector.unregister(self._child.pipe)
            self._running = False
            if self._child.death:
                self._report("died", self._child.death)
            else:
                self._tell("done")
        if self._uplink.connected and self._now() - self._beat_at >= self._pace.beat_s:
            self._beat_at = self._now()
            self._tell("beat")
        overdue_s = time.monotonic() - self._deadline_at if self._deadline_at else -1
        if self._hub:
            self._lead(self._hub, overdue_s >= 0)
        else:
            self._follow(self._child, overdue_s)

    def _lead(self, hub: Hub, overdue: bool) -> None:
        assert self._recorder
        if failure := hub.verdict():
            self._conclude(failure)
        if hub.all_ready:
            if self._recorder.refusal:
                self._conclude(self._recorder.refusal)
            if not self._waiting_for_go:
                if (stage := next(self._stages, None)) is None:
                    self._conclude(None)
                self._fork(stage)
            hub.start_stage(self._store_port)
        elif overdue and hub.members:
            self._conclude(hub.overdue(f"the deadline of {self._settings.deadline:g} s passed"))

    def _conclude(self, failure: Finding | None) -> NoReturn:
        assert self._hub and self._recorder
        # The report comes first: once a rank exits, its launcher kills the rest.
        code = self._recorder.finish(failure)
        self._hub.end(code)
        raise _Ended(code)

    def _follow(self, child: Child, overdue_s: float) -> None:
        """Speaks only where rank 0 cannot."""
        uplink, pace, now = self._uplink, self._pace, self._now()
        quiet_s = now - (uplink.heard_at if uplink.connected else child.moved_at)
        if uplink.lost or quiet_s > pace.timeout_s + 3 * pace.beat_s:
            say_once(f"seen from {self._host}: {uplink.explain_absence(self._seat)}")
        elif self._trouble and now - self._trouble[0] > PARTING_S and (not uplink.connected or quiet_s > PARTING_S):
            absence = f"; {uplink.explain_absence(self._seat)}" if uplink.connected else ""
            say_once(f"on {self._host}: {self._trouble[1]}{absence}")
        elif overdue_s > 1.5:
            say_once(f"the deadline of {self._settings.deadline:g} s passed; {uplink.explain_absence(self._seat)}")
        else:
            return
        raise _Ended(Exit.BROKE)
