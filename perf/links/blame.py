"""How often a link scan names a planted fault, and how long its thinking takes, on modelled clusters with 3% noise.

python perf/links/blame.py [--seeds N] [--rounds K] [HOSTSxRANKS ...]
"""

import argparse
import sys
import time
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.support.links_fabric import KINDS, UNSTEADY_KINDS, named, planted, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=["4x1", "8x1", "8x8", "64x8", "512x8", "4096x1"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=[*KINDS, *UNSTEADY_KINDS])
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--verbose", action="store_true", help="show each miss")
    args = parser.parse_args()
    table = []
    for shape in args.shapes:
        hosts, per_host = map(int, shape.split("x"))
        exact, false_names, longest_s = dict.fromkeys(args.kinds, 0), 0, 0.0
        for kind, seed in ((kind, seed) for kind in args.kinds for seed in range(args.seeds)):
            fabric, expected = planted(kind, hosts, per_host, seed, rounds=args.rounds)
            began = time.process_time()
            verdict = fabric.scan(rounds=args.rounds)
            longest_s = max(longest_s, time.process_time() - began)
            found, falsely = score(fabric, verdict, expected)
            if kind in UNSTEADY_KINDS:  # it must not pass, and must name a host if one is at fault
                found = bool(verdict.exit_code) and bool(verdict.hosts) == bool(expected)
            exact[kind] += found
            false_names += len(falsely)
            if args.verbose and not found:
                sizes = [[(topic, len(ranks)) for topic, ranks in some[:6]] for some in (expected, named(verdict))]
                print(shape, kind, seed, "expected", sizes[0], "named", sizes[1], "falsely", len(falsely))
        table.append([shape, *(f"{count}/{args.seeds}" for count in exact.values()), false_names, f"{longest_s:.2f}"])
    print(tabulate(table, ["hosts x ranks", *args.kinds, "false names", "longest CPU s"], "pipe"))


if __name__ == "__main__":
    main()
