"""The latest run of a history against those before it: is it slower, since which run, and what differed then?

Earlier runs are not pooled by their conditions, as BASE's are, since the slow runs after a step would then be the
baseline. The figures say where the steps are. What differed at a step is only looked up afterwards.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from ccbench.compare import levels
from ccbench.compare.comparison import (
    ENOUGH_RUNS,
    MOST_EXCUSED_PCT,
    Change,
    Comparison,
    Direction,
    HistoryStep,
    caveats,
    row_verdict,
    without_baseline,
    wrong_row,
)
from ccbench.compare.levels import Onset
from ccbench.compare.pairing import SIGMAS, Point, PooledSeries, differences, merged, paired, pool
from ccbench.core.text import counted
from ccbench.results.stored import SeriesKey, StoredRun, conditions, in_order, series_key

LONG_HISTORY = 10  # earlier runs, for their scatter to be known apart from their steps
LEAST_LEVEL = 3  # runs, for a fast spell to become the baseline
_GRAVITY: dict[Direction, int] = {"undecided": 1, "slower": 2}


@dataclass(frozen=True)
class _PooledRun:
    stored: StoredRun
    series: dict[SeriesKey, PooledSeries]
    conditions: str


class _Rise(NamedTuple):
    onset: Onset
    cost: float


class _Judged(NamedTuple):
    base: Point
    verdict: Direction
    noise_pct: float
    rises: Sequence[_Rise] = ()


class _Bounds(NamedTuple):
    tolerance_pct: float
    scatter: float  # 0 where it is not known
    rows: int  # that are judged together

    @property
    def allowed(self) -> float:
        return math.log1p(self.tolerance_pct / 100) + 1e-9

    def excused(self, sure: float) -> float:
        """The rise of one run that counts as noise. Where runs scatter widely, being less than sure is no pass."""
        return min(sure * self.scatter, SIGMAS * self.scatter + MOST_EXCUSED_PCT / 100)


class _Trace(NamedTuple):
    """One row through the runs that have a figure for it. The last is the run that is judged."""

    places: list[int]  # of those runs in the history
    points: list[Point]
    higher_is_better: bool | None

    @property
    def costs(self) -> list[float]:
        sign = -1 if self.higher_is_better else 1
        return [sign * math.log(point.value or 1) for point in self.points]

    @property
    def scatter(self) -> float:
        """Between the earlier runs, and no less than each one's own error; 0 where they are too few to tell."""
        if len(earlier := self.points[:-1]) < ENOUGH_RUNS:
            return 0.0
        return max(levels.scatter_of(self.costs[:-1]), median(point.error_pct for point in earlier) / 100)

    def pooled(self, span: range) -> Point:
        return merged([self.points[at] for at in reversed(span)])

    def in_history(self, onset: Onset) -> Onset:
        """The step may also have begun at a run in between that lacks this row."""
        places = self.places
        return {place: fit for at, fit in onset.items() for place in range(places[at - 1] + 1, places[at] + 1)}


class _TracedRow(NamedTuple):
    series: PooledSeries  # the latest run's
    at: int
    trace: _Trace
    scatter: float


_Pairs = Sequence[tuple[PooledSeries, PooledSeries | None]]  # each series of the run before, with the latest's


def compare_history(runs: Sequence[StoredRun], tolerance_pct: float) -> Comparison:
    *earlier, latest = (_PooledRun(stored, pool([stored], False), conditions(stored)) for stored in in_order(runs))
    entries = [*_comparable(earlier, latest), latest]
    if not latest.series:
        return without_baseline(latest.stored, f"the latest run, {latest.stored.name}, has no figures")
    if len(entries) == 1:
        return without_baseline(latest.stored, "no earlier run measured what the latest did; append another run")
    warnings: list[str] = []
    previous = next((entry for entry in reversed(entries[:-1]) if entry.stored.complete), entries[-2])
    pairs = list(paired(previous.series, latest.series, warnings))
    rows = list(_rows(entries, pairs, warnings))
    changes: list[Change] = []
    rises = []
    for row, judged in zip(rows, _judge_all(rows, entries, tolerance_pct), strict=True):
        rises += [(len(changes), _Rise(row.trace.in_history(rise.onset), rise.cost)) for rise in judged.rises]
        changes.append(Change(row.series, row.at, judged.base, row.trace.points[-1], judged.verdict, judged.noise_pct))
    added = sum(len(series.points) for series in latest.series.values()) - len(rows)
    changes += _missing(pairs)
    if not changes:
        return without_baseline(latest.stored, "no earlier run has a figure for the latest one's rows; append another")
    if left_out := len(runs) - len(entries):
        warnings.append(f"left out, for having no test in common with the latest: {counted(left_out, 'run')}")
    steps = sorted(_steps(rises, [entry.stored for entry in entries]), key=lambda step: step.number)
    for step in reversed(steps):
        for place in step.rows:
            changes[place] = changes[place]._replace(since=step.number)
    changed = [] if steps else differences(previous.stored, latest.stored)
    wrong, broken = wrong_row(latest.stored), latest.stored.lacks
    return Comparison(changes, added, changed, list(dict.fromkeys(warnings)), wrong, broken, steps, len(entries))


def _rows(entries: Sequence[_PooledRun], pairs: _Pairs, warnings: list[str]) -> Iterator[_TracedRow]:
    """Those of the latest run that an earlier one has. A series that is new goes by the one that stood in its place."""
    *earlier, latest = entries
    stand_ins = {series_key(theirs.example): series_key(mine.example) for mine, theirs in pairs if theirs}
    for key, series in latest.series.items():
        earlier_key = key if any(key in entry.series for entry in earlier) else stand_ins.get(key, key)
        past = {place: entry.series[earlier_key] for place, entry in enumerate(earlier) if earlier_key in entry.series}
        if past:
            warnings += caveats(past[max(past)].example, series.example)
        traces = _traces(past, series, len(earlier))
        scatters = levels.steadied([trace.scatter for trace in traces.values()])
        for (at, trace), scatter in zip(traces.items(), scatters, strict=True):
            yield _TracedRow(series, at, trace, scatter)


def _traces(past: dict[int, PooledSeries], latest: PooledSeries, last_place: int) -> dict[int, _Trace]:
    """By point, for those that an earlier run has."""
    traces = {}
    for at, point in sorted(latest.points.items()):
        if had := {place: own.points[at] for place, own in past.items() if _is_sound(own.points.get(at))}:
            traces[at] = _Trace([*had, last_place], [*had.values(), point], latest.example.higher_is_better)
    return traces


def _is_sound(point: Point | None) -> bool:
    return point is not None and point.value is not None and point.status != "wrong"


def _comparable(earlier: Sequence[_PooledRun], latest: _PooledRun) -> list[_PooledRun]:
    """Those that share a series with it. Failing that, as after a change of backend, those that can stand in."""
    sharing = [entry for entry in earlier if not entry.series.keys().isdisjoint(latest.series)]
    return sharing or [e for e in earlier if any(theirs for _, theirs in paired(e.series, latest.series, []))]


def _missing(pairs: _Pairs) -> Iterator[Change]:
    for mine, theirs in pairs:
        for at, point in mine.points.items():
            if point.value is not None and not (theirs and at in theirs.points):
                yield Change(theirs or mine, at, point, None, "missing")


def _judge_all(rows: Sequence[_TracedRow], entries: Sequence[_PooledRun], tolerance_pct: float) -> list[_Judged]:
    """Among many rows a few are slow by chance, so those need more proof. Where a tenth are slow, it is not chance."""
    each_alone = [_judge(row.trace, entries, _Bounds(tolerance_pct, row.scatter, 1)) for row in rows]
    if sum(judged.verdict == "slower" for judged in each_alone) >= max(3, len(rows) / 10):
        return each_alone
    return [
        _judge(row.trace, entries, _Bounds(tolerance_pct, row.scatter, len(rows)))
        if alone.verdict in _GRAVITY
        else alone
        for row, alone in zip(rows, each_alone, strict=True)
    ]


def _judge(trace: _Trace, entries: Sequence[_PooledRun], bounds: _Bounds) -> _Judged:
    earlier = range(len(trace.points) - 1)
    if not _is_sound(trace.points[-1]) or trace.higher_is_better is None:
        return _against(trace, earlier, bounds)
    if len(earlier) >= LONG_HISTORY:
        return _by_levels(trace, bounds)
    alike = [entries[place].conditions for place in trace.places]
    return _by_each_cut(trace, [at for at in earlier if not at or alike[at] != alike[at - 1]], bounds)


def _against(trace: _Trace, span: range, bounds: _Bounds, judged: int = -1) -> _Judged:
    """By the rule for two files."""
    base = trace.pooled(span)
    return _Judged(base, *row_verdict(base, trace.points[judged], trace.higher_is_better, bounds.tolerance_pct))


def _by_each_cut(trace: _Trace, starts: Sequence[int], bounds: _Bounds) -> _Judged:
    """A short history has a step where every run from one on is slower than those before it, by the rule for two files.

    Those before it count from one of the `starts`: the first run, and each whose conditions were new.
    """
    count, costs = len(trace.points), trace.costs
    # So few runs tell the scatter poorly. A rise that counts only if they told it well is undecided.
    excused, doubted = (bounds.excused(levels.sure_score(runs, bounds.rows)) for runs in (math.inf, count - 1))
    found, strongest = _against(trace, range(count - 1), bounds), (0, 0.0)
    if found.verdict in _GRAVITY:  # unless the loop finds that the scatter does not excuse it
        found = _Judged(found.base, "noise", 100 * math.expm1(excused))
    for span in (range(start, cut) for start in starts for cut in range(start + 1, count)):
        later = range(span.stop, count)
        rise = median(costs[span.stop :]) - median(costs[span.start : span.stop])
        weighed = levels.score(rise, len(span), len(later), 1)
        if bounds.scatter and weighed <= excused:
            continue
        gravity = min(_GRAVITY.get(_against(trace, span, bounds, at).verdict, 0) for at in later)
        if bounds.scatter and weighed <= doubted:
            gravity = min(gravity, _GRAVITY["undecided"])
        if not gravity or (gravity, weighed) <= strongest:
            continue
        judged, strongest = _against(trace, span, bounds), (gravity, weighed)
        if gravity == _GRAVITY["slower"]:
            scatter = bounds.scatter or max(judged.noise_pct / 100 / SIGMAS, levels.LEAST_SCATTER)
            found = judged._replace(rises=[_Rise(levels.onset_in(costs, range(span.start, count), scatter), rise)])
        else:
            found = judged._replace(verdict="undecided")
    return found


def _by_levels(trace: _Trace, bounds: _Bounds) -> _Judged:
    """In a long history the level of the latest run is held to the best before it, so small steps add up."""
    allowed, scatter, last = bounds.allowed, bounds.scatter, len(trace.points) - 1
    sure = levels.sure_score(last, bounds.rows)
    costs = levels.without_outliers(trace.costs, sure * scatter)
    *past, present = spans = levels.levels_of(costs, scatter, sure)
    height = {span: median(costs[span.start : span.stop]) for span in spans}
    excused = bounds.excused(sure)
    noise_pct = 100 * math.expm1(excused)

    def is_below_present(span: range) -> bool:
        rise = height[present] - height[span]
        return rise > allowed and levels.score(rise, len(span), len(present), scatter) > sure

    if better := [span for span in past if (len(span) >= LEAST_LEVEL or not span.start) and is_below_present(span)]:
        best = min(better, key=height.__getitem__)
        if costs[last] - height[best] <= allowed:  # it may have recovered, or been lucky
            return _Judged(trace.pooled(best), "undecided", noise_pct)
        rises = _lasting_rises(costs, spans[spans.index(best) :], height, scatter, allowed / 2)
        # The mean of a level is surer than one run.
        return _Judged(trace.pooled(best), "slower", 100 * math.expm1(excused / math.sqrt(len(present))), list(rises))
    usual = range(present.start, last) or past[-1]
    judged = _against(trace, usual, bounds)
    if (rise := costs[last] - median(costs[usual.start : usual.stop])) <= allowed:
        return _Judged(judged.base, judged.verdict if judged.verdict in ("faster", "unsteady") else "same", noise_pct)
    return _Judged(judged.base, "noise" if rise <= excused else "undecided", noise_pct)


def _lasting_rises(
    costs: Sequence[float], spans: Sequence[range], height: dict[range, float], scatter: float, least: float
) -> Iterator[_Rise]:
    """The steps up from the first of these levels that no later one took back."""
    floor = height[spans[0]]
    for at in range(1, len(spans)):
        if (lasting := min(height[span] for span in spans[at:])) - floor > least:
            yield _Rise(levels.onset_in(costs, range(spans[at - 1].start, spans[at].stop), scatter), lasting - floor)
            floor = lasting


def _steps(rises: Sequence[tuple[int, _Rise]], runs: Sequence[StoredRun]) -> Iterator[HistoryStep]:
    """Rows whose rises may have begun at one run are one step. `rises` have the place of their row."""
    while rises:
        support: dict[int, float] = defaultdict(float)
        for _, rise in rises:
            for place, misfit in rise.onset.items():
                support[place] += levels.POSSIBLE - misfit
        place = max(support, key=lambda at: (support[at], at))
        own = {row: rise for row, rise in rises if place in rise.onset}
        # The rows of a run share their luck, so two of them are not twice as sure as one.
        votes = Counter(at for rise in own.values() for at, misfit in rise.onset.items() if misfit <= levels.LIKELY)
        possible = [place, *(at for at, count in votes.items() if 2 * count > len(own))]
        before, after = runs[min(possible) - 1], runs[max(possible)]
        changed = differences(before, after)
        if before.run.label != after.run.label:
            changed.append(("label", before.run.label or "-", after.run.label or "-"))
        slowdown_pct = 100 * math.expm1(median(rise.cost for rise in own.values()))
        numbers = range(min(possible) + 1, max(possible) + 2)
        yield HistoryStep(place + 1, runs[place], numbers, list(own), slowdown_pct, changed)
        rises = [(row, rise) for row, rise in rises if place not in rise.onset]
