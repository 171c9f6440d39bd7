"""One rank's side of one row: its bound calls, the blocks that it times, and what it found wrong."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ccbench.backends.interface import Communicator, Launch, complete
from ccbench.collectives.definitions import Collective
from ccbench.collectives.layout import Shape
from ccbench.collectives.patterns import PERIOD, ExactReduction, Ramp
from ccbench.job.join import Job
from ccbench.measure import loop, oracles
from ccbench.measure.buffers import Buffers
from ccbench.measure.check import Check
from ccbench.measure.pacing import Pacing
from ccbench.results.records import Fault

MOST_REPEATS = 16  # of the exact check, for a row with fewer elements than ranks
_FIRST_SET = slice(0, 1)


class Trial:
    def __init__(
        self,
        job: Job,
        comm: Communicator,
        members: Sequence[int],
        collective: Collective,
        shape: Shape,
        buffers: Buffers,
        pacing: Pacing,
        checking: bool,
        shift: int = 0,
    ) -> None:
        """`shift` differs from row to row, so that what an earlier row left is never right."""
        self.fault: Fault | None = None
        self.checks: set[str] = set()
        self.coverage: float | None = None
        self.stopwatch = loop.Stopwatch(comm.line_up(), job.device.drain)
        self.buffers = buffers
        self.receives = any(piece.source != shape.rank for piece in buffers.layout.pieces)
        self._job, self._shape, self._pacing, self._checking = job, shape, pacing, checking
        self._op = shape.op if collective.reduces else None
        self._feeds_itself = collective.reduces and buffers.in_place
        self._launches = [collective.bind(comm, send, recv, shape) for send, recv in buffers.pairs()]
        self._graphs: dict[tuple[int, int], Launch] = {}
        self._next_set = 0
        self._operations = 0
        oracle = oracles.exact(buffers.dtype, self._op, shape.nranks, job.device.where)
        self._exact = Check(buffers, oracle, members, job.me, shift)
        self._exact.prepare(slice(None))

    def _window(self, operations: int) -> slice:
        """The sets of the next block. They were prepared longest ago, and so have left the cache."""
        sets = self.buffers.sets
        start = self._next_set if self._next_set + operations <= sets and not self._pacing.replays else 0
        self._next_set = start + operations
        return slice(start, min(sets, start + operations))

    def _graph(self, window: slice, operations: int) -> Launch:
        key = window.start, operations
        if key not in self._graphs:
            self._graphs[key] = loop.captured(loop.in_turn(self._launches[window], operations))
            complete(self._graphs[key])  # the first replay also uploads the graph
            self._exact.prepare(window)
        return self._graphs[key]

    def _single(self, index: int) -> Launch:
        return self._graph(slice(index, index + 1), 1) if self._pacing.replays else self._launches[index]

    def block(self, operations: int, phase: str = "timing", plain: bool = False) -> list[float]:
        """Seconds for one operation: one figure, or one each for latency. A `plain` block uses no graph."""
        self._job.progress.mark(phase, operation=self._operations + 1)
        self._operations += operations
        window, timed, replays = self._window(operations), self.stopwatch.time, self._pacing.replays
        uses = operations
        if self._pacing.latency and not plain:
            singles = [self._single(index) for index in range(window.start, window.stop)]
            times = [timed((launch,)) for launch in loop.in_turn(singles, operations)]
        elif replays and not plain:
            uses *= replays
            times = [timed([self._graph(window, operations)] * replays) / uses]
        else:
            times = [timed(loop.in_turn(self._launches[window], operations)) / operations]
        if self._checking:
            if not self._feeds_itself or uses == window.stop - window.start:
                self._judge(self._exact, window, "timed" if phase == "timing" else "exact")
            self._exact.prepare(window, inputs_too=False)
        return times

    def _judge(self, check: Check, sets: slice, name: str) -> None:
        self.checks.add(name)
        if fault := check.judge(sets, name):
            # The row counts its worst output, so that it never counts more elements than it has.
            most = max(self.fault.wrong if self.fault else 0, fault.wrong)
            self.fault = replace(self.fault or fault, wrong=most)

    def _once(self, check: Check, name: str | None, between: Callable[[], object] = lambda: None) -> None:
        self._job.progress.mark("checking", operation=self._operations + 1)
        launch = self._single(0)
        check.prepare(_FIRST_SET)
        between()
        self._job.device.drain()
        complete(launch)
        self._job.device.drain()
        if name:
            self._judge(check, _FIRST_SET, name)

    def check_exactly(self) -> None:
        """Element i hears rank i modulo the ranks, so a row with few elements moves the pattern on and repeats."""
        nranks, count = self._shape.nranks, max(1, self._shape.count)
        repeats = min(MOST_REPEATS, math.ceil(nranks / count)) if self._op else 1
        # A whole period's end would break the rotation; the timed blocks have used the row's own shift.
        first = (self._exact.shift + 1) % (PERIOD // 2)
        for repeat in range(repeats):
            self._once(replace(self._exact, shift=first + repeat * count), "exact")
        deaf = self._op and not ExactReduction(self.buffers.dtype, self._op, nranks).hears_ranks
        self.coverage = 0.0 if deaf else min(1.0, repeats * count / nranks) if self._op else 1.0

    def check_ramp(self, watch: Callable[[str], object] | None = None) -> None:
        """`watch` is called with "input" before the operation and "output" after, even where the ramp cannot judge."""
        about = self.buffers.dtype, self._op, self._shape.nranks
        judging = self._checking and Ramp(*about).can_judge
        if judging or watch:
            check = replace(self._exact, oracle=oracles.ramp(*about, self._job.device.where), shift=0)
            self._once(check, "ramp" if judging else None, lambda: watch and watch("input"))
            if watch:
                watch("output")

    def check_barrier(self, name: str, members: Sequence[int]) -> None:
        """No rank may leave before the last has entered; each counts itself in first, and one comes late on purpose."""
        job, launch = self._job, self._single(0)
        for turn, last in enumerate(dict.fromkeys((members[-1], members[0]))):
            job.progress.mark("checking")
            self.stopwatch.time(())
            if job.rank == last:
                time.sleep(0.02)
            mine = job.control.tally(name, 1)
            complete(launch)
            job.device.drain()
            due = math.ceil(mine / len(members)) * len(members)
            if (absent := due - job.control.tally(name, 0)) > 0 and not self.fault:
                self.fault = Fault(
                    rank=job.rank,
                    host=job.me.host,
                    check="order",
                    offset=turn,
                    expected=f"{len(members)} ranks inside",
                    found=str(len(members) - absent),
                    wrong=1,
                    cause="it left the barrier before all had entered",
                )
        self.checks = {"order"}
