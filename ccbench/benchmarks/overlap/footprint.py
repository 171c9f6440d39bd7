"""The memory that a case needs, and the refusal of one that cannot fit."""

from collections.abc import Sequence
from dataclasses import replace

from ccbench.benchmarks.overlap.operands import BLOCK_ELEMENTS
from ccbench.config.overlap import Case
from ccbench.config.resolve import Settings
from ccbench.job.join import Job
from ccbench.measure.memory import Room


def need_bytes(case: Case, nranks: int, on_cpu: bool) -> int:
    """On each rank, at the peak."""
    shard, size = case.shard_rows(nranks), case.element_bytes
    padded = shard * nranks
    a_rows, output_rows = (shard, padded) if case.gathers else (padded, shard)
    a, b, travelling = a_rows * case.k * size, case.k * case.n * size, padded * case.travelling_width * size
    widest = max(case.k, case.n)
    scratch = 12 * min(padded * widest, max(BLOCK_ELEMENTS, widest))
    kept = a + b + 4 * output_rows * case.n + scratch
    preparing = a + b + 8 * case.k * case.n  # a padded A, and B in float32 from two sources
    # gloo and MPI stage up to another copy of what travels.
    measuring = output_rows * case.n * size + travelling * ((1 if case.gathers else 2) + on_cpu)
    return kept + max(preparing, measuring)


def refuse_too_large(job: Job, settings: Settings, cases: Sequence[Case]) -> None:
    room = Room.agreed(job)
    free, on_cpu = room.free_bytes, room.on_cpu
    for case in cases:
        if (needed := need_bytes(case, job.size, on_cpu)) > free:
            fitting = case
            while need_bytes(fitting, job.size, on_cpu) > free and fitting.shape != "1x1x1":
                side = max("mkn", key=lambda side: getattr(fitting, side))
                fitting = replace(fitting, **{side: getattr(fitting, side) // 2})
            raise settings.refuse("shape", f"{room.lack(needed)}, for {case}; {fitting.shape} fits")
