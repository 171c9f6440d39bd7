"""Measures every case on every rank."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from statistics import median

import torch
from torch import Tensor

from ccbench.backends.torch_distributed import TorchCommunicator
from ccbench.benchmarks.overlap.lanes import Lanes, LaneStep, Streams, Threads, Timer
from ccbench.benchmarks.overlap.operands import (
    BLOCK_ELEMENTS,
    Operands,
    OutputCheck,
    largest,
    load_operands,
    seeded,
    tolerance,
    write_output,
)
from ccbench.benchmarks.overlap.patterns import AllGatherGemm, Fused, GemmReduceScatter, without_gemms
from ccbench.benchmarks.overlap.plan import OverlapCase, OverlapPlan, OverlapSettings, chunk_counts, planned_cases
from ccbench.benchmarks.overlap.row import Iteration, OverlapRow, RankResult, with_checks, with_times
from ccbench.benchmarks.race.controller import RaceSoFar
from ccbench.benchmarks.race.worker import agreed_lacks, room_for_each, run_alone, run_race
from ccbench.core.communicator import Communicator
from ccbench.core.dtypes import DTYPES
from ccbench.core.text import first_given
from ccbench.implementations.functions import FunctionCommunicator
from ccbench.implementations.implementation import Implementation
from ccbench.implementations.opening import open_implementations
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.engine import TIMING, Orders, Round, RowState, RowTask, Workload
from ccbench.measure.memory import FreeMemory
from ccbench.measure.policies import fixed
from ccbench.measure.stats import Samples
from ccbench.results.records import Status
from ccbench.settings.resolve import Settings

TRIES = 3  # timed runs of each number of chunks, when choosing
CHOOSING = "choosing chunks"


def measure(job: Job, plan: OverlapPlan) -> Results:
    """Every rank must run it to its end; only rank 0's rows are whole."""
    settings, options = plan.settings, plan.options
    cases = planned_cases(options, job.device.where.type == "cpu")
    backend = Implementation("", job)
    runner = _OverlapRunner(backend, options, cases, [_lacks(backend, case) for case in cases])
    running = [place for place, lack in enumerate(runner.lacks) if not lack]
    _refuse_too_large(job, FreeMemory.agreed(job), settings, [cases[place] for place in running])
    runner.loaded = [_load(job, settings, cases[place]) for place in running if options.data_dir]
    yield Planned(len(cases), tuple(_notes(job, options, cases)))
    with float32_sums():
        yield from run_alone(job, runner, RankResult)


def race(job: Job, plan: OverlapPlan, so_far: RaceSoFar) -> Results:
    """A backend runs our pipeline, and any other implementation its own fused call."""
    options, cases = plan.options, planned_cases(plan.options, job.device.where.type == "cpu")
    candidates = {}
    for each in open_implementations(job, plan.settings, so_far.ruled_out, all_reduce_variants=False):
        lacks = agreed_lacks(each, partial(_lacks, each), cases)
        candidates[each.name] = _OverlapRunner(each, options, cases, lacks)
    _refuse_too_large(
        job, room_for_each(job, (candidate.lacks for candidate in candidates.values())), plan.settings, cases
    )
    if not so_far.has_begun:
        yield Planned(len(cases) * len(candidates), tuple(_notes(job, options, cases)))
    with float32_sums():
        yield from run_race(job, candidates, [range(job.size)], RankResult, so_far)


@dataclass
class _OverlapRunner:
    """The cases of one implementation."""

    implementation: Implementation
    options: OverlapSettings
    cases: Sequence[OverlapCase]
    lacks: Sequence[str]
    loaded: list[Operands] = field(default_factory=list)  # from --data-dir

    def connect(self) -> None:
        job = self.implementation.job
        self._comm = job.connect(range(job.size))
        if isinstance(self._comm, FunctionCommunicator):
            self._group = self._comm.group
            self._comm = TorchCommunicator(self._group, job.device, owned=True)  # for the sequential way
        self._lanes: Lanes = Threads(self._comm) if job.device.is_cpu else Streams(job.device, self._comm)

    def task(self, place: int) -> RowTask[RankResult]:
        job, functions, case = self.implementation.job, self.implementation.functions, self.cases[place]
        fused = functions and (lambda a, b: getattr(functions, case.pattern)(a, b, self._group))
        loaded = self.loaded.pop() if self.loaded else None
        workload = OverlapWorkload(job, self.options, case, self._comm, self._lanes, loaded, fused)
        counts = [0] if fused else chunk_counts(self.options, case, job.size)
        return RowTask(workload, partial(_policy, self.options, counts), [Samples(range(job.size))])

    def rows(self, place: int, state: RowState[RankResult]) -> list[OverlapRow]:
        if not (ranks := list(state.verified.values())):
            return []
        case = self.cases[place]
        row = state.stamped(_describe(self.implementation, case), state.groups[0])
        row = replace(row, chunks=ranks[0].chunks or None, tolerance=tolerance(case))
        row = with_times(row, [rank.iterations for rank in ranks])
        return [with_checks(row, ranks, from_files=bool(self.options.data_dir))]

    def unmeasured(self, place: int, status: Status, reason: str) -> list[OverlapRow]:
        return [replace(_describe(self.implementation, self.cases[place]), status=status, reason=reason)]

    def close(self) -> None:
        self._lanes.close()
        self._comm.close()


@contextlib.contextmanager
def float32_sums() -> Iterator[None]:
    """Without this, torch may sum in TF32, as it does in NVIDIA's containers, or add partial sums in 16 bits."""
    matmul, precision = torch.backends.cuda.matmul, torch.get_float32_matmul_precision()
    names = ["allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"]
    before = {name: getattr(matmul, name) for name in names}
    torch.set_float32_matmul_precision("highest")
    for name in names:
        setattr(matmul, name, False)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        for name, value in before.items():
            setattr(matmul, name, value)


def _lacks(implementation: Implementation, case: OverlapCase) -> str:
    nranks = implementation.job.size
    shard, op = case.shard_rows(nranks) * case.travelling_width, None if case.gathers else "sum"
    return implementation.lacks(
        case.pattern, DTYPES[case.dtype], op, shard, shard * nranks * case.element_bytes, range(nranks)
    )


def _load(job: Job, settings: Settings, case: OverlapCase) -> Operands:
    """Each host may have only its own ranks' files, so all ranks hear of the first that has a bad one."""
    job.progress.mark("reading", str(case))
    problem = ""
    try:
        loaded = load_operands(settings.values["data_dir"], case, job.rank, job.size)
    except ValueError as error:
        problem = f"{error} (rank {job.rank} of {job.size} on {job.me.host}, for {case})"
    if problem := job.control.decide(problem, first_given):
        raise settings.refuse("data_dir", problem)
    return loaded


def _notes(job: Job, options: OverlapSettings, cases: Sequence[OverlapCase]) -> Iterator[str]:
    if job.size == 1:
        yield "ONE RANK: NOTHING CROSSES A LINK. For two on the CPU: --device cpu --nranks 2"
        return
    if job.device.is_cpu:
        yield "on the CPU a rank needs two cores to overlap: one computes, one moves data"
    for case in {case.shape: case for case in cases}.values():
        rows = case.shard_rows(job.size)
        if case.m % job.size:
            yield (
                f"{case.shape}: {job.size} ranks do not divide M, so it is padded to {rows * job.size} rows; "
                f"rates and the check count the true {case.m}"
            )
        if options.chunks and options.chunks > rows:
            yield f"{case.shape}: {rows} chunks instead of {options.chunks}, since a rank has no more rows"


def _describe(implementation: Implementation, case: OverlapCase) -> OverlapRow:
    job = implementation.job
    return OverlapRow(
        **asdict(case),
        impl=implementation.name,
        nranks=job.size,
        backend=job.backend.name,
        device=job.device.where.type,
        padded_m=case.shard_rows(job.size) * job.size,
        shared_device=job.shares_device,
        statistic="mean",
        ranks_time="max",
        buffers="same",
    )


def _padded(a: Tensor, rows: int) -> Tensor:
    return a if len(a) == rows else torch.cat([a, a.new_zeros(rows - len(a), a.shape[1])])


def _need_bytes(case: OverlapCase, nranks: int, on_cpu: bool) -> int:
    """The most memory that one rank holds at any time."""
    shard, size = case.shard_rows(nranks), case.element_bytes
    padded = shard * nranks
    a_rows, output_rows = (shard, padded) if case.gathers else (padded, shard)
    a, b, travelling = a_rows * case.k * size, case.k * case.n * size, padded * case.travelling_width * size
    widest = max(case.k, case.n)
    scratch = 12 * min(padded * widest, max(BLOCK_ELEMENTS, widest))
    kept = a + b + 4 * output_rows * case.n + scratch
    preparing = a + b + 8 * case.k * case.n  # a padded A, and B in float32 from two sources
    copies = 1 if case.gathers else 2
    if on_cpu:
        copies += 1  # gloo and MPI stage up to another copy of what travels
    measuring = output_rows * case.n * size + travelling * copies
    return kept + max(preparing, measuring)


def _refuse_too_large(job: Job, free_memory: FreeMemory, settings: Settings, cases: Sequence[OverlapCase]) -> None:
    free, on_cpu = free_memory.free_bytes, free_memory.on_cpu
    for case in cases:
        if (needed := _need_bytes(case, job.size, on_cpu)) > free:
            fitting = case
            while _need_bytes(fitting, job.size, on_cpu) > free and fitting.shape != "1x1x1":
                side = max("mkn", key=lambda side: getattr(fitting, side))
                fitting = replace(fitting, **{side: getattr(fitting, side) // 2})
            raise free_memory.refusal(settings, "shape", needed, fitting.shape, f"for {case}")


def _policy(options: OverlapSettings, counts: Sequence[int], state: RowState[RankResult]) -> Iterator[Orders]:
    """Picks the fastest number of chunks, then times it. A block is one iteration, and its size is that number."""
    best = counts[0]
    if len(counts) > 1:
        yield Round(CHOOSING, [*counts] * (1 + TRIES))  # the first turn connects and loads kernels
        slowest_s = [max(times_s) for times_s in zip(*(rank.times_s for rank in state.latest), strict=True)]
        medians_s = [median(slowest_s[len(counts) + place :: len(counts)]) for place in range(len(counts))]
        best = counts[medians_s.index(min(medians_s))]
    yield from fixed(options.warmup, options.iters, best)(state)


@dataclass
class OverlapWorkload(Workload[RankResult]):
    _job: Job
    _options: OverlapSettings
    _case: OverlapCase
    _comm: Communicator
    _lanes: Lanes
    _loaded: Operands | None
    _fused: Callable[[Tensor, Tensor], Tensor] | None = None  # of A and B, in place of the pipeline
    chunks: int = 0
    _timers: dict[tuple[str, int], Timer] = field(default_factory=dict)
    _iterations: list[Iteration] = field(default_factory=list)

    def prepare(self) -> None:
        job, case, where = self._job, self._case, self._job.device.where
        alive = partial(job.progress.mark, "preparing")
        given = self._loaded or seeded(case, self._options.seed, job.rank, job.size, where, alive)
        self._loaded = None  # so that its memory is freed with `given`
        scale = max(largest(given.reference), given.least_scale)
        if not case.gathers:
            scale = job.control.decide(scale, max)  # the ranks hold parts of one output
        self._check = OutputCheck(case, job.size, job.me, given.reference.to(where), scale)
        a = _padded(given.a.to(where), case.shard_rows(job.size) * (1 if case.gathers else job.size))
        b = given.b.to(where)
        del given
        pattern = (AllGatherGemm if case.gathers else GemmReduceScatter)(self._comm, self._lanes, a, b)
        self._pattern = Fused(pattern, partial(self._fused, a, b)) if self._fused else pattern

    def run(self, block: int, of: Round) -> list[float]:
        """The ways take turns, so that a clock or a load that drifts does not pass for a difference between them."""
        self.chunks, pattern = block, self._pattern
        ways: dict[str, Callable[[], list[LaneStep]]] = {}
        if of.phase != CHOOSING:
            ways |= {"sequential": pattern.sequential, "compute": pattern.compute}
            if self._job.size > 1 and not self._fused:
                ways["comm"] = lambda: without_gemms(pattern.pipelined(block))
        ways["pipelined"] = partial(pattern.pipelined, block)
        for way, steps in ways.items():
            if (way, block) not in self._timers:
                self._timers[way, block] = self._lanes.timer(steps())
        iteration = {way: self.time(way) for way in ways}
        if of.phase == TIMING:
            self._iterations.append(iteration)
        return [iteration["pipelined"]["total"]]

    def time(self, way: str) -> dict[str, float]:
        if checked := way in ("sequential", "pipelined"):
            self._pattern.poison()
        times_s = self._timers[way, self.chunks]()
        if checked:
            self._check.judge(self._pattern.output, way)
        return times_s

    def verify(self) -> RankResult:
        job, check = self._job, self._check
        if folder := self._options.data_dir:
            job.progress.mark("writing")
            write_output(folder, job.rank, self._pattern.output[: len(self._case.output_rows(job.rank, job.size))])
        error = check.error if math.isfinite(check.error) else None
        return RankResult(self._iterations, error, check.faults, self.chunks)
