"""The verdict of a link scan, from its rows alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ccbench.analysis.links.causes import Cause, ranks_of
from ccbench.analysis.links.diagnosis import Diagnosis, Standing
from ccbench.analysis.links.sentences import Wording
from ccbench.analysis.links.standards import Standard
from ccbench.config.links import MARGIN_PCT, PATHS, SCALEUP, LinkSettings
from ccbench.errors import Exit
from ccbench.results.records import Finding, LinkRow
from ccbench.text import counted, figure

_NO_HOST = {
    "rail": "suspect that rail's switch, or a setting of all these nodes; no host is blamed",
    "cut": "each side is fine in itself, so suspect a switch or its uplink; no host is blamed",
    "link": "both ends do well with other partners, so no host is blamed",
    "undecided": "there are too few ranks to tell which end is at fault; scan again with more hosts",
}


@dataclass(frozen=True)
class Verdict:
    rows: Sequence[LinkRow]
    findings: Sequence[Finding]
    classes: Sequence[Standard]

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(host for finding in self.findings for host in finding.hosts))

    @property
    def exit_code(self) -> int:
        return max((finding.exit_code for finding in self.findings), default=0)


def judge(rows: Sequence[LinkRow], settings: LinkSettings) -> Verdict:
    rows = [_unjudged(row) if row.status == "slow" else row for row in rows]
    diagnosis = Diagnosis(rows, settings)
    wording = Wording(rows, diagnosis.standards)
    findings = [*_of_causes(diagnosis, wording), *_of_limits(rows, diagnosis, settings, wording)]
    if rows and not findings:
        findings.append(_all_is_well(rows))
    slow = {id(row): _slow(row, diagnosis.standards[row.path]) for row in diagnosis.slow if row.status != "wrong"}
    findings += _notes(rows, diagnosis, settings)
    return Verdict([slow.get(id(row), row) for row in rows], findings, list(diagnosis.standards.values()))


def _unjudged(row: LinkRow) -> LinkRow:
    return replace(row, status="unchecked" if row.wrong is None else "ok", reason="")


def _slow(row: LinkRow, standard: Standard) -> LinkRow:
    share = standard.level(row, row.bw_GBps) / (standard.limit_GBps or standard.median_GBps)
    return replace(row, status="slow", reason=f"{share:.0%} of the {'limit' if standard.limit_GBps else 'median'}")


def _of_causes(diagnosis: Diagnosis, wording: Wording) -> Iterator[Finding]:
    alike: dict[tuple[Standing, object], list[Cause]] = defaultdict(list)
    for cause in diagnosis.causes:
        standing = diagnosis.proof(cause).standing
        identity = (cause.symptom, cause.kind, cause.ranks, cause.inside) if standing != "open" else cause.symptom
        alike[standing, identity].append(cause)
    for (standing, _), (cause, *others) in alike.items():
        if others:  # the two sides of the same ranks, or all that is open
            cause = replace(cause, side="", rows=tuple(row for one in (cause, *others) for row in one.rows))
        if standing == "open":
            cause = replace(cause, kind="undecided", ranks=ranks_of(cause.rows))
        yield _finding(cause, standing, diagnosis, wording)


def _finding(cause: Cause, standing: Standing, diagnosis: Diagnosis, wording: Wording) -> Finding:
    claim, topic, hosts = wording.claim(cause), f"{cause.symptom}_{cause.kind}", wording.hosts(cause.ranks)
    within_a_host = cause.kind == "link" and cause.inside and cause.rows[0].src_node == cause.rows[0].dst_node
    advice = "" if within_a_host else _NO_HOST.get(cause.kind, "")
    if standing == "open":
        topic, advice = f"{cause.symptom}_unconfirmed", "measuring again confirmed no cause, so nobody is blamed"
    elif standing == "under load":
        topic, claim = "slow_under_load", f"slow only under load: {claim}"
        advice = "it shares something with the pairs that ran beside it; no host is blamed"
    elif cause.kind == "cut" and cause.symptom == "slow" and diagnosis.fine_alone(cause):
        claim += " under load"
    elif cause.kind == "undecided" and len(cause.ranks) > 2:
        advice = "too few of their ranks do well with any partner to tell who is at fault"
    return Finding(
        topic=topic,
        text=f"{claim}: {wording.evidence(cause)}" + f"; {advice}" * bool(advice),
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
    for path, standard in diagnosis.standards.items():
        even = [row for row in diagnosis.slow if row.path == path and not diagnosis.stands_out(row, row.bw_GBps)]
        if not even:
            continue
        required = f"{figure(standard.limit_GBps)} required (less {MARGIN_PCT:g}%)"
        figures = f"the median is {figure(standard.median_GBps)} GB/s, against {required}"
        if standard.slow_everywhere:
            topic, text = "slow_everywhere", f"slow everywhere {PATHS[path]}: {figures}"
        else:
            listed = f"{len(even)} of {standard.pairs} pairs {PATHS[path]} just miss the limit ({wording.pairs(even)})"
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
    for path, standard in diagnosis.standards.items():
        if standard.limit_GBps or rows[0].shared_device:
            continue
        flag = "--scaleup-bw" if path == SCALEUP else "--scaleout-bw"
        if standard.tolerance > settings.tolerance / 100 + 0.005:
            wide = f"only a pair {standard.tolerance:.0%} below the median counts as slow"
            texts.append(f"the figures {PATHS[path]} are unsteady, so {wide}; is something else running?")
        if standard.by_design:
            texts.append(f"{len(standard.by_design)} pairs are as slow in most nodes, and were compared with those")
        if standard.highest_GBps * (1 - standard.tolerance) ** 2 > standard.median_GBps:
            best = f"the best pair {PATHS[path]} reaches {figure(standard.highest_GBps)} GB/s, far above the median"
            texts.append(f"{best}; if all should, say so with {flag}")
    slow = set(map(id, diagnosis.slow))
    if passing := sum(
        row.times_loaded + row.times_alone > 1 and row.status == "ok" and id(row) not in slow for row in rows
    ):
        texts.append(f"{counted(passing, 'pair')} seemed slow at first, and not when measured again")
    return (Finding(topic="remark", text=text) for text in texts)
