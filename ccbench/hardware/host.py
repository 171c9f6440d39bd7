"""What Linux says of this host: its network interfaces, its free memory, and how long a process waited for a CPU."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from ccbench.hardware.ports import ethernet_Gbps
from ccbench.hardware.sysfs import read_file, system_path
from ccbench.results.records import Nic


def interfaces() -> list[Nic]:
    """The Ethernet interfaces that are up.

    Bridges and the like are left out, since they have no device behind them. A container's only link has none either,
    so it is recognised by its name.
    """
    up = sorted(name for name, stats in psutil.net_if_stats().items() if stats.isup)
    real = (n for n in up if system_path("sys/class/net", n, "device").exists() or n.startswith(("eth", "en", "net")))
    return [Nic(name=name, rate_Gbps=ethernet_Gbps(name)) for name in real]


def free_memory_bytes() -> int:
    return min([psutil.virtual_memory().available, *cgroup_headrooms()])


def cgroup_folders(controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of this process's cgroup and of those above it, each with whether it is a cgroup v1."""
    for line in read_file(system_path("proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for group in (Path(path), *Path(path).parents):
                yield system_path("sys/fs/cgroup", controllers) / group.relative_to("/"), bool(controllers)


def cgroup_headrooms() -> list[int]:
    """What each limit on this process's cgroup, or on one above it, has left. Idle file pages count as free."""
    headrooms = []
    for folder, is_version_1 in cgroup_folders("memory"):
        names = ("limit_in_bytes", "usage_in_bytes") if is_version_1 else ("max", "current")
        with contextlib.suppress(OSError, ValueError):
            limit, used = (int((folder / f"memory.{name}").read_text()) for name in names)
            stat = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
            droppable = int(stat.get("total_inactive_file", stat.get("inactive_file", 0)))
            headrooms.append(max(0, limit - used + droppable))
    return headrooms


def run_queue_delays_s() -> dict[str, float]:
    """For each thread of this process, how long it has been ready to run and without a CPU, where the kernel says."""
    delays_s = {}
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            delays_s[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return delays_s
