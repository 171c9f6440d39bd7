"""What a launch costs from start to exit, and what `mpi` adds to a call in C.

python -m perf.start_up [--runs N] call mpi gloo8 gloo64    on the CPU; `call` needs mpicc
python -m perf.start_up [--runs N] bare stage               on a GPU
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from perf.interleave import CCBENCH, TimedCommand, host_memory, interleave, read_columns, read_csv

MPIRUN = ["mpirun", "--allow-run-as-root", "-np", "2"]
MPI_ROW = [*MPIRUN, *CCBENCH, "--backend", "mpi", "--size", 8, "--csv", "-"]


def cost(argv, runs):
    """Median seconds by the wall clock, and of CPU in all its processes."""
    walls_s, cpus_s = [], []
    for _ in range(runs):
        began_s, used_s = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*map(str, argv)], check=True, stdout=subprocess.DEVNULL)
        walls_s.append(time.monotonic() - began_s)
        cpus_s.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used_s)
    return median(walls_s), median(cpus_s)


def call(runs, folder):
    subprocess.run(["mpicc", "-O2", "-o", folder / "call", Path(__file__).with_name("mpi_call.c")], check=True)
    commands = [
        TimedCommand("C", [*MPIRUN, folder / "call"], read_columns(0, 1)),
        TimedCommand("ccbench", MPI_ROW, read_csv),
    ]
    interleave(commands, runs)
    return ", ".join(
        f"{command.name} {command.median(8):.3f} us (range {command.spread(8):.0%})" for command in commands
    )


def mpi(runs, folder):
    (row := TimedCommand("ccbench", MPI_ROW, read_csv)).run(host_memory)
    return f"{cost(MPI_ROW, runs)[0]:.2f} s, {row.peaks_bytes[0] / 2**20:.0f} MiB"


def gloo(nranks, sizes):
    argv = [*CCBENCH, "--backend", "gloo", "--nranks", nranks, "--size", sizes]
    return lambda runs, folder: "{:.1f} s, {:.1f} CPU-seconds".format(*cost(argv, runs))


def bare(runs, folder):
    return (
        f"{cost(CCBENCH, runs)[0]:.1f} s; importing torch {cost([sys.executable, '-c', 'import torch'], runs)[0]:.1f} s"
    )


def stage(runs, folder):
    def suite_s(stages):
        checks = (f"  - {{name: n{n}, size: 1M, env: {{NCCL_MIN_NCHANNELS: {n + 1}}}}}\n" for n in range(stages))
        (folder / "suite.yaml").write_text("checks:\n" + "".join(checks))
        return cost([*CCBENCH, "accept", folder / "suite.yaml"], runs)[0]

    return f"{(suite_s(4) - suite_s(1)) / 3:.2f} s for each further stage, with its row"


COSTS = {
    "call": call,
    "mpi": mpi,
    "gloo8": gloo(8, "8"),
    "gloo64": gloo(64, "8,1K,32K,1M"),
    "bare": bare,
    "stage": stage,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("costs", nargs="+", choices=COSTS)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.costs:
            print(f"{name}: {COSTS[name](args.runs, Path(scratch))}", flush=True)
