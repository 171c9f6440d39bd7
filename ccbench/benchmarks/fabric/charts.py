"""The page's chart of a fabric: the tree of switches, each with its oversubscription."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from matplotlib.figure import Figure

from ccbench.benchmarks.fabric.row import UPLINKS, FabricRow
from ccbench.core.text import counted
from ccbench.results.stored import Curve
from ccbench.views.chart import COLOURS, MOST_CHARTS, SLOW_COLOUR, UNSTEADY_COLOUR, WIDTH_IN, Chart, label, svg_of

_MOST_LEAVES = 48
_COLOURS = {"ok": COLOURS[0], "slow": SLOW_COLOUR, "inconclusive": UNSTEADY_COLOUR}


def charts(curves: Sequence[Curve[FabricRow]]) -> Iterator[Chart]:
    trees = defaultdict(list)
    for curve in curves:
        for row in (row for row in curve.rows if row.test in UPLINKS and row.ratio):
            trees[curve.run_name, row.stage, row.rail].append(row)
    for (run, stage, rail), rows in list(trees.items())[:MOST_CHARTS]:
        yield _tree(rows, ", ".join(filter(None, (f"The switches of rail {rail}", stage, run))))


def _tree(rows: Sequence[FabricRow], title: str) -> Chart:
    worst = {row.path: row for row in sorted(rows, key=lambda row: (row.status != "ok", row.ratio))}
    inner = {path[:depth] for path in worst for depth in range(len(path))}
    leaves = sorted((path for path in worst if path not in inner), key=lambda path: worst[path].status == "ok")
    shown = sorted(leaves[:_MOST_LEAVES])
    lines = defaultdict(list)
    for line, leaf in enumerate(shown):
        for depth in range(len(leaf) + 1):
            lines[leaf[:depth]].append(line)
    figure = Figure(figsize=(WIDTH_IN, 0.6 + 0.3 * len(shown)), layout="constrained")
    axes = figure.add_subplot()
    for path in (path for path in lines if path in worst):
        row, y, parent_y, x = worst[path], fmean(lines[path]), fmean(lines[path[:-1]]), len(path)
        colour = _COLOURS.get(row.status, SLOW_COLOUR)
        axes.plot([x - 1, x - 1], [parent_y, y], color="#808080", linewidth=1)
        axes.plot([x - 1, x], [y, y], color=colour, marker="s", markevery=[1])
        text = f"{label(row.switch, 24)}, {counted(row.nhosts, 'host')}: {row.ratio:.2f} to 1"
        axes.annotate(text, (x - 1, y), xytext=(6, 3), textcoords="offset points", color=colour)
    axes.set_ylim(len(shown) - 0.5, -0.8)
    axes.set_axis_off()
    note = "Each uplink has the oversubscription of its worse direction."
    if len(shown) < len(leaves):
        note += f" {len(shown)} of {len(leaves)} leaves are shown, the slow ones among them."
    return Chart("Fabric", title, svg_of(figure), [(colour, status) for status, colour in _COLOURS.items()], note)
