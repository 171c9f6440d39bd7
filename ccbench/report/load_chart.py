"""A run under `--load` on the page: TFLOP/s, bandwidth and temperature against the clock, with throttling."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from matplotlib.figure import Figure

from ccbench.core.text import joined
from ccbench.measure.load.timeline import Timeline
from ccbench.results.stored import StoredRun
from ccbench.views.chart import COLOURS, MOST_CHARTS, UNSTEADY_COLOUR, WIDTH_IN, Chart, svg_of, tidy

_MOST_INTERVALS = 300
_USUAL_THROTTLE = "power_cap"  # a healthy GPU reaches it under this load


def load_charts(stored: StoredRun) -> Iterator[Chart]:
    timelines: dict[str, Timeline] = defaultdict(lambda: Timeline(_MOST_INTERVALS))
    for row in (*stored.measurements, *stored.samples):
        if row.load:
            timelines[row.stage].add(row)
    for stage, timeline in islice(timelines.items(), MOST_CHARTS):
        if len(timeline.intervals) > 1:
            yield _chart(stage or f"Run {stored.name}", timeline)


def _chart(title: str, timeline: Timeline) -> Chart:
    unit, per = ("min", 60) if timeline.elapsed_s > 3 * 60 else ("s", 1)
    starts, intervals = zip(*((began_s / per, own) for began_s, own in timeline.intervals), strict=True)
    followed, width = timeline.fastest, timeline.interval_s / per
    panels = {
        "TFLOP/s": {
            "mean of the devices": [own.tflops for own in intervals],
            "slowest device": [own.slowest[0] for own in intervals],
        },
    }
    if followed:
        panels["GB/s"] = {followed: [own.GBps(followed) or math.nan for own in intervals]}
    if any(own.most_C for own in intervals):
        panels["temperature (C)"] = {"hottest device": [own.most_C or math.nan for own in intervals]}
    throttled = [start for start, own in zip(starts, intervals, strict=True) if own.throttles - {_USUAL_THROTTLE}]
    figure, legend = Figure(figsize=(WIDTH_IN, 2.8), layout="constrained"), list[tuple[str, str]]()
    for axes, (name, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for line, values in lines.items():
            legend.append((COLOURS[len(legend)], line))
            axes.plot([start + width / 2 for start in starts], values, ".-", color=legend[-1][0], linewidth=1)
        for start in throttled:
            axes.axvspan(start, start + width, color=UNSTEADY_COLOUR, alpha=0.3, linewidth=0)
        axes.set(xlabel=f"time under load ({unit})", ylabel=name, ylim=(0, 1.08 * axes.get_ylim()[1]))
        tidy(axes)
    reasons = joined(*sorted({reason for own in intervals for reason in own.throttles}))
    note = joined(
        f"Throttled by {reasons}." if reasons else "",
        f"Shaded: where that was more than {_USUAL_THROTTLE}." if throttled else "",
        by=" ",
    )
    return Chart("Under load", title, svg_of(figure), legend, note)
