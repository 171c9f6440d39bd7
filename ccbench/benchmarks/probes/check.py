"""The probes as a suite's check: the rows that it asks for, and a check from rows."""

from collections import defaultdict
from typing import Any

from ccbench.benchmarks.benchmark import rounded_limit, without_empty
from ccbench.benchmarks.matched_rows import MatchedRows, Selection, StageRows
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import ProbePlan
from ccbench.core.text import joined


def select(plan: ProbePlan, stage: StageRows) -> Selection:
    wanted = {(case.probe, case.name): (joined(case.probe, case.name, by=" "), "") for case in plan.cases}
    on_host = defaultdict(list)
    for row in stage.rows:
        if isinstance(row, ProbeRow) and (measurement := wanted.get((row.probe, row.case))):
            on_host[measurement, row.host].append(row)
    matches = [
        MatchedRows(measurement, rows, None, len(rows), is_one_host=True) for (measurement, _), rows in on_host.items()
    ]
    return Selection(list(wanted.values()), matches)


def baseline_check(rows: list[ProbeRow], stage: StageRows, slack: float) -> tuple[str, dict[str, Any]]:
    row, values = rows[0], [row.value or 0 for row in rows]
    own = {key: stage.settings.get(key) for key in ("size", "ring_size", "producers")}
    limit = (
        {"min": rounded_limit(min(values) * (1 - slack))}
        if row.better == "higher"
        else {"max": rounded_limit(max(values) / (1 - slack))}
    )
    return row.title, {"probe": without_empty({"probe": row.probe, "case": row.case, **own, **limit})}
