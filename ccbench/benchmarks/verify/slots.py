"""Where a case's buffers lie on one rank. Each call has a slot: guard, input, guard, output, guard."""

import random
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ccbench.benchmarks.verify.case import Call, Case
from ccbench.collectives.definitions import Layout, Piece, Shape
from ccbench.core.buffers import Buffer
from ccbench.core.communicator import Communicator, Launch

ALIGN_BYTES = 512
GUARD_BYTES = 2048


class Slot(NamedTuple):
    """Places are in bytes from the start of the first slot. Only a skewed case has other places on other ranks."""

    call: Call
    shape: Shape
    layout: Layout
    start: int
    stop: int
    input_at: int
    output_at: int
    splits: tuple[list[int], list[int]] | None = None  # what all_to_allv sends to each rank, and receives

    @property
    def input(self) -> slice:
        return slice(self.input_at, self.input_at + self.layout.send_count * self.shape.element_bytes)

    @property
    def output(self) -> slice:
        return slice(self.output_at, self.output_at + self.layout.recv_count * self.shape.element_bytes)

    def place_of(self, piece: Piece) -> slice:
        at = self.output_at + piece.at * self.shape.element_bytes
        return slice(at, at + piece.count * self.shape.element_bytes)

    def bind(self, case: Case, comm: Communicator, send: Buffer, recv: Buffer) -> Launch:
        if self.splits:
            return comm.all_to_allv(send, recv, *self.splits)
        return case.collective.bind(comm, send, recv, self.shape)


def slots_of(case: Case, rank: int) -> list[Slot]:
    """A slot for each call. `rank` is a place in the case's group."""
    width = case.element_bytes
    pairs = _pairs(case) if case.test == "send_recv" and case.uneven else None
    has_offsets = not case.skewed or rank % 2 == 1 or case.nranks == 1
    shifted = width if has_offsets else 0
    slots: list[Slot] = []
    for call in case.each_call():
        if not slots or (call.count, call.root) != (slots[-1].call.count, slots[-1].call.root):
            shape = Shape(call.count, width, case.nranks, rank, call.root, case.op, pairs)
            if case.test == "all_to_allv":
                layout, splits = _split(case, shape)
            else:
                layout, splits = case.collective.layout(shape), None
        room = (call.count * case.shares + max(case.input_offset, case.output_offset)) * width
        room += -room % ALIGN_BYTES + GUARD_BYTES
        start = slots[-1].stop if slots else 0
        first = start + GUARD_BYTES + case.input_offset * shifted
        if case.placement == "in":
            stop, places = start + GUARD_BYTES + room, (first + layout.send_at * width, first + layout.recv_at * width)
        else:
            second = start + GUARD_BYTES + room + case.output_offset * shifted
            stop, places = start + GUARD_BYTES + 2 * room, (first, second)
        slots.append(Slot(call, shape, layout, start, stop, *places, splits))
    return slots


def _pairs(case: Case) -> tuple[tuple[int, int], ...]:
    """(sender, receiver) pairs. Most ranks receive from a random rank, so some send to several and some to none."""
    draw = random.Random(case.seed)
    pairs = [(draw.randrange(case.nranks), target) for target in range(case.nranks)]
    return (pairs[0], *(pair for pair in pairs[1:] if draw.random() < 0.8))


def _split(case: Case, shape: Shape) -> tuple[Layout, tuple[list[int], list[int]]]:
    """Uneven splits run from nothing to the count. Some ranks send nothing at all, and some receive nothing."""
    counts = np.full((shape.nranks, shape.nranks), shape.count)
    if case.uneven:
        draw = np.random.default_rng(case.seed)
        counts = np.ceil(counts * draw.uniform(-0.3, 1.2, counts.shape).clip(0, 1)).astype(int)
        counts[draw.random(shape.nranks) < 0.1, :] = 0
        counts[:, draw.random(shape.nranks) < 0.1] = 0
    sends, recvs = counts[shape.rank].tolist(), counts[:, shape.rank].tolist()
    sent_before = counts[:, : shape.rank].sum(1).tolist()
    starts = [0, *accumulate(recvs)]
    pieces = tuple(Piece(starts[peer], recvs[peer], peer, sent_before[peer]) for peer in range(shape.nranks))
    return Layout(sum(sends), sum(recvs), pieces), (sends, recvs)
