"""Observers read before and after a row, never inside its timed region, and give metrics."""

import time
from collections.abc import Iterable, Iterator
from typing import Protocol

from ccbench.hardware.host import run_queue_delay_s
from ccbench.results.records import Metric

CONTENDED = 0.05  # the share of a row's time from which waiting for a CPU is worth storing


class Observer(Protocol):
    def before(self) -> None: ...

    def after(self) -> Iterable[Metric]:
        """What changed since `before`. The engine adds the row, the host and the rank."""


class RunQueueDelay:
    """The share of a row's time for which the rank was ready to run, and other processes had the CPUs."""

    def before(self) -> None:
        self._began_s, self._delay_s = time.monotonic(), run_queue_delay_s()

    def after(self) -> Iterator[Metric]:
        share = (run_queue_delay_s() - self._delay_s) / (time.monotonic() - self._began_s)
        if share >= CONTENDED:
            yield Metric(source="cpu", name="run_queue_delay", value=round(100 * share, 1), unit="%")
