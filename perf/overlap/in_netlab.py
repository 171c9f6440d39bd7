"""Runs `ccbench overlap` several times on two shaped hosts, and prints the median overlap.

Needs root. Further arguments go to ccbench. Exits 1 if the median is under 70%, or if comm and
compute are not within 2x of each other: then choose another --shape.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path
from statistics import median

from tabulate import tabulate

COLUMNS = ("chunks", "compute_us", "comm_us", "sequential_us", "pipelined_us", "speedup", "overlap_pct")
LEAST_OVERLAP_PCT = 70


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    options, arguments = parser.parse_known_args()
    command = [
        Path(__file__).parents[2] / "tests/support/netlab",
        "--hosts",
        "2",
        "--",
        sys.executable,
        "-m",
        "ccbench",
        "overlap",
        "--csv",
        "-",
    ]
    rows = []
    for _ in range(options.runs):
        lines = subprocess.run([*command, *arguments], check=True, text=True, stdout=subprocess.PIPE).stdout
        (row,) = csv.DictReader(lines.splitlines())
        rows.append({name: float(row[name]) for name in COLUMNS})
    middle = {name: median(row[name] for row in rows) for name in COLUMNS}
    named = [{"run": name, **row} for name, row in [*enumerate(rows, 1), ("median", middle)]]
    print(tabulate(named, "keys", floatfmt=["", *[".0f"] * 5, ".2f", ".1f"]))
    balanced = 0.5 <= middle["comm_us"] / middle["compute_us"] <= 2
    return int(not balanced or middle["overlap_pct"] < LEAST_OVERLAP_PCT)


if __name__ == "__main__":
    sys.exit(main())
