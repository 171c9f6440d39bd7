"""How often does tune recommend a value of a variable that does nothing?

    python -m perf.tune.no_effect [RUNS [further arguments of tune]]

The variable is the segment size of Open MPI's broadcast, and the test is all_reduce. For gloo, add
`--backend gloo --vary GLOO_NOTHING=a,b,c`.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.harness import CCBENCH, FILES, command

UNUSED = ["--backend", "mpi", "--vary", "OMPI_MCA_coll_tuned_bcast_algorithm_segmentsize=1024,2048,4096"]


def main(runs="20", *more):
    recommended = 0
    for _ in range(int(runs)):
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["tune", "--size", "1K,16K,256K", "--export", "best.sh", *FILES, *(more or UNUSED)]
            result = command(Path(folder), [*CCBENCH, *arguments], timeout=400)
            winners = {row["variant"] for row in result.rows if row["best"] == "1"} - {"current"}
            exported = "\nexport " in (Path(folder) / "best.sh").read_text()
        recommended += bool(winners or exported)
        print(f"exit {result.code}", result.out.splitlines()[-2], *winners, flush=True)
    print(f"{recommended} of {runs} runs recommended something")


if __name__ == "__main__":
    main(*sys.argv[1:])
