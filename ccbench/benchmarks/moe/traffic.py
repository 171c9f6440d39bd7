"""How many tokens a routing moves between the ranks. Combine moves the same ones the other way."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class BusiestRank(NamedTuple):
    """The most tokens that any rank sends, or receives. The busiest rank may differ from field to field."""

    wire: int  # to or from all other ranks
    scaleup: int  # to or from the ranks of its own scale-up group
    network: int  # to or from the ranks of other groups


@dataclass(frozen=True)
class TokenTraffic:
    to_ranks: NDArray[Any]  # [source, target], with a rank's own tokens
    to_groups: NDArray[Any]  # [source, scale-up group]
    groups: NDArray[Any]  # each rank's scale-up group

    @property
    def received(self) -> NDArray[Any]:
        """The tokens that each rank receives, including those from itself."""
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
        """The tokens on each hop, where a token crosses the network once and is then forwarded within the node.

        With nodes of 8, a token of rank 2 for ranks 9 and 13 goes to rank 10, which has rank 2's place in that node.
        Rank 10 passes it on to 9 and to 13. That is one hop over the network and two within the node.
        """
        hops = np.zeros_like(self.to_ranks)
        members = [np.flatnonzero(self.groups == group) for group in range(self.to_groups.shape[1])]
        for senders in members:
            for place, source in enumerate(senders):
                for group, targets in enumerate(members):
                    relay = targets[place % len(targets)]
                    hops[source, relay] += self.to_groups[source, group]
                    hops[relay, targets] += self.to_ranks[source, targets]
        return hops
