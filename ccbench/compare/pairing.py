"""Pools each file's equal runs, pairs the series of BASE and NEW, and says what else differs between them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ccbench.core.text import some
from ccbench.measure.stats import spread_pct
from ccbench.results.records import Measurement, SlowGroup
from ccbench.results.stored import INCIDENTAL, SeriesKey, StoredRun, by_point, by_series, conditions, median_row
from ccbench.settings.resolve import show

SIGMAS = 3
_MAD_TO_SIGMA = 1.4826
_IQR_TO_ERROR = 0.93  # of a median, times the root of the samples


class Point(NamedTuple):
    value: float | None
    noise_pct: float  # by how much an equal run may differ
    status: str
    busbw_GBps: float | None = None
    times: tuple[float, ...] = ()  # its samples, or a soak's passes
    slow_group: SlowGroup | None = None
    runs: int = 1
    error_pct: float = 0.0  # the standard error of its median, where its samples tell


@dataclass(frozen=True)
class PooledSeries:
    example: Measurement
    points: dict[int, Point]
    run: int  # the place of the latest run that has it


def pool(runs: Sequence[StoredRun], equal_runs: bool) -> dict[SeriesKey, PooledSeries]:
    """Each point from the last of the runs that has it and, if asked, from those equal to that one."""
    pooled: dict[SeriesKey, PooledSeries] = {}
    found: dict[tuple[SeriesKey, int], tuple[str, list[Point]]] = {}
    for place in reversed(range(len(runs))):
        like = conditions(runs[place])
        for key, rows in by_series(runs[place].measurements).items():
            if rows[0].point is None:
                continue  # a reference tool's size that needs the rank count
            pooled.setdefault(key, PooledSeries(rows[0], {}, place))
            points = {at: _of_one_run(same) for at, same in by_point(rows).items()}
            for at, point in (_steadied(points) if rows[0].IS_CURVE else points).items():
                first_like, alike = found.setdefault((key, at), (like, []))
                if not alike or (equal_runs and like == first_like):
                    alike.append(point)
    for (key, at), (_, alike) in found.items():
        pooled[key].points[at] = merged(alike)
    # Each run's series in their own order, the oldest run's first.
    return dict(sorted(pooled.items(), key=lambda item: item[1].run))


def _of_one_run(rows: list[Measurement]) -> Point:
    row = median_row(rows)
    status = "wrong" if any(other.is_wrong for other in rows) else row.status
    if len(values := [other.figure for other in rows if other.figure]) <= 3:
        error_pct = _IQR_TO_ERROR * (row.spread_pct or 0) / math.sqrt(row.sample_count or math.inf)
        return Point(row.figure, row.noise_pct, status, row.busbw_GBps, row.samples_us, row.slow_group, 1, error_pct)
    times = tuple(statistics.median(other.samples_us) for other in rows if other.samples_us)
    noise_pct = max(row.noise_pct, spread_pct(values) or 0.0)
    return Point(
        row.figure, noise_pct, status, row.busbw_GBps, times, None if row.higher_is_better else SlowGroup.among(values)
    )


def _steadied(points: dict[int, Point]) -> dict[int, Point]:
    """The spread of a few blocks can be small by luck. Between two noisier sizes, a row is as noisy as the calmer."""
    sizes = sorted(points)
    noises = [points[size].noise_pct for size in sizes]
    for size, own, around in zip(sizes[1:], noises[1:], map(min, noises, noises[2:]), strict=False):
        if around > own:
            points[size] = points[size]._replace(noise_pct=around)
    return points


def merged(points: list[Point]) -> Point:
    """`points` are latest first. From a few runs on, how they differ tells the noise better than each one's spread."""
    latest = points[0]
    values = [point.value for point in points if point.value]
    # Of two runs that far apart, one is not noise, and there is no third to say which: the latest stands.
    if not latest.value or len(values) == 1 or (len(values) == 2 and max(values) > 2 * min(values)):
        return latest
    middle = statistics.median(values)
    scatter_pct = 100 * _MAD_TO_SIGMA * statistics.median(abs(value - middle) for value in values) / middle
    within_pct = statistics.median(point.noise_pct for point in points) / math.sqrt(len(values))
    return latest._replace(
        value=middle,
        noise_pct=max(SIGMAS * scatter_pct, within_pct),
        busbw_GBps=latest.busbw_GBps and latest.busbw_GBps * latest.value / middle,
        times=tuple(time for point in points for time in point.times),
        slow_group=next((point.slow_group for point in points if point.slow_group), None),
        runs=len(values),
    )


def paired(
    base: Mapping[SeriesKey, PooledSeries], new: Mapping[SeriesKey, PooledSeries], warnings: list[str]
) -> Iterator[tuple[PooledSeries, PooledSeries | None]]:
    """Each series of BASE with NEW's. A condition may differ only where NEW never has BASE's value."""
    candidates: dict[tuple[Any, ...], list[PooledSeries]] = defaultdict(list)
    offered: set[tuple[str, Any]] = set()
    for key, series in new.items():
        candidates[key[:2]].append(series)
        offered |= series.example.conditions.items()
    claims: dict[int, tuple[list[bool], SeriesKey]] = {}
    chosen: dict[SeriesKey, PooledSeries] = {}
    for key, series in base.items():
        scored = [
            (_mismatch(series.example, other.example), other)
            for other in candidates.get(key[:2], ())
            if _may_pair(series.example, other.example, offered)
        ]
        if scored:
            score, chosen[key] = min(scored, key=lambda item: (item[0], -item[1].run))
            if id(chosen[key]) not in claims or score < claims[id(chosen[key])][0]:
                claims[id(chosen[key])] = score, key
    for key, series in base.items():
        other = chosen.get(key)
        if other is None or claims[id(other)][1] == key:
            yield series, other
        elif series.example.backend == other.example.backend:
            yield series, None  # NEW could have measured it too
        else:
            apart = _apart(series.example, base[claims[id(other)][1]].example)
            warnings.append(f"BASE's rows with {apart} have no counterpart in NEW and are left out")


def _mismatch(mine: Measurement, theirs: Measurement) -> list[bool]:
    return [value != theirs.conditions[name] for name, value in mine.conditions.items()]


def _may_pair(mine: Measurement, theirs: Measurement, offered: set[tuple[str, Any]]) -> bool:
    for name, ours in mine.conditions.items():
        other = theirs.conditions[name]
        if ours != other and "" not in (ours, other) and (name == "dtype" or (name, ours) in offered):
            return False
    return True


def _apart(row: Measurement, other: Measurement) -> str:
    return " and ".join(f"{name} {value}" for name, value in row.conditions.items() if value != other.conditions[name])


def differences(base: StoredRun, new: StoredRun) -> list[tuple[str, str, str]]:
    """What, in BASE, in NEW."""
    mine, theirs = _facts(base), _facts(new)
    found = []
    for topic in mine:
        # A CSV or a log that is silent on a topic does not differ in it.
        if all(facts[topic] or stored.outcome for facts, stored in ((mine, base), (theirs, new))):
            absent = "unset" if topic == "tuning" else "-"
            names = mine[topic] | theirs[topic]
            if topic == "setting" and base.run.tool != new.run.tool:
                continue
            pairs = ((name, mine[topic].get(name, absent), theirs[topic].get(name, absent)) for name in names)
            found += [(f"{topic} {name}".strip(), was, now) for name, was, now in pairs if was != now]
    before, after = set(base.hosts), set(new.hosts)
    if before and after and before != after:
        found.append(("hosts", some(sorted(before - after)) or "-", some(sorted(after - before)) or "-"))
    return found


def _facts(stored: StoredRun) -> dict[str, dict[str, str]]:
    run = stored.run
    models = some(sorted({rank.device_name for rank in run.ranks if rank.device_name}))
    return {
        "tool": {"": run.tool},
        "ranks": {"": str(run.nranks)} if run.nranks else {},
        "device": {"": models} if models else {},
        "version": _across_hosts(run.versions, [(host.name, host.versions) for host in run.hosts]),
        "tuning": _across_hosts(run.tuning, [(host.name, host.tuning) for host in run.hosts]),
        "setting": {key: show(value) or "unset" for key, value in run.settings.items() if key not in INCIDENTAL},
    }


def _across_hosts(first: dict[str, str], hosts: list[tuple[str, dict[str, str]]]) -> dict[str, str]:
    """Rank 0's values, with the hosts that have others."""
    odd: dict[str, list[str]] = defaultdict(list)
    for host, values in hosts:
        for name, value in values.items():
            if value != first.get(name):
                odd[name].append(f"{value} on {host}")
    return first | {name: f"{first.get(name, 'unset')} ({some(others, 3)})" for name, others in odd.items()}
