"""How often a scan on four shaped hosts names a flapping or lossy one, and how often it passes healthy ones.

python perf/links/unsteady.py [--runs N] [--flap 2=60,2,2] [--loss 1=1] [--busy] [arguments of ccbench links]

It needs root. --busy runs a busy loop on every core meanwhile.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

NETLAB = Path(__file__).parents[2] / "tests/support/netlab"


def scan(lab, arguments):
    """Its exit code, the hosts that it blamed, and how many of its samples ran at under half the shaped rate."""
    with tempfile.NamedTemporaryFile("r", suffix=".jsonl") as file:
        command = [NETLAB, *lab, "--", sys.executable, "-m", "ccbench", "links", *arguments, "--jsonl", file.name]
        code = subprocess.run(command, capture_output=True).returncode
        records = [json.loads(line) for line in file]
    findings = [record for record in records if record["kind"] == "finding" and record["exit_code"]]
    slow = sum(record["kind"] == "link_sample" and record["bw_GBps"] < 0.025 for record in records)
    print(
        f"exit {code}, {slow} slow samples, {records[-1]['elapsed_s']:.0f} s",
        *(f["text"] for f in findings),
        flush=True,
    )
    return code, ",".join(sorted({host for finding in findings for host in finding["hosts"]})) or "nobody"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--flap")
    parser.add_argument("--loss")
    parser.add_argument("--busy", action="store_true")
    options, of_links = parser.parse_known_args()
    with contextlib.ExitStack() as stack:
        for _ in os.sched_getaffinity(0) if options.busy else ():
            stack.callback(subprocess.Popen(["sh", "-c", "while :; do :; done"]).kill)
        lab = [f"--{fault}={value}" for fault in ("flap", "loss") if (value := getattr(options, fault))]
        tally = Counter(scan(lab, of_links) for _ in range(options.runs))
    for (code, hosts), count in tally.most_common():
        print(f"{count} of {options.runs}: exit {code}, blames {hosts}")


if __name__ == "__main__":
    main()
