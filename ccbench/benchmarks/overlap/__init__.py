"""`ccbench overlap`: a GEMM and its collective, one after the other and pipelined.

`patterns` writes each way as a list of steps, `lanes` runs and times such a list, and `worker` measures a row.
"""

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred
from ccbench.benchmarks.overlap.assess import LIMITS, assess
from ccbench.benchmarks.overlap.check import baseline_check, select
from ccbench.benchmarks.overlap.plan import OverlapPlan, OverlapSettings
from ccbench.benchmarks.overlap.row import OverlapRow
from ccbench.benchmarks.overlap.view import OverlapTable
from ccbench.benchmarks.race.plan import race_controller
from ccbench.job.stage import Controller
from ccbench.settings.implementations import ImplSettings

BENCHMARK = Benchmark(
    command="overlap",
    question="How much communication hides behind compute?",
    help="Times a GEMM and its all-gather or reduce-scatter, one after the other and pipelined, and checks the output.",
    examples=(
        "ccbench overlap --shape 8192x8192x1024 --chunks 4",
        "srun ccbench overlap --pattern gemm_reduce_scatter",
        "ccbench overlap --impl nccl,symm-mem",
    ),
    settings=OverlapSettings,
    command_settings=(ImplSettings,),
    row=OverlapRow,
    limits=LIMITS,
    plan=OverlapPlan,
    needs_torch=True,
    work=Deferred(f"{__name__}.worker:measure"),
    controller=lambda plan: race_controller(plan) or Controller(),
    assess=assess,
    view=lambda plan: OverlapTable(OverlapRow),
    select=select,
    baseline=Baseline(lambda row: row.identity if row.speedup and not row.own_impl else None, baseline_check),
)
