"""How often each judge is right, on random clusters with random faults. `make scorecard` runs it from the checkout.

python -m perf.scorecard [--cases 2000] [--most-hosts 512] [--first-seed 0] [--show] [JUDGE...]
"""

import argparse
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tabulate import tabulate

from ccbench.measure.engine import collector_paused
from tests.support.scorecard import accept, compare, fabric, fleet, links, load, moe, preflight
from tests.support.scorecard.world import BANDWIDTH, HOSTS, Fault, Site

JUDGES = {
    "links": links.case,
    "accept": accept.case,
    "compare": compare.case,
    "load": load.case,
    "moe": moe.case,
    "fabric": fabric.case,
    "preflight": preflight.case,
    "fleet": fleet.case,
}
NAME_NO_SLOW_HOST = ("load", "moe")
SIZES = {"2-7": range(2, 8), "8-63": range(8, 64), "64-1024": range(64, 1025)}
TRIES = 40


def judged(name, seed, **options):
    with collector_paused():  # a large case spends half of its time there
        return JUDGES[name](seed, **options)


def share(cases, among, is_right):
    own = [case for case in cases if among(case)]
    return f"{sum(map(is_right, own))} of {len(own)}"


def line(name, cases):
    healthy = (
        share(
            cases, lambda case, size=size: case.must_pass and case.site.hosts in size, lambda case: not case.exit_code
        )
        for size in SIZES.values()
    )
    return [
        name,
        share(cases, lambda case: case.must_be_found, lambda case: case.is_false_pass),
        share(cases, lambda case: case.is_hidden, lambda case: not case.exit_code),
        share(cases, lambda case: True, lambda case: case.blames_innocent),
        share(cases, lambda case: case.must_be_named, lambda case: not case.is_unnamed),
        *healthy,
    ]


def one_slow_host(depth, noise, rng):
    return Site(16, 1, 8, noise), [Fault(BANDWIDTH, HOSTS, frozenset([rng.randrange(16)]), depth)]


def smallest_fault(pool, judge, noise):
    """The least depth from which one slow host of 16 is named 19 times in 20."""

    def is_named(percent):
        cases = pool.map(partial(judge, planted=partial(one_slow_host, percent / 100, noise)), range(TRIES))
        return sum(case.blamed == case.guilty for case in cases) >= 0.95 * TRIES

    return f"{bisect_left(range(100), True, key=is_named)}%"


def show_mistakes(name, seeds, cases):
    for seed, case in zip(seeds, cases, strict=True):
        for mistake in ("is_false_pass", "blames_innocent", "is_unnamed", "is_false_alarm"):
            if getattr(case, mistake):
                print(f"{name} {seed} {mistake}: {case.site}, {case.setup}\n  {case.faults}\n  {case.said}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judges", nargs="*", default=list(JUDGES))
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--most-hosts", type=int, default=512)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="Print each case that a judge got wrong.")
    parser.add_argument("--no-smallest", dest="smallest", action="store_false", help="Skip the smallest faults.")
    options, lines = parser.parse_args(), []
    seeds = range(options.first_seed, options.first_seed + options.cases)
    with ProcessPoolExecutor() as pool:
        for name in options.judges:
            cases = list(pool.map(partial(judged, name, most_hosts=options.most_hosts), seeds))
            if options.show:
                show_mistakes(name, seeds, cases)
            noises = (0.01, 0.05) if options.smallest and name not in NAME_NO_SLOW_HOST else ()
            lines.append(line(name, cases) + [smallest_fault(pool, JUDGES[name], noise) for noise in noises])
    headers = ["judge", "false PASS", "passed, same\neverywhere", "innocent\nblamed", "guilty\nnamed"]
    headers += [f"healthy passed,\n{hosts} hosts" for hosts in SIZES]
    print(tabulate(lines, [*headers, "smallest fault,\n1% noise", "smallest fault,\n5% noise"]))


if __name__ == "__main__":
    main()
