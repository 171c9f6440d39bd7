"""Does `compare` flag a cluster that became 15% slower, and stay quiet on equal runs?

python -m perf.compare_lab FOLDER [--pairs N] [-- arguments of ccbench run]

It needs root, for four hosts with shaped links. Runs that FOLDER already holds are reused.
"""

import argparse
import subprocess
import sys
from collections import Counter
from itertools import permutations, product
from pathlib import Path

CCBENCH = [sys.executable, "-m", "ccbench"]
NETLAB = Path(__file__).parents[1] / "tests/support/netlab"
RATE, SLOWER_RATE = 400, 400 / 1.15


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("sweep", nargs="*", default=["all_reduce", "-b", "256K", "-e", "4M", "-f", "4"])
    options = parser.parse_intermixed_args()
    options.folder.mkdir(exist_ok=True)

    def measured(name, rate):
        if not (path := options.folder / f"{name}.jsonl").exists():
            lab = [NETLAB, "--hosts", "4", "--rate", str(rate), "--"]
            subprocess.run([*lab, *CCBENCH, *options.sweep, "--jsonl", path], check=True, capture_output=True)
        return path

    def tally(name, pairs):
        codes = Counter(subprocess.run([*CCBENCH, "compare", *pair], capture_output=True).returncode for pair in pairs)
        print(
            f"{name}: of {codes.total()},", ", ".join(f"{count} exit {code}" for code, count in sorted(codes.items()))
        )

    equal = [measured(f"equal{number}", RATE) for number in range(options.pairs + 1)]
    slower = [measured(f"slower{number}", SLOWER_RATE) for number in range(4)]
    tally("equal runs, all ordered pairs", permutations(equal, 2))
    tally("each against links 15% slower", product(equal, slower))


if __name__ == "__main__":
    main()
