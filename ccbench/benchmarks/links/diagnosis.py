"""What each class of pairs should reach, the causes that those under it point to, and how far each is confirmed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median, median_high
from typing import Literal

from ccbench.benchmarks.links.blame import Cause, explain, pair, places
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


Confidence = Literal["confirmed", "under load", "open"]

PAIRS_ALONE = 2  # of a cause, each with another partner
TIMES_ALONE = 3  # in all, however few pairs a cause has
PAIRS_LOADED = 3
TIMES_LOADED = 4


@dataclass(frozen=True)
class Proof:
    confidence: Confidence
    alone: Sequence[LinkRow] = ()  # what is yet to be measured by itself
    again: Sequence[LinkRow] = ()  # and in its round


class Diagnosis:
    def __init__(self, rows: Sequence[LinkRow], settings: LinkSettings) -> None:
        self.thresholds: dict[str, Thresholds] = thresholds(rows, settings)
        # Ranks that share a device wait for each other, so their speed says nothing of a link.
        timed = [row for row in rows if has_speed(row) and row.path in self.thresholds and not row.shared_device]
        levels = [(row, threshold := self.thresholds[row.path], threshold.level(row, row.bw_GBps)) for row in timed]
        self.slow = [row for row, threshold, level in levels if level < threshold.floor_GBps]
        self.suspect = [row for row, threshold, level in levels if level < threshold.suspect_GBps]
        self.clear = [row for row, threshold, level in levels if level >= threshold.clear_GBps]
        wrong, failed = ([row for row in rows if row.status == status] for status in ("wrong", "failed"))
        self.causes = [
            *explain("wrong", rows, wrong, [row for row in rows if row.status in ("ok", "slow")]),
            *explain("failed", rows, failed, [row for row in rows if row.status != "failed"]),
            *explain("slow", rows, self.suspect, self.clear),
        ]

    def stands_out(self, row: LinkRow, rate_GBps: float | None) -> bool:
        return (threshold := self.thresholds[row.path]).level(row, rate_GBps) < threshold.suspect_GBps

    def proof(self, cause: Cause) -> Proof:
        if cause.symptom == "wrong":
            return Proof("confirmed")  # no disturbance makes wrong data, and it need not recur to be a fault
        if cause.symptom == "failed":
            if any(row.alone_GBps for row in cause.rows):
                return Proof("open")
            untried = [row for row in _chosen(cause.rows, _times_alone, PAIRS_ALONE) if not row.times_alone]
            return Proof("open" if untried else "confirmed", untried)
        return self._proof_of_slowness(cause)

    def fine_alone(self, cause: Cause) -> bool:
        verdicts = [self.stands_out(row, row.alone_GBps) for row in cause.rows if row.alone_GBps]
        return bool(verdicts) and 2 * sum(verdicts) <= len(verdicts)

    def _proof_of_slowness(self, cause: Cause) -> Proof:
        loaded = _chosen(cause.rows, lambda row: row.times_loaded, PAIRS_LOADED)
        again = [row for row in loaded if row.times_loaded < TIMES_LOADED]
        chosen = _chosen(cause.rows, _times_alone, PAIRS_ALONE)
        alone = [row for row in chosen if _times_alone(row) * len(chosen) < TIMES_ALONE]
        if cause.kind == "cut":
            untried = [] if again else [row for row in chosen if not row.times_alone and not row.alone_GBps]
            return Proof("open" if again else "confirmed", untried, again)
        if self.fine_alone(cause):
            return Proof("open" if again else "under load", again=again)
        if cause.kind in ("link", "undecided") and (once := [row for row in cause.rows if row.times_loaded < 2]):
            return Proof("open", again=once)  # one round clears many at a time of a passing disturbance
        return Proof("open" if alone else "confirmed", alone)


def _times_alone(row: LinkRow) -> int:
    """A pair that failed alone has not shown that it is slow."""
    return row.times_alone if row.alone_GBps or row.status == "failed" else 0


def _chosen(rows: Iterable[LinkRow], done: Callable[[LinkRow], int], count: int) -> list[LinkRow]:
    """Rows of so many different pairs, those with the most done first."""
    best = {pair(row): row for row in sorted(rows, key=done)}
    return sorted(best.values(), key=lambda row: (-done(row), pair(row)))[:count]
