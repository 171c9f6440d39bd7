"""`ccbench links`: which host or link is at fault?

`schedule` chooses the pairs, `worker` measures them, and `ledger` makes the rows. `diagnosis` says which pairs are bad,
`causes` what explains them, and `retest_planner` what to measure next. `assess` gives the verdict, in the words of
`wording`. `stored` makes the rows from other runs' files.
"""

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import LinkSettings

BENCHMARK = Benchmark(
    command="links",
    question="Which host or link is at fault?",
    help="Measures pairs of ranks both ways, and names the host, NIC or link that explains the bad pairs.",
    examples=(
        "srun ccbench links --scaleout-bw 400Gb/s --exclude-file bad-hosts",
        "srun ccbench links --duration 10m",
        "ccbench links --results pairs/*.log",
    ),
    settings=LinkSettings,  # which hold its limits too
    row=LinkRow,
    plan=LinksPlan,
    work=Deferred(f"{__name__}.worker:scan"),
    controller=Deferred(f"{__name__}.partial_rows:PartialRows"),
    assess=Deferred(f"{__name__}.assess:assess"),
    view=Deferred(f"{__name__}.view:LinksView"),
    select=Deferred(f"{__name__}.check:select"),
    baseline=Baseline(lambda row: (row.size_bytes, row.load), Deferred(f"{__name__}.check:baseline_check")),
    charts=Deferred(f"{__name__}.charts:charts"),
)
