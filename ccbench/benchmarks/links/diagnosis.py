"""Is it healthy? How each pair fared against its class, in bandwidth and in latency, and whether its data was right."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

from ccbench.benchmarks.links.causes import Cause, Side, explain, places, sides
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import CROSS, MARGIN_PCT, PATHS, RAIL, SCALEUP, LinkSettings
from ccbench.core.topology import Pair
from ccbench.verdict.blame import Pattern
from ccbench.verdict.equals import Costs, FigureVerdict, Standard
from ccbench.verdict.noise import MOST_NOISE, scatter

HOPS_US = 2.0  # equals may differ by this much latency, which is that of four more switches
SWITCH_US = 1.5  # what a switch and its cable may add, where the topology says that a pair crosses it
FABRIC_US = 10.0  # latency beyond this is the hosts' software, which can take twice as long on one as on another
SCHEDULER_US = 1000.0  # how late a thread may get its CPU, after a sleep or among others
_MOST_LATENCY_NOISE = 0.3  # noise beyond this is the scheduler's, which has its own margin
STALL = 2  # a single block counts by itself if it takes this many times as long as usual
NOMINAL_SHARE = 0.5  # of the nominal rate, which healthy pairs clear easily
_LONG_TRANSFER_S = 2e-4  # a shorter one is bound by latency, and need not come near the nominal rate


def cost_of(rate_GBps: float) -> float:
    """The judge works on logarithms, where larger is worse, so that a difference of costs is a ratio of rates."""
    return -math.log(rate_GBps)


@lru_cache(maxsize=2**18)  # a scan is diagnosed again after every round of retests, and most rows stay as they were
def _costs(counted: tuple[tuple[float, int], ...], cost: Callable[[float], float]) -> Costs:
    return Costs((cost(value), count) for value, count in counted)


def latency_margin_us(best_us: float) -> float:
    """2 us where the best pairs take 5 us, and 22 us where they take 30."""
    return HOPS_US + max(0.0, best_us - FABRIC_US)


def rate_of(cost: float) -> float:
    return math.exp(-cost)


@dataclass(frozen=True)
class PairClass:
    """The pairs of one kind of path, and what they are held to."""

    path: str
    rows: Sequence[LinkRow]
    limit_GBps: float | None
    standard: Standard
    offsets: Mapping[Pair, float] = field(default_factory=dict)  # the costs by which these are slower by design

    @classmethod
    def of(cls, path: str, rows: Sequence[LinkRow], costs: Mapping[Pair, Costs], settings: LinkSettings) -> "PairClass":
        limit = settings.limit_GBps(path)
        floor = cost_of(limit * (1 - MARGIN_PCT / 100)) if limit else None
        standard = Standard.of([costs[row.ends] for row in rows], settings.tolerance, floor)
        if limit:
            offsets = {}
        elif path == SCALEUP:
            offsets = _by_design(rows, costs, standard, settings.tolerance)
        else:
            offsets = _by_distance(rows, costs, standard, settings.tolerance, lambda further: standard.tolerance)
        return cls(path, rows, limit, standard, offsets)

    @property
    def level_GBps(self) -> float:
        return rate_of(self.standard.level)

    @property
    def floor_GBps(self) -> float:
        """A pair under it is slow."""
        return rate_of(self.standard.slow_above)

    def due_GBps(self, row: LinkRow) -> float:
        """What this pair should reach: the best level, less what the wiring costs it."""
        return rate_of(self.standard.level + self.offsets.get(row.ends, 0.0))

    def is_bad(self, row: LinkRow, rate_GBps: float) -> bool:
        """Whether one measurement of this pair, at this rate, is slow enough to need a cause."""
        return cost_of(rate_GBps) - self.offsets.get(row.ends, 0.0) > self.standard.bad_above

    def stalls_count(self, row: LinkRow) -> bool:
        """A stalled block counts only if it was slow for the class too: under a limit, only if it missed the limit."""
        return bool(row.worst_GBps and self.is_bad(row, row.worst_GBps))

    @cached_property
    def has_equals(self) -> bool:
        """Pairs that all share one end cannot show whether that end is slow."""
        ends = (row.ends if self.path == SCALEUP else (row.src_node, row.dst_node) for row in self.rows)
        return not set.intersection(*map(set[int | None], ends))

    @cached_property
    def nominal_floors_GBps(self) -> dict[Pair, float]:
        """Under load a transfer waits for the GEMM's SMs, and need not come near the nominal rate."""
        floors = {}
        for row in self.rows:
            if row.nominal_of and row.nominal_GBps and not self.limit_GBps and not row.load:
                transfer_s = (row.size_bytes or 0) / 1e9 / row.nominal_GBps
                if transfer_s >= _LONG_TRANSFER_S:
                    floors[row.ends] = NOMINAL_SHARE * row.nominal_GBps
        return floors

    @property
    def is_compared(self) -> bool:
        return bool(self.limit_GBps) or self.has_equals or len(self.nominal_floors_GBps) == len(self.rows)


def _by_design(
    rows: Sequence[LinkRow], costs: Mapping[Pair, Costs], standard: Standard, tolerance_pct: float
) -> dict[Pair, float]:
    """The offsets of pairs that are slower because the nodes are wired so, as across the sockets of a PCIe node.

    Pairs are grouped by their two places in the node. If GPU 0 to GPU 4 reaches 20 GB/s even in the best node, while
    the class reaches 50, then that pair is held to 20 in every node.

    A lone node has no other to compare with, so symmetry decides: every rank must have the same number of slow
    partners. And no node is wired so that just one place is slow with all the others, so that is never excused.
    """
    place, alike = places(rows), defaultdict(list)
    for row in rows:
        if row.src_node == row.dst_node:
            alike[place[row.src_rank], place[row.dst_rank]].append(row)
    groups = [same for same in alike.values() if len(same) > 1]
    if not groups:
        slower = [row for row in rows if costs[row.ends].usual > standard.good_up_to]
        slow_partners = Counter(row.src_rank for row in slower)
        is_symmetric = len(slow_partners) == len(place) and len(set(slow_partners.values())) == 1
        if is_symmetric and len(place) >= 4:
            groups = [slower]
    offsets: dict[Pair, float] = {}
    for same in groups:
        offset = Standard.of([costs[row.ends] for row in same], tolerance_pct).level - standard.level
        if offset > standard.tolerance / 2:
            offsets |= dict.fromkeys((row.ends for row in same), offset)
    fast_places = {place[rank] for row in rows if row.ends not in offsets for rank in row.ends}
    alone = set(place.values()) - fast_places
    if len(alone) == 1 and len(fast_places) > 2:
        return {ends: offset for ends, offset in offsets.items() if alone.isdisjoint(place[rank] for rank in ends)}
    return offsets


def _by_distance(
    rows: Sequence[LinkRow],
    costs: Mapping[Pair, Costs],
    standard: Standard,
    tolerance_pct: float,
    most_offset: Callable[[int], float],
) -> dict[Pair, float]:
    """Pairs that cross the same number of switches are held to each other, and not to nearer ones.

    But a thin uplink can slow all pairs of one distance alike. So their best level must itself be within `most_offset`,
    which is given how many switches further they are than the nearest. With 48 GB/s within the leaves, pairs across
    them are held to their own best if that is 44, and to 48 if it is 30.
    """
    alike = defaultdict(list)
    for row in rows:
        if row.switches:
            alike[row.switches].append(row)
    offsets: dict[Pair, float] = {}
    for switches in sorted(alike)[1:]:
        offset = Standard.of([costs[row.ends] for row in alike[switches]], tolerance_pct).level - standard.level
        if 0 < offset <= most_offset(switches - min(alike)):
            offsets |= dict.fromkeys((row.ends for row in alike[switches]), offset)
    return offsets


def _latency_of_switches(best_us: float, switches: int) -> float:
    """The most that so many further switches may add to the best latency, as a cost."""
    return math.log1p(switches * SWITCH_US / best_us)


def classes_of(rows: Iterable[LinkRow], settings: LinkSettings) -> dict[str, PairClass]:
    return Diagnosis(list(rows), settings).classes


def _unrouted(rows: Sequence[LinkRow]) -> list[LinkRow]:
    """The pairs across rails, if they all failed while most along the rails did not."""
    across = [row for row in rows if row.path == CROSS]
    along = [row for row in rows if row.path == RAIL]
    all_failed = all(row.status in ("failed", "inconclusive") and not row.bw_GBps for row in across)
    return across if all_failed and 2 * sum(row.has_speed for row in along) > len(along) else []


class Diagnosis:
    def __init__(self, rows: Sequence[LinkRow], settings: LinkSettings) -> None:
        self.settings, self.unrouted = settings, _unrouted(rows)
        self.rows = [row for row in rows if row.path != CROSS] if self.unrouted else rows
        timed = [row for row in self.rows if row.has_speed]
        self._costs = {row.ends: _costs(tuple(row.rates), cost_of) for row in timed}
        by_path = {path: own for path in PATHS if (own := [row for row in timed if row.path == path])}
        self.classes = {path: PairClass.of(path, own, self._costs, settings) for path, own in by_path.items()}
        # Ranks that share a device wait for each other, so their speed says nothing of a link.
        self.judges_speed = bool(timed) and not timed[0].shared_device

    @cached_property
    def bandwidth(self) -> dict[Pair, FigureVerdict]:
        found: dict[Pair, FigureVerdict] = {}
        if not self.judges_speed:
            return found
        for pairs in self.classes.values():
            own = _figure_verdicts(pairs.rows, self._costs, pairs.standard, pairs.offsets)
            for row in pairs.rows:
                verdict = own[row.ends]
                if row.times_stalled and pairs.stalls_count(row) and verdict.pattern is not Pattern.ALWAYS:
                    own[row.ends] = verdict._replace(pattern=Pattern.AT_TIMES, bad=max(verdict.bad, row.times_stalled))
            if pairs.standard.is_slow_everywhere:  # all of it misses the limit, so a dip adds nothing
                dipping = [ends for ends, verdict in own.items() if verdict.pattern is Pattern.AT_TIMES]
                own |= {ends: own[ends]._replace(pattern=Pattern.UNCLEAR, bad=0) for ends in dipping}
            found |= own
        return found

    def is_in_doubt(self, row: LinkRow) -> bool:
        """Whether to measure it again: it is slow, or past the tolerance and excused only by noise or by the wiring.

        A brief fault can look like either of those.
        """
        pairs, costs = self.classes[row.path], self._costs[row.ends]
        beyond = costs.nth(costs.count // 2) - pairs.standard.level
        return self.bandwidth[row.ends].is_slow or (not pairs.limit_GBps and beyond > pairs.standard.tolerance)

    def best_row(self, path: str) -> LinkRow:
        return min(self.classes[path].rows, key=lambda row: self._costs[row.ends].usual)

    @cached_property
    def _latency_costs(self) -> dict[Pair, Costs]:
        """Under load, latency is the time that the running GEMM has left, and says nothing of a link."""
        timed = ((r.ends, r.latencies) for r in self.rows if r.has_speed and self.judges_speed and not r.load)
        return {ends: _costs(tuple(own), math.log) for ends, own in timed if own}

    @cached_property
    def latency_standards(self) -> dict[str, Standard]:
        standards = {}
        for path, pairs in self.classes.items():
            if rows := [row for row in pairs.rows if row.ends in self._latency_costs]:
                figures = [self._latency_costs[row.ends] for row in rows]
                standard = Standard.of(figures, self.settings.tolerance, most_noise=self._latency_noise(rows))
                best_us = math.exp(standard.level)
                margin_us = latency_margin_us(best_us)
                waits_for_cpu = 2 * sum(row.ends_sleep or row.times_contended > 0 for row in rows) > len(rows)
                if waits_for_cpu:
                    margin_us += SCHEDULER_US
                standards[path] = replace(standard, margin=math.log1p(margin_us / best_us))
        return standards

    def _latency_noise(self, rows: Sequence[LinkRow]) -> float:
        """The two directions of a pair cross the same switches, so only noise sets them apart."""
        costs = self._latency_costs
        both = ((costs[row.ends], costs.get(row.ends[::-1])) for row in rows if row.src_rank < row.dst_rank)
        noise = scatter(there.usual - back.usual for there, back in both if back) / math.sqrt(2)
        return min(max(MOST_NOISE, noise), _MOST_LATENCY_NOISE)

    @cached_property
    def latency(self) -> dict[Pair, FigureVerdict]:
        found: dict[Pair, FigureVerdict] = {}
        for path, standard in self.latency_standards.items():
            rows = [row for row in self.classes[path].rows if row.ends in self._latency_costs]
            most_offset = partial(_latency_of_switches, math.exp(standard.level))
            offsets = _by_distance(rows, self._latency_costs, standard, self.settings.tolerance, most_offset)
            found |= _figure_verdicts(rows, self._latency_costs, standard, offsets)
        return found

    @cached_property
    def causes(self) -> list[Cause]:
        """Who is to blame, for each symptom."""
        rows = self.rows
        wrong = {row.ends: _of_wrong_data(row) for row in rows if row.status not in ("failed", "unchecked")}
        failed = {row.ends: _of_failure(row) for row in rows if row.bw_GBps or row.status in ("failed", "wrong")}
        return [
            *explain("wrong", rows, {ends: verdict for ends, verdict in wrong.items() if verdict}),
            *explain("failed", rows, failed),
            *explain("slow", rows, self.bandwidth),
            *explain("latency", rows, self.latency),
        ]


def _figure_verdicts(
    rows: Sequence[LinkRow], costs: Mapping[Pair, Costs], standard: Standard, offsets: Mapping[Pair, float]
) -> dict[Pair, FigureVerdict]:
    found = {row.ends: standard.figure_verdict(costs[row.ends], offsets.get(row.ends, 0.0)) for row in rows}
    if standard.margin + standard.noise_allowance <= standard.tolerance:
        return found
    # Among many noisy pairs, a single pair must be very slow to stand out. The median of all pairs that one rank sends
    # or receives is less noisy, so it can show a milder fault.
    of_side: dict[Side, dict[Pair, float]] = defaultdict(dict)
    for row in rows:
        for side in sides(row):
            of_side[side][row.ends] = costs[row.ends].usual - offsets.get(row.ends, 0.0)
    for own in of_side.values():
        if len(own) > 2 and standard.is_slow_together(list(own.values())):
            slow = (ends for ends, cost in own.items() if cost > standard.level + standard.margin + standard.tolerance)
            found |= {ends: FigureVerdict(Pattern.ALWAYS, found[ends].tries, found[ends].tries, True) for ends in slow}
    return found


def _of_wrong_data(row: LinkRow) -> FigureVerdict | None:
    tries = max(1, row.times_loaded + row.times_alone, row.times_wrong)
    if row.status != "wrong":
        return FigureVerdict(Pattern.GOOD, 0, tries) if row.bw_GBps else None
    # No noise makes wrong data, so a pair that ever had any never speaks for its ends.
    return FigureVerdict(Pattern.ALWAYS, row.times_wrong or tries, tries)


def _of_failure(row: LinkRow) -> FigureVerdict:
    if row.status != "failed":
        return FigureVerdict(Pattern.GOOD)
    return FigureVerdict(Pattern.AT_TIMES, 1, 1 + row.times_loaded) if row.bw_GBps else FigureVerdict(Pattern.ALWAYS, 1)
