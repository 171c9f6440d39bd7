"""What Linux says of this host: its NICs, the memory that is free, and how long a process waited for a CPU."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from ccbench.hardware.rdma import SYSFS, ports, read_file
from ccbench.results.records import Nic


def nics(sysfs: Path = SYSFS) -> tuple[Nic, ...]:
    found = [Nic(name=port.name, rate_Gbps=port.rate_Gbps, kind="infiniband") for port in ports(sysfs)]
    for name, stats in sorted(psutil.net_if_stats().items()):
        # Bridges and the like have no device behind them, but a container's only link is of that kind too.
        if stats.isup and ((sysfs / "class/net" / name / "device").exists() or name.startswith(("eth", "en", "net"))):
            found.append(Nic(name=name, rate_Gbps=_ethernet_Gbps(sysfs / "class/net" / name)))
    return tuple(found)


def _ethernet_Gbps(interface: Path) -> float | None:
    try:
        return max(0, int((interface / "speed").read_text())) / 1000 or None
    except (OSError, ValueError):
        return None


def free_memory_bytes() -> int:
    return min([psutil.virtual_memory().available, *cgroup_headrooms()])


def cgroup_folders(controller: str, root: Path = Path("/")) -> Iterator[tuple[Path, bool]]:
    """Of this process's cgroup and of those above it, each with whether it is of version 1."""
    for line in read_file(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for group in (Path(path), *Path(path).parents):
                yield root / "sys/fs/cgroup" / controllers / group.relative_to("/"), bool(controllers)


def cgroup_headrooms(root: Path = Path("/")) -> list[int]:
    """What each limit on this process's cgroup, or on one above it, has left. Idle file pages count as free."""
    headrooms = []
    for folder, is_version_1 in cgroup_folders("memory", root):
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
