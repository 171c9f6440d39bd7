"""`ccbench replay`: a job's own communication, read from its traces and run again.

traces/ -> matching -> steps -> timing and hang: `analysis`, on rank 0, without torch
workload_file                                    the same step as YAML
worker -> calls                                  the step on the engine
judge                                            the step here against the job's
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred, Limit
from ccbench.benchmarks.replay.judge import ReplayJudge, evidence_of
from ccbench.benchmarks.replay.plan import ReplayCommandSettings, ReplayPlan, ReplaySettings
from ccbench.benchmarks.replay.row import ReplayRow
from ccbench.benchmarks.replay.view import ReplayTable

BENCHMARK = Benchmark(
    command="replay",
    question="What should this job's communication cost here?",
    help="Reads a job's traces or a workload file, runs its step on the same groups, checks the data, and compares "
    "the time with the job's.",
    settings=ReplaySettings,
    command_settings=(ReplayCommandSettings,),
    row=ReplayRow,
    limits={"max_step_us": Limit("step_us", lambda row: row.step_us, "us")},
    plan=ReplayPlan,
    work=Deferred(f"{__name__}.worker:measure"),
    judge=ReplayJudge,
    view=lambda plan: ReplayTable(),
    evidence=evidence_of,
)
