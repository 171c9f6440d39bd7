"""A supervisor's hold on its worker process."""

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import psutil

from ccbench.job.progress import LOADING, Position
from ccbench.job.worker import Assignment, Finished, work


class Closable(Protocol):
    def close(self) -> None: ...


class Child:
    def __init__(self, assignment: Assignment, private: Iterable[Closable], now: Callable[[], float]) -> None:
        """The worker closes what is `private`, so that the peers see the supervisor's connections end with it."""
        self.pipe, theirs = multiprocessing.Pipe()
        self._progress = assignment.progress
        self._now = now
        self._seen: tuple[object, ...] = ()
        self._finished = False
        self.moved_at = now()
        self.position = Position()
        self.stopped = False

        def start() -> None:
            for item in (self.pipe, *private):
                item.close()
            work(assignment, theirs)

        self._process = multiprocessing.get_context("fork").Process(target=start)
        self._process.start()
        self._status = psutil.Process(self._process.pid)
        theirs.close()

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
    def death(self) -> str:
        """How an ended worker died; empty if it finished its work."""
        code = self._process.exitcode or 0
        if code < 0:
            cause = " (the kernel's out-of-memory killer sends that too)" if code == -signal.SIGKILL else ""
            return f"its worker was killed by {signal.Signals(-code).name}{cause}"
        return "" if self._finished and code == 0 else f"its worker exited with code {code}"

    def kill(self) -> None:
        """Does not wait long: a process inside a hung driver cannot be killed."""
        with contextlib.suppress(psutil.Error):
            for process in (*self._status.children(recursive=True), self._status):
                process.kill()
        self._process.join(3)
