"""Which rows are the same measurement, what each is called, and which of its figures counts."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from ccbench.config.units import format_size
from ccbench.results.records import LinkRow, OverlapRow, ProbeRow, Row, SweepRow
from ccbench.text import counted, some

MEASURED = ("ok", "slow", "unchecked", "wrong")
"""The statuses of rows that have figures."""

PLACEMENTS = {"in": "in place", "out": "out of place"}

_FEW_BLOCKS = 20
_MOST_TAIL = 6  # times the interquartile range


@dataclass(frozen=True)
class Kind:
    """A series is the rows that agree in `same` and `soft`; its points differ in `axis`."""

    same: tuple[str, ...]
    soft: tuple[str, ...]  # matched where both sides have them
    axis: str
    figure: str
    unit: str
    higher_is_better: bool
    title: Callable[[Any], str]
    point: Callable[[int], str]


def operation_name(row: SweepRow) -> str:
    """Such as `reduce float sum root 2`."""
    root = "" if row.root is None else f"root {row.root}"
    return " ".join(filter(None, [row.test or "unknown test", row.dtype, row.op, root]))


def series_name(row: SweepRow) -> str:
    """What sets a series apart within one run."""
    group = row.group if row.group != "all" else ""
    return " ".join(filter(None, [operation_name(row), PLACEMENTS.get(row.placement), group]))


def _sweep_title(row: SweepRow) -> str:
    ranks = counted(row.nranks, "rank") if row.nranks else "unknown ranks"
    group = "" if row.group == "all" else row.group + (f" on {some(row.hosts.split(','), 2)}" if row.hosts else "")
    return ", ".join(filter(None, [operation_name(row), ranks, group]))


def _on(host: str) -> str:
    return f" on {host}" if host else ""


KINDS: dict[type[Row], Kind] = {
    SweepRow: Kind(
        ("test", "nranks", "group", "op", "root"),
        ("dtype", "stage", "measure", "placement", "backend", "graph", "device", "shared_device"),
        "size_bytes",
        "time_us",
        "us",
        False,
        _sweep_title,
        lambda size: format_size(size) if size else "",
    ),
    LinkRow: Kind(
        ("src_rank", "size_bytes"),
        ("stage", "shared_device"),
        "dst_rank",
        "bw_GBps",
        "GB/s",
        True,
        lambda row: f"link from rank {row.src_rank}{_on(row.src_host)}",
        lambda rank: f"to rank {rank}",
    ),
    OverlapRow: Kind(
        ("pattern", "dtype", "m", "k", "n"),
        ("stage", "backend", "device", "shared_device"),
        "nranks",
        "pipelined_us",
        "us",
        False,
        lambda row: f"{row.pattern} {row.dtype} {row.m}x{row.k}x{row.n}",
        lambda nranks: f"{nranks} ranks",
    ),
    ProbeRow: Kind(
        ("probe", "case"),
        ("stage", "shared_device"),
        "rank",
        "value",
        "",
        True,
        lambda row: f"{row.probe} {row.case}".strip(),
        lambda rank: f"rank {rank}",
    ),
}

SeriesKey = tuple[type[Row], tuple[Any, ...]]
_KEY_OF = {row: attrgetter(*kind.same, *kind.soft) for row, kind in KINDS.items()}


def by_series(rows: Iterable[Row]) -> dict[SeriesKey, list[Row]]:
    series: dict[SeriesKey, list[Row]] = defaultdict(list)
    for row in rows:
        if key_of := _KEY_OF.get(type(row)):
            series[type(row), key_of(row)].append(row)
    return series


def by_point(rows: list[Row]) -> Iterable[tuple[int, list[Row]]]:
    """The rows of one series by their place on its axis. A soak has many at each."""
    places = [at or 0 for at in map(attrgetter(KINDS[type(rows[0])].axis), rows)]
    if len(set(places)) == len(rows):
        return ((at, [row]) for at, row in zip(places, rows, strict=True))  # a million lists need not all be kept
    points: dict[int, list[Row]] = defaultdict(list)
    for at, row in zip(places, rows, strict=True):
        points[at].append(row)
    return points.items()


def figure_of(row: Row) -> float | None:
    """None for a row without a figure that can be true."""
    value: float | None = getattr(row, KINDS[type(row)].figure)
    return value if value is not None and value > 0 and row.status in MEASURED else None


def figures_of(rows: list[Row]) -> list[float | None]:
    """`figure_of` each of many rows of one kind, in one pass."""
    pairs = map(attrgetter(KINDS[type(rows[0])].figure, "status"), rows)
    return [value if value and value > 0 and status in MEASURED else None for value, status in pairs]


def spread_of(row: Row) -> float:
    """How far the row's own samples scatter, in percent: their interquartile range. 0 where it has none."""
    if isinstance(row, SweepRow) and row.worst_us and row.time_us and (row.blocks or 0) <= _FEW_BLOCKS:
        # The quartiles of a few blocks understate it, so the worst counts too; but one hiccup must not hide all else.
        spread_pct = row.spread_pct or 0.0
        return max(spread_pct, min(100 * (row.worst_us / row.time_us - 1), _MOST_TAIL * spread_pct))
    if isinstance(row, OverlapRow):
        return 135 * row.pipelined_std_us / row.pipelined_us if row.pipelined_std_us and row.pipelined_us else 0.0
    return getattr(row, "spread_pct", None) or 0.0


def median_row(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    figures = figures_of(rows)
    measured = sorted(filter(None, figures))
    return rows[figures.index(measured[len(measured) // 2]) if measured else 0]


def describe(row: Row) -> str:
    kind = KINDS[type(row)]
    point = kind.point(getattr(row, kind.axis) or 0) + _on(getattr(row, "dst_host", "") or getattr(row, "host", ""))
    return " ".join(filter(None, [kind.title(row) + "," * bool(point), point]))


def distinctions(rows: list[Row]) -> list[str]:
    """For each of these rows, the soft fields that set it apart from others of its kind among them."""
    varying = {
        kind: [name for name in KINDS[kind].soft if len({getattr(r, name) for r in rows if type(r) is kind}) > 1]
        for kind in {type(row) for row in rows}
    }
    return [", ".join(filter(None, (_soft(row, name) for name in varying[type(row)]))) for row in rows]


def _soft(row: Row, name: str) -> str:
    value = getattr(row, name)
    if not value or name == "dtype":  # the title has it
        return ""
    words = {"placement": PLACEMENTS.get(value), "graph": f"graph {value}", "shared_device": "shared device"}
    return words.get(name) or str(value)
