"""Rows a few thousand at a time and column by column. The loops then run in C, which a million rows need."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from ccbench.results.records import Row

T = TypeVar("T")
CHUNK = 1000


def chunks(items: Iterable[T]) -> Iterator[tuple[int, list[T]]]:
    """Each with the number of its first item, from 1."""
    remaining, number = iter(items), 1
    while chunk := list(islice(remaining, CHUNK)):
        yield number, chunk
        number += len(chunk)


def fill(rows: Sequence[Row], name: str, values: Iterable[object]) -> None:
    """Sets a field of rows of one kind that nobody else has seen yet, frozen though they are."""
    deque(map(getattr(type(rows[0]), name).__set__, rows, values), maxlen=0)
