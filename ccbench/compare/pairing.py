"""Each run as one point for each row, the series of two runs paired, and what else differs between them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from ccbench.core.text import some
from ccbench.measure.stats import spread_pct
from ccbench.results.records import SLOW_SAMPLE, Measurement, SlowGroup
from ccbench.results.stored import INCIDENTAL, SeriesKey, StoredRun, by_point, by_series, median_row
from ccbench.settings.resolve import show

_IQR_TO_ERROR = 0.93  # the standard error of a median is 0.93 x IQR / sqrt(n)


class Point(NamedTuple):
    row: Measurement  # for a soak, its median pass
    value: float | None
    noise_pct: float  # how far its samples scatter
    is_wrong: bool = False
    busbw_GBps: float | None = None
    slow_group: SlowGroup | None = None
    runs: int = 1
    error_pct: float = 0.0  # the standard error of its median, where its samples tell

    @property
    def is_sound(self) -> bool:
        return self.value is not None and not self.is_wrong

    @property
    def cost(self) -> float:
        return math.log(self.value or 1) * (-1 if self.row.higher_is_better else 1)


@dataclass(frozen=True)
class Series:
    example: Measurement
    points: dict[int, Point]


def series_of(stored: StoredRun) -> dict[SeriesKey, Series]:
    found = {}
    for key, rows in by_series(stored.measurements).items():
        if rows[0].point is not None:  # a reference tool's size is unknown where it needs the rank count
            points = {at: _point(same) for at, same in by_point(rows).items()}
            found[key] = Series(rows[0], _steadied(points) if rows[0].IS_CURVE else points)
    return found


def _point(rows: list[Measurement]) -> Point:
    row = median_row(rows) if len(rows) > 1 else rows[0]
    point = Point(row, row.figure, row.noise_pct, any(one.is_wrong for one in rows), row.busbw_GBps, row.slow_group)
    values = [other.figure for other in rows if other.figure]
    times = [1 / value for value in values] if row.higher_is_better else values
    if len(times) > 1 and not point.slow_group:
        point = point._replace(slow_group=_slow_pass(times))
    if len(values) <= 3:
        return point._replace(error_pct=_IQR_TO_ERROR * (row.spread_pct or 0) / math.sqrt(row.sample_count or math.inf))
    noise_pct = max(row.noise_pct, spread_pct(values) or 0.0)
    return point._replace(noise_pct=noise_pct, slow_group=SlowGroup.among(times) or point.slow_group)


def _slow_pass(times: list[float]) -> SlowGroup | None:
    """A pass is the median of many samples, so among a few passes one that is far slower is a group by itself."""
    slowdown = max(times) / median(times)
    return SlowGroup(1, 1 / len(times), slowdown) if len(times) <= 10 and slowdown >= SLOW_SAMPLE else None


def _steadied(points: dict[int, Point]) -> dict[int, Point]:
    """Raises a size's noise to the smaller of its two neighbours', if it is below both.

    The spread of a few samples can be small by luck. Noises of 8%, 1% and 6% become 8%, 6% and 6%.
    """
    sizes = sorted(points)
    noises = [points[size].noise_pct for size in sizes]
    for size, own, around in zip(sizes[1:], noises[1:], map(min, noises, noises[2:]), strict=False):
        if around > own:
            points[size] = points[size]._replace(noise_pct=around)
    return points


def paired(
    base: Mapping[SeriesKey, Series], new: Mapping[SeriesKey, Series], warnings: list[str]
) -> Iterator[tuple[Series, Series | None]]:
    """Each series of BASE, with the closest series of NEW, or with None if NEW lacks it.

    A condition, such as the backend, may differ only if no series of NEW has BASE's value of it. Where several series
    of BASE choose the same one, as in place and out of place may, the closest gets it.
    """
    candidates: dict[tuple[Any, ...], list[Series]] = defaultdict(list)
    offered: set[tuple[str, Any]] = set()
    for key, series in new.items():
        candidates[key[:2]].append(series)
        offered |= series.example.conditions.items()
    closest: dict[int, tuple[list[bool], SeriesKey]] = {}  # for each series of NEW, by its id
    chosen: dict[SeriesKey, Series] = {}
    for key, series in base.items():
        scored = [
            (_mismatch(series.example, other.example), other)
            for other in candidates.get(key[:2], ())
            if _may_pair(series.example, other.example, offered)
        ]
        if scored:
            score, chosen[key] = min(reversed(scored), key=lambda item: item[0])
            if id(chosen[key]) not in closest or score < closest[id(chosen[key])][0]:
                closest[id(chosen[key])] = score, key
    for key, series in base.items():
        other = chosen.get(key)
        if other is None or closest[id(other)][1] == key:
            yield series, other
        elif series.example.backend == other.example.backend:
            yield series, None  # NEW could have measured it too
        else:
            apart = _apart(series.example, base[closest[id(other)][1]].example)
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
    """What differs between two runs: its name, its value in BASE, and its value in NEW."""
    mine, theirs = _facts(base), _facts(new)
    found = []
    for topic in mine:
        # A CSV or a log that is silent on a topic does not differ in it.
        if all(facts[topic] or stored.outcome for facts, stored in ((mine, base), (theirs, new))):
            absent = "unset" if topic == "tuning" else "-"
            names = mine[topic] | theirs[topic]
            if topic == "setting" and base.run.tool != new.run.tool:
                continue
            for name in names:
                was, now = mine[topic].get(name, absent), theirs[topic].get(name, absent)
                if was != now:
                    found.append((f"{topic} {name}".strip(), was, now))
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
