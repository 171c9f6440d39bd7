"""The charts of the page, as SVG. Each is bounded in lines and points, however many rows there are."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from ccbench.analysis.report import Curve, Report
from ccbench.analysis.series import describe, figure_of
from ccbench.config.units import format_memory
from ccbench.render.grid import number
from ccbench.results.records import LinkRow, Row, SweepRow
from ccbench.results.stored import StoredRun
from ccbench.text import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7f3c8d", "#8c6d31", "#808080")
MOST_CHARTS = 12  # of each kind
MOST_POINTS = 400
MOST_LABELS = 32
MOST_CELLS = 512  # along a side of the heat map

# Names are text: no $ starts a formula, and they stay searchable in the page.
_STYLE = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "ccbench"}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str
    legend: Sequence[tuple[str, str]] = ()  # colour and name
    note: str = ""


def charts_of(report: Report) -> dict[str, list[Chart]]:
    latest = [stored for stored, _ in reversed(report.shown)]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # of glyphs that its font lacks, though the browser draws the text
        return {
            "Bandwidth and latency against size": list(_sweeps(report)),
            "Links": _first(map(_heat_map, latest)),
            "Soak": _first(_time_line(stored, report) for stored in latest),
        }


def _first(charts: Iterator[Chart | None]) -> list[Chart]:
    return [chart for chart, _ in zip(filter(None, charts), range(MOST_CHARTS), strict=False)]


def _svg(figure: Figure) -> str:
    drawn = io.StringIO()
    figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return drawn.getvalue()[drawn.getvalue().index("<svg") :]


def _pair() -> tuple[Figure, Axes, Axes]:
    figure = Figure(figsize=(11, 3.6))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.96, wspace=0.2)
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    for axes in (left, right):
        axes.grid(color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, left, right


def _drawable(curve: Curve) -> list[SweepRow]:
    rows = [row for row in curve.rows if isinstance(row, SweepRow) and row.size_bytes and figure_of(row)]
    rows.sort(key=lambda row: row.size_bytes or 0)
    stride = len(rows) // MOST_POINTS + 1
    # Of each stretch the slowest for its size, so that a dip is not thinned away.
    stretches = (rows[at : at + stride] for at in range(0, len(rows), stride))
    return [max(stretch, key=lambda row: (row.time_us or 0) / (row.size_bytes or 1)) for stretch in stretches]


def _sweeps(report: Report) -> Iterator[Chart]:
    by_test: dict[str, list[tuple[Curve, list[SweepRow]]]] = defaultdict(list)
    for curve in report.curves:
        if isinstance(curve.rows[0], SweepRow) and (rows := _drawable(curve)):
            by_test[rows[0].test or "unknown test"].append((curve, rows))
    order = {id(stored): place for place, stored in enumerate(report.runs)}
    for test, curves in list(by_test.items())[:MOST_CHARTS]:
        if len({row.size_bytes for _, rows in curves for row in rows}) == 1:
            yield _bars(test, [(curve, rows[0]) for curve, rows in curves], several_runs=len(report.runs) > 1)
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
            if model := curve.fit:
                time.plot(sizes, [model.time_us(size) for size in sizes], color=colour, linestyle=":", linewidth=1)
            run = curve.stored.name if len(report.runs) > 1 else ""
            legend.append((colour, ", ".join(filter(None, [run, curve.title, curve.detail]))))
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
        yield Chart(test, _svg(figure), legend, note)


def _bars(test: str, measured: list[tuple[Curve, SweepRow]], several_runs: bool) -> Chart:
    """For one size, as when each node is judged alone. The slowest is at the top."""
    ranked = sorted(measured, key=lambda pair: (pair[1].busbw_GBps or 0, -(pair[1].time_us or 0)))
    shown = ranked if len(ranked) <= MOST_LABELS else ranked[: MOST_LABELS - 1] + ranked[-1:]
    names = [[c.stored.name * several_runs, c.title.removeprefix(test).strip(", "), c.detail] for c, _ in shown]
    figure = Figure(figsize=(11, 0.8 + 0.25 * len(shown)), layout="constrained")
    speed, time = figure.subplots(1, 2, sharey=True)
    for axes, name, label in ((speed, "busbw_GBps", "busBW (GB/s)"), (time, "time_us", "time (us)")):
        values = [getattr(row, name) for _, row in shown]
        bars = axes.barh(range(len(shown)), [value or 0 for value in values], color=COLOURS[0])
        axes.bar_label(bars, [number(value) for value in values], padding=3)
        axes.set(xlabel=label, xlim=(0, 1.2 * max(value or 0 for value in values) or 1))
        axes.spines[["top", "right"]].set_visible(False)
    speed.set_yticks(range(len(shown)), [printable(", ".join(filter(None, name)))[-80:] for name in names])
    speed.invert_yaxis()
    note = f"Of {len(ranked)}, the {MOST_LABELS - 1} slowest and the fastest." if len(shown) < len(ranked) else ""
    return Chart(f"{test} at {format_memory(ranked[0][1].size_bytes or 0)}", _svg(figure), note=note)


def _heat_map(stored: StoredRun) -> Chart | None:
    rows = [row for row in stored.rows if type(row) is LinkRow and row.status != "unsupported"]
    if not rows:
        return None
    hosts = {row.src_rank: row.src_host for row in rows} | {row.dst_rank: row.dst_host for row in rows}
    by_host = len(hosts) > 2 * MOST_LABELS and all(hosts.values()) and len(set(hosts.values())) > 1
    names = {rank: host if by_host else f"{rank} {host}".strip() for rank, host in sorted(hosts.items())}
    places = {name: place for place, name in enumerate(dict.fromkeys(names.values()))}
    together = len(places) // (MOST_CELLS + 1) + 1
    cell = {rank: places[name] // together for rank, name in names.items()}
    side = max(cell.values()) + 1
    worst = np.full((side, side), np.inf)
    at = [cell[row.src_rank] for row in rows], [cell[row.dst_rank] for row in rows]
    np.minimum.at(worst, at, [-1 if row.status == "wrong" else figure_of(row) or -1 for row in rows])
    worst[np.isinf(worst)] = np.nan
    figure = Figure(figsize=(7.5, 6), layout="constrained")
    axes = figure.add_subplot()
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="#f2f2f2", under="#d7191c")
    top = max(float(np.nanmax(worst)), 1e-9)
    image = axes.imshow(worst, cmap=colours, vmin=0, vmax=top, interpolation="none")
    figure.colorbar(image, label="GB/s")
    axes.set(xlabel="to", ylabel="from")
    ticks = range(0, side, side // (MOST_LABELS + 1) + 1)
    labels = [printable(name)[:30] for name in list(places)[:: together * ticks.step]]
    axes.set_xticks(ticks, labels, rotation=90)
    axes.set_yticks(ticks, labels)
    if side <= 12:
        for source, target in np.argwhere(worst > 0):
            ink = "black" if worst[source, target] > 0.6 * top else "white"
            axes.text(target, source, f"{worst[source, target]:.3g}", ha="center", va="center", color=ink, fontsize=8)
    note = "Each cell is its slowest measurement. Red failed or carried wrong data; grey was not measured."
    return Chart(f"Run {stored.name}, by {'host' if by_host else 'rank'}", _svg(figure), note=note)


def _time_line(stored: StoredRun, report: Report) -> Chart | None:
    curves = [curve for curve in report.curves if curve.stored is stored and isinstance(curve.rows[0], SweepRow)]
    soaked = (rows for curve in curves for rows in curve.passes if getattr(rows[-1], "cycle", 0))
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
    tops = (max(c.passes, key=lambda rows: getattr(rows[0], "size_bytes", 0) or 0) for c in curves if c.passes)
    for colour, rows in zip(COLOURS, (rows for rows in tops if id(rows) in lines), strict=False):
        largest.plot(*_lowest(lines[id(rows)][:, 0] / per, lines[id(rows)][:, 2]), color=colour, linewidth=1)
        legend.append((colour, describe(rows[0])))
    largest.set(ylabel="busBW at the largest size (GB/s)", ylim=(0, 1.08 * largest.get_ylim()[1]))
    for axes in (largest, every):
        axes.set_xlabel(f"time since the start ({unit})")
        axes.xaxis.set_major_locator(MaxNLocator(8))
    return Chart(f"Run {stored.name}", _svg(figure), legend, "Where points are merged, the slowest is drawn.")


def _timed(rows: list[Row]) -> np.ndarray:
    """The seconds since the start, the time and the busBW of each pass that has the first two."""
    columns = [list(map(attrgetter(name), rows)) for name in ("elapsed_s", "time_us", "busbw_GBps")]
    line = np.array(columns, dtype=float).T
    return np.asarray(line[(line[:, 0] >= 0) & (line[:, 1] > 0)])


def _lowest(when: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(when)
    starts = np.arange(0, len(order), len(order) // MOST_POINTS + 1)
    return when[order][starts], np.minimum.reduceat(values[order], starts)
