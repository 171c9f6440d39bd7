"""`ccbench tune`: variants of the settings against the current ones, in one launch.

variants, nccl, open_mpi   what to try
search, gain               which trial comes next, and what the trials prove
controller                 on rank 0: gives the launch each trial as its next stage, and makes the rows
assess                     the verdict
worker                     one trial
outputs                    --export and --tuner-file
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.tune.assess import assess
from ccbench.benchmarks.tune.controller import TuneController
from ccbench.benchmarks.tune.plan import TunePlan
from ccbench.benchmarks.tune.row import TuneRow
from ccbench.benchmarks.tune.settings import TuneOutputs, TuneSettings
from ccbench.benchmarks.tune.view import TuneTable, winners_grid

BENCHMARK = Benchmark(
    command="tune",
    question="Which settings are fastest, and is the gain real?",
    help="Tries variants of a library's settings against your current ones, checks their data, and confirms each "
    "winner on fresh runs.",
    examples=(
        "srun ccbench tune all_reduce -b 1M -e 1G --export best.sh",
        "srun ccbench tune all_gather --vary NCCL_BUFFSIZE=4194304,16777216 --budget 10m",
    ),
    settings=TuneSettings,
    command_settings=(TuneOutputs,),
    row=TuneRow,
    plan=TunePlan,
    work=Deferred(f"{__name__}.worker:run_trial"),
    controller=TuneController,
    assess=assess,
    view=TuneTable,
    summary=lambda curves: winners_grid([row for curve in curves for row in curve.rows]),
    charts=Deferred(f"{__name__}.charts:charts"),
)
