"""Sorts rows into series, and a series by its points. `Measurement` says what those are."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

from ccbench.core.text import joined
from ccbench.results.records import M, Measurement
from ccbench.results.stored import StoredRun

SeriesKey = tuple[type[Measurement], tuple[Hashable, ...], tuple[Hashable, ...]]
PLACEMENTS = {"in": "in place", "out": "out of place"}


def series_key(row: Measurement) -> SeriesKey:
    return type(row), row.identity, tuple(row.variant.values())


def by_series(rows: Iterable[M]) -> dict[SeriesKey, list[M]]:
    series = defaultdict(list)
    for row in rows:
        series[series_key(row)].append(row)
    return series


def by_point(rows: Iterable[M]) -> dict[int, list[M]]:
    """The rows of one series. A soak has many at each point."""
    points: dict[int, list[M]] = {}
    for row in rows:
        points.setdefault(row.point or 0, []).append(row)
    return points


def median_row(rows: list[M]) -> M:
    measured = sorted((row for row in rows if row.figure), key=lambda row: row.figure or 0) if rows[1:] else []
    return measured[len(measured) // 2] if measured else rows[0]


def distinctions(rows: Sequence[Measurement]) -> list[str]:
    """For each of these rows, what in its variant sets it apart from the others of its kind among them."""
    seen = defaultdict(set)
    for row in rows:
        for name, value in row.variant.items():
            seen[type(row), name].add(value)
    return [
        joined(*(_in_words(name, value) for name, value in row.variant.items() if len(seen[type(row), name]) > 1))
        for row in rows
    ]


def _in_words(name: str, value: Hashable) -> str:
    if not value or name == "dtype":  # the title has it
        return ""
    words = {"placement": PLACEMENTS.get(str(value)), "graph": f"graph {value}", "shared_device": "shared device"}
    return words.get(name) or str(value)


@dataclass(frozen=True)
class Curve(Generic[M]):
    """One series of one run, as a report shows it."""

    stored: StoredRun
    run_name: str  # empty where the report has one run
    detail: str  # what sets it apart from the run's other series
    points: list[list[M]]  # the rows at each point

    @cached_property
    def rows(self) -> list[M]:
        """The median row at each point."""
        return [median_row(same) for same in self.points]

    @property
    def title(self) -> str:
        return self.points[0][0].title
