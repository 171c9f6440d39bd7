"""The memory of every process of a soak, minute by minute.

python perf/soak_memory.py 10m
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from interleave import CCBENCH

with tempfile.TemporaryDirectory() as folder:
    rows = Path(folder, "soak.csv")
    plan = ["all_reduce", "all_gather", "send_recv", "--size", "8,256K", "-n", "5", "--duration", sys.argv[1]]
    soak = psutil.Popen([*CCBENCH, *plan, "--device", "cpu", "--csv", rows], stdout=subprocess.PIPE, text=True)
    began = time.monotonic()
    while psutil.wait_procs([soak], timeout=60)[1]:
        if not rows.exists():
            continue
        family = sorted([soak, *soak.children(recursive=True)], key=lambda process: process.pid)
        sizes = " ".join(f"{process.memory_info().rss / 2**20:7.1f}" for process in family)
        print(
            f"{time.monotonic() - began:4.0f} s {len(rows.read_text().splitlines()):7} rows  MiB: {sizes}", flush=True
        )
    print(soak.stdout.read().splitlines()[-1])
