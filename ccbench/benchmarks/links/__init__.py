"""`ccbench links`: which host or link is at fault?

`schedule` chooses the pairs, and `worker` measures them. `diagnosis` says which are slow and how surely, `blame` what
explains those that always are, `intermittent` those that are at times, and `retest_planner` what to measure next.
`ledger` makes the rows and `judge` the verdict. `stored` does it all from other runs' files.
"""

from ccbench.benchmarks.benchmark import Baseline, Benchmark, Deferred
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.settings import LinkSettings

BENCHMARK = Benchmark(
    command="links",
    question="Which host or link is at fault?",
    help="Measures pairs of ranks both ways, and names the host, rank, link or cut that explains the bad ones.",
    settings=LinkSettings,  # which hold its limits too
    row=LinkRow,
    plan=LinksPlan,
    work=Deferred(f"{__name__}.worker:scan"),
    judge=Deferred(f"{__name__}.judge:ScanJudge"),
    judges_counters=True,
    view=Deferred(f"{__name__}.view:LinksView"),
    evidence=Deferred(f"{__name__}.judge:evidence_of"),
    review=Deferred(f"{__name__}.judge:review"),
    stored=Deferred(f"{__name__}.stored:from_stored"),
    baseline=Baseline(lambda row: row.size_bytes, Deferred(f"{__name__}.judge:baseline_check")),
    charts=Deferred(f"{__name__}.charts:charts"),
    sample=LinkSample,
    pooled_as="every link",
)
