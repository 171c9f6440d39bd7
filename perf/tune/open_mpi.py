"""On Open MPI with a planted bad algorithm: tune against a shell loop over all algorithms, then its export in use.

    python -m perf.tune.open_mpi [RANKS [PASSES [the sizes, as for ccbench run]]]

The loop is one `mpirun ccbench run` for each algorithm. One pass of it is the time to beat. The median of all passes
says which algorithm is best, by the geometric mean over the sizes.
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from ccbench.benchmarks.tune.open_mpi import COLLECTIVES, DYNAMIC_RULES
from tests.support.harness import CCBENCH, FILES, command

ALGORITHMS = (
    "ignore",
    "basic_linear",
    "nonoverlapping",
    "recursive_doubling",
    "ring",
    "segmented_ring",
    "rabenseifner",
)
VARIABLE = COLLECTIVES["all_reduce"].variable
PLANTED = "basic_linear"


def main(nranks="2", passes="3", *sizes):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", nranks, *CCBENCH]

    def timed(arguments, algorithm, before=":"):
        """The rows, the output and the seconds that it took."""
        with tempfile.TemporaryDirectory() as folder:
            argv = ["sh", "-c", f'{before}\nexec "$@"', "sh", *mpirun, *arguments, "--backend", "mpi", *sizes, *FILES]
            began_s = time.monotonic()
            result = command(Path(folder), argv, env={DYNAMIC_RULES: 1, VARIABLE: algorithm}, timeout=900)
            return result.rows, result.out, time.monotonic() - began_s

    def mean_us(rows):
        return geometric_mean(float(row["time_us"]) for row in rows)

    with tempfile.TemporaryDirectory() as folder:
        _, out, tune_s = timed(["tune", "--export", Path(folder, "best.sh")], PLANTED)
        export = Path(folder, "best.sh").read_text()
    print(out, export, sep="\n", flush=True)
    means_us, loop_s, exported_us = defaultdict(list), 0.0, []
    for _ in range(int(passes)):
        for algorithm in ALGORITHMS:
            rows, _, took_s = timed(["run"], algorithm)
            means_us[algorithm].append(mean_us(rows))
            loop_s += took_s / int(passes)
        exported_us.append(mean_us(timed(["run"], PLANTED, before=export)[0]))
    usual_us = {algorithm: median(own) for algorithm, own in means_us.items()}
    for algorithm, own in means_us.items():
        print(f"{algorithm:20}", *(f"{each:9.1f}" for each in own), "us")
    chosen = export.rpartition(f"export {VARIABLE}=")[2].strip() if "\nexport " in export else PLANTED
    behind_pct = 100 * (usual_us[chosen] / min(usual_us.values()) - 1)
    print(f"tune chose {chosen}, {behind_pct:.1f}% behind the loop's {min(usual_us, key=usual_us.get)}")
    print(f"tune took {tune_s:.1f} s and a pass of the loop {loop_s:.1f}: {tune_s / loop_s:.2f} of its time")
    print(f"a plain mpirun with the export is {usual_us[PLANTED] / median(exported_us):.2f}x the planted setting")


if __name__ == "__main__":
    main(*sys.argv[1:])
