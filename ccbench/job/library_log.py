"""Captures the log of NCCL or RCCL in a nameless file, which the library writes and no thread of the worker watches.

The worker reads it between rows. Its supervisor passes on the warnings and what the user asked for, so that a worker
that hangs or crashes loses none. Only the subsystems that write while connecting are on, so a timed call logs nothing.
"""

import contextlib
import os
import re
import socket
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ccbench.core.masking import masked_output
from ccbench.core.text import one_line
from ccbench.hardware.nccl_log import Choice, choices, log_line
from ccbench.hardware.path import RankLog, RankLogReader, fault_shown
from ccbench.job.diagnostics import log, say
from ccbench.results.files import LineFile, write_whole
from ccbench.results.write_timeout import write_timeout
from ccbench.settings.tuning import tuning

_DEFAULT_SUBSYSTEMS = "INIT,BOOTSTRAP,ENV"
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class AskedLogging:
    """The user's variables, as NCCL would read them."""

    level: str
    subsystems: str
    file: str
    all_after_warning: bool

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "AskedLogging":
        given = {**tuning(environ), **environ}
        level = given.get("NCCL_DEBUG", "").upper()
        file = given.get("NCCL_DEBUG_FILE", "") if level in ("WARN", "INFO", "ABORT", "TRACE") else ""
        if file in ("/dev/stdout", "/dev/stderr"):  # stdout is the table's, and opening either would empty a file
            file = ""
        after_warning = given.get("NCCL_WARN_ENABLE_DEBUG_INFO", "0") not in ("", "0")
        return cls(level, given.get("NCCL_DEBUG_SUBSYS", _DEFAULT_SUBSYSTEMS).upper(), file, after_warning)

    @property
    def is_verbose(self) -> bool:
        return self.level in ("INFO", "ABORT", "TRACE")

    def variables(self, logs_calls: bool) -> dict[str, str]:
        """The user's logging, with what we need added.

        We raise the level to INFO. If the user's level was lower, the user's subsystems are dropped: they were silent
        at that level, and some would now log every call.
        """
        needed = ["INIT", "TUNING"] if logs_calls else ["INIT"]
        asked = self.subsystems if self.is_verbose else _DEFAULT_SUBSYSTEMS
        names = [name for name in asked.removeprefix("^").split(",") if name and name not in needed]
        subsystems = "^" + ",".join(names) if asked.startswith("^") else ",".join([*needed, *names])
        return {"NCCL_DEBUG": self.level if self.is_verbose else "INFO", "NCCL_DEBUG_SUBSYS": subsystems}


class _Tail:
    """The whole lines that have been added to a file."""

    def __init__(self, descriptor: int | None, offset: int = 0) -> None:
        self.descriptor, self.offset = descriptor, offset

    def lines(self) -> Iterator[str]:
        while self.descriptor is not None:
            data = os.pread(self.descriptor, _CHUNK_BYTES, self.offset)
            if not (end := data.rfind(b"\n") + 1):
                return
            self.offset += end
            yield from data[: end - 1].decode(errors="replace").split("\n")


class LogRelay:
    """The supervisor's side, for one worker."""

    _files_begun: set[str] = set()  # noqa: RUF012  # a later worker of this rank adds to the user's file

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.asked = AskedLogging.of(environ)
        self.descriptor: int | None = None
        with contextlib.suppress(OSError):  # without a folder to write in, the path stays unknown
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            self.descriptor = self._file.fileno()
        self._tail = _Tail(self.descriptor)
        self._passes_all, self._passed_last, self._file_failed = self.asked.is_verbose, False, False

    def pass_on(self, worker_pid: int) -> None:
        if lines := list(self._tail.lines()):
            log.info("NCCL's log:\n%s", "\n".join(lines))
            if wanted := "".join(f"{text}\n" for text in map(self._wanted, lines) if text):
                self._write(masked_output(wanted), worker_pid)

    def _wanted(self, text: str) -> str:
        if line := log_line(text):
            self._passes_all |= line.level == "WARN" and self.asked.all_after_warning
            self._passed_last = self._passes_all or line.level == "WARN"
            if not self._passed_last and self.asked.level and re.match("[NR]CCL version", line.message):
                return line.message
        return text if self._passed_last or self._passes_all else ""  # a warning may have further lines

    def _write(self, text: str, worker_pid: int) -> None:
        if self.asked.file and not self._file_failed:
            fields = {"%h": socket.gethostname().partition(".")[0], "%p": str(worker_pid), "%%": "%"}
            name = re.sub("%[hp%]", lambda found: fields[found[0]], self.asked.file)
            try:
                if name not in self._files_begun:
                    write_whole(name, text)  # NCCL itself would begin it anew
                    self._files_begun.add(name)
                else:
                    with write_timeout.limited(), contextlib.closing(LineFile(name)) as file:
                        file.append(text)
                return
            except OSError as error:
                self._file_failed = True
                say(f"warning: NCCL_DEBUG_FILE={name} cannot be written ({error.strerror}), so the log goes to stderr")
        with contextlib.suppress(OSError), write_timeout.limited():
            os.write(2, text.encode())


class LibraryLog:
    """The worker's side. Without a relay it stays empty."""

    def __init__(self, relay: LogRelay | None = None, host: str = "", rank: int | None = None) -> None:
        self._relay, self._tail = relay, _Tail(relay.descriptor if relay else None)
        self._reader = RankLogReader(host, rank)

    def capture(self, logs_calls: bool) -> None:
        """Before the library's first call."""
        if self._relay and os.access(path := f"/proc/self/fd/{self._relay.descriptor}", os.W_OK):
            os.environ.update(self._relay.asked.variables(logs_calls), NCCL_DEBUG_FILE=path)

    def _read(self) -> list[str]:
        lines = list(self._tail.lines())
        for line in filter(None, map(log_line, lines)):
            self._reader.see(line)
        return lines

    def so_far(self) -> RankLog:
        self._read()
        return self._reader.log

    def forget_connections(self) -> None:
        self._read()
        self._reader.paths.forget_connections()

    def new_choices(self) -> list[Choice]:
        """Since the log was last read. There are some only in a stage that `logs_calls`."""
        return list(choices(self._read()))

    def with_cause(self, error: str) -> str:
        """Adds the log's first fatal fault, since the error names only the last. Any thread may call this."""
        lines = filter(None, map(log_line, _Tail(self._tail.descriptor, self._tail.offset).lines()))
        for line in lines:
            if (fault := fault_shown(line)) and fault.fatal:
                said = re.search(fault.sign, error)
                return error if said else f'{error}; NCCL logged: "{one_line(line.with_source, 300)}"'
        return error
