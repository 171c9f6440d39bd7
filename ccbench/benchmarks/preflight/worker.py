"""Preflight on every rank: the most telling steps first, for as long as the budget lasts."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator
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
from ccbench.benchmarks.preflight.judged_steps import GEMM_TRIES, gemm_row, links_row, slow_devices
from ccbench.benchmarks.preflight.plan import PreflightPlan
from ccbench.benchmarks.preflight.row import ALL_REDUCE, DOCTOR, GEMM, LINKS, STEPS, PreflightRow
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.runner import RowRunner
from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.benchmarks.sweep.worker import pool_bytes, supported_cases
from ccbench.core.errors import Topic
from ccbench.core.text import counted, joined
from ccbench.core.units import format_memory, format_size
from ccbench.job.progress import STARTING_GEMMS
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.load.monitor import Monitor
from ccbench.measure.load.stage import gemms_on, lack_of_gemms
from ccbench.measure.load.thread import LoadThread, Reading
from ccbench.measure.memory import FreeMemory
from ccbench.results.records import FINE, Run
from ccbench.results.stored import StoredRun
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Given, resolve
from ccbench.verdict.assessment import Assessment, Criteria, remark
from ccbench.verdict.rows import assess_rows

Step = Generator[Any, None, PreflightRow | None]
"""Yields its evidence, and returns its row on rank 0."""

_MOST_RESERVE_S = 1.0  # of the budget, for the workers to end and for the verdict
_GEMM_TRY_S = 0.25
_PARTS_OF_TRANSFER = 8  # the all_reduce is smaller, or one crawling link would leave no time to find it
_ROTATED_SETS = 4  # of the all_reduce's buffers


def check(job: Job, plan: PreflightPlan) -> Results:
    """Every rank runs it to its end. Rank 0's clock decides what there is time for."""
    budget_s = plan.verdict_within_s
    until_s = time.monotonic() + budget_s - min(_MOST_RESERVE_S, budget_s / 3)
    steps = _Steps(job, plan, quick_plan(job.device.is_cpu, plan.settings), until_s)
    buffer_sets(job, steps.scan, steps.size_bytes)  # refuses a size that does not fit
    yield Planned(len(STEPS))
    work: dict[str, Callable[[], Step]] = {
        DOCTOR: steps.doctor,
        ALL_REDUCE: steps.all_reduce,
        GEMM: steps.gemm,
        LINKS: steps.links,
    }
    for name in STEPS:
        began_s = time.monotonic()
        if not job.control.broadcast(began_s < until_s):
            yield PreflightRow.out_of_time(name)
        elif row := (yield from work[name]()):
            yield replace(row, took_s=time.monotonic() - began_s, job_ranks=job.size)


def _run_of(rows: list[Any]) -> StoredRun:
    return StoredRun(run=Run(run_id="", command="preflight"), rows=tuple(rows))


@dataclass(frozen=True)
class _Steps:
    job: Job
    plan: PreflightPlan
    scan: LinksPlan
    until_s: float

    @property
    def size_bytes(self) -> int:
        return self.scan.size_bytes(self.job.device.is_cpu)

    def doctor(self) -> Step:
        rows = [row for row in examine(self.job, DoctorPlan(self.plan.settings)) if isinstance(row, DoctorRow)]
        if self.job.rank:
            return None
        # A host has about a hundred rows, and storing all those of a large job would take much of the budget.
        yield from (row for row in rows if row.status not in FINE)
        found = assess_doctor(_run_of(rows), rows, Criteria(settings=self.plan.settings.values, is_check=True))
        symptoms = [symptom for symptom in found.symptoms if symptom.topic != Topic.HEALTHY]
        passed = sum(row.status == "ok" for row in rows)
        result = f"{passed} of {counted(sum(row.status != 'unchecked' for row in rows), 'check')} passed"
        return PreflightRow.of(DOCTOR, replace(found, symptoms=symptoms), result=result)

    def all_reduce(self) -> Step:
        job, memory = self.job, self.job.device.memory
        size_bytes = max(4, self.size_bytes // _PARTS_OF_TRANSFER)
        given = {"test": "all_reduce", "size": str(size_bytes), "iters": "2", "warmup": "0"}
        sweep = SweepPlan.of(resolve([SweepSettings, JobSettings], [{k: Given(v, "flag") for k, v in given.items()}]))
        groups = sweep.groups_of(job)
        case = supported_cases(job, sweep, groups)[0]
        most_bytes = max(2**16, _ROTATED_SETS * size_bytes)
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
        of_ranks = job.control.gather((connect_s, memory.free_bytes() - free_bytes), tuple[float, int])
        if job.rank:
            return None
        (row,) = rows
        connect_s, freed_bytes = max(seconds for seconds, _ in of_ranks), max(nbytes for _, nbytes in of_ranks)
        # What closing it gave back. On a CPU or a shared device, other processes change the free memory too.
        held_bytes = freed_bytes if freed_bytes > 0 and not (job.device.is_cpu or job.shares_device) else None
        result = joined(
            f"{format_size(row.size_bytes or 0)}, {'wrong' if row.is_wrong else 'right'}"
            + (f" over {row.network}" if row.network else ""),
            f"connected in {connect_s:.2f} s",
            f"holds {format_memory(held_bytes)} on a device" if held_bytes else "",
        )
        found = assess_rows(_run_of(rows), rows, Criteria(is_check=True))
        return PreflightRow.of(ALL_REDUCE, found, result=result, connect_s=connect_s, communicator_bytes=held_bytes)

    def gemm(self) -> Step:
        job = self.job
        yield from ()
        job.progress.mark(STARTING_GEMMS, "")
        if lack := job.control.decide(lack_of_gemms(job.device), max):
            found = Assessment(symptoms=[remark(Topic.REMARK, f"compute was not checked: the GEMM {lack}")])
            return PreflightRow.of(GEMM, found, result="not on this device")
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
        monitor.hear(job.control.gather(load.reading(), Reading))
        return None if job.rank else gemm_row(ranks, monitor.faults(), tflops)

    def _timed_gemms(self, load: LoadThread, flop: int) -> dict[int, list[float]]:
        """All devices at once, and again while one is slow. Only rank 0 gets the figures."""
        job, tflops = self.job, defaultdict[int, list[float]](list)
        job.control.barrier()
        for _ in range(GEMM_TRIES):
            job.progress.mark("timing the GEMM")
            before = load.reading()
            time.sleep(_GEMM_TRY_S)
            after = load.reading()
            own = (after.gemms - before.gemms) * flop / ((after.at_s - before.at_s) or _GEMM_TRY_S) / 1e12
            for rank, rate in enumerate(job.control.gather(own)):
                tflops[rank].append(rate)
            has_suspects = bool(job.inventory and list(slow_devices(job.inventory.ranks, tflops)))
            if not job.control.broadcast(has_suspects and time.monotonic() + _GEMM_TRY_S < self.until_s):
                break
        return tflops

    def links(self) -> Step:
        job = self.job
        rows = yield from quick_scan(job, self.scan, self.until_s)
        return (
            None if job.rank else links_row(rows, QuickCluster.of(job.topology, self.scan.options, job.device.is_cpu))
        )
