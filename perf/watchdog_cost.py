"""What the supervisors cost a figure: one soak at 8 B, with them running and frozen by turns.

python perf/watchdog_cost.py TURNS ARGUMENTS...    such as: 20 --backend mpi
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from interleave import CCBENCH

from ccbench import read_results

TURN_S = 0.6

with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as ending:
    file = Path(folder, "soak.jsonl")
    argv = [*CCBENCH, "--size", "8", "--duration", "10m", "--jsonl", file, *sys.argv[2:]]
    soak = psutil.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    ending.callback(soak.wait)
    ending.callback(soak.terminate)
    while not (file.exists() and read_results(file)[0].rows):
        assert soak.poll() is None, "ccbench did not start"
        time.sleep(0.5)
    supervisors = [psutil.Process(rank.pid).parent() for rank in read_results(file)[0].run.ranks]
    times_us = {"suspend": [], "resume": []}
    for action in list(times_us) * int(sys.argv[1]):
        before = len(read_results(file)[0].rows)
        for supervisor in supervisors:
            getattr(supervisor, action)()
        time.sleep(TURN_S)
        for supervisor in supervisors:
            supervisor.resume()
        time.sleep(0.02)  # the rows of a frozen turn arrive now
        times_us[action] += [row.time_us for row in read_results(file)[0].rows[before + 1 :]]
for name, times in zip(("frozen", "running"), times_us.values(), strict=True):
    low, middle, high = statistics.quantiles(times, n=4)
    print(f"supervisors {name}: {middle:.3f} us (quartiles {low:.3f} to {high:.3f}, {len(times)} rows)")
