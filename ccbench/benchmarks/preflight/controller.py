"""Follows preflight from outside its workers, to give a verdict even where they did not end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.links.partial_rows import PartialRows, topology_of
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_plan
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.preflight.judged_steps import links_row
from ccbench.benchmarks.preflight.plan import PreflightPlan
from ccbench.benchmarks.preflight.row import LINKS, STEPS, PreflightRow
from ccbench.core.errors import Failure, FailureKind, Finding
from ccbench.job.stage import Controller
from ccbench.results.records import Record, Row, Run


class UnfinishedSteps(Controller):
    def __init__(self, plan: PreflightPlan) -> None:
        self._plan, self._left = plan, list[str](STEPS)
        self._scan: tuple[PartialRows, QuickCluster] | None = None
        self._has_link_rows = False

    def see(self, record: Record) -> Sequence[Row | Finding]:
        if isinstance(record, Run) and record.ranks:
            scan = quick_plan(on_cpu := record.device == "cpu", self._plan.settings)
            self._scan = PartialRows(scan), QuickCluster.of(topology_of(record), scan.options, on_cpu)
        elif isinstance(record, PreflightRow):
            self._left.remove(record.step)
        self._has_link_rows |= isinstance(record, LinkRow)
        return self._scan[0].see(record) if self._scan else ()

    def survives(self, stage: str, failure: Failure) -> bool:
        return failure.kind is FailureKind.OUT_OF_TIME

    def conclude(self, failure: Failure | None) -> Iterator[Row | Finding]:
        """After a failure, the pairs measured so far can still show who corrupts data."""
        if self._left == [LINKS] and self._scan:
            salvage, cluster = self._scan
            if rows := [replace(row, cut_short=True) for row in salvage.rows_so_far()]:
                yield from () if self._has_link_rows else rows
                yield links_row(rows, cluster, failure.text if failure else "")
                return
        if not failure:
            yield from map(PreflightRow.out_of_time, self._left)
