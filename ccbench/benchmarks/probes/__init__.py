"""`ccbench probe`: what the primitives under a collective cost.

A probe is an entry in `settings.PROBES`, which names its cases, and the module of that name here, whose
`prepare(context, **parameters)` sets up one case's `Experiment`.
"""

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred
from ccbench.benchmarks.probes.assess import LIMITS, assess
from ccbench.benchmarks.probes.check import baseline_check, select
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import PROBES, ProbePlan, ProbeSettings
from ccbench.benchmarks.probes.view import ProbeTable

BENCHMARK = Benchmark(
    command="probe",
    question="What do the device primitives under a collective cost?",
    help="Times the primitives that collectives are built from, on each rank's device, and names any slow device.",
    examples=(
        "ccbench probe --list",
        "srun ccbench probe gemm copy --duration 5m",
        "ccbench probe warp_reduce --case float/warp=32",
    ),
    settings=ProbeSettings,
    row=ProbeRow,
    limits=LIMITS,
    plan=ProbePlan,
    needs_torch=True,
    work=Deferred(f"{__name__}.worker:measure"),
    assess=assess,
    select=select,
    view=lambda plan: ProbeTable(plan.cases),
    baseline=Baseline(lambda row: row.identity if row.probe in PROBES and row.better else None, baseline_check),
)
