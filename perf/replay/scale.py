"""Times `ccbench replay --analyze` on the dumps of 1024 ranks, as JSON and as pickles, and on a 500 MB trace.

The files are written into FOLDER, about 3 GB, unless they are there. Exits 1 if a limit is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support import simulated_job as simulated

FRAMES = [{"name": f"function{n}", "filename": f"/site-packages/torch/module{n}.py", "line": n} for n in range(30)]
OPERATOR = {"External id": 0, "Sequence number": 7, "Input type": ["float"] * 2, "Input Dims": [[8, 4096], [4096, 64]]}


def write_dumps(folder: Path, pickled: bool, nranks: int) -> None:
    step = simulated.tp_dp(nranks, tp=8, layers=32)
    records = simulated.run(nranks, step, steps=13, compute_us=lambda rank, _: 200_000 if rank == 7 else 100_000)
    simulated.write_dumps(folder, records, pickled, more={"frames": FRAMES} if pickled else None)


def write_trace(folder: Path) -> None:
    """As in a real trace, nearly all events are other operators."""
    records = simulated.run(8, simulated.tp_dp(8, layers=32), steps=100)
    simulated.write_profiles(folder, [records[0]] + [[]] * 7)
    for other in folder.glob("rank[1-7].json"):
        other.unlink()
    head, tail = (path := folder / "rank0.json").read_text().split('"traceEvents": [')
    event = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1.5, "dur": 9, "args": OPERATOR}
    line = json.dumps(event) + ",\n"
    path.write_text(f'{head}"traceEvents": [{line * (500_000_000 // len(line))}{tail}')


CASES = {  # how its files are written, then the most seconds and GB
    "json": (lambda folder, nranks: write_dumps(folder, False, nranks), 30, 1),
    "pickle": (lambda folder, nranks: write_dumps(folder, True, nranks), 30, 1),
    "trace": (lambda folder, nranks: write_trace(folder), 20, None),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--nranks", type=int, default=1024, help="of the dumps")
    parser.add_argument("--only-write", action="store_true")
    options, missed = parser.parse_args(), False
    for name in options.cases.split(","):
        (write, most_s, most_GB), folder = CASES[name], options.folder / name
        if options.only_write:
            write(folder, options.nranks)
            continue
        if not folder.exists():  # in another process, since a child starts with its parent's peak of memory
            flags = ["--cases", name, "--nranks", str(options.nranks), "--only-write"]
            subprocess.run([sys.executable, "-m", "perf.replay.scale", options.folder, *flags], check=True)
        began_s = time.monotonic()
        command = [sys.executable, "-m", "ccbench", "replay", "--analyze", folder]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        said = process.stdout.read().splitlines()
        _, _, usage = os.wait4(process.pid, 0)
        took_s, peak_GB = time.monotonic() - began_s, usage.ru_maxrss * 1024 / 1e9
        cpu_s = usage.ru_utime + usage.ru_stime
        size_MB = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        print(f"{name}: {size_MB:.0f} MB in {took_s:.1f} s ({cpu_s:.1f} s of CPU), {peak_GB:.2f} GB")
        print(*(f"  {line}" for line in said[-3:]), sep="\n")
        missed |= not said or took_s > most_s or peak_GB > (most_GB or peak_GB)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
