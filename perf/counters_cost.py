"""What reading the counters costs a sweep: its figures and wall time with and without, and what rank 0 receives.

    python -m perf.counters_cost [--runs N] [--nics N] [arguments of ccbench run]

--nics gives each host a made-up tree with so many RDMA ports. Without it, the real counters are read.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from tests.support import harness, host_trees


def sweep(arguments, nics, counters):
    """Its wall time, and each row's time."""
    inject = "host_trees:" + ("read_no_counters" if not counters else "read_own_tree" if nics else "change_nothing")
    with tempfile.TemporaryDirectory() as name:
        host_trees.small_host((folder := Path(name)) / "a", nics)
        argv = [*harness.CCBENCH, *arguments, "--csv", "rows.csv"]
        began = time.monotonic()
        result = harness.command(folder, argv, {"CCBENCH_HOST_NAME": "a"}, inject)
        assert result.code == 0, result
        return time.monotonic() - began, [float(row["time_us"]) for row in result.rows]


def gathered_bytes(nics):
    """The least over some rows: a busy CPU adds a metric of its own to a few."""
    with tempfile.TemporaryDirectory() as name:
        for host in "ab":
            host_trees.small_host(Path(name) / host, nics)
        arguments = ["--backend", "gloo", "--min-size", "1K", "--max-size", "1M", "-n", 2]
        result = harness.job(Path(name), arguments, hosts="ab", inject="host_trees:note_bytes_gathered")
        assert result.code == 0, result
        return min(map(int, (Path(name) / "gathered").read_text().split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--nics", type=int, default=0)
    options, arguments = parser.parse_known_args()
    runs = defaultdict(list)
    for turn in range(options.runs):
        for counters in (True, False) if turn % 2 else (False, True):
            runs[counters].append(sweep(arguments, options.nics, counters))
    walls = {counters: sorted(wall for wall, _ in own) for counters, own in runs.items()}
    rows = {counters: list(map(median, zip(*(row for _, row in own), strict=True))) for counters, own in runs.items()}
    for counters, name in ((False, "without"), (True, "with")):
        print(f"{name} counters: {median(own := walls[counters]):.3f} s, from {own[0]:.3f} to {own[-1]:.3f}")
    ratios = [one / other for one, other in zip(rows[True], rows[False], strict=True)]
    print(f"wall time: {median(walls[True]) / median(walls[False]) - 1:+.1%}")
    print(f"{len(ratios)} rows' times: x{geometric_mean(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")
    for nics in (1, options.nics) if options.nics else ():
        print(f"{nics} ports: a rank sends {gathered_bytes(nics)} bytes as a healthy row ends")


if __name__ == "__main__":
    main()
