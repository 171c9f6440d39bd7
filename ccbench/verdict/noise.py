"""What chance explains. Figures come here as costs: the logarithm of a time, so that 0.1 more is about 10% slower."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import NormalDist

MOST_NOISE = 0.06
"""The largest standard deviation that counts as noise between equal bandwidths. More than that is a result."""


def cost_of_share(lost: float) -> float:
    """The cost of losing this share of the speed: 0.16 for 15%."""
    return -math.log1p(-min(lost, 0.999999))


def scatter(deviations: Iterable[float], sound_share: float = 0.5) -> float:
    """A standard deviation from deviations around zero, of which only the smallest `sound_share` need be noise."""
    if not (sizes := sorted(map(abs, deviations))):
        return 0.0
    return sizes[int(sound_share * len(sizes))] / NormalDist().inv_cdf((1 + sound_share) / 2)


def sigmas(comparisons: int, chance: float) -> float:
    """How many standard deviations the worst of so many healthy figures passes only with this chance.

    With a chance of 0.5%, that is 2.6 for one figure, 3.3 for 12 and 5.3 for 100,000.
    """
    return -NormalDist().inv_cdf(chance / max(1, comparisons))


def chance_of_at_least(hits: int, tries: int, each: float) -> float:
    """The chance of `hits` or more in so many `tries`, if `each` is the chance of one: the binomial's upper tail."""
    if hits <= tries * each or not 0 < each < 1:
        is_impossible = hits and not each
        return 0.0 if is_impossible else 1.0  # at or below the mean, callers need only know that it is likely
    ways = math.lgamma(tries + 1) - math.lgamma(hits + 1) - math.lgamma(tries - hits + 1)
    term, total = math.exp(ways + hits * math.log(each) + (tries - hits) * math.log1p(-each)), 0.0
    for more in range(hits, min(tries, hits + 1000) + 1):
        total, term = total + term, term * (tries - more) / (more + 1) * each / (1 - each)
    return total


def rank_test_z(samples: Sequence[float], others: Sequence[float]) -> float:
    """Mann and Whitney's test: by how many standard deviations the samples rank above the others."""
    ordered, pairs = sorted(others), len(samples) * len(others)
    wins = sum(bisect_left(ordered, sample) + bisect_right(ordered, sample) for sample in samples) / 2
    return (wins - pairs / 2) / math.sqrt(pairs * (len(samples) + len(others) + 1) / 12)


@cache
def student_t(share: float, freedom: int) -> float:
    """The t for which -t to t holds this share of the distribution. No approximation holds for so few samples."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):  # bisection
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
