"""What is measured next: the leaves where need be, then the NICs, each level's uplinks, and the bisection."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Protocol

from ccbench.benchmarks.fabric import schedule
from ccbench.benchmarks.fabric.assess import tries_wanted
from ccbench.benchmarks.fabric.infer import Inference, infer_leaves
from ccbench.benchmarks.fabric.ledger import FULL, FlowLedger, Try
from ccbench.benchmarks.fabric.row import (
    BISECTION,
    GIVEN,
    INFERRED,
    PAIRS,
    RECEIVE,
    SEND,
    UNCLEAR,
    UPLINKS,
    FabricRow,
)
from ccbench.benchmarks.fabric.tree import DOWN, UP, Flow, Link, Tree

FEWEST_HOSTS = 4  # for two flows at once
_NIC_RETRIES = 4
_MOST_ALWAYS_INFERRED = 16  # hosts. Among so few, a swap takes so much load off the uplinks that they can look healthy


class Network(Protocol):
    def run(self, flows: Sequence[Flow], both_ways: bool = False) -> Sequence[Sequence[float]]:
        """Runs the flows at once on new connections, on every rail. Gives each rail's rates, in GB/s."""


class Survey:
    def __init__(self, network: Network, names: Sequence[str], rails: Sequence[Tree | None], blank: FabricRow) -> None:
        """`rails` has each rail's tree, where a topology is given. They differ only in their switches' names."""
        self._network, self._names, self._blank = network, names, blank
        self._rng = random.Random(0)
        self._filed = [tree or Tree([()] * len(names)) for tree in rails]
        self._leaves = GIVEN if rails[0] else INFERRED
        self._inference: Inference | None = None
        self._trees = self._filed
        self._ledgers: list[FlowLedger] = []

    @property
    def tree(self) -> Tree:
        return self._trees[0]

    def run(self) -> list[FabricRow]:
        nhosts = len(self._names)
        if nhosts >= FEWEST_HOSTS and (self._leaves == INFERRED or nhosts <= _MOST_ALWAYS_INFERRED):
            self._find_leaves()
        self._measure()
        if not self._inference and self._has_stray():
            self._find_leaves()
            if self._trees != self._filed:
                self._measure()
        # Leaves are inferred from full uplinks, so if none is full under load, something else slowed those pairs.
        if self._leaves == INFERRED and self.tree.hosts and not any(each.full_links() for each in self._ledgers):
            self._leaves, self._filed = UNCLEAR, [Tree([()] * nhosts)] * len(self._filed)
            self._trees = self._filed
            self._measure()
        return [replace(row, leaves=self._leaves) for row in self._rows()]

    def _find_leaves(self) -> None:
        def measure(pairs: Sequence[Flow]) -> list[float]:
            return [sum(rails) for rails in zip(*self._network.run(pairs, both_ways=True), strict=True)]

        self._inference = found = infer_leaves(len(self._names), measure, self._rng)
        inferred = Tree.of_leaves(found.leaves, len(self._names))
        if not found.is_clear:
            if self._leaves == INFERRED or found.contradicted(self.tree):
                self._leaves = UNCLEAR
        elif self._leaves == INFERRED:
            self._trees = self._filed = [inferred] * len(self._filed)
        else:
            moved = found.moved(self.tree)
            self._trees = [tree.with_moved(moved) for tree in self._filed]
            if found.contradicted(self.tree):  # too many are out of place to tell which
                doubted = found.contradicted(self._filed[0])
                paths = [
                    (self._filed[0] if host in doubted else inferred).paths[host] for host in range(len(self._names))
                ]
                self._leaves = INFERRED
                self._trees, self._filed = [inferred] * len(self._trees), [Tree(paths)] * len(self._trees)

    def _measure(self) -> None:
        self._ledgers = [
            FlowLedger(tree, self._names, replace(self._blank, rail=n)) for n, tree in enumerate(self._trees)
        ]
        for flows in schedule.within_leaves(self.tree):
            self._round(flows, tries_nics=True)
        for turn in range(_NIC_RETRIES):
            self._retry_nics(turn)
        for switches in self.tree.levels():
            self._until_settled([(switch, direction) for direction in UPLINKS for switch in switches])
        self._until_settled([("", BISECTION)])

    def _round(self, flows: Sequence[Flow], tries_nics: bool = False) -> list[dict[Flow, float]]:
        rails = self._network.run(flows)
        for ledger, rates in zip(self._ledgers, rails, strict=True):
            ledger.add(flows, rates, tries_nics)
        return [dict(zip(flows, rates, strict=True)) for rates in rails]

    def _slow_hosts(self, *tests: str) -> set[int]:
        slow = {host for ledger in self._ledgers for test in tests for host in ledger.slow_hosts(test)}
        return slow | {host for test in tests for host, rate in enumerate(self._ledgers[0].best[test]) if not rate}

    def _retry_nics(self, turn: int) -> None:
        """A slow host gets a good partner on its own leaf, and then on others, in case it is not where it is filed."""
        leaves = self.tree.leaves
        for test, other_end in ((SEND, RECEIVE), (RECEIVE, SEND)):
            slow, flows = self._slow_hosts(test), []
            taken = slow | self._slow_hosts(other_end)
            for number, leaf in enumerate(leaves):
                nearest_first = [leaves[(number + turn + step) % len(leaves)] for step in range(len(leaves))]
                for host in slow.intersection(leaf):
                    met = self._ledgers[0].partners[test, host]
                    free = (own for each in nearest_first if (own := [other for other in each if other not in taken]))
                    if candidates := next(free, None):
                        taken.add(partner := min(candidates, key=met.count))
                        flows.append((host, partner))
            if not flows and not turn:  # with every host alone on its leaf, none is known to be good
                unmeasured = sorted(slow)
                flows = list(zip(unmeasured[::2], unmeasured[1::2], strict=False))
            if flows:
                self._round(flows if test == SEND else schedule.reverse(flows), tries_nics=True)

    def _on_rail(self, ledger: FlowLedger, link: Link) -> Link:
        if link[1] == BISECTION:
            return link
        return ledger.tree.paths[self.tree.hosts[link[0]][0]][len(self.tree.above(link[0]))], link[1]

    def _until_settled(self, links: list[Link]) -> None:
        done = 0
        while links:
            self._try_links(links, done := done + 1)
            wanted: Counter[Link] = Counter()
            for ledger in self._ledgers:
                full = ledger.full_links()
                for link in links:
                    wanted[link] = max(wanted[link], tries_wanted(ledger.link_row(self._on_rail(ledger, link), full)))
            links = [link for link in links if done < wanted[link]]

    def _try_links(self, links: list[Link], turn: int) -> None:
        if links[0][1] == BISECTION:
            flows = schedule.bisection(self.tree.order, self._rng)
            self._load({links[0]: flows if turn % 2 else schedule.reverse(flows)})
            return
        slow, ledger = self._slow_hosts(SEND, RECEIVE), self._ledgers[0]
        full, nic_GBps = ledger.full_links(), ledger.level(SEND)
        for direction, far in ((UP, DOWN), (DOWN, UP)):
            room = {name: full.get((name, far), nic_GBps * len(own)) or 1e-9 for name, own in self.tree.hosts.items()}
            for batch in schedule.batches(self.tree, [name for name, way in links if way == direction], self._rng):
                own = schedule.across_uplinks(
                    self.tree, batch, direction, room.__getitem__, slow.__contains__, self._rng
                )
                self._load({(switch, direction): flows for switch, flows in own.items()})

    def _load(self, flows: dict[Link, list[Flow]]) -> None:
        rails = self._round([flow for own in flows.values() for flow in own])
        for ledger, rates in zip(self._ledgers, rails, strict=True):
            for link, own in flows.items():
                ledger.tries[self._on_rail(ledger, link)].append(Try(own, [rates[flow] for flow in own]))

    def _has_stray(self) -> bool:
        """A host that keeps its full rate while its leaf's uplink is full may be on another leaf."""
        ledger, tried, spared = self._ledgers[0], Counter[int](), Counter[int]()
        for (_, direction), tries in ledger.tries.items():
            for one in tries if direction in UPLINKS else ():
                parts = [rate / (due or 1) for rate, due in zip(one.rates, ledger.dues(one.flows), strict=True)]
                fast = [part >= max(median(parts) / 0.75, 0.5) for part in parts]
                if median(parts) < FULL and sum(fast) <= max(1, len(parts) / 8):
                    hosts = [flow[direction == DOWN] for flow in one.flows]
                    tried.update(hosts)
                    spared.update(host for host, is_fast in zip(hosts, fast, strict=True) if is_fast)
        return any(count >= max(2, tried[host] / 2) for host, count in spared.items())

    def _rows(self) -> Iterator[FabricRow]:
        for ledger, filed in zip(self._ledgers, self._filed, strict=True):
            full = ledger.full_links()
            links = [(switch, way) for level in ledger.tree.levels() for switch in level for way in UPLINKS]
            yield from (ledger.link_row(link, full) for link in [*links, ("", BISECTION)])
            yield from ledger.host_rows(filed)
        if found := self._inference:
            worst = min(found.rounds_GBps)
            yield replace(
                self._blank,
                test=PAIRS,
                nhosts=len(self._names),
                hosts=",".join(self._names),
                flows=len(self._names) // 2 * 2,
                GBps=worst,
                expected_GBps=found.expected_GBps,
                ratio=found.expected_GBps / worst if worst else None,
                tries_GBps=" ".join(f"{rate:.5g}" for rate in found.rounds_GBps),
            )
