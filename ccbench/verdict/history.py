"""Is a figure slower than it was? Figures come here as costs, one for each run, in the order of time.

The baseline is the best level that earlier runs confirm, and never their median: a cluster that is slow one night in
three has the level of the other two. Of times of

    100  101  200  99  100  198  102

five are one level, 100, with a scatter of 1%. A rise within the tolerance passes. A larger one passes only if five runs
or more show that such rises are usual. It is a regression once chance is ruled out, and until then undecided.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median, median_low, pvariance
from typing import Literal, NamedTuple

from ccbench.verdict.noise import MOST_NOISE, scatter, sigmas, student_t

ENOUGH_RUNS = 5  # it takes so many runs to measure how they scatter
ASSUMED_SCATTER = 0.03  # assumed between equal runs while there are fewer; less if the tolerance is under 5%
FALSE_ALARMS = 0.013  # the chance that noise makes any row of a healthy run a regression, or undecided
_SURER = 4  # with known scatter, a false regression is so many times rarer than a false "undecided"
_NEAR_RUNS = 4  # each run is compared with so many before it, so that neither a step nor a drift is scatter
_LEVEL_WIDTH = 4.5  # a run that is more standard deviations above a level does not belong to it
_MOST_EXCUSED = 1.5 * MOST_NOISE  # a wider scatter is a fault in itself, so it excuses no more than this
_SECOND_BEST = 1.6  # the second best of n runs is expected at about the quantile 1.6 / n (Blom's formula)
_MOST_SHIFTS = 50

Rise = Literal["same", "noise", "undecided", "slower"]


class PastLevel(NamedTuple):
    """The baseline of one row."""

    level: float
    members: list[int]  # the places of the runs at that level
    scatter: float = 0.0  # their standard deviation
    freedom: float = 0.0  # the degrees of freedom of that estimate; 0 with too few runs to make one


def baselines(rows: Sequence[Sequence[float]], tolerance: float) -> list[PastLevel]:
    """Each row's baseline. The rows must be about equally noisy, as neighbouring sizes are: their scatter is pooled."""
    # A first estimate, from the differences between nearby runs. Even if every other run is slow, half of those
    # differences are within one level, so the smallest quarter of them is pure noise.
    distances = (cost - costs[at - lag] for costs in rows for at, cost in enumerate(costs) for lag in _lags(at))
    rough = scatter(distances, sound_share=0.25) / math.sqrt(2)
    runs = max(map(len, rows))
    width = max(1.5 * tolerance, _LEVEL_WIDTH * rough) if runs >= ENOUGH_RUNS else 2 * tolerance
    found = [_without_second_level(costs, _best_level(costs, width), tolerance) for costs in rows]
    deviations = [_deviations(costs, level, width) for costs, level in zip(rows, found, strict=True)]
    freedom = sum(row.freedom for row in deviations)
    if not freedom:
        return found
    variance = sum(deviation**2 for row in deviations for deviation in row.of_run.values()) / freedom
    pooled_freedom = freedom / len(rows) * _independent_rows([row.of_run for row in deviations], runs)
    with_scatter = []
    for costs, level, row in zip(rows, found, deviations, strict=True):
        baseline = _with_scatter(level, row, variance, pooled_freedom)
        with_scatter.append(baseline if len(costs) >= ENOUGH_RUNS else baseline._replace(freedom=0.0))
    return with_scatter


def _assumed_scatter(tolerance: float) -> float:
    return ASSUMED_SCATTER * min(1.0, tolerance / math.log(1.05))


def _lags(at: int) -> range:
    return range(1, min(at, _NEAR_RUNS) + 1)


def _best_level(costs: Sequence[float], width: float) -> PastLevel:
    """Starts at the best run, and moves to the mean of the runs within `width` of it, until that no longer changes.

    Among five runs or more, a best run with no other near it is a fluke, and the search starts at the next. The first
    run is never a fluke: all the runs since may be the slow ones.
    """
    ordered = sorted(costs)
    confirmed = (cost for cost, after in pairwise(ordered) if after - cost <= width)
    level = min(costs[0], next(confirmed, math.inf)) if len(costs) >= ENOUGH_RUNS else ordered[0]
    floor, members = level, list[int]()
    for _ in range(_MOST_SHIFTS):
        near = [at for at, cost in enumerate(costs) if floor <= cost <= level + width]
        if near == members:
            break
        members = near
        level = fmean(costs[at] for at in members)
    if len(members) >= ENOUGH_RUNS:  # it must not slide down a slope of slower and slower runs
        second_best = sorted(costs[at] for at in members)[1]
        level = min(level, second_best + _MOST_EXCUSED * sigmas(len(members), _SECOND_BEST))
    return PastLevel(level, members)


def _without_second_level(costs: Sequence[float], found: PastLevel, tolerance: float) -> PastLevel:
    """Drops a group of slow runs that was taken for scatter, if a clear gap parts it from the rest.

    Times of 100, 112, 101, 111, 99 and 113 look like one level with a wide scatter, but are two. The baseline is 100.
    """
    ordered = sorted(found.members, key=costs.__getitem__)
    if len(ordered) < ENOUGH_RUNS:
        return found
    gap, cut = max((costs[ordered[at]] - costs[ordered[at - 1]], at) for at in range(1, len(ordered)))
    sides = [[costs[at] for at in side] for side in (ordered[:cut], ordered[cut:])]
    within = math.sqrt(sum(len(side) * pvariance(side) for side in sides) / (len(ordered) - 2))
    apart = fmean(sides[1]) - fmean(sides[0])
    is_apart = gap > tolerance and apart > max(1.5 * tolerance, _LEVEL_WIDTH * within)
    is_fluke = cut == 1 and ordered[0] != 0
    return PastLevel(fmean(sides[0]), sorted(ordered[:cut])) if is_apart and not is_fluke else found


class _Deviations(NamedTuple):
    of_run: dict[int, float]
    freedom: int


def _deviations(costs: Sequence[float], best: PastLevel, width: float) -> _Deviations:
    """How far each run lies from its level. If few runs are at the best level, the commonest other one is used too."""
    levels = [best.members]
    if 2 * len(best.members) < len(costs):
        others = sorted(set(range(len(costs))).difference(best.members))
        usual = median_low(costs[at] for at in others)
        levels.append([at for at in others if abs(costs[at] - usual) <= width])
    means = [fmean(costs[at] for at in level) for level in levels]
    of_run = {at: costs[at] - mean for level, mean in zip(levels, means, strict=True) for at in level}
    return _Deviations(of_run, len(of_run) - len(levels))


def _independent_rows(deviations: Sequence[dict[int, float]], runs: int) -> float:
    """How many independent rows these are worth.

    The rows of one run share some of their luck. Ten that always rise and fall together are worth one.
    """
    shared = whole = 0.0
    for at in range(runs):
        if in_run := [row[at] for row in deviations if at in row]:
            shared += fmean(in_run) ** 2
            whole += fmean(deviation**2 for deviation in in_run)
    if not whole or len(deviations) == 1:
        return 1.0
    correlation = max(0.0, (shared / whole * len(deviations) - 1) / (len(deviations) - 1))
    return len(deviations) / (1 + (len(deviations) - 1) * correlation**2)


def _with_scatter(baseline: PastLevel, deviations: _Deviations, variance: float, freedom: float) -> PastLevel:
    """Gives the baseline the pooled scatter, or its own if this row is clearly noisier than the rest."""
    if own_freedom := deviations.freedom:
        own = sum(deviation**2 for deviation in deviations.of_run.values()) / own_freedom
        if own > variance * (1 + 4 * math.sqrt(2 / own_freedom)):
            variance, freedom = own, own_freedom
    return baseline._replace(scatter=math.sqrt(variance), freedom=freedom)


class Bounds(NamedTuple):
    """How a row's rise above its baseline is judged. All three are costs: 0.1 is about 10% slower."""

    tolerance: float
    excused: float  # a rise up to this is noise
    sure: float  # a rise beyond this is a regression; between the two it is undecided

    @classmethod
    def of(
        cls, baseline: PastLevel, tolerance: float, comparisons: int, own_noise: float = 0.0, runs: int = 1
    ) -> "Bounds":
        """The bounds for the mean of so many new `runs`. They widen with the `comparisons`, as any may be unlucky.

        `own_noise` is the scatter of the samples within one earlier run.
        """
        error = math.sqrt(1 / runs + 1 / len(baseline.members))
        if not baseline.freedom:
            assumed = max(_assumed_scatter(tolerance), baseline.scatter)
            return cls(tolerance, 0.0, max(own_noise, sigmas(comparisons, FALSE_ALARMS) * assumed * error))
        freedom, most = min(max(1, round(baseline.freedom)), 200), max(_MOST_EXCUSED, own_noise)

        def reach(chance: float, most_scatter: float) -> float:
            by_few = student_t(1 - 2 * chance / comparisons, freedom) * baseline.scatter
            return error * min(by_few, sigmas(comparisons, chance) * most_scatter)

        return cls(
            tolerance, reach(FALSE_ALARMS, most), reach(FALSE_ALARMS / _SURER, max(most, 1.5 * baseline.scatter))
        )

    def of_rise(self, rise: float) -> Rise:
        if rise <= self.tolerance + 1e-9:
            return "same"
        if rise <= self.excused:
            return "noise"
        return "slower" if rise > self.sure else "undecided"


def is_overdue(seen: Sequence[int], now: int) -> bool:
    """Whether the run at `now` should have had a row that the runs at `seen` had.

    A row may be measured only now and then: one of runs 0, 7 and 14 is overdue from run 21 on. A row that was seen once
    is overdue if that was the first run, or the one just before.
    """
    if len(seen) == 1:
        return seen[0] in (0, now - 1)
    return now - seen[-1] >= median(after - before for before, after in pairwise(seen))
