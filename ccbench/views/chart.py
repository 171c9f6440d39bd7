"""What the page's charts share. Each is SVG, and bounded in lines and points however many rows there are."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7f3c8d", "#8c6d31", "#808080")
MOST_CHARTS = 12  # of each kind
MOST_LABELS = 32

# Names are text: no $ starts a formula, and they stay searchable in the page.
CHART_STYLE = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "ccbench"}


@dataclass(frozen=True)
class Chart:
    section: str  # the heading that it stands under
    title: str
    svg: str
    legend: Sequence[tuple[str, str]] = ()  # colour and name
    note: str = ""


def svg_of(figure: Figure) -> str:
    drawn = io.StringIO()
    figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return drawn.getvalue()[drawn.getvalue().index("<svg") :]
