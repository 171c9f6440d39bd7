"""Binds a worker to the CPUs and memory near its device, within what the launcher allowed."""

import contextlib
import ctypes
import os
from pathlib import Path

_PCI = Path("/sys/bus/pci/devices")
_DEFAULT_POLICY = 0


def bind_near(pci: str, root: Path = _PCI) -> int | None:
    """The NUMA node that the process is now bound to, or None where it was left as it was."""
    try:
        node = int((root / pci / "numa_node").read_text())
        near = _cpus((root / pci / "local_cpulist").read_text()) & os.sched_getaffinity(0)
    except (OSError, ValueError):
        return None
    if not pci or node < 0 or not near:
        return None
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), near)
    with contextlib.suppress(OSError):  # without libnuma, pages still land where they are first touched
        _prefer_memory(node)
    return node


def _cpus(text: str) -> set[int]:
    spans = (part.partition("-") for part in text.strip().split(",") if part)
    return {cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1)}


def _prefer_memory(node: int) -> None:
    """Preferred, not forced, so that a full node is no failure. A policy of numactl or srun --mem-bind stays."""
    numa, policy = ctypes.CDLL("libnuma.so.1"), ctypes.c_int()
    nothing = ctypes.c_ulong(0)
    if numa.get_mempolicy(ctypes.byref(policy), None, nothing, None, nothing) == 0 and policy.value == _DEFAULT_POLICY:
        numa.numa_set_preferred(node)
