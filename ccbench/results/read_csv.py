"""Our CSV, by column name, also after a spreadsheet has saved it."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields
from itertools import chain, groupby, repeat
from typing import Any, get_args, get_type_hints

from ccbench.errors import UsageError
from ccbench.results import bulk, cells
from ccbench.results.encode import RUN_COLUMNS, columns
from ccbench.results.records import ROWS_OF_COMMAND, Row, Run
from ccbench.results.stored import StoredRun, Unreadable

_WORDS = ("test", "backend", "device", "group", "dtype", "op", "placement", "measure", "pattern", "better", "path")
_OF_NAME = dict.fromkeys(_WORDS, cells.word) | {"status": cells.status}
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

    def values_of(self, column: Sequence[str]) -> Iterable[Any]:
        """Figures and sizes seldom repeat, so plain ones go straight to Python's own parsers."""
        if column.count(column[0]) == len(column):
            return [self[column[0]]] * len(column)
        if self._parse is cells.whole and all(column) and "".join(column).isdecimal() and column[-1] not in self:
            return [value if value < 2**63 else self[str(value)] for value in map(int, column)]
        if self._parse is cells.figure and (self._mark == "." or "." not in "".join(column)):
            with suppress(ValueError):
                plain = column if self._mark == "." else map(str.replace, column, repeat(","), repeat("."))
                if math.isfinite(sum(figures := list(map(float, plain)))):
                    return figures
        return list(map(self.__getitem__, column))


class _Table:
    def __init__(self, header: Header, number: int) -> None:
        self.header = header
        self._kind = ROWS_OF_COMMAND[header.command]
        self._empty: dict[str, Any] = {"run_id": "", "label": "", "rows_planned": None}
        self._empty |= {f.name: f.default for f in fields(self._kind)} | {"status": MISSING}
        self._places = {name: place for place, name in enumerate(header.names) if name}
        if absent := [name for name, value in self._empty.items() if value is MISSING and name not in self._places]:
            raise UsageError(f"line {number} lacks the column {absent[0]}; use the file as ccbench wrote it")
        if twice := [name for name in self._places if header.names.count(name) > 1]:
            raise UsageError(f"line {number} has the column {twice[0]} twice; keep one")
        hints = get_type_hints(self._kind) | {"run_id": str, "label": str, "rows_planned": int}
        types = {name: (get_args(hints[name]) or [hints[name]])[0] for name in self._places}
        parsers = {name: _PARSERS.get(kind) or _OF_NAME.get(name, cells.text) for name, kind in types.items()}
        self._columns = {
            mark: {name: _Column(name, parse, mark, self._empty[name]) for name, parse in parsers.items()}
            for mark in ".,"
        }
        self._figures = [self._places[name] for name, kind in types.items() if kind is float]

    def parse(self, lines: list[str]) -> tuple[list[Row], dict[str, Any]]:
        """The rows, and all columns by name. Raises ValueError unless every line is sound, and all are alike."""
        table = list(csv.reader(lines, delimiter=self.header.delimiter, skipinitialspace=True))
        width = len(self.header.names)
        if len(table) < len(lines) or min(map(len, table)) <= max(self._places.values()):
            raise ValueError(f"it has {len(table[0])} cells and the header has {width}")
        if max(map(len, table)) > width and any("".join(row[width:]).strip() for row in table):
            raise ValueError(f"it has {len(table[0])} cells and the header has {width}")
        written = list(zip(*table, strict=False))
        figures = list(chain.from_iterable(written[place] for place in self._figures))
        if len(lines) > 1 and "," in (joined := "".join(figures)) and "." in joined:
            raise ValueError("each line may have its own decimal mark")
        mark = cells.decimal_mark(figures, self.header.delimiter)
        columns = {name: column.values_of(written[self._places[name]]) for name, column in self._columns[mark].items()}
        columns = {name: columns.get(name) or [empty] * len(lines) for name, empty in self._empty.items()}
        rows: list[Row] = list(map(object.__new__, repeat(self._kind, len(lines))))
        for own in fields(self._kind):
            bulk.fill(rows, own.name, columns[own.name])
        return rows, columns


@dataclass
class _Found:
    command: str = ""
    label: str = ""
    planned: int = 0
    rows: list[Row] = field(default_factory=list)
    damaged: int | None = None


class _Reader:
    def __init__(self) -> None:
        self.found: dict[str, _Found] = defaultdict(_Found)
        self.unreadable = Unreadable()
        self._table: _Table | None = None

    def take(self, number: int, lines: list[str]) -> None:
        """All at once; where that fails, half by half, down to the line at fault."""
        try:
            if self._table is None:
                raise ValueError("a title may stand above the header")
            rows, columns = self._table.parse(lines)
        except (ValueError, csv.Error) as error:
            if half := len(lines) // 2:
                self.take(number, lines[:half])
                self.take(number + half, lines[half:])
            else:
                self._not_a_row(number, lines[0], error)
            return
        at = 0
        for (run_id, label, planned), alike in groupby(zip(*(columns[name] for name in RUN_COLUMNS), strict=True)):
            mine, count = self.found[run_id], len(list(alike))
            mine.command, mine.label, mine.planned = self._table.header.command, label, max(mine.planned, planned or 0)
            mine.rows += rows[at : at + count]
            at += count

    def _not_a_row(self, number: int, line: str, error: Exception) -> None:
        if header := header_of(line):  # the first, or one where files were joined
            self._table = _Table(header, number)
        elif isinstance(error, UnicodeError):
            raise UsageError(f"line {number}: {error}; save the file as CSV UTF-8")
        elif self._table and re.search(r"\w", line) and not line.lstrip('" ').startswith(("#", "```")):
            self.unreadable.add(number, str(error))
            for cell in line.split(self._table.header.delimiter):
                if (run_id := cell.strip('" \n')) and run_id in self.found:
                    self.found[run_id].damaged = number


def read(lines: Iterable[str]) -> list[StoredRun]:
    reader = _Reader()
    for number, chunk in bulk.chunks(lines):
        reader.take(number, chunk)
    found, warnings = reader.found, reader.unreadable.warnings
    if not found:
        raise UsageError(f"has a header and no rows; {warnings[0] if warnings else 'did the run measure anything?'}")
    last = next(reversed(found))
    return [_stored(run_id, run, warnings if run_id == last else ()) for run_id, run in found.items()]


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
