"""A speedup and its interval, from trials that ran in pairs. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev

CONFIDENCE = 0.99  # for all the intervals of a search together


@dataclass(frozen=True)
class Gain:
    """The current settings' time over a variant's."""

    speedup: float
    low: float
    high: float

    @classmethod
    def of(cls, log_ratios: Sequence[float], intervals: int) -> "Gain":
        """Student's interval, widened by Bonferroni's rule for being one of several. It needs two ratios or more."""
        mean, error = fmean(log_ratios), stdev(log_ratios) / math.sqrt(len(log_ratios))
        half = min(30.0, error * student_t(1 - (1 - CONFIDENCE) / intervals, len(log_ratios) - 1))
        return cls(math.exp(mean), math.exp(mean - half), math.exp(mean + half))

    def __str__(self) -> str:
        return f"{self.speedup:.2f}x ({self.low:.2f} to {self.high:.2f})"


@cache
def student_t(share: float, freedom: int) -> float:
    """The t for which -t to t holds this share of the distribution. No approximation holds for so few samples."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _share_within(angle, freedom) < share else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _share_within(angle: float, freedom: int) -> float:
    """For t = sqrt(freedom) tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    total, term = 0.0, math.cos(angle) if freedom % 2 else 1.0
    for power in range(freedom % 2, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if freedom % 2 else math.sin(angle) * total
