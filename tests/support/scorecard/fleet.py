"""A fleet as an operator keeps it: some nights of small jobs on random groups, then three rounds of `--next`."""

import random
from dataclasses import replace

from ccbench.benchmarks.registry import assess_stored
from ccbench.fleet.next_groups import next_groups
from ccbench.verdict.fleet.status import assess_fleet
from ccbench.verdict.fleet.summary import Summarizer
from tests.support.scorecard import world
from tests.support.scorecard.sweeps import LARGE, SMALL, reaches, stored_run, sweep_row
from tests.support.scorecard.world import BANDWIDTH, DATA, FABRIC, HOSTS, LATENCY, Case, Fault, Site, is_deep

ROUNDS = 3
HANG = "hang"
TOLERANCES = {BANDWIDTH: 0.15, LATENCY: 0.3}  # the manual's: a small size may take twice as long, which is 50% deep
NOW_S = 2e9


class ModelledFleet:
    """Each job is a sweep of its own. A fault's rhythm is in rounds of jobs."""

    def __init__(self, rng, site, faults, size=4, has_clock=True, span=1 + ROUNDS):
        self.rng, self.site, self.faults, self.size, self.has_clock, self.span = (
            rng,
            site,
            faults,
            size,
            has_clock,
            span,
        )
        self.numbers = {site.name(host): host for host in range(site.hosts)}
        self.runs, self.round, self._summarizer = [], 0, Summarizer()

    def is_on(self, fault, _=None):
        return fault.rhythm.is_on(self.round, self.span)

    def run(self, groups):
        for hosts in groups:
            faults = [fault for fault in self.faults if fault.harm != HANG]
            sizes = [SMALL[0], *LARGE[1:3]]
            rows = [sweep_row(self.rng, self.site, hosts, "all", size, faults, self.is_on) for size in sizes]
            stored = stored_run(self.site, hosts, rows, len(self.runs), self.has_clock)
            if any(f.harm == HANG and self.is_on(f) and not f.hosts.isdisjoint(hosts) for f in self.faults):
                stored = replace(stored, rows=stored.rows[:1], lacks="the log ends before its footer")
            self.runs.append(self._summarizer.summary(stored, assess_stored(stored)))
        self.round += 1

    def one_pass(self):
        """The last group is filled up with hosts that have run."""
        hosts = self.rng.sample(range(self.site.hosts), self.site.hosts)
        hosts += hosts[: -len(hosts) % self.size]
        self.run([hosts[start : start + self.size] for start in range(0, len(hosts), self.size)])

    def next_round(self):
        groups = next_groups(self.verdict(), self.size)
        self.run([[self.numbers[host] for host in group] for group in groups])
        return groups

    def verdict(self, **options):
        return assess_fleet(self.runs, NOW_S, list(self.numbers), **options)


def two_percent_bad(seed, hosts=1000):
    """After one pass of four-host runs and three rounds of `--next 4`. Each bad host is slow, hangs or corrupts."""
    rng = random.Random(f"two percent {seed}")
    site = Site(hosts, 2, 32, rng.uniform(0.002, 0.05))
    faults = [
        Fault(rng.choice([BANDWIDTH] * 4 + [HANG, DATA]), HOSTS, frozenset([host]), rng.uniform(0.35, 0.95))
        for host in rng.sample(range(hosts), hosts // 50)
    ]
    fleet = ModelledFleet(rng, site, faults, has_clock=seed % 3 != 2)
    fleet.one_pass()
    for _ in range(ROUNDS):
        fleet.next_round()
    return fleet


def case(seed, most_hosts=512, planted=None):
    rng = random.Random(f"fleet {seed}")
    site = Site.draw(rng, most_hosts)
    site, faults = planted(rng) if planted else (site, world.draw_faults(rng, site, [HOSTS] * 5 + [FABRIC]))
    size, nights = min(site.hosts, 4 if planted else rng.choice([1, 2, 4, 4, 4, 8])), rng.choice([1, 1, 2, 5])
    fleet = ModelledFleet(rng, site, faults, size, has_clock=rng.random() < 0.7, span=nights + ROUNDS)
    for _ in range(nights):
        fleet.one_pass()
    for _ in range(ROUNDS):
        fleet.next_round()
    found = fleet.verdict()
    has_equals = site.hosts >= 2 * size

    def is_found(fault):
        """A slow host that is well in its latest run passes. And to be slow beside its equals, one must be well."""
        if fault.harm == DATA:
            return bool(fault.touched)
        size_bytes = SMALL[0] if fault.harm == LATENCY else LARGE[1]
        alike = [other for other in faults if other.harm == fault.harm]
        groups = [[fleet.numbers[host] for host in run.hosts] for run in fleet.runs]
        one_is_well = any(not any(reaches(other, hosts, size_bytes) for other in alike) for hosts in groups)
        is_steady = fault.rhythm.shape == "always" and bool(fault.touched)
        return is_steady and one_is_well and is_deep(fault.depth, TOLERANCES[fault.harm], site.noise)

    deep = [fault for fault in faults if is_found(fault)]
    is_lone = len(faults) == 1 and faults[0].is_lone_and_steady and faults[0].harm != LATENCY
    return Case(
        site,
        faults,
        {site.name(host) for fault in faults for host in fault.guilty},
        must_be_found=bool(deep),
        must_be_named=bool(deep) and is_lone and site.hosts >= max(4, 4 * size),
        must_pass=not faults and has_equals,
        exit_code=found.assessment.exit_code,
        blamed=set(found.with_status("blamed")),
        said=" | ".join(f"{host.host} {host.status}: {host.reason}" for host in found.hosts[:3]),
        setup=f"groups of {size}, {nights} nights, {'with' if fleet.has_clock else 'no'} clocks",
    )
