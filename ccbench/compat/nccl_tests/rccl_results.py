"""The CSV and the JSON that rccl-tests writes with -Z and -X, to write and to read.

Under MPI the CSV's header lacks the name of the column `nodes`, and we write it so too, since scripts count on that.
"""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.collectives.definitions import ALIASES, COLLECTIVES
from ccbench.compat.drop_in import cannot_write
from ccbench.compat.imported import ImportedRun, Supplied, dtype_name
from ccbench.core import units
from ccbench.core.errors import Failure, Finding, UsageError
from ccbench.job.stage import Controller
from ccbench.results.files import write_whole
from ccbench.results.outputs import FileKind, head
from ccbench.results.records import Record, Status

MARK = re.compile(r'\s*(\[\s*\{\s*"numCycle"|numCycle,collective,)')
_HEADER = "numCycle,collective,ranks,rankspernode,gpusperrank,size,type,redop,inplace,time,algbw,busbw,#wrong"
_RESULT = ("size", "type", "redop", "inPlace", "time", "algBw", "busBw", "wrong")
_WITH_MPI = ("numCycle", "name", "nodes", "ranks", "ranksPerNode", "gpusPerRank", *_RESULT)
_WITHOUT_MPI = ("numCycle", "name", "gpus", *_RESULT)


RESULTS = FileKind(
    "does not hold rccl-tests' results", lambda path: bool(MARK.match(head(path))) or head(path) == "[\n\n]\n"
)


class Writer(Controller):
    def __init__(self, name: str | None, form: str, gpus: int) -> None:
        """`gpus` are those of each process."""
        self._name, self._form, self._gpus = name, form, gpus
        self._results: list[dict[str, Any]] = []

    def see(self, record: Record) -> Iterator[Finding]:
        if self._name and isinstance(record, SweepRow) and record.time_us:
            name = record.test.title().replace("_", "").replace("AllToAll", "AlltoAll")
            nodes, processes = len(record.host_names), max(1, (record.nranks or 1) // self._gpus)
            job = record.cycle, name, nodes, processes, processes // nodes, self._gpus
            what = record.size_bytes, record.dtype, record.op or "none", int(record.placement == "in")
            figures = (round(value or 0.0, 6) for value in (record.time_us, record.algbw_GBps, record.busbw_GBps))
            wrong = "N/A" if record.wrong is None else str(record.wrong)
            self._results.append(dict(zip(_WITH_MPI, (*job, *what, *figures, wrong), strict=True)))
        return iter(())

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        """The file has no sign of its end, so a run that broke does not write it."""
        if failure or not self._name:
            return
        lines = [_HEADER, *(",".join(map(json.dumps, result.values())) for result in self._results)]
        if self._form == "json":
            lines = ["[", ",\n".join(map(json.dumps, self._results)), "]"]
        try:
            write_whole(self._name, "\n".join(lines) + "\n")
        except OSError as error:
            yield cannot_write("-X", self._name, error)


def read(text: str, supplied: Supplied) -> list[ImportedRun]:
    table = ImportedRun("rccl-tests", 1, device="cuda")
    for number, result in _results(text):
        try:
            table.rows.append(_row(table, result))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            table.unreadable.add(number, f"it does not fit the header ({error!r})")
    return [table]


def _results(text: str) -> Iterator[tuple[int, Any]]:
    if text.lstrip().startswith("["):
        try:
            yield from enumerate(json.loads(text), 2)
        except json.JSONDecodeError as error:
            raise UsageError(f"line {error.lineno} is not JSON: {error.msg}; was it cut short?") from None
        return
    for number, cells in enumerate(csv.reader(text.splitlines()), 1):
        if any(cells) and cells[0].strip() != "numCycle":
            names = next((names for names in (_WITH_MPI, _WITHOUT_MPI) if len(names) == len(cells)), ())
            yield number, dict(zip(names, cells, strict=False))


def _row(table: ImportedRun, result: dict[str, Any]) -> SweepRow:
    test = ALIASES[result["name"].lower()]
    table.nranks = int(result.get("ranks", 1)) * int(result.get("gpusPerRank", result.get("gpus", 1)))
    time_us, algbw, busbw = (units.number(above=-1)(str(result[key])) for key in ("time", "algBw", "busBw"))
    wrong = None if result["wrong"] == "N/A" else int(result["wrong"])
    status: Status = "wrong" if wrong else "ok"
    row = table.derived_row(
        test,
        int(result["size"]),
        dtype_name(result["type"]),
        "unchecked" if wrong is None else status,
        op=result["redop"] if COLLECTIVES[test].reduces else "",
        root=0 if COLLECTIVES[test].rooted else None,
        measure="bw",
        cycle=int(result["numCycle"]),
        time_us=time_us or None,
        algbw_GBps=algbw or None,
        busbw_GBps=busbw or None,
    )
    return replace(row, placement="in" if int(result["inPlace"]) else "out", wrong=wrong)
