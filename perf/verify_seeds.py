"""For each of five seeds: when `ccbench verify` first sees a failure, and whether its printed commands reproduce it.

python perf/verify_seeds.py [FLAG...]

The times count from the start of the process. The flags go to `ccbench verify`.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from interleave import CCBENCH

for seed in range(5):
    with tempfile.TemporaryDirectory() as folder:
        record, began, first_s = Path(folder, "run.jsonl"), time.monotonic(), None
        command = [*CCBENCH, "verify", "--seed", str(seed), "--jsonl", record, *sys.argv[1:]]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as search:
            for line in search.stdout:
                if first_s is None and line.startswith("# ") and " in: " in line:
                    first_s = time.monotonic() - began
        rows = [row for row in map(json.loads, record.read_text().splitlines()) if row["kind"] == "verify"]
    found = "no failure" if first_s is None else f"the first failure after {first_s:.1f} s"
    print(f"seed {seed}: exit {search.returncode}, {sum(row['cases'] for row in rows)} cases, {found}", flush=True)
    for row in (row for row in rows if row["shrunk"]):
        again = subprocess.run([*CCBENCH, *shlex.split(row["command"])[1:]], stdout=subprocess.DEVNULL)
        print(f"  {row['in_common']}\n  exit {again.returncode} from {row['command']}", flush=True)
