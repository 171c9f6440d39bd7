"""Races our all_to_all path against a plain sort, all_to_all_single and index_add_: examples/plain_moe.py.

    python -m perf.moe.against_plain_torch --nranks 2 --tokens 128,1024 -d bf16,fp8

The arguments go to `ccbench moe`. Exits 1 if the plain version wins a row by the rule of races, or data is wrong.
"""

import csv
import subprocess
import sys
from pathlib import Path

from tabulate import tabulate

from ccbench.verdict.race import LEAST_MARGIN

PLAIN = Path(__file__).parents[2] / "examples/plain_moe.py"


def measure(arguments, env=None, program="ccbench"):
    """The rows of a run. Exits unless all of them are right."""
    command = [sys.executable, "-m", program, "moe", *map(str, arguments), "--csv", "-"]
    done = subprocess.run(command, env=env, text=True, stdout=subprocess.PIPE, check=False)
    rows = list(csv.DictReader(done.stdout.splitlines()))
    if done.returncode or any(row.get("status") != "ok" for row in rows):
        sys.exit(f"{done.stdout}exit {done.returncode} from {' '.join(command)}")
    return rows


def compare(arguments, others=(), env=None):
    """Prints a line for each case and phase. Returns whether ours was never clearly slower."""
    rivals = ",".join(["all_to_all", str(PLAIN), *others])
    contests = {}
    for row in measure(["--impl", rivals, *arguments], env):
        contests.setdefault((row["nranks"], row["tokens"], row["dtype"], row["phase"]), {})[row["impl"]] = row
    lines, keeps_up = [], True
    for contest, rows in contests.items():
        ours_us, plain_us, *others_us = (float(row["time_us"]) for row in rows.values())
        loses = LEAST_MARGIN * float(rows[PLAIN.stem]["p80_us"]) < float(rows["all_to_all"]["p20_us"])
        keeps_up &= not loses
        lines.append([*contest, round(ours_us), round(plain_us), f"{ours_us / plain_us:.3f}", *map(round, others_us)])
    print(
        tabulate(lines, ["ranks", "tokens", "dtype", "phase", "ours (us)", "plain (us)", "ratio", *others]), flush=True
    )
    return keeps_up


if __name__ == "__main__":
    sys.exit(not compare(sys.argv[1:]))
