"""Reads a results file of any kind: our JSONL or CSV, or a reference tool's log."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from ccbench.benchmarks.registry import row_kinds
from ccbench.compat import logs
from ccbench.compat.imported import Supplied
from ccbench.core.errors import UsageError
from ccbench.measure.engine import collector_paused
from ccbench.results import csv_format, jsonl_format
from ccbench.results.stored import StoredRun

MOST_LINE_CHARS = 64_000_000
HEAD_LINES = 2000  # a job script's chatter may stand above our records


def read_results(
    path: str | os.PathLike[str], *, test: str | None = None, nranks: int | None = None
) -> list[StoredRun]:
    """The runs in a file, oldest first. `test` and `nranks` fill in what a reference tool's log does not say.

    Raises UsageError for a file that cannot be opened or holds no run.
    """
    try:
        with collector_paused(), Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            runs = _read(_lines(file), Path(path).name, test, nranks)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check the path") from None
    except UsageError as error:
        raise UsageError(f"{path} {error}") from None
    if not runs:
        raise UsageError(
            f"{path} holds no results; give ccbench's CSV or JSONL, "
            "or a log of nccl-tests, rccl-tests, hccl_demo or the OSU benchmarks, as UTF-8 text"
        )
    return [replace(stored, source=str(path)) for stored in runs]


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MOST_LINE_CHARS):
        if len(line) == MOST_LINE_CHARS:
            raise UsageError("has a line longer than the limit of 64 MB; is it the right file?")
        yield line


def _read(lines: Iterator[str], name: str, test: str | None, nranks: int | None) -> list[StoredRun]:
    head = list(islice(lines, HEAD_LINES))
    lines, kinds = chain(head, lines), row_kinds()
    if any('"kind"' in line and '"run_id"' in line for line in head):
        return jsonl_format.read(lines, kinds.values())
    if any(csv_format.header_of(line, kinds) for line in head):
        return csv_format.read(lines, kinds)
    return logs.read(lines, name, Supplied(test, nranks))
