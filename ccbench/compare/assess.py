"""A comparison's verdict, row by row. Only the baseline's noise excuses a rise, and never the new run's."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from ccbench.benchmarks.registry import assess_measurements
from ccbench.compare.clocks import on_common_clocks
from ccbench.compare.comparison import Change, Comparison, Direction
from ccbench.compare.pairing import Point
from ccbench.compare.steps import steps_of
from ccbench.compare.traces import RunPoints, Trace, Traces
from ccbench.core.errors import Topic
from ccbench.core.text import counted, figure, first_given, some
from ccbench.results.records import SLOW_SAMPLE, Measurement, Status
from ccbench.results.stored import StoredRun
from ccbench.verdict import levels
from ccbench.verdict.assessment import INCOMPLETE, LATENCY, Assessment, Symptom, best_levels
from ccbench.verdict.blame import Pattern, blame_hosts
from ccbench.verdict.compute import wrong_compute
from ccbench.verdict.equals import Costs, Standard
from ccbench.verdict.history import ENOUGH_RUNS, FALSE_ALARMS, Bounds, PastLevel, baselines
from ccbench.verdict.noise import MOST_NOISE, chance_of_at_least
from ccbench.verdict.rows import wrong_data
from ccbench.verdict.runs import JudgedRun, still_counting

CHANGES = "changes"  # the topic of the symptoms that are the rows' verdicts
LONG_HISTORY = 10  # from so many runs on, a lasting rise can be told from one run's luck
_NEIGHBOURS = 2  # so many sizes on each side help to estimate a row's scatter
_MOST_EXCUSED_BY_SAMPLES = 0.1  # the most that one run's own samples can excuse, beyond the tolerance


class _ComparedRow(NamedTuple):
    """A row with its baseline."""

    trace: Trace
    baseline: PastLevel
    base: Point  # the runs at the baseline's level, merged into one point


def assess(traces: Traces, tolerance_pct: float) -> Comparison:
    tolerance = math.log1p(tolerance_pct / 100)
    rows = _with_baselines(on_common_clocks(traces.rows), tolerance)
    changes = _with_unsteady(rows, _changes(rows, tolerance, is_history=bool(traces.history)), tolerance)
    slower = {place: rows[place].trace for place, change in enumerate(changes) if change.verdict == "slower"}
    steps = steps_of(slower, traces.history, tolerance) if traces.history else []
    for step in reversed(steps):
        for place in step.rows:
            changes[place] = changes[place]._replace(since=step.number)
    blamed = _blamed(rows, changes, tolerance_pct)
    symptoms = [*_faults_of_runs(traces), *_faults_of_rows(changes, blamed, is_history=bool(traces.history))]
    if why := traces.no_baseline:
        symptoms.append(Symptom("inconclusive", CHANGES, why.seen, advice=why.advice))
    hosts = dict.fromkeys(host for trace in traces.rows if trace.run for host in trace.run.stored.hosts)
    return Comparison(
        Assessment(symptoms=symptoms, hosts=list(hosts), held_to="held to earlier runs"),
        changes,
        traces.added,
        [] if steps else traces.differences,
        list(dict.fromkeys(traces.warnings)),
        steps,
        len(traces.history),
        traces.no_baseline,
    )


def _with_baselines(traces: Sequence[Trace], tolerance: float) -> list[_ComparedRow]:
    """A few runs say little about one row's scatter. So it is estimated with the same row of other hosts, and with
    the neighbouring sizes.
    """
    alike: dict[Hashable, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, trace in enumerate(traces):
        example = trace.series.example
        alike[example.subject, example.stage, trace.library_time][trace.at if example.IS_CURVE else 0].append(place)
    costs = [[point.cost for point in trace.earlier.values()] for trace in traces]
    found: dict[int, PastLevel] = {}
    for by_size in alike.values():
        sizes = sorted(by_size)
        for at, size in enumerate(sizes):
            near = [other for other in sizes[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS + 1] if other != size]
            places = [place for other in (size, *near) for place in by_size[other]]
            found |= zip(by_size[size], baselines([costs[place] for place in places], tolerance), strict=False)
    return [_ComparedRow(trace, found[place], _merged(trace, found[place])) for place, trace in enumerate(traces)]


def _merged(trace: Trace, baseline: PastLevel) -> Point:
    points = list(trace.earlier.values())
    latest, *others = members = [points[at] for at in reversed(baseline.members)]
    if not others:
        return latest
    value = math.exp(-baseline.level if latest.row.higher_is_better else baseline.level)
    return latest._replace(
        value=value,
        noise_pct=_of_quiet_run([point.noise_pct for point in reversed(members)]),
        error_pct=_of_quiet_run([point.error_pct for point in reversed(members)]),
        busbw_GBps=latest.busbw_GBps and latest.busbw_GBps * (latest.value or 0) / value,
        runs=len(members),
    )


def _changes(rows: Sequence[_ComparedRow], tolerance: float, is_history: bool) -> list[Change]:
    """Among many rows a few are slow by chance, so those need more proof. Where a fifth are slow, it is not chance."""
    each_alone = [_change(row, tolerance, row.trace.tries, is_history) for row in rows]
    if sum(change.verdict == "slower" for change in each_alone) >= max(4, len(rows) / 5):
        return each_alone
    tries = sum(row.trace.tries for row in rows)
    return [
        _change(row, tolerance, tries, is_history) if alone.verdict in ("slower", "undecided") else alone
        for row, alone in zip(rows, each_alone, strict=True)
    ]


def _change(row: _ComparedRow, tolerance: float, comparisons: int, is_history: bool) -> Change:
    trace, baseline, base = row
    new = trace.new
    name = trace.run.stored.name if trace.run and trace.tries > 1 else ""
    change = Change(
        trace.series, trace.at, base, new, "same", run_name=name, hosts=trace.hosts, library_time=trace.library_time
    )
    if new is None or not new.is_sound:
        return change._replace(verdict="wrong" if new and new.is_wrong else "missing")
    if new.row.higher_is_better is None:
        return change
    if baseline.freedom:  # runs cannot agree more closely than each one's median is known
        baseline = baseline._replace(scatter=max(baseline.scatter, base.error_pct / 100))
    bounds = Bounds.of(baseline, tolerance, comparisons, math.log1p(base.noise_pct / 100 / math.sqrt(base.runs)))
    if not baseline.freedom:
        # Two medians with this standard error differ by up to 2 x sqrt(2) = 2.8 times it, 19 times in 20.
        bounds = bounds._replace(excused=tolerance + min(2.8 * base.error_pct / 100, _MOST_EXCUSED_BY_SAMPLES))
    rise = new.cost - baseline.level
    verdict: Direction = bounds.of_rise(rise)
    if verdict != "slower" and is_history and (lasting := _lasting_rise(trace, tolerance, comparisons)):
        verdict = lasting
    elif verdict == "same" and -rise > max(tolerance, bounds.sure):
        verdict = "faster"
    # A figure that may be torch's overstates the time: NEW's cannot show a regression, and BASE's could hide one.
    new_may_be_overstated = trace.unknown_host_cost and new.row.without_host is None
    base_may_be_overstated = trace.unknown_host_cost and not new_may_be_overstated
    is_in_doubt = new_may_be_overstated if verdict == "slower" else base_may_be_overstated
    if is_in_doubt:
        verdict, change = "undecided", change._replace(unknown_host_cost=True)
    return change._replace(
        verdict=verdict, noise_pct=100 * math.expm1(bounds.excused if baseline.freedom else bounds.sure)
    )


def _lasting_rise(trace: Trace, tolerance: float, comparisons: int) -> Direction | None:
    """Judges the mean of the runs since the last step. None unless that is slower.

    With a scatter of 4%, one run that is 8% slower may be noise. Ten such runs in a row are not.
    """
    if len(trace.earlier) < LONG_HISTORY or not trace.new or not trace.run or not trace.run.stored.clock:
        return None
    costs = [*(point.cost for point in trace.earlier.values()), trace.new.cost]
    scatter, spans, costs = levels.segmented(costs, comparisons)
    if (start := spans[-1].start) == 0 or len(spans[-1]) == 1:
        return None
    (before,) = baselines([costs[:start]], tolerance)
    before = before._replace(scatter=scatter, freedom=len(costs) / 2)
    bounds = Bounds.of(before, tolerance, comparisons * len(costs), runs=len(spans[-1]))
    if bounds.of_rise(fmean(costs[start:]) - before.level) != "slower":
        return None
    return "slower" if costs[-1] - before.level > tolerance else "undecided"  # it may have recovered, or been lucky


def _with_unsteady(rows: Sequence[_ComparedRow], changes: list[Change], tolerance: float) -> list[Change]:
    """Marks the rows whose median passes, but which have a group of slow samples that the baseline did not have.

    A link that flaps a third of the time leaves the median as it was.
    """

    def has_slow_group(point: Point, row: _ComparedRow) -> bool:
        least = max(tolerance, math.log1p(3 * row.base.noise_pct / 100))
        return bool(point.slow_group and point.cost + math.log(point.slow_group.slowdown) - row.baseline.level > least)

    passing = {at: row for at, row in enumerate(rows) if changes[at].verdict in ("same", "noise", "faster")}
    found = {at: row for at, row in passing.items() if row.trace.new and has_slow_group(row.trace.new, row)}
    if not found:
        return changes
    before: dict[int, dict[RunPoints, bool]] = defaultdict(dict)  # for each row and earlier run: had it such a group?
    by_run = defaultdict(list)
    for at, row in passing.items():
        for run, point in row.trace.earlier.items():
            before[at][run] = has_slow_group(point, row)
            by_run[run].append(before[at][run])
    usual_share = _of_quiet_run([fmean(had) for had in by_run.values()])
    is_unusual = chance_of_at_least(len(found), len(passing), usual_share) <= FALSE_ALARMS
    for at, row in found.items():
        is_deep = row.trace.new and row.trace.new.slow_group and row.trace.new.slow_group.slowdown >= SLOW_SAMPLE
        if (is_deep or is_unusual) and not all(before[at].values()):
            changes[at] = changes[at]._replace(verdict="unsteady")
    return changes


def _of_quiet_run(of_each_run: Sequence[float]) -> float:
    """The value of a quiet run: the first run's, or the lower quartile if less. Most runs may be the noisy ones."""
    return min(of_each_run[0], sorted(of_each_run)[len(of_each_run) // 4])


def _standing_out(rows: Sequence[_ComparedRow], tolerance_pct: float) -> set[int]:
    """The places of the rows that rose by clearly more than the same row of other hosts did, and are now behind it.

    Hosts that were slow all along show nothing against those that have joined them.
    """
    alike: dict[Hashable, dict[int, Point]] = defaultdict(dict)
    for place, (trace, _, _) in enumerate(rows):
        if trace.new and trace.new.is_sound:
            row = trace.new.row
            alike[row.subject, row.stage, trace.library_time, row.IS_CURVE and trace.at][place] = trace.new
    found: set[int] = set()
    for points in alike.values():
        known = [rows[place].baseline.scatter for place in points if rows[place].baseline.freedom]
        most_noise = 1.25 * (median(known) if known else math.sqrt(2) * MOST_NOISE)
        far_behind = partial(_far_behind, tolerance_pct=tolerance_pct, most_noise=most_noise, classes=len(alike))
        risen = far_behind({place: point.cost - rows[place].baseline.level for place, point in points.items()})
        if not risen:
            continue
        by_model: dict[str, dict[int, float]] = defaultdict(dict)
        for place, point in points.items():
            by_model[point.row.device_name][place] = point.cost
        for costs in by_model.values():
            found |= risen & (far_behind(costs) if len(costs) > 1 else costs.keys())
    return found


def _far_behind(costs: Mapping[int, float], tolerance_pct: float, most_noise: float, classes: int) -> set[int]:
    figures = [Costs.of([cost]) for cost in costs.values()]
    standard = Standard.of(figures, tolerance_pct, most_noise=most_noise, classes=classes)
    return {place for place, cost in costs.items() if cost > standard.surely_bad_above}


def _blamed(rows: Sequence[_ComparedRow], changes: Sequence[Change], tolerance_pct: float) -> tuple[str, ...]:
    if not (slower := {place for place, change in enumerate(changes) if change.verdict == "slower"}):
        return ()
    patterns = dict.fromkeys(slower, Pattern.UNCLEAR)
    patterns |= dict.fromkeys(slower & _standing_out(rows, tolerance_pct), Pattern.ALWAYS)
    measured = ((place, change.new) for place, change in enumerate(changes) if change.new and change.new.is_sound)
    return blame_hosts((new.row.host_names, patterns.get(place, Pattern.GOOD)) for place, new in measured).blamed


def _faults_of_rows(changes: Sequence[Change], blamed: tuple[str, ...], is_history: bool) -> Iterator[Symptom]:
    """One symptom for each kind of row that does not pass."""

    def rows_with(verdict: Direction) -> list[Change]:
        return [change for change in changes if change.verdict == verdict]

    def symptom(status: Status, rows: Sequence[Change], seen: str, evidence: str, advice: str) -> Symptom:
        groups = ((change.new or change.base).row.host_names for change in rows)
        suspects = dict.fromkeys(host for hosts in groups if set(blamed).isdisjoint(hosts) for host in hosts)
        seen = f"{counted(len(rows), 'row')} {'is' if len(rows) == 1 else 'are'} {seen}"
        at_fault = blamed if status == "slow" else ()
        return Symptom(status, CHANGES, seen, at_fault, tuple(suspects), evidence=evidence, advice=advice)

    if rows := rows_with("slower"):
        seen, advice = "slower than before", "undo what differs; if nothing does, run `ccbench links`"
        if blamed:
            seen, advice = f"{seen}, on {some(blamed, 3)}", "exclude the blamed, and run `ccbench doctor` there"
        yield symptom("slow", rows, seen, _worst_rise(rows), advice)
    if rows := rows_with("missing"):
        accept = "add --since with a later run" if is_history else "take it out of BASE"
        advice = f"measure it again, or {accept}"
        yield symptom("missing", rows, "missing from the new run", f"such as {rows[0].name}", advice)
    if rows := rows_with("undecided"):
        yield symptom("inconclusive", rows, "undecided", _worst_rise(rows), _how_to_decide(rows, is_history))
    if rows := rows_with("unsteady"):
        evidence = f"{rows[0].name} has a group of slow samples"
        yield symptom("inconclusive", rows, "less steady than before", evidence, _how_to_decide(rows, is_history))
    reasons = (_why_easier(change.base.row, change.new.row) for change in changes if change.new)
    if easier := first_given(reasons):
        yield Symptom("inconclusive", "inconclusive", easier, advice="run it as the baseline ran")


def _worst_rise(rows: Sequence[Change]) -> str:
    def rise(change: Change) -> float:
        return change.new.cost - change.base.cost if change.new else 0.0

    worst = max(rows, key=rise)
    return f"{worst.name} takes {math.exp(rise(worst)):.2f} times as long"


def _how_to_decide(rows: Sequence[Change], is_history: bool) -> str:
    if any(change.unknown_host_cost for change in rows):
        return "small sizes through torch lack library_us; to decide, measure them anew or with nccl-direct"
    if is_history:
        return "to decide, append another run"
    if all(change.base.runs >= ENOUGH_RUNS for change in rows):
        return "to decide, measure again with more --iters"
    return f"to decide, raise --iters, and append runs to BASE until it has {ENOUGH_RUNS}"


def _why_easier(base: Measurement, new: Measurement) -> str:
    """How the new row had an easier task, which would hide a regression. Empty if it had not."""
    if len(base.host_names) > len(new.host_names) == 1:
        return f"the new rows ran within {new.host_names[0]}, and the earlier ones across the network"
    if base.ranks_time in ("max", "mean") and new.ranks_time not in ("", "max", "mean"):
        return f"the new rows have ranks_time {new.ranks_time}, which leaves the slow ranks out"
    return ""


def _higher_latency(new: Assessment, earlier: Sequence[RunPoints]) -> Iterator[Symptom]:
    """A scan's rows are compared by bandwidth. Its latency is held to the first and the last scan before it."""
    if latencies := {name: level for name, level in new.levels.items() if name.startswith(LATENCY)}:
        runs = (run.stored for run in {earlier[0], earlier[-1]})
        before = best_levels([assess_measurements(stored, stored.measurements) for stored in runs])
        for name, level in latencies.items():
            if name in before and level.is_slow_beside(before[name]):
                was, now = figure(math.exp(before[name].cost)), figure(math.exp(level.cost))
                yield Symptom(
                    "slow",
                    "high_latency",
                    "latency is higher than before",
                    evidence=f"the best pairs' latency rose from {was} to {now} us",
                    advice="look for a change in routing, or in the CPUs' power settings",
                )


def _new_stalls(new: Assessment, before: RunPoints) -> Iterator[Symptom]:
    """A soak may stand still between its timed blocks, where no figure shows it."""
    if stalls := [symptom for symptom in new.symptoms if symptom.topic == Topic.STALL]:
        earlier = assess_measurements(before.stored, before.stored.measurements)
        if all(symptom.topic != Topic.STALL for symptom in earlier.symptoms):
            yield replace(stalls[0], status="inconclusive")


def _without_figure(new: StoredRun) -> Iterator[Symptom]:
    """A row that was too noisy to give a figure is no pass, even where it has no baseline to be missing from."""
    if rows := [row for row in new.measurements if row.status == "inconclusive" and not row.figure]:
        seen = f"run {new.name} has no figure for {counted(len(rows), 'row')}"
        yield Symptom("inconclusive", "inconclusive", seen, evidence=rows[0].reason)


def _faults_of_runs(traces: Traces) -> Iterator[Symptom]:
    """What fails a run besides its rows' figures."""
    for stored in traces.judged:
        if any(row.is_wrong for row in stored.measurements):
            yield from (replace(s, seen=f"in run {stored.name}, {s.seen}") for s in wrong_data(stored.measurements))
        yield from (replace(s, seen=f"in run {stored.name}, {s.seen}") for s in wrong_compute(stored.measurements))
    latest = traces.judged[-1]
    whole_or_not = [JudgedRun(None, stored, stored.hosts, is_whole=stored.complete) for stored in traces.judged]
    for stored in (counting.run for counting in still_counting(whole_or_not) if not counting.is_whole):
        if stored is latest or stored.hosts or not stored.clock:
            which = "the latest run of NEW" if stored is latest else f"run {stored.name} of {stored.source}"
            yield Symptom("failed", INCOMPLETE, f"{which} is incomplete", evidence=stored.lacks)
    for run, trace in {trace.run: trace for trace in traces.rows}.items():
        if run:
            by_itself = assess_measurements(run.stored, run.stored.measurements)
            yield from (fault for fault in by_itself.faults if fault.status in ("failed", "slow"))
            yield from _without_figure(run.stored)
            yield from _higher_latency(by_itself, list(trace.earlier))
            yield from _new_stalls(by_itself, [*trace.earlier][-1])
    for stored in traces.stale:
        seen, advice = f"{stored.source} of NEW is a run that BASE has too", "run it again, or leave it out"
        yield Symptom("inconclusive", "inconclusive", seen, suspects=tuple(stored.hosts), advice=advice)
    for stored in traces.unread:
        seen = f"{stored.source} of BASE is incomplete"
        yield Symptom("inconclusive", INCOMPLETE, seen, evidence=stored.lacks, advice="leave it out")
