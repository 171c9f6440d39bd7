"""A row's verdict on its data, from what its ranks found."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ccbench.results.records import Fault, OverlapRow, SweepRow

Checked = TypeVar("Checked", SweepRow, OverlapRow)
MOST_FAULTS = 8


def with_faults(row: Checked, faults: Sequence[Fault], nranks: int) -> Checked:
    """`faults` has one for each rank that found any."""
    if not faults:
        return replace(row, wrong=0)
    reason = str(faults[0]) + (f"; wrong on {len(faults)} of {nranks} ranks" if len(faults) > 1 else "")
    wrong = sum(fault.wrong for fault in faults)
    return replace(row, status="wrong", reason=reason, wrong=wrong, faults=tuple(faults[:MOST_FAULTS]))
