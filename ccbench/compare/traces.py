"""Which runs are judged and which are their baseline, and each row's trace through them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from ccbench.compare.numbering import numbered_as
from ccbench.compare.pairing import Point, Series, differences, paired, series_of
from ccbench.core.text import counted, some
from ccbench.results.records import Measurement
from ccbench.results.stored import SeriesKey, StoredRun, conditions, series_key
from ccbench.verdict.history import is_overdue
from ccbench.verdict.runs import JudgedRun, Soak, in_order, still_counting, with_one_spelling


@dataclass(frozen=True, eq=False)
class Night:
    """One run."""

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
    """One row. Where several runs count, it is judged by the worst."""

    series: Series  # by which it is shown
    at: int
    earlier: dict[Night, Point]  # its baseline, oldest first
    new: Point | None  # None where it was not measured
    night: Night | None = None  # that has `new`
    tries: int = 1  # the runs that count
    hosts: str = ""  # where the row is judged apart for several sets of them
    library_time: bool = False  # its points are without the host's calls
    unknown_host_cost: bool = False  # one side's figure may be that of torch's calls, and the other's is not


@dataclass
class Traces:
    rows: list[Trace] = field(default_factory=list)
    judged: Sequence[StoredRun] = ()  # all runs in which wrong data or a break is a fault, oldest first
    unread: Sequence[StoredRun] = ()  # files of the baseline that could not be read
    stale: Sequence[StoredRun] = ()  # of NEW, which BASE has too while it lacks the others
    history: Sequence[Night] = ()  # where one was compared
    added: int = 0  # rows that no earlier run has
    differences: list[tuple[str, str, str]] = field(default_factory=list)  # what, in BASE, in NEW
    warnings: list[str] = field(default_factory=list)
    no_baseline: str = ""  # why nothing could be compared, and the fix


def _counting(nights: Sequence[Night]) -> list[Night]:
    judged_runs = [JudgedRun(night, night.stored, night.stored.hosts, soak=night.soak) for night in nights]
    return [judged_run.item for judged_run in still_counting(judged_runs)]


def _worst(points: dict[Night, Point]) -> Night:
    def gravity(point: Point) -> tuple[bool, bool, float]:
        at_its_slowest = point.cost + (math.log(point.slow_group.slowdown) if point.slow_group else 0.0)
        return point.is_wrong, not point.value, at_its_slowest

    return max(reversed(points), key=lambda night: gravity(points[night]))


def _caveats(base: Measurement, new: Measurement) -> Iterator[str]:
    if base.shared_device or new.shared_device:
        yield "ranks shared a device, so these figures are not the speed of any link"
    if (base.status, new.status) == ("ok", "unchecked"):
        yield "the earlier data was checked, and the new data was not"
    yield from base.caveats(new)


def _by_row(nights: Sequence[Night]) -> dict[SeriesKey, dict[int, dict[Night, Point]]]:
    found: dict[SeriesKey, dict[int, dict[Night, Point]]] = defaultdict(lambda: defaultdict(dict))
    for night in nights:
        for key, series in night.series.items():
            for at, point in series.points.items():
                found[key][at][night] = point
    return found


def _latest_series(nights: Sequence[Night]) -> dict[SeriesKey, Series]:
    """Each from the last run that has it, in the order of those runs."""
    found: dict[SeriesKey, Series] = {}
    for key, series in (entry for night in nights for entry in night.series.items()):
        found.pop(key, None)
        found[key] = series
    return found


def _expected_hosts(base: Sequence[Night], new: Sequence[Night]) -> frozenset[str]:
    """Those of NEW. Where both sides are one fleet, as in two folders with a log for each node, those of BASE too."""
    before, now = (frozenset[str]().union(*(night.hosts for night in side)) for side in (base, new))
    is_fleet = len({night.hosts for night in new}) > 1 and 2 * len(before & now) >= len(before)
    return before | now if is_fleet else now


def _host_by_host(
    base: dict[Night, Point], new: dict[Night, Point], expected: frozenset[str]
) -> Iterator[tuple[str, dict[Night, Point], dict[Night, Point]]]:
    """One row's points for each set of hosts. Those that BASE has are held to their own past, and others to all of it.

    The hosts are named only where there are several sets.
    """
    sides: list[dict[frozenset[str], dict[Night, Point]]] = [defaultdict(dict), defaultdict(dict)]
    for side, points in zip(sides, (base, new), strict=True):
        for night, point in points.items():
            side[night.hosts][night] = point
    before, now = sides
    covered = frozenset[str]().union(*now)
    every = [*now, *(hosts for hosts in before if hosts <= expected and not hosts <= covered)] or [frozenset()]
    for hosts in every:
        yield some(sorted(hosts)) if every[1:] else "", before.get(hosts, base), now.get(hosts, {})


def between(base_runs: Sequence[StoredRun], new_runs: Sequence[StoredRun]) -> Traces:
    """Each row from NEW's runs that count, against BASE's latest run that has it and those equal to that."""
    spelt = with_one_spelling([*base_runs, *new_runs])
    base_runs, new_runs = in_order(spelt[: len(base_runs)]), in_order(spelt[len(base_runs) :])
    new = list(map(Night, numbered_as(new_runs[-1], new_runs)))
    new_rows, counting = _by_row(new), cache(_counting)
    judged = {night for points in new_rows.values() for own in points.values() for night in counting(tuple(own))}
    judged_ids = {night.stored.run.run_id for night in (*judged, new[-1])}  # a run is never its own baseline
    base = [
        Night(s) for s in numbered_as(new_runs[-1], base_runs) if s.run.run_id not in judged_ids or not s.run.run_id
    ]
    traces = Traces(judged=[night.stored for night in new])
    if not base:
        traces.no_baseline = (
            f"{base_runs[0].source} holds only the run that is to be judged; give an earlier run as BASE"
        )
        return traces
    base_rows, used, expected = _by_row(base), (base[-1], new[-1]), _expected_hosts(base, new)
    for mine, theirs in paired(_latest_series(base), _latest_series(new), traces.warnings):
        others = new_rows[series_key(theirs.example)] if theirs else {}
        for at, points in base_rows[series_key(mine.example)].items():
            candidates = {night: others[at][night] for night in counting(tuple(others.get(at, ())))}
            for hosts, own_points, own in _host_by_host(points, candidates, expected):
                latest = next(reversed(own_points))
                alike = (n for n in own_points if n.conditions == latest.conditions or not n.stored.clock)
                if earlier := {night: points[night] for night in alike if points[night].is_sound}:
                    night = _worst(own) if own else None
                    used = (latest, night) if night else used
                    traces.rows.append(
                        Trace(mine, at, earlier, own[night] if night else None, night, len(own) or 1, hosts)
                    )
        traces.warnings += _caveats(mine.example, theirs.example) if theirs else ()
    traces.added = max(0, sum(map(len, new_rows.values())) - sum(trace.new is not None for trace in traces.rows))
    traces.differences = differences(used[0].stored, used[1].stored)
    traces.unread = [night.stored for night in base if not night.stored.complete and not night.stored.clock]
    in_base = {stored.run.run_id for stored in base_runs} - {""}
    stale = [night.stored for night in new if night in judged and night.stored.run.run_id in in_base]
    traces.stale = stale if len(stale) < len(judged) else ()
    traces.warnings += _doubts(base, new)
    return traces


def _doubts(base: Sequence[Night], new: Sequence[Night]) -> Iterator[str]:
    if not base[-1].stored.complete:
        yield f"the latest run of BASE is incomplete: {base[-1].stored.lacks}"
    for name, side in (("BASE", base), ("NEW", new)):
        if (kinds := len({night.conditions for night in side})) > 1:
            yield f"{name} holds runs under {kinds} sets of conditions; each row is from the latest that has it"
    if wrong := next(
        (row for night in base for row in night.stored.measurements if row.is_wrong or row.wrong_compute), None
    ):
        yield f"BASE has wrong data ({wrong.description})"


def through(runs: Sequence[StoredRun]) -> Traces:
    """A history's latest run against all others, whatever their conditions: those after a step are the slow ones."""
    runs = in_order(runs)
    *earlier, latest = every = list(map(Night, numbered_as(runs[-1], runs)))
    nights = [*_comparable(earlier, latest), latest]
    traces = Traces(judged=[night.stored for night in every], history=nights)
    if not latest.series:
        traces.no_baseline = f"the latest run, {latest.stored.name}, has no figures"
        return traces
    if len(nights) == 1:
        traces.no_baseline = "no earlier run measured what the latest did; append another run"
        return traces
    previous = next((night for night in reversed(nights[:-1]) if night.stored.complete), nights[-2])
    pairs = paired(previous.series, latest.series, traces.warnings)
    stand_ins = {series_key(theirs.example): series_key(mine.example) for mine, theirs in pairs if theirs}
    past, judged = _by_row(nights[:-1]), _still_judged(nights)
    for key, series in latest.series.items():
        own = past.get(key) or past.get(stand_ins.get(key, key), {})
        for at, point in sorted(series.points.items()):
            points = {night: one for night, one in own.get(at, {}).items() if one.is_sound} | {latest: point}
            if len(points) == 1:
                traces.added += 1
                continue
            candidates = {night: one for night, one in points.items() if night in judged}
            new = points.pop(night := _worst(candidates))
            traces.rows.append(
                Trace(series, at, {n: p for n, p in points.items() if p.is_sound}, new, night, len(candidates))
            )
        if own:
            traces.warnings += _caveats([*next(iter(own.values())).values()][-1].row, series.example)
    traces.rows += _lost(nights)
    if not traces.rows:
        traces.no_baseline = "no earlier run has a figure for the latest one's rows; append another run"
    if left_out := len(runs) - len(nights):
        traces.warnings.append(f"left out, for having no test in common with the latest: {counted(left_out, 'run')}")
    traces.differences = differences(previous.stored, latest.stored)
    return traces


def _comparable(earlier: Sequence[Night], latest: Night) -> list[Night]:
    """Those that measured the same, on however many ranks. Else, as after a change of backend, any stand-ins."""
    subjects = {series.example.subject for series in latest.series.values()}
    sharing = [n for n in earlier if any(series.example.subject in subjects for series in n.series.values())]
    return sharing or [n for n in earlier if any(theirs for _, theirs in paired(n.series, latest.series, []))]


def _still_judged(nights: Sequence[Night]) -> set[Night]:
    """The latest, any without a clock, and the latest of each other set of hosts that takes its turn."""
    turns = Counter(night.hosts for night in nights)
    counting = (n for n in _counting(nights) if not n.stored.clock or turns[n.hosts] > 1)
    return {*counting, nights[-1]}


def _lost(nights: Sequence[Night]) -> Iterator[Trace]:
    """The rows that earlier runs had, and that are overdue. A job that has grown has lost nothing."""
    latest, by_shape = nights[-1], dict[Hashable, list[tuple[SeriesKey, int]]]()
    most_ranks: dict[Hashable, int] = defaultdict(int)
    for row in (series.example for series in latest.series.values()):
        most_ranks[row.subject] = max(most_ranks[row.subject], row.nranks or 0)
    seen = defaultdict(list)
    for place, night in enumerate(nights[:-1]):
        shape = tuple((key, *(at for at, p in own.points.items() if p.value)) for key, own in night.series.items())
        if shape not in by_shape:
            by_shape[shape] = [
                (series_key(mine.example), at)
                for mine, theirs in paired(night.series, latest.series, [])
                if theirs or most_ranks[mine.example.subject] <= (mine.example.nranks or 0)
                for at, point in mine.points.items()
                if point.value and not (theirs and at in theirs.points)
            ]
        for lost in by_shape[shape]:
            seen[lost].append(place)
    for (key, at), places in seen.items():
        if is_overdue(places, len(nights) - 1):
            series = nights[places[-1]].series[key]
            yield Trace(series, at, {nights[places[-1]]: series.points[at]}, None)
