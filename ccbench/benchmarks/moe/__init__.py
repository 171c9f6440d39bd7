"""`ccbench moe`: the dispatch of tokens to a mixture's experts, and the combine of their answers.

`routing` draws each token's experts, `traffic` counts what that moves, `tokens` makes and checks the data, and
`workload` times the calls of an implementation: `all_to_all`, `deep_ep` or a user's.
"""

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred
from ccbench.benchmarks.moe.assess import LIMITS, assess
from ccbench.benchmarks.moe.check import baseline_check, baseline_key, select
from ccbench.benchmarks.moe.plan import MoePlan
from ccbench.benchmarks.moe.row import MoeRow
from ccbench.benchmarks.moe.settings import MoeImplSettings, MoeSettings
from ccbench.benchmarks.moe.view import MoeTable
from ccbench.benchmarks.race.plan import race_controller
from ccbench.job.stage import Controller

BENCHMARK = Benchmark(
    command="moe",
    question="What do expert dispatch and combine cost?",
    help="Times the dispatch and the combine of a mixture-of-experts layer, and checks every token of every call.",
    examples=(
        "srun ccbench moe --tokens 128,4096 --routing zipf:1",
        "srun ccbench moe --experts 64 --top-k 6 --hidden 2048",
        "srun ccbench moe --impl all_to_all,deep_ep -d fp8",
    ),
    settings=MoeSettings,
    command_settings=(MoeImplSettings,),
    row=MoeRow,
    limits=LIMITS,
    plan=MoePlan,
    needs_torch=True,
    work=Deferred(f"{__name__}.worker:measure"),
    controller=lambda plan: race_controller(plan) or Controller(),
    assess=assess,
    view=MoeTable,
    select=select,
    baseline=Baseline(baseline_key, baseline_check),
)
