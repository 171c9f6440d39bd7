"""`ccbench replay`: a job's own communication, read from its traces and run again.

On rank 0, without torch, `analysis` runs these in turn:

    traces/                    reads each rank's file
    matching                   finds which ranks' records are the same call
    steps                      finds the step that repeats
    timing, stragglers, hang   split transfer from waiting, and find who held up the job

`workload_file` reads and writes a step as YAML. `worker` and `calls` run it on every rank, and `assess` compares its
time with the job's.
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.replay.assess import LIMITS, assess
from ccbench.benchmarks.replay.check import select
from ccbench.benchmarks.replay.plan import ReplayCommandSettings, ReplayPlan, ReplaySettings
from ccbench.benchmarks.replay.row import ReplayRow
from ccbench.benchmarks.replay.view import ReplayTable

BENCHMARK = Benchmark(
    command="replay",
    question="What should this job's communication cost here?",
    help="Explains a slow or hung job from its traces. It names a straggler or a missing rank, runs the job's step "
    "again on the same groups, and compares the times.",
    examples=(
        "ccbench replay --analyze traces/ --export job.yaml",
        "srun ccbench replay traces/",
        "srun ccbench replay fsdp-8b --csv step.csv",
    ),
    settings=ReplaySettings,
    command_settings=(ReplayCommandSettings,),
    row=ReplayRow,
    evidence=(LinkRow,),
    limits=LIMITS,
    plan=ReplayPlan,
    work=Deferred(f"{__name__}.worker:measure"),
    assess=assess,
    view=lambda plan: ReplayTable(),
    select=select,
)
