"""Preflight on every rank: the most telling steps first, for as long as the budget lasts."""

import time
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

from ccbench.benchmarks.doctor.assess import assess as assess_doctor
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import DoctorPlan
from ccbench.benchmarks.doctor.worker import examine
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.quick import quick_scan
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_plan
from ccbench.benchmarks.links.worker import buffer_sets
from ccbench.benchmarks.preflight.judged_steps import (
    GEMM_TRIES,
    gemm_row,
    links_row,
    no_gemm_row,
    slow_devices,
    unreached_row,
)
from ccbench.benchmarks.preflight.plan import PreflightPlan
from ccbench.benchmarks.preflight.row import ALL_REDUCE, DOCTOR, GEMM, LINKS, STEPS, PreflightRow
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.runner import RowRunner
from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.benchmarks.sweep.worker import pool_bytes, supported_cases
from ccbench.core.errors import Topic
from ccbench.core.text import counted, joined
from ccbench.core.units import format_memory
from ccbench.job.heartbeat import reserve_s
from ccbench.job.progress import STARTING_GEMMS
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.load.monitor import Monitor
from ccbench.measure.load.operands import operands
from ccbench.measure.load.stage import gemms_on, lack_of_gemms
from ccbench.measure.load.thread import LoadThread, Reading
from ccbench.measure.memory import FreeMemory
from ccbench.results.records import FINE
from ccbench.results.stored import StoredRun
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, resolve
from ccbench.verdict.assessment import Criteria
from ccbench.verdict.rows import assess_rows

Step = Generator[Any, None, PreflightRow | None]
"""Yields its evidence, and returns its row on rank 0."""

_GEMM_TRY_S = 0.25
_ALL_REDUCE_DIVISOR = 8  # the all_reduce is smaller than a transfer, or one crawling link would use up the budget
_ALL_REDUCE_BUFFER_SETS = 4


def check(job: Job, plan: PreflightPlan) -> Results:
    """Every rank runs it to its end. Rank 0's clock decides what there is time for."""
    budget_s = plan.verdict_within_s
    until_s = time.monotonic() + budget_s - reserve_s(budget_s, job.size)
    steps = _PreflightSteps(job, plan, quick_plan(job.device.is_cpu, plan.settings), until_s)
    buffer_sets(job, steps.scan, steps.size_bytes)  # refuses a size that does not fit
    yield Planned(len(STEPS))
    for name in STEPS:
        began_s = time.monotonic()
        if not job.control.broadcast(began_s < until_s):
            yield unreached_row(name)
            continue
        row = yield from steps.run(name)
        if row:
            yield replace(row, took_s=time.monotonic() - began_s, job_ranks=job.size)


@dataclass(frozen=True)
class _PreflightSteps:
    job: Job
    plan: PreflightPlan
    scan: LinksPlan
    until_s: float

    @property
    def size_bytes(self) -> int:
        return self.scan.size_bytes(self.job.device.is_cpu)

    def run(self, name: str) -> Step:
        if name == GEMM:  # it has no evidence to yield
            return self.gemm()
        steps = {DOCTOR: self.doctor, ALL_REDUCE: self.all_reduce, LINKS: self.links}
        return (yield from steps[name]())

    def doctor(self) -> Step:
        rows = [row for row in examine(self.job, DoctorPlan(self.plan.settings)) if isinstance(row, DoctorRow)]
        if self.job.rank:
            return None
        # A host has about a hundred rows, and storing all those of a large job would take much of the budget.
        yield from (row for row in rows if row.status not in FINE)
        criteria = Criteria(settings=self.plan.settings.values, is_check=True)
        found = assess_doctor(StoredRun.of_rows("doctor", rows), rows, criteria)
        symptoms = [symptom for symptom in found.symptoms if symptom.topic != Topic.HEALTHY]
        statuses = [row.status for row in rows if row.status != "unchecked"]
        result = f"{statuses.count('ok')} of {counted(len(statuses), 'check')} passed"
        return PreflightRow.of(DOCTOR, replace(found, symptoms=symptoms), result=result)

    def all_reduce(self) -> Step:
        job, memory = self.job, self.job.device.memory
        size_bytes = max(4, self.size_bytes // _ALL_REDUCE_DIVISOR)
        given = {"test": "all_reduce", "size": str(size_bytes), "iters": "2", "warmup": "0"}
        sweep = SweepPlan.of(resolve([SweepSettings, JobSettings], [{k: Given(v, "flag") for k, v in given.items()}]))
        groups = sweep.groups_of(job)
        case = supported_cases(job, sweep, groups)[0]
        most_bytes = max(2**16, _ALL_REDUCE_BUFFER_SETS * size_bytes)
        runner = RowRunner(job, sweep, min(most_bytes, pool_bytes(sweep, [case], FreeMemory.agreed(job))), brief=True)
        began_s = time.monotonic()
        runner.connect(groups)
        connect_s = time.monotonic() - began_s
        records = runner.finish(list(runner.measure(case, 0)))
        rows = [row for row in records if isinstance(row, SweepRow)]
        yield from records
        yield from job.paths.close_stage(job.control)
        free_bytes = memory.free_bytes()
        runner.close()
        per_rank = job.control.gather((connect_s, memory.free_bytes() - free_bytes), tuple[float, int])
        if job.rank:
            return None
        (row,) = rows
        connect_s, freed_bytes = max(seconds for seconds, _ in per_rank), max(nbytes for _, nbytes in per_rank)
        # It held what closing it gave back. On a CPU or a shared device, other processes change the free memory too.
        held_bytes = freed_bytes if freed_bytes > 0 and not (job.device.is_cpu or job.shares_device) else None
        data = "wrong data" if row.is_wrong else "right data"
        result = joined(
            f"{data} over {row.network}" if row.network else data,
            f"connected in {connect_s:.2f} s",
            f"holds {format_memory(held_bytes)}" if held_bytes else "",
        )
        found = assess_rows(StoredRun.of_rows("run", rows), rows, Criteria(is_check=True))
        return PreflightRow.of(ALL_REDUCE, found, result=result, connect_s=connect_s, communicator_bytes=held_bytes)

    def gemm(self) -> PreflightRow | None:
        job = self.job
        job.progress.mark(STARTING_GEMMS, "")
        # Inside a job, this agreement also ends a worker whose verdict was given without it, before it touches the
        # job's random generator.
        if lack := job.control.decide(lack_of_gemms(job.device), max):
            return no_gemm_row(lack)
        job.progress.mark(STARTING_GEMMS)  # or a rank that hangs here would seem to wait in that agreement
        gemms = gemms_on(job.device)
        load = LoadThread(job.device, gemms)
        try:
            ranks = job.inventory.ranks if job.inventory else ()
            monitor = Monitor(ranks, gemms.shape.flop, job.control.gather(load.earliest, Reading))
            is_timed = not (job.device.is_cpu or job.shares_device)
            tflops = self._timed_gemms(load, gemms.shape.flop) if is_timed else {}
            job.progress.mark("stopping the load")
            load.stop()
        finally:
            load.ask_to_stop()
            operands.cache_clear()  # inside a job, its 160 MiB would otherwise stay for as long as the job runs
        monitor.hear(job.control.gather(load.reading(), Reading))
        return None if job.rank else gemm_row(ranks, monitor.faults(), tflops)

    def _timed_gemms(self, load: LoadThread, flop: int) -> dict[int, list[float]]:
        """Times all devices at once, and again while one is slow. Only rank 0 gets the figures."""
        job, tflops = self.job, defaultdict[int, list[float]](list)
        job.control.barrier()
        for _ in range(GEMM_TRIES):
            job.progress.mark("timing the GEMM")
            before = load.reading()
            time.sleep(_GEMM_TRY_S)
            after = load.reading()
            took_s = (after.at_s - before.at_s) or _GEMM_TRY_S
            own_tflops = (after.gemms - before.gemms) * flop / took_s / 1e12
            for rank, rate in enumerate(job.control.gather(own_tflops)):
                tflops[rank].append(rate)
            has_suspects = bool(job.inventory and list(slow_devices(job.inventory.ranks, tflops)))
            if not job.control.broadcast(has_suspects and time.monotonic() + _GEMM_TRY_S < self.until_s):
                break
        return tflops

    def links(self) -> Step:
        job = self.job
        rows = yield from quick_scan(job, self.scan, self.until_s)
        if job.rank:
            return None
        cluster = QuickCluster.of(job.topology, self.scan.options, job.device.is_cpu)
        return links_row(rows, cluster, self.plan.settings.written())
