"""Our CSV, by column name, also after a spreadsheet has saved it."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass, field, fields
from operator import getitem, itemgetter
from typing import Any, get_args, get_type_hints

import msgspec

from ccbench.errors import UsageError
from ccbench.results import cells
from ccbench.results.encode import columns
from ccbench.results.records import ROWS_OF_COMMAND, Row, Run
from ccbench.results.stored import StoredRun, Unreadable

_WORDS = {"status", "test", "backend", "device", "group", "dtype", "op", "placement", "measure", "pattern", "better"}
_PARSERS: dict[type, Callable[[str, str], Any]] = {float: cells.figure, int: cells.whole, bool: cells.switch}
_MOST_REMEMBERED = 20_000


@dataclass(frozen=True)
class Header:
    command: str
    delimiter: str
    names: tuple[str, ...]  # empty for a column that we do not know


def _bare(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def header_of(line: str) -> Header | None:
    """The header on this line, if it is one of ours."""
    if len(line) > 10_000 or not re.search("status|run.?id", line, re.IGNORECASE):
        return None
    delimiter = max(",;\t", key=line.count)
    written = [_bare(name) for name in line.split(delimiter)]
    headers = []
    for command, kind in ROWS_OF_COMMAND.items():
        known = {_bare(name): name for name in columns(kind)}
        headers.append(Header(command, delimiter, tuple(known.get(name, "") for name in written)))
    best = max(headers, key=lambda header: sum(map(bool, header.names)))
    return best if sum(map(bool, best.names)) >= 4 else None


class _Column(dict[str, Any]):
    """Parses a cell once. Most cells repeat, so this saves time, and rows share their values."""

    def __init__(self, name: str, parse: Callable[[str, str], Any], mark: str, empty: Any) -> None:
        super().__init__()
        self._name, self._parse, self._mark, self._empty = name, parse, mark, empty

    def __missing__(self, cell: str) -> Any:
        try:
            value = self._parse(bare, self._mark) if (bare := cell.strip()) else self._empty
        except ValueError as error:
            raise type(error)(f"{self._name} {cell[:40]!r} {error}") from None
        if value is MISSING:
            raise ValueError(f"{self._name} is empty")
        if len(self) >= _MOST_REMEMBERED:
            self.clear()
        self[cell] = value
        return value


class _Table:
    def __init__(self, header: Header, number: int) -> None:
        self.header = header
        self._kind = ROWS_OF_COMMAND[header.command]
        self._names = [name for name in header.names if name]
        empty: dict[str, Any] = {"run_id": "", "label": "", "rows_planned": None}
        empty |= {f.name: f.default for f in fields(self._kind)} | {"status": MISSING}
        if absent := [name for name, value in empty.items() if value is MISSING and name not in self._names]:
            raise UsageError(f"line {number} lacks the column {absent[0]}; use the file as ccbench wrote it")
        if twice := [name for name in self._names if self._names.count(name) > 1]:
            raise UsageError(f"line {number} has the column {twice[0]} twice; keep one")
        hints = get_type_hints(self._kind) | {"run_id": str, "label": str, "rows_planned": int}
        types = [(get_args(hints[name]) or [hints[name]])[0] for name in self._names]
        parsers = [
            _PARSERS.get(kind, cells.word if name in _WORDS else cells.text)
            for name, kind in zip(self._names, types, strict=True)
        ]
        self._columns = {
            mark: [_Column(name, parse, mark, empty[name]) for name, parse in zip(self._names, parsers, strict=True)]
            for mark in ".,"
        }
        places = [place for place, name in enumerate(header.names) if name]
        self._known, self._width = itemgetter(*places), places[-1] + 1
        self._figures = [place for place, kind in zip(places, types, strict=True) if kind is float]

    def split(self, line: str) -> list[str]:
        if '"' not in line:
            return line.rstrip("\n").split(self.header.delimiter)
        return next(csv.reader([line], delimiter=self.header.delimiter, skipinitialspace=True))

    def parse(self, row: list[str]) -> tuple[Row, dict[str, Any]]:
        if len(row) < self._width or "".join(row[len(self.header.names) :]).strip():
            raise ValueError(f"it has {len(row)} cells and the header has {len(self.header.names)}")
        figures = [row[place] for place in self._figures]
        mark = cells.decimal_mark(figures, self.header.delimiter) if "," in "".join(figures) else "."
        values = dict(zip(self._names, map(getitem, self._columns[mark], self._known(row)), strict=False))
        return msgspec.convert(values, self._kind), values


@dataclass
class _Found:
    command: str = ""
    label: str = ""
    planned: int = 0
    rows: list[Row] = field(default_factory=list)
    damaged: int | None = None


def read(lines: Iterable[str]) -> list[StoredRun]:
    found: dict[str, _Found] = defaultdict(_Found)
    unreadable = Unreadable()
    table: _Table | None = None
    for number, line in enumerate(lines, 1):
        if table is None:  # a title may stand above the header
            table = _Table(header, number) if (header := header_of(line)) else None
            continue
        try:
            row, values = table.parse(table.split(line))
        except UnicodeError as error:
            raise UsageError(f"line {number}: {error}; save the file as CSV UTF-8") from None
        except (ValueError, csv.Error, msgspec.ValidationError) as error:
            if header := header_of(line):  # files that were joined
                table = _Table(header, number)
            elif re.search(r"\w", line) and not line.lstrip('" ').startswith(("#", "```")):
                unreadable.add(number, str(error))
                for cell in line.split(table.header.delimiter):
                    if (run_id := cell.strip('" \n')) and run_id in found:
                        found[run_id].damaged = number
            continue
        mine = found[values.get("run_id", "")]
        mine.command, mine.label = table.header.command, values.get("label", "")
        mine.planned = max(mine.planned, values.get("rows_planned") or 0)
        mine.rows.append(row)
    if not found:
        cause = f"; {unreadable.warnings[0]}" if unreadable.numbers else "; did the run measure anything?"
        raise UsageError(f"has a header and no rows{cause}")
    last = next(reversed(found))
    return [_stored(run_id, run, unreadable.warnings if run_id == last else ()) for run_id, run in found.items()]


def _stored(run_id: str, found: _Found, warnings: tuple[str, ...]) -> StoredRun:
    if found.damaged:
        lacks = f"line {found.damaged} cannot be read"
    elif not found.planned:
        lacks = "its rows_planned is empty"
    else:
        lacks = f"it has {len(found.rows)} of {found.planned} rows" if len(found.rows) < found.planned else ""
    first = found.rows[0]
    run = Run(
        run_id=run_id,
        command=found.command,
        label=found.label,
        backend=getattr(first, "backend", ""),
        device=getattr(first, "device", ""),
        nranks=getattr(first, "nranks", None) if getattr(first, "group", "all") == "all" else None,
        rows_planned=found.planned or None,
    )
    return StoredRun(run=run, rows=tuple(found.rows), lacks=lacks, warnings=warnings)
