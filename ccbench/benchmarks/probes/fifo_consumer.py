"""The host's side of the queue in kernels/fifo.cu. numba turns its loop into machine code that holds no GIL."""

import time
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from numpy.typing import NDArray

from ccbench.benchmarks.probes.experiment import StalledError, WrongResultError

Words = NDArray[np.int64]
intrinsic: Callable[[Any], Any] = numba.extending.intrinsic  # callers leave out the first parameter

TIMEOUT_S = 5.0
ABANDONED = 2**32 - 1  # as a tail, it ends every producer's wait
_BATCH = 2**22  # triggers, or polls in vain, after which the loop lets Python look at the clock


@intrinsic
def _load_acquire(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(numba.int64)
        return builder.load_atomic(builder.inttoptr(arguments[0], word.as_pointer()), "acquire", 8)

    return numba.int64(numba.int64), emit


@intrinsic
def _store_release(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(numba.int64)
        builder.store_atomic(arguments[1], builder.inttoptr(arguments[0], word.as_pointer()), "release", 8)
        return context.get_dummy_value()

    return numba.void(numba.int64, numba.int64), emit


@numba.njit("UniTuple(int64, 3)(int64, int64, int64, int64[::1], int64, int64)", nogil=True)
def _pop(ring: int, slots: int, tail: int, counts: Words, popped: int, until: int) -> tuple[int, int, int]:
    """Returns how many are popped and, if it stopped at a bad trigger, that one's payload and position; else 0, 0."""
    slot = popped % slots
    polls = 0
    while popped < until and polls < _BATCH:
        position = _load_acquire(ring + 16 * slot + 8)
        if position <= popped:
            polls += 1
            continue
        payload = _load_acquire(ring + 16 * slot)
        producer = payload >> 32
        if position != popped + 1 or not 0 <= producer < len(counts) or payload & 0xFFFFFFFF != counts[producer] + 1:
            return popped, payload, position
        counts[producer] += 1
        popped += 1
        _store_release(tail, popped)
        slot = slot + 1 if slot + 1 < slots else 0
    return popped, 0, 0


def consume(ring: Words, tail: Words, counts: Words, total: int, progress: Callable[[], None]) -> None:
    """Pops `total` triggers, checking each producer's order and counting them. On a fault the producers are let go."""
    popped, moved_at = 0, time.monotonic()
    try:
        while True:
            before, until = popped, min(total, popped + _BATCH)
            popped, payload, position = _pop(ring.ctypes.data, len(ring) // 2, tail.ctypes.data, counts, popped, until)
            if position:
                raise WrongResultError(f"trigger {popped + 1}: {_fault(counts, popped, payload, position)}")
            if popped == total:
                return
            progress()
            if popped > before:
                moved_at = time.monotonic()
            elif time.monotonic() - moved_at > TIMEOUT_S:
                behind = f"producer {counts.argmin()} has sent {counts.min()}"
                raise StalledError(f"stalled: nothing came for {TIMEOUT_S:g} s after {popped} of {total}; {behind}")
    finally:
        if popped < total:
            tail[0] = ABANDONED


def check_counts(ring: Words, counts: Words, each: int) -> None:
    """Once the producers have ended: each sent its share, and nothing is left in the ring."""
    if len(uneven := np.flatnonzero(counts != each)):
        raise WrongResultError(f"producer {uneven[0]} sent {counts[uneven[0]]} triggers instead of {each}")
    if (pushed := ring[1::2].max()) != counts.sum():
        raise WrongResultError(f"{pushed} triggers were pushed instead of {counts.sum()}")


def _fault(counts: Words, popped: int, payload: int, position: int) -> str:
    producer, count = divmod(payload, 2**32)
    if position != popped + 1:
        return f"overwritten by trigger {position} before it was consumed"
    if not 0 <= producer < len(counts):
        return f"from producer {producer}, and there are {len(counts)}"
    return f"producer {producer} is out of order: expected its number {counts[producer] + 1}, found {count}"
