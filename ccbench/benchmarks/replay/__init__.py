"""`ccbench replay`: a job's own communication, read from its traces and run again.

traces/ -> matching -> steps -> timing, stragglers and hang: `analysis`, on rank 0, without torch
workload_file                                    the same step as YAML
worker -> calls                                  the step on the engine
assess                                           the step here against the job's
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
    help="Reads a job's traces or a workload file, runs its step on the same groups, checks the data, and compares "
    "the time with the job's.",
    examples=("srun ccbench replay fsdp-8b",),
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
