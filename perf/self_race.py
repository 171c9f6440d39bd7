"""How often a race between equals names a winner, which it should do in at most 1 of 50 runs.

python -m perf.self_race --runs 50 -- --impl gloo,gloo -f 8
"""

import argparse
import subprocess

from perf.interleave import CCBENCH


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("race", nargs="+", help="ccbench's arguments")
    args = parser.parse_args()
    with_winner = 0
    for _ in range(args.runs):
        printed = subprocess.run([*CCBENCH, *args.race], capture_output=True, text=True, check=True).stdout
        assert "a tie between" in printed or " wins, " in printed, printed
        wins = [line for line in printed.splitlines() if " wins, " in line]
        with_winner += bool(wins)
        print(*wins or ["a tie at every size"], sep="\n", flush=True)
    print(f"a winner in {with_winner} of {args.runs} runs")


if __name__ == "__main__":
    main()
