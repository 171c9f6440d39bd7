"""`ccbench verify`: is the library right, on the inputs that no sweep tries?

case, draw                    what a case is, and how one is drawn
values, reference             the inputs, and the results that are right
slots, image, runner          one case on one rank
held_error                    an error that may need no fresh workers
search, shrink, in_common     on rank 0: the next case, and what is made of a failure
controller, avoided           on rank 0's supervisor: crashes and hangs
ledger, command, assess       the rows and the verdict
check                         the stored rows that count for a suite
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.verify.assess import assess
from ccbench.benchmarks.verify.check import select
from ccbench.benchmarks.verify.controller import VerifyController
from ccbench.benchmarks.verify.plan import WORKER, VerifyPlan, VerifySettings
from ccbench.benchmarks.verify.row import VerifyRow
from ccbench.benchmarks.verify.view import VerifyView, tests_grid
from ccbench.settings.implementations import ImplSettings

BENCHMARK = Benchmark(
    command="verify",
    question="Is the library right, on the inputs that no sweep tries?",
    help="Draws awkward cases, holds each to an independent reference, and shrinks a failure to one command.",
    examples=("ccbench verify --budget 60s", "ccbench verify all_reduce --dtype bfloat16 --seed 7"),
    settings=VerifySettings,
    command_settings=(ImplSettings,),
    row=VerifyRow,
    plan=VerifyPlan,
    work=Deferred(f"{WORKER}:run_check"),
    controller=VerifyController,
    assess=assess,
    select=select,
    view=VerifyView,
    summary=lambda curves: tests_grid([row for curve in curves for row in curve.rows]),
)
