"""Compares the compute-only time of `ccbench overlap` with a bare torch.matmul on one GPU.

The bare product has its own tensors, its own events and torch's defaults. A GPU's clock follows the power that it
drew in the last milliseconds, so the bare product is timed twice: "paired", in ccbench's own loop and after the same
work as compute only, and "apart", in a loop of its own. Exits 1 if a paired median differs by more than 3%.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from tabulate import tabulate

from ccbench.benchmarks.overlap import BENCHMARK
from ccbench.benchmarks.overlap.plan import OverlapCase, OverlapSettings, planned_cases
from ccbench.benchmarks.overlap.row import OverlapRow
from ccbench.cli.options import read_settings
from ccbench.core.errors import Finding
from ccbench.job.launch import launch, whole_job
from ccbench.job.stage import Planned, Stage
from ccbench.report.render import render
from ccbench.settings.resolve import Settings, flag_layer

LIMIT_PCT = 3
REST_S = 0.2


def bare_matmul(case: OverlapCase) -> Callable[[], float]:
    """Returns the call that times one product, in microseconds."""
    import torch

    from ccbench.benchmarks.overlap.operands import torch_dtype

    a, b = (torch.randn(size, device="cuda").to(torch_dtype(case)) for size in ((case.m, case.k), (case.k, case.n)))
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    flags = torch.backends.cuda.matmul

    def reduced_precision(allowed: bool) -> None:
        flags.allow_fp16_reduced_precision_reduction = flags.allow_bf16_reduced_precision_reduction = allowed

    def timed_us() -> float:
        reduced_precision(True)
        torch.cuda.synchronize()
        start.record()
        torch.matmul(a, b)
        end.record()
        end.synchronize()
        reduced_precision(False)
        return 1e3 * start.elapsed_time(end)

    return timed_us


def compare(job: Any, settings: Settings, rounds: int) -> Iterator[Any]:
    from ccbench.benchmarks.overlap.worker import OverlapWorkload

    options = settings.of(OverlapSettings)
    bare = {case: bare_matmul(case) for case in planned_cases(options, on_cpu=False)}
    paired_us, time_way = [], OverlapWorkload.time

    def time_with_a_twin(workload: Any, way: str) -> dict[str, float]:
        times_s = time_way(workload, way)
        if way == "compute":
            time_way(workload, "sequential")
            paired_us.append(bare[workload._case]())
        return times_s

    OverlapWorkload.time = time_with_a_twin
    yield Planned(rounds * len(bare))
    times = defaultdict(list)
    for _ in range(rounds):
        rows = (record for record in BENCHMARK.work(job, BENCHMARK.plan(settings)) if isinstance(record, OverlapRow))
        for row, case in zip(rows, bare, strict=True):
            time.sleep(REST_S)
            apart_us = [bare[case]() for _ in range(options.warmup + options.iters)]
            times[case].append([row.compute_us, *(fmean(us[-options.iters :]) for us in (paired_us, apart_us))])
            time.sleep(REST_S)
            yield row
    table = []
    for case, measured in times.items():
        ours, paired, apart = map(median, zip(*measured, strict=True))
        table.append([case.shape, case.dtype, ours, paired, 100 * (ours / paired - 1), apart, 100 * (ours / apart - 1)])
    names = ["shape", "dtype", "ccbench(us)", "paired(us)", "diff(%)", "apart(us)", "diff(%)"]
    text = f"{job.me.device_name}\n{tabulate(table, names, floatfmt='.1f')}"
    yield Finding(topic="note", text=text, exit_code=int(any(abs(line[4]) > LIMIT_PCT for line in table)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="8192x8192x8192,16384x4096x4096")
    parser.add_argument("--dtype", default="bfloat16,half,float")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    flags = flag_layer({"shape": options.shape, "dtype": options.dtype, "device": "cuda"})
    settings = read_settings(BENCHMARK.groups, flags)
    os.environ.update(*whole_job(1))

    stage = Stage(lambda job: compare(job, settings, options.rounds))

    def show(record: Any) -> None:
        if hasattr(record, "text"):
            print(record.text)

    return launch(replace(BENCHMARK.launch_of(BENCHMARK.plan(settings), render), stages=[stage], view=show))


if __name__ == "__main__":
    sys.exit(main())
