"""`ccbench fabric` on a modelled tree of switches: flows share links fairly, and ECMP hashes each new connection."""

import heapq
import random
from collections import defaultdict
from dataclasses import dataclass, field

from ccbench.benchmarks.fabric import BENCHMARK
from ccbench.benchmarks.fabric.infer import MOST_HOSTS_SPLIT_EVERY_WAY
from ccbench.benchmarks.fabric.row import FabricRow
from ccbench.benchmarks.fabric.survey import Survey
from ccbench.benchmarks.fabric.tree import Tree
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from tests.support.scorecard.world import BANDWIDTH, HOSTS, RACK, Case, Fault, Site, is_deep, log_uniform

NIC_GBPS = 48.0
_MOST_INFERRED = 128  # hosts, in a drawn case; more take many seconds each


def max_min(routes, capacity):
    """Each flow's rate, where the fullest link is shared equally, then the next, and so on."""
    users, rates = defaultdict(set), {}
    for flow, route in enumerate(routes):
        for link in route:
            users[link].add(flow)
    left = {link: capacity(link) for link in users}
    queue = [(left[link] / len(flows), link) for link, flows in users.items()]
    heapq.heapify(queue)
    while queue:
        share, link = heapq.heappop(queue)
        if users[link] and (now := left[link] / len(users[link])) > share * (1 + 1e-9):
            heapq.heappush(queue, (now, link))
            continue
        for flow in list(users[link]):
            rates[flow] = share
            for other in routes[flow]:
                users[other].remove(flow)
                left[other] -= share
    return [rates[flow] for flow in range(len(routes))]


@dataclass
class ModelledFabric:
    paths: list  # each host's switches as they are cabled, from the top down
    uplinks: dict  # each switch's capacity, in NICs
    noise: float = 0.01
    nics: dict = field(default_factory=dict)  # the share of its rate that a slow host has left
    ecmp: bool = False  # an uplink is then cables of one NIC's rate, and a flow keeps to one
    rails: tuple = ({},)  # for each, the uplinks that differ on it
    seed: int = 0
    rounds: int = 0

    @classmethod
    def of(cls, leaves, per_leaf, ratio=1.0, per_pod=0, shuffled=False, **more):
        paths = [
            (*([f"pod{leaf // per_pod}"] if per_pod else []), f"sw{leaf}")
            for leaf in range(leaves)
            for _ in range(per_leaf)
        ]
        if shuffled:
            random.Random(more.get("seed", 0)).shuffle(paths)
        return cls(paths, {name: len(hosts) / ratio for name, hosts in Tree(paths).hosts.items()}, **more)

    def run(self, flows, both_ways=False):
        self.rounds += 1
        rng = random.Random(f"{self.seed} {self.rounds}")
        return [self._rail(flows, both_ways, self.uplinks | own, rng) for own in self.rails]

    def _rail(self, flows, both_ways, uplinks, rng):
        def route(src, dst):
            links = [("nic", "out", src), ("nic", "in", dst)]
            for way, near, far in (("out", src, dst), ("in", dst, src)):
                for name in (name for name in self.paths[near] if name not in self.paths[far]):
                    links.append((name, way, rng.randrange(max(1, round(uplinks[name]))) if self.ecmp else 0))
            return links

        def capacity(link):
            if link[0] == "nic":
                return self.nics.get(link[2], 1.0)
            return uplinks[link[0]] / (max(1, round(uplinks[link[0]])) if self.ecmp else 1)

        routes = [route(*flow) for flow in flows] + [route(*flow[::-1]) for flow in flows if both_ways]
        rates = max_min(routes, capacity)
        shares = [(rates[n] + rates[n + both_ways * len(flows)]) / 2 for n in range(len(flows))]
        return [NIC_GBPS * share * rng.lognormvariate(0, self.noise) for share in shares]

    def surveyed(self, filed=None, limit=1.0):
        """The rows and their assessment. `filed` are the paths that a topology file gives."""
        names = [f"node{host}" for host in range(len(self.paths))]
        blank = FabricRow(test="", limit=limit, wrong=0, nranks=len(names))
        rows = Survey(self, names, [Tree(filed) if filed else None] * len(self.rails), blank).run()
        return rows, BENCHMARK.assess_run(StoredRun(run=Run(run_id="1", command="fabric"), rows=tuple(rows)))


def case(seed, most_hosts=1024, planted=None):
    rng = random.Random(f"fabric {seed}")
    per_leaf = rng.choice([size for size in (3, 4, 8, 16, 32) if 2 * size <= most_hosts])
    leaves = min(most_hosts // per_leaf, int(log_uniform(rng, 2, 40)))
    per_pod = rng.choice([0, 0, 2, 4]) if leaves >= 8 else 0
    leaves -= leaves % (per_pod or 1)
    site = Site(leaves * per_leaf, 1, per_leaf, rng.uniform(0.002, 0.05))
    design, has_file = rng.choice([1, 1, 1, 2]), per_pod or site.hosts > _MOST_INFERRED or rng.random() < 0.6
    faults = []
    for place in rng.choice([(), (), (), (RACK,), (RACK,), (HOSTS,), (RACK, HOSTS)]):
        faults.append(Fault(BANDWIDTH, place, frozenset([rng.randrange(site.hosts)]), rng.uniform(0.05, 0.9)))
    if planted:
        (site, faults), per_pod, design, has_file = planted(rng), 0, 1, True
    fabric = ModelledFabric.of(site.hosts // site.rack_size, site.rack_size, design, per_pod, True, seed=seed)
    fabric.noise, fabric.ecmp = site.noise, not planted and has_file and rng.random() < 0.2
    thin = set()
    for fault in faults:
        (host,) = fault.hosts
        if fault.place == HOSTS:
            fabric.nics[host] = 1 - fault.depth
        else:
            thin.add(switch := rng.choice(fabric.paths[host]))
            fabric.uplinks[switch] *= 1 - fault.depth
    _, found = fabric.surveyed(fabric.paths if has_file else None, design)
    deep = [fault for fault in faults if is_deep(fault.depth, 0.15 if fault.place == HOSTS else 0.1, site.noise)]
    thin_named = [fault.seen for fault in found.faults if fault.topic == "slow_uplink"]
    accused = {name for text in thin_named for name in fabric.uplinks if f"uplinks of {name} " in text}
    # Without a file, a large fabric in which no pair is slow cannot be told from one that is mildly oversubscribed.
    can_pass = has_file or site.hosts <= MOST_HOSTS_SPLIT_EVERY_WAY
    # One of two switches under a parent cannot be told from the other.
    tree = Tree(fabric.paths)
    has_siblings = all(sum(tree.above(other) == tree.above(name) for other in tree.hosts) > 2 for name in thin)
    is_lone = len(faults) == len(deep) == 1 and has_file and not fabric.ecmp
    return Case(
        site,
        faults,
        {site.name(host) for fault in faults for host in fault.guilty} | (thin if has_file else set()),
        must_be_found=bool(deep),
        must_be_named=is_lone and has_siblings and (bool(thin) or site.rack_size > 2 * design),
        must_pass=not faults and not fabric.ecmp and can_pass,
        exit_code=found.exit_code,
        blamed={*found.blamed, *accused},
        said=" | ".join(fault.text for fault in found.faults[:3]),
        setup=f"{design} to 1, pods of {per_pod}, file {bool(has_file)}, ECMP {fabric.ecmp}, {fabric.rounds} rounds",
    )
