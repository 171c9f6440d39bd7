"""Follows a scan from outside its workers, to keep what one that breaks had measured."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ccbench.analysis.links.ledger import Ledger
from ccbench.analysis.links.verdict import judge
from ccbench.config.job import JobSettings
from ccbench.config.links import LinkSettings
from ccbench.errors import Exit
from ccbench.job.topology import Topology
from ccbench.results.link_sample import LinkSample
from ccbench.results.records import Finding, LinkRow, Row, Run

Publish = Callable[[Sequence[str], bool], Iterable[Finding]]
"""Takes the blamed hosts and whether the scan finished, and gives any trouble that it had with them."""

# The watchdog's words for a rank that is gone, and for ranks that live but hang in a pair.
_LOST = re.compile(r" died: | fell silent")
_STUCK = re.compile(r"(?:behind, still|stuck) \w+ link (\d+)-(\d+)")


class Aftermath:
    def __init__(self, job: JobSettings, options: LinkSettings, publish: Publish) -> None:
        self._job, self._options, self._publish = job, options, publish
        self._blamed: list[str] = []
        self._hosts: list[str] = []
        self._ledger: Ledger | None = None
        self._given: set[tuple[int, int]] = set()

    def see(self, record: Run | Row | Finding) -> Sequence[Row | Finding]:
        if isinstance(record, Run) and record.ranks:
            self._hosts = [rank.host for rank in record.ranks]
            topology = Topology.of(self._hosts, self._job.ranks_per_node, self._job.scaleup_group_size)
            self._ledger = Ledger(topology, self._job.share_device and record.device != "cpu")
        elif isinstance(record, LinkSample) and self._ledger:
            self._ledger.add(record)
        elif isinstance(record, LinkRow):
            self._given.add((record.src_rank, record.dst_rank))
        elif isinstance(record, Finding):
            self._blamed += record.hosts
        return ()

    def conclude(self, failure: Finding | None) -> Iterator[Row | Finding]:
        if failure and self._ledger:
            yield from self._salvage(failure, self._ledger)
        # Now, before any rank is sent home: its launcher may then kill rank 0.
        yield from self._publish(list(dict.fromkeys(self._blamed)), not failure)

    def _salvage(self, failure: Finding, ledger: Ledger) -> Iterator[Row | Finding]:
        headline = failure.text.partition("\n")[0]
        # Of two hosts that lose each other, either may be the one.
        if _LOST.search(headline) and "may as well" not in headline:
            self._blamed += failure.hosts
        elif (stuck := _STUCK.search(headline)) and "deadline" not in headline:
            yield self._hung(ledger, int(stuck[1]), int(stuck[2]))
        rows = judge(ledger.rows, self._options).rows
        yield from (row for row in rows if (row.src_rank, row.dst_rank) not in self._given)
        if not self._given:
            text = "the scan did not finish, so it has no verdict; its rows are as measured, and unconfirmed"
            yield Finding(topic="unfinished", text=text)

    def _hung(self, ledger: Ledger, one: int, other: int) -> Finding:
        sample = LinkSample(src_rank=one, dst_rank=other, status="failed", reason="it hung")
        ledger.add(sample)
        ledger.add(replace(sample, src_rank=other, dst_rank=one))
        ends = f"rank {one} on {self._hosts[one]} and rank {other} on {self._hosts[other]}"
        text = f"the pair of {ends} hung where it could not be given up; either end or their link may be at fault"
        return Finding(topic="failed_undecided", text=text, ranks=(one, other), exit_code=int(Exit.VERDICT))
