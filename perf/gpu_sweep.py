"""The cost of a call on one GPU: ccbench beside nccl-tests.

    python -m perf.gpu_sweep --nccl-tests PATH/all_reduce_perf

One rank, out of place. Nothing crosses a link, so this compares no fabric.
"""

import argparse
from pathlib import Path

import pynvml

from perf.interleave import CCBENCH, TimedCommand, interleave, read_columns, show


def commands_of(args):
    def both(*flags):
        table = read_columns(0, 5)
        return [
            TimedCommand("nccl-tests", [args.nccl_tests, *flags], table),
            TimedCommand("ccbench", [*CCBENCH, "all_reduce_perf", *flags], table),
        ]

    return {
        "call": both("-b", 8, "-e", "8M", "-f", 2, "-n", args.iters, "-w", 10, "-N", args.cycles),
        "sweep": both("-b", 8, "-e", args.max_size, "-f", 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nccl-tests", required=True, help="the path of your all_reduce_perf")
    parser.add_argument("--only", default="call,sweep", help="which comparisons to make")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--iters", type=int, default=200)
    parser.add_argument("--cycles", type=int, default=3, help="of the sweep in each run, whose median counts")
    parser.add_argument("--max-size", default="8G")
    parser.add_argument("--save", type=Path, help="a JSON file for every run's figures")
    args = parser.parse_args()
    pairs = {name: pair for name, pair in commands_of(args).items() if name in args.only.split(",")}
    interleave([command for pair in pairs.values() for command in pair], args.runs if pairs else 0, args.save)
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    for command in pairs.get("sweep", ()):
        command.run(lambda _: pynvml.nvmlDeviceGetMemoryInfo(gpu).used)
    print(pynvml.nvmlDeviceGetName(gpu))
    for reference, ours in pairs.values():
        show(reference, ours)


if __name__ == "__main__":
    main()
