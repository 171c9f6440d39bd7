"""How often `preflight` names a planted fault on netlab, and how long it takes from when the ranks have met.

sudo python -m perf.preflight_on_netlab [--hosts 4,8] [--runs 10] [CASE...]
"""

import argparse
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.harness import CCBENCH, NETLAB, environment

BUDGET_S = 10
CASES = {
    "healthy": [],
    "sender": ["--slow-tx", "{host}=100"],
    "receiver": ["--slow-rx", "{host}=100"],
    "corrupting": ["--corrupt", "{host}"],
    "cut": [],  # by `unplug`, since netlab's --cut counts from the launch, and loading torch takes a varying time
}
# Each rank notes when it ended, or when its job began.
RANK = '"$@" -- touch started; date +%s.%N > ended$RANK'
UNPLUG = "if [ $RANK = {host} ]; then (until [ -e bad ]; do sleep 0.02; done; sleep {s}; ip link set eth0 down) & fi; "


def run(nhosts, case, turn):
    """What became of the job, the hosts that were blamed, the planted one, and the seconds from meeting to the end."""
    host = turn % nhosts
    script = (UNPLUG.format(host=host, s=0.1 * (turn % 8)) if case == "cut" else "") + RANK
    lab = [NETLAB, "--hosts", str(nhosts), *(word.format(host=host) for word in CASES[case])]
    preflight = [*CCBENCH, "preflight", "--budget", str(BUDGET_S), "--exclude-file", "bad"]
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as said:
        folder = Path(name)
        argv = [*lab, "--", "sh", "-c", script, "sh", *preflight]
        process = subprocess.Popen(argv, cwd=folder, env=environment(), stdout=said, stderr=said)
        while not (folder / "bad").exists() and process.poll() is None:  # rank 0 makes it as the ranks meet
            time.sleep(0.01)
        met_at = time.time()
        process.wait()
        took_s = max(float(path.read_text()) for path in folder.glob("ended*")) - met_at
        said.seek(0)
        return (folder / "started").exists(), (folder / "bad").read_text().split(), f"node{host}", took_s, said.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--hosts", default="4,8")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    for nhosts in map(int, options.hosts.split(",")):
        for case in options.cases:
            outcomes, times_s = Counter(), []
            for turn in range(options.runs):
                started, blamed, planted, took_s, said = run(nhosts, case, turn)
                is_right = (started, blamed) == ((True, []) if case == "healthy" else (False, [planted]))
                outcomes["right" if is_right else "wrong"] += 1
                outcomes["inconclusive"] += "INCONCLUSIVE" in said
                times_s.append(took_s)
                if not is_right:
                    print(said)
            print(f"{nhosts} hosts, {case}: {dict(outcomes)}; {min(times_s):.1f} to {max(times_s):.1f} s", flush=True)


if __name__ == "__main__":
    main()
