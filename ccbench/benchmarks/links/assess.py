"""A scan's verdict, from its rows alone: at its end, from a file, and in a suite's check."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from ccbench.benchmarks.links.causes import Cause, merged, pair, ranks_of, sides
from ccbench.benchmarks.links.diagnosis import STALL, Diagnosis, PairClass
from ccbench.benchmarks.links.losses import loss_symptoms
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import PATHS, SCALEUP, LinkSettings
from ccbench.benchmarks.links.wording import NO_HOST, Wording
from ccbench.core.errors import Topic
from ccbench.core.text import counted, figure, joined, ranks_named, some
from ccbench.core.topology import Pair
from ccbench.results.records import Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import LATENCY, Assessment, BestLevel, Criteria, Margin, Symptom, remark
from ccbench.verdict.blame import Pattern
from ccbench.verdict.counters import PACKET_LOSS, Counters
from ccbench.verdict.equals import FigureVerdict
from ccbench.verdict.rows import cannot_be_timed, fell_back, measured_hosts, not_covered, untested_hosts

CONFIRMING_DIPS = 3  # of one side, and so at as many moments
DILUTING_TRIES = 11  # one shallow dip is a remark once its pair has been measured so many times
_CRAWLING = 0.25  # of the best pairs' rate
_STATUSES: dict[str, Status] = {
    "slow": "slow",
    "latency": "slow",
    "loss": "failed",
    "failed": "failed",
    "wrong": "wrong",
}


def assess(run: StoredRun, rows: Sequence[LinkRow], criteria: Criteria) -> Assessment:
    """What the criteria leave open is taken from the rows, which say what their scan held them to."""
    settings = settings_for(run, rows, criteria.settings)
    rows = sorted(map(_as_measured, rows), key=lambda row: row.ends)
    diagnosis, counters = Diagnosis(rows, settings), Counters(run.measurements)
    wording = Wording(diagnosis)
    # A scan that broke has not measured its suspects again, so it says nothing of speed.
    judges_speed = diagnosis.judges_speed and run.complete
    causes = [cause for cause in diagnosis.causes if judges_speed or cause.fault in ("wrong", "failed")]
    of_causes = [(cause, _symptom(cause, diagnosis, wording, counters)) for cause in merged(causes)]
    symptoms = [
        *(symptom for _, symptom in of_causes),
        *(_of_classes(diagnosis, wording) if judges_speed else ()),
        *_of_coverage(diagnosis, wording),
        *(_left_in_doubt(diagnosis, wording) if judges_speed else ()),
        *(loss_symptoms(rows, counters, wording) if judges_speed else ()),
        *counters.symptoms(judges_speed, with_losses=False),
        *fell_back(rows),
    ]
    if criteria.is_check:
        symptoms += not_covered([row for row in rows if row.bw_GBps], criteria)
    if criteria.is_check or settings.scaleup_bw or settings.scaleout_bw:
        symptoms += cannot_be_timed(rows)
    judged = _judged_rows(rows, diagnosis, of_causes) if judges_speed else rows
    held_to = _held_to(diagnosis) if judges_speed else ""
    if rows and run.complete and not any(symptom.exit_code for symptom in symptoms):
        symptoms.append(_all_is_well(rows, held_to))
    hosts = measured_hosts(run, rows)
    return Assessment(
        symptoms=[*symptoms, *_remarks(diagnosis)],
        hosts=hosts,
        untested=untested_hosts(run, hosts),
        held_to=held_to,
        margins=list(_margins(diagnosis, judged)) if diagnosis.judges_speed else [],
        rows=[
            replace(row, limit_GBps=settings.limit_GBps(row.path), tolerance_pct=settings.tolerance) for row in judged
        ],
        asked=_asked(rows, settings) | {"compared": all(pairs.is_compared for pairs in diagnosis.classes.values())},
        levels=dict(_levels(diagnosis)) if judges_speed else {},
        ranks=len(ranks_of(rows)),
        all_clear=_all_is_well(rows, held_to).text,
    )


def settings_for(run: StoredRun, rows: Sequence[LinkRow], given: Mapping[str, Any] | None = None) -> LinkSettings:
    """What is not given is as the scan had it. The rows of 0.1.0 do not say, and their run does."""
    stored = dict(run.run.settings)
    if rows and rows[0].tolerance_pct:
        limits = {row.path == SCALEUP: row.limit_GBps for row in rows}
        stored = {"scaleup_bw": limits.get(True), "scaleout_bw": limits.get(False), "tolerance": rows[0].tolerance_pct}
    known = stored | dict(given or {})
    return LinkSettings(**{key: known[key] for key in ("scaleup_bw", "scaleout_bw", "tolerance") if known.get(key)})


def _as_measured(row: LinkRow) -> LinkRow:
    """Without what an earlier verdict made of its speed."""
    if row.status in ("slow", "inconclusive") and row.bw_GBps:
        return replace(row, status="unchecked" if row.wrong is None else "ok", reason="")
    return row


def _asked(rows: Sequence[LinkRow], settings: LinkSettings) -> dict[Hashable, float]:
    asked: dict[Hashable, float] = {}
    for path, row in {row.path: row for row in rows}.items():
        limit = settings.limit_GBps(path)
        asked[path, row.size_bytes, row.load, "limit" if limit else "tolerance"] = limit or -settings.tolerance
        asked |= {
            "duration": row.duration_s or 0,
            "partners": row.rounds or float("inf"),
            "checked": row.wrong is not None,
        }
    return asked


def _levels(diagnosis: Diagnosis) -> Iterator[tuple[str, BestLevel]]:
    for path, pairs in diagnosis.classes.items():
        if not pairs.limit_GBps:
            yield joined(path, str(pairs.rows[0].size_bytes), pairs.rows[0].load, by=":"), pairs.standard.best_level
    yield from ((f"{LATENCY}:{path}", standard.best_level) for path, standard in diagnosis.latency_standards.items())


def _topic(cause: Cause) -> str:
    if cause.fault in ("latency", "loss"):
        return "high_latency" if cause.fault == "latency" else PACKET_LOSS
    if cause.fault == "slow" and cause.kind in ("scattered", "unsteady"):
        return cause.kind
    fault = "intermittent" if cause.fault == "slow" and cause.at_times else cause.fault
    return f"{fault}_{'undecided' if cause.kind == 'unsteady' else cause.kind}"


def _symptom(cause: Cause, diagnosis: Diagnosis, wording: Wording, counters: Counters) -> Symptom:
    hosts, claim = wording.hosts(cause.ranks), wording.claim(cause)
    if cause.kind == "scattered":
        claim = f"the {'slow' if cause.fault == 'slow' else 'bad'} pairs are scattered: {claim}"
    said = f"{claim}: {wording.evidence(cause)}"
    unblamed = Symptom(_STATUSES[cause.fault], _topic(cause), said, (), hosts, cause.ranks)
    if cause.fault in ("slow", "latency") and (doubt := _downgrade(cause, diagnosis)):
        return replace(unblamed, status=doubt[0], topic=doubt[1], advice=doubt[2])
    errors = counters.meanwhile(hosts) if len(hosts) <= 2 else ""
    if cause.blames_hosts:
        return replace(unblamed, seen=joined(said, errors, by="; "), blamed=hosts, suspects=())
    return replace(unblamed, seen=joined(said, NO_HOST[cause.kind], errors, by="; "))


def dips_of(cause: Cause, diagnosis: Diagnosis) -> list[tuple[LinkRow, FigureVerdict]]:
    figure_verdicts = diagnosis.latency if cause.fault == "latency" else diagnosis.bandwidth
    return [(row, figure_verdicts[row.ends]) for row in cause.rows]


def _downgrade(cause: Cause, diagnosis: Diagnosis) -> tuple[Status, str, str] | None:
    """Why a slow cause is less than it seems: its status, its topic, and the reason."""
    dips = dips_of(cause, diagnosis)
    bad = sum(figure_verdict.bad for _, figure_verdict in dips)
    is_latency = cause.fault == "latency"
    starved = sum(min(result.bad, row.times_contended if is_latency else row.times_starved) for row, result in dips)
    if cause.kind == "unsteady" and bad == 1 and dips[0][1].tries >= DILUTING_TRIES:
        row, pairs = dips[0][0], diagnosis.classes[dips[0][0].path]
        is_deep = not starved and STALL * min(row.rates)[0] < pairs.due_GBps(row)
        if is_latency or not (pairs.limit_GBps or is_deep):
            return "ok", Topic.REMARK, "that was once, and not when measured again"
    if 2 * starved > bad:
        advice = f"{starved} of the slow measurements were while an end waited for a CPU, so nobody is blamed"
        return "inconclusive", "inconclusive", f"{advice}; to decide, scan again when nothing else runs"
    of_side: Counter[Hashable] = Counter()
    for row, figure_verdict in dips:
        of_side.update(dict.fromkeys(sides(row), figure_verdict.bad))
    if cause.kind == "unsteady" and max(of_side.values()) < CONFIRMING_DIPS:
        advice = "no host or link stands out, so nobody is blamed; to decide, run `ccbench links --duration 10m`"
        return "inconclusive", "inconclusive", advice
    if cause.rows[0].cut_short and not _is_confirmed(cause, diagnosis):
        return "inconclusive", "inconclusive", "the time ran out before that was confirmed, so nobody is blamed"
    if cause.fault == "slow" and not cause.at_times and cause.kind != "cut" and is_fine_alone(cause, diagnosis):
        return "slow", "slow_under_load", "it is fine alone, which points to routing or congestion; no host is blamed"
    return None


def _is_confirmed(cause: Cause, diagnosis: Diagnosis) -> bool:
    """One of its pairs was measured again; and alone too, where other pairs' traffic could have slowed it."""
    due_GBps = diagnosis.classes[cause.rows[0].path].level_GBps
    crawling = {pair(row) for row in cause.rows if (row.bw_GBps or 0) < _CRAWLING * due_GBps}
    # Such transfers use up the time, and no noise makes two of them. But inside a node, PCIe beside NVLink does.
    if cause.fault == "slow" and not cause.inside and len(crawling) > 1:
        return True
    if all(row.times_loaded < 2 for row in cause.rows):
        return False
    may_be_congestion = cause.fault == "slow" and not cause.at_times and cause.kind != "cut"
    return not may_be_congestion or any(row.times_alone or row.concurrent == 1 for row in cause.rows)


def is_fine_alone(cause: Cause, diagnosis: Diagnosis) -> bool:
    alone = [(row, row.alone_GBps) for row in cause.rows if row.alone_GBps]
    return bool(alone) and 2 * sum(diagnosis.classes[row.path].is_bad(row, rate) for row, rate in alone) < len(alone)


def _under_nominal(pairs: PairClass) -> list[LinkRow]:
    return [row for row in pairs.rows if (row.bw_GBps or 0) < pairs.nominal_floors_GBps.get(row.ends, 0)]


def _of_classes(diagnosis: Diagnosis, wording: Wording) -> Iterator[Symptom]:
    """Slowness that does not stand out from its class has no cause of its own, and blames nobody."""
    for path, pairs in diagnosis.classes.items():
        figure_verdicts, level = diagnosis.bandwidth, f"the best pairs reach {figure(pairs.level_GBps)} GB/s"
        even = [row for row in pairs.rows if figure_verdicts[row.ends].pattern is not Pattern.ALWAYS]
        near_limit = [row for row in even if figure_verdicts[row.ends].is_slow and not figure_verdicts[row.ends].bad]
        under_nominal = [
            row for row in _under_nominal(pairs) if figure_verdicts[row.ends].pattern is not Pattern.ALWAYS
        ]
        if pairs.limit_GBps and pairs.standard.is_slow_everywhere:
            text = f"slow everywhere {PATHS[path]}: {level}, {pairs.level_GBps / pairs.limit_GBps:.0%} of the limit"
            yield Symptom("slow", "slow_everywhere", f"{text}; no host is blamed for that")
        elif pairs.limit_GBps and near_limit:
            listed = f"{len(near_limit)} of {len(pairs.rows)} pairs {PATHS[path]} just miss the limit"
            text = f"{listed} ({wording.pairs(near_limit)}), and are little slower than the rest: {level}"
            suspects = wording.hosts(ranks_of(near_limit))
            yield Symptom("slow", "slow_near_limit", f"{text}; no host is blamed for that", suspects=suspects)
        elif under_nominal:
            nominal = figure(median(row.nominal_GBps or 0 for row in under_nominal))
            listed = f"{len(under_nominal)} of {len(pairs.rows)} pairs {PATHS[path]}"
            text = f"{listed} are under half of the nominal {nominal} GB/s, and {level}; no host is blamed for that"
            yield Symptom("slow", "slow_everywhere", text, suspects=wording.hosts(ranks_of(under_nominal)))
        if not pairs.is_compared:
            flag, more = ("--scaleup-bw", "ranks") if path == SCALEUP else ("--scaleout-bw", "hosts")
            text = (
                f"nothing shows whether {figure(pairs.level_GBps)} GB/s {PATHS[path]} is good: all those pairs share "
                f"an end, and no rate is known; give {flag}, or scan more {more}"
            )
            yield Symptom("inconclusive", "inconclusive", text, suspects=wording.hosts(ranks_of(pairs.rows)))


def _of_coverage(diagnosis: Diagnosis, wording: Wording) -> Iterator[Symptom]:
    rows = diagnosis.rows
    if diagnosis.unrouted:
        text = (
            f"the rails are not routed to each other: all {len(diagnosis.unrouted)} pairs across them fail, and those "
            "along them work. If the network is built so, scan with --scope scaleup,rail; else look at the spines"
        )
        yield Symptom("inconclusive", "unrouted_rails", text)
    if lacking := [row for row in rows if not row.bw_GBps and row.status not in ("failed", "wrong")]:
        text = f"{wording.pairs(lacking)} {'have' if lacking[1:] else 'has'} no figure: {lacking[0].reason}"
        yield Symptom("inconclusive", "inconclusive", text, suspects=wording.hosts(ranks_of(lacking)))
    down: dict[str, dict[int, str]] = {row.src_host: {} for row in rows if row.path != SCALEUP}
    for row in (row for row in rows if row.src_nic_down):
        down[row.src_host][row.src_rank] = row.src_nic
    usual = min(map(len, down.values()), default=0)  # ports that no host has cabled are no fault
    worse = {host: own for host, own in down.items() if len(own) > usual}
    if 2 * len(worse) > len(down):
        ports = some(port for own in worse.values() for port in own.values())
        text = f"most hosts have a port down ({ports}); if it is not cabled, name the job's ports in NCCL_IB_HCA"
        yield Symptom("inconclusive", "port_down", text, suspects=tuple(worse))
        return
    for host, own in worse.items():
        text = f"host {host} has a port down: {some(own.values())}, so {ranks_named(own)} used another rank's NIC"
        yield Symptom("failed", "port_down", text, (host,), (), tuple(own))


def _left_in_doubt(diagnosis: Diagnosis, wording: Wording) -> Iterator[Symptom]:
    """Pairs that may be slow or only noisy, and that a scan with more time would have measured again."""
    explained = {row.ends for cause in diagnosis.causes for row in cause.rows}
    once = [row for row in diagnosis.rows if row.cut_short and row.has_speed and row.times_loaded < 2]
    if doubted := [row for row in once if row.ends not in explained and diagnosis.is_in_doubt(row)]:
        text = f"{wording.pairs(doubted)} may be slow, and the time ran out before a second measurement"
        yield Symptom("inconclusive", "inconclusive", text, suspects=wording.hosts(ranks_of(doubted)))


def _judged_rows(
    rows: Sequence[LinkRow], diagnosis: Diagnosis, of_causes: Sequence[tuple[Cause, Symptom]]
) -> list[LinkRow]:
    verdicts: dict[Pair, tuple[Status, str]] = {row.ends: ("inconclusive", row.reason) for row in diagnosis.unrouted}
    for pairs in diagnosis.classes.values():
        basis, due = ("limit", pairs.limit_GBps) if pairs.limit_GBps else ("best pairs", None)
        for row in (row for row in pairs.rows if diagnosis.bandwidth[row.ends].is_slow):
            verdicts[row.ends] = "slow", f"{(row.bw_GBps or 0) / (due or pairs.due_GBps(row)):.0%} of the {basis}"
        for row in _under_nominal(pairs):
            verdicts.setdefault(row.ends, ("slow", "under half of the nominal rate"))
    for cause, symptom in of_causes:
        if cause.fault in ("slow", "latency") and symptom.exit_code:
            reason = "high latency" if cause.fault == "latency" else "slow"
            for row in cause.rows:
                own = reason + (" at times" if cause.at_times else "")
                is_under_limit = row.ends in verdicts and diagnosis.classes[row.path].limit_GBps
                verdicts[row.ends] = "slow" if is_under_limit else symptom.status, verdicts.get(row.ends, ("", own))[1]
    return [
        replace(row, status=verdict[0], reason=verdict[1])
        if row.status != "wrong" and (verdict := verdicts.get(row.ends))
        else row
        for row in rows
    ]


def _margins(diagnosis: Diagnosis, rows: Sequence[LinkRow]) -> Iterator[Margin]:
    for pairs in diagnosis.classes.values():
        # A pair below the floor that is not slow was held to others that are as slow by design.
        own = (row for row in rows if row.path == pairs.path and row.figure)
        if held := [row for row in own if row.status == "slow" or (row.bw_GBps or 0) >= pairs.floor_GBps]:
            slowest = min(held, key=lambda row: row.bw_GBps or 0)
            yield Margin("min_link_bw", slowest.bw_GBps or 0, pairs.floor_GBps, "GB/s", slowest)


def _held_to(diagnosis: Diagnosis) -> str:
    standards = []
    for pairs in diagnosis.classes.values():
        if pairs.limit_GBps:
            standards.append(f"{figure(pairs.limit_GBps)} GB/s")
        else:
            standards += ["each other"] if pairs.has_equals else []
            standards += ["half the nominal rate"] if pairs.nominal_floors_GBps else []
    return "held to " + (" and ".join(dict.fromkeys(standards)) or "nothing")


def _all_is_well(rows: Sequence[LinkRow], held_to: str) -> Symptom:
    pairs = f"{counted(len(rows), 'pair')} of {counted(len(ranks_of(rows)), 'rank')}"
    data = "the data was not checked" if any(row.status == "unchecked" for row in rows) else "all data is right"
    speed = f"show no slow link, {held_to}" if held_to else "were not judged for speed, on a shared device"
    return remark(Topic.HEALTHY, f"nobody is blamed: {pairs} {speed}, and {data}")


def _remarks(diagnosis: Diagnosis) -> Iterator[Symptom]:
    settings, kinds = diagnosis.settings, {row.path == SCALEUP for row in diagnosis.rows}
    for flag, limit, inside in (
        ("--scaleup-bw", settings.scaleup_bw, True),
        ("--scaleout-bw", settings.scaleout_bw, False),
    ):
        if limit and inside not in kinds:
            yield remark(Topic.REMARK, f"{flag} judged nothing: the scan has no such pair")
    if SCALEUP in diagnosis.classes and (offsets := len(diagnosis.classes[SCALEUP].offsets)):
        yield remark(
            Topic.REMARK,
            f"{offsets} pairs are slower by the nodes' wiring, and were compared with the same pair of other nodes",
        )
