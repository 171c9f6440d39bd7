"""`ccbench links`: which host or link is at fault?

`schedule` chooses the pairs, and `worker` measures them. `diagnosis` says which are slow and how surely, `blame` what
explains those that always are, `intermittent` those that are at times, and `retest_planner` what to measure next.
`ledger` makes the rows and `judge` the verdict. `stored` does it all from other runs' files.
"""

from ccbench.benchmarks.benchmark import Baseline, Benchmark, deferred
from ccbench.benchmarks.links.judge import ScanJudge, baseline_check, evidence_of, review
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.benchmarks.links.view import LinksView

BENCHMARK = Benchmark(
    command="links",
    question="Which host or link is at fault?",
    help="Measures pairs of ranks both ways, and names the host, rank, link or cut that explains the bad ones.",
    settings=LinkSettings,  # which hold its limits too
    row=LinkRow,
    plan=LinksPlan,
    work=deferred(f"{__name__}.worker:scan"),
    judge=ScanJudge,
    judges_counters=True,
    view=LinksView,
    evidence=evidence_of,
    review=review,
    stored=deferred(f"{__name__}.stored:from_stored"),
    baseline=Baseline(lambda row: row.size_bytes, baseline_check),
    charts=deferred(f"{__name__}.charts:charts"),
    sample=LinkSample,
    pooled_as="every link",
)
