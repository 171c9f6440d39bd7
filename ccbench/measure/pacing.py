"""How long the blocks of a row are, and when there have been enough. Pure; rank 0 decides for all."""

import math
from dataclasses import dataclass

BLOCK_S = 0.008  # long beside the line-up's skew and the final wait, which a block pays once
LONGEST_BLOCK_S = 1.0
FEWEST_OPERATIONS = 4  # fewer would not run back to back, and a link's burst allowance would flatter them
MOST_OPERATIONS = 512  # so that a block of quick ones seldom spans a change in the host's speed
HOST_BOUND_S = 1e-4  # below it, issuing an operation may be what takes the time
ROUND_BLOCKS = 5
BUDGET_S = 0.15
MOST_BLOCKS = 40
STEADY_PCT = 0.5  # the spread over the root of the samples: about the median's standard error
LATENCY_SAMPLES = 100  # in a round; the fewest that give a 99th percentile


def even_blocks(operations: int, blocks: int, most: int) -> list[int]:
    """The first few of so many blocks that share the operations evenly."""
    return [operations // blocks + (index < operations % blocks) for index in range(min(blocks, most))]


@dataclass(frozen=True)
class Pacing:
    iters: int | None
    latency: bool
    replays: int  # of each block's graph; 0 without graphs
    timeout_s: float
    whole: bool = False  # blocks as long as may be, as the peers time their iterations in one

    def longest(self, operation_s: float) -> int:
        """The most operations that may pass between two signs of life."""
        return max(1, int(min(LONGEST_BLOCK_S, self.timeout_s / 10) / self._cost_s(operation_s)))

    def _cost_s(self, operation_s: float) -> float:
        return max(operation_s, 1e-8) * (2 if self.latency else max(1, self.replays))

    def block(self, operation_s: float) -> int:
        if self.whole:
            return min(self.longest(operation_s), 2**20)
        wanted = max(FEWEST_OPERATIONS, math.ceil(BLOCK_S / self._cost_s(operation_s)))
        return min(wanted, self.longest(operation_s), MOST_OPERATIONS)

    def waits_for_host(self, operation_s: float) -> bool:
        """Fixed iterations are timed as they come, like the peers'; so is latency, whose tail is a result."""
        return operation_s < HOST_BOUND_S and self.iters is None and not (self.latency or self.replays or self.whole)

    def next_round(self, operation_s: float, done: int, samples: int, spent_s: float, spread_pct: float) -> list[int]:
        """The operations in each block of the next round; none when the row is finished."""
        block = min(self.block(operation_s), LATENCY_SAMPLES // 4) if self.latency else self.block(operation_s)
        if self.iters is not None:
            left = self.iters - done
            blocks = max(left // block, math.ceil(left / self.longest(operation_s)))
            most = LATENCY_SAMPLES * 4 // block if self.latency else MOST_BLOCKS
            return even_blocks(left, blocks, most)
        steady = spread_pct / math.sqrt(samples or 1) < STEADY_PCT
        if samples and (steady or spent_s > BUDGET_S or samples >= MOST_BLOCKS * (block if self.latency else 1)):
            return []
        if self.latency:
            wanted = min(LATENCY_SAMPLES, max(ROUND_BLOCKS, self.longest(operation_s)))
            return [block] * math.ceil(wanted / block)
        return [block] * (ROUND_BLOCKS if block * self._cost_s(operation_s) < BUDGET_S else 3)
