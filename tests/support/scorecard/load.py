"""A soak under `--load` on a random cluster, in which some devices compute wrongly, or the library does."""

import random
from dataclasses import replace

from ccbench.benchmarks.sweep import BENCHMARK
from ccbench.measure.load.monitor import Monitor
from ccbench.measure.load.operands import FirstProduct
from ccbench.measure.load.thread import Reading
from tests.support.scorecard.sweeps import LARGE, stored_run, sweep_row
from tests.support.scorecard.world import DATA, FABRIC, RANK, Case, Fault, Rhythm, Site

PASSES, GEMMS_A_PASS = 12, 1000
EXACT, OF_A_WRONG_LIBRARY = FirstProduct(0, 0), FirstProduct(500, 1)


def _reading(rank, fault, usual, done):
    """After so many passes."""
    first, changed = usual, 0
    if fault and fault.rhythm.shape == "always":
        first = FirstProduct(usual.wrong + 1, 2 + rank % 2)  # two such devices may well agree
    elif fault:
        changed = sum(fault.rhythm.is_on(at, PASSES) for at in range(done))
    return Reading(float(done), 1 + GEMMS_A_PASS * done, changed, first, None)


def case(seed, most_hosts=512):
    rng = random.Random(f"load {seed}")
    site = Site.draw(rng, most_hosts)
    everyone, has_wrong_library = range(site.hosts), rng.random() < 0.15
    run = stored_run(site, everyone, [], 0)
    older = {site.name(host) for host in rng.sample(everyone, rng.choice([0, 0, 1, site.hosts // 2]))}
    ranks = [replace(rank, device_name="older" if rank.host in older else "newer") for rank in run.run.ranks]
    per_host = len(ranks) // site.hosts
    faults = {
        rank: Fault(DATA, RANK, frozenset([rank // per_host]), 1.0, rhythm=Rhythm.draw(rng))
        for rank in rng.sample(range(len(ranks)), rng.choice([0, 0, 1, 1, 1, 2, len(ranks) // 2 + 1]))
    }
    usual = OF_A_WRONG_LIBRARY if has_wrong_library else EXACT
    if has_wrong_library:  # with more, the bad devices of a small model could outvote the good
        faults = dict(list(faults.items())[:1])

    def readings(done):
        return [_reading(rank, faults.get(rank), usual, done) for rank in range(len(ranks))]

    monitor, rows = Monitor(ranks, 10**12, readings(0)), []
    for cycle in range(PASSES):
        monitor.hear(readings(cycle + 1))
        columns = monitor.columns(of_whole_run=False)
        rows.append(sweep_row(rng, site, everyone, "all", LARGE[0], [], None, cycle=cycle, load="gemm", **columns))
    found = BENCHMARK.assess_run(stored_run(site, everyone, rows, 0))
    shown = [
        fault
        for rank, fault in faults.items()
        if _reading(rank, fault, EXACT, PASSES) != _reading(0, None, EXACT, PASSES)
    ]
    return Case(
        site,
        [*shown, *([Fault(DATA, FABRIC, frozenset(), 1.0)] if has_wrong_library else [])],
        {site.name(host) for fault in shown for host in fault.guilty},
        must_be_found=bool(shown) or has_wrong_library,
        must_be_named=len(shown) == 1 and not has_wrong_library,
        must_pass=not shown and not has_wrong_library,
        exit_code=found.exit_code,
        blamed=set(found.blamed),
        said=found.text,
    )
