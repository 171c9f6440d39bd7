"""How much memory a rank may take, the one refusal of what does not fit, and the buffers that are cut from it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ccbench.collectives.definitions import Layout
from ccbench.core.dtypes import Dtype
from ccbench.core.errors import UsageError
from ccbench.core.text import joined
from ccbench.core.units import format_memory, format_size
from ccbench.hardware.host import free_memory_bytes
from ccbench.job.stage import Job
from ccbench.settings.resolve import Settings

_ACCELERATOR_RESERVE_BYTES = 2**29  # the library's own buffers, and the check's flags


@dataclass(frozen=True)
class Room:
    """The least that any rank has free. All ranks know it, so they refuse together."""

    free_bytes: int
    host: str
    on_cpu: bool

    @classmethod
    def agreed(cls, job: Job, host_memory: bool = False) -> "Room":
        on_cpu = host_memory or job.device.is_cpu
        own = free_memory_bytes() // job.local_size if on_cpu else _device_share_bytes(job)
        free, host = job.control.decide((own, job.me.host), min)
        return cls(free, host, on_cpu)

    def refusal(self, settings: Settings, key: str, needed_bytes: int, fitting: str, purpose: str = "") -> UsageError:
        """`fitting` is a value of the setting that would do."""
        each = "on each rank" if self.on_cpu else "on each device"
        lack = (
            f"needs {format_memory(needed_bytes)} {each} and {format_memory(self.free_bytes)} are free on {self.host}"
        )
        return settings.refuse(key, f"{joined(lack, purpose)}; {fitting} fits")

    def fitting_size(self, bytes_each: float) -> str:
        """The largest power of two that fits, where each unit of size needs so many bytes."""
        return format_size(2 ** max(0, int(self.free_bytes / bytes_each).bit_length() - 1))


def _device_share_bytes(job: Job) -> int:
    sharers = math.ceil(job.local_size / job.device.visible) if job.settings.share_device else 1
    return max(0, int(job.device.module.mem_get_info()[0]) // sharers - _ACCELERATOR_RESERVE_BYTES)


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
