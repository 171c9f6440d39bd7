"""`ccbench fabric`: do the switches carry what the NICs can send?

topology_file, tree        read which hosts are under which switch
leaves                     gets that topology for a running job
infer                      finds the leaves without a topology, from which pairs slow each other
schedule, survey           choose which flows run at once, and what is measured next
ledger                     makes the rows from the flows' rates
assess, switches           give the verdict from the rows
worker, hosts, rounds      run the job: rank 0 leads the survey, and gives each rank its task in a round
stream, ring               are those tasks: a stream of messages, or all_reduce in some order of ranks
traffic                    measures incast, congestion, and what the order of the hosts gains
outputs                    writes --hostfile and --export

The modules from `infer` to `switches` start no rank, and are tested on modelled fabrics.
"""

from ccbench.benchmarks.benchmark import Benchmark, Deferred
from ccbench.benchmarks.fabric.plan import FabricPlan
from ccbench.benchmarks.fabric.row import FabricRow
from ccbench.benchmarks.fabric.settings import FabricOutputs, FabricSettings

BENCHMARK = Benchmark(
    command="fabric",
    question="Do the switches carry what the NICs can send?",
    help="Loads each switch's uplinks both ways, and names the switch that is too thin or the host that is miscabled.",
    examples=(
        "srun ccbench fabric",
        "srun ccbench fabric --topology topology.conf --oversubscription 2",
        "srun ccbench fabric --hostfile hosts --export found.conf",
    ),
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
