"""What each class of pairs should reach, the causes that those under it point to, and how far each is confirmed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median, median_high
from typing import Literal

from ccbench.benchmarks.links.blame import RECEIVING, SENDING, Cause, ends, explain, pair, places
from ccbench.benchmarks.links.intermittent import intermittent_causes
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import CROSS, MARGIN_PCT, PATHS, RAIL, SCALEUP, LinkSettings
from ccbench.core.topology import Pair

_SLOW_BLOCK = 0.5  # of the median. A single block is short, so only so deep a drop in one counts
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

    def due_GBps(self, row: LinkRow) -> float:
        return self.median_GBps * self.by_design.get((row.src_rank, row.dst_rank), 1.0)

    def is_always_slow(self, row: LinkRow) -> bool:
        return self.level(row, row.capable_GBps) < self.suspect_GBps

    def dips(self, row: LinkRow, rate_GBps: float | None, block_GBps: float | None = None) -> bool:
        """Whether a measurement, or one of its blocks, is both under the floor and far under the class."""
        shares = ((rate_GBps, 1 - self.tolerance), (block_GBps, min(_SLOW_BLOCK, 1 - self.tolerance)))
        return any(
            rate and self.level(row, rate) < min(self.floor_GBps, share * self.median_GBps) for rate, share in shares
        )


def has_speed(row: LinkRow) -> bool:
    return bool(row.bw_GBps) and row.status != "failed"


def thresholds(rows: Iterable[LinkRow], settings: LinkSettings) -> dict[str, Thresholds]:
    classes = defaultdict(list)
    for row in filter(has_speed, rows):
        classes[row.path].append(row)
    return {path: _thresholds_of(path, classes[path], settings) for path in PATHS if path in classes}


def _thresholds_of(path: str, rows: Sequence[LinkRow], settings: LinkSettings) -> Thresholds:
    rates, limit = [row.bw_GBps or 0.0 for row in rows], settings.limit_GBps(path)
    tolerance = settings.tolerance / 100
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
        suspect = min(floor, typical * (1 - min(tolerance, max(MARGIN_PCT / 100, 5 * deviation))))
    by_design = _by_design(rows, typical, tolerance) if path == SCALEUP and not limit else {}
    return Thresholds(path, len(rows), typical, min(rates), max(rates), limit, floor, suspect, tolerance, by_design)


def _healthy(rows: Sequence[LinkRow], tolerance: float) -> list[float]:
    """The rates that the median is taken of. One bad host of four slows half of all pairs, but only its own best."""
    # A cluster that slows down during the scan must not take the standard down with it.
    rated = [(row.src_rank, row.dst_rank, row.bw_GBps or 0.0) for row in rows]
    at_first = [(row.src_rank, row.dst_rank, row.first_GBps or 0.0) for row in rows]
    if median_high(rate for _, _, rate in rated) < (1 - tolerance) * median_high(rate for _, _, rate in at_first):
        rated = at_first
    sends: dict[int, float] = defaultdict(float)
    receives: dict[int, float] = defaultdict(float)
    for src, dst, rate in rated:
        sends[src], receives[dst] = max(sends[src], rate), max(receives[dst], rate)
    bar = median_high([*sends.values(), *receives.values()]) * (1 - tolerance)
    if rows[0].path == SCALEUP:
        # A rank's best may be a bridge to one neighbour, so only the ranks that never reach the bar are left out.
        return [rate for src, dst, rate in rated if min(sends[src], receives[dst]) >= bar]
    return [rate for _, _, rate in rated if rate >= bar]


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


def _unrouted(rows: Sequence[LinkRow]) -> list[LinkRow]:
    """The pairs across rails, if they all failed while most along the rails did not."""
    across, along = ([row for row in rows if row.path == path] for path in (CROSS, RAIL))
    is_layout = all(row.status in ("failed", "inconclusive") and not row.bw_GBps for row in across)
    return across if is_layout and 2 * sum(map(has_speed, along)) > len(along) else []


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
        self.unrouted = _unrouted(rows)
        rows = [row for row in rows if row.path != CROSS] if self.unrouted else rows
        self.thresholds: dict[str, Thresholds] = thresholds(rows, settings)
        # Ranks that share a device wait for each other, so their speed says nothing of a link.
        timed = [row for row in rows if has_speed(row) and row.path in self.thresholds and not row.shared_device]
        levels = [
            (row, threshold := self.thresholds[row.path], threshold.level(row, row.capable_GBps)) for row in timed
        ]
        self.slow = [row for row, threshold, _ in levels if threshold.level(row, row.bw_GBps) < threshold.floor_GBps]
        self.suspect = [row for row, threshold, level in levels if level < threshold.suspect_GBps]
        self.clear = [row for row, threshold, level in levels if level >= threshold.clear_GBps]
        wrong, failed = ([row for row in rows if row.status == status] for status in ("wrong", "failed"))
        self.causes = [
            *explain("wrong", rows, wrong, [row for row in rows if row.status in ("ok", "slow")]),
            *explain("failed", rows, failed, [row for row in rows if row.status != "failed"]),
            *explain("slow", rows, self.suspect, self.clear),
        ]
        self._timed = timed

    @cached_property
    def _unexplained(self) -> list[LinkRow]:
        """The rows that no confirmed slowness touches."""
        ids: set[int] = set()
        sides: set[tuple[bool, int, str]] = set()
        cuts: list[set[int]] = []
        for cause in self.causes:
            if cause.symptom == "slow" and self.proof(cause).confidence != "open":
                ids |= set(map(id, cause.rows))
                sides |= {(cause.inside, rank, cause.side) for rank in cause.ranks}
                cuts += [set(cause.ranks)] if cause.kind == "cut" else []

        def is_explained(row: LinkRow) -> bool:
            crosses = any((row.src_rank in side) != (row.dst_rank in side) for side in cuts)
            return id(row) in ids or crosses or not sides.isdisjoint(_sides_of(row))

        return [row for row in self._timed if not is_explained(row)]

    @cached_property
    def intermittent(self) -> list[Cause]:
        """Under another limit than the scan's own, what was slow then may not be so now."""
        rows = [
            row if not row.times_singled_out or (self.dipped(row) and not always) else replace(row, times_singled_out=0)
            for row in self._unexplained
            for always in [self.thresholds[row.path].is_always_slow(row) and row.times_loaded < TIMES_LOADED]
        ]
        return list(intermittent_causes(rows))

    @cached_property
    def dips(self) -> list[LinkRow]:
        """The pairs that were slow at times, for no cause that is known."""
        named = {ends(row) for cause in self.intermittent for row in cause.rows} | set(map(ends, self.suspect))
        return [row for row in self._unexplained if self.dipped(row) and ends(row) not in named]

    @cached_property
    def witnesses(self) -> dict[str, LinkRow]:
        """An ordinary healthy pair of each class."""

        def oddness(row: LinkRow) -> float:
            threshold = self.thresholds[row.path]
            return abs(threshold.level(row, row.bw_GBps) - threshold.median_GBps)

        return {row.path: row for row in sorted(self.clear, key=oddness, reverse=True)}

    def dipped(self, row: LinkRow) -> bool:
        return self.thresholds[row.path].dips(row, row.low_GBps, row.worst_GBps)

    def steady_causes(self) -> list[tuple[Cause, Confidence]]:
        """Without those that an intermittent fault explains. Of its many pairs, some are slow each time by chance."""
        named = {ends(row) for cause in self.intermittent for row in cause.rows}
        flapping = {
            (cause.inside, rank, side)
            for cause in self.intermittent
            if cause.kind != "link"
            for rank in cause.ranks
            for side in ([cause.side] if cause.side else [SENDING, RECEIVING])
        }

        def is_explained(cause: Cause, confidence: Confidence) -> bool:
            if cause.symptom != "slow" or (confidence == "confirmed" and cause.kind != "link"):
                return False
            return all(not flapping.isdisjoint(_sides_of(row)) for row in cause.rows) or (
                confidence == "open" and named >= set(map(ends, cause.rows))
            )

        rated = [(cause, self.proof(cause).confidence) for cause in self.causes]
        return [(cause, confidence) for cause, confidence in rated if not is_explained(cause, confidence)]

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
            always = all(row.times_slow >= row.times_loaded or not row.low_GBps for row in loaded)
            return Proof("under load" if always and not again else "open", again=again)
        if cause.kind in ("link", "undecided") and (once := [row for row in cause.rows if row.times_loaded < 2]):
            return Proof("open", again=once)  # one round clears many at a time of a passing disturbance
        return Proof("open" if alone else "confirmed", alone)


def _sides_of(row: LinkRow) -> set[tuple[bool, int, str]]:
    inside = row.path == SCALEUP
    return {(inside, row.src_rank, SENDING), (inside, row.dst_rank, RECEIVING)}


def _times_alone(row: LinkRow) -> int:
    """A pair that failed alone has not shown that it is slow."""
    return row.times_alone if row.alone_GBps or row.status == "failed" else 0


def _chosen(rows: Iterable[LinkRow], done: Callable[[LinkRow], int], count: int) -> list[LinkRow]:
    """Rows of so many different pairs, those with the most done first."""
    best = {pair(row): row for row in sorted(rows, key=done)}
    return sorted(best.values(), key=lambda row: (-done(row), pair(row)))[:count]
