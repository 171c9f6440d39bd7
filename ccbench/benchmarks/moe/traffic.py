"""How many tokens a routing moves between the ranks. Combine moves the same ones the other way."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class BusiestRank(NamedTuple):
    """The most tokens that any rank sends, or receives. Each may be another rank's."""

    wire: int  # to or from all other ranks
    scaleup: int  # those of its scale-up group
    network: int  # those of other groups


@dataclass(frozen=True)
class TokenTraffic:
    to_ranks: NDArray[Any]  # [source, target], with a rank's own tokens
    to_groups: NDArray[Any]  # [source, scale-up group]
    groups: NDArray[Any]  # each rank's

    @property
    def received(self) -> NDArray[Any]:
        """By each rank, with its own."""
        return self.to_ranks.sum(axis=0)  # type: ignore[no-any-return]

    @property
    def imbalance(self) -> float:
        return float(self.received.max() / self.received.mean())

    def busiest(self, once_per_node: bool) -> BusiestRank:
        """`once_per_node` is for an implementation that forwards tokens within the group that they go to."""
        hops = self._forwarded() if once_per_node else self.to_ranks.copy()
        np.fill_diagonal(hops, 0)
        is_near = self.groups[:, None] == self.groups
        parts = hops, hops * is_near, hops * ~is_near
        return BusiestRank(*(int(max(part.sum(axis=0).max(), part.sum(axis=1).max())) for part in parts))

    def _forwarded(self) -> NDArray[Any]:
        """A token crosses the network to the rank that has its sender's place in the other group, and goes on."""
        hops = np.zeros_like(self.to_ranks)
        members = [np.flatnonzero(self.groups == group) for group in range(self.to_groups.shape[1])]
        for senders in members:
            for place, source in enumerate(senders):
                for group, targets in enumerate(members):
                    relay = targets[place % len(targets)]
                    hops[source, relay] += self.to_groups[source, group]
                    hops[relay, targets] += self.to_ranks[source, targets]
        return hops
