"""Records as lines of JSONL and CSV."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from decimal import Decimal

from ccbench.results.records import Record, Row, Run

RUN_COLUMNS = ("run_id", "label", "rows_planned")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "'")
"""A text cell that starts so gets a ' in front, which keeps it text in a spreadsheet and which readers take off."""


def jsonl_line(run_id: str, record: Record) -> str:
    # Every line names its run, since two jobs may append to one file.
    return json.dumps({"kind": record.KIND, "run_id": run_id} | asdict(record), default=str) + "\n"


def columns(kind: type[Row]) -> list[str]:
    own = [f.name for f in fields(kind) if f.metadata.get("csv", True) and f.name not in ("status", "reason")]
    return [*own, "status", "reason", *RUN_COLUMNS]


def csv_row(run: Run, row: Row, names: Sequence[str], delimiter: str = ",") -> str:
    """The row's line under these columns; one that we do not know stays empty."""
    return csv_line((getattr(run if name in RUN_COLUMNS else row, name, None) for name in names), delimiter)


def csv_line(values: Iterable[object], delimiter: str = ",") -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(cell(value) for value in values)
    return line.getvalue()


def cell(value: object) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float):
        text = f"{value:.7g}"
        return format(Decimal(text), "f") if "e" in text else text
    if isinstance(value, str):
        text = " ".join(value.splitlines())  # a row is one line, so that a torn one costs only itself
        return "'" + text if text.startswith(FORMULA_STARTS) else text
    return "" if value is None else str(value)
