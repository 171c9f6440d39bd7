"""A table of text, and its plain and Markdown forms. Names that came from files stay text in both."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tabulate import tabulate

from ccbench.core.text import joined, number, printable
from ccbench.core.width import fits, folded, terminal_width

MOST_LISTED = 600  # hosts, devices, findings or curves
_NARROWEST_TEXT = 20  # to which a column of text is folded
_NUMERIC = re.compile(r"[-+]?[\d.]+[KMGT%]?|-|")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Grid:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    flagged: frozenset[int] = field(default_factory=frozenset)  # the rows to draw the eye to

    def trimmed(self) -> "Grid":
        """Without the columns that are empty throughout."""
        return self._with_columns([place for place in range(len(self.headers)) if any(row[place] for row in self.rows)])

    def without(self, *headers: str) -> "Grid":
        return self._with_columns([place for place, header in enumerate(self.headers) if header not in headers])

    def narrowed(self, *drop_order: str | tuple[str, ...]) -> "Grid":
        """Leaves out the columns with these headers, one by one, until the table fits. A tuple's go together."""
        grid = self
        for headers in drop_order:
            if grid.is_too_wide:
                grid = grid.without(headers) if isinstance(headers, str) else grid.without(*headers)
        return grid

    def _with_columns(self, places: Sequence[int]) -> "Grid":
        rows = [[row[place] for place in places] for row in self.rows]
        return Grid(self.title, [self.headers[place] for place in places], rows, self.notes, self.flagged)

    @property
    def is_too_wide(self) -> bool:
        """For the terminal, with no cell folded."""
        return not fits(tabulate(self.rows, self.headers, disable_numparse=True))

    @property
    def aligns(self) -> list[str]:
        columns = range(len(self.headers))
        return ["right" if all(_NUMERIC.fullmatch(row[at]) for row in self.rows) else "left" for at in columns]


def escaped(text: str) -> str:
    return _MARKUP.sub(lambda mark: "\\" + mark[0], printable(text))


def as_text(grid: Grid) -> str:
    rows = [[printable(cell) for cell in row] for row in grid.rows]
    table = _fitted(rows, grid.headers, grid.aligns, "simple") if rows else ""
    return folded(joined(printable(grid.title), table, *map(printable, grid.notes), by="\n"))


def as_markdown(grid: Grid) -> str:
    rows = [[escaped(cell) for cell in row] for row in grid.rows]
    table = tabulate(rows, list(grid.headers), "pipe", colalign=grid.aligns, disable_numparse=True) if rows else ""
    title = f"### {escaped(grid.title)}" if grid.title else ""
    return "\n\n".join(filter(None, [title, table, "\n".join(f"- {escaped(note)}" for note in grid.notes)]))


def grid_cell(value: object) -> str:
    return number(value) if value is None or isinstance(value, float) else str(value)


def plain_table(rows: Sequence[Sequence[object]], headers: Sequence[str], left: int = 1, margin: int = 0) -> str:
    """Without rules. The first `left` columns are aligned left, and the figures after them right.

    `margin` is the width of what the caller will put before each line.
    """
    aligns = ["left"] * left + ["right"] * (len(headers) - left)
    cells = [[printable(str(cell)) for cell in row] + [""] * (len(headers) - len(row)) for row in rows]
    return _fitted(cells, headers, aligns, "plain", margin)


def narrowed_table(columns: Mapping[str, Sequence[object]], drop_order: Sequence[str], left: int = 1) -> str:
    """A `plain_table` from each heading's cells, without the columns of `drop_order` that it has no room for."""
    rows = [[printable(str(cell)) for cell in row] for row in zip(*columns.values(), strict=True)]
    grid = Grid("", list(columns), rows).narrowed(*drop_order)
    return plain_table(grid.rows, grid.headers, left)


def _fitted(
    rows: Sequence[Sequence[str]], headers: Sequence[str], aligns: Sequence[str], style: str, margin: int = 0
) -> str:
    """A table that is too wide has its long cells folded. If that is not enough, its last columns move below it.

    The table below repeats the first column, so that each row can be found again.
    """

    def drawn(columns: Sequence[int], widest_cell: int | None = None) -> str:
        cells = [[_folded_cell(row[at], widest_cell) for at in columns] for row in rows]
        own_headers, own_aligns = [headers[at] for at in columns], [aligns[at] for at in columns]
        return tabulate(cells, own_headers, style, colalign=own_aligns if rows else None, disable_numparse=True)

    def as_wide_as_fits(columns: Sequence[int]) -> str:
        widths = (None, *range(terminal_width() - 20, _NARROWEST_TEXT, -4))
        tables = (drawn(columns, width) for width in widths)
        return next((table for table in tables if fits(table, margin)), None) or drawn(columns, _NARROWEST_TEXT)

    if fits(whole := drawn(range(len(headers))), margin):
        return whole
    parts = [[0]]
    for column in range(1, len(headers)):
        if len(parts[-1]) > 1 and not fits(drawn([*parts[-1], column], _NARROWEST_TEXT), margin):
            parts.append([0])
        parts[-1].append(column)
    return "\n\n".join(map(as_wide_as_fits, parts))


def _folded_cell(cell: str, width: int | None) -> str:
    return textwrap.fill(cell, width, break_on_hyphens=False) if width and len(cell) > width else cell
