"""The host's memory, through numpy."""

import ctypes
import mmap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbench.backends.native import Native, host_stamps
from ccbench.core.buffers import Bounded, Periods, Region, Span, Stamps, Tile, in_periods
from ccbench.core.communicator import Launch
from ccbench.core.dtypes import DTYPES, Dtype
from ccbench.hardware.host import free_memory_bytes

_MOST_FLAGS = 2**18  # words compared at a time, so that the array of results stays within the cache


def _words(region: Region, part: Periods) -> NDArray[Any]:
    shape, strides = (region.sets, part.periods, part.width // part.word), (region.stride, part.width, part.word)
    return np.ndarray(shape, f"i{part.word}", region.pool.owner, region.at + part.at, strides)


def _pattern(tile: Tile, part: Periods) -> NDArray[Any]:
    pattern = np.ndarray(part.width // part.word, f"i{part.word}", tile.twice.owner, tile.start)
    return pattern if pattern.flags.aligned else pattern.copy()


class HostMemory:
    drain = Native()  # nothing is ever queued

    def is_idle(self) -> bool:
        return True

    def free_bytes(self) -> int:
        return free_memory_bytes()

    def allocate(self, nbytes: int) -> Span:
        # Not numpy's own, which asks for huge pages where torch and the C tools do not.
        data = np.frombuffer(mmap.mmap(-1, max(nbytes, 1), mmap.MAP_PRIVATE), np.uint8)
        return Span(self, data, data.ctypes.data, nbytes, DTYPES["uint8"])

    def typed(self, pool: Span, at: int, count: int, dtype: Dtype) -> Span:
        return pool.typed(at, count, dtype)

    def upload(self, data: NDArray[Any]) -> Span:
        own = np.ascontiguousarray(data).view(np.uint8)
        return Span(self, own, own.ctypes.data, len(own), DTYPES["uint8"])

    def download(self, pool: Span, at: int, nbytes: int) -> NDArray[Any]:
        return np.frombuffer(ctypes.string_at(pool.address + at, nbytes), np.uint8)

    def copy(self, source: Span, target: Span) -> None:
        ctypes.memmove(target.address, source.address, source.nbytes)

    def fill(self, region: Region, tile: Tile) -> None:
        for part in in_periods(region, tile, 8, 2**62):
            _words(region, part)[...] = _pattern(tile, part)

    def any_outside(self, checks: Sequence[Bounded]) -> bool:
        for check in checks:
            for part in in_periods(check.region, check.low, 8 if check.is_exact else check.element_bytes, _MOST_FLAGS):
                words, low = _words(check.region, part), _pattern(check.low, part)
                outside = words != low if check.is_exact else (words < low) | (words > _pattern(check.high, part))
                if outside.any():
                    return True
        return False

    def captured(self, launches: Iterable[Launch]) -> Launch:
        raise NotImplementedError("the host has no graphs")

    def stamps(self, count: int) -> Stamps:
        return host_stamps(count)

    def pause(self, seconds: float) -> None:
        """The host has no queue."""

    def beside_queue(self, bind: Callable[[], Launch]) -> Launch:
        return bind()

    def use_default_stream(self) -> None:
        """The host has no streams."""
