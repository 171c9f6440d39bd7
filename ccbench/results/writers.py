"""Appends records to the CSV and JSONL files: each line in one write, as soon as it is known."""

import contextlib
import csv
import fcntl
import json
import os
import stat
from pathlib import Path

from ccbench.errors import UsageError
from ccbench.results import encode
from ccbench.results.records import Record, Row, Run

STDOUT = "-"
_DELIMITERS = ",;\t"
_TELLING_COLUMNS = 4  # a kind's first columns, by which its files are known in every release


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


def _first_line(name: str) -> str:
    if name == STDOUT or not Path(name).is_file():
        return ""
    with Path(name).open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(2**26)


def csv_layout(name: str, kind: type[Row]) -> tuple[list[str], str]:
    """The columns and the delimiter to append in. Raises ValueError where the file holds something else."""
    ours = encode.columns(kind)
    if not (header := _first_line(name)):
        return ours, ","
    delimiter = max(_DELIMITERS, key=header.count)
    names = [name.strip().lower() for name in next(csv.reader([header[:10000].replace("\0", "")], delimiter=delimiter))]
    spelling = {column.lower(): column for column in ours}
    if not {"run_id", "status", *ours[:_TELLING_COLUMNS]} <= {spelling.get(name) for name in names}:
        raise ValueError("exists and does not hold this command's rows; name a new file")
    return [spelling.get(name, "") for name in names], delimiter


def check_jsonl(name: str) -> None:
    # Only the start is looked at, since a killed run may have torn the line.
    start = json.dumps({"kind": ""})[:-2]
    if (line := _first_line(name).strip()) and not line.replace(" ", "").startswith(
        start.replace(" ", "")[: len(line)]
    ):
        raise ValueError("exists and does not hold ccbench's records; name a new file")


def refuse_same_file(csv_name: str | None, jsonl_name: str | None) -> None:
    if csv_name and jsonl_name and Path(csv_name).resolve() == Path(jsonl_name).resolve():
        raise UsageError(f"--csv and --jsonl both name {csv_name}; give each its own file")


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
            self._open[form] = LineFile(name, encode.csv_line(*self._layout))
            self._open[form].append("")
        elif form not in self._open:
            self._open[form] = LineFile(name)
        if form == "jsonl":
            self._open[form].append(encode.jsonl_line(run.run_id, record))
        elif isinstance(record, self.kind):
            self._open[form].append(encode.csv_row(run, record, *self._layout))
