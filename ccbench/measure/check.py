"""Prepares a rank's buffers with a pattern, judges every element of the output, and says why one is wrong."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ccbench.collectives import patterns
from ccbench.collectives.definitions import Piece
from ccbench.collectives.patterns import PERIOD, POISON, ExactReduction, Ramp
from ccbench.core.buffers import Bounded, Memory, Tile
from ccbench.core.dtypes import Dtype
from ccbench.measure.encoding import decoded, encoded
from ccbench.measure.memory import Buffers
from ccbench.results.records import Fault, RankInfo

_SHORTEST_TILE_BYTES = 2**16
_SEARCHED_BYTES = 2**24  # a wrong output is copied to the host and searched in parts of this size


def tile_of(period: NDArray[Any], memory: Memory) -> Tile:
    """Puts a pattern on the device, repeated to whole words. It is stored twice, so that it can start anywhere."""
    data = period.view(np.uint8)
    whole_words = 8 // math.gcd(8, len(data))
    repeats = whole_words * math.ceil(_SHORTEST_TILE_BYTES / (len(data) * whole_words))
    return Tile(memory.upload(np.tile(data, 2 * repeats)), repeats * len(data))


def wrong_elements(memory: Memory, check: Bounded) -> Iterator[NDArray[Any]]:
    """The indices of the wrong elements in a region of one set, part by part.

    It compares them as integers, which works because the bits of positive floats are ordered like their values.
    """
    region, width = check.region, check.element_bytes
    for at in range(0, region.nbytes, _SEARCHED_BYTES):
        part, low, high = region.part(at, _SEARCHED_BYTES), check.low.after(at), check.high.after(at)
        if memory.any_outside([Bounded(part, low, high, width)]):
            found = memory.download(part.pool, part.at, part.nbytes).view(f"i{width}")
            periods = (memory.download(tile.twice, tile.start, tile.period_bytes) for tile in (low, high))
            least, most = (np.resize(period.view(found.dtype), len(found)) for period in periods)
            yield at // width + np.flatnonzero((found < least) | (found > most))


class Oracle(Protocol):
    """Knows what each rank sends, and what must arrive.

    Ranks are numbered within the group. A source of None stands for the reduction of all ranks' inputs.
    """

    @property
    def input(self) -> Callable[[int], Tile]: ...

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        """The least and the most that may arrive: one and the same where it must be exact."""

    def explain(self, index: int, found: bytes, members: Sequence[int]) -> str:
        """A likely cause of a wrong element, or "". `found` has its bytes, and a few that follow them."""


class MovedBits:
    def __init__(self, dtype: Dtype, memory: Memory) -> None:
        self._dtype = dtype
        self._tile = _moved_tile(memory)

    def input(self, rank: int) -> Tile:
        return self._tile.after(patterns.moved_start_bytes(rank))

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        tile = self.input(source or 0)
        return tile, tile

    def explain(self, index: int, found: bytes, members: Sequence[int]) -> str:
        if len(found) < 4:
            return ""  # so few bytes match by chance
        data = patterns.moved_bytes().tobytes() * 2
        for rank, member in enumerate(members):
            start = (patterns.moved_start_bytes(rank) + index * self._dtype.size_bytes) % (len(data) // 2)
            if data.startswith(found, start):
                return f"it is rank {member}'s data, misplaced"
        return "it is data from another offset, misplaced" if len(found) >= 8 and found in data else ""


@lru_cache(maxsize=1)
def _moved_tile(memory: Memory) -> Tile:
    return tile_of(patterns.moved_bytes(), memory)


class ReducedValues:
    def __init__(self, pattern: ExactReduction, memory: Memory) -> None:
        self._pattern = pattern
        self.input = cache(lambda rank: tile_of(encoded(pattern.input(rank, np.arange(PERIOD)), pattern.dtype), memory))
        bits = encoded(pattern.expected(np.arange(PERIOD)), pattern.dtype)
        self._low = self._high = tile_of(bits, memory)
        if pattern.op == "avg" and pattern.dtype.floating:
            self._low = tile_of((bits - patterns.AVG_ULPS).clip(min=1), memory)
            self._high = tile_of(bits + patterns.AVG_ULPS, memory)

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        return self._low, self._high

    def explain(self, index: int, found: bytes, members: Sequence[int]) -> str:
        dtype = self._pattern.dtype
        for value, rank, fate in self._pattern.mistakes(index % PERIOD):
            if found.startswith(encoded([value], dtype).tobytes()):
                return f"rank {members[rank]}'s contribution {fate}"
        return ""


class RampValues:
    def __init__(self, ramp: Ramp, memory: Memory) -> None:
        self._ramp, self._memory = ramp, memory
        self.input = cache(lambda rank: tile_of(encoded(ramp.input(rank), ramp.dtype), memory))

    def bounds(self, source: int | None) -> tuple[Tile, Tile]:
        return self._reduced if source is None else (self.input(source), self.input(source))

    @cached_property
    def _reduced(self) -> tuple[Tile, Tile]:
        ramp, expected = self._ramp, self._ramp.expected()
        if not ramp.tolerance:
            tile = tile_of(encoded(expected, ramp.dtype), self._memory)
            return tile, tile
        # Each bound is the outermost bfloat16 that is still within the tolerance.
        least, most = (np.array(expected) / (1 + sign * ramp.tolerance) for sign in (1, -1))
        low, high = encoded(least, ramp.dtype), encoded(most, ramp.dtype)
        low += decoded(low, ramp.dtype) < least
        high -= decoded(high, ramp.dtype) > most
        return tile_of(low, self._memory), tile_of(high, self._memory)

    def explain(self, index: int, found: bytes, members: Sequence[int]) -> str:
        return ""  # too many mistakes give the same number


@lru_cache(maxsize=2)
def exact_oracle(dtype: Dtype, op: str | None, nranks: int, memory: Memory) -> Oracle:
    return ReducedValues(ExactReduction(dtype, op, nranks), memory) if op else MovedBits(dtype, memory)


@lru_cache(maxsize=2)
def ramp_oracle(dtype: Dtype, op: str | None, nranks: int, memory: Memory) -> Oracle:
    return RampValues(Ramp(dtype, op, nranks), memory)


@lru_cache(maxsize=1)
def _poison(memory: Memory) -> Tile:
    return tile_of(np.full(8, POISON, np.uint8), memory)


@dataclass(frozen=True)
class DataCheck:
    """`shift` moves the pattern along by so many elements; all ranks of the group must use the same."""

    buffers: Buffers
    oracle: Oracle
    members: Sequence[int]
    me: RankInfo
    shift: int = 0
    keeps_input: bool = False  # out of place, an input that was changed is wrong too

    def prepare(self, sets: slice, inputs_too: bool = True) -> None:
        """Poisons the outputs and fills the inputs, in that order, since in place they overlap."""
        buffers, memory = self.buffers, self.buffers.memory
        if not (buffers.in_place and buffers.inputs.nbytes >= buffers.outputs.nbytes):
            memory.fill(buffers.outputs.of_sets(sets), _poison(memory))
        if inputs_too or buffers.in_place:
            memory.fill(buffers.inputs.of_sets(sets), self._own_input)

    @property
    def _own_input(self) -> Tile:
        return self.oracle.input(self.members.index(self.me.rank)).after(self.shift * self.buffers.dtype.size_bytes)

    def _changed_input(self, sets: slice, name: str) -> Fault | None:
        if not self.keeps_input or self.buffers.in_place:
            return None
        buffers, tile = self.buffers, self._own_input
        every = Bounded(buffers.inputs.of_sets(sets), tile, tile, buffers.dtype.size_bytes)
        if not buffers.memory.any_outside([every]):
            return None
        by_set = (every._replace(region=every.region.of_sets(slice(n, n + 1))) for n in range(every.region.sets))
        check, indices = next((one, found) for one in by_set for found in wrong_elements(buffers.memory, one))
        fault = self._fault(name, len(indices), Piece(0, buffers.layout.send_count, None), check, int(indices[0]))
        return replace(fault, cause="this is its input, which must stay as it was")

    def _checks(self, sets: slice) -> list[Bounded]:
        width, outputs, checks = self.buffers.dtype.size_bytes, self.buffers.outputs.of_sets(sets), []
        for piece in self.buffers.layout.pieces:
            low, high = (
                tile.after((piece.source_at + self.shift) * width) for tile in self.oracle.bounds(piece.source)
            )
            checks.append(Bounded(outputs.part(piece.at * width, piece.count * width), low, high, width))
        return checks

    def judge(self, sets: slice, name: str) -> Fault | None:
        """The first wrong element in these sets, with the number of wrong elements in the same output."""
        memory = self.buffers.memory
        if not memory.any_outside(self._checks(sets)):
            return self._changed_input(sets, name)
        for which in range(self.buffers.sets)[sets]:
            pieces = zip(self.buffers.layout.pieces, self._checks(slice(which, which + 1)), strict=True)
            found = [
                (piece, check, int(indices[0]), len(indices))
                for piece, check in pieces
                for indices in wrong_elements(memory, check)
                if len(indices)
            ]
            if found:
                return self._fault(name, sum(count for *_, count in found), *found[0][:3])
        raise RuntimeError("an output was wrong and then right: it changed after its operation had ended")

    def _fault(self, name: str, wrong: int, piece: Piece, check: Bounded, index: int) -> Fault:
        memory, width = self.buffers.memory, check.element_bytes
        found = memory.download(*check.region.part(index * width, 16)[:3]).tobytes()
        tiles = (tile.after(index * width) for tile in (check.low, check.high))
        low, high = (memory.download(tile.twice, tile.start, width).tobytes() for tile in tiles)
        as_bits = piece.source is not None and name != "ramp"
        least, most, arrived = (self._shown(data, as_bits) for data in (low, high, found[:width]))
        flipped_bits = (int.from_bytes(low, "little") ^ int.from_bytes(found[:width], "little")).bit_count()
        if set(found[:width]) == {POISON}:
            cause = "nothing was written there"
        else:
            cause = self.oracle.explain(piece.source_at + self.shift + index, found, self.members)
            if flipped_bits == 1 and least == most and (wrong == 1 or not cause):
                # A lost or doubled contribution can look like a flipped bit, but it would show in every few elements.
                # So the other cause is ruled out, unless the buffer is too short to show that.
                is_too_short = piece.count < 2 * len(self.members)
                cause = f"one bit is flipped, or {cause}" if cause and is_too_short else "one bit is flipped"
        if arrived == least:
            cause = "it was wrong when first read, so the data was still arriving after the call had ended"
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

    def _shown(self, data: bytes, as_bits: bool) -> str:
        if as_bits:
            return "0x" + data[::-1].hex()
        return f"{decoded(np.frombuffer(data, np.uint8), self.buffers.dtype)[0].item():.17g}"
