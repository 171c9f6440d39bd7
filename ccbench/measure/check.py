"""Prepares a rank's buffers with a pattern, judges every element of the output, and says why one is wrong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ccbench.collectives import patterns
from ccbench.collectives.definitions import Piece
from ccbench.collectives.patterns import PERIOD, POISON, ExactReduction, Ramp
from ccbench.core.dtypes import Dtype
from ccbench.measure import tiles
from ccbench.measure.memory import Buffers
from ccbench.measure.tiles import Tile, encoded
from ccbench.results.records import Fault, RankInfo


class Oracle(Protocol):
    """Ranks are numbered within the group; a source of None is the reduction of all."""

    @property
    def input(self) -> Callable[[int], Tile]: ...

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
        self._pattern = pattern
        self.input = cache(lambda rank: Tile.of(encoded(pattern.input(rank, np.arange(PERIOD)), pattern.dtype), where))
        bits = encoded(pattern.expected(np.arange(PERIOD)), pattern.dtype)
        self._low = self._high = Tile.of(bits, where)
        if pattern.op == "avg" and pattern.dtype.floating:
            self._low = Tile.of((bits - patterns.AVG_ULPS).clamp(min=1), where)
            self._high = Tile.of(bits + patterns.AVG_ULPS, where)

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
        self.input = cache(lambda rank: Tile.of(encoded(ramp.input(rank), ramp.dtype), where))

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
def exact_oracle(dtype: Dtype, op: str | None, nranks: int, where: torch.device) -> Oracle:
    return ReducedValues(ExactReduction(dtype, op, nranks), where) if op else MovedBits(dtype, where)


@lru_cache(maxsize=2)
def ramp_oracle(dtype: Dtype, op: str | None, nranks: int, where: torch.device) -> Oracle:
    return RampValues(Ramp(dtype, op, nranks), where)


@dataclass(frozen=True)
class DataCheck:
    """`shift` moves the pattern along by so many elements; all ranks of the group must use the same."""

    buffers: Buffers
    oracle: Oracle
    members: Sequence[int]
    me: RankInfo
    shift: int = 0

    def prepare(self, sets: slice, inputs_too: bool = True) -> None:
        """Poisons the outputs and fills the inputs, in that order, since in place they overlap."""
        buffers = self.buffers
        if not (buffers.in_place and buffers.inputs.shape[1] >= buffers.outputs.shape[1]):
            buffers.outputs[sets].fill_(POISON)
        if inputs_too or buffers.in_place:
            own = self.oracle.input(self.members.index(self.me.rank))
            tiles.fill(buffers.inputs[sets], own.after(self.shift * buffers.dtype.size_bytes))

    def judge(self, sets: slice, name: str) -> Fault | None:
        """The first wrong element in these sets, with the count of all in its output."""
        width = self.buffers.dtype.size_bytes
        parts, flags, tolerant = [], [], False
        for piece in self.buffers.layout.pieces:
            region = self.buffers.outputs[sets, piece.at * width : (piece.at + piece.count) * width]
            low, high = self.oracle.bounds(piece.source)
            skip = (piece.source_at + self.shift) * width
            parts.append((piece, region, low.after(skip), high.after(skip)))
            tolerant = low is not high
            flags += [] if tolerant else tiles.differences(region, low.after(skip))
        if not tolerant and not (flags and (flags[0] if len(flags) == 1 else torch.stack(flags).any())):
            return None
        findings = [
            (tiles.outside(region, low, high, width), piece, region, low, high) for piece, region, low, high in parts
        ]
        wrong = sum(finding[0][0] for finding in findings)
        for (count, which, index), piece, region, low, high in findings:
            if count:
                found = region[which, index * width :][:16].cpu()
                return self._fault(name, wrong, piece, index, found, (low, high))
        return None

    def _fault(self, name: str, wrong: int, piece: Piece, index: int, found: Tensor, bounds: Sequence[Tile]) -> Fault:
        width = self.buffers.dtype.size_bytes
        low, high = (tile.after(index * width).period[:width].cpu() for tile in bounds)
        as_bits = piece.source is not None and name != "ramp"
        least, most, arrived = (self._shown(data, as_bits) for data in (low, high, found[:width]))
        flipped = int.from_bytes((low ^ found[:width]).numpy().tobytes(), "little").bit_count()
        if bool((found[:width] == POISON).all()):
            cause = "nothing was written there"
        else:
            cause = self.oracle.explain(piece.source_at + self.shift + index, found, self.members)
            if flipped == 1 and least == most:
                cause = f"{cause}, or one bit is flipped" if cause else "one bit is flipped"
        if piece.source is not None:
            cause = f"it should have come from rank {self.members[piece.source]}" + (f", but {cause}" if cause else "")
        return Fault(
            rank=self.me.rank,
            host=self.me.host,
            check=name,
            offset=piece.at + index,
            expected=least if least == most else f"{least} to {most}",
            found=arrived,
            wrong=wrong,
            cause=cause,
        )

    def _shown(self, data: Tensor, as_bits: bool) -> str:
        if as_bits:
            return "0x" + data.flip(0).numpy().tobytes().hex()
        return f"{tiles.decoded(data.clone(), self.buffers.dtype)[0]:.17g}"
