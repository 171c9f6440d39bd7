"""`ccbench doctor`: is any host set up wrongly, or unlike the others?

`inspection` reads a host and judges what is wrong in itself. `comparison` finds the odd one out. `assess` gives the
verdict.
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.doctor.assess import assess
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import DoctorPlan, DoctorSettings
from ccbench.benchmarks.doctor.view import DoctorView

BENCHMARK = Benchmark(
    command="doctor",
    question="Is any host set up wrongly, or unlike the others?",
    help="Checks each host's NICs, GPUs, drivers and limits, and compares the hosts. It needs no root.",
    examples=("srun ccbench doctor --exclude-file bad.txt", "srun ccbench doctor --ignore kernel,mtu"),
    settings=DoctorSettings,
    row=DoctorRow,
    plan=DoctorPlan,
    work=Deferred(f"{__name__}.worker:examine"),
    needs_backend=False,
    assess=assess,
    view=lambda plan: DoctorView(),
)
