"""A suite's `moe` check on a random cluster. All hosts take part in every call, so none may be blamed."""

import math
import random
from dataclasses import asdict, replace

from ccbench.benchmarks.moe.plan import PHASES, MoeCase
from ccbench.benchmarks.moe.row import ROUTED, MoeResult, MoeRow, with_figures
from ccbench.measure.stats import Samples
from tests.support.scorecard import world
from tests.support.scorecard.accept import PLACES, verdict_of
from tests.support.scorecard.sweeps import stored_run
from tests.support.scorecard.world import DATA, Case, Site, is_deep

CALLS, HEALTHY_US = 100, 500.0
DECODE = MoeCase(128, "bfloat16", 7168, 256, 8, "uniform", 1, 1, cached_layout=False, seed=0)


def _row(rng, site, phase, faults):
    """Any fault in speed delays the whole call, since every rank waits for every other."""
    times_s, wrong = [], 0
    for call in range(CALLS):
        active = [fault for fault in faults if fault.rhythm.is_on(call, CALLS)]
        for fault in faults:
            fault.samples += 1
            fault.touched += fault in active
        wrong += any(fault.harm == DATA for fault in active)
        depth = max((fault.depth for fault in active if fault.harm != DATA), default=0)
        times_s.append(1e-6 * HEALTHY_US / (1 - depth) * math.exp(rng.gauss(0, site.noise)))
    row = MoeRow(
        **asdict(DECODE),
        phase=phase,
        nranks=site.hosts * max(2, site.per_host),
        hosts=",".join(map(site.name, range(site.hosts))),
        backend="nccl",
        device="cuda",
        samples_us=replace(Samples(range(site.hosts)), times_s=times_s).stored_us,
        wrong=wrong,
        status="wrong" if wrong else "ok",
    )
    return with_figures(row, [MoeResult({phase: {ROUTED: times_s}}, {})], *[DECODE.tokens] * 4)


def case(seed, most_hosts=512):
    rng = random.Random(f"moe {seed}")
    site = Site.draw(rng, most_hosts)
    faults = world.draw_faults(rng, site, PLACES)
    room = max(0.1, 5 * site.noise)  # a limit that a user would set: clear of the noise
    check = {"name": "decode", "moe": {"tokens": DECODE.tokens}, "max_time_us": HEALTHY_US / (1 - room)}
    run = stored_run(site, range(site.hosts), [_row(rng, site, phase, faults) for phase in PHASES], 0)
    found = verdict_of([check], [run])
    return Case(
        site,
        faults,
        guilty=set(),
        must_be_found=any(f.is_frequent and (f.harm == DATA or is_deep(f.depth, room, site.noise)) for f in faults),
        must_be_named=False,
        must_pass=not faults,
        exit_code=found.exit_code,
        blamed=set(found.blamed),
        said=" | ".join(fault.text for fault in found.faults[:3]),
        setup=f"a limit {room:.0%} above the healthy time",
    )
