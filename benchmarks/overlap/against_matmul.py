"""Compares the compute-only time of `ccbench overlap` with a bare torch.matmul on one GPU.

The bare product keeps torch's defaults. Exits 1 if the medians of the rounds differ by more than 3% in any case,
against products that are timed one at a time, as ccbench times them. Back to back, a GPU may lower its clock.
"""

import argparse
import csv
import subprocess
import sys
from statistics import fmean, median

import torch
from tabulate import tabulate

from ccbench.collectives.dtypes import DTYPES

LIMIT_PCT = 3
WARMUP, ITERS = 5, 10


def bare_us(shape: str, dtype: str) -> tuple[float, float]:
    """The mean time of a product, one at a time and back to back."""
    m, k, n = map(int, shape.split("x"))
    a, b = (torch.randn(size, device="cuda").to(getattr(torch, DTYPES[dtype].torch_name)) for size in ((m, k), (k, n)))
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def timed_us(count: int) -> float:
        torch.cuda.synchronize()
        start.record()
        for _ in range(count):
            torch.matmul(a, b)
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end) / count

    singles = [timed_us(1) for _ in range(WARMUP + ITERS)]
    return fmean(singles[WARMUP:]), timed_us(ITERS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="8192x8192x8192,16384x4096x4096")
    parser.add_argument("--dtype", default="bfloat16,half,float")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    command = [sys.executable, "-m", "ccbench", "overlap", "--device", "cuda", "--nranks", "1", "--csv", "-"]
    command += ["--shape", options.shape, "--dtype", options.dtype]
    rounds: dict[tuple[str, str], list[tuple[float, float, float]]] = {}
    for _ in range(options.rounds):
        lines = subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout.splitlines()
        for row in csv.DictReader(lines):
            case = "x".join(row[side] for side in "mkn"), row["dtype"]
            rounds.setdefault(case, []).append((float(row["compute_us"]), *bare_us(*case)))
    table = []
    for case, times in rounds.items():
        ours, single, back_to_back = map(median, zip(*times, strict=True))
        table.append([*case, ours, single, 100 * (ours / single - 1), back_to_back, 100 * (ours / back_to_back - 1)])
    print(torch.cuda.get_device_name(), f"torch {torch.__version__}")
    names = ["shape", "dtype", "ccbench(us)", "bare(us)", "diff(%)", "back to back(us)", "diff(%)"]
    print(tabulate(table, names, floatfmt=".1f"))
    return int(any(abs(row[4]) > LIMIT_PCT for row in table))


if __name__ == "__main__":
    sys.exit(main())
