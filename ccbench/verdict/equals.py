"""Even and steady: do equal figures agree with each other, and each with itself over time?

The standard is the best level that is confirmed, and never the median, since most hosts may be the slow ones. Of

    48  47  49  12  12  12  12  12   GB/s

the three best are one level, 48, and five figures are slow. Every single measurement takes part, so a fabric that is
slow six seconds in seven is held to its seventh.

A figure is slow if it falls short of the standard by more than the tolerance, and by more than noise explains among
so many measurements. A user's limit takes the place of both.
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
_LEAST_DEPTH = cost_of_share(0.05)  # under a limit, less than this behind its equals is no fault of a figure's own
_FEWEST_FOR_NOISE = 8  # measurements; fewer say little of their noise
_MOST_SHIFTS = 50
_DEVIATIONS = 200  # that are looked at, evenly spread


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
        return self._up_to[place - 1] if (place := bisect_right(self.values, cost)) else 0


class FigureVerdict(NamedTuple):
    """How one figure fared."""

    pattern: Pattern
    bad: int = 0  # measurements
    tries: int = 1
    is_slow: bool = False  # usually. Under a limit it may be so and yet be no worse than its equals


@dataclass(frozen=True)
class Standard:
    """Of a class of equals. All are costs."""

    level: float
    noise: float  # the standard deviation of one measurement at that level
    noise_allowance: float  # how far the worst of all measurements may be from the level by that
    tolerance: float
    sure_allowance: float  # likewise, with a far smaller chance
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
        """`classes` counts those that are judged beside this one, and give chance more tries."""
        measurements, tolerance = Costs.pooled(figures), cost_of_share(tolerance_pct / 100)
        # One lucky measurement among others of the same figure confirms nothing.
        best = min(measurements.nth(1), *(figure.nth(figure.count // 2) for figure in figures))
        level, noise, within = _best_level(measurements, best, tolerance, most_noise)
        is_noise = noise <= 1.15 * most_noise  # else the level has slid down a slope of slower and slower figures
        tries = classes * measurements.count
        noise = min(noise, most_noise) if measurements.count >= _FEWEST_FOR_NOISE else 0.0
        allowance = _allowance(noise, within // 2, most_noise, tries, FALSE_ALARMS)
        sure = _allowance(
            max(noise, _wide_noise(measurements, best, most_noise)), within - 1, most_noise, tries, FALSE_BLAME
        )
        level = min(level, best + max(tolerance / 2, allowance if is_noise else 0.0))
        return cls(level, noise, allowance, tolerance, max(allowance, sure), limit)

    @property
    def is_slow_everywhere(self) -> bool:
        """Even the best level misses the limit."""
        return self.limit is not None and self.level > self.limit

    @cached_property
    def slow_above(self) -> float:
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
        """For a figure that is not measured again, and has no partners to speak against it."""
        return self.level + max(self.tolerance, self.margin + self.sure_allowance)

    @cached_property
    def good_up_to(self) -> float:
        """Between this and `bad_above`, a figure neither accuses its hosts nor speaks for them."""
        return (self.level + self.margin + self.bad_above) / 2

    def figure_verdict(self, figure: Costs, offset: float = 0.0) -> FigureVerdict:
        """`offset` is the cost by which this figure is slower than the class by design."""
        usual, bad_above, good_up_to = figure.usual - offset, self.bad_above, self.good_up_to
        bad = figure.count - figure.at_most(bad_above + offset)
        if usual > bad_above and figure.nth(figure.count // 4) - offset > good_up_to:
            pattern = Pattern.ALWAYS
        elif bad:
            pattern = Pattern.AT_TIMES
        else:
            pattern = Pattern.GOOD if usual <= good_up_to else Pattern.UNCLEAR
        return FigureVerdict(pattern, bad, figure.count, usual > self.slow_above)

    def is_slow_together(self, usual_costs: Sequence[float]) -> bool:
        """Of figures that share a host. Each may be within the noise, while their median is not."""
        error = 1.25 * self.noise_allowance / math.sqrt(len(usual_costs))
        middle = sorted(usual_costs)[(len(usual_costs) - 1) // 2]
        excused = math.log1p(math.expm1(self.margin) + math.expm1(error))  # a wide margin is no multiple of the noise
        return self.limit is None and middle > self.level + max(self.tolerance, excused)


def _allowance(noise: float, freedom: int, most_noise: float, tries: int, chance: float) -> float:
    """Few measurements may underestimate the noise, so it is widened by Student's t, up to `most_noise`."""
    by_few = student_t(1 - 2 * chance / tries, max(1, freedom)) if freedom < _DEVIATIONS else sigmas(tries, chance)
    return min(noise * by_few, most_noise * sigmas(tries, chance))


def _wide_noise(measurements: Costs, best: float, most_noise: float) -> float:
    """Of all that noise might have put where they are. The best few may lie close together by luck."""
    if (near := measurements.at_most(best + 4 * most_noise)) < 3:
        return most_noise
    costs = [measurements.nth(place) for place in range(0, near, max(1, near // _DEVIATIONS))]
    return scatter(cost - costs[(len(costs) - 1) // 2] for cost in costs)


def _root_mean_square(measurements: Costs, level: float, count: int) -> float:
    """Of the deviations of so many of the best."""
    places = range(0, count, max(1, count // _DEVIATIONS))
    return math.sqrt(fmean((measurements.nth(place) - level) ** 2 for place in places)) if places else 0.0


def _best_level(measurements: Costs, best: float, tolerance: float, most_noise: float) -> tuple[float, float, int]:
    """The middle of the best cluster, its noise, and how many measurements it has.

    From the best measurement, move to the median of all that are within the tolerance of it or better, and again,
    until that stays put. Faults only make figures worse, so the noise is taken from the better half alone.
    """
    level, noise, within = best, 0.0, 1
    for _ in range(_MOST_SHIFTS):
        within = measurements.at_most(level + max(tolerance, 4 * min(noise, most_noise)))
        middle = measurements.nth((within - 1) // 2)
        found = max(level, middle), _root_mean_square(measurements, middle, (within - 1) // 2)
        if found == (level, noise):
            break
        level, noise = found
    return level, noise, within


def may_be_built_so(parts: int, others_have: int) -> bool:
    """Hosts are built with 4 GPUs as well as 8. But none is built with 7."""
    return parts > 0 and others_have % parts == 0 and others_have - parts > 1
