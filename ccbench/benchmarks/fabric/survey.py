"""What is measured next: the leaves where need be, then the NICs, each level's uplinks, and the bisection."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import median
from typing import Protocol

from ccbench.benchmarks.fabric import schedule
from ccbench.benchmarks.fabric.infer import PairTotals, check_tree, infer_leaves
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
from ccbench.benchmarks.fabric.switches import tries_wanted
from ccbench.benchmarks.fabric.tree import DOWN, UP, Flow, Link, Tree

FEWEST_HOSTS = 4  # for two flows at once
_NIC_RETRIES = 4
_MOST_ALWAYS_INFERRED = 16  # hosts. Among so few, a swap takes so much load off the uplinks that they can look healthy
# A full uplink has spared a flow if the median flow gets at most 75% of that flow's rate, and the flow gets at least
# half of what its NICs allow. Where more than an eighth of the flows are spared, that is collisions or unfair sharing.
_USUAL_OF_SPARED, _LEAST_OF_SPARED, _MOST_SPARED = 0.75, 0.5, 1 / 8


class Network(Protocol):
    def run(self, flows: Sequence[Flow], both_ways: bool = False) -> Sequence[Sequence[float]]:
        """Runs the flows at once on new connections, on every rail. Gives each rail's rates, in GB/s."""


class Survey:
    def __init__(self, network: Network, names: Sequence[str], rails: Sequence[Tree | None], blank: FabricRow) -> None:
        """`rails` has each rail's tree, where a topology is given. They differ only in their switches' names."""
        self._network, self._names, self._blank = network, names, blank
        self._rng = random.Random(0)
        # `_filed` is the topology as given, and `_trees` is as measured, with any miscabled hosts moved.
        self._filed = [tree or Tree([()] * len(names)) for tree in rails]
        self._leaves = GIVEN if rails[0] else INFERRED
        self._pair_totals: PairTotals | None = None
        self._trees = self._filed
        self._ledgers: list[FlowLedger] = []

    @property
    def tree(self) -> Tree:
        return self._trees[0]

    def run(self) -> list[FabricRow]:
        nhosts = len(self._names)
        has_inferred = nhosts >= FEWEST_HOSTS and self._needs_inference()
        if has_inferred:
            self._find_leaves()
        self._measure()
        if nhosts >= FEWEST_HOSTS and not has_inferred and self._has_stray():
            self._find_leaves()
            if self._trees != self._filed:
                self._measure()
        # Leaves are inferred from full uplinks, so if none is full under load, something else slowed those pairs.
        if self._leaves == INFERRED and self.tree.hosts and not any(each.full_links() for each in self._ledgers):
            self._leaves, self._filed = UNCLEAR, [Tree([()] * nhosts)] * len(self._filed)
            self._trees = self._filed
            self._measure()
        return [replace(row, leaves=self._leaves) for row in self._rows()]

    def _needs_inference(self) -> bool:
        """A large topology with switches is believed, unless a few rounds of pairs contradict it."""
        if not self.tree.hosts or len(self._names) <= _MOST_ALWAYS_INFERRED:
            return True
        is_contradicted, self._pair_totals = check_tree(self.tree, self._run_pairs, self._rng)
        return is_contradicted

    def _run_pairs(self, pairs: Sequence[Flow]) -> list[float]:
        """Each pair's slowest rail, since the others would dilute one thin uplink."""
        return [min(rails) for rails in zip(*self._network.run(pairs, both_ways=True), strict=True)]

    def _find_leaves(self) -> None:
        nhosts = len(self._names)
        found = infer_leaves(nhosts, self._run_pairs, self._rng)
        self._pair_totals, inferred = found.totals, Tree.of_leaves(found.leaves, nhosts)
        if not found.is_clear:
            if self._leaves == INFERRED or found.contradicted(self.tree):
                self._leaves = UNCLEAR
        elif self._leaves == INFERRED:
            self._trees = self._filed = [inferred] * len(self._filed)
        else:
            moved = found.moved(self.tree)
            self._trees = [tree.with_moved(moved) for tree in self._filed]
            if found.contradicted(self.tree):  # too many are out of place to tell which
                # Measure the inferred leaves. A contradicted host keeps its given path, so that its row shows it.
                paths = list(inferred.paths)
                for host in found.contradicted(self._filed[0]):
                    paths[host] = self._filed[0].paths[host]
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
        """The hosts that are slow on any rail, or have no figure yet."""
        slow: set[int] = set()
        for test in tests:
            slow.update(host for host, rate in enumerate(self._ledgers[0].best[test]) if not rate)
            for ledger in self._ledgers:
                slow |= ledger.slow_hosts(test)
        return slow

    def _retry_nics(self, turn: int) -> None:
        """A slow host gets a good partner on its own leaf, and then on others, in case it is not where it is filed."""
        for test, other_end in ((SEND, RECEIVE), (RECEIVE, SEND)):
            slow, flows = self._slow_hosts(test), []
            taken = slow | self._slow_hosts(other_end)
            for number, leaf in enumerate(self.tree.leaves):
                for host in slow.intersection(leaf):
                    if candidates := self._free_hosts(number + turn, taken):
                        partner = min(candidates, key=self._ledgers[0].partners[test, host].count)
                        taken.add(partner)
                        flows.append((host, partner))
            if not flows and not turn:  # with every host alone on its leaf, none is known to be good
                unmeasured = sorted(slow)
                flows = list(zip(unmeasured[::2], unmeasured[1::2], strict=False))
            if flows:
                self._round(flows if test == SEND else schedule.reverse(flows), tries_nics=True)

    def _free_hosts(self, first_leaf: int, taken: set[int]) -> list[int]:
        """The hosts of this leaf that are not taken; or else those of the next leaf that has any."""
        leaves = self.tree.leaves
        for step in range(len(leaves)):
            if free := [host for host in leaves[(first_leaf + step) % len(leaves)] if host not in taken]:
                return free
        return []

    def _on_rail(self, ledger: FlowLedger, link: Link) -> Link:
        """The link of another rail that is in the same place as this link of the first."""
        switch, direction = link
        if direction == BISECTION:
            return link
        a_host, depth = self.tree.hosts[switch][0], len(self.tree.above(switch))
        return ledger.tree.paths[a_host][depth], direction

    def _until_settled(self, links: list[Link]) -> None:
        """Tries each link until no rail needs more tries of it."""
        done = 0
        while links:
            done += 1
            self._try_links(links, done)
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
            room_GBps = {name: full.get((name, far), nic_GBps * len(own)) for name, own in self.tree.hosts.items()}
            for batch in schedule.batches(self.tree, [name for name, way in links if way == direction], self._rng):
                own = schedule.across_uplinks(self.tree, batch, direction, room_GBps, slow, self._rng)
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
            if direction == BISECTION:
                continue
            for one in tries:
                shares = [rate / (due or 1) for rate, due in zip(one.rates, ledger.nic_rates(one.flows), strict=True)]
                hosts = [src if direction == UP else dst for src, dst in one.flows]
                spared_from = max(median(shares) / _USUAL_OF_SPARED, _LEAST_OF_SPARED)
                fast = [host for host, share in zip(hosts, shares, strict=True) if share >= spared_from]
                if median(shares) < FULL and len(fast) <= max(1, _MOST_SPARED * len(hosts)):
                    tried.update(hosts)
                    spared.update(fast)
        return any(count >= max(2, tried[host] / 2) for host, count in spared.items())

    def _rows(self) -> Iterator[FabricRow]:
        for ledger, filed in zip(self._ledgers, self._filed, strict=True):
            full = ledger.full_links()
            for switch in chain.from_iterable(ledger.tree.levels()):
                yield from (ledger.link_row((switch, direction), full) for direction in UPLINKS)
            yield ledger.link_row(("", BISECTION), full)
            yield from ledger.host_rows(filed)
        if totals := self._pair_totals:
            worst = min(totals.rounds_GBps)
            yield replace(
                self._blank,
                test=PAIRS,
                nhosts=len(self._names),
                hosts=",".join(self._names),
                flows=len(self._names) // 2 * 2,
                GBps=worst,
                expected_GBps=totals.expected_GBps,
                ratio=totals.expected_GBps / worst if worst else None,
                tries_GBps=" ".join(f"{rate:.5g}" for rate in totals.rounds_GBps),
            )
