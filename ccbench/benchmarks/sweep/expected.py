"""The busBW that the nominal rates of the NICs allow between hosts. docs/path.md derives it.

It counts the NICs that the best host has, and not those that were used: a port that is down, slow or idle must lower
the share that was reached, and not what is expected.
"""

from collections import Counter
from collections.abc import Mapping

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core.topology import Group
from ccbench.hardware.path import NO_NETWORK
from ccbench.results.records import HostInfo
from ccbench.settings.tuning import nccl_allows

_RINGS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
_OVER_NICS = ("nccl", "nccl-direct", "rccl", "mpi", "gloo")  # Gaudi's ports are on its devices


def host_rate_GBps(host: HostInfo, backend: str, active_ranks: int) -> float | None:
    """What so many ranks of this host can send together; None where it is not known which NICs they would use."""
    ports = [nic for nic in host.cards if nic.kind == "infiniband"]
    if backend not in _OVER_NICS or (ports and backend == "gloo"):
        return None
    if not ports:
        rates = {nic.rate_Gbps for nic in host.cards}
        return rate / 8 if len(rates) == 1 and (rate := rates.pop()) else None
    wanted = host.tuning.get("NCCL_IB_HCA") if backend != "mpi" else None
    rates_Gbps = [nic.rate_Gbps for nic in ports if nic.rate_Gbps and (not wanted or nccl_allows(nic.name, wanted))]
    if not rates_Gbps:
        return None
    # Slower ports, and those left over when each device has as many, are for storage and management.
    fastest = rates_Gbps.count(max(rates_Gbps))
    for_each_rank = max(1, fastest // (host.devices or fastest))
    return min(fastest, active_ranks * for_each_rank) * max(rates_Gbps) / 8


def group_rate_GBps(
    hosts: Mapping[str, HostInfo], backend: str, members: Counter[str], active: Counter[str]
) -> float | None:
    """A group's part of a host's rate. The counters hold the group's ranks on each host, and those of all groups."""
    if len(members) < 2 or len(set(members.values())) > 1:
        return None
    rates = (
        (host_rate_GBps(hosts[name], backend, active[name]) or 0) * own / active[name] for name, own in members.items()
    )
    return max(rates) or None


def bus_share(test: str, nranks: int, nhosts: int) -> float | None:
    """busBW over the rate of a host's NICs, where those are the limit."""
    each = nranks / nhosts
    if test == "all_to_all":
        return (nranks - 1) / (each * (nranks - each))
    return 1.0 if test in _RINGS or (test == "send_recv" and each == 1) else None


def expected_GBps(row: SweepRow, rate_GBps: float | None) -> float | None:
    """Hosts that NVLink joins cross no network, so their NICs say nothing. Chosen pairs may cross none either."""
    if not rate_GBps or row.network == NO_NETWORK or Group.parse(row.group).pairs:
        return None
    return (share := bus_share(row.test, row.nranks or 0, len(row.host_names))) and share * rate_GBps
