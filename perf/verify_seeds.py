"""For each of five seeds: when `ccbench verify` first sees a failure, and whether its printed commands reproduce it.

python -m perf.verify_seeds [--at-once N] [FLAG...]

The seeds run side by side, and each is stopped soon after its first failure is shrunk. The times count from the start
of the process. The flags go to `ccbench verify`. It exits 1 unless every seed finds a failure that is reproduced.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from perf.interleave import CCBENCH

SEEDS = range(5)
AFTER_SHRINKING_S = 5.0  # in which the search learns what the failure needs


def searched(seed: int, flags: list[str]) -> tuple[str, list[dict]]:
    with tempfile.TemporaryDirectory() as folder:
        record, began, found = Path(folder, "run.jsonl"), time.monotonic(), ""
        command = [*CCBENCH, "verify", "--seed", str(seed), "--jsonl", record, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as search:
            stop = threading.Timer(AFTER_SHRINKING_S, search.terminate)
            for line in search.stdout:
                if not found and line.startswith("# ") and " in: " in line:
                    found = f"after {time.monotonic() - began:.1f} s, {line[2:].strip()}"
                elif line.startswith("# shrunk to: ") and stop.ident is None:
                    stop.start()
            stop.cancel()
        lines = record.read_text().splitlines() if record.exists() else []
    rows = [row for row in map(json.loads, lines) if row["kind"] == "verify"]
    return f"seed {seed}: {sum(row['cases'] for row in rows)} cases; {found or 'no failure'}", rows


def exit_code_of(row: dict) -> int:
    return subprocess.run([*CCBENCH, *shlex.split(row["command"])[1:]], stdout=subprocess.DEVNULL).returncode


def is_reproduced(seed: int, flags: list[str]) -> bool:
    summary, rows = searched(seed, flags)
    shrunk = [row for row in rows if row["shrunk"]]
    with ThreadPoolExecutor() as pool:
        codes = list(pool.map(exit_code_of, shrunk))
    for row, code in zip(shrunk, codes, strict=True):
        summary += f"\n  {row['in_common']}\n  exit {code} from {row['command']}"
    print(summary, flush=True)
    return set(codes) == {4}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--at-once", type=int, default=len(SEEDS), metavar="N")
    options, flags = parser.parse_known_args()
    with ThreadPoolExecutor(options.at_once) as seeds:
        reproduced = sum(seeds.map(partial(is_reproduced, flags=flags), SEEDS))
    print(f"found and reproduced in {reproduced} of {len(SEEDS)} seeds")
    sys.exit(reproduced < len(SEEDS))
