"""How much memory a rank may take, the error for a size that does not fit, and the buffers that are cut from a pool."""

import math
from dataclasses import dataclass

from ccbench.collectives.definitions import Layout
from ccbench.core.buffers import Buffer, Memory, Region
from ccbench.core.dtypes import Dtype
from ccbench.core.errors import UsageError
from ccbench.core.text import joined
from ccbench.core.units import format_memory, format_size
from ccbench.hardware.host import free_memory_bytes
from ccbench.job.stage import Job
from ccbench.settings.resolve import Settings

_ACCELERATOR_RESERVE_BYTES = 2**29  # the library's own buffers, and the check's flags


@dataclass(frozen=True)
class FreeMemory:
    """The least that any rank has free. All ranks know it, so they refuse together."""

    free_bytes: int
    host: str
    on_cpu: bool

    @classmethod
    def agreed(cls, job: Job, host_memory: bool = False) -> "FreeMemory":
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

    def fitting_count(self, bytes_each: float) -> int:
        """The largest power of two that fits, where each unit needs so many bytes."""
        return 1 << max(0, int(self.free_bytes / bytes_each).bit_length() - 1)

    def fitting_size(self, bytes_each: float) -> str:
        return format_size(self.fitting_count(bytes_each))


def _device_share_bytes(job: Job) -> int:
    sharers = math.ceil(job.local_size / job.device.visible) if job.settings.share_device else 1
    return max(0, job.device.memory.free_bytes() // sharers - _ACCELERATOR_RESERVE_BYTES)


MOST_SETS = 33
_ALIGN_BYTES = 512


def _aligned(nbytes: int) -> int:
    return max(1, -(-nbytes // _ALIGN_BYTES)) * _ALIGN_BYTES


def set_bytes(layout: Layout, dtype: Dtype, in_place: bool, unalign: int = 0) -> int:
    """The room that one set of buffers takes."""
    sides = [_aligned((count + unalign) * dtype.size_bytes) for count in (layout.send_count, layout.recv_count)]
    return max(sides) if in_place else sum(sides)


@dataclass(frozen=True)
class Buffers:
    """Several sets of buffers in one pool, each with an input and an output. Operations take the sets in turn."""

    memory: Memory
    layout: Layout
    dtype: Dtype
    in_place: bool
    inputs: Region
    outputs: Region

    @classmethod
    def cut(
        cls,
        memory: Memory,
        pool: Buffer,
        layout: Layout,
        dtype: Dtype,
        in_place: bool,
        most_sets: int = MOST_SETS,
        unalign: int = 0,
    ) -> "Buffers":
        """`unalign` moves each buffer off its alignment by so many elements."""
        stride, width = set_bytes(layout, dtype, in_place, unalign), dtype.size_bytes
        sets = min(most_sets, pool.nbytes // stride)
        send_at, recv_at = 0, _aligned((layout.send_count + unalign) * width)
        if in_place:
            send_at, recv_at = layout.send_at * width, layout.recv_at * width
        inputs = Region(pool, send_at + unalign * width, layout.send_count * width, sets, stride)
        outputs = Region(pool, recv_at + unalign * width, layout.recv_count * width, sets, stride)
        return cls(memory, layout, dtype, in_place, inputs, outputs)

    @property
    def sets(self) -> int:
        return self.inputs.sets

    def pairs(self) -> list[tuple[Buffer, Buffer]]:
        """The input and the output of each set, in the dtype."""

        def typed(side: Region, which: int) -> Buffer:
            count = side.nbytes // self.dtype.size_bytes
            return self.memory.typed(side.pool, side.at + which * side.stride, count, self.dtype)

        return [(typed(self.inputs, which), typed(self.outputs, which)) for which in range(self.sets)]
