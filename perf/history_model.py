"""How often `compare HISTORY` is right about made-up histories with normal noise, which is independent for each row.

python perf/history_model.py [--seeds N]
"""

import argparse
import random
from collections import Counter

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.compare.history import compare_history
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun


def history(rng, runs, rows, scatter, step_at):
    """From run number `step_at` on, every row takes 10% longer."""
    for number in range(1, runs + 1):
        level_us = 110 if step_at and number >= step_at else 100
        times_us = (level_us * rng.gauss(1, scatter) for _ in range(rows))
        made = (SweepRow(test="all_reduce", size_bytes=8 << at, time_us=time) for at, time in enumerate(times_us))
        yield StoredRun(run=Run(run_id=str(number), command="run"), rows=tuple(made))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seeds = parser.parse_args().seeds
    for runs, step_at in ((30, None), (30, 20), (30, 30), (12, None), (12, 7), (7, None), (7, 4)):
        for rows in (1, 28):
            for scatter in (0.01, 0.02, 0.03):
                codes, named, allowed = Counter(), 0, 0
                for seed in range(seeds):
                    found = compare_history(list(history(random.Random(seed), runs, rows, scatter, step_at)), 5.0)
                    codes[int(found.exit_code)] += 1
                    named += [step.number for step in found.steps] == [step_at]
                    allowed += any(step_at in step.possible for step in found.steps)
                case = f"{runs} runs of {rows} rows, scatter {scatter:.0%}, step at {step_at}"
                print(f"{case}: exits {dict(sorted(codes.items()))}, named alone {named}, within the range {allowed}")


if __name__ == "__main__":
    main()
