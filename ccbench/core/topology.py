"""Which ranks share a node, a rail or a scale-up fabric, and the groups that a row is measured on."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ccbench.core.text import joined

Pair = tuple[int, int]
Label = TypeVar("Label", bound=Hashable)


@dataclass(frozen=True)
class Group:
    """The ranks behind a row. Its column holds `all`, `node:0`, `ranks:0,2,5` or `rail:1 pairs:0>1,2>3`."""

    kind: str = "all"  # or ranks, or a rule of --split
    numbers: tuple[int, ...] = ()  # for `ranks`, its members; for a split, the number of this group
    pairs: tuple[Pair, ...] = ()  # who sends to whom, where that is not a ring

    def __str__(self) -> str:
        name = joined(self.kind, ",".join(map(str, self.numbers)), by=":")
        pairs = "pairs:" + ",".join(f"{src}>{dst}" for src, dst in self.pairs)
        if not self.pairs:
            return name
        return pairs if self.kind == "all" else f"{name} {pairs}"

    @classmethod
    def parse(cls, column: str) -> "Group":
        name, _, pairs = column.partition("pairs:")
        kind, _, numbers = name.strip().partition(":")
        ends = ((int(src), int(dst)) for src, dst in re.findall(r"(\d{1,9})>(\d{1,9})", pairs))
        return cls(kind or "all", tuple(map(int, re.findall(r"\d{1,10}", numbers))), tuple(ends))


@dataclass(frozen=True)
class Topology:
    """Each tuple has an entry for every rank."""

    hosts: tuple[str, ...]
    nodes: tuple[int, ...]
    rails: tuple[int, ...]  # the rank's place within its node
    scaleup_groups: tuple[int, ...]
    switches: tuple[int, ...] = ()  # the leaves, once they have been looked up; until then all ranks share one
    switch_paths: tuple[tuple[str, ...], ...] = ()  # where known: the switches above it that have uplinks, leaf last

    @classmethod
    def of(
        cls,
        hosts: Sequence[str],
        ranks_per_node: int | None = None,
        scaleup_group_size: int | None = None,
        nvlink_domains: Sequence[str] = (),
    ) -> "Topology":
        """`nvlink_domains` has each rank's, which is empty where NVLink ends at its host."""
        nodes = tuple(rank // ranks_per_node for rank in range(len(hosts))) if ranks_per_node else numbered(hosts)
        seen: Counter[int] = Counter()
        rails = []
        for node in nodes:
            rails.append(seen[node])
            seen[node] += 1
        if scaleup_group_size:
            groups = tuple(rank // scaleup_group_size for rank in range(len(hosts)))
        else:
            domains = nvlink_domains if nvlink_domains and not ranks_per_node else [""] * len(hosts)
            groups = numbered([domain or node for domain, node in zip(domains, nodes, strict=True)])
        return cls(tuple(hosts), nodes, tuple(rails), groups)

    def hosts_of(self, ranks: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.hosts[rank] for rank in ranks))

    def uplinks(self, rank: int, towards: int) -> tuple[str, ...]:
        """The switches whose uplinks `rank` sends through to reach the other rank. The topology must be known."""
        return tuple(switch for switch in self.switch_paths[rank] if switch not in self.switch_paths[towards])

    def switches_between(self, one: int, other: int) -> int | None:
        """1 within a leaf, 3 across a spine, and 5 across a core."""
        return 1 + len(self.uplinks(one, other)) + len(self.uplinks(other, one)) if self.switch_paths else None

    def split(self, rule: str) -> dict[Group, tuple[int, ...]]:
        """The groups that a rule of --split makes, each with its members."""
        kind, _, text = rule.partition(":")
        n = int(text or 0)
        colour = {
            "node": self.nodes.__getitem__,
            "rail": self.rails.__getitem__,
            "switch": lambda rank: self.switches[rank] if self.switches else 0,
            "mod": lambda rank: rank % n,
            "div": lambda rank: rank // n,
            "and": lambda rank: rank & n,
            "or": lambda rank: rank | n,
        }[kind]
        groups = ranks_by([Group(kind, (colour(rank),)) for rank in range(len(self.hosts))])
        return {group: tuple(ranks) for group, ranks in groups.items()}


def numbered(labels: Sequence[Hashable]) -> tuple[int, ...]:
    """From 0, in the order in which they first appear."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return tuple(numbers[label] for label in labels)


def ranks_by(labels: Sequence[Label]) -> dict[Label, list[int]]:
    ranks = defaultdict(list)
    for rank, label in enumerate(labels):
        ranks[label].append(rank)
    return ranks
