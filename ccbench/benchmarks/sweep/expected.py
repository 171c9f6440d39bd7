"""The busBW that the nominal rates of the NICs allow between hosts. docs/path.md derives it.

It counts the NICs that the best host has, and not those that were used. A port that is down, slow or idle must lower
the share that a run reaches. If it lowered the expectation instead, the fault would hide itself.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core.topology import Group, Topology
from ccbench.hardware.networks import is_verbs
from ccbench.hardware.path import NO_NETWORK
from ccbench.results.records import HostInfo

_RINGS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
_OVER_NICS = ("nccl", "nccl-direct", "rccl", "mpi", "gloo")  # Gaudi's ports are on its devices
# How often the data goes round the ring. On n ranks, a lap has n - 1 steps.
_LAPS = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1}


class _Protocol(NamedTuple):
    within_host_us: float  # the latency of a step between two ranks of one host
    between_hosts_us: float
    share: float  # the part of the link's rate that carries data


_SIMPLE, _LL128 = _Protocol(3.4, 14.0, 1.0), _Protocol(1.9, 4.0, 0.92)  # src/graph/tuning.cc of NCCL 2.30


def host_rate_GBps(host: HostInfo, backend: str, active_ranks: int) -> float | None:
    """What `active_ranks` ranks of this host can send together; None if it is not known which NICs they would use.

    A host with 8 GPUs and 32 ports of 100 Gb/s has 4 ports for each rank. So one rank can send 50 GB/s, and eight 400.
    """
    rates_Gbps = [nic.rate_Gbps for nic in host.cards if nic.chosen and nic.rate_Gbps]
    if backend not in _OVER_NICS or not rates_Gbps:
        return None
    # Slower ports, and those left over when each device has as many, are for storage and management.
    fastest = rates_Gbps.count(max(rates_Gbps))
    for_each_rank = host.nics_per_device or max(1, fastest // (host.devices or fastest))
    return min(fastest, active_ranks * for_each_rank) * max(rates_Gbps) / 8


def group_rate_GBps(
    hosts: Mapping[str, HostInfo], backend: str, members: Counter[str], active: Counter[str]
) -> float | None:
    """A group's part of a host's rate. The counters hold the group's ranks on each host, and those of all groups."""
    if len(members) < 2 or len(set(members.values())) > 1:
        return None
    rates_GBps = []
    for name, ranks in members.items():
        rates_GBps.append((host_rate_GBps(hosts[name], backend, active[name]) or 0) * ranks / active[name])
    return max(rates_GBps) or None


def rates_of_groups(
    hosts: Sequence[HostInfo], backend: str, topology: Topology, groups: Collection[Sequence[int]]
) -> dict[tuple[int, ...], float | None]:
    """Each group's rate, by its members. It is None where NVLink joins hosts, since their data bypasses the NICs."""
    by_name, host_of = {host.name: host for host in hosts}, topology.hosts
    active = Counter(host_of[rank] for members in groups for rank in members)

    def rate_GBps(members: Sequence[int]) -> float | None:
        ranks_by_host = Counter(host_of[rank] for rank in members)
        is_joined = len({topology.scaleup_groups[rank] for rank in members}) < len(ranks_by_host)
        return None if is_joined else group_rate_GBps(by_name, backend, ranks_by_host, active)

    return {tuple(members): rate_GBps(members) for members in groups}


def bus_share(test: str, nranks: int, nhosts: int) -> float | None:
    """busBW over the rate of a host's NICs, where those are the limit. None for a test that has no such model.

    A ring enters and leaves each host once, so its busBW is that rate. In an all_to_all on two hosts of 8 ranks, each
    rank sends 8 of its 16 shares through the NICs, and busBW counts 15. That gives 15 / (8 * 8) of the host's rate.
    """
    per_host = nranks / nhosts
    if test == "all_to_all":
        return (nranks - 1) / (per_host * (nranks - per_host))
    return 1.0 if test in _RINGS or (test == "send_recv" and per_host == 1) else None


def expected_GBps(row: SweepRow, rate_GBps: float | None, is_rate_of_tcp: bool = False) -> float | None:
    """None where the data may not cross the NICs: between hosts that NVLink joins, or under --pairs."""
    if not rate_GBps or row.network == NO_NETWORK or Group.parse(row.group).pairs:
        return None
    if is_rate_of_tcp and not row.may_be_over_tcp:  # a plugin has taken NICs that we do not know, such as Slingshot's
        return None
    share = bus_share(row.test, row.nranks or 0, len(row.host_names))
    return None if share is None else share * rate_GBps


def ring_GBps(row: SweepRow) -> float | None:
    """The expected busBW once the latency of a ring's steps is allowed for, by NCCL's own model of it."""
    if not row.expected_GBps or not row.nranks or not row.size_bytes or row.test not in _LAPS:
        return row.expected_GBps
    laps, nranks, nhosts, rate_GBps = _LAPS[row.test], row.nranks, len(row.host_names), row.expected_GBps
    bus_bytes = laps * row.size_bytes * (nranks - 1) / nranks

    def time_us(protocol: _Protocol) -> float:
        latency_us = laps * ((nranks - nhosts) * protocol.within_host_us + (nhosts - 1) * protocol.between_hosts_us)
        return latency_us + bus_bytes / (protocol.share * rate_GBps) / 1e3

    # RCCL and the clouds' plugins may have LL128 turned off, so they are not held to it.
    has_ll128 = (
        row.backend != "rccl" and "AMD" not in row.device_name and is_verbs(row.network) and row.protocol != "SIMPLE"
    )
    return bus_bytes / min(map(time_us, (_SIMPLE, _LL128) if has_ll128 else (_SIMPLE,))) / 1e3
