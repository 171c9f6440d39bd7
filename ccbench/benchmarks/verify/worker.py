"""Every rank's side. Rank 0 chooses each case and sums up its results; the others run what they are told."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ccbench.benchmarks.verify.case import CONTROL, Case
from ccbench.benchmarks.verify.draw import Abilities, Space, groups_of
from ccbench.benchmarks.verify.ledger import CaseLedger
from ccbench.benchmarks.verify.messages import Scope, SearchOrder, SearchStep
from ccbench.benchmarks.verify.plan import VerifyPlan
from ccbench.benchmarks.verify.result import Result, of_group
from ccbench.benchmarks.verify.runner import Runner, has_own_memory
from ccbench.benchmarks.verify.search import CaseSearch
from ccbench.core.dtypes import DTYPES
from ccbench.core.units import format_memory, format_size
from ccbench.hardware.host import free_memory_bytes
from ccbench.implementations.implementation import Implementation
from ccbench.implementations.opening import open_implementations
from ccbench.job.stage import Interim, Job, Planned, Results

_COPIES = 16  # of the largest case, at worst: its input and output before the calls, after them, and in growing pools
_RECOVER = "recover"  # what rank 0 sends in place of a case, after a rank has raised an error


def run_order(job: Job, plan: VerifyPlan, order: SearchOrder) -> Results:
    """A stage of `ccbench verify`."""
    for step in _steps(job, plan, order, may_compile=not order.retries_hang):
        if step.scope and order.is_first:
            yield _planned(plan, step.scope)
        yield Interim(step)


def run_check(job: Job, plan: VerifyPlan) -> Results:
    """A suite's check. It has one set of workers, so a crash ends the suite and the worker can keep the ledger."""
    ledger = CaseLedger(plan, job.settings, job.topology.hosts, job.device.kind)
    try:
        for step in _steps(job, plan, SearchOrder(), may_compile=False):  # every call has the whole timeout
            if step.scope:
                yield _planned(plan, step.scope)
            yield from ledger.see(step)
    except Exception:
        yield from ledger.rows()  # wrong data must outlive the error
        raise
    yield from ledger.rows()


def _planned(plan: VerifyPlan, scope: Scope) -> Planned:
    is_lowered = not plan.cases and scope.max_bytes < plan.options.max_size
    note = f"the free memory holds buffers of up to {format_size(scope.max_bytes)}, so no case is larger"
    return Planned(len(scope.operations), (note,) if is_lowered else ())


def _steps(job: Job, plan: VerifyPlan, order: SearchOrder, may_compile: bool) -> Iterator[SearchStep]:
    options, implementations = plan.options, _opened(job, plan)
    max_bytes = _fitting_size(job, plan, len(implementations))
    with_control = {**implementations, CONTROL: Implementation(CONTROL, job)}
    runner = Runner(job, with_control, may_compile)

    def connect(case: Case) -> None:
        runner.connect(job.control.broadcast(case))

    def run(case: Case) -> Result:
        results = job.control.gather(runner.run(case), Result)
        if any(result.failure == "raised" for result in results):
            job.control.broadcast(_RECOVER)
            runner.recover(case)
        job.progress.mark("choosing a case", "")  # so that a failure from here on is not this case's
        return of_group(case.ranks, [results[rank] for rank in case.ranks])

    if job.rank:
        _follow(job, runner)
        return

    abilities = {name: _abilities(each, options.graphs) for name, each in with_control.items()}
    groups = groups_of(job.size, options.seed, options.group_size or ())
    given = plan.given_cases(list(implementations))
    wanted = list(dict.fromkeys(case.operation for case in given)) or plan.operations(list(implementations))
    space = Space(options.seed, groups, max_bytes, abilities, wanted)
    operations = {operation: "" if given else space.lacking.get(operation, "") for operation in wanted}
    for case in given:
        operations[case.operation] = operations[case.operation] or space.lacks(case)
    backends = {name: each.job.backend.name for name, each in implementations.items()}
    yield SearchStep(scope=Scope(operations, backends, tuple(groups), space.first_cases, max_bytes), index=order.index)

    search = CaseSearch(space, order, job.size, connect, run)
    if order.trials:
        yield from search.trials()
    elif given:
        yield from search.given(given, options.repeat)
    elif space.first_cases:
        yield from search.drawn(order.ends_at or time.monotonic() + plan.budget_s, options.cases or math.inf)
    yield search.last_step()
    job.control.broadcast(None)
    runner.close()


def _follow(job: Job, runner: Runner) -> None:
    """What every rank but 0 does: it runs each case that rank 0 sends, until that sends None."""
    told: Case | str | None
    while told := job.control.broadcast(None, Case | str | None):
        if isinstance(told, Case):
            case = told
            runner.connect(case)
            job.control.gather(runner.run(case))
        else:
            runner.recover(case)
    runner.close()


def _opened(job: Job, plan: VerifyPlan) -> Mapping[str, Implementation]:
    """By name. By default NCCL is also called directly: torch reduces only in place, and hides some of its bugs."""
    settings = plan.settings
    is_default = not settings.values.get("impl") and job.settings.backend == "auto" and not plan.options.case
    adds_direct = is_default and job.backend.name == "nccl"
    if adds_direct:
        settings = replace(settings, values={**settings.values, "impl": ("nccl", "nccl-direct")})
    opened = open_implementations(job, settings)
    return {each.name or job.backend.name: each for each in opened if not (adds_direct and each.missing)}


def _fitting_size(job: Job, plan: VerifyPlan, pools: int) -> int:
    """The largest buffer to draw. If memory is short, the default is lowered, but a size that was given is refused."""
    sharers = job.local_size if job.shares_device or job.device.is_cpu else 1
    own = min(job.device.memory.free_bytes() // sharers // pools, free_memory_bytes() // job.local_size)
    free_bytes, cases = job.control.decide(own, min), plan.cases
    largest = max((case.total_bytes for case in cases), default=plan.options.max_size)
    fitting = 1 << max(6, (free_bytes // _COPIES).bit_length() - 1)
    if _COPIES * largest <= free_bytes:
        return max(largest, min(plan.options.max_size, fitting))
    if not cases and "max_size" not in plan.settings.given:
        return fitting
    problem = f"needs {format_memory(_COPIES * largest)} for each rank, and {format_memory(free_bytes)} are free"
    raise plan.settings.refuse("case" if cases else "max_size", f"{problem}; {format_size(fitting)} fits")


def _abilities(implementation: Implementation, with_graphs: bool) -> Abilities:
    """A module of functions may declare ALIGN_BYTES and WHOLE_JOB_ONLY, as symmetric memory does."""
    name, functions = implementation.name, implementation.functions
    align_bytes, whole_job_only = getattr(functions, "ALIGN_BYTES", 1), getattr(functions, "WHOLE_JOB_ONLY", False)

    def lacks(case: Case) -> str:
        if case.skewed and has_own_memory(implementation):
            return "memory of an implementation's own may be symmetric, so all ranks must use the same offsets"
        if any(offset * case.element_bytes % align_bytes for offset in (case.input_offset, case.output_offset)):
            return f"{name} takes buffers only at multiples of {align_bytes} bytes"
        if whole_job_only and case.nranks < implementation.job.size:
            return f"{name} is verified only on the whole job"
        dtype = DTYPES[case.dtype or "float"]
        for count in {call.count for call in case.each_call()}:
            size_bytes = count * case.shares * dtype.size_bytes
            if reason := implementation.lacks(case.test, dtype, case.op or None, count, size_bytes, case.ranks):
                return reason
        return ""

    backend = implementation.job.backend
    return Abilities(backend.placements, lacks, with_graphs and backend.has_graphs)
