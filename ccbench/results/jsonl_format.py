"""Our JSONL. Lines of two runs may interleave, and a damaged line costs only itself."""

import contextlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, astuple, dataclass, field
from functools import cache
from typing import Any

import msgspec

from ccbench.core.errors import Finding, UsageError
from ccbench.core.text import as_utf8
from ccbench.results.records import (
    FINE,
    FORMAT_VERSION,
    HostVerdict,
    Metric,
    Outcome,
    Record,
    Row,
    Run,
    StageInfo,
    TimedRow,
)
from ccbench.results.stored import MOST_SAMPLES, StoredRun, Unreadable, once_each

_RUN_ID = re.compile(r'"run_id": ?"([^"]*)"')


def jsonl_line(run_id: str, record: Record) -> str:
    # Every line names its run, since two jobs may append to one file.
    return json.dumps({"kind": record.KIND, "run_id": run_id} | as_utf8(asdict(record)), default=str) + "\n"


class _Envelope(msgspec.Struct):
    kind: str
    run_id: str
    format_version: int = FORMAT_VERSION


@dataclass
class _JsonlRun:
    run: Run | None = None
    rows: list[Row] = field(default_factory=list)
    others: list[Record] = field(default_factory=list)
    outcome: Outcome | None = None
    samples: list[TimedRow] = field(default_factory=list)
    unknown: int = 0  # lines that are not read as rows: samples, and a later release's kinds
    damaged: int | None = None


@cache  # a folder may hold a hundred thousand small files
def _decoders(kinds: tuple[Any, ...], strict: bool = True) -> dict[str, Any]:
    return {kind.KIND: msgspec.json.Decoder(kind, strict=strict) for kind in kinds}


class _JsonlReader:
    def __init__(self, kinds: Iterable[type[Row]], sample_kinds: Iterable[type[TimedRow]]) -> None:
        self.found: dict[str, _JsonlRun] = defaultdict(_JsonlRun)
        self.unreadable = Unreadable()
        self.ended: list[str] = []  # the runs whose outcome has been read
        every = (Run, StageInfo, Metric, Finding, HostVerdict, Outcome, *kinds)
        self._envelope = msgspec.json.Decoder(_Envelope, strict=False)
        self._strict, self._lenient = _decoders(every), _decoders(every, strict=False)
        self._samples = _decoders(tuple[Any, ...](sample_kinds))

    def take_line(self, number: int, line: str) -> None:
        if (start := line.find("{")) < 0 and "}" not in line:
            return  # blank, or what else the job printed
        try:
            self._take(line[max(start, 0) :])
        except (msgspec.DecodeError, RecursionError) as error:
            self.unreadable.add(number, str(error) if line.endswith("\n") else "it is cut short")
            if (named := _RUN_ID.search(line)) and named[1] in self.found:
                self.found[named[1]].damaged = number
            if (glued := line.rfind('{"kind"')) > start:  # the record that another job appended to a torn line
                with contextlib.suppress(msgspec.DecodeError, RecursionError):
                    self._take(line[glued:])

    def _take(self, text: str) -> None:
        envelope = self._envelope.decode(text)
        if (version := envelope.format_version) > FORMAT_VERSION:
            raise UsageError(f"has format version {version} and this ccbench reads up to {FORMAT_VERSION}; upgrade it")
        mine = self.found[envelope.run_id]
        if envelope.kind not in self._strict:
            mine.unknown += 1
            if envelope.kind in self._samples and len(mine.samples) < MOST_SAMPLES:
                with contextlib.suppress(msgspec.ValidationError):  # no verdict rests on a sample
                    mine.samples.append(self._samples[envelope.kind].decode(text))
        elif isinstance(record := self._decoded(envelope.kind, text), Row):
            mine.rows.append(record)
        elif isinstance(record, Run):
            mine.run = record
        elif isinstance(record, Outcome):
            mine.outcome = record
            self.ended.append(envelope.run_id)
        else:
            mine.others.append(record)

    def _decoded(self, kind: str, text: str) -> Any:
        try:
            return self._strict[kind].decode(text)
        except msgspec.ValidationError:
            # Another program may have rewritten the line, with 2.0 or "2" for 2. But "nan" must not pass for a figure.
            record = self._lenient[kind].decode(text)
        if any(isinstance(value, float) and not math.isfinite(value) for value in astuple(record)):
            raise msgspec.ValidationError("a figure is not a number")
        return record


def read(
    lines: Iterable[str], kinds: Iterable[type[Row]], sample_kinds: Iterable[type[TimedRow]] = ()
) -> list[StoredRun]:
    reader = _JsonlReader(kinds, sample_kinds)
    for number, line in enumerate(lines, 1):
        reader.take_line(number, line)
    found, warnings = reader.found, reader.unreadable.warnings
    if not found:
        raise UsageError(f"{warnings[0]}; JSONL holds one whole record on each line")
    last = next(reversed(found))
    return [_stored(run_id, run, warnings if run_id == last else ()) for run_id, run in found.items()]


def read_in_turn(lines: Iterable[str], kinds: Iterable[type[Row]]) -> Iterator[StoredRun]:
    """For a history that would not fit in memory. Each run comes once the next has ended, and has no samples."""
    reader, given = _JsonlReader(kinds, ()), set()
    for number, line in enumerate(lines, 1):
        reader.take_line(number, line)
        while len(reader.ended) > 1:
            run_id = reader.ended.pop(0)
            # One that lacks lines waits for the end of the file, since they may only be out of order.
            if run_id in reader.found and run_id not in reader.ended and _is_all_read(reader.found[run_id]):
                given.add(run_id)
                yield _stored(run_id, reader.found.pop(run_id), ())
    if not reader.found:
        raise UsageError(f"{reader.unreadable.warnings[0]}; JSONL holds one whole record on each line")
    # Lines that a log shipper doubled long afterwards are no run that broke. But nothing bad is passed over.
    left = [
        (run_id, run)
        for run_id, run in reader.found.items()
        if run_id not in given or not _lacks(run) or any(row.status not in FINE for row in run.rows)
    ]
    for place, (run_id, run) in enumerate(left, 1):
        yield _stored(run_id, run, reader.unreadable.warnings if place == len(left) else ())


def _is_all_read(found: _JsonlRun) -> bool:
    """Whether every line of the run has been read. That may also be so for a run that broke."""
    return bool(found.run and found.outcome and len(found.rows) + found.unknown >= found.outcome.rows)


def _stored(run_id: str, found: _JsonlRun, warnings: tuple[str, ...]) -> StoredRun:
    found.rows = once_each(found.rows)
    return StoredRun(
        run=found.run or Run(run_id=run_id, command=""),
        rows=tuple(found.rows),
        findings=tuple(record for record in found.others if isinstance(record, Finding)),
        stages=tuple(record for record in found.others if isinstance(record, StageInfo)),
        metrics=tuple(record for record in found.others if isinstance(record, Metric)),
        host_verdicts=tuple(record for record in found.others if isinstance(record, HostVerdict)),
        samples=tuple(found.samples),
        outcome=found.outcome,
        lacks=_lacks(found),
        warnings=warnings,
    )


def _lacks(found: _JsonlRun) -> str:
    if found.outcome is None:
        return "it has no outcome line"
    if not found.outcome.complete:
        return found.outcome.text or "it broke"
    if found.run is None:
        return "its first line is missing"
    if found.damaged:
        return f"line {found.damaged} cannot be read"
    if len(found.rows) + found.unknown < (due := max(found.outcome.rows, found.run.rows_planned or 0)):
        return f"it has {len(found.rows)} of {due} rows"
    return ""
