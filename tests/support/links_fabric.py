"""A model of a cluster with planted faults, for the real schedule, inquiry and verdict to work on."""

import random
from dataclasses import dataclass, field

from ccbench.benchmarks.links.judge import judge
from ccbench.benchmarks.links.retest_planner import RetestPlanner
from ccbench.benchmarks.links.row import Ledger, LinkSample
from ccbench.benchmarks.links.schedule import Cluster, path_of
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.core.topology import Topology

RATES_GBPS = {"scaleup": 370.0, "rail": 48.0, "cross": 39.0}


def topology_of(hosts, per_host=1, group=None):
    return Topology.of([f"node{rank // per_host}" for rank in range(hosts * per_host)], None, group)


@dataclass
class Fabric:
    """A fault is a function of (src, dst, path, the directions running at once): a share of the rate, or a status."""

    hosts: int
    per_host: int = 1
    faults: list = field(default_factory=list)
    noise: float = 0.03
    seed: int = 0
    group: int | None = None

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

    def scan(self, **settings):
        topology, options = topology_of(self.hosts, self.per_host, self.group), LinkSettings(**settings)
        ledger, gauss = Ledger(topology), random.Random(self.seed).gauss
        inquiry, self.steps = RetestPlanner(Cluster(topology, options), ledger), []
        for step in inquiry.steps():
            self.steps.append(step)
            ways = [*step.pairs, *(pair[::-1] for pair in step.pairs)]
            inquiry.take([self._sample(topology, step, way, gauss(1, self.noise)) for way in ways])
        return judge(ledger.rows, options)

    def _sample(self, topology, step, way, luck):
        path = path_of(topology, *way)
        effects = [fault(*way, path, step.pairs) for fault in self.faults]
        status = next((effect for effect in effects if isinstance(effect, str)), "ok")
        share = min([1, *(effect for effect in effects if not isinstance(effect, str))])
        return LinkSample(
            src_rank=way[0],
            dst_rank=way[1],
            phase=step.phase_of(*way),
            concurrent=len(step.pairs),
            bw_GBps=None if status == "failed" else RATES_GBPS[path] * share * luck,
            wrong=None if status == "failed" else int(status == "wrong"),
            status=status,
            reason="planted" * (status != "ok"),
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
    assert kind == "uplink", kind
    return fabric.cut(side, room=max(0.6, len(side) / 8)), [("slow_cut", side)]


KINDS = ("healthy", "host", "hosts", "sender", "receiver", "link", "cut", "uplink")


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
        if topic in ("slow_host", "slow_rank") or len({rank // fabric.per_host for rank in ranks}) == 1
    }
    return plain(named(verdict)) == plain(expected), set(verdict.hosts) - guilty
