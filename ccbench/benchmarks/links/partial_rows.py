"""Follows a scan from outside its workers, to keep what one that breaks had measured."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import pair_of
from ccbench.core.errors import Failure, FailureKind, Finding, Topic
from ccbench.core.topology import Topology
from ccbench.job.stage import Controller
from ccbench.results.records import Record, Row, Run


def topology_of(run: Run) -> Topology:
    hosts, domains = [rank.host for rank in run.ranks], [rank.nvlink_domain for rank in run.ranks]
    return Topology.of(hosts, run.settings["ranks_per_node"], run.settings["scaleup_group_size"], domains)


class PartialRows(Controller):
    def __init__(self, plan: LinksPlan) -> None:
        self._options = plan.options
        self._ledger: Ledger | None = None
        self._given: set[tuple[int, int]] = set()

    def see(self, record: Record) -> Sequence[Row | Finding]:
        if isinstance(record, Run) and record.ranks:
            shares_device = record.settings["share_device"] and record.device != "cpu"
            self._ledger = Ledger(topology_of(record), self._options, shares_device, record.backend)
        elif isinstance(record, LinkSample) and self._ledger:
            self._ledger.add(record)
        elif isinstance(record, LinkRow):
            self._given.add(record.ends)
        return ()

    def rows_so_far(self) -> list[LinkRow]:
        return self._ledger.final_rows() if self._ledger else []

    def conclude(self, failure: Failure | None) -> Iterator[Row | Finding]:
        if not failure or not self._ledger:
            return
        if failure.kind is FailureKind.STUCK and failure.pair:
            one, other = pair_of(*failure.pair)
            hung = LinkSample(
                src_rank=one, dst_rank=other, status="failed", reason="it hung, and could not be given up"
            )
            self._ledger.add(hung)
            self._ledger.add(replace(hung, src_rank=other, dst_rank=one))
        yield from (row for row in self._ledger.rows() if row.ends not in self._given)
        if not self._given:
            text = "the scan did not finish, so it has no verdict; its rows are as measured, and unconfirmed"
            yield Finding(topic=Topic.NOTE, text=text)
