"""On real NCCL ranks started with NCCL_PROTO=LL: does tune find Simple at 16M, and how fast does it change variants?

python -m perf.tune.nccl_protocol [further arguments of tune]     two ranks, which share a GPU
"""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.support.harness import CCBENCH, FILES, command

IMPOSSIBLE = "^LL,LL128,Simple"


def main():
    with tempfile.TemporaryDirectory() as folder:
        vary = ["--vary", f'NCCL_PROTO=[Simple, "{IMPOSSIBLE}"]']
        arguments = ["tune", "--size", "16M", "--share-device", "--nranks", 2, *vary, "--export", "best.sh", *FILES]
        result = command(Path(folder), [*CCBENCH, *arguments, *sys.argv[1:]], env={"NCCL_PROTO": "LL"}, timeout=400)
        print(result.out, result.err, (Path(folder) / "best.sh").read_text(), sep="\n")
        rows = result.records("tune")
    print(f"exit {result.code}")
    for row in rows:
        print(row["variant"], row["status"], row["algorithm"], row["protocol"], row["time_us"], "best" * row["best"])
    changes_s = [change_s for row in rows for change_s in row["changes_s"]]
    print(
        f"{len(changes_s)} changes of variant: median {statistics.median(changes_s):.2f} s, most {max(changes_s):.2f}"
    )


if __name__ == "__main__":
    main()
