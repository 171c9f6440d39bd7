"""Overlap as a suite's check: the rows that it asks for, and a check from rows."""

from typing import Any

from ccbench.benchmarks.benchmark import rounded_limit, without_empty
from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.benchmarks.overlap.plan import OverlapCase, OverlapPlan, OverlapSettings, chunk_counts, planned_cases
from ccbench.benchmarks.overlap.row import OverlapRow


def select(plan: OverlapPlan, stage: StageRows) -> Selection:
    options, measured = plan.options, [row for row in stage.rows if isinstance(row, OverlapRow) and not row.own_impl]
    wanted, matches = [], []
    for case in planned_cases(options, on_cpu=bool(measured) and measured[0].device == "cpu"):
        wanted.append(measurement := (str(case) + (f" in {options.chunks} chunks" if options.chunks else ""), ""))
        if rows := [row for row in measured if _is_case(row, case, options)]:
            matches.append(MatchedRows(measurement, rows, rows[0].nranks, rows[0].nranks))
    return Selection(wanted, matches)


def _is_case(row: OverlapRow, case: OverlapCase, options: OverlapSettings) -> bool:
    if row.case != case:
        return False
    return not options.chunks or row.chunks is None or row.chunks in chunk_counts(options, case, row.nranks or 1)


def baseline_check(rows: list[OverlapRow], stage: StageRows, slack: float) -> tuple[str, dict[str, Any]]:
    case, speedup = rows[0].case, min(row.speedup or 0 for row in rows)
    own = {"pattern": case.pattern, "dtype": case.dtype, "shape": case.shape, "chunks": stage.settings.get("chunks")}
    return str(case), {"overlap": without_empty({**own, "min_speedup": rounded_limit(speedup * (1 - slack))})}
