"""One rank's side of a sweep's row: its bound calls, the blocks that it times, and what it finds wrong."""

import copy
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, cycle, islice
from pathlib import Path
from statistics import median_high, median_low

from ccbench.backends.native import Native, one_after_another
from ccbench.benchmarks.sweep.awkward import AWKWARD, CONFIRMING_COUNTS, CountsTried, awkward_count, round_count
from ccbench.benchmarks.sweep.plan import SweepCase, SweepPlan
from ccbench.benchmarks.sweep.row import LONGEST_CALL_US
from ccbench.collectives.definitions import Layout, Shape
from ccbench.collectives.patterns import ExactReduction, Ramp
from ccbench.core.buffers import Buffer, Region
from ccbench.core.communicator import Communicator, Launch, complete
from ccbench.hardware.nccl_log import Choice
from ccbench.job.stage import Job
from ccbench.measure.check import DataCheck, exact_oracle, ramp_oracle
from ccbench.measure.clock import HostClock, in_turn
from ccbench.measure.collective_check import CollectiveCheck
from ccbench.measure.encoding import decoded
from ccbench.measure.engine import TIMING, WARMING_UP, Round, Workload
from ccbench.measure.memory import MOST_SETS, Buffers, set_bytes
from ccbench.measure.policies import Pacing
from ccbench.results.files import LineFile, replacing
from ccbench.results.records import Fault

_BURST_ON_CPU = 4  # operations at most, since each can take a second where ranks outnumber cores
_HELD_BACK_S = 0.05
CHECKS = ("ramp", "exact", "timed", "burst", "order")  # those that run at the row's own count
LIBRARY = "timing the library alone"  # the phase
_MOST_QUEUED = 128  # calls, well within what a device's queue holds
# A row may be host-bound if making the calls takes more than this share of a block, or of a single operation. In a
# block the calls overlap with the device's work, but under --measure latency they add to it, so a small share matters.
_HOST_SHARE, _HOST_SHARE_OF_ONE = 0.7, 0.1
_PART_BYTES = 2**20  # --data-csv converts so many bytes at a time


@dataclass(frozen=True)
class Checked:
    """What a rank reports at the end of a row, besides its samples."""

    fault: Fault | None
    checks: list[str]
    coverage: float | None  # the share of ranks whose loss the exact pattern would show
    issue_s: float = 0.0  # the mean time that the host took to make a timed call
    iterations_s: list[float] = field(default_factory=list)  # each timed iteration, by the device's clock, if asked
    library_s: list[float] | None = None  # samples of the library alone, if it was timed; 0 marks a failed one
    counts: CountsTried | None = None


@dataclass(frozen=True)
class Participant:
    """What a rank keeps from row to row."""

    job: Job
    plan: SweepPlan
    pacing: Pacing
    comm: Communicator
    members: Sequence[int]
    pool: Buffer
    direct: Communicator | None = None  # the same as `comm`, without torch
    keeps_input: bool = False  # a user's functions promise to leave their input unchanged, so that is checked


def need_bytes(case: SweepCase, shape: Shape, unalign: int = 0) -> int:
    """For one set of buffers, on the rank that needs most."""
    ranks = [Counter(dst for _, dst in case.pairs).most_common(1)[0][0]] if case.pairs else [0, case.root]
    layouts = (case.collective.layout(replace(shape, rank=rank)) for rank in ranks)
    return max(set_bytes(layout, case.dtype, case.placement == "in", unalign) for layout in layouts)


class CollectiveWorkload(Workload[Checked]):
    def __init__(self, me: Participant, case: SweepCase, shift: int) -> None:
        """`shift` moves the pattern from row to row, so that what an earlier row left is never right."""
        job, comm, options = me.job, me.comm, me.plan.options
        self._me, self._job, self._case, self._pacing, self._checking = me, job, case, me.pacing, options.check
        self._shape = case.shape(comm.size, comm.rank)
        layout = case.collective.layout(self._shape)
        most_sets = 1 if options.same_buffers or not case.placement else MOST_SETS
        self._memory, self._convention = job.device.memory, me.plan.convention
        if self._convention.rotates_in_largest and case.largest_bytes:
            most_sets = max(1, min(most_sets, (options.max_size or 0) // case.largest_bytes))
        self._buffers = self._cut(layout, most_sets)
        oracle = exact_oracle(case.dtype, case.op, comm.size, self._memory)
        self._exact = DataCheck(self._buffers, oracle, me.members, job.me, shift, me.keeps_input)
        self._check = CollectiveCheck(job, self._exact, case.collective.reduces, self._shape.count)
        self._graphs: dict[tuple[int, int, int], Launch] = {}
        self._next_set = self._longest_block = self._exact_calls = 0
        self._burst_checked = False
        self._issue_s, self._timed_calls = 0.0, 0
        self._iterations_s: list[float] = []
        self._library_s: list[float] | None = None
        self._host_shares: list[float] = []  # for each block, the share of its time that went on making calls
        self._counts = CountsTried(round_count(self._shape.count), own_count=self._shape.count)
        # Only libraries on the host return from a send once it is queued; with --pairs a rank may have nothing to do.
        receives = any(piece.source != comm.rank for piece in layout.pieces)
        self.only_sends = bool(job.device.is_cpu or options.pairs) and not receives

    def _cut(self, layout: Layout, most_sets: int) -> Buffers:
        dtype, in_place = self._case.dtype, self._case.placement == "in"
        return Buffers.cut(self._memory, self._me.pool, layout, dtype, in_place, most_sets, self._convention.unalign)

    def prepare(self) -> None:
        self._bind(self._me.comm)
        self._exact.prepare(slice(None))

    def _bind(self, comm: Communicator) -> None:
        bind = self._case.collective.bind
        begin_barrier, self._barrier = comm.begin_barrier(), comm.barrier()
        self._clock = HostClock(begin_barrier, self._memory.drain, self._barrier if self._job.device.is_cpu else None)
        self._launches = [bind(comm, send, recv, self._shape) for send, recv in self._buffers.pairs()]

    def _window(self, operations: int) -> slice:
        """The sets of buffers for the next block: those prepared longest ago, which have left the cache.

        With 33 sets, blocks of 16 operations take sets 0-15, then 16-31, then 0-15 again. A block of 80 goes round
        all 33. A graph always starts at set 0, so that it is captured only once.
        """
        sets = self._buffers.sets
        start = self._next_set if self._next_set + operations <= sets and not self._pacing.replays else 0
        self._next_set = start + operations
        return slice(start, min(sets, start + operations))

    def _iterations(self, window: slice) -> list[Launch]:
        """The calls of these sets, as the convention groups them and waits for them."""
        launches, each, comm = self._launches[window], self._convention.aggregate, self._me.comm
        if each > 1:
            calls = cycle(launches)
            launches = [comm.together(list(islice(calls, each))) for _ in range(math.lcm(len(launches), each) // each)]
        if waits := self._convention.waits:
            after = [self._memory.drain, *([self._barrier, self._memory.drain] if waits == "all ranks" else [])]
            launches = [one_after_another([launch, *after]) for launch in launches]
        return launches

    def _graph(self, window: slice, iterations: int) -> Launch:
        key = window.start, window.stop, iterations
        if key not in self._graphs:
            self._graphs[key] = self._memory.captured(in_turn(self._iterations(window), iterations))
            complete(self._graphs[key])  # the first replay also uploads the graph
            self._exact.prepare(window)
        return self._graphs[key]

    def _single(self, index: int) -> Launch:
        replayed = self._pacing.replays and self._convention.aggregate == 1
        return self._graph(slice(index, index + 1), 1) if replayed else self._launches[index]

    def run(self, block: int, of: Round) -> list[float]:
        if of.phase == LIBRARY:
            self._library_s = [*(self._library_s or ()), *self._time_library(block, of)]
            return []
        if of.phase in (AWKWARD, CONFIRMING_COUNTS):
            self._check_other_counts(confirming=of.phase == CONFIRMING_COUNTS)
            return []
        self._longest_block = max(self._longest_block, block)
        times_s = self._time(block, of) if block else [self._clock.time(())]
        self.entry_s = median_low(self._clock.entries_s)
        least_share = _HOST_SHARE_OF_ONE if self._pacing.latency else _HOST_SHARE
        self.host_bound = median_high(self._host_shares or [0]) > least_share
        return times_s

    def _time(self, iterations: int, of: Round) -> list[float]:
        """Times one block and checks what it left. Returns one sample, or one for each iteration under latency."""
        each, replays = self._convention.aggregate, self._pacing.replays
        window, calls = self._window(iterations * each), iterations * each
        if self._pacing.latency and not of.plain:
            singles = (
                [self._single(index) for index in range(window.start, window.stop)]
                if each == 1
                else self._iterations(window)
            )
            times = [self._timed([launch], each, of) for launch in islice(cycle(singles), iterations)]
            if self._convention.iteration_times and of.phase == TIMING:
                self._iterations_s += times
        elif replays and not of.plain:
            calls *= replays
            times = [self._timed(in_turn([self._graph(window, iterations)], replays), calls, of)]
        elif self._convention.iteration_times and of.phase == TIMING:
            stamps = self._memory.stamps(iterations + 1)
            stamped = chain.from_iterable(zip(cycle(self._iterations(window)), stamps.launches[1:]))
            times = [self._timed([stamps.launches[0], *stamped], calls, of)]
            self._iterations_s += [stamps.between_s(place, place + 1) / each for place in range(iterations)]
        else:
            times = [self._timed(in_turn(self._iterations(window), iterations), calls, of)]
        if self._checking:
            judged = self._check.after_block(window, calls, "timed" if of.phase == TIMING else "exact")
            back_to_back = calls > 1 and not self._pacing.latency and not self._convention.waits
            self._burst_checked |= judged and of.phase == TIMING and back_to_back
        return times

    def _timed(self, launches: Iterable[Launch], calls: int, of: Round) -> float:
        """Times the launches, which make `calls` calls in all. Returns the seconds for one call."""
        time_s = self._clock.time(launches)
        if of.phase == TIMING:
            self._issue_s += self._clock.issue_s
            self._timed_calls += calls
        if of.phase in (WARMING_UP, TIMING) and not of.plain and self._calls_python:
            waited_for_device = 1e6 * self._clock.issue_s / calls >= LONGEST_CALL_US
            self._host_shares.append(0 if waited_for_device else self._clock.issue_s / time_s)
        return time_s / calls

    @property
    def _calls_python(self) -> bool:
        """Whether each operation passes through Python. On the CPU, that cannot be told from the library's own work."""
        return not (self._job.device.is_cpu or self._pacing.replays or isinstance(self._launches[0], Native))

    @cached_property
    def _through_library(self) -> "CollectiveWorkload | None":
        """This row on the same buffers and with the same check, through the library's own calls."""
        if not self._me.direct:
            return None
        twin = copy.copy(self)
        twin._bind(self._me.direct)
        return twin

    def _time_library(self, iterations: int, of: Round) -> list[float]:
        if twin := self._through_library:
            return twin._time(iterations, of)
        return [0.0 if self._pacing.latency else self._time_queued(min(iterations, _MOST_QUEUED))]

    def _time_queued(self, calls: int) -> float:
        """Pauses the device, queues all calls meanwhile, and times them by the device's clock. Returns seconds a call.

        The device then never waits for the host. Returns 0 if it cannot pause, or if queueing outlasted the pause.
        """
        pause_s = 1e-3 + 2 * calls * self._issue_s / max(1, self._timed_calls)
        if not (pause := self._memory.pause(pause_s)):
            return 0.0
        window, stamps = self._window(calls), self._memory.stamps(2)
        start, end = stamps.launches
        self._clock.time([pause, self._barrier, start, *in_turn(self._launches[window], calls), end])
        if self._checking:
            self._check.after_block(window, calls, "exact")
        return stamps.between_s(0, 1) / calls if self._clock.issue_s < pause_s else 0.0

    def rehearse(self) -> Choice | None:
        """Makes one iteration, untimed, as the row would. Only the first rank of a group learns how NCCL ran it."""
        self.prepare()
        log, each = self._job.paths.log, self._convention.aggregate
        log.new_choices()
        complete(self._single(0) if each == 1 else self._me.comm.together(list(islice(cycle(self._launches), each))))
        self._job.device.drain()
        return next(iter(log.new_choices()), None)

    def verify(self) -> Checked:
        coverage = None
        if self._case.placement:
            if self._checking:
                for _ in range(self._convention.exact_checks):
                    coverage = self._check_exactly()
                if not self._burst_checked:
                    self._check_burst()
            self._check_ramp()
        elif self._checking:
            self._check_barrier()
        self._counts.own_was_wrong = not self._check.failed.isdisjoint(CHECKS)
        issue_s = self._issue_s / max(1, self._timed_calls)
        return Checked(
            self._check.fault,
            sorted(self._check.names),
            coverage,
            issue_s,
            self._iterations_s,
            self._library_s,
            self._counts,
        )

    def _check_exactly(self) -> float:
        """Returns the share of ranks whose loss would have shown."""
        op, nranks, judged = self._case.op, self._shape.nranks, self._check.exactly(self._single(0))
        if not op:
            return 1.0
        return min(1.0, judged / nranks) if ExactReduction(self._case.dtype, op, nranks).shows_lost_rank else 0.0

    def _check_other_counts(self, confirming: bool) -> None:
        """Checks an awkward count, and the row's own if that is awkward too. `confirming` adds a round one."""
        case, own, tried = self._case, self._shape.count, self._counts
        if not (self._checking and case.tries_other_counts):
            return
        counts = {awkward_count(own) or own}
        if own != tried.round_count:
            counts.add(own)
        if confirming:
            counts.add(tried.round_count)
        for count in sorted(counts):
            is_wrong = self._is_wrong_at(count)
            if confirming:
                tried.times_wrong[count] = tried.times_wrong.get(count, 0) + int(is_wrong)
        self.found_wrong = bool(self._check.fault)

    def _is_wrong_at(self, count: int) -> bool:
        shape = replace(self._shape, count=count)
        buffers = self._cut(self._case.collective.layout(shape), 1)
        launch = self._case.collective.bind(self._me.comm, *buffers.pairs()[0], shape)
        self._exact_calls += 1
        shift = self._exact.shift + 2 + self._exact_calls  # the exact check and the burst take the first two
        name = "exact" if count == self._shape.count else f"count {count}"
        mark = partial(self._job.progress.mark, f"checking the count {count} of")
        return self._check.once(replace(self._exact, buffers=buffers, shift=shift), launch, name, mark)

    def _check_burst(self) -> None:
        """Operations back to back, each on buffers of its own, for a row whose timed ones could not show that.

        Where only one set of buffers fits, they are two operations of half the size.
        """
        self._job.progress.mark("checking")
        case, shape, unalign, pool_bytes = self._case, self._shape, self._convention.unalign, self._me.pool.nbytes
        # All ranks must decide alike, and their own buffers may differ in length.
        while shape.count > 1 and 2 * need_bytes(case, shape, unalign) > pool_bytes:
            shape = replace(shape, count=shape.count // 2)
        most_sets = min(_BURST_ON_CPU, max(2, self._longest_block)) if self._job.device.is_cpu else MOST_SETS
        sets = max(1, min(most_sets, self._pacing.longest_burst, pool_bytes // need_bytes(case, shape, unalign)))
        buffers = self._cut(case.collective.layout(shape), sets)
        check = replace(self._exact, buffers=buffers, shift=self._exact.shift + 2)
        launches = [case.collective.bind(self._me.comm, send, recv, shape) for send, recv in buffers.pairs()]
        check.prepare(slice(None))
        self._clock.time(launches)
        self._check.judge(check, slice(None), "burst")

    def _check_ramp(self) -> None:
        """--data-csv gets the ramp's data even where the ramp cannot judge."""
        about = self._case.dtype, self._case.op, self._shape.nranks
        judging, written = self._checking and Ramp(*about).can_judge, bool(self._me.plan.options.data_csv)
        if judging or written:
            check = replace(self._exact, oracle=ramp_oracle(*about, self._memory), shift=0)
            write_input = partial(self._write_data, "input", self._buffers.inputs) if written else lambda: None
            self._check.once(check, self._single(0), "ramp" if judging else None, write_input)
        if written and self._buffers.layout.pieces:
            self._write_data("output", self._buffers.outputs)

    def _write_data(self, side: str, data: Region) -> None:
        """For --data-csv, a value a line."""
        plan, case = self._me.plan, self._case
        shared_name = plan.convention.data_file
        name = shared_name or "_".join([*str(case).split(), case.placement, "{side}_{rank}.csv"])
        path = Path(plan.options.data_csv or "", name.format(side=side, rank=self._job.rank))
        if shared_name:
            with closing(LineFile(str(path))) as shared_file:
                for lines in self._data_lines(data):
                    shared_file.append(lines)
        else:
            with replacing(path) as file:
                file.writelines(lines.encode() for lines in self._data_lines(data))

    def _data_lines(self, data: Region) -> Iterator[str]:
        for start in range(0, data.nbytes, _PART_BYTES):
            self._job.progress.mark("writing --data-csv")
            values = decoded(self._memory.download(*data.part(start, _PART_BYTES)[:3]), self._case.dtype).tolist()
            lines = {value: f"{value:.20g}\n" for value in set(values)}  # the ramp has few
            yield "".join(lines[value] for value in values)

    def _check_barrier(self) -> None:
        """One rank sleeps 50 ms before it enters the barrier, so no rank may be through it sooner than that.

        The sleep begins after every rank has started its clock. First the last rank sleeps, and then the first.
        """
        job, launch, members = self._job, self._single(0), self._me.members
        for turn, last in enumerate(dict.fromkeys((members[-1], members[0]))):
            job.progress.mark("checking")
            began_s = time.monotonic()
            self._clock.time(())
            if job.rank == last:
                time.sleep(_HELD_BACK_S)
            complete(launch)
            job.device.drain()
            if (passed_s := time.monotonic() - began_s) < 0.95 * _HELD_BACK_S and not self._check.fault:
                self._check.fault = Fault(
                    rank=job.rank,
                    host=job.me.host,
                    check="order",
                    offset=turn,
                    expected=f"a wait of {1e3 * _HELD_BACK_S:g} ms for rank {last}",
                    found=f"{1e3 * passed_s:.1f} ms",
                    wrong=1,
                    cause="it left the barrier before all had entered",
                )
        self._check.names = {"order"}
