"""Takes every rank through the cases, each on its own device."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from ccbench.benchmarks.probes.experiment import (
    Experiment,
    NoFigureError,
    ProbeFigure,
    StalledError,
    UnsupportedError,
    WrongResultError,
)
from ccbench.benchmarks.probes.gpu import ProbeContext
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import PROBES, ProbeCase, ProbePlan, ProbeSettings
from ccbench.core.text import one_line
from ccbench.core.topology import Topology, ranks_by
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.engine import WARMING_UP, Engine, Round, RowError, RowState, Workload
from ccbench.measure.memory import FreeMemory
from ccbench.measure.policies import fixed
from ccbench.measure.stats import Samples, spread_pct
from ccbench.results.records import Metric

# Bytes on the device and on the host for each unit of --size, with the copies that the checks need.
FOOTPRINTS = {"warp_reduce": (56, 12), "l2": (4, 0), "copy": (2, 5)}


def measure(job: Job, plan: ProbePlan) -> Results:
    _refuse_what_does_not_fit(job, plan)
    yield Planned(len(plan.cases) * job.size, _notes(job, plan.cases))
    context = ProbeContext(job.device, plan.settings.of(ProbeSettings), lambda: job.progress.mark("probing"))
    engine, hosts, shared = Engine.of(job), job.topology.hosts, job.settings.share_device
    # Ranks on one GPU would time each other's kernels, so they take turns.
    places = Topology.of(hosts).rails if shared else [0] * job.size
    for case in plan.cases:
        job.progress.mark("probing", f"{case.probe} {case.name}")
        rows: list[ProbeRow] = []
        metrics: list[Metric] = []
        for turn in ranks_by(places).values():
            workload = ProbeWorkload(context, case) if job.rank in turn else Workload[ProbeFigure]()
            groups = [Samples([rank]) for rank in turn if job.rank == 0]
            state = engine.measure(workload, ProbeFigure, fixed(1, context.settings.trials), groups)
            rows += [row_of(case, state, own) for own in groups]
            metrics += state.metrics
        for row in sorted(rows, key=lambda row: row.point):
            yield replace(row, host=hosts[row.point], shared_device=shared)
        yield from metrics


class ProbeWorkload(Workload[ProbeFigure]):
    """Whatever goes wrong is this row's alone."""

    def __init__(self, context: ProbeContext, case: ProbeCase) -> None:
        self._context, self._case = context, case
        self._times_s: list[float] = []

    def prepare(self) -> None:
        self._context.trial = 0
        if self._context.device.is_cpu:
            raise UnsupportedError("no accelerator is in use, and nothing is imitated on the CPU")
        module = importlib.import_module(f"ccbench.benchmarks.probes.{self._case.probe}")
        self._experiment: Experiment | None = module.prepare(self._context, **self._case.parameters)

    def run(self, block: int, of: Round) -> list[float]:
        assert self._experiment
        if of.phase == WARMING_UP:
            (self._experiment.warm_up or self._experiment.trial)()
            return []
        self._context.trial = len(self._times_s)
        self._times_s.append(self._experiment.trial())
        return self._times_s[-1:]

    def verify(self) -> ProbeFigure | None:
        experiment, self._experiment = self._experiment, None  # its buffers go before the next case has its own
        with self._context.cleanup:
            return experiment.conclude(self._times_s) if experiment else None

    def row_error(self, error: Exception) -> RowError:
        self._experiment = None
        if isinstance(error, UnsupportedError):
            return RowError("unsupported", str(error))
        if isinstance(error, WrongResultError):
            return RowError("wrong", str(error))
        if isinstance(error, NoFigureError):
            return RowError("inconclusive", str(error))
        # CuPy's, numba's and the driver's errors have no base in common.
        kind = "" if isinstance(error, StalledError) else f"{type(error).__name__}: "
        return RowError("failed", kind + one_line(error, 300))


def row_of(case: ProbeCase, state: RowState[ProbeFigure], samples: Samples) -> ProbeRow:
    rank, probe = samples.members[0], PROBES[case.probe]
    row = ProbeRow(probe=case.probe, case=case.name, rank=rank, unit=probe.unit, better=probe.better)
    if error := state.errors.get(rank):
        return replace(row, status=error.status, reason=error.text)
    found = state.verified[rank]
    value = median(found.samples)
    return replace(
        state.stamped(row, samples),
        value=value,
        spread_pct=spread_pct(found.samples),
        trials=len(found.samples),
        bw_GBps=value * found.item_bytes if found.item_bytes else None,
        growth=found.growth,
        clock_MHz=found.clock_MHz,
        throttle=found.throttle,
        note=found.note,
        statistic="median",
        ranks_time="own",
        buffers="same",
    )


def _refuse_what_does_not_fit(job: Job, plan: ProbePlan) -> None:
    sized = [case for case in plan.cases if case.probe in FOOTPRINTS]
    if job.device.is_cpu or not sized:
        return
    free_memories = FreeMemory.agreed(job), FreeMemory.agreed(job, host_memory=True)
    for case in sized:
        for free_memory, each in zip(free_memories, FOOTPRINTS[case.probe], strict=True):
            if (needed := each * int(case.parameters["size"])) > free_memory.free_bytes:
                raise free_memory.refusal(
                    plan.settings, "size", needed, free_memory.fitting_size(each), f"for {case.probe}"
                )


def _notes(job: Job, cases: Sequence[ProbeCase]) -> tuple[str, ...]:
    if job.device.is_cpu or job.me.numa_node is not None or all(case.probe != "fifo" for case in cases):
        return ()
    why = "the system names no NUMA node for it" if job.settings.affinity else "--no-affinity"
    return (f"fifo's consumer is not bound near the GPU: {why}",)
