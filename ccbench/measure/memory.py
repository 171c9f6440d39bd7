"""How much memory a rank may take, and the one refusal of what does not fit."""

import math
from dataclasses import dataclass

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
