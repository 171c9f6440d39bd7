"""The blocks of one direction of one pair: how long they are, when there are enough, and their figure. Pure."""

import math
from dataclasses import dataclass, field
from statistics import median

from ccbench.measure.figures import spread_pct
from ccbench.measure.pacing import even_blocks

BLOCK_S = 0.02  # long beside the receipt, which a block pays once
MOST_OPERATIONS = 256  # more could fill the device's queue, and a host that is blocked cannot time out
BLOCKS, SLOW_BLOCKS, SLOW_S = 5, 3, 0.15
MOST_BATCHES = 3
WARM_UPS = 2  # the first transfer may have to connect, so it takes another to tell how long one is
STEADY_PCT = 5.0


@dataclass
class Series:
    iters: int | None
    times_s: list[float] = field(default_factory=list)  # for one transfer, in each block
    _operation_s: float = BLOCK_S
    _warm_ups_left: int = WARM_UPS
    _done: int = 0
    _batches: int = 0

    def next_blocks(self) -> list[int]:
        """The transfers in each block of the next batch."""
        if self._warm_ups_left:
            return [1]
        block = min(MOST_OPERATIONS, math.ceil(BLOCK_S / max(self._operation_s, 1e-9)))
        if self.iters is None:
            return [block] * (SLOW_BLOCKS if self._operation_s > SLOW_S else BLOCKS)
        left = self.iters - self._done
        count = max(left // block, math.ceil(left / MOST_OPERATIONS))
        return even_blocks(left, count, 4 * BLOCKS)

    def add(self, blocks: list[int], times_s: list[float]) -> None:
        if self._warm_ups_left:
            self._warm_ups_left -= 1
        else:
            self.times_s += times_s
            self._done += sum(blocks)
            self._batches += 1
        self._operation_s = median(self.times_s or times_s)

    @property
    def enough(self) -> bool:
        if self.iters is not None:
            return self._done >= self.iters
        return bool(self.times_s) and (self._batches >= MOST_BATCHES or (spread_pct(self.times_s) or 0) < STEADY_PCT)
