"""A sweep's verdict. Its speed is judged only where a check has limits; otherwise the same symptoms are remarks."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median

from ccbench.benchmarks.sweep.limits import BELOW_EQUALS, LIMITS
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.scale import falls
from ccbench.benchmarks.sweep.summary import MOST_DIPS, what, when
from ccbench.core.errors import Topic
from ccbench.core.text import counted, figure
from ccbench.core.units import format_size
from ccbench.results.stored import StoredRun, by_point, by_series, median_row
from ccbench.verdict.assessment import Assessment, BestLevel, Criteria, Margin, Symptom, remark
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.host_names import names_a_machine
from ccbench.verdict.limits import of_margins
from ccbench.verdict.noise import MOST_NOISE, scatter
from ccbench.verdict.race import winners
from ccbench.verdict.rows import assess_rows

HOST_BOUND = "host_bound"  # the topic
DIP_SHARE = 0.5  # of the best bus bandwidth at a smaller size
DIP_FROM_BYTES = 2**16  # below it, bandwidth only mirrors a noisy latency
_FEWEST_REPEATS = 32  # for the noise to be known from them


def assess(run: StoredRun, rows: Sequence[SweepRow], criteria: Criteria) -> Assessment:
    found = assess_rows(run, rows, criteria, LIMITS, by_host=bool(criteria.settings.get("split")))
    timed = [row for row in rows if row.figure]
    curves = [_typical(own) for on_hosts in _by_hosts(timed) for own in by_series(on_hosts).values()]
    of_speed = [*(dip for curve in curves for dip in _size_dips(curve)), *_late(run, timed), *_stalls(run, timed)]
    among_equals = _against_equals(run, timed, criteria)
    symptoms = [
        *among_equals.symptoms,
        *(symptom if criteria.limits else replace(symptom, status="ok") for symptom in of_speed),
        *_above_nominal(run, [row for curve in curves for row in curve]),
        *falls(row for curve in curves for row in curve),
        *_host_bound(timed),
        *winners(rows, _contest_of(rows)),
    ]
    if "min_efficiency" in criteria.limits and timed and len({row.nhosts for row in timed}) < 2:
        symptoms.append(Symptom("inconclusive", "inconclusive", "min_efficiency needs two steps; add hosts"))
    margins = [*found.margins, *among_equals.margins]
    return replace(found.with_symptoms(symptoms), margins=margins, levels=among_equals.levels)


def _contest_of(rows: Sequence[SweepRow]) -> Callable[[SweepRow], str]:
    """Each rival runs in the placement that it prefers. Only where both were asked for do they race apart."""
    placements = defaultdict(set)
    for row in (row for row in rows if row.impl and row.figure):
        placements[row.impl, row.test].add(row.placement)
    apart = any(len(own) > 1 for own in placements.values())
    return lambda row: replace(row, impl="", placement=row.placement if apart else "").series_name


def _host_bound(rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    if not (bound := [row for row in rows if row.is_held_back_by_host]):
        return
    largest = max(row.size_bytes or 0 for row in bound)
    text = (
        f"in {counted(len(bound), 'row')}{f' of up to {format_size(largest)}' if largest else ''}, the time is that of "
        "making the call through Python and torch, and not the network's"
    )
    if smallest := min((row for row in bound if row.library_us), key=lambda row: row.size_bytes or 0, default=None):
        text += (
            f": where a call takes {figure(smallest.time_us, 3)} us, the library alone needs "
            f"{figure(smallest.library_us, 3)}. That is library_us, which limits and comparisons with nccl-tests go by"
        )
    yield remark(HOST_BOUND, text)


def _by_hosts(rows: Sequence[SweepRow]) -> list[list[SweepRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.hosts, row.group].append(row)
    return list(groups.values())


def _typical(series: Sequence[SweepRow]) -> list[SweepRow]:
    """The median pass at each size, ascending."""
    return [median_row(passes) for _, passes in sorted(by_point(series).items())]


def _against_equals(run: StoredRun, rows: Sequence[SweepRow], criteria: Criteria) -> Assessment:
    """Every pass of every group, against the best level among the groups of its device model at its size."""
    if (tolerance_pct := criteria.limits.get(BELOW_EQUALS)) is None or not rows:
        return Assessment()
    classes, margins, uncompared = _classes(rows), [], list[SweepRow]()
    levels = defaultdict(list)
    asked = {(row.operation, row.size_bytes, row.hosts) for row in rows}  # in any placement
    timed = (row for row in run.measurements if isinstance(row, SweepRow) and row.figure)
    most_noise = _most_noise(_classes(row for row in timed if (row.operation, row.size_bytes, row.hosts) in asked))
    for alike in classes:
        costs = dict(zip(map(id, alike), _costs(alike), strict=True))
        groups = [Costs.of(costs[id(row)] for row in own) for own in _by_machines(alike)]
        if len(groups) == 1:
            uncompared += alike
        else:
            standard = Standard.of(groups, tolerance_pct, most_noise=most_noise, classes=len(classes))
            for_blame = Standard.of(groups, tolerance_pct, classes=len(classes))
            levels[alike[0].device_name.replace(" ", "_") or "busbw"].append(standard.best_level)
            allowed = _share_pct(standard.slow_above - standard.level)
            by_chance = _share_pct(for_blame.surely_bad_above - standard.level)
            below = ((row, _share_pct(costs[id(row)] - standard.level)) for row in alike)
            margins += [Margin(BELOW_EQUALS, below_pct, allowed, "%", row, by_chance) for row, below_pct in below]
    symptoms = list(of_margins(BELOW_EQUALS, LIMITS[BELOW_EQUALS], margins, by_host=True))
    # Beside an absolute limit, the same suite must serve for one node.
    if uncompared and (len(criteria.limits) == 1 or len(_by_hosts(rows)) > 1):
        text = f"{BELOW_EQUALS} needs two groups or more to compare, and {uncompared[0].description} has no equal"
        hosts = dict.fromkeys(host for row in uncompared for host in row.host_names)
        symptoms.append(Symptom("inconclusive", "inconclusive", text, suspects=tuple(hosts)))
    of_models = {model: BestLevel(*map(fmean, zip(*own, strict=True))) for model, own in levels.items()}
    return Assessment(symptoms=symptoms, margins=margins, levels=of_models)


def _classes(rows: Iterable[SweepRow]) -> list[list[SweepRow]]:
    classes = defaultdict(list)
    for row in rows:  # a size is rounded to whole elements for each rank, so groups of unequal ranks differ a little
        classes[row.operation, row.placement, row.device_name, f"{row.size_bytes or 0:.3g}"].append(row)
    return [_on_one_clock(alike) for alike in classes.values()]


def _on_one_clock(alike: list[SweepRow]) -> list[SweepRow]:
    """The library's own times, unless one of them is not known."""
    own = [row.without_host for row in alike]
    return list(filter(None, own)) if all(own) else alike


def _costs(alike: Sequence[SweepRow]) -> list[float]:
    by_bus = all(row.busbw_GBps for row in alike)
    return [math.log(1 / (row.busbw_GBps or 1) if by_bus else row.figure or 1) for row in alike]


def _most_noise(classes: Sequence[Sequence[SweepRow]]) -> float:
    """What sets a group apart in one row after another is no noise, however evenly the groups are spread."""
    latest: dict[Hashable, float] = {}  # each group's deviation from its class
    noisiest = 0.0
    for alike in classes:
        usual, changes = median(costs := _costs(alike)), []
        for row, cost in zip(alike, costs, strict=True):
            if (group := (row.hosts, row.group)) in latest and names_a_machine(row.hosts):
                changes.append(cost - usual - latest[group])
            latest[group] = cost - usual
        if len(changes) >= _FEWEST_REPEATS:
            noisiest = max(noisiest, scatter(changes))  # of differences, so 1.4 times a row's: room for a poor estimate
    return min(noisiest or MOST_NOISE, MOST_NOISE)


def _by_machines(alike: Sequence[SweepRow]) -> list[list[SweepRow]]:
    """Where the rows name no machine, the same pass a second time is another's."""
    groups, seen = defaultdict(list), Counter[Hashable]()
    for row in alike:
        seen[row.group, row.cycle] += 1
        groups[row.hosts, row.group, 0 if names_a_machine(row.hosts) else seen[row.group, row.cycle]].append(row)
    return list(groups.values())


def _share_pct(cost: float) -> float:
    return -100 * math.expm1(-cost)


def _late(run: StoredRun, rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    hosts, by_rank = {rank.rank: rank.host for rank in run.run.ranks}, defaultdict(list)
    for row in rows:
        if row.late_rank is not None:
            by_rank[row.late_rank, row.late_host or hosts.get(row.late_rank, "")].append(row.late_us or 0.0)
    for (rank, host), late_us in sorted(by_rank.items()):
        text = (
            f"rank {rank} on {host or 'an unknown host'} is late: it enters operations up to "
            f"{max(late_us) / 1000:.3g} ms after the others, who wait for it, in {len(late_us)} of {len(rows)} rows; "
            "look at its host's CPU, not at the links"
        )
        yield Symptom("slow", "late", text, (host,) if host else (), ranks=(rank,))


def _stalls(run: StoredRun, rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    if not (run.run.settings.get("duration") or any(row.cycle for row in rows)):  # a CSV has no settings
        return
    stalled = [row for row in rows if row.has_stalled]
    for row in sorted(
        heapq.nlargest(MOST_DIPS, stalled, key=lambda row: row.stalled_s), key=lambda r: r.elapsed_s or 0
    ):
        text = f"stall {when(row)}: {what(row)} stood still for {row.stalled_s:.1f} s"
        advice = "`ccbench links --duration` looks for a link that does so"
        yield Symptom("inconclusive", Topic.STALL, f"{text}; {advice}", suspects=tuple(row.host_names))
    if more := stalled[MOST_DIPS:]:
        yield Symptom("inconclusive", Topic.STALL, f"and {len(more)} shorter stalls")


def _above_nominal(run: StoredRun, rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    rates_GBps = {host.name: sum(nic.rate_Gbps or 0 for nic in host.cards) / 8 for host in run.run.hosts}
    for row in sorted(rows, key=lambda row: -(row.busbw_GBps or 0)) if any(rates_GBps.values()) else ():
        nominal = min((rates_GBps.get(host, 0) for host in row.host_names), default=0)
        if len(row.host_names) > 1 and 0 < nominal < (row.busbw_GBps or 0):
            text = (
                f"busBW of {row.busbw_GBps:.4g} GB/s is above the {nominal:.4g} GB/s of a host's NICs; "
                "in-switch reduction, a tree algorithm or traffic that stays inside the hosts does that"
            )
            yield remark(Topic.NOTE, text)
            return


def _size_dips(curve: Sequence[SweepRow]) -> Iterator[Symptom]:
    rows = [row for row in curve if row.busbw_GBps]
    best, low = rows[0] if rows else curve[0], list[SweepRow]()
    for row in rows:
        if (row.busbw_GBps or 0) > (best.busbw_GBps or 0) and not low:
            best = row
        elif (row.busbw_GBps or 0) < DIP_SHARE * (best.busbw_GBps or 0) and (row.size_bytes or 0) >= DIP_FROM_BYTES:
            low.append(row)
        elif low:
            yield _size_dip(best, low)
            best, low = max(best, row, key=lambda row: row.busbw_GBps or 0), []
    if low:
        yield _size_dip(best, low)


def _size_dip(best: SweepRow, low: list[SweepRow]) -> Symptom:
    sizes = " to ".join(dict.fromkeys(format_size(row.size_bytes or 0) for row in (low[0], low[-1])))
    text = (
        f"dip in {best.series_name} at {sizes}: busBW falls to {min(row.busbw_GBps or 0 for row in low):.4g} GB/s "
        f"from {best.busbw_GBps:.4g} at {format_size(best.size_bytes or 0)}; "
        "run those sizes again to see whether it stays"
    )
    return Symptom("inconclusive", "dip", text, suspects=tuple(best.host_names))
