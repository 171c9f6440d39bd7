"""Judges the rows of the uplinks and of the bisection: which switch is too thin, and is it capacity or collisions?

A flow from one leaf to another crosses two uplinks, so a thin switch slows the flows of its neighbours too. Each row
therefore has `reachable_GBps`: what the NICs and the *other* full switches left to its flows.

Take three leaves of four hosts at 50 GB/s, so that each should carry 200. sw1's uplinks carry only 60.

- sw1 sends two flows to each neighbour. They leave it 200, and it carries 60, so it is the bottleneck and is named.
- sw0 sends three flows to sw2 and one to sw1, and carries all 200. Had it sent two to sw1, it would carry 160: too
  little, but all that sw1 left to it. It would be *held back*, and not named.

With only two leaves, each holds the other back. Then both are named together.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.fabric.row import BISECTION, INFERRED, UNCLEAR, UPLINKS, FabricRow
from ccbench.benchmarks.fabric.tree import DOWN, UP
from ccbench.core.errors import Topic
from ccbench.core.text import figure, some
from ccbench.results.records import Status
from ccbench.verdict.assessment import Symptom, remark

SLOW_UPLINK, CONGESTION, INCONCLUSIVE = "slow_uplink", "congestion", "inconclusive"
BOTTLENECK_SHARE = 0.88  # a switch that carried less than this share of what the others left to it was the bottleneck
_DILUTING_TRIES = 8  # one slow try among this many is only a remark
_CONFIRMING_TRIES = 3  # slow ones
_STEADY, _VARYING = 0.93, 0.85  # shares of the best try
_BAD_LUCK = 1.2  # by which collisions may cost more than they do on average
_DIRECTIONS = {UP: " out", DOWN: " in"}

Judged = tuple[Symptom, Sequence[FabricRow]]
"""A symptom, and the rows that take its status."""


def required_share(row: FabricRow) -> float:
    """The share of its NICs' rate that a switch must carry: 0.45 at 2 to 1, with the tolerance of 10%."""
    return (1 - row.tolerance_pct / 100) / row.limit


def floor_GBps(row: FabricRow) -> float:
    return required_share(row) * (row.expected_GBps or 0)


def slow_tries(row: FabricRow) -> int:
    floor = floor_GBps(row)
    return sum(rate < floor for rate in row.tries)


def tries_wanted(row: FabricRow) -> int:
    """Two if both are fine, and four for a plain fault. Eight show a slow try to be rare, or let collisions vary."""
    slow = slow_tries(row)
    if not slow:
        return 2
    is_plain = slow >= _CONFIRMING_TRIES and (not row.tries_uneven or _shows_collisions(row))
    return _CONFIRMING_TRIES + 1 if is_plain else _DILUTING_TRIES


def hosts_in(rows: Sequence[FabricRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(host for row in rows for host in row.host_names))


def switch_name(row: FabricRow) -> str:
    """An inferred leaf's name means nothing to the user, so one of its hosts goes with it."""
    return f"{row.switch} (with {row.host_names[0]})" if row.leaves == INFERRED else row.switch


def carried(rows: Sequence[FabricRow]) -> str:
    """The worst row, such as `60.00 of 200.0 GB/s out (3.33 to 1)`. It has a direction if all rows share one."""
    row = _worst(rows)
    direction = _DIRECTIONS.get(row.test, "") if len({each.test for each in rows}) == 1 else ""
    return f"{figure(row.GBps)} of {figure(row.expected_GBps)} GB/s{direction} ({row.ratio or 0:.2f} to 1)"


def _is_bottleneck(row: FabricRow) -> bool:
    """It is judged by its best try, since the other switches are credited with their best too.

    Otherwise each of two switches that have only each other would seem to fall short of the other, by its bad tries.
    """
    return not row.limited_by or max(row.tries) < BOTTLENECK_SHARE * (row.reachable_GBps or 0)


def _shows_collisions(row: FabricRow) -> bool:
    """TCP may share a thin link as unevenly as collisions do, but its total is then the same in every try."""
    tries = sorted(row.tries)
    if len(tries) > 2 and tries[1] < _VARYING * tries[-1]:  # without the worst, which may have been disturbed
        return True
    return 2 * row.tries_uneven > len(tries) and tries[0] < _STEADY * tries[-1]


def _share_left_by_collisions(levels: int) -> float:
    """n flows that are hashed onto n cables use 63% of them. That happens at each level, on the way up and down.

    With one level of uplinks 47% is left, and 39% with bad luck.
    """
    share = 1.0
    for _ in range(2 * levels):
        share = -math.expm1(-share)
    return share / _BAD_LUCK


def _topic(row: FabricRow, uplinks_collide: bool, left_by_collisions: float) -> str:
    """Flows that collide on one cable halve each other and spare the rest, and new connections collide differently.

    Too little capacity slows all flows in every try. A switch that carries less than collisions would leave lacks
    capacity, whether or not its flows also collide.
    """
    is_confirmed = slow_tries(row) >= min(_CONFIRMING_TRIES, max(2, len(row.tries)))
    if not is_confirmed or (row.switch and row.leaves == UNCLEAR):
        return INCONCLUSIVE
    collisions_could_explain = max(row.tries) >= left_by_collisions * (row.expected_GBps or 0) / row.limit
    return CONGESTION if collisions_could_explain and (uplinks_collide or _shows_collisions(row)) else SLOW_UPLINK


def switch_symptoms(rows: Sequence[FabricRow]) -> Iterator[Judged]:
    """For the rows of one rail. No host is blamed for a switch; those under it are suspects, as jobs there are slow."""
    uplinks = [row for row in rows if row.test in UPLINKS]
    slow_uplinks = [row for row in uplinks if slow_tries(row)]
    # Hashing is the same in all switches, so where a third of the slow ones show collisions, they may explain the rest.
    uplinks_collide = 3 * sum(map(_shows_collisions, slow_uplinks)) >= max(1, len(slow_uplinks))
    left_by_collisions = _share_left_by_collisions(max((len(row.path) for row in uplinks), default=1))

    bottlenecks: dict[tuple[str, str], list[FabricRow]] = defaultdict(list)  # by topic and switch
    held_back = []
    for row in rows:
        if row.test not in (*UPLINKS, BISECTION) or not slow_tries(row):
            continue
        if slow_tries(row) == 1 and len(row.tries) >= _DILUTING_TRIES:
            yield remark(Topic.REMARK, f"{row.title} was slow once, and not in {len(row.tries) - 1} other tries"), ()
        elif _is_bottleneck(row):
            bottlenecks[_topic(row, uplinks_collide, left_by_collisions), row.switch].append(row)
        else:
            held_back.append(row)

    at_fault = {switch for topic, switch in bottlenecks if topic != INCONCLUSIVE}  # "" stands for the bisection
    held_uplinks = [row for row in held_back if row.test in UPLINKS]
    # A switch that is held back by one at fault has shown no fault of its own. The others hold each other back.
    tied = [row for row in held_uplinks if at_fault.isdisjoint(row.limited_by.split(","))]
    for (topic, switch), own in bottlenecks.items():
        if switch or not any(at_fault):  # a slow bisection adds nothing to a switch that is named
            subject = f"the uplinks of {switch_name(own[0])}" if switch else "the links between the fabric's halves"
            yield _symptom(topic, subject, own), own
    if tied:
        topic = _topic(_worst(tied), uplinks_collide, left_by_collisions)
        names = list(dict.fromkeys(map(switch_name, tied)))
        listed = " and ".join(names) if len(names) == 2 else some(names, 3)
        symptom = _symptom(topic, f"the uplinks between {listed}", tied)
        evidence = f"{symptom.evidence}; any of them may be the cause"
        yield replace(symptom, evidence=evidence, suspects=hosts_in(tied)), tied
    elif held_back and not at_fault and held_back[0].limit == 1:
        # Only the bisection is left. Uplinks at 2 to 1 on two levels make it 4 to 1 by design, but none at 1 to 1 do.
        yield _symptom(INCONCLUSIVE, "the links between the fabric's halves", held_back), held_back
    if untested := [row.switch for row in held_uplinks if row not in tied]:
        yield remark(Topic.REMARK, f"{some(untested)} could not be loaded fully: a switch on the far side is slow"), ()


def _worst(rows: Sequence[FabricRow]) -> FabricRow:
    return max(rows, key=lambda row: row.ratio or 0)


def _symptom(topic: str, subject: str, rows: Sequence[FabricRow]) -> Symptom:
    row = _worst(rows)
    spread = f"{figure(min(row.tries))} to {figure(max(row.tries))} of {figure(row.expected_GBps)} GB/s"
    if topic == SLOW_UPLINK:
        seen, evidence = f"{subject} are too slow", carried(rows)
        advice = "check them for down ports; if built so, give --oversubscription"
    elif topic == CONGESTION:
        seen, evidence = f"{subject} are congested", f"{spread}, changing with the connections"
        advice = "check ECMP hashing, adaptive routing and other jobs' traffic"
    else:
        seen, evidence = f"{subject} may be slow", f"{spread}; {slow_tries(row)} of {len(row.tries)} tries were slow"
        advice = "run again with nothing else running"
    status: Status = "inconclusive" if topic == INCONCLUSIVE else "slow"
    return Symptom(status, topic, seen, suspects=tuple(row.host_names), evidence=evidence, advice=advice)
