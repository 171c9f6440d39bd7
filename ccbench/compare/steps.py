"""Finds the run at which a history's rows got slower, and what differed then. It never changes the verdict."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from ccbench.compare.comparison import HistoryStep
from ccbench.compare.pairing import differences
from ccbench.compare.traces import RunPoints, Trace
from ccbench.results.stored import StoredRun
from ccbench.verdict import levels
from ccbench.verdict.history import ENOUGH_RUNS
from ccbench.verdict.levels import Onset


class _Rise(NamedTuple):
    onset: Onset
    cost: float


def steps_of(slower: Mapping[int, Trace], history: Sequence[RunPoints], tolerance: float) -> list[HistoryStep]:
    """`slower` has each row by its place among the changes."""
    place_of = {run: place for place, run in enumerate(history)}
    rises = []
    for row, trace in slower.items():
        assert trace.new and trace.run
        costs = {place_of[run]: point.cost for run, point in (*trace.earlier.items(), (trace.run, trace.new))}
        places = sorted(place for place in costs if place <= place_of[trace.run])
        if len(places) < 2:
            continue
        for onset, cost in _rises([costs[place] for place in places], tolerance):
            # The step may also have begun at a run in between that lacks this row.
            in_history = {p: fit for at, fit in onset.items() for p in range(places[at - 1] + 1, places[at] + 1)}
            rises.append((row, _Rise(in_history, cost)))
    return sorted(_steps(rises, [run.stored for run in history]), key=lambda step: step.number)


def _rises(costs: Sequence[float], tolerance: float) -> list[_Rise]:
    """The steps up from the best level that were not undone later. With only a few runs, the one step that fits best.

    Levels of 100, 120, 110 and 130 have two: to 110 at the second level, and to 130 at the fourth.
    """
    scatter = tolerance / 5 or levels.LEAST_SCATTER
    if len(costs) > ENOUGH_RUNS:
        scatter, spans, smooth = levels.segmented(costs, 1)
        heights = [median(smooth[span.start : span.stop]) for span in spans]
        # A level of one run is a fluke, unless it is the first.
        best = min(range(len(spans)), key=lambda at: (at > 0 and len(spans[at]) < 2, heights[at]))
        floor, found = heights[best], []
        for at in range(best + 1, len(spans)):
            if (lasting := min(heights[at:])) - floor > tolerance / 2:
                onset = levels.onset_in(smooth, range(spans[at - 1].start, spans[at].stop), scatter)
                found.append(_Rise(onset, lasting - floor))
                floor = lasting
        if found:
            return found
    onset = levels.onset_in(costs, range(len(costs)), scatter)
    at = min(onset, key=onset.__getitem__)
    rise = median(costs[at:]) - median(costs[:at])
    return [_Rise(onset, rise)] if rise > 0 else []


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
