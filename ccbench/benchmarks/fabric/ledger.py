"""One rail's flows and their rates, and the rows that they add up to."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median, median_high

from ccbench.benchmarks.fabric.row import BISECTION, RECEIVE, SEND, TOP, FabricRow
from ccbench.benchmarks.fabric.tree import UP, Flow, Link, Tree

FULL = 0.88  # a flow that reaches this share of what its NICs allow was held back by nothing
_HALVED = 0.58  # a flow that gets no more than this of its fair share has collided with another
_ALL_CARRIED = 0.93  # as FULL, for a link's total, which is less noisy than one flow
_NEAR_BEST = 0.8  # of the second-best host's rate


def fair_shares(
    demands: Sequence[float], routes: Sequence[Sequence[Hashable]], caps: Mapping[Link, float]
) -> list[float]:
    """Each flow's rate under max-min fairness: the tightest link shares itself out first, then the next, and so on.

    Flows that demand 10, 50 and 50 through a link of 70 get 10, 30 and 30.
    """
    rates, left = list(demands), dict(caps)
    waiting = {link: {n for n, route in enumerate(routes) if link in route} for link in caps}

    def level(link: Link) -> float:
        room, count = left[link], len(waiting[link])
        for demand in sorted(demands[n] for n in waiting[link]):
            if demand * count > room:
                return room / count
            room, count = room - demand, count - 1
        return float("inf")

    while waiting := {link: flows for link, flows in waiting.items() if flows}:
        share, tightest = min((level(link), link) for link in waiting)
        for flow in waiting.pop(tightest):
            rates[flow] = min(demands[flow], share)
            for link, flows in waiting.items():
                if flow in flows:
                    flows.remove(flow)
                    left[link] -= rates[flow]
    return rates


@dataclass(frozen=True)
class Try:
    """The flows of one round that loaded a link."""

    flows: Sequence[Flow]
    rates: Sequence[float]

    @property
    def total(self) -> float:
        return sum(self.rates)

    def is_uneven(self, shares: Sequence[float]) -> bool:
        """Some flows got all of their shares, and others about half or less."""
        got = [rate / share for rate, share in zip(self.rates, shares, strict=True) if share]
        return bool(got) and max(got) >= FULL and min(got) <= _HALVED


class FlowLedger:
    def __init__(self, tree: Tree, names: Sequence[str], blank: FabricRow) -> None:
        """`blank` has the columns that all rows share."""
        self.tree, self._names, self._blank = tree, names, blank
        self.best = {test: [0.0] * len(names) for test in (SEND, RECEIVE)}
        self.partners: dict[tuple[str, int], list[int]] = defaultdict(list)  # in flows that tried the NIC
        self.tries: dict[Link, list[Try]] = defaultdict(list)
        self.carried: dict[Link, float] = defaultdict(float)  # the most in any round: its capacity is at least that

    def add(self, flows: Sequence[Flow], rates: Sequence[float], tries_nics: bool) -> None:
        loads: dict[Link, float] = defaultdict(float)
        for flow, rate in zip(flows, rates, strict=True):
            for link in self.tree.links(flow):
                loads[link] += rate
            for test, (host, partner) in ((SEND, flow), (RECEIVE, flow[::-1])):
                # The best of many tries would be the luckiest, so other flows count only where they are far better.
                if tries_nics or FULL * rate > self.best[test][host]:
                    self.best[test][host] = max(self.best[test][host], rate)
                if tries_nics:
                    self.partners[test, host].append(partner)
        for link, load in loads.items():
            self.carried[link] = max(self.carried[link], load)

    def level(self, test: str) -> float:
        """The median of the hosts that are near the best."""
        rates = sorted(self.best[test])
        best = rates[-2] if len(rates) > 2 else rates[-1]  # one lucky host sets no level
        return median(rate for rate in rates if rate >= _NEAR_BEST * best)

    def slow_hosts(self, test: str) -> set[int]:
        floor = FULL * self.level(test)
        return {host for host, rate in enumerate(self.best[test]) if rate < floor}

    def nic_rates(self, flows: Sequence[Flow]) -> list[float]:
        """What the two NICs allow each flow. A slow host lowers that, and so is not taken for a slow switch."""
        return [min(self.best[SEND][src], self.best[RECEIVE][dst]) for src, dst in flows]

    def full_links(self) -> dict[Link, float]:
        """The uplinks that never carried all that they were offered. The most that each carried is its capacity."""
        full = {}
        for link, tries in self.tries.items():
            is_always_short = all(one.total < _ALL_CARRIED * self._offer(one) for one in tries)
            if link[1] != BISECTION and is_always_short:
                full[link] = self.carried[link]
        return full

    def _offer(self, one: Try) -> float:
        return sum(self.nic_rates(one.flows))

    def link_row(self, link: Link, full: Mapping[Link, float]) -> FabricRow:
        switch, test = link
        tries = self.tries[link]
        offered = median(map(self._offer, tries))
        totals, reachables, limited_by, uneven = [], [], set(), 0
        for one in tries:
            shares, others = self._reachable(link, one, full)
            scale = offered / (self._offer(one) or 1)  # tries differ in their partners
            totals.append(scale * one.total)
            reachables.append(scale * sum(shares))
            limited_by |= others
            if one.is_uneven(shares):
                uneven += 1
        # The tries that were least held back by other switches say most about this one.
        total, reachable = median_high(totals), median_high(reachables)
        hosts = self.tree.hosts[switch] if test != BISECTION else range(len(self._names))
        flows, expected = len(tries[0].flows), offered
        is_partly_loaded = test != BISECTION and flows < len(hosts)
        if is_partly_loaded and total < FULL * reachable:
            expected *= len(hosts) / flows  # it is full already, and would carry no more for its other hosts
        nics_GBps = self.best[SEND if test == UP else RECEIVE]
        return replace(
            self._blank,
            test=test,
            switch=switch,
            above="/".join(self.tree.above(switch)) if test != BISECTION else "",
            nhosts=len(hosts),
            hosts=",".join(self._names[host] for host in hosts),
            flows=flows,
            GBps=total,
            expected_GBps=expected,
            ratio=expected / total if total else None,
            reachable_GBps=reachable,
            limited_by=",".join(sorted(limited_by)),
            carried_GBps=self.carried[link] if is_partly_loaded else None,
            all_nics_GBps=sum(nics_GBps[host] for host in hosts) if is_partly_loaded else None,
            tries_GBps=" ".join(f"{each:.5g}" for each in totals),
            tries_uneven=uneven,
        )

    def _reachable(self, link: Link, one: Try, full: Mapping[Link, float]) -> tuple[list[float], set[str]]:
        """Each flow's rate if this link had no limit, and the switches that would then hold them back."""
        nic_rates, routes = self.nic_rates(one.flows), [self.tree.links(flow) for flow in one.flows]
        offers: dict[Link, float] = defaultdict(float)
        for due, route in zip(nic_rates, routes, strict=True):
            for other in route:
                offers[other] += due
        caps = {}
        for other, offer in offers.items():
            if other != link and other in full and offer > full[other]:
                caps[other] = full[other]
        return fair_shares(nic_rates, routes, caps), {name for name, _ in caps}

    def host_rows(self, filed: Tree) -> Iterator[FabricRow]:
        """`filed` is the tree as the user gave it. A host that was moved from there gets `filed_under`."""
        for test, rates in self.best.items():
            level = self.level(test)
            for host in self.tree.order:
                path, filed_path = self.tree.paths[host], filed.paths[host]
                filed_leaf = filed_path[-1] if filed_path else TOP
                yield replace(
                    self._blank,
                    test=test,
                    switch="".join(path[-1:]),
                    above="/".join(path[:-1]),
                    nhosts=1,
                    hosts=self._names[host],
                    flows=1,
                    GBps=rates[host] or None,
                    expected_GBps=level,
                    ratio=level / rates[host] if rates[host] else None,
                    partners=",".join(self._names[other] for other in dict.fromkeys(self.partners[test, host])),
                    filed_under=filed_leaf if filed_path != path else "",
                )
