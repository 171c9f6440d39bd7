"""The cost of a call on one GPU: ccbench beside nccl-tests, and beside a bare loop over torch's process group.

    python benchmarks/gpu_sweep.py --nccl-tests PATH/all_reduce_perf

One rank, out of place. Nothing crosses a link, so this compares no fabric.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

import pynvml
from interleave import CCBENCH, Rival, interleave, read_columns, read_csv
from tabulate import tabulate

from ccbench.config.units import format_size

ONE_RANK = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "0"}
PARTS = Path(__file__).with_name("gpu_parts.py")


def rivals_of(args):
    sizes, counts = ["-b", "8", "-e", args.max_size, "-f", "2"], ["-n", args.iters, "-w", 10]
    table = read_columns(0, 5)
    direct = [*CCBENCH, "run", "all_reduce", "--backend", "nccl-direct", *sizes, "--csv", "-"]
    torch = [*CCBENCH, "run", "all_gather", "--backend", "nccl", *sizes, *counts, "--csv", "-"]
    return {
        "call": [
            Rival("nccl-tests", [args.nccl_tests, *sizes, *counts], table),
            Rival("nccl-direct", [*CCBENCH, "all_reduce_perf", *sizes, *counts], table, ONE_RANK),
        ],
        "torch": [
            Rival("bare loop", [sys.executable, PARTS, "loop", args.max_size, args.iters], read_columns(0, 1)),
            Rival("nccl", torch, read_csv, ONE_RANK),
        ],
        "defaults": [
            Rival("nccl-tests, defaults", [args.nccl_tests, *sizes], table),
            Rival("ccbench run, defaults", direct, read_csv, ONE_RANK),
        ],
    }


def show(peer, ours):
    rows = [
        [
            format_size(size),
            *(figure for rival in (peer, ours) for figure in (rival.median(size), 100 * rival.spread(size))),
            ours.median(size) / peer.median(size),
        ]
        for size in peer.runs[0]
    ]
    print(
        tabulate(rows, ["size", f"{peer.name} us", "spread %", f"{ours.name} us", "spread %", "ratio"], floatfmt=".3f")
    )
    for rival in (peer, ours):
        small = statistics.median(rival.spread(size) for size in rival.runs[0] if size <= 2**20)
        peak = "".join(f", peak {peak / 2**30:.2f} GiB on the device" for peak in rival.peaks_bytes)
        print(f"{rival.name}: {statistics.median(rival.walls_s):.1f} s a sweep, spread up to 1M {small:.1%}{peak}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nccl-tests", required=True, help="the path of your all_reduce_perf")
    parser.add_argument("--only", default="call,torch,defaults,check", help="which comparisons to make")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--iters", type=int, default=100)
    parser.add_argument("--max-size", default="8G")
    parser.add_argument("--save", type=Path, help="a JSON file for every run's figures")
    args = parser.parse_args()
    pairs = {name: pair for name, pair in rivals_of(args).items() if name in args.only.split(",")}
    interleave([rival for pair in pairs.values() for rival in pair], args.runs if pairs else 0, args.save)
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    for rival in pairs.get("defaults", ()):
        rival.run(lambda _: pynvml.nvmlDeviceGetMemoryInfo(card).used)
    print(pynvml.nvmlDeviceGetName(card))
    for peer, ours in pairs.values():
        show(peer, ours)
    if "check" in args.only:
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, PARTS, "check", args.max_size])


if __name__ == "__main__":
    main()
