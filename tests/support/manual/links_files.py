"""Writes the files that docs/links.md reads: `pairs` for logs of nccl-tests, `flaps` for a modelled scan."""

import sys
from itertools import combinations
from pathlib import Path

from tests.support.nccl_logs import pair_log
from tests.support.pages import TimedFabric
from tests.support.stored_runs import run, save


def pairs():
    Path("pairs").mkdir()
    for pair in combinations(["n1", "n2", "n3", "n4"], 2):
        pair_log(Path("pairs"), *pair, 12.0 if "n3" in pair else 46.0)


def flaps():
    scan = TimedFabric(4).flap(0.2, 0.15, sends={2}).scan(passes=60)
    save(Path("flaps.jsonl"), run(*scan.rows, hosts=[f"node{host}" for host in range(4)], command="links"))


if __name__ == "__main__":
    {"pairs": pairs, "flaps": flaps}[sys.argv[1]]()
