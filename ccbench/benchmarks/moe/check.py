"""Dispatch and combine as a suite's check: the rows that it asks for, and a check from rows."""

from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

from ccbench.benchmarks.benchmark import rounded_limit, without_empty
from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.benchmarks.moe.plan import PHASES, MoePlan
from ccbench.benchmarks.moe.row import MoeRow


def select(plan: MoePlan, stage: StageRows) -> Selection:
    measured = [row for row in stage.rows if isinstance(row, MoeRow) and not row.own_impl]
    wanted, matches, near_misses = [], [], []
    for case in plan.cases(on_cpu=bool(measured) and measured[0].device == "cpu"):
        for phase in PHASES:
            wanted.append(measurement := (f"{phase} of {case}", ""))
            alike = [row for row in measured if (row.phase, row.case) == (phase, case)]
            if rows := [row for row in alike if row.counts_digest == plan.counts_digest]:
                matches.append(MatchedRows(measurement, rows, rows[0].nranks, rows[0].nranks))
            elif alike:
                near_misses.append(f"another file of counts that is also named {case.routing}")
    return Selection(wanted, matches, near_misses)


def baseline_key(row: MoeRow) -> Hashable:
    return (row.case, row.nranks) if row.figure and not row.own_impl else None


def baseline_check(rows: list[MoeRow], stage: StageRows, slack: float) -> tuple[str, dict[str, Any]]:
    case = rows[0].case
    slowest_us = {row.phase: row.time_us or 0 for row in sorted(rows, key=lambda row: row.time_us or 0)}
    limits = {f"max_{phase}_us": rounded_limit(time_us * (1 + slack)) for phase, time_us in sorted(slowest_us.items())}
    own = asdict(case) | {"routing": stage.settings.get("routing") or case.routing}  # a file with its folder
    if case.expert_groups == 1:
        del own["expert_groups"], own["top_groups"]
    return f"moe, {case}", {"moe": without_empty(own | limits)}
