"""Our JSONL. Lines of two runs may interleave, and a damaged line costs only itself."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import groupby, repeat
from operator import attrgetter
from sys import intern
from typing import Any

import msgspec

from ccbench.errors import UsageError
from ccbench.results import bulk
from ccbench.results.records import FORMAT_VERSION, ROWS_OF_COMMAND, Finding, Outcome, Row, Run
from ccbench.results.stored import StoredRun, Unreadable

_KINDS: tuple[Any, ...] = (Run, Finding, Outcome, *ROWS_OF_COMMAND.values())
_DECODERS = {kind.KIND: msgspec.json.Decoder(kind) for kind in _KINDS}
# For a line that another program rewrote, with 2.0 or "2" for 2.
_LENIENT = {kind.KIND: msgspec.json.Decoder(kind, strict=False) for kind in _KINDS}
_TEXT_FIELDS = {kind: [f.name for f in fields(kind) if f.type is str] for kind in ROWS_OF_COMMAND.values()}
_START = re.compile(r'\{"kind": ?"(\w+)", ?"run_id": ?"([\w-]*)",')
_RUN_ID = re.compile(r'"run_id": ?"([^"]*)"')


class _Envelope(msgspec.Struct):
    kind: str
    run_id: str
    format_version: int = FORMAT_VERSION


_ENVELOPE = msgspec.json.Decoder(_Envelope, strict=False)


@dataclass
class _Found:
    run: Run | None = None
    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    outcome: Outcome | None = None
    unknown: int = 0  # lines of a later release's kinds
    damaged: int | None = None


def read(lines: Iterable[str]) -> list[StoredRun]:
    found: dict[str, _Found] = defaultdict(_Found)
    unreadable = Unreadable()
    for number, chunk in bulk.chunks(lines):
        # Our lines start with their kind and their run.
        for _, group in groupby(chunk, lambda line: line[: line.find('",', 24)]):
            if not _take_alike(alike := list(group), found):
                for offset, line in enumerate(alike):
                    _take_line(number + offset, line, found, unreadable)
            number += len(alike)
    if not found:
        raise UsageError(f"{unreadable.warnings[0]}; JSONL holds one whole record on each line")
    last = next(reversed(found))
    return [_stored(run_id, run, unreadable.warnings if run_id == last else ()) for run_id, run in found.items()]


def _take_alike(lines: list[str], found: dict[str, _Found]) -> bool:
    """Takes them all at once, if they are sound rows of one kind and one run."""
    if not (start := _START.match(lines[0])) or not all(map(str.startswith, lines, repeat(start[0]))):
        return False
    try:
        rows = list(map(_DECODERS[start[1]].decode, lines))
    except (KeyError, msgspec.DecodeError, RecursionError):
        return False
    if isinstance(rows[0], Row):
        found[start[2]].rows += _sharing_text(rows)
    return isinstance(rows[0], Row)


def _sharing_text(rows: list[Row]) -> list[Row]:
    """A soak repeats the same names, and a list of hosts is longer than all the rest of its row."""
    for name in _TEXT_FIELDS[type(rows[0])]:
        if any(texts := list(map(attrgetter(name), rows))):
            bulk.fill(rows, name, map(intern, texts))
    return rows


def _take_line(number: int, line: str, found: dict[str, _Found], unreadable: Unreadable) -> None:
    if (start := line.find("{")) < 0 and "}" not in line:
        return  # blank, or what else the job printed
    try:
        _take(line[max(start, 0) :], found)
    except (msgspec.DecodeError, RecursionError) as error:
        unreadable.add(number, str(error) if line.endswith("\n") else "it is cut short")
        if (named := _RUN_ID.search(line)) and named[1] in found:
            found[named[1]].damaged = number
        _take_glued(line, found)


def _take(text: str, found: dict[str, _Found]) -> None:
    envelope = _ENVELOPE.decode(text)
    if envelope.format_version > FORMAT_VERSION:
        raise UsageError(
            f"has format version {envelope.format_version} and this ccbench reads up to {FORMAT_VERSION}; upgrade it"
        )
    mine = found[envelope.run_id]
    if (decoder := _LENIENT.get(envelope.kind)) is None:
        mine.unknown += 1
        return
    record = decoder.decode(text)
    if isinstance(record, Row):
        if any(
            isinstance(value := getattr(record, f.name), float) and not math.isfinite(value) for f in fields(record)
        ):
            raise msgspec.ValidationError("a figure is not a number")
        mine.rows += _sharing_text([record])
    elif isinstance(record, Finding):
        mine.findings.append(record)
    elif isinstance(record, Run):
        mine.run, mine.outcome = record, None
    else:
        mine.outcome = record


def _take_glued(line: str, found: dict[str, _Found]) -> None:
    """The record that another job appended to a torn line."""
    if (start := line.rfind('{"kind"')) > line.find("{"):
        try:
            _take(line[start:], found)
        except (msgspec.DecodeError, RecursionError):
            return


def _stored(run_id: str, found: _Found, warnings: tuple[str, ...]) -> StoredRun:
    return StoredRun(
        run=found.run or Run(run_id=run_id, command=""),
        rows=tuple(found.rows),
        findings=tuple(found.findings),
        outcome=found.outcome,
        lacks=_lacks(found),
        warnings=warnings,
    )


def _lacks(found: _Found) -> str:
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
