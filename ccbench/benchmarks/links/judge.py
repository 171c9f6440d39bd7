"""A scan's verdict and its words, from its rows alone: at its end, in a run that breaks, and in a suite's check."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from ccbench.benchmarks.benchmark import Demand, Evidence, Part, Reading, rounded_limit, without_empty
from ccbench.benchmarks.links.blame import Cause, ranks_of
from ccbench.benchmarks.links.diagnosis import Confidence, Diagnosis, Thresholds
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import Ledger, LinkRow, LinkSample
from ccbench.benchmarks.links.schedule import MOST_RANKS_IN_FULL, pair_of
from ccbench.benchmarks.links.settings import CROSS, MARGIN_PCT, PATHS, RAIL, SCALEUP, SCOPES, LinkSettings
from ccbench.core.errors import Exit, Failure, FailureKind, Finding
from ccbench.core.text import counted, figure, joined, ranks_named, some
from ccbench.core.topology import Topology
from ccbench.core.units import format_size
from ccbench.job.diagnostics import say
from ccbench.job.stage import Judge
from ccbench.results.records import Record, Row, Run
from ccbench.results.writers import write_hosts

_PREDICATES = {"slow": ("is slow", "are slow"), "failed": ("fails", "fail"), "wrong": ("corrupts data", "corrupt data")}

_NO_HOST = {
    "rail": "suspect that rail's switch, or a setting of all these nodes; no host is blamed",
    "cut": "each side is fine in itself, so suspect a switch or its uplink; no host is blamed",
    "link": "both ends do well with other partners, so no host is blamed",
    "undecided": "there are too few ranks to tell which end is at fault; scan again with more hosts",
}


@dataclass(frozen=True)
class ScanVerdict:
    rows: Sequence[LinkRow]
    findings: Sequence[Finding]
    classes: Sequence[Thresholds]

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(host for finding in self.findings for host in finding.hosts))

    @property
    def exit_code(self) -> int:
        return max((finding.exit_code for finding in self.findings), default=0)


class Wording:
    def __init__(self, rows: Iterable[LinkRow], thresholds: Mapping[str, Thresholds]) -> None:
        self._thresholds = thresholds
        self._hosts: dict[int, str] = {}
        for row in rows:
            self._hosts[row.src_rank], self._hosts[row.dst_rank] = row.src_host, row.dst_host

    def hosts(self, ranks: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._hosts[rank] for rank in ranks))

    def named(self, ranks: Sequence[int]) -> str:
        listed = ranks_named(ranks)
        listed = listed if len(listed) <= 46 else listed[:46].rpartition(",")[0] + ",..."
        return f"{listed} on {some(self.hosts(ranks))}"

    def pairs(self, rows: Iterable[LinkRow]) -> str:
        return some((f"{row.src_rank} ({row.src_host}) to {row.dst_rank} ({row.dst_host})" for row in rows), 3)

    def claim(self, cause: Cause) -> str:
        """Such as `host node2 is slow when sending`."""
        one, many = _PREDICATES[cause.symptom]
        where = " inside its scale-up group" if cause.inside else " over the network"
        both_ways = "" if cause.symptom == "failed" else " both ways"
        when = f" when {cause.side}" if cause.side else both_ways
        if cause.kind == "host":
            return f"host {some(self.hosts(cause.ranks))} {one}{where}{'' if cause.inside and not cause.side else when}"
        if cause.kind == "rank":
            return f"{self.named(cause.ranks)} {many if cause.ranks[1:] else one}{where}{when}"
        if cause.kind == "rail":
            return f"the same place in {len(cause.ranks)} nodes ({self.named(cause.ranks)}) {one}{where}{when}"
        if cause.kind == "cut":
            return f"the cut {self._across(cause)} {one}"
        if cause.kind == "link":
            return f"the link {self._between(cause)} {one}"
        return f"{self.pairs(cause.rows)} {many if cause.rows[1:] else one}"

    def _between(self, cause: Cause) -> str:
        first = cause.rows[0]
        near = {row.src_rank if row.src_node == first.src_node else row.dst_rank for row in cause.rows}
        near = {first.src_rank} if cause.inside else near
        ends = self.named(sorted(near)), self.named([rank for rank in cause.ranks if rank not in near])
        one_way = all(row.src_rank in near for row in cause.rows)
        return ("from {} to {}" if one_way else "between {} and {}").format(*ends)

    def _across(self, cause: Cause) -> str:
        side = set(cause.ranks)
        ends = [self.named(cause.ranks), self.named([rank for rank in ranks_of(cause.rows) if rank not in side])]
        ways = {row.src_rank in side for row in cause.rows}
        if len(ways) > 1:
            return "between {} and {}".format(*ends)
        return "from {} to {}".format(*(ends if True in ways else reversed(ends)))

    def evidence(self, cause: Cause) -> str:
        rows, pairs = cause.rows, counted(len(cause.rows), "pair")
        if cause.symptom != "slow":
            return f"{pairs}, such as {self.pairs(rows[:1])}: {rows[0].reason}" if rows[1:] else rows[0].reason
        threshold = self._thresholds[rows[0].path]
        rate = median(row.bw_GBps or 0.0 for row in rows)
        against = threshold.limit_GBps if not threshold.slow_everywhere else None
        due = against or threshold.median_GBps * threshold.by_design.get((rows[0].src_rank, rows[0].dst_rank), 1.0)
        basis = f"the {figure(due)} required" if against else f"the median of {figure(due)}"
        alone = [row.alone_GBps for row in rows if row.alone_GBps]
        measured_alone = f", and {figure(median(alone))} when measured alone" if alone else ""
        return f"{figure(rate)} GB/s in {pairs}, {rate / due:.0%} of {basis}{measured_alone}"


def judge(rows: Sequence[LinkRow], settings: LinkSettings) -> ScanVerdict:
    rows = [_unjudged(row) if row.status == "slow" else row for row in rows]
    diagnosis = Diagnosis(rows, settings)
    wording = Wording(rows, diagnosis.thresholds)
    findings = [*_of_causes(diagnosis, wording), *_of_limits(rows, diagnosis, settings, wording)]
    if rows and not findings:
        findings.append(_all_is_well(rows))
    slow = {id(row): _slow(row, diagnosis.thresholds[row.path]) for row in diagnosis.slow if row.status != "wrong"}
    findings += _notes(rows, diagnosis, settings)
    return ScanVerdict([slow.get(id(row), row) for row in rows], findings, list(diagnosis.thresholds.values()))


def _unjudged(row: LinkRow) -> LinkRow:
    return replace(row, status="unchecked" if row.wrong is None else "ok", reason="")


def _slow(row: LinkRow, threshold: Thresholds) -> LinkRow:
    share = threshold.level(row, row.bw_GBps) / (threshold.limit_GBps or threshold.median_GBps)
    return replace(row, status="slow", reason=f"{share:.0%} of the {'limit' if threshold.limit_GBps else 'median'}")


def _of_causes(diagnosis: Diagnosis, wording: Wording) -> Iterator[Finding]:
    alike: dict[tuple[Confidence, object], list[Cause]] = defaultdict(list)
    for cause in diagnosis.causes:
        confidence = diagnosis.proof(cause).confidence
        identity = (cause.symptom, cause.kind, cause.ranks, cause.inside) if confidence != "open" else cause.symptom
        alike[confidence, identity].append(cause)
    for (confidence, _), (cause, *others) in alike.items():
        if others:  # the two sides of the same ranks, or all that is open
            cause = replace(cause, side="", rows=tuple(row for one in (cause, *others) for row in one.rows))
        if confidence == "open":
            cause = replace(cause, kind="undecided", ranks=ranks_of(cause.rows))
        yield _finding(cause, confidence, diagnosis, wording)


def _finding(cause: Cause, confidence: Confidence, diagnosis: Diagnosis, wording: Wording) -> Finding:
    claim, topic, hosts = wording.claim(cause), f"{cause.symptom}_{cause.kind}", wording.hosts(cause.ranks)
    within_a_host = cause.kind == "link" and cause.inside and cause.rows[0].src_node == cause.rows[0].dst_node
    advice = "" if within_a_host else _NO_HOST.get(cause.kind, "")
    if confidence == "open":
        topic, advice = f"{cause.symptom}_unconfirmed", "measuring again confirmed no cause, so nobody is blamed"
    elif confidence == "under load":
        topic, claim = "slow_under_load", f"slow only under load: {claim}"
        advice = "it shares something with the pairs that ran beside it; no host is blamed"
    elif cause.kind == "cut" and cause.symptom == "slow" and diagnosis.fine_alone(cause):
        claim += " under load"
    elif cause.kind == "undecided" and len(cause.ranks) > 2:
        advice = "too few of their ranks do well with any partner to tell who is at fault"
    return Finding(
        topic=topic,
        text=joined(f"{claim}: {wording.evidence(cause)}", advice, by="; "),
        hosts=() if advice else hosts,
        ranks=cause.ranks,
        exit_code=int(Exit.WRONG_DATA if cause.symptom == "wrong" else Exit.VERDICT),
    )


def _of_limits(
    rows: Sequence[LinkRow], diagnosis: Diagnosis, settings: LinkSettings, wording: Wording
) -> Iterator[Finding]:
    """What misses a limit without standing out from its class."""
    if any(row.shared_device and settings.limit_GBps(row.path) for row in rows):
        text = "ranks share a device, so no pair passes a speed limit; leave out --share-device or the limit"
        yield Finding(topic="shared_device", text=text, exit_code=int(Exit.VERDICT))
    for path, threshold in diagnosis.thresholds.items():
        even = [row for row in diagnosis.slow if row.path == path and not diagnosis.stands_out(row, row.bw_GBps)]
        if not even:
            continue
        required = f"{figure(threshold.limit_GBps)} required (less {MARGIN_PCT:g}%)"
        figures = f"the median is {figure(threshold.median_GBps)} GB/s, against {required}"
        if threshold.slow_everywhere:
            topic, text = "slow_everywhere", f"slow everywhere {PATHS[path]}: {figures}"
        else:
            listed = f"{len(even)} of {threshold.pairs} pairs {PATHS[path]} just miss the limit ({wording.pairs(even)})"
            topic, text = "slow_near_limit", f"{listed}, and are little slower than the rest: {figures}"
        yield Finding(topic=topic, text=f"{text}; no host is blamed for that", exit_code=int(Exit.VERDICT))


def _all_is_well(rows: Sequence[LinkRow]) -> Finding:
    pairs = f"{counted(len(rows), 'pair')} of {counted(len(ranks_of(rows)), 'rank')}"
    data = "the data was not checked" if any(row.status == "unchecked" for row in rows) else "all data is right"
    speed = "were not judged for speed, on a shared device" if rows[0].shared_device else "show no slow link"
    return Finding(topic="healthy", text=f"nobody is blamed: {pairs} {speed}, and {data}")


def _notes(rows: Sequence[LinkRow], diagnosis: Diagnosis, settings: LinkSettings) -> Iterator[Finding]:
    texts = []
    for flag, limit, inside in (
        ("--scaleup-bw", settings.scaleup_bw, True),
        ("--scaleout-bw", settings.scaleout_bw, False),
    ):
        if limit and not any((row.path == SCALEUP) == inside for row in rows):
            texts.append(f"{flag} judged nothing: the scan has no such pair")
    for path, threshold in diagnosis.thresholds.items():
        if threshold.limit_GBps or rows[0].shared_device:
            continue
        flag = "--scaleup-bw" if path == SCALEUP else "--scaleout-bw"
        if threshold.tolerance > settings.tolerance / 100 + 0.005:
            wide = f"only a pair {threshold.tolerance:.0%} below the median counts as slow"
            texts.append(f"the figures {PATHS[path]} are unsteady, so {wide}; is something else running?")
        if threshold.by_design:
            texts.append(f"{len(threshold.by_design)} pairs are as slow in most nodes, and were compared with those")
        if threshold.highest_GBps * (1 - threshold.tolerance) ** 2 > threshold.median_GBps:
            best = f"the best pair {PATHS[path]} reaches {figure(threshold.highest_GBps)} GB/s, far above the median"
            texts.append(f"{best}; if all should, say so with {flag}")
    slow = set(map(id, diagnosis.slow))
    if passing := sum(
        row.times_loaded + row.times_alone > 1 and row.status == "ok" and id(row) not in slow for row in rows
    ):
        texts.append(f"{counted(passing, 'pair')} seemed slow at first, and not when measured again")
    return (Finding(topic="remark", text=text) for text in texts)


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
                write_hosts(name, list(dict.fromkeys(self._blamed)), finished=not failure)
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
            own[limit] = rounded_limit(min(speeds) * (1 - slack) / (1 - MARGIN_PCT / 100))  # the scan has a margin
    return f"every link at {own['size']}", {"links": without_empty(own)}
