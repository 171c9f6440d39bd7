"""Rank 0 makes a group's row from what its ranks measured. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ccbench.benchmarks.case import Case
from ccbench.collectives.definitions import busiest_side
from ccbench.measure.figures import Samples, late_rank, percentile, spread_pct
from ccbench.results.faults import with_faults
from ccbench.results.records import Fault, SweepRow

_CHECKS = ("ramp", "exact", "timed", "order")


def describe(template: SweepRow, case: Case, members: Sequence[int], split: bool) -> SweepRow:
    """The row before it is measured. The template holds what all of the group's rows share."""
    nranks, collective, group = len(members), case.collective, template.group
    named = range(nranks) if split else members
    if case.pairs:
        pairs = "pairs:" + ",".join(f"{named[src]}>{named[dst]}" for src, dst in case.pairs)
        group = pairs if group == "all" else f"{group} {pairs}"
    return replace(
        template,
        test=collective.name,
        group=group,
        dtype=case.dtype.name if case.placement else "",
        op=case.op or "",
        root=named[case.root] if collective.rooted else None,
        placement=case.placement,
        size_bytes=case.size_bytes(nranks),
        count=case.counts[nranks],
    )


def with_times(row: SweepRow, case: Case, samples: Samples, mean: bool, entries_s: Mapping[int, float]) -> SweepRow:
    nranks, collective = len(samples.members), case.collective
    time_s = samples.mean_s if mean else samples.median_s
    algbw = busbw = None
    if row.size_bytes and not (nranks == 1 and case.placement == "in"):
        algbw = row.size_bytes * busiest_side(case.pairs) / time_s / 1e9
        algbw *= collective.alg_factor(nranks) or 1.0
        to_others = not case.pairs or any(src != dst for src, dst in case.pairs)
        busbw = algbw * collective.bus_factor(nranks) if nranks > 1 and to_others else None
    late = late_rank(dict(entries_s), time_s)
    return replace(
        row,
        iters=sum(samples.operations),
        blocks=len(samples.times_s),
        time_us=time_s * 1e6,
        p99_us=percentile(samples.times_s, 0.99) * 1e6,
        worst_us=max(samples.times_s) * 1e6,
        spread_pct=spread_pct(samples.times_s),
        algbw_GBps=algbw,
        busbw_GBps=busbw,
        slowest_rank=samples.slowest_rank,
        late_rank=late[0] if late else None,
        late_us=late[1] * 1e6 if late else None,
    )


def with_checks(row: SweepRow, reports: Sequence[Mapping[str, Any]]) -> SweepRow:
    checks = "+".join(name for name in _CHECKS if all(name in report["checks"] for report in reports))
    faults = [Fault(**report["fault"]) for report in reports if report["fault"]]
    if not checks:
        return replace(row, status="unchecked")
    coverage = reports[0]["coverage"]
    row = replace(row, checks=checks, coverage_pct=None if coverage is None else 100 * coverage)
    return with_faults(row, faults, len(reports))
