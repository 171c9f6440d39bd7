"""A limit as the suite wrote it: under the suite's own key, and in the suite's own unit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ccbench.core import units
from ccbench.core.text import joined, number

DERIVED_LIMITS = {"min_link_bw": "slowest pair"}
"""Limits that a benchmark works out from its settings. No suite has these keys, so the terminal says what they hold."""

_MOST_ALLOWANCE_PCT = 10


@dataclass(frozen=True)
class StatedLimit:
    """For `min_busbw: 400Gb/s`, `required` is 50 (the rows are in GB/s), `unit` is Gb/s and `scale` is 0.125."""

    key: str
    required: float  # in the rows' unit
    text: str  # such as "at least 400 Gb/s"
    unit: str
    scale: float = 1.0  # one of `unit`, in the rows' unit

    def in_unit(self, value: float) -> str:
        """Converts a row's figure. It keeps two decimals, so that 299.99 does not seem to meet a limit of 300."""
        return _with_unit(number(value / self.scale), self.unit)

    def beside(self, measured: float, margin_pct: float) -> str:
        """Such as `380.00 Gb/s, needs at least 400 Gb/s (-5.0%)`. A percentage of a percentage would only confuse."""
        margin = "" if self.unit == "%" else f" ({margin_pct:+.1f}%)"
        return f"{self.in_unit(measured)}, needs {self.text}{margin}"


def _with_unit(amount: str, unit: str) -> str:
    return joined(amount, unit, by="" if unit.startswith("%") else " ")


def stated_limit(key: str, required: float, unit: str, written: Mapping[str, Any]) -> StatedLimit:
    """`written` is the check, as the suite has it. Where it does not give this limit, the rows' unit is kept."""
    bound = "at least" if key.startswith("min") else "at most"
    given = str(written.get(key, "")).strip()
    digits = 4 if key in DERIVED_LIMITS else 7
    text = f"{bound} {_with_unit(f'{required:.{digits}g}', unit)}"
    if unit == "%" and _is_widened(given, required):
        text = f"{bound} {given}, or {required:.1f}% with noise"
    elif unit == "GB/s" and required > 0:
        if given.endswith(("%", "ring")):
            share = f"{given} of expected" if given.endswith("%") else given
            text = f"{bound} {share}, {StatedLimit(key, required, '', unit).in_unit(required)}"
        elif as_rate := _as_written_rate(key, required, bound, written):
            return as_rate
    return StatedLimit(key, required, text, unit)


def _is_widened(given: str, required_pct: float) -> bool:
    """`max_below_median: 10%` allows more than 10% where noise alone would explain more."""
    try:
        return required_pct > units.percent(given) + 0.05
    except ValueError:
        return False


def _as_written_rate(key: str, required_GBps: float, bound: str, written: Mapping[str, Any]) -> StatedLimit | None:
    """Finds the rate in the check that `required_GBps` came from.

    A link scan stores its limit as `min_link_bw`, after taking off an allowance: `scaleout_bw: 400Gb/s` becomes
    47.5 GB/s. So any key that ends in `_bw` may be the source, if it is a whole percentage above the limit.
    """
    names = [key] if key in written else [name for name in written if name.endswith("_bw")]
    for name in names:
        rate = str(written[name]).strip()
        try:
            allowance_pct = 100 * (1 - required_GBps / units.rate_GBps(rate))
        except ValueError:
            continue
        whole_pct = round(allowance_pct)
        if 0 <= whole_pct <= _MOST_ALLOWANCE_PCT and math.isclose(allowance_pct, whole_pct, abs_tol=1e-3):
            own_unit = units.unit_of_rate(rate)
            share = f"{100 - whole_pct}% of" if whole_pct else ""
            text = joined(bound, share, rate.removesuffix(own_unit).strip(), own_unit, by=" ")
            return StatedLimit(name, required_GBps, text, own_unit, units.rate_GBps(f"1{own_unit}"))
    return None
