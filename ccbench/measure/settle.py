"""Looks, untimed, for a core of the host that runs at its full speed.

A short operation takes as long as the host needs to issue it. A core whose other hardware thread is busy, as it often
is under a virtual machine, runs at little over half its speed for up to seconds, which no row can average out.
"""

import contextlib
import math
import os
import random
import statistics
import time

SLOWED = 1.35  # times the best reading: more than a clock's boost makes, and less than a busy sibling does
NAP_S = 3e-4
LEARNING_S = 0.25
ROW_PATIENCE_S = 0.65  # from the row's start, so that the waits of many ranks do not add up
MEMORY_S = 2.0  # a speed that so much waiting has not brought back is no longer the core's
_dice = random.Random()  # the global one may be that of a caller of the API


def gauge_s() -> float:
    """The time of a fixed piece of work that touches neither the library under test nor the device."""
    readings = []
    for _ in range(5):
        start, total = time.perf_counter(), 0
        for number in range(1000):
            total += number
        readings.append(time.perf_counter() - start)
    return statistics.median(readings)


def move() -> None:
    """To another of the CPUs that this thread may use. It wakes from the nap on one that no other rank holds."""
    with contextlib.suppress(AttributeError, OSError):  # macOS has no affinity
        allowed = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, {_dice.choice(sorted(allowed))})
        finally:
            os.sched_setaffinity(0, allowed)
    time.sleep(NAP_S)


class Core:
    def __init__(self) -> None:
        self._best_s = math.inf
        self._waited_s = 0.0  # since it last ran at full speed
        self._patient_until = -math.inf

    def begin_row(self, waits: bool) -> None:
        if waits and self._best_s == math.inf:
            until = time.monotonic() + LEARNING_S
            while time.monotonic() < until:
                self._best_s = min(self._best_s, gauge_s())
                move()
        self._patient_until = time.monotonic() + ROW_PATIENCE_S if waits else -math.inf

    def settle(self) -> None:
        while (start := time.monotonic()) < self._patient_until:
            reading_s = gauge_s()
            if reading_s < self._best_s or self._waited_s > MEMORY_S:
                self._best_s = reading_s
            if reading_s <= SLOWED * self._best_s:
                self._waited_s = 0.0
                return
            move()
            self._waited_s += time.monotonic() - start
