"""What the page's charts share. Each is SVG, and bounded in lines and points however many rows there are."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ccbench.core.text import number, printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7f3c8d", "#8c6d31", "#808080")
SLOW_COLOUR, UNSTEADY_COLOUR, LIMIT_COLOUR, EXPECTED_COLOUR = "#c62828", "#f2a516", "#1c1c1c", "#1b7f3b"
WIDTH_IN = 10.5  # at which the text is still legible on A4
MOST_CHARTS = 12  # of each kind
MOST_LABELS = 32
MOST_BARS = 16
SECONDS_A_DAY = 86400
_FARTHEST_EXPECTED = 4  # times the highest figure. A line beyond that would flatten the rest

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


def label(text: str, most: int = 40) -> str:
    """A user's text for an axis. Names tend to differ at their ends, so the middle is left out."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}\N{HORIZONTAL ELLIPSIS}{text[-(most // 2) :]}"


def tidy(axes: Axes) -> None:
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def draw_levels(
    axes: Axes, highest: float, limit: float | None, expected: float | None = None, *, along_x: bool = False
) -> bool:
    """Draws the limit and the expected rate, and scales the axis from zero to hold them and the `highest` figure.

    Returns whether the expected rate is off the scale, which the caption must then say.
    """
    top = max(highest, limit or 0)
    off_scale = bool(expected and expected > _FARTHEST_EXPECTED * top)
    line = axes.axvline if along_x else axes.axhline
    if limit:
        line(limit, color=LIMIT_COLOUR, linestyle="--", linewidth=1.3)
    if expected and not off_scale:
        line(expected, color=EXPECTED_COLOUR, linestyle="-.", linewidth=1.3)
        top = max(top, expected)
    if along_x:
        axes.set_xlim(0, 1.18 * top or 1)  # with room for a bar's figure
    else:
        axes.set_ylim(0, 1.08 * top or 1)
    return off_scale


def levels_note(limit: float | None, expected: str = "", off_scale: bool = False) -> str:
    """The caption for `draw_levels`. `expected` is that level in words."""
    sentences = ["Dashed: the limit."] if limit else []
    if expected:
        sentences.append(f"Off the scale: {expected}." if off_scale else f"Green: {expected}.")
    return " ".join(sentences)


def bar_figure(count: int) -> Figure:
    return Figure(figsize=(WIDTH_IN, 0.75 + 0.24 * count), layout="constrained")


def draw_bars(axes: Axes, values: Sequence[float], colours: Sequence[str], names: Sequence[str] = ()) -> None:
    """From the top down, each with its figure."""
    bars = axes.barh(range(len(values)), values, height=0.7, color=colours)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    axes.bar_label(bars, [number(value) for value in values], padding=4, bbox=backing, zorder=3)
    axes.set_yticks(range(len(names)), [label(name, 56) for name in names])
    axes.set_ylim(len(values) - 0.4, -0.6)
    tidy(axes)
    axes.grid(False, axis="y")


def date_axis(axes: Axes, title: str) -> None:
    dates = AutoDateLocator(tz=timezone.utc)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(dates)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(dates, tz=timezone.utc))  # type: ignore[no-untyped-call]
    axes.set_xlabel(f"{title} (UTC)")


def day_of(iso: str) -> float | None:
    """An ISO time as a position on a `date_axis`, or None if it cannot be read."""
    try:
        return datetime.fromisoformat(iso.replace("Z", "+00:00")).timestamp() / SECONDS_A_DAY
    except (ValueError, OverflowError):
        return None
