"""`ccbench run`: collectives over a range of sizes, timed and checked."""

from collections.abc import Sequence
from operator import mul, truediv

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred, Limit, ShareOfExpected
from ccbench.benchmarks.links.settings import LinkLimits
from ccbench.benchmarks.sweep.evidence import baseline_check, baseline_key, evidence_of
from ccbench.benchmarks.sweep.fit import fit_grid
from ccbench.benchmarks.sweep.judge import SweepSummary, review
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.scale import SCALING, scale_grid
from ccbench.benchmarks.sweep.settings import ExplainSettings, SweepSettings
from ccbench.benchmarks.sweep.view import SweepTable
from ccbench.core import units
from ccbench.results.stored import Curve
from ccbench.views.grid import Grid

_CHARTS = Deferred(f"{__name__}.scale_chart:scale_charts"), Deferred(f"{__name__}.charts:charts")


def _rate_or_share(text: str) -> float:
    return ShareOfExpected(units.share_pct(text) / 100) if text.endswith("%") else units.rate_GBps(text)


def _needs_steps(plan: SweepPlan) -> str:
    scale = plan.options.scale or ()
    return "" if len(scale) > 1 and 1 not in scale else "min_efficiency compares steps from 2 hosts; add `scale: 2,all`"


def _summary(curves: Sequence[Curve[SweepRow]]) -> Grid:
    steps = scale_grid(row for curve in curves if curve.stored is curves[-1].stored for row in curve.rows)
    return steps if steps.rows else fit_grid(curves)


BENCHMARK = Benchmark(
    command="run",
    question="How fast is it, and is the data right? The default command.",
    help="Times collectives over a range of sizes, and checks their data.",
    settings=SweepSettings,
    command_settings=(ExplainSettings, LinkLimits),
    row=SweepRow,
    limits={
        "min_busbw": Limit(
            "busbw_GBps",
            lambda row: row.busbw_GBps,
            "GB/s",
            _rate_or_share,
            slowed=truediv,
            expected=lambda row: row.expected_GBps,
        ),
        "min_efficiency": Limit(
            "efficiency_pct", lambda row: row.efficiency_pct, "%", units.share_pct, slowed=truediv, problem=_needs_steps
        ),
        "min_algbw": Limit("algbw_GBps", lambda row: row.algbw_GBps, "GB/s", units.rate_GBps, slowed=truediv),
        "max_time_us": Limit("time_us", lambda row: row.time_us, "us", slowed=mul),
        "max_p99_us": Limit("p99_us", lambda row: row.single_p99_us, "us", needs={"measure": "latency"}),
        "max_below_median": Limit(
            parse=units.share_pct,
            problem=lambda plan: "" if plan.options.split else "max_below_median compares groups; add `split: node`",
        ),
    },
    plan=SweepPlan.of,
    work=Deferred(f"{__name__}.worker:measure"),
    rehearsal=Deferred(f"{__name__}.worker:rehearse"),
    judge=lambda plan: SweepSummary(),
    view=lambda plan: SweepTable(),
    evidence=evidence_of,
    review=review,
    weights={"late": "slow", "stall": "inconclusive", "dip": "inconclusive", SCALING: "ok"},
    baseline=Baseline(baseline_key, baseline_check),
    summary=_summary,
    charts=lambda curves: [chart for draw in _CHARTS for chart in draw(curves)],
)
