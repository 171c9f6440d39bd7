"""Memory, behind the one small interface that a sweep or a scan needs of it. Nothing here loads a library."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ccbench.core.dtypes import DTYPE_ALIASES, DTYPES, Dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ccbench.core.communicator import Launch

Buffer = Any
"""What an operation reads or writes: a `Span`, or a flat torch tensor."""


@dataclass(frozen=True, slots=True)
class Span:
    """Elements at an address, for memory that torch does not own. Its methods have a tensor's names."""

    memory: AddressedMemory
    owner: object  # the allocation lives as long as this does
    address: int
    count: int
    dtype: Dtype

    def data_ptr(self) -> int:
        return self.address

    def numel(self) -> int:
        return self.count

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.size_bytes

    def __getitem__(self, part: slice) -> Span:
        start, stop, _ = part.indices(self.count)
        return replace(self, address=self.address + start * self.dtype.size_bytes, count=stop - start)

    def copy_(self, source: Span) -> None:
        self.memory.copy(source, self)

    def typed(self, at: int, count: int, dtype: Dtype) -> Span:
        return Span(self.memory, self.owner, self.address + at, count, dtype)


def dtype_of(buffer: Buffer) -> Dtype:
    return buffer.dtype if isinstance(buffer, Span) else DTYPES[DTYPE_ALIASES[str(buffer.dtype).removeprefix("torch.")]]


def shares(whole: Buffer, count: int) -> list[Buffer]:
    each = whole.numel() // count
    return [whole[place * each : (place + 1) * each] for place in range(count)]


class Region(NamedTuple):
    """The same stretch of bytes in each of several sets of buffers."""

    pool: Buffer
    at: int
    nbytes: int
    sets: int = 1
    stride: int = 0

    def of_sets(self, sets: slice) -> Region:
        first, stop, _ = sets.indices(self.sets)
        return Region(self.pool, self.at + first * self.stride, self.nbytes, stop - first, self.stride)

    def part(self, at: int, nbytes: int) -> Region:
        return Region(self.pool, self.at + at, min(nbytes, self.nbytes - at), self.sets, self.stride)


class Tile(NamedTuple):
    """A pattern of bytes that repeats for ever, read from `start` on. Buffers are filled from it, and checked by it."""

    twice: Buffer  # the period twice over, so that a whole period from any start is contiguous
    period_bytes: int  # a multiple of 8
    start: int = 0

    def after(self, nbytes: int) -> Tile:
        return Tile(self.twice, self.period_bytes, (self.start + nbytes) % self.period_bytes)


class Bounded(NamedTuple):
    """A region, with the lowest and highest value that each element may hold when read as an integer.

    Where `low` and `high` are the same tile, the bytes must match it exactly.
    """

    region: Region
    low: Tile
    high: Tile
    element_bytes: int

    @property
    def is_exact(self) -> bool:
        return self.low.twice is self.high.twice


class Stamps(NamedTuple):
    """Launches that each note the time at which the device reaches them."""

    launches: Sequence[Launch]
    between_s: Callable[[int, int], float]


class Memory(Hashable, Protocol):
    """A device's memory and its queue of work. Filling and copying are queued; reading waits."""

    @property
    def drain(self) -> Launch:
        """Waits until all that was queued has run."""

    def is_idle(self) -> bool:
        """For a caller that must not wait for ever. Where the device cannot tell, this waits."""

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int) -> Buffer:
        """Bytes that communicators may use."""

    def typed(self, pool: Buffer, at: int, count: int, dtype: Dtype) -> Buffer: ...

    def upload(self, data: NDArray[Any]) -> Buffer: ...

    def download(self, pool: Buffer, at: int, nbytes: int) -> NDArray[Any]: ...

    def fill(self, region: Region, tile: Tile) -> None: ...

    def any_outside(self, checks: Sequence[Bounded]) -> bool: ...

    def captured(self, launches: Iterable[Launch]) -> Launch:
        """The launches as one graph. Drop it before its communicator is closed."""

    def stamps(self, count: int) -> Stamps: ...

    def pause(self, seconds: float) -> Launch | None:
        """Keeps the device's queue waiting for at least so long, where it can."""

    def beside_queue(self, bind: Callable[[], Launch]) -> Launch:
        """Binds an operation that starts after all that is queued, and holds up nothing until its work is waited for.

        So one message can be checked while later ones travel. A launch's work must be waited for before its next call.
        """

    def use_default_stream(self) -> None:
        """Operations that are bound from now on run on the device's default stream."""


class AddressedMemory(Memory, Protocol):
    def copy(self, source: Span, target: Span) -> None: ...


class Periods(NamedTuple):
    """A part of a region that an array library can match against a tile by broadcasting."""

    at: int
    periods: int
    width: int  # the bytes of each
    word: int  # the widest integer that its place and its width allow


def in_periods(region: Region, tile: Tile, widest_word: int, most_words: int) -> Iterator[Periods]:
    at = 0
    while at < region.nbytes and region.sets:
        width = min(tile.period_bytes, region.nbytes - at)
        word = math.gcd(widest_word, width, region.at, region.stride)
        count = min((region.nbytes - at) // width, max(1, most_words * word // (width * region.sets)))
        yield Periods(at, count, width, word)
        at += count * width
