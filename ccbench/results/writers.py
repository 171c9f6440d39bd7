"""--csv and --jsonl. Records are appended, each line in one write, as soon as they are known."""

import re
from pathlib import Path

from ccbench.core.errors import UsageError
from ccbench.results.csv_format import csv_line, csv_row, layout_under
from ccbench.results.files import STDOUT, LineFile
from ccbench.results.jsonl_format import jsonl_line
from ccbench.results.outputs import FileKind, first_line, head
from ccbench.results.records import Record, Row, Run
from ccbench.results.write_timeout import write_timeout

_RECORD_START = re.compile(r'\s*\{\s*"kind":\s*"\w+",\s*"run_id":')


def _holds_records(path: Path) -> bool:
    """A killed run may have torn its first line anywhere."""
    start = head(path)
    return bool(_RECORD_START.match(start)) or '{"kind": "run", "run_id":'.startswith(start.partition("\n")[0] or "\n")


JSONL = FileKind("does not hold ccbench's records", _holds_records, may_be_stdout=True)


def csv_layout(name: str, kind: type[Row]) -> tuple[list[str], str]:
    """The columns and the delimiter to append in. Raises ValueError where the file holds something else."""
    return layout_under(first_line(name), kind)


def require_load_columns(name: str, kind: type[Row]) -> None:
    """Appended to a file without them, rows under load would read as plain ones, and a wrong GEMM as none."""
    if not {"load", "wrong_compute"} <= set(csv_layout(name, kind)[0]):
        raise UsageError(f"--csv {name} lacks the columns load and wrong_compute, which --load needs; name a new file")


def csv_of(kind: type[Row]) -> FileKind:
    def holds(path: Path) -> bool:
        return bool(first_line(str(path)) and csv_layout(str(path), kind))

    return FileKind("does not hold this command's rows", holds, may_be_stdout=True)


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
                    with write_timeout.limited():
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
