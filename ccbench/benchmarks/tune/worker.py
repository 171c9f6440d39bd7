"""One trial on every rank: a variant at some of the sweep's rows, or on a workload's step."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from ccbench.benchmarks.replay.worker import measure_step
from ccbench.benchmarks.sweep.plan import SweepCase, SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.runner import RowRunner
from ccbench.benchmarks.sweep.worker import pool_bytes, refuse_what_the_backend_lacks, supported_cases
from ccbench.benchmarks.tune import nccl, open_mpi
from ccbench.benchmarks.tune.plan import Purpose, TunePlan, VariantTrial
from ccbench.benchmarks.tune.row import STEP
from ccbench.benchmarks.tune.variants import CURRENT, Variant
from ccbench.core.errors import UsageError
from ccbench.core.text import utc_now
from ccbench.job.stage import Interim, Job, Planned, Results
from ccbench.measure.memory import FreeMemory
from ccbench.measure.stats import spread_pct
from ccbench.results.records import with_faults

_FIRST = VariantTrial()
_CPU_ROTATION_BYTES = 2**26  # more than a rank's share of a cache. Filling a sweep's would take longer than the trial
_runners: dict[object, RowRunner] = {}  # only the latest, by the variant's settings. Kept workers reuse its buffers


def run_trial(job: Job, plan: TunePlan, trial: VariantTrial = _FIRST) -> Results:
    """Each row for the controller has its point in `row`."""
    try:
        if plan.sets_algorithms:
            _set_algorithms(job, plan, trial.variant)
        yield from (_step_trial if plan.options.workload else _sweep_trial)(job, plan, trial)
    except (UsageError, RuntimeError) as error:
        if trial.variant == CURRENT or not plan.keeps_workers:
            raise
        # MPI refuses an algorithm on all ranks at the same call, and they can go on. Else this call fails or hangs.
        job.control.broadcast(len(job.control.gather(str(error), str)), int)
        yield Interim(SweepRow(test="", status="unsupported", reason=str(error)))


def _sweep_trial(job: Job, plan: TunePlan, trial: VariantTrial) -> Results:
    began_s = time.monotonic()
    sweep = plan.survey if trial.purpose is Purpose.SURVEY else plan.sweep(trial.variant)
    refuse_what_the_backend_lacks(job, sweep)
    groups = sweep.groups(job.topology)
    every = supported_cases(job, sweep, groups)
    cases = dict(enumerate(every)) if trial.points is None else {point: every[point] for point in trial.points}
    if (key := tuple(trial.variant.settings.items())) not in _runners:
        _runners.clear()
        _runners[key] = RowRunner(job, sweep, _pool_bytes(job, sweep, every), brief=True)
    runner = _runners[key]
    if trial == _FIRST:
        yield _planned(job, plan, [case.collective.name for case in every])
    runner.connect(groups)
    for point, case in cases.items():
        rows = _rehearsed(runner, case) if trial.purpose in (Purpose.PROVE, Purpose.SURVEY) else runner.measure(case, 0)
        own = [replace(row, row=point) for row in rows if isinstance(row, SweepRow)]
        yield from (Interim(_with_algorithm(row) if plan.sets_algorithms else row) for row in own)
        overdue = trial.left_s is not None and time.monotonic() - began_s > trial.left_s
        if job.control.broadcast(overdue or any(row.is_wrong for row in own)):
            break
    runner.close()


def _pool_bytes(job: Job, sweep: SweepPlan, cases: Sequence[SweepCase]) -> int:
    """The same at whatever points a trial runs, so that all rotate through as many sets."""
    free_memory = FreeMemory.agreed(job)
    usual = pool_bytes(sweep, cases, free_memory)
    one_set = pool_bytes(replace(sweep, options=replace(sweep.options, same_buffers=True)), cases, free_memory)
    return min(usual, max(2 * one_set, _CPU_ROTATION_BYTES)) if free_memory.on_cpu else usual


def _rehearsed(runner: RowRunner, case: SweepCase) -> Iterator[SweepRow]:
    """Runs the case untimed, and yields its rows with the choices from NCCL's log."""
    if case.unsupported:
        return
    for rehearsed in runner.rehearse(case):
        if isinstance(rehearsed.row, SweepRow):
            yield replace(rehearsed.row, **rehearsed.columns)


def _step_trial(job: Job, plan: TunePlan, trial: VariantTrial) -> Results:
    if trial == _FIRST:
        yield _planned(job, plan, [call.test for call in plan.replay.workload_for(job.size).step])
    started_at = utc_now()
    samples, faults = measure_step(job, plan.replay)
    if job.rank:
        return
    row = SweepRow(
        test=STEP,
        backend=job.backend.name,
        device=job.device.kind,
        nranks=job.size,
        hosts=",".join(job.topology.hosts_of(range(job.size))),
        shared_device=job.shares_device,
        started_at=started_at,
        row=0,
    )
    if trial.purpose is Purpose.PROVE:  # a row for each way in which NCCL ran a call
        for place, ran in enumerate(dict.fromkeys(job.paths.log.new_choices()), 1):
            how: dict[str, Any] = {"algorithm": ran.algorithm, "protocol": ran.protocol, "channels": ran.channels}
            yield Interim(replace(row, test=ran.collective, size_bytes=ran.size_bytes, row=place, **how))
    else:
        row = replace(row, time_us=1e6 * samples.median_s, spread_pct=spread_pct(samples.times_s))
        row = replace(row, samples_us=samples.stored_us, blocks=len(samples.times_s), iters=sum(samples.operations))
        yield Interim(with_faults(replace(row, statistic="median", ranks_time="max"), faults, job.size))


def _planned(job: Job, plan: TunePlan, tests: Sequence[str]) -> Planned:
    """`tests` has the test of each point. Only now is the library known, and with it the variants to try."""
    distinct, found = list(dict.fromkeys(tests)), dict[str, Any]()
    if plan.sets_algorithms:
        found["algorithms"] = {test: _variable(test).names for test in distinct if test in open_mpi.COLLECTIVES}
    variants = plan.listed_variants if plan.options.vary else _default_variants(job, plan, distinct)
    if not variants:
        searched = f"{', '.join(distinct)} on {job.backend.name}"
        raise UsageError(f"there is nothing to search by default for {searched}; name a variable with --vary NAME=A,B")
    if plan.options.workload:
        tests, variants = [STEP], [replace(variant, only_for="") for variant in variants]
    rows = sum(variant.only_for in ("", test) for variant in (CURRENT, *variants) for test in tests)
    return Planned(rows, tuple(_notes(job, plan)), found | {"variants": [asdict(variant) for variant in variants]})


def _notes(job: Job, plan: TunePlan) -> Iterator[str]:
    if job.size == 1:
        yield "ONE RANK: NOTHING CROSSES A LINK"
    for axis in plan.options.vary:
        if axis.name.startswith("NCCL_") and job.backend.name not in nccl.BACKENDS:
            yield f"warning: {axis.name} is NCCL's, and the backend is {job.backend.name}"


def _default_variants(job: Job, plan: TunePlan, tests: Sequence[str]) -> list[Variant]:
    if job.backend.name in nccl.BACKENDS:
        versions = job.backend.versions()
        version = tuple(int(part) for part in versions.get("nccl", versions.get("rccl", "0")).split(".")[:2])
        nhosts = len(set(job.topology.hosts))
        variants = (variant.within(plan.current) for variant in nccl.default_variants(tests, version, nhosts))
        return [variant for variant in dict.fromkeys(variants) if variant.changes]
    return [
        Variant(((open_mpi.COLLECTIVES[test].variable, name),), only_for=test)
        for test in tests
        if plan.sets_algorithms and test in open_mpi.COLLECTIVES
        for name in _variable(test).names
        if name != _variable(test).read() and (name != "two_proc" or job.size == 2)
    ]


def _variable(test: str) -> Any:
    from ccbench.backends.mpi_tools import control_variable

    return control_variable(open_mpi.COLLECTIVES[test].variable.removeprefix(open_mpi.PREFIX))


def _with_algorithm(row: SweepRow) -> SweepRow:
    name = _variable(row.test).read() if row.test in open_mpi.COLLECTIVES else ""
    return replace(row, algorithm="" if name == open_mpi.OWN_CHOICE else name)


def _set_algorithms(job: Job, plan: TunePlan, variant: Variant) -> None:
    """Sets the variant's variables through MPI_T. They take effect in the next communicator."""
    from ccbench.backends.mpi_tools import control_variable, restore_all

    if not job.backend.versions()["mpi"].startswith("Open MPI"):
        library = job.backend.versions()["mpi"]
        raise UsageError(f"only Open MPI's algorithms can be searched, and this is {library}; make two runs to compare")
    restore_all()
    if control_variable(open_mpi.RULES_FILE.removeprefix(open_mpi.PREFIX)).read():
        raise UsageError(f"{open_mpi.RULES_FILE} is set, and may override the algorithm under test; unset it")
    # We have turned the dynamic rules on, which would wake a setting that does nothing in the user's own runs.
    if plan.current.get(open_mpi.DYNAMIC_RULES, "").lower() not in ("1", "t", "true", "enabled", "yes", "y"):
        for test, collective in open_mpi.COLLECTIVES.items():
            if _variable(test).read() != open_mpi.OWN_CHOICE:
                fix = f"export {open_mpi.DYNAMIC_RULES}=1 to tune against it, or unset it"
                raise UsageError(f"{collective.variable} is set, but only acts with the dynamic rules; {fix}")
    for name, value in variant.variables.items():
        variable = control_variable(name.removeprefix(open_mpi.PREFIX))
        variable.write(value or "0")
