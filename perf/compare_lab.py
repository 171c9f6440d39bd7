"""Does `compare` flag a cluster that became 15% slower, and stay quiet on equal runs?

python perf/compare_lab.py FOLDER [--pairs N] [-- arguments of ccbench run]

It needs root, for four hosts with shaped links. Runs that FOLDER already holds are reused.
"""

import argparse
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

CCBENCH = [sys.executable, "-m", "ccbench"]
NETLAB = Path(__file__).parents[1] / "tests/support/netlab"
RATE, SLOWER_RATE = 400, 400 / 1.15


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("sweep", nargs="*", default=["all_reduce", "-b", "4K", "-e", "4M", "-f", "4"])
    options = parser.parse_intermixed_args()
    options.folder.mkdir(exist_ok=True)

    def measured(name, rate):
        if not (path := options.folder / f"{name}.jsonl").exists():
            lab = [NETLAB, "--hosts", "4", "--rate", str(rate), "--"]
            subprocess.run([*lab, *CCBENCH, *options.sweep, "--jsonl", path], check=True, capture_output=True)
        return path

    def verdict(base, new):
        return subprocess.run([*CCBENCH, "compare", base, new], capture_output=True, text=True).stdout.splitlines()[-1]

    equal = [measured(f"equal{number}", RATE) for number in range(options.pairs + 1)]
    for base, new in pairwise(equal):
        print("equal: ", verdict(base, new), flush=True)
    for number, base in enumerate(equal[:-1]):
        print("slower:", verdict(base, measured(f"slower{number % 2}", SLOWER_RATE)), flush=True)


if __name__ == "__main__":
    main()
