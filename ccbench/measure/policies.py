"""How long a row's blocks are, and when there have been enough. Rank 0 decides for all."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from ccbench.measure.engine import TIMING, WARMING_UP, Orders, Policy, Round
from ccbench.measure.stats import Samples, spread_pct

LONGEST_BLOCK_S = 1.0
ROUND_BLOCKS, SLOW_ROUND_BLOCKS = 5, 3
SLOW_BLOCK_S = 0.15
LATENCY_SAMPLES = 100  # in a round; the fewest that give a 99th percentile
LATENCY_BLOCK = 25
RACE_TURNS = 15  # the timed blocks of each candidate, for one row of a race
_FAR_BEHIND = 16  # a candidate that takes this many times the quickest one's time has plainly lost


def fixed(warmup: int, timed: int, block: int = 1) -> Policy:
    """So many untimed blocks, then so many timed ones."""
    return lambda state: iter([Round(WARMING_UP, [block] * warmup), Round(TIMING, [block] * timed)])


def block_by_block(rounds: Iterable[Orders]) -> Iterator[Orders]:
    """Each timed block as a round of its own, so that another candidate can have its turn in between."""
    for one in rounds:
        if isinstance(one, Round) and one.phase == TIMING:
            yield from (replace(one, blocks=[block]) for block in one.blocks)
        else:
            yield one


@dataclass(frozen=True)
class Pacing:
    """Orders rounds of blocks until the median is steady, or until `iters` operations have run.

    For example, an operation takes 100 us, so a block of 8 ms has 80. After a round of five blocks the spread is 3%,
    and the median's error about 3 / sqrt(5) = 1.3%. That is above `steady_pct`, so further rounds follow, until the
    error is below it or `budget_s` is spent. docs/method.md has the whole rule.
    """

    iters: int | None
    latency: bool = False  # each operation is a sample
    replays: int = 0  # how often each block's graph is replayed; 0 without graphs
    timeout_s: float = math.inf
    aggregate: int = 1  # calls in an operation, whose time is given for one of them
    whole: bool = False  # blocks are as long as possible, because the reference tools time all iterations as one
    block_s: float = 0.008  # long beside the barrier's skew and the final wait, which a block pays once
    fewest_operations: int = 4  # fewer would not run back to back, and a link's burst allowance would flatter them
    usual_operations: int = 512  # so that a block of quick ones seldom spans a change in the host's speed
    most_operations: int = 2**20
    steady_pct: float = 0.5  # the row ends when the median's error is below this
    budget_s: float = 0.15  # or when its timed blocks have taken this long
    unsteady_pct: float = 2.0  # with a larger error, two equal runs could not be told from a regression
    unsteady_budget_s: float = 1.5  # so such a row gets this budget instead
    host_bound_s: float = 1e-4  # unless its operations are quicker than this, and so follow the host's speed
    longest_burst: int = 2**20  # the most operations in the burst check
    round_blocks: int = ROUND_BLOCKS
    most_blocks: int = 40
    fixed_blocks: int = 0  # if set, exactly so many blocks run, however steady they are

    @property
    def brief(self) -> "Pacing":
        """One round of short blocks, for a row that is repeated: whole repeats tell more than further blocks would."""
        return replace(
            self,
            block_s=0.002,
            fewest_operations=2,
            longest_burst=2,
            round_blocks=SLOW_ROUND_BLOCKS,
            budget_s=0.0,
            unsteady_budget_s=0.0,
        )

    @property
    def for_race(self) -> "Pacing":
        """Candidates run equally many blocks, so that their turns alternate to the end. `iters` is a block's length."""
        pacing = replace(self, iters=None, fixed_blocks=RACE_TURNS)
        return replace(pacing, fewest_operations=self.iters, usual_operations=self.iters) if self.iters else pacing

    @property
    def for_host_bound(self) -> "Pacing":
        """Such a row follows the host's speed, which changes over seconds, so more or longer blocks tell no more."""
        if self.iters or self.latency or self.fixed_blocks:
            return self
        return replace(self, fixed_blocks=self.round_blocks, usual_operations=self.usual_operations // 2)

    def beside(self, quickest_s: float, own_s: float) -> "Pacing":
        """Gives a candidate as many operations in a block as the quickest one has, unless it is far behind anyway.

        A shorter block goes through fewer buffers and meets fewer interruptions, which could decide between equals.
        """
        block = self.block(quickest_s if own_s < _FAR_BEHIND * quickest_s else own_s)
        return replace(self, fewest_operations=block, usual_operations=block)

    def library_blocks(self, operation_s: float) -> list[int]:
        """The one round in which a host-bound row times the library alone."""
        block = min(self.block(operation_s), self.iters or self.most_operations)
        return [block] * (math.ceil(LATENCY_SAMPLES / block) if self.latency else ROUND_BLOCKS)

    def longest(self, operation_s: float) -> int:
        """The most operations in a block. A rank reports progress only between blocks, and must not seem to hang."""
        in_time = int(min(LONGEST_BLOCK_S, self.timeout_s / 10) / self._cost_s(operation_s))
        return max(1, min(in_time, self.most_operations))

    def _cost_s(self, operation_s: float) -> float:
        """The wall time that an operation adds to a block: with its barrier under latency, or its graph's replays."""
        return max(operation_s, 1e-8) * self.aggregate * (2 if self.latency else max(1, self.replays))

    def block(self, operation_s: float) -> int:
        wanted = max(self.fewest_operations, math.ceil(self.block_s / self._cost_s(operation_s)))
        longest = self.longest(operation_s)
        block = longest if self.whole else min(wanted, longest, self.usual_operations)
        return min(block, LATENCY_BLOCK) if self.latency else block

    def next_round(self, operation_s: float, done: int, samples: int, spent_s: float, spread_pct: float) -> list[int]:
        """The operations in each block of the next round; none when the row is finished."""
        block = self.block(operation_s)
        if self.fixed_blocks:
            return [] if samples else [block] * self.fixed_blocks
        if self.iters is not None:
            # Divide what is left evenly: 250 operations, where a block would have 80, become 84, 83 and 83.
            left = self.iters - done
            blocks = max(left // block, math.ceil(left / self.longest(operation_s)))
            in_this_round = min(blocks, 4 * LATENCY_SAMPLES // block if self.latency else self.most_blocks)
            return [left // blocks + (1 if index < left % blocks else 0) for index in range(in_this_round)]
        error_pct = spread_pct / math.sqrt(samples or 1)
        needs_longer = error_pct > self.unsteady_pct and operation_s > self.host_bound_s
        budget_s = self.unsteady_budget_s if needs_longer else self.budget_s
        most_samples = self.most_blocks * (block if self.latency else 1)
        if samples and (error_pct < self.steady_pct or spent_s > budget_s or samples >= most_samples):
            return []
        if self.latency:
            wanted = min(LATENCY_SAMPLES, max(ROUND_BLOCKS, self.longest(operation_s)))
            return [block] * math.ceil(wanted / block)
        return [block] * (self.round_blocks if block * self._cost_s(operation_s) < SLOW_BLOCK_S else SLOW_ROUND_BLOCKS)

    def after(self, groups: Sequence[Samples], operation_s: float) -> list[int]:
        """The next round for groups that measure in step. The least steady group decides for all."""
        spread = 0.0 if self.iters else max(spread_pct(group.times_s) or 0.0 for group in groups)
        spent_s = max(group.total_s for group in groups) * (1 if self.latency else max(1, self.replays))
        return self.next_round(operation_s, sum(groups[0].operations), len(groups[0].times_s), spent_s, spread)


class RunningClock:
    """The time for which a soak has measured. It leaves out a stall: a stopped job, or a link that carried nothing."""

    SLACK_S = 0.5

    def __init__(self) -> None:
        self.elapsed_s = 0.0
        self._lap_began_s = time.monotonic()
        self._laps_s: dict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=3))

    def lap(self, kind: Hashable, groups: Sequence[Samples]) -> float | None:
        """Ends a measurement. Returns the seconds for which it stalled, or None if it did not.

        Its samples and the last laps of its `kind` tell how long it should have taken. If that is 0.3 s and it took
        3.3 s, it stalled for 3 s, and only 0.3 s count towards the soak's duration.
        """
        lap_s = time.monotonic() - self._lap_began_s
        self._lap_began_s += lap_s
        # Warming up and checking take about as many operations again.
        timed_s = (group.median_s * (2 * sum(group.operations) + 8) for group in groups if group.times_s)
        expected_s = max(max(timed_s, default=0.0), median_low(self._laps_s[kind] or [0.0]))
        self._laps_s[kind].append(lap_s)
        stalled = lap_s > 2 * expected_s + self.SLACK_S
        self.elapsed_s += expected_s if stalled else lap_s
        return lap_s - expected_s if stalled else None
