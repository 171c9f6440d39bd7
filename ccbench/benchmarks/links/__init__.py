"""`ccbench links`: which host or link is at fault?

`schedule` chooses the pairs, and `worker` measures them. `thresholds` says which are slow, and `blame` what explains
them. `diagnosis` says how far each cause is proven, `retest_planner` what to measure next, and `verdict` the result.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ccbench.benchmarks.benchmark import Baseline, Benchmark
from ccbench.benchmarks.links.judge import ScanJudge, baseline_check, evidence_of
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.benchmarks.links.view import LinksView
from ccbench.job.stage import Job, Results
from ccbench.results.series import Curve


def _work(job: Job, plan: LinksPlan) -> Results:
    from ccbench.benchmarks.links.worker import scan

    return scan(job, plan)


def _charts(curves: Sequence[Curve[LinkRow]]) -> Iterable[Any]:
    from ccbench.benchmarks.links.charts import charts

    return charts(curves)


BENCHMARK = Benchmark(
    command="links",
    question="Which host or link is at fault?",
    help="Measures pairs of ranks both ways, and names the host, rank, link or cut that explains the bad ones.",
    settings=LinkSettings,  # which hold its limits too
    row=LinkRow,
    plan=LinksPlan,
    work=_work,
    judge=ScanJudge,
    view=LinksView,
    evidence=evidence_of,
    baseline=Baseline(lambda row: row.size_bytes, baseline_check),
    charts=_charts,
)
