"""The sweep: every case of the plan, timed and checked, by all groups at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from ccbench.benchmarks.sweep.awkward import awkward_count, round_count
from ccbench.benchmarks.sweep.plan import Groups, SweepCase, SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.runner import RowRunner
from ccbench.benchmarks.sweep.workload import need_bytes
from ccbench.core.text import counted
from ccbench.core.topology import Group
from ccbench.core.units import format_memory, format_size
from ccbench.implementations.implementation import Implementation
from ccbench.job.stage import Extended, Job, Planned, Results
from ccbench.measure.memory import MOST_SETS, FreeMemory

_LEAST_POOL_BYTES = 2**16  # so that even the smallest operations can be checked back to back
# The most memory that rotating buffers take. On a CPU less outruns the caches, and every page must be faulted in.
_ROTATION_BYTES, _ROTATION_ON_CPU_BYTES = 2 * 10**9, 2**28


def refuse_what_the_backend_lacks(job: Job, sweep: SweepPlan) -> None:
    options, backend = sweep.options, job.backend
    if options.graph and not backend.has_graphs:
        raise sweep.settings.refuse(
            "graph", f"needs nccl or nccl-direct, and the backend is {backend.name}; leave it out"
        )
    if options.register and options.register not in backend.registrations:
        lack = (
            "needs a newer NCCL" if backend.registrations else f"needs nccl-direct, and the backend is {backend.name}"
        )
        raise sweep.settings.refuse("register", f"{lack}; leave it out")


def measure(job: Job, sweep: SweepPlan) -> Results:
    """Every rank must run it to its end; only rank 0 yields rows."""
    refuse_what_the_backend_lacks(job, sweep)
    options, groups, free_memory = sweep.options, sweep.groups_of(job), FreeMemory.agreed(job)
    sweep, lowered = _lowered_to_fit(job, sweep, groups, free_memory)
    cases = supported_cases(job, sweep, groups)
    nbytes = pool_bytes(sweep, cases, free_memory)
    _make_data_folder(sweep)
    repeated = (sweep.convention.cycles - 1) * sum(not case.unsupported for case in cases)
    sizes = {"min_size": sweep.options.min_size, "max_size": sweep.options.max_size} if lowered else {}
    yield Planned((len(cases) + repeated) * len(groups), (*notes(job, sweep, groups), *lowered), sizes)
    if options.scale:
        yield from _scale(RowRunner(job, sweep, nbytes), _steps(sweep, groups), cases)
        return
    runner = RowRunner(job, sweep, nbytes)
    runner.connect(groups)
    rows = 0
    for cycle, case in ((cycle, case) for cycle in count() for case in cases):
        records = list(runner.measure(case, cycle)) if cycle == 0 or not case.unsupported else []
        rows += sum(isinstance(record, SweepRow) for record in records)
        cycles_done = cycle + 1 if case is cases[-1] else cycle
        finished = cycles_done >= sweep.convention.cycles and _time_is_up(job, sweep, cases, runner.clock.elapsed_s)
        if options.duration and cycles_done:  # one more row is planned until the end, so that a cut file is incomplete
            yield Extended(rows if finished else rows + 1)
        yield from runner.finish(records) if finished else records
        if finished:
            break
    if sweep.convention.memory_report:
        yield from runner.memory_report()
    runner.close()


def _steps(sweep: SweepPlan, groups: Groups) -> list[Groups]:
    """The groups that measure at once. Those of --scale overlap, and so take turns."""
    return [{group: members} for group, members in groups.items()] if sweep.options.scale else [groups]


def _scale(runner: RowRunner, steps: Sequence[Groups], cases: Sequence[SweepCase]) -> Results:
    """Efficiency is busBW over that of the first step that crosses the network."""
    first_GBps: dict[int, float] = {}
    for groups in steps:
        runner.connect(groups)
        for place, case in enumerate(cases):
            records = list(runner.measure(case, 0))
            is_last = groups is steps[-1] and case is cases[-1]
            for record in runner.finish(records) if is_last else records:
                if isinstance(record, SweepRow) and record.busbw_GBps and (record.nhosts or 0) > 1:
                    busbw_GBps = (record.without_host or record).busbw_GBps or record.busbw_GBps
                    share = busbw_GBps / first_GBps.setdefault(place, busbw_GBps)
                    record = replace(record, efficiency_pct=100 * share)
                yield record
        runner.close()


def rehearse(job: Job, sweep: SweepPlan) -> Results:
    """For --explain: each row's operation once, in workers whose library logs every call."""
    refuse_what_the_backend_lacks(job, sweep)
    groups, free_memory = sweep.groups_of(job), FreeMemory.agreed(job)
    sweep, _ = _lowered_to_fit(job, sweep, groups, free_memory)
    cases = supported_cases(job, sweep, groups)
    runner = RowRunner(job, sweep, pool_bytes(sweep, cases, free_memory))
    for step in _steps(sweep, groups):
        runner.connect(step)
        yield from (record for case in cases if not case.unsupported for record in runner.rehearse(case))
        runner.close()


def supported_cases(job: Job, sweep: SweepPlan, groups: Groups) -> list[SweepCase]:
    cases, backend = sweep.cases(groups, job.device.is_cpu, job.backend.placements), Implementation("", job)
    return as_supported(cases, lambda some: [lack_of(backend, case, groups) for case in some])


def as_supported(cases: Sequence[SweepCase], lacks: Callable[[Sequence[SweepCase]], list[str]]) -> list[SweepCase]:
    """Marks the cases that cannot run. For each case that it is given, `lacks` returns the reason, or "" if it can."""
    awkward_lacks = lacks([case.at(awkward_count) for case in cases])
    round_lacks = lacks([case.at(round_count) for case in cases])
    return [
        replace(case, unsupported=lack, tries_other_counts=bool(case.placement) and not any(other_lacks))
        for case, lack, *other_lacks in zip(cases, lacks(cases), awkward_lacks, round_lacks, strict=True)
    ]


def _lowered_to_fit(job: Job, sweep: SweepPlan, groups: Groups, free_memory: FreeMemory) -> tuple[SweepPlan, list[str]]:
    """For nccl-tests' convention: lowers the largest size to a power of two that fits. Returns a note if it did."""
    if not sweep.convention.lowers_sizes:
        return sweep, []
    options = sweep.options

    def fits(size: int) -> bool:
        cases = supported_cases(job, replace(sweep, options=replace(options, size=(size,))), groups)
        return max(_with_scratch(sweep, case, free_memory) for case in cases) <= free_memory.free_bytes

    size = asked = options.max_size or 0
    while size > 1 and not fits(size):
        size = 2 ** ((size - 1).bit_length() - 1)
    if size == asked:
        return sweep, []
    free = format_memory(free_memory.free_bytes)
    note = f"the largest size is lowered to {format_size(size)}, to fit the {free} that are free"
    options = replace(options, max_size=size, min_size=min(options.min_size or size, size))
    return replace(sweep, options=options), [note]


def _time_is_up(job: Job, sweep: SweepPlan, cases: Sequence[SweepCase], elapsed_s: float) -> bool:
    if sweep.options.duration is None or all(case.unsupported for case in cases):
        return True
    return bool(job.control.broadcast(elapsed_s >= sweep.options.duration))


def lack_of(implementation: Implementation, case: SweepCase, groups: Groups) -> str:
    """Why the implementation cannot run this case on one of the groups; empty if it can on all."""
    if case.unsupported or (not case.placement and implementation.functions is None):
        return implementation.missing or case.unsupported
    test = case.collective.name
    for members in groups.values():
        nranks = len(members)
        count = case.counts[nranks] * (nranks if test == "all_to_allv" else 1)  # its offsets count the whole buffer
        if lack := implementation.lacks(test, case.dtype, case.op, count, case.size_bytes(nranks), members):
            return lack
    return ""


def notes(job: Job, sweep: SweepPlan, groups: dict[Group, tuple[int, ...]]) -> Iterator[str]:
    if all(len(members) == 1 for members in groups.values()):
        if job.size == 1:
            yield "ONE RANK: NOTHING CROSSES A LINK. For two CPU ranks: --device cpu --nranks 2"
        else:
            yield "ONE RANK IN EACH GROUP: NOTHING CROSSES A LINK. Start more, or leave out `split`"
    if sweep.convention.size_is_input:
        yield "the sizes given mean a rank's input, as in hccl_demo; size_bytes is the larger of input and output"
    nhosts = max(job.topology.nodes) + 1
    if beyond := [str(step) for step in sweep.options.scale or () if isinstance(step, int) and step > nhosts]:
        yield f"the job has {counted(nhosts, 'host')}, so --scale leaves out {', '.join(beyond)}"
    if (taking_part := len({rank for members in groups.values() for rank in members})) < job.size:
        yield f"only {taking_part} of the {job.size} ranks take part"


def _make_data_folder(sweep: SweepPlan) -> None:
    """On every rank, since hosts need not share it."""
    if folder := sweep.options.data_csv:
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            problem = f"cannot be used as a folder: {error.strerror}; name one that you can write"
            raise sweep.settings.refuse("data_csv", problem) from None


def _need_bytes(sweep: SweepPlan, case: SweepCase) -> int:
    return max(need_bytes(case, case.shape(nranks), sweep.convention.unalign) for nranks in case.counts)


def _with_scratch(sweep: SweepPlan, case: SweepCase, free_memory: FreeMemory) -> int:
    """gloo and MPI stage up to another copy of the data."""
    return _need_bytes(sweep, case) + (case.largest_bytes if free_memory.on_cpu else 0)


def pool_bytes(sweep: SweepPlan, cases: Sequence[SweepCase], free_memory: FreeMemory) -> int:
    """The size of the one allocation from which all buffers are cut. It refuses a sweep that does not fit.

    It is the same on every rank, so that all rotate through equally many sets.
    """
    free, on_cpu = free_memory.free_bytes, free_memory.on_cpu
    largest_first = sorted(
        (case for case in cases if not case.unsupported), key=lambda case: case.largest_bytes, reverse=True
    )
    largest_of_kind = {(case.collective.name, case.placement): case for case in reversed(largest_first)}

    with_scratch = partial(_with_scratch, sweep, free_memory=free_memory)
    if (needed := max(map(with_scratch, largest_of_kind.values()), default=0)) > free:
        too_big = min(case.largest_bytes for case in largest_first if with_scratch(case) > free)
        fitting = next((case.largest_bytes for case in largest_first if case.largest_bytes < too_big), None)
        fits = format_size(fitting) if fitting else free_memory.fitting_size(needed / largest_first[0].largest_bytes)
        raise free_memory.refusal(sweep.settings, _key_of_largest_size(sweep), needed, fits)
    one_set = max((_need_bytes(sweep, case) for case in largest_of_kind.values()), default=0)
    most_rotation = _ROTATION_ON_CPU_BYTES if on_cpu else _ROTATION_BYTES
    rotation = 0 if sweep.options.same_buffers else min(MOST_SETS * one_set, most_rotation, free // 4)
    # Rounded up, because a symmetric window must be whole pages.
    return math.ceil(max(one_set, rotation, 1) / _LEAST_POOL_BYTES) * _LEAST_POOL_BYTES


def _key_of_largest_size(sweep: SweepPlan) -> str:
    options = sweep.options
    if options.size:
        return "size"
    return "min_size" if options.min_size and not options.max_size else "max_size"
