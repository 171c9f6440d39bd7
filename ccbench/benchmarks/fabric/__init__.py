"""`ccbench fabric`: do the switches carry what the NICs can send?

topology_file, tree        which hosts are under which switch
leaves                     that, for a running job
infer                      the leaves, from which pairs slow each other. Pure, like the next three
schedule, survey           which flows run at once, and what is measured next
ledger                     the rows, from the flows' rates
assess                     the verdict, from the rows
worker, hosts, rounds      the launch: rank 0 runs the survey, and gives each rank its task in a round
stream, ring               those tasks: a stream of messages, or all_reduce in an order of ranks
traffic                    incast, congestion, and what the order of the hosts gains
outputs                    --hostfile and --export
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.fabric.plan import FabricPlan
from ccbench.benchmarks.fabric.row import FabricRow
from ccbench.benchmarks.fabric.settings import FabricOutputs, FabricSettings

BENCHMARK = Benchmark(
    command="fabric",
    question="Do the switches carry what the NICs can send?",
    help="Loads each switch's uplinks both ways, and names the switch that is too thin or the host that is miscabled.",
    examples=("srun ccbench fabric", "srun ccbench fabric --oversubscription 2 --hostfile best-order"),
    settings=FabricSettings,  # which hold its limit too
    command_settings=(FabricOutputs,),
    row=FabricRow,
    plan=FabricPlan,
    work=Deferred(f"{__name__}.worker:measure"),
    controller=Deferred(f"{__name__}.outputs:FileWriter"),
    assess=Deferred(f"{__name__}.assess:assess"),
    view=Deferred(f"{__name__}.view:FabricTable"),
    charts=Deferred(f"{__name__}.charts:charts"),
)
