"""The verdict on a fabric, from its rows alone: at the run's end, from a file, and in a suite's check."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.fabric.infer import HIDDEN_RATIO, MOST_HOSTS_SPLIT_EVERY_WAY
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
from ccbench.benchmarks.fabric.tree import DOWN, UP
from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.core.errors import Topic
from ccbench.core.text import counted, figure, some
from ccbench.results.records import Status
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Margin, Symptom, remark
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.rows import assess_rows, cannot_be_timed

SLOW_UPLINK, MISCABLED, CONGESTION = "slow_uplink", "miscabled", "congestion"
DILUTING_TRIES = 8  # one low try among so many is a remark
_CONFIRMING_LOWS = 3
_MOST_CPU_WAIT_PCT = 35.0  # of the time. With more, the flows may have run at the pace of the hosts
_OWN_LIMIT = 0.88  # a switch that carried less than this share of what the others left to it was the bottleneck
_STEADY, _VARYING = 0.93, 0.85  # of the best try
_BAD_LUCK = 1.2  # by which collisions may cost more than their mean
_WAYS = {UP: "out", DOWN: "in", SEND: "sending", RECEIVE: "receiving"}


Judged = tuple[Symptom, Sequence[FabricRow]]
"""A symptom, and the rows that take its status."""


def _least_share(row: FabricRow) -> float:
    """Of the NICs' rate, that a switch must carry."""
    return (1 - row.tolerance_pct / 100) / row.limit


def floor_GBps(row: FabricRow) -> float:
    return _least_share(row) * (row.expected_GBps or 0)


def low_tries(row: FabricRow) -> int:
    floor = floor_GBps(row)
    return sum(rate < floor for rate in row.tries)


def _is_bottleneck(row: FabricRow) -> bool:
    """Other switches are credited with the most that they ever carried, and so is this one.

    Otherwise each of two that have only each other would seem to fall short of the other, by its bad tries.
    """
    return not row.limited_by or max(row.tries) < _OWN_LIMIT * (row.reachable_GBps or 0)


def assess(run: StoredRun, rows: Sequence[FabricRow], criteria: Criteria) -> Assessment:
    """What the criteria leave open is taken from the rows, which say what their run held them to."""
    rows = [_as_measured(row, criteria) for row in rows]
    found = assess_rows(run, rows, criteria)
    if not rows or not run.complete or any(row.is_wrong for row in rows):
        return found
    rails = defaultdict(list)
    for row in rows:
        rails[row.rail].append(row)
    findings: list[Judged] = [(symptom, ()) for symptom in _of_cabling(rails[min(rails)])]
    for rail, own in rails.items():
        for symptom, about in (*_of_switches(own), *_of_hosts(own)):
            seen = f"rail {rail}: {symptom.seen}" if len(rails) > 1 else symptom.seen
            findings.append((replace(symptom, seen=seen), about))
    # A fault takes load off other switches, so what went untested is said only where nothing else was found.
    if not any(symptom.exit_code for symptom, _ in findings):
        findings += _of_coverage(rows)
    symptoms = [symptom for symptom, _ in findings]
    statuses: dict[int, Status] = {}
    for symptom, about in findings:
        statuses |= dict.fromkeys(map(id, about), symptom.status)
    if (waited_pct := rows[0].cpu_wait_pct) > _MOST_CPU_WAIT_PCT:
        # That can hide a thin uplink as well as feign one, so neither a PASS nor a FAIL would hold.
        text = f"ranks waited for a CPU {waited_pct:.0f}% of the time; to decide, run again when nothing else runs"
        symptoms = [Symptom("inconclusive", "inconclusive", text), *map(_unconfirmed, symptoms)]
        statuses = {key: "inconclusive" for key, status in statuses.items() if status != "ok"}
    symptoms += [*cannot_be_timed(rows), *_of_traffic(rows)]
    if "slow" in statuses.values():
        statuses |= {id(row): "slow" for row in rows if row.test == BISECTION and (row.GBps or 0) < floor_GBps(row)}
    judged = [replace(row, status=statuses.get(id(row), row.status)) for row in rows]
    loaded = [row for row in judged if row.test in (*UPLINKS, BISECTION) and row.GBps]
    held_to = f"held to {rows[0].limit:g} to 1, and hosts to each other"
    all_clear, symptoms = _all_is_well(rows, held_to), [*symptoms, *found.symptoms]
    if not any(symptom.exit_code for symptom in symptoms):
        symptoms.append(remark(Topic.HEALTHY, all_clear))
    return replace(
        found,
        symptoms=symptoms,
        held_to=held_to,
        margins=[Margin("min_fabric_bw", row.GBps or 0, floor_GBps(row), "GB/s", row) for row in loaded],
        rows=judged,
        asked={**found.asked, "oversubscription": -rows[0].limit, "tolerance": -rows[0].tolerance_pct},
        all_clear=all_clear,
    )


def _unconfirmed(symptom: Symptom) -> Symptom:
    return Symptom("inconclusive", "inconclusive", f"not confirmed: {symptom.text}") if symptom.exit_code else symptom


def _as_measured(row: FabricRow, criteria: Criteria) -> FabricRow:
    return replace(
        row,
        status="ok" if row.status in ("slow", "inconclusive") else row.status,
        limit=criteria.settings.get("oversubscription") or row.limit,
        tolerance_pct=criteria.settings.get("tolerance") or row.tolerance_pct,
    )


def _all_is_well(rows: Sequence[FabricRow], held_to: str) -> str:
    uplinks, hosts = [row for row in rows if row.test in UPLINKS], counted(max(row.nhosts for row in rows), "host")
    if not uplinks:
        pairs = next((row for row in rows if row.test == PAIRS), None)
        if not pairs:
            return f"no uplink lies between these {hosts}, and all data is right"
        were_slowed = (pairs.GBps or 0) < (1 - pairs.tolerance_pct / 100) * (pairs.expected_GBps or 0)
        if were_slowed:
            return f"{hosts} in pairs reach {pairs.ratio:.2f} to 1 or better, {held_to}; all data is right"
        return f"the fabric behaves as one switch: no pairs of {hosts} slow each other, and all data is right"
    worst, switches = max(row.ratio or 0 for row in uplinks), len({row.switch for row in uplinks})
    return f"{switches} switches carry what {hosts} send, at {worst:.2f} to 1 or better, {held_to}; all data is right"


def _name(row: FabricRow) -> str:
    return f"{row.switch} (with {some(row.host_names, 3)})" if row.leaves == INFERRED else row.switch


def _hosts_in(rows: Sequence[FabricRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for row in rows for host in row.host_names))


def _figures(row: FabricRow) -> str:
    way = _WAYS.get(row.test, "across")
    return f"{figure(row.GBps)} of {figure(row.expected_GBps)} GB/s {way}, {row.ratio or 0:.2f} to 1"


def _shows_collisions(row: FabricRow) -> bool:
    """TCP may share a thin link as unevenly as collisions do, but its total is then the same in every try."""
    tries = sorted(row.tries)
    if len(tries) > 2 and tries[1] < _VARYING * tries[-1]:  # without the worst, which may have been disturbed
        return True
    return 2 * row.tries_uneven > len(tries) and tries[0] < _STEADY * tries[-1]


def tries_wanted(row: FabricRow) -> int:
    """Two if they are fine. Else enough to confirm it, to show that it happened once, or to let collisions vary."""
    if not (lows := low_tries(row)):
        return 2
    is_plain = lows >= _CONFIRMING_LOWS and (not row.tries_uneven or _shows_collisions(row))
    return _CONFIRMING_LOWS + 1 if is_plain else DILUTING_TRIES


def _left_by_collisions(levels: int) -> float:
    """n flows that are hashed onto n cables use 63% of them. That happens at each level, on the way up and down."""
    share = 1.0
    for _ in range(2 * levels):
        share = -math.expm1(-share)
    return share / _BAD_LUCK


def _topic(row: FabricRow, least_share: float, is_hashed: bool) -> str:
    """Flows that collide on one cable halve each other and spare the rest, and new ports deal them anew.

    Too little capacity slows all flows, in every try. Collisions leave at least `least_share`, so a switch under that
    lacks capacity as well. Where a third of the slow uplinks show them (`is_hashed`), they may explain the rest.
    """
    if low_tries(row) < min(_CONFIRMING_LOWS, max(2, len(row.tries))) or (row.switch and row.leaves == UNCLEAR):
        return "inconclusive"
    could_explain = max(row.tries) >= least_share * (row.expected_GBps or 0) / row.limit
    return CONGESTION if could_explain and (is_hashed or _shows_collisions(row)) else SLOW_UPLINK


def _of_switches(rows: Sequence[FabricRow]) -> Iterator[Judged]:
    """No host is blamed for a switch. Those under it are suspects, since a job on them would be slow."""
    kinds: dict[tuple[str, str], list[FabricRow]] = defaultdict(list)
    held_back, uplinks = [], [row for row in rows if row.test in UPLINKS]
    least_share = _left_by_collisions(max((len(row.path) for row in uplinks), default=1))
    low = [row for row in uplinks if low_tries(row)]
    is_hashed = 3 * sum(map(_shows_collisions, low)) >= max(1, len(low))
    for row in rows:
        if row.test not in (*UPLINKS, BISECTION) or not low_tries(row):
            continue
        if low_tries(row) == 1 and len(row.tries) >= DILUTING_TRIES:
            yield remark(Topic.REMARK, f"{row.title} was slow once, and not in {len(row.tries) - 1} other tries"), ()
        elif not _is_bottleneck(row):
            held_back.append(row)
        else:
            kinds[_topic(row, least_share, is_hashed), row.switch].append(row)
    named = {switch for topic, switch in kinds if topic != "inconclusive"}
    for (topic, switch), own in kinds.items():
        if switch or not named - {""}:  # the bisection adds nothing to a switch that is named
            yield _of_switch(topic, own), own
    # A switch that is held back by a named one has no fault of its own that we could see.
    tied = [row for row in held_back if row.test in UPLINKS and named.isdisjoint(row.limited_by.split(","))]
    if tied:
        worst = max(tied, key=lambda row: row.ratio or 0)
        names = some(_name(row) for row in tied)
        symptom = _of_switch(_topic(worst, least_share, is_hashed), [worst], f"the uplinks between {names}")
        text = f"{symptom.text}; every flow crossed more than one of them, so they cannot be told apart"
        yield replace(symptom, seen=text, suspects=_hosts_in(tied)), tied
    elif held_back and not named and (held_back[0].test in UPLINKS or held_back[0].limit == 1):
        yield _of_switch("inconclusive", held_back[:1]), held_back
    if named and (untold := [row for row in held_back if row.test in UPLINKS and row not in tied]):
        text = f"{some(row.switch for row in untold)} could not be loaded fully, with a slow switch on the far side"
        yield remark(Topic.REMARK, text), ()


def _of_switch(topic: str, rows: Sequence[FabricRow], subject: str = "") -> Symptom:
    row = rows[0]
    subject = subject or (f"the uplinks of {_name(row)}" if row.switch else "the links between the fabric's halves")
    tries = f"from {figure(min(row.tries))} to {figure(max(row.tries))} GB/s in {len(row.tries)} tries"
    figures = " and ".join(map(_figures, rows))
    if topic == SLOW_UPLINK:
        text = f"{subject} carry {figures}, where {row.limit:g} to 1 is allowed"
    elif topic == CONGESTION:
        text = (
            f"{subject} carry {figures}, and which flows are slow changes with the connections ({tries}); "
            "that points to ECMP collisions or other traffic, more than to a lack of capacity"
        )
    else:
        text = (
            f"{subject} were slow in {low_tries(row)} tries ({tries}); to decide, run again with nothing else running"
        )
    return Symptom("inconclusive" if topic == "inconclusive" else "slow", topic, text, suspects=tuple(row.host_names))


def _of_hosts(rows: Sequence[FabricRow]) -> Iterator[Judged]:
    """A host is blamed if it is slow with two good partners, and no thin uplink can have been between it and them."""
    nics = [row for row in rows if row.is_of_host and row.GBps]
    if unmeasured := [row for row in rows if row.is_of_host and not row.GBps]:
        hosts = _hosts_in(unmeasured)
        yield Symptom("inconclusive", "inconclusive", f"{some(hosts)} had no partner", suspects=hosts), unmeasured
    if not nics:
        return
    tolerance_pct = max(LinkSettings.tolerance, nics[0].tolerance_pct)
    standard = Standard.of([Costs.of([-math.log(row.GBps or 1)]) for row in nics], tolerance_pct)
    slow = defaultdict(list)
    for row in nics:
        if -math.log(row.GBps or 1) > standard.slow_above:
            slow[row.hosts].append(row)
    paths = {row.hosts: row.path for row in nics}
    uplinks = [row for row in rows if row.test in UPLINKS]
    for host, own in slow.items():
        row = min(own, key=lambda row: row.GBps or 0)
        good = [partner for partner in row.partners.split(",") if partner in paths and partner not in slow]
        thin_switches = {up.switch for up in uplinks if _OWN_LIMIT * (up.GBps or 0) < (row.GBps or 0)}
        above_partners = {switch for partner in good for switch in paths[partner]}
        has_good_neighbour = any(paths[partner] == row.path for partner in good)
        # Several slow hosts may share a switch that the inference has missed.
        knows_switches = row.leaves == GIVEN or (row.leaves == INFERRED and len(slow) == 1)
        is_own = len(good) >= 2 and thin_switches <= above_partners and has_good_neighbour and knows_switches
        text = (
            f"host {host} is slow {' and '.join(_WAYS[each.test] for each in own)}: at best {figure(row.GBps)} GB/s, "
            f"where others reach {figure(row.expected_GBps)}"
        )
        if is_own:
            yield Symptom("slow", "slow_host", text, _hosts_in(own), ()), own
        else:
            text += "; `ccbench links` tells whether that is the host or its switch"
            yield Symptom("slow", "slow_undecided", text, suspects=_hosts_in(own)), own


def _of_cabling(rows: Sequence[FabricRow]) -> Iterator[Symptom]:
    misplaced = [row for row in rows if row.test == SEND and row.filed_under]
    if misplaced and rows[0].leaves == INFERRED:
        hosts = _hosts_in(misplaced)
        text = f"{some(hosts)} are slow with hosts that the topology puts on their own leaf"
        yield Symptom("failed", MISCABLED, f"{text}; compare it with the inferred leaves", suspects=hosts)
    else:
        for row in misplaced:
            text = (
                f"host {row.hosts} behaves as if it were on {row.switch or TOP}, and the topology puts it on "
                f"{row.filed_under}; check its cable, or correct the topology"
            )
            yield Symptom("failed", MISCABLED, text, suspects=_hosts_in([row]))
    if rows[0].leaves == UNCLEAR:
        has_tree = any(row.test in UPLINKS for row in rows)
        fix = "check the topology, or run without it" if has_tree else "give --topology, or run `ccbench links`"
        text = f"some pairs slow each other, in a way that fits {'other' if has_tree else 'no'} leaves; {fix}"
        yield Symptom("inconclusive", "inconclusive", text)
    if not any(row.test == BISECTION and row.flows > 1 for row in rows):
        yield Symptom("inconclusive", "inconclusive", "one flow at a time loads no switch; run on four hosts or more")


def _of_coverage(rows: Sequence[FabricRow]) -> Iterator[Judged]:
    """Ways in which a thin uplink could have gone unseen. Each names the run that would decide."""
    uplinks = [row for row in rows if row.test in UPLINKS]

    def undecided(text: str, fix: str, about: Sequence[FabricRow]) -> Judged:
        return Symptom("inconclusive", "inconclusive", f"{text}; to decide, {fix}"), about

    if unproven := [row for row in uplinks if (row.carried_GBps or 0) < _least_share(row) * (row.all_nics_GBps or 0)]:
        row = max(unproven, key=lambda row: row.nhosts)
        others = {each.switch for each in unproven} - {row.switch}
        due_GBps = (row.all_nics_GBps or 0) / row.limit
        text = (
            f"only {row.flows} of the {row.nhosts} hosts of {_name(row)} had a partner on another switch, so its "
            f"uplinks carried {figure(row.carried_GBps)} of the {figure(due_GBps)} GB/s that they should"
        )
        if others:
            text += f", and likewise for {some(sorted(others))}"
        where = f" under {row.path[-2]}" if row.above else ""
        fix = f"run on these hosts and {math.ceil(row.nhosts / row.limit)} or more of other switches{where}"
        yield undecided(text, fix, unproven)
    if uplinks and not _has_flow_within_a_leaf(rows):
        text = "each host is alone on its leaf, so the NICs' rate was measured through the uplinks that are held to it"
        yield undecided(text, "run with two hosts on one leaf", uplinks)
    if pairs := next((row for row in rows if row.test == PAIRS), None):
        is_blind = pairs.leaves == INFERRED and not uplinks and pairs.nhosts > MOST_HOSTS_SPLIT_EVERY_WAY
        if (pairs.GBps or 0) < floor_GBps(pairs):
            text = (
                f"in pairs the hosts carry {_figures(pairs)}, where {pairs.limit:g} to 1 is allowed, and no known "
                "switch explains that"
            )
            yield undecided(text, "give a --topology with every level of switches", [pairs])
        elif is_blind and HIDDEN_RATIO * _least_share(pairs) > 1:
            text = (
                f"the fabric behaves as one switch, but random pairs of {pairs.nhosts} hosts may load an uplink only "
                f"by half, which hides up to {HIDDEN_RATIO:g} to 1"
            )
            yield undecided(text, "give --topology, even if it has just one switch", [pairs])


def _has_flow_within_a_leaf(rows: Sequence[FabricRow]) -> bool:
    """Hosts that share a leaf are always measured with each other."""
    paths = [row.path for row in rows if row.test == SEND and row.rail == rows[0].rail]
    return len(set(paths)) < len(paths)


def _of_traffic(rows: Sequence[FabricRow]) -> Iterator[Symptom]:
    """These figures depend on the library and on the switches' buffers, and are held to nothing."""
    for row in rows:
        if row.test == INCAST:
            text = f"the slowest sender gets {row.fairness or 0:.0%} of the fastest's rate"
            yield remark(Topic.REMARK, f"in an incast from {row.flows} hosts, {text}")
        elif row.test == BUSY_LATENCY:
            text = f"while the other hosts send, a small all_reduce takes {figure(row.time_us)} us"
            yield remark(Topic.REMARK, f"{text}, and in quiet {figure(row.quiet_us)}")
    rates = {row.switch: row.GBps for row in rows if row.test == ALL_REDUCE}
    if (given := rates.get(JOB_ORDER)) and (best := rates.get(LEAF_ORDER)):
        text = f"all_reduce reaches {figure(best)} GB/s in leaf order, {best / given:.2f} times that in the job's order"
        yield remark(Topic.REMARK, text)
    elif given:
        yield remark(
            Topic.REMARK, f"the job's hosts are in leaf order already; all_reduce reaches {figure(given)} GB/s"
        )
