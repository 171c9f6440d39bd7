"""Which implementation won at each point of a race, by how much, and where noise cannot tell.

The quickest wins where every rival is behind it by more than 3%, plus what the scatter of their blocks explains. Two
medians of 15 blocks with a spread of 2% each, among 28 sizes, must lie 3% + 3.6% apart. The 3% are for what blocks
cannot show: each implementation has its own buffers and connections, and those may be luckier for a whole run.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ccbench.core.text import joined, some
from ccbench.results.records import RACE_TURNS, M, Measurement
from ccbench.verdict.assessment import Symptom, remark
from ccbench.verdict.noise import IQR_TO_ERROR, student_t

WINNER = "winner"  # the topic
LEAST_MARGIN = 0.03
FALSE_WINS = 0.01  # the chance that any point of a race between equals names a winner
_FEWEST_BLOCKS = 4
_QUARTILES_WORTH = 0.37  # they tell as much of the scatter as a variance of this share of the blocks would


class PointResult(NamedTuple):
    """At one point."""

    row: Measurement  # the quickest
    tied: tuple[str, ...]  # those that it does not beat, with itself; empty where it beats them all
    runner_up: str  # empty where it had no rival
    speedup: float


def winners(rows: Sequence[M], contest: Callable[[M], str]) -> Iterator[Symptom]:
    """Remarks. `contest` names what a row competes in, such as `all_reduce float sum`."""
    if len({row.impl for row in rows}) < 2:
        return
    wrong = dict.fromkeys(row.impl for row in rows if row.is_wrong)
    contests: dict[str, dict[Hashable, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.impl and row.figure and row.impl not in wrong:
            contests[contest(row)][row.point].append(row)
    comparisons = sum(len(rivals) - 1 for points in contests.values() for rivals in points.values())
    for name, points in contests.items():
        results = sorted((_point_result(rivals, comparisons) for rivals in points.values()), key=_point)
        for _, alike in groupby(results, _outcome):
            yield remark(WINNER, f"{name}{_in_words(list(alike))}")
    if wrong:
        yield remark(WINNER, f"out of the race for wrong data: {some(wrong)}")


def _point(point_result: PointResult) -> int:
    return point_result.row.point or 0


def _outcome(point_result: PointResult) -> Hashable:
    return "tie" if point_result.tied else (point_result.row.impl, bool(point_result.runner_up))


def _blocks(row: Measurement) -> int:
    """Single operations within one block are not independent."""
    return min(RACE_TURNS, row.sample_count)


def _noise(one: Measurement, other: Measurement, comparisons: int) -> float:
    """How far apart the logarithms of two equal rivals' figures may lie."""
    if min(_blocks(one), _blocks(other)) < _FEWEST_BLOCKS:
        return math.inf
    spreads = (math.log1p((row.spread_pct or row.noise_pct) / 100) / math.sqrt(_blocks(row)) for row in (one, other))
    freedom = round(_QUARTILES_WORTH * (_blocks(one) + _blocks(other) - 2))
    return student_t(1 - FALSE_WINS / comparisons, freedom) * IQR_TO_ERROR * math.hypot(*spreads)


def _point_result(rivals: Sequence[Measurement], comparisons: int) -> PointResult:
    best, *others = sorted(rivals, key=lambda row: row.figure or 0)

    def speedup(other: Measurement) -> float:
        return (other.figure or 1) / (best.figure or 1)

    def is_beaten(other: Measurement) -> bool:
        return math.log(speedup(other)) > LEAST_MARGIN + _noise(best, other, comparisons)

    if not others:
        return PointResult(best, (), "", 1.0)
    close = [other.impl for other in others if not is_beaten(other)]
    return PointResult(best, (best.impl, *close) if close else (), others[0].impl, speedup(others[0]))


def _in_words(results: Sequence[PointResult]) -> str:
    first = results[0]
    ends = (each.row.point_name(_point(each)) for each in (first, results[-1]))
    where = joined(*dict.fromkeys(ends), by=" to ") if first.row.IS_CURVE else ""
    if first.tied:
        result = f"a tie between {some(sorted(name for each in results for name in each.tied))}"
    elif not first.runner_up:
        result = f"{first.row.impl} had no rival"
    else:
        speedups = sorted(each.speedup for each in results)
        by = " to ".join(dict.fromkeys(f"{speedup:.2f}x" for speedup in (speedups[0], speedups[-1])))
        result = f"{first.row.impl} wins, {by} as fast as the next ({some(s.runner_up for s in results)})"
    return f"{where and f', {where}'}: {result}"
