"""Each pattern as tiles on the device: what a rank sends, what must arrive, and why an element may be wrong."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ccbench.collectives import patterns
from ccbench.collectives.patterns import PERIOD, ExactReduction, Ramp
from ccbench.core.dtypes import Dtype
from ccbench.measure.tiles import Tile, encoded


class Oracle(Protocol):
    """Ranks are numbered within the group; a source of None is the reduction of all."""

    def input(self, rank: int) -> Tile: ...

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        """The least and the most that may arrive: one and the same where it must be exact."""

    def explain(self, index: int, found: Tensor, members: Sequence[int]) -> str:
        """Why the input's element at this index may have arrived as `found`: its bytes, and a few that follow."""


class MovedBits:
    def __init__(self, dtype: Dtype, where: torch.device) -> None:
        self._dtype = dtype
        self._tile = _moved_tile(where)

    def input(self, rank: int) -> Tile:
        return self._tile.after(patterns.moved_start_bytes(rank))

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        tile = self.input(source or 0)
        return tile, tile

    def explain(self, index: int, found: Tensor, members: Sequence[int]) -> str:
        if len(found) < 4:
            return ""  # so few bytes match by chance
        data, wanted = patterns.moved_bytes().tobytes() * 2, found.numpy().tobytes()
        for rank, member in enumerate(members):
            start = (patterns.moved_start_bytes(rank) + index * self._dtype.size_bytes) % (len(data) // 2)
            if data.startswith(wanted, start):
                return f"it is rank {member}'s data, misplaced"
        return "it is data from another offset, misplaced" if len(wanted) >= 8 and wanted in data else ""


@lru_cache(maxsize=1)
def _moved_tile(where: torch.device) -> Tile:
    return Tile.of(torch.from_numpy(patterns.moved_bytes()), where)


class ReducedValues:
    def __init__(self, pattern: ExactReduction, where: torch.device) -> None:
        self._pattern, self._where = pattern, where
        self._inputs: dict[int, Tile] = {}
        bits = encoded(pattern.expected(np.arange(PERIOD)), pattern.dtype)
        self._low = self._high = Tile.of(bits, where)
        if pattern.op == "avg" and pattern.dtype.floating:
            self._low = Tile.of((bits - patterns.AVG_ULPS).clamp(min=1), where)
            self._high = Tile.of(bits + patterns.AVG_ULPS, where)

    def input(self, rank: int) -> Tile:
        if rank not in self._inputs:
            values = self._pattern.input(rank, np.arange(PERIOD))
            self._inputs[rank] = Tile.of(encoded(values, self._pattern.dtype), self._where)
        return self._inputs[rank]

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        return self._low, self._high

    def explain(self, index: int, found: Tensor, members: Sequence[int]) -> str:
        dtype = self._pattern.dtype
        for value, rank, fate in self._pattern.mistakes(index % PERIOD):
            if torch.equal(encoded([value], dtype).view(torch.uint8), found[: dtype.size_bytes]):
                return f"rank {members[rank]}'s contribution {fate}"
        return ""


class RampValues:
    def __init__(self, ramp: Ramp, where: torch.device) -> None:
        self._ramp, self._where = ramp, where
        self._inputs: dict[int, Tile] = {}

    def input(self, rank: int) -> Tile:
        if rank not in self._inputs:
            self._inputs[rank] = Tile.of(encoded(self._ramp.input(rank), self._ramp.dtype), self._where)
        return self._inputs[rank]

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        if source is not None:
            return self.input(source), self.input(source)
        ramp, expected = self._ramp, self._ramp.expected()
        if not ramp.tolerance:
            tile = Tile.of(encoded(expected, ramp.dtype), self._where)
            return tile, tile
        # Each bound is the outermost bfloat16 that is still within the tolerance.
        least, most = (torch.tensor(expected, dtype=torch.float64) / (1 + sign * ramp.tolerance) for sign in (1, -1))
        low, high = encoded(least, ramp.dtype), encoded(most, ramp.dtype)
        low += low.view(torch.bfloat16) < least
        high -= (high.view(torch.bfloat16) > most).short()
        return Tile.of(low, self._where), Tile.of(high, self._where)

    def explain(self, index: int, found: Tensor, members: Sequence[int]) -> str:
        return ""  # too many mistakes give the same number


@lru_cache(maxsize=2)
def exact(dtype: Dtype, op: str | None, nranks: int, where: torch.device) -> Oracle:
    return ReducedValues(ExactReduction(dtype, op, nranks), where) if op else MovedBits(dtype, where)


@lru_cache(maxsize=2)
def ramp(dtype: Dtype, op: str | None, nranks: int, where: torch.device) -> Oracle:
    return RampValues(Ramp(dtype, op, nranks), where)
