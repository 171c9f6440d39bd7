"""Our CSV. It is read by column name, also after a spreadsheet has saved it."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from decimal import Decimal
from itertools import compress, repeat
from operator import attrgetter, ne
from typing import Any, get_args, get_type_hints

import msgspec

from ccbench.core.errors import UsageError
from ccbench.core.inputs import MOST_LINE_CHARS
from ccbench.core.text import printable
from ccbench.results.records import Measurement, Row, Run, Status
from ccbench.results.stored import StoredRun, Unreadable, once_each

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "'")
"""A text cell that starts so gets a ' in front, which keeps it text in a spreadsheet and which readers take off."""

_THOUSANDS_SPACES = str.maketrans("", "", " \u00a0\u202f'")
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand and more, or one and a bit
_NUMBER = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d*)?(?<=\d)(e[-+]?\d{{1,3}})?", re.I)
    for mark, other in (".,", ",.")
}


def _as_cell(value: object) -> str:
    if isinstance(value, float):
        text = f"{value:.7g}"
        return format(Decimal(text), "f") if "e" in text else text
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, str):
        text = printable(value)  # a row is one line, so that a torn one costs only itself
        return "'" + text if text.startswith(FORMULA_STARTS) else text
    return "" if value is None else str(value)


def decimal_mark(figures: Sequence[str], delimiter: str) -> str:
    """`.` or `,`, from the figures of one row. Rows may differ, since we may have appended to a spreadsheet's file."""
    if "," not in "".join(figures):
        return "."
    for figure in (figure.strip() for figure in figures):
        marks = re.findall("[.,]", figure)
        if marks and not _AMBIGUOUS.fullmatch(figure):
            last: str = marks[-1]
            if marks.count(last) == 1:
                return last
            return "," if last == "." else "."  # a mark that repeats, as in 1.234.567, separates thousands
    if delimiter == ",":
        raise ValueError("its commas may mark decimals or thousands; save it without thousands separators")
    return ","


def _plain(cell: str, mark: str) -> str:
    if not _NUMBER[mark].fullmatch(number := cell.translate(_THOUSANDS_SPACES)):
        raise ValueError("is not a number")
    return number.replace(",", "") if mark == "." else number.replace(".", "").replace(",", ".")


def _from_decimal_comma(cell: str) -> str:
    has_thousands = "." in cell
    return _plain(cell, ",") if has_thousands else cell.replace(",", ".")


def _as_figure(cell: str, mark: str) -> float:
    try:
        value = float(cell if mark == "." else _from_decimal_comma(cell))
    except ValueError:  # it may have thousands separators
        value = float(_plain(cell, mark))
    if not math.isfinite(value):
        raise ValueError("is not a number")
    return value


def _as_whole(cell: str, mark: str) -> int:
    if cell.isdecimal() and len(cell) < 20:
        return int(cell)
    has_thousands = re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3}){1,5}", cell)
    has_three_decimals = re.fullmatch(rf"\d+\{mark}000", cell)  # 8.000 is eight, where the point marks decimals
    if has_thousands and not has_three_decimals:
        return int(re.sub("[.,]", "", cell))
    value = _as_figure(cell, "," if "," in cell else ".")
    if not value.is_integer() or abs(value) > 2**53:
        raise ValueError("is not a whole number")
    if abs(value) >= 10**7 and re.fullmatch(r"\d([.,]\d{1,5})?e\+?\d+", cell, re.I):
        raise ValueError("was rounded by a spreadsheet; format the column as a plain number")
    return int(value)


def _as_switch(cell: str, mark: str) -> bool:
    return cell.lower() == "true" if cell.lower() in ("true", "false") else bool(_as_whole(cell, mark))


def _as_text(cell: str, mark: str) -> str:
    if "\ufffd" in cell:
        raise UnicodeError("is not UTF-8")
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _as_word(cell: str, mark: str) -> str:
    """One of our own names, which are in lower case."""
    return _as_text(cell, mark).lower()


def _as_status(cell: str, mark: str) -> str:
    if cell.lower() not in get_args(Status):
        raise ValueError("is unknown")
    return cell.lower()


RUN_COLUMNS = ("run_id", "label", "rows_planned")

csv.field_size_limit(MOST_LINE_CHARS)  # one cell lists all hosts of a row
_DELIMITERS = ",;\t"
_ROWS_AT_ONCE = 1000
_IDENTIFYING_COLUMNS = 4  # a kind's first columns, by which its files are known in every release
_WORDS = ("test", "backend", "device", "group", "dtype", "op", "placement", "measure", "pattern", "better", "path")
_PARSER_OF_NAME = dict.fromkeys(_WORDS, _as_word) | {"status": _as_status}
_PARSER_OF_TYPE = {float: _as_figure, int: _as_whole, bool: _as_switch}


def columns(kind: type[Row]) -> list[str]:
    own = [f for f in fields(kind) if f.metadata.get("csv", True) and f.name not in ("status", "reason")]
    first = [f.name for f in own if "added" not in f.metadata]
    added = sorted((f for f in own if "added" in f.metadata), key=lambda f: f.metadata["added"])
    return [*first, "status", "reason", *RUN_COLUMNS, *(f.name for f in added)]


def csv_row(run: Run, row: Row, names: Sequence[str], delimiter: str = ",") -> str:
    """The row's line under these columns; one that we do not know stays empty."""
    return csv_line((getattr(run if name in RUN_COLUMNS else row, name, None) for name in names), delimiter)


def csv_line(values: Iterable[object], delimiter: str = ",") -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(map(_as_cell, values))
    return line.getvalue()


def csv_lines(stored: StoredRun, kind: type[Row], names: Sequence[str], delimiter: str) -> Iterator[str]:
    """The run's rows of one kind, many lines at a time."""
    rows = [row for row in stored.rows if type(row) is kind]
    # rows_planned is all that a CSV has to say that a run was whole, so one that was not must not seem so.
    planned = stored.run.rows_planned if (stored.run.rows_planned or 0) > len(rows) else None
    run = replace(stored.run, rows_planned=len(rows) if stored.complete else planned)
    own = [name for name in names if name and name not in RUN_COLUMNS]
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[first : first + _ROWS_AT_ONCE]
        own_columns = zip(*map(attrgetter(*own), part), strict=True)
        by_name: dict[str, Sequence[object]] = dict(zip(own, own_columns, strict=True))
        cells = (_as_cells(by_name.get(name) or [getattr(run, name, None)] * len(part), delimiter) for name in names)
        yield "\n".join(map(delimiter.join, zip(*cells, strict=True))) + "\n"


def _as_cells(column: Sequence[object], delimiter: str) -> Iterator[str]:
    """Most values repeat, so each is spelt once."""

    def spelt(value: object) -> str:
        return csv_line([value], delimiter)[:-1] if value and isinstance(value, str) else _as_cell(value)

    if column.count(column[0]) == len(column):
        return repeat(spelt(column[0]), len(column))
    return map({value: spelt(value) for value in set(column)}.__getitem__, column)


def layout_under(first_line: str, kind: type[Row]) -> tuple[list[str], str]:
    """The columns and the delimiter in which to append. Raises ValueError where the file holds something else."""
    if not first_line:
        return columns(kind), ","
    header = header_of(first_line, {"": kind})
    if not header or not {"run_id", "status", *columns(kind)[:_IDENTIFYING_COLUMNS]} <= set(header.names):
        raise ValueError("exists and does not hold this command's rows; name a new file")
    return list(header.names), header.delimiter


@dataclass(frozen=True)
class Header:
    command: str
    kind: type[Row]
    delimiter: str
    names: tuple[str, ...]  # empty for a column that we do not know


def _bare(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def header_of(line: str, kinds: Mapping[str, type[Row]]) -> Header | None:
    """The header on this line, if it is one of ours. `kinds` has each command's kind of row."""
    if len(line) > 10_000 or not re.search("status|run.?id", line, re.IGNORECASE):
        return None
    delimiter = max(_DELIMITERS, key=line.count)
    written = [_bare(name) for name in line.split(delimiter)]
    headers = []
    for command, kind in kinds.items():
        known = {_bare(name): name for name in columns(kind)}
        headers.append(Header(command, kind, delimiter, tuple(known.get(name, "") for name in written)))
    best = max(headers, key=lambda header: sum(map(bool, header.names)))
    return best if sum(map(bool, best.names)) >= _IDENTIFYING_COLUMNS else None


class _RowParser:
    """For the lines under one header."""

    def __init__(self, header: Header, number: int) -> None:
        self.header = header
        places = {name: place for place, name in enumerate(header.names) if name}
        self._required = ["status", *(f.name for f in fields(header.kind) if f.default is MISSING)]
        if absent := [name for name in self._required if name not in places]:
            raise UsageError(f"line {number} lacks the column {absent[0]}; use the file as ccbench wrote it")
        if twice := [name for name in places if header.names.count(name) > 1]:
            raise UsageError(f"line {number} has the column {twice[0]} twice; keep one")
        hints = get_type_hints(header.kind) | {"run_id": str, "label": str, "rows_planned": int}
        types = {name: (get_args(hints[name]) or [hints[name]])[0] for name in places}
        self._parsers = [(name, _parser(name, types[name]) if name else None) for name in header.names]
        # msgspec makes a row in half the time when it need not look for what is missing.
        self._defaults = {
            f.name: f.default for f in fields(header.kind) if f.default is not MISSING and f.name != "status"
        }
        self._dialect = csv.reader([], delimiter=header.delimiter, skipinitialspace=True).dialect
        self._above: tuple[str, list[str], dict[str, Any]] = "", [], {}  # the last sound line's mark, cells and values
        self._figure_places = [place for name, place in places.items() if types[name] is float]
        self._last_place, self._status_place = max(places.values()), places["status"]

    def values(self, line: str) -> dict[str, Any]:
        """By column, with its default for an empty cell. Raises ValueError or csv.Error."""
        cells = next(csv.reader([line], self._dialect), [])
        width = len(self.header.names)
        # Empty cells may trail. But a comma within a figure also pushes an empty one out, and the status off its place.
        shifted = len(cells) > width and (any(map(str.strip, cells[width:])) or not cells[self._status_place].isalpha())
        if len(cells) <= self._last_place or shifted:
            raise ValueError(f"it has {len(cells)} cells and the header has {width}")
        mark = decimal_mark([cells[place] for place in self._figure_places], self.header.delimiter)
        # Most cells repeat those above them, so only the others are parsed, and the rows share their values.
        mark_above, above, values = self._above
        if mark != mark_above or len(cells) != len(above):
            above, values = [""] * len(cells), self._defaults
        values = values.copy()
        for place in compress(range(width), map(ne, cells, above)):
            name, parse = self._parsers[place]
            if parse and (cell := cells[place].strip()):
                try:
                    values[name] = parse(cell, mark)
                except ValueError as error:
                    raise type(error)(f"{name} {cell[:40]!r} {error}") from None
            elif name in self._defaults:
                values[name] = self._defaults[name]
            else:
                values.pop(name, None)
        if empty := [name for name in self._required if name not in values]:
            raise ValueError(f"{empty[0]} is empty")
        self._above = mark, cells, values
        return values


def _parser(name: str, kind: type) -> Callable[[str, str], Any]:
    return _PARSER_OF_TYPE.get(kind) or _PARSER_OF_NAME.get(name, _as_text)


@dataclass
class _CsvRun:
    command: str = ""
    label: str = ""
    planned: int = 0
    rows: list[Row] = field(default_factory=list)
    damaged: int | None = None


def read(lines: Iterable[str], kinds: Mapping[str, type[Row]]) -> list[StoredRun]:
    found: dict[str, _CsvRun] = defaultdict(_CsvRun)
    unreadable, parser = Unreadable(), None
    for number, line in enumerate(lines, 1):
        try:
            if parser is None:
                raise ValueError("a title may stand above the header")
            values = parser.values(line)
        except (ValueError, csv.Error) as error:
            if header := header_of(line, kinds):  # the first, or one where files were joined
                parser = _RowParser(header, number)
            elif isinstance(error, UnicodeError):
                raise UsageError(f"line {number}: {error}; save the file as CSV UTF-8") from None
            elif parser and re.search(r"\w", line) and not line.lstrip('" ').startswith(("#", "```")):
                unreadable.add(number, str(error))
                for cell in line.split(parser.header.delimiter):
                    if (run_id := cell.strip('" \n')) and run_id in found:
                        found[run_id].damaged = number
            continue
        run = found[values.get("run_id", "")]
        run.command, run.label = parser.header.command, values.get("label", "")
        run.planned = max(run.planned, values.get("rows_planned", 0))
        run.rows.append(msgspec.convert(values, parser.header.kind))
    warnings = unreadable.warnings
    if not found:
        raise UsageError(f"has a header and no rows; {warnings[0] if warnings else 'did the run measure anything?'}")
    last = next(reversed(found))  # it carries the file's warnings, so that they are said once
    return [_stored(run_id, run, warnings if run_id == last else ()) for run_id, run in found.items()]


def _stored(run_id: str, found: _CsvRun, warnings: tuple[str, ...]) -> StoredRun:
    found.rows = once_each(found.rows)
    if found.damaged:
        lacks = f"line {found.damaged} cannot be read"
    elif not found.planned:
        lacks = "its rows_planned is empty"
    else:
        lacks = f"it has {len(found.rows)} of {found.planned} rows" if len(found.rows) < found.planned else ""
    run = Run(run_id=run_id, command=found.command, label=found.label, rows_planned=found.planned or None)
    if isinstance(first := found.rows[0], Measurement):
        run = replace(run, backend=first.backend, device=first.device, nranks=first.job_size)
    return StoredRun(run=run, rows=tuple(found.rows), lacks=lacks, warnings=warnings)
