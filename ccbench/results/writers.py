"""Writes the files that users ask for. Records are appended, each line in one write, as soon as they are known."""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ccbench.results.csv_format import csv_line, csv_row, layout_under
from ccbench.results.jsonl_format import jsonl_line
from ccbench.results.patience import patience
from ccbench.results.records import Record, Row, Run
from ccbench.settings.resolve import Settings

STDOUT = "-"


def check_writable(name: str) -> None:
    """Raises ValueError with the mend. It creates nothing, so that a refused run leaves nothing."""
    path = Path(name)
    try:
        if path.is_dir():
            raise ValueError("is a folder; name a file")
        if path.exists():
            if not path.is_fifo():
                os.close(os.open(path, os.O_WRONLY | os.O_APPEND))
        else:
            os.close(os.open(trial := path.with_name(f".ccbench-{os.getpid()}"), os.O_WRONLY | os.O_CREAT))
            trial.unlink()
    except OSError as error:
        raise ValueError(f"cannot be written: {error.strerror}; name a file in a folder that you can write") from None


def _head(name: str) -> str:
    if name == STDOUT or not Path(name).is_file():
        return ""
    with Path(name).open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(2**16)


def first_line(name: str) -> str:
    return "".join(_head(name).splitlines()[:1])


def csv_layout(name: str, kind: type[Row]) -> tuple[list[str], str]:
    """The columns and the delimiter to append in. Raises ValueError where the file holds something else."""
    return layout_under(first_line(name), kind)


Holds = Callable[[str], object]
"""Is given an output's name. Raises ValueError where a file of another kind is there, which a slip would destroy."""


def starts_with(start: str | tuple[str, ...], otherwise: str = "holds something else") -> Holds:
    """One start or several, in lower case and without spaces."""

    def check(name: str) -> None:
        # Only the start is looked at, since a killed run may have torn the line.
        head = "".join(_head(name).split()).lower()
        if not any(head.startswith(each[: len(head)]) for each in ([start] if isinstance(start, str) else start)):
            raise ValueError(f"exists and {otherwise}; name a new file")

    return check


IS_PAGE = starts_with("<!doctypehtml", "is not a page")
IS_METRICS = starts_with("#helpccbench_", "does not hold ccbench's metrics")
IS_JUNIT = starts_with(('<?xmlversion="1.0"encoding="utf-8"?><testsuite', "<testsuite"), "is not JUnit XML")


def lists_hosts(name: str) -> None:
    if any(set(line.strip()) & set(" \t,:;{[<\0") for line in _head(name).splitlines()):
        raise ValueError("exists and is not a list of hosts; name a new file")


def check_output(name: str, holds: Holds | None, others: Iterable[str | None], may_be_stdout: bool = False) -> None:
    """The one guard of every output. `others` are the command's other files. Raises ValueError with the mend."""
    if name == STDOUT and not may_be_stdout:
        raise ValueError("must be a file; name one")
    if Path(name).resolve() in {Path(other).resolve() for other in others if other}:
        raise ValueError("is also used for something else here; give each its own file")
    if name != STDOUT:
        check_writable(name)
        if holds:
            holds(name)


def check_outputs(settings: Settings, outputs: Mapping[str, Holds], inputs: Sequence[str] = ()) -> None:
    """`outputs` are settings that name files, each with what its file must hold."""
    for key, holds in outputs.items():
        others = [*inputs, *(settings.values[other] for other in {"csv", "jsonl", *outputs} - {key})]
        try:
            if name := settings.values[key]:
                check_output(name, holds, others, may_be_stdout=key in ("csv", "jsonl"))
        except ValueError as error:
            raise settings.refuse(key, str(error)) from None


def check_result_files(kind: type[Row], settings: Settings) -> None:
    records = starts_with('{"kind":"', "does not hold ccbench's records")
    check_outputs(settings, {"csv": lambda name: csv_layout(name, kind), "jsonl": records})


class LineFile:
    def __init__(self, name: str, header: str = "") -> None:
        flags = os.O_CREAT | os.O_APPEND | (os.O_WRONLY if Path(name).is_fifo() else os.O_RDWR)
        self._fd = os.dup(1) if name == STDOUT else os.open(name, flags, 0o666)
        self._seekable = name != STDOUT and stat.S_ISREG(os.fstat(self._fd).st_mode)
        self._header = header

    def append(self, line: str) -> None:
        self._lock(fcntl.LOCK_EX)
        try:
            size = os.fstat(self._fd).st_size if self._seekable else 0
            torn = size and os.pread(self._fd, 1, size - 1) != b"\n"
            data = (("\n" if torn else "" if size else self._header) + line).encode(errors="backslashreplace")
            self._header = ""
            while data:
                data = data[os.write(self._fd, data) :]
        finally:
            self._lock(fcntl.LOCK_UN)

    def _lock(self, how: int) -> None:
        # O_APPEND alone is not atomic on NFS. Some cluster file systems have no locks.
        try:
            if self._seekable:
                fcntl.lockf(self._fd, how)
        except TimeoutError:
            raise
        except OSError:
            return


class ResultFiles:
    """The files are opened at the first record."""

    def __init__(self, kind: type[Row], csv_name: str | None, jsonl_name: str | None) -> None:
        self.kind = kind
        self.take_stdout = STDOUT in (csv_name, jsonl_name)
        self._names = {"csv": csv_name, "jsonl": jsonl_name}
        self._open: dict[str, LineFile] = {}
        self._layout: tuple[list[str], str] = ([], ",")

    def write(self, run: Run, record: Record) -> str | None:
        """Returns the problem where a file fails; the other file is still written."""
        problem = None
        for form, name in self._names.items():
            try:
                if name:
                    with patience.limited():
                        self._write(form, name, run, record)
            except (OSError, ValueError) as error:
                self._names[form] = None
                shown = "standard output" if name == STDOUT else name
                problem = f"cannot write to {shown}: {getattr(error, 'strerror', error)}; the rows so far are kept"
        return problem

    def _write(self, form: str, name: str, run: Run, record: Record) -> None:
        if form not in self._open and form == "csv":
            self._layout = csv_layout(name, self.kind)
            self._open[form] = LineFile(name, csv_line(*self._layout))
            self._open[form].append("")
        elif form not in self._open:
            self._open[form] = LineFile(name)
        if form == "jsonl":
            self._open[form].append(jsonl_line(run.run_id, record))
        elif isinstance(record, self.kind):
            self._open[form].append(csv_row(run, record, *self._layout))


def write_whole(name: str, text: str) -> None:
    """A reader sees the old file or the new, never a part. If this fails the old one goes, lest it be believed."""
    data, path = text.encode(errors="backslashreplace"), Path(name).resolve()
    with patience.limited():
        if name == STDOUT:
            sys.stdout.write(text)
        elif Path(name).exists() and not path.is_file():  # a pipe or a device
            Path(name).write_bytes(data)
        else:
            _replace(path, data)


def _replace(path: Path, data: bytes) -> None:
    beside = path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}")
    try:
        try:
            beside.write_bytes(data)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, beside)
            beside.replace(path)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS, errno.EBUSY):
                raise
            path.write_bytes(data)  # only the file itself is ours, as when it is mounted into a container
    except OSError as error:
        withdraw(str(path))
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            beside.unlink()


def withdraw(name: str) -> None:
    with contextlib.suppress(OSError):
        if Path(name).is_file():
            Path(name).unlink()


def withdraw_all_clear(name: str) -> None:
    """An empty exclude file says that all is well. Before a run, which may be killed, an earlier one's must go."""
    if Path(name).is_file() and not _head(name).strip():
        withdraw(name)


def withdraw_stale(name: str, holds: Holds) -> None:
    """An earlier run's verdict, unless the file is something else that was named by a slip."""
    with contextlib.suppress(OSError, ValueError):
        holds(name)
        withdraw(name)


def write_hosts(name: str, hosts: Sequence[str], finished: bool) -> None:
    if hosts or finished:
        write_whole(name, "".join(f"{host}\n" for host in hosts))
    else:
        withdraw(name)
