"""Measures every case on every rank."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from statistics import median
from typing import Any

import torch
from torch import Tensor

from ccbench.analysis import overlap as figures
from ccbench.backends.interface import Communicator
from ccbench.benchmarks.overlap import check, files, footprint, operands
from ccbench.benchmarks.overlap.lanes import Lanes, Timer, open_lanes
from ccbench.benchmarks.overlap.operands import Operands
from ccbench.benchmarks.overlap.patterns import AllGatherGemm, GemmReduceScatter, Pattern
from ccbench.collectives.dtypes import DTYPES
from ccbench.collector import collector_paused
from ccbench.config.overlap import Case, OverlapSettings, chunk_counts, planned_cases
from ccbench.config.resolve import Settings
from ccbench.job.join import Job
from ccbench.job.progress import CONNECTING
from ccbench.job.stage import Planned
from ccbench.results.records import OverlapRow

TRIES = 3  # timed runs of each number of chunks, when choosing


def overlap(job: Job, settings: Settings) -> Iterator[Planned | OverlapRow]:
    """Every rank must run it to its end; only rank 0's rows are whole."""
    options = settings.of(OverlapSettings)
    cases = planned_cases(options, job.device.is_cpu)
    lacking = {case: _lacks(job, case) for case in cases}
    footprint.refuse_too_large(job, settings, [case for case in cases if not lacking[case]])
    loaded = [_load(job, settings, case) for case in cases if options.data_dir and not lacking[case]]
    yield Planned(len(cases), tuple(_notes(job, options, cases)))
    job.progress.mark(CONNECTING, "")
    comm = job.backend.connect(range(job.size))
    lanes = open_lanes(job.device, comm)
    for case in cases:
        row = _describe(job, case)
        if reason := lacking[case]:
            yield replace(row, status="unsupported", reason=reason)
            continue
        job.progress.mark("preparing", str(case))
        with float32_sums():
            row = _Trial(job, options, case, comm, lanes, loaded.pop() if loaded else None).measure(row)
        yield row
    job.leave_together()
    lanes.close()
    comm.close()


@contextlib.contextmanager
def float32_sums() -> Iterator[None]:
    """torch may else sum in TF32, as NVIDIA's containers have it, or add parts of a sum up in 16 bits."""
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


def _lacks(job: Job, case: Case) -> str | None:
    shard = case.shard_rows(job.size) * case.travelling_width
    return job.backend.lacks(DTYPES[case.dtype], None if case.gathers else "sum", shard)


def _load(job: Job, settings: Settings, case: Case) -> Operands:
    """Each host may have only its own ranks' files, so all ranks hear of the first that has a bad one."""
    job.progress.mark("reading", str(case))
    problem = ""
    try:
        loaded = files.load(settings.values["data_dir"], case, job.rank, job.size)
    except ValueError as error:
        problem = f"{error} (rank {job.rank} of {job.size} on {job.me.host}, for {case})"
    if problem := job.control.decide(problem, lambda problems: next(filter(None, problems), "")):
        raise settings.refuse("data_dir", problem)
    return loaded


def _notes(job: Job, options: OverlapSettings, cases: Sequence[Case]) -> Iterator[str]:
    if job.size == 1:
        yield "ONE RANK: NOTHING CROSSES A LINK. For two ranks on the CPU: ccbench overlap --device cpu --nranks 2"
        return
    if job.device.is_cpu:
        mover = "MPI moves data only on a thread that spins" if job.backend.name == "mpi" else "moving data takes CPU"
        yield f"{mover}, so a rank needs a core for it besides the GEMM's; with fewer, little can overlap"
    for case in {case.shape: case for case in cases}.values():
        rows = case.shard_rows(job.size)
        if case.m % job.size:
            yield (
                f"{case.shape}: {job.size} ranks do not divide M, so it is padded to {rows * job.size} rows; "
                f"rates and the check count the true {case.m}"
            )
        if options.chunks and options.chunks > rows:
            yield f"{case.shape}: {rows} chunks instead of {options.chunks}, since a rank has no more rows"


def _describe(job: Job, case: Case) -> OverlapRow:
    return OverlapRow(
        **asdict(case),
        nranks=job.size,
        backend=job.backend.name,
        device=job.device.where.type,
        padded_m=case.shard_rows(job.size) * job.size,
        shared_device=job.shares_device,
    )


def _padded(a: Tensor, rows: int) -> Tensor:
    return a if len(a) == rows else torch.cat([a, a.new_zeros(rows - len(a), a.shape[1])])


class _Trial:
    """One rank's side of one row."""

    def __init__(
        self, job: Job, options: OverlapSettings, case: Case, comm: Communicator, lanes: Lanes, loaded: Operands | None
    ) -> None:
        self._job, self._options, self._case, self._lanes = job, options, case, lanes
        self._runs = 0
        where = job.device.where
        given = loaded or operands.seeded(case, options.seed, job.rank, job.size, where, self._still_preparing)
        scale = max(check.largest(given.reference), given.least_scale)
        if not case.gathers:
            scale = job.control.decide(scale, max)  # the ranks hold parts of one output
        self._check = check.OutputCheck(case, job.size, job.me, given.reference.to(where), scale)
        a = _padded(given.a.to(where), case.shard_rows(job.size) * (1 if case.gathers else job.size))
        b = given.b.to(where)
        del given
        self._pattern: Pattern = (AllGatherGemm if case.gathers else GemmReduceScatter)(comm, lanes, a, b)

    def _still_preparing(self) -> None:
        self._job.progress.mark("preparing")

    def _run(self, way: str, timer: Timer, phase: str) -> dict[str, float]:
        self._runs += 1
        self._job.progress.mark(phase, operation=self._runs)
        checked = way in ("sequential", "pipelined")
        if checked:
            self._pattern.poison()
        with collector_paused():
            times_s = timer()
        if checked:
            self._check.judge(self._pattern.output, way)
        return times_s

    def _best_chunks(self) -> int:
        counts = chunk_counts(self._options, self._case, self._job.size)
        if len(counts) == 1:
            return counts[0]
        timers = [self._lanes.timer(self._pattern.pipelined(chunks)) for chunks in counts]
        # The first round connects and loads kernels.
        rounds = [[self._run("pipelined", t, "choosing chunks")["total"] for t in timers] for _ in range(1 + TRIES)]

        def quickest(ranks: list[list[list[float]]]) -> int:
            def time_s(index: int) -> float:
                return median(max(rank[turn][index] for rank in ranks) for turn in range(TRIES))

            return counts[min(range(len(counts)), key=time_s)]

        return int(self._job.control.decide(rounds[1:], quickest))

    def measure(self, row: OverlapRow) -> OverlapRow:
        job, options, pattern = self._job, self._options, self._pattern
        chunks = self._best_chunks()
        ways = {"sequential": pattern.sequential(), "compute": pattern.compute()}
        ways |= {"comm": pattern.comm(chunks)} if job.size > 1 else {}
        ways |= {"pipelined": pattern.pipelined(chunks)}
        timers = {way: self._lanes.timer(steps) for way, steps in ways.items()}
        # The ways take turns, so that a clock or a load that drifts does not pass for a difference between them.
        phases = ["warming up"] * options.warmup + ["timing"] * options.iters
        rounds = [{way: self._run(way, timer, phase) for way, timer in timers.items()} for phase in phases]
        if options.data_dir:
            job.progress.mark("writing")
            true_rows = len(self._case.output_rows(job.rank, job.size))
            files.write_output(options.data_dir, job.rank, pattern.output[:true_rows])
        faults = [asdict(fault) for fault in self._check.faults.values()]
        mine = {"rounds": rounds[options.warmup :], "error": self._check.error, "faults": faults}
        reports: list[dict[str, Any]] = job.control.gather(mine)
        if not reports:
            return row
        row = replace(row, chunks=chunks, tolerance=check.tolerance(self._case))
        row = figures.with_times(row, [report["rounds"] for report in reports])
        return figures.with_checks(row, reports, from_files=bool(options.data_dir))
