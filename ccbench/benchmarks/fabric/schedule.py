"""Which flows run at once. A host is in at most one flow of a round, so that its NIC has nothing else to do."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ccbench.benchmarks.fabric.tree import UP, Flow, Tree


def within_leaves(tree: Tree) -> Iterator[list[Flow]]:
    """Each host sends to both of its neighbours on its leaf. These flows cross no uplink, and so show the NICs."""
    rounds: list[list[Flow]] = [[], [], []]
    for leaf in (leaf for leaf in tree.leaves if len(leaf) > 1):
        # A ring takes two rounds, its even and its odd steps. An odd ring needs a third for the step that closes it.
        for place in range(len(leaf) if len(leaf) > 2 else 1):
            closes_odd_ring = len(leaf) % 2 and place == len(leaf) - 1
            rounds[2 if closes_odd_ring else place % 2].append((leaf[place], leaf[(place + 1) % len(leaf)]))
    for flows in filter(None, rounds):
        yield flows
        yield reverse(flows)


def reverse(flows: Sequence[Flow]) -> list[Flow]:
    return [(dst, src) for src, dst in flows]


def batches(tree: Tree, switches: Sequence[str], rng: random.Random) -> list[list[str]]:
    """The switches to load at once. They hold at most a third of their parent's hosts.

    The other two thirds are then the far side, and run at half load or less, so their uplinks do not limit the test.
    """
    siblings = defaultdict(list)
    for switch in rng.sample(list(switches), len(switches)):
        siblings[tree.above(switch)].append(switch)
    together = defaultdict(list)
    for above, own in siblings.items():
        room = len(tree.hosts[above[-1]] if above else tree.paths) / 3
        turn = taken = 0
        for switch in own:
            if taken and taken + len(tree.hosts[switch]) > room:
                turn, taken = turn + 1, 0
            taken += len(tree.hosts[switch])
            together[turn].append(switch)
    return list(together.values())


def across_uplinks(
    tree: Tree,
    batch: Sequence[str],
    direction: str,
    room_GBps: Mapping[str, float],
    slow: Collection[int],
    rng: random.Random,
) -> dict[str, list[Flow]]:
    """For each switch, a flow between each of its hosts and one under the same parent, for as long as those last.

    The far ends are spread over their leaves by `room_GBps`, what a switch has been seen to carry, so that a thin one
    gets few. Slow hosts come last on both sides, since they load nothing fully.
    """
    busy = {host for switch in batch for host in tree.hosts[switch]}
    flows: dict[str, list[Flow]] = {}
    for above in dict.fromkeys(map(tree.above, batch)):
        nearby = tree.hosts[above[-1]] if above else range(len(tree.paths))
        free = [host for host in rng.sample(nearby, len(nearby)) if host not in busy]
        seen: Counter[str] = Counter()
        queue = []
        for host in sorted(free, key=lambda host: host in slow):
            far = tree.paths[host][len(above) :]
            seen.update(far)
            crowding = max((seen[name] / (room_GBps[name] or 1e-9) for name in far), default=0.0)
            queue.append((host in slow, crowding, host))
        own = [switch for switch in batch if tree.above(switch) == above]
        ends = [end for _, _, end in heapq.nsmallest(sum(len(tree.hosts[switch]) for switch in own), queue)]
        rng.shuffle(ends)
        for switch in own:
            near = sorted(rng.sample(tree.hosts[switch], len(tree.hosts[switch])), key=lambda host: host in slow)
            pairs = [(host, ends.pop()) for host in near[: len(ends)]]
            flows[switch] = pairs if direction == UP else reverse(pairs)
    return flows


def bisection(order: Sequence[int], rng: random.Random) -> list[Flow]:
    """From the first half of the hosts to the second."""
    half = len(order) // 2
    return list(zip(order[:half], rng.sample(order[-half:], half), strict=True))
