"""Judges preflight's GEMM, its scan and the steps that it did not reach. These are pure functions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

from ccbench.benchmarks.links.assess_quick import assess_quick_scan
from ccbench.benchmarks.links.quick_plan import QuickCluster
from ccbench.benchmarks.links.rate_units import rate_unit
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.settings import RAIL, SCALEUP
from ccbench.benchmarks.preflight.row import GEMM, LINKS, OUT_OF_TIME, PreflightRow
from ccbench.core.errors import Failure, Topic
from ccbench.core.text import counted, figure, ranks_named, some
from ccbench.results.compute_column import ComputeFault, format_faults
from ccbench.results.records import RankInfo
from ccbench.verdict.assessment import Assessment, Symptom, remark
from ccbench.verdict.blame import Pattern, blame_hosts
from ccbench.verdict.compute import wrong_compute
from ccbench.verdict.equals import Costs, Standard

SLOW_COMPUTE = "slow_compute"
GEMM_TRIES = 3  # a device is called slow only if it is slow in this many tries
# Wide, since healthy devices differ by their power caps, and a short GEMM meets them at different temperatures.
_GEMM_TOLERANCE_PCT = 25.0

Tflops = Mapping[int, Sequence[float]]
"""By rank, one figure for each try."""


def laggards(ending: Failure | None) -> list[Symptom]:
    """Names the hosts that the other ranks were waiting for when the budget ended, if there are any."""
    if not ending or not ending.suspects:
        return []
    symptom = Symptom(
        "inconclusive",
        "inconclusive",
        f"the other ranks were waiting for {some(ending.suspects)} when the budget ended",
        suspects=ending.suspects,
        evidence=ending.evidence,
        advice="run `ccbench doctor` there, or raise --budget if it is only slow",
    )
    return [symptom]


def unreached_row(step: str, ending: Failure | None = None) -> PreflightRow:
    """`ending` is how the budget ended, if the ranks were still at work then."""
    evidence = ending.evidence if ending and not ending.suspects else ""  # else the laggards' symptom says it
    unreached = Symptom("inconclusive", OUT_OF_TIME, "the budget ended first", evidence=evidence)
    return PreflightRow.of(step, Assessment(symptoms=[*laggards(ending), unreached]), result="not reached")


def no_gemm_row(why: str) -> PreflightRow:
    found = Assessment(symptoms=[remark(Topic.REMARK, f"compute was not checked: the GEMM {why}")])
    return PreflightRow.of(GEMM, found, result="not on this device")


def links_row(
    rows: Sequence[LinkRow],
    cluster: QuickCluster,
    written: Mapping[str, str],
    lacks: str = "",
    further: Sequence[Symptom] = (),
) -> PreflightRow:
    """`written` and `lacks` are those of `assess_quick_scan`. `further` are symptoms that the rows do not show."""
    if not cluster.ranks_to_measure:
        return PreflightRow.of(LINKS, Assessment(), result="these ranks have no link between them")
    if not rows:
        return unreached_row(LINKS)
    result = counted(len(rows), "pair")
    if rates := [row.bw_GBps for row in rows if row.bw_GBps]:
        unit = rate_unit(RAIL if cluster.settings.scaleout_bw else SCALEUP, cluster.settings, written)
        result += f", {unit.number(min(rates))} to {unit.text(max(rates))}"
    if rows[0].cut_short:
        result += ", cut short"
    found = assess_quick_scan(rows, cluster, lacks, written)
    return PreflightRow.of(LINKS, found.with_symptoms(further), result=result)


def gemm_row(ranks: Sequence[RankInfo], faults: Sequence[ComputeFault], tflops: Tflops) -> PreflightRow:
    """`tflops` is empty where speed says nothing of a device: on CPUs, and on a device that ranks share."""
    wrong = wrong_compute([PreflightRow(step=GEMM, wrong_compute=format_faults(faults))])
    hosts = list(dict.fromkeys(rank.host for rank in ranks))
    found = Assessment(symptoms=[*wrong, *slow_devices(ranks, tflops)], hosts=hosts, asked={GEMM: 0.0})
    result = f"wrong on {counted(len(faults), 'device')}" if faults else "right on every device"
    if rates := [median(own) for own in tflops.values()]:
        result += f", {figure(min(rates), 3)} to {figure(max(rates), 3)} TFLOP/s"
    return PreflightRow.of(GEMM, found, result=result)


def slow_devices(ranks: Sequence[RankInfo], tflops: Tflops) -> Iterator[Symptom]:
    """Holds each device to the best level of its model. Among 700, 690, 610 and 300 TFLOP/s, only 300 is slow."""
    by_model: dict[str, dict[int, Sequence[float]]] = defaultdict(dict)
    for rank, tries in tflops.items():
        by_model[ranks[rank].device_name][rank] = tries
    for same_model in by_model.values():
        yield from _slow_among_equals(ranks, same_model)


def _slow_among_equals(ranks: Sequence[RankInfo], tflops: Tflops) -> Iterator[Symptom]:
    costs = {rank: Costs.of(-math.log(max(rate, 1e-9)) for rate in tries) for rank, tries in tflops.items()}
    standard = Standard.of(list(costs.values()), _GEMM_TOLERANCE_PCT)
    patterns = {rank: standard.figure_verdict(cost).pattern for rank, cost in costs.items()}
    steady = {rank: pattern for rank, pattern in patterns.items() if pattern in (Pattern.ALWAYS, Pattern.GOOD)}
    # A GEMM involves no other rank, so each device is a group of its own.
    blamed = blame_hosts(([str(rank)], pattern) for rank, pattern in steady.items()).blamed
    slow_by_host = defaultdict(list)
    for rank, pattern in patterns.items():
        if pattern is Pattern.ALWAYS:
            slow_by_host[ranks[rank].host].append(rank)
    for host, slow in slow_by_host.items():
        rate, best = min(median(tflops[rank]) for rank in slow), math.exp(-standard.level)
        suspect = Symptom(
            "slow",
            SLOW_COMPUTE,
            f"{host} computes slowly on {ranks_named(slow)}",
            suspects=(host,),
            ranks=tuple(slow),
            evidence=f"{figure(rate, 3)} TFLOP/s, where others of its model reach {figure(best, 3)}",
            advice="run `ccbench probe gemm` on it, to see its clocks and throttling",
        )
        if any(len(tflops[rank]) < GEMM_TRIES for rank in slow):
            seen = f"{host} may compute slowly on {ranks_named(slow)}, but time ran out to confirm it"
            yield replace(suspect, status="inconclusive", topic="inconclusive", seen=seen)
        elif any(str(rank) in blamed for rank in slow):
            yield replace(suspect, blamed=(host,), suspects=())
        else:
            yield suspect
