"""The rows of the GEMM and of the scan, from what they measured. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from ccbench.benchmarks.links.quick_plan import QuickCluster, assess_quick_scan
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.preflight.row import GEMM, LINKS, PreflightRow
from ccbench.core.text import counted, figure, ranks_named
from ccbench.results.compute_column import ComputeFault, format_faults
from ccbench.results.records import RankInfo
from ccbench.verdict.assessment import Assessment, Symptom
from ccbench.verdict.blame import Pattern, blame_hosts
from ccbench.verdict.compute import wrong_compute
from ccbench.verdict.equals import Costs, Standard

SLOW_COMPUTE = "slow_compute"
GEMM_TRIES = 3  # before a device is called slow
# Wide, since healthy devices differ by their power caps, and a short GEMM meets them at different temperatures.
_GEMM_TOLERANCE_PCT = 25.0

Tflops = Mapping[int, Sequence[float]]
"""By rank, one figure for each try."""


def links_row(rows: Sequence[LinkRow], cluster: QuickCluster, lacks: str = "") -> PreflightRow:
    if not cluster.ranks_to_measure:
        return PreflightRow.of(LINKS, Assessment(), result="these ranks have no link between them")
    if not rows:
        return PreflightRow.out_of_time(LINKS)
    rates = [row.bw_GBps for row in rows if row.bw_GBps]
    result = counted(len(rows), "pair") + (
        f", {figure(min(rates), 3)} to {figure(max(rates), 3)} GB/s" if rates else ""
    )
    if rows[0].cut_short:
        result += "; the budget ended first"
    return PreflightRow.of(LINKS, assess_quick_scan(rows, cluster, lacks), result=result)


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
    """Each device against the best level of its model."""
    by_model = defaultdict(list)
    for rank in tflops:
        by_model[ranks[rank].device_name].append(rank)
    for model, own in by_model.items():
        costs = {rank: Costs.of(-math.log(max(rate, 1e-9)) for rate in tflops[rank]) for rank in own}
        standard = Standard.of(list(costs.values()), _GEMM_TOLERANCE_PCT)
        figure_verdicts = {rank: standard.figure_verdict(costs[rank]) for rank in own}
        slow = [rank for rank in own if figure_verdicts[rank].pattern is Pattern.ALWAYS]
        # A GEMM involves no other rank, so each device is a group of its own.
        steady = (rank for rank in own if figure_verdicts[rank].pattern in (Pattern.ALWAYS, Pattern.GOOD))
        blamed = blame_hosts(([str(rank)], figure_verdicts[rank].pattern) for rank in steady).blamed
        by_host = defaultdict(list)
        for rank in slow:
            by_host[ranks[rank].host].append(rank)
        for host, behind in by_host.items():
            rate, best = min(median(tflops[rank]) for rank in behind), math.exp(-standard.level)
            text = (
                f"host {host} computes slowly on {ranks_named(behind)}: {figure(rate, 3)} TFLOP/s, where other "
                f"{model} devices reach {figure(best, 3)}; `ccbench probe gemm` shows its clocks and throttling"
            )
            if any(len(tflops[rank]) < GEMM_TRIES for rank in behind):
                yield Symptom("inconclusive", "inconclusive", f"not confirmed: {text}", suspects=(host,))
            elif any(str(rank) in blamed for rank in behind):
                yield Symptom("slow", SLOW_COMPUTE, text, (host,), (), tuple(behind))
            else:
                yield Symptom("slow", SLOW_COMPUTE, text, (), (host,), tuple(behind))
