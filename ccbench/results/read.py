"""Reads a results file of any kind: our JSONL or CSV, or a peer's log."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from ccbench.collector import collector_paused
from ccbench.errors import UsageError
from ccbench.results.stored import StoredRun

__all__ = ["StoredRun", "read_results"]

MOST_LINE_CHARS = 64_000_000
HEAD_LINES = 2000  # a job script's chatter may stand above our records


def read_results(
    path: str | os.PathLike[str], *, test: str | None = None, nranks: int | None = None
) -> list[StoredRun]:
    """The runs in a file, oldest first. `test` and `nranks` fill in what a peer's log does not say.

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
    # Each reader is imported once it is needed: `import ccbench` offers read_results, and commands must start at once.
    head = list(islice(lines, HEAD_LINES))
    lines = chain(head, lines)
    if any('"kind"' in line and '"run_id"' in line for line in head):
        from ccbench.results import read_jsonl

        return read_jsonl.read(lines)
    from ccbench.results import read_csv

    if any(map(read_csv.header_of, head)):
        return read_csv.read(lines)
    from ccbench.results.peers import log
    from ccbench.results.peers.table import Supplied

    return log.read(lines, name, Supplied(test, nranks))
