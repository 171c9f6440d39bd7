"""The sweep: every case of the plan, timed and checked, by all groups at once."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from typing import Any

import torch

from ccbench.benchmarks import data_csv, sweep_rows
from ccbench.benchmarks.case import Case
from ccbench.benchmarks.plan import Sweep
from ccbench.benchmarks.sweep_memory import pool_bytes
from ccbench.benchmarks.sweep_timing import Timing
from ccbench.collectives.patterns import SHIFT
from ccbench.collector import collector_paused
from ccbench.job.join import Job
from ccbench.job.progress import CONNECTING
from ccbench.job.stage import Planned
from ccbench.measure.buffers import MOST_SETS, Buffers
from ccbench.measure.trial import Trial
from ccbench.results.records import SweepRow


def run_sweep(job: Job, sweep: Sweep) -> Iterator[Planned | SweepRow]:
    """Every rank must run it to its end; only rank 0 yields rows."""
    options, backend = sweep.options, job.backend
    if options.graph and not backend.has_graphs:
        raise sweep.settings.refuse(
            "graph", f"needs nccl or nccl-direct, and the backend is {backend.name}; leave it out"
        )
    groups = sweep.groups(job.topology)
    cases = [_as_supported(job, case) for case in sweep.cases(groups, job.device.is_cpu, backend.placements)]
    nbytes = pool_bytes(job, sweep, cases)
    data_csv.make_folder(sweep)
    repeated = (sweep.convention.cycles - 1) * sum(not case.unsupported for case in cases)
    yield Planned((len(cases) + repeated) * len(groups), tuple(_notes(job, sweep, groups)))
    runner = _Runner(job, sweep, groups, nbytes)
    began = time.monotonic()
    for cycle in count():
        for case in cases:
            if not (cycle and case.unsupported):
                rows = runner.measure(case)
                yield from (replace(row, cycle=cycle, elapsed_s=time.monotonic() - began) for row in rows)
            last = case is cases[-1]
            if cycle + last >= sweep.convention.cycles and _time_is_up(job, sweep, cases, time.monotonic() - began):
                runner.close()
                return


def _time_is_up(job: Job, sweep: Sweep, cases: Sequence[Case], elapsed_s: float) -> bool:
    if sweep.options.duration is None or all(case.unsupported for case in cases):
        return True
    return bool(job.control.broadcast(elapsed_s >= sweep.options.duration))


def _as_supported(job: Job, case: Case) -> Case:
    if case.unsupported or not case.placement:
        return case
    # all_to_allv also counts offsets into the whole buffer.
    counts = (n * count if case.collective.name == "all_to_allv" else count for n, count in case.counts.items())
    return replace(case, unsupported=job.backend.lacks(case.dtype, case.op, max(counts), case.collective.name) or "")


def _notes(job: Job, sweep: Sweep, groups: dict[str, tuple[int, ...]]) -> Iterator[str]:
    if all(len(members) == 1 for members in groups.values()):
        yield "ONE RANK: NOTHING CROSSES A LINK. For two ranks on the CPU: ccbench --device cpu --nranks 2"
    if sweep.convention.size_is_input:
        yield "the sizes given mean a rank's input, as in hccl_demo; size_bytes is the larger of input and output"
    if (taking_part := sum(len(members) for members in groups.values())) < job.size:
        yield f"only {taking_part} of the {job.size} ranks take part"


class _Runner:
    def __init__(self, job: Job, sweep: Sweep, groups: dict[str, tuple[int, ...]], nbytes: int) -> None:
        self._job, self._sweep, self._groups = job, sweep, groups
        self._members = next((members for members in groups.values() if job.rank in members), ())
        self._timing = Timing(job, sweep.options, list(groups.values()), sweep.convention.mean_time)
        self._rows = 0
        job.progress.mark(CONNECTING, "")
        self._comm = job.backend.connect(self._members) if self._members else None
        job.progress.mark("allocating")
        self._pool = torch.empty(nbytes if self._members else 0, dtype=torch.uint8, device=job.device.where)

    def close(self) -> None:
        self._job.leave_together()
        if self._comm:
            self._comm.close()

    def measure(self, case: Case) -> list[SweepRow]:
        job, options = self._job, self._sweep.options
        rows = [self._describe(case, name, members) for name, members in self._groups.items()] if job.rank == 0 else []
        if case.unsupported:
            return [replace(row, status="unsupported", reason=case.unsupported) for row in rows]
        self._rows += 1
        job.progress.mark("preparing", str(case))
        with collector_paused():
            trial = self._trial(case)
            samples = self._timing.measure(trial)
            reports = job.control.gather(self._check(trial, case) if trial else None)
        for index, group in enumerate(samples):
            entries_s = {member: reports[member]["entry_s"] for member in group.members}
            row = sweep_rows.with_times(rows[index], case, group, self._sweep.convention.mean_time, entries_s)
            if self._sweep.convention.rank_times:
                row = replace(row, rank_times_us=tuple(time_s * 1e6 for time_s in group.rank_means_s))
            checked = [reports[member] for member in group.members]
            rows[index] = sweep_rows.with_checks(row, checked) if options.check else replace(row, status="unchecked")
        return rows

    def _describe(self, case: Case, name: str, members: Sequence[int]) -> SweepRow:
        job, options = self._job, self._sweep.options
        template = SweepRow(
            test="",
            backend=job.backend.name,
            device=job.device.where.type,
            nranks=len(members),
            group=name,
            hosts=",".join(job.topology.hosts_of(members)),
            measure=options.measure,
            graph=options.graph,
            shared_device=job.shares_device,
        )
        return sweep_rows.describe(template, case, members, split=bool(options.split))

    def _trial(self, case: Case) -> Trial | None:
        if not self._comm:
            return None
        options, comm = self._sweep.options, self._comm
        shape = case.shape(comm.size, comm.rank)
        most_sets = 1 if options.same_buffers or not case.placement else MOST_SETS
        buffers = Buffers.cut(self._pool, case.collective.layout(shape), case.dtype, case.placement == "in", most_sets)
        shift = self._rows * SHIFT
        return Trial(
            self._job, comm, self._members, case.collective, shape, buffers, self._timing.pacing, options.check, shift
        )

    def _check(self, trial: Trial, case: Case) -> dict[str, Any]:
        options = self._sweep.options
        if not case.placement:
            if options.check:
                trial.check_barrier(f"barrier/{self._members[0]}/{len(self._members)}", self._members)
        else:
            for _ in range(self._sweep.convention.exact_checks if options.check else 0):
                trial.check_exactly()
            write = partial(data_csv.write, self._job, self._sweep, case, trial.buffers)
            trial.check_ramp(write if options.data_csv else None)
        return {
            "fault": asdict(trial.fault) if trial.fault else None,
            "checks": sorted(trial.checks),
            "coverage": trial.coverage,
            "entry_s": min(trial.stopwatch.entries_s),
        }
