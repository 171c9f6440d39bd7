"""The switches above a job's hosts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ccbench.core.text import some
from ccbench.verdict.host_names import natural_order

UP, DOWN = "uplink_out", "uplink_in"
Flow = tuple[int, int]
"""The sending and the receiving host, by their numbers in the job."""
Link = tuple[str, str]
"""A switch's uplinks in one direction: its name, and UP or DOWN."""


@dataclass(frozen=True)
class Tree:
    """Each host's switches, from the top down. The top one has no uplink that the job could load, and is left out."""

    paths: Sequence[tuple[str, ...]]

    @classmethod
    def of_leaves(cls, leaves: Sequence[Sequence[int]], nhosts: int) -> "Tree":
        names = {host: (f"leaf{number}",) for number, leaf in enumerate(sorted(leaves, key=min)) for host in leaf}
        return cls([names.get(host, ()) for host in range(nhosts)])

    @classmethod
    def of_switches(
        cls, below: Mapping[str, frozenset[int]], heights: Mapping[str, int], host_names: Sequence[str]
    ) -> "Tree":
        """Switches of one height over the same hosts share their load, as a pod's spines do, and count as one.

        Raises ValueError where two overlap and neither holds the other.
        """
        alike, nhosts = defaultdict(list), len(host_names)
        for name, hosts in below.items():
            if 0 < len(hosts) < nhosts:
                alike[hosts].append(name)
        paths: list[tuple[str, ...]] = [()] * nhosts
        for hosts in sorted(alike, key=len, reverse=True):
            lowest = min(heights[name] for name in alike[hosts])
            names = sorted((name for name in alike[hosts] if heights[name] == lowest), key=natural_order)
            name = "+".join(names) if len(names) <= 2 else f"{names[0]}..{names[-1]}"
            if len(above := {paths[host] for host in hosts}) > 1:
                other = max(above, key=len)
                shared = some(host_names[host] for host in sorted(hosts) if paths[host] == other)
                raise ValueError(
                    f"is no tree: {name} and {other[-1]} both have {shared}, but not all hosts in common; "
                    "keep each host under one of them"
                )
            for host in hosts:
                paths[host] += (name,)
        return cls(paths)

    @cached_property
    def hosts(self) -> dict[str, list[int]]:
        """The hosts under each switch."""
        below = defaultdict(list)
        for host, path in enumerate(self.paths):
            for switch in path:
                below[switch].append(host)
        return dict(below)

    @cached_property
    def leaves(self) -> list[list[int]]:
        """The groups of hosts that reach each other without an uplink."""
        alike = defaultdict(list)
        for host in self.order:
            alike[self.paths[host]].append(host)
        return list(alike.values())

    @cached_property
    def order(self) -> list[int]:
        """A ring in this order leaves and enters each switch once."""
        return sorted(range(len(self.paths)), key=lambda host: [natural_order(name) for name in self.paths[host]])

    def levels(self) -> list[list[str]]:
        """The switches at each depth, the deepest first."""
        depths = range(max(map(len, self.paths)))
        return [list(dict.fromkeys(path[at] for path in self.paths if len(path) > at)) for at in reversed(depths)]

    def above(self, switch: str) -> tuple[str, ...]:
        path = self.paths[self.hosts[switch][0]]
        return path[: path.index(switch)]

    def links(self, flow: Flow) -> list[Link]:
        """The uplinks that a flow crosses: up from the sender, and down to the receiver."""
        out, back = self.paths[flow[0]], self.paths[flow[1]]
        return [(name, UP) for name in out if name not in back] + [(name, DOWN) for name in back if name not in out]

    def with_moved(self, beside: Mapping[int, int]) -> "Tree":
        """Each of these hosts goes to the leaf of the one that it maps to."""
        return Tree([self.paths[beside.get(host, host)] for host in range(len(self.paths))])
