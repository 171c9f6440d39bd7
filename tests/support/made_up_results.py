"""Writes results as a cluster would, for the manual and for the tests of the recipes. Nothing is measured.

python -m tests.support.made_up_results groups FOLDER HOSTLIST... [--slow HOST] [--hours-ago 2]
python -m tests.support.made_up_results nights FILE [--nights 30] [--slow-from 20]
"""

import argparse
import random
import time
from pathlib import Path

from ccbench.core.hostlist import expand_hostlist
from ccbench.core.text import utc_time
from tests.support.stored_runs import G, row, run, save


def _run_id(started):
    return f"{started[:19].replace('-', '').replace(':', '')}-{random.Random(started).getrandbits(24):06x}"


def write_groups(folder, hostlists, slow="", hours_ago=0.0):
    """An all_reduce on each group, at 400 GB/s, or at 60% of that with the slow host."""
    folder.mkdir(exist_ok=True)
    for hosts in map(expand_hostlist, hostlists):
        job_id = 4101 + len(list(folder.glob("group-*")))
        busbw = random.Random(job_id).gauss(400, 2) * (0.6 if slow in hosts else 1)
        ranks = [host for host in hosts for _ in range(8)]
        measured = row(busbw, nranks=len(ranks), hosts=",".join(hosts))
        started = utc_time(time.time() - 3600 * hours_ago)
        save(folder / f"group-{job_id}.jsonl", run(measured, hosts=ranks, started=started, run_id=f"job{job_id}"))


def write_nights(file, nights, slow_from, first_night=1):
    """A sweep a night. From one night on NCCL_ALGO is set, and the two larger sizes take 20% longer."""
    runs = []
    for night in range(first_night, first_night + nights):
        rng, is_slow = random.Random(night), night >= slow_from
        speeds = {G // 16: 310, G // 4: 380 / 1.2 if is_slow else 380, G: 400 / 1.2 if is_slow else 400}
        rows = [row(speed * rng.gauss(1, 0.005), size) for size, speed in speeds.items()]
        started = f"2026-01-{night:02}T02:00:00+00:00"
        tuning = {"NCCL_ALGO": "Tree"} if is_slow else {}
        runs.append(run(*rows, run_id=_run_id(started), started=started, tuning=tuning))
    save(file, *runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["groups", "nights"])
    parser.add_argument("path", type=Path)
    parser.add_argument("hostlists", nargs="*")
    parser.add_argument("--slow", default="")
    parser.add_argument("--hours-ago", type=float, default=0.0)
    parser.add_argument("--nights", type=int, default=30)
    parser.add_argument("--first-night", type=int, default=1)
    parser.add_argument("--slow-from", type=int, default=20)
    options = parser.parse_intermixed_args()
    if options.kind == "groups":
        write_groups(options.path, options.hostlists, options.slow, options.hours_ago)
    else:
        write_nights(options.path, options.nights, options.slow_from, options.first_night)
