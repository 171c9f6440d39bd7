"""Rates in the unit of the user's limit. Whoever wrote `--scaleout-bw 400Gb/s` reads Gb/s, though rows hold GB/s."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ccbench.benchmarks.links.settings import LinkLimits, limit_key
from ccbench.core import units
from ccbench.core.text import figure
from ccbench.settings.resolve import plain_key


@dataclass(frozen=True)
class RateUnit:
    name: str = "GB/s"
    GBps: float = 1.0  # what one of it is
    limit: str = ""  # as the user wrote it, such as `--scaleout-bw 400Gb/s`; empty without a limit

    def number(self, rate_GBps: float | None) -> str:
        return figure(None if rate_GBps is None else rate_GBps / self.GBps)

    def text(self, rate_GBps: float) -> str:
        return f"{self.number(rate_GBps)} {self.name}"


def rate_unit(path: str, limits: LinkLimits, written: Mapping[str, Any]) -> RateUnit:
    """For the pairs of one class. `written` has the user's flags, variables or keys, each with its text."""
    key, limit_GBps = limit_key(path), limits.limit_GBps(path)
    if not limit_GBps:
        return RateUnit()
    for name, value in written.items():
        if plain_key(name.removeprefix("--").removeprefix("CCBENCH_")) == key:
            rate = str(value).strip()
            unit = units.unit_of_rate(rate)
            limit = f"{name} {rate}" if rate.endswith(unit) else f"{name} {rate} {unit}"
            return RateUnit(unit, units.rate_GBps(f"1{unit}"), limit)
    return RateUnit(limit=f"{key} {limit_GBps:.6g} GB/s")  # a stored scan has only the limit's value
