"""One figure and its noise for each measurement in a file: the latest run that has it, with the runs equal to that."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ccbench.compare.pairing import differences, paired
from ccbench.core.errors import Exit
from ccbench.results.records import Measurement
from ccbench.results.stored import SeriesKey, StoredRun, by_point, by_series, conditions, in_order, median_row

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


Direction = Literal["same", "noise", "faster", "slower", "missing", "wrong"]


@dataclass(frozen=True)
class ComparedFile:
    series: dict[SeriesKey, PooledSeries]
    runs: Sequence[StoredRun]  # oldest first
    wrong: str  # a row with wrong data in the latest run


class Change(NamedTuple):
    series: PooledSeries  # BASE's
    at: int
    base: Point
    new: Point | None
    verdict: Direction
    noise_pct: float = 0.0


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    added: int  # rows that only NEW has
    differences: list[tuple[str, str, str]]  # what, in BASE, in NEW
    warnings: list[str]
    wrong: str

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.verdict for change in self.changes)

    @property
    def exit_code(self) -> Exit:
        counts = self.counts
        if self.wrong or counts["wrong"]:
            return Exit.WRONG_DATA
        if all(change.new is None for change in self.changes):
            return Exit.USAGE
        return Exit.VERDICT if counts["slower"] or counts["missing"] else Exit.OK


def side_of(runs: Sequence[StoredRun]) -> ComparedFile:
    ordered = in_order(runs)
    wrong = next((row.description for row in ordered[-1].measurements if row.status == "wrong"), "")
    return ComparedFile(pool(ordered), ordered, wrong)


def compare(base: ComparedFile, new: ComparedFile, tolerance_pct: float) -> Comparison:
    changes: list[Change] = []
    warnings: list[str] = []
    pairs = list(paired(base.series, new.series, warnings))
    added = sum(len(series.points) for series in new.series.values())
    for mine, theirs in pairs:
        higher = mine.example.higher_is_better
        for at, point in mine.points.items():
            other = theirs.points.get(at) if theirs else None
            if point.value is not None:
                added -= 0 if other is None else 1
                changes.append(Change(mine, at, point, other, *_verdict(point, other, higher, tolerance_pct)))
        if theirs:
            if mine.example.shared_device or theirs.example.shared_device:
                warnings.append("ranks shared a device, so these figures are not the speed of any link")
            warnings += mine.example.caveats(theirs.example)
    warnings += _doubts(base, new, changes, tolerance_pct)
    used = [(mine.run, theirs.run) for mine, theirs in pairs if theirs] or [(-1, -1)]
    changed = differences(base.runs[max(run for run, _ in used)], new.runs[max(run for _, run in used)])
    return Comparison(changes, max(added, 0), changed, list(dict.fromkeys(warnings)), new.wrong)


def _verdict(base: Point, new: Point | None, higher: bool | None, tolerance_pct: float) -> tuple[Direction, float]:
    if new is not None and new.status == "wrong":
        return "wrong", 0.0
    if new is None or new.value is None or base.value is None:
        return "missing", 0.0
    noise_pct = base.noise_pct + new.noise_pct
    apart_pct = 100 * (max(new.value, base.value) / min(new.value, base.value) - 1)
    if apart_pct <= tolerance_pct + 1e-9 or higher is None:
        return "same", noise_pct
    if apart_pct <= noise_pct:
        return "noise", noise_pct
    return "faster" if (new.value > base.value) == higher else "slower", noise_pct


def _doubts(base: ComparedFile, new: ComparedFile, changes: list[Change], tolerance_pct: float) -> Iterator[str]:
    for name, side in (("BASE", base), ("NEW", new)):
        if not side.runs[-1].complete:
            yield f"the latest run of {name} is incomplete: {side.runs[-1].lacks}"
        if (kinds := len(set(map(conditions, side.runs)))) > 1:
            yield f"{name} holds runs under {kinds} sets of conditions; each row is from the latest that has it"
    if base.wrong:
        yield f"BASE has wrong data ({base.wrong})"
    hidden = 0
    for change in changes:
        if change.new and change.new.latest and change.verdict in ("same", "noise"):
            alone = change.new._replace(value=change.new.latest)
            hidden += _verdict(change.base, alone, change.series.example.higher_is_better, tolerance_pct)[0] == "slower"
    if hidden:
        yield f"NEW's last run alone is slower in {hidden} rows, though the median of its equal runs is not"
    if drowned := sum(change.verdict == "noise" for change in changes):
        yield f"{drowned} rows moved by more than the tolerance but within their noise; append equal runs to tell"
