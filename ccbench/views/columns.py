"""A table that is printed row by row, and so must choose its columns and their widths before it has any row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ccbench.core.text import printable
from ccbench.core.width import terminal_width

R = TypeVar("R")


@dataclass(frozen=True)
class Column(Generic[R]):
    heading: str
    cell: Callable[[R], object]  # None or "" shows as a dash
    width: int = 0  # where cells are wider than the heading
    is_text: bool = False  # aligned left

    def padded(self, value: object) -> str:
        text = "-" if value in (None, "") else printable(str(value))
        width = max(self.width, len(self.heading))
        return text.ljust(width) if self.is_text else text.rjust(width)


class GrowingTable(Generic[R]):
    def __init__(self, columns: Iterable[Column[R]], drop_order: Sequence[str] = ()) -> None:
        """`drop_order` has the headings to leave out, one by one, until the table fits the terminal."""
        self._columns = list(columns)
        for heading in drop_order:
            if self._width > terminal_width():
                self._columns = [column for column in self._columns if column.heading != heading]

    @property
    def _width(self) -> int:
        return len(" ".join(column.padded(None) for column in self._columns))

    def headings(self) -> str:
        return " ".join(column.padded(column.heading) for column in self._columns).rstrip()

    def line(self, row: R) -> str:
        return " ".join(column.padded(column.cell(row)) for column in self._columns).rstrip()
