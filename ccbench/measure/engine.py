"""The life of a row, for every benchmark.

    observers read -> prepare -> round, round, ... -> verify -> observers read -> gather

A `Workload` is what one rank does. A `Policy` runs on rank 0, and after each round orders the next from the times of
all ranks, until it has enough. The ranks agree only between rounds and through the store, so nothing but the workload
is ever timed. Several groups of ranks may measure at once: each gets its own `Samples`.
"""

import contextlib
import gc
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar, cast

from ccbench.core.text import utc_now, utc_time
from ccbench.hardware.counter_column import added
from ccbench.job.control import Control
from ccbench.job.diagnostics import log
from ccbench.job.stage import Job
from ccbench.measure.counter_observer import CounterObserver
from ccbench.measure.observers import CpuSpeed, Observer, RunQueueDelay
from ccbench.measure.stats import Samples
from ccbench.results.records import Metric, Status, TimedRow

WARMING_UP = "warming up"
TIMING = "timing"  # only the rounds of this phase give samples

V = TypeVar("V")
R = TypeVar("R", bound=TimedRow)
T = TypeVar("T")


@dataclass(frozen=True)
class Round:
    """What a rank runs before the ranks next agree."""

    phase: str
    blocks: Sequence[int] = ()  # the operations in each
    plain: bool = False  # back to back and without a graph, whatever the row measures


@dataclass(frozen=True)
class RowError:
    """An error that costs one rank its row, and does not end the run."""

    status: Status
    text: str
    phase: str = ""
    at: float = 0.0  # by the wall clock


class Workload(Generic[V]):
    """One rank's side of a row. A rank that takes no part in the row uses this base class, which does nothing."""

    only_sends = False  # its clock stops when its data is queued, and not when it has arrived
    entry_s = 0.0  # the time that it usually took to enter a barrier
    host_bound = False  # making the calls took most of its last block, so the device may have waited for them
    found_wrong = False  # some check has found wrong data

    def prepare(self) -> None:
        """Allocates, binds and fills."""

    def run(self, block: int, of: Round) -> Sequence[float]:
        """Runs one block. Returns the seconds for one operation: one figure, or one for each operation."""
        return ()

    def verify(self) -> V | None:
        """Checks the data, and returns all that rank 0 needs besides the times."""
        return None

    def row_error(self, error: Exception) -> RowError | None:
        """What this exception means for the row; None where it ends the run."""
        return None


@dataclass(frozen=True)
class RoundReport:
    """One rank's answer to a round."""

    times_s: list[float]
    only_sends: bool
    entry_s: float
    error: RowError | None
    host_bound: bool = False
    found_wrong: bool = False


@dataclass
class RowState(Generic[V]):
    """All that is known of a row so far. Only rank 0's is filled in."""

    number: int
    started_at: str
    groups: Sequence[Samples]
    latest: list[RoundReport] = field(default_factory=list)  # each rank's report of the last round
    errors: dict[int, RowError] = field(default_factory=dict)  # by rank
    verified: dict[int, V] = field(default_factory=dict)  # by rank, what its workload's `verify` returned
    metrics: list[Metric] = field(default_factory=list)
    counters: dict[tuple[int, ...], str] = field(default_factory=dict)  # each group's column, by its members

    def stamped(self, row: R, samples: Samples) -> R:
        """The row with when it was measured, the samples behind it, and the counters that rose."""
        row = replace(row, counters=self.counters.get(tuple(samples.members), ""))
        worst_at = utc_time(samples.worst_began_at) if samples.times_s else ""
        return replace(
            row, started_at=self.started_at, worst_at=worst_at, row=self.number, samples_us=samples.stored_us
        )


Orders = Round | Mapping[int, Round]
"""The same for all ranks, or each rank's own. A rank that has none sits the round out."""
Policy = Callable[[RowState[Any]], Iterator[Orders]]
"""Yields each round. When it is resumed, the row's state holds what that round gave."""


@dataclass(frozen=True)
class RowTask(Generic[V]):
    """What the engine needs for one row of each group."""

    workload: Workload[V]
    policy: Policy
    groups: Sequence[Samples]
    subject: str = ""  # named in the progress during this task's turns, so that a crash or hang can be traced to it


class Engine:
    def __init__(
        self, control: Control, host: str, own_rounds: bool = False, counters: CounterObserver | None = None
    ) -> None:
        """`own_rounds` allows a policy to give each rank its own."""
        self._control, self._host, self._own_rounds = control, host, own_rounds
        self._observers: list[Observer] = [RunQueueDelay(), CpuSpeed(), *([counters] if counters else ())]
        self._counters = counters
        self._error: RowError | None = None
        self.rows = 0

    @classmethod
    def of(cls, job: Job, own_rounds: bool = False, short_rows: bool = False) -> "Engine":
        """An engine that also reads the counters. With `short_rows` it reads them now and then, so call `finish`."""
        return cls(job.control, job.me.host, own_rounds, CounterObserver(job, every_row=not short_rows))

    def measure(self, workload: Workload[V], verified: Any, policy: Policy, groups: Sequence[Samples]) -> RowState[V]:
        """Every rank calls this for every row. `verified` is the type that the workload's `verify` returns."""
        return self.measure_in_turns([RowTask(workload, policy, groups)], verified)[0]

    def measure_in_turns(self, tasks: Sequence[RowTask[V]], verified: Any) -> list[RowState[V]]:
        """Measures the candidates of a race. They take turns of one round each, and the order is shuffled every time.

        So a drift or a stall favours none of them. What the observers read goes into the first task's state.
        """
        self.rows += 1
        self._error = None
        states = [RowState[V](self.rows, utc_now(), task.groups) for task in tasks]
        for observer in reversed(self._observers):  # so that the first does not observe the others
            observer.before()
        with collector_paused():
            for task in tasks:
                with self._turn(task, "preparing"):
                    task.workload.prepare()
            self._run_rounds(tasks, states)
            found: list[V | None] = [None] * len(tasks)
            for place, task in enumerate(tasks):
                with self._turn(task, "checking"):
                    found[place] = task.workload.verify()
        read = (metric for observer in self._observers for metric in observer.after())
        mine, first = (found, self._error, self._with_origin(read)), states[0]
        kind = tuple[list[verified | None], RowError | None, list[Metric]]
        for rank, (found, error, metrics) in enumerate(self._control.gather(mine, kind)):
            for state, own in zip(states, found, strict=True):
                if own is not None:
                    state.verified[rank] = own
                if error:
                    state.errors[rank] = error
            first.metrics += metrics
        for observer in self._observers:
            first.metrics = observer.worth_storing(first.metrics)
        if self._counters:
            members = [tuple(group.members) for group in first.groups]
            first.counters = dict(zip(members, self._counters.cells(first.metrics, members), strict=True))
        return states

    def finish(self, records: Sequence[T], groups: Sequence[Sequence[int]]) -> list[T | Metric]:
        """Every rank calls this after its last row. That row's records get the last reading, with the run's totals.

        `groups` has the ranks of each of the rows among them.
        """
        if not self._counters:
            return list(records)
        read = self._control.gather(self._with_origin(self._counters.at_end()), list[Metric])
        metrics = self._counters.worth_storing([metric for own in read for metric in own])
        cells = iter(self._counters.cells(metrics, groups))
        finished: list[Any] = []
        for record in records:
            if isinstance(record, TimedRow) and (cell := next(cells, "")):
                finished.append(replace(record, counters=added(record.counters, cell)))
            else:
                finished.append(record)
        return [*finished, *metrics]

    def _with_origin(self, metrics: Iterable[Metric]) -> list[Metric]:
        return [replace(metric, row=self.rows, host=self._host, rank=self._control.rank) for metric in metrics]

    @contextlib.contextmanager
    def _guarded(self, workload: Workload[V], phase: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failed_at = time.time()
            if (meaning := workload.row_error(error)) is None:
                raise
            log.exception("the row failed while %s", phase)
            self._error = self._error or replace(meaning, phase=phase, at=failed_at)

    def _turn(self, task: RowTask[V], phase: str) -> contextlib.AbstractContextManager[None]:
        if task.subject:
            self._control.barrier()  # so that no rank is still in another candidate's turn
            self._control.progress.mark(phase, task.subject)
        return self._guarded(task.workload, phase)

    def _run_rounds(self, tasks: Sequence[RowTask[V]], states: Sequence[RowState[V]]) -> None:
        running = [self._rounds(task, state) for task, state in zip(tasks, states, strict=True)]
        order = random.Random(self.rows)  # the same on every rank
        while running:
            order.shuffle(running)
            running = [rounds for rounds in running if next(rounds, False)]

    def _rounds(self, task: RowTask[V], state: RowState[V]) -> Iterator[bool]:
        """Runs one round each time that it is resumed."""
        control, workload, operations = self._control, task.workload, 0
        ordered = task.policy(state)
        while True:
            orders = next(ordered, None) if control.rank == 0 else None
            if (own := self._own(orders)) is None:
                return
            times_s: list[float] = []
            began_at = time.time()
            with self._guarded(workload, own.phase):
                for block in () if self._error else own.blocks:
                    control.progress.mark(own.phase, task.subject or None, operation=operations + 1)
                    times_s += workload.run(block, own)
                    operations += block
            report = RoundReport(
                times_s, workload.only_sends, workload.entry_s, self._error, workload.host_bound, workload.found_wrong
            )
            state.latest = control.gather(report, RoundReport)
            if orders is not None:
                _add_samples(state, orders, began_at)
            yield True

    def _own(self, orders: Orders | None) -> Round | None:
        """Hands rank 0's orders to all ranks, and returns this rank's round. None ends the row."""
        if not self._own_rounds:
            return self._control.broadcast(cast(Round, orders), Round | None)
        ranks = range(self._control.size if self._control.rank == 0 else 0)
        return self._control.scatter([None if orders is None else _round_of(orders, r) for r in ranks], Round | None)


def _round_of(orders: Orders, rank: int) -> Round:
    return orders if isinstance(orders, Round) else orders.get(rank, Round("idle"))


def _add_samples(state: RowState[V], orders: Orders, began_at: float) -> None:
    """On rank 0: adds the last round's times to each group's samples."""
    state.errors |= {rank: report.error for rank, report in enumerate(state.latest) if report.error}
    for group in state.groups:
        done, reports = _round_of(orders, group.members[0]), [state.latest[member] for member in group.members]
        if done.phase == TIMING and not any(report.error for report in reports):
            one_a_block = len(reports[0].times_s) == len(done.blocks)
            operations = done.blocks if one_a_block else [1] * sum(done.blocks)
            group.add(
                [report.times_s for report in reports], operations, [report.only_sends for report in reports], began_at
            )


@contextmanager
def collector_paused() -> Iterator[None]:
    """A garbage collection inside a timed block would look like a stall of the network."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
