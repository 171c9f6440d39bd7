"""A sweep on the page: bandwidth and time against size, and a soak against the clock."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ccbench.benchmarks.sweep.fit import fit_of
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.core.masking import printable
from ccbench.core.text import joined
from ccbench.core.units import format_memory
from ccbench.results.stored import Curve
from ccbench.views.chart import COLOURS, MOST_CHARTS, MOST_LABELS, Chart, svg_of
from ccbench.views.grid import number

MOST_POINTS = 400
_SECTION = "Bandwidth and latency against size"


def charts(curves: Sequence[Curve[SweepRow]]) -> Iterator[Chart]:
    yield from _against_size(curves)
    runs = (list(own) for _, own in groupby(curves, lambda curve: id(curve.stored)))
    yield from islice(filter(None, map(_time_line, reversed(list(runs)))), MOST_CHARTS)


def _pair() -> tuple[Figure, Axes, Axes]:
    figure = Figure(figsize=(11, 3.6))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.96, wspace=0.2)
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    for axes in (left, right):
        axes.grid(color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, left, right


def _drawable(curve: Curve[SweepRow]) -> list[SweepRow]:
    rows = [row for row in curve.rows if row.size_bytes and row.figure]
    rows.sort(key=lambda row: row.size_bytes or 0)
    stride = len(rows) // MOST_POINTS + 1
    # Of each stretch the slowest for its size, so that a dip is not thinned away.
    stretches = (rows[at : at + stride] for at in range(0, len(rows), stride))
    return [max(stretch, key=lambda row: (row.time_us or 0) / (row.size_bytes or 1)) for stretch in stretches]


def _against_size(every: Sequence[Curve[SweepRow]]) -> Iterator[Chart]:
    by_test: dict[str, list[tuple[Curve[SweepRow], list[SweepRow]]]] = defaultdict(list)
    for curve in every:
        if rows := _drawable(curve):
            by_test[rows[0].test or "unknown test"].append((curve, rows))
    order = {id(curve.stored): place for place, curve in enumerate(every)}
    for test, curves in list(by_test.items())[:MOST_CHARTS]:
        if len({row.size_bytes for _, rows in curves for row in rows}) == 1:
            yield _bars(test, [(curve, rows[0]) for curve, rows in curves])
            continue
        note = ""
        if len(curves) > len(COLOURS):
            note = f"{len(curves) - len(COLOURS)} more lines are not drawn: these are the latest runs' slowest."
            curves = sorted(curves, key=lambda c: (-order[id(c[0].stored)], c[1][-1].busbw_GBps or 0))[: len(COLOURS)]
        figure, speed, time = _pair()
        legend = []
        for colour, (curve, rows) in zip(COLOURS, curves, strict=False):
            sizes = [row.size_bytes or 0 for row in rows]
            marker = "o" if len(rows) < 60 else ""
            speed.plot(sizes, [row.busbw_GBps or np.nan for row in rows], color=colour, marker=marker, markersize=3)
            time.plot(sizes, [row.time_us or np.nan for row in rows], color=colour, marker=marker, markersize=3)
            if model := fit_of(curve):
                time.plot(sizes, [model.time_us(size) for size in sizes], color=colour, linestyle=":", linewidth=1)
            legend.append((colour, joined(curve.run_name, curve.title, curve.detail)))
        for axes, label in ((speed, "busBW (GB/s)"), (time, "time (us); dotted: the fit")):
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_locator(LogLocator(base=2, numticks=8))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_memory(max(round(size), 1))))
            axes.set(xlabel="size", ylabel=label)
        speed.set_ylim(0, 1.08 * max(row.busbw_GBps or 0 for _, rows in curves for row in rows) or 1)
        time.set_yscale("log")
        low, high = time.get_ylim()
        plain = FuncFormatter(lambda value, _: f"{value:,.7g}")
        time.yaxis.set(major_formatter=plain, minor_formatter=plain if high < 8 * low else NullFormatter())
        yield Chart(_SECTION, test, svg_of(figure), legend, note)


def _bars(test: str, measured: list[tuple[Curve[SweepRow], SweepRow]]) -> Chart:
    """For one size, as when each node is judged alone. The slowest is at the top."""
    ranked = sorted(measured, key=lambda pair: (pair[1].busbw_GBps or 0, -(pair[1].time_us or 0)))
    shown = ranked if len(ranked) <= MOST_LABELS else ranked[: MOST_LABELS - 1] + ranked[-1:]
    names = [[c.run_name, c.title.removeprefix(test).strip(", "), c.detail] for c, _ in shown]
    figure = Figure(figsize=(11, 0.8 + 0.25 * len(shown)), layout="constrained")
    speed, time = figure.subplots(1, 2, sharey=True)
    speeds, times = [row.busbw_GBps for _, row in shown], [row.time_us for _, row in shown]
    for axes, values, label in ((speed, speeds, "busBW (GB/s)"), (time, times, "time (us)")):
        bars = axes.barh(range(len(shown)), [value or 0 for value in values], color=COLOURS[0])
        axes.bar_label(bars, [number(value) for value in values], padding=3)
        axes.set(xlabel=label, xlim=(0, 1.2 * max(value or 0 for value in values) or 1))
        axes.spines[["top", "right"]].set_visible(False)
    speed.set_yticks(range(len(shown)), [printable(joined(*name))[-80:] for name in names])
    speed.invert_yaxis()
    note = f"Of {len(ranked)}, the {MOST_LABELS - 1} slowest and the fastest." if len(shown) < len(ranked) else ""
    return Chart(_SECTION, f"{test} at {format_memory(ranked[0][1].size_bytes or 0)}", svg_of(figure), note=note)


def _time_line(curves: Sequence[Curve[SweepRow]]) -> Chart | None:
    """Of one run."""
    soaked = (rows for curve in curves for rows in curve.points if rows[-1].cycle)
    lines = {id(rows): line for rows in soaked if len(line := _timed(rows)) > 1}
    if not lines:
        return None
    figure, largest, every = _pair()
    seconds = np.concatenate([line[:, 0] for line in lines.values()])
    unit, per = ("h", 3600) if seconds.max() > 3 * 3600 else ("min", 60) if seconds.max() > 3 * 60 else ("s", 1)
    shares = np.concatenate([100 * np.median(line[:, 1]) / line[:, 1] for line in lines.values()])
    every.plot(*_lowest(seconds / per, shares), color="#444444", linewidth=1)
    every.set(ylabel="slowest row, as % of its own median speed", ylim=(0, 120))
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


def _timed(rows: list[SweepRow]) -> np.ndarray:
    """The seconds since the start, the time and the busBW of each pass that has the first two."""
    line = np.array([(row.elapsed_s, row.time_us, row.busbw_GBps) for row in rows], dtype=float)
    return np.asarray(line[(line[:, 0] >= 0) & (line[:, 1] > 0)])


def _lowest(when: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(when)
    starts = np.arange(0, len(order), len(order) // MOST_POINTS + 1)
    return when[order][starts], np.minimum.reduceat(values[order], starts)
