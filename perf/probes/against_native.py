"""Runs the fifo and warp_reduce probes and their native counterparts in one go, and prints the ratios.

Needs a GPU and nvcc. Exits 1 if a native program doing the same work is more than 1.2 times as fast in any case.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate

HERE = Path(__file__).resolve().parent
BUILT = HERE.parents[1] / "build/probes"
KERNELS = HERE.parents[1] / "ccbench/benchmarks/probes/kernels"
LIMIT = 1.2


def output(*command: object) -> list[str]:
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=subprocess.PIPE).stdout.splitlines()


def build(name: str, arch: str) -> None:
    BUILT.mkdir(parents=True, exist_ok=True)
    output("nvcc", "-O3", "-std=c++17", f"-arch={arch}", f"-I{KERNELS}", HERE / f"{name}.cu", "-o", BUILT / name)


def native(program: Path, *arguments: object) -> dict[str, float]:
    return {case: float(figure) for case, figure in map(str.split, output(program, *arguments))}


def report(title: str, ours: dict[str, float], theirs: dict[str, float]) -> float:
    ratios = {case: ours[case] / figure for case, figure in theirs.items()}
    rows = [(case, ours[case], theirs[case], ratio) for case, ratio in ratios.items()]
    print(tabulate(rows, [title, "ccbench", "native", "ratio"], floatfmt=".4g"))
    least, most = min(ratios.values()), max(ratios.values())
    print(f"ccbench over native: {least:.2f} to {most:.2f}, geometric mean {geometric_mean(ratios.values()):.2f}\n")
    return least


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="native", help="for nvcc, such as sm_90")
    parser.add_argument("--trials", type=int, default=7)
    parser.add_argument("--no-build", action="store_true", help=f"use the programs in {BUILT}")
    options = parser.parse_args()
    fifo, warp_reduce = BUILT / "fifo_native", BUILT / "warp_reduce_native"
    for program in () if options.no_build else (fifo, warp_reduce):
        build(program.name, options.arch)
    command = ["probe", "fifo", "warp_reduce", "--nranks", 1, "--trials", options.trials, "--csv", "-"]
    ours = {
        row["case"]: float(row["value"]) for row in csv.DictReader(output(sys.executable, "-m", "ccbench", *command))
    }
    least = min(
        report("fifo, C++ consumer", ours, native(fifo, "same", options.trials)),
        report("warp_reduce, CUB", ours, native(warp_reduce, options.trials)),
    )
    # One trial: at under a million triggers a second, the largest cases take seconds each.
    report("fifo, every producer polls the host", ours, native(fifo, "plain", 1))
    return int(least * LIMIT < 1)


if __name__ == "__main__":
    sys.exit(main())
