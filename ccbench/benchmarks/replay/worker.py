"""A replay on every rank: the whole step, the step in larger buckets, then each kind of call alone."""

import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ccbench.benchmarks.links.assess_quick import assess_quick_scan
from ccbench.benchmarks.links.quick import quick_scan
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_plan
from ccbench.benchmarks.replay.assess import needs_link_scan
from ccbench.benchmarks.replay.calls import CallSequence, Faults, Rank, RankCall
from ccbench.benchmarks.replay.plan import ReplayPlan
from ccbench.benchmarks.replay.row import ReplayRow, unmeasured_rows
from ccbench.benchmarks.replay.workload import JobWorkload, Operation, groups_by_rule, in_larger_buckets
from ccbench.core.errors import UsageError
from ccbench.core.text import counted
from ccbench.core.units import format_memory, format_size
from ccbench.hardware.counter_column import added
from ccbench.job.progress import CONNECTING
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.check import exact_oracle
from ccbench.measure.engine import TIMING, WARMING_UP, Engine, Round, RowState
from ccbench.measure.memory import FreeMemory
from ccbench.measure.policies import Pacing
from ccbench.measure.stats import Samples, spread_pct
from ccbench.results.records import Fault, Metric, Row, with_faults
from ccbench.verdict.assessment_column import cell_of
from ccbench.verdict.noise import rank_test_z

_MOST_KINDS_BESIDES = 32  # this many kinds of call from outside the step are replayed too
_FEWEST_STEPS = 5
_SCAN_S = 30.0  # at most; a healthy scan takes a second or two
_SURE_Z = 2.5  # five samples against five reach it only if they do not overlap
_CPU_ROTATION_BYTES, _DEVICE_ROTATION_BYTES = 2**27, 2**31  # the most memory for further sets of buffers


@dataclass(frozen=True)
class _Script:
    """The workload as rank 0 sends it. The step and the kinds index the operations, which omit groups with a rule."""

    operations: tuple[Operation, ...] = ()
    step: tuple[int, ...] = ()
    kinds: tuple[tuple[int, ...], ...] = ()
    refusal: str = ""

    @classmethod
    def of(cls, workload: JobWorkload, replayed: Iterable[int]) -> "_Script":
        places: dict[Operation, int] = {}

        def listed(operations: Iterable[Operation]) -> tuple[int, ...]:
            return tuple(places.setdefault(each, len(places)) for each in operations)

        step, kinds = listed(workload.step), tuple(listed(workload.kinds[kind].examples) for kind in replayed)
        return cls(tuple(replace(each, groups=()) if each.rule else each for each in places), step, kinds)

    def unpacked(self, nranks: int) -> tuple[list[Operation], list[list[Operation]]]:
        if self.refusal:
            raise UsageError(self.refusal)
        whole = [replace(each, groups=each.groups or groups_by_rule(each.rule, nranks)) for each in self.operations]
        return [whole[place] for place in self.step], [[whole[place] for place in kind] for kind in self.kinds]


def measure(job: Job, plan: ReplayPlan) -> Results:
    plan.vet(job.size)
    script, rows, notes = _Script(), [], list[str]()
    if job.rank == 0:
        try:
            workload, notes = _workload(job, plan)
            replayed = _replayed_kinds(job, workload, notes)
            every = unmeasured_rows(workload, plan.analysis)
            script, rows = _Script.of(workload, replayed), [every[kind] for kind in replayed]
        except UsageError as error:
            script = _Script(refusal=str(error))
    step, kinds = job.control.broadcast(script, _Script).unpacked(job.size)
    free_memory = FreeMemory.agreed(job)
    # A bucket takes at most a sixteenth of the free memory, rounded down to a power of two.
    bucket_bytes = min(plan.options.bucket, 2 ** max(0, (free_memory.free_bytes // 16).bit_length() - 1))
    bucketed = in_larger_buckets(step, bucket_bytes)
    sequences = [step, bucketed, *kinds]
    pool_bytes = _pool_bytes(job, sequences, free_memory)
    yield Planned(len(kinds), tuple(notes))

    operations = dict.fromkeys(operation for sequence in sequences for operation in sequence)
    runner = _Replayer(job, operations, pool_bytes, plan.options.samples)
    whole, state = runner.measure("the step", step, _FEWEST_STEPS)
    in_buckets, step_states = None, [state]  # the steps have no row, so the first row takes their counters
    if len(bucketed) < len(step):
        in_buckets, state = runner.measure("the step in larger buckets", bucketed, _FEWEST_STEPS)
        step_states.append(state)
    for state in step_states:
        yield from (metric for metric in state.metrics if metric.source != "cpu")
    measured: list[ReplayRow] = []
    for place, examples in enumerate(kinds):
        samples, state = runner.measure(f"{examples[0].test} {format_size(examples[0].size_bytes)}", examples)
        if job.rank:
            continue
        time_us, calls = 1e6 * samples.median_s / len(examples), len(examples)
        row = replace(
            rows[place],
            time_us=time_us,
            busbw_GBps=replace(examples[0], size_bytes=rows[place].size_bytes).busbw_GBps(time_us),
            spread_pct=spread_pct(samples.times_s),
            step_us=1e6 * whole.median_s,
            step_worst_us=1e6 * max(whole.times_s),
            bucket_bytes=bucket_bytes if in_buckets else None,
            bucketed_step_us=1e6 * in_buckets.median_s if in_buckets else None,
            buckets_gain=bool(in_buckets and rank_test_z(whole.times_s, in_buckets.times_s) >= _SURE_Z),
            backend=job.backend.name,
            device=job.device.kind,
            hosts=",".join(job.topology.hosts_of(range(job.size))),
            shared_device=job.shares_device,
            statistic="median",
            ranks_time="max",
        )
        row = state.stamped(row, replace(samples, times_s=[time_s / calls for time_s in samples.times_s]))
        if place == 0:
            cells = [cell for step_state in step_states for cell in step_state.counters.values()]
            row = replace(row, counters=added(row.counters, *cells))
        row = with_faults(row, runner.faults_of(examples[0], [kind[0] for kind in kinds]), job.size)
        measured.append(row)
        if place < len(kinds) - 1:  # the last one waits for the counters' last reading, and for the scan
            yield row
        yield from state.metrics
    last = runner.finish(measured[-1:]) if kinds else []
    runner.close()
    del runner  # and with it the buffers
    cell = yield from _link_scan(job, bool(measured) and needs_link_scan(measured))
    yield from (replace(row, link_scan=cell) if isinstance(row, ReplayRow) else row for row in last)


def _link_scan(job: Job, is_needed: bool) -> Generator[Any, None, str]:
    """Scans the links if rank 0 says that it `is_needed`. Rank 0 returns the column `link_scan`."""
    if not job.control.broadcast(is_needed):
        return ""
    job.device.release_cached()
    plan = quick_plan(job.device.is_cpu)
    rows = yield from quick_scan(job, plan, time.monotonic() + _SCAN_S)
    cluster = QuickCluster.of(job.topology, plan.options, job.device.is_cpu)
    return "" if job.rank else cell_of(assess_quick_scan(rows, cluster))


def measure_step(job: Job, plan: ReplayPlan) -> tuple[Samples, list[Fault]]:
    """The whole step alone, of a workload file that every rank has read."""
    workload = plan.workload_for(job.size)
    _replayed_kinds(job, workload, [])  # refuses what the backend lacks
    step, _ = job.control.broadcast(_Script.of(workload, ()), _Script).unpacked(job.size)
    runner = _Replayer(job, dict.fromkeys(step), _pool_bytes(job, [step], FreeMemory.agreed(job)), _FEWEST_STEPS)
    samples, state = runner.measure("the step", step)
    runner.close()
    return samples, [next(iter(faults.values())) for faults in state.verified.values() if faults]


def _workload(job: Job, plan: ReplayPlan) -> tuple[JobWorkload, list[str]]:
    analysis = plan.analysis
    if (nranks := analysis.workload.nranks) == job.size:
        return analysis.workload, list(analysis.notes)
    note = f"rescaled from {nranks} ranks to {job.size}: groups keep their rule, and calls their size"
    return plan.workload_for(job.size), [*analysis.notes, note]


def _replayed_kinds(job: Job, workload: JobWorkload, notes: list[str]) -> list[int]:
    """The places of the kinds to replay: all in the step, and the largest of the others that the backend can run."""
    lacking = {}
    for place, kind in enumerate(workload.kinds):
        call = max(kind.examples, key=lambda example: example.size_bytes)
        if call.dtype and (first := RankCall.of(call, job, call.groups[0][0])):
            count = max(first.layout.send_count, first.layout.recv_count) if call.splits else first.shape.count
            lacking[place] = job.backend.lacks(first.dtype, first.op, count, call.test)
        if kind.calls_a_step and lacking.get(place):
            raise UsageError(f"the step's {call.test} cannot run: {lacking[place]}; change its dtype or the backend")
    besides = [place for place, kind in enumerate(workload.kinds) if not kind.calls_a_step]
    possible = sorted((p for p in besides if not lacking.get(p)), key=lambda p: -workload.kinds[p].total_bytes)
    if left_out := set(besides) - set(possible[:_MOST_KINDS_BESIDES]):
        notes.append(f"not replayed: {counted(len(left_out), 'row')} from outside the step; --analyze lists all")
    return [place for place in range(len(workload.kinds)) if place not in left_out]


def _needs(job: Job, sequence: Iterable[Operation]) -> list[tuple[int, int]]:
    """For each of this rank's operations, the bytes of a set of buffers and the number of its calls."""
    calls = ((RankCall.of(operation, job, job.rank), uses) for operation, uses in Counter(sequence).items())
    return [(call.set_bytes, uses) for call, uses in calls if call]


def _pool_bytes(job: Job, sequences: Sequence[Sequence[Operation]], free_memory: FreeMemory) -> int:
    """The size of the memory from which all buffers are cut.

    It must hold the largest call. Up to half of the free memory, it also gives each of a step's calls buffers of its
    own, and small calls several sets of them, so that every timed call can be checked.
    """
    needs = [_needs(job, sequence) for sequence in sequences]
    largest = max((nbytes for own in needs for nbytes, _ in own), default=1)
    needed = job.control.decide(2 * largest if free_memory.on_cpu else largest, max)  # gloo and MPI stage another copy
    if needed > free_memory.free_bytes:
        free = format_memory(free_memory.free_bytes)
        lack = f"{format_memory(needed)} on a rank, and {free} are free on {free_memory.host}"
        raise UsageError(f"the workload's largest call needs {lack}; lower its size in a workload file")
    apart = max(sum(nbytes for nbytes, _ in own) for own in needs)
    rotating = max(sum(nbytes * max(uses, Pacing.usual_operations) for nbytes, uses in own) for own in needs)
    rotating = min(rotating, _CPU_ROTATION_BYTES if free_memory.on_cpu else _DEVICE_ROTATION_BYTES)
    wanted = max(apart, rotating)
    return max(largest, min(wanted, free_memory.free_bytes // 2))


def _policy(pacing: Pacing, samples: int | None, fewest: int, state: RowState[Faults]) -> Iterator[Round]:
    """The first pass may connect or load kernels, and the second tells how long one takes."""
    yield Round(WARMING_UP, [1, 1])
    pass_s = max(report.times_s[-1] for report in state.latest)
    while not samples and (blocks := pacing.after(state.groups, pass_s)):
        yield Round(TIMING, blocks)
    if (lacking := (samples or fewest) - len(state.groups[0].times_s)) > 0:
        yield Round(TIMING, [pacing.block(pass_s)] * lacking)


class _Replayer:
    def __init__(self, job: Job, operations: Iterable[Operation], pool_bytes: int, samples: int | None) -> None:
        self._job, self._engine, self._samples = job, Engine.of(job, short_rows=True), samples
        self._pacing = Pacing(None, timeout_s=job.settings.timeout)
        self._faults: dict[Operation, dict[int, Fault]] = defaultdict(dict)  # by rank
        memory = job.device.memory
        calls = [call for operation in operations if (call := RankCall.of(operation, job, job.rank))]
        comms = {}
        for members in dict.fromkeys([tuple(range(job.size)), *(call.members for call in calls)]):
            job.progress.mark(CONNECTING, "")
            comms[members] = job.connect(members)
        job.progress.mark("allocating")
        patterns = {(call.dtype, call.op, len(call.members)) for call in calls}
        oracles = {pattern: exact_oracle(*pattern, memory) for pattern in patterns}
        self._me = Rank(job, comms, memory.allocate(pool_bytes), oracles)

    def measure(self, subject: str, sequence: Sequence[Operation], fewest: int = 0) -> tuple[Samples, RowState[Faults]]:
        job = self._job
        job.progress.mark("preparing", subject)
        longest = max(1, Pacing.usual_operations // len(sequence))  # passes in a block
        needs, sets = _needs(job, sequence), longest * len(sequence)
        while sum(nbytes * min(sets, uses * longest) for nbytes, uses in needs) > self._me.pool.nbytes:
            sets //= 2
        sets = job.control.decide(sets, min)  # if one rank's calls share buffers, no rank can check the timed calls
        # A reduction in place can only be checked if no set is used twice in a block.
        longest = max(1, min(longest, sets // max(Counter(sequence).values())))
        policy = partial(_policy, replace(self._pacing, most_operations=longest), self._samples, fewest)
        samples, calls = Samples(range(job.size)), CallSequence(self._me, sequence, sets, longest, self._engine.rows)
        state = self._engine.measure(calls, Faults, policy, [samples])
        for rank, faults in state.verified.items():
            for place, fault in faults.items():
                self._faults[sequence[place].kind].setdefault(rank, fault)
        return samples, state

    def faults_of(self, example: Operation, all_rows: Sequence[Operation]) -> list[Fault]:
        """A row's wrong data, one fault for each rank. It includes what its calls had in the step, and in buckets."""
        own, sizeless = dict(self._faults.get(example.kind, {})), replace(example.kind, size_bytes=0)
        for kind, faults in self._faults.items():
            if replace(kind, size_bytes=0) == sizeless and not any(kind == row.kind for row in all_rows):
                own = faults | own
        return [own[rank] for rank in sorted(own)]

    def finish(self, last: Sequence[Row]) -> list[Row | Metric]:
        """The last row, with the counters' last reading."""
        return self._engine.finish(last, [range(self._job.size)])

    def close(self) -> None:
        self._job.leave_together()
        for comm in self._me.comms.values():
            comm.close()
