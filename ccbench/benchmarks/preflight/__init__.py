"""`ccbench preflight`: may this job start on these hosts?

`worker` runs the steps, each with another benchmark's code: `doctor`, an all_reduce, a `gemm` and a quick scan of
links. Each step gets a `row` that holds its assessment, and `assess` joins those. Where the budget ends first, or the
run breaks, the `controller` makes the rows that are left.
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.preflight.assess import assess
from ccbench.benchmarks.preflight.plan import PreflightPlan, PreflightSettings
from ccbench.benchmarks.preflight.row import PreflightRow
from ccbench.benchmarks.sweep.row import SweepRow

BENCHMARK = Benchmark(
    command="preflight",
    question="May this job start on these hosts?",
    help="Checks the hosts, an all_reduce, a GEMM and every NIC within a budget of time. With -- COMMAND, it then "
    "starts that command as the job, unless a check has failed.",
    examples=(
        "srun ccbench preflight --budget 10s -- python train.py",
        "srun ccbench preflight --scaleout-bw 360Gb/s --exclude-file bad-hosts",
    ),
    settings=PreflightSettings,
    row=PreflightRow,
    evidence=(DoctorRow, SweepRow, LinkRow),
    plan=PreflightPlan,
    work=Deferred(f"{__name__}.worker:check"),
    controller=Deferred(f"{__name__}.controller:UnfinishedSteps"),
    assess=assess,
    view=Deferred(f"{__name__}.view:PreflightView"),
)
