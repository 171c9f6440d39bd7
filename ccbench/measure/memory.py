"""How much memory a rank may take."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import psutil

from ccbench.config.units import format_memory
from ccbench.job.join import Job

_ACCELERATOR_RESERVE_BYTES = 2**29  # the library's own buffers, and the check's flags


def free_bytes(job: Job) -> int:
    """This rank's share of what is free now."""
    if job.device.is_cpu:
        return host_free_bytes(job)
    sharers = -(-job.local_size // job.device.visible) if job.settings.share_device else 1
    return max(0, int(job.device.module.mem_get_info()[0]) // sharers - _ACCELERATOR_RESERVE_BYTES)


def host_free_bytes(job: Job) -> int:
    return min([psutil.virtual_memory().available, *cgroup_headrooms()]) // job.local_size


@dataclass(frozen=True)
class Room:
    """The least that any rank has free."""

    free_bytes: int
    host: str
    on_cpu: bool

    @classmethod
    def agreed(cls, job: Job) -> "Room":
        free, host = job.control.decide([free_bytes(job), job.me.host], min)
        return cls(free, host, job.device.is_cpu)

    def lack(self, needed_bytes: int) -> str:
        each = "for each rank" if self.on_cpu else "on each device"
        return (
            f"needs {format_memory(needed_bytes)} {each} and {format_memory(self.free_bytes)} are free on {self.host}"
        )


def cgroup_headrooms(root: Path = Path("/")) -> list[int]:
    """What each limit on this process's cgroup, or on one above it, has left. Idle file pages count as free."""
    headrooms = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            names = ("limit_in_bytes", "usage_in_bytes") if controllers else ("max", "current")
            for group in (Path(path), *Path(path).parents):
                folder = root / "sys/fs/cgroup" / controllers / group.relative_to("/")
                with contextlib.suppress(OSError, ValueError):
                    limit, used = (int((folder / f"memory.{name}").read_text()) for name in names)
                    stat = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                    droppable = int(stat.get("total_inactive_file", stat.get("inactive_file", 0)))
                    headrooms.append(max(0, limit - used + droppable))
    return headrooms
