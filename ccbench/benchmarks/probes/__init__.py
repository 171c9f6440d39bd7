"""`ccbench probe`: what the primitives under a collective cost.

A probe is an entry in `settings.PROBES`, which names its cases, and the module of that name here, whose
`prepare(context, **parameters)` sets up one case's `Experiment`.
"""

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred, Limit
from ccbench.benchmarks.probes.judge import OddOneOut, baseline_check, evidence_of, review
from ccbench.benchmarks.probes.row import ProbeRow
from ccbench.benchmarks.probes.settings import PROBES, ProbePlan, ProbeSettings
from ccbench.benchmarks.probes.view import ProbeTable

_LIMIT = Limit("value", lambda row: row.value, in_figure_unit=True, problem=ProbePlan.unit_problem)

BENCHMARK = Benchmark(
    command="probe",
    question="What do the device primitives under a collective cost?",
    help="Times the primitives under a collective on every rank's own device, and names the odd one out.",
    settings=ProbeSettings,
    row=ProbeRow,
    limits={"min": _LIMIT, "max": _LIMIT},
    plan=ProbePlan.of,
    needs_torch=True,
    work=Deferred(f"{__name__}.worker:measure"),
    judge=lambda plan: OddOneOut(),
    view=lambda plan: ProbeTable(plan.cases),
    evidence=evidence_of,
    review=review,
    weights={"throttle": "failed", "odd_one_out": "slow"},
    baseline=Baseline(lambda row: row.identity if row.probe in PROBES and row.better else None, baseline_check),
    listing=ProbePlan.listing,
)
