"""A scan on the page: the heat map of its pairs."""

from collections.abc import Iterator, Sequence
from itertools import islice

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ccbench.benchmarks.links.row import LinkRow
from ccbench.core.masking import printable
from ccbench.results.stored import Curve, StoredRun
from ccbench.views.chart import MOST_CHARTS, MOST_LABELS, Chart, svg_of

MOST_CELLS = 512  # along a side of the heat map


def charts(curves: Sequence[Curve[LinkRow]]) -> Iterator[Chart]:
    latest_first = reversed({id(curve.stored): curve.stored for curve in curves}.values())
    return islice(filter(None, map(_heat_map, latest_first)), MOST_CHARTS)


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
    np.minimum.at(worst, at, [-1 if row.status == "wrong" else row.figure or -1 for row in rows])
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
    return Chart("Links", f"Run {stored.name}, by {'host' if by_host else 'rank'}", svg_of(figure), note=note)
