"""Do wrong data and a hang cost only their variants? On gloo, with tune's own patience for a hang.

python -m perf.tune.bad_variants
"""

import tempfile
from pathlib import Path

from tests.support.harness import CCBENCH, command


def main():
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["tune", "--device", "cpu", "--size", "64K", "--vary", "GLOO_PLANTED=wrong,hang,fine"]
        planted = {"env": {"GLOO_PLANTED": "ms9"}, "inject": "tune_faults:by_variable:GLOO_PLANTED"}
        result = command(Path(folder), [*CCBENCH, *arguments], timeout=400, **planted)
    print(result.out, result.err, f"{len(result.left)} processes were left", sep="\n")


if __name__ == "__main__":
    main()
