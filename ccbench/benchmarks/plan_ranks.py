"""Who takes part in a sweep: its groups, and its root and pairs as each group numbers them. Pure."""

from collections.abc import Mapping, Sequence

from ccbench.config.resolve import Settings
from ccbench.config.sweep import SweepSettings
from ccbench.job.topology import Topology

Groups = Mapping[str, Sequence[int]]


def groups(options: SweepSettings, settings: Settings, topology: Topology) -> dict[str, tuple[int, ...]]:
    nranks = len(topology.hosts)
    if options.split:
        return topology.split(options.split)
    if options.group and options.group[-1] >= nranks:
        raise settings.refuse("group", f"names rank {options.group[-1]}; the job's ranks are 0 to {nranks - 1}")
    if options.group and len(options.group) < nranks:
        return {"ranks:" + ",".join(str(rank) for rank in options.group): options.group}
    return {"all": tuple(range(nranks))}


def root(options: SweepSettings, settings: Settings, groups: Groups) -> int:
    # hccl_demo's scripts always export a root, and it moves one that lies outside the group.
    movable = "root" not in settings.given or settings.given["root"].layer == "hccl"
    if movable and options.group and options.root not in options.group:
        return 0
    return _within(options, settings, "root", options.root, groups)


def pairs(options: SweepSettings, settings: Settings, groups: Groups) -> tuple[tuple[int, int], ...] | None:
    if not options.pairs or "send_recv" not in options.test:
        return None
    ranks = [_within(options, settings, "pairs", rank, groups) for pair in options.pairs for rank in pair]
    return tuple(zip(ranks[::2], ranks[1::2], strict=True))


def _within(options: SweepSettings, settings: Settings, key: str, rank: int, groups: Groups) -> int:
    """A rank as the user names it (in the job, but with --split in each group), as its group numbers it."""
    members = min(groups.values(), key=len)
    if options.group and "all" not in groups:
        if rank not in members:
            raise settings.refuse(key, f"names rank {rank}, outside {settings.cite('group')}; name one inside")
        return members.index(rank)
    if rank >= len(members):
        whose = "the smallest group's" if options.split else "the job's"
        raise settings.refuse(key, f"names rank {rank}; {whose} ranks are 0 to {len(members) - 1}")
    return rank


def box_pairs(boxes: Mapping[int, int]) -> tuple[tuple[int, int], ...]:
    """hccl_demo's send_recv, from each rank's box: neighbours swap in a single box, else each rail is a ring.

    A rank that is left over sends to itself.
    """
    by_box: dict[int, list[int]] = {}
    for rank, box in boxes.items():
        by_box.setdefault(box, []).append(rank)
    if len(by_box) == 1:
        rings = [list(boxes)[first : first + 2] for first in range(0, len(boxes), 2)]
    else:
        rails = range(max(len(ranks) for ranks in by_box.values()))
        rings = [[ranks[rail] for ranks in by_box.values() if rail < len(ranks)] for rail in rails]
    return tuple(sorted(pair for ring in rings for pair in zip(ring, ring[1:] + ring[:1], strict=True)))
