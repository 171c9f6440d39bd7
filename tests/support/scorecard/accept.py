"""A suite on stored sweeps of a random cluster: each host alone, and the whole job."""

import random
import tempfile
from pathlib import Path

import yaml

from ccbench.accept.assess import assess_suite
from ccbench.accept.suite import load
from ccbench.benchmarks.registry import assess_suite_run
from ccbench.results.stored import StoredRun
from tests.support.scorecard import world
from tests.support.scorecard.sweeps import BLOCKS, BUS_GBPS, LARGE, SMALL, reaches, slowed, stored_run, sweep_row
from tests.support.scorecard.world import BANDWIDTH, DATA, FABRIC, HOSTS, Case, Fault, Site, is_deep

PLACES = [HOSTS] * 5 + [FABRIC]


def suite_of(checks):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "suite.yaml")).write_text(yaml.safe_dump({"checks": checks}))
        return load(path)


def verdict_of(checks, runs):
    return assess_suite_run(StoredRun.of_rows("accept", assess_suite(suite_of(checks), runs).rows))


def case(seed, most_hosts=512, planted=None):
    rng = random.Random(f"accept {seed}")
    site = Site.draw(rng, most_hosts)
    site, faults = planted(rng) if planted else (site, world.draw_faults(rng, site, PLACES))
    everyone, large, small = range(site.hosts), rng.sample(LARGE, rng.randint(1, 3)), SMALL[:1]
    room = max(0.1, 5 * site.noise)  # a limit that a user would set: clear of the noise
    among_equals, passes, in_logs = rng.random() < 0.6 or bool(planted), rng.choice([1, 1, 4]), rng.random() < 0.3
    tolerance = rng.choice([0.1, 0.15]) if among_equals else room
    if not faults and rng.random() < 0.1 and site.hosts >= 64 and len(large) > 1:  # as along a row that cools badly
        most = rng.uniform(0.1, 0.6)
        faults = [Fault(BANDWIDTH, HOSTS, frozenset([host]), most * host / site.hosts) for host in everyone[1:]]
    of_host = [{"max_below_median": f"{100 * tolerance:g}%"}] * 2
    of_job = [{"min_busbw": BUS_GBPS * (1 - room)}, {"max_time_us": 20 / (1 - room)}]
    checks = [
        {"name": f"{scope} {sizes}", "test": "all_reduce", "size": sizes, **split, **limit}
        for scope, split, limits in (
            ("each", {"split": "node"}, of_host if among_equals else of_job),
            ("all", {}, of_job),
        )
        for sizes, limit in zip((large, small), limits, strict=True)
    ]
    span, fine = passes * BLOCKS, dict.fromkeys(large + small, False)

    def rows_of(hosts, group):
        return [
            sweep_row(
                rng,
                site,
                hosts,
                group,
                size,
                faults,
                lambda f, b, at=at: f.rhythm.is_on(at * BLOCKS + b, span),
                cycle=at,
            )
            for at in range(passes)
            for size in fine
        ]

    alone = {host: rows_of([host], "all" if in_logs else f"node:{host}") for host in everyone}
    # Up to half of the healthy hosts are of a slower model, as in a fleet that was bought over years.
    healthy = [host for host in everyone if not any(host in fault.hosts for fault in faults)]
    if among_equals and len(healthy) >= 8 and not (planted or in_logs) and rng.random() < 0.2:
        for host in healthy[: len(healthy) // 2]:
            alone[host] = [slowed(row, 2, device_name="older") for row in alone[host]]
    runs = [stored_run(site, everyone, rows_of(everyone, "all"), 0, not in_logs)]
    if in_logs:
        runs += [stored_run(site, [host], rows, 1 + host, has_clock=False) for host, rows in alone.items()]
    else:
        runs.append(stored_run(site, everyone, [row for rows in alone.values() for row in rows], 1))
    ill = sorted({host for fault in faults for host in fault.hosts})
    if ill and not planted and rng.random() < 0.3:  # they run again by themselves, once, at a moment when they are well
        again = [
            sweep_row(rng, site, [host], f"node:{at}", size, [], None) for at, host in enumerate(ill) for size in fine
        ]
        runs.append(stored_run(site, ill, again, 2 + site.hosts, has_clock=passes > 1))
    rng.shuffle(runs)
    found = verdict_of(checks, runs)

    def is_deep_in(fault, allowed):
        return fault.is_frequent and (fault.harm == DATA or is_deep(fault.depth, allowed, site.noise))

    def shows_alone(fault):
        """Among equals, that needs a host that is well."""
        sizes = [size for size in fine if reaches(fault, fault.hosts, size)]
        ill = (
            {host for other in faults if reaches(other, other.hosts, sizes[0]) for host in other.hosts} if sizes else ()
        )
        return fault.place == HOSTS and is_deep_in(fault, tolerance) and (not among_equals or len(ill) < site.hosts)

    return Case(
        site,
        faults,
        {site.name(host) for fault in faults for host in fault.guilty},
        must_be_found=any(is_deep_in(fault, room) or shows_alone(fault) for fault in faults),
        must_be_named=len(faults) == 1 and faults[0].is_lone_and_steady and shows_alone(faults[0]) and site.hosts >= 4,
        must_pass=not faults and (site.hosts >= 4 or not among_equals),
        exit_code=found.exit_code,
        blamed=set(found.blamed),
        said=" | ".join(f"{fault.stage}: {fault.text}" for fault in found.faults[:3]),
        setup=f"{passes} passes, {f'{tolerance:.0%} among equals' if among_equals else 'limits'}, sizes {len(large)}",
    )
