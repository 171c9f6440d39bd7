"""The probes' verdict: a device that is throttled fails, and one that is unlike the others is named."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import PROBES, ProbePlan
from ccbench.results.records import Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.limits import Limit
from ccbench.verdict.rows import assess_rows

_LIMIT = Limit("value", lambda row: row.value, in_figure_unit=True, problem=ProbePlan.unit_problem)
LIMITS = {"min": _LIMIT, "max": _LIMIT}
# A healthy GPU at full load runs into its power cap. These mean that its cooling or supply falls short.
FAULTY_THROTTLES = ("hw_slowdown", "hw_thermal", "sw_thermal", "power_brake")


class Outlier(NamedTuple):
    row: ProbeRow
    usual: float
    worse_pct: float


def assess(run: StoredRun, rows: Sequence[ProbeRow], criteria: Criteria) -> Assessment:
    """An odd one out fails only a check that has a limit."""
    by_case = defaultdict(list)
    for row in (row for row in rows if row.probe in PROBES):
        by_case[row.identity].append(row)
    odd = _odd_ones_out([outlier for own in by_case.values() for outlier in outliers(own, len(by_case))])
    return assess_rows(run, rows, criteria, LIMITS, by_host=True).with_symptoms(
        [*_throttled(rows), *(symptom if criteria.limits else replace(symptom, status="ok") for symptom in odd)]
    )


def outliers(rows: Sequence[ProbeRow], cases: int = 1) -> list[Outlier]:
    """Of one case's rows, those that are worse than the best level by more than the tolerance and the noise."""
    measured = [(row, row.figure) for row in rows if row.status == "ok" and row.figure and not row.shared_device]
    if len(measured) < 2 or not measured[0][0].better:
        return []
    sign = -1 if measured[0][0].higher_is_better else 1
    costs = [sign * math.log(value) for _, value in measured]
    tolerance_pct = max(PROBES[rows[0].probe].tolerance_pct, 2 * median(row.spread_pct or 0 for row, _ in measured))
    # In a latency, the best alone confirms no level: where a kernel's blocks land can make one device quicker by far.
    figures = [Costs.of([cost]) for cost in sorted(costs)[len(costs) > 2 and sign > 0 :]]
    standard = Standard.of(figures, tolerance_pct, classes=cases)
    usual = math.exp(sign * standard.level)
    return [
        Outlier(row, usual, 100 * abs(value / usual - 1))
        for (row, value), cost in zip(measured, costs, strict=True)
        if cost > standard.bad_above
    ]


def _odd_ones_out(found: Sequence[Outlier]) -> Iterator[Symptom]:
    """One for each rank, the worst first."""
    by_rank = defaultdict(list)
    for outlier in sorted(found, key=lambda outlier: -outlier.worse_pct):
        by_rank[outlier.row.host, outlier.row.rank].append(outlier)
    for worst, *others in by_rank.values():
        row = worst.row
        text = (
            f"is slower than its equals: {row.probe} {row.case} gives {row.value:.4g} {row.unit}, "
            f"{worst.worse_pct:.0f}% worse than the {worst.usual:.4g} of the best devices"
        )
        if others:
            probes = ", ".join(dict.fromkeys(outlier.row.probe for outlier in others))
            text += f"; also behind in {len(others)} more of {probes}"
        yield _about(row, "slow", "odd_one_out", text)


def _throttled(rows: Sequence[ProbeRow]) -> Iterator[Symptom]:
    for row in rows:
        if reasons := [reason for reason in row.throttle.split("+") if reason in FAULTY_THROTTLES]:
            text = f"was throttled by {' and '.join(reasons)} in {row.probe}; check its cooling and power supply"
            yield _about(row, "failed", "throttle", text)


def _about(row: ProbeRow, status: Status, topic: str, text: str) -> Symptom:
    ranks = () if row.rank is None else (row.rank,)
    return Symptom(status, topic, f"rank {row.rank} on {row.host} {text}", (row.host,), (), ranks)
