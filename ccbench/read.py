"""Reads a results file of any kind: our JSONL or CSV, or a reference tool's log."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ccbench.benchmarks.registry import row_kinds, sample_kinds
from ccbench.compat import logs
from ccbench.compat.imported import Supplied
from ccbench.compat.job_log import JobFiles, numbered_lines, with_errors
from ccbench.core.errors import NoResultsError, UsageError
from ccbench.core.inputs import is_passed_over, paths_in, refuse_huge_log, text_lines, why_unreadable
from ccbench.core.text import some
from ccbench.measure.engine import collector_paused
from ccbench.results import csv_format, jsonl_format
from ccbench.results.folders import ResultFolder, is_named_like_log, is_note, is_own_output
from ccbench.results.records import Run
from ccbench.results.secrets import without_secrets
from ccbench.results.stored import StoredRun

HEAD_LINES = 2000  # in which a file's kind must show; a job script may print much before our records
_HEAD_CHARS = 8_000_000
_KEEP_LESS = "leave out the library's debug lines with grep"
_READ_ERRORS = (OSError, EOFError, zlib.error)


def read_results(
    path: str | os.PathLike[str], *, test: str | None = None, nranks: int | None = None
) -> list[StoredRun]:
    """The runs in a file, which may be gzipped, or in a folder of files; the oldest first.

    `test` and `nranks` fill in what a reference tool's log does not say.
    Raises UsageError for a file that cannot be opened or holds no run.
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{path!r:.60} is no path; give the name of a results file")
    if os.path.isdir(path):  # noqa: PTH112  # Path's own raises where the folder above cannot be entered
        with _naming(path):
            return _read_folder(Path(path), test, nranks)
    with collector_paused():
        return list(runs_of_file(path, test, nranks))


def runs_of_file(
    path: str | os.PathLike[str], test: str | None, nranks: int | None, in_turn: bool = False
) -> Iterator[StoredRun]:
    """With `in_turn`, a JSONL file is never held whole: its runs come as they end, and have no samples."""
    has_runs = False
    with _naming(path):
        runs = [] if is_own_output(Path(path)) else _read(Path(path), test, nranks, in_turn)
        for stored in runs:
            has_runs = True
            yield replace(_without_secrets(stored), source=str(path), warnings=_warnings(stored))
    if not has_runs:
        raise NoResultsError(
            f"{path} holds no results; give ccbench's CSV or JSONL, "
            "or a log of nccl-tests, rccl-tests, hccl_demo or the OSU benchmarks, as UTF-8 text"
        )


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever goes wrong in reading becomes one line that names the path."""
    try:
        yield
    except _READ_ERRORS as error:
        raise UsageError(f"cannot read {path}: {why_unreadable(Path(path), error)}; check the path") from None
    except UsageError as error:
        raise type(error)(f"{path} {error}") from None


def _warnings(stored: StoredRun) -> tuple[str, ...]:
    ahead = f"run {stored.name} is dated in the future, so it counts as having no clock"
    return (*stored.warnings, ahead) if stored.is_dated_ahead else stored.warnings


def read_library_logs(refused: Mapping[str, NoResultsError]) -> StoredRun:
    """Files and folders that hold no results, as one job's logs. Refuses them if none has NCCL's lines or an error."""
    job, has_job_lines, others = JobFiles(), False, []
    for name in refused:
        for path in paths_in(Path(name)) if Path(name).is_dir() else [Path(name)]:
            try:
                is_in_folder = path != Path(name)  # a file that the user named is read, whatever its name
                is_no_log = (is_in_folder and (is_passed_over(path) or is_note(path))) or is_own_output(path)
                if not is_no_log:
                    refuse_huge_log(path, _KEEP_LESS)
                if not is_no_log and job.read(path):
                    has_job_lines = True
                else:
                    others.append(str(path))
            except (*_READ_ERRORS, UsageError) as error:
                raise UsageError(f"cannot read {path}: {why_unreadable(path, error)}") from None
    if not has_job_lines:
        raise next(iter(refused.values()))
    return replace(_without_secrets(job.run(some(refused, 2))), not_results=tuple(others))


def _read_folder(folder: Path, test: str | None, nranks: int | None) -> list[StoredRun]:
    """A file without results counts as a run that broke if it may be a log. Other files are listed as not results."""
    found: dict[Path, list[StoredRun]] = {}
    problems: dict[Path, UsageError] = {}
    for path in paths_in(folder):
        try:
            found[path] = read_results(path, test=test, nranks=nranks) if may_hold_results(path) else []
        except UsageError as error:
            found[path], problems[path] = [], error
    hosts = (host for runs in list(found.values()) for stored in runs for host in stored.hosts)
    results = ResultFolder([path for path, runs in found.items() if runs], hosts)
    if not any(stored.rows for runs in found.values() for stored in runs):
        raise NoResultsError(
            "holds no file with results; name the folder of the logs, or give traces to `ccbench replay`"
        )
    for path, problem in problems.items():
        found[path] = as_broken_run(path, problem, results)
    runs = [stored for own in found.values() for stored in own]
    return [replace(runs[0], not_results=tuple(str(path) for path, own in found.items() if not own)), *runs[1:]]


def may_hold_results(path: Path) -> bool:
    """Whether to read this path of a folder. Raises UsageError if it may hold results and cannot be read."""
    if os.path.isdir(path):  # noqa: PTH112
        raise UsageError(f"cannot read {path}: its files cannot be listed")
    if not is_passed_over(path):
        return not is_note(path)
    if not path.is_file() and is_named_like_log(path):
        raise UsageError(f"cannot read {path}: it is no regular file")
    return False


def as_broken_run(path: Path, problem: UsageError, folder: ResultFolder) -> list[StoredRun]:
    """A folder's file that gave no run, as a run that broke. Empty if the file is clearly not a log."""
    is_readable = isinstance(problem, NoResultsError)
    if is_readable and not folder.may_be_cut_log(path):
        return []
    lacks = "the file holds no results" if is_readable else str(problem).removeprefix(f"{path} ").partition(";")[0]
    runs = [StoredRun(run=Run(run_id=path.name, command="run"), source=str(path), lacks=lacks)]
    return with_errors(runs, [1], numbered_lines(path), path.name) if is_readable else runs


def _read(path: Path, test: str | None, nranks: int | None, in_turn: bool) -> Iterable[StoredRun]:
    rest, head, chars = text_lines(path), [], 0
    for line in rest:
        head.append(line)
        chars += len(line)
        if len(head) == HEAD_LINES or chars > _HEAD_CHARS:
            break
    lines, kinds = chain(head, rest), row_kinds()
    if any('"kind"' in line and '"run_id"' in line for line in head):
        if in_turn:
            return jsonl_format.read_in_turn(lines, kinds.values())
        return jsonl_format.read(lines, kinds.values(), sample_kinds())
    if any(csv_format.header_of(line, kinds) for line in head):
        return csv_format.read(lines, kinds)
    refuse_huge_log(path, _KEEP_LESS)
    again = text_lines(path) if path.is_file() else ()  # a pipe can be read only once
    return logs.read("".join(line[:1000] for line in head), lines, path.name, Supplied(test, nranks), again)


def _without_secrets(stored: StoredRun) -> StoredRun:
    """Logs hold what the library printed, and earlier releases stored secrets that they did not recognise."""
    return replace(
        stored,
        run=without_secrets(stored.run),
        rows=tuple(without_secrets(row) if row.reason else row for row in stored.rows),
        findings=tuple(map(without_secrets, stored.findings)),
        stages=tuple(map(without_secrets, stored.stages)),
        outcome=stored.outcome and without_secrets(stored.outcome),
    )
