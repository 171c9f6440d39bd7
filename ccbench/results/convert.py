"""Stored runs as our CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from operator import attrgetter
from typing import Any

from ccbench.results import bulk, encode
from ccbench.results.records import Row, Run
from ccbench.results.stored import StoredRun


def csv_chunks(runs: Sequence[StoredRun], kind: type[Row], names: Sequence[str], delimiter: str) -> Iterator[str]:
    """The lines of the rows of this kind, under these columns; one that we do not know stays empty."""
    for _, chunk in bulk.chunks(_with_runs(runs, kind)):
        owners, rows = zip(*chunk, strict=True)
        forms, varying = [], []
        for name in names:
            values = list(map(attrgetter(name), owners if name in encode.RUN_COLUMNS else rows)) if name else [None]
            if values.count(values[0]) == len(values):
                forms.append(_quoted(values[0], delimiter).replace("%", "%%"))
            else:
                form, cells = _form(values, delimiter)
                forms.append(form)
                varying.append(cells)
        line = delimiter.join(forms) + "\n"
        yield "".join(map(line.__mod__, zip(*varying, strict=True))) if varying else line % () * len(rows)


def _with_runs(runs: Sequence[StoredRun], kind: type[Row]) -> Iterator[tuple[Run, Row]]:
    for stored in runs:
        rows = [row for row in stored.rows if type(row) is kind]
        # rows_planned is all that a CSV has to say that a run was whole, so one that was not must not seem so.
        planned = stored.run.rows_planned if (stored.run.rows_planned or 0) > len(rows) else None
        yield from zip(repeat(replace(stored.run, rows_planned=len(rows) if stored.complete else planned)), rows)


def _form(values: list[Any], delimiter: str) -> tuple[str, list[Any]]:
    """A format that spells the column as `encode.cell` does, and what to give it."""
    types = set(map(type, values))
    if types == {int}:
        return "%d", values
    if types == {float} and min(values) >= 1e-4 and max(values) < 9e6:  # beyond, %g takes an exponent
        return "%.7g", values
    spellings = {value: _quoted(value, delimiter) for value in set(values)}
    return "%s", list(map(spellings.__getitem__, values))


def _quoted(value: object, delimiter: str) -> str:
    return encode.csv_line([value], delimiter)[:-1] if value and isinstance(value, str) else encode.cell(value)
