"""A history of runs on the page: each check's figure, or each series', against the date."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from matplotlib.figure import Figure

from ccbench.core.text import joined, some
from ccbench.results.records import FINE, Measurement
from ccbench.results.stored import StoredRun, by_point, by_series, distinctions
from ccbench.views.chart import (
    COLOURS,
    LIMIT_COLOUR,
    MOST_CHARTS,
    SLOW_COLOUR,
    WIDTH_IN,
    Chart,
    date_axis,
    day_of,
    draw_levels,
    label,
    svg_of,
    tidy,
)
from ccbench.views.verdicts import limit_of

SECTION = "History"
FEWEST_RUNS = 3
MOST_DRAWN = 1000  # the latest runs
_LINE_COLOURS = (COLOURS[0], *COLOURS[2:])  # the second is too like the mark of a failure


class _Dated(NamedTuple):
    day: float
    value: float
    is_bad: bool
    limit: float | None = None
    worst: float | None = None  # where the value is the median of several rows


@dataclass
class _Trend:
    title: str
    unit: str
    note: str
    lines: dict[tuple[str, ...], list[_Dated]] = field(default_factory=lambda: defaultdict(list))  # by hosts

    @property
    def points(self) -> list[_Dated]:
        return [point for line in self.lines.values() for point in line]

    @property
    def is_history(self) -> bool:
        return any(len({point.day for point in line}) >= FEWEST_RUNS for line in self.lines.values())


def history_charts(runs: Sequence[StoredRun]) -> Iterator[Chart]:
    """`runs` are in the order of time. Figures that ever failed are drawn first."""
    if len(runs) < FEWEST_RUNS:
        return
    trends: dict[Hashable, _Trend] = {}
    for stored in runs[-MOST_DRAWN:]:
        if (day := day_of(stored.started)) is not None:
            for key, trend, point in (*_of_checks(stored, day), *_of_rows(stored, day)):
                trend.lines = trends.get(key, trend).lines
                trend.lines[tuple(sorted(stored.hosts))].append(point)
                trends[key] = trend  # the latest run gives the title and the note
    drawn = [trend for trend in trends.values() if trend.is_history]
    drawn.sort(key=lambda trend: not any(point.is_bad for point in trend.points))
    left_out = joined(
        f"{len(drawn) - MOST_CHARTS} more figures are not drawn." if len(drawn) > MOST_CHARTS else "",
        f"These are the latest {MOST_DRAWN} runs." if len(runs) > MOST_DRAWN else "",
        by=" ",
    )
    for trend in drawn[:MOST_CHARTS]:
        yield _chart(trend, left_out if trend is drawn[:MOST_CHARTS][-1] else "")


def _of_checks(stored: StoredRun, day: float) -> Iterator[tuple[Hashable, _Trend, _Dated]]:
    for check in stored.verdicts:
        if check.measured is not None and (limit := limit_of(check, stored.written_check(check.check))):
            note = "Each run's tightest row. Dashed: the limit that it was held to."
            point = _Dated(day, check.measured / limit.scale, check.status != "ok", limit.required / limit.scale)
            yield (check.check, limit.key, limit.unit), _Trend(f"{check.check}: {limit.key}", limit.unit, note), point


def _of_rows(stored: StoredRun, day: float) -> Iterator[tuple[Hashable, _Trend, _Dated]]:
    """The figures of rows that no limit applies to. A curve gives two: its smallest and its largest size."""
    limited = {check.check for check in stored.verdicts if check.measured is not None}
    series = by_series(row for row in stored.measurements if row.figure and row.stage not in limited)
    pools: dict[tuple[Hashable, str], list[Measurement]] = defaultdict(list)
    details = distinctions([rows[0] for rows in series.values()])
    for (key, rows), detail in zip(series.items(), details, strict=True):
        if name := rows[0].POOLED_AS:
            pools[type(rows[0]), joined(rows[0].stage, name, by=": ")] += rows
        elif not rows[0].IS_CURVE:
            pools[key, joined(rows[0].title, detail)] += rows
        else:
            points = by_point(rows)
            for at in dict.fromkeys((max(points), min(points))):
                in_bandwidth = at == max(points) and all(row.busbw_GBps for row in points[at])
                title = joined(points[at][0].description, detail)
                yield (key, at, in_bandwidth), *_pooled(title, points[at], day, in_bandwidth)
    for (pool, title), rows in pools.items():
        yield (pool, title), *_pooled(title, rows, day, in_bandwidth=False)


def _pooled(title: str, rows: list[Measurement], day: float, in_bandwidth: bool) -> tuple[_Trend, _Dated]:
    values = [(row.busbw_GBps if in_bandwidth else row.figure) or 0 for row in rows]
    worst = None
    if len(rows) > 1:
        worst = min(values) if in_bandwidth or rows[0].higher_is_better else max(values)
    note = "The line is each run's median row, and the shading reaches to its worst." if len(rows) > 1 else ""
    point = _Dated(day, median(values), any(row.status not in FINE for row in rows), worst=worst)
    return _Trend(title, "busBW (GB/s)" if in_bandwidth else rows[0].figure_unit, note), point


def _chart(trend: _Trend, left_out: str) -> Chart:
    figure = Figure(figsize=(WIDTH_IN, 2.3), layout="constrained")
    axes = figure.add_subplot()
    ranked = sorted(trend.lines.items(), key=lambda item: (not any(point.is_bad for point in item[1]), -len(item[1])))
    legend, points = [], []
    for colour, (hosts, line) in zip(_LINE_COLOURS, ranked, strict=False):
        days, values = [point.day for point in line], [point.value for point in line]
        axes.plot(days, values, color=colour, marker="o" if len(line) < 100 else "", markersize=3.5)
        if any(point.worst for point in line):
            axes.fill_between(days, values, [p.worst or p.value for p in line], color=colour, alpha=0.18, linewidth=0)
        if any(point.limit for point in line):
            limits = [point.limit or 0 for point in line]
            axes.step(days, limits, where="mid", color=LIMIT_COLOUR, linestyle="--", linewidth=1.3)
        if len(ranked) > 1:
            legend.append((colour, some(hosts, 3) or "unnamed hosts"))
        points += line
    if bad := [point for point in points if point.is_bad]:
        axes.plot([p.day for p in bad], [p.worst or p.value for p in bad], "X", color=SLOW_COLOUR, markersize=8)
        legend.append((SLOW_COLOUR, "did not pass"))
    draw_levels(axes, max(max(point.value, point.limit or 0, point.worst or 0) for point in points), None)
    if (lowest := min(point.value for point in points)) < 0:
        axes.set_ylim(bottom=1.1 * lowest)
    date_axis(axes, "start of the run")
    axes.set_ylabel(label(trend.unit, 24))
    tidy(axes)
    more = len(ranked) - len(_LINE_COLOURS)
    note = joined(trend.note, f"{more} more sets of hosts are not drawn." if more > 0 else "", left_out, by=" ")
    return Chart(SECTION, trend.title, svg_of(figure), legend, note)
