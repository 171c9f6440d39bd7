"""A scan's rows from runs on two hosts each, such as logs of nccl-tests.

Nothing can be measured again, and such a run does not tell the directions apart: its figure stands for both.
Only a test with a root goes one way.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from pathlib import Path
from statistics import median

from ccbench.benchmarks.links import histogram
from ccbench.benchmarks.links.causes import pair
from ccbench.benchmarks.links.diagnosis import latency_margin_us
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow, pooled
from ccbench.benchmarks.links.settings import RAIL, SCALEUP
from ccbench.core.errors import Finding, UsageError
from ccbench.core.text import counted, joined, some
from ccbench.core.units import format_size
from ccbench.hardware.counter_column import added, without_hosts
from ccbench.hardware.path import NO_NETWORK
from ccbench.results.compute_column import all_faults
from ccbench.results.records import HostInfo, Measurement, Run
from ccbench.results.stored import StoredRun, by_point, by_series
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.events import not_judged
from ccbench.verdict.host_names import HostNames, natural_order, short_name
from ccbench.verdict.runs import JudgedRun, Soak, still_counting

_Measured = tuple[str, int]  # a series' title, and a size
_CHOOSES_HOW = re.compile(r"NCCL_(ALGO|PROTO|M(IN|AX)_(NCHANNELS|CTAS))$")
_LATENCY_UP_TO = 4096  # bytes
_MOST_LATENCY_US = 100.0  # of a collective on two hosts; a longer time is mostly transfer


def of_pair_runs(plan: LinksPlan, runs: Sequence[StoredRun]) -> StoredRun:
    known = {short_name(host) for stored in runs for host in stored.hosts}
    spelt = HostNames(host for stored in runs for host in stored.hosts)
    of_pairs, findings = [], []
    for stored in runs:
        if len(hosts := _hosts(stored, spelt, known)) == 2:
            of_pairs.append((hosts, stored))
        else:
            why = f"ran on {counted(len(hosts), 'host')}, not two" if hosts else "does not name its hosts"
            findings.append(not_judged(stored, why if stored.complete else f"{why}, and {stored.lacks}"))
    if not of_pairs:
        if with_scan := next((run for run in runs if any(isinstance(row, LinkRow) for row in run.rows)), None):
            raise UsageError(
                f"the scan in {with_scan.source} is a part of `ccbench {with_scan.run.command}`; "
                "`ccbench report` shows its pairs, and draws them with --html"
            )
        raise UsageError(f"{findings[0].text}; give one log for each pair of hosts")
    names = sorted({host for hosts, _ in of_pairs for host in hosts}, key=natural_order)
    numbers = {name: number for number, name in enumerate(names)}
    measured = _measurement(plan, [stored for _, stored in of_pairs])
    small = (row for _, stored in of_pairs for row in stored.measurements if 0 < (row.point or 0) <= _LATENCY_UP_TO)
    titles = Counter(map(_title, small))
    latency_of = max(titles, key=titles.__getitem__, default="")
    usual_method = Counter(_method(stored) for _, stored in of_pairs if stored.rows).most_common(1)
    directions = []
    for hosts, stored in of_pairs:
        src, dst = sorted((numbers[host], host) for host in hosts)
        row = _row(stored, src, dst, measured, latency_of)
        if row.bw_GBps and (method := _method(stored)) != usual_method[0][0]:
            why = f"{stored.source} ran with {method or 'defaults'}, and most with {usual_method[0][0] or 'defaults'}"
            row = replace(row, bw_GBps=None, rates_GBps="", worst_GBps=None, status="inconclusive", reason=why)
        # Here the pair is what a later run must speak for, and not its hosts.
        soak, sender = Soak.of(stored.measurements), _sender(stored, measured, spelt)
        for way in _both_ways(row):
            if not sender or not row.has_speed or way.src_host == sender:
                is_wrong = row.is_wrong or bool(row.wrong_compute)
                directions.append(
                    JudgedRun(way, stored, [str(way.ends)], soak=soak, is_whole=row.has_speed, is_wrong=is_wrong)
                )
    by_pair = defaultdict(list)
    for direction in still_counting(directions):
        by_pair[direction.item.ends].append(direction.item)
    rows = sorted(map(pooled, by_pair.values()), key=lambda row: row.ends)
    if not plan.options.scaleout_bw and not plan.options.size:
        findings += _gaps(of_pairs)
    every = len(names) * (len(names) - 1) // 2
    by = f"busBW of {measured[0]} at {format_size(measured[1])}"
    notes = [f"{len(set(map(pair, rows)))} of {every} pairs of hosts, by {by}"]
    if " root " not in measured[0]:
        notes.append("each figure stands for both directions")
    run = Run(
        run_id="",
        command="links",
        nranks=len(names),
        hosts=tuple(HostInfo(name=name) for name in names),
        notes=tuple(notes),
    )
    findings.sort(key=lambda finding: finding.text)
    return StoredRun(run=run, rows=tuple(rows), findings=tuple(findings))


def _gaps(of_pairs: Sequence[tuple[frozenset[str], StoredRun]]) -> Iterator[Finding]:
    """Any size may be the one at which a pair is slow, so each pair must have all that most have."""
    measured: dict[frozenset[str], set[_Measured]] = defaultdict(set)
    last: dict[frozenset[str], StoredRun] = {}
    for hosts, stored in (entry for entry in of_pairs if entry[1].complete):
        measured[hosts].update(_times_us(stored))
        last[hosts] = stored
    have = Counter(key for own in measured.values() for key in own)
    usual = {key for key, count in have.items() if 2 * count > len(measured) and key[1] > _LATENCY_UP_TO}
    for hosts, own in measured.items():
        if lacking := sorted(usual - own):
            sizes = some(format_size(size) for title, size in lacking if title == lacking[0][0])
            yield not_judged(last[hosts], f"lacks {lacking[0][0]} at {sizes}, which most pairs have")


def _hosts(stored: StoredRun, spelt: HostNames, known: set[str]) -> frozenset[str]:
    """A run that died before it listed its ranks may still have them in its file's name."""
    name = Path(stored.source).name.lower()
    in_name = (host for host in known if host in name and re.search(rf"(?<![a-z\d]){re.escape(host)}(?![a-z\d])", name))
    return frozenset(spelt[host] for host in stored.hosts or in_name)


def _sender(stored: StoredRun, measured: _Measured, spelt: HostNames) -> str:
    """The host from which all data went, if there is one."""
    if not (rooted := re.match(r"(broadcast|scatter|reduce|gather) .*root (\d+)", measured[0])):
        return ""
    of_root = {spelt[rank.host] for rank in stored.run.ranks if rank.rank == int(rooted[2])}
    senders = of_root if rooted[1] in ("broadcast", "scatter") else {spelt[host] for host in stored.hosts} - of_root
    return senders.pop() if len(senders) == 1 else ""


def _method(stored: StoredRun) -> str:
    """What changes a figure whatever the link is like. Pairs that differ in it are no equals."""
    variables = (f"{name}={value}" for name, value in sorted(stored.run.tuning.items()) if _CHOOSES_HOW.match(name))
    load = next((f"load {row.load}" for row in stored.measurements if row.load), "")
    return joined(*variables, "no warm-up" if stored.run.settings.get("warmup") == 0 else "", load)


def _title(row: Measurement) -> str:
    """The series' title without its hosts, so that it is the same for all pairs."""
    return row.title.partition(" on ")[0]


def _times_us(stored: StoredRun) -> dict[_Measured, list[float]]:
    """The time of each pass, by series and size. Of a reference tool's two placements, the slower counts."""
    series = defaultdict(list)
    for own in by_series(row for row in stored.measurements if row.point and row.busbw_GBps and row.figure).values():
        for size, passes in by_point(own).items():
            series[_title(own[0]), size].append([row.figure for row in passes])
    return {key: [max(filter(None, times)) for times in zip_longest(*own)] for key, own in series.items()}


def _measurement(plan: LinksPlan, runs: Sequence[StoredRun]) -> _Measured:
    """The series and size that the rows are made from.

    With a limit, it is the largest size that most runs have. Without one, it is where the most pairs are far behind.
    """
    times = [_times_us(run) for run in runs]
    have = Counter(key for own in times for key in own)
    if plan.options.size and have:
        have = Counter({key: count for key, count in have.items() if key[1] == plan.options.size})
        if not have:
            raise plan.settings.refuse("size", "is in none of these runs; leave it out for their largest")
    # A run that broke halfway must not pull all down to the small sizes that it reached.
    most = max(have.values(), default=0)
    usual = sorted(key for key, count in have.items() if 2 * count >= most)
    largest = max(usual, key=lambda key: (key[1], have[key], str(key)), default=("nothing", 0))
    if plan.options.scaleout_bw:
        return largest
    compared = sorted(key for key, count in have.items() if count > 1 and key[1] > _LATENCY_UP_TO)
    slow = {key: _far_behind(times, key, plan.options.tolerance) for key in compared}
    # One size of one log may be slow by a hiccup. The next size confirms it, if there is one.
    confirmed = dict(slow)
    for key, after in pairwise(slow):
        confirmed[key] = slow[key] & slow[after] if key[0] == after[0] else slow[key]
    return max(confirmed, key=lambda key: (len(confirmed[key]), key == largest, key[1]), default=largest)


def _far_behind(times: Sequence[dict[_Measured, list[float]]], key: _Measured, tolerance_pct: float) -> set[int]:
    """The places of the runs in which a pass is further behind the best level than noise and latency explain."""
    costs = {place: Costs.of(map(math.log, own[key])) for place, own in enumerate(times) if key in own}
    standard = Standard.of(list(costs.values()), tolerance_pct, classes=len(times[0]))
    best_us = math.exp(standard.level)
    bound = math.log(math.exp(standard.surely_bad_above) + latency_margin_us(min(best_us, _MOST_LATENCY_US)))
    return {place for place, own in costs.items() if own.at_most(bound) < own.count}


def _latencies_us(stored: StoredRun, title: str) -> list[float]:
    """One for each pass: the median of its small sizes."""
    small = (own for (series, size), own in _times_us(stored).items() if series == title and size <= _LATENCY_UP_TO)
    return [median(filter(None, times)) for times in zip_longest(*small)]


def _row(
    stored: StoredRun, src: tuple[int, str], dst: tuple[int, str], measured: _Measured, latency_of: str
) -> LinkRow:
    """Each end is a host's number and name. `latency_of` is the series whose small sizes give the latency."""
    latencies = _latencies_us(stored, latency_of)
    row = LinkRow(
        src_rank=src[0],
        dst_rank=dst[0],
        src_host=src[1],
        dst_host=dst[1],
        src_node=src[0],
        dst_node=dst[0],
        size_bytes=measured[1] or None,
        path=SCALEUP if any(other.network == NO_NETWORK for other in stored.measurements) else RAIL,
        latency_us=median(latencies) if latencies else None,
        latencies_us=histogram.cell(latencies),
        ends_sleep=stored.run.backend == "gloo",
        counters=added(*(other.counters for other in stored.measurements)),
        fell_back=max((other.fell_back for other in stored.measurements), default=""),
        shared_device=any(other.shared_device for other in stored.measurements),
        load=max((other.load for other in stored.measurements), default=""),
        wrong_compute=all_faults(*(other.wrong_compute for other in stored.measurements)),
    )
    rates = _rates(stored, measured)
    if any(other.is_wrong for other in stored.measurements):
        return replace(row, status="wrong", reason=f"wrong data in {stored.source}")
    if not stored.complete:
        return replace(row, status="failed", reason=f"{stored.source}: {stored.lacks}")
    if not rates:
        return replace(row, status="inconclusive", reason=f"{stored.source} lacks that measurement")
    checked = any(other.status == "ok" for other in stored.measurements)
    return replace(
        row,
        bw_GBps=median(rates),
        rates_GBps=histogram.cell(rates),
        times_loaded=len(rates),
        worst_GBps=min(rates),
        wrong=0 if checked else None,
        status="ok" if checked else "unchecked",
    )


def _rates(stored: StoredRun, measured: _Measured) -> list[float]:
    """One for each pass, by its slower placement, and one for each group of slow samples."""
    rows = [row for row in stored.measurements if row.busbw_GBps and row.point == measured[1]]
    rows = [row for row in rows if _title(row) == measured[0]]
    passes = zip_longest(*([row.busbw_GBps for row in own] for own in by_series(rows).values()))
    of_slow_groups = ((row.busbw_GBps or 0) / row.slow_group.slowdown for row in rows if row.slow_group)
    return [*(min(filter(None, rates)) for rates in passes), *of_slow_groups]


def _both_ways(row: LinkRow) -> tuple[LinkRow, LinkRow]:
    """The row and its reverse. Each keeps only its sender's counters."""
    back = replace(row, src_rank=row.dst_rank, src_node=row.dst_node, src_host=row.dst_host)
    back = replace(back, dst_rank=row.src_rank, dst_node=row.src_node, dst_host=row.src_host)
    if not row.counters:
        return row, back
    there, again = (without_hosts(row.counters, [way.dst_host]) for way in (row, back))
    return replace(row, counters=there), replace(back, counters=again)
