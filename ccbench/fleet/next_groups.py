"""--next: the groups whose runs would settle most. No host is in two, so they can all run at once.

A suspect runs with hosts that pass: then a good run clears it, and a bad one points to it. Untested and stale hosts are
probably good, so they run with each other, and one run settles them all. Where too few hosts pass to give each suspect
its own group, the suspects of one bad group are spread over as many groups as there can be.

With 4 suspects, 6 untested hosts and 20 that pass, --next 4 gives four groups of one suspect and three good hosts, one
group of four untested hosts, and one of the other two with two good hosts.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence

from ccbench.fleet.host_lists import HOST_NAME
from ccbench.verdict.fleet.status import Fleet
from ccbench.verdict.host_names import natural_order

_MOST_LOOKED_AT = 64  # how many groups are considered for one suspect


def next_groups(fleet: Fleet, size: int, inventory: Collection[str] = ()) -> list[list[str]]:
    """With an inventory, only its hosts are chosen. The blamed never are."""

    def available(*statuses: str) -> list[str]:
        # A name from a file goes into a command line, so it must be nothing but a name.
        hosts = (host for status in statuses for host in fleet.with_status(status) if HOST_NAME.fullmatch(host))
        return sorted((host for host in hosts if not inventory or host in inventory), key=natural_order)

    suspects, unknown, good = available("suspect"), available("untested", "stale"), available("pass")
    suspects.sort(key=lambda host: -fleet.suspicions[host].bad_groups)  # the likeliest culprits get the best partners
    most_groups = (len(suspects) + len(unknown) + len(good)) // size
    fewest_for_suspects = math.ceil(len(suspects) / size)
    for_unknown = min(math.ceil(len(unknown) / size), max(0, most_groups - fewest_for_suspects))
    for_suspects = min(len(suspects), most_groups - for_unknown)
    groups = _spread(suspects, for_suspects, size, fleet)
    groups += [unknown[at * size : (at + 1) * size] for at in range(for_unknown)]
    spare = unknown[for_unknown * size :]
    partners = _Partners(good)
    for group in groups:
        avoided = set[str]().union(*(fleet.suspicions[host].partners for host in group if host in fleet.suspicions))
        while len(group) < size and (partners or spare):
            group.append(partners.nearest(group[0], avoided) if partners else spare.pop())
    return [sorted(group, key=natural_order) for group in _only_full(groups, size)]


def _spread(suspects: Sequence[str], count: int, size: int, fleet: Fleet) -> list[list[str]]:
    """The first `count` suspects head the groups. Each other one joins an emptiest group, away from old partners."""
    groups = [[host] for host in suspects[:count]]
    emptiest: list[list[str]] = []
    for host in suspects[count : count * size]:
        emptiest = emptiest or list(groups)
        old_partners = fleet.suspicions[host].partners
        # The last groups have the least likely culprits, so their runs are the likeliest to pass and clear it.
        places = range(len(emptiest))[::-1][:_MOST_LOOKED_AT]
        place = min(places, key=lambda place: len(old_partners.intersection(emptiest[place])))
        emptiest.pop(place).append(host)
    return groups


def _only_full(groups: list[list[str]], size: int) -> list[list[str]]:
    """Where the partners ran out, the last groups give their hosts to the others."""
    short = [host for group in groups if len(group) < size for host in group]
    rest = [short[start : start + size] for start in range(0, len(short) - size + 1, size)]
    return [group for group in groups if len(group) == size] + rest


class _Partners:
    """The hosts that pass, and are in no group yet."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = list(hosts)

    def __bool__(self) -> bool:
        return bool(self._hosts)

    def nearest(self, host: str, avoided: Collection[str]) -> str:
        """Takes the nearest by name that is not to be avoided.

        Neighbours mostly share a switch, so a thin uplink is less likely to be taken for a bad host.
        """
        middle = bisect_left(self._hosts, natural_order(host), key=natural_order)
        reach = len(avoided) + 1
        near = range(max(0, middle - reach), min(len(self._hosts), middle + reach))
        return self._hosts.pop(min(near, key=lambda place: (self._hosts[place] in avoided, abs(place + 0.5 - middle))))
