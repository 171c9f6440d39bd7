"""A scan of a random cluster: the real schedule, retests and verdict, on modelled measurements."""

import math
import random
from collections import defaultdict
from dataclasses import replace

from ccbench.benchmarks.links import BENCHMARK
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.retest_planner import RetestPlanner
from ccbench.benchmarks.links.row import LinkSample
from ccbench.benchmarks.links.schedule import Cluster, path_of
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.core.topology import Topology
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from tests.support.scorecard import pair_logs, world
from tests.support.scorecard.world import BANDWIDTH, DATA, LATENCY, Case, Site, is_deep

RATES_GBPS = {"scaleup": 370.0, "rail": 48.0, "cross": 39.0}
LATENCIES_US = {"scaleup": 4.0, "rail": 7.0, "cross": 8.0}
BETWEEN_RACKS_US = 0.8  # two more switches
LATENCY_MARGIN_US = 2.0  # the manual's
TOLERANCE = 0.15
PLACES = [world.HOSTS] * 4 + [world.RANK, world.INSIDE, world.LINK, world.RACK, world.FABRIC]


def rates_GBps(site):
    if not (machine := site.machine):
        return RATES_GBPS
    return {"scaleup": 0.8 * machine.scaleup_GBps, "rail": 0.96 * machine.gpu_GBps, "cross": 0.8 * machine.gpu_GBps}


def with_nominal_rate(row, machine):
    if row.path != "scaleup":
        return replace(row, nominal_GBps=machine.gpu_GBps, nominal_of="rdma")
    return replace(row, nominal_GBps=machine.scaleup_GBps, nominal_of="nvlink") if machine.nvlink_version else row


def reaches(fault, site, path, src, dst):
    (one, src_local), (other, dst_local) = divmod(src, site.per_host), divmod(dst, site.per_host)
    if fault.place == world.INSIDE or path == "scaleup":
        return fault.place == world.INSIDE and path == "scaleup" and (one in fault.hosts or other in fault.hosts)
    sends, receives = one in fault.hosts, other in fault.hosts
    if fault.place == world.RANK:
        sends, receives = sends and src_local == fault.local_rank, receives and dst_local == fault.local_rank
    elif fault.place == world.LINK:
        return sends and receives and (fault.direction == world.BOTH or one < other)
    elif fault.place == world.RACK and sends == receives:
        return False
    by_direction = {world.SENDING: sends, world.RECEIVING: receives, world.BOTH: sends or receives}
    return fault.place == world.FABRIC or by_direction[fault.direction]


class Scan:
    def __init__(self, site, faults, rng, has_topology=False):
        self.site, self.faults, self.rng = site, faults, rng
        self.waits = rng.choice([0, 0, 0.002])  # the share of measurements in which an end waits a moment for a CPU
        hosts, self.rates = [rank // site.per_host for rank in range(site.hosts * site.per_host)], rates_GBps(site)
        self.topology = Topology.of([*map(site.name, hosts)], nvlink_domains=[*map(site.nvlink_domain, hosts)])
        if has_topology:
            racks = tuple((f"rack{site.rack(host)}",) if site.hosts > site.rack_size else () for host in hosts)
            self.topology = replace(self.topology, switch_paths=racks)
        # For each harm and class of path: the least that any measurement suffered, and the most under each fault.
        self.least, self.most = defaultdict(lambda: math.inf), defaultdict(float)

    def run(self, settings, passes):
        ledger = Ledger(self.topology, settings)
        planner, done = RetestPlanner(Cluster(self.topology, settings), ledger), []
        span = 2 * passes * len(planner.planned)
        for step in planner.steps(lambda: 2 * len(done) >= span):
            for back in (False, True):
                active = [fault.rhythm.is_on(2 * len(done) + back, span) for fault in self.faults]
                planner.take([self._sample(step, pair[::-1] if back else pair, active) for pair in step.pairs])
            done.append(step)
        machine = self.site.machine
        rows = tuple(with_nominal_rate(row, machine) if machine else row for row in ledger.final_rows())
        return BENCHMARK.assess_run(StoredRun(run=Run(run_id="", command="links"), rows=rows))

    def _sample(self, step, way, active):
        site, path, gauss = self.site, path_of(self.topology, *way), self.rng.gauss
        depths, acting = dict.fromkeys((BANDWIDTH, LATENCY, DATA), 0.0), []
        for place, fault in enumerate(self.faults):
            if reaches(fault, site, path, *way):
                fault.samples += 1
                fault.touched += active[place]
                depths[fault.harm] = max(depths[fault.harm], fault.depth * active[place])
                acting += [(place, path)] * active[place]
        for harm, depth in depths.items():
            self.least[harm, path] = (
                min(self.least[harm, path], depth) if step.phase != "alone" else self.least[harm, path]
            )
        self.most.update(dict.fromkeys(acting, 1))
        racks = {site.rack(rank // site.per_host) for rank in way}
        latency_us = (LATENCIES_US[path] + BETWEEN_RACKS_US * (len(racks) - 1)) / (1 - depths[LATENCY])
        rate = self.rates[path] * (1 - depths[BANDWIDTH]) * math.exp(gauss(0, site.noise))
        return LinkSample(
            src_rank=way[0],
            dst_rank=way[1],
            phase=step.phase,
            concurrent=len(step.pairs),
            size_bytes=2**28,
            bw_GBps=rate,
            latency_us=latency_us * math.exp(gauss(0, site.noise)),
            cpu_wait_s=1e-6 if self.rng.random() < self.waits else 0.0,
            wrong=int(depths[DATA] > 0),
            status="wrong" if depths[DATA] else "ok",
        )

    def shows(self, place, limits, beside_the_rest=True):
        """Whether a fault is deep. Without a limit, what every measurement suffers alike is no part of its depth."""
        fault = self.faults[place]
        for path in (path for at, path in self.most if at == place):
            if fault.harm == DATA:
                return True
            has_limit = fault.harm == BANDWIDTH and limits
            depth = 1 - (1 - fault.depth) / (1 - self.least[fault.harm, path] * (beside_the_rest and not has_limit))
            tolerance = 1 - 0.95 * limits[path == "scaleup"] / self.rates[path] if has_limit else TOLERANCE
            if fault.harm == LATENCY:
                best_us = LATENCIES_US[path] / (1 - self.least[LATENCY, path] * beside_the_rest)
                tolerance = 1 - best_us / (best_us + LATENCY_MARGIN_US + max(0, best_us - 10))
            if is_deep(depth, tolerance, self.site.noise):
                return True
        return False


def case(seed, most_hosts=512, planted=None):
    """`planted` makes the site and its faults, instead of chance."""
    rng = random.Random(f"links {seed}")
    site = Site.draw(rng, most_hosts)
    site, faults = planted(rng) if planted else (site, world.draw_faults(rng, site, PLACES))
    if site.hosts <= pair_logs.MOST_HOSTS and not planted and rng.random() < 0.15:
        return pair_logs.case(rng, site)
    # A limit that a user would set: clear of the noise.
    room = 1 - max(0.05, 5 * site.noise)
    limits = (
        {True: room * rates_GBps(site)["scaleup"], False: room * rates_GBps(site)["cross"]}
        if rng.random() < 0.25 and not planted
        else {}
    )
    passes = rng.choice([1, 1, 5]) if site.hosts * site.per_host <= 64 else 1
    scan = Scan(site, faults, rng, has_topology=seed % 2)
    found = scan.run(LinkSettings(scaleup_bw=limits.get(True), scaleout_bw=limits.get(False)), passes)
    frequent = [place for place, fault in enumerate(faults) if fault.is_frequent]
    deep = any(scan.shows(place, limits) for place in frequent)
    guilty = {host for fault in faults for host in fault.guilty}
    for fault in (fault for fault in faults if fault.place == world.RACK):  # a lone host's uplink is its own cable
        guilty.update(*(side for side in (fault.hosts, set(range(site.hosts)) - fault.hosts) if len(side) == 1))
    return Case(
        site,
        faults,
        {site.name(host) for host in guilty},
        must_be_found=deep,
        must_be_named=deep and len(faults) == 1 and faults[0].is_lone_and_steady and site.hosts >= 4,
        must_pass=not faults and (site.hosts >= 4 or bool(limits)),
        exit_code=found.exit_code,
        blamed=set(found.blamed),
        said=" | ".join(fault.text for fault in found.faults[:3]),
        setup=f"{passes} passes" + (", with limits" if limits else ""),
        is_hidden=not deep and any(scan.shows(place, limits, beside_the_rest=False) for place in frequent),
    )
