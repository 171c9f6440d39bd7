"""A PCI device's link and the bridges above it, from its folder in sysfs."""

import contextlib
import re
import struct
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ccbench.hardware.sysfs import read_file, system_path

_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_EXTENDED_CAPABILITIES = 0x100
_UNKNOWN_LINK = (0, 63, 255)  # what sysfs gives for a width or speed that it does not know
_ACS = 0x000D
_ACS_REDIRECTS = 0b1100  # of requests and of completions, in its control register


@dataclass(frozen=True)
class LinkFigure:
    """A link's width in lanes, or its speed in GT/s."""

    current: float | None
    possible: float | None  # for both ends; None where the upper one is hidden, as in a virtual machine


def device_at(address: str) -> Path:
    return system_path("sys/bus/pci/devices", address)


def devices(kinds: Collection[tuple[str, str]]) -> list[Path]:
    """Those with one of these vendors and classes."""
    every = sorted(device_at("").glob("*")) if kinds else []
    return [one for one in every if (read_file(one / "vendor"), read_file(one / "class")[:6]) in kinds]


def bridges_above(device: Path) -> list[Path]:
    """The nearest first, and the root port last."""
    return [folder for folder in device.resolve().parents if _ADDRESS.fullmatch(folder.name)]


def link(device: Path, figure: str) -> LinkFigure:
    """`figure` is width or speed."""

    def number(folder: Path, name: str) -> float | None:
        found = re.match(r"[0-9]+(\.[0-9]+)?", read_file(folder / f"{name}_link_{figure}"))
        return float(found[0]) if found and float(found[0]) not in _UNKNOWN_LINK else None

    own, above = number(device, "max"), next((number(bridge, "max") for bridge in bridges_above(device)), None)
    return LinkFigure(number(device, "current"), min(own, above) if own and above else None)


def acs_redirects(bridge: Path) -> bool | None:
    """Whether it sends traffic between devices up to the CPU. None without root: only root can read that register."""
    with contextlib.suppress(OSError, struct.error):
        config, at, seen = (bridge / "config").read_bytes(), _EXTENDED_CAPABILITIES, set()
        if len(config) == _EXTENDED_CAPABILITIES:  # plain PCI, which has no ACS
            return False
        while at >= _EXTENDED_CAPABILITIES and at not in seen:
            seen.add(at)
            (header,) = struct.unpack_from("<I", config, at)
            if header & 0xFFFF == _ACS:
                return bool(struct.unpack_from("<H", config, at + 6)[0] & _ACS_REDIRECTS)
            at = header >> 20 & ~3
        return False
    return None
