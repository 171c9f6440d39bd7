"""Runs `ccbench links` on network namespaces whose links have known rates, and sets its figures against those.

    python perf/links/shaped.py [--hosts N] [--times N] [CASE ...]

It needs root.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

NETLAB = Path(__file__).parents[2] / "tests/support/netlab"
RATE_MBIT = 400
CASES = {
    "healthy": [],
    "quarter": ["--slow", "2=100"],
    "seventy": ["--slow", "1=280"],
    "sending": ["--slow-tx", "3=100"],
    "receiving": ["--slow-rx", "0=200"],
    "two": ["--slow", "1=100", "--slow", "3=200"],
    "pair": ["--slow-pair", "1,2=100"],
    "corrupt": ["--corrupt", "2"],
}


def shaped_mbit(options: list[str], src: int, dst: int) -> float:
    ends = {"--slow": (f"{src}", f"{dst}"), "--slow-tx": (f"{src}",), "--slow-rx": (f"{dst}",)}
    ends["--slow-pair"] = (f"{src},{dst}",)
    given = ((flag, *value.partition("=")[::2]) for flag, value in zip(options[::2], options[1::2], strict=True))
    return min([RATE_MBIT, *(float(rate) for flag, where, rate in given if where in ends.get(flag, ()))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--hosts", type=int, default=4)
    parser.add_argument("--times", type=int, default=1)
    args = parser.parse_intermixed_args()
    for case in [case for case in args.cases for _ in range(args.times)]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "run.jsonl")
            lab = [NETLAB, "--hosts", str(args.hosts), "--rate", str(RATE_MBIT), *CASES[case], "--"]
            done = subprocess.run(
                [*lab, sys.executable, "-m", "ccbench", "links", "--jsonl", path], capture_output=True
            )
            records = [json.loads(line) for line in path.read_text().splitlines()]
        rows = [record for record in records if record["kind"] == "link"]
        if not rows:
            sys.exit(f"{case}: nothing was measured: {done.stderr.decode()[-500:]}")
        shares = [8000 * row["bw_GBps"] / shaped_mbit(CASES[case], row["src_rank"], row["dst_rank"]) for row in rows]
        named = [(r["topic"], r["ranks"]) for r in records if r["kind"] == "finding" and r["exit_code"]]
        figures = f"{min(shares):.1%} to {max(shares):.1%} of the shaped rate in {records[-1]['elapsed_s']:.0f} s"
        print(f"{case}, {args.hosts} hosts: exit {done.returncode}, {named}; {figures}", flush=True)


if __name__ == "__main__":
    main()
