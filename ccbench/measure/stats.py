"""From the ranks' samples to a row's figures. Pure."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter, mul

from ccbench.results.records import SLOW_SAMPLE

LATE_S = 1e-3
MOST_STORED = 100  # samples in a row's record
_ACROSS_RANKS: dict[str, Callable[[Sequence[float]], float]] = {"max": max, "min": min, "mean": statistics.fmean}


def spread_pct(samples: Sequence[float]) -> float | None:
    """The interquartile range as a share of the median."""
    if len(samples) < 2:
        return None
    low, middle, high = statistics.quantiles(samples, n=4, method="inclusive")
    return 100 * (high - low) / middle if middle else None


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


@dataclass
class Samples:
    """One group's times for an operation, in seconds: one for each block or, for latency, each operation."""

    members: Sequence[int]
    ranks_time: str = "max"  # or min, mean, or rankN for the Nth member
    times_s: list[float] = field(default_factory=list)
    operations: list[int] = field(default_factory=list)
    began_at: list[float] = field(default_factory=list)  # by the wall clock, as near as the round's start tells
    _totals_s: dict[int, float] = field(default_factory=dict)

    def add(
        self,
        by_rank: Sequence[Sequence[float]],
        operations: Sequence[int],
        only_sends: Sequence[bool],
        began_at: float = 0.0,
    ) -> None:
        """A rank that only sends stops its clock when its data is queued, so the slowest rank's time stands for it."""
        across = _ACROSS_RANKS.get(self.ranks_time) or itemgetter(int(self.ranks_time.removeprefix("rank")))
        for count, *times in zip(operations, *by_rank, strict=True):
            slowest = max(times)
            self.began_at.append(began_at)
            began_at += count * slowest
            arrived = [slowest if queued else time for time, queued in zip(times, only_sends, strict=True)]
            self.times_s.append(across(arrived))
        self.operations += operations
        for member, times_of_one in zip(self.members, by_rank, strict=True):
            self._totals_s[member] = self._totals_s.get(member, 0.0) + sum(map(mul, times_of_one, operations))

    @property
    def median_s(self) -> float:
        return statistics.median(self.times_s)

    @property
    def worst_began_at(self) -> float:
        return self.began_at[self.times_s.index(max(self.times_s))]

    @property
    def has_lone_slow_sample(self) -> bool:
        """Whether exactly one of a few samples is slow. That may be a passing stall, or the first of many."""
        slow_s = SLOW_SAMPLE * self.median_s
        return len(self.times_s) <= 10 and sum(time_s >= slow_s for time_s in self.times_s) == 1

    @property
    def stored_us(self) -> tuple[float, ...]:
        """The samples for the row's record, in their order. Of 300 it keeps every third, which favours no kind."""
        stride = math.ceil(len(self.times_s) / MOST_STORED) or 1
        return tuple(float(f"{time_s * 1e6:.6g}") for time_s in self.times_s[::stride])

    @property
    def total_s(self) -> float:
        return sum(time * count for time, count in zip(self.times_s, self.operations, strict=True))

    @property
    def mean_s(self) -> float:
        return self.total_s / sum(self.operations)

    @property
    def rank_means_us(self) -> tuple[float, ...]:
        return tuple(1e6 * self._totals_s[member] / sum(self.operations) for member in self.members)

    @property
    def slowest_rank(self) -> int:
        return max(self._totals_s, key=self._totals_s.__getitem__)


def late_rank(entries_s: dict[int, float], operation_s: float) -> tuple[int, float] | None:
    """The rank that enters operations late while the others wait, and by how much.

    `entries_s` holds each rank's median entry, which a passing stall does not move. A slow link lengthens the wait
    and not the entry. Lateness that the row's time does not show is no finding, nor is under 5% of that time.

    For example, one rank takes 5 ms to enter a barrier and the others 0.03 ms. It is late if an operation takes 6 ms.
    It is not if an operation takes 1 ms, which could not hold such a delay, or 1 s, to which it does not matter.
    """
    last = max(entries_s, key=entries_s.__getitem__)
    others = [entry for rank, entry in entries_s.items() if rank != last]
    if not others:
        return None
    usual = statistics.median(others)
    late_s = entries_s[last] - usual
    stands_out = late_s > max(least_lateness_s(operation_s), 5 * usual)
    shows_in_time = 0.8 * late_s < operation_s
    return (last, late_s) if stands_out and shows_in_time else None


def least_lateness_s(operation_s: float) -> float:
    """The smallest delay that matters: 1 ms, or 5% of an operation if that is more."""
    return max(LATE_S, operation_s / 20)
