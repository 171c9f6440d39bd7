"""One rank's side of a sweep's row: its bound calls, the blocks that it times, and what it finds wrong."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

from torch import Tensor

from ccbench.benchmarks.sweep.plan import SweepCase, SweepPlan
from ccbench.collectives.definitions import Shape
from ccbench.collectives.patterns import PERIOD, ExactReduction, Ramp
from ccbench.core.communicator import Communicator, Launch, complete
from ccbench.job.stage import Job
from ccbench.measure import tiles
from ccbench.measure.check import DataCheck, exact_oracle, ramp_oracle
from ccbench.measure.clock import HostClock, captured, in_turn
from ccbench.measure.engine import TIMING, Round, Workload
from ccbench.measure.memory import MOST_SETS, Buffers, set_bytes
from ccbench.measure.policies import Pacing
from ccbench.results.records import Fault

MOST_REPEATS = 16  # of the exact check, for a row with fewer elements than ranks
_FIRST_SET = slice(0, 1)
_PART_BYTES = 2**20  # of --data-csv at a time


@dataclass(frozen=True)
class Checked:
    """What a rank found of its data."""

    fault: Fault | None
    checks: list[str]
    coverage: float | None  # the share of ranks whose loss the exact pattern would show


@dataclass(frozen=True)
class Participant:
    """What a rank keeps from row to row."""

    job: Job
    plan: SweepPlan
    pacing: Pacing
    comm: Communicator
    members: Sequence[int]
    pool: Tensor


def need_bytes(case: SweepCase, shape: Shape) -> int:
    """For one set of buffers, on the rank that needs most."""
    ranks = [Counter(dst for _, dst in case.pairs).most_common(1)[0][0]] if case.pairs else [0, case.root]
    layouts = (case.collective.layout(replace(shape, rank=rank)) for rank in ranks)
    return max(set_bytes(layout, case.dtype, case.placement == "in") for layout in layouts)


class CollectiveWorkload(Workload[Checked]):
    def __init__(self, me: Participant, case: SweepCase, shift: int) -> None:
        """`shift` moves the pattern from row to row, so that what an earlier row left is never right."""
        job, comm, options = me.job, me.comm, me.plan.options
        self._me, self._job, self._case, self._pacing, self._checking = me, job, case, me.pacing, options.check
        self._shape = case.shape(comm.size, comm.rank)
        layout = case.collective.layout(self._shape)
        most_sets = 1 if options.same_buffers or not case.placement else MOST_SETS
        self._buffers = Buffers.cut(me.pool, layout, case.dtype, case.placement == "in", most_sets)
        oracle = exact_oracle(case.dtype, case.op, comm.size, job.device.where)
        self._exact = DataCheck(self._buffers, oracle, me.members, job.me, shift)
        self._fault: Fault | None = None
        self._checks: set[str] = set()
        self._graphs: dict[tuple[int, int], Launch] = {}
        self._next_set = 0
        self._burst_checked = False
        # Only libraries on the host return from a send once it is queued; with --pairs a rank may have nothing to do.
        receives = any(piece.source != comm.rank for piece in layout.pieces)
        self.only_sends = bool(job.device.is_cpu or options.pairs) and not receives

    def prepare(self) -> None:
        comm, bind = self._me.comm, self._case.collective.bind
        self._clock = HostClock(comm.begin_barrier(), self._job.device.drain)
        self._launches = [bind(comm, send, recv, self._shape) for send, recv in self._buffers.pairs()]
        self._exact.prepare(slice(None))

    def _window(self, operations: int) -> slice:
        """The sets of the next block. They were prepared longest ago, and so have left the cache."""
        sets = self._buffers.sets
        start = self._next_set if self._next_set + operations <= sets and not self._pacing.replays else 0
        self._next_set = start + operations
        return slice(start, min(sets, start + operations))

    def _graph(self, window: slice, operations: int) -> Launch:
        key = window.start, operations
        if key not in self._graphs:
            self._graphs[key] = captured(in_turn(self._launches[window], operations))
            complete(self._graphs[key])  # the first replay also uploads the graph
            self._exact.prepare(window)
        return self._graphs[key]

    def _single(self, index: int) -> Launch:
        return self._graph(slice(index, index + 1), 1) if self._pacing.replays else self._launches[index]

    def run(self, block: int, of: Round) -> list[float]:
        times_s = self._time(block, of) if block else [self._clock.time(())]
        self.entry_s = median_low(self._clock.entries_s)
        return times_s

    def _time(self, operations: int, of: Round) -> list[float]:
        window, timed, replays = self._window(operations), self._clock.time, self._pacing.replays
        uses = operations
        if self._pacing.latency and not of.plain:
            singles = [self._single(index) for index in range(window.start, window.stop)]
            times = [timed((launch,)) for launch in in_turn(singles, operations)]
        elif replays and not of.plain:
            uses *= replays
            times = [timed([self._graph(window, operations)] * replays) / uses]
        else:
            times = [timed(in_turn(self._launches[window], operations)) / operations]
        if self._checking:
            # A reduction in place takes its last output for its next input, so a set that was used twice is not right.
            feeds_itself = self._case.collective.reduces and self._buffers.in_place
            if not feeds_itself or uses == window.stop - window.start:
                self._judge(self._exact, window, "timed" if of.phase == TIMING else "exact")
                self._burst_checked |= of.phase == TIMING and operations > 1 and not self._pacing.latency
            self._exact.prepare(window, inputs_too=False)
        return times

    def verify(self) -> Checked:
        coverage = None
        if self._case.placement:
            for _ in range(self._me.plan.convention.exact_checks if self._checking else 0):
                coverage = self._check_exactly()
            if self._checking and not self._burst_checked:
                self._check_burst()
            self._check_ramp()
        elif self._checking:
            self._check_barrier()
        return Checked(self._fault, sorted(self._checks), coverage)

    def _judge(self, check: DataCheck, sets: slice, name: str) -> None:
        self._checks.add(name)
        if fault := check.judge(sets, name):
            # The row counts its worst output, so that it never counts more elements than it has.
            most = max(self._fault.wrong if self._fault else 0, fault.wrong)
            self._fault = replace(self._fault or fault, wrong=most)

    def _run_once(self, check: DataCheck, name: str | None, written: bool = False) -> None:
        """One untimed operation on fresh data. Without a name it is not judged."""
        self._job.progress.mark("checking")
        launch = self._single(0)
        check.prepare(_FIRST_SET)
        if written:
            self._write_data("input", self._buffers.inputs[0])
        self._job.device.drain()
        complete(launch)
        self._job.device.drain()
        if name:
            self._judge(check, _FIRST_SET, name)
        if written and self._buffers.layout.pieces:
            self._write_data("output", self._buffers.outputs[0])

    def _check_exactly(self) -> float:
        """Returns the share of ranks whose loss would have shown.

        Element i of a reduction only depends on rank i % nranks and one other, so a short buffer cannot show every
        rank's loss. Shift the pattern and repeat.
        """
        op, nranks, count = self._case.op, self._shape.nranks, max(1, self._shape.count)
        repeats = min(MOST_REPEATS, math.ceil(nranks / count)) if op else 1
        # The timed blocks have used the row's own shift. Passing the period's end would break the order of ranks.
        first = (self._exact.shift + 1) % (PERIOD // 2)
        for repeat in range(repeats):
            self._run_once(replace(self._exact, shift=first + repeat * count), "exact")
        if not op:
            return 1.0
        return (
            min(1.0, repeats * count / nranks) if ExactReduction(self._case.dtype, op, nranks).shows_lost_rank else 0.0
        )

    def _check_burst(self) -> None:
        """Operations back to back, each on buffers of its own, for a row whose timed ones could not show that.

        Where only one set of buffers fits, they are two operations of half the size.
        """
        self._job.progress.mark("checking")
        case, pool, in_place = self._case, self._me.pool, self._buffers.in_place
        shape = self._shape
        # All ranks must decide alike, and their own buffers may differ in length.
        while shape.count > 1 and 2 * need_bytes(case, shape) > len(pool):
            shape = replace(shape, count=shape.count // 2)
        sets = max(1, min(MOST_SETS, len(pool) // need_bytes(case, shape)))
        buffers = Buffers.cut(pool, case.collective.layout(shape), case.dtype, in_place, sets)
        check = replace(self._exact, buffers=buffers, shift=self._exact.shift + 2)
        launches = [case.collective.bind(self._me.comm, send, recv, shape) for send, recv in buffers.pairs()]
        check.prepare(slice(None))
        self._clock.time(launches)
        self._judge(check, slice(None), "burst")

    def _check_ramp(self) -> None:
        """--data-csv gets the ramp's data even where the ramp cannot judge."""
        about = self._case.dtype, self._case.op, self._shape.nranks
        judging, written = self._checking and Ramp(*about).can_judge, bool(self._me.plan.options.data_csv)
        if judging or written:
            check = replace(self._exact, oracle=ramp_oracle(*about, self._job.device.where), shift=0)
            self._run_once(check, "ramp" if judging else None, written)

    def _write_data(self, side: str, data: Tensor) -> None:
        """For --data-csv, a value a line."""
        plan, case = self._me.plan, self._case
        shared_name = plan.convention.data_file
        name = shared_name or "_".join([*str(case).split(), case.placement, "{side}_{rank}.csv"])
        path = Path(plan.options.data_csv or "", name.format(side=side, rank=self._job.rank))
        with path.open("a" if shared_name else "w") as file:
            for start in range(0, len(data), _PART_BYTES):
                self._job.progress.mark("writing --data-csv")
                values = tiles.decoded(data[start : start + _PART_BYTES], case.dtype)
                lines = {value: f"{value:.20g}\n" for value in set(values)}  # the ramp has few
                file.write("".join(lines[value] for value in values))

    def _check_barrier(self) -> None:
        """No rank may leave before the last has entered; each counts itself in first, and one comes late on purpose."""
        job, launch, members = self._job, self._single(0), self._me.members
        name = f"barrier/{members[0]}/{len(members)}"
        for turn, last in enumerate(dict.fromkeys((members[-1], members[0]))):
            job.progress.mark("checking")
            self._clock.time(())
            if job.rank == last:
                time.sleep(0.02)
            mine = job.control.tally(name, 1)
            complete(launch)
            job.device.drain()
            due = math.ceil(mine / len(members)) * len(members)
            if (absent := due - job.control.tally(name, 0)) > 0 and not self._fault:
                self._fault = Fault(
                    rank=job.rank,
                    host=job.me.host,
                    check="order",
                    offset=turn,
                    expected=f"{len(members)} ranks inside",
                    found=str(len(members) - absent),
                    wrong=1,
                    cause="it left the barrier before all had entered",
                )
        self._checks = {"order"}
