"""How near two PCI devices are, as NCCL sees it: by its topology file where that has them, and else by sysfs."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ccbench.hardware.pci import bridges_above
from ccbench.hardware.sysfs import read_file, system_path

_DEFAULT_FILE = "var/run/nvidia-topologyd/virtualTopology.xml"


class Proximity(NamedTuple):
    """The greater, the nearer."""

    shared_bridges: int
    same_numa_node: bool


class _PciSlot(NamedTuple):
    numa_node: str
    bridges: frozenset[str]


class PciTree:
    """A virtual machine shows a flat tree, so its vendor supplies a file with the bridges that it hides."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._slots: dict[str, _PciSlot] = {}
        with contextlib.suppress(OSError, ElementTree.ParseError):  # NCCL too goes on without it
            system = ElementTree.parse(variables.get("NCCL_TOPO_FILE") or system_path(_DEFAULT_FILE))
            for cpu in system.iter("cpu"):
                self._slots.update(_slots_below(cpu, _PciSlot(cpu.get("numaid", ""), frozenset())))

    def nearness(self, one: Path, other: Path) -> Proximity:
        """Each is a device's folder in sysfs."""
        mine, theirs = self._slot(one), self._slot(other)
        is_same_node = mine.numa_node == theirs.numa_node and mine.numa_node.isdecimal()
        return Proximity(len(mine.bridges & theirs.bridges), is_same_node)

    def _slot(self, device: Path) -> _PciSlot:
        if device.name not in self._slots:
            bridges = frozenset(bridge.name for bridge in bridges_above(device))
            self._slots[device.name] = _PciSlot(read_file(device / "numa_node"), bridges)
        return self._slots[device.name]


def _slots_below(node: ElementTree.Element, slot: _PciSlot) -> Iterator[tuple[str, _PciSlot]]:
    for child in node.findall("pci"):
        yield (address := child.get("busid", "").lower()), slot
        yield from _slots_below(child, slot._replace(bridges=slot.bridges | {address}))
