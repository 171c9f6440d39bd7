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
from ccbench.benchmarks.sweep.summary import MOST_DIPS, measurement_name, when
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
DIP_SHARE = 0.5  # a size is in a dip if its busBW is below this share of the best at a smaller size
DIP_FROM_BYTES = 2**16  # below this size, bandwidth only mirrors a noisy latency
_FEWEST_REPEATS = 32  # fewer repeated measurements do not tell how noisy a row is


def assess(run: StoredRun, rows: Sequence[SweepRow], criteria: Criteria) -> Assessment:
    found = assess_rows(run, rows, criteria, LIMITS, by_host=bool(criteria.settings.get("split")))
    timed = [row for row in rows if row.figure]
    curves = [_median_curve(series) for group in _by_hosts(timed) for series in by_series(group).values()]
    typical = [row for curve in curves for row in curve]
    of_speed = [*(dip for curve in curves for dip in _size_dips(curve)), *_late(run, timed), *_stalls(run, timed)]
    if not criteria.limits:
        of_speed = [replace(symptom, status="ok") for symptom in of_speed]
    among_equals = _against_equals(run, timed, criteria)
    symptoms = [
        *among_equals.symptoms,
        *of_speed,
        *_above_nominal(run, typical),
        *falls(typical),
        *_host_bound(timed),
        *winners(rows, _contest_of(rows)),
    ]
    if "min_efficiency" in criteria.limits and len({row.nhosts for row in timed}) == 1:
        symptoms.append(_ONLY_ONE_STEP)
    margins = [*found.margins, *among_equals.margins]
    return replace(found.with_symptoms(symptoms), margins=margins, levels=among_equals.levels)


_ONLY_ONE_STEP = Symptom(
    "inconclusive",
    "inconclusive",
    "the scaling cannot be judged",
    evidence="min_efficiency compares two steps of `scale`, and only one ran",
    advice="run it on more hosts",
)


def _contest_of(rows: Sequence[SweepRow]) -> Callable[[SweepRow], str]:
    """Names the contest that a row belongs to.

    Each candidate runs in the placement that it prefers, so in place usually competes with out of place. Under
    `--placement both` the two are separate contests.
    """
    placements = defaultdict(set)
    for row in rows:
        if row.impl and row.figure:
            placements[row.impl, row.test].add(row.placement)
    ran_both = any(len(used) > 1 for used in placements.values())
    return lambda row: replace(row, impl="", placement=row.placement if ran_both else "").series_name


def _host_bound(rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    if not (bound := [row for row in rows if row.is_held_back_by_host]):
        return
    which = counted(len(bound), "row")
    if largest := max(row.size_bytes or 0 for row in bound):
        which += f" of up to {format_size(largest)}"
    text = f"in {which}, the time is that of torch's call, not the network's"
    if timed_twice := [row for row in bound if row.library_us]:
        smallest = min(timed_twice, key=lambda row: row.size_bytes or 0)
        times = f"{figure(smallest.library_us, 3)} us, not {figure(smallest.time_us, 3)}"
        text += f"; limits go by library_us, the library's own time ({times})"
    yield remark(HOST_BOUND, text)


def _by_hosts(rows: Sequence[SweepRow]) -> list[list[SweepRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.hosts, row.group].append(row)
    return list(groups.values())


def _median_curve(series: Sequence[SweepRow]) -> list[SweepRow]:
    """The median pass at each size, ascending."""
    return [median_row(passes) for _, passes in sorted(by_point(series).items())]


def _against_equals(run: StoredRun, rows: Sequence[SweepRow], criteria: Criteria) -> Assessment:
    """Holds every pass of every group to the best confirmed level of its equals, for `max_below_median`.

    For example, eight nodes run all_reduce at 1G under a limit of 10%. Seven reach 480 GB/s and one 400. The level is
    480, so the eighth is 17% below it and fails. It is blamed only if the noise among the rows cannot explain the gap.
    """
    if (tolerance_pct := criteria.limits.get(BELOW_EQUALS)) is None or not rows:
        return Assessment()
    classes = _classes_of_equals(rows)
    # The run's other placements of the same measurements are not judged, but they show how noisy a row is.
    judged = {(row.operation, row.size_bytes, row.hosts) for row in rows}
    timed = (row for row in run.measurements if isinstance(row, SweepRow) and row.figure)
    in_any_placement = [row for row in timed if (row.operation, row.size_bytes, row.hosts) in judged]
    most_noise = _most_noise(_classes_of_equals(in_any_placement))
    margins, uncompared, levels = [], list[SweepRow](), defaultdict(list)
    for equals in classes:
        costs = dict(zip(map(id, equals), _costs(equals), strict=True))
        groups = [Costs.of(costs[id(row)] for row in passes) for passes in _by_machines(equals)]
        if len(groups) == 1:
            uncompared += equals
            continue
        standard = Standard.of(groups, tolerance_pct, most_noise=most_noise, classes=len(classes))
        for_blame = Standard.of(groups, tolerance_pct, classes=len(classes))
        levels[equals[0].device_name.replace(" ", "_") or "busbw"].append(standard.best_level)
        allowed_pct = _slower_pct(standard.slow_above - standard.level)
        by_chance_pct = _slower_pct(for_blame.surely_bad_above - standard.level)
        for row in equals:
            below_pct = _slower_pct(costs[id(row)] - standard.level)
            margins.append(Margin(BELOW_EQUALS, below_pct, allowed_pct, "%", row, by_chance_pct))
    symptoms = list(of_margins(BELOW_EQUALS, LIMITS[BELOW_EQUALS], margins, by_host=True, written=criteria.written))
    # A check that also has an absolute limit can judge a lone node by that, so one suite serves a cluster and a node.
    if uncompared and (len(criteria.limits) == 1 or len(_by_hosts(rows)) > 1):
        symptoms.append(_without_equal(uncompared))
    of_models = {model: BestLevel(*map(fmean, zip(*of_sizes, strict=True))) for model, of_sizes in levels.items()}
    return Assessment(symptoms=symptoms, margins=margins, levels=of_models)


def _without_equal(rows: Sequence[SweepRow]) -> Symptom:
    return Symptom(
        "inconclusive",
        "inconclusive",
        f"{rows[0].description} has no equal",
        suspects=tuple(dict.fromkeys(host for row in rows for host in row.host_names)),
        evidence=f"{BELOW_EQUALS} needs two groups or more to compare",
        advice="add hosts of the same model, or use a limit such as min_busbw",
    )


def _classes_of_equals(rows: Iterable[SweepRow]) -> list[list[SweepRow]]:
    """Rows are equals if they ran the same operation at the same size on the same model of device."""
    classes = defaultdict(list)
    for row in rows:
        # A size is rounded to whole elements for each rank, so it differs a little between groups of unequal ranks.
        size = f"{row.size_bytes or 0:.3g}"
        classes[row.operation, row.placement, row.device_name, size].append(row)
    return [_on_one_clock(equals) for equals in classes.values()]


def _on_one_clock(equals: list[SweepRow]) -> list[SweepRow]:
    """The rows with the library's own times. If one of those is unknown, all keep the time through torch."""
    without_host = [row.without_host for row in equals]
    return list(filter(None, without_host)) if all(without_host) else equals


def _costs(equals: Sequence[SweepRow]) -> list[float]:
    """A cost is a logarithm that grows as a row gets slower, so that a difference of costs is a ratio of speeds."""
    if all(row.busbw_GBps for row in equals):
        return [math.log(1 / (row.busbw_GBps or 1)) for row in equals]
    return [math.log(row.figure or 1) for row in equals]


def _most_noise(classes: Sequence[Sequence[SweepRow]]) -> float:
    """An upper bound on a row's noise, from how much each group's standing changes from one row to its next.

    Nodes that are spread evenly from 300 to 480 GB/s look like noise within one class. But if each node keeps its
    place at the next size and in the next pass, the spread is real and must not widen the tolerance.
    """
    last_deviation: dict[Hashable, float] = {}  # of each group, from the median of its class
    noisiest = 0.0
    for equals in classes:
        costs = _costs(equals)
        usual, changes = median(costs), []
        for row, cost in zip(equals, costs, strict=True):
            group = row.hosts, row.group
            if group in last_deviation and names_a_machine(row.hosts):
                changes.append(cost - usual - last_deviation[group])
            last_deviation[group] = cost - usual
        if len(changes) >= _FEWEST_REPEATS:
            # Differences scatter 1.4 times as much as single rows do, which leaves room for a poor estimate.
            noisiest = max(noisiest, scatter(changes))
    return min(noisiest or MOST_NOISE, MOST_NOISE)


def _by_machines(equals: Sequence[SweepRow]) -> list[list[SweepRow]]:
    """The passes of each group. Logs may name no machine; there a pass that appears twice comes from two machines."""
    groups, times_seen = defaultdict(list), Counter[Hashable]()
    for row in equals:
        times_seen[row.group, row.cycle] += 1
        unnamed_machine = 0 if names_a_machine(row.hosts) else times_seen[row.group, row.cycle]
        groups[row.hosts, row.group, unnamed_machine].append(row)
    return list(groups.values())


def _slower_pct(extra_cost: float) -> float:
    """By how many percent the speed is lower: 50 for a cost that is higher by log 2."""
    return -100 * math.expm1(-extra_cost)


def _late(run: StoredRun, rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    hosts, by_rank = {rank.rank: rank.host for rank in run.run.ranks}, defaultdict(list)
    for row in rows:
        if row.late_rank is not None:
            by_rank[row.late_rank, row.late_host or hosts.get(row.late_rank, "")].append(row.late_us or 0.0)
    for (rank, host), late_us in sorted(by_rank.items()):
        how_often = f"{len(late_us)} of {counted(len(rows), 'row')}"
        yield Symptom(
            "slow",
            "late",
            f"rank {rank} on {host or 'an unknown host'} is late",
            blamed=(host,) if host else (),
            ranks=(rank,),
            evidence=f"it enters operations up to {max(late_us) / 1000:.3g} ms after the others, in {how_often}",
            advice="look at that host's CPU, not at the links",
        )


def _stalls(run: StoredRun, rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    """The longest few of a soak, in the order in which they happened."""
    is_soak = run.run.settings.get("duration") or any(row.cycle for row in rows)  # a CSV has no settings
    if not is_soak:
        return
    stalled = [row for row in rows if row.has_stalled]
    longest = heapq.nlargest(MOST_DIPS, stalled, key=lambda row: row.stalled_s)
    for row in sorted(longest, key=lambda row: row.elapsed_s or 0):
        yield Symptom(
            "inconclusive",
            Topic.STALL,
            f"the run stalled {when(row)}",
            suspects=tuple(row.host_names),
            evidence=f"{measurement_name(row)} stood still for {row.stalled_s:.1f} s",
            advice="run `ccbench links --duration 10m` to find a link that flaps",
        )
    if more := len(stalled) - len(longest):
        seen = f"the run also had {counted(more, 'shorter stall')}"
        yield Symptom("inconclusive", Topic.STALL, seen, advice="see worst_us and stall_s in the rows of --csv")


def _above_nominal(run: StoredRun, rows: Sequence[SweepRow]) -> Iterator[Symptom]:
    """One remark, for the fastest row that seems to beat its NICs."""
    rates_GBps = {host.name: sum(nic.rate_Gbps or 0 for nic in host.cards) / 8 for host in run.run.hosts}
    if not any(rates_GBps.values()):
        return
    for row in sorted(rows, key=lambda row: -(row.busbw_GBps or 0)):
        nominal = min((rates_GBps.get(host, 0) for host in row.host_names), default=0)
        if len(row.host_names) > 1 and 0 < nominal < (row.busbw_GBps or 0):
            text = (
                f"busBW of {row.busbw_GBps:.4g} GB/s is above the {nominal:.4g} GB/s of a host's NICs; "
                "in-switch reduction, a tree algorithm or traffic that stays inside the hosts does that"
            )
            yield remark(Topic.NOTE, text)
            return


def _size_dips(curve: Sequence[SweepRow]) -> Iterator[Symptom]:
    """Each stretch of sizes whose busBW is under half of the best at a smaller size.

    With 20, 40, 9, 8, 12 and 50 GB/s at growing sizes, the three in the middle are one dip from 40.
    """
    rows = [row for row in curve if row.busbw_GBps]
    if not rows:
        return
    best, dip = rows[0], list[SweepRow]()
    for row in rows:
        if _busbw_GBps(row) < DIP_SHARE * _busbw_GBps(best) and (row.size_bytes or 0) >= DIP_FROM_BYTES:
            dip.append(row)
            continue
        if dip:
            yield _size_dip(best, dip)
        best, dip = max(best, row, key=_busbw_GBps), []
    if dip:
        yield _size_dip(best, dip)


def _busbw_GBps(row: SweepRow) -> float:
    return row.busbw_GBps or 0.0


def _size_dip(best: SweepRow, dip: list[SweepRow]) -> Symptom:
    sizes = " to ".join(dict.fromkeys(format_size(row.size_bytes or 0) for row in (dip[0], dip[-1])))
    before = f"{best.busbw_GBps:.4g} at {format_size(best.size_bytes or 0)}"
    return Symptom(
        "inconclusive",
        "dip",
        f"dip in {best.series_name} at {sizes}",
        suspects=tuple(best.host_names),
        evidence=f"busBW falls to {min(map(_busbw_GBps, dip)):.4g} GB/s from {before}",
        advice="run those sizes again to see whether it stays",
    )
