"""The verdict of `ccbench moe`, and the limits that its check may have."""

from collections.abc import Sequence
from dataclasses import replace
from operator import mul

from ccbench.benchmarks.moe.plan import COMBINE, DISPATCH, MoePlan
from ccbench.benchmarks.moe.row import MoeRow
from ccbench.benchmarks.moe.settings import CALLS_FOR_P99
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria
from ccbench.verdict.limits import Limit
from ccbench.verdict.race import winners
from ccbench.verdict.rows import assess_rows


def _too_few_calls(plan: MoePlan) -> str:
    return "" if plan.options.iters >= CALLS_FOR_P99 else f"max_p99_us needs `iters: {CALLS_FOR_P99}` or more"


_TIME = Limit("time_us", lambda row: row.time_us, "us", slowed=mul, more_samples="more `iters`")
LIMITS = {
    "max_time_us": _TIME,
    "max_dispatch_us": replace(_TIME, applies_to=lambda row: row.phase == DISPATCH),
    "max_combine_us": replace(_TIME, applies_to=lambda row: row.phase == COMBINE),
    "max_p99_us": Limit("p99_us", lambda row: row.p99_us, "us", problem=_too_few_calls),
}


def assess(run: StoredRun, rows: Sequence[MoeRow], criteria: Criteria) -> Assessment:
    race = winners(rows, lambda row: f"{row.phase} of {row.tokens} tokens in {row.dtype}")
    return assess_rows(run, rows, criteria, LIMITS).with_symptoms(race)
