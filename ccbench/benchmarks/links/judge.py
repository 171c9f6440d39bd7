"""A scan's verdict outside its workers: in a run that breaks, and in a suite's check."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ccbench.benchmarks.evidence import Demand, Evidence, Part, Reading, rounded_limit, without_empty
from ccbench.benchmarks.links.blame import ranks_of
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import Ledger, LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import MOST_RANKS_IN_FULL, pair_of
from ccbench.benchmarks.links.settings import CROSS, MARGIN_PCT, PATHS, RAIL, SCALEUP, SCOPES, LinkSettings
from ccbench.benchmarks.links.verdict import judge
from ccbench.core.errors import Exit
from ccbench.core.findings import Failure, FailureKind, Finding
from ccbench.core.topology import Topology
from ccbench.core.units import format_size
from ccbench.job.diagnostics import say
from ccbench.job.stage import Judge
from ccbench.results import exclude
from ccbench.results.records import Record, Row, Run


class ScanJudge(Judge):
    """Follows a scan from outside its workers, to write the exclude file and keep what one that breaks had measured."""

    def __init__(self, plan: LinksPlan) -> None:
        self._options = plan.options
        self._blamed: list[str] = []
        self._hosts: list[str] = []
        self._ledger: Ledger | None = None
        self._given: set[tuple[int, int]] = set()

    def see(self, record: Record) -> Sequence[Row | Finding]:
        if isinstance(record, Run) and record.ranks:
            self._hosts, given = [rank.host for rank in record.ranks], record.settings
            topology = Topology.of(self._hosts, given["ranks_per_node"], given["scaleup_group_size"])
            self._ledger = Ledger(topology, given["share_device"] and record.device != "cpu")
        elif isinstance(record, LinkSample) and self._ledger:
            self._ledger.add(record)
        elif isinstance(record, LinkRow):
            self._given.add((record.src_rank, record.dst_rank))
        elif isinstance(record, Finding):
            self._blamed += record.hosts
        return ()

    def conclude(self, failure: Failure | None) -> Iterator[Row | Finding]:
        if failure and self._ledger:
            yield from self._salvage(failure, self._ledger)
        # Now, before any rank is sent home: its launcher may then kill rank 0.
        try:
            if name := self._options.exclude_file:
                exclude.write_hosts(name, list(dict.fromkeys(self._blamed)), finished=not failure)
        except OSError as error:
            say(text := f"cannot write {name}: {error.strerror}")
            yield Failure(FailureKind.OUTPUT, text).finding()

    def _salvage(self, failure: Failure, ledger: Ledger) -> Iterator[Row | Finding]:
        if failure.kind is FailureKind.LOST:
            self._blamed += failure.hosts
        elif failure.kind is FailureKind.STUCK and failure.pair:
            yield self._hung(ledger, *pair_of(*failure.pair))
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


def evidence_of(plan: LinksPlan, demand: Demand, parts: Sequence[Part]) -> Evidence:
    """The latest scan, judged anew under this check's limits."""
    options = plan.options
    for part in parts:
        scan = [row for row in part.rows if isinstance(row, LinkRow) and options.size in (None, row.size_bytes)]
        if not (rows := [row for row in scan if row.path in options.paths]) or part.env_mismatch(demand):
            continue
        verdict = judge(rows, options)
        evidence = Evidence(findings=list(verdict.findings), gaps=list(_unscanned(options, part, scan)))
        evidence.add(part, *([row] for row in verdict.rows))
        evidence.ranks = evidence.group_ranks = len(ranks_of(rows))
        for key, paths in (("scaleup_bw", {SCALEUP}), ("scaleout_bw", {RAIL, CROSS})):
            if plan.settings.values[key] and not any(row.path in paths for row in rows):
                evidence.gaps.append(f"no pair of ranks that {key} applies to")
        for pairs in verdict.classes:
            # A pair below the floor that is not slow was held to others that are as slow by design.
            own = (row for row in verdict.rows if row.path == pairs.path and row.figure)
            measured = [row for row in own if row.status == "slow" or (row.bw_GBps or 0) >= pairs.floor_GBps]
            if measured and pairs.floor_GBps:
                slowest = min(measured, key=lambda row: row.bw_GBps or 0)
                evidence.readings.append(
                    Reading("min_link_bw", slowest.bw_GBps or 0, pairs.floor_GBps, "GB/s", slowest)
                )
        return evidence
    return Evidence(gaps=["no link" + (f" at {format_size(options.size)}" if options.size else "")])


def _unscanned(options: LinkSettings, part: Part, scan: list[LinkRow]) -> Iterator[str]:
    """A narrower scan, or a sample, does not stand for the one that the check asks for."""
    scope = part.settings.get("scope", "all").lower().split(",")
    if not options.paths <= {path for name in scope for path in SCOPES.get(name.strip(), ())}:
        yield f"the scan covered only the scope {','.join(scope)}"
    if (rounds := part.settings.get("rounds", "")).isdecimal() and int(rounds) < (options.rounds or math.inf):
        yield f"the scan sampled only {rounds} partners for each rank"
    nranks = part.stored.run.nranks or 1 + max(max(row.src_rank, row.dst_rank) for row in scan)
    every_pair = not options.rounds and options.paths == set(PATHS) and nranks <= MOST_RANKS_IN_FULL
    if every_pair and (pairs := len({(row.src_rank, row.dst_rank) for row in scan})) < nranks * (nranks - 1):
        yield f"the scan has {pairs} of {nranks * (nranks - 1)} pairs"


def baseline_check(rows: list[LinkRow], part: Part, slack: float) -> tuple[str, dict[str, Any]]:
    own: dict[str, Any] = {
        "size": format_size(rows[0].size_bytes or 0),
        "scope": part.settings.get("scope"),
        "rounds": part.settings.get("rounds"),
    }
    own["check"] = False if any(row.status == "unchecked" for row in rows) else None
    for limit, inside in (("scaleup_bw", True), ("scaleout_bw", False)):
        if speeds := [row.bw_GBps or 0 for row in rows if (row.path == SCALEUP) == inside]:
            own[limit] = rounded_limit(
                min(speeds) * (1 - slack) / (1 - MARGIN_PCT / 100)
            )  # the scan allows its own margin
    return f"every link at {own['size']}", {"links": without_empty(own)}
