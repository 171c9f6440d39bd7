"""Is it healthy? How each pair fared against its class, in bandwidth and in latency, and whether its data was right."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

from ccbench.benchmarks.links.causes import Cause, explain, places
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import CROSS, MARGIN_PCT, PATHS, RAIL, SCALEUP, LinkSettings
from ccbench.core.topology import Pair
from ccbench.verdict.blame import Pattern
from ccbench.verdict.equals import Costs, FigureVerdict, Standard
from ccbench.verdict.noise import MOST_NOISE, scatter

HOPS_US = 2.0  # the latency of four more switches, by which equals may differ
SWITCH_US = 1.5  # that a switch and its cable may add, where the topology says that a pair crosses it
FABRIC_US = 10.0  # latency beyond this is the hosts' software, which can take twice as long on one as on another
SCHEDULER_US = 1000.0  # how late a thread may get its CPU, after a sleep or among others
_MOST_LATENCY_NOISE = 0.3  # more is the scheduler's, which has its own margin
STALL = 2  # times its usual time, for one block of a measurement to count by itself
NOMINAL_SHARE = 0.5  # which healthy pairs clear easily
_LONG_TRANSFER_S = 2e-4  # a shorter one is bound by latency, and need not come near the nominal rate


def cost_of(rate_GBps: float) -> float:
    return -math.log(rate_GBps)


@lru_cache(maxsize=2**18)  # a scan is diagnosed again after every round of retests, and most rows stay as they were
def _costs(counted: tuple[tuple[float, int], ...], cost: Callable[[float], float]) -> Costs:
    return Costs((cost(value), count) for value, count in counted)


def latency_margin_us(best_us: float) -> float:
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
        return rate_of(self.standard.level + self.offsets.get(row.ends, 0.0))

    def is_bad(self, row: LinkRow, rate_GBps: float) -> bool:
        """Of one measurement."""
        return cost_of(rate_GBps) - self.offsets.get(row.ends, 0.0) > self.standard.bad_above

    def stalls_count(self, row: LinkRow) -> bool:
        """A single block is short, so only one of twice the usual time counts; under a limit, if it misses that."""
        return bool(row.worst_GBps and self.is_bad(row, row.worst_GBps))

    @cached_property
    def has_equals(self) -> bool:
        """Pairs that all share one end cannot show whether that end is slow."""
        ends = (row.ends if self.path == SCALEUP else (row.src_node, row.dst_node) for row in self.rows)
        return not set.intersection(*map(set[int | None], ends))

    @cached_property
    def nominal_floors_GBps(self) -> dict[Pair, float]:
        """Under load a transfer waits for the GEMM's SMs, and need not come near the nominal rate."""
        rated = (row for row in self.rows if row.nominal_of and row.nominal_GBps and not (self.limit_GBps or row.load))
        return {
            row.ends: NOMINAL_SHARE * (row.nominal_GBps or 0)
            for row in rated
            if (row.size_bytes or 0) >= _LONG_TRANSFER_S * 1e9 * (row.nominal_GBps or 0)
        }

    @property
    def is_compared(self) -> bool:
        return bool(self.limit_GBps) or self.has_equals or len(self.nominal_floors_GBps) == len(self.rows)


def _by_design(
    rows: Sequence[LinkRow], costs: Mapping[Pair, Costs], standard: Standard, tolerance_pct: float
) -> dict[Pair, float]:
    """Pairs that are slower because nodes are wired so, as across the sockets of a PCIe node.

    That is two places which are slow to each other even in the best node. A lone node shows it by its symmetry: every
    rank has as many fast partners. But no node is wired so that just one place is slow with all the others.
    """
    place, alike = places(rows), defaultdict(list)
    for row in (row for row in rows if row.src_node == row.dst_node):
        alike[place[row.src_rank], place[row.dst_rank]].append(row)
    groups = [same for same in alike.values() if len(same) > 1]
    if not groups:
        slower = [row for row in rows if costs[row.ends].usual > standard.good_up_to]
        lacking = Counter(row.src_rank for row in slower)
        groups = [slower] if len(lacking) == len(place) and len(set(lacking.values())) == 1 < len(place) - 2 else []
    offsets: dict[Pair, float] = {}
    for same in groups:
        offset = Standard.of([costs[row.ends] for row in same], tolerance_pct).level - standard.level
        if offset > standard.tolerance / 2:
            offsets |= dict.fromkeys((row.ends for row in same), offset)
    fast_places = {place[rank] for row in rows if row.ends not in offsets for rank in row.ends}
    if len(alone := set(place.values()) - fast_places) == 1 and len(fast_places) > 2:
        return {ends: offset for ends, offset in offsets.items() if alone.isdisjoint(place[rank] for rank in ends)}
    return offsets


def _by_distance(
    rows: Sequence[LinkRow],
    costs: Mapping[Pair, Costs],
    standard: Standard,
    tolerance_pct: float,
    most_offset: Callable[[int], float],
) -> dict[Pair, float]:
    """Pairs that cross as many switches are held to each other, and not to nearer ones.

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
    """As a cost."""
    return math.log1p(switches * SWITCH_US / best_us)


def classes_of(rows: Iterable[LinkRow], settings: LinkSettings) -> dict[str, PairClass]:
    return Diagnosis(list(rows), settings).classes


def _unrouted(rows: Sequence[LinkRow]) -> list[LinkRow]:
    """The pairs across rails, if they all failed while most along the rails did not."""
    across, along = ([row for row in rows if row.path == path] for path in (CROSS, RAIL))
    is_layout = all(row.status in ("failed", "inconclusive") and not row.bw_GBps for row in across)
    return across if is_layout and 2 * sum(row.has_speed for row in along) > len(along) else []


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
        for pairs in self.classes.values() if self.judges_speed else ():
            own = _figure_verdicts(pairs.rows, self._costs, pairs.standard, pairs.offsets)
            for row in (row for row in pairs.rows if row.times_stalled and pairs.stalls_count(row)):
                if (figure_verdict := own[row.ends]).pattern is not Pattern.ALWAYS:
                    own[row.ends] = figure_verdict._replace(
                        pattern=Pattern.AT_TIMES, bad=max(figure_verdict.bad, row.times_stalled)
                    )
            if pairs.standard.is_slow_everywhere:  # all of it misses the limit, so a dip adds nothing
                dipping = [ends for ends, figure_verdict in own.items() if figure_verdict.pattern is Pattern.AT_TIMES]
                own |= {ends: own[ends]._replace(pattern=Pattern.UNCLEAR, bad=0) for ends in dipping}
            found |= own
        return found

    def is_in_doubt(self, row: LinkRow) -> bool:
        """It is past the tolerance, though noise might explain that; or the wiring, which a brief fault can mimic."""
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
                margin_us += SCHEDULER_US if waits_for_cpu else 0.0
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
            *explain("wrong", rows, {ends: figure_verdict for ends, figure_verdict in wrong.items() if figure_verdict}),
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
    # Among many noisy pairs one must be very slow to stand out. All those of one side together need not be.
    of_side: dict[tuple[int, int], dict[Pair, float]] = defaultdict(dict)
    for row in rows:
        for side in enumerate(row.ends):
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
