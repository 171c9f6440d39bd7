"""`ccbench doctor`: is any host set up wrongly, or unlike the others?

`inspection` reads a host and judges what is wrong in itself. `comparison` finds the odd one out. `judge` makes the
findings from the rows' statuses.
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.doctor.judge import DoctorJudge, evidence_of, review
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import DoctorPlan, DoctorSettings
from ccbench.benchmarks.doctor.view import DoctorView

BENCHMARK = Benchmark(
    command="doctor",
    question="Is any host set up wrongly, or unlike the others?",
    help="Checks each host's NICs, GPUs and limits, and names the odd one out. It needs no communicator and no root.",
    settings=DoctorSettings,
    row=DoctorRow,
    plan=DoctorPlan,
    work=Deferred(f"{__name__}.worker:examine"),
    needs_backend=False,
    judge=DoctorJudge,
    view=lambda plan: DoctorView(),
    evidence=evidence_of,
    review=review,
)
