"""One measurement of a link scan. A pair's row is known only once all are in, so these are written meanwhile."""

from dataclasses import dataclass
from typing import ClassVar

from ccbench.results.records import Row

SCAN = "scan"  # the pair's first measurement
AGAIN = "again"  # in the same round once more
ALONE = "alone"  # with no other pair running
COMPANY = "company"  # it ran only to make the load, or to show that a healthy pair still is


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkSample(Row):
    """Its status says whether the data arrived and was right. Speed is judged in the `LinkRow`."""

    KIND: ClassVar[str] = "link_sample"
    src_rank: int
    dst_rank: int
    phase: str = SCAN
    concurrent: int = 1
    size_bytes: int | None = None
    bw_GBps: float | None = None
    latency_us: float | None = None
    spread_pct: float | None = None
    wrong: int | None = None
