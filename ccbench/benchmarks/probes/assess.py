"""The probes' verdict: a device that is throttled fails, and one that is unlike the others is named."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import PROBES, ProbePlan
from ccbench.core.statement import Statement
from ccbench.core.text import figure, joined, some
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
    """A device that is slower than the others is always named, but fails only a check that has a limit."""
    by_case = defaultdict(list)
    for row in rows:
        if row.probe in PROBES:
            by_case[row.identity].append(row)
    slower = list(_odd_ones_out([outlier for own in by_case.values() for outlier in outliers(own, len(by_case))]))
    if not criteria.limits:
        slower = [replace(symptom, status="ok") for symptom in slower]
    return assess_rows(run, rows, criteria, LIMITS, by_host=True).with_symptoms([*_throttled(rows), *slower])


def outliers(rows: Sequence[ProbeRow], cases: int = 1) -> list[Outlier]:
    """The rows of one case that are worse than the best level by more than the tolerance and the noise.

    A cost is the logarithm of a figure, with the sign that makes more worse. `cases` is how many cases are judged.
    """
    measured = [(row, row.figure) for row in rows if row.status == "ok" and row.figure and not row.shared_device]
    if len(measured) < 2 or not measured[0][0].better:
        return []
    sign = -1 if measured[0][0].higher_is_better else 1
    costs = [sign * math.log(value) for _, value in measured]
    tolerance_pct = max(PROBES[rows[0].probe].tolerance_pct, 2 * median(row.spread_pct or 0 for row, _ in measured))
    candidates = sorted(costs)
    if len(costs) > 2 and not measured[0][0].higher_is_better:
        # Leave out the lowest latency: where a kernel's blocks happen to land can make one device far quicker.
        candidates = candidates[1:]
    standard = Standard.of([Costs.of([cost]) for cost in candidates], tolerance_pct, classes=cases)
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
    for own in by_rank.values():
        worst, probes = own[0], some((outlier.row.probe for outlier in own), 3)
        row = worst.row
        name = row.title if any(outlier.row.probe != row.probe for outlier in own) else row.case
        evidence = f"{name}: {figure(row.value)} {row.unit}, where the best have {figure(worst.usual)}"
        if len(own) > 1:
            evidence += f"; behind in {len(own)} cases"
        how_much = f"{'up to ' if len(own) > 1 else ''}{worst.worse_pct:.0f}%"
        seen = f"is {how_much} worse than the best devices in {probes}"
        advice = "compare its clocks and PCIe link with theirs, or swap it"
        yield _about(row, "slow", "odd_one_out", Statement(seen, evidence, advice))


def _throttled(rows: Sequence[ProbeRow]) -> Iterator[Symptom]:
    for row in rows:
        if reasons := [reason for reason in row.throttle.split("+") if reason in FAULTY_THROTTLES]:
            clock = f"{row.clock_MHz:.0f} MHz" if row.clock_MHz else ""
            evidence = joined(f"{figure(row.value)} {row.unit}", clock, row.note)
            seen = f"was throttled by {' and '.join(reasons)} in {row.probe}"
            yield _about(row, "failed", "throttle", Statement(seen, evidence, "check its cooling and power supply"))


def _about(row: ProbeRow, status: Status, topic: str, said: Statement) -> Symptom:
    named = replace(said, seen=f"rank {row.rank} on {row.host} {said.seen}")
    ranks = () if row.rank is None else (row.rank,)
    return Symptom.saying(status, topic, named, blamed=(row.host,), suspects=(), ranks=ranks)
