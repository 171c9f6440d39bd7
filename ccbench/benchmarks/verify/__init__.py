"""`ccbench verify`: is the library right, on the inputs that no sweep tries?

case, draw                    what a case is, and how cases are drawn at random
values, reference             a case's inputs, and the results that count as right
slots, image, runner          running one case on one rank, and checking its memory afterwards
held_error                    surviving a library's error without starting fresh workers
search, shrink, in_common     on rank 0's worker: choosing the next case, and shrinking and describing a failure
controller, avoided           on rank 0's supervisor: going on after a crash or a hang
ledger, command, assess       the rows, the command that reproduces a failure, and the verdict
check                         which stored rows count for a suite's check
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
    help="Checks a library or your own kernel on awkward counts, offsets and values, against a reference computed "
    "with numpy. Each failure comes with a small command that reproduces it.",
    examples=(
        "ccbench verify",
        "srun ccbench verify all_reduce --dtype bfloat16 --budget 10m --seed 7",
        "ccbench verify all_reduce --impl my_kernel.py",
    ),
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
