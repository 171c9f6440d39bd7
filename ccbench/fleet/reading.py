"""Reads any number of files, and keeps only a summary of each run. Many files are read by several processes."""

import multiprocessing
import os
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from ccbench import read
from ccbench.benchmarks.registry import assess_stored, row_kinds
from ccbench.core.errors import BrokenError, UsageError
from ccbench.core.inputs import paths_in, why_unreadable
from ccbench.results.folders import ResultFolder
from ccbench.results.outputs import file_identity
from ccbench.verdict.fleet.summary import RunSummary, Summarizer

COMMAND = "fleet"
_MOST_READERS = 8
_FILES_FOR_READERS = 100  # for fewer files, starting the processes takes longer than it saves
_MOST_IN_BATCH = 500


class Input(NamedTuple):
    name: str
    is_in_folder: bool  # a folder may hold anything, but a file that the user named must hold results


@dataclass
class FilesRead:
    runs: list[RunSummary] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: dict[str, UsageError] = field(default_factory=dict)  # why a file in a folder gave no run
    not_results: list[str] = field(default_factory=list)


def read_fleet(names: Sequence[str], test: str | None, nranks: int | None, others: Collection[str] = ()) -> FilesRead:
    """`others` are the command's own lists and outputs, which may lie in a folder of results."""
    found = FilesRead()
    for part in _read_all(_inputs(names, others), test, nranks):
        found.runs += part.runs
        found.warnings += part.warnings
        found.problems |= part.problems
        found.not_results += part.not_results
    if found.problems:
        _add_broken_runs(found)
    return found


def _inputs(names: Sequence[str], others: Collection[str]) -> list[Input]:
    inputs = {}
    other_files = set(map(file_identity, others))
    other_names = {Path(name).name for name in others}  # comparing names first saves a stat() of each file
    for name in names:
        if not os.path.isdir(name):  # noqa: PTH112  # Path's own raises where the folder above cannot be entered
            inputs[name] = False
            continue
        try:
            paths = paths_in(Path(name))
        except OSError as error:
            raise UsageError(f"cannot read {name}: {why_unreadable(Path(name), error)}; check the path") from None
        for path in paths:
            if path.name not in other_names or file_identity(str(path)) not in other_files:
                inputs.setdefault(str(path), True)
    return [Input(*entry) for entry in inputs.items()]


def _read_all(inputs: Sequence[Input], test: str | None, nranks: int | None) -> Iterator[FilesRead]:
    readers = min(_MOST_READERS, _usable_cpus()) if len(inputs) >= _FILES_FOR_READERS else 1
    if readers == 1:
        yield _read_batch(inputs, test, nranks)
        return
    size = min(_MOST_IN_BATCH, 1 + len(inputs) // (8 * readers))
    batches = [inputs[start : start + size] for start in range(0, len(inputs), size)]
    row_kinds()  # so that the benchmarks are imported once, before the fork
    pool = ProcessPoolExecutor(readers, multiprocessing.get_context("fork"))
    try:
        yield from pool.map(partial(_read_batch, test=test, nranks=nranks), batches)
    except BrokenProcessPool:
        raise BrokenError("a process that read the files was killed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _usable_cpus() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _read_batch(inputs: Sequence[Input], test: str | None, nranks: int | None) -> FilesRead:
    found, summarizer = FilesRead(), Summarizer()
    for name, is_in_folder in inputs:
        try:
            if is_in_folder and not read.may_hold_results(Path(name)):
                found.not_results.append(name)
                continue
            for stored in read.runs_of_file(name, test, nranks, in_turn=True):
                found.warnings += (f"{name} {warning}" for warning in stored.warnings)
                if stored.run.command != COMMAND:  # an earlier summary is no evidence
                    written_s = None if stored.clock else _written_s(name)
                    found.runs.append(summarizer.summary(stored, assess_stored(stored), written_s))
        except UsageError as error:
            if not is_in_folder:
                raise
            found.problems[name] = error
    return found


def _written_s(name: str) -> float | None:
    """When the file was last changed. None for a pipe, whose time says nothing about its content."""
    return os.path.getmtime(name) if os.path.isfile(name) else None  # noqa: PTH113, PTH204


def _add_broken_runs(found: FilesRead) -> None:
    """A file that may be the log of a broken run counts as a broken run, as in every other command."""
    hosts = (host for run in list(found.runs) for host in run.hosts)
    folder, summarizer = ResultFolder([Path(name) for name in {run.source for run in found.runs}], hosts), Summarizer()
    for name, problem in found.problems.items():
        broken = read.as_broken_run(Path(name), problem, folder)
        found.runs += (summarizer.summary(stored, assess_stored(stored), _written_s(name)) for stored in broken)
        if not broken:
            found.not_results.append(name)
