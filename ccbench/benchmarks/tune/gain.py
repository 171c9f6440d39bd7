"""A speedup and its interval, from trials that ran in pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from ccbench.verdict.noise import student_t

CONFIDENCE = 0.99  # for all the intervals of a search together


@dataclass(frozen=True)
class Gain:
    """The current settings' time over a variant's."""

    speedup: float
    low: float
    high: float

    @classmethod
    def of(cls, log_ratios: Sequence[float], intervals: int) -> "Gain":
        """Student's interval, widened by Bonferroni's rule for being one of so many `intervals`.

        It needs two ratios or more. Three rounds with speedups of 1.48, 1.50 and 1.52 give 1.50x (1.39 to 1.62).
        """
        mean, error = fmean(log_ratios), stdev(log_ratios) / math.sqrt(len(log_ratios))
        half = min(30.0, error * student_t(1 - (1 - CONFIDENCE) / intervals, len(log_ratios) - 1))
        return cls(math.exp(mean), math.exp(mean - half), math.exp(mean + half))

    def __str__(self) -> str:
        return f"{self.speedup:.2f}x ({self.low:.2f} to {self.high:.2f})"
