"""A row of `ccbench tune`: one variant at one size, summed up over its trials."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import ClassVar

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.tune.gain import Gain
from ccbench.core.text import joined
from ccbench.results.records import ADDED, JSONL_ONLY

STEP = "step"  # the test of a workload's rows


@dataclass(frozen=True, slots=True, kw_only=True)
class TuneRow(SweepRow):
    """The columns of a sweep are those of its median trial."""

    KIND: ClassVar[str] = "tune"
    HAS_EQUALS: ClassVar[bool] = False  # most variants are slow by design
    variant: str = ""
    speedup: float | None = None  # the current settings' time over this variant's
    best: bool = False  # a confirmed winner, or the current settings where there is none
    trials: int = 0
    fresh: bool = False  # its figures come only from trials made after it was nominated
    # For a confirmed winner, over its whole range of sizes:
    range_speedup: float | None = None
    range_speedup_low: float | None = None
    range_speedup_high: float | None = None
    exported: bool = False  # it is the best single choice
    undecided: str = field(default="", metadata=ADDED)  # why it is not known whether it wins here
    trial_times_us: tuple[float, ...] = field(default=(), metadata=JSONL_ONLY)  # of all its trials, in their order
    changes_s: tuple[float, ...] = field(default=(), metadata=JSONL_ONLY)  # the pause before each trial

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return *super(TuneRow, self).identity, self.variant  # slots make a new class

    @property
    def point(self) -> int:
        return self.size_bytes or 0

    @property
    def tuned(self) -> str:
        """Its title without the variant."""
        return super(TuneRow, self).title

    @property
    def title(self) -> str:
        return f"{self.tuned}: {self.variant}"

    @property
    def gain(self) -> Gain | None:
        if self.range_speedup and self.range_speedup_low and self.range_speedup_high:
            return Gain(self.range_speedup, self.range_speedup_low, self.range_speedup_high)
        return None

    @property
    def choice(self) -> str:
        """The algorithm and the protocol with which the library ran it."""
        return joined(self.algorithm, self.protocol, by=" ")

    def cells(self) -> dict[str, object]:
        figures = {"time (us)": self.time_us, "busBW (GB/s)": self.busbw_GBps, "speedup": self.speedup}
        size = self.point_name(self.size_bytes or 0)
        return {
            "size": size,
            **figures,
            "trials": self.trials,
            "ran as": self.choice,
            "best": "yes" if self.best else "",
        }


def winning_ranges(rows: Iterable[TuneRow]) -> Iterator[list[TuneRow]]:
    """The best rows, joined where neighbouring sizes have the same winner."""
    series = defaultdict(list)
    for row in rows:
        if row.best:
            series[row.tuned].append(row)
    for own in series.values():
        own.sort(key=lambda row: row.size_bytes or 0)
        yield from (list(same) for _, same in groupby(own, lambda row: (row.variant, row.gain)))


def sizes_of(rows: list[TuneRow]) -> str:
    """Such as `8 to 64K`."""
    return " to ".join(dict.fromkeys(row.point_name(row.size_bytes or 0) for row in (rows[0], rows[-1])))


def where_measured(rows: list[TuneRow]) -> str:
    """Such as `in all_reduce float sum at 8 to 64K`."""
    if rows[0].test == STEP:
        return "on the step"
    return joined(f"in {rows[0].operation}", sizes_of(rows), by=" at ")
