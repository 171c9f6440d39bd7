"""What the pairs of each class should reach: the user's limit, else what its healthy pairs do."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median, median_high

from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import MARGIN_PCT, PATHS, SCALEUP, LinkSettings
from ccbench.core.topology import Pair

_NOISE_SPREADS = 3  # a tolerance narrower than so many interquartile ranges of a pair's own blocks would name noise
_WIDEST_TOLERANCE = 0.6
_CLEAR_ABOVE_SUSPECT = 1.09  # three times a usual noise of 3%


@dataclass(frozen=True)
class Thresholds:
    """Of one class. Between `suspect_GBps` and `clear_GBps` a pair neither accuses its ends nor speaks for them."""

    path: str
    pairs: int
    median_GBps: float  # of the healthy pairs
    lowest_GBps: float
    highest_GBps: float
    limit_GBps: float | None
    floor_GBps: float  # a pair under it is slow
    suspect_GBps: float  # a pair under it stands out from its class as well, and so has a cause of its own
    tolerance: float
    by_design: Mapping[Pair, float] = field(default_factory=dict)  # the share of the median that these are due

    @property
    def clear_GBps(self) -> float:
        return min((self.suspect_GBps + self.median_GBps) / 2, self.suspect_GBps * _CLEAR_ABOVE_SUSPECT)

    @property
    def slow_everywhere(self) -> bool:
        return self.median_GBps < self.floor_GBps

    def level(self, row: LinkRow, rate_GBps: float | None) -> float:
        """The rate, as it compares with the rest of the class."""
        return (rate_GBps or 0.0) / self.by_design.get((row.src_rank, row.dst_rank), 1.0)


def has_speed(row: LinkRow) -> bool:
    return bool(row.bw_GBps) and row.status != "failed"


def thresholds(rows: Iterable[LinkRow], settings: LinkSettings) -> dict[str, Thresholds]:
    classes = defaultdict(list)
    for row in filter(has_speed, rows):
        classes[row.path].append(row)
    return {path: _thresholds_of(path, classes[path], settings) for path in PATHS if path in classes}


def places(rows: Iterable[LinkRow]) -> dict[int, int]:
    """Each rank's place in its node."""
    nodes = defaultdict(set)
    for row in rows:
        nodes[row.src_node].add(row.src_rank)
        nodes[row.dst_node].add(row.dst_rank)
    return {rank: place for ranks in nodes.values() for place, rank in enumerate(sorted(ranks))}


def _thresholds_of(path: str, rows: Sequence[LinkRow], settings: LinkSettings) -> Thresholds:
    rates, limit = [row.bw_GBps or 0.0 for row in rows], settings.limit_GBps(path)
    noise = _NOISE_SPREADS * median([row.spread_pct for row in rows if row.spread_pct is not None] or [0]) / 100
    tolerance = max(settings.tolerance / 100, min(noise, _WIDEST_TOLERANCE))
    healthy = _healthy(rows, tolerance)
    floor = limit * (1 - MARGIN_PCT / 100) if limit else median_high(healthy) * (1 - tolerance)
    if limit and median_high(healthy) < floor:
        # However few, pairs that reach the limit and are far above the rest show that the class is not evenly slow.
        bar = max(floor, median_high(healthy) / (1 - tolerance))
        healthy = good if len(good := [rate for rate in rates if rate >= bar]) > 1 else healthy
    typical = median_high(healthy)
    suspect = typical * (1 - tolerance)
    if limit and typical >= floor:
        deviation = 1.48 * median(abs(rate / typical - 1) for rate in healthy)
        suspect = min(floor, typical * (1 - min(tolerance, max(MARGIN_PCT / 100, 5 * deviation, noise))))
    by_design = _by_design(rows, typical, tolerance) if path == SCALEUP and not limit else {}
    return Thresholds(path, len(rows), typical, min(rates), max(rates), limit, floor, suspect, tolerance, by_design)


def _healthy(rows: Sequence[LinkRow], tolerance: float) -> list[float]:
    """The rates that the median is taken of. One bad host of four slows half of all pairs, but only its own best."""
    sends: dict[int, float] = defaultdict(float)
    receives: dict[int, float] = defaultdict(float)
    for row in rows:
        sends[row.src_rank] = max(sends[row.src_rank], row.bw_GBps or 0.0)
        receives[row.dst_rank] = max(receives[row.dst_rank], row.bw_GBps or 0.0)
    bar = median_high([*sends.values(), *receives.values()]) * (1 - tolerance)
    if rows[0].path == SCALEUP:
        # A rank's best may be a bridge to one neighbour, so only the ranks that never reach the bar are left out.
        return [row.bw_GBps or 0.0 for row in rows if min(sends[row.src_rank], receives[row.dst_rank]) >= bar]
    return [row.bw_GBps for row in rows if row.bw_GBps and row.bw_GBps >= bar]


def _by_design(rows: Sequence[LinkRow], typical: float, tolerance: float) -> dict[Pair, float]:
    """Two places that are as slow to each other in most nodes are wired so, as across the sockets of a PCIe node."""
    place, alike = places(rows), defaultdict(list)
    for row in rows:
        if row.src_node == row.dst_node:
            alike[place[row.src_rank], place[row.dst_rank]].append(row)
    shares: dict[Pair, float] = {}
    for same in alike.values():
        if len(same) > 1 and (share := median_high(row.bw_GBps or 0.0 for row in same) / typical) < 1 - tolerance / 2:
            shares |= {(row.src_rank, row.dst_rank): share for row in same}
    return shares
