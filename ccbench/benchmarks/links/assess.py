"""A scan's verdict. It needs only the rows, so it is the same at the scan's end, from a file, and in a suite."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from ccbench.benchmarks.links.causes import Cause, merged, pair, ranks_of, sides
from ccbench.benchmarks.links.diagnosis import STALL, Diagnosis, PairClass
from ccbench.benchmarks.links.losses import loss_symptoms, with_loss_advice
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import MARGIN_PCT, PATHS, RAIL, SCALEUP, LinkSettings, limit_key
from ccbench.benchmarks.links.wording import Wording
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

CONFIRMING_DIPS = 3  # in one rank's sending or receiving, and so at three different moments
DILUTING_TRIES = 11  # a single shallow dip is only a remark once its pair has been measured this often
_CRAWLING = 0.25  # of the best pairs' rate
_STATUSES: dict[str, Status] = {
    "slow": "slow",
    "latency": "slow",
    "loss": "failed",
    "failed": "failed",
    "wrong": "wrong",
}


def assess(run: StoredRun, rows: Sequence[LinkRow], criteria: Criteria) -> Assessment:
    """Limits that the criteria do not give are taken from the rows, which record what their scan held them to."""
    settings = settings_for(run, rows, criteria.settings)
    rows = sorted(map(_as_measured, rows), key=lambda row: row.ends)
    diagnosis, counters = Diagnosis(rows, settings), Counters(run.measurements)
    wording = Wording(diagnosis, criteria.written)
    # A scan that broke has not measured its suspects again, so it says nothing of speed.
    judges_speed = diagnosis.judges_speed and run.complete
    causes = [cause for cause in diagnosis.causes if judges_speed or cause.fault in ("wrong", "failed")]
    explained = [(cause, _symptom(cause, diagnosis, wording, counters)) for cause in merged(causes)]
    losses = list(loss_symptoms(rows, counters, wording)) if judges_speed else []
    symptoms = losses + [with_loss_advice(symptom, cause, losses) for cause, symptom in explained]
    if judges_speed:
        symptoms += _class_symptoms(diagnosis, wording)
    symptoms += _coverage_symptoms(diagnosis, wording)
    symptoms += _ports_down(diagnosis.rows)
    if judges_speed:
        symptoms += _left_in_doubt(diagnosis, wording)
    symptoms += counters.symptoms(judges_speed, with_losses=False)
    symptoms += fell_back(rows)
    if criteria.is_check:
        symptoms += not_covered([row for row in rows if row.bw_GBps], criteria)
    if criteria.is_check or settings.scaleup_bw or settings.scaleout_bw:
        symptoms += cannot_be_timed(rows)
    judged = _judged_rows(rows, diagnosis, explained) if judges_speed else rows
    held_to = _held_to(diagnosis, wording) if judges_speed else ""
    all_clear = _all_clear(rows, judges_speed)
    if rows and run.complete and not any(symptom.exit_code for symptom in symptoms):
        symptoms.append(remark(Topic.HEALTHY, all_clear))
    hosts = measured_hosts(run, rows)
    return Assessment(
        symptoms=[*symptoms, *_remarks(diagnosis, wording)],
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
        all_clear=joined(all_clear, held_to, by="; "),
    )


def settings_for(run: StoredRun, rows: Sequence[LinkRow], given: Mapping[str, Any] | None = None) -> LinkSettings:
    """The given limits, else those that the rows record. Rows of version 0.1.0 record none, so their run is asked."""
    stored = dict(run.run.settings)
    if rows and rows[0].tolerance_pct:
        stored = {limit_key(row.path): row.limit_GBps for row in rows} | {"tolerance": rows[0].tolerance_pct}
    known = stored | dict(given or {})
    return LinkSettings(**{key: known[key] for key in ("scaleup_bw", "scaleout_bw", "tolerance") if known.get(key)})


def _as_measured(row: LinkRow) -> LinkRow:
    """Removes an earlier verdict on its speed, so that it can be held to other limits."""
    if row.status in ("slow", "inconclusive") and row.bw_GBps:
        return replace(row, status="unchecked" if row.wrong is None else "ok", reason="")
    return row


def _asked(rows: Sequence[LinkRow], settings: LinkSettings) -> dict[Hashable, float]:
    """How much the scan asked, where more is stricter. Only a run that asked as much can clear a host."""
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
    if cause.fault == "latency":
        return "high_latency"
    if cause.fault == "loss":
        return PACKET_LOSS
    if cause.fault == "slow" and cause.kind in ("scattered", "unsteady"):
        return cause.kind
    fault = "intermittent" if cause.fault == "slow" and cause.at_times else cause.fault
    return f"{fault}_{'undecided' if cause.kind == 'unsteady' else cause.kind}"


def _symptom(cause: Cause, diagnosis: Diagnosis, wording: Wording, counters: Counters) -> Symptom:
    hosts = wording.hosts(cause.ranks)
    symptom = Symptom(
        _STATUSES[cause.fault],
        _topic(cause),
        wording.claim(cause),
        suspects=hosts,
        ranks=cause.ranks,
        evidence=wording.evidence(cause),
        advice=wording.advice(cause),
    )
    if cause.fault in ("slow", "latency") and (weaker := _weakened(symptom, cause, diagnosis, wording)):
        return weaker
    if len(hosts) <= 2:
        symptom = replace(symptom, evidence=joined(symptom.evidence, counters.meanwhile(hosts), by="; "))
    return replace(symptom, blamed=hosts, suspects=()) if cause.blames_hosts else symptom


def dips_of(cause: Cause, diagnosis: Diagnosis) -> list[tuple[LinkRow, FigureVerdict]]:
    verdicts = diagnosis.latency if cause.fault == "latency" else diagnosis.bandwidth
    return [(row, verdicts[row.ends]) for row in cause.rows]


def _weakened(symptom: Symptom, cause: Cause, diagnosis: Diagnosis, wording: Wording) -> Symptom | None:
    """What to say instead, where a slow cause is not proven or has an innocent explanation. It blames no host."""

    def inconclusive(advice: str) -> Symptom:
        return replace(
            symptom, status="inconclusive", topic="inconclusive", seen=f"unconfirmed: {symptom.seen}", advice=advice
        )

    dips = dips_of(cause, diagnosis)
    slow_measurements = sum(verdict.bad for _, verdict in dips)
    while_cpu_was_busy = 0
    dips_by_side: Counter[Hashable] = Counter()
    for row, verdict in dips:
        while_cpu_was_busy += min(verdict.bad, row.times_contended if cause.fault == "latency" else row.times_starved)
        dips_by_side.update(dict.fromkeys(sides(row), verdict.bad))

    was_once = cause.kind == "unsteady" and slow_measurements == 1 and dips[0][1].tries >= DILUTING_TRIES
    if was_once and _is_harmless_dip(cause, diagnosis, while_cpu_was_busy > 0):
        text = f"{wording.pair(cause.rows[0])} was slow once, and not in {dips[0][1].tries - 1} other measurements"
        return replace(symptom, status="ok", topic=Topic.REMARK, seen=text, evidence="", advice="")
    if 2 * while_cpu_was_busy > slow_measurements:
        return inconclusive("scan again with nothing else running: an end waited for a CPU")
    if cause.kind == "unsteady" and max(dips_by_side.values()) < CONFIRMING_DIPS:
        return inconclusive("run `ccbench links --duration 10m` to see whom the dips follow")
    if cause.rows[0].cut_short and not _is_confirmed(cause, diagnosis):
        if len(_crawling(cause, diagnosis)) > 1:  # both ways of one pair prove a fault, but not whose it is
            return replace(symptom, advice="run `ccbench links` to tell which end is at fault")
        return inconclusive("run `ccbench links`: the time ran out before a retest")
    if cause.may_be_congestion and _is_fine_alone(cause, diagnosis):
        return replace(
            symptom,
            topic="slow_under_load",
            evidence=wording.loaded_and_alone(cause),
            advice="check routing and congestion: it is fine when measured alone",
        )
    return None


def _is_harmless_dip(cause: Cause, diagnosis: Diagnosis, cpu_was_busy: bool) -> bool:
    """A single dip in bandwidth still counts if it missed the user's limit, or fell under half the usual rate."""
    if cause.fault == "latency":
        return True
    row = cause.rows[0]
    pairs = diagnosis.classes[row.path]
    is_deep = not cpu_was_busy and STALL * min(row.rates)[0] < pairs.due_GBps(row)
    return not pairs.limit_GBps and not is_deep


def _crawling(cause: Cause, diagnosis: Diagnosis) -> list[LinkRow]:
    """The rows so slow that they use up the time for retests. Noise does not make two of them."""
    if cause.fault != "slow" or cause.inside:  # inside a node, a healthy PCIe path is that slow beside NVLink
        return []
    due_GBps = diagnosis.classes[cause.rows[0].path].level_GBps
    return [row for row in cause.rows if (row.bw_GBps or 0) < _CRAWLING * due_GBps]


def _is_confirmed(cause: Cause, diagnosis: Diagnosis) -> bool:
    """Two of its pairs crawl, or one was measured again; and alone too, where others' traffic could have slowed it."""
    if len({pair(row) for row in _crawling(cause, diagnosis)}) > 1:
        return True
    if all(row.times_loaded < 2 for row in cause.rows):
        return False
    return not cause.may_be_congestion or any(row.times_alone or row.concurrent == 1 for row in cause.rows)


def _is_fine_alone(cause: Cause, diagnosis: Diagnosis) -> bool:
    """Most of its pairs that were measured with no other pair running were fine then."""
    were_slow = [diagnosis.classes[row.path].is_bad(row, row.alone_GBps) for row in cause.rows if row.alone_GBps]
    return were_slow.count(False) > were_slow.count(True)


def _under_nominal(pairs: PairClass) -> list[LinkRow]:
    return [row for row in pairs.rows if (row.bw_GBps or 0) < pairs.nominal_floors_GBps.get(row.ends, 0)]


def _class_symptoms(diagnosis: Diagnosis, wording: Wording) -> Iterator[Symptom]:
    for path, pairs in diagnosis.classes.items():
        if slow := _slow_class(pairs, diagnosis.bandwidth, wording):
            yield slow
        if not pairs.is_compared:
            flag, more = ("--scaleup-bw", "ranks") if path == SCALEUP else ("--scaleout-bw", "hosts")
            yield Symptom(
                "inconclusive",
                "inconclusive",
                f"nothing shows whether {figure(pairs.level_GBps)} GB/s {PATHS[path]} is good",
                suspects=wording.hosts(ranks_of(pairs.rows)),
                evidence="all those pairs share an end, and no nominal rate is known",
                advice=f"give {flag}, or scan more {more}",
            )


def _slow_class(pairs: PairClass, verdicts: Mapping[Pair, FigureVerdict], wording: Wording) -> Symptom | None:
    """Slowness that does not stand out from its class has no cause of its own, and blames nobody."""
    where, unit = PATHS[pairs.path], wording.unit(pairs.path)
    best = f"the best pairs reach {unit.text(pairs.level_GBps)}"
    if pairs.limit_GBps and pairs.standard.is_slow_everywhere:
        return Symptom(
            "slow",
            "slow_everywhere",
            f"slow everywhere {where}, which no single host explains",
            evidence=f"{best}, {pairs.level_GBps / pairs.limit_GBps:.0%} of {unit.limit}",
            advice="check the limit, and the NICs with `ccbench doctor`",
        )
    near_limit = []
    for row in pairs.rows:
        verdict = verdicts[row.ends]
        if verdict.is_slow and not verdict.bad and verdict.pattern is not Pattern.ALWAYS:
            near_limit.append(row)
    if pairs.limit_GBps and near_limit:
        advice = "check the limit: no host stands out from the rest"
        if host := _host_behind(near_limit, pairs):
            advice = f"all involve {host}: check its NIC and cable, and the limit"
        return Symptom(
            "slow",
            "slow_near_limit",
            f"{len(near_limit)} of {len(pairs.rows)} pairs {where} just miss {100 - MARGIN_PCT:g}% of {unit.limit}",
            suspects=wording.hosts(ranks_of(near_limit)),
            evidence=f"{wording.pair(near_limit[0])} has {unit.number(near_limit[0].bw_GBps)}, and {best}",
            advice=advice,
        )
    if under := [row for row in _under_nominal(pairs) if verdicts[row.ends].pattern is not Pattern.ALWAYS]:
        return Symptom(
            "slow",
            "slow_everywhere",
            f"{len(under)} of {len(pairs.rows)} pairs {where} are under half of the nominal rate",
            suspects=wording.hosts(ranks_of(under)),
            evidence=f"{best}, of a nominal {unit.number(median(row.nominal_GBps or 0 for row in under))}",
            advice="run `ccbench doctor`: no host stands out from the rest",
        )
    return None


def _host_behind(missing: Sequence[LinkRow], pairs: PairClass) -> str:
    """The one host that is in all pairs which miss the limit, if they are most of its pairs and others meet it."""
    in_all = set.intersection(*(set(row.host_names) for row in missing))
    if pairs.path == SCALEUP or len(in_all) != 1:
        return ""
    (host,) = in_all
    its_pairs = sum(host in row.host_names for row in pairs.rows)
    most_miss, others_meet_it = 2 * len(missing) > its_pairs, its_pairs < len(pairs.rows)
    return host if most_miss and others_meet_it else ""


def _coverage_symptoms(diagnosis: Diagnosis, wording: Wording) -> Iterator[Symptom]:
    if diagnosis.unrouted:
        yield Symptom(
            "inconclusive",
            "unrouted_rails",
            "the rails are not routed to each other",
            evidence=f"all {len(diagnosis.unrouted)} pairs across rails fail, and those along them work",
            advice="check the spines; if it is built so, use --scope scaleup,rail",
        )
    if lacking := [row for row in diagnosis.rows if not row.bw_GBps and row.status not in ("failed", "wrong")]:
        yield Symptom(
            "inconclusive",
            "inconclusive",
            wording.pairs_that(lacking, "has no figure", "have no figure"),
            suspects=wording.hosts(ranks_of(lacking)),
            evidence=lacking[0].reason,
            advice="measure those pairs again, in the same way as the rest",
        )


def _ports_down(rows: Sequence[LinkRow]) -> Iterator[Symptom]:
    down: dict[str, dict[int, str]] = {row.src_host: {} for row in rows if row.path != SCALEUP}  # ports, by rank
    for row in rows:
        if row.src_nic_down:
            down[row.src_host][row.src_rank] = row.src_nic
    fewest = min(map(len, down.values()), default=0)  # ports that no host has cabled are no fault
    worse = {host: ports for host, ports in down.items() if len(ports) > fewest}
    if 2 * len(worse) > len(down):
        yield Symptom(
            "inconclusive",
            "port_down",
            "most hosts have a port down",
            suspects=tuple(worse),
            evidence=some(port for ports in worse.values() for port in ports.values()),
            advice="if it is not cabled, name the job's ports in NCCL_IB_HCA",
        )
        return
    for host, ports in worse.items():
        yield Symptom(
            "failed",
            "port_down",
            f"host {host} has a port down",
            blamed=(host,),
            suspects=(),
            ranks=tuple(ports),
            evidence=f"{some(ports.values())} is down, so {ranks_named(ports)} used another rank's NIC",
            advice="bring the port up, or exclude the host",
        )


def _left_in_doubt(diagnosis: Diagnosis, wording: Wording) -> Iterator[Symptom]:
    """Pairs that may be slow or only noisy, and that a scan with more time would have measured again."""
    explained = {row.ends for cause in diagnosis.causes for row in cause.rows}
    once = [row for row in diagnosis.rows if row.cut_short and row.has_speed and row.times_loaded < 2]
    if doubted := [row for row in once if row.ends not in explained and diagnosis.is_in_doubt(row)]:
        yield Symptom(
            "inconclusive",
            "inconclusive",
            wording.pairs_that(doubted, "may be slow", "may be slow"),
            suspects=wording.hosts(ranks_of(doubted)),
            evidence="the time ran out before a second measurement",
            advice="run `ccbench links`",
        )


def _judged_rows(
    rows: Sequence[LinkRow], diagnosis: Diagnosis, explained: Sequence[tuple[Cause, Symptom]]
) -> list[LinkRow]:
    """The rows, each with the status and the reason that the verdict gives it."""
    verdicts: dict[Pair, tuple[Status, str]] = {row.ends: ("inconclusive", row.reason) for row in diagnosis.unrouted}
    for pairs in diagnosis.classes.values():
        basis = "limit" if pairs.limit_GBps else "best pairs"
        for row in pairs.rows:
            if diagnosis.bandwidth[row.ends].is_slow:
                share = (row.bw_GBps or 0) / (pairs.limit_GBps or pairs.due_GBps(row))
                verdicts[row.ends] = "slow", f"{share:.0%} of the {basis}"
        for row in _under_nominal(pairs):
            verdicts.setdefault(row.ends, ("slow", "under half of the nominal rate"))
    for cause, symptom in explained:
        if cause.fault not in ("slow", "latency") or not symptom.exit_code:
            continue
        reason = ("high latency" if cause.fault == "latency" else "slow") + (" at times" if cause.at_times else "")
        for row in cause.rows:
            if row.ends not in verdicts:
                verdicts[row.ends] = symptom.status, reason
            else:  # a pair under the user's limit is slow, even where its cause is in doubt
                status = "slow" if diagnosis.classes[row.path].limit_GBps else symptom.status
                verdicts[row.ends] = status, verdicts[row.ends][1]
    judged = []
    for row in rows:
        verdict = None if row.status == "wrong" else verdicts.get(row.ends)
        judged.append(replace(row, status=verdict[0], reason=verdict[1]) if verdict else row)
    return judged


def _margins(diagnosis: Diagnosis, rows: Sequence[LinkRow]) -> Iterator[Margin]:
    for pairs in diagnosis.classes.values():
        # Skip pairs that are under the floor and yet not slow: the wiring makes them slower by design.
        own = (row for row in rows if row.path == pairs.path and row.figure)
        if held := [row for row in own if row.status == "slow" or (row.bw_GBps or 0) >= pairs.floor_GBps]:
            slowest = min(held, key=lambda row: row.bw_GBps or 0)
            yield Margin("min_link_bw", slowest.bw_GBps or 0, pairs.floor_GBps, "GB/s", slowest)


def _held_to(diagnosis: Diagnosis, wording: Wording) -> str:
    standards = []
    for path, pairs in diagnosis.classes.items():
        if pairs.limit_GBps:
            standards.append(wording.unit(path).limit)
            continue
        if pairs.has_equals:
            standards.append("each other")
        if pairs.nominal_floors_GBps:
            standards.append("half the nominal rate")
    return "held to " + (" and ".join(dict.fromkeys(standards)) or "nothing")


def _all_clear(rows: Sequence[LinkRow], judges_speed: bool) -> str:
    pairs = counted(len(rows), "pair")
    speed = f"no slow link among {pairs}" if judges_speed else f"{pairs} shared a device, so speed was not judged"
    data = "the data was not checked" if any(row.status == "unchecked" for row in rows) else "all data is right"
    return f"{speed}, and {data}"


def _remarks(diagnosis: Diagnosis, wording: Wording) -> Iterator[Symptom]:
    scanned = {limit_key(row.path) for row in diagnosis.rows}
    for path in (SCALEUP, RAIL):
        if diagnosis.settings.limit_GBps(path) and limit_key(path) not in scanned:
            yield remark(Topic.REMARK, f"{wording.unit(path).limit} judged nothing: the scan has no such pair")
    if SCALEUP in diagnosis.classes and (count := len(diagnosis.classes[SCALEUP].offsets)):
        yield remark(Topic.REMARK, f"{count} pairs are slower by the nodes' wiring, and were held to each other")
