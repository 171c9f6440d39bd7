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
    """One rank's side of a row. This base is that of a rank which sits the row out."""

    only_sends = False  # its clock stops when its data is queued, and not when it has arrived
    entry_s = 0.0  # the time that it usually took to enter a barrier
    host_bound = False  # making the calls took most of its last block, so the device may have waited for them
    found_wrong = False  # in any check so far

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
    latest: list[RoundReport] = field(default_factory=list)  # each rank's, of the last round
    errors: dict[int, RowError] = field(default_factory=dict)  # by rank, like the next
    verified: dict[int, V] = field(default_factory=dict)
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
    subject: str = ""  # of the progress while it is this task's turn, so that a crash or a hang can be traced to it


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
        """One that reads the counters too. With `short_rows` it does so only now and then, and needs `finish`."""
        return cls(job.control, job.me.host, own_rounds, CounterObserver(job, every_row=not short_rows))

    def measure(self, workload: Workload[V], verified: Any, policy: Policy, groups: Sequence[Samples]) -> RowState[V]:
        """Every rank calls this for every row. `verified` is the type that the workload's `verify` returns."""
        return self.measure_in_turns([RowTask(workload, policy, groups)], verified)[0]

    def measure_in_turns(self, tasks: Sequence[RowTask[V]], verified: Any) -> list[RowState[V]]:
        """Rivals take a round each, in an order that is shuffled anew, so that a drift or a stall favours none.

        The first one's state gets what the observers read.
        """
        self.rows += 1
        self._error = None
        row_states = [RowState[V](self.rows, utc_now(), task.groups) for task in tasks]
        for observer in reversed(self._observers):  # so that the first does not observe the others
            observer.before()
        with collector_paused():
            for task in tasks:
                with self._turn(task, "preparing"):
                    task.workload.prepare()
            self._run_rounds(tasks, row_states)
            found: list[V | None] = [None] * len(tasks)
            for place, task in enumerate(tasks):
                with self._turn(task, "checking"):
                    found[place] = task.workload.verify()
        read = (metric for observer in self._observers for metric in observer.after())
        mine, first = (found, self._error, self._signed(read)), row_states[0]
        kind = tuple[list[verified | None], RowError | None, list[Metric]]
        for rank, (found, error, metrics) in enumerate(self._control.gather(mine, kind)):
            for row_state, own in zip(row_states, found, strict=True):
                if own is not None:
                    row_state.verified[rank] = own
                if error:
                    row_state.errors[rank] = error
            first.metrics += metrics
        for observer in self._observers:
            first.metrics = observer.worth_storing(first.metrics)
        if self._counters:
            members = [tuple(group.members) for group in first.groups]
            first.counters = dict(zip(members, self._counters.cells(first.metrics, members), strict=True))
        return row_states

    def finish(self, records: Sequence[T], groups: Sequence[Sequence[int]]) -> list[T | Metric]:
        """Every rank calls this after its last row. That row's records get the last reading, with the run's totals.

        `groups` has the ranks of each of the rows among them.
        """
        if not self._counters:
            return list(records)
        read = self._control.gather(self._signed(self._counters.at_end()), list[Metric])
        metrics = self._counters.worth_storing([metric for own in read for metric in own])
        cells = iter(self._counters.cells(metrics, groups))
        finished: list[Any] = [
            replace(record, counters=added(record.counters, cell))
            if isinstance(record, TimedRow) and (cell := next(cells, ""))
            else record
            for record in records
        ]
        return [*finished, *metrics]

    def _signed(self, metrics: Iterable[Metric]) -> list[Metric]:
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
            self._control.barrier()  # no rank is still in its rival's turn
            self._control.progress.mark(phase, task.subject)
        return self._guarded(task.workload, phase)

    def _run_rounds(self, tasks: Sequence[RowTask[V]], row_states: Sequence[RowState[V]]) -> None:
        running = [self._rounds(task, row_state) for task, row_state in zip(tasks, row_states, strict=True)]
        order = random.Random(self.rows)  # the same on every rank
        while running:
            order.shuffle(running)
            running = [rounds for rounds in running if next(rounds, False)]

    def _rounds(self, task: RowTask[V], row_state: RowState[V]) -> Iterator[bool]:
        """Runs one round each time that it is resumed."""
        control, workload, operations = self._control, task.workload, 0
        ordered = task.policy(row_state)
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
            row_state.latest = control.gather(report, RoundReport)
            if orders is not None:
                _count(row_state, orders, began_at)
            yield True

    def _own(self, orders: Orders | None) -> Round | None:
        if not self._own_rounds:
            return self._control.broadcast(cast(Round, orders), Round | None)
        ranks = range(self._control.size if self._control.rank == 0 else 0)
        return self._control.scatter([None if orders is None else _round_of(orders, r) for r in ranks], Round | None)


def _round_of(orders: Orders, rank: int) -> Round:
    return orders if isinstance(orders, Round) else orders.get(rank, Round("idle"))


def _count(row_state: RowState[V], orders: Orders, began_at: float) -> None:
    row_state.errors |= {rank: report.error for rank, report in enumerate(row_state.latest) if report.error}
    for group in row_state.groups:
        done, reports = _round_of(orders, group.members[0]), [row_state.latest[member] for member in group.members]
        if done.phase == TIMING and not any(report.error for report in reports):
            one_a_block = len(reports[0].times_s) == len(done.blocks)
            operations = done.blocks if one_a_block else [1] * sum(done.blocks)
            group.add(
                [report.times_s for report in reports], operations, [report.only_sends for report in reports], began_at
            )


@contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
