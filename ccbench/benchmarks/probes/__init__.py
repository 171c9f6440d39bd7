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
    help="Times the primitives under a collective on every rank's own device, and names the odd one out.",
    examples=("ccbench probe --list", "ccbench probe gemm,copy"),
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
