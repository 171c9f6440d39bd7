"""Holds each row to its like on the other hosts. A host is blamed only where most others show what is right.

A part's like has its name and model. Where that decides nothing, as on a lone host, all parts of its model stand in.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median_high

from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import CHECKS

_NAME_THE_PORTS = "if it is meant so, name the job's ports in NCCL_IB_HCA"


class _Alike:
    def __init__(self) -> None:
        self.rows: list[DoctorRow] = []

    @cached_property
    def values(self) -> Counter[str]:
        """Of the rows that were read, and are not wrong in themselves."""
        return Counter(row.value for row in self.rows if row.value and row.status != "failed")

    @cached_property
    def hosts_with(self) -> Counter[str]:
        return Counter(value for _, value in {(row.host, row.value) for row in self.rows})

    @cached_property
    def majority(self) -> str | None:
        return next((value for value, count in self.values.items() if 2 * count > self.values.total()), None)

    @cached_property
    def median(self) -> float:
        return median_high(map(_amount, self.values.elements()))


def compared(rows: Sequence[DoctorRow]) -> list[DoctorRow]:
    by_name: dict[Hashable, _Alike] = defaultdict(_Alike)
    by_model: dict[Hashable, _Alike] = defaultdict(_Alike)
    for row in rows:
        by_name[row.check, row.part, row.model].rows.append(row)
        by_model[row.check, row.model or row.part].rows.append(row)
    nhosts = len({row.host for row in rows})
    return [
        _judged(row, by_name[row.check, row.part, row.model], by_model[row.check, row.model or row.part], nhosts)
        for row in rows
    ]


def _judged(row: DoctorRow, named: _Alike, of_model: _Alike, nhosts: int) -> DoctorRow:
    rule = CHECKS[row.check].among_hosts
    if row.status == "unchecked" and 2 * named.values.total() > len(named.rows):
        return replace(row, status="inconclusive", reason=f"{row.reason}, though most hosts can read it; find out why")
    if row.status == "failed" or not row.value:
        return row
    if row.check == "port_state" and row.value != "ACTIVE":
        return _down(row, named, is_alone=nhosts == 1)
    if not rule:
        return row
    has_no_like = named.values.total() == 1
    is_tied = rule == "equal" and not named.majority
    alike = of_model if has_no_like or is_tied else named
    if len(alike.values) == 1:
        return replace(row, expected=row.expected or (row.value if alike.values.total() > 1 else ""))
    judged = _equal(row, alike) if rule == "equal" else _no_less(row, alike)
    # A host's NICs for storage may differ from its others by design, and then most hosts have such.
    if has_no_like and judged.status != "ok" and 2 * alike.hosts_with[row.value] > nhosts:
        mend = _NAME_THE_PORTS if row.check == "port_rate" else f"if it is meant so, ignore {row.check}"
        return replace(judged, status="inconclusive", reason=f"it is unlike others of its model; {mend}")
    return judged


def _down(row: DoctorRow, named: _Alike, is_alone: bool) -> DoctorRow:
    """A port that is down on every host and never carried data is not cabled, and its status is `ok` already."""
    up = named.values["ACTIVE"]
    if 2 * up >= len(named.rows) or (is_alone and row.status != "ok"):
        return replace(row, status="failed", reason="")
    if up or row.status != "ok":
        return replace(row, status="inconclusive", reason=f"it is down on most hosts; {_NAME_THE_PORTS}")
    return replace(row, expected="", reason="it is taken as not cabled")


def _equal(row: DoctorRow, alike: _Alike) -> DoctorRow:
    if alike.majority is None:
        reason = "the hosts differ and none is in the majority; make them equal, or run on more"
        return replace(row, status="inconclusive", reason=reason)
    return replace(row, expected=alike.majority, status="ok" if row.value == alike.majority else "failed")


def _no_less(row: DoctorRow, alike: _Alike) -> DoctorRow:
    row = replace(row, expected=next(value for value in alike.values if _amount(value) == alike.median))
    if _amount(row.value) > alike.median:
        return replace(row, status="inconclusive", reason="most hosts have less; find out which is meant")
    return replace(row, status="failed" if _amount(row.value) < alike.median else "ok")


def _amount(value: str) -> float:
    """The number in `400 Gb/s` or `Gen5`."""
    return float(number[0]) if (number := re.search(r"[0-9]+(\.[0-9]+)?", value)) else 0.0
