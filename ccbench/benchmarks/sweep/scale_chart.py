"""--scale on the page: busBW, efficiency and latency against the number of hosts."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.scale import scalings
from ccbench.core.text import joined
from ccbench.results.stored import Curve
from ccbench.views.chart import COLOURS, Chart, svg_of

_LABELS = ("busBW at the largest size (GB/s)", "efficiency (%)", "time at the smallest size (us)")


def scale_charts(curves: Sequence[Curve[SweepRow]]) -> Iterator[Chart]:
    runs = {id(curve.stored): curve for curve in curves if curve.rows[0].nhosts}.values()
    every = [
        (joined(run.run_name, name), steps)
        for run in runs
        for name, steps in scalings(row for curve in curves if curve.stored is run.stored for row in curve.rows)
    ]
    if not (lines := every[-len(COLOURS) :]):
        return
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, 3)
    for colour, (_, steps) in zip(COLOURS, lines, strict=False):
        hosts = [step.largest.nhosts for step in steps]
        figures = [(step.largest.busbw_GBps, step.largest.efficiency_pct, step.smallest.time_us) for step in steps]
        for axes, values in zip(panels, np.array(figures, dtype=float).T, strict=True):
            axes.plot(hosts, values, color=colour, marker="o", markersize=4)
    ticks = sorted({step.largest.nhosts or 1 for _, steps in lines for step in steps})
    for axes, label in zip(panels, _LABELS, strict=True):
        axes.set_xscale("log", base=2)
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.set(xlabel="hosts", ylabel=label, ylim=(0, 1.08 * axes.get_ylim()[1]))
        axes.grid(color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    legend = [(colour, name) for colour, (name, _) in zip(COLOURS, lines, strict=False)]
    note = f"{len(every) - len(lines)} earlier lines are not drawn." if len(every) > len(lines) else ""
    yield Chart("Against the number of hosts", "Scaling", svg_of(figure), legend, note)
