"""One figure and its noise for each measurement in a file: the latest run that has it, with the runs equal to that."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ccbench.results.records import Measurement
from ccbench.results.series import SeriesKey, by_point, by_series, median_row
from ccbench.results.stored import StoredRun, conditions

_SIGMAS = 3
_MAD_TO_SIGMA = 1.4826


class Point(NamedTuple):
    value: float | None
    noise_pct: float
    status: str
    busbw_GBps: float | None = None
    runs: int = 1
    latest: float | None = None  # the last run's own figure, where several were pooled


@dataclass(frozen=True)
class PooledSeries:
    example: Measurement
    points: dict[int, Point]
    run: int  # the place of the latest run that has it


def pool(runs: Sequence[StoredRun]) -> dict[SeriesKey, PooledSeries]:
    """`runs` are oldest first."""
    pooled: dict[SeriesKey, PooledSeries] = {}
    owner: dict[SeriesKey, list[tuple[str, dict[int, Point]]]] = defaultdict(list)
    for place in reversed(range(len(runs))):
        like = conditions(runs[place])
        for key, rows in by_series(runs[place].measurements).items():
            if rows[0].point is None:
                continue  # a reference tool's size that needs the rank count
            pooled.setdefault(key, PooledSeries(rows[0], {}, place))
            points = {at: _of_one_run(same) for at, same in by_point(rows).items()}
            owner[key].append((like, _steadied(points) if rows[0].IS_CURVE else points))
    for key, series in pooled.items():
        series.points.update(_of_runs(owner.pop(key)))
    # Each run's series in their own order, the oldest run's first.
    return dict(sorted(pooled.items(), key=lambda item: item[1].run))


def _of_one_run(rows: list[Measurement]) -> Point:
    row = median_row(rows)
    status, noise_pct = row.status, row.noise_pct
    if len(rows) > 1:
        status = "wrong" if any(other.status == "wrong" for other in rows) else status
        if len(values := [other.figure for other in rows if other.figure]) > 3:
            low, middle, high = statistics.quantiles(values)
            noise_pct = max(noise_pct, 100 * (high - low) / middle)
    return Point(row.figure, noise_pct, status, row.busbw_GBps)


def _steadied(points: dict[int, Point]) -> dict[int, Point]:
    """The spread of a few blocks can be small by luck. Between two noisier sizes, a row is as noisy as the calmer."""
    sizes = sorted(points)
    noises = [points[size].noise_pct for size in sizes]
    for size, own, around in zip(sizes[1:], noises[1:], map(min, noises, noises[2:]), strict=False):
        if around > own:
            points[size] = Point(points[size].value, around, *points[size][2:])
    return points


def _of_runs(runs: list[tuple[str, dict[int, Point]]]) -> dict[int, Point]:
    """`runs` are latest first."""
    if len(runs) == 1:
        return runs[0][1]
    found: dict[int, tuple[str, list[Point]]] = {}
    for like, points in runs:
        for at, point in points.items():
            if (first := found.setdefault(at, (like, [])))[0] == like:
                first[1].append(point)
    return {at: _merged(points) for at, (_, points) in found.items()}


def _merged(points: list[Point]) -> Point:
    latest = points[0]
    values = [point.value for point in points if point.value]
    # Of two runs that far apart, one is not noise, and there is no third to say which: the latest stands.
    if not latest.value or len(values) == 1 or (len(values) == 2 and max(values) > 2 * min(values)):
        return latest
    middle = statistics.median(values)
    scatter_pct = 100 * _MAD_TO_SIGMA * statistics.median(abs(value - middle) for value in values) / middle
    within_pct = statistics.median(point.noise_pct for point in points)
    return Point(
        middle,
        max(_SIGMAS * scatter_pct, within_pct) / math.sqrt(len(values)),
        "wrong" if any(point.status == "wrong" for point in points) else latest.status,
        latest.busbw_GBps and latest.busbw_GBps * latest.value / middle,
        len(values),
        latest.value,
    )
