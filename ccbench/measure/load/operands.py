"""Two noisy matrices whose product is known exactly, in whatever order a device adds.

Nearly all terms of the inner dimension come in pairs that cancel, x * y and x * -y, with random integers x and y.
They toggle the multipliers and accumulators as real data does, and so draw real power. Sixteen small terms are left:

    [X  X  S] @ [Y; -Y; T] = S @ T

The host computes S @ T with integers. No partial sum reaches 2^24, so single precision holds each exactly, and no
element of the product is above 256, so bfloat16 does too. Nothing is ever rounded, and an error in any term shows.
The terms are shuffled, so that a faulty multiplier does not get both of a pair and cancel its own error.
"""

import zlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LEFT_OVER = 16
_LARGEST = ((255, 15), (63, 63), (15, 255))  # of x and y: each uses all 8 bits of bfloat16 in a third of the terms
MOST_DEPTH = 8192  # 4088 pairs of at most 63 * 63 stay under 2^24


class GemmShape(NamedTuple):
    side: int  # of the square product
    depth: int  # the inner dimension

    @property
    def flop(self) -> int:
        return 2 * self.side**2 * self.depth

    def __str__(self) -> str:
        return f"{self.side} x {self.side} x {self.depth}"


class ExactOperands(NamedTuple):
    """product = left.T @ right. Both operands are depth x side."""

    left: NDArray[np.int16]
    right: NDArray[np.int16]
    product: NDArray[np.int16]


@lru_cache(maxsize=1)
def operands(shape: GemmShape) -> ExactOperands:
    """The same on every rank."""
    assert shape.depth <= MOST_DEPTH
    random = np.random.RandomState(0)  # whose numbers, unlike a Generator's, no release of numpy changes
    pairs = (shape.depth - _LEFT_OVER) // 2
    left, right = (np.empty((shape.depth, shape.side), np.int16) for _ in range(2))
    places = random.permutation(shape.depth)
    for kind, largest in enumerate(_LARGEST):
        ones, others = (places[half * pairs : (half + 1) * pairs][kind :: len(_LARGEST)] for half in range(2))
        x, y = (random.randint(-most, most + 1, (len(ones), shape.side), np.int16) for most in largest)
        left[ones], left[others], right[ones], right[others] = x, x, y, -y
    # Fifteen odd terms and an even one make every element odd. So none is zero, which could come out as +0 or -0.
    s, t = (random.choice(np.array([-3, -1, 1, 3], np.int16), (_LEFT_OVER, shape.side)) for _ in range(2))
    s[0] *= 2
    left[places[2 * pairs :]], right[places[2 * pairs :]] = s, t
    return ExactOperands(left, right, np.einsum("ki,kj->ij", s, t))


class FirstProduct(NamedTuple):
    wrong: int  # elements that are not those of the exact product
    checksum: int

    @classmethod
    def of(cls, found: NDArray[Any], exact: NDArray[np.int16]) -> "FirstProduct":
        return cls(int(np.count_nonzero(found != exact)), zlib.crc32(found.data))
