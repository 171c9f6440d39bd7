"""Even and steady: do equal figures agree with each other, and each with itself over time?

The standard is the best level that is confirmed, and never the median, since most hosts may be the slow ones. Of

    48  47  49  12  12  12  12  12   GB/s

the three best are one level, 48, and five figures are slow. Every single measurement takes part, so a fabric that is
slow six seconds in seven is held to its seventh.

A figure is slow if it falls short of the standard by more than the tolerance, and by more than noise explains among
so many measurements. A user's limit takes the place of both.

All figures here are *costs*: the logarithm of a time, or of one over a rate. A higher cost is slower, and a difference
of costs is a ratio: 0.16 is a loss of 15%. With a level of 48 GB/s, a tolerance of 15% and little noise, the thresholds
of a `Standard` are, in GB/s:

                    no limit    a limit of 46    a limit of 38
    level           48          48               48
    good_up_to      44.3        46.8             42.7       a figure that is this fast clears its hosts
    slow_above      40.8        46               38         a slower one fails
    bad_above       40.8        45.6             38         a slower one also accuses its hosts
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from ccbench.verdict.assessment import BestLevel
from ccbench.verdict.blame import Pattern
from ccbench.verdict.noise import MOST_NOISE, cost_of_share, scatter, sigmas, student_t

FALSE_ALARMS = 0.005  # the chance that noise makes any healthy figure of a class look slow
FALSE_BLAME = 0.0002  # and that it makes one look slow enough to be blamed on its own evidence
_LEAST_DEPTH = cost_of_share(0.05)  # a figure that misses a limit accuses its hosts only this far behind its equals
_FEWEST_FOR_NOISE = 8  # fewer measurements say too little of their noise
_MOST_SHIFTS = 50  # steps of the search for the best level
_DEVIATIONS = 200  # the noise is estimated from about this many measurements, evenly picked


class Costs:
    """Measurements as costs: the logarithm of a time, or of one over a rate. Equal ones are held as a count."""

    __slots__ = ("_up_to", "count", "usual", "values")
    values: tuple[float, ...]

    def __init__(self, counted: Iterable[tuple[float, int]]) -> None:
        self.values, counts = zip(*sorted(counted), strict=True)
        self._up_to = tuple(accumulate(counts))
        self.count: int = self._up_to[-1]
        self.usual = self.nth((self.count - 1) // 2)  # the median; of two in the middle, the better

    @classmethod
    def of(cls, costs: Iterable[float]) -> "Costs":
        return cls((cost, 1) for cost in costs)

    @classmethod
    def pooled(cls, figures: Iterable["Costs"]) -> "Costs":
        return cls(
            (cost, up_to - before)
            for figure in figures
            for cost, up_to, before in zip(figure.values, figure._up_to, [0, *figure._up_to], strict=False)
        )

    def nth(self, place: int) -> float:
        """The best is the 0th."""
        return self.values[bisect_right(self._up_to, min(place, self.count - 1))]

    def at_most(self, cost: float) -> int:
        """How many measurements have this cost or a lower one."""
        return self._up_to[place - 1] if (place := bisect_right(self.values, cost)) else 0


class FigureVerdict(NamedTuple):
    """How one figure fared."""

    pattern: Pattern
    bad: int = 0  # how many of its measurements were bad
    tries: int = 1  # how many it had
    is_slow: bool = False  # its median is. Under a limit, it can be slow and yet no worse than its equals


@dataclass(frozen=True)
class Standard:
    """What a class of equal figures is held to. All fields are costs."""

    level: float
    noise: float  # the standard deviation of one measurement at that level
    noise_allowance: float  # how far from the level that noise may put the worst of all measurements
    tolerance: float
    sure_allowance: float  # the same for the chance FALSE_BLAME in place of FALSE_ALARMS, and so wider
    limit: float | None = None  # the user's
    margin: float = 0.0  # by which equals may differ by design, as a longer path does in latency

    @classmethod
    def of(
        cls,
        figures: Sequence[Costs],
        tolerance_pct: float,
        limit: float | None = None,
        most_noise: float = MOST_NOISE,
        classes: int = 1,
    ) -> "Standard":
        """`classes` is the number of classes that are judged together. Each gives noise more tries to look slow."""
        measurements, tolerance = Costs.pooled(figures), cost_of_share(tolerance_pct / 100)
        # One lucky measurement confirms nothing, so start from the second best, or from the best figure's median.
        best = min(measurements.nth(1), *(figure.nth(figure.count // 2) for figure in figures))
        level, noise, within = _best_level(measurements, best, _reach(figures, tolerance, limit), most_noise)
        # If the scatter is far above the cap, the search has slid down a slope of slower and slower figures.
        is_noise = noise <= 1.15 * most_noise
        tries = classes * measurements.count
        noise = min(noise, most_noise) if measurements.count >= _FEWEST_FOR_NOISE else 0.0
        allowance = _allowance(noise, within // 2, most_noise, tries, FALSE_ALARMS)
        cautious_noise = max(noise, _wide_noise(measurements, best, most_noise))
        sure = _allowance(cautious_noise, within - 1, most_noise, tries, FALSE_BLAME)
        # The level may lie behind the best by what noise explains, or by half the tolerance, and no further.
        level = min(level, best + max(tolerance / 2, allowance if is_noise else 0.0))
        return cls(level, noise, allowance, tolerance, max(allowance, sure), limit)

    @property
    def is_slow_everywhere(self) -> bool:
        """Even the best level misses the limit."""
        return self.limit is not None and self.level > self.limit

    @cached_property
    def slow_above(self) -> float:
        """A figure whose median is beyond this fails."""
        return self._uneven_above if self.limit is None else self.limit

    @property
    def best_level(self) -> BestLevel:
        return BestLevel(self.level, self._uneven_above)

    @property
    def _uneven_above(self) -> float:
        return self.level + max(self.tolerance, self.margin + self.noise_allowance)

    @cached_property
    def bad_above(self) -> float:
        """A measurement beyond this is slow and stands out from its equals too, so it has a cause of its own."""
        if self.limit is None or self.is_slow_everywhere:
            return self._uneven_above
        return max(self.limit, self.level + max(_LEAST_DEPTH, self.noise_allowance))

    @property
    def surely_bad_above(self) -> float:
        """The threshold for blaming a figure on its own, with no second measurement and no partners to confirm it."""
        return self.level + max(self.tolerance, self.margin + self.sure_allowance)

    @cached_property
    def good_up_to(self) -> float:
        """Between this and `bad_above`, a figure neither accuses its hosts nor clears them."""
        return (self.level + self.margin + self.bad_above) / 2

    def figure_verdict(self, figure: Costs, offset: float = 0.0) -> FigureVerdict:
        """`offset` is the cost by which this figure is slower than the class by design."""
        usual, bad_above, good_up_to = figure.usual - offset, self.bad_above, self.good_up_to
        bad = figure.count - figure.at_most(bad_above + offset)
        best_quartile = figure.nth(figure.count // 4) - offset
        if usual > bad_above and best_quartile > good_up_to:
            pattern = Pattern.ALWAYS
        elif bad:
            pattern = Pattern.AT_TIMES
        else:
            pattern = Pattern.GOOD if usual <= good_up_to else Pattern.UNCLEAR
        return FigureVerdict(pattern, bad, figure.count, usual > self.slow_above)

    def is_slow_together(self, usual_costs: Sequence[float]) -> bool:
        """For figures that share a host: each may be within the noise, while their median is not."""
        error = 1.25 * self.noise_allowance / math.sqrt(len(usual_costs))  # a median scatters 1.25 times as a mean does
        middle = sorted(usual_costs)[(len(usual_costs) - 1) // 2]
        # The two are added as times. Adding them as costs would multiply a wide margin by the noise.
        excused = math.log1p(math.expm1(self.margin) + math.expm1(error))
        return self.limit is None and middle > self.level + max(self.tolerance, excused)


def _allowance(noise: float, freedom: int, most_noise: float, tries: int, chance: float) -> float:
    """How far noise may put the worst of so many healthy measurements, but for this chance.

    Few measurements may underestimate the noise, so it is widened by Student's t, but never beyond `most_noise`.
    """
    normal = sigmas(tries, chance)
    widened = student_t(1 - 2 * chance / tries, max(1, freedom)) if freedom < _DEVIATIONS else normal
    return min(noise * widened, most_noise * normal)


def _wide_noise(measurements: Costs, best: float, most_noise: float) -> float:
    """The scatter of all measurements within reach of the best. The best few may lie close together by luck."""
    if (near := measurements.at_most(best + 4 * most_noise)) < 3:
        return most_noise
    costs = [measurements.nth(place) for place in range(0, near, max(1, near // _DEVIATIONS))]
    return scatter(cost - costs[(len(costs) - 1) // 2] for cost in costs)


def _root_mean_square(measurements: Costs, level: float, count: int) -> float:
    """How far the best `count` measurements lie from the level."""
    places = range(0, count, max(1, count // _DEVIATIONS))
    return math.sqrt(fmean((measurements.nth(place) - level) ** 2 for place in places)) if places else 0.0


def _reach(figures: Sequence[Costs], tolerance: float, limit: float | None) -> float:
    """How far behind a level a measurement may be, and still be part of it.

    Under a limit a figure accuses its hosts from 5% behind, so one that is 10% behind must not drag the level down.
    But where most figures miss the limit, the few that meet it may only have a shorter path.
    """
    if limit is None or 2 * sum(figure.usual <= limit for figure in figures) < len(figures):
        return tolerance
    return min(tolerance, _LEAST_DEPTH)


def _best_level(measurements: Costs, best: float, reach: float, most_noise: float) -> tuple[float, float, int]:
    """The middle of the best cluster, its noise, and how many measurements it has.

    From the best measurement, move to the median of all that are within `reach` of it or better, and again,
    until that stays put. Of 49, 48, 47, 12 and 12 GB/s, the first three are within 15% of 49. Their median is 48, and
    no other is within 15% of that, so the level is 48.

    Faults only make figures worse, so the noise is taken from the better half alone.
    """
    level, noise, within = best, 0.0, 1
    for _ in range(_MOST_SHIFTS):
        within = measurements.at_most(level + max(reach, 4 * min(noise, most_noise)))
        middle = measurements.nth((within - 1) // 2)
        found = max(level, middle), _root_mean_square(measurements, middle, (within - 1) // 2)
        if found == (level, noise):
            break
        level, noise = found
    return level, noise, within


def may_be_built_so(parts: int, others_have: int) -> bool:
    """Whether a host may have fewer parts than others by design. Hosts are built with 4 GPUs or 8, and not with 7."""
    return parts > 0 and others_have % parts == 0 and others_have - parts > 1
