"""Which runs are judged and which are their baseline, and each row's trace through them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from ccbench.compare.numbering import numbered_as
from ccbench.compare.pairing import Point, Series, differences, paired, series_of
from ccbench.core.statement import Statement
from ccbench.core.text import counted, some
from ccbench.results.records import Measurement
from ccbench.results.stored import SeriesKey, StoredRun, conditions, series_key
from ccbench.verdict.history import is_overdue
from ccbench.verdict.runs import JudgedRun, Soak, in_order, still_counting, with_one_spelling


@dataclass(frozen=True, eq=False)
class RunPoints:
    """One run, with its rows reduced to one point for each series and size."""

    stored: StoredRun

    @cached_property
    def series(self) -> dict[SeriesKey, Series]:
        return series_of(self.stored)

    @cached_property
    def hosts(self) -> frozenset[str]:
        return frozenset(self.stored.hosts)

    @cached_property
    def soak(self) -> Soak:
        return Soak.of(self.stored.measurements)

    @cached_property
    def conditions(self) -> str:
        return conditions(self.stored)


class Trace(NamedTuple):
    """One row through the runs: its earlier points, and the new one. Of several new ones, the worst is judged."""

    series: Series  # gives the row its title
    at: int  # its point in the series, such as the size
    earlier: dict[RunPoints, Point]  # its baseline, oldest first
    new: Point | None  # None where it was not measured
    run: RunPoints | None = None  # the run that `new` is from
    tries: int = 1  # how many new runs count; each gives noise a chance to look like a regression
    hosts: str = ""  # named only where the row is judged separately for several sets of hosts
    library_time: bool = False  # its points are without the host's calls
    unknown_host_cost: bool = False  # one side's figure may be that of torch's calls, and the other's is not


@dataclass
class Traces:
    rows: list[Trace] = field(default_factory=list)
    judged: Sequence[StoredRun] = ()  # all runs in which wrong data or a break is a fault, oldest first
    unread: Sequence[StoredRun] = ()  # files of the baseline that could not be read
    stale: Sequence[StoredRun] = ()  # runs of NEW that BASE has too, though the rest of NEW is new
    history: Sequence[RunPoints] = ()  # empty when two files were compared
    added: int = 0  # rows that no earlier run has
    differences: list[tuple[str, str, str]] = field(default_factory=list)  # what, in BASE, in NEW
    warnings: list[str] = field(default_factory=list)
    no_baseline: Statement | None = None  # why nothing could be compared


def _counting(runs: Sequence[RunPoints]) -> list[RunPoints]:
    judged_runs = [JudgedRun(run, run.stored, run.stored.hosts, soak=run.soak) for run in runs]
    return [judged_run.item for judged_run in still_counting(judged_runs)]


def _worst(points: dict[RunPoints, Point]) -> RunPoints:
    def gravity(point: Point) -> tuple[bool, bool, float]:
        at_its_slowest = point.cost + (math.log(point.slow_group.slowdown) if point.slow_group else 0.0)
        return point.is_wrong, not point.value, at_its_slowest

    return max(reversed(points), key=lambda run: gravity(points[run]))


def _caveats(base: Measurement, new: Measurement) -> Iterator[str]:
    if base.shared_device or new.shared_device:
        yield "ranks shared a device, so these figures are not the speed of any link"
    if (base.status, new.status) == ("ok", "unchecked"):
        yield "the earlier data was checked, and the new data was not"
    yield from base.caveats(new)


def _by_row(runs: Sequence[RunPoints]) -> dict[SeriesKey, dict[int, dict[RunPoints, Point]]]:
    found: dict[SeriesKey, dict[int, dict[RunPoints, Point]]] = defaultdict(lambda: defaultdict(dict))
    for run in runs:
        for key, series in run.series.items():
            for at, point in series.points.items():
                found[key][at][run] = point
    return found


def _latest_series(runs: Sequence[RunPoints]) -> dict[SeriesKey, Series]:
    """Each from the last run that has it, in the order of those runs."""
    found: dict[SeriesKey, Series] = {}
    for key, series in (entry for run in runs for entry in run.series.items()):
        found.pop(key, None)
        found[key] = series
    return found


def _expected_hosts(base: Sequence[RunPoints], new: Sequence[RunPoints]) -> frozenset[str]:
    """The hosts that NEW must have measured.

    Usually a run on other hosts simply stands for the old one. But where NEW has several sets of hosts, and at least
    half of BASE's hosts, both sides are one fleet, such as two folders with a log for each node. Then BASE's count too.
    """
    before, now = (frozenset[str]().union(*(run.hosts for run in side)) for side in (base, new))
    is_fleet = len({run.hosts for run in new}) > 1 and 2 * len(before & now) >= len(before)
    return before | now if is_fleet else now


def _host_by_host(
    base: dict[RunPoints, Point], new: dict[RunPoints, Point], expected: frozenset[str]
) -> Iterator[tuple[str, dict[RunPoints, Point], dict[RunPoints, Point]]]:
    """One row's points for each set of hosts. Those that BASE has are held to their own past, and others to all of it.

    The hosts are named only where there are several sets.
    """
    before, now = _by_hosts(base), _by_hosts(new)
    covered = frozenset[str]().union(*now)
    lacking = [hosts for hosts in before if hosts <= expected and not hosts <= covered]
    host_sets = [*now, *lacking] or [frozenset()]
    for hosts in host_sets:
        name = some(sorted(hosts)) if len(host_sets) > 1 else ""
        yield name, before.get(hosts, base), now.get(hosts, {})


def _by_hosts(points: dict[RunPoints, Point]) -> dict[frozenset[str], dict[RunPoints, Point]]:
    found: dict[frozenset[str], dict[RunPoints, Point]] = defaultdict(dict)
    for run, point in points.items():
        found[run.hosts][run] = point
    return found


def between(base_runs: Sequence[StoredRun], new_runs: Sequence[StoredRun]) -> Traces:
    """For two files. A row's baseline is BASE's latest run that has it, pooled with the runs of equal conditions."""
    spelt = with_one_spelling([*base_runs, *new_runs])
    base_runs, new_runs = in_order(spelt[: len(base_runs)]), in_order(spelt[len(base_runs) :])
    new = list(map(RunPoints, numbered_as(new_runs[-1], new_runs)))
    new_rows, counting = _by_row(new), cache(_counting)
    judged = {run for points in new_rows.values() for own in points.values() for run in counting(tuple(own))}
    judged_ids = {run.stored.run.run_id for run in (*judged, new[-1])}  # a run is never its own baseline
    base = [
        RunPoints(s) for s in numbered_as(new_runs[-1], base_runs) if s.run.run_id not in judged_ids or not s.run.run_id
    ]
    traces = Traces(judged=[run.stored for run in new])
    if not base:
        traces.no_baseline = Statement(
            f"{base_runs[0].source} holds only the run that is to be judged", advice="give an earlier run as BASE"
        )
        return traces
    base_rows, expected = _by_row(base), _expected_hosts(base, new)
    compared = base[-1], new[-1]  # the two runs whose differences are listed
    for base_series, new_series in paired(_latest_series(base), _latest_series(new), traces.warnings):
        new_points = new_rows[series_key(new_series.example)] if new_series else {}
        for at, points in base_rows[series_key(base_series.example)].items():
            candidates = {run: new_points[at][run] for run in counting(tuple(new_points.get(at, ())))}
            for hosts, before, now in _host_by_host(points, candidates, expected):
                latest = next(reversed(before))
                alike = (run for run in before if run.conditions == latest.conditions or not run.stored.clock)
                earlier = {run: points[run] for run in alike if points[run].is_sound}
                if earlier and now:
                    worst = _worst(now)
                    compared = latest, worst
                    traces.rows.append(Trace(base_series, at, earlier, now[worst], worst, len(now), hosts))
                elif earlier:
                    traces.rows.append(Trace(base_series, at, earlier, None, hosts=hosts))
        if new_series:
            traces.warnings += _caveats(base_series.example, new_series.example)
    traces.added = max(0, sum(map(len, new_rows.values())) - sum(trace.new is not None for trace in traces.rows))
    traces.differences = differences(compared[0].stored, compared[1].stored)
    traces.unread = [run.stored for run in base if not run.stored.complete and not run.stored.clock]
    in_base = {stored.run.run_id for stored in base_runs} - {""}
    stale = [run.stored for run in new if run in judged and run.stored.run.run_id in in_base]
    traces.stale = stale if len(stale) < len(judged) else ()
    traces.warnings += _warnings(base, new)
    return traces


def _warnings(base: Sequence[RunPoints], new: Sequence[RunPoints]) -> Iterator[str]:
    if not base[-1].stored.complete:
        yield f"the latest run of BASE is incomplete: {base[-1].stored.lacks}"
    for name, side in (("BASE", base), ("NEW", new)):
        if (kinds := len({run.conditions for run in side})) > 1:
            yield f"{name} holds runs under {kinds} sets of conditions; each row is from the latest that has it"
    base_rows = (row for run in base for row in run.stored.measurements)
    if wrong := next((row for row in base_rows if row.is_wrong or row.wrong_compute), None):
        yield f"BASE has wrong data ({wrong.description})"


def through(stored_runs: Sequence[StoredRun]) -> Traces:
    """For a history. The latest run is held to all the others, whatever their conditions.

    Pooling only the runs of equal conditions would hold a slow run to the slow ones since the same change.
    """
    stored_runs = in_order(stored_runs)
    every = list(map(RunPoints, numbered_as(stored_runs[-1], stored_runs)))
    *earlier, latest = every
    runs = [*_comparable(earlier, latest), latest]
    traces = Traces(judged=[run.stored for run in every], history=runs)
    if not latest.series:
        traces.no_baseline = Statement(f"the latest run, {latest.stored.name}, has no figures", advice="run it again")
        return traces
    if len(runs) == 1:
        traces.no_baseline = Statement("no earlier run measured what the latest did", advice="append another run")
        return traces
    previous = next((run for run in reversed(runs[:-1]) if run.stored.complete), runs[-2])
    pairs = paired(previous.series, latest.series, traces.warnings)
    stand_ins = {series_key(theirs.example): series_key(mine.example) for mine, theirs in pairs if theirs}
    past, judged = _by_row(runs[:-1]), _still_judged(runs)
    for key, series in latest.series.items():
        past_points = past.get(key) or past.get(stand_ins.get(key, key), {})
        for at, latest_point in sorted(series.points.items()):
            points = {run: point for run, point in past_points.get(at, {}).items() if point.is_sound}
            if not points:
                traces.added += 1
                continue
            points[latest] = latest_point
            candidates = {run: point for run, point in points.items() if run in judged}
            worst = _worst(candidates)
            baseline = {run: point for run, point in points.items() if run is not worst and point.is_sound}
            traces.rows.append(Trace(series, at, baseline, points[worst], worst, len(candidates)))
        if past_points:
            first_size = next(iter(past_points.values()))
            traces.warnings += _caveats([*first_size.values()][-1].row, series.example)
    traces.rows += _lost(runs)
    if not traces.rows:
        traces.no_baseline = Statement("no earlier run has figures for these rows", advice="append another run")
    if left_out := len(every) - len(runs):
        traces.warnings.append(f"left out, for having no test in common with the latest: {counted(left_out, 'run')}")
    traces.differences = differences(previous.stored, latest.stored)
    return traces


def _comparable(earlier: Sequence[RunPoints], latest: RunPoints) -> list[RunPoints]:
    """The runs that share a test with the latest. If none does, as after a change of backend, those that pair up."""
    subjects = {series.example.subject for series in latest.series.values()}
    sharing = [n for n in earlier if any(series.example.subject in subjects for series in n.series.values())]
    return sharing or [n for n in earlier if any(theirs for _, theirs in paired(n.series, latest.series, []))]


def _still_judged(runs: Sequence[RunPoints]) -> set[RunPoints]:
    """The latest, any without a clock, and the latest of each other set of hosts that has run more than once."""
    turns = Counter(run.hosts for run in runs)
    counting = (n for n in _counting(runs) if not n.stored.clock or turns[n.hosts] > 1)
    return {*counting, runs[-1]}


def _lost(runs: Sequence[RunPoints]) -> Iterator[Trace]:
    """The rows that earlier runs had and the latest lacks, once they are overdue.

    A test that now runs on more ranks is not lost.
    """
    latest = runs[-1]
    by_shape: dict[Hashable, list[tuple[SeriesKey, int]]] = {}  # most runs have the same rows, and so lose the same
    most_ranks: dict[Hashable, int] = defaultdict(int)
    for row in (series.example for series in latest.series.values()):
        most_ranks[row.subject] = max(most_ranks[row.subject], row.nranks or 0)
    seen = defaultdict(list)
    for place, run in enumerate(runs[:-1]):
        shape = tuple((key, _measured_points(series)) for key, series in run.series.items())
        if shape not in by_shape:
            by_shape[shape] = [
                (series_key(mine.example), at)
                for mine, theirs in paired(run.series, latest.series, [])
                if theirs or most_ranks[mine.example.subject] <= (mine.example.nranks or 0)
                for at, point in mine.points.items()
                if point.value and not (theirs and at in theirs.points)
            ]
        for lost in by_shape[shape]:
            seen[lost].append(place)
    for (key, at), places in seen.items():
        if is_overdue(places, len(runs) - 1):
            series = runs[places[-1]].series[key]
            yield Trace(series, at, {runs[places[-1]]: series.points[at]}, None)


def _measured_points(series: Series) -> tuple[int, ...]:
    return tuple(at for at, point in series.points.items() if point.value)
