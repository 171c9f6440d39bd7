"""A row of `ccbench fabric`."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from ccbench.benchmarks.fabric.tree import DOWN, UP
from ccbench.core.text import joined
from ccbench.results.records import Measurement

SEND, RECEIVE = "nic_out", "nic_in"  # a host's own rate
BISECTION = "bisection"
PAIRS = "pairs"  # all hosts at once, in pairs that send both ways
ALL_REDUCE = "all_reduce"
INCAST = "incast"
BUSY_LATENCY, BUSY_ALL_REDUCE = "congested_latency", "congested_all_reduce"  # of a few hosts, while the rest send
DATA = "data"  # this row is written only if data was wrong
UPLINKS = (UP, DOWN)
GIVEN, INFERRED, UNCLEAR = "given", "inferred", "unclear"
JOB_ORDER, LEAF_ORDER = "job order", "leaf order"
TOP = "the top switch"  # which has no uplink, and so is in no path


def node_name(host: str, node: int) -> str:
    """For one of the nodes that --ranks-per-node makes of a host."""
    return f"{host}#{node}"


def host_of(name: str) -> str:
    return re.sub(r"#\d+$", "", name)


@dataclass(frozen=True, slots=True, kw_only=True)
class FabricRow(Measurement):
    KIND: ClassVar[str] = "fabric"
    test: str
    switch: str = ""  # in a host's row, its leaf
    nhosts: int = 0
    GBps: float | None = None  # the median of its tries; for a host, the best
    expected_GBps: float | None = None  # what the NICs can send; for a host, what the best hosts reach
    ratio: float | None = None  # expected_GBps over GBps: for a switch, its oversubscription
    time_us: float | None = None  # only in congested_latency, whose ratio is time_us over quiet_us
    quiet_us: float | None = None
    fairness: float | None = None  # only in an incast: the slowest sender's rate over the fastest's
    rail: int = 0
    above: str = ""  # the switches above it, from the top down, joined by /
    hosts: str = ""  # comma-separated
    flows: int = 0
    reachable_GBps: float | None = None  # what the NICs and the other switches left to these flows
    limited_by: str = ""  # those other switches, comma-separated
    carried_GBps: float | None = None  # for a switch with fewer flows than hosts: the most that it ever carried
    all_nics_GBps: float | None = None  # for such a switch: what all of its hosts can send
    tries_GBps: str = ""  # every try, each on new connections; joined by spaces
    tries_uneven: int = 0  # the tries in which some flows ran at their full rate, and others at about half or less
    partners: str = ""  # for a host: those that it was measured with, comma-separated
    filed_under: str = ""  # for a miscabled host: the leaf that the topology gives it
    leaves: str = ""  # given, inferred, or unclear where the pairs that slow each other fit none
    cpu_wait_pct: float = 0.0  # in the run's median round, on the rank that waited longest for a CPU
    nics_loaded_pct: float | None = None  # the share of a host's RDMA rate that the flows could use, where it is known
    limit: float = 1.0  # --oversubscription
    tolerance_pct: float = 10.0
    size_bytes: int | None = None
    wrong: int | None = None
    nranks: int | None = None
    backend: str = ""
    device: str = ""
    shared_device: bool = False
    fell_back: str = ""

    @property
    def tries(self) -> list[float]:
        return [float(rate) for rate in self.tries_GBps.split()]

    @property
    def is_of_host(self) -> bool:
        return self.test in (SEND, RECEIVE)

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(filter(None, (*self.above.split("/"), self.switch)))

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.test, self.hosts if self.is_of_host else self.switch, self.nhosts

    @property
    def point(self) -> int:
        return self.rail

    def point_name(self, point: int) -> str:
        return f"rail {point}"

    @property
    def title(self) -> str:
        return joined(self.test, self.hosts if self.is_of_host else self.switch, by=" of ")

    @property
    def raw_figure(self) -> float | None:
        return self.time_us or self.GBps

    @property
    def higher_is_better(self) -> bool:
        return self.test != BUSY_LATENCY

    @property
    def figure_unit(self) -> str:
        return "GB/s" if self.higher_is_better else "us"

    @property
    def host_names(self) -> list[str]:
        """As the system names them, since they go into exclude files."""
        return list(dict.fromkeys(map(host_of, self.hosts.split(",")))) if self.hosts else []

    def cells(self) -> dict[str, object]:
        figures = {"GB/s": self.GBps, "expected (GB/s)": self.expected_GBps, "ratio": self.ratio}
        return {"test": self.title, "rail": self.rail, "hosts": self.nhosts, **figures}
