"""The verdict of `ccbench overlap`, and the limits that its check may have."""

from collections.abc import Sequence

from ccbench.benchmarks.overlap.row import OverlapRow
from ccbench.core import units
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria
from ccbench.verdict.limits import Limit
from ccbench.verdict.race import winners
from ccbench.verdict.rows import assess_rows

LIMITS = {
    "min_speedup": Limit("speedup", lambda row: row.speedup),
    "min_overlap": Limit("overlap_pct", lambda row: row.overlap_pct, "%", units.share_pct, signed=True),
}


def assess(run: StoredRun, rows: Sequence[OverlapRow], criteria: Criteria) -> Assessment:
    return assess_rows(run, rows, criteria, LIMITS).with_symptoms(winners(rows, lambda row: str(row.case)))
