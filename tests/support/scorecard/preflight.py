"""The quick scan of a random cluster, with time for a random number of steps."""

import random
from dataclasses import replace
from itertools import islice

from ccbench.benchmarks.links.assess_quick import assess_quick_scan
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_plan, quick_planner
from tests.support.scorecard import links, world
from tests.support.scorecard.world import Case, Site

STEPS = (3, 6, 12, 24, 48)  # a budget of 10 s has about 24 on netlab
ENOUGH_STEPS = 24
PLACES = [world.HOSTS] * 4 + [world.RANK, world.INSIDE]  # a sample claims nothing of single links and of switches


class QuickScan(links.Scan):
    def run(self, most_steps):
        options = quick_plan(on_cpu=False).options
        cluster, ledger = QuickCluster.of(self.topology, options, on_cpu=False), Ledger(self.topology, options)
        planner = quick_planner(cluster, ledger)
        steps, span = planner.steps(), 2 * len(planner.planned)
        for done, step in enumerate(islice(steps, most_steps)):
            for back in (False, True):
                active = [fault.rhythm.is_on(2 * done + back, span) for fault in self.faults]
                planner.take([self._sample(step, pair[::-1] if back else pair, active) for pair in step.pairs])
        is_cut_short, machine = next(steps, None) is not None, self.site.machine
        rows = [replace(row, cut_short=is_cut_short) for row in ledger.final_rows()]
        return assess_quick_scan([links.with_nominal_rate(row, machine) if machine else row for row in rows], cluster)


def case(seed, most_hosts=512, planted=None):
    rng = random.Random(f"preflight {seed}")
    site = Site.draw(rng, most_hosts)
    site, faults = planted(rng) if planted else (site, world.draw_faults(rng, site, PLACES))
    most_steps = ENOUGH_STEPS if planted else rng.choice(STEPS)
    scan = QuickScan(site, faults, rng)
    found = scan.run(most_steps)
    frequent = [place for place, fault in enumerate(faults) if fault.is_frequent]
    deep = any(scan.shows(place, {}) for place in frequent)
    has_time = most_steps >= ENOUGH_STEPS and site.hosts >= 4
    return Case(
        site,
        faults,
        {site.name(host) for fault in faults for host in fault.guilty},
        must_be_found=deep,
        must_be_named=deep and has_time and len(faults) == 1 and faults[0].is_lone_and_steady,
        must_pass=not faults and has_time,
        exit_code=found.exit_code,
        blamed=set(found.blamed),
        said=" | ".join(fault.text for fault in found.faults[:3]),
        setup=f"{most_steps} steps",
        is_hidden=not deep and any(scan.shows(place, {}, beside_the_rest=False) for place in frequent),
    )
