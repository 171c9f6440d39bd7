"""What the ranks send and what must come out: periodic sequences, in closed form at any rank count.

An input is a function of the rank and the slot, which is the element's index modulo the pattern's period.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbench.core.dtypes import Dtype

Numbers = NDArray[Any]
PERIOD = 65521  # a prime, so that no power-of-two displacement goes unseen
# The pattern moves by so many elements from row to row, so that what an earlier row left is never right. A multiple of
# 16 keeps the tiles aligned.
SHIFT = 7919 * 16
RAMP_PERIOD = 13
POISON = 0xA5  # the byte that outputs hold before an operation; the exact pattern never gives a whole element of it
AVG_ULPS = 2  # libraries multiply by a rounded 1/n
_RANK_STRIDE = 25033  # near PERIOD over the golden ratio squared, so that neighbours start far apart
_LARGEST_VALUE = 2**20


@cache
def noise() -> NDArray[np.uint64]:
    """SplitMix64's finaliser over one period: the same on every host, whatever its numpy."""
    bits: Numbers = np.arange(1, PERIOD + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits


def moved_bytes() -> NDArray[np.uint8]:
    """One period of the exact pattern for data that is only moved. Each rank starts elsewhere in it."""
    data = noise().view(np.uint8)
    return np.where(data == POISON, np.uint8(POISON ^ 0xFF), data)


def moved_start_bytes(rank: int) -> int:
    return rank * _RANK_STRIDE % PERIOD * 8


@dataclass(frozen=True)
class ExactReduction:
    """At each slot at most two ranks hold other than the neutral value, so that no order of reduction rounds.

    On four ranks, the inputs of a sum at one slot might be 0, 5, 0 and 8. It must give exactly 13. One value is odd
    and the other even, so each mistake has a result of its own: 8 if rank 1 was lost, and 18 if it counted twice.
    """

    dtype: Dtype
    op: str
    nranks: int

    @property
    def _limit(self) -> int:
        """All inputs stay below this, so that the type holds every result exactly."""
        if self.dtype.floating:
            return min(self.dtype.exact_to, _LARGEST_VALUE)
        return 128 if self.dtype.size_bytes == 1 else _LARGEST_VALUE  # and so no result looks like the poison

    @property
    def neutral(self) -> int:
        return {"sum": 0, "avg": 0, "prod": 1, "max": 1, "min": self._limit - 1}[self.op]

    @property
    def shows_lost_rank(self) -> bool:
        """An integer average of more ranks than the type can count is 0, whoever is lost."""
        return self.op != "avg" or self.dtype.floating or self.nranks < self._limit

    def contributions(self, slots: Numbers) -> list[tuple[Numbers, Numbers]]:
        """The ranks whose input counts at these slots, each with its values. The first is rank slot % nranks."""
        n, half = self.nranks, self._limit // 2
        # Three independent random numbers for each slot: two for the values, and one to choose the second rank.
        one, two, three = ((noise()[slots] >> np.uint64(21 * part)).astype(np.int64) % 2**21 for part in range(3))
        if self.op == "sum":
            values = [1 + 2 * (one % (half // 2)), 2 + 2 * (two % (half // 2))]
        elif self.op == "prod":
            values = [3 + 2 * (one % 3), 2 + 2 * (two % 2)]
        elif self.op in ("min", "max"):
            values = [2 + one % (self._limit - 3)]
        elif self.dtype.floating:
            # Scaled towards n, so that the average is not lost below the type's smallest numbers.
            values = [(1 + one % min(half, 1024)) * 2 ** min(n.bit_length() - 1, 5)]
        else:  # a multiple of n, so that an integer average is exact
            values = [(1 + one % max(1, (min(self._limit, 128 * n) - 1) // n)) * (n if self.shows_lost_rank else 1)]
        ranks = [slots % n, (slots + 1 + three % max(1, n - 1)) % n]
        return list(zip(ranks, values[:n], strict=False))

    def input(self, rank: int, slots: Numbers) -> Numbers:
        held = np.full(len(slots), self.neutral, dtype=np.int64)
        for ranks, values in self.contributions(slots):
            held = np.where(ranks == rank, values, held)
        return held

    def expected(self, slots: Numbers) -> Numbers:
        return np.asarray(self._combined([values for _, values in self.contributions(slots)]))

    def _combined(self, values: list[Any]) -> Any:
        if not values:
            return self.neutral
        if self.op == "avg":
            return sum(values) / self.nranks if self.dtype.floating else sum(values) // self.nranks
        if self.op in ("min", "max"):
            return values[0]  # only one rank contributes
        return sum(values) if self.op == "sum" else math.prod(values)

    def mistakes(self, slot: int) -> list[tuple[float, int, str]]:
        """What a slot would hold after each known mistake: the value, the rank, and the fate of its contribution."""
        contributing = [(int(ranks[0]), int(values[0])) for ranks, values in self.contributions(np.array([slot]))]
        found = []
        for rank, value in contributing:
            others = [other for whose, other in contributing if whose != rank]
            found.append((self._combined(others), rank, "is missing"))
            found.append((self._combined([*others, value, value]), rank, "was counted twice"))
        return found


@dataclass(frozen=True)
class Ramp:
    """hccl_demo's input: rank + nranks * (index mod 13). With no op, the data is only moved."""

    dtype: Dtype
    op: str | None
    nranks: int

    def input(self, rank: int) -> list[int]:
        return [rank + self.nranks * slot for slot in range(RAMP_PERIOD)]

    def _column(self, slot: int) -> range:
        """The inputs of all ranks at one slot."""
        return range(self.nranks * slot, self.nranks * (slot + 1))

    def _total(self, slot: int) -> int:
        return self.nranks * (self._column(slot)[0] + self._column(slot)[-1]) // 2

    @property
    def tolerance(self) -> float:
        """Relative to the output, as in hccl_demo. Past 32 ranks a healthy ring rounds by more than this."""
        if self.dtype.name == "bfloat16" and self.op == "sum" and 1 < self.nranks <= 32:
            return min(self.nranks, 8) / 256
        return 0.0

    @property
    def can_judge(self) -> bool:
        """Whether every partial result is representable, in whatever order they come."""
        n, last = self.nranks, RAMP_PERIOD - 1
        if self.op == "avg" and self.dtype.floating and n & (n - 1):
            return False
        if self.op == "prod":
            return n <= 16 and math.prod(self._column(last)) <= self.dtype.exact_to
        largest = self._total(last) if self.op in ("sum", "avg") else self._column(last)[-1]
        return bool(self.tolerance) or largest <= self.dtype.exact_to

    def expected(self) -> list[float]:
        def reduced(slot: int) -> float:
            if self.op == "avg":
                return self._total(slot) / self.nranks if self.dtype.floating else self._total(slot) // self.nranks
            if self.op == "prod":
                return math.prod(self._column(slot))
            if self.op == "sum":
                return self._total(slot)
            return self._column(slot)[0 if self.op == "min" else -1]

        return [reduced(slot) for slot in range(RAMP_PERIOD)]
