"""Follows preflight from outside its workers, to give a verdict even if they never finish."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.links.partial_rows import PartialRows, topology_of
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_plan
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.preflight.judged_steps import laggards, links_row, unreached_row
from ccbench.benchmarks.preflight.plan import PreflightPlan
from ccbench.benchmarks.preflight.row import LINKS, STEPS, PreflightRow
from ccbench.core.errors import Failure, FailureKind, Finding
from ccbench.job.stage import Controller
from ccbench.results.records import Record, Row, Run


class UnfinishedSteps(Controller):
    """Makes the rows of the steps that the workers did not finish."""

    def __init__(self, plan: PreflightPlan) -> None:
        self._plan = plan
        self._steps_left = list[str](STEPS)
        self._scan: PartialRows | None = None  # this and the cluster are known once the ranks have met
        self._cluster: QuickCluster | None = None
        self._has_link_rows = False
        self._ending: Failure | None = None  # how the budget ended, if it ended before the workers did

    def see(self, record: Record) -> Sequence[Row | Finding]:
        if isinstance(record, Run) and record.ranks:
            on_cpu = record.device == "cpu"
            scan = quick_plan(on_cpu, self._plan.settings)
            self._scan, self._cluster = PartialRows(scan), QuickCluster.of(topology_of(record), scan.options, on_cpu)
        elif isinstance(record, PreflightRow):
            self._steps_left.remove(record.step)
        elif isinstance(record, LinkRow):
            self._has_link_rows = True
        return self._scan.see(record) if self._scan else ()

    def survives(self, stage: str, failure: Failure) -> bool:
        if failure.kind is not FailureKind.OUT_OF_TIME:
            return False
        self._ending = failure
        return True

    def conclude(self, failure: Failure | None) -> Iterator[Row | Finding]:
        """Even after a failure, the pairs measured so far can show who corrupts data."""
        pairs = self._scan.rows_so_far() if self._scan and self._steps_left == [LINKS] else []
        if pairs and self._cluster:
            pairs = [replace(row, cut_short=True) for row in pairs]
            if not self._has_link_rows:
                yield from pairs
            lacks = failure.text if failure else ""
            yield links_row(pairs, self._cluster, self._plan.settings.written(), lacks, laggards(self._ending))
        elif not failure:
            yield from (unreached_row(step, self._ending) for step in self._steps_left)
