"""A race on every rank: in each case the implementations take turns, each on its own communicator and buffers."""

import time
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from ccbench.benchmarks.race.controller import RaceSoFar, subject_of
from ccbench.core.errors import Finding
from ccbench.core.text import first_given
from ccbench.implementations.implementation import Implementation
from ccbench.job.progress import CONNECTING, LEAVING, OPENING
from ccbench.job.stage import Job, Results
from ccbench.measure.engine import Engine, RowState, RowTask
from ccbench.measure.memory import FreeMemory
from ccbench.measure.policies import block_by_block
from ccbench.results.records import Measurement, Metric, Status

T = TypeVar("T")
_LINGER_S = 0.3  # for whatever an implementation has left running


class Candidate(Protocol):
    """One implementation's side of a benchmark. A case is known by its place in the plan."""

    @property
    def cases(self) -> Sequence[object]:
        """Each names itself in `str`."""

    @property
    def lacks(self) -> Sequence[str]:
        """For each case, why it is unsupported; empty where it runs."""

    def connect(self) -> None: ...

    def task(self, place: int) -> RowTask[Any]: ...

    def rows(self, place: int, row_state: RowState[Any]) -> Iterable[Measurement]:
        """On rank 0, as many for each group of ranks as `run_race` was told; like the next."""

    def unmeasured(self, place: int, status: Status, reason: str) -> Iterable[Measurement]: ...

    def close(self) -> None: ...


def agreed_lacks(implementation: Implementation, lack_of: Callable[[T], str], cases: Sequence[T]) -> list[str]:
    """A case that it declines on one rank is unsupported on all."""

    def first_reasons(of_ranks: Sequence[Sequence[str]]) -> list[str]:
        return list(map(first_given, zip(*of_ranks, strict=True)))

    job = implementation.job
    job.progress.mark(OPENING, implementation.name)
    lacks = job.control.decide([lack_of(case) for case in cases], first_reasons)
    _end_turn(job)
    return lacks


def room_for_each(job: Job, lacks: Iterable[Sequence[str]]) -> FreeMemory:
    """The implementations that run anything hold their buffers at the same time."""
    free_memory = FreeMemory.agreed(job)
    return replace(free_memory, free_bytes=free_memory.free_bytes // max(1, sum(not all(own) for own in lacks)))


def run_alone(job: Job, candidate: Candidate, verified: type) -> Results:
    """The same cases without --impl, on the whole job. A failure ends the run."""
    job.progress.mark(CONNECTING, "")
    candidate.connect()
    engine = Engine.of(job)
    running = [place for place, lack in enumerate(candidate.lacks) if not lack]
    for place, case in enumerate(candidate.cases):
        if reason := candidate.lacks[place]:
            yield from candidate.unmeasured(place, "unsupported", reason)
            continue
        job.progress.mark("preparing", str(case))
        (row_state,) = engine.measure_in_turns([candidate.task(place)], verified)
        rows = list(candidate.rows(place, row_state))
        yield from engine.finish(rows, [range(job.size)]) if place == running[-1] else rows
        yield from row_state.metrics
    job.leave_together()
    candidate.close()


def run_race(
    job: Job,
    candidates: Mapping[str, Candidate],
    groups: Sequence[Sequence[int]],
    verified: type,
    so_far: RaceSoFar,
    rows_per_group: int = 1,
) -> Results:
    """`candidates` are by name, and `verified` is the type that their workloads' `verify` returns."""
    starters = {name: candidate for name, candidate in candidates.items() if not all(candidate.lacks)}
    for name, candidate in starters.items():
        job.progress.mark(CONNECTING, name)
        candidate.connect()
        _end_turn(job)
    engine = Engine.of(job, short_rows=True)
    ncases, rows_each = len(next(iter(candidates.values())).cases), len(candidates) * len(groups) * rows_per_group
    for place in range(so_far.rows_done // rows_each, ncases):
        numbers = range(place * rows_each, (place + 1) * rows_each)
        failed = {name: so_far.why_failed(name, numbers) for name in candidates}
        if so_far.has_doubtful_crash(numbers):
            for name, candidate in starters.items():
                if not candidate.lacks[place] and not so_far.surely_failed(name, numbers):
                    _try_alone(job, engine, name, candidate, place, verified)
        running = {
            name: candidate for name, candidate in starters.items() if not failed[name] and not candidate.lacks[place]
        }
        measured = yield from _measure(job, engine, running, place, verified)
        rows: list[Measurement] = []
        for name, candidate in candidates.items():
            status: Status = "failed" if failed[name] else "unsupported"
            rows += measured.get(name) or candidate.unmeasured(place, status, failed[name] or candidate.lacks[place])
        rows = rows[max(0, so_far.rows_done - numbers.start) :]  # the workers before may have written some
        yield from engine.finish(rows, groups) if place == ncases - 1 else rows
    job.leave_together()
    for name, candidate in starters.items():
        job.progress.mark(LEAVING, name)
        candidate.close()
        _end_turn(job)


def _measure(
    job: Job, engine: Engine, running: Mapping[str, Candidate], place: int, verified: type
) -> Generator[Metric | Finding, None, dict[str, list[Measurement]]]:
    """Returns each one's rows. The tasks end here with their graphs, which must go before their communicators."""
    if not running:
        return {}
    tasks = [_in_turns(name, candidate, place) for name, candidate in running.items()]
    row_states = engine.measure_in_turns(tasks, verified)
    _end_turn(job)
    yield from row_states[0].metrics
    yield from job.paths.update(job.control)
    return {
        name: list(map(with_range, running[name].rows(place, row_state)))
        for name, row_state in zip(running, row_states, strict=True)
    }


def with_range(row: Measurement) -> Measurement:
    """A fifth of the way in from each end of its samples: of 15, the third quickest and the third slowest."""
    times_us, fifth = sorted(row.samples_us), len(row.samples_us) // 5
    if not fifth:
        return row
    ends: dict[str, Any] = {"p20_us": times_us[fifth - 1], "p80_us": times_us[-fifth]}
    return replace(row, **ends)


def _try_alone(job: Job, engine: Engine, name: str, candidate: Candidate, place: int, verified: type) -> None:
    """Only to see whether it crashes. The figures are not kept."""
    task = replace(candidate.task(place), subject=subject_of(name, candidate.cases[place], alone=True))
    engine.measure_in_turns([task], verified)
    time.sleep(_LINGER_S)
    _end_turn(job)


def _in_turns(name: str, candidate: Candidate, place: int) -> RowTask[Any]:
    task, subject = candidate.task(place), subject_of(name, candidate.cases[place])
    return replace(task, subject=subject, policy=lambda row_state: block_by_block(task.policy(row_state)))


def _end_turn(job: Job) -> None:
    """From here on, a failure is no implementation's."""
    job.control.barrier()
    job.progress.mark("between turns", "")
