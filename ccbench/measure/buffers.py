"""One allocation serves every row, cut into sets of buffers that the operations take in turn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ccbench.collectives.definitions import Layout
from ccbench.core.dtypes import Dtype

MOST_SETS = 33
_ALIGN_BYTES = 512


def _aligned(nbytes: int) -> int:
    return max(1, -(-nbytes // _ALIGN_BYTES)) * _ALIGN_BYTES


def set_bytes(layout: Layout, dtype: Dtype, in_place: bool) -> int:
    sides = [_aligned(count * dtype.size_bytes) for count in (layout.send_count, layout.recv_count)]
    return max(sides) if in_place else sum(sides)


@dataclass(frozen=True)
class Buffers:
    """`inputs` and `outputs` are regions of bytes, with a row for each set."""

    layout: Layout
    dtype: Dtype
    in_place: bool
    inputs: Tensor
    outputs: Tensor

    @classmethod
    def cut(cls, pool: Tensor, layout: Layout, dtype: Dtype, in_place: bool, most_sets: int = MOST_SETS) -> "Buffers":
        stride, width = set_bytes(layout, dtype, in_place), dtype.size_bytes
        sets = min(most_sets, len(pool) // stride)
        matrix = pool[: sets * stride].view(sets, stride)
        send_bytes, recv_bytes = layout.send_count * width, layout.recv_count * width
        send_at, recv_at = (layout.send_at * width, layout.recv_at * width) if in_place else (0, _aligned(send_bytes))
        inputs, outputs = matrix[:, send_at : send_at + send_bytes], matrix[:, recv_at : recv_at + recv_bytes]
        return cls(layout, dtype, in_place, inputs, outputs)

    @property
    def sets(self) -> int:
        return len(self.inputs)

    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        """The input and the output of each set, in the dtype."""
        dtype = getattr(torch, self.dtype.torch_name)
        return list(zip(self.inputs.view(dtype), self.outputs.view(dtype), strict=True))
