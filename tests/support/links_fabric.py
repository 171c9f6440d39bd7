"""A model of a cluster with planted faults, for the real schedule, retests and verdict to work on."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import median

from ccbench.benchmarks.links.assess import assess
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.retest_planner import RetestPlanner
from ccbench.benchmarks.links.row import LinkSample
from ccbench.benchmarks.links.schedule import Cluster, path_of
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.core.topology import Topology
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Criteria

RATES_GBPS = {"scaleup": 370.0, "rail": 48.0, "cross": 39.0}


def topology_of(hosts, per_host=1, group=None):
    return Topology.of([f"node{rank // per_host}" for rank in range(hosts * per_host)], None, group)


def judged(rows, **settings):
    return assess(StoredRun(run=Run(run_id="", command="links"), rows=tuple(rows)), rows, Criteria(settings=settings))


class Brief(float):
    """A share of the rate that holds for one block only."""


@dataclass
class Fabric:
    """A fault is a function of (src, dst, path, the directions running at once): a share of the rate, or a status."""

    hosts: int
    per_host: int = 1
    faults: list = field(default_factory=list)
    noise: float = 0.03
    seed: int = 0
    group: int | None = None
    spread: float = 0.0  # of the blocks within a measurement
    paths: tuple = ()  # each host's switches, as a topology gives them

    def ranks(self, *hosts):
        return {host * self.per_host + place for host in hosts for place in range(self.per_host)}

    def plant(self, share, sends=(), receives=(), inside=False):
        def fault(src, dst, path, running):
            return share if (path == "scaleup") == inside and (src in sends or dst in receives) else 1

        self.faults.append(fault)
        return self

    def host(self, host, share, inside=False):
        return self.plant(share, self.ranks(host), self.ranks(host), inside)

    def link(self, src, dst, share):
        self.faults.append(lambda *way: share if way[:2] == (src, dst) else 1)
        return self

    def cut(self, side, share=1.0, room=None):
        """`room` is how many pairs the uplink carries at full rate."""
        crossing = {}

        def fault(src, dst, path, running):
            if path == "scaleup" or (src in side) == (dst in side):
                return 1
            if room and crossing.get("of") is not running:
                crossing.update(of=running, count=sum((a in side) != (b in side) for a, b in running))
            return min(share, room / crossing["count"]) if room else share

        self.faults.append(fault)
        return self

    def flap(self, duty, share, sends=(), receives=(), affects=None, brief=False):
        """Slow at that share of the moments. A brief fault slows one block of five."""
        luck = random.Random(self.seed + len(self.faults) + 1)
        moments = defaultdict(lambda: luck.random() < duty)
        affects = affects or (lambda src, dst: src in sends or dst in receives)

        def fault(src, dst, path, running):
            hit = moments[len(self.steps), src < dst] and path != "scaleup" and affects(src, dst)
            return (Brief(share) if brief else share) if hit else 1

        self.faults.append(fault)
        return self

    def scatter(self, rate, share):
        """That share of all pairs is slow for good, as with a bad route."""
        luck = random.Random(self.seed + 7)
        bad = defaultdict(lambda: luck.random() < rate)
        self.faults.append(lambda src, dst, path, _: share if path != "scaleup" and bad[frozenset((src, dst))] else 1)
        return self

    def scan(self, passes=1, **settings):
        topology, options = topology_of(self.hosts, self.per_host, self.group), LinkSettings(**settings)
        topology = replace(topology, switch_paths=tuple(path for path in self.paths for _ in range(self.per_host)))
        ledger, gauss = Ledger(topology, options), random.Random(self.seed).gauss
        planner, self.steps = RetestPlanner(Cluster(topology, options), ledger), []
        for step in planner.steps(lambda: len(self.steps) >= passes * len(planner.planned)):
            self.steps.append(step)
            ways = [*step.pairs, *(pair[::-1] for pair in step.pairs)]
            planner.take([self._sample(topology, step, way, gauss) for way in ways])
        return judged(ledger.final_rows())

    def _sample(self, topology, step, way, gauss):
        path = path_of(topology, *way)
        effects = [fault(*way, path, step.pairs) for fault in self.faults]
        status = next((effect for effect in effects if isinstance(effect, str)), "ok")
        share = min([1, *(effect for effect in effects if not isinstance(effect, str | Brief))])
        time_us = 1 / (RATES_GBPS[path] * share * gauss(1, self.noise))
        blocks = [time_us * math.exp(gauss(0, self.spread / 1.35)) for _ in range(5)] if self.spread else [time_us] * 5
        blocks[0] /= min([1, *(effect for effect in effects if isinstance(effect, Brief))])
        return LinkSample(
            src_rank=way[0],
            dst_rank=way[1],
            phase=step.phase,
            concurrent=len(step.pairs),
            row=2 * len(self.steps) + (way[0] < way[1]),
            bw_GBps=None if status == "failed" else 1 / median(blocks),
            samples_us=tuple(blocks),
            spread_pct=100 * self.spread,
            wrong=None if status == "failed" else int(status == "wrong"),
            status=status,
            reason="" if status == "ok" else "planted",
        )


def named(verdict):
    """The topic and the ranks of each finding that fails the scan."""
    return sorted((finding.topic, set(finding.ranks)) for finding in verdict.findings if finding.exit_code)


def planted(kind, hosts, per_host, seed, **settings):
    """A fabric with one fault of this kind at a random place and strength, and what must be named."""
    rng, fabric = random.Random(seed), Fabric(hosts, per_host, seed=seed)
    share, host, rank = rng.uniform(0.1, 0.72), rng.randrange(hosts), rng.randrange(hosts * per_host)
    of_rank = "slow_rank" if per_host > 1 else "slow_host"
    leaf = max(2, min(hosts // 2, rng.choice([2, 4, 16, 32, hosts // 4, hosts // 2])))
    side = fabric.ranks(*rng.sample(range(hosts), leaf) if seed % 2 else range(hosts - leaf, hosts))
    if kind == "healthy":
        return fabric, []
    if kind == "host":
        return fabric.host(host, share), [("slow_host", fabric.ranks(host))]
    if kind == "hosts":
        bad = rng.sample(range(hosts), max(2, hosts // 50))
        for host in bad:
            fabric.host(host, rng.uniform(0.1, 0.72))
        return fabric, [("slow_host", fabric.ranks(host)) for host in bad]
    if kind in ("sender", "receiver"):
        return fabric.plant(share, *(({rank}, ()) if kind == "sender" else ((), {rank}))), [(of_rank, {rank})]
    if kind == "link":
        pair = rng.choice(Cluster(topology_of(hosts, per_host), LinkSettings(**settings)).pairs())
        return fabric.link(*rng.sample(pair, 2), share), [("slow_link", set(pair))]
    if kind == "cut":
        return fabric.cut(side, share), [("slow_cut", side)]
    if kind == "spread":
        fabric.spread = 0.2
        return fabric.host(host, 0.5), [("slow_host", fabric.ranks(host))]
    if kind == "flapping":
        return fabric.flap(0.5, share, sends=fabric.ranks(host)), [("intermittent_host", fabric.ranks(host))]
    if kind == "flapping uplink":
        return fabric.flap(0.5, share, affects=lambda src, dst: (src in side) != (dst in side)), []
    if kind == "scattered":
        return fabric.scatter(0.06, share), []
    assert kind == "uplink", kind
    return fabric.cut(side, room=max(0.6, len(side) / 8)), [("slow_cut", side)]


KINDS = ("healthy", "host", "hosts", "sender", "receiver", "link", "cut", "uplink")
UNSTEADY_KINDS = ("spread", "flapping", "flapping uplink", "scattered")
"""These need not be named exactly: an inconclusive verdict is right for them too, and only a false name is wrong."""


def score(fabric, verdict, expected):
    """Whether all was found exactly, and the hosts that were blamed falsely."""
    everyone = set(range(fabric.hosts * fabric.per_host))

    def plain(causes):
        # Either side names a cut.
        sides = ((t, min(r, everyone - r, key=lambda s: (len(s), 0 in s)) if t == "slow_cut" else r) for t, r in causes)
        return sorted((topic, sorted(ranks)) for topic, ranks in sides)

    guilty = {
        f"node{rank // fabric.per_host}"
        for topic, ranks in expected
        for rank in ranks
        if topic in ("slow_host", "slow_rank", "intermittent_host")
        or len({rank // fabric.per_host for rank in ranks}) == 1
    }
    return plain(named(verdict)) == plain(expected), set(verdict.blamed) - guilty
