"""Several ranks on one GPU, under MPS and over P2P: the drop-in, library_us and a scan's latency beside nccl-tests.

    NCCL_2_30=FOLDER python -m perf.gpu_ranks --nccl-tests FOLDER --nranks 2 4 8

The first folder has a libnccl.so.2 of 2.30 or later, and the second all_reduce_perf and sendrecv_perf, built with MPI.
"""

import argparse
import csv
import statistics
from collections import defaultdict
from pathlib import Path

from perf.interleave import CCBENCH, TimedCommand, interleave, read_columns, show
from tests.support import mps

# What --share-device sets for ccbench.
SHARING = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_CTAS": "8", "NCCL_TESTS_DEVICE": "0"}
IN_PLACE_TIME, OUT_OF_PLACE_TIME = 9, 5  # nccl-tests' columns


def rows_of(printed):
    lines = printed.splitlines()
    return list(csv.DictReader(lines[next(at for at, line in enumerate(lines) if ",run_id," in line) :]))


def library_times(printed):
    passes = defaultdict(list)
    for row in (row for row in rows_of(printed) if row["status"] == "ok"):
        passes[int(row["size_bytes"])].append(float(row["library_us"] or row["time_us"]))
    return {size: statistics.median(times_us) for size, times_us in passes.items()}


def latency(printed):
    return {16: statistics.median(float(row["latency_us"]) for row in rows_of(printed) if row["status"])}


def comparisons(folder, nranks, env):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", nranks]
    ours = ["--share-device", "--nranks", nranks, "--csv", "-"]
    sweep, small = ["-b", 8, "-e", "256M", "-f", 2], ["-b", 8, "-e", "256K", "-f", 2]
    rotating = ["-b", 8, "-e", "8M", "-f", 2]  # nccl-tests rotates its buffers only within its largest size
    table, steady = (
        read_columns(0, OUT_OF_PLACE_TIME),
        ["-n", 200, "-w", 10, "-N", 11],
    )  # the host's speed changes from second to second
    return {
        "drop-in": [
            TimedCommand("nccl-tests", [*mpirun, folder / "all_reduce_perf", *sweep], table, env),
            TimedCommand("drop-in", [*mpirun, *CCBENCH, "all_reduce_perf", *sweep, "--share-device"], table, env),
        ],
        "library": [
            TimedCommand(
                "nccl-tests",
                [*mpirun, folder / "all_reduce_perf", *rotating, *steady],
                read_columns(0, IN_PLACE_TIME),
                env,
            ),
            TimedCommand("library_us", [*CCBENCH, *small, "--duration", 4, *ours], library_times, env),
        ],
        "links": [
            TimedCommand(
                "sendrecv_perf",
                [*mpirun[:-1], 2, folder / "sendrecv_perf", "-b", 16, "-e", 16, *steady, "-N", 300],
                table,
                env,
            ),
            TimedCommand(
                "links", [*CCBENCH, "links", "--size", "1M", "--duration", 3, *ours], latency, env, fine_codes=(0, 1, 5)
            ),
        ],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nccl-tests", type=Path, required=True)
    parser.add_argument("--nranks", type=int, nargs="+", default=[2])
    parser.add_argument("--only", default="drop-in,library,links")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with mps.own_daemon() as variables:
        for nranks in args.nranks:
            every = comparisons(args.nccl_tests, nranks, variables | mps.with_p2p() | SHARING)
            for name in args.only.split(","):
                print(f"\n{name} on {nranks} ranks")
                interleave(every[name], args.runs)
                show(*every[name])


if __name__ == "__main__":
    main()
