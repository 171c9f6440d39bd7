"""A sweep on the page: bandwidth and time against size and their limits, and a soak against the clock."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ccbench.benchmarks.sweep.fit import fit_of
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core import units
from ccbench.core.text import joined, number
from ccbench.core.units import format_memory
from ccbench.results.records import FINE
from ccbench.results.stored import Curve, StoredRun
from ccbench.verdict.stated_limit import StatedLimit, stated_limit
from ccbench.views.chart import (
    COLOURS,
    LIMIT_COLOUR,
    MOST_BARS,
    MOST_CHARTS,
    SLOW_COLOUR,
    WIDTH_IN,
    Chart,
    bar_figure,
    draw_bars,
    draw_levels,
    levels_note,
    svg_of,
    tidy,
)

MOST_POINTS = 400
_SECTION = "Bandwidth and latency"
_Drawn = tuple[Curve[SweepRow], list[SweepRow]]


@dataclass(frozen=True)
class _Scales:
    """A chart's two figures: the bandwidth and the time that its check limits, in the suite's units."""

    speed_key: str = "min_busbw"
    time_key: str = "max_time_us"
    speed_limit: StatedLimit | None = None
    time_limit_us: float | None = None
    least_share: float = 0.0  # of each row's expected rate

    @classmethod
    def of(cls, stored: StoredRun, stage: str) -> "_Scales":
        written, found = stored.written_check(stage), cls()
        for key in ("min_algbw", "max_p99_us", "min_busbw", "max_time_us"):  # of two on one axis, the later is drawn
            if key not in written:
                continue
            text = str(written[key]).strip()
            with suppress(ValueError):  # a later release may write a limit that this one cannot read
                if key.startswith("max"):
                    found = replace(found, time_key=key, time_limit_us=units.number(above=0)(text))
                elif text.endswith("%"):
                    found = replace(found, speed_key=key, speed_limit=None, least_share=units.share_pct(text) / 100)
                else:
                    limit = stated_limit(key, units.rate_GBps(text), "GB/s", written)
                    found = replace(found, speed_key=key, speed_limit=limit)
        return found

    def in_unit(self, rate_GBps: float | None) -> float:
        return (rate_GBps or 0) / (self.speed_limit.scale if self.speed_limit else 1)

    def speed(self, row: SweepRow) -> float:
        return self.in_unit(row.busbw_GBps if self.speed_key == "min_busbw" else row.algbw_GBps)

    def time_us(self, row: SweepRow) -> float:
        return (row.time_us if self.time_key == "max_time_us" else row.single_p99_us) or 0

    def expected(self, row: SweepRow) -> float:
        return self.in_unit(row.expected_GBps) if self.speed_key == "min_busbw" else 0

    def least_speed(self, row: SweepRow) -> float:
        return self.in_unit(self.speed_limit.required) if self.speed_limit else self.least_share * self.expected(row)

    @property
    def limits_speed(self) -> bool:
        return bool(self.speed_limit or self.least_share)

    @property
    def speed_title(self) -> str:
        name = "busBW" if self.speed_key == "min_busbw" else "algBW"
        return f"{name} ({self.speed_limit.unit if self.speed_limit else 'GB/s'})"

    @property
    def time_title(self) -> str:
        return "time (us)" if self.time_key == "max_time_us" else "p99 (us)"

    def misses(self, row: SweepRow) -> bool:
        too_late = self.time_us(row) > (self.time_limit_us or np.inf)
        return row.status not in FINE or too_late or 0 < self.speed(row) < self.least_speed(row)

    def draw_speed_levels(self, axes: Axes, rows: Sequence[SweepRow], along_x: bool = False) -> str:
        """Draws the limit and the expected rate as lines, and returns the caption that explains them."""
        expected_rates = {self.expected(row) for row in rows} - {0}
        expected, least = min(expected_rates, default=0), min(filter(None, map(self.least_speed, rows)), default=0)
        off_scale = draw_levels(axes, max(map(self.speed, rows)), least, expected, along_x=along_x)
        rate = f"{number(expected)} {self.speed_limit.unit if self.speed_limit else 'GB/s'}"
        which = "the lowest expected rate" if len(expected_rates) > 1 else "the expected rate"
        words = f"{which}, {rate}" if expected else ""
        return levels_note(least or self.time_limit_us, words, off_scale)


def charts(curves: Sequence[Curve[SweepRow]]) -> Iterator[Chart]:
    yield from _by_test(curves)
    runs = (list(own) for _, own in groupby(curves, lambda curve: id(curve.stored)))
    yield from islice(filter(None, map(_time_line, reversed(list(runs)))), MOST_CHARTS)


def _pair() -> tuple[Figure, Axes, Axes]:
    figure = Figure(figsize=(WIDTH_IN, 3.2), layout="constrained")
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    tidy(left)
    tidy(right)
    return figure, left, right


def _drawable(curve: Curve[SweepRow]) -> list[SweepRow]:
    """The rows to draw, by size. If a suite judged a soak, that is the slowest pass, since each must meet the limit."""
    rows = curve.rows
    if curve.stored.verdicts and rows[0].stage:
        held = ([row.without_host or row for row in same] for same in curve.points)
        rows = [max(same, key=lambda row: row.figure or 0) for same in held]
    rows = sorted((row for row in rows if row.figure and (row.size_bytes or row.test == "barrier")), key=_size)
    stride = len(rows) // MOST_POINTS + 1
    # Where there are too many rows, keep the slowest of each stretch, so that a dip is not thinned away.
    stretches = (rows[at : at + stride] for at in range(0, len(rows), stride))
    return [max(stretch, key=lambda row: (row.time_us or 0) / (row.size_bytes or 1)) for stretch in stretches]


def _size(row: SweepRow) -> int:
    return row.size_bytes or 0


def _by_test(every: Sequence[Curve[SweepRow]]) -> Iterator[Chart]:
    """A chart for each test and, in a suite, for each check. Checks that failed come first."""
    groups: dict[tuple[str, str, _Scales], list[_Drawn]] = defaultdict(list)
    scales: dict[tuple[int, str], _Scales] = {}
    for curve in every:
        if rows := _drawable(curve):
            stage = rows[0].stage if curve.stored.verdicts else ""
            if (key := (id(curve.stored), stage)) not in scales:
                scales[key] = _Scales.of(curve.stored, stage)
            groups[stage, rows[0].test or "unknown test", scales[key]].append((curve, rows))
    runs = {id(curve.stored): curve.stored for curve in every}
    failed = {check.check for stored in runs.values() for check in stored.verdicts if check.status != "ok"}
    order = {run: place for place, run in enumerate(runs)}
    for stage, test, own in sorted(groups, key=lambda key: key[0] not in failed)[: 2 * MOST_CHARTS]:
        drawn, title = groups[stage, test, own], test if stage == test else joined(stage, test, by=": ")
        if len({_size(row) for _, rows in drawn for row in rows}) == 1:
            chart = _bars(title, drawn, own)
        else:
            chart = _lines(title, drawn, own, order)
        soaked = any(len(same) > 1 for curve, _ in drawn for same in curve.points)
        passes = f"Of each size's passes, the {'slowest' if stage else 'median'} is drawn." if soaked else ""
        yield replace(chart, note=joined(chart.note, passes, by=" "))


def _name(curve: Curve[SweepRow]) -> str:
    """The name in the legend. It leaves out the check, which is in the chart's title."""
    stage = curve.rows[0].stage if curve.stored.verdicts else ""
    return joined(curve.run_name, curve.title, joined(*curve.detail.replace(stage, "", 1).split(", ")))


def _lines(title: str, drawn: list[_Drawn], scales: _Scales, order: dict[int, int]) -> Chart:
    left_out = ""
    if len(drawn) > len(COLOURS):
        left_out = f"{len(drawn) - len(COLOURS)} more lines are not drawn: these are the latest runs' slowest."
        drawn = sorted(drawn, key=lambda one: (-order[id(one[0].stored)], scales.speed(one[1][-1])))[: len(COLOURS)]
    figure, speed, time = _pair()
    legend, fitted = [], False
    for colour, (curve, rows) in zip(COLOURS, drawn, strict=False):
        sizes, marker = list(map(_size, rows)), "o" if len(rows) < 60 else ""
        speed.plot(sizes, [scales.speed(row) or np.nan for row in rows], color=colour, marker=marker, markersize=3)
        time.plot(sizes, [scales.time_us(row) or np.nan for row in rows], color=colour, marker=marker, markersize=3)
        if scales.time_key == "max_time_us" and (model := fit_of(curve)):
            time.plot(sizes, [model.time_us(size) for size in sizes], color=colour, linestyle=":", linewidth=1)
            fitted = True
        legend.append((colour, _name(curve)))
    every_row = [row for _, rows in drawn for row in rows]
    bad = [row for row in every_row if scales.misses(row)]
    for axes, read, name in ((speed, scales.speed, scales.speed_title), (time, scales.time_us, scales.time_title)):
        axes.plot(list(map(_size, bad)), [read(row) or np.nan for row in bad], "X", color=SLOW_COLOUR, markersize=7)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_locator(LogLocator(base=2, numticks=8))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_memory(max(round(size), 1))))
        axes.set(xlabel="size", ylabel=name)
    levels = scales.draw_speed_levels(speed, every_row)
    if scales.time_limit_us:
        time.axhline(scales.time_limit_us, color=LIMIT_COLOUR, linestyle="--", linewidth=1.3)
    time.set_yscale("log")
    low, high = time.get_ylim()
    plain = FuncFormatter(lambda value, _: f"{value:,.7g}")
    time.yaxis.set(major_formatter=plain, minor_formatter=plain if high < 8 * low else NullFormatter())
    crosses = "A cross missed a limit, or is not ok." if bad else ""
    note = joined(levels, "Dotted: the fit." if fitted else "", crosses, left_out, by=" ")
    return Chart(_SECTION, title, svg_of(figure), legend, note)


def _bars(title: str, drawn: list[_Drawn], scales: _Scales) -> Chart:
    """For one size, as when each node is judged alone. The slowest is at the top."""
    ranked = sorted(drawn, key=lambda one: (scales.speed(one[1][0]), -scales.time_us(one[1][0])))
    shown = ranked if len(ranked) <= MOST_BARS else ranked[: MOST_BARS - 1] + ranked[-1:]
    rows = [own[0] for _, own in shown]
    names = [_name(curve).replace(own[0].test, "", 1).strip(", ") for curve, own in shown]
    colours = []
    for curve, (row, *_) in shown:
        colours.append(SLOW_COLOUR if scales.misses(row) or _is_blamed(curve.stored, row) else COLOURS[0])
    # Draw the figures that the check limits, or both if it limits neither.
    with_speed = any(map(scales.speed, rows)) and (scales.limits_speed or not scales.time_limit_us)
    with_time = not (with_speed and scales.limits_speed) or bool(scales.time_limit_us)
    figure, note = bar_figure(len(shown)), levels_note(scales.time_limit_us)
    panels = list(figure.subplots(1, 2 if with_speed and with_time else 1, squeeze=False)[0])
    if with_speed:
        draw_bars(panels[0], list(map(scales.speed, rows)), colours, names)
        note = scales.draw_speed_levels(panels[0], rows, along_x=True)
        panels[0].set_xlabel(scales.speed_title)
    if with_time:
        draw_bars(panels[-1], list(map(scales.time_us, rows)), colours, () if with_speed else names)
        draw_levels(panels[-1], max(map(scales.time_us, rows)), scales.time_limit_us, along_x=True)
        panels[-1].set_xlabel(f"{scales.time_title}; less is better")
    left_out = f"Of {len(ranked)}, the {MOST_BARS - 1} slowest and the fastest." if len(shown) < len(ranked) else ""
    title = joined(title, format_memory(_size(rows[0])) if _size(rows[0]) else "", by=" at ")
    return Chart(_SECTION, title, svg_of(figure), note=joined(note, left_out, by=" "))


def _is_blamed(stored: StoredRun, row: SweepRow) -> bool:
    """A host may be blamed though it meets every drawn limit, as by max_below_median, which no line can show."""
    return bool(row.hosts) and any(c.check == row.stage and row.hosts in c.hosts.split(",") for c in stored.verdicts)


def _time_line(curves: Sequence[Curve[SweepRow]]) -> Chart | None:
    """One run's soak against the clock; None if it had no second pass."""
    soaked = (rows for curve in curves for rows in curve.points if rows[-1].cycle)
    lines = {id(rows): line for rows in soaked if len(line := _timed(rows)) > 1}
    if not lines:
        return None
    figure, largest, every = _pair()
    seconds = np.concatenate([line[:, 0] for line in lines.values()])
    unit, per = _time_unit(seconds.max())
    shares = np.concatenate([100 * np.median(line[:, 1]) / line[:, 1] for line in lines.values()])
    every.plot(*_lowest(seconds / per, shares), color="#444444", linewidth=1)
    every.set(ylabel="slowest row (% of its median speed)", ylim=(0, 120))
    legend = []
    tops = (max(curve.points, key=lambda rows: (len(rows) > 1, rows[0].size_bytes or 0)) for curve in curves)
    for colour, rows in zip(COLOURS, (rows for rows in tops if id(rows) in lines), strict=False):
        largest.plot(*_lowest(lines[id(rows)][:, 0] / per, lines[id(rows)][:, 2]), color=colour, linewidth=1)
        legend.append((colour, rows[0].description))
    largest.set(ylabel="busBW at the largest size (GB/s)", ylim=(0, 1.08 * largest.get_ylim()[1]))
    for axes in (largest, every):
        axes.set_xlabel(f"time since the start ({unit})")
        axes.xaxis.set_major_locator(MaxNLocator(8))
    return Chart(
        "Soak", f"Run {curves[0].stored.name}", svg_of(figure), legend, "Where points are merged, the slowest is drawn."
    )


def _time_unit(longest_s: float) -> tuple[str, int]:
    """The name of the axis' unit, and the seconds in it."""
    if longest_s > 3 * 3600:
        return "h", 3600
    return ("min", 60) if longest_s > 3 * 60 else ("s", 1)


def _timed(rows: list[SweepRow]) -> np.ndarray:
    """The seconds since the start, the time and the busBW of each pass that has the first two."""
    line = np.array([(row.elapsed_s, row.time_us, row.busbw_GBps) for row in rows], dtype=float)
    return np.asarray(line[(line[:, 0] >= 0) & (line[:, 1] > 0)])


def _lowest(when: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thins a line to MOST_POINTS, and keeps the lowest value of each stretch."""
    order = np.argsort(when)
    starts = np.arange(0, len(order), len(order) // MOST_POINTS + 1)
    return when[order][starts], np.minimum.reduceat(values[order], starts)
