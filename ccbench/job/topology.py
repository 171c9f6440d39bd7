"""Which ranks share a node, a rail or a scale-up fabric."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Topology:
    """Each tuple has an entry for every rank."""

    hosts: tuple[str, ...]
    nodes: tuple[int, ...]
    rails: tuple[int, ...]  # the rank's place within its node
    scaleup_groups: tuple[int, ...]

    @classmethod
    def of(
        cls, hosts: Sequence[str], ranks_per_node: int | None = None, scaleup_group_size: int | None = None
    ) -> "Topology":
        numbers = {host: number for number, host in enumerate(dict.fromkeys(hosts))}
        nodes = [rank // ranks_per_node if ranks_per_node else numbers[host] for rank, host in enumerate(hosts)]
        seen: Counter[int] = Counter()
        rails = []
        for node in nodes:
            rails.append(seen[node])
            seen[node] += 1
        groups = [rank // scaleup_group_size for rank in range(len(hosts))] if scaleup_group_size else nodes
        return cls(tuple(hosts), tuple(nodes), tuple(rails), tuple(groups))

    def hosts_of(self, ranks: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.hosts[rank] for rank in ranks))

    def split(self, rule: str) -> dict[str, tuple[int, ...]]:
        """The groups that a rule of --split makes, by name."""
        kind, _, text = rule.partition(":")
        n = int(text or 0)
        colour = {
            "node": self.nodes.__getitem__,
            "rail": self.rails.__getitem__,
            "mod": lambda rank: rank % n,
            "div": lambda rank: rank // n,
            "and": lambda rank: rank & n,
            "or": lambda rank: rank | n,
        }[kind]
        groups = defaultdict(list)
        for rank in range(len(self.hosts)):
            groups[f"{kind}:{colour(rank)}"].append(rank)
        return {name: tuple(ranks) for name, ranks in groups.items()}
