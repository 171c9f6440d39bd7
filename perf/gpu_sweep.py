"""The cost of a call on one GPU: ccbench beside nccl-tests, and beside a bare loop over torch's process group.

    python perf/gpu_sweep.py --nccl-tests PATH/all_reduce_perf

One rank, out of place. Nothing crosses a link, so this compares no fabric.
"""

import argparse
import os
import sys
from pathlib import Path

import pynvml
from interleave import CCBENCH, Rival, interleave, read_columns, show

PARTS = Path(__file__).with_name("gpu_parts.py")


def rivals_of(args):
    def both(*flags):
        table = read_columns(0, 5)
        return [
            Rival("nccl-tests", [args.nccl_tests, *flags], table),
            Rival("ccbench", [*CCBENCH, "all_reduce_perf", *flags], table),
        ]

    return {
        "call": both("-b", 8, "-e", "8M", "-f", 2, "-n", args.iters, "-w", 10, "-N", args.cycles),
        "sweep": both("-b", 8, "-e", args.max_size, "-f", 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nccl-tests", required=True, help="the path of your all_reduce_perf")
    parser.add_argument("--only", default="call,sweep,torch,check", help="which comparisons to make")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--iters", type=int, default=200)
    parser.add_argument("--cycles", type=int, default=3, help="of the sweep in each run, whose median counts")
    parser.add_argument("--max-size", default="8G")
    parser.add_argument("--save", type=Path, help="a JSON file for every run's figures")
    args = parser.parse_args()
    pairs = {name: pair for name, pair in rivals_of(args).items() if name in args.only.split(",")}
    interleave([rival for pair in pairs.values() for rival in pair], args.runs if pairs else 0, args.save)
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    for rival in pairs.get("sweep", ()):
        rival.run(lambda _: pynvml.nvmlDeviceGetMemoryInfo(gpu).used)
    print(pynvml.nvmlDeviceGetName(gpu))
    for reference, ours in pairs.values():
        show(reference, ours)
    sys.stdout.flush()
    if {"torch", "check"} & set(args.only.split(",")):
        os.execv(sys.executable, [sys.executable, PARTS, args.only, args.max_size, str(args.runs)])


if __name__ == "__main__":
    main()
