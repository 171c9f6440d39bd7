"""Measures one case of a sweep on all groups at once, and makes its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

from ccbench.backends import needs_torch
from ccbench.benchmarks.sweep.awkward import AWKWARD, CONFIRMING_COUNTS, REPEATS, count_that_is_always_wrong
from ccbench.benchmarks.sweep.expected import expected_GBps, rates_of_groups
from ccbench.benchmarks.sweep.plan import Groups, SweepCase, SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.workload import CHECKS, LIBRARY, Checked, CollectiveWorkload, Participant
from ccbench.collectives.definitions import busiest_side
from ccbench.collectives.patterns import SHIFT
from ccbench.core.buffers import Buffer
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import joined
from ccbench.core.topology import Group
from ccbench.core.units import format_memory
from ccbench.hardware.nccl_log import Choice
from ccbench.implementations.implementation import Implementation
from ccbench.job.progress import CONNECTING, LEAVING
from ccbench.job.stage import Job, UntimedColumns
from ccbench.measure.engine import TIMING, WARMING_UP, Engine, Round, RowState, RowTask, Workload
from ccbench.measure.policies import Pacing, RunningClock
from ccbench.measure.stats import Samples, late_rank, least_lateness_s, percentile, spread_pct
from ccbench.results.records import SLOW_SAMPLE, TORCH_NAMES, Metric, SlowGroup, Status, with_faults

T = TypeVar("T")
_CONFIRMING_BARRIERS = 25
_RACE_WARM_UPS = 3  # blocks, so that one stall does not make a candidate look slow
_LEAST_HOST_COST = 1.05  # a row is host-bound only if it takes at least this times the library's own time


def _policy(
    pacing: Pacing,
    warmup: int | None,
    is_full: bool,
    warm_ups_s: dict[str, float],
    name: str,
    state: RowState[Checked],
) -> Iterator[Round]:
    """Orders the rounds of one row: warming up, timing, and then whatever the results call for. It runs on rank 0.

    Only a row that `is_full` gets the library's own time and an awkward count. The candidates of a race share
    `warm_ups_s`. Each enters there, under its name, what an operation took it while it warmed up.
    """

    def is_host_bound() -> bool:
        return any(report.host_bound for report in state.latest)

    def slowest_s(last: int) -> float:
        """An operation's time on the slowest rank. Each rank counts with the quickest of its `last` samples."""
        return max(min(report.times_s[-last:], default=0.0) for report in state.latest)

    # The first operation of a kind or a size may connect, or load a kernel. The second tells how long one takes.
    yield Round(WARMING_UP, [1, 1], plain=True)
    operation_s = slowest_s(1)
    block = replace(pacing, whole=False).block(operation_s)
    if warmup is None and (block > 1 or pacing.replays):  # a block of one has just been run
        yield Round(WARMING_UP, blocks := [block] * (_RACE_WARM_UPS if warm_ups_s else 1))
        operation_s = slowest_s(sum(blocks))
    while warmup:
        yield Round(WARMING_UP, [block := min(warmup, pacing.longest(operation_s))], plain=True)
        operation_s, warmup = min(operation_s, slowest_s(1)), warmup - block
    if warm_ups_s:
        warm_ups_s[name] = operation_s
        while not all(warm_ups_s.values()):
            yield Round("waiting for the other candidates to warm up")
        pacing = pacing.beside(min(warm_ups_s.values()), operation_s)
    if is_host_bound():
        pacing = pacing.for_host_bound
    while blocks := pacing.after(state.groups, operation_s):
        yield Round(TIMING, blocks)
    # One slow block among a few is either a passing stall or the first of a slow group. More blocks tell which.
    if not (pacing.iters or pacing.fixed_blocks) and any(group.has_lone_slow_sample for group in state.groups):
        yield Round(TIMING, pacing.next_round(operation_s, 0, 0, 0.0, 0.0))
    if is_full and is_host_bound():
        yield Round(LIBRARY, pacing.library_blocks(max(group.median_s for group in state.groups)))
    if is_full:
        yield Round(AWKWARD, [1])
    if is_full and any(report.found_wrong for report in state.latest):
        yield Round(CONFIRMING_COUNTS, [1] * REPEATS)
    # A rank seems late. On a busy host it may have entered its few barriers slowly by chance, so try more of them.
    if any(report.entry_s > least_lateness_s(operation_s) for report in state.latest):
        yield Round("in barriers after", [0] * _CONFIRMING_BARRIERS)


class RowRunner:
    def __init__(
        self, job: Job, sweep: SweepPlan, nbytes: int, brief: bool = False, racing: Implementation | None = None
    ) -> None:
        """`nbytes` is the size of the pool from which all buffers are cut.

        A `brief` row has one round of short blocks, for a caller that repeats it. In a race, `racing` is the
        candidate, and `job` has that candidate's backend.
        """
        options = sweep.options
        self._job, self._sweep, self._pool_bytes = job, sweep, nbytes
        self._implementation = racing or Implementation("", job)
        self._is_full = not brief and not sweep.convention.mean_time  # a drop-in does what its tool does
        self._registers = options.register if options.register in job.backend.registrations else None
        latency, whole = options.measure == "latency", sweep.convention.mean_time
        self._pacing = Pacing(
            options.iters, latency, options.graph, job.settings.timeout, sweep.convention.aggregate, whole
        )
        if brief:
            self._pacing = self._pacing.brief
        if racing:
            self._pacing = self._pacing.for_race
        self._pool: Buffer | None = None
        if sweep.convention.default_stream:
            job.device.memory.use_default_stream()

    @cached_property
    def _engine(self) -> Engine:
        """Not used in a race, whose candidates share one engine."""
        return Engine.of(self._job, short_rows=True)

    def connect(self, groups: Groups) -> None:
        """Makes the communicators and the pool for all rows until `close`."""
        job, sweep, memory = self._job, self._sweep, self._job.device.memory
        self._groups, inventory = groups, job.inventory  # only rank 0 has an inventory
        self._rates_GBps = (
            rates_of_groups(inventory.hosts, job.backend.name, job.topology, groups.values()) if inventory else {}
        )
        self._me: Participant | None = None
        job.paths.log.forget_connections()
        self._free_bytes = [memory.free_bytes()]  # read again after connecting, and after allocating
        job.progress.mark(CONNECTING, self._implementation.name)
        if members := next((members for members in groups.values() if job.rank in members), ()):
            comm = job.connect(members)
            self._free_bytes.append(memory.free_bytes())
            job.progress.mark("allocating")
            if self._pool is None:
                self._pool = self._implementation.allocate(comm, self._pool_bytes)
            if self._registers:
                comm.register(self._pool, self._registers)
            self._free_bytes.append(memory.free_bytes())
            keeps_input = self._implementation.functions is not None
            self._me = Participant(job, sweep, self._pacing, comm, members, self._pool, comm.direct(), keeps_input)
        self.clock = RunningClock()

    def finish(self, last: Sequence[T]) -> list[T | Metric]:
        """The records of the last row, with the counters' last reading."""
        return self._engine.finish(last, list(self._groups.values()))

    def memory_report(self) -> Iterator[Finding]:
        free = [*self._free_bytes, self._job.device.memory.free_bytes()]
        taken = [max(0, before - after) for before, after in pairwise(free)]
        if ranks := [own for own in self._job.control.gather(taken) if len(own) == 3]:
            parts = zip(("initialization", "buffers", "collectives"), map(max, zip(*ranks, strict=True)), strict=True)
            text = ", ".join(f"{name} {format_memory(nbytes)}" for name, nbytes in parts)
            yield Finding(topic=Topic.NOTE, text=f"memory taken, the most on any rank: {text}")

    def close(self) -> None:
        self._job.leave_together()
        if self._me:
            self._job.progress.mark(LEAVING, self._implementation.name)
            self._me.comm.close()

    def rehearse(self, case: SweepCase) -> Iterator[UntimedColumns]:
        self._job.progress.mark("explaining", str(case))
        own = CollectiveWorkload(self._me, case, SHIFT).rehearse() if self._me else None
        if chosen := self._job.control.gather(own, Choice | None):
            for group, members in self._groups.items():
                if choice := chosen[members[0]]:
                    columns = {name: getattr(choice, name) for name in ("algorithm", "protocol", "channels")}
                    yield UntimedColumns(self._describe(case, group, members), columns)

    def measure(self, case: SweepCase, cycle: int) -> Iterator[SweepRow | Metric | Finding]:
        if case.unsupported:
            rows = self.unmeasured(case, self._groups, "unsupported", case.unsupported)
            yield from (replace(row, elapsed_s=self.clock.elapsed_s) for row in rows)
            return
        self._job.progress.mark("preparing", str(case))
        task = self.task(case, self._engine.rows, {})
        (state,) = self._engine.measure_in_turns([task], Checked)
        stall_s = self.clock.lap(id(case), task.groups)
        findings = self._job.paths.update(self._job.control)
        for row in self.rows(case, state):
            yield replace(row, cycle=cycle, elapsed_s=self.clock.elapsed_s, stall_s=stall_s if cycle else None)
        yield from state.metrics
        yield from findings

    def task(self, case: SweepCase, rows_before: int, warm_ups_s: dict[str, float]) -> RowTask[Checked]:
        options, groups = self._sweep.options, self._groups if self._job.rank == 0 else {}
        workload = CollectiveWorkload(self._me, case, (rows_before + 1) * SHIFT) if self._me else Workload[Checked]()
        samples = [Samples(members, options.ranks_time) for members in groups.values()]
        policy = partial(_policy, self._pacing, options.warmup, self._is_full, warm_ups_s, self._implementation.name)
        return RowTask(workload, policy, samples)

    def rows(self, case: SweepCase, state: RowState[Checked]) -> Iterator[SweepRow]:
        """On rank 0, one for each group."""
        for group, samples in zip(self._groups, state.groups, strict=False):
            ranks = [state.verified[member] for member in samples.members]
            row = self._with_path(self._describe(case, group, samples.members), samples.members)
            row = self._with_times(state.stamped(row, samples), case, samples, state)
            row = _with_checks(self._with_library_time(row, samples.members, state), ranks)
            yield self._with_wrong_count(row, ranks) if row.is_wrong else row

    def _with_wrong_count(self, row: SweepRow, ranks: Sequence[Checked]) -> SweepRow:
        if not (count := count_that_is_always_wrong([rank.counts for rank in ranks])):
            return row
        versions = self._job.backend.versions()
        library = row.own_impl or joined(row.backend, versions.get(TORCH_NAMES.get(row.backend, row.backend)), by=" ")
        reason = f"{library} is wrong at the count {count} each time, and right at a round one; {row.reason}"
        return replace(row, wrong_at_count=count, reason=reason)

    def unmeasured(self, case: SweepCase, groups: Groups, status: Status, reason: str) -> Iterator[SweepRow]:
        if self._job.rank != 0:
            return
        for group, members in groups.items():
            row = replace(self._describe(case, group, members), status=status, reason=reason)
            # Of an implementation that could not be loaded, we do not know which placement it prefers.
            placement_is_known = self._sweep.options.placement or not self._implementation.missing
            yield row if placement_is_known else replace(row, placement="")

    def _with_library_time(self, row: SweepRow, members: Sequence[int], state: RowState[Checked]) -> SweepRow:
        ranks = [state.verified[member] for member in members]
        if not self._is_full or self._job.device.is_cpu or not needs_torch(row.backend):
            return row
        if any(rank.library_s is None for rank in ranks):  # the calls did not set the pace, so it was not timed again
            return replace(row, bound_by="library")
        samples = Samples(members, row.ranks_time)
        known = [times_s for times_s in zip(*(rank.library_s or () for rank in ranks), strict=False) if all(times_s)]
        if not known:  # every attempt to time the library alone failed
            return replace(row, bound_by="host")
        samples.add(
            list(zip(*known, strict=True)),
            [1] * len(known),
            [state.latest[member].only_sends for member in members],
        )
        if _LEAST_HOST_COST * 1e6 * samples.median_s > (row.time_us or 0):
            return replace(row, bound_by="library")
        p99_us = 1e6 * percentile(samples.times_s, 0.99) if self._pacing.latency else None
        library_us, slow = 1e6 * samples.median_s, SlowGroup.among(samples.times_s)
        slow_us = slow.slowdown * library_us if slow and slow.slowdown >= SLOW_SAMPLE else None
        return replace(row, bound_by="host", library_us=library_us, library_p99_us=p99_us, library_slow_us=slow_us)

    def _with_path(self, row: SweepRow, members: Sequence[int]) -> SweepRow:
        if self._implementation.functions is not None:
            return row  # a user's functions may bypass NCCL, whose log would then describe only our barriers
        columns: dict[str, Any] = self._job.paths.columns(members)
        row = replace(row, **columns)
        if self._job.nics.variables.get("NCCL_PROTO", "").lower() == "simple":
            row = replace(row, protocol="SIMPLE")
        over_tcp = not self._job.nics.direct_ports(self._job.backend.name)
        return replace(row, expected_GBps=expected_GBps(row, self._rates_GBps[tuple(members)], over_tcp))

    def _describe(self, case: SweepCase, group: Group, members: Sequence[int]) -> SweepRow:
        job, options, nranks = self._job, self._sweep.options, len(members)
        named = range(nranks) if options.split or options.scale else members  # as the user names them
        return SweepRow(
            test=case.collective.name,
            backend=job.backend.name,
            device=job.device.kind,
            nranks=nranks,
            nhosts=len({job.topology.nodes[member] for member in members}) if options.scale else None,
            group=str(replace(group, pairs=tuple((named[src], named[dst]) for src, dst in case.pairs or ()))),
            hosts=",".join(job.topology.hosts_of(members)),
            device_name=job.inventory.ranks[members[0]].device_name if job.inventory else "",
            dtype=case.dtype.name if case.placement else "",
            op=case.op or "",
            root=named[case.root] if case.collective.rooted else None,
            placement=case.placement,
            measure=options.measure,
            size_bytes=case.size_bytes(nranks),
            count=case.counts[nranks],
            graph=options.graph,
            shared_device=job.shares_device,
            impl=self._implementation.name,
            statistic="mean" if self._sweep.convention.mean_time else "median",
            ranks_time=options.ranks_time,
            buffers="same" if options.same_buffers else "rotating",
            registered=self._registers or "",
            aggregated=self._pacing.aggregate if self._pacing.aggregate > 1 else None,
            waits=self._sweep.convention.waits,
        )

    def _with_times(self, row: SweepRow, case: SweepCase, samples: Samples, state: RowState[Checked]) -> SweepRow:
        nranks, collective = len(samples.members), case.collective
        time_s = samples.mean_s if row.statistic == "mean" else samples.median_s
        algbw = busbw = None
        if row.size_bytes and not (nranks == 1 and case.placement == "in"):
            algbw = row.size_bytes * busiest_side(case.pairs) / time_s / 1e9
            algbw *= collective.alg_factor(nranks) or 1.0
            to_others = not case.pairs or any(src != dst for src, dst in case.pairs)
            busbw = algbw * collective.bus_factor(nranks) if nranks > 1 and to_others else None
        slow, convention = SlowGroup.among(samples.times_s), self._sweep.convention
        ranks = [state.verified[member] for member in samples.members]
        late = late_rank({member: state.latest[member].entry_s for member in samples.members}, time_s)
        return replace(
            row,
            iters=sum(samples.operations) * convention.aggregate * (1 if self._pacing.latency else max(1, row.graph)),
            rank_times_us=samples.rank_means_us if self._sweep.convention.rank_times else (),
            issue_us=1e6 * ranks[0].issue_s if convention.issue_time else None,
            iteration_times_us=tuple(1e6 * max(each) for each in zip(*(r.iterations_s for r in ranks), strict=True)),
            blocks=len(samples.times_s),
            time_us=time_s * 1e6,
            p99_us=percentile(samples.times_s, 0.99) * 1e6 if self._pacing.latency else None,
            slow_samples=slow.samples if slow else None,
            slow_us=slow.slowdown * samples.median_s * 1e6 if slow else None,
            worst_us=max(samples.times_s) * 1e6,
            spread_pct=spread_pct(samples.times_s),
            algbw_GBps=algbw,
            busbw_GBps=busbw,
            slowest_rank=samples.slowest_rank,
            late_rank=late[0] if late else None,
            late_host=self._job.topology.hosts[late[0]] if late else "",
            late_us=late[1] * 1e6 if late else None,
        )


def _with_checks(row: SweepRow, ranks: Sequence[Checked]) -> SweepRow:
    checks = "+".join(name for name in CHECKS if all(name in rank.checks for rank in ranks))
    if not checks:
        return replace(row, status="unchecked")
    coverage = ranks[0].coverage
    row = replace(row, checks=checks, coverage_pct=None if coverage is None else 100 * coverage)
    return with_faults(row, [rank.fault for rank in ranks if rank.fault], len(ranks))
