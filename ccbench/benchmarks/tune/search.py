"""Which trial comes next, and what the trials prove. Nothing here runs a trial, so tests can make up the times.

A point is one row of the sweep, such as all_reduce at 1M. A trial runs one variant at some points and gives one time
for each. Its blocks share a process and a moment, and so agree better than two runs would: only whole trials count as
samples.

1. Screening goes in rounds, each in a new random order. After a round, a variant leaves every point at which it is
   clearly behind the best.
2. The screening's times nominate a winner for each range of sizes, and a best single choice.
3. Confirming runs the nominees and the current settings in further rounds. Of ten equal variants one always looks
   best, so the gain and its interval come from these rounds alone.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from statistics import fmean, median, variance

from ccbench.benchmarks.tune.gain import Gain
from ccbench.benchmarks.tune.variants import CURRENT, Variant

LEAST_GAIN = 1.02  # a variant must look this much faster to be nominated
LEAST_PROVEN = 1.01  # the interval's low end must exceed this. Less can come from the length of a variable alone
LARGE_GAIN = 1.25  # an unproven speedup of this much makes the run inconclusive
SWITCH_GAIN = 1.05  # a change of winner between sizes must gain this, so that equal variants do not take turns
# After each round of screening, a variant that takes this many times the best one's time is dropped at that point.
# Where the trials scatter, the margin is wider.
CLEARLY_BEHIND = (1.25, 1.1, 1.05, 1.0)
FAR_BEHIND = 3.0  # a variant that is this much slower at every point gets no further screening
# Rounds of confirming. From HOPEFUL_ROUNDS on, a proposal whose speedup is below LEAST_GAIN is given up.
FEWEST_ROUNDS, HOPEFUL_ROUNDS, MOST_ROUNDS = 3, 5, 16
# Where trials of one variant lie this far apart, three may all be lucky, so confirming takes more rounds.
UNSTEADY, FEWEST_UNSTEADY_ROUNDS = 1.25, 8
# The shares of the budget by which the first round of screening, and the later ones, must end.
FIRST_ROUND_SHARE, SCREENING_SHARE = 0.7, 0.4

Times = Mapping[int, float]  # by point


@dataclass(frozen=True)
class Order:
    variant: Variant
    points: tuple[int, ...]
    confirms: bool = False


Orders = Generator[Order, Times, None]
"""A generator that yields a trial to run, and is then sent that trial's times."""


@dataclass
class Proposal:
    """The claim that a variant beats the current settings, by the geometric mean over some points."""

    variant: Variant
    points: tuple[int, ...]
    of_range: bool = False  # it is the nominee for a range of sizes
    is_single_choice: bool = False  # it is the nominee for all sizes together
    log_ratios: list[list[float]] = field(default_factory=list)  # for each round, at each point
    gain: Gain | None = None  # once there are enough rounds
    fewest_rounds: int = FEWEST_ROUNDS  # before the gain counts as proof

    @property
    def is_confirmed(self) -> bool:
        return self.gain is not None and self.gain.low > LEAST_PROVEN and len(self.log_ratios) >= self.fewest_rounds

    @property
    def is_undecided(self) -> bool:
        """At the end: it may well be a winner, and "no real difference" would be false."""
        return self.gain is None or (not self.is_confirmed and self.gain.speedup >= LARGE_GAIN)

    @property
    def is_open(self) -> bool:
        """Another round could still change its result."""
        if self.gain is None:
            return True
        hopeless = len(self.log_ratios) >= HOPEFUL_ROUNDS and self.gain.speedup < LEAST_GAIN
        return not (self.is_confirmed or hopeless or self.gain.high < LEAST_GAIN)

    def speedup_at(self, point: int) -> float:
        return math.exp(fmean(ratios[self.points.index(point)] for ratios in self.log_ratios))


class Search:
    def __init__(
        self,
        candidates: Mapping[Variant, Sequence[int]],
        series: Sequence[Sequence[int]],
        first: Times,
        budget_s: float,
        elapsed_s: Callable[[], float],
        rng: random.Random,
    ) -> None:
        """`candidates` has the points of each variant. A series holds the points that differ only in size, ascending.

        `first` is a trial of the current settings.
        """
        self.proposals: list[Proposal] = []
        self.ruled_out: set[Variant] = set()  # the caller adds those that fail
        self._candidates = {CURRENT: tuple(first), **{variant: tuple(own) for variant, own in candidates.items()}}
        self._series, self._budget_s, self._elapsed_s, self._rng = series, budget_s, elapsed_s, rng
        self._logs: dict[int, dict[Variant, list[float]]] = {point: defaultdict(list) for point in first}
        self._confirming: dict[tuple[int, Variant], list[float]] = defaultdict(list)
        self._took_s: dict[Variant, float] = {}  # how long each variant's latest trial took
        self._screened(CURRENT, first)

    def orders(self) -> Orders:
        yield from self._screen()
        while True:
            ruled_out_before = len(self.ruled_out)
            self.proposals = self._nominate()
            yield from self._confirm()
            if len(self.ruled_out) == ruled_out_before:  # else a nominee failed, and others take its place
                return

    def _run(self, order: Order) -> Generator[Order, Times, Times]:
        began_s = self._elapsed_s()
        times = yield order
        self._took_s[order.variant] = self._elapsed_s() - began_s
        return times

    def _fits(self, variants: Iterable[Variant], share: float = 1.0) -> bool:
        needed_s = sum(self._took_s.get(variant, 0.0) for variant in variants)
        return self._elapsed_s() + needed_s < share * self._budget_s

    def _shuffled(self, variants: Iterable[Variant]) -> list[Variant]:
        self._rng.shuffle(order := list(variants))
        return order

    def _screened(self, variant: Variant, times: Times) -> None:
        for point, time in times.items():
            self._logs[point][variant].append(math.log(time))

    def _screen(self) -> Orders:
        left, share = self._candidates, FIRST_ROUND_SHARE
        for behind in CLEARLY_BEHIND:
            order = self._shuffled(left)
            if left is self._candidates:  # the current settings have just run, and their second trial shows the drift
                order.sort(key=lambda variant: variant == CURRENT)
            for variant in order:
                if variant not in self.ruled_out and self._fits([variant], share) and not self._is_far_behind(variant):
                    self._screened(variant, (yield from self._run(Order(variant, left[variant]))))
            left, share = self._contenders(left, math.log(behind)), SCREENING_SHARE
            if not self._fits(left, share):
                return

    def _is_far_behind(self, variant: Variant) -> bool:
        """Whether it is so at every point. That saves a second trial of current settings which are very slow."""
        each = [self._estimates(point) for point in self._candidates[variant]]
        return all(variant in logs and logs[variant] - min(logs.values()) > math.log(FAR_BEHIND) for logs in each)

    def _estimates(self, point: int) -> dict[Variant, float]:
        """The logarithm of each variant's time."""
        return {variant: median(logs) for variant, logs in self._logs[point].items() if variant not in self.ruled_out}

    def _scatter(self) -> dict[int, float]:
        """At each point, the standard deviation of a trial. Where few trials tell, that of most points stands in."""
        variances = {p: [variance(own) for own in logs.values() if len(own) > 1] for p, logs in self._logs.items()}
        own = {point: math.sqrt(fmean(each)) for point, each in variances.items() if each}
        usual = median(own.values()) if own else 0.0
        return {point: max(usual, own.get(point, 0.0)) for point in self._logs}

    def _contenders(self, left: Mapping[Variant, Sequence[int]], behind: float) -> dict[Variant, tuple[int, ...]]:
        """The variants that stay in the screening, each with the points at which it may yet be the best.

        With times of 100, 120 and 140 us after the first round, the first two stay, since the margin is 25%. A point
        at which only one variant is left needs no more screening.
        """
        kept = defaultdict(list)
        for point, scatter in self._scatter().items():
            estimates = {
                variant: log for variant, log in self._estimates(point).items() if point in left.get(variant, ())
            }
            if not estimates:
                continue
            trials = min(len(self._logs[point][variant]) for variant in estimates)
            limit = min(estimates.values()) + max(behind, 2.5 * scatter * math.sqrt(2 / trials))
            close = [variant for variant, log in estimates.items() if log <= limit]
            if len(close) > 1:
                for variant in close:
                    kept[variant].append(point)
        return {variant: tuple(points) for variant, points in kept.items()}

    def _nominate(self) -> list[Proposal]:
        costs = {point: self._estimates(point) for point in self._logs}
        for own in costs.values():
            own[CURRENT] -= math.log(LEAST_GAIN)  # a head start, so that a smaller gain nominates nothing
        switch = math.log(SWITCH_GAIN) + median(self._scatter().values())
        proposals = []
        for series in self._series:
            winners = dict(zip(series, _cheapest_path([costs[point] for point in series], switch), strict=True))
            for variant, own_points in groupby(series, winners.__getitem__):
                proposals.append(Proposal(variant, tuple(own_points), of_range=True))
        # Variants that affect different tests do not compete, so each test can have its own single choice.
        for points in dict.fromkeys(own for variant, own in self._candidates.items() if own and variant != CURRENT):
            competing = [variant for variant, own in self._candidates.items() if variant == CURRENT or own == points]
            fully_timed = [variant for variant in competing if all(variant in costs[point] for point in points)]
            best = min(fully_timed, key=lambda variant: sum(costs[point][variant] for point in points))
            same = next((each for each in proposals if each.variant == best and set(each.points) == set(points)), None)
            if not same:
                same = Proposal(best, points)
                proposals.append(same)
            same.is_single_choice = True
        return [proposal for proposal in proposals if proposal.variant != CURRENT]

    def _confirm(self) -> Orders:
        """Ends early if a nominee is ruled out, since others must then be nominated."""
        for _ in range(MOST_ROUNDS):
            undecided = [proposal for proposal in self.proposals if proposal.is_open]
            points: dict[Variant, set[int]] = defaultdict(set)
            for proposal in undecided:
                for variant in (proposal.variant, CURRENT):
                    points[variant].update(proposal.points)
            if not undecided or not self._fits(points):
                return
            times = {}
            for variant in self._shuffled(points):
                times[variant] = yield from self._run(Order(variant, tuple(sorted(points[variant])), confirms=True))
                if variant in self.ruled_out:
                    return
                for point, time in times[variant].items():
                    self._confirming[point, variant].append(math.log(time))
            for proposal in undecided:
                current, own = times[CURRENT], times[proposal.variant]
                if all(point in current and point in own for point in proposal.points):  # the budget may cut a trial
                    proposal.log_ratios.append([math.log(current[point] / own[point]) for point in proposal.points])
                if len(proposal.log_ratios) >= FEWEST_ROUNDS:
                    is_unsteady = self._is_unsteady(proposal)
                    proposal.fewest_rounds = FEWEST_UNSTEADY_ROUNDS if is_unsteady else FEWEST_ROUNDS
                    # Each look at the interval gives luck another try, so on unsteady hosts it is widened for them.
                    looks = MOST_ROUNDS - FEWEST_UNSTEADY_ROUNDS if is_unsteady else 1
                    proposal.gain = Gain.of([fmean(each) for each in proposal.log_ratios], looks * len(self.proposals))

    def _is_unsteady(self, proposal: Proposal) -> bool:
        """Beside other load, a trial is fast or slow by where the scheduler has put its ranks."""

        def widest(point: int) -> float:
            trials = ([*logs, *self._confirming[point, variant]] for variant, logs in self._logs[point].items())
            return max(max(own) - min(own) for own in trials)

        return median(map(widest, proposal.points)) > math.log(UNSTEADY)


def _cheapest_path(costs: Sequence[Mapping[Variant, float]], switch: float) -> list[Variant]:
    """A variant for each size in turn, with the least sum of costs, where each change of variant costs `switch`.

    Costs are logarithms of times. Say that A is 20% faster than B at 1K and 4K, and B is 3% faster at 2K. Going over to
    B and back would cost twice 5% and gain 3%, so A wins all three sizes. This is Viterbi's algorithm.
    """
    # For each variant: the cheapest path so far that ends in it, after that path's cost.
    paths: dict[Variant, tuple[float, list[Variant]]] = {CURRENT: (0.0, [])}
    for costs_here in costs:
        least_cost, cheapest = min(paths.values(), key=itemgetter(0))
        by_switching = least_cost + (switch if cheapest else 0.0), cheapest
        longer = {}
        for variant, cost in costs_here.items():
            by_staying = paths.get(variant, by_switching)
            cost_before, path = min(by_staying, by_switching, key=itemgetter(0))
            longer[variant] = cost_before + cost, [*path, variant]
        paths = longer
    return min(paths.values(), key=itemgetter(0))[1]
