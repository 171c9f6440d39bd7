"""Fills and compares buffers by broadcasting one period of a pattern, in words of eight bytes where they align.

A region is a matrix of bytes with a row for each set of buffers; every row holds the same.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ccbench.core.dtypes import Dtype

WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SHORTEST_BYTES = 2**12
# The flags of one comparison: little beside the buffers on an accelerator, and within the cache on a CPU.
_MOST_FLAGS = {True: 2**19, False: 2**26}


def encoded(values: Any, dtype: Dtype) -> Tensor:
    """Whole numbers or floats, rounded to the dtype, as signed integers of its width."""
    if dtype.floating:
        rounded = torch.from_numpy(np.asarray(values, dtype=np.float64)).to(getattr(torch, dtype.torch_name))
        return rounded.view(WORDS[dtype.size_bytes])
    return torch.from_numpy(np.asarray(values).astype(f"i{dtype.size_bytes}"))


def decoded(bits: Tensor, dtype: Dtype) -> Sequence[float]:
    values = bits.cpu().contiguous().view(getattr(torch, dtype.torch_name))
    return (values.double() if dtype.floating else values).tolist()


@dataclass(frozen=True)
class Tile:
    """An endless sequence of bytes, from some point on."""

    twice: Tensor  # two periods, so that one period from any point is a slice
    start: int = 0

    @classmethod
    def of(cls, period: Tensor, where: torch.device) -> "Tile":
        data = period.contiguous().view(torch.uint8)
        whole_words = 8 // math.gcd(8, len(data))
        repeats = whole_words * math.ceil(_SHORTEST_BYTES / (len(data) * whole_words))
        return cls(data.to(where).repeat(2 * repeats))

    def after(self, nbytes: int) -> "Tile":
        return Tile(self.twice, (self.start + nbytes) % (len(self.twice) // 2))

    @property
    def period(self) -> Tensor:
        return self.twice[self.start : self.start + len(self.twice) // 2]


def _blocks(region: Tensor, tile: Tile, word_bytes: int | None = None) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The region in parts of shape (sets, periods, words), each with its first byte and the pattern to match."""
    pattern = tile.period
    (sets, nbytes), length = region.shape, len(pattern)
    if nbytes >= length and tile.start % 8:
        pattern = pattern.clone()  # realigns it
    at = 0
    while at < nbytes:
        width = min(length, nbytes - at)
        word = word_bytes or math.gcd(8, width, region.storage_offset(), region.stride(0), pattern.storage_offset())
        periods = min((nbytes - at) // width, max(1, _MOST_FLAGS[region.is_cpu] * word // (width * sets)))
        part = region[:, at : at + periods * width].view(WORDS[word]).view(sets, periods, width // word)
        yield at, part, pattern[:width].view(WORDS[word])
        at += periods * width


def fill(region: Tensor, tile: Tile) -> None:
    for _, part, pattern in _blocks(region, tile):
        part.copy_(pattern)


def _any(flags: Tensor) -> Tensor:
    # On a CPU, `any` is not vectorised.
    return flags.view(torch.uint8).max().bool() if flags.is_cpu else flags.any()


def differences(region: Tensor, tile: Tile) -> list[Tensor]:
    """Flags on the device, of which one is set if any byte differs; reading them is the caller's one wait."""
    return [_any(part != pattern) for _, part, pattern in _blocks(region, tile)]


def outside(region: Tensor, low: Tile, high: Tile, element_bytes: int) -> tuple[int, int, int]:
    """In the first set found to have elements outside the bounds: how many, which set, and the first one's index.

    The bits of positive floats are ordered as their values, so integers serve for every dtype.
    """
    count, first = 0, (0, 0)
    bounded = zip(_blocks(region, low, element_bytes), _blocks(region, high, element_bytes), strict=True)
    for (at, part, least), (_, _, most) in bounded:
        flags = (part < least).logical_or_(part > most).flatten(1)
        if _any(flags):
            if not count:
                which, index = divmod(int(flags.view(torch.uint8).argmax()), flags.shape[1])
                first = which, at // element_bytes + index
            count += sum(int(some.count_nonzero()) for some in flags[first[0]].split(2**22))
    return count, *first
