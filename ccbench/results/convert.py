"""Stored runs as our CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter, getitem

from ccbench.results import encode
from ccbench.results.records import Row
from ccbench.results.stored import StoredRun

_CHUNK_ROWS = 5000


class _Cells(dict[object, str]):
    """Spells a value once. Most of a column's values repeat."""

    def __missing__(self, value: object) -> str:
        self[value] = text = encode.cell(value)
        return text


def csv_chunks(runs: Sequence[StoredRun], kind: type[Row], names: Sequence[str], delimiter: str) -> Iterator[str]:
    """The lines of the rows of this kind, under these columns; one that we do not know stays empty."""
    own = [name for name in names if name and name not in encode.RUN_COLUMNS]
    values = attrgetter(*own)
    places = [own.index(name) if name in own else None for name in names]
    for stored in runs:
        rows = [row for row in stored.rows if type(row) is kind]
        # rows_planned is all that a CSV has to say that a run was whole, so one that was not must not seem so.
        planned = stored.run.rows_planned or 0
        run = replace(
            stored.run, rows_planned=len(rows) if stored.complete else planned if planned > len(rows) else None
        )
        fixed = [encode.cell(getattr(run, name)) if name in encode.RUN_COLUMNS else "" for name in names]
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk, spellings = io.StringIO(), [_Cells() for _ in own]
            spelt = (list(map(getitem, spellings, values(row))) for row in rows[start : start + _CHUNK_ROWS])
            csv.writer(chunk, delimiter=delimiter, lineterminator="\n").writerows(
                [cell if place is None else cells[place] for place, cell in zip(places, fixed, strict=True)]
                for cells in spelt
            )
            yield chunk.getvalue()
