"""Waits, untimed, for the host's core to run at its full speed.

A short operation takes as long as the host needs to issue it. A core whose other hardware thread is busy, as it often
is under a virtual machine, runs at little over half its speed for up to seconds, which no row can average out.
"""

import math
import statistics
import time

SLOWED = 1.35  # times the best reading: more than a clock's boost makes, and less than a busy sibling does
NAP_S = 3e-4  # a thread that sleeps may wake on another core
LEARNING_S = 0.25
ROW_PATIENCE_S = 0.5
MEMORY_S = 2.0  # a speed that so much waiting has not brought back is no longer the core's


def gauge_s() -> float:
    """The time of a fixed piece of work that touches neither the library under test nor the device."""
    readings = []
    for _ in range(5):
        start, total = time.perf_counter(), 0
        for number in range(1000):
            total += number
        readings.append(time.perf_counter() - start)
    return statistics.median(readings)


class Core:
    def __init__(self) -> None:
        self._best_s = math.inf
        self._waited_s = 0.0  # since it last ran at full speed
        self._patience_s = 0.0

    def begin_row(self, waits: bool) -> None:
        self._patience_s = ROW_PATIENCE_S if waits else 0.0
        if waits and self._best_s == math.inf:
            until = time.monotonic() + LEARNING_S
            while time.monotonic() < until:
                self._best_s = min(self._best_s, gauge_s())
                time.sleep(NAP_S)

    def settle(self) -> None:
        while self._patience_s > 0:
            start, reading_s = time.monotonic(), gauge_s()
            if reading_s < self._best_s or self._waited_s > MEMORY_S:
                self._best_s = reading_s
            if reading_s <= SLOWED * self._best_s:
                self._waited_s = 0.0
                return
            time.sleep(NAP_S)
            self._waited_s += (waited_s := time.monotonic() - start)
            self._patience_s -= waited_s
