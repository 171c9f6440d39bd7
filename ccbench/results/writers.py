"""Writes the files that users ask for. Records are appended, each line in one write, as soon as they are known."""

import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ccbench.results.csv_format import csv_line, csv_row, layout_under
from ccbench.results.jsonl_format import jsonl_line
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


def csv_layout(name: str, kind: type[Row]) -> tuple[list[str], str]:
    """The columns and the delimiter to append in. Raises ValueError where the file holds something else."""
    return layout_under("".join(_head(name).splitlines()[:1]), kind)


Holds = Callable[[str], object]
"""Is given an output's name. Raises ValueError where a file of another kind is there, which a slip would destroy."""


def starts_with(start: str, kind: str = "holds something else") -> Holds:
    def check(name: str) -> None:
        # Only the start is looked at, since a killed run may have torn the line.
        if not (head := "".join(_head(name).split())).startswith(start[: len(head)]):
            raise ValueError(f"exists and {kind}; name a new file")

    return check


def lists_hosts(name: str) -> None:
    if any(set(line.strip()) & set(" \t,:;{\0") for line in _head(name).splitlines()):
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
        with contextlib.suppress(OSError):
            if self._seekable:
                fcntl.lockf(self._fd, how)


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
    if name == STDOUT:
        sys.stdout.write(text)
    else:
        Path(name).write_text(text, encoding="utf-8", errors="backslashreplace")


def withdraw_all_clear(name: str) -> None:
    """An empty exclude file says that all is well. Before a run, which may be killed, an earlier one's must go."""
    if (path := Path(name)).is_file() and not path.read_bytes().strip():
        path.unlink()


def write_hosts(name: str, hosts: Sequence[str], finished: bool) -> None:
    path = Path(name)
    if hosts or finished:
        path.write_text("".join(f"{host}\n" for host in hosts), encoding="utf-8")
    elif path.is_file():
        path.unlink()
