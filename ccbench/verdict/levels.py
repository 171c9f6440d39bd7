"""Finds the steps in one row's figures over many runs. Pure.

A cost is the logarithm of a time, or of one over a rate, so that a difference of 0.1 is about 10% slower. The runs are
cut into levels wherever the mean cost before a run and from it on differ by more than their scatter explains, and each
part is cut again. Times of

    100 101 99 140 100 110 111 109 110

with a scatter of 1% give the levels 100 and 110, and the second begins at the sixth run. The 140 is a lone outlier: it
was a result on its own night, but it is no level to compare with.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean, median

from ccbench.verdict.noise import scatter as robust_scatter
from ccbench.verdict.noise import sigmas

FALSE_ALARMS = 0.001  # the chance that a test of each row finds a step in any, where there is none
LEAST_SCATTER = 0.001  # so that figures which repeat exactly do not make every change a step
_OUTLIER_SIGMAS = 3.5
LIKELY = 8.0  # the run at which a step truly began has at most this misfit, about 19 times in 20
POSSIBLE = 24.0  # a run with a larger misfit is ruled out

Onset = dict[int, float]
"""The runs at which a step may have begun, each with its misfit: how far its squared score is below the best."""


def scatter_of(costs: Sequence[float]) -> float:
    """The standard deviation between equal runs. It is taken from each run to the next, so a step hardly adds to it."""
    jumps = [abs(after - before) for before, after in pairwise(costs)]
    usual = max(robust_scatter(jumps), LEAST_SCATTER)
    return max(math.sqrt(fmean(jump**2 for jump in jumps if jump <= _OUTLIER_SIGMAS * usual) / 2), LEAST_SCATTER)


def segmented(costs: Sequence[float], rows: int) -> tuple[float, list[range], list[float]]:
    """Their scatter, their levels, and the costs without lone outliers. `rows` is how many series are searched."""
    scatter, sure = scatter_of(costs), sure_score(len(costs) - 1, rows)
    smooth = without_outliers(costs, sure * scatter)
    return scatter, levels_of(smooth, scatter, sure), smooth


def sure_score(runs: float, rows: int) -> float:
    """How many standard errors make a step. It takes more where many rows are searched, or the runs are few."""
    z = sigmas(rows, FALSE_ALARMS)
    freedom = 2 * runs / 3  # neighbouring jumps share a run
    return z + (z**3 + z) / (4 * freedom)  # Student's t, to its first term


def without_outliers(costs: Sequence[float], most: float) -> list[float]:
    """A run that is further than `most` beyond both of its neighbours gets the cost of the nearer."""
    middles = (median(three) for three in zip(costs, costs[1:], costs[2:], strict=False))
    inner = [middle if abs(own - middle) > most else own for own, middle in zip(costs[1:], middles, strict=False)]
    return [costs[0], *inner, costs[-1]]


def score(rise: float, before: int, after: int, scatter: float) -> float:
    """A rise from the mean of `before` runs to the mean of `after` runs, in standard errors."""
    return rise / (scatter * math.sqrt(1 / before + 1 / after))


def _cut_scores(costs: Sequence[float], span: range, scatter: float) -> dict[int, float]:
    """For each run of the span but the first, the score of a step that begins there."""
    sums, count = list(accumulate(costs[span.start : span.stop])), len(span)
    scores = {}
    for before in range(1, count):
        rise = (sums[-1] - sums[before - 1]) / (count - before) - sums[before - 1] / before
        scores[span.start + before] = score(rise, before, count - before, scatter)
    return scores


def levels_of(costs: Sequence[float], scatter: float, sure: float) -> list[range]:
    """The runs of each level, oldest first. A span is cut at its clearest step, until no step scores above `sure`."""
    levels, uncut = [], [range(len(costs))]
    while uncut:
        span = uncut.pop()
        scores = _cut_scores(costs, span, scatter)
        cut = max(scores, key=lambda at: abs(scores[at]), default=None)
        if cut is not None and abs(scores[cut]) > sure:
            uncut += [range(cut, span.stop), range(span.start, cut)]
        else:
            levels.append(span)
    return levels


def onset_in(costs: Sequence[float], span: range, scatter: float) -> Onset:
    """Where the one step up in this span may have begun."""
    fits = {at: max(0.0, value) ** 2 for at, value in _cut_scores(costs, span, scatter).items()}
    best = max(fits.values())
    return {at: best - fit for at, fit in fits.items() if best - fit <= POSSIBLE}
