"""Prepares one rank's buffers with a pattern, and judges every element that the operation left."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ccbench.collectives.definitions import Piece
from ccbench.collectives.patterns import POISON
from ccbench.measure import tiles
from ccbench.measure.buffers import Buffers
from ccbench.measure.oracles import Oracle
from ccbench.measure.tiles import Tile
from ccbench.results.records import Fault, RankInfo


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
