"""`ccbench run`: collectives over a range of sizes, timed and checked."""

from collections.abc import Sequence

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred
from ccbench.benchmarks.links.settings import LinkLimits
from ccbench.benchmarks.race.plan import race_controller
from ccbench.benchmarks.sweep.assess import assess
from ccbench.benchmarks.sweep.fit import fit_grid
from ccbench.benchmarks.sweep.limits import LIMITS
from ccbench.benchmarks.sweep.plan import SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.scale import scale_grid
from ccbench.benchmarks.sweep.settings import ExplainSettings, SweepSettings
from ccbench.benchmarks.sweep.summary import SweepSummary
from ccbench.benchmarks.sweep.view import SweepTable
from ccbench.results.stored import Curve
from ccbench.settings.implementations import ImplSettings
from ccbench.views.grid import Grid

_CHARTS = Deferred(f"{__name__}.scale_chart:scale_charts"), Deferred(f"{__name__}.charts:charts")


def _summary(curves: Sequence[Curve[SweepRow]]) -> Grid:
    """The latest run's steps if it had --scale, and else the fitted latency and bandwidth of every curve."""
    of_latest_run = [curve for curve in curves if curve.stored is curves[-1].stored]
    steps = scale_grid(row for curve in of_latest_run for row in curve.rows)
    return steps if steps.rows else fit_grid(curves)


BENCHMARK = Benchmark(
    command="run",
    question="How fast is it, and is the data right? The default command.",
    help="Times collectives over a range of sizes, and checks their data.",
    examples=(
        "ccbench all_reduce,all_gather -b 1M -e 1G",
        "srun ccbench all_reduce --size 1G --dtype bfloat16 --csv rows.csv",
        "srun ccbench --split node --duration 10m",
    ),
    settings=SweepSettings,
    command_settings=(ImplSettings, ExplainSettings, LinkLimits),
    row=SweepRow,
    limits=LIMITS,
    plan=SweepPlan,
    work=Deferred(f"{__name__}.worker:measure"),
    rehearsal=Deferred(f"{__name__}.worker:rehearse"),
    controller=lambda plan: race_controller(plan) or SweepSummary(),
    assess=assess,
    select=Deferred(f"{__name__}.check:select"),
    baseline=Baseline(Deferred(f"{__name__}.check:baseline_key"), Deferred(f"{__name__}.check:baseline_check")),
    view=lambda plan: SweepTable(),
    summary=_summary,
    charts=lambda curves: [chart for draw in _CHARTS for chart in draw(curves)],
)
