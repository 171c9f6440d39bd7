"""How many of the planted bugs `ccbench verify` finds in 30 s each, and how many a default sweep does.

python -m perf.verify_planted [--tool verify|sweep] [BUG...]
"""

import argparse
import os
import subprocess
import time

from perf.interleave import CCBENCH
from tests.support import planted_bugs

RANKS = ["--impl", planted_bugs.__file__, "--device", "cpu", "--nranks", "3", "--timeout", "10"]
SIGNS = {"verify": " in: ", "sweep": " wrong\n"}  # in a line that reports a failure at once


def seconds_to_find(tool, bug):
    """None where it exits 0. The sweep runs the collectives that have the bug."""
    arguments = ["verify", "--budget", "30s"] if tool == "verify" else planted_bugs.BUGS[bug][0]
    began, env = time.monotonic(), os.environ | {"PLANTED_BUG": bug}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*CCBENCH, *arguments, *RANKS], env=env, text=True, **pipes) as run:
        if any(SIGNS[tool] in line for line in run.stdout):
            run.terminate()
            run.stdout.read()
            return time.monotonic() - began
    return time.monotonic() - began if run.returncode in (1, 4) else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tool", choices=SIGNS, default="verify")
    parser.add_argument("bugs", nargs="*", default=list(planted_bugs.BUGS))
    args = parser.parse_args()
    found = 0
    for bug in args.bugs:
        seconds = seconds_to_find(args.tool, bug)
        found += seconds is not None
        print(f"{bug}: {'missed' if seconds is None else f'found after {seconds:.0f} s'}", flush=True)
    print(f"{args.tool} found {found} of {len(args.bugs)}")


if __name__ == "__main__":
    main()
