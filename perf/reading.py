"""How quickly report, compare and accept --results start, and what a million rows cost them.

python perf/reading.py [--rows N] [--only SHAPE] [--keep FOLDER]
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.results.jsonl_format import jsonl_line
from ccbench.results.records import Outcome, Run

# torch is hidden, as on a laptop without it.
CCBENCH = [sys.executable, "-c", "import sys; sys.modules['torch'] = None; from ccbench.cli.main import main; main()"]
HOSTS = ",".join(f"node{number:03}" for number in range(8))


def sweep_figures(size, rng):
    time_us = (20 + size / 2e5) * rng.gauss(1, 0.01)
    figures = {"time_us": time_us, "p99_us": 1.1 * time_us, "worst_us": 1.2 * time_us, "spread_pct": 3 * rng.random()}
    speeds = {"algbw_GBps": size / time_us / 1e3, "busbw_GBps": size / time_us / 508}
    return {"size_bytes": size, "count": size // 4, **figures, **speeds}


def soak(at, rng):
    return sweep_figures(8 << at % 28, rng) | {"cycle": at // 28, "elapsed_s": at / 35}


def sizes(at, rng):
    return sweep_figures(1024 * (at + 1), rng)


def links(at, rng):
    source, step = divmod(at, 1000)
    target = (source + step + 1) % 1001
    ends = {"src_rank": source, "dst_rank": target, "src_host": f"node{source // 8}", "dst_host": f"node{target // 8}"}
    return ends | {"bw_GBps": rng.gauss(45, 0.3), "latency_us": rng.gauss(8, 0.3)}


SWEEP = SweepRow(
    test="all_reduce", backend="nccl", device="cuda", nranks=64, hosts=HOSTS, dtype="float", op="sum", placement="in",
    measure="bw", iters=200, wrong=0, blocks=9, slowest_rank=3, checks="ramp+exact", coverage_pct=100.0,
)  # fmt: skip
SHAPES = {
    "soak": ("run", SWEEP, soak),
    "runs": ("run", SWEEP, soak),
    "sizes": ("run", SWEEP, sizes),
    "links": ("links", LinkRow(src_rank=0, dst_rank=0, size_bytes=2**28, path="rail", wrong=0), links),
}


def write(folder, shape, rows, day=1):
    """Files of different days hold different runs, as compare needs."""
    command, template, vary = SHAPES[shape]
    each, rng = 28 if shape == "runs" else rows, random.Random(day)
    path = folder / f"{shape}-{rows}-{day}.jsonl"
    if not path.exists():
        with path.open("w") as file:
            for first in range(0, rows, each):
                run = Run(run_id=f"202601{day:02}T000000-{first:06x}", command=command, rows_planned=each)
                usual = json.loads(jsonl_line(run.run_id, template))
                file.write(jsonl_line(run.run_id, run))
                file.writelines(json.dumps(usual | vary(at, rng)) + "\n" for at in range(each))
                file.write(jsonl_line(run.run_id, Outcome(exit_code=0, text="OK", complete=True, rows=each)))
    return path


def cost(*arguments):
    """Seconds, seconds of CPU, and the peak of resident memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen([*CCBENCH, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"ccbench {arguments} failed")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["start", *SHAPES])
    parser.add_argument("--keep", type=Path, help="keep the files here, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if options.only in (None, "start"):
            small = write(folder, "soak", 28)
            for arguments in (["report", small], ["compare", small, write(folder, "soak", 28, day=2)]):
                print(f"{arguments[0]}, 28 rows: {statistics.median(cost(*arguments)[0] for _ in range(9)):.2f} s")
        for shape in (shape for shape in SHAPES if options.only in (None, shape)):
            jsonl = write(folder, shape, options.rows)
            csv, page = jsonl.with_suffix(".csv"), jsonl.with_suffix(".html")
            csv.unlink(missing_ok=True)
            for name, arguments in {
                "report --csv, JSONL": ["report", jsonl, "--csv", csv],
                "report, CSV": ["report", csv],
                "report --html, JSONL": ["report", jsonl, "--html", page],
                "compare, two such JSONL": [
                    "compare",
                    jsonl,
                    write(folder, shape, options.rows, day=2),
                    "--tolerance",
                    "20%",
                ],
            }.items():
                print("{}, {}: {:.1f} s, {:.1f} s of CPU, {:.0f} MB".format(shape, name, *cost(*arguments)), flush=True)
            print(f"{shape}, the page: {page.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
