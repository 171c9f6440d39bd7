"""`ccbench run`: collectives over a range of sizes, timed and checked."""

from operator import mul, truediv

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Limit, deferred
from ccbench.benchmarks.links.settings import LinkLimits
from ccbench.benchmarks.sweep.evidence import baseline_check, baseline_key, evidence_of
from ccbench.benchmarks.sweep.fit import fit_grid
from ccbench.benchmarks.sweep.judge import SweepSummary, review
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.benchmarks.sweep.view import SweepTable
from ccbench.core import units

BENCHMARK = Benchmark(
    command="run",
    question="How fast is it, and is the data right? The default command.",
    help="Times collectives over a range of sizes, and checks their data.",
    settings=SweepSettings,
    command_settings=(LinkLimits,),
    row=SweepRow,
    limits={
        "min_busbw": Limit("busbw_GBps", lambda row: row.busbw_GBps, "GB/s", units.rate_GBps, slowed=truediv),
        "min_algbw": Limit("algbw_GBps", lambda row: row.algbw_GBps, "GB/s", units.rate_GBps, slowed=truediv),
        "max_time_us": Limit("time_us", lambda row: row.time_us, "us", slowed=mul),
        "max_p99_us": Limit("p99_us", lambda row: row.single_p99_us, "us", needs={"measure": "latency"}),
        "max_below_median": Limit(
            parse=units.share_pct,
            problem=lambda plan: "" if plan.options.split else "max_below_median compares groups; add `split: node`",
        ),
    },
    plan=SweepPlan.of,
    work=deferred(f"{__name__}.worker:measure"),
    judge=lambda plan: SweepSummary(),
    view=lambda plan: SweepTable(),
    evidence=evidence_of,
    review=review,
    weights={"late": "slow", "stall": "inconclusive", "dip": "inconclusive"},
    baseline=Baseline(baseline_key, baseline_check),
    summary=fit_grid,
    charts=deferred(f"{__name__}.charts:charts"),
)
