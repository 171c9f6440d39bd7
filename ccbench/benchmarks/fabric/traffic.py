"""How a job's traffic fares on the fabric: an incast, a few hosts amid congestion, and all_reduce in two orders."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from ccbench.benchmarks.fabric import schedule
from ccbench.benchmarks.fabric.hosts import Hosts
from ccbench.benchmarks.fabric.rounds import RankTask
from ccbench.benchmarks.fabric.row import (
    ALL_REDUCE,
    BUSY_ALL_REDUCE,
    BUSY_LATENCY,
    INCAST,
    JOB_ORDER,
    LEAF_ORDER,
    RECEIVE,
    FabricRow,
)
from ccbench.benchmarks.fabric.tree import Tree
from ccbench.collectives.definitions import COLLECTIVES

_MOST_SENDERS = 8
_VICTIM_SHARE = 0.2  # as in GPCNeT
LARGEST_RING_MESSAGES = 16  # in an all_reduce on the CPU, where a call's own cost is high
_RING_MESSAGES = 4
_CONGESTED_ROUNDS = 2  # the other hosts send for this many times --round-time
_LATENCY_BYTES, _LATENCY_CALLS, _BANDWIDTH_CALLS = 8, 20, 5


def _among(hosts: Hosts, members: Sequence[int], blank: FabricRow) -> FabricRow:
    return replace(blank, nhosts=len(members), hosts=",".join(hosts.names[host] for host in members))


def _bus_GBps(size_bytes: int, nranks: int, time_s: float) -> float:
    return size_bytes / time_s / 1e9 * COLLECTIVES[ALL_REDUCE].bus_factor(nranks)


def incast_senders(backend: str, nhosts: int) -> int:
    """Only on gloo: another library's streams would wait for each other, and look fair whatever the fabric does."""
    return min(_MOST_SENDERS, nhosts - 1) if backend == "gloo" else 0


def incast_rows(hosts: Hosts, tree: Tree, measured: Sequence[FabricRow], blank: FabricRow) -> Iterator[FabricRow]:
    if not (count := incast_senders(blank.backend, len(hosts.names))):
        return
    nics = {row.hosts: row.GBps or 0 for row in measured if row.test == RECEIVE}
    leaf = max(tree.leaves, key=len)
    receiver = max(leaf, key=lambda host: nics[hosts.names[host]])
    senders = [host for host in dict.fromkeys([*leaf, *tree.order]) if host != receiver][:count]
    tasks = hosts.streams([(sender, receiver) for sender in senders], _CONGESTED_ROUNDS * hosts.round_time_s)
    rates = [hosts.size_bytes / time_s / 1e9 for time_s in hosts.times_s(tasks)[hosts.ranks[receiver][0]]]
    yield replace(
        _among(hosts, [receiver, *senders], blank),
        test=INCAST,
        flows=len(senders),
        GBps=sum(rates),
        expected_GBps=nics[hosts.names[receiver]],
        ratio=nics[hosts.names[receiver]] / sum(rates),
        fairness=min(rates) / max(rates),
    )


def congestion_rows(hosts: Hosts, tree: Tree, blank: FabricRow) -> Iterator[FabricRow]:
    """The victims are spread over the leaves. The other hosts send across the bisection, both ways."""
    count = max(2, int(_VICTIM_SHARE * len(tree.order)))
    victims = [tree.order[n * len(tree.order) // count] for n in range(count)]
    ring = tuple(hosts.ranks[host][0] for host in victims)
    load = schedule.bisection([host for host in tree.order if host not in victims], random.Random(0))
    window_s, row = _CONGESTED_ROUNDS * hosts.round_time_s, replace(_among(hosts, victims, blank), flows=2 * len(load))

    def time_s(size_bytes: int, calls: int, is_congested: bool) -> float | None:
        tasks = hosts.streams(load if is_congested else (), window_s, both_ways=True)
        for rank in ring:
            tasks[rank] = RankTask(size_bytes, window_s if is_congested else 0.0, ring=ring, calls=calls)
        times_s = hosts.times_s(tasks)
        slowest = [max(call) for call in zip(*(times_s[rank] for rank in ring), strict=False)]
        return median(slowest) if slowest else None

    quiet_s, busy_s = (time_s(_LATENCY_BYTES, _LATENCY_CALLS, is_congested) for is_congested in (False, True))
    if quiet_s and busy_s:
        times_us = replace(row, time_us=1e6 * busy_s, quiet_us=1e6 * quiet_s, ratio=busy_s / quiet_s)
        yield replace(times_us, test=BUSY_LATENCY, size_bytes=_LATENCY_BYTES)
    size_bytes = _RING_MESSAGES * hosts.size_bytes
    quiet_s, busy_s = (time_s(size_bytes, _BANDWIDTH_CALLS, is_congested) for is_congested in (False, True))
    if quiet_s and busy_s:
        quiet, busy = (_bus_GBps(size_bytes, len(ring), each) for each in (quiet_s, busy_s))
        yield replace(
            row, test=BUSY_ALL_REDUCE, size_bytes=size_bytes, GBps=busy, expected_GBps=quiet, ratio=quiet / busy
        )


def order_rows(hosts: Hosts, tree: Tree, blank: FabricRow) -> Iterator[FabricRow]:
    orders = {JOB_ORDER: list(range(len(hosts.ranks)))}
    if tree.order != orders[JOB_ORDER]:
        orders[LEAF_ORDER] = tree.order
    size_bytes = hosts.size_bytes * (LARGEST_RING_MESSAGES if hosts.job.device.is_cpu else _RING_MESSAGES)
    for name, order in orders.items():
        ring = tuple(rank for host in order for rank in hosts.ranks[host])
        times_s = hosts.times_s([RankTask(size_bytes, ring=ring, calls=_BANDWIDTH_CALLS)] * len(ring))
        rates = [_bus_GBps(size_bytes, len(ring), max(call)) for call in zip(*times_s, strict=True)]
        row = replace(_among(hosts, order, blank), test=ALL_REDUCE, switch=name, size_bytes=size_bytes)
        yield replace(row, GBps=median(rates), tries_GBps=" ".join(f"{rate:.5g}" for rate in rates))
