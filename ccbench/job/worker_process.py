"""A supervisor's hold on its worker: starting it, seeing where it is, hearing it, and ending it."""

import contextlib
import io
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import psutil

from ccbench.core.masking import masked_output
from ccbench.job.diagnostics import log
from ccbench.job.library_log import LogRelay
from ccbench.job.messages import RankFailure, RankFailureKind
from ccbench.job.preload import Preload
from ccbench.job.progress import LOADING, Position
from ccbench.job.worker import DUMP_STACK, Assignment, Finished, work
from ccbench.results.write_timeout import write_timeout

_REAPING_S = 3.0
_PIPE_BYTES = 2**20  # the most that a pipe can hold


class WorkerProcess:
    def __init__(
        self,
        assignment: Assignment,
        private: Callable[[], Iterable[socket.socket]],
        now: Callable[[], float],
        preload: Preload | None = None,
    ) -> None:
        """The worker closes the supervisor's `private` sockets, or they would stay open when the supervisor dies.

        With a `preload`, the worker is forked only once that has finished.
        """
        self.pipe, theirs = multiprocessing.Pipe()
        self._progress = assignment.progress
        self._now = now
        self._seen: tuple[object, ...] = ()
        self._finished = False
        self.moved_at = now()
        self.position = Position()
        self.stopped = False
        variables = {**os.environ, **assignment.stages[0].env}
        self._library_log = LogRelay({name: value for name, value in variables.items() if value is not None})
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self.output = io.FileIO(reading)
        self._unended_line = b""
        self._has_log = bool(assignment.settings.log_dir)

        def start() -> None:
            self.pipe.close()
            for connection in private():
                connection.close()
            os.dup2(writing, 2)
            os.dup2(writing, 1)  # the libraries log to stdout, which is the table's
            work(assignment, theirs, self._library_log)

        self._process = multiprocessing.get_context("fork").Process(target=start)
        self._preload, self._status = preload, psutil.Process()
        self._workers_ends = contextlib.ExitStack()  # of the pipes and the server; closed here once it is forked
        self._workers_ends.callback(theirs.close)
        self._workers_ends.callback(os.close, writing)
        if assignment.server:
            self._workers_ends.callback(assignment.server.close)
        if not preload:
            self._start()

    def _start(self) -> None:
        self._process.start()
        self._preload, self._status = None, psutil.Process(self._process.pid)
        self._workers_ends.close()

    @property
    def is_loading(self) -> bool:
        return self._preload is not None

    def tell(self, message: object) -> None:
        with contextlib.suppress(OSError):  # a worker that has died is reported as such
            self.pipe.send(message)

    def messages(self) -> Iterator[object]:
        with contextlib.suppress(EOFError, OSError):
            while self.pipe.poll():
                if isinstance(message := self.pipe.recv(), Finished):
                    self._finished = True
                else:
                    yield message

    def look(self) -> None:
        if self._preload and self._preload.is_done():
            self._start()
        self._library_log.pass_on(self._status.pid)
        self.position = self._progress.read()
        seen: tuple[object, ...] = self.position.order
        with contextlib.suppress(psutil.Error):
            self.stopped = self._status.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            if self._preload:
                seen += (self._preload.activity(),)
            elif self.position.phase == LOADING:
                # On a busy host or a slow file system the import takes minutes, and makes no marks.
                seen += (self._status.cpu_times(), self._status.num_ctx_switches())
        if seen != self._seen:
            self._seen, self.moved_at = seen, self._now()

    @property
    def alive(self) -> bool:
        return self.is_loading or self._process.is_alive()

    @property
    def death(self) -> RankFailure | None:
        """How the worker died, or is dying; None while it runs, and if it finished its work."""
        code = self._process.exitcode
        if code is None and not (code := self._code_while_exiting()):
            return None
        if code < 0:
            return RankFailure(RankFailureKind.DIED, f"its worker was killed by {signal.Signals(-code).name}", -code)
        if self._finished and code == 0:
            return None
        return RankFailure(RankFailureKind.DIED, f"its worker exited with code {code}")

    def _code_while_exiting(self) -> int:
        """The exit code of a worker that is exiting and cannot be reaped yet; else 0.

        A device's driver may hold it for seconds, while its peers have lost it at once. /proc has the code early.
        """
        with contextlib.suppress(OSError, IndexError, ValueError):
            after_name = Path(f"/proc/{self._process.pid}/stat").read_bytes().rpartition(b")")[2].split()
            memory, status = int(after_name[20]), int(after_name[49])  # vsize and exit_code of proc_pid_stat(5)
            if not memory:
                return os.waitstatus_to_exitcode(status)
        return 0

    def relay_output(self, echo: bool = True, to_the_end: bool = False) -> None:
        """Passes what the worker and its libraries print to stderr and the log, without secrets.

        It goes in whole lines, since a secret that is cut in two would not be recognised.
        """
        self._library_log.pass_on(self._status.pid)
        data = self._unended_line + (self.output.read(_PIPE_BYTES) or b"")
        end = len(data) if to_the_end or len(data) > _PIPE_BYTES else data.rfind(b"\n") + 1
        text, self._unended_line = masked_output(data[:end].decode(errors="replace")), data[end:]
        if text and echo:
            with contextlib.suppress(OSError), write_timeout.limited():
                os.write(2, text.encode())
        if text:
            log.info("output:\n%s", text.rstrip())

    def kill(self) -> None:
        """Does not wait long: a process inside a hung driver cannot be killed."""
        if self.is_loading:
            return
        with contextlib.suppress(psutil.Error):
            if self._has_log and self.alive and not self._finished:
                self.relay_output(to_the_end=True)
                self._status.send_signal(DUMP_STACK)
                time.sleep(0.1)
                self.relay_output(echo=False)
            for process in (*self._status.children(recursive=True), self._status):
                process.kill()
        give_up_at = time.monotonic() + _REAPING_S
        # `join` drops its timeout once the process has closed its files, and a driver can hold it after that.
        while self._process.is_alive() and time.monotonic() < give_up_at:
            time.sleep(0.005)
        self.relay_output(to_the_end=True)
