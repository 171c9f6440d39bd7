"""Reads a results file of any kind: our JSONL or CSV, or a reference tool's log."""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from ccbench.benchmarks.registry import row_kinds, sample_kinds
from ccbench.compat import library_log, logs
from ccbench.compat.imported import Supplied
from ccbench.core.errors import UsageError
from ccbench.core.text import open_text, some
from ccbench.hardware.path import RankLog
from ccbench.measure.engine import collector_paused
from ccbench.results import csv_format, jsonl_format
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun

MOST_LINE_CHARS = 64_000_000
HEAD_LINES = 2000  # a job script's chatter may stand above our records


class NoResultsError(UsageError):
    """The file can be read, and holds no run."""


def read_results(
    path: str | os.PathLike[str], *, test: str | None = None, nranks: int | None = None
) -> list[StoredRun]:
    """The runs in a file, which may be gzipped, or in a folder of files; the oldest first.

    `test` and `nranks` fill in what a reference tool's log does not say.
    Raises UsageError for a file that cannot be opened or holds no run.
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{path!r:.60} is no path; give the name of a results file")
    try:
        if Path(path).is_dir():
            return _read_folder(Path(path), test, nranks)
        with collector_paused(), open_text(Path(path)) as file:
            runs = _read(_lines(file), Path(path).name, test, nranks)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}; check the path") from None
    except UsageError as error:
        raise type(error)(f"{path} {error}") from None
    if not runs:
        raise NoResultsError(
            f"{path} holds no results; give ccbench's CSV or JSONL, "
            "or a log of nccl-tests, rccl-tests, hccl_demo or the OSU benchmarks, as UTF-8 text"
        )
    return [replace(stored, source=str(path)) for stored in runs]


def read_library_logs(refused: Mapping[str, NoResultsError]) -> StoredRun:
    """Files and folders that hold no results, as one job's logs. Raises the error of one without a line of NCCL's."""
    ranks: list[RankLog] = []
    for name, error in refused.items():
        before = len(ranks)
        for path in _files_in(Path(name)) if Path(name).is_dir() else [Path(name)]:
            with suppress(OSError, EOFError, zlib.error), open_text(path) as file:
                ranks += library_log.rank_logs(_lines(file))
        if len(ranks) == before:
            raise error
    return library_log.run_of(ranks, some(refused, 2))


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))


def _read_folder(folder: Path, test: str | None, nranks: int | None) -> list[StoredRun]:
    """A file that holds no results stands as a run that broke, since it may be the log of one."""
    runs = []
    for path in _files_in(folder):
        try:
            runs += read_results(path, test=test, nranks=nranks)
        except UsageError as error:
            run = Run(run_id=path.name, command="run")
            runs.append(
                StoredRun(run=run, source=str(path), lacks=str(error).removeprefix(f"{path} ").partition(";")[0])
            )
    if not any(stored.rows for stored in runs):
        raise NoResultsError("holds no file with results; name the folder of the logs")
    return runs


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MOST_LINE_CHARS):
        if len(line) == MOST_LINE_CHARS:
            raise UsageError("has a line longer than the limit of 64 MB; is it the right file?")
        yield line


def _read(lines: Iterator[str], name: str, test: str | None, nranks: int | None) -> list[StoredRun]:
    head = list(islice(lines, HEAD_LINES))
    lines, kinds = chain(head, lines), row_kinds()
    if any('"kind"' in line and '"run_id"' in line for line in head):
        return jsonl_format.read(lines, kinds.values(), sample_kinds())
    if any(csv_format.header_of(line, kinds) for line in head):
        return csv_format.read(lines, kinds)
    return logs.read(lines, name, Supplied(test, nranks))
