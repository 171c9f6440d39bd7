"""A rank's load: the thread that keeps its device busy, and what that has done so far."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from ccbench.backends.device import Device
from ccbench.hardware import nvml
from ccbench.hardware.nvml import SensorReading
from ccbench.measure.load.operands import FirstProduct, GemmShape

_FIRST_RATE_OVER_S = 0.25
_SENSORS_EVERY_S = 0.5
_LONGEST_BATCH_S = 1.0
_BATCHES_TO_STOP = 2  # the one that runs and the one behind it, so that no GEMM beside the data goes unchecked


class Gemms(Protocol):
    """The GEMMs on one device. The constructor computes the first product."""

    shape: GemmShape
    description: str
    first: FirstProduct

    def batches(self) -> Iterator[tuple[int, int]]:
        """Runs batches for ever. After each, yields the GEMMs so far and how many of them differed from the first."""

    def finish(self) -> None:
        """Waits for what is queued."""


@dataclass(frozen=True)
class Reading:
    at_s: float  # when its last batch ended, by this rank's clock
    gemms: int
    changed: int
    first: FirstProduct
    sensors: SensorReading | None


class LoadThread:
    def __init__(self, device: Device, gemms: Gemms) -> None:
        """Returns once the device has been busy for long enough to know its rate."""
        self._device, self._gemms = device, gemms
        self._error: Exception | None = None
        self._is_running, self._must_stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="load", daemon=True)
        self._thread.start()
        self._is_running.wait()
        self._raise_error()

    def _run(self) -> None:
        try:
            readings = self._readings()
            self.earliest = self._latest = next(readings)
            while self._latest.at_s < self.earliest.at_s + _FIRST_RATE_OVER_S:
                self._latest = next(readings)
            self._is_running.set()
            while not self._must_stop.is_set():
                self._latest = next(readings)
            for _ in range(_BATCHES_TO_STOP):
                self._latest = next(readings)
            self._gemms.finish()
        except Exception as error:
            self._error = error
            self._is_running.set()

    def _readings(self) -> Iterator[Reading]:
        sensors, sensors_due_s = self._read_sensors(), 0.0  # the first reading starts NVML, which takes long
        for gemms, changed in self._gemms.batches():
            if (now_s := time.monotonic()) >= sensors_due_s:
                sensors, sensors_due_s = self._read_sensors(), now_s + _SENSORS_EVERY_S
            yield Reading(now_s, gemms, changed, self._gemms.first, sensors)

    def _read_sensors(self) -> SensorReading | None:
        return nvml.read_sensors(self._device.uuid) if self._device.has_nvml else None

    def _raise_error(self) -> None:
        if self._error:
            raise self._error

    def reading(self) -> Reading:
        """The latest reading, or the thread's error. If the load is stuck, its time goes on, so that its rate falls."""
        self._raise_error()
        latest = self._latest
        return replace(latest, at_s=max(latest.at_s, time.monotonic() - _LONGEST_BATCH_S))

    def ask_to_stop(self) -> None:
        self._must_stop.set()

    def stop(self) -> None:
        self.ask_to_stop()
        self._thread.join()
