"""Finds a job's files, tells their format from their content, and keeps only the calls of each."""

import codecs
import gzip
import multiprocessing
import os
import signal
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path

import msgspec

from ccbench.benchmarks.replay.traces import flight_recorder, gloo_groups, nccl_log, profiler
from ccbench.benchmarks.replay.traces.rank_trace import RankTrace, TraceError, listed_numbers
from ccbench.core.errors import Exit, UsageError
from ccbench.core.inputs import is_passed_over, open_bytes, paths_in, refuse_huge_log, text_lines, why_unreadable
from ccbench.core.text import counted, one_line, some
from ccbench.core.units import MOST_RANKS
from ccbench.measure.engine import collector_paused

_RECORD_LESS = "record fewer steps"
_HEAD_BYTES = 2**16
_READ_BYTES = 2**24
_DUMPS_A_PROCESS, _MOST_PROCESSES = 32, 4


class Format(Enum):
    """Where a job left several, the first of these is read: it tells most."""

    PROFILER = "profiler trace"
    DUMP = "flight-recorder dump"
    LOG = "NCCL log"


_ASSUMED = {
    Format.PROFILER: "every reduction is taken to be a sum",
    Format.DUMP: "sums and root 0 are assumed",
    Format.LOG: "they have no times, and show a barrier as an all_reduce",
}


@dataclass(frozen=True)
class JobTraces:
    format: Format
    ranks: list[RankTrace]  # in order; those that left no file are missing
    nranks: int
    notes: list[str]
    may_have_more_ranks: bool  # the files do not give the job's size, so the highest ranks may have left none

    @property
    def library(self) -> str:
        return next((trace.library for trace in self.ranks if len(trace.calls) or trace.left_out), "")

    @cached_property
    def from_start(self) -> bool:
        """The files begin with the job's first call."""
        return self.format is not Format.PROFILER and all(trace.from_start for trace in self.ranks)

    @cached_property
    def omits_finished(self) -> bool:
        """The dumps hold only the active calls."""
        return all(trace.omits_finished for trace in self.ranks)

    def hosts_of(self, ranks: Sequence[int]) -> tuple[str, ...]:
        wanted = set(ranks)
        return tuple(dict.fromkeys(trace.host for trace in self.ranks if trace.rank in wanted and trace.host))


def read_job(names: Sequence[str], given_nranks: int | None = None) -> JobTraces:
    """`given_nranks` counts only where the files do not give the job's size."""
    by_format: dict[Format | None, list[Path]] = defaultdict(list)
    for path, named in _paths(names):
        with _about(path):
            found = _format_of(path) if named or not is_passed_over(path) else None
            if found is None and named:
                raise TraceError(f"is {'empty' if not path.stat().st_size else 'not a trace'}: {_EXPECTED}")
        by_format[found].append(path)
    if not (chosen := next((each for each in Format if each in by_format), None)):
        raise UsageError(f"{some(names, 3)} holds no trace: {_EXPECTED}")
    paths = by_format.pop(chosen)
    notes = [f"read {counted(len(paths), chosen.value)}; {_ASSUMED[chosen]}"]
    for other, left in by_format.items():
        why = f"{other.value}s, since the {chosen.value}s tell more" if other else "no traces"
        notes.append(f"not read, as {why}: {some((path.name for path in left), 20)}")
    with collector_paused():  # it would walk a large trace's million events again and again
        traces = _read_logs(paths) if chosen is Format.LOG else _read_each(paths, chosen)
    nranks = max(max(trace.world_size, trace.rank + 1) for trace in traces)
    if nranks > MOST_RANKS or min(trace.rank for trace in traces) < 0:
        raise UsageError(f"{some(names, 3)} has a rank outside 0 to {MOST_RANKS}; a dump's name must end in its rank")
    if chosen is Format.PROFILER and all(trace.library == "gloo" for trace in traces):
        with _about(paths[0]):
            gloo_groups.assign_groups(traces)
    notes += list(dict.fromkeys(note for trace in traces for note in trace.notes))[:8]
    is_guess = not any(trace.world_size for trace in traces)
    if is_guess and given_nranks:
        nranks, is_guess = max(nranks, given_nranks), False
    elif is_guess:
        notes.append("the number of ranks is taken from the files' names and calls")
    return JobTraces(chosen, sorted(traces, key=lambda trace: trace.rank), nranks, notes, is_guess)


_EXPECTED = "give flight-recorder dumps, profiler traces, NCCL logs with COLL lines, or one workload file (.yaml)"


def _paths(names: Sequence[str]) -> Iterator[tuple[Path, bool]]:
    """The files, each with whether the user named it or only its folder."""
    for path in map(Path, names):
        with _about(path):
            if not path.is_dir():
                yield path, True
                continue
            yield from ((each, False) for each in paths_in(path))


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except (TraceError, UsageError) as error:
        raise UsageError(f"{path} {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(f"{path} is a truncated or damaged gzip file ({error}); copy it again") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {why_unreadable(path, error)}; check the path") from None
    except (msgspec.ValidationError, OverflowError, TypeError, IndexError) as error:
        raise UsageError(f"{path} is not as torch writes it ({one_line(error, 120)}); leave it out") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is truncated or damaged ({one_line(error, 120)}); copy it again") from None


def _content(path: Path, most_bytes: int = -1) -> bytes:
    if path.exists() and not path.is_file():
        raise TraceError("is not a regular file; save it first")
    with open_bytes(path) as file:
        return file.read(most_bytes).removeprefix(codecs.BOM_UTF8)


def _whole(path: Path) -> bytes:
    refuse_huge_log(path, _RECORD_LESS)
    return _content(path)


def _format_of(path: Path) -> Format | None:
    head = _content(path, _HEAD_BYTES)
    if head.startswith(b"\x80"):
        return Format.DUMP
    if head.lstrip().startswith(b"{"):
        if any(key in head for key in (b'"traceEvents"', b'"schemaVersion"', b'"deviceProperties"')):
            return Format.PROFILER
        if any(key in head for key in (b'"pg_config"', b'"collective_seq_id"', b'"comm_lib_version"')):
            return Format.DUMP
    is_text = b"\0" not in head
    # A job may print much before NCCL's first line.
    return Format.LOG if is_text and nccl_log.MARK in _content(path, _READ_BYTES) else None


def _read_logs(paths: Sequence[Path]) -> list[RankTrace]:
    reader = nccl_log.CollLogReader()
    for path in paths:
        with _about(path):
            refuse_huge_log(path, _RECORD_LESS)
            reader.read(text_lines(path))
    with _about(paths[0]):
        return reader.rank_traces()


def _read_each(paths: Sequence[Path], kind: Format) -> list[RankTrace]:
    found: dict[int, tuple[Path, RankTrace]] = {}
    traces = _read_dumps(paths) if kind is Format.DUMP else map(_read_profile, paths)
    for path, trace in zip(paths, traces, strict=True):
        first, _ = found.setdefault(trace.rank, (path, trace))
        if first != path:
            raise UsageError(
                f"{first} and {path} are both of rank {trace.rank}; give one file for each rank of one job"
            )
    if kind is Format.PROFILER and len(sizes := {trace.world_size for _, trace in found.values()}) > 1:
        raise UsageError(f"the traces are of jobs of {some(map(str, sorted(sizes)))} ranks; give those of one job")
    return [trace for _, trace in found.values()]


def _read_profile(path: Path) -> RankTrace:
    with _about(path):
        return profiler.rank_trace(msgspec.json.decode(_whole(path), type=profiler.Profile, strict=False))


def _read_dumps(paths: Sequence[Path]) -> list[RankTrace]:
    """Dumps are small and many, so a few processes share them."""
    read = partial(_read_dump, alone=len(paths) == 1)
    if (processes := min(len(paths) // _DUMPS_A_PROCESS, os.cpu_count() or 1, _MOST_PROCESSES)) < 2:
        return list(map(read, paths))
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _end_with_parent)
    try:
        traces = list(pool.map(read, paths, chunksize=_DUMPS_A_PROCESS))
    except UsageError:
        pool.shutdown(cancel_futures=True)
        raise
    pool.shutdown()  # not after an interrupt, which must not wait for them
    return traces


def _end_with_parent() -> None:
    """In each reading process. The parent answers signals, and one that is killed leaves nobody to read for."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(Exit.BROKE)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def _read_dump(path: Path, alone: bool) -> RankTrace:
    with _about(path):
        data = _whole(path)
        dump = flight_recorder.unpickled(data) if data.startswith(b"\x80") else _DUMP_DECODER.decode(data)
        if (rank := flight_recorder.rank_in(path.name)) is not None:
            return flight_recorder.rank_trace(dump, rank)
        if not alone:
            raise TraceError("has no rank in its name, and a dump holds none; end the name with it, as in trace_3")
        named = [set(ranks) for group in (dump.pg_config or {}).values() if (ranks := listed_numbers(group.ranks))]
        trace = flight_recorder.rank_trace(dump, min(set.intersection(*named), default=0) if named else 0)
    trace.notes.append(f"{path.name} has no rank in its name: rank {trace.rank} is assumed")
    return trace


_DUMP_DECODER = msgspec.json.Decoder(flight_recorder.Dump)
