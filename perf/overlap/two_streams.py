"""Profiles rank 0 of `ccbench overlap` on two NCCL ranks, and shows from the trace that two streams ran at once.

    python -m perf.overlap.two_streams trace.json [--share-device] [--backend nccl-direct] ...

Further arguments go to ccbench. The trace opens in Perfetto. Exits 1 unless, in the last pipelined run, GEMMs ran
during transfers on another stream and the host queued all of it without once waiting for the device.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer
from tabulate import tabulate

from ccbench.benchmarks.overlap import BENCHMARK
from ccbench.cli.options import with_settings
from ccbench.job.launch import launch, whole_job
from ccbench.job.stage import Stage
from ccbench.report.render import render

CHUNKS = 4
Kernel = dict[str, Any]


def be_rank(trace: str, arguments: list[str]) -> int:
    @with_settings(BENCHMARK.groups)
    def command(settings: Any) -> int:
        plan = BENCHMARK.plan(settings)

        def work(job: Any) -> Iterator[Any]:
            import torch

            with torch.profiler.profile() as profile:
                yield from BENCHMARK.work(job, plan)
            if job.rank == 0:
                profile.export_chrome_trace(trace)

        return launch(replace(BENCHMARK.launch_of(plan, render), stages=[Stage(work)]))

    app = typer.Typer()
    app.command()(command)
    return int(app(["--chunks", str(CHUNKS), "-w", "2", "-n", "2", *arguments], standalone_mode=False))


def bursts(events: list[dict[str, Any]]) -> list[list[Kernel]]:
    """The kernels that the host queued between one wait for the device and the next."""
    kernels = {event["args"]["correlation"]: event for event in events if event.get("cat") == "kernel"}
    if not kernels:
        sys.exit("the trace holds no kernel; this needs a GPU")
    calls = [event for event in events if event.get("cat") in ("cuda_runtime", "cuda_driver")]
    launcher = next(call["tid"] for call in calls if call["args"]["correlation"] in kernels)
    found: list[list[Kernel]] = [[]]
    for call in sorted(calls, key=lambda call: call["ts"]):
        if "Synchronize" in call["name"] and call["tid"] == launcher:
            found.append([])
        elif call["args"]["correlation"] in kernels:
            found[-1].append(kernels[call["args"]["correlation"]])
    return found


def shared_us(one: Kernel, other: Kernel) -> float:
    return max(0.0, min(one["ts"] + one["dur"], other["ts"] + other["dur"]) - max(one["ts"], other["ts"]))


def show(title: str, found: list[list[Kernel]], operation: str) -> tuple[int, int, float]:
    """Of the last burst with that NCCL operation: its transfers, its GEMMs, and how long both ran at once."""
    burst = next(burst for burst in reversed(found) if any(operation in kernel["name"] for kernel in burst))
    transfers = [kernel for kernel in burst if operation in kernel["name"]]
    gemms = [kernel for kernel in burst if "nccl" not in kernel["name"].lower()]
    kernels = sorted(transfers + gemms, key=lambda kernel: kernel["ts"])
    table = []
    for kernel in kernels:
        others = [other for other in kernels if other["args"]["stream"] != kernel["args"]["stream"]]
        start_us, both_us = kernel["ts"] - kernels[0]["ts"], sum(shared_us(kernel, other) for other in others)
        table.append([kernel["name"][:40], kernel["args"]["stream"], start_us, start_us + kernel["dur"], both_us])
    names = [title, "stream", "start(us)", "end(us)", "beside the other stream(us)"]
    print(tabulate(table, names, floatfmt=".0f"))
    both_us = sum(shared_us(gemm, transfer) for gemm in gemms for transfer in transfers)
    print(f"{both_us:.0f} of the GEMMs' {sum(gemm['dur'] for gemm in gemms):.0f} us ran during a transfer\n")
    return len(transfers), len(gemms), both_us


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    if "RANK" in os.environ:
        return be_rank(sys.argv[1], sys.argv[2:])
    ranks = [subprocess.Popen([sys.executable, *sys.argv], env=os.environ | seat) for seat in whole_job(2)]
    if code := max(abs(rank.wait()) for rank in ranks):
        return code
    found = bursts(json.loads(Path(sys.argv[1]).read_text())["traceEvents"])
    show("sequential", found, "AllGather")
    transfers, gemms, both_us = show("pipelined", found, "SendRecv")
    return int(transfers != CHUNKS or gemms <= CHUNKS or not both_us)


if __name__ == "__main__":
    sys.exit(main())
