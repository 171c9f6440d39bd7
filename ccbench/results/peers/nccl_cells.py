"""The columns of an nccl-tests table, in each generation, and one row's cells under them."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from sys import intern

from ccbench.results.peers.nccl_rows import Figures
from ccbench.results.peers.table import dtype_name

HEADER = re.compile(r"\b(size|bytes)\s+(count|N)\s+type\s.*busbw.*", re.IGNORECASE)
ROW_START = re.compile(r"(?<![^\s:>\]|])\d{1,19}\s+\d{1,19}\s+(?i:u?int|b?float|half|double|char|b?fp?\d)")

_OPS = "sum|prod|max|min|avg|mulsum|none"
_CELL = rf"N/A|-?\d+\.?\d*(?:e[-+]\d+)?\*?|-?nan|inf|{_OPS}|(?:u?int|b?float|b?fp?\d)\w*|half|double|char"
_IS_CELL = re.compile(_CELL, re.IGNORECASE).fullmatch
_GLUED = re.compile(rf"(?:N/A|-?\d+\.?\d*(?:e[-+]\d+)?(?=[A-Za-z\[#])|{_OPS}|float(?!\d))")
_DEBUG_LINE = re.compile(r":\d+:\d+ \[\d+\].*")
_ERROR_COLUMNS = ("#wrong", "wrong", "error", "res")


@dataclass(frozen=True)
class Layout:
    lead: tuple[str, ...]  # the columns before the first time
    group: tuple[str, ...]  # those of one placement
    placements: tuple[str, ...]
    trailing: bool = False  # a timestamp, or rccl-tests' algorithm and protocol
    time_unit_us: float = 1.0

    @property
    def counts_wrong(self) -> bool:
        return "error" not in self.group and "res" not in self.group


def layout_of_header(header: str, title: str) -> Layout | None:
    """`title` is the line above, which alone tells a table with only in-place figures."""
    names = ["redop" if name == "op" else name for name in header.lower().split()]
    times = [place for place, name in enumerate(names) if name in ("time", "cputime")]
    if not times:
        return None
    ends = [place + 1 for place, name in enumerate(names) if name in ("busbw", *_ERROR_COLUMNS)]
    group = names[times[0] : times[1] if len(times) > 1 else ends[-1]]
    if len(times) > 1 and names[times[1] : times[1] + len(group)] != group:
        return None
    only = "in" if "in-place" in title and "out-of-place" not in title else "out"
    return Layout(
        tuple(names[: times[0]]),
        tuple(group),
        ("out", "in") if len(times) > 1 else (only,),
        trailing=len(names) > times[-1] + len(group),
        time_unit_us=1e3 if names[0] == "bytes" else 1.0,  # the first generation printed milliseconds, with no unit
    )


def layout_of_row(cells: list[str]) -> Layout | None:
    """For rows that were pasted without their header."""
    lead = ["size", "count", "type", "redop"]
    figures = len(cells) - 3 - (len(cells) > 3 and cells[3].isalpha())
    if figures not in (8, 9):
        return None
    error = "error" if re.search(r"e-|0e\+00", cells[-1] + cells[-5]) else "#wrong"
    return Layout((*lead, "root") if figures == 9 else tuple(lead), ("time", "algbw", "busbw", error), ("out", "in"))


def leading_cells(text: str, hosts: Collection[str]) -> list[str]:
    """The cells up to where something else cut in, such as a debug line. It may be glued to the last of them."""
    if debug := _DEBUG_LINE.search(text):
        before = text[: debug.start()]
        if host := max((host for host in hosts if before.endswith(host)), key=len, default=""):
            text = before.removesuffix(host)
    cells: list[str] = []
    for word in text.split():
        if not _IS_CELL(word):
            return [*cells, glued[0]] if (glued := _GLUED.match(word)) else cells
        cells.append(word)
    return cells


def figures_of(cells: list[str], layout: Layout) -> list[Figures] | None:
    """None where cells are still to come. Raises ValueError where they do not fit."""
    lead: dict[str, str] = {}
    at = 0
    for name in layout.lead:
        if at >= len(cells):
            return None
        if name != "redop" or cells[at].isalpha():  # a test without an operator may leave that cell blank
            lead[name], at = cells[at], at + 1
    end = at + len(layout.group) * len(layout.placements)
    if len(cells) < end:
        return None
    if len(cells) > end and not layout.trailing:
        raise ValueError(f"it has {len(cells)} cells and the header has {end}")
    size, count, root = int(cells[0]), int(cells[1]), int(lead.get("root", -1))
    dtype, op = intern(dtype_name(lead["type"])), intern(lead.get("redop", "").lower())
    found = []
    for placement in layout.placements:
        own = dict(zip(layout.group, cells[at:], strict=False))
        at += len(layout.group)
        time_us = _figure(own["time"]) * layout.time_unit_us if "time" in own else None
        error = next((own[name] for name in _ERROR_COLUMNS if name in own), "N/A")
        p99_us = _figure(own["i_p99"]) if "i_p99" in own else None
        algbw, busbw = (_figure(own[name]) if size else 0.0 for name in ("algbw", "busbw"))
        found.append(Figures(size, count, dtype, op, root, placement, time_us, algbw, busbw, _error(error), p99_us))
    return found


def adds_up(figures: list[Figures]) -> bool:
    """Whether algBW is size over time: the proof that the pieces of a row were rightly put together."""
    return all(
        not f.time_us or 0.45 * f.algbw - 0.01 <= f.size / f.time_us / 1e3 <= 2.2 * f.algbw + 0.02 for f in figures
    )


def _figure(cell: str) -> float:
    if not 0 <= (value := float(cell)) < math.inf:
        raise ValueError(f"{cell} is not a figure")
    return value


def _error(cell: str) -> float | None:
    if cell.upper() == "N/A":
        return None
    # rccl-tests puts an asterisk on an error above its limit.
    return math.inf if cell.endswith("*") or math.isnan(float(cell)) else abs(float(cell))
