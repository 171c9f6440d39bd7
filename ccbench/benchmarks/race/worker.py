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
        """`str` of a case names it in the progress, and so in the message about a failure."""

    @property
    def lacks(self) -> Sequence[str]:
        """For each case, why it is unsupported; empty where it runs."""

    def connect(self) -> None:
        """Makes its communicators. All ranks call this once, before any case."""

    def task(self, place: int) -> RowTask[Any]:
        """What the engine times and checks for this case."""

    def rows(self, place: int, state: RowState[Any], /) -> Iterable[Measurement]:
        """The case's rows. On rank 0 there must be `rows_per_group` of them for each group of ranks."""

    def unmeasured(self, place: int, status: Status, reason: str) -> Iterable[Measurement]:
        """As many rows as `rows` gives, with this status and reason in place of figures."""

    def close(self) -> None: ...


def agreed_lacks(implementation: Implementation, lack_of: Callable[[T], str], cases: Sequence[T]) -> list[str]:
    """For each case, why it is unsupported. A case that the implementation declines on one rank is so on all."""

    def first_reasons(of_ranks: Sequence[Sequence[str]]) -> list[str]:
        return list(map(first_given, zip(*of_ranks, strict=True)))

    job = implementation.job
    job.progress.mark(OPENING, implementation.name)
    lacks = job.control.decide([lack_of(case) for case in cases], first_reasons)
    _end_turn(job)
    return lacks


def room_for_each(job: Job, lacks: Iterable[Sequence[str]]) -> FreeMemory:
    """An equal share of the memory for each candidate that runs anything, since all hold their buffers at once."""
    free_memory = FreeMemory.agreed(job)
    running = [own for own in lacks if not all(own)]
    return replace(free_memory, free_bytes=free_memory.free_bytes // max(1, len(running)))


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
        (state,) = engine.measure_in_turns([candidate.task(place)], verified)
        rows = list(candidate.rows(place, state))
        yield from engine.finish(rows, [range(job.size)]) if place == running[-1] else rows
        yield from state.metrics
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
    ncases = len(next(iter(candidates.values())).cases)
    # Three candidates in two groups write six rows a case. So after 14 rows, fresh workers go on with the third case,
    # which has rows 12 to 17, and do not write its first two again.
    rows_each = len(candidates) * len(groups) * rows_per_group
    for place in range(so_far.rows_done // rows_each, ncases):
        row_numbers = range(place * rows_each, (place + 1) * rows_each)
        failed = {name: so_far.why_failed(name, row_numbers) for name in candidates}
        if so_far.has_doubtful_crash(row_numbers):
            for name, candidate in starters.items():
                if not candidate.lacks[place] and not so_far.surely_failed(name, row_numbers):
                    _try_alone(job, engine, name, candidate, place, verified)
        running = {
            name: candidate for name, candidate in starters.items() if not failed[name] and not candidate.lacks[place]
        }
        measured = yield from _measure(job, engine, running, place, verified)
        rows: list[Measurement] = []
        for name, candidate in candidates.items():
            status: Status = "failed" if failed[name] else "unsupported"
            rows += measured.get(name) or candidate.unmeasured(place, status, failed[name] or candidate.lacks[place])
        rows = rows[max(0, so_far.rows_done - row_numbers.start) :]
        yield from engine.finish(rows, groups) if place == ncases - 1 else rows
    job.leave_together()
    for name, candidate in starters.items():
        job.progress.mark(LEAVING, name)
        candidate.close()
        _end_turn(job)


def _measure(
    job: Job, engine: Engine, running: Mapping[str, Candidate], place: int, verified: type
) -> Generator[Metric | Finding, None, dict[str, list[Measurement]]]:
    """Returns each candidate's rows. The tasks are dropped here, since a graph must go before its communicator."""
    if not running:
        return {}
    tasks = [_in_turns(name, candidate, place) for name, candidate in running.items()]
    states = engine.measure_in_turns(tasks, verified)
    _end_turn(job)
    yield from states[0].metrics
    yield from job.paths.update(job.control)
    return {
        name: list(map(with_range, running[name].rows(place, state)))
        for name, state in zip(running, states, strict=True)
    }


def with_range(row: Measurement) -> Measurement:
    """Adds p20_us and p80_us, which decide the race. Of 15 turns, they are the third fastest and the third slowest."""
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
    return replace(task, subject=subject, policy=lambda state: block_by_block(task.policy(state)))


def _end_turn(job: Job) -> None:
    """From here on, no candidate is blamed for a failure."""
    job.control.barrier()
    job.progress.mark("between turns", "")
