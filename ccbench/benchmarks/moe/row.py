"""A row of `ccbench moe`, and how its figures follow from what the ranks measured."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from statistics import median
from typing import Any, ClassVar

from ccbench.benchmarks.moe.plan import MoeCase
from ccbench.benchmarks.moe.settings import ALL_TO_ALL, CALLS_FOR_P99, UNIFORM
from ccbench.core.text import counted, joined
from ccbench.measure.stats import percentile, spread_pct
from ccbench.results.records import JSONL_ONLY, Fault, Measurement

# The ways in which a phase is timed: as the case asks, under uniform routing, and as a bare all_to_allv of the latter.
ROUTED, UNSKEWED, TRANSFER = "routed", "unskewed", "transfer"
_FEWEST_CALLS = 5  # fewer cannot show how much the calls vary
_MOST_NOISE_PCT = 15  # a share is left empty if two standard errors exceed so many points


@dataclass(frozen=True, slots=True, kw_only=True)
class MoeRow(Measurement):
    KIND: ClassVar[str] = "moe"
    impl: str = ALL_TO_ALL
    phase: str
    tokens: int  # of each rank
    time_us: float | None = None  # the median of single calls, each on its slowest rank
    p99_us: float | None = None
    logical_GBps: float | None = None  # what the mean rank receives, with its own tokens
    wire_GBps: float | None = None  # what the busiest rank sends to or gets from other ranks
    imbalance: float | None = None  # the tokens of the rank that receives most, over the mean
    wrong: int | None = None  # tokens, in all calls
    scaleup_GBps: float | None = None  # like wire_GBps, within a scale-up group
    network_GBps: float | None = None  # like wire_GBps, between scale-up groups
    skew_pct: float | None = None  # the share of time_us that uniform routing would save
    transfer_pct: float | None = None  # transfer_us as a share of time_us
    uniform_us: float | None = None  # the same call under uniform routing
    transfer_us: float | None = None  # a bare all_to_allv of that call's bytes
    dtype: str  # of the dispatch
    hidden: int
    experts: int
    top_k: int
    routing: str = UNIFORM
    expert_groups: int = 1
    top_groups: int = 1
    cached_layout: bool = False
    seed: int = 0
    counts_digest: str = ""  # of the routing's file
    token_bytes: int | None = None
    wire_bytes: int | None = None  # the bytes that wire_GBps counts
    nranks: int | None = None
    hosts: str = ""  # comma-separated
    backend: str = ""
    device: str = ""
    shared_device: bool = False
    sms: int | None = None  # that DeepEP used
    iters: int | None = None
    spread_pct: float | None = None
    p20_us: float | None = None  # in a race, p20_us and p80_us are percentiles of its calls
    p80_us: float | None = None
    faults: tuple[Fault, ...] = field(default=(), metadata=JSONL_ONLY)

    @property
    def case(self) -> MoeCase:
        return MoeCase(**{column.name: getattr(self, column.name) for column in fields(MoeCase)})

    @property
    def own_impl(self) -> str:
        return "" if self.impl in (ALL_TO_ALL, self.backend) else self.impl

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.phase, self.case.shape, self.nranks

    @property
    def conditions(self) -> dict[str, Hashable]:
        return super(MoeRow, self).conditions | {"impl": self.own_impl}  # slots make a new class

    @property
    def subject(self) -> tuple[Hashable, ...]:
        return self.KIND, self.phase, self.case.shape, self.backend, self.own_impl

    @property
    def point(self) -> int:
        return self.tokens

    def point_name(self, point: int) -> str:
        return counted(point, "token")

    @property
    def title(self) -> str:
        return joined(self.own_impl, f"{self.phase} of {self.case.shape}", counted(self.nranks or 0, "rank"))

    @property
    def raw_figure(self) -> float | None:
        return self.time_us

    @property
    def host_names(self) -> list[str]:
        return self.hosts.split(",") if self.hosts else []

    def caveats(self, other: Any) -> Iterator[str]:
        yield from super(MoeRow, self).caveats(other)
        for name in ("wire_bytes", "sms"):  # the bytes differ where a file of counts has changed
            if (mine := getattr(self, name)) and (theirs := getattr(other, name)) and mine != theirs:
                yield f"not alike: {name} {mine} against {theirs}"

    def cells(self) -> dict[str, object]:
        return {
            "phase": self.title,
            "tokens": self.tokens,
            "time (us)": self.time_us,
            "p99 (us)": self.p99_us,
            "logical (GB/s)": self.logical_GBps,
            "wire (GB/s)": self.wire_GBps,
            "imbalance": self.imbalance,
            "skew (%)": self.skew_pct,
            "transfer (%)": self.transfer_pct,
        }


@dataclass(frozen=True)
class MoeResult:
    """What one rank measured. Both fields are keyed by the phase."""

    times_s: dict[str, dict[str, list[float]]]  # then by the way: the seconds of each call
    faults: dict[str, Fault]


def slowest_rank(ranks: Sequence[MoeResult], phase: str, way: str) -> list[float]:
    """The seconds of each call on its slowest rank. The list is empty for a way that did not run."""
    return [max(times_s) for times_s in zip(*(rank.times_s[phase].get(way, ()) for rank in ranks), strict=True)]


def clear_share_pct(part_us: Sequence[float], whole_us: Sequence[float]) -> float | None:
    """One median as a percentage of another; None where the calls scatter too much to tell.

    The standard error of a median is about the interquartile range over the root of the number of calls.
    For example, 16 calls with a spread of 20% give 5%, and 100 calls with 20% give 2%. Together that is 5.4%, so a
    share of 60% is good to 2 * 0.6 * 5.4 = 6.5 points, and is kept.
    """
    if min(len(part_us), len(whole_us)) < _FEWEST_CALLS:
        return None
    ratio = median(part_us) / median(whole_us)
    errors_pct = [(spread_pct(each) or 0) / math.sqrt(len(each)) for each in (part_us, whole_us)]
    return 100 * ratio if 2 * ratio * math.hypot(*errors_pct) <= _MOST_NOISE_PCT else None


def with_figures(
    row: MoeRow, ranks: Sequence[MoeResult], received: float, wire: int, scaleup: int, network: int
) -> MoeRow:
    """The four counts are tokens: `received` is the mean rank's, and the others are those of `BusiestRank`."""
    calls_us, uniform_calls_us, transfers_us = (
        [1e6 * time_s for time_s in slowest_rank(ranks, row.phase, way)] for way in (ROUTED, UNSKEWED, TRANSFER)
    )
    time_us, token_bytes = median(calls_us), row.case.token_bytes(row.phase)
    uniform_us = median(uniform_calls_us or calls_us)
    transfer_us = median(transfers_us) if transfers_us else None
    unskewed_pct = clear_share_pct(uniform_calls_us, calls_us) if uniform_calls_us else 100.0

    def rate_GBps(tokens: float) -> float | None:
        return tokens * token_bytes / time_us / 1e3 if tokens else None

    return replace(
        row,
        iters=len(calls_us),
        time_us=time_us,
        p99_us=percentile(calls_us, 0.99) if len(calls_us) >= CALLS_FOR_P99 else None,
        spread_pct=spread_pct(calls_us),
        logical_GBps=rate_GBps(received),
        wire_GBps=rate_GBps(wire),
        scaleup_GBps=rate_GBps(scaleup),
        network_GBps=rate_GBps(network),
        wire_bytes=wire * token_bytes,
        uniform_us=uniform_us,
        transfer_us=transfer_us,
        skew_pct=None if unskewed_pct is None else 100 - unskewed_pct,
        transfer_pct=clear_share_pct(transfers_us, calls_us),
    )
