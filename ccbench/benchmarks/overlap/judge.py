"""Overlap in a suite: the rows that a check asks for, and a check from rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ccbench.benchmarks.benchmark import Demand, Evidence, Part, on_each_host_set, rounded_limit, without_empty
from ccbench.benchmarks.overlap.plan import OverlapCase, OverlapPlan, OverlapSettings, chunk_counts, planned_cases
from ccbench.benchmarks.overlap.row import OverlapRow


def evidence_of(plan: OverlapPlan, demand: Demand, parts: Sequence[Part]) -> Evidence:
    return on_each_host_set(partial(_evidence, plan, demand), demand, parts)


def _evidence(plan: OverlapPlan, demand: Demand, parts: Sequence[Part]) -> Evidence:
    options, evidence = plan.options, Evidence()
    series = (
        (part, points) for part in parts if not part.env_mismatch(demand) for _, points in part.series(OverlapRow)
    )
    offers = [(part, rows) for part, points in series for rows in points.values()]
    for case in planned_cases(options, on_cpu=bool(offers) and offers[0][1][0].device == "cpu"):
        if found := next(((part, rows) for part, rows in offers if _is_case(rows[0], case, options)), None):
            evidence.add(*found)
        else:
            evidence.gaps.append(f"no {case}" + (f" in {options.chunks} chunks" if options.chunks else ""))
    evidence.ranks = evidence.group_ranks = min((row.nranks or 0 for row in evidence.examples), default=0) or None
    return evidence


def _is_case(row: OverlapRow, case: OverlapCase, options: OverlapSettings) -> bool:
    return row.case == case and (
        not options.chunks or row.chunks in (None, *chunk_counts(options, case, row.nranks or 1))
    )


def baseline_check(rows: list[OverlapRow], part: Part, slack: float) -> tuple[str, dict[str, Any]]:
    case, speedup = rows[0].case, min(row.speedup or 0 for row in rows)
    own = {"pattern": case.pattern, "dtype": case.dtype, "shape": case.shape, "chunks": part.settings.get("chunks")}
    return str(case), {"overlap": without_empty({**own, "min_speedup": rounded_limit(speedup * (1 - slack))})}
