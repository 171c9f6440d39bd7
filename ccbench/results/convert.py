"""Stored runs as our CSV."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from operator import attrgetter

from ccbench.results import bulk, encode
from ccbench.results.records import Row, Run
from ccbench.results.stored import StoredRun


def csv_chunks(runs: Sequence[StoredRun], kind: type[Row], names: Sequence[str], delimiter: str) -> Iterator[str]:
    """The lines of the rows of this kind, under these columns; one that we do not know stays empty."""
    for _, chunk in bulk.chunks(_with_runs(runs, kind)):
        owners, rows = zip(*chunk, strict=True)
        columns = (
            _spelt(list(map(attrgetter(name), owners if name in encode.RUN_COLUMNS else rows)), delimiter)
            if name
            else [""] * len(rows)
            for name in names
        )
        yield "\n".join(map(delimiter.join, zip(*columns, strict=True))) + "\n"


def _with_runs(runs: Sequence[StoredRun], kind: type[Row]) -> Iterator[tuple[Run, Row]]:
    for stored in runs:
        rows = [row for row in stored.rows if type(row) is kind]
        # rows_planned is all that a CSV has to say that a run was whole, so one that was not must not seem so.
        planned = stored.run.rows_planned if (stored.run.rows_planned or 0) > len(rows) else None
        yield from zip(repeat(replace(stored.run, rows_planned=len(rows) if stored.complete else planned)), rows)


def _spelt(values: list[object], delimiter: str) -> Iterable[str]:
    if values.count(values[0]) < len(values) and set(map(type, values)) in ({float}, {int}):
        plain = list(map("%.7g".__mod__ if type(values[0]) is float else str, values))
        # `cell` spells a number so too, unless that takes an exponent.
        return (
            [encode.cell(v) if "e" in t else t for v, t in zip(values, plain, strict=True)]
            if "e" in "".join(plain)
            else plain
        )
    spellings = {value: _quoted(value, delimiter) for value in set(values)}
    return map(spellings.__getitem__, values)


def _quoted(value: object, delimiter: str) -> str:
    return encode.csv_line([value], delimiter)[:-1] if value and isinstance(value, str) else encode.cell(value)
