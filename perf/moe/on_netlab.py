"""On shaped links: wire_GBps never beats the link, skew raises the time as the busiest rank's bytes predict, and
corruption gives exit 4.

    python -m perf.moe.on_netlab [--hosts 4] [--rate 100]

Needs root. Further arguments go to `ccbench moe`. Exits 1 if one of the three does not hold.
"""

import argparse
import csv
import subprocess
import sys

from tabulate import tabulate

from tests.support.harness import CCBENCH, NETLAB

SHAPE = ["--tokens", "256", "--hidden", "4096", "--experts", "16", "--top-k", "1", "-n", "9", "-w", "1"]
ROUTINGS = ("uniform", "zipf:1", "zipf:2", "zipf:4")
MOST_APART = 0.2


def run(lab, arguments):
    command = [NETLAB, *lab, "--", *CCBENCH, "moe", *SHAPE, *arguments, "--csv", "-"]
    done = subprocess.run(command, text=True, capture_output=True, check=False)
    return done.returncode, list(csv.DictReader(done.stdout.splitlines()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", default="4")
    parser.add_argument("--rate", default="100", help="Mbit/s")
    args, arguments = parser.parse_known_args()
    lab, link_GBps = ["--hosts", args.hosts, "--rate", args.rate], float(args.rate) / 8e3
    uniform, lines, holds = {}, [], True
    for routing in ROUTINGS:
        code, rows = run(lab, ["--routing", routing, *arguments])
        holds &= code == 0
        for row in rows:
            base = uniform.setdefault(row["phase"], row)
            predicted, measured = (float(row[name]) / float(base[name]) for name in ("wire_bytes", "time_us"))
            of_link = float(row["wire_GBps"]) / link_GBps
            holds &= of_link <= 1 and abs(measured / predicted - 1) <= MOST_APART
            figures = [float(row["imbalance"]), of_link, predicted, measured, measured / predicted]
            lines.append([routing, row["phase"], float(row["time_us"]) / 1e3, *figures, row["skew_pct"]])
    headings = ["routing", "phase", "ms", "imbalance", "wire / link", "bytes x", "time x", "ratio", "skew_pct"]
    print(tabulate(lines, headings, floatfmt=".2f"))
    code, rows = run([*lab, "--corrupt", "1"], ["--tokens", "1024", "-n", "1", *arguments])
    print(f"with a host that corrupts: exit {code}", *(row["reason"] for row in rows), sep="\n  ")
    return int(not holds or code != 4)


if __name__ == "__main__":
    sys.exit(main())
