"""The verdict on a fabric. It needs only the rows, so it is the same at the run's end, from a file, and in a suite."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.fabric.infer import HIDDEN_RATIO, may_hide_uplinks
from ccbench.benchmarks.fabric.row import (
    ALL_REDUCE,
    BISECTION,
    BUSY_LATENCY,
    GIVEN,
    INCAST,
    INFERRED,
    JOB_ORDER,
    LEAF_ORDER,
    PAIRS,
    RECEIVE,
    SEND,
    TOP,
    UNCLEAR,
    UPLINKS,
    FabricRow,
)
from ccbench.benchmarks.fabric.switches import (
    BOTTLENECK_SHARE,
    INCONCLUSIVE,
    Judged,
    carried,
    floor_GBps,
    hosts_in,
    required_share,
    switch_name,
    switch_symptoms,
)
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.core.errors import Topic
from ccbench.core.text import counted, figure, some
from ccbench.results.records import Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Margin, Symptom, remark
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.rows import assess_rows, cannot_be_timed

MISCABLED = "miscabled"
_MOST_CPU_WAIT_PCT = 35.0  # of the time. With more, the flows may have run at the pace of the hosts' CPUs
_TOO_FEW_NICS_PCT = 50  # a smaller gap may be NICs for storage, which the job's ranks would not use either
_DIRECTIONS = {SEND: "sending", RECEIVE: "receiving"}


def assess(run: StoredRun, rows: Sequence[FabricRow], criteria: Criteria) -> Assessment:
    """Limits that the criteria do not give are taken from the rows, which record what their run held them to."""
    rows = [_as_measured(row, criteria) for row in rows]
    general = assess_rows(run, rows, criteria)
    if not rows or not run.complete or any(row.is_wrong for row in rows):
        return general
    findings = _findings(rows)
    symptoms = [symptom for symptom, _ in findings]
    statuses: dict[int, Status] = {id(row): symptom.status for symptom, about in findings for row in about}
    if (waited_pct := rows[0].cpu_wait_pct) > _MOST_CPU_WAIT_PCT:
        # Busy CPUs can hide a thin uplink as well as mimic one, so neither a PASS nor a FAIL would hold.
        busy = _undecided(
            "the hosts' CPUs were too busy to load the switches",
            f"ranks waited for a CPU {waited_pct:.0f}% of the time",
            "run again with nothing else running",
        )
        symptoms = [busy, *(_unconfirmed(symptom, busy.advice) for symptom in symptoms)]
        statuses = {key: "inconclusive" for key, status in statuses.items() if status != "ok"}
    if "slow" in statuses.values():  # these rows get no finding beside a slow switch, but must not read `ok`
        statuses |= {id(row): "slow" for row in rows if row.test in (BISECTION, PAIRS) and _is_under_floor(row)}
    judged = [replace(row, status=statuses.get(id(row), row.status)) for row in rows]
    symptoms += [*cannot_be_timed(rows), *_traffic_remarks(rows), *general.symptoms]
    held_to, all_clear = f"held to oversubscription {rows[0].limit:g}", _all_clear(rows)
    if not any(symptom.exit_code for symptom in symptoms):
        symptoms.append(remark(Topic.HEALTHY, all_clear))
    return replace(
        general,
        symptoms=symptoms,
        held_to=held_to,
        margins=list(_margins(judged)),
        rows=judged,
        asked={**general.asked, "oversubscription": -rows[0].limit, "tolerance": -rows[0].tolerance_pct},
        all_clear=f"{all_clear}; {held_to}",
    )


def _findings(rows: Sequence[FabricRow]) -> list[Judged]:
    rails = defaultdict(list)
    for row in rows:
        rails[row.rail].append(row)
    findings: list[Judged] = [(symptom, ()) for symptom in _cabling_symptoms(rails[min(rails)])]
    for rail, own in rails.items():
        for symptom, about in (*switch_symptoms(own), *_host_symptoms(own)):
            seen = f"rail {rail}: {symptom.seen}" if len(rails) > 1 else symptom.seen
            findings.append((replace(symptom, seen=seen), about))
    # A fault takes load off other switches, so what went untested is reported only where nothing else was found.
    if not any(symptom.exit_code for symptom, _ in findings):
        findings += _coverage_symptoms(rows)
    return findings


def _undecided(seen: str, evidence: str, advice: str, suspects: tuple[str, ...] | None = None) -> Symptom:
    return Symptom("inconclusive", INCONCLUSIVE, seen, suspects=suspects, evidence=evidence, advice=advice)


def _unconfirmed(symptom: Symptom, advice: str) -> Symptom:
    if symptom.status in ("ok", "inconclusive"):
        return symptom
    return _undecided(f"unconfirmed: {symptom.seen}", symptom.evidence, advice)


def _as_measured(row: FabricRow, criteria: Criteria) -> FabricRow:
    """Removes an earlier verdict on its speed, and puts the limits of these criteria in."""
    return replace(
        row,
        status="ok" if row.status in ("slow", "inconclusive") else row.status,
        limit=criteria.settings.get("oversubscription") or row.limit,
        tolerance_pct=criteria.settings.get("tolerance") or row.tolerance_pct,
    )


def _is_under_floor(row: FabricRow) -> bool:
    return (row.GBps or 0) < floor_GBps(row)


def _margins(judged: Sequence[FabricRow]) -> Iterator[Margin]:
    for row in judged:
        is_excused = row.status == "ok" and _is_under_floor(row)  # other switches held it back
        if row.test in (*UPLINKS, BISECTION) and row.ratio and not is_excused:
            yield Margin("oversubscription", row.ratio, round(1 / required_share(row), 3), "to 1", row)


def _all_clear(rows: Sequence[FabricRow]) -> str:
    hosts = counted(max(row.nhosts for row in rows), "host")
    pairs = next((row for row in rows if row.test == PAIRS), None)
    if uplinks := [row for row in rows if row.test in UPLINKS]:
        worst, switches = max(row.ratio or 0 for row in uplinks), len({row.switch for row in uplinks})
        speed = f"the uplinks of {switches} switches are at {worst:.2f} to 1 or better"
    elif not pairs:
        speed = f"no uplink lies between these {hosts}"
    elif (pairs.GBps or 0) < (1 - pairs.tolerance_pct / 100) * (pairs.expected_GBps or 0):
        speed = f"{hosts} in pairs reach {pairs.ratio:.2f} to 1 or better"
    else:
        speed = f"the fabric behaves as one switch: no pairs of {hosts} slow each other"
    return f"{speed}, and all data is right"


def _host_symptoms(rows: Sequence[FabricRow]) -> Iterator[Judged]:
    """For the rows of one rail. The NICs are held to each other, as in a link scan."""
    if unmeasured := [row for row in rows if row.is_of_host and not row.GBps]:
        hosts = hosts_in(unmeasured)
        seen = f"the NIC of {some(hosts)} was not measured"
        yield _undecided(seen, "no partner was free", "run with two hosts or more on each leaf", hosts), unmeasured
    nics = [row for row in rows if row.is_of_host and row.GBps]
    if not nics:
        return
    tolerance_pct = max(LinkSettings.tolerance, nics[0].tolerance_pct)
    standard = Standard.of([Costs.of([-math.log(row.GBps or 1)]) for row in nics], tolerance_pct)
    slow = defaultdict(list)
    for row in nics:
        if -math.log(row.GBps or 1) > standard.slow_above:
            slow[row.hosts].append(row)
    good_paths = {row.hosts: row.path for row in nics if row.hosts not in slow}
    uplinks = [row for row in rows if row.test in UPLINKS]
    for host, own in slow.items():
        worst = min(own, key=lambda row: row.GBps or 0)
        is_slow = f"is slow when {' and '.join(_DIRECTIONS[row.test] for row in own)}"
        symptom = Symptom(
            "slow",
            "slow_undecided",
            f"host {host}, or its switch, {is_slow}",
            suspects=hosts_in(own),
            evidence=f"at best {figure(worst.GBps)} GB/s, where the others reach {figure(worst.expected_GBps)}",
            advice="run `ccbench links`, which tells the host from its switch",
        )
        # Several slow hosts may share a switch that the inference has missed.
        knows_switches = worst.leaves == GIVEN or (worst.leaves == INFERRED and len(slow) == 1)
        if knows_switches and _is_own_fault(worst, good_paths, uplinks):
            seen = f"host {host} {is_slow}"
            symptom = replace(symptom, topic="slow_host", seen=seen, blamed=hosts_in(own), suspects=(), advice="")
        yield symptom, own


def _is_own_fault(nic: FabricRow, good_paths: dict[str, tuple[str, ...]], uplinks: Sequence[FabricRow]) -> bool:
    """It was slow with two good partners, one of them on its own leaf, and no thin uplink can have been the cause.

    The host may really be cabled under any switch that is as slow as it is. That is ruled out only by a partner under
    that switch, since their flow would then have crossed no uplink, and been fast.
    """
    partner_paths = [good_paths[partner] for partner in nic.partners.split(",") if partner in good_paths]
    as_slow = {uplink.switch for uplink in uplinks if BOTTLENECK_SHARE * (uplink.GBps or 0) < (nic.GBps or 0)}
    ruled_out = {switch for path in partner_paths for switch in path}
    return len(partner_paths) >= 2 and nic.path in partner_paths and as_slow <= ruled_out


def _cabling_symptoms(rows: Sequence[FabricRow]) -> Iterator[Symptom]:
    misplaced = [row for row in rows if row.test == SEND and row.filed_under]
    if misplaced and rows[0].leaves == INFERRED:  # too many were out of place to tell which
        yield Symptom(
            "failed",
            MISCABLED,
            "the topology does not match the cabling",
            suspects=hosts_in(misplaced),
            evidence=f"{some(hosts_in(misplaced), 3)} are slow within their listed leaves",
            advice="compare the topology with the leaves that --export writes",
        )
    else:
        for row in misplaced:
            yield Symptom(
                "failed",
                MISCABLED,
                f"host {row.hosts} behaves as if it were on {row.switch or TOP}",
                suspects=hosts_in([row]),
                evidence=f"the topology puts it on {row.filed_under}, but it is slow with the hosts there",
                advice="check its cable, or correct the topology",
            )
    if rows[0].leaves == UNCLEAR:
        has_topology = any(row.test in UPLINKS for row in rows)
        yield _undecided(
            "it is not clear which hosts share a leaf",
            f"some pairs slow each other, in a way that fits {'other' if has_topology else 'no'} leaves",
            "check the topology, or run without it" if has_topology else "give --topology, or run `ccbench links`",
        )
    if not any(row.test == BISECTION and row.flows > 1 for row in rows):
        yield _undecided("too few hosts to load a switch", "only one flow ran at a time", "run on four hosts or more")


def _coverage_symptoms(rows: Sequence[FabricRow]) -> Iterator[Judged]:
    """Ways in which a thin uplink could have gone unseen. Each names the run that would decide."""
    uplinks = [row for row in rows if row.test in UPLINKS]
    if (loaded_pct := rows[0].nics_loaded_pct) and loaded_pct <= _TOO_FEW_NICS_PCT:
        symptom = _undecided(
            "too few of the hosts' NICs took part to load the switches",
            f"they have {loaded_pct:.0f}% of the rate of the ports that NCCL may use",
            "run a rank for each NIC, or name the job's ports in NCCL_IB_HCA",
        )
        yield symptom, uplinks
    if unproven := [row for row in uplinks if (row.carried_GBps or 0) < required_share(row) * (row.all_nics_GBps or 0)]:
        row = max(unproven, key=lambda row: row.nhosts)
        where = f" under {row.path[-2]}" if row.above else ""
        symptom = _undecided(
            f"the uplinks of {some(map(switch_name, [row, *unproven]), 3)} could not be loaded fully",
            f"only {row.flows} of the {row.nhosts} hosts of {row.switch} had a partner on another switch",
            f"run on these hosts and {math.ceil(row.nhosts / row.limit)} or more of other switches{where}",
        )
        yield symptom, unproven
    if uplinks and not _has_flow_within_a_leaf(rows):
        symptom = _undecided(
            "each host is alone on its leaf, so the NICs' own rate is not known",
            "every flow crossed the uplinks that are being judged",
            "run with two hosts on one leaf",
        )
        yield symptom, uplinks
    pairs = next((row for row in rows if row.test == PAIRS), None)
    if pairs and _is_under_floor(pairs):
        symptom = _undecided(
            "hosts in pairs slow each other, and no known switch explains that",
            carried([pairs]),
            "give a --topology with every level of switches",
        )
        yield symptom, [pairs]
    elif pairs and _could_hide_more_than_allowed(pairs, has_uplinks=bool(uplinks)):
        symptom = _undecided(
            "the fabric behaves as one switch, but its uplinks may not have been full",
            f"random pairs of {pairs.nhosts} hosts can hide uplinks of up to {HIDDEN_RATIO:g} to 1",
            "give --topology, even if it has just one switch",
        )
        yield symptom, [pairs]


def _could_hide_more_than_allowed(pairs: FabricRow, has_uplinks: bool) -> bool:
    return may_hide_uplinks(pairs.leaves, has_uplinks, pairs.nhosts) and HIDDEN_RATIO * required_share(pairs) > 1


def _has_flow_within_a_leaf(rows: Sequence[FabricRow]) -> bool:
    """Hosts that share a leaf are always measured with each other."""
    paths = [row.path for row in rows if row.test == SEND and row.rail == rows[0].rail]
    return len(set(paths)) < len(paths)


def _traffic_remarks(rows: Sequence[FabricRow]) -> Iterator[Symptom]:
    """These figures depend on the library and on the switches' buffers, and are held to nothing."""
    for row in rows:
        if row.test == INCAST:
            text = f"incast from {row.flows} hosts: the slowest gets {row.fairness or 0:.0%} of the fastest's rate"
            yield remark(Topic.REMARK, text)
        elif row.test == BUSY_LATENCY:
            text = f"a small all_reduce takes {figure(row.time_us)} us amid traffic, and {figure(row.quiet_us)} without"
            yield remark(Topic.REMARK, text)
    rates = {row.switch: row.GBps for row in rows if row.test == ALL_REDUCE}
    in_job_order, in_leaf_order = rates.get(JOB_ORDER), rates.get(LEAF_ORDER)
    if in_job_order and in_leaf_order:
        gain = in_leaf_order / in_job_order
        yield remark(Topic.REMARK, f"all_reduce is {gain:.2f} times as fast in leaf order as in the job's order")
    elif in_job_order and rows[0].leaves != UNCLEAR:
        yield remark(Topic.REMARK, "the job's hosts are in leaf order already")
